package link

import (
	"context"
	"encoding/binary"
	"slices"
	"time"

	"sluice/internal/budget"
	"sluice/internal/message"
)

// From version 2 on, a lane's window bounds what its unconfirmed batches make the receiver hold:
// each of them as it crossed, and the heaviest unpacked, since they are stored one at a time.
//
// The sender asks with a want frame, and the receiver answers each question once. A want also
// says which window the sender keeps to from there on, and it goes in order with the batches.
// Only then does the receiver give memory back, so no batch can be on its way that is not paid for.
const (
	baseWindow = 64 << 10        // needs no grant, and is outside the budget
	fullWindow = 2 * flightBytes // more is asked for only for one large message
	maxWindow  = 4 * maxFrame    // enough for any batch

	itemWeight = 512 // an Item in memory

	headroom     = 8               // a sender asks for this many times what it has had at hand
	reviewWindow = time.Second     // how often a sender that has enough asks all the same, so that others get their share
	idleWindow   = 5 * time.Second // how long an unused window is kept
)

// weigh returns the memory that messages take once they are unpacked, and then staged as a copy.
func weigh(messages, bytes int) int { return messages*itemWeight + 2*bytes }

// leastWeight leaves out the heads, whose size is known only once they are encoded.
func leastWeight(items []Item) int {
	bytes := 0
	for i := range items {
		bytes += len(items[i].Message.Payload)
	}
	return weigh(len(items), bytes)
}

// Memory pays for the windows that one listener or dialer grants. Each lane has a pool of
// its own, so that none waits behind another. The zero Memory has no limit.
type Memory [message.Lanes]*budget.Pool

// NewMemory returns a Memory that draws on a budget.
func NewMemory(b *budget.Budget) (m Memory) {
	for lane := range m {
		m[lane] = b.Pool()
	}
	return m
}

func (c *Conn) charge(m Memory) {
	for lane, s := range c.lanes {
		s.grant.memory.Pool = m[lane]
	}
}

// A claim is the sender's side of a window.
type claim struct {
	window  int
	scarce  bool // others may need it, so it is given back as soon as it is unused
	sending bool
	usedAt  time.Duration
	peak    int // the most that was at hand since the last question

	// The last question.
	open    bool
	most    int
	askedAt time.Duration
	done    uint64 // how many batches were confirmed by then
}

// A grant is the receiver's side.
type grant struct {
	window  int // the largest that the sender may be keeping to
	waiting bool
	memory  budget.Grant
}

// send queues a batch in as many parts as the window calls for, and returns the number of the last.
func (s *stream) send(ctx context.Context, b Batch) (number uint64, err error) {
	s.mu.Lock()
	s.claim.sending = true
	limit := s.partLimit()
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.claim.sending = false
		s.yieldIfScarce()
	}()
	for {
		p, err := b.cut(s.conn.Version, limit)
		if err != nil {
			return 0, err
		}
		rest, queued := b.Items[p.items:], false
		behind, whole := leastWeight(rest), frame(kindBatch, p.body)
		err = s.await(ctx, func() bool {
			queued = s.admits(p, behind)
			if queued {
				number = s.queue(p, whole)
			}
			limit = s.partLimit()
			return queued || p.items > 1 && p.weight > limit // The window has shrunk.
		})
		if err != nil || queued && len(rest) == 0 {
			return number, err
		}
		if queued {
			b.Items = rest
		}
	}
}

// partLimit is the most that a batch of several messages may weigh. The caller holds the lock,
// as for all that follows but handleWant and handleWindow.
func (s *stream) partLimit() int {
	if s.conn.Version < 2 {
		return maxWindow
	}
	return s.claim.window / 2
}

// admits reports whether a part may be sent now, and asks for another window if that is due.
// behind is the weight of the messages that follow it.
func (s *stream) admits(p part, behind int) bool {
	if s.conn.Version < 2 {
		return !s.sent.full()
	}
	c := &s.claim
	load := s.sent.bytes + len(p.body) + max(s.sent.heaviest(), p.weight)
	c.peak = max(c.peak, load+behind)
	fits, most := load <= c.window, max(min(headroom*c.peak, fullWindow), len(p.body)+p.weight, baseWindow)
	cramped, moved := (!fits || behind > 0) && most > c.window, s.sent.done != c.done
	switch {
	case c.open || p.items > 1 && !fits && p.weight > s.partLimit():
	case !fits && len(s.sent.batches) == 0:
		s.want(baseWindow, load, most) // Whoever waits holds nothing, so there is no deadlock.
	case cramped && (moved || !c.scarce),
		moved && c.window > baseWindow && (c.scarce || s.conn.age()-c.askedAt >= reviewWindow):
		s.want(c.window, 0, most)
	}
	return fits && !s.sent.full()
}

