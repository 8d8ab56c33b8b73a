package egress_test

import (
	"strconv"
	"testing"

	"sluice/egress"
	"sluice/routing"
)

// With two copies of each message, an odd size ends batches inside a record.
func TestMemoryIsUsedAgainOnlyOnceItsMessagesAreDelivered(t *testing.T) {
	for _, size := range []int{300, 301} {
		inBubble(t, 1, func(r *rig) {
			r.terms = egress.Terms{Borrows: true, Messages: size}
			r.routes = routesTo(routing.Destination{Topic: "a"}, routing.Destination{Topic: "b"})
		}, func(r *rig) {
			var messages, want []string
			for i := range 2000 {
				messages, want = append(messages, "t="+strconv.Itoa(i)), append(want, strconv.Itoa(i))
			}
			r.publish(messages...)
			r.expect("a", want...)
			r.expect("b", want...)
		})
	}
}
