// Package link is the two-way connection between an edge, which dials, and a hub.
// Both prove their names by TLS. Each lane is a byte stream of its own, over QUIC
// or TCP, so none waits behind another. Within a lane, batches reach the other
// end's Receiver in order, and are confirmed only once it has stored them. A line
// that goes silent is noticed within the timeout that the edge chose.
//
// A link keeps nothing: after a break, its users send again what was not
// confirmed, and the Receiver discards what it already has.
//
// Given a network of byte streams in place of the real one, it blocks only on that
// network, on channels and on timers, so it runs under testing/synctest.
package link

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"sluice/internal/message"
)

// A Receiver takes the batches that come over a link.
type Receiver interface {
	// Receive starts to store a batch, behind the lane's earlier ones, and blocks
	// while there is no room. The link calls each wait in order, and confirms the
	// batch when it returns nil. An error closes the link, and is told to the sender.
	Receive(ctx context.Context, lane message.Lane, b *Batch) (wait func(context.Context) error, err error)
}

// Remembered is how many of a lane's latest commands an edge is sure to know again, whichever
// hub sends them. It knows earlier ones while it has room for them.
const Remembered = 1 << 17

// A Report is an edge's account of what it has yet to send.
type Report struct {
	Backlog int64         // messages
	Lag     time.Duration // the age of the oldest that is on its way
}

// Peer describes a link. It does not change.
type Peer struct {
	Hello            // the edge's
	Hub       string // the hub's site
	Address   string // the other end's
	Transport Transport
	Version   int           // of the protocol
	Handshake time.Duration // how long the edge took to dial, which is a few round trips

	// EdgeIsHub is set at the hub if the edge's certificate names server use too.
	EdgeIsHub bool
	// TLS is set at the hub.
	TLS *tls.ConnectionState
}

// Stats is a snapshot of a link.
type Stats struct {
	Report
	BytesIn, BytesOut int64         // of frames, without TLS and packet headers
	Silence           time.Duration // since the other end was last heard
}

// Heartbeat is the longest that a live hub of version 2 says nothing to an edge that
// Roams and has messages waiting.
const Heartbeat = 2500 * time.Millisecond

// linger is how long a closing end waits for the other to read why.
const linger = 2 * time.Second

// A Conn is one end of a link. Its methods are safe for concurrent use.
type Conn struct {
	Peer

	ctx      context.Context
	cancel   context.CancelCauseFunc
	born     time.Time
	lanes    [message.Lanes]*stream
	pacer    pacer
	receiver Receiver
	control  control
	report   func() Report // set at the edge, which is the end that pings

	workers           sync.WaitGroup
	ended             chan struct{} // closed once nothing runs
	bytesIn, bytesOut atomic.Int64
	reported          atomic.Pointer[Report]
}

func newConn(peer Peer, wires [message.Lanes]io.ReadWriteCloser, handlers Handlers) *Conn {
	c := &Conn{Peer: peer, born: time.Now(), ended: make(chan struct{})}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	c.reported.Store(new(Report))
	c.control = control{
		handlers: handlers, slots: make(chan struct{}, maxOpenRequests), flushSlots: make(chan struct{}, maxOpenFlushes),
		waiting: map[uint64]asked{}, serving: map[uint64]context.CancelFunc{},
	}
	if peer.Version < 2 {
		c.Keeps, c.Roams = false, false
	}
	if peer.Bandwidth > 0 {
		c.pacer.rate = max(peer.Bandwidth, MinBandwidth)
	}
	for lane := range message.Lanes {
		c.lanes[lane] = newStream(c, lane, wires[lane])
	}
	return c
}

// Context ends when the link does. Its cause says why.
func (c *Conn) Context() context.Context { return c.ctx }

// Err returns why the link ended, or nil while it is up.
func (c *Conn) Err() error { return context.Cause(c.ctx) }

// Close ends the link and tells the other end the reason. It does not block.
func (c *Conn) Close(reason error) { c.cancel(reason) }

// Ended is closed once the link is down and its Receiver is no longer in use.
func (c *Conn) Ended() <-chan struct{} { return c.ended }

// Send queues a batch behind the lane's earlier ones, blocking while too much is
// unconfirmed. One goroutine at a time may send on a lane. The batch is not kept.
// wait returns nil once the other end has stored it. It may cross as several batches,
// so after an error the other end may have its first messages.
func (c *Conn) Send(ctx context.Context, lane message.Lane, b *Batch) (wait func(context.Context) error, err error) {
	s := c.lanes[lane]
	number, err := s.send(ctx, *b)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context) error {
		return s.await(ctx, func() bool { return s.sent.done >= number })
	}, nil
}

