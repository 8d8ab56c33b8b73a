package broker

import (
	"slices"

	"sluice/buffer"
	"sluice/internal/message"
)

// What a Stream needs of its session and its queue: to hide an item, to return it, and to
// take out one that has been returned already. A returned item is only a number in memory,
// since a stream can give back many megabytes at once.

// items returns the number that each delivery has in its queue, or zero.
func (c *Conn) items(deliveries []Delivery) []uint64 {
	s := c.s
	s.mu.Lock()
	defer s.mu.Unlock()
	items := make([]uint64, len(deliveries))
	for i, d := range deliveries {
		if at := s.find(d.ID); at >= 0 {
			items[i] = s.flights[at].number
		}
	}
	return items
}

// hide ends the deliveries' flights, and leaves their items on disk.
func (c *Conn) hide(deliveries []Delivery) error {
	s := c.s
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conn != c {
		return c.left()
	}
	for _, d := range deliveries {
		if at := s.find(d.ID); at >= 0 {
			f := s.remove(at)
			f.count(-1)
		}
	}
	s.noteProgress(s.b.buf.Now())
	c.wakeOnce() // the queue may have more, which only a Fetch asks for
	return nil
}

func (b *Broker) queue(topic string) *group {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.queues[topic]
}

func (b *Broker) consumers(topic string) int {
	if g := b.queue(topic); g != nil {
		return int(g.readers.Load())
	}
	return 0
}

// restore puts hidden items back in their places in the queue.
func (b *Broker) restore(topic string, items []uint64) {
	g := b.queue(topic)
	if g == nil || len(items) == 0 {
		return
	}
	g.mu.Lock()
	g.returned = append(g.returned, items...)
	slices.Sort(g.returned)
	g.mu.Unlock()
	g.notify()
}

// confirm removes those of the sorted items that wait in the queue, in one batch with what
// also stages. One that another consumer has in hand is left to that one.
func (b *Broker) confirm(topic string, items []uint64, also func(*buffer.Batch)) error {
	var found []uint64
	if g := b.queue(topic); g != nil && len(items) > 0 {
		g.mu.Lock()
		defer g.mu.Unlock()
		if err := g.listThrough(items[len(items)-1]); err != nil {
			return err
		}
		g.returned = slices.DeleteFunc(g.returned, func(item uint64) bool {
			_, confirmed := slices.BinarySearch(items, item)
			if confirmed {
				found = append(found, item)
			}
			return confirmed
		})
	}
	_, err := b.write(func(batch *buffer.Batch) {
		removeItems(batch, topic, found)
		also(batch)
	})
	return err
}

// listThrough moves all stored items that wait, up to this number at least, to returned.
func (g *group) listThrough(last uint64) error {
	var unstored []outgoing
	defer func() {
		slices.Sort(g.returned)
		g.putBack(unstored...)
	}()
	for len(g.ready) > 0 || g.after < last {
		p, ok, err := g.next(amount{readAhead, readAheadBytes})
		switch {
		case !ok:
			return err
		case p.queue == "":
			unstored = append(unstored, p)
		default:
			g.returned = append(g.returned, p.number)
		}
	}
	return nil
}

// nextInOrder is next, with the returned items in their places.
func (g *group) nextInOrder(ahead amount) (outgoing, bool, error) {
	for len(g.returned) > 0 && (len(g.ready) == 0 || g.ready[0].number > g.returned[0]) {
		number := g.returned[0]
		items, err := g.b.buf.Items(g.queue, number-1, 1, 1)
		if err != nil {
			return outgoing{}, false, err
		}
		g.returned = g.returned[1:]
		if len(g.returned) == 0 {
			g.returned = nil
		}
		if len(items) == 0 || items[0].Number != number { // an operator has dropped it
			continue
		}
		p := outgoing{m: new(message.Message), queue: g.queue, number: number, dup: true}
		p.terms, err = decodeOutgoing(items[0].Data, p.m)
		if err == nil {
			return p, true, nil
		}
		g.b.drop(dropUnreadable, g.name)
		g.b.discard(p)
	}
	return g.next(ahead)
}
