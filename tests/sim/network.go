package sim

import (
	"context"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"
)

// A lineFault is what is wrong with the way to a listener.
type lineFault string

const (
	lineUp     lineFault = ""
	lineCut    lineFault = "partition"          // connections are reset, and refused
	lineSilent lineFault = "silent line"        // bytes vanish, and a connection that loses any is lost for good
	lineOneWay lineFault = "lost confirmations" // the same, but only for what the listener's side sends
	lineSlow   lineFault = "stalled line"       // bytes come seconds late
)

// A network carries byte streams, with a delay and with no limit on what is on the
// way. mu guards it and its connections.
type network struct {
	mu        sync.Mutex
	rng       *rand.Rand
	listeners map[string]*listener
	faults    map[route]lineFault
	conns     []*conn // the dialing ends
}

// A route is who dials, and the address dialed.
type route struct{ from, to string }

func newNetwork(rng *rand.Rand) *network {
	return &network{rng: rng, listeners: map[string]*listener{}, faults: map[route]lineFault{}}
}

func (n *network) set(r route, fault lineFault) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.faults[r] = fault
	for _, c := range n.conns {
		if c.route == r && fault == lineCut {
			c.reset()
		}
	}
}

// hangUp resets the connections of a process that has ended.
func (n *network) hangUp(p *process) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.conns = slices.DeleteFunc(n.conns, func(c *conn) bool {
		if c.owner != p && c.peer.owner != p {
			return false
		}
		c.reset()
		return true
	})
}

type address string

func (a address) Network() string { return "sim" }
func (a address) String() string  { return string(a) }

type listener struct {
	address  address
	owner    *process
	arrivals chan *conn
	open     context.Context
	close    context.CancelFunc
}

func (n *network) listen(p *process, at string) (net.Listener, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if last := n.listeners[at]; p.dead() || last != nil && last.open.Err() == nil {
		return nil, &net.OpError{Op: "listen", Addr: address(at), Err: syscall.EADDRINUSE}
	}
	l := &listener{address: address(at), owner: p, arrivals: make(chan *conn)}
	l.open, l.close = context.WithCancel(p.alive)
	n.listeners[at] = l
	return l, nil
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.arrivals:
		return c, nil
	case <-l.open.Done():
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error   { l.close(); return nil }
func (l *listener) Addr() net.Addr { return l.address }

// dial connects a process or, if that is nil, a device.
func (n *network) dial(ctx context.Context, from *process, r route) (*conn, error) {
	n.mu.Lock()
	l, fault := n.listeners[r.to], n.faults[r]
	if l == nil || l.open.Err() != nil || fault == lineCut || from.dead() {
		n.mu.Unlock()
		return nil, syscall.ECONNREFUSED
	}
	delay := time.Millisecond + upTo(n.rng, 15*time.Millisecond)
	c := &conn{network: n, route: r, owner: from, delay: delay, wake: make(chan struct{}, 1)}
	c.peer = &conn{network: n, route: r, owner: l.owner, delay: delay, wake: make(chan struct{}, 1), peer: c, accepted: true}
	n.conns = append(n.conns, c)
	n.mu.Unlock()
	select {
	case l.arrivals <- c.peer:
		return c, nil
	case <-l.open.Done():
		return nil, syscall.ECONNREFUSED
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// A conn is one end of a connection.
type conn struct {
	network  *network
	route    route
	owner    *process
	peer     *conn
	accepted bool
	delay    time.Duration
	wake     chan struct{} // tells the reader to look again

	incoming []packet
	mute     bool  // nothing more that it sends arrives
	err      error // it is closed or reset
	deadline time.Time
}

// A packet with no data is the end of the stream.
type packet struct {
	data []byte
	due  time.Time
}

func (c *conn) rouse() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *conn) reset() {
	for _, end := range []*conn{c, c.peer} {
		end.err = syscall.ECONNRESET
		end.rouse()
	}
}

func (c *conn) send(data []byte) {
	fault, delay := c.network.faults[c.route], c.delay
	c.mute = c.mute || c.owner.dead() || fault == lineSilent || fault == lineOneWay && c.accepted
	if c.mute {
		return
	}
	if fault == lineSlow {
		delay += 3 * time.Second
	}
	c.peer.incoming = append(c.peer.incoming, packet{data, time.Now().Add(delay)})
	c.peer.rouse()
}

func (c *conn) Write(b []byte) (int, error) {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	if c.err != nil || len(b) == 0 {
		return 0, c.err
	}
	c.send(slices.Clone(b))
	return len(b), nil
}

func (c *conn) Read(b []byte) (int, error) {
	for {
		n, until, err := c.take(b)
		if n > 0 || err != nil || len(b) == 0 {
			return n, err
		}
		var due <-chan time.Time
		if !until.IsZero() {
			due = time.After(time.Until(until))
		}
		select {
		case <-c.wake:
		case <-due:
		}
	}
}

// take reads what has arrived, or says until when to wait.
func (c *conn) take(b []byte) (n int, until time.Time, err error) {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	now := time.Now()
	if c.err != nil {
		return 0, until, c.err
	}
	until = c.deadline
	if !until.IsZero() && !now.Before(until) {
		return 0, until, os.ErrDeadlineExceeded
	}
	for len(c.incoming) > 0 && n < len(b) {
		p := &c.incoming[0]
		if p.due.After(now) {
			if until.IsZero() || p.due.Before(until) {
				until = p.due
			}
			break
		}
		if p.data == nil {
			if n == 0 {
				err = io.EOF
			}
			break
		}
		copied := copy(b[n:], p.data)
		n, p.data = n+copied, p.data[copied:]
		if len(p.data) == 0 {
			c.incoming = c.incoming[1:]
		}
	}
	return n, until, err
}

func (c *conn) Close() error {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	if c.err == nil {
		c.send(nil)
	}
	c.err = net.ErrClosed
	c.rouse()
	return nil
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	c.deadline = t
	c.rouse()
	return nil
}

func (c *conn) SetDeadline(t time.Time) error    { return c.SetReadDeadline(t) }
func (c *conn) SetWriteDeadline(time.Time) error { return nil }
func (c *conn) LocalAddr() net.Addr              { return address(c.route.to) }
func (c *conn) RemoteAddr() net.Addr             { return address(c.route.from + ":1") }
