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
// lane are unconfirmed, and its window has room. The other end can therefore always read, and still hears
// pings and confirmations while its disk is full.
const (
	flightBytes   = 2 << 20
	flightBatches = 64
)

// Each control frame has a slot, where a newer one replaces one not yet written.
const (
	slotResume = iota
	slotStored
	slotWindow
	slotPing
	slotPong
	slotDelivered                                      // one for each lane
	slotHanded    = slotDelivered + int(message.Lanes) // likewise
	slotClose     = slotHanded + int(message.Lanes)    // last, since nothing is read after it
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
	batches  [][]byte // frames of batches and wants to write
	writing  bool

	sent      tally
	claim     claim
	asked     time.Duration // when an answer became due
	confirmed chan struct{} // closed and replaced when sent.done rises or a window is granted

	received            tally
	grant               grant
	storing, confirming serial

	progress   Progress
	progressed chan struct{} // closed and replaced when progress changes
}

// A serial is steps that run one at a time, in order.
type serial struct {
	steps   []func() error
	running bool
}

func newStream(c *Conn, lane message.Lane, wire io.ReadWriteCloser) *stream {
	return &stream{
		conn: c, lane: lane, wire: wire, confirmed: make(chan struct{}), progressed: make(chan struct{}),
		claim: claim{window: baseWindow}, grant: grant{window: baseWindow},
	}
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
	case kindWant:
		return s.handleWant(body)
	case kindWindow:
		return s.handleWindow(body)
	case kindDelivered, kindHanded:
		return s.conn.handleProgress(k, body)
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
	window := s.grant.window
	if s.conn.Version < 2 {
		window = maxWindow
	}
	if s.received.full() || s.received.bytes+len(body) > window {
		return errOverrun
	}
	s.received.add(len(body), s.grant.window)
	s.then(&s.storing, func() error { return s.store(body, window) })
	return nil
}

const errOverrun = violation("more came than the window allows")

func (s *stream) store(body []byte, window int) error {
	batch, err := unpack(body, s.conn.Version)
	if err != nil {
		return err
	}
	if leastWeight(batch.Items) > window {
		return errOverrun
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
		s.settle()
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

// queue has a part's frame written, and returns its number. The caller holds the lock.
func (s *stream) queue(p part, frame []byte) uint64 {
	s.ask()
	s.sent.add(len(p.body), p.weight)
	s.batches = append(s.batches, frame)
	s.queued.Add(int64(len(frame)))
	s.flush()
	return s.sent.done + uint64(len(s.sent.batches))
}

// await waits for confirmations and windows until holds, which is called under the lock.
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
	if count < s.sent.done || count-s.sent.done > uint64(len(s.sent.batches)) {
		return violation("a batch was confirmed that was never sent")
	}
	for s.sent.done < count {
		s.sent.confirm()
	}
	s.claim.usedAt = s.conn.age()
	s.yieldIfScarce()
	s.wake()
	return nil
}

func (s *stream) wake() {
	close(s.confirmed)
	s.confirmed = make(chan struct{})
}

// owed reports whether the other end should be heard from on this stream.
func (s *stream) owed() bool {
	return len(s.sent.batches) > 0 || s.claim.open || s.asked > time.Duration(s.heard.Load())
}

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
	if now-s.claim.usedAt >= idleWindow {
		s.yield()
	}
	busy := len(s.received.batches) > 0 || s.grant.waiting || s.consumed.Load() > 0 && heard > wrote
	if s.owed() {
		silence = now - max(heard, s.asked)
	}
	s.mu.Unlock()
	if busy && now-wrote >= patience {
		s.replace(slotPong, frame(kindPong, nil))
	}
	return silence
}

// receiving reports whether a batch is arriving, being stored, or waiting for a window.
func (s *stream) receiving() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.received.batches) > 0 || s.grant.waiting || s.consumed.Load() > 0
}

// enqueue has a frame of the control stream written, behind its earlier ones.
func (s *stream) enqueue(frame []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests = append(s.requests, frame)
	s.flush()
}

func (s *stream) unwrittenReplies() (small, large int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, frame := range s.requests {
		switch {
		case kind(frame[0]) != kindReply:
		case len(frame) > maxControl:
			large++
		default:
			small++
		}
	}
	return small, large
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
