package egress

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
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
	loop    *Loop
	buffer  *buffer.Buffer
	id      message.Lane
	cursor  *buffer.Cursor
	parked  string        // begins the names of its parked queues
	retried chan struct{} // dead letters have been put back

	diverted map[message.Mark]bool  // parked or dead-lettered, but not yet behind the saved cursor
	runs     map[uint64]bool        // that have been sent since the cursor was last saved
	holding  bool                   // the cursor has been told of parked messages
	reviewed bool                   // every parked message has been rendered by today's routes
	rejected map[message.Mark]error // the items of the last refusal, and the reason for each

	// A write that failed may be on disk all the same. Until a restart tells, the lane
	// sends nothing: a message could otherwise go now, and again as a parked one.
	unwritten atomic.Pointer[error]

	// These are guarded by Loop.mu.
	open    bool
	cause   error
	since   time.Time
	missing map[string]string // why each parked topic is
	limit   int               // on a batch's items, after a refusal or a timeout
	suspect message.Mark      // the end of a refused batch; limit does not grow before it
}

func newLane(l *Loop, id message.Lane) *lane {
	ln := &lane{
		loop: l, buffer: l.opts.Buffer, id: id, cursor: l.opts.Buffer.Cursor(l.opts.Name, id), retried: make(chan struct{}, 1),
		parked: stored(l.opts.Name, "parked/"+id.String()+"/"),
		runs:   map[uint64]bool{}, missing: map[string]string{}, limit: math.MaxInt32,
	}
	if len(ln.parkedTopics()) > 0 {
		ln.hold(1)
	}
	return ln
}

// A stall is an error that is no fault of the connection.
type stall struct{ error }

func (ln *lane) run(ctx context.Context) {
	ln.reviewed, ln.rejected = false, nil // the routes may have changed
	defer ln.unhold()                     // no later loop may come to do so
	for retry := new(backoff.Timer); ctx.Err() == nil; {
		// The normal lane always has a session, so that status can say whether the
		// destination is there. The others cost nothing until they are used.
		if ln.id != message.Normal {
			ln.awaitWork(ctx)
		}
		progressed, err := ln.deliver(ctx)
		if ctx.Err() != nil {
			break
		}
		ln.loop.failures.Add(1)
		if refusal := new(Refusal); (errors.As(err, &refusal) || errors.Is(err, errAbsent)) && ln.open {
			continue
		}
		ln.report(errors.As(err, new(stall)), err)
		if progressed {
			retry.Reset()
		}
		retry.Wait(ctx)
	}
}

func (ln *lane) awaitWork(ctx context.Context) {
	reader := ln.cursor.Reader()
	defer reader.Close()
	for ctx.Err() == nil && len(ln.parkedTopics()) == 0 {
		if _, found, err := reader.Next(new(message.Message)); found || err != nil {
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
	if failure := ln.unwritten.Load(); failure != nil {
		return false, stall{*failure}
	}
	if ln.diverted == nil {
		if ln.diverted, err = ln.loadDiverted(); err != nil {
			return false, stall{err}
		}
	}
	opening, cancel := context.WithTimeout(stop, openTimeout)
	session, err := ln.loop.opts.Destination.Open(opening, ln.id)
	cancel()
	if err != nil {
		ln.report(false, err)
		return false, err
	}
	defer session.Close()
	// A cause that an earlier session met stands until this one gets past it.
	ln.report(true, ln.sendCause())

	ctx, fail := context.WithCancelCause(context.WithoutCancel(stop))
	defer fail(nil)
	defer context.AfterFunc(stop, func() { time.AfterFunc(stopGrace, func() { fail(context.Canceled) }) })()

	// Reading ends at once with the epoch or the session. Only sending has the grace.
	reading, stopReading := context.WithCancel(stop)
	defer stopReading()
	defer context.AfterFunc(ctx, stopReading)()

	d := newDelivery(ln, session)
	defer d.reader.Close()
	confirmed := make(chan struct{})
	go func() {
		defer close(confirmed)
		if err := d.confirm(ctx); err != nil {
			fail(err)
		}
	}()
	// Unless sending itself has failed, what is in flight lands first. A lane that
	// stalls at each try would otherwise send those batches again each time.
	if err = d.pump(ctx, reading); errors.As(err, new(*sendError)) {
		fail(err)
	}
	close(d.flights)
	<-confirmed
	if err != nil {
		fail(err)
	}

	err = context.Cause(ctx)
	if failed := new(sendError); errors.As(err, &failed) {
		ln.narrow(failed)
	}
	return d.progressed, err
}

func (ln *lane) sendCause() error {
	if errors.As(ln.cause, new(*sendError)) || errors.As(ln.cause, new(stall)) {
		return ln.cause
	}
	return nil
}

// A sendError is the failure of one batch.
type sendError struct {
	error
	items    int
	last     message.Mark
	timedOut bool
}

func (e *sendError) Unwrap() error { return e.error }

// attempt runs a step of sending a batch under the session's timeout.
func attempt(ctx context.Context, timeout time.Duration, f flight, step func(context.Context) error) error {
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	err := step(ctx)
	if err == nil {
		return nil
	}
	timedOut := errors.Is(err, context.DeadlineExceeded)
	if timeout > 0 && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err, timedOut = fmt.Errorf("no answer for %v: %w", timeout, err), true
	}
	return &sendError{err, f.items, f.mark, timedOut}
}

// narrow halves the batch: to find what was refused, or to fit a slow line.
func (ln *lane) narrow(failed *sendError) {
	ln.loop.mu.Lock()
	defer ln.loop.mu.Unlock()
	refusal := new(Refusal)
	refused := errors.As(failed, &refusal)
	if refused && len(refusal.Rejected) > 0 {
		ln.rejected = refusal.Rejected
		return
	}
	if refused || failed.timedOut {
		ln.limit = (failed.items + 1) / 2
	}
	if refused {
		ln.suspect = failed.last
		if failed.items == 1 {
			ln.rejected = map[message.Mark]error{failed.last: refusal.Reason}
		}
	}
}

// widen doubles the batch again after one that was confirmed.
func (ln *lane) widen(confirmed message.Mark) {
	ln.loop.mu.Lock()
	defer ln.loop.mu.Unlock()
	if confirmed.Run != ln.suspect.Run || confirmed.Place >= ln.suspect.Place {
		ln.limit, ln.suspect = 2*min(ln.limit, math.MaxInt32/2), message.Mark{}
	}
}

// batchLimit returns the most items in the next batch, and whether it must fly alone.
func (ln *lane) batchLimit(terms Terms) (items int, alone bool) {
	ln.loop.mu.Lock()
	defer ln.loop.mu.Unlock()
	return min(ln.limit, terms.Messages), ln.suspect != message.Mark{}
}