// Sent returns the bytes of all the batches that Send has taken for a lane, as they cross the line.
func (c *Conn) Sent(lane message.Lane) int64 { return c.lanes[lane].queued.Load() }

// Stored returns what the hub had stored of a lane when the link came up.
func (c *Conn) Stored(lane message.Lane) message.Cursor { return c.lanes[lane].stored }

// Stats returns a snapshot.
func (c *Conn) Stats() Stats {
	return Stats{*c.reported.Load(), c.bytesIn.Load(), c.bytesOut.Load(), c.age() - c.lastHeard()}
}

// Answers pings the other end and reports whether it is heard from soon.
func (c *Conn) Answers() bool {
	asked := c.age()
	c.lanes[message.Urgent].ping(Report{})
	select {
	case <-time.After(min(c.timeout()/10, 5*time.Second) + time.Second/2):
		return c.lastHeard() >= asked
	case <-c.ctx.Done():
		return false
	}
}

// Ping has the edge's end ask for a sign of life, unless it has asked and not yet been answered.
func (c *Conn) Ping() {
	urgent := c.lanes[message.Urgent]
	urgent.mu.Lock()
	owed := urgent.owed()
	urgent.mu.Unlock()
	if !owed {
		urgent.ping(c.report())
	}
}

// age is the link's clock. It is monotonic.
func (c *Conn) age() time.Duration { return time.Since(c.born) }

func (c *Conn) lastHeard() (at time.Duration) {
	for _, s := range c.lanes {
		at = max(at, time.Duration(s.heard.Load()))
	}
	return at
}

// A broken error means that the line can no longer carry a reason for closing.
type broken struct{ error }

func (b broken) Unwrap() error { return b.error }

// run serves the link until it ends, and then releases all that it holds.
func (c *Conn) run() {
	hungUp := make(chan struct{}, message.Lanes)
	for _, s := range c.lanes {
		s.heard.Store(int64(c.age()))
		c.workers.Go(func() {
			c.cancel(s.read())
			if !errors.As(c.Err(), new(broken)) {
				_, _ = io.Copy(io.Discard, s.wire) // unread bytes would make TCP reset, and lose the reason
			}
			hungUp <- struct{}{}
		})
	}
	c.watch()

	if reason := c.Err(); !errors.As(reason, new(broken)) {
		for _, s := range c.lanes {
			s.replace(slotClose, closeFrame(reason))
		}
		select {
		case <-hungUp:
		case <-time.After(linger):
		}
	}
	for _, s := range c.lanes {
		s.shut()
	}
	c.workers.Wait()
	for _, s := range c.lanes {
		s.grant.memory.Release()
	}
	close(c.ended)
}

// watch keeps the link alive, and ends it if the other end falls silent.
func (c *Conn) watch() {
	timeout := c.timeout()
	tick := min(timeout/15, 2*time.Second)
	if c.report == nil && !c.Roams {
		tick = timeout / 15 // a hub has many links, and nothing to report
	}
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	var last Report
	for {
		select {
		case <-c.ctx.Done():
			return
		case <-ticker.C:
		}
		now := c.age()
		silence := now - c.lastHeard()
		for _, s := range c.lanes {
			silence = max(silence, s.tend(now, timeout/3))
		}
		if c.report == nil && c.Roams {
			c.heartbeat(now)
		}
		if silence > timeout-tick {
			c.cancel(broken{fmt.Errorf("nothing heard from %s for %v; check the line", c.Address, silence.Round(time.Second))})
		} else if c.report != nil {
			urgent := c.lanes[message.Urgent]
			quiet := now - time.Duration(min(urgent.heard.Load(), urgent.wrote.Load()))
			report := c.report()
			if report != last || quiet >= timeout*2/3 {
				last = report
				urgent.ping(report)
			}
		}
	}
}

// heartbeat shows an edge with messages waiting that this hub lives. It needs no ping,
// which on a slow line would queue behind those messages.
func (c *Conn) heartbeat(now time.Duration) {
	waiting, wrote := c.reported.Load().Backlog > 0, time.Duration(0)
	for _, s := range c.lanes {
		waiting, wrote = waiting || s.receiving(), max(wrote, time.Duration(s.wrote.Load()))
	}
	if waiting && now-wrote >= Heartbeat/5 {
		c.lanes[message.Urgent].replace(slotPong, frame(kindPong, nil))
	}
}

// The fields of a report have a fixed size. That makes a ping's packet long enough
// for a restarted hub to answer it with a QUIC stateless reset.
func (r Report) append(b []byte) []byte {
	return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(b, uint64(r.Backlog)), uint64(r.Lag))
}
