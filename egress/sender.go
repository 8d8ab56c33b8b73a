package egress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"sluice/buffer"
	"sluice/internal/message"
)

// A sender is the half of the loop that faces the receiver, whatever the messages are read
// from: a lane, a parked topic's queue or a site's queue of commands. It has two goroutines.
// The reader's takes a slot, cuts a batch and sends it, which launches a flight. The other
// waits for each flight in turn, gives its slot back, and only then lets go of its messages,
// by moving the lane's cursor or removing them from their queue. The two share nothing but
// flights and slots.
type sender struct {
	session Session
	terms   Terms
	buffer  *buffer.Buffer
	size    *batchSize

	// These are for a lane's session, and may be left out.
	cursor    *buffer.Cursor
	offload   Offload
	routing   uint32
	gaps      *gaps
	relayed   *relayed // if the session is a Relay
	confirmed func(flight)
	stop      context.Context // once it ends, a batch need not be finished

	flights chan flight
	slots   chan struct{} // one for each batch in flight

	sent message.Cursor  // the reader's: what the receiver has once all flights have landed
	end  buffer.Position // the reader's: where the lane's cursor is then

	removed buffer.Receipt // of the last removal from a queue; the reader may have it after a flush
	saving  atomic.Bool    // a save of the cursor is scheduled
}

// A flight is a stretch of a lane or a queue whose items, if it had any, have been sent.
type flight struct {
	wait     func(context.Context) error
	items    int
	mark     message.Mark       // of its last item that the receiver has or is to have
	end      buffer.Position    // where the lane's cursor goes after it; zero leaves it
	remove   *buffer.Batch      // takes its items out of their queue, and has what it does to an ownLedger
	retries  []uint64           // the numbers of the dead letters that its items were
	swaps    func(n int) []Swap // for its Batch
	queue    string             // that its items are from, if any
	first    uint64             // the place there of the first
	kept     bool               // its items are kept copies
	partial  *partial           // may let go of its first items early
	usesSlot bool               // it counts against Terms.InFlight
	landed   bool               // a Relay has stored it

	confirmed chan struct{} // if not nil, closed when the receiver has it
	passed    chan struct{} // if not nil, closed when the sender has let go of it
}

const (
	// saveDelay is how long a confirmation may stay unsaved where the receiver keeps no
	// cursor. With the write that follows, a crash repeats a tenth of a second at most.
	saveDelay = 75 * time.Millisecond
)

func newSender(session Session, b *buffer.Buffer, size *batchSize) *sender {
	terms := session.Terms()
	terms.Messages, terms.Bytes = cmp.Or(terms.Messages, 4096), cmp.Or(terms.Bytes, 1<<20)
	terms.InFlight = cmp.Or(terms.InFlight, 1)
	return &sender{session: session, terms: terms, buffer: b, size: size, sent: terms.Cursor}
}

// run calls read, which sends, and confirms beside it. It returns the first error of
// either, once nothing is in flight. The context that read gets ends with that error.
func (s *sender) run(ctx context.Context, read func(context.Context) error) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	s.flights, s.slots = make(chan flight, s.terms.InFlight), make(chan struct{}, s.terms.InFlight)
	landed := make(chan struct{})
	go func() {
		defer close(landed)
		if err := s.confirm(ctx); err != nil {
			fail(err)
		}
	}()
	// Unless sending itself has failed, what is in flight lands first. A lane that
	// stalls at each try would otherwise send those batches again each time.
	err := read(ctx)
	if errors.As(err, new(*sendError)) {
		fail(err)
	}
	close(s.flights)
	<-landed
	s.flights, s.slots = nil, nil
	return cmp.Or(context.Cause(ctx), err)
}

