package broker

import (
	"sync"
	"sync/atomic"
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
		for _, p := range o.posts {
			b.hold(p, len(p.boxes))
			for _, box := range p.boxes {
				b.place(p, box)
				touch(box)
			}
			p.boxes = nil
		}
		if o.queued != "" {
			touch(b.placeQueued(o))
		}
		if o.retain {
			b.applyRetained(o)
		}
	}
	notify()
	return bytes
}

// slotBytes is what a mailbox spends to point to a post, with the slack in its list.
const slotBytes = 12

func (b *Broker) hold(p *post, boxes int) {
	if p.m != nil {
		p.unread.Store(int32(boxes))
		p.slot.post, p.cost = p, p.size+int64(boxes)*slotBytes
		b.inMemory.Add(p.cost)
	}
}

func (b *Broker) place(p *post, box *mailbox) {
	box.mu.Lock()
	defer box.mu.Unlock()
	switch {
	case p.m == nil && box.closed:
		b.dropQueue(box.queue) // the push may have come after the queue was dropped
	case p.m == nil:
		box.addStored(1, p.size)
	case box.closed:
		b.release(p)
	case box.pressure.Load()&full != 0:
		b.release(p)
		b.drop(dropQueueFull, box.name)
	default:
		box.addPost(p)
	}
}

func (b *Broker) placeQueued(o *offer) *mailbox {
	b.mu.Lock()
	defer b.mu.Unlock()
	g := b.queueFor(o.queued)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.addStored(1, o.size)
	return &g.mailbox
}
