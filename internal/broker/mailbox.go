package broker

import (
	"slices"
	"sync"
	"sync/atomic"

	"sluice/internal/message"
)

// An amount is a number of messages, or of bytes if that is reached first.
type amount struct{ messages, bytes int }

// The most that a mailbox reads from its queue at a time.
const (
	readAhead      = 256
	readAheadBytes = 256 << 10
)

// terms say how a message is delivered to one subscriber.
type terms struct {
	qos    byte
	retain bool
	ids    string // subscription ids, as uvarints
}

// A fanOut is one copy of a message, for all the mailboxes that get it on the same terms.
type fanOut struct {
	terms
	slot   slot             // the one that all its mailboxes point to
	m      *message.Message // nil if the copy is in the mailboxes' queues
	size   int64            // to each mailbox
	cost   int64            // in memory, for all of them
	boxes  []*mailbox       // until dispatched
	unread atomic.Int32     // mailboxes that still hold m
}

// An outgoing is a message taken out of a mailbox.
type outgoing struct {
	terms
	dup    bool
	m      *message.Message
	queue  string // where it is stored, if it is
	number uint64
	via    *subscription  // the membership by which a group dealt it, if one did
	value  *snapshotValue // if a stored snapshot read it
}

// A slot stands for one message in memory, for the next few items of the mailbox's
// queue, for retained messages still to be read, or for what a group has dealt.
type slot struct {
	fanOut   *fanOut
	stored   int
	snapshot *snapshot
	dealt    *outgoing
}

// What Offer needs to know of a mailbox without its lock.
const (
	spilling   = 1 << iota // it has its share of memory
	full                   // it is at a limit in the config
	behind                 // far enough to slow a publisher: see pace.go
	backlogged             // it does not keep up: see room.go
	ended
)

// A mailbox is what waits for a session or a group. Messages are in memory or
// in a queue of the buffer, and the slots keep the order between the two: the
// dispatcher adds them in commit order, which is also the queue's.
type mailbox struct {
	b      *Broker
	serial uint64
	tenant string
	name   string // its owner's, for the log
	queue  string
	owner  interface{ notify() }

	space    atomic.Pointer[space]
	readers  atomic.Int32 // connections that take from it
	pressure atomic.Uint32
	earned   atomic.Int32 // deliveries for which a publisher may be slowed
	touched  bool         // the dispatcher's: it owes the owner a notify

	mu        sync.Mutex // guards all below, and the owner's delivery state
	slots     fifo
	ready     []outgoing // go out before the slots
	after     uint64     // the last number read from the queue
	waiting   int        // messages in the slots
	memory    int64      // bytes of those in memory
	disk      int64      // bytes of those in the queue
	snapshots int        // among the slots
	purges    int        // deletions of its queue that have not been dispatched
	hasQueue  bool
	closed    bool
}

func (x *mailbox) gauge() {
	var p uint32
	if x.memory >= int64(x.b.cfg.Memory)/8 {
		p |= spilling
	}
	if reached(x.waiting, x.b.cfg.MaxQueued) || reached(x.memory+x.disk, int64(x.b.cfg.MaxQueuedSize)) {
		p |= full
	}
	if x.waiting >= paceBehind {
		p |= behind
	}
	if x.waiting >= backlogMessages || x.memory+x.disk >= backlogBytes {
		p |= backlogged
	}
	if x.closed {
		p |= ended
	}
	if x.pressure.Load() != p {
		x.pressure.Store(p)
	}
}

func (x *mailbox) addInMemory(p *fanOut) {
	x.slots.push(&p.slot)
	x.waiting++
	x.memory += p.size
	x.gauge()
}

func (x *mailbox) addStored(items int, bytes int64) {
	if last := x.slots.last(); last != nil && last.stored > 0 {
		last.stored += items
	} else {
		x.slots.push(&slot{stored: items})
	}
	x.hasQueue = true
	x.waiting += items
	x.disk += bytes
	x.gauge()
}

func (x *mailbox) unreadBytes() int64 {
	bytes := x.memory + x.disk
	for i := range x.ready {
		bytes += int64(len(x.ready[i].m.Payload))
	}
	return bytes
}

