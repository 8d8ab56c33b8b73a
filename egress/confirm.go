package egress

import (
	"context"

	"sluice/buffer"
	"sluice/internal/message"
)

// A flight is a stretch of the lane whose items, if it had any, have been sent.
type flight struct {
	wait  func(context.Context) error
	items int
	mark  message.Mark    // of its last item that the receiver has or is to have
	end   buffer.Position // where the cursor goes after it
	slot  bool            // it holds one

	confirmed chan struct{} // if not nil, closed when the receiver has it
	settled   chan struct{} // if not nil, closed when the cursor has passed it
}

// maxUnsettled bounds the memory of flights that a Relay has yet to pass on.
// Beyond it they are merged, and their space is freed in larger steps.
const maxUnsettled = 1024

// confirm waits for each flight in turn and moves the cursor, until flights is closed.
func (d *delivery) confirm(ctx context.Context) error {
	relay, _ := d.session.(Relay)
	var unsettled []flight
	for {
		var passedOn message.Cursor
		var more <-chan struct{}
		if relay != nil {
			passedOn, more = relay.Delivered()
		}
		for len(unsettled) > 0 {
			f := unsettled[0]
			if relay != nil && f.mark != (message.Mark{}) && !passedOn.Covers(f.mark) {
				break
			}
			d.cursor.Advance(f.end)
			if unsettled = unsettled[1:]; f.settled != nil {
				close(f.settled)
			}
		}

		select {
		case f, ok := <-d.flights:
			if !ok {
				return nil
			}
			if err := d.land(ctx, &f); err != nil {
				return err
			}
			if relay != nil {
				d.cursor.Handed(f.end)
			}
			if n := len(unsettled); n >= maxUnsettled && unsettled[n-1].settled == nil {
				if f.mark == (message.Mark{}) {
					f.mark = unsettled[n-1].mark
				}
				unsettled = unsettled[:n-1]
			}
			unsettled = append(unsettled, f)
		case <-more:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// land waits until the receiver has a flight.
func (d *delivery) land(ctx context.Context, f *flight) error {
	if f.wait != nil {
		if err := attempt(ctx, d.terms.Timeout, *f, f.wait); err != nil {
			return err
		}
		f.wait, d.progressed = nil, true
		d.delivered.Add(uint64(f.items))
		d.widen(f.mark)
		d.report(d.lane, true, nil)
	}
	if f.slot {
		<-d.slots
	}
	if f.confirmed != nil {
		close(f.confirmed)
	}
	return nil
}
