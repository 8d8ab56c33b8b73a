package routing

import (
	"slices"

	"sluice/internal/message"
)

// Lanes returns the lanes in which the routes can put a message from this ingress.
func (t *Table) Lanes(ingress string) (lanes []message.Lane) {
	for _, r := range t.Routes() {
		if (len(r.settings.From) == 0 || slices.Contains(r.settings.From, ingress)) && !slices.Contains(lanes, r.Lane) {
			lanes = append(lanes, r.Lane)
		}
	}
	return lanes
}