// takeSlot waits until another batch may be sent.
func (s *sender) takeSlot(ctx context.Context) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err := awaitAllowance(ctx, s.session); err != nil {
		return err
	}
	select {
	case s.slots <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// returnSlot gives back one in which nothing was sent.
func (s *sender) returnSlot() { <-s.slots }

func (s *sender) idle() bool { return len(s.slots) == 0 }

// send puts items in flight, in a slot that its caller has taken. With none, the flight
// only carries the cursor on. While a refused item is sought, it waits for the answer.
func (s *sender) send(ctx context.Context, items []Item, f flight) error {
	f.usesSlot = true
	if len(items) > 0 {
		if err := s.offload.apply(ctx, items); err != nil {
			return stall{err}
		}
		f.items, f.mark, f.retries = len(items), items[len(items)-1].Mark, retriesOf(items)
		s.sent = s.gaps.annotate(s.sent.With(f.mark))
	}
	if len(items) > 0 || f.swaps != nil {
		err := s.attempt(ctx, f, func(ctx context.Context) (err error) {
			f.wait, err = s.session.Send(ctx, &Batch{Items: items, Cursor: s.sent, Swaps: f.swaps, Routing: s.routing, partial: f.partial})
			return err
		})
		if err != nil {
			return err
		}
	}
	if !s.size.searching() {
		return s.launch(ctx, f)
	}
	f.confirmed = make(chan struct{})
	if err := s.launch(ctx, f); err != nil {
		return err
	}
	return await(ctx, f.confirmed)
}

func (s *sender) launch(ctx context.Context, f flight) error {
	s.end = cmp.Or(f.end, s.end)
	f.end = s.end
	select {
	case s.flights <- f:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// barrier returns a channel that is closed once the sender has let go of all sent so far.
func (s *sender) barrier(ctx context.Context) (<-chan struct{}, error) {
	f := flight{passed: make(chan struct{})}
	return f.passed, s.launch(ctx, f)
}

// save waits until the sender has let go of all that it has sent, and then has that
// synced, in one commit with the batch.
func (s *sender) save(ctx context.Context, batch *buffer.Batch) error {
	passed, err := s.barrier(ctx)
	if err != nil {
		return err
	}
	if err := await(ctx, passed); err != nil {
		return err
	}
	if s.cursor != nil {
		batch.Advance(s.cursor, s.end)
	}
	if err := write(s.buffer, batch); err != nil {
		return err
	}
	return s.removed.Wait(ctx)
}

// confirm waits for each flight in turn and lets go of it, until flights is closed.
func (s *sender) confirm(ctx context.Context) error {
	if s.relayed != nil {
		return s.relayed.confirm(ctx)
	}
	for {
		select {
		case f, ok := <-s.flights:
			if !ok {
				return nil
			}
			if err := s.land(ctx, &f); err != nil {
				return err
			}
			if err := s.letGo(f); err != nil {
				return err
			}
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// land waits until the receiver has a flight.
func (s *sender) land(ctx context.Context, f *flight) error {
	if f.wait != nil {
		if err := s.attempt(ctx, *f, f.wait); err != nil {
			return err
		}
		if f.partial != nil {
			f.items -= f.partial.passed
		}
		f.wait, f.swaps, f.partial = nil, nil, nil
		s.size.widen(f.mark)
		if s.confirmed != nil {
			s.confirmed(*f)
		}
	}
	if f.usesSlot {
		<-s.slots
	}
	if f.confirmed != nil {
		close(f.confirmed)
	}
	return nil
}

// letGo forces no sync. After a crash the flight is sent again, unless the receiver's cursor covers it.
func (s *sender) letGo(f flight) error {
	if f.remove != nil {
		f.remove.Lazy = true
		receipt, err := s.buffer.Submit(context.Background(), f.remove)
		if err != nil {
			return stall{err}
		}
		s.removed = receipt
	}
	if s.cursor != nil {
		s.cursor.Advance(f.end)
		if f.items > 0 && !s.terms.KeepsCursor {
			s.saveSoon()
		}
	}
	if f.passed != nil {
		close(f.passed)
	}
	return nil
}

// saveSoon has the cursor saved within saveDelay, and no more often than that.
func (s *sender) saveSoon() {
	if s.saving.Swap(true) {
		return
	}
	time.AfterFunc(saveDelay, func() {
		s.saving.Store(false)
		batch := buffer.Batch{Prompt: true}
		batch.Advance(s.cursor, s.cursor.Position())
		_, _ = s.buffer.Submit(context.Background(), &batch) // a buffer that fails says so itself
	})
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
func (s *sender) attempt(ctx context.Context, f flight, step func(context.Context) error) error {
	timeout := s.terms.Timeout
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

// A stall is an error that is no fault of the connection.
type stall struct{ error }

// write stores a batch whatever becomes of the session meanwhile: the next one
// must not start from a store that is about to change.
func write(b *buffer.Buffer, batch *buffer.Batch) error {
	if err := b.Write(context.Background(), batch); err != nil {
		return stall{err}
	}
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
