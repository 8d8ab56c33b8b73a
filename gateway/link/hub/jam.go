package hub

import (
	"context"
	"maps"
	"slices"

	"sluice/egress"
	shared "sluice/gateway/link"
)

// A site keeps its messages until they have been round its ring, so two that are full wait for each other's
// room. They spill, which egress/spill.go explains, unless an egress is stalled: then waiting is right.
//
// Sites in a pair or a ring that are all full can only empty into each other, by the little room that each
// keeps for that. A message takes more room at the next site than it frees here, so that room runs out. A site
// that finds the whole ring full therefore takes a little more, for as long as that gets messages moving. No new
// message enters such a ring, so it grows only by what its messages gain on their way.

// watchJam looks for either while one of the session's batches waits for room, until stop is called.
func (e *session) watchJam() (stop func()) {
	ctx, cancel := context.WithCancel(e.taking)
	e.telling.Go(func() {
		for shared.Sleep(ctx, ringPatience) {
			e.clearJam(ctx)
		}
	})
	return cancel
}

func (e *session) clearJam(ctx context.Context) {
	s, inRing := e.server, false
	links := maps.Clone(s.loops())
	maps.DeleteFunc(links, func(_ string, loop *egress.Loop) bool { return loop.Onward() == nil })
	for name, loop := range links {
		if !slices.Contains(s.sitesBeyond(ctx, name, loop.Onward()), e.conn.Site) {
			continue
		}
		inRing = true
		if slices.Contains(s.survey(ctx, loop.Onward(), true).Sites, e.conn.Site) {
			e.overdraws.Store(true)
			s.buffer.Overdraw()
		}
	}
	if !inRing || e.stalled() {
		return
	}
	for _, loop := range links {
		if found := s.survey(ctx, loop.Onward(), false); found.Full && !found.Stalled {
			loop.Spill()
		}
	}
}
