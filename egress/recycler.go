package egress

import (
	"sync"

	"sluice/internal/message"
)

// slabSize is how many messages are allocated at once.
const slabSize = 64

type slab [slabSize]message.Message

var slabs = sync.Pool{New: func() any { return new(slab) }}

// A recycler uses a batch's messages and items again, where Terms.Borrows allows. They are
// half of a backlog's garbage, which is costly to collect beside many connections. Payloads
// and strings are never used again, so only a pointer to a Message or an Item can go stale.
type recycler struct {
	on      bool
	pending []*slab // that hold messages which have not been sent
	lent    []*slab // that hold only those of the last batch
	items   []Item  // of the last batch
}

// messages returns room for more messages. That keeps their payloads alive, so it is no
// larger than the work in hand.
func (r *recycler) messages(inHand int) []message.Message {
	if !r.on || inHand < slabSize {
		return make([]message.Message, min(inHand+1, slabSize))
	}
	s := slabs.Get().(*slab)
	r.pending = append(r.pending, s)
	return s[:]
}

// reclaim takes back what the last batch had. Nothing may be in flight.
func (r *recycler) reclaim() {
	for _, s := range r.lent {
		clear(s[:])
		slabs.Put(s)
	}
	clear(r.lent)
	clear(r.items)
	r.lent, r.items = r.lent[:0], r.items[:0]
}

// lend returns room for the next batch's items. Unless the batch has all the messages that
// were read, those are left to the collector. Nothing may be in flight.
func (r *recycler) lend(items int, all bool) []Item {
	if !r.on {
		return make([]Item, 0, items)
	}
	r.reclaim()
	if all {
		r.lent = append(r.lent, r.pending...)
	}
	clear(r.pending)
	r.pending = r.pending[:0]
	if cap(r.items) < items {
		r.items = make([]Item, items, items+items/8)
	}
	r.items = r.items[:items]
	return r.items[:0:items]
}