// want tells the receiver which window this end keeps to. Unless most is zero, it asks for another.
func (s *stream) want(keep, least, most int) {
	c := &s.claim
	c.window = keep
	if most > 0 {
		s.ask()
		c.open, c.most, c.askedAt, c.done, c.peak = true, most, s.conn.age(), s.sent.done, 0
	}
	var body []byte
	for _, n := range []int{keep, least, most} {
		body = binary.AppendUvarint(body, uint64(n))
	}
	s.batches = append(s.batches, frame(kindWant, body))
	s.flush()
}

// yield gives back a window that is not in use.
func (s *stream) yield() {
	if c := &s.claim; c.window > baseWindow && !c.open && !c.sending && len(s.sent.batches) == 0 {
		s.want(baseWindow, 0, 0)
	}
}

func (s *stream) yieldIfScarce() {
	if s.claim.scarce {
		s.yield()
	}
}

func (s *stream) handleWindow(body []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	f, c := message.Fields{Rest: body}, &s.claim
	size := f.Uvarint()
	if f.Short || !c.open || size < baseWindow || size > uint64(c.most) {
		return violation("a window is malformed, or was not asked for")
	}
	window := int(size)
	c.open, c.scarce, c.usedAt = false, window < c.most || window > fullWindow, s.conn.age()
	if window < c.window {
		s.want(window, 0, 0)
	}
	c.window = window
	s.yieldIfScarce()
	s.wake()
	return nil
}

func (s *stream) handleWant(body []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	f, g := message.Fields{Rest: body}, &s.grant
	keep, least, most := f.Uvarint(), f.Uvarint(), f.Uvarint()
	switch {
	case f.Short || s.conn.Version < 2 || g.waiting || keep < baseWindow || keep > uint64(g.window) || least > most || most > maxWindow,
		most > 0 && most < baseWindow,
		least > 0 && (keep > baseWindow || len(s.received.batches) > 0):
		return violation("a want is malformed, or out of turn")
	}
	g.window = int(keep)
	s.settle()
	if least > baseWindow {
		g.waiting = true
		s.conn.workers.Go(func() { s.awaitMemory(int(least), int(most)) })
	} else if most > 0 {
		s.answer(baseWindow, int(most))
	}
	return nil
}

// awaitMemory answers a sender that cannot go on with less than least. It takes the lock.
func (s *stream) awaitMemory(least, most int) {
	if s.grant.memory.Await(s.conn.ctx, least-baseWindow) != nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.grant.waiting = false
	s.answer(least, most)
}

func (s *stream) answer(least, most int) {
	window := max(least, baseWindow+s.grant.memory.Offer(most-baseWindow))
	s.grant.window = max(s.grant.window, window)
	s.control[slotWindow] = frame(kindWindow, binary.AppendUvarint(nil, uint64(window)))
	s.flush()
}

// settle gives back the memory that neither the window nor a batch of an earlier one needs.
func (s *stream) settle() {
	if g := &s.grant; !g.waiting {
		g.memory.Shrink(max(g.window, s.received.heaviest()) - baseWindow)
	}
}

// A tally follows the batches of one direction that are not yet confirmed.
type tally struct {
	done    uint64
	batches []tallied
	bytes   int
}

// A tallied is a batch's size as it crosses, and its weight. The receiver takes the
// window that it came in for its weight.
type tallied struct{ size, weight int }

func (t *tally) full() bool { return t.bytes >= flightBytes || len(t.batches) >= flightBatches }

func (t *tally) add(size, weight int) {
	t.batches, t.bytes = append(t.batches, tallied{size, weight}), t.bytes+size
}

func (t *tally) confirm() {
	t.done, t.bytes, t.batches = t.done+1, t.bytes-t.batches[0].size, t.batches[1:]
}

func (t *tally) heaviest() int {
	if len(t.batches) == 0 {
		return 0
	}
	return slices.MaxFunc(t.batches, func(a, b tallied) int { return a.weight - b.weight }).weight
}
