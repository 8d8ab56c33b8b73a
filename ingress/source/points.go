package source

import (
	"context"
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"time"

	"sluice/ingress"
	"sluice/internal/reading"
)

// MaxPoints is the most points of one server that is subscribed to.
const MaxPoints = 100_000

// A Point is what is known of one subscribed point's readings. It is stored in the same commit
// as they are, under point/INGRESS/SOURCE, a zero byte and its ID:
//
//	12 bytes  Time, as seconds and nanoseconds
//	8 bytes   sum
//	1 byte    Failed
//	the rest  Note
type Point struct {
	ID     string
	Time   time.Time // of the last reading that the server gave, or zero
	Failed bool      // the last reading that was stored had no value
	Note   []byte    // the adapter's own; set it with Annotate

	sum           uint64 // of the value and quality that the server last gave
	name          string
	tags          []reading.Tag
	stored, dirty bool
}

const pointHeader = 21

// Points stages the readings of one server that is subscribed to. A value that the server tells
// again is stored once, and so is an outage, also across a crash. One goroutine owns it.
type Points struct {
	input    *ingress.Input
	source   string
	describe func(id string) (name string, tags []reading.Tag)
	byID     map[string]*Point
	dirty    []*Point
	scratch  []byte
}

func pointsPrefix(input *ingress.Input) string { return "point/" + input.Name + "/" }

func (ps *Points) key(id string) string { return pointsPrefix(ps.input) + ps.source + "\x00" + id }

// LoadPoints reads what is on disk. Each session needs its own, since the last one may have
// staged more than the buffer took.
func LoadPoints(ctx context.Context, input *ingress.Input, source string, describe func(id string) (string, []reading.Tag)) (*Points, error) {
	ps := &Points{input: input, source: source, describe: describe, byID: map[string]*Point{}}
	if err := input.Latest().Stored(ctx); err != nil {
		return nil, err
	}
	prefix := ps.key("")
	err := input.Scan(prefix, func(key string, data []byte) error {
		if len(data) >= pointHeader {
			p := ps.Get(key[len(prefix):])
			p.Time = time.Unix(int64(binary.BigEndian.Uint64(data)), int64(binary.BigEndian.Uint32(data[8:])))
			p.sum, p.Failed, p.Note, p.stored = binary.BigEndian.Uint64(data[12:]), data[20] != 0, slices.Clone(data[pointHeader:]), true
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("cannot read which readings are stored: %w", err)
	}
	return ps, nil
}

// Len returns how many points there are.
func (ps *Points) Len() int { return len(ps.byID) }

// ByID returns the points, for reading only.
func (ps *Points) ByID() map[string]*Point { return ps.byID }

// Get returns a point, which it adds if it is new.
func (ps *Points) Get(id string) *Point {
	p := ps.byID[id]
	if p == nil {
		p = &Point{ID: id}
		p.name, p.tags = ps.describe(id)
		ps.byID[id] = p
	}
	return p
}

func (ps *Points) sum(r *reading.Reading) uint64 {
	ps.scratch, _ = reading.AppendValue(append(ps.scratch[:0], byte(r.Quality)), r.Value)
	hash := fnv.New64a()
	_, _ = hash.Write(ps.scratch) // it never fails
	return hash.Sum64()
}

// Unchanged reports whether r has the value and quality that the server last gave for the point.
func (ps *Points) Unchanged(p *Point, r *reading.Reading) bool { return ps.sum(r) == p.sum }

// Add stages what the server gave, under the point's name and tags. A reading that is stored
// already is left out, unless it ends an outage.
func (ps *Points) Add(batch *Batch, p *Point, r reading.Reading) {
	sum := ps.sum(&r)
	if sum == p.sum && r.Time.Equal(p.Time) {
		ps.Confirm(batch, p, r)
		return
	}
	p.Time, p.sum = r.Time, sum
	ps.touch(p)
	ps.stage(batch, p, r)
}

// Confirm ends a point's outage with a value that has not changed. The reading has the time now,
// which puts it after the outage's.
func (ps *Points) Confirm(batch *Batch, p *Point, r reading.Reading) {
	if p.Failed {
		r.Time = time.Now()
		ps.stage(batch, p, r)
	}
}

// Fail stages a reading with no value, unless the point's last one had none.
func (ps *Points) Fail(batch *Batch, p *Point, quality reading.Quality, cause error) {
	ps.stage(batch, p, reading.Reading{Time: time.Now(), Quality: quality, Error: cause.Error()})
}

func (ps *Points) stage(batch *Batch, p *Point, r reading.Reading) {
	failed := hasFailed(&r)
	if failed && p.Failed {
		return
	}
	p.Failed = failed
	ps.touch(p)
	r.Source, r.Name, r.Tags = ps.source, p.name, append(slices.Clip(p.tags), r.Tags...)
	ps.scratch = addReading(batch, ps.input, &r, ps.scratch)
}

// Annotate sets a point's Note.
func (ps *Points) Annotate(p *Point, note []byte) {
	p.Note = note
	ps.touch(p)
}

func (ps *Points) touch(p *Point) {
	if !p.dirty {
		p.dirty, ps.dirty = true, append(ps.dirty, p)
	}
}

// Remove forgets a point.
func (ps *Points) Remove(batch *Batch, p *Point) {
	delete(ps.byID, p.ID)
	p.dirty = false
	if p.stored {
		batch.Delete(ps.key(p.ID))
	}
}

// Save stages the points that have changed. It must end every batch that they were given.
func (ps *Points) Save(batch *Batch) {
	for _, p := range ps.dirty {
		if !p.dirty {
			continue
		}
		data := binary.BigEndian.AppendUint64(make([]byte, 0, pointHeader+len(p.Note)), uint64(p.Time.Unix()))
		data = append(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(data, uint32(p.Time.Nanosecond())), p.sum), 0)
		if p.Failed {
			data[20] = 1
		}
		if !p.stored {
			batch.Grows()
		}
		batch.Put(ps.key(p.ID), append(data, p.Note...))
		p.stored, p.dirty = true, false
	}
	ps.dirty = ps.dirty[:0]
}

// Update stores what change stages for each point, in the order of their IDs. It is for when no
// batch is in hand, and waits for room.
func (ps *Points) Update(ctx context.Context, change func(*Batch, *Point)) error {
	batch := &Batch{Publisher: ps.input.Publisher("")}
	ids := slices.Sorted(maps.Keys(ps.byID))
	for i, id := range ids {
		change(batch, ps.byID[id])
		ps.Save(batch)
		if batch.Full() || i == len(ids)-1 {
			if _, err := batch.Submit(ctx); err != nil {
				return fmt.Errorf("storing its readings: %w", err)
			}
		}
	}
	return nil
}
