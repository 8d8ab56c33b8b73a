package egress

import (
	"context"
	"encoding/binary"
	"errors"
	"maps"

	"sluice/buffer"
	"sluice/internal/message"
)

// A cursor cannot have holes, so an item that cannot be sent is set aside before
// anything after it is sent: parked if its topic is missing, buried as a dead
// letter if it will never be taken. The lane's cursor passes it only later, once
// its neighbours are confirmed. Until then its mark is kept under a state key,
// written in the same commit, so that a crash does not set it aside twice.

func (ln *lane) asideKey() string { return stored(ln.opts.Name, "aside/"+ln.id.String()) }

func (ln *lane) loadAside() (map[message.Mark]bool, error) {
	value, _, err := ln.opts.Buffer.Get(ln.asideKey())
	if err != nil {
		return nil, err
	}
	return parseAside(value), nil
}

// parseAside leaves out a mark that is cut short: at worst its item is set aside twice.
func parseAside(value []byte) map[message.Mark]bool {
	aside := map[message.Mark]bool{}
	for f := (message.Fields{Rest: value}); len(f.Rest) > 0; {
		if m := (message.Mark{Run: f.Uint64(), Place: f.Uvarint()}); !f.Short {
			aside[m] = true
		}
	}
	return aside
}

func appendAside(value []byte, aside map[message.Mark]bool) []byte {
	for m := range aside {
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
	var leftOut, buried, parked []*entry
	for i := range entries {
		switch e := &entries[i]; {
		case d.aside[e.Mark]:
		case e.leftOut():
			leftOut = append(leftOut, e)
		case e.fault != nil:
			buried = append(buried, e)
		case probes && !d.available[e.Topic]:
			parked = append(parked, e)
		default:
			items = append(items, e.Item)
		}
	}
	if len(buried)+len(parked) > 0 {
		if err := d.setAside(ctx, buried, parked); err != nil {
			return nil, stall{err}
		}
	}
	for _, e := range leftOut {
		d.countLeftOut(e)
	}
	return items, nil
}

func (d *delivery) setAside(ctx context.Context, buried, parked []*entry) error {
	if len(buried) > 0 && !d.opts.Buffer.ReserveRoom() {
		return errors.New("there is no room for more dead letters; see `sluice dead list`, then retry or drop some")
	}
	if len(parked) > 0 {
		if err := d.roomToPark(parked[0].Topic); err != nil {
			return err
		}
		d.hold(parked[0].Mark.Place >> partBits)
	}

	var batch buffer.Batch
	at := d.cursor.Position()
	batch.Advance(d.cursor, at)
	aside := maps.Clone(d.aside)
	maps.DeleteFunc(aside, func(m message.Mark, _ bool) bool { return m.Place>>partBits < at.Seq() })
	for _, e := range buried {
		aside[e.Mark] = true
		d.bury(&batch, e)
	}
	for _, e := range parked {
		aside[e.Mark] = true
		batch.Push(d.letterOf(e).append(nil), d.parkedQueue(e.Topic))
	}
	batch.Put(d.asideKey(), appendAside(nil, aside))
	if err := d.write(ctx, &batch); err != nil {
		return err
	}
	d.aside = aside
	return nil
}

// write stores a batch whatever becomes of the session meanwhile: the next one
// must not start from a store that is about to change.
func (ln *lane) write(ctx context.Context, batch *buffer.Batch) error {
	err := ln.opts.Buffer.Write(context.WithoutCancel(ctx), batch)
	if err != nil {
		ln.unwritten.Store(&err)
	}
	return err
}
