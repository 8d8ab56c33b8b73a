package egress

import (
	"errors"

	"sluice/buffer"
)

// A partial lets go of the front of a batch while the rest is still being sent. In lockstep a
// batch can take minutes, and a crash or a stop must not repeat what the broker has confirmed.
// Only the batch's wait uses it, so it belongs to the goroutine that confirms.
type partial struct {
	sender *sender
	items  []Item
	passed int // how many of them have been let go of

	// A lane's batch has the position before each item's record, and the number of its records.
	before  []buffer.Position
	records int

	// A queue's has its name, and a function that stages one item's removal.
	queue  string
	remove func(batch *buffer.Batch, item int)
}

// pipelined reports whether the session sends through a Pipeline, as only those use a partial.
func (s *sender) pipelined() bool {
	_, ok := s.session.(Resumer)
	return ok
}

// lanePartial is for the items that are left of a cut of the lane.
func (s *sender) lanePartial(cut []entry, items []Item) *partial {
	p := &partial{sender: s, items: items, before: make([]buffer.Position, 0, len(items))}
	for i := range cut {
		if i == 0 || cut[i].before != cut[i-1].before {
			p.records++
		}
		if n := len(p.before); n < len(items) && items[n].Mark == cut[i].Mark {
			p.before = append(p.before, cut[i].before)
		}
	}
	return p
}

// pass lets go of the first n items, which are not all. The cursor cannot stop inside a
// record, so the last few may have to stay.
func (p *partial) pass(n int) error {
	for p.before != nil && n > p.passed && p.before[n-1] == p.before[n] {
		n--
	}
	if n <= p.passed {
		return nil
	}
	f := flight{items: n - p.passed, retries: retriesOf(p.items[p.passed:n])}
	if p.before != nil {
		f.end = p.before[n]
	} else {
		f.remove = new(buffer.Batch)
		for i := p.passed; i < n; i++ {
			p.remove(f.remove, i)
		}
	}
	p.passed = n
	if p.sender.confirmed != nil {
		p.sender.confirmed(f)
	}
	return p.sender.letGo(f)
}

// backlog returns about how many items have not been let go of, in the batch and behind it.
func (p *partial) backlog() (items int) {
	if cursor := p.sender.cursor; cursor != nil {
		items = int(cursor.Backlog())
	}
	if p.before != nil {
		return int(int64(items) * int64(len(p.items)) / int64(p.records))
	}
	queued, _ := p.sender.buffer.QueueSize(p.queue)
	return items + queued
}

var errStopping = errors.New("the egress is stopping")

// pass tells that the broker has the first n items, which are not all. It returns errStopping
// if this is the place to stop.
func (b *Batch) pass(n int) error {
	if b.partial == nil || n == 0 {
		return nil
	}
	if err := b.partial.pass(n); err != nil {
		return err
	}
	if stop := b.partial.sender.stop; stop != nil && stop.Err() != nil && b.partial.passed == n {
		return errStopping
	}
	return nil
}

// passed returns how many items have been let go of.
func (b *Batch) passed() int {
	if b.partial == nil {
		return 0
	}
	return b.partial.passed
}

// backlog returns about how many items wait behind the first n.
func (b *Batch) backlog(n int) int {
	if b.partial == nil {
		return len(b.Items) - n
	}
	return b.partial.backlog() - (n - b.partial.passed)
}

func retriesOf(items []Item) (numbers []uint64) {
	for i := range items {
		if items[i].retry != 0 {
			numbers = append(numbers, items[i].retry)
		}
	}
	return numbers
}
