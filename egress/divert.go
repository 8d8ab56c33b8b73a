package egress

import (
	"context"
	"errors"
	"slices"
	"strings"

	"sluice/buffer"
	"sluice/internal/message"
	"sluice/internal/story"
)

// A cursor cannot have holes, so an item that cannot be sent is diverted before anything after
// it is sent: parked if its topic is missing, made a dead letter if it will never be taken. The
// lane's cursor passes it only later, once its neighbours are confirmed. Until then its mark is
// kept, in the same commit, so that a crash does not divert it twice (marks.go). The receiver is
// told of the gap that it leaves (gaps.go).

func (ln *lane) gapsKey() string { return stored(ln.loop.opts.Name, "gaps/"+ln.id.String()) }

// loadGaps reads this sender's gaps, and finds those of the receiver's that it did not make.
// The last item of one that it made is behind the cursor, or among the diverted marks.
func (d *delivery) loadGaps() error {
	if !d.terms.KeepsCursor {
		return nil
	}
	value, _, err := d.buffer.Get(d.lane.gapsKey())
	d.gaps = &gaps{list: parseGaps(value)}
	d.gaps.index()
	d.unknown = slices.DeleteFunc(gapsOf(d.terms.Cursor), func(g gap) bool {
		return d.lane.diverted[message.Mark{Run: g.run, Place: g.to}]
	})
	return err
}

func (d *delivery) stageGaps(batch *buffer.Batch) {
	if d.gaps == nil || !d.gaps.changed {
		return
	}
	var value []byte
	for _, g := range d.gaps.list {
		value = g.append(value)
	}
	batch.Put(d.lane.gapsKey(), value)
	d.gaps.changed = false
}

// missed reports whether the receiver lacks an entry that its cursor covers, because it was
// diverted on a disk that has since been replaced by an earlier snapshot.
func (d *delivery) missed(e *entry) bool {
	if len(d.unknown) == 0 {
		return false
	}
	topic := topicSum(e.target.Topic)
	return slices.ContainsFunc(d.unknown, func(g gap) bool { return g.contains(e.Mark, topic, d.sender.routing) })
}

// sortOut returns the entries' items that are to be sent, once the rest are safe.
func (d *delivery) sortOut(ctx context.Context, entries []entry, sites *siteBatch) ([]Item, error) {
	if err := d.probe(ctx, entries); err != nil {
		return nil, err
	}
	_, probes := d.session.(Prober)
	items := d.recycler.lend(len(entries), len(entries) == len(d.pending))
	d.messages = nil // whose slab may now be lent
	var leftOut, dead, parked []*entry
	for i := range entries {
		e := &entries[i]
		switch {
		case d.lane.diverted[e.Mark]:
			sites.note(e, true, len(items))
		case e.received && !e.missed || e.elsewhere:
			sites.note(e, false, len(items))
			d.noteNoGap(e)
			if e.retry != 0 {
				d.loop.retries.note(e.retry, delivered, "")
			}
		case e.leftOut():
			leftOut = append(leftOut, e)
			sites.note(e, false, len(items))
		case e.fault != nil:
			dead = append(dead, e)
			sites.note(e, true, len(items))
			d.gaps.add(e.Mark, topicSum(e.target.Topic), d.sender.routing, "")
		case e.missed || probes && !d.available[e.Topic]:
			// One that was missed cannot go at a place that the receiver has passed. From
			// a queue it gets a new one.
			parked, d.checked = append(parked, e), d.checked && !e.missed
			sites.note(e, true, len(items))
			d.gaps.add(e.Mark, topicSum(e.target.Topic), d.sender.routing, strings.Clone(e.Topic))
		default:
			items = append(items, e.Item)
			sites.note(e, false, len(items))
			d.noteNoGap(e)
		}
	}
	if len(dead)+len(parked) > 0 {
		if err := d.divert(dead, parked); err != nil {
			return nil, err
		}
	}
	for _, e := range leftOut {
		d.countLeftOut(e)
	}
	return items, nil
}

func (d *delivery) noteNoGap(e *entry) {
	if d.gaps.anyGrowing() {
		d.gaps.interrupt(e.Mark.Run, topicSum(e.target.Topic))
	}
}

func (d *delivery) divert(dead, parked []*entry) error {
	if len(dead) > 0 && !d.buffer.ReserveRoom() {
		return stall{errors.New("there is no room for more dead letters; see `sluice dead list`, then retry or drop some")}
	}
	if len(parked) > 0 {
		if err := d.roomToPark(parked[0].Topic); err != nil {
			return stall{err}
		}
		d.lane.hold(parked[0].Mark.Place >> message.PartBits)
	}

	var batch buffer.Batch
	marks := make([]message.Mark, 0, len(dead)+len(parked))
	for _, e := range dead {
		marks = append(marks, e.Mark)
		d.deadLetter(&batch, e)
	}
	for _, e := range parked {
		marks = append(marks, e.Mark)
		d.letterOf(e).push(&batch, d.loop.opts.Name, d.lane.parkedQueue(e.Topic))
		d.loop.noteFate(e.source, e.route, story.Parked, e.Topic)
	}
	if len(parked) > 0 && d.lane.reviewed {
		batch.Put(d.lane.reviewedKey(), d.routesDigest())
	}
	d.lane.noteDiverted(&batch, marks)
	d.stageGaps(&batch)
	return write(d.buffer, &batch)
}
