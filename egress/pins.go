package egress

import (
	"encoding/binary"
	"slices"

	"sluice/buffer"
	"sluice/internal/message"
	"sluice/routing"
)

// The copies of a record are told apart by their order, and an edit of its route can change
// that. So a record of which any copy has been received or diverted is finished by the
// versions that rendered that copy. Every other record moves to the newest that it can.
//
// The lane stores the revision of the routes that it sends by, before it sends by them. The
// first session under a later revision learns from the receiver how far the last one got,
// and pins those records to it, until the cursor has passed them.

// pins is what a lane stores: the revision, and then each pin's four numbers.
type pins struct {
	revision uint64
	list     []pin // of two that cover a record, the first is right
	end      uint64
}

// A pin keeps a stretch of one run's records from moving above a revision.
type pin struct{ run, from, to, revision uint64 }

// A Resumer is a Session whose receiver keeps no cursor, but that remembers which items of
// an earlier session's failed batch the receiver took, and will not send those again.
type Resumer interface {
	Taken() []message.Mark
}

// limit returns the highest version that a record may move to.
func (p *pins) limit(record buffer.Record) uint64 {
	if record.Seq < p.end {
		for _, each := range p.list {
			if each.run == record.Run && each.from <= record.Seq && record.Seq <= each.to {
				return each.revision
			}
		}
	}
	return routing.Latest
}

func (p *pins) add(next pin) {
	p.list, p.end = append(p.list, next), max(p.end, next.to+1)
}

func (p *pins) append(b []byte) []byte {
	b = binary.AppendUvarint(b, p.revision)
	for _, each := range p.list {
		for _, n := range []uint64{each.run, each.from, each.to, each.revision} {
			b = binary.AppendUvarint(b, n)
		}
	}
	return b
}

// parsePins leaves out a pin that is cut short, and those that end before a record.
func parsePins(data []byte, from uint64) (p pins) {
	f := message.Fields{Rest: data}
	p.revision = f.Uvarint()
	for len(f.Rest) > 0 {
		next := pin{f.Uvarint(), f.Uvarint(), f.Uvarint(), f.Uvarint()}
		if !f.Short && next.to >= from {
			p.add(next)
		}
	}
	return p
}

// loadPins reads the lane's pins, and adds to them if the routes have a later revision.
func (d *delivery) loadPins() error {
	key := stored(d.loop.opts.Name, "pins/"+d.lane.id.String())
	data, _, err := d.buffer.Get(key)
	if err != nil {
		return err
	}
	at := d.lane.cursor.Position()
	d.pins = parsePins(data, at.Seq())
	revision := d.table.Revision(d.loop.opts.Name)
	if revision <= d.pins.revision {
		return nil
	}
	for _, begun := range d.begun(at.Seq()) {
		covers := func(p pin) bool { return p.run == begun.run && p.from <= begun.from && begun.to <= p.to }
		if !slices.ContainsFunc(d.pins.list, covers) {
			begun.revision = d.pins.revision
			d.pins.add(begun)
		}
	}
	d.pins.revision = revision
	var batch buffer.Batch
	batch.Advance(d.lane.cursor, at)
	batch.Put(key, d.pins.append(nil))
	return write(d.buffer, &batch)
}

// begun returns the records, from one on, of which a copy has been received or diverted.
func (d *delivery) begun(from uint64) (records []pin) {
	for _, reach := range d.terms.Cursor {
		records = append(records, pin{run: reach.Run, from: from, to: reach.Place >> message.PartBits})
	}
	var marks []message.Mark
	if resumer, ok := d.session.(Resumer); ok {
		marks = resumer.Taken()
	}
	for mark := range d.lane.diverted {
		marks = append(marks, mark)
	}
	for _, mark := range marks {
		records = append(records, pin{run: mark.Run, from: mark.Place >> message.PartBits, to: mark.Place >> message.PartBits})
	}
	return slices.DeleteFunc(records, func(p pin) bool { return p.to < from })
}
