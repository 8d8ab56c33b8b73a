package sim

import (
	"context"
	"time"

	"sluice/egress"
	"sluice/internal/message"
)

// A hook is one hub's way to a receiver beside the core that keeps no cursor. It is slow, so
// that a hub has a backlog to hand back when an edge leaves, and fails when the core does.
type hook struct {
	way  *coreEgress
	sink *sink
}

const hookTime = 600 * time.Millisecond

func (h hook) Open(context.Context, message.Lane) (egress.Session, error) { return h, nil }
func (h hook) Terms() egress.Terms                                        { return egress.Terms{Messages: 1} }
func (h hook) Alive(context.Context) error                                { return nil }
func (h hook) Close()                                                     {}

func (h hook) Send(_ context.Context, batch *egress.Batch) (func(context.Context) error, error) {
	return func(context.Context) error {
		time.Sleep(hookTime)
		return h.way.request(func() error {
			m := batch.Items[0].Message
			h.way.core.history.arrive(h.sink, m.Payload, arrival{id: m.ID.String(), lane: m.ID.Lane.String(), via: h.way.hub.way(m)})
			return nil
		})
	}, nil
}
