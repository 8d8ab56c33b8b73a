package sim

import "slices"

// A shape is how the regions of a chain are linked.
type shape string

const (
	oneTier  shape = "one tier"  // each edge has two regions, and each of those the hubs
	twoTiers shape = "two tiers" // there are two more regions between those and the hubs
	uneven   shape = "uneven"    // an edge reaches the hubs by two regions, by one, or by none
	inRing   shape = "a ring"    // three regions pass everything round, the first can skip the second, and the last dials the hubs too
)

// connect tells each site which others it dials.
func (w *world) connect() {
	first := w.hubs
	for _, region := range w.regions {
		region.dials, first = w.hubs, w.regions[:2]
	}
	switch r := w.regions; w.shape {
	case twoTiers:
		r[0].dials, r[1].dials = r[2:], r[2:]
	case uneven:
		r[0].dials, first = []*site{r[2], w.hubs[0]}, []*site{r[0], r[1], w.hubs[0]}
	case inRing:
		r[0].dials, r[1].dials, r[2].ring = r[1:], r[2:], r[0]
	case oneTier:
	}
	for _, edge := range w.edges {
		edge.dials = first
	}
}

// nameApart has sites that stand in for each other give their egresses different names.
func (w *world) nameApart() {
	for _, s := range slices.Concat(w.regions, w.hubs) {
		s.link, s.core = pick(w.rng, "central", "uplink"), pick(w.rng, "core", "kafka")
		w.notef("%s has the egresses %s and %s", s.name, s.link, s.core)
	}
}

// dialled returns the sites that a site has as its hubs, or for a hub its fellows.
func (w *world) dialled(s *site) []*site {
	if s.dials == nil {
		return w.hubs
	}
	return s.dials
}

// dialling returns the sites that have a hub or a region in their lists.
func (w *world) dialling(s *site) []*site {
	return slices.DeleteFunc(w.sites(), func(from *site) bool { return !slices.Contains(from.dials, s) && from.ring != s })
}
