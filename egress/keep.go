package egress

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"sluice/buffer"
	"sluice/internal/message"
)

// This file makes the copies of kept.go, as the lane's cursor passes their messages.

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
