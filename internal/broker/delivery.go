package broker

import (
	"context"
	"errors"
	"math"
	"slices"

	"sluice/buffer"
	"sluice/internal/message"
)

// One Fetch gives at most this much, and a session has at most windowBytes of
// payloads in flight; both may go over by one message.
const (
	fetchMessages = 256
	fetchBytes    = 256 << 10
	windowBytes   = 4 << 20
)

// A Delivery is a message for the client, or the release of one.
type Delivery struct {
	// Message is shared with other subscribers: it may be kept, but not changed.
	// Its own QoS and Retain are the publisher's. It is nil in a Release.
	Message *message.Message
	// ID settles the delivery, and is zero at QoS 0, which needs no settling. It is
	// the same when a message is sent again; at QoS 2, after a crash too.
	ID      uint16
	QoS     byte
	Retain  bool
	Dup     bool // it may have been sent before
	Release bool // the client has Received ID, and may now be told to forget it

	SubscriptionIDs []uint32
}

// A flight is a delivery that is not settled. It keeps no message that it can read
// again from its session's queue.
type flight struct {
	outgoing
	id       uint16
	sent     bool  // on this connection
	received bool  // at QoS 2: only its release is left, and it has no message
	size     int32 // of the payload, until it is received
	order    uint64
}

// A window is a session's flights.
type window struct {
	flights []flight // oldest first
	unsent  int
	bytes   int
	lastID  uint16
	freeIDs uint16         // how many after lastID are known to be unused
	receipt buffer.Receipt // of the last change to a flight on disk
	settled bool           // it has removed something from disk
}

func (w *window) open(limit int) bool { return len(w.flights) < limit && w.bytes < windowBytes }

// newID takes ids in turn, so that one is reused as late as can be.
func (w *window) newID() uint16 {
	for w.freeIDs == 0 {
		if w.lastID == math.MaxUint16 {
			w.lastID = 0
		}
		w.freeIDs = math.MaxUint16 - w.lastID
		for i := range w.flights {
			if id := w.flights[i].id; id > w.lastID {
				w.freeIDs = min(w.freeIDs, id-w.lastID-1)
			}
		}
		if w.freeIDs == 0 {
			w.lastID++
		}
	}
	w.freeIDs--
	w.lastID++
	return w.lastID
}

func (w *window) find(id uint16) int {
	for i := range w.flights {
		if w.flights[i].id == id {
			return i
		}
	}
	return -1
}

func (w *window) remove(i int) flight {
	f := w.flights[i]
	w.bytes -= int(f.size)
	if !f.sent {
		w.unsent--
	}
	switch {
	case len(w.flights) == 1:
		w.flights = nil
	case i == 0:
		w.flights[0] = flight{}
		w.flights = w.flights[1:]
	default:
		w.flights = slices.Delete(w.flights, i, i+1)
	}
	return f
}

func (w *window) resend(f *flight) {
	if f.sent {
		f.sent, f.dup = false, true
		w.unsent++
	}
}

// suspend readies a session for its next connection, and returns what it has of groups.
func (s *session) suspend() (dealt []outgoing) {
	kept := s.flights[:0]
	for _, f := range s.flights {
		s.resend(&f)
		if f.via == nil {
			kept = append(kept, f)
			continue
		}
		s.unsent--
		s.bytes -= int(f.size)
		dealt = append(dealt, f.outgoing)
	}
	clear(s.flights[len(kept):])
	s.flights = kept
	s.sift(func(held *slot) bool {
		if held.dealt != nil {
			dealt = append(dealt, *held.dealt)
		}
		if held.snapshot != nil {
			held.snapshot.interrupted = true
		}
		return held.dealt == nil && (held.fanOut == nil || held.fanOut.qos > 0 || s.b.cfg.QueueQoS0)
	})
	return dealt
}

// Fetch appends to out what the client should be sent next. Call it after Attach
// and after each Wake, until it adds nothing. It does not wait for messages, but
// at QoS 2 in a persistent session it waits for their ids to be on disk. After
// an error, close the Conn.
func (c *Conn) Fetch(ctx context.Context, out []Delivery) ([]Delivery, error) {
	for had := len(out); ; out = out[:had] {
		var err error
		out, err = c.fetch(ctx, out)
		if err != nil || len(out) == had {
			return out, err
		}
		if shown := c.show(out[had:]); shown > 0 {
			return out[:had+shown], nil
		}
	}
}

