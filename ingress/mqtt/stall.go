package mqtt

import (
	"sync"

	"sluice/internal/wire/mqtt"
)

// maxHeld is how many bytes of packets a stall holds before reading stops.
const maxHeld = 64 << 10

// A stall is a connection's wait for room in the buffer. Its goroutine has the
// connection's inbound state until it has caught up. The reader goes on, and
// leaves it the packets that must keep their order; so a client that is pushed
// back still gets answers to its pings, still receives, and is seen to hang up.
type stall struct {
	done chan struct{} // closed when the goroutine has returned

	mu   sync.Mutex
	held []byte // PUBLISH and PUBREL packets
	over bool
}

func (c *conn) startStall(replies []byte) {
	b := newBatch()
	b.replies = append(b.replies, replies...)
	s := &stall{done: make(chan struct{})}
	c.stall = s
	c.pulse.stalled.Store(true)
	go func() {
		defer close(s.done)
		defer b.free()
		if err := c.catchUp(s, b); err != nil {
			c.end(err)
		}
		c.pulse.stalled.Store(false)
	}()
}

func (c *conn) catchUp(s *stall, b *batch) error {
	var held []byte
	var bad error
	for {
		receipt, err := c.in.publisher.Submit(c.ctx)
		if err != nil {
			return cannotStore(err)
		}
		c.replies.After(receipt, b.replies)
		if b.size, b.replies = 0, b.replies[:0]; bad != nil {
			return bad
		}
		if len(held) == 0 {
			if held = s.take(); len(held) == 0 {
				return nil
			}
		}
		for len(held) > 0 && bad == nil && !c.due(b) {
			f, size, _, _ := mqtt.Cut(held, len(held))
			held, bad = held[size:], c.stage(b, f)
		}
	}
}

// take returns the packets that are held. If there are none, the stall is over.
func (s *stall) take() (held []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	held, s.held, s.over = s.held, nil, len(s.held) == 0
	return held
}

// hold leaves a packet to the stall, if there is one.
func (c *conn) hold(f mqtt.Frame) bool {
	s := c.stall
	if s == nil {
		return false
	}
	s.mu.Lock()
	over := s.over
	if !over {
		s.held = f.Append(s.held)
	}
	s.mu.Unlock()
	if over {
		<-s.done
		c.stall = nil
	}
	return !over
}

// pause blocks while the connection has as much unacknowledged work as it may.
func (c *conn) pause() error {
	c.pulse.deaf.Store(true)
	defer c.pulse.deaf.Store(false)
	if s := c.stall; s != nil {
		s.mu.Lock()
		full := len(s.held) > maxHeld
		s.mu.Unlock()
		if full {
			<-s.done
		}
	}
	return c.replies.Wait(c.ctx, maxOwed)
}
