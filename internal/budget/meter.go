package budget

import (
	"context"
	"net"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// Window is how much a peer may send on one HTTP/2 stream ahead of its being read.
	Window = 256 << 10
	// HeadLimit bounds the headers of one request.
	HeadLimit = 64 << 10

	streamCost     = 10 << 10 // a handler's stack, and the library's state
	meterStep      = 8 << 10  // so that the share's lock is not taken for each read
	meterAllowance = 32 << 10 // enough for one ordinary request, and a TLS record

	shedPause = 20 * time.Millisecond
)

// A Meter is a connection that an HTTP or gRPC library reads, and pays for what that
// library holds out of sight: a request's unfinished headers, each stream's state, and
// data that has arrived for a stream whose handler is not reading.
//
// It cannot see those, so it infers them. Bytes that were read from the socket and that
// no handler has taken are still in the library. That count drifts upward by framing and
// pings, so it is capped by what flow control allows, and starts again when the server
// writes while every handler is up to date.
//
// A connection with no stream waits for memory, as a Buffer does. One with streams must
// not, since the data that would let them finish is behind the rest. It loses its newest
// streams instead.
type Meter struct {
	net.Conn
	cancel  context.CancelFunc // ends a wait for head
	stopped atomic.Bool

	headMu sync.Mutex  // held while waiting for head, and so never taken with mu held
	head   Reservation // for the headers of the only request
	inHead atomic.Bool // head is not empty

	mu       sync.Mutex
	streams  []*Stream // oldest first
	fixed    int       // the streams' own costs
	behind   int       // how many streams may have data that waits for its handler
	unread   int
	expected int // the part of unread that handlers have reserved for themselves
	holder   holder
	charged  int
	shed     bool // a stream has been refused or ended since the last read
}

// Meter returns conn, metered. If its headers stall while others wait, evicted is
// called and the connection is closed.
func (b *Budget) Meter(conn net.Conn, evicted func(error)) *Meter {
	m := &Meter{Conn: conn}
	ctx, cancel := context.WithCancel(context.Background())
	m.cancel = cancel
	m.holder.share, m.holder.evict = &b.streams, m.halve
	b.Init(ctx, &m.head, func(err error) {
		evicted(err)
		_ = m.Close()
	})
	return m
}

// Read pays for what earlier reads have left in the library, before it reads more.
func (m *Meter) Read(p []byte) (int, error) {
	if m.stopped.Load() {
		return m.Conn.Read(p)
	}
	m.mu.Lock()
	m.pay()
	idle, unread, busy, shed := len(m.streams) == 0, m.unread, m.charged > 0, m.shed
	m.shed = false
	m.mu.Unlock()
	// The library reads faster than handlers start and end, and what they hold meanwhile
	// is in no account. So let them run first.
	if shed {
		time.Sleep(shedPause)
	} else if busy {
		runtime.Gosched()
	}
	if idle && unread >= Allowance {
		if err := m.reserveHead(min(smallLimit, arraySize(2*(unread+len(p))))); err != nil {
			return 0, net.ErrClosed
		}
	}
	n, err := m.Conn.Read(p)
	m.mu.Lock()
	m.unread += n
	m.mu.Unlock()
	return n, err
}

func (m *Meter) reserveHead(size int) error {
	m.headMu.Lock()
	defer m.headMu.Unlock()
	if m.head.Size() >= size {
		return nil
	}
	m.inHead.Store(true)
	if err := m.head.Grow(size - m.head.Size()); err != nil {
		return err
	}
	m.head.BeginRead()
	// A stream may have opened meanwhile, or the connection closed, with nothing to release yet.
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.streams) > 0 || m.unread == 0 || m.head.ctx.Err() != nil {
		m.head.Release()
	}
	return m.head.ctx.Err()
}

// releaseHead does not wait for a reserveHead, which looks again for itself.
func (m *Meter) releaseHead() {
	if m.inHead.Load() && !m.head.Waiting() {
		m.headMu.Lock()
		defer m.headMu.Unlock()
		m.head.Release()
		m.inHead.Store(false)
	}
}

