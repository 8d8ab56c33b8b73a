package egress

import (
	"context"

	"sluice/buffer"
	"sluice/internal/message"
)

// A flight is a stretch of the lane whose items, if it had any, have been sent.
type flight struct {
	wait     func(context.Context) error
	items    int
	mark     message.Mark    // of its last item that the receiver has or is to have
	end      buffer.Position // where the cursor goes after it
	usesSlot bool            // it counts against Terms.InFlight

	confirmed chan struct{} // if not nil, closed when the receiver has it
	passed    chan struct{} // if not nil, closed when the cursor has passed it
}

// maxWaiting bounds the memory of flights that a Relay has yet to pass on.
// Beyond it they are merged, and their space is freed in larger steps.
const maxWaiting = 1024

// confirm waits for each flight in turn and moves the cursor, until flights is closed.
func (d *delivery) confirm(ctx context.Context) error {
	relay, _ := d.session.(Relay)
	var waiting []flight
	for {
		var passedOn message.Cursor
		var more <-chan struct{}
		if relay != nil {
			passedOn, more = relay.Delivered()
		}
		for len(waiting) > 0 {
			f := waiting[0]
			if relay != nil && f.mark != (message.Mark{}) && !passedOn.Covers(f.mark) {
				break
			}
			d.lane.cursor.Advance(f.end)
			if waiting = waiting[1:]; f.passed != nil {
				close(f.passed)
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
				d.lane.cursor.Handed(f.end)
			}
			if n := len(waiting); n >= maxWaiting && waiting[n-1].passed == nil {
				if f.mark == (message.Mark{}) {
					f.mark = waiting[n-1].mark
				}
				waiting = waiting[:n-1]
			}
			waiting = append(waiting, f)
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
		d.loop.delivered.Add(uint64(f.items))
		d.lane.widen(f.mark)
		d.lane.report(true, nil)
	}
	if f.usesSlot {
		<-d.slots
	}
	if f.confirmed != nil {
		close(f.confirmed)
	}
	return nil
}
