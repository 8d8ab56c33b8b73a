package stage

import (
	"cmp"
	"slices"

	"github.com/tidwall/btree"

	"sluice/internal/message"
	"sluice/routing"
)

// maxStepBytes bounds what one step's entries hold of messages.
const maxStepBytes = 16 << 20

// A step is a routing.Step and what it remembers.
type step struct {
	*routing.Step
	Split     *routing.Split
	Sample    *routing.Sample
	Limit     *routing.Limit
	Dedupe    *routing.Dedupe
	Change    *routing.Change
	Aggregate *routing.Aggregate
	Delay     *routing.Delay

	number  int // among the route's steps
	entries map[string]*entry
	queue   *index          // the same, by when they end
	bytes   int             // that they hold
	changed map[string]bool // the ids of those made, changed or ended since the last commit
}

// An entry is what a step remembers of one key, or one delayed message. It is stored as JSON.
type entry struct {
	Due   int64  `json:"due"`
	Order uint64 `json:"order"` // rises with each entry made, and breaks ties

	Count   int          `json:"count,omitempty"`  // sample, limit, dedupe
	Values  []string     `json:"values,omitempty"` // change
	Window  *window      `json:"window,omitempty"`
	Message []byte       `json:"message,omitempty"` // the delayed one, or the envelope of a window's result
	Lane    message.Lane `json:"lane"`

	id   string
	from places
}

// places is a sequence number in each lane. A later reading is no lower in any.
type places [message.Lanes]uint64

// unknownPlaces stands for anywhere in the lanes, as after a restart.
var unknownPlaces = places{1, 1, 1}

type index = btree.BTreeG[*entry]

func newIndex(compare func(a, b *entry) int) *index {
	less := func(a, b *entry) bool { return cmp.Or(compare(a, b), cmp.Compare(a.Order, b.Order)) < 0 }
	return btree.NewBTreeGOptions(less, btree.Options{NoLocks: true})
}

func byDue(a, b *entry) int    { return cmp.Compare(a.Due, b.Due) }
func byOrigin(a, b *entry) int { return slices.Compare(a.from[:], b.from[:]) }

func (n *entry) size() int {
	if n.Window != nil {
		return len(n.Message) + len(n.Window.Key)
	}
	return len(n.Message)
}

func (e *Engine) full(s *step) bool {
	return len(s.entries) >= s.Capacity || s.bytes >= maxStepBytes || !e.host.Room()
}

// remember puts an entry in place of any with its id. A new id in a full step ends the
// entry that was next to end: a filter then passes too much, and a window closes early.
func (e *Engine) remember(s *step, id string, n *entry) {
	n.id, n.from = id, e.from
	if old := s.entries[id]; old != nil {
		e.forget(s, old)
	} else if first, ok := s.queue.Min(); ok && s.Delay == nil && e.full(s) {
		e.evicted++
		e.end(s, first)
	}
	e.order++
	n.Order, s.changed[id] = e.order, true
	e.insert(s, n)
}

func (e *Engine) insert(s *step, n *entry) {
	s.entries[n.id], s.bytes = n, s.bytes+n.size()
	if s.queue.Set(n); s.Holds() {
		e.holding.Set(n)
	}
}

func (e *Engine) forget(s *step, old *entry) {
	delete(s.entries, old.id)
	s.changed[old.id], s.bytes = true, s.bytes-old.size()
	if s.queue.Delete(old); s.Holds() {
		e.holding.Delete(old)
	}
}