func (c *Conn) fetch(ctx context.Context, out []Delivery) ([]Delivery, error) {
	had, turn := len(out), c.awaitTurn()
	out, receipt, err := c.gather(ctx, out)
	if turn {
		<-c.s.b.turns
	}
	if err == nil && len(out) > had {
		err = receipt.Wait(ctx)
	}
	if err != nil {
		return out[:had], err
	}
	return out, nil
}

// gather appends deliveries, which may be sent once the receipt is good.
func (c *Conn) gather(ctx context.Context, out []Delivery) ([]Delivery, buffer.Receipt, error) {
	s, had := c.s, len(out)
	s.mu.Lock()
	if members := s.members; len(members) > 0 {
		s.mu.Unlock()
		for _, sub := range members {
			sub.group.notify()
		}
		s.mu.Lock()
	}
	if s.conn != c {
		defer s.mu.Unlock()
		return out, buffer.Receipt{}, c.left()
	}
	now := s.b.buf.Now()
	if s.caughtUp() {
		s.quietSince = now
	}
	c.armed, s.listening = true, false
	c.updateStreaming()
	out, err := c.fetchAgain(out)
	for err == nil && s.unsent == 0 {
		out, err = c.fetchNew(out, now)
		first := s.slots.first()
		if err != nil || len(out) > had || first == nil || first.snapshot == nil || !s.open(c.window()) {
			break
		}
		err = c.readSnapshot(ctx, first.snapshot)
	}
	if err == nil && len(out) == had {
		s.listening = true
		if s.caughtUp() {
			s.noteProgress(now)
		}
	}
	c.countFlights()
	receipt := s.receipt
	s.mu.Unlock()
	return out, receipt, err
}

// fetchAgain gives releases, and what was in flight on an earlier connection or was refused.
func (c *Conn) fetchAgain(out []Delivery) ([]Delivery, error) {
	s := c.s
	for i := 0; s.unsent > 0 && i < len(s.flights); i++ {
		f := &s.flights[i]
		if f.sent || !f.received && len(s.flights)-s.unsent >= c.limit {
			continue
		}
		d := f.deliver(f.id)
		d.Release = f.received
		if d.Message == nil && !d.Release {
			var err error
			d.Message, err = s.reread(f.number)
			if err != nil {
				return out, err
			}
			if d.Message == nil {
				s.b.drop(dropUnreadable, s.name)
				s.b.discard(s.remove(i).outgoing)
				i--
				continue
			}
		}
		f.sent = true
		s.unsent--
		out = append(out, d)
	}
	return out, nil
}

// reread returns a message of the session's queue, or nil if damage has taken it since.
func (s *session) reread(number uint64) (*message.Message, error) {
	items, err := s.b.buf.Items(s.queue, number-1, 1, 1)
	if err != nil || len(items) == 0 || items[0].Number != number {
		return nil, err
	}
	m := new(message.Message)
	_, err = decodeOutgoing(items[0].Data, m)
	return m, err
}

func (c *Conn) fetchNew(out []Delivery, now int64) ([]Delivery, error) {
	s, b := c.s, c.s.b
	if s.waiting == 0 && len(s.ready) == 0 {
		return out, nil
	}
	var readErr error
	had, bytes, recorded := len(out), 0, false
	window, ahead := c.window(), c.readAhead()
	receipt, err := b.write(func(batch *buffer.Batch) {
		for len(out)-had < fetchMessages && bytes < fetchBytes && s.open(window) {
			var p outgoing
			var ok bool
			p, ok, readErr = s.next(ahead)
			if !ok {
				break
			}
			if p.m.Expired(now) {
				b.drop(dropExpired, s.name)
				c.settle(batch, &p)
				continue
			}
			bytes += len(p.m.Payload)
			d := p.deliver(0)
			if d.QoS == 0 {
				c.settle(batch, &p)
				s.noteProgress(now)
			} else {
				d.ID = s.newID()
				recorded = c.launch(batch, p, d) || recorded
			}
			out = append(out, d)
		}
		s.saveSnapshots(batch)
		batch.Lazy = !recorded
	})
	if recorded {
		s.receipt = receipt
	}
	s.earn(len(out) - had)
	b.delivered.Add(uint64(len(out) - had))
	if err == nil {
		err = readErr
	}
	return out, err
}

