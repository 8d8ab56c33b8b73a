package buffer

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"sluice/internal/message"
)

// An Address is a consumer, and the route by which a record goes to it.
type Address struct {
	index   uint64 // in the headers that this run writes
	route   string
	cursors *[message.Lanes]Cursor
	last    [message.Lanes]uint64 // the sequence number of its latest record; guarded by Buffer.mu
}

// Consumer returns the consumer's name.
func (a *Address) Consumer() string { return a.cursors[0].consumer }

// Address returns the address for Batch.Append. A new one starts new segments, so
// get them all before appending.
func (b *Buffer) Address(consumer, route string) *Address {
	b.mu.Lock()
	defer b.mu.Unlock()
	key := [2]string{consumer, route}
	a := b.addressByName[key]
	if a == nil {
		a = &Address{index: uint64(len(b.addresses)), route: route, cursors: b.consumer(consumer)}
		b.addresses, b.addressByName[key] = append(b.addresses, a), a
	}
	return a
}

// describeLane puts the addresses and their tallies in a new segment's header.
func (b *Buffer) describeLane(h *header, lane message.Lane) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, a := range b.addresses {
		h.Addresses = append(h.Addresses, headerAddress{a.Consumer(), a.route, a.last[lane]})
	}
	h.Totals = make(map[string]uint64, len(b.cursors))
	for name, cursors := range b.cursors {
		h.Totals[name] = cursors[lane].total
	}
}

// tally counts one record, once for each consumer that it is addressed to.
func tally(addresses []*Address, lane message.Lane, seq uint64, body []byte) {
	f := message.Fields{Rest: body}
	for range f.Count() {
		if i := f.Uvarint(); i < uint64(len(addresses)) {
			a := addresses[i]
			a.last[lane] = seq
			if cursor := &a.cursors[lane]; cursor.last != seq {
				cursor.last = seq
				cursor.total++
			}
		}
	}
}

func (b *Buffer) tallyCommit(lane message.Lane, frames []byte) {
	for seq := b.logs[lane].next; len(frames) > 0; seq++ {
		var body []byte
		body, frames = cutFrame(frames)
		tally(b.addresses, lane, seq, body)
	}
}

// forgetSpentAddresses keeps old configs' addresses out of new headers, once
// their records have all been passed.
func (b *Buffer) forgetSpentAddresses() {
	b.addresses = slices.DeleteFunc(b.addresses, func(a *Address) bool {
		for lane := range a.last {
			if a.last[lane] >= a.cursors[lane].saved.seq {
				return false
			}
		}
		delete(b.addressByName, [2]string{a.Consumer(), a.route})
		return true
	})
	for i, a := range b.addresses {
		a.index = uint64(i)
	}
}

// A Waiting is a route whose records a consumer has yet to pass, or would read again after a crash.
type Waiting struct {
	Consumer, Route string
	Backlog         uint64 // the consumer's, by all its routes
}

func releasePrefix(consumer string) string { return fmt.Sprintf("buffer/released/%q/", consumer) }

func releaseKey(a *Address) string { return releasePrefix(a.Consumer()) + strconv.Quote(a.route) }

// Released returns, by route, the last of the lane's records that Release has given up.
func (c *Cursor) Released() (map[string]uint64, error) {
	last, prefix := map[string]uint64{}, releasePrefix(c.consumer)
	from := c.Position().seq
	err := c.buffer.Scan(prefix, func(key string, value []byte) error {
		route, err := strconv.Unquote(key[len(prefix):])
		f, seq := message.Fields{Rest: value}, uint64(0)
		for range c.lane + 1 {
			seq = f.Uvarint()
		}
		if seq >= from {
			last[route] = seq
		}
		return err
	})
	return last, err
}

// Waiting lists the routes that have a backlog which has not been released.
func (b *Buffer) Waiting() ([]Waiting, error) {
	b.mu.Lock()
	addresses := slices.Clone(b.addresses)
	b.mu.Unlock()
	var all []Waiting
	for _, a := range addresses {
		value, _, err := b.Get(releaseKey(a))
		if err != nil {
			return nil, err
		}
		released := message.Fields{Rest: value}
		w, waits := Waiting{Consumer: a.Consumer(), Route: a.route}, false
		b.mu.Lock()
		for lane, last := range a.last {
			waits = last > released.Uvarint() && last >= a.cursors[lane].saved.seq || waits
			w.Backlog += a.cursors[lane].backlog()
		}
		b.mu.Unlock()
		if waits {
			all = append(all, w)
		}
	}
	return all, nil
}

// Release gives up a backlog. With no route, the consumer's cursors move to the
// ends of the lanes. With one, Waiting no longer lists what that route has left,
// and the consumer is to pass over it: see Released.
func (b *Buffer) Release(ctx context.Context, consumer, route string) error {
	var batch Batch
	b.mu.Lock()
	if a := b.addressByName[[2]string{consumer, route}]; a != nil {
		batch.Put(releaseKey(a), uvarints(a.last[:]...))
	}
	if cursors := b.cursors[consumer]; cursors != nil && route == "" {
		for lane := range cursors {
			batch.Advance(&cursors[lane], Position{b.logs[lane].next, cursors[lane].total})
		}
	}
	b.mu.Unlock()
	return b.Write(ctx, &batch)
}