// next takes out the oldest message, if there is one and no snapshot is before it. If
// that is on disk, it reads ahead.
func (x *mailbox) next(ahead amount) (p outgoing, ok bool, err error) {
	for len(x.ready) == 0 {
		first := x.slots.first()
		switch {
		case first == nil || first.snapshot != nil:
			return outgoing{}, false, nil
		case first.fanOut != nil:
			p = outgoing{terms: first.fanOut.terms, m: first.fanOut.m}
			x.forget(first)
			x.slots.pop()
			x.gauge()
			return p, true, nil
		case first.dealt != nil:
			x.forget(first)
			x.slots.pop()
			x.gauge()
			return *first.dealt, true, nil
		default:
			err = x.readQueue(first, ahead)
		}
		x.gauge()
		if err != nil {
			return outgoing{}, false, err
		}
	}
	p, x.ready[0] = x.ready[0], outgoing{}
	x.ready = x.ready[1:]
	if len(x.ready) == 0 {
		x.ready = nil
	}
	return p, true, nil
}

// forget takes a slot out of the counts.
func (x *mailbox) forget(s *slot) {
	switch {
	case s.fanOut != nil:
		x.waiting--
		x.memory -= s.fanOut.size
		x.b.release(s.fanOut)
	case s.dealt != nil:
		x.waiting--
	case s.snapshot != nil:
		x.snapshots--
		x.b.dispatcher.forget(s.snapshot)
		s.snapshot.sub.session.footprint.Add(-s.snapshot.sub.footprint())
	default:
		x.waiting -= s.stored
	}
	if x.waiting == 0 {
		x.disk = 0
	}
}

func (b *Broker) release(p *fanOut) {
	if p.unread.Add(-1) == 0 {
		b.inMemory.Add(-p.cost)
	}
}

func (x *mailbox) readQueue(first *slot, ahead amount) error {
	items, err := x.b.buf.Items(x.queue, x.after, min(first.stored, ahead.messages), ahead.bytes)
	if err != nil {
		return err
	}
	messages := make([]message.Message, len(items))
	x.ready = make([]outgoing, 0, len(items))
	for i, item := range items {
		x.after = item.Number
		x.disk -= int64(len(item.Data))
		p := outgoing{m: &messages[i], queue: x.queue, number: item.Number}
		p.terms, err = decodeOutgoing(item.Data, p.m)
		if err != nil {
			x.b.drop(dropUnreadable, x.name)
			x.b.discard(p)
			continue
		}
		x.ready = append(x.ready, p)
	}
	x.waiting -= len(items)
	// A damaged disk can leave a queue with fewer items than were counted.
	first.stored -= len(items)
	if first.stored == 0 || len(items) == 0 {
		x.forget(first)
		x.slots.pop()
	}
	return nil
}

// putBack makes messages the next to go out.
func (x *mailbox) putBack(messages ...outgoing) { x.ready = slices.Insert(x.ready, 0, messages...) }

// sift keeps only the slots that keep accepts.
func (x *mailbox) sift(keep func(*slot) bool) {
	var kept fifo
	for s := x.slots.first(); s != nil; s = x.slots.first() {
		if keep(s) {
			kept.push(s)
		} else {
			x.forget(s)
		}
		x.slots.pop()
	}
	x.slots = kept
	x.gauge()
}

func (x *mailbox) clear() {
	x.ready = nil
	x.sift(func(*slot) bool { return false })
}

// close drops all that waits, and all that is still on its way.
func (x *mailbox) close() {
	x.closed = true
	x.clear()
	if x.hasQueue {
		x.b.dropQueue(x.queue)
	}
}

// A fifo holds next to no memory while it is empty.
type fifo struct {
	items []*slot
	head  int
}

func (f *fifo) push(v *slot) {
	if len(f.items) == cap(f.items) && f.head > len(f.items)/2 {
		f.items, f.head = slices.Delete(f.items, 0, f.head), 0
	}
	f.items = append(f.items, v)
}

func (f *fifo) first() *slot {
	if len(f.items) == 0 {
		return nil
	}
	return f.items[f.head]
}

func (f *fifo) last() *slot {
	if len(f.items) == 0 {
		return nil
	}
	return f.items[len(f.items)-1]
}

func (f *fifo) pop() {
	f.items[f.head] = nil
	f.head++
	if f.head == len(f.items) {
		f.items, f.head = f.items[:0], 0
		if cap(f.items) > 16 {
			f.items = nil // a burst grew it
		}
	}
}