// launch starts a flight, and reports whether it must be on disk before it is sent.
func (c *Conn) launch(batch *buffer.Batch, p outgoing, d Delivery) (recorded bool) {
	s := c.s
	f := flight{outgoing: p, id: d.ID, sent: true, size: int32(len(p.m.Payload))}
	if d.QoS == 2 {
		// From here the message is this session's alone. It moves from its queue to
		// the flight's record, so that a crash cannot give it a second id.
		c.settle(batch, &p)
		f.outgoing = outgoing{terms: p.delivery(), m: p.m}
		recorded = s.saveFlight(batch, &f)
	} else if p.queue != "" && p.via == nil {
		f.m = nil
	}
	if s.flights == nil {
		s.flights = make([]flight, 0, min(1+s.waiting+len(s.ready), c.window()))
	}
	s.flights = append(s.flights, f)
	s.bytes += int(f.size)
	return recorded
}

func (p *outgoing) deliver(id uint16) Delivery {
	t := p.delivery()
	d := Delivery{Message: p.m, ID: id, QoS: t.qos, Retain: t.retain, Dup: p.dup && t.qos > 0}
	if t.ids != "" {
		for f := (message.Fields{Rest: []byte(t.ids)}); len(f.Rest) > 0; {
			d.SubscriptionIDs = append(d.SubscriptionIDs, uint32(f.Uvarint()))
		}
	}
	return d
}

// settle lets go of a message where it came from.
func (c *Conn) settle(batch *buffer.Batch, p *outgoing) {
	if p.queue != "" {
		batch.Remove(p.queue, p.number)
		c.s.settled = true
	}
	if p.value != nil {
		c.s.settleValue(p.value)
	}
	if p.via != nil {
		p.count(-1)
		c.wakeOnce() // its group may have more, which only a Fetch asks for
	}
}

// Ack settles deliveries for good, at any stage, and ignores ids that are not in
// flight. It does not wait for the disk, so a crash can bring one again.
func (c *Conn) Ack(ids ...uint16) {
	s := c.s
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conn != c {
		return
	}
	had := len(s.flights)
	s.b.writeBehind(func(batch *buffer.Batch) {
		batch.Lazy = true
		for _, id := range ids {
			if i := s.find(id); i >= 0 {
				f := s.remove(i)
				c.settle(batch, &f.outgoing)
				s.eraseFlight(batch, &f)
			}
		}
		s.saveSnapshots(batch)
	})
	if len(s.flights) < had {
		s.noteProgress(s.b.buf.Now())
	}
	c.updateStreaming()
	s.wakeIfUseful()
}

// Nack has a delivery made again: to the next member in turn if it came from a
// queue or a shared subscription, and otherwise to this client.
func (c *Conn) Nack(id uint16) {
	s := c.s
	var dealt []outgoing
	s.mu.Lock()
	if i := s.find(id); i >= 0 && s.conn == c {
		s.resend(&s.flights[i])
		if s.flights[i].via != nil {
			dealt = append(dealt, s.remove(i).outgoing)
		}
		s.wakeIfUseful()
	}
	s.mu.Unlock()
	for _, g := range giveBack(dealt) {
		g.notify()
	}
}

// Received notes that the client has a delivery of QoS 2, and reports whether
// there is one with that id. Fetch gives its Release, after which comes Ack. The one
// error is for a delivery of QoS 1.
func (c *Conn) Received(id uint16) (known bool, err error) {
	s := c.s
	s.mu.Lock()
	defer s.mu.Unlock()
	i := s.find(id)
	if s.conn != c || i < 0 {
		return false, nil
	}
	f := &s.flights[i]
	if f.delivery().qos != 2 {
		return true, errors.New("the delivery is not of QoS 2")
	}
	if !f.received {
		s.bytes -= int(f.size)
		f.m, f.size, f.received = nil, 0, true
		s.noteProgress(s.b.buf.Now())
		receipt, err := s.b.write(func(batch *buffer.Batch) { s.saveFlight(batch, f) })
		if err != nil {
			return true, nil // the buffer has failed; a release that is not on disk must not be sent
		}
		s.receipt = receipt
	}
	s.resend(f)
	f.dup = false
	c.wakeOnce()
	return true, nil
}

// InFlight returns how many deliveries the client has yet to settle.
func (c *Conn) InFlight() int {
	c.s.mu.Lock()
	defer c.s.mu.Unlock()
	return len(c.s.flights)
}

// Sync returns once what this client has settled is on disk.
func (c *Conn) Sync(ctx context.Context) error {
	s := c.s
	s.mu.Lock()
	settled := s.settled
	s.mu.Unlock()
	if !settled {
		return nil
	}
	return s.b.flush(ctx)
}
