package egress

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"sluice/buffer"
	"sluice/internal/message"
	"sluice/routing"
)

const (
	checkInterval = 3 * time.Second // between asking about an idle session and missing topics
	checkTimeout  = 20 * time.Second

	// maxRuns is the most runs sent beyond the saved cursor. A receiver remembers
	// more than that, so it still covers all that a crash would have us send again.
	maxRuns = message.CursorRuns / 4
)

// A delivery is one session of a lane: the half of the loop that faces the buffer. It reads and
// renders the lane, diverts what cannot be sent, and cuts the rest into batches for its sender.
// The goroutine that runs pump owns it.
type delivery struct {
	loop    *Loop
	lane    *lane
	buffer  *buffer.Buffer
	session Session
	terms   Terms
	sender  *sender
	table   *routing.Table

	pins     pins
	voids    voids
	released map[string]uint64 // the last record that an operator has given up, by Ref

	reader     *buffer.Reader
	messages   []message.Message // a slab to decode into
	recycler   recycler
	targets    []routing.Target
	pending    []entry
	bytes      int             // of the records in pending, and of those released since the last cut
	midRecord  bool            // the last batch ended inside the record that pending begins with
	unfinished message.Hop     // of the message whose last piece the last batch lacked, if any
	available  map[string]bool // topics that this session has found
	checked    bool            // parked messages have been looked at, lately

	sites    *siteBatch // the latest
	routeSum routeSum

	onward bool // its receiver is another site
	floors floors

	gaps    *gaps // that this sender has made
	unknown []gap // that the receiver lists, and this sender does not remember

	progressed atomic.Bool // something was delivered, or made a dead letter
}

func newDelivery(ln *lane, session Session) (*delivery, error) {
	opts, s := ln.loop.opts, newSender(session, ln.buffer, &ln.size)
	d := &delivery{
		loop: ln.loop, lane: ln, buffer: ln.buffer, session: session, terms: s.terms, sender: s,
		table: ln.loop.routes.Load(), available: map[string]bool{}, onward: ln.loop.Onward() != nil,
		recycler: recycler{on: s.terms.Borrows && s.terms.InFlight == 1},
	}
	d.terms.Linger = min(d.terms.Linger, cmp.Or(opts.MaxLinger, d.terms.Linger))
	ln.loop.linger.Store(int64(d.terms.Linger))
	if err := d.loadGaps(); err != nil {
		return nil, err
	}
	if err := d.loadPins(); err != nil {
		return nil, err
	}
	if err := d.loadFloors(); err != nil {
		return nil, err
	}
	released, err := ln.cursor.Released()
	if err != nil {
		return nil, err
	}
	d.released = released
	d.voids, err = ln.loadVoids()
	if err != nil {
		return nil, err
	}
	d.reader = ln.cursor.Reader()
	s.cursor, s.end, s.gaps = ln.cursor, d.reader.Position(), d.gaps
	if relay, ok := session.(Relay); ok {
		s.relayed = &relayed{delivery: d, sender: s, relay: relay}
	}
	s.offload, s.routing, s.confirmed = opts.Offload, d.table.Digest(opts.Name), d.confirmed
	return d, nil
}

// confirmed is called by the sender's other goroutine.
func (d *delivery) confirmed(f flight) {
	d.progressed.Store(true)
	d.loop.delivered.Add(uint64(f.items))
	for _, number := range f.retries {
		d.loop.retries.note(number, delivered, "")
	}
	d.lane.report(true, nil)
}

