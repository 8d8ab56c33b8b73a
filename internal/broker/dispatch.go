package broker

import (
	"container/list"
	"sync"
	"sync/atomic"

	"sluice/buffer"
)

// dispatchBacklog bounds, in bytes, the offers that are submitted and not yet in
// mailboxes. Only the disk and the processor can fill it, never a subscriber.
const dispatchBacklog = 4 << 20

// The dispatcher carries out offers in commit order, each once it may be seen.
// Its goroutine runs only while there are some.
type dispatcher struct {
	bytes atomic.Int64

	mu      sync.Mutex // guards all below
	room    sync.Cond
	offers  []*offer
	running bool

	// These follow the order of submission, which only dispatch sees.
	newest    uint64          // the serial of the latest subscription
	snapshots list.List       // that are still being read, oldest first
	watched   map[string]bool // retained topics that have had no value since watch
}

func (d *dispatcher) watch(topics []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.watched = make(map[string]bool, len(topics))
	for _, topic := range topics {
		d.watched[topic] = true
	}
}

func (d *dispatcher) watches(topic string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.watched[topic]
}

func (d *dispatcher) forget(snap *snapshot) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if snap.element != nil {
		d.snapshots.Remove(snap.element)
	}
}

// order notes where an offer falls among subscriptions and retained values.
func (d *dispatcher) order(o *offer) {
	d.newest = max(d.newest, o.newest)
	for _, snap := range o.snapshots {
		snap.element = d.snapshots.PushBack(snap)
	}
	if o.revision == 0 {
		return
	}
	o.newestAtSubmit = d.newest
	delete(d.watched, o.m.Topic)
	for e := d.snapshots.Back(); e != nil; e = e.Prev() {
		snap, _ := e.Value.(*snapshot)
		if snap.revision < o.revision {
			break
		}
		if snap.late == nil {
			snap.late = map[uint64]bool{}
		}
		snap.late[o.revision] = true
	}
}

// dispatchWith has the offer carried out if the batch is submitted.
func (b *Broker) dispatchWith(batch *buffer.Batch, o *offer) {
	batch.Then(func(r buffer.Receipt) {
		o.receipt = r
		b.dispatch(o)
	})
}

func (b *Broker) awaitDispatcher() {
	d := &b.dispatcher
	if d.bytes.Load() < dispatchBacklog {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for d.bytes.Load() >= dispatchBacklog && b.ctx.Err() == nil {
		d.room.Wait()
	}
}

// dispatch runs under the buffer's lock.
func (b *Broker) dispatch(o *offer) {
	d := &b.dispatcher
	d.mu.Lock()
	defer d.mu.Unlock()
	d.order(o)
	d.bytes.Add(o.size)
	d.offers = append(d.offers, o)
	if !d.running {
		d.running = true
		b.spawn(b.runDispatcher)
	}
}

func (b *Broker) runDispatcher() {
	d := &b.dispatcher
	var offers []*offer
	for {
		d.mu.Lock()
		d.room.Broadcast()
		offers, d.offers = d.offers, offers[:0]
		d.running = len(offers) > 0
		d.mu.Unlock()
		if len(offers) == 0 {
			return
		}
		d.bytes.Add(-b.carryOut(offers))
		clear(offers)
	}
}

// carryOut wakes each subscriber once for a run of offers, so that it fetches them together.
func (b *Broker) carryOut(offers []*offer) (bytes int64) {
	var touched []*mailbox
	touch := func(box *mailbox) {
		if !box.touched {
			box.touched = true
			touched = append(touched, box)
		}
	}
	notify := func() {
		for _, box := range touched {
			box.touched = false
			box.owner.notify()
		}
		touched = touched[:0]
	}
	for _, o := range offers {
		bytes += o.size
		if o.durable {
			if !o.receipt.Ready() {
				notify()
			}
			if o.receipt.Wait(b.ctx) != nil {
				continue // its publisher gets no ack either
			}
		}
		for _, p := range o.fanOuts {
			b.charge(p, len(p.boxes))
			for _, box := range p.boxes {
				b.place(p, box)
				touch(box)
			}
		}
		if o.queued != "" {
			touch(b.placeQueued(o))
		}
		if o.revision != 0 {
			b.applyRetained(o)
		}
		for _, p := range o.fanOuts {
			p.boxes = nil
		}
		for _, snap := range o.snapshots {
			s := snap.sub.session
			s.mu.Lock()
			s.addSnapshot(snap)
			s.mu.Unlock()
			touch(&s.mailbox)
		}
		if g := o.purged; g != nil {
			g.mu.Lock()
			g.purges--
			g.mu.Unlock()
		}
	}
	notify()
	return bytes
}

// slotBytes is what a mailbox spends to point to a fanOut, with the slack in its list.
const slotBytes = 12

func (b *Broker) charge(p *fanOut, boxes int) {
	if p.m != nil {
		p.unread.Store(int32(boxes))
		p.slot.fanOut, p.cost = p, p.size+int64(boxes)*slotBytes
		b.inMemory.Add(p.cost)
	}
}

func (b *Broker) place(p *fanOut, box *mailbox) {
	box.mu.Lock()
	defer box.mu.Unlock()
	switch {
	case p.m == nil && box.closed:
		b.dropQueue(box.queue) // the push may have come after the queue was dropped
	case p.m == nil && box.purges > 0: // it has been deleted with the rest
	case p.m == nil:
		box.addStored(1, p.size)
	case box.closed:
		b.release(p)
	case box.pressure.Load()&full != 0:
		b.release(p)
		b.drop(dropQueueFull, box.name)
	default:
		box.addInMemory(p)
	}
}

func (b *Broker) placeQueued(o *offer) *mailbox {
	b.mu.Lock()
	defer b.mu.Unlock()
	g := b.queueFor(o.queued)
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.purges == 0 {
		g.addStored(1, o.size)
	}
	return &g.mailbox
}
