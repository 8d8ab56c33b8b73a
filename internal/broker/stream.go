package broker

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"sluice/buffer"
	"sluice/internal/message"
)

// A Stream consumes a queue for a client that cannot acknowledge, such as one that reads
// server-sent events. To write a message to such a client proves nothing, since it can
// lie unread in any buffer on the way. So a message that has been sent is only hidden: it
// stays in its queue on disk, and no other consumer is given it. Each event has a number,
// and a record on disk says which item of the queue it was.
//
// An event is known to be read, and leaves the queue, when
//
//   - its client comes back with that event's id or a later one;
//   - the adapter says so at Close, from how the connection ended; or
//   - more has been sent after it than any buffers could hold.
//
// All others return to the head of the queue when the stream ends. After a crash they are
// simply there, and the records still let a client's id take out what it has read.
//
// One goroutine calls Next and Close.
type Stream struct {
	b     *Broker
	feed  *Feed
	id    string
	topic string        // the queue's, as the site calls it
	done  chan struct{} // closed by Close

	// The reading goroutine's, and from Close on guarded by streams.mu.
	first, next uint64 // the events from first and before next are hidden
	bytes       int64  // at least this much was sent for them
	timer       *time.Timer
}

const (
	// unreadLimit is more than the socket buffers at both ends of a connection hold.
	unreadLimit = 16 << 20
	// eventOverhead is the least that an event takes on the wire beyond its topic and payload.
	eventOverhead = 50

	// returnAfter is how long a client has to come back, before other consumers are given
	// what it may have read. EventSource takes three seconds.
	returnAfter = 5 * time.Second
	// departureTime is how long a new stream waits if its queue has a consumer. That may be the
	// same client's, which has just closed, and what it left unread must come first.
	departureTime = 250 * time.Millisecond
	// confirmAfter is how long a client that left cleanly can still say that it read less.
	confirmAfter = 15 * time.Second
)

var (
	// ErrEventID is the error for a last event's id that no stream has given.
	ErrEventID = errors.New("not the id of an event from a queue")
	// ErrConfirm ends a stream whose hidden messages take room that publishers wait for.
	// Its client shows that it has read them by how it leaves, or by coming back.
	ErrConfirm = errors.New("the buffer needs the room of the events that were sent; connect again")

	eventID = regexp.MustCompile(`^([A-Z2-7]{26})-([0-9]{1,19})$`)
)

// streams are those that hide messages, open or not. mu comes before all other locks.
type streams struct {
	mu     sync.Mutex
	byID   map[string]*Stream
	idle   map[string]int64 // when each stream that only has records was first seen so
	hidden atomic.Int64     // the bytes of all that are open
}

// An Event is a message and its place in a stream.
type Event struct {
	Message *message.Message
	Number  uint64
}

// ErrRetainedInQueue is for an adapter to refuse with, since Offer does not retain a queue's message.
var ErrRetainedInQueue = errors.New("retain is for a topic; a queue keeps each message until one consumer has it")

// IsQueue reports whether a client's filter names a queue.
func IsQueue(filter string) bool { return strings.HasPrefix(filter, queueRoot) }

