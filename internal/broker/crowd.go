package broker

import (
	"runtime"
	"slices"
	"sync"
)

// Connections that read from disk share one window of streamWindow messages, so that
// memory stays small when thousands come back together. Each has at least leastWindow.
const (
	streamWindow = 64 << 10
	leastWindow  = 16
)

// When they are a crowd, only a few read at a time, and none reads ahead. Otherwise each
// would hold its messages while it waited for the buffer or for an ack. They are also woken
// a few at a time, since each that waits for a turn holds a goroutine.
const (
	crowd        = 256
	crowdReaders = 8
	crowdWakes   = 64
)

func (b *Broker) isCrowded() bool { return b.streaming.Load() > crowd }

// readsDisk reports whether a Fetch may read from disk now. It needs the session's lock.
func (c *Conn) readsDisk() bool {
	s := c.s
	return (s.disk > 0 || s.snapshots > 0) && s.open(c.window())
}

// awaitTurn returns whether the connection had to take a turn to read, which it must give back.
func (c *Conn) awaitTurn() bool {
	s := c.s
	if !s.b.isCrowded() {
		return false
	}
	s.mu.Lock()
	reads := c.readsDisk()
	s.mu.Unlock()
	if reads {
		s.b.turns <- struct{}{}
	}
	return reads
}

// A wakeQueue is the connections of a crowd that are due a Wake, oldest first. Its lock is
// taken after a session's.
type wakeQueue struct {
	mu      sync.Mutex
	conns   []*Conn
	running bool // wakeCrowd is running
}

// queueWake needs the session's lock.
func (c *Conn) queueWake() {
	if c.queued {
		return
	}
	c.queued = true
	q := &c.s.b.wakes
	q.mu.Lock()
	defer q.mu.Unlock()
	q.conns = append(q.conns, c)
	if !q.running {
		q.running = true
		go c.s.b.wakeCrowd()
	}
}

// take returns the next few. Once it has returned none, wakeCrowd must end.
func (q *wakeQueue) take() []*Conn {
	q.mu.Lock()
	defer q.mu.Unlock()
	n := min(len(q.conns), crowdWakes)
	next := slices.Clone(q.conns[:n])
	clear(q.conns[:n])
	q.conns = q.conns[n:]
	if n == 0 {
		q.conns, q.running = nil, false
	}
	return next
}

// wakeCrowd empties the queue as fast as turns come free. It keeps no turn for those that it
// wakes, so a connection that does not Fetch holds up nobody.
func (b *Broker) wakeCrowd() {
	for next := b.wakes.take(); len(next) > 0; next = b.wakes.take() {
		b.turns <- struct{}{} // behind all that wait for a turn
		<-b.turns
		for _, c := range next {
			c.s.mu.Lock()
			c.queued = false
			if c.armed && c.s.conn == c {
				c.armed = false
				c.wake()
			}
			c.s.mu.Unlock()
		}
		runtime.Gosched() // so that they ask for their turns first
	}
}

// updateStreaming counts a connection that reads from disk until what it has read is
// settled. Otherwise each of many short backlogs would get the whole of the shared window.
func (c *Conn) updateStreaming() {
	s := c.s
	c.setStreaming(s.disk > 0 || s.snapshots > 0 || c.streaming && len(s.flights) > 0)
}

func (c *Conn) setStreaming(on bool) {
	switch {
	case on && !c.streaming:
		c.s.b.streaming.Add(1)
	case !on && c.streaming:
		c.s.b.streaming.Add(-1)
	}
	c.streaming = on
	c.countFlights()
}

// countFlights brings the connection's part of Broker.streamed up to date.
func (c *Conn) countFlights() {
	var flights int32
	if c.streaming {
		flights = int32(len(c.s.flights))
	}
	if flights != c.streamed {
		c.s.b.streamed.Add(int64(flights - c.streamed))
		c.streamed = flights
	}
}

// window is how many deliveries may be in flight now. A connection's share of the window
// may still be held by those that came when there were fewer. It then has an eighth of its
// share all the same, so that clients which have stalled cannot stop the rest.
func (c *Conn) window() int {
	if !c.streaming {
		return c.limit
	}
	b := c.s.b
	share := streamWindow / int(b.streaming.Load())
	free := streamWindow - int(b.streamed.Load()) + int(c.streamed)
	return min(c.limit, max(leastWindow, share/8, min(share, free)))
}

// readAhead is how much to read from disk at a time: what the window has room for, but
// not so little that each ack costs a read.
func (c *Conn) readAhead() amount {
	window := c.window()
	least := window / 4
	if c.s.b.isCrowded() {
		least = 0
	}
	n := min(max(window-len(c.s.flights), least, 1), readAhead)
	return amount{n, n * (readAheadBytes / readAhead)}
}
