package mqtt

import (
	"errors"
	"sync"
	"time"

	"sluice/ingress"
	"sluice/internal/budget"
	"sluice/internal/wire/mqtt"
)

// A stall is a connection's wait for room in the buffer. Its goroutine has the
// connection's publisher and QoS 2 exchanges until it has caught up. The reader goes on,
// and leaves it the packets that must keep their order. So a client that is pushed back
// still gets answers to its pings, still receives and acknowledges, and is seen to hang up.
//
// Two things need more than that. Messages at QoS 0 must not stay behind one that waits
// for a dead uplink, so after a second they overtake it. And the room that a client waits
// for may be freed only by its own acks, which can be behind any amount of its messages:
// so reading goes on for as long as there is memory, and then, as a last resort, further
// messages are left unacknowledged for the client to send again.
type stall struct {
	done    chan struct{} // closed when the goroutine has returned
	moved   chan struct{} // has a value when packets have been submitted
	arrived chan struct{} // has a value when a message that may overtake has been held
	queue   holdQueue
}

const (
	// How many bytes a stall holds before reading stops, unless the client has deliveries
	// to acknowledge. The second is for a site with subscribers, who may want what follows.
	maxHeld      = 64 << 10
	maxHeldHeard = 2 << 20

	// deadlockAfter is how long a client may seem to wait for its own acks.
	deadlockAfter = 10 * time.Second
)

var (
	errSendAgain = mqtt.Errorf(mqtt.QuotaExceeded,
		"more messages came than could wait while the buffer was full; connect and send the unacknowledged ones again, and keep fewer in flight")
	errNotHeld = errors.New("a message at QoS 0 was dropped, as too many of its client's messages wait for room in the buffer")
)

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// startStall takes over a batch that is staged and could not be submitted.
func (c *conn) startStall(stalled *batch) {
	s := &stall{done: make(chan struct{}), moved: make(chan struct{}, 1), arrived: make(chan struct{}, 1)}
	s.queue.loan = c.server.input.Loan()
	b := newBatch()
	b.size, b.qos0, b.replies = stalled.size, stalled.qos0, append(b.replies, stalled.replies...)
	staged := s.queue.adopt(stalled)
	c.stall = s
	c.pulse.stalled.Store(true)
	go func() {
		defer close(s.done)
		defer b.free()
		if err := c.catchUp(s, b, staged); err != nil {
			c.end(err)
		}
		s.queue.close()
		c.pulse.stalled.Store(false)
	}()
}

// catchUp submits what is staged and then what is held, until nothing is.
func (c *conn) catchUp(s *stall, b *batch, staged []*heldPacket) error {
	var bad error
	for {
		if err := c.submitStalled(s, b); err != nil {
			return err
		}
		s.queue.release(staged)
		signal(s.moved)
		if bad != nil {
			return bad
		}
		staged = nil
		for bad == nil && !c.due(b) {
			h := s.queue.next(b)
			if h == nil {
				break
			}
			staged, bad = append(staged, h), c.resume(b, h)
		}
		if len(staged) == 0 && s.queue.isRefusing() {
			return errSendAgain
		}
		if len(staged) == 0 && s.queue.finish() {
			return nil
		}
	}
}

// resume handles a held packet as the reader would have.
func (c *conn) resume(b *batch, h *heldPacket) error {
	switch h.frame.Type() {
	case mqtt.PUBLISH:
		h.decode(&b.publish, c.version)
		return c.stagePublish(b, h.frame)
	case mqtt.PUBREL:
		return c.release(b, h.frame)
	default:
		return c.changeSubscriptions(h.frame)
	}
}

// submitStalled waits until the batch is submitted, and lets QoS 0 overtake it meanwhile.
func (c *conn) submitStalled(s *stall, b *batch) error {
	submitted := make(chan struct{})
	var overtaking sync.WaitGroup
	defer overtaking.Wait()
	defer close(submitted)
	if !b.qos0 {
		overtaking.Go(func() { c.overtakeUntil(s, submitted) })
	}
	receipt, err := c.in.publisher.Submit(c.ctx)
	if err != nil {
		return cannotStore(err)
	}
	c.reply(receipt, b.replies)
	b.reset()
	return nil
}

func (c *conn) overtakeUntil(s *stall, submitted <-chan struct{}) {
	tick := time.NewTicker(ingress.ShedAfter)
	defer tick.Stop()
	var arrived <-chan struct{} // nothing overtakes before the first tick
	for over := false; !over; {
		select {
		case <-tick.C:
			arrived = s.arrived
		case <-arrived:
		case <-submitted:
			if c.ctx.Err() == nil {
				return
			}
			over = true // the client has gone, and will not send these again
		}
		if err := c.overtake(s); err != nil {
			c.end(err)
			return
		}
	}
}

// overtake submits the held messages of QoS 0, if any subscriber may want them.
func (c *conn) overtake(s *stall) error {
	publisher := c.principal.Publisher()
	var p mqtt.Publish
	for publisher.Heard() {
		var staged []*heldPacket
		for size := 0; size < maxBatch && !publisher.Due(); {
			h := s.queue.nextOvertaking()
			if h == nil {
				break
			}
			staged, size = append(staged, h), size+h.size+len(h.topic)+len(c.clientID)
			h.decode(&p, c.version)
			if _, err := c.add(publisher, &p, mqtt.PUBACK); err != nil {
				return err
			}
		}
		if len(staged) == 0 {
			break
		}
		if _, err := publisher.Submit(c.ctx); err != nil {
			return cannotStore(err)
		}
		s.queue.release(staged)
		signal(s.moved)
	}
	return nil
}

// queueBehindStall leaves a packet to the stall, if there is one and the packet must wait for it.
// p is the packet decoded, if it is a PUBLISH.
func (c *conn) queueBehindStall(f mqtt.Frame, p *mqtt.Publish) bool {
	s := c.stall
	if s == nil {
		return false
	}
	switch s.queue.add(f, p, c.version) {
	case held:
		signal(s.arrived)
	case refused:
		if p != nil && p.Message.QoS == 0 {
			c.server.input.Refused(errNotHeld, "client", c.clientID)
		}
	case independent:
		return false
	case caughtUp:
		<-s.done
		c.stall = nil
		return false
	}
	return true
}

// pause blocks while the connection has as much unacknowledged work as it may.
func (c *conn) pause() error {
	c.pulse.deaf.Store(true)
	defer c.pulse.deaf.Store(false)
	if s := c.stall; s != nil && !c.mayReadOn(s) {
		c.awaitStall(s)
	}
	return c.replies.Wait(c.ctx, maxOwed)
}

func (c *conn) mayReadOn(s *stall) bool {
	switch size := s.queue.bytes(); {
	case size <= budget.Allowance || s.queue.isRefusing():
		return true
	case !s.queue.affordable():
		return false
	default:
		return size <= maxHeld || size <= maxHeldHeard && c.server.broker.Listening("") || c.session.InFlight() > 0
	}
}

func (c *conn) awaitStall(s *stall) {
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for stuck := time.Duration(0); !c.mayReadOn(s); {
		select {
		case <-s.done:
			return
		case <-s.moved:
			stuck = 0
		case <-tick.C:
			stuck += time.Second
		}
		if stuck >= deadlockAfter && c.session.AwaitsAcks() {
			s.queue.refuse()
		}
	}
}