// Stream starts to consume a queue. lastID is that of the last event that the client has
// read, or empty. The stream that gave it is ended first, if it is still open.
func (b *Broker) Stream(ctx context.Context, view View, queue, lastID string) (*Stream, error) {
	asker := Conn{view: view}
	s := &Stream{b: b, id: rand.Text(), topic: asker.mount(queue), done: make(chan struct{})}
	if err := asker.permit(s.topic); err != nil {
		return nil, err
	}
	if lastID == "" && b.consumers(s.topic) > 0 {
		select {
		case <-time.After(departureTime):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	// Numbers come from the clock, so that those of a resumed stream are all new.
	s.first = uint64(max(b.buf.Now(), 1))
	var read uint64
	if lastID != "" {
		parts := eventID.FindStringSubmatch(lastID)
		if parts == nil {
			return nil, fmt.Errorf("%.60q is %w", lastID, ErrEventID)
		}
		read, _ = strconv.ParseUint(parts[2], 10, 64) // 19 digits fit
		s.id, s.first = parts[1], max(s.first, read+1)
	}
	b.streams.mu.Lock()
	defer b.streams.mu.Unlock()
	if lastID != "" {
		if err := b.resumeStream(ctx, s, read); err != nil {
			return nil, err
		}
	}
	var err error
	s.feed, err = b.Follow(ctx, view, queue, 0)
	if err != nil {
		return nil, err
	}
	s.next = s.first
	b.streams.byID[s.id] = s
	b.writeBehind(func(batch *buffer.Batch) { s.saveHeader(batch, 0) })
	return s, nil
}

// resumeStream takes out of the queue what the client has read under s.id, and returns the
// rest. It needs streams.mu, and drops it to wait for the old stream.
func (b *Broker) resumeStream(ctx context.Context, s *Stream, read uint64) error {
	old := b.streams.byID[s.id]
	for ; old != nil && old.topic == s.topic && old.isOpen(); old = b.streams.byID[s.id] {
		b.streams.mu.Unlock()
		old.feed.end(ErrTakenOver)
		select {
		case <-old.done:
		case <-ctx.Done():
		}
		b.streams.mu.Lock()
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
	topic, _, err := b.streamHeader(s.id)
	if old != nil {
		topic = old.topic
	}
	switch {
	case err != nil:
		return err
	case topic != "" && topic != s.topic:
		return fmt.Errorf("the id is another queue's, and so %w of this name", ErrEventID)
	case old != nil:
		old.timer.Stop()
		delete(b.streams.byID, s.id)
		if err := old.giveBack(old.first); err != nil {
			return err
		}
	}
	numbers, err := b.streamItems(s.id, 0, read+1)
	if err != nil {
		return err
	}
	return b.confirm(s.topic, numbers, func(batch *buffer.Batch) { batch.DeletePrefix(streamKey(s.id)) })
}

func (s *Stream) isOpen() bool {
	select {
	case <-s.done:
		return false
	default:
		return true
	}
}

// ID returns the id of the event with this number.
func (s *Stream) ID(number uint64) string { return s.id + "-" + strconv.FormatUint(number, 10) }

// OnEnd is Feed.OnEnd.
func (s *Stream) OnEnd(f func(cause error)) (stop func() bool) { return s.feed.OnEnd(f) }

// Contended reports whether the queue has another consumer.
func (s *Stream) Contended() bool { return s.b.consumers(s.topic) > 1 }

// Next waits for events, and returns them once their record is on disk. It fails with
// ErrConfirm when the stream should be ended in good order.
func (s *Stream) Next(ctx context.Context) ([]Event, error) {
	if err := s.trim(); err != nil {
		return nil, err
	}
	for {
		moment, cancel := context.WithTimeout(ctx, roomInterval)
		deliveries, err := s.feed.Next(moment)
		quiet := moment.Err() != nil && ctx.Err() == nil
		cancel()
		switch {
		case err == nil:
			return s.record(ctx, deliveries)
		case !quiet:
			return nil, err
		case s.bytes > 0 && s.b.streams.hidden.Load() > s.b.buf.QueueSpace()/16 && s.b.lacksRoom(s.feed.s.space.Load()):
			return nil, ErrConfirm
		}
	}
}

// record hides deliveries, once it is on disk which items they were.
func (s *Stream) record(ctx context.Context, deliveries []Delivery) ([]Event, error) {
	events, r := make([]Event, len(deliveries)), streamRecord{first: s.next, items: s.feed.items(deliveries)}
	for i, d := range deliveries {
		events[i] = Event{d.Message, s.next + uint64(i)}
		r.bytes += int64(eventOverhead + len(d.Message.Topic) + len(d.Message.Payload))
	}
	receipt, err := s.b.write(func(batch *buffer.Batch) { r.save(batch, s.id) })
	if err != nil {
		return nil, err
	}
	// A caller's deadline is for the wait for messages, and must not lose those in hand.
	synced, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer s.feed.OnEnd(func(error) { cancel() })()
	if err := receipt.Wait(synced); err != nil {
		return nil, err
	}
	if err := s.feed.hide(deliveries); err != nil {
		return nil, err
	}
	s.next, s.bytes = r.end(), s.bytes+r.bytes
	s.b.streams.hidden.Add(r.bytes)
	return events, nil
}

// trim takes out of the queue the events that have had unreadLimit bytes sent after them.
func (s *Stream) trim() error {
	for s.bytes > unreadLimit {
		oldest, err := s.b.streamRecord(s.id, s.first)
		if err != nil || s.bytes-oldest.bytes < unreadLimit {
			return err
		}
		s.b.writeBehind(func(batch *buffer.Batch) {
			batch.Lazy = true
			removeItems(batch, s.topic, oldest.items)
			batch.Delete(recordKey(s.id, s.first))
		})
		s.first, s.bytes = oldest.end(), s.bytes-oldest.bytes
		s.b.streams.hidden.Add(-oldest.bytes)
	}
	return nil
}

// Close ends the stream. The client has read the events up to this number, or for all that
// is known none if it is zero.
func (s *Stream) Close(read uint64) {
	b := s.b
	s.feed.Close()
	b.streams.hidden.Add(-s.bytes)
	b.streams.mu.Lock()
	defer b.streams.mu.Unlock()
	defer close(s.done)
	unread := max(s.first, read+1)
	if unread > s.first {
		b.writeBehind(func(batch *buffer.Batch) { s.saveHeader(batch, read) })
	}
	rest := func() {
		s.report(s.giveBack(unread))
		s.later(confirmAfter, s.finish)
	}
	if b.consumers(s.topic) > 0 {
		s.later(returnAfter, rest)
	} else {
		rest()
	}
}

// later runs f under streams.mu, unless the stream is resumed or the broker closed first.
func (s *Stream) later(d time.Duration, f func()) {
	s.timer = time.AfterFunc(d, func() {
		s.b.streams.mu.Lock()
		defer s.b.streams.mu.Unlock()
		if s.b.streams.byID[s.id] == s && s.b.ctx.Err() == nil {
			f()
		}
	})
}

// giveBack returns the hidden events from this number on to the queue.
func (s *Stream) giveBack(from uint64) error {
	items, err := s.b.streamItems(s.id, from, s.next)
	if err == nil {
		s.next = min(s.next, from)
		s.b.restore(s.topic, items)
	}
	return err
}

// finish takes the events that are still hidden out of the queue, as read.
func (s *Stream) finish() {
	delete(s.b.streams.byID, s.id)
	items, err := s.b.streamItems(s.id, s.first, s.next)
	s.report(err)
	if len(items) > 0 {
		s.b.writeBehind(func(batch *buffer.Batch) { removeItems(batch, s.topic, items) })
	}
}

func (s *Stream) report(err error) {
	if err != nil {
		s.b.log.Error("cannot read which events a consumer was sent; they come again after a restart", "queue", s.topic, "error", err)
	}
}
