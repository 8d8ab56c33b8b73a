package routing

import (
	"slices"

	"sluice/internal/message"
)

// Taking returns the routes that take m, in the config's order. Unlike Match it counts nothing,
// so it can be asked about a message that has already come in.
func (t *Table) Taking(m *message.Message) []*Route {
	routes := slices.DeleteFunc(t.index.Match(m.Topic, nil), func(r *Route) bool { return !r.Takes(m) })
	slices.SortFunc(routes, func(a, b *Route) int { return a.Index - b.Index })
	return routes
}

// Takes reports whether the route takes m.
func (r *Route) Takes(m *message.Message) bool { return r.Explain(m) == "" }
