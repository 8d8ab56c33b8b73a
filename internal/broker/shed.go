package broker

import (
	"maps"
	"math"
	"slices"
	"time"

	"sluice/buffer"
)

// Sessions and shared subscriptions have the store's room in common. Before it runs
// out, the longest of their queues lose their oldest messages, so that the absent
// cannot leave none for those who keep up. These are parts of buffer.Fill.
const (
	shedFrom, shedTo = 15.0 / 16, 7.0 / 8
	shedFloor        = 1.0 / 2 // what they may hold between them, whatever else fills the store

	shedRest = time.Second // after a try that could not make room
)

// makeRoom needs no lock held. It waits for the disk, never for a subscriber.
func (b *Broker) makeRoom() {
	due := func() bool { return b.buf.Fill() >= shedFrom && b.buf.Now() >= b.shedAfter.Load() }
	if !due() {
		return
	}
	b.shedding <- struct{}{}
	defer func() { <-b.shedding }()
	if !due() {
		return
	}
	for b.buf.Fill() > shedTo {
		if !b.shedLongest() {
			b.shedAfter.Store(b.buf.Now() + int64(shedRest))
			return
		}
	}
}

// shedLongest cuts all the queues of the space that holds most to seven eighths of their
// longest. They may share their messages, and a message frees its room only when the
// last of them lets go.
func (b *Broker) shedLongest() (freed bool) {
	bySpace, totals := map[*space]map[*mailbox]float64{}, map[*space]float64{}
	var most *space
	weigh := func(x *mailbox, sp *space) {
		if fill := b.buf.QueueFill(x.queue); fill > 0 {
			if bySpace[sp] == nil {
				bySpace[sp] = map[*mailbox]float64{}
			}
			bySpace[sp][x] = fill
			if totals[sp] += fill; totals[sp] > totals[most] {
				most = sp
			}
		}
	}
	b.mu.RLock()
	for _, s := range b.sessions {
		weigh(&s.mailbox, b.space(s.tenant))
	}
	for _, g := range b.shares {
		weigh(&g.mailbox, b.spaceOf(g.entry.Filter))
	}
	floor := shedFloor / float64(len(b.spaces))
	b.mu.RUnlock()
	if totals[most] <= floor {
		return false
	}
	fills := bySpace[most]
	longest := slices.Max(slices.Collect(maps.Values(fills)))
	level := longest * 7 / 8
	receipt, err := b.write(func(batch *buffer.Batch) {
		for x, fill := range fills {
			if fill > level {
				items, _ := b.buf.QueueSize(x.queue)
				freed = x.shed(batch, int(math.Ceil(float64(items)*(1-level/fill)))) || freed
			}
		}
	})
	return freed && err == nil && receipt.Wait(b.ctx) == nil
}

// shed drops up to n of the oldest stored messages that have not been read yet.
func (x *mailbox) shed(batch *buffer.Batch, n int) (freed bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.sift(func(s *slot) bool {
		if s.stored == 0 {
			return true
		}
		for n > 0 && s.stored > 0 {
			items, err := x.b.buf.Items(x.queue, x.after, min(n, s.stored, readAhead), readAheadBytes)
			if err != nil || len(items) == 0 {
				n = 0 // readQueue reports the one, and mends the other
				break
			}
			for _, item := range items {
				batch.Remove(x.queue, item.Number)
				x.after, x.disk = item.Number, x.disk-int64(len(item.Data))
				x.b.drop(dropShed, x.name)
			}
			n, s.stored, x.waiting, freed = n-len(items), s.stored-len(items), x.waiting-len(items), true
		}
		return s.stored > 0
	})
	return freed
}
