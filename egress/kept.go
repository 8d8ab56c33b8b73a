package egress

import (
	"cmp"
	"context"
	"encoding/binary"
	"time"

	"sluice/buffer"
	"sluice/internal/message"
)

// A hub's disk must never have the only copy of a message, and a message that a hub has set
// aside must not tie up its edge's lane. So before the lane's cursor passes such a message, the
// edge copies it to a state key:
//
//	egress/"NAME"/kept/LANE/  place, run (8 bytes each, big-endian)
//
// The kept copies are what is left of the lane behind its cursor. Each session first sends those
// that its receiver lacks, under their own marks. So a hub whose cursor covers a kept copy has
// had it, and if that hub does not have it set aside, it is delivered and the copy can go.

const (
	keptPage  = 1024    // copies that are read at a time
	keptBytes = 1 << 20 // and about how many bytes, also for writing
)

// keptCopies is one lane's.
type keptCopies struct {
	buffer *buffer.Buffer
	prefix string
	index  AsideIndex    // with no Sender
	stale  chan struct{} // some may have been released before they were stored
}

func (ln *lane) kept() keptCopies {
	name := ln.loop.opts.Name
	return keptCopies{ln.buffer, stored(name, "kept/"+ln.id.String()+"/"), AsideIndex{Egress: name, Lane: ln.id}, ln.keptStale}
}

// noted has no messages, only their listings: see flush.go.
func (ln *lane) noted() keptCopies {
	k := ln.kept()
	k.prefix, k.stale = stored(ln.loop.opts.Name, "noted/"+ln.id.String()+"/"), ln.notedStale
	return k
}

func (k keptCopies) key(m message.Mark) string {
	return string(appendOrdered([]byte(k.prefix), m.Place, m.Run))
}

func (k keptCopies) count() int {
	n, _ := k.buffer.StateSize(k.prefix)
	return n
}

// marks returns the next of the copies' marks, all of one run, from a key on.
func (k keptCopies) marks(from string) (marks []message.Mark, next string, err error) {
	err = k.buffer.ScanKeys(k.prefix, from, func(key string) error {
		ordered := []byte(key[len(k.prefix):])
		m := message.Mark{Run: binary.BigEndian.Uint64(ordered[8:]), Place: binary.BigEndian.Uint64(ordered)}
		if len(marks) == keptPage || len(marks) > 0 && marks[0].Run != m.Run {
			return buffer.StopScan
		}
		marks, next = append(marks, m), key+"\x00"
		return nil
	})
	return marks, next, err
}

// put stages a copy of an item as it was sent, for the egresses that have it set aside.
func (k keptCopies) put(batch *buffer.Batch, e *entry, egresses []string) {
	it := &e.Item
	m := *it.Message
	m.Topic, m.Key, m.TTL, m.Hop = it.Topic, it.Key, 0, message.Hop{Only: egresses}
	if it.TTL > 0 {
		m.TTL = it.TTL + time.Duration(k.buffer.Now()-m.Received)
	}
	m.Hop.First = it.First
	k.list(batch, e, &m)
}

// list stages a message for an entry, and its listing if it came from an edge that keeps it too.
func (k keptCopies) list(batch *buffer.Batch, e *entry, m *message.Message) {
	if inOrder(e.source) {
		m.Hop.Sender, m.Hop.Mark = e.source.Hop.Sender, e.source.Hop.Mark
		batch.Put(k.listing(&m.Hop, e.Mark), nil)
	}
	batch.Put(k.key(e.Mark), m.Append(nil))
}

// listing returns a copy's key in the AsideIndex of the edge that it came from.
func (k keptCopies) listing(hop *message.Hop, mark message.Mark) string {
	k.index.Sender = hop.Sender
	return string(appendOrdered(appendOrdered([]byte(k.index.keptPrefix()), hop.Mark.Run, hop.Mark.Place), mark.Run, mark.Place))
}

// remove stages a copy's removal.
func (k keptCopies) remove(batch *buffer.Batch, mark message.Mark) error {
	value, found, err := k.buffer.Get(k.key(mark))
	if err != nil {
		return err
	}
	var m message.Message
	if found && m.Decode(value) == nil && m.Hop.Sender != "" {
		batch.Delete(k.listing(&m.Hop, mark))
	}
	batch.Delete(k.key(mark))
	return nil
}

// get returns a copy, unless it has expired or cannot be read.
func (k keptCopies) get(mark message.Mark) (it Item, live bool, err error) {
	value, found, err := k.buffer.Get(k.key(mark))
	m, now := new(message.Message), k.buffer.Now()
	if err != nil || !found || m.Decode(value) != nil || m.Expired(now) {
		return it, false, err
	}
	it = Item{Message: m, Topic: m.Topic, Key: m.Key, Mark: mark, Only: m.Hop.Only, First: m.Hop.First}
	if m.TTL > 0 {
		it.TTL = m.Remaining(now)
	}
	return it, true, nil
}

// resumeLink begins a session with what earlier Relays have left.
func (d *delivery) resumeLink(ctx, stop context.Context) error {
	if err := d.sendKept(ctx, stop); err != nil {
		return err
	}
	if d.sender.relayed != nil {
		return d.sender.launch(ctx, flight{}) // From when that lands, the lane can be flushed.
	}
	for noted := d.lane.noted(); noted.count() > 0; {
		var batch buffer.Batch
		marks, _, err := noted.marks(noted.prefix)
		for i := 0; err == nil && i < len(marks); i++ {
			err = noted.remove(&batch, marks[i])
		}
		if err := cmp.Or(err, write(d.buffer, &batch)); err != nil {
			return stall{err}
		}
	}
	return d.lane.settle(d.lane.reach.get().spills, true)
}

// sendKept sends the kept copies that the receiver lacks. A receiver that is no Relay is
// trusted with them as with any message, so they go once it has them.
func (d *delivery) sendKept(ctx, stop context.Context) error {
	kept := d.lane.kept()
	for from := kept.prefix; ; {
		marks, next, err := kept.marks(from)
		if err != nil {
			return stall{err}
		}
		if len(marks) == 0 {
			return nil
		}
		for from = next; len(marks) > 0; {
			if err := d.sender.takeSlot(stop); err != nil {
				return err
			}
			var items []Item
			var f flight
			items, f.remove, marks, err = d.cutKept(kept, marks)
			if err != nil {
				d.sender.returnSlot()
				return stall{err}
			}
			f.kept = true
			if err := d.sender.send(ctx, items, f); err != nil {
				return err
			}
		}
	}
}

// cutKept makes a batch of the first marks, and returns the rest.
func (d *delivery) cutKept(kept keptCopies, marks []message.Mark) (items []Item, remove *buffer.Batch, rest []message.Mark, err error) {
	_, relay := d.session.(Relay)
	remove = new(buffer.Batch)
	for bytes := 0; len(marks) > 0 && bytes < d.terms.Bytes && len(items) < d.lane.size.of(d.terms); marks = marks[1:] {
		needed := relay
		if !d.terms.Cursor.Covers(marks[0]) {
			item, live, err := kept.get(marks[0])
			if err != nil {
				return nil, nil, nil, err
			}
			if live {
				d.floorAlone(&item)
				items, bytes = append(items, item), bytes+len(item.Message.Payload)
			}
			needed = relay && live
		}
		if needed {
			continue
		}
		if err := kept.remove(remove, marks[0]); err != nil {
			return nil, nil, nil, err
		}
	}
	return items, remove, marks, nil
}
