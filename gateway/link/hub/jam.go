package hub

import (
	"context"
	"slices"

	shared "sluice/gateway/link"
)

// Sites in a pair or a ring that are all full can only empty into each other, by the little room that each
// keeps for that. A message takes more room at the next site than it frees here, so that room runs out. A site
// that finds the whole ring full therefore takes a little more, for as long as that gets messages moving. No new
// message enters such a ring, so it grows only by what its messages gain on their way.

// watchJam looks for such a ring while one of the session's batches waits for room, until stop is called.
func (e *session) watchJam() (stop func()) {
	ctx, cancel := context.WithCancel(e.taking)
	e.telling.Go(func() {
		for shared.Sleep(ctx, ringPatience) {
			if e.jammed(ctx) {
				e.overdraws.Store(true)
				e.server.buffer.Overdraw()
			}
		}
	})
	return cancel
}

func (e *session) jammed(ctx context.Context) bool {
	for name, loop := range e.server.loops() {
		onward := loop.Onward()
		if onward != nil && slices.Contains(e.server.sitesBeyond(ctx, name, onward), e.conn.Site) &&
			slices.Contains(e.server.fullBeyond(ctx, onward), e.conn.Site) {
			return true
		}
	}
	return false
}
