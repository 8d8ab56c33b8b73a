package broker

import "fmt"

// All that subscribers hold on disk comes out of the buffer's room for state. Nothing
// is dropped to make room: a batch that would add to it waits, which pushes its
// publisher back. Who waits first depends on how full that room is:
//
//	from 1/2    a tenant that holds more than its share
//	from 3/4    nobody, but copies at QoS 0 are no longer kept on disk
//	from 15/16  whoever adds to a backlog, or to the retained messages
//
// Subscribers that keep up hold little, and soon free it, so they may use the rest and
// then the buffer's reserve. So one absent session stops only the publishers of its
// own topics. abandon.go ends the wait if nobody else does.
const (
	fillShared  = 1.0 / 2
	fillQoS0    = 3.0 / 4
	fillBacklog = 15.0 / 16
)

// A connected subscriber keeps up while less than this waits for it.
const (
	backlogMessages = 256
	backlogBytes    = 256 << 10
)

// itemOverhead is about what a stored message takes of the room beyond its own bytes.
const itemOverhead = 32

// lacksRoom reports whether a space must not add to its backlogs now. That is also so
// while the disk is full, and for moments while the buffer compacts. It takes no lock.
func (b *Broker) lacksRoom(sp *space) bool { return !b.hasRoomFor(sp) || !b.buf.Room() }

// hasRoomFor reports whether a space is within its part of the room.
func (b *Broker) hasRoomFor(sp *space) bool {
	fill := b.buf.Fill()
	return fill < fillShared || fill < fillBacklog && !reached(sp.held.Load(), sp.share.Load())
}

// hasRoom reports whether an offer may be stored now. The buffer asks it under its
// own lock, for as long as the offer's batch waits.
func (b *Broker) hasRoom(o *offer) bool {
	if b.buf.Fill() < fillShared && b.buf.Room() {
		return true
	}
	if o.grows != nil && b.lacksRoom(o.grows) {
		return false
	}
	if o.queue != nil && !o.queue.hasRoom() {
		return false
	}
	for _, p := range o.fanOuts {
		if p.m != nil || p.qos == 0 {
			continue
		}
		for _, box := range p.boxes {
			if !box.hasRoom() {
				return false
			}
		}
	}
	return true
}

func (x *mailbox) hasRoom() bool {
	pressure := x.pressure.Load()
	keepsUp := pressure&backlogged == 0 && x.readers.Load() > 0
	return keepsUp && x.b.buf.ReserveRoom() || pressure&ended != 0 || !x.b.lacksRoom(x.space.Load())
}

var errExhausted = fmt.Errorf("%w: the buffer has no room for more; see `sluice sessions list`, or raise buffer.max_size", ErrLimit)

// exhausted reports whether not even a new session or subscription can be stored. Those
// are small, and may be the consumers that free room, so they use the reserve.
func (b *Broker) exhausted() bool { return b.buf.Fill() >= 1 && !b.buf.ReserveRoom() }

// AwaitsAcks reports whether room has run out while the client has deliveries to
// acknowledge. If it is pushed back, it may be waiting for itself.
func (c *Conn) AwaitsAcks() bool {
	s := c.s
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.conn == c && len(s.flights) > 0 && s.b.lacksRoom(s.space.Load())
}

// measureSpaces corrects what each tenant is known to hold. Offers only ever add to
// that, so between two calls it errs toward pushing back.
func (b *Broker) measureSpaces() {
	b.mu.RLock()
	if !b.hasTenants() {
		b.mu.RUnlock()
		return
	}
	held := map[*space]int64{}
	for _, sp := range b.spaces {
		values, bytes := b.retainedIn(sp)
		held[sp] = bytes + int64(values)*itemOverhead
	}
	boxes := b.mailboxes()
	b.mu.RUnlock()
	for _, x := range boxes {
		x.mu.Lock()
		if x.disk > 0 {
			held[x.space.Load()] += x.disk + int64(x.waiting)*itemOverhead
		}
		x.mu.Unlock()
	}
	for sp, bytes := range held {
		sp.held.Store(bytes)
		sp.share.Store(b.shareOf(len(held)))
	}
}

func (b *Broker) shareOf(spaces int) int64 {
	if spaces == 1 {
		return 0
	}
	return int64(float64(b.buf.QueueSpace()) * (1 - fillShared) / float64(spaces))
}

// mailboxes lists those of all sessions and groups. It needs Broker.mu.
func (b *Broker) mailboxes() []*mailbox {
	all := make([]*mailbox, 0, len(b.sessions)+len(b.shares)+len(b.queues))
	for _, s := range b.sessions {
		all = append(all, &s.mailbox)
	}
	for _, g := range b.groups() {
		all = append(all, &g.mailbox)
	}
	return all
}