// Write starts the count again if nothing can be waiting for a handler.
func (m *Meter) Write(p []byte) (int, error) {
	m.mu.Lock()
	upToDate := m.behind == 0
	if upToDate {
		m.unread = 0
		m.pay()
	}
	m.mu.Unlock()
	if upToDate {
		m.releaseHead()
	}
	return m.Conn.Write(p)
}

// Close gives back the memory for a head. Streams give back their own.
func (m *Meter) Close() error {
	m.cancel()
	m.releaseHead()
	return m.Conn.Close()
}

// Stop is for a connection that the library has handed over, as for a WebSocket, to a
// reader that pays for itself. Call it before the last stream is closed.
func (m *Meter) Stop() { m.stopped.Store(true) }

// CloseWrite lets net/http end an answer without a reset.
func (m *Meter) CloseWrite() error {
	if half, ok := m.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return nil
}

// pay brings the charge up to date, and ends streams until it can be paid. It needs mu.
func (m *Meter) pay() {
	for !m.tryPay() {
		m.endNewest()
	}
}

func (m *Meter) tryPay() bool {
	m.unread = min(m.unread, m.expected+m.behind*Window+HeadLimit)
	cost := 0
	if len(m.streams) > 0 {
		cost = max(0, m.fixed+max(0, m.unread-m.expected)-meterAllowance)
	}
	cost = (cost + meterStep - 1) / meterStep * meterStep
	if cost != m.charged && !m.holder.tryResize(int64(cost)) {
		return false
	}
	m.charged = cost
	return true
}

func (m *Meter) endNewest() {
	s := m.streams[len(m.streams)-1]
	m.remove(s)
	m.shed = true
	go s.end(ErrExhausted)
}

// halve gives up half of the charge, for a connection that has far less.
func (m *Meter) halve(error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for half := m.charged / 2; m.charged > half; {
		m.endNewest()
		m.pay()
	}
	m.holder.reprieve()
}

func (m *Meter) remove(s *Stream) {
	s.set(false, 0)
	s.open = false
	m.fixed -= s.cost
	at := slices.Index(m.streams, s)
	m.streams = slices.Delete(m.streams, at, at+1)
}

// A Stream is one request or call on a metered connection. The Meter's lock guards it.
type Stream struct {
	meter    *Meter
	end      func(error)
	cost     int
	open     bool
	behind   bool
	expected int
}

// Open enters a stream whose headers take this many bytes, or fails with ErrExhausted.
// If the stream has to go later, end is called from another goroutine, perhaps just
// after its Close.
func (m *Meter) Open(headers int, hasBody bool, end func(error)) (*Stream, error) {
	s := &Stream{meter: m, end: end, cost: streamCost + headers, open: true}
	defer m.releaseHead()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.streams, m.fixed, m.unread = append(m.streams, s), m.fixed+s.cost, max(0, m.unread-headers)
	s.set(hasBody, 0)
	if !m.tryPay() {
		m.remove(s)
		m.shed = true
		return nil, ErrExhausted
	}
	return s, nil
}

func (s *Stream) set(behind bool, expected int) {
	m := s.meter
	if !s.open {
		return
	}
	if s.behind {
		m.behind--
	}
	if behind {
		m.behind++
	}
	m.expected += expected - s.expected
	s.behind, s.expected = behind, expected
}

// BeginRead says that the handler now waits for data. reserved is how much of that the
// library will gather first, in memory that the handler has reserved.
func (s *Stream) BeginRead(reserved int) {
	s.meter.mu.Lock()
	defer s.meter.mu.Unlock()
	s.set(false, reserved)
}

// EndRead says that the handler has taken n bytes, and whether more can follow.
func (s *Stream) EndRead(n int, more bool) {
	m := s.meter
	m.mu.Lock()
	defer m.mu.Unlock()
	m.unread = max(0, m.unread-n)
	s.set(more, 0)
}

// Close says that the handler is done.
func (s *Stream) Close() {
	m := s.meter
	m.mu.Lock()
	defer m.mu.Unlock()
	if !s.open {
		return
	}
	m.remove(s)
	if len(m.streams) == 0 {
		m.unread = 0
	}
	m.pay()
}
