package link

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"sluice/internal/message"
)

// A sender may start a batch while fewer than this many bytes and batches of its
// lane are unconfirmed. The other end can therefore always read, and still hears
// pings and confirmations while its disk is full.
const (
	windowBytes   = 2 << 20
	windowBatches = 64
)

// Each control frame has a slot, where a newer one replaces one not yet written.
const (
	slotResume = iota
	slotStored
	slotPing
	slotPong
	slotDelivered                                      // one for each lane
	slotClose     = slotDelivered + int(message.Lanes) // last, since nothing is read after it
	slots         = slotClose + 1
)

// A stream is one lane of a link, in both directions. It has one goroutine that
// reads. Those that write, store and confirm exist only while they have work.
type stream struct {
	conn   *Conn
	lane   message.Lane
	wire   io.ReadWriteCloser
	stored message.Cursor // what the hub had when the link came up

	heard, wrote atomic.Int64 // by the link's clock
	consumed     atomic.Int64 // bytes read since the last whole frame
	queued       atomic.Int64 // bytes of batches sent

	mu       sync.Mutex // guards the rest, and is never held while blocking
	closed   bool
	control  [slots][]byte
	requests [][]byte // frames of the control stream to write
	batches  [][]byte // frames to write
	writing  bool

	sent      tally
	asked     time.Duration // when an answer became due
	confirmed chan struct{} // closed and replaced when sent.done rises

	received            tally
	storing, confirming serial

	progress   Progress
	progressed chan struct{} // closed and replaced when progress changes
}

// A tally follows the batches of one direction that are not yet confirmed.
type tally struct {
	done  uint64
	sizes []int
	bytes int
}

func (t *tally) full() bool { return t.bytes >= windowBytes || len(t.sizes) >= windowBatches }

func (t *tally) add(size int) { t.sizes, t.bytes = append(t.sizes, size), t.bytes+size }

func (t *tally) confirm() { t.done, t.bytes, t.sizes = t.done+1, t.bytes-t.sizes[0], t.sizes[1:] }

// A serial is steps that run one at a time, in order.
type serial struct {
	steps   []func() error
	running bool
}

func newStream(c *Conn, lane message.Lane, wire io.ReadWriteCloser) *stream {
	return &stream{conn: c, lane: lane, wire: wire, confirmed: make(chan struct{}), progressed: make(chan struct{})}
}

func (s *stream) shut() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	_ = s.wire.Close()
}

// Read notes each sign of life, so that a large frame on a slow line is not silence.
func (s *stream) Read(p []byte) (int, error) {
	n, err := s.wire.Read(p)
	if n > 0 {
		s.heard.Store(int64(s.conn.age()))
		s.consumed.Add(int64(n))
		s.conn.bytesIn.Add(int64(n))
	}
	return n, err
}

func (s *stream) read() error {
	frames := frameReader{Reader: s}
	for {
		k, body, err := frames.next(maxFrame)
		s.consumed.Store(0)
		if errors.Is(err, io.EOF) {
			err = fmt.Errorf("%s hung up", s.conn.Address)
		}
		if err == nil {
			err = s.handle(k, body)
		} else if !errors.As(err, new(violation)) {
			err = broken{err}
		}
		if err != nil {
			return err
		}
	}
}

func (s *stream) handle(k kind, body []byte) error {
	f := message.Fields{Rest: body}
	switch k {
	case kindBatch:
		return s.receive(body)
	case kindStored:
		count := f.Uvarint()
		if f.Short {
			return violation("a stored frame is malformed")
		}
		return s.confirm(count)
	case kindDelivered:
		return s.conn.handleProgress(body)
	case kindRequest, kindReply, kindCancel:
		if s.conn.Version < 2 || s.lane != message.Urgent {
			return violation(fmt.Sprintf("a frame of kind %d came where there is no control stream", k))
		}
		return s.conn.handleControl(k, body)
	case kindPing:
		report := &Report{int64(f.Uint64()), time.Duration(f.Uint64())}
		if f.Short {
			return violation("a ping is malformed")
		}
		s.conn.reported.Store(report)
		s.replace(slotPong, frame(kindPong, nil))
	case kindPong:
	default:
		return violation(fmt.Sprintf("a frame of kind %d came after the handshake", k))
	}
	return nil
}

func (s *stream) receive(body []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.received.full() {
		return violation("more batches came than the window allows")
	}
	s.received.add(len(body))
	s.then(&s.storing, func() error { return s.store(body) })
	return nil
}

