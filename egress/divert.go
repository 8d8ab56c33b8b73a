package egress

import (
	"context"
	"encoding/binary"
	"errors"
	"maps"

	"sluice/buffer"
	"sluice/internal/message"
)

// A cursor cannot have holes, so an item that cannot be sent is diverted before
// anything after it is sent: parked if its topic is missing, made a dead
// letter if it will never be taken. The lane's cursor passes it only later, once
// its neighbours are confirmed. Until then its mark is kept under a state key,
// written in the same commit, so that a crash does not divert it twice.

// divertedKey names the marks. "aside" is their name in every data folder.
func (ln *lane) divertedKey() string { return stored(ln.loop.opts.Name, "aside/"+ln.id.String()) }

func (ln *lane) loadDiverted() (map[message.Mark]bool, error) {
	value, _, err := ln.buffer.Get(ln.divertedKey())
	if err != nil {
		return nil, err
	}
	return parseDiverted(value), nil
}

// parseDiverted leaves out a mark that is cut short: at worst its item is diverted twice.
func parseDiverted(value []byte) map[message.Mark]bool {
	diverted := map[message.Mark]bool{}
	for f := (message.Fields{Rest: value}); len(f.Rest) > 0; {
		if m := (message.Mark{Run: f.Uint64(), Place: f.Uvarint()}); !f.Short {
			diverted[m] = true
		}
	}
	return diverted
}

func appendDiverted(value []byte, diverted map[message.Mark]bool) []byte {
	for m := range diverted {
		value = binary.AppendUvarint(binary.LittleEndian.AppendUint64(value, m.Run), m.Place)
	}
	return value
}

// sortOut returns the entries' items that are to be sent, once the rest are safe.
func (d *delivery) sortOut(ctx context.Context, entries []entry) ([]Item, error) {
	if err := d.probe(ctx, entries); err != nil {
		return nil, err
	}
	_, probes := d.session.(Prober)
	items := make([]Item, 0, len(entries))
	var leftOut, dead, parked []*entry
	for i := range entries {
		switch e := &entries[i]; {
		case d.lane.diverted[e.Mark]:
		case e.leftOut():
			leftOut = append(leftOut, e)
		case e.fault != nil:
			dead = append(dead, e)
		case probes && !d.available[e.Topic]:
			parked = append(parked, e)
		default:
			items = append(items, e.Item)
		}
	}
	if len(dead)+len(parked) > 0 {
		if err := d.divert(ctx, dead, parked); err != nil {
			return nil, stall{err}
		}
	}
	for _, e := range leftOut {
		d.countLeftOut(e)
	}
	return items, nil
}

func (d *delivery) divert(ctx context.Context, dead, parked []*entry) error {
	if len(dead) > 0 && !d.buffer.ReserveRoom() {
		return errors.New("there is no room for more dead letters; see `sluice dead list`, then retry or drop some")
	}
	if len(parked) > 0 {
		if err := d.roomToPark(parked[0].Topic); err != nil {
			return err
		}
		d.lane.hold(parked[0].Mark.Place >> partBits)
	}

	var batch buffer.Batch
	at := d.lane.cursor.Position()
	batch.Advance(d.lane.cursor, at)
	diverted := maps.Clone(d.lane.diverted)
	maps.DeleteFunc(diverted, func(m message.Mark, _ bool) bool { return m.Place>>partBits < at.Seq() })
	for _, e := range dead {
		diverted[e.Mark] = true
		d.deadLetter(&batch, e)
	}
	for _, e := range parked {
		diverted[e.Mark] = true
		batch.Push(d.letterOf(e).append(nil), d.lane.parkedQueue(e.Topic))
	}
	batch.Put(d.lane.divertedKey(), appendDiverted(nil, diverted))
	if err := d.lane.write(ctx, &batch); err != nil {
		return err
	}
	d.lane.diverted = diverted
	return nil
}

// write stores a batch whatever becomes of the session meanwhile: the next one
// must not start from a store that is about to change.
func (ln *lane) write(ctx context.Context, batch *buffer.Batch) error {
	err := ln.buffer.Write(context.WithoutCancel(ctx), batch)
	if err != nil {
		ln.unwritten.Store(&err)
	}
	return err
}
