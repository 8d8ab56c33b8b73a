package egress

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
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
	return d.lane.unbind(d.lane.reach.get().spills)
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

// errNoRoomToKeep leaves a flight waiting, and with it the lane's cursor.
var errNoRoomToKeep = errors.New("the buffer has no room to keep more of what the hub has parked or made dead letters; mend that at the hub, or raise buffer.max_size")

// keep copies those of a flight's items that the Relay has set aside. The sender's other goroutine calls it.
func (d *delivery) keep(ctx context.Context, relay Relay, told Progress, f flight) error {
	from := message.Mark{Run: f.mark.Run, Place: f.first}
	if f.queue == "" {
		from.Place = d.lane.cursor.Position().Seq() << message.PartBits
	}
	if !told.Aside.Covers(from) {
		return nil
	}
	defer func() {
		if now, _ := relay.Progress(); now.Released != told.Released {
			notify(d.lane.keptStale) // The sweep for that may have come before these copies.
		}
	}()
	again := d.rereader()
	defer again.reader.Close()
	return d.eachAside(ctx, relay, from, f.mark.Place, func(places map[uint64][]string) error { return again.keepPlaces(ctx, f, places) })
}

// rereader returns a delivery with which another goroutine can read and render the lane anew. Its reader is to be closed.
func (d *delivery) rereader() *delivery {
	return &delivery{
		loop: d.loop, lane: d.lane, buffer: d.buffer, table: d.loop.routes.Load(), pins: d.pins, released: d.released,
		onward: d.onward, reader: d.lane.cursor.Reader(),
	}
}

// eachAside visits a page at a time of what the Relay has set aside, from a mark up to a place, while there is room for state.
func (d *delivery) eachAside(ctx context.Context, relay Relay, from message.Mark, last uint64, visit func(places map[uint64][]string) error) error {
	for from.Place <= last {
		if d.buffer.Fill() >= queueFill {
			d.loop.deadLog.Do(func() { d.loop.log.Warn("the lane cannot free its room", "lane", d.lane.id, "cause", errNoRoomToKeep) })
			return errNoRoomToKeep
		}
		places, to, err := relay.Aside(ctx, from, last)
		if err != nil {
			return fmt.Errorf("asking the hub what it has set aside: %w", err)
		}
		if err := visit(places); err != nil {
			return err
		}
		from.Place = to + 1
	}
	return nil
}

func sortedPlaces(places map[uint64][]string) []uint64 { return slices.Sorted(maps.Keys(places)) }

func (d *delivery) keepPlaces(ctx context.Context, f flight, places map[uint64][]string) error {
	var batch buffer.Batch
	for _, place := range sortedPlaces(places) {
		if batch.Size() == 0 && d.buffer.Fill() >= queueFill {
			return errNoRoomToKeep
		}
		e, err := d.reread(f.queue, message.Mark{Run: f.mark.Run, Place: place})
		if err != nil {
			return stall{err}
		}
		if e == nil {
			continue
		}
		if err := d.judge(ctx, e, d.buffer.Now()); err != nil {
			return err
		}
		if !e.expired && e.fault == nil {
			e.First = d.firstOf(e)
			d.lane.kept().put(&batch, e, places[place])
		}
		if f.queue == "" { // The room that the copies take is freed in the lane as they are made.
			batch.Advance(d.lane.cursor, e.before)
		}
		if batch.Size() < keptBytes {
			continue
		}
		if err := write(d.buffer, &batch); err != nil {
			return err
		}
	}
	return write(d.buffer, &batch)
}

// reread returns the entry at a mark, in a queue or else further on in the lane. It returns
// nil if that is gone, as when a full lane has dropped it.
func (d *delivery) reread(queue string, mark message.Mark) (*entry, error) {
	if queue != "" {
		found, err := d.buffer.Items(queue, mark.Place-1, 1, 1)
		if err != nil || len(found) == 0 || found[0].Number != mark.Place {
			return nil, err
		}
		letter, err := parseLetter(found[0].Data)
		if err != nil {
			return nil, err
		}
		e := d.renderLetter(letter)[0]
		e.Mark = mark
		return &e, nil
	}
	for d.reader.Position().Seq() <= mark.Place>>message.PartBits {
		m, before := new(message.Message), d.reader.Position()
		record, found, err := d.reader.Next(m)
		if err != nil || !found {
			return nil, err
		}
		if record.Seq >= mark.Place>>message.PartBits {
			d.pending = d.pending[:0]
			d.addRecord(record, m, before)
		}
	}
	i := slices.IndexFunc(d.pending, func(e entry) bool { return e.Mark == mark })
	if i < 0 {
		return nil, nil
	}
	return &d.pending[i], nil
}

// follow drops the copies of what the Relay has delivered or dropped after all, until stop is called.
func (k keptCopies) follow(ctx context.Context, relay Relay) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var releasing sync.WaitGroup
	releasing.Go(func() { k.release(ctx, relay) })
	return func() {
		cancel()
		releasing.Wait()
	}
}

// release ends at an error, which only leaves the copies for the next session.
func (k keptCopies) release(ctx context.Context, relay Relay) {
	swept, unsure := uint64(0), true
	for {
		progress, more := relay.Progress()
		if progress.Released != swept || unsure {
			began := time.Now()
			var err error
			swept = progress.Released
			unsure, err = k.sweep(ctx, relay, progress.Delivered)
			if err != nil {
				return
			}
			// A sweep asks about every copy, so it gets only a share of the line.
			select {
			case <-time.After(time.Second + 4*time.Since(began)):
			case <-ctx.Done():
			}
		}
		select {
		case <-more:
		case <-k.stale:
			unsure = true
		case <-ctx.Done():
			return
		}
	}
}

// sweep reports whether there are copies that the Relay has yet to come to.
func (k keptCopies) sweep(ctx context.Context, relay Relay, delivered message.Cursor) (unsure bool, err error) {
	for from := k.prefix; ; {
		marks, _, err := k.marks(from)
		if err != nil || len(marks) == 0 {
			return unsure, err
		}
		to := marks[len(marks)-1].Place
		if !delivered.Covers(marks[0]) {
			unsure, from = true, k.key(marks[len(marks)-1])+"\x00"
			continue
		}
		places, to, err := relay.Aside(ctx, marks[0], to)
		if err != nil {
			return unsure, err
		}
		batch := buffer.Batch{Lazy: true}
		for _, mark := range marks {
			if mark.Place > to {
				break
			}
			from = k.key(mark) + "\x00"
			if !delivered.Covers(mark) {
				unsure = true
			} else if places[mark.Place] == nil {
				if err := k.remove(&batch, mark); err != nil {
					return unsure, err
				}
			}
		}
		if _, err := k.buffer.Submit(ctx, &batch); err != nil {
			return unsure, err
		}
	}
}