func (s *stream) store(body []byte) error {
	batch, err := unpack(body, s.conn.Version)
	if err != nil {
		return err
	}
	wait, err := s.conn.receiver.Receive(s.conn.ctx, s.lane, batch)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.then(&s.confirming, func() error {
		if err := wait(s.conn.ctx); err != nil {
			return err
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.received.confirm()
		s.control[slotStored] = frame(kindStored, binary.AppendUvarint(nil, s.received.done))
		s.flush()
		return nil
	})
	return nil
}

// then adds a step. The caller holds the lock. The first error ends the link.
func (s *stream) then(q *serial, step func() error) {
	q.steps = append(q.steps, step)
	if q.running {
		return
	}
	q.running = true
	s.conn.workers.Go(func() {
		for s.conn.ctx.Err() == nil {
			s.mu.Lock()
			if len(q.steps) == 0 {
				*q = serial{}
				s.mu.Unlock()
				return
			}
			next := q.steps[0]
			q.steps[0], q.steps = nil, q.steps[1:]
			s.mu.Unlock()
			if err := next(); err != nil {
				s.conn.cancel(err)
			}
		}
	})
}

func (s *stream) send(ctx context.Context, body []byte) (func(context.Context) error, error) {
	if err := s.await(ctx, func() bool { return !s.sent.full() }); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ask()
	s.sent.add(len(body))
	s.batches = append(s.batches, frame(kindBatch, body))
	s.queued.Add(int64(len(s.batches[len(s.batches)-1])))
	s.flush()
	number := s.sent.done + uint64(len(s.sent.sizes))
	return func(ctx context.Context) error {
		return s.await(ctx, func() bool { return s.sent.done >= number })
	}, nil
}

// await waits for confirmations until holds, which is called under the lock.
func (s *stream) await(ctx context.Context, holds func() bool) error {
	for {
		s.mu.Lock()
		ok, changed := holds(), s.confirmed
		s.mu.Unlock()
		if ok {
			return nil
		}
		select {
		case <-changed:
		case <-s.conn.ctx.Done():
			return s.conn.Err()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *stream) confirm(count uint64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if count < s.sent.done || count-s.sent.done > uint64(len(s.sent.sizes)) {
		return violation("a batch was confirmed that was never sent")
	}
	for s.sent.done < count {
		s.sent.confirm()
	}
	close(s.confirmed)
	s.confirmed = make(chan struct{})
	return nil
}

// owed reports whether the other end should be heard from on this stream.
func (s *stream) owed() bool { return len(s.sent.sizes) > 0 || s.asked > time.Duration(s.heard.Load()) }

func (s *stream) ask() {
	if !s.owed() {
		s.asked = s.conn.age()
	}
}

func (s *stream) ping(r Report) {
	s.mu.Lock()
	s.ask()
	s.mu.Unlock()
	s.replace(slotPing, frame(kindPing, r.append(nil)))
}

// tend tells a sender that waits that its batches are arriving or being stored,
// and returns how long this end has itself waited in silence. Over TCP, one lane's
// connection can die while the others live.
func (s *stream) tend(now, patience time.Duration) (silence time.Duration) {
	heard, wrote := time.Duration(s.heard.Load()), time.Duration(s.wrote.Load())
	s.mu.Lock()
	busy := len(s.received.sizes) > 0 || s.consumed.Load() > 0 && heard > wrote
	if s.owed() {
		silence = now - max(heard, s.asked)
	}
	s.mu.Unlock()
	if busy && now-wrote >= patience {
		s.replace(slotPong, frame(kindPong, nil))
	}
	return silence
}

// receiving reports whether a batch is arriving or being stored.
func (s *stream) receiving() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.received.sizes) > 0 || s.consumed.Load() > 0
}

// enqueue has a frame of the control stream written, behind its earlier ones.
func (s *stream) enqueue(frame []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests = append(s.requests, frame)
	s.flush()
}

func (s *stream) unwrittenReplies() (n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, frame := range s.requests {
		if kind(frame[0]) == kindReply {
			n++
		}
	}
	return n
}

// replace has a frame written, in place of any that still waits in its slot.
func (s *stream) replace(slot int, frame []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.control[slot] = frame
	s.flush()
}

// flush makes sure that a writer runs. The caller holds the lock.
func (s *stream) flush() {
	if s.writing || s.closed {
		return
	}
	s.writing = true
	s.conn.workers.Go(func() {
		for out := s.outgoing(); out != nil; out = s.outgoing() {
			if err := s.write(out); err != nil {
				s.conn.cancel(broken{err})
				return
			}
		}
	})
}

// outgoing returns the slots' frames, one of the control stream and one batch, or nil to end the writer.
func (s *stream) outgoing() (out []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for slot, frame := range s.control {
		out, s.control[slot] = append(out, frame...), nil
	}
	if len(s.requests) > 0 && s.conn.ctx.Err() == nil {
		out = append(out, s.requests[0]...)
		s.requests[0], s.requests = nil, s.requests[1:]
	}
	if len(s.batches) > 0 && s.conn.ctx.Err() == nil {
		if out == nil {
			out = s.batches[0]
		} else {
			out = append(out, s.batches[0]...)
		}
		s.batches[0], s.batches = nil, s.batches[1:]
	}
	s.writing = out != nil
	return out
}

func (s *stream) write(out []byte) error {
	for len(out) > 0 {
		n, delay := s.conn.pacer.book(len(out), s.conn.age())
		if delay > 0 {
			time.Sleep(delay) // at most one chunk of each lane
		}
		if _, err := s.wire.Write(out[:n]); err != nil {
			return err
		}
		s.wrote.Store(int64(s.conn.age()))
		s.conn.bytesOut.Add(int64(n))
		out = out[n:]
	}
	return nil
}
