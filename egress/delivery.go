package egress

import (
	"cmp"
	"context"
	"slices"
	"time"

	"sluice/buffer"
	"sluice/internal/message"
	"sluice/routing"
)

const (
	checkInterval = 3 * time.Second // between asking about an idle session and missing topics
	checkTimeout  = 20 * time.Second

	// An item's place is its record's sequence number, and below that its index
	// among the record's items.
	partBits = 14

	// maxRuns is the most runs sent beyond the saved cursor. A receiver remembers
	// more than that, so it still covers all that a crash would have us send again.
	maxRuns = message.CursorRuns / 4
)

// A delivery is one session of a lane. pump reads and sends; confirm, in a second
// goroutine, waits for the receiver and moves the cursor. flights and slots are
// all that they share.
type delivery struct {
	loop    *Loop
	lane    *lane
	buffer  *buffer.Buffer
	table   *routing.Table
	routing uint32 // its digest
	session Session
	terms   Terms
	flights chan flight
	slots   chan struct{} // one for each batch in flight

	reader    *buffer.Reader
	messages  []message.Message // a slab to decode into
	targets   []routing.Target
	pending   []entry
	bytes     int             // of the records in pending, and of those released since the last cut
	passed    buffer.Position // the end of the last flight
	sent      message.Cursor
	available map[string]bool // topics that this session has found
	checked   bool            // parked messages have been looked at, lately

	progressed bool // confirm's
}

func newDelivery(ln *lane, session Session) *delivery {
	terms := session.Terms()
	terms.Messages, terms.Bytes = cmp.Or(terms.Messages, 4096), cmp.Or(terms.Bytes, 1<<20)
	terms.InFlight = cmp.Or(terms.InFlight, 1)
	terms.Linger = min(terms.Linger, cmp.Or(ln.loop.opts.MaxLinger, terms.Linger))
	ln.loop.linger.Store(int64(terms.Linger))
	reader, table := ln.cursor.Reader(), ln.loop.routes.Load()
	return &delivery{
		loop: ln.loop, lane: ln, buffer: ln.buffer, table: table, routing: table.Digest(ln.loop.opts.Name),
		session: session, terms: terms, reader: reader, passed: reader.Position(), sent: terms.Cursor,
		flights: make(chan flight, terms.InFlight), slots: make(chan struct{}, terms.InFlight), available: map[string]bool{},
	}
}

// pump returns nil when stop ends, with flights perhaps still to be confirmed.
func (d *delivery) pump(ctx, stop context.Context) error {
	check := time.NewTicker(checkInterval)
	defer check.Stop()
	for stop.Err() == nil {
		more, err := d.gather(stop)
		if err != nil {
			return err
		}
		if len(d.pending) == 0 && d.reader.Position() != d.passed {
			if err := d.launch(ctx, flight{end: d.reader.Position()}); err != nil {
				return err
			}
		}
		// Parked messages go before the lane's, but after the cursor has caught up with
		// the receiver: their runs could otherwise push the lane's out of its memory.
		if caughtUp := len(d.pending) == 0 && !more || len(d.pending) > 0 && !d.pending[0].received; caughtUp && !d.checked {
			if err := d.unpark(ctx, stop); err != nil {
				return err
			}
			d.checked = true
		}

		var slot chan<- struct{}
		var grown <-chan struct{}
		var due <-chan time.Time
		switch linger := d.linger(); {
		case linger > 0 && !more:
			grown, due = d.reader.Grown(), time.After(linger)
		case len(d.pending) > 0:
			slot = d.slots
		case more:
			continue
		default:
			if grown = d.reader.Grown(); len(d.slots) == 0 {
				d.lane.report(true, nil)
			}
		}
		select {
		case slot <- struct{}{}:
			err = d.sendPending(ctx, stop)
		case <-grown:
		case <-due:
		case <-d.lane.retried:
			d.checked = false
		case <-check.C:
			if d.checked = false; len(d.slots) == 0 && len(d.pending) == 0 {
				err = d.askAlive(stop)
			}
		case <-stop.Done():
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// linger returns how much longer what is pending may wait for a fuller batch.
func (d *delivery) linger() time.Duration {
	if d.terms.Linger == 0 || len(d.pending) == 0 || d.pending[0].received {
		return 0
	}
	return d.terms.Linger - time.Duration(d.buffer.Now()-d.pending[0].Message.Received)
}

func (d *delivery) askAlive(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	return d.session.Alive(ctx)
}

// sendPending cuts a batch from what is pending and sends it. Its caller has taken a slot.
func (d *delivery) sendPending(ctx, stop context.Context) error {
	if _, err := d.gather(stop); err != nil { // whatever came while it waited for the slot
		return err
	}
	limit, alone := d.lane.batchLimit(d.terms)
	first, n := &d.pending[0], 1
	for n < min(limit, len(d.pending)) && d.pending[n].Mark.Run == first.Mark.Run && d.pending[n].received == first.received {
		n++
	}
	cut, f := d.pending[:n], flight{end: d.reader.Position(), usesSlot: true}
	if n < len(d.pending) {
		f.end = d.pending[n].before
	}
	if !d.lane.runs[first.Mark.Run] && len(d.lane.runs) >= maxRuns {
		if err := d.save(ctx); err != nil {
			return err
		}
	}
	d.lane.runs[first.Mark.Run] = true

	var items []Item
	var err error
	if first.received {
		f.mark = cut[n-1].Mark
	} else if items, err = d.sortOut(stop, cut); err != nil {
		return err
	}
	d.pending, d.bytes = slices.Delete(d.pending, 0, n), 0
	for i := range d.pending {
		d.bytes += d.pending[i].size
	}
	if alone {
		f.confirmed = make(chan struct{})
	}
	if err := d.send(ctx, items, f); err != nil || !alone {
		return err
	}
	return await(ctx, f.confirmed)
}

// send puts items in flight. With none, the flight only carries the cursor on.
func (d *delivery) send(ctx context.Context, items []Item, f flight) error {
	if len(items) > 0 {
		if err := d.loop.opts.Offload.apply(ctx, items); err != nil {
			return stall{err}
		}
		f.items, f.mark = len(items), items[len(items)-1].Mark
		d.sent = d.sent.With(f.mark)
		err := attempt(ctx, d.terms.Timeout, f, func(ctx context.Context) (err error) {
			f.wait, err = d.session.Send(ctx, &Batch{Items: items, Cursor: d.sent, Routing: d.routing})
			return err
		})
		if err != nil {
			return err
		}
	}
	return d.launch(ctx, f)
}

func (d *delivery) launch(ctx context.Context, f flight) error {
	d.passed = f.end
	select {
	case d.flights <- f:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// flush waits until the cursor has passed all that has been sent.
func (d *delivery) flush(ctx context.Context) error {
	f := flight{end: d.passed, passed: make(chan struct{})}
	if err := d.launch(ctx, f); err != nil {
		return err
	}
	return await(ctx, f.passed)
}

// save flushes, and then has the cursor synced.
func (d *delivery) save(ctx context.Context) error {
	if err := d.flush(ctx); err != nil {
		return err
	}
	var batch buffer.Batch
	batch.Advance(d.lane.cursor, d.passed)
	if err := d.lane.write(ctx, &batch); err != nil {
		return stall{err}
	}
	clear(d.lane.runs)
	return nil
}

func await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
