package ingress

import (
	"context"
	"sync/atomic"

	"sluice/buffer"
)

// shutter keeps messages out of the buffer while the gateway is drained.
type shutter struct {
	reopened atomic.Pointer[chan struct{}] // nil while the gate is open
	passing  atomic.Int64                  // batches that found it open, and that the buffer has yet to take
}

func (s *shutter) shut() bool { return s.reopened.Load() != nil }

// Shut pushes every publisher back, as a full buffer does, or with false takes messages again.
func (g *Gate) Shut(shut bool) {
	if shut {
		g.shutter.reopened.CompareAndSwap(nil, new(make(chan struct{})))
		return
	}
	reopened := g.shutter.reopened.Swap(nil)
	if reopened != nil {
		close(*reopened)
	}
}

// Passing counts the batches that are between the gate and the buffer. Once it has been
// zero at a gate that is shut, nothing more is stored.
func (g *Gate) Passing() int64 { return g.shutter.passing.Load() }

// pass waits until the gate is open, and counts a batch as passing.
func (s *shutter) pass(ctx context.Context, patient bool) error {
	for {
		s.passing.Add(1)
		reopened := s.reopened.Load()
		if reopened == nil {
			return nil
		}
		s.passing.Add(-1)
		if !patient {
			return ErrFull
		}
		select {
		case <-*reopened:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// store submits the batch once the gate is open. One with no message passes anyway.
func (p *Publisher) store(ctx context.Context, patient bool) (buffer.Receipt, error) {
	g := p.input.gate
	if p.messages > 0 {
		if err := g.shutter.pass(ctx, patient); err != nil {
			return buffer.Receipt{}, err
		}
		defer g.shutter.passing.Add(-1)
	}
	if patient {
		return g.opts.Buffer.Submit(ctx, &p.batch)
	}
	return g.opts.Buffer.TrySubmit(ctx, &p.batch)
}
