package hub

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"sluice/internal/link"
	"sluice/internal/message"
)

// Serve sends a site its commands, now and as they come, until its link ends.
// The function that it returns waits for that work to stop; call it after the end.
func (o *Outbox) Serve(conn *link.Conn) (wait func()) {
	count := func(n int) {
		o.mu.Lock()
		defer o.mu.Unlock()
		if o.served[conn.Site] += n; o.served[conn.Site] == 0 {
			delete(o.served, conn.Site)
		}
	}
	count(1)
	var lanes [message.Lanes]*downlink
	var unwatch [message.Lanes]func()
	for lane := range message.Lanes {
		d := &downlink{outbox: o, conn: conn, lane: lane, queue: o.queue(conn.Site, lane)}
		lanes[lane], unwatch[lane] = d, o.buffer.Watch(d.queue, d.wake)
		d.wake()
	}
	return func() {
		for lane, d := range lanes {
			unwatch[lane]()
			d.stop()
		}
		count(-1)
	}
}

// A downlink empties one queue into one link. It has goroutines only while it has work.
type downlink struct {
	outbox *Outbox
	conn   *link.Conn
	lane   message.Lane
	queue  string
	after  uint64 // the last item sent; the pump's own

	wakes atomic.Int64 // not yet answered by a look at the queue

	mu      sync.Mutex // orders wake and stop
	stopped bool
	working sync.WaitGroup
}

func (d *downlink) wake() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.stopped || d.wakes.Add(1) > 1 {
		return
	}
	d.working.Go(func() {
		for wakes := d.wakes.Load(); wakes > 0; wakes = d.wakes.Add(-wakes) {
			if err := d.pump(d.conn.Context()); err != nil {
				d.conn.Close(err)
				return
			}
		}
	})
}

func (d *downlink) stop() {
	d.mu.Lock()
	d.stopped = true
	d.mu.Unlock()
	d.working.Wait()
}

func (d *downlink) pump(ctx context.Context) error {
	for ctx.Err() == nil {
		items, err := d.outbox.read(d.queue, d.after, readItems)
		if err != nil || len(items) == 0 {
			return err
		}
		d.after = items[len(items)-1].Place
		wait := func(context.Context) error { return nil }
		if live := slices.DeleteFunc(slices.Clone(items), hasExpired); len(live) > 0 {
			if wait, err = d.conn.Send(ctx, d.lane, &link.Batch{End: d.after, Items: live}); err != nil {
				return err
			}
		}
		for i := range items {
			items[i].Message = message.Message{TTL: items[i].Message.TTL} // the rest is not needed to remove it
		}
		d.working.Go(func() {
			err := wait(ctx)
			if err == nil {
				err = d.outbox.remove(context.WithoutCancel(ctx), d.queue, items)
			}
			if err != nil {
				d.conn.Close(err)
			}
		})
	}
	return ctx.Err()
}