// pump returns nil when stop ends, with flights perhaps still to be confirmed.
func (d *delivery) pump(ctx, stop context.Context) error {
	check := time.NewTicker(checkInterval)
	defer check.Stop()
	if err := d.resumeLink(ctx, stop); err != nil {
		return err
	}
	for stop.Err() == nil {
		more, err := d.gather(stop)
		if err != nil {
			return err
		}
		if len(d.pending) == 0 && d.reader.Position() != d.sender.end {
			if err := d.sender.launch(ctx, flight{end: d.reader.Position()}); err != nil {
				return err
			}
		}
		// Parked messages go before the lane's, but after the cursor has caught up with
		// the receiver: their runs could otherwise push the lane's out of its memory.
		caughtUp := len(d.pending) == 0 && !more || len(d.pending) > 0 && !d.pending[0].received
		if caughtUp && !d.checked {
			if err := d.unpark(ctx, stop); err != nil {
				return err
			}
			d.checked = true
		}

		var slot chan<- struct{}
		var grown <-chan struct{}
		var due <-chan time.Time
		linger := d.linger()
		switch {
		case linger > 0 && !more:
			grown, due = d.reader.Grown(), time.After(linger)
		case len(d.pending) > 0:
			slot = d.sender.slots
		case more:
			continue
		default:
			grown = d.reader.Grown()
			if d.sender.idle() {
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
			d.checked = false
			if d.sender.idle() && len(d.pending) == 0 {
				d.recycler.reclaim()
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
	_, err := d.gather(stop) // whatever came while it waited for the slot
	if err == nil && !d.pending[0].received {
		err = awaitAllowance(stop, d.session)
	}
	if err != nil {
		d.sender.returnSlot()
		return err
	}
	return d.sendFirst(ctx, stop, len(d.pending))
}

// finishMessage sends the rest of a record when the epoch has ended. The cursor cannot stop inside a record, so a receiver
// that keeps none would get its first items again. So would any from the next hub, of a message that is handed back in part.
func (d *delivery) finishMessage(ctx context.Context) error {
	for d.midRecord && !d.terms.KeepsCursor || d.unfinished.Sender != "" && d.loop.CanHandBack() {
		if _, err := d.gather(ctx); err != nil {
			return err
		}
		n := 0
		for n < len(d.pending) && (d.midRecord && d.pending[n].before == d.pending[0].before || d.finishes(&d.pending[n])) {
			n++
		}
		if n == 0 {
			return nil
		}
		if err := d.sender.takeSlot(ctx); err != nil {
			return err
		}
		if err := d.sendFirst(ctx, ctx, n); err != nil {
			return err
		}
	}
	return nil
}

func (d *delivery) finishes(e *entry) bool {
	return e.piece.Follows && e.source.Hop.Sender == d.unfinished.Sender && e.source.Hop.Mark == d.unfinished.Mark
}

// sendFirst sends as many of the first pending entries as make one batch, up to most.
func (d *delivery) sendFirst(ctx, stop context.Context, most int) error {
	most = min(most, d.lane.size.of(d.terms))
	first, n := &d.pending[0], 1
	for n < most && d.pending[n].Mark.Run == first.Mark.Run && d.pending[n].received == first.received {
		n++
	}
	if !d.lane.runs[first.Mark.Run] && len(d.lane.runs) >= maxRuns {
		if err := d.save(ctx); err != nil {
			return err
		}
	}
	d.lane.runs[first.Mark.Run] = true

	if err := d.trimOwnLedger(ctx); err != nil {
		return err
	}

	var items []Item
	sites := d.newSiteBatch()
	n, err := d.consultLane(stop, sites, d.wholeEntries(n))
	cut := d.pending[:n]
	if err == nil {
		items, err = d.sortOut(stop, cut, sites)
	}
	if err == nil {
		err = d.chainItems(items, cut)
	}
	if err != nil {
		d.sender.returnSlot()
		return err
	}
	sites.stretchBatches()
	f := flight{end: d.reader.Position()}
	sites.join(&f)
	if n < len(d.pending) {
		f.end = d.pending[n].before
	}
	if first.received {
		f.mark = cut[n-1].Mark
	}
	if d.sender.pipelined() {
		f.partial = d.sender.lanePartial(cut, items)
	}
	d.midRecord, d.unfinished = f.end == cut[n-1].before, message.Hop{}
	if last := &cut[n-1]; last.piece.More {
		d.unfinished = message.Hop{Sender: strings.Clone(last.source.Hop.Sender), Mark: last.source.Hop.Mark}
	}
	d.pending, d.bytes = slices.Delete(d.pending, 0, n), 0
	for i := range d.pending {
		d.bytes += d.pending[i].size
	}
	return d.sender.send(ctx, items, f)
}

// save waits until the cursor has passed all that has been sent, and has it synced.
func (d *delivery) save(ctx context.Context) error {
	var batch buffer.Batch
	d.stageGaps(&batch)
	if err := d.sender.save(ctx, &batch); err != nil {
		return err
	}
	clear(d.lane.runs)
	return nil
}
