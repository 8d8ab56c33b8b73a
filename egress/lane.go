package egress

import (
	"context"
	"errors"
	"time"

	"sluice/buffer"
	"sluice/internal/backoff"
	"sluice/internal/message"
)

const (
	openTimeout = time.Minute
	stopGrace   = 5 * time.Second // for what is in flight when the loop is stopped
)

// A lane is one destination's delivery of one of the buffer's lanes: what lasts
// from session to session. Its goroutine owns it, except where noted.
type lane struct {
	loop              *Loop
	buffer            *buffer.Buffer
	id                message.Lane
	cursor            *buffer.Cursor
	parked            string        // begins the names of its parked queues
	retried, relisted chan struct{} // dead letters have been put back

	// These are for a link, and are shared.
	keptStale, notedStale chan struct{} // see keptCopies
	reach                 sharedReach
	spill                 chan struct{}
	binding               chan struct{} // a lock, to bind or unbind

	hadBacklog bool // when the loop was made

	size      batchSize
	diverted  map[message.Mark]bool  // parked or dead-lettered, but not yet behind the saved cursor
	markPages []markPage             // the same, as they are stored
	runs      map[uint64]bool        // that have been sent since the cursor was last saved
	holding   bool                   // the cursor has been told of parked messages
	reviewed  bool                   // every parked message has been rendered by today's routes
	rejected  map[message.Mark]error // the items of the last refusal, and the reason for each

	// These are guarded by Loop.mu.
	open         bool
	cause        error
	since        time.Time // by the wall clock, for status
	failingSince time.Time
	missing      map[string]string // the reason for each parked topic
}

func newLane(l *Loop, id message.Lane) *lane {
	ln := &lane{
		loop: l, buffer: l.opts.Buffer, id: id, cursor: l.opts.Buffer.Cursor(l.opts.Name, id),
		retried: make(chan struct{}, 1), relisted: make(chan struct{}, 1),
		parked:    stored(l.opts.Name, "parked/"+id.String()+"/"),
		keptStale: make(chan struct{}, 1), notedStale: make(chan struct{}, 1), spill: make(chan struct{}), binding: make(chan struct{}, 1),
		runs: map[uint64]bool{}, missing: map[string]string{},
	}
	_, ln.reach.now.bound, _ = ln.buffer.Get(boundKey(l.opts.Name, id)) // A buffer that fails says so itself.
	ln.reach.now.unsure = ln.reach.now.bound
	if len(ln.parkedTopics()) > 0 {
		ln.hold(1)
	}
	ln.hadBacklog = ln.holding || ln.cursor.Backlog() > 0
	return ln
}

func (ln *lane) run(ctx context.Context) {
	ln.reviewed, ln.rejected = false, nil // the routes may have changed
	defer ln.unhold()                     // no later loop may come to do so
	var retry backoff.Timer
	for ctx.Err() == nil {
		// The normal lane always has a session, so that status can say whether the
		// destination is there. The others cost nothing until they are used.
		if ln.id != message.Normal {
			ln.awaitWork(ctx)
		}
		progressed, err := ln.deliver(ctx)
		if ctx.Err() != nil {
			break
		}
		if errors.Is(err, errStale) {
			continue
		}
		if !errors.Is(err, ErrConflict) {
			ln.loop.failures.Add(1)
		}
		if progressed {
			retry.Reset()
		}
		if (errors.As(err, new(*Refusal)) || errors.Is(err, errAbsent) || errors.Is(err, ErrConflict)) && ln.open {
			continue
		}
		ln.report(errors.As(err, new(stall)), err)
		retry.Wait(ctx)
	}
}

func (ln *lane) awaitWork(ctx context.Context) {
	reader := ln.cursor.Reader()
	defer reader.Close()
	for ctx.Err() == nil && len(ln.parkedTopics()) == 0 && ln.kept().count()+ln.noted().count() == 0 && !ln.reach.get().bound {
		_, found, err := reader.Next(new(message.Message))
		if found || err != nil {
			return
		}
		ln.cursor.Advance(reader.Position())
		ln.report(false, nil)
		select {
		case <-reader.Grown():
		case <-ln.retried:
		case <-ctx.Done():
		}
	}
}

// deliver runs one session until it fails or stop ends.
func (ln *lane) deliver(stop context.Context) (progressed bool, err error) {
	if err := stop.Err(); err != nil {
		return false, err
	}
	// A write that failed may be on disk all the same. Until recovery tells, the lane sends
	// nothing: a message could otherwise go now, and again as a parked one.
	select {
	case <-ln.buffer.Failed():
		return false, stall{ln.buffer.Stats().Failure}
	default:
	}
	if ln.diverted == nil {
		if err := ln.loadDiverted(); err != nil {
			return false, stall{err}
		}
	}
	session, err := ln.openSession(stop)
	if err != nil {
		ln.report(false, err)
		return false, err
	}
	defer session.Close()
	_, shared := session.(Ledger)
	ln.loop.canHandBack.Store(!shared && ln.loop.Onward() == nil)
	// A cause that an earlier session met stands until this one gets past it.
	ln.report(true, ln.sendCause())

	d, err := newDelivery(ln, session)
	if err != nil {
		return false, stall{err}
	}
	defer d.reader.Close()
	d.sender.stop = stop

	if relay, ok := session.(Relay); ok {
		defer ln.kept().follow(stop, relay)()
		defer ln.noted().follow(stop, relay)()
	}

	// Reading ends at once with the epoch. What is in flight has some grace.
	sending, abandon := context.WithCancel(context.WithoutCancel(stop))
	defer abandon()
	defer context.AfterFunc(stop, func() { time.AfterFunc(stopGrace, abandon) })()
	err = d.sender.run(sending, func(ctx context.Context) error {
		reading, stopReading := context.WithCancel(stop)
		defer stopReading()
		defer context.AfterFunc(ctx, stopReading)()
		err := d.pump(ctx, reading)
		if stop.Err() != nil && !errors.As(err, new(*sendError)) && !errors.As(err, new(stall)) {
			return d.finishMessage(ctx)
		}
		return err
	})
	// The next session must not find in a queue what this one has delivered.
	_ = d.sender.removed.Wait(context.Background()) // it looks for a failed buffer itself
	if failed, ok := errors.AsType[*sendError](err); ok {
		ln.learn(failed)
	}
	return d.progressed.Load(), err
}

func (ln *lane) sendCause() error {
	if errors.As(ln.cause, new(*sendError)) || errors.As(ln.cause, new(stall)) {
		return ln.cause
	}
	return nil
}

// learn has the next session find what was refused, or fit a slow line.
func (ln *lane) learn(failed *sendError) {
	refusal, refused := errors.AsType[*Refusal](failed)
	if refused && len(refusal.Rejected) > 0 {
		ln.rejected = refusal.Rejected
		return
	}
	if refused || failed.timedOut {
		ln.size.halve(failed, refused)
	}
	if refused && failed.items == 1 {
		ln.rejected = map[message.Mark]error{failed.last: refusal.Reason}
	}
}
