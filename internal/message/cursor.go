package message

import (
	"encoding/binary"
	"errors"
	"slices"
)

// CursorRuns is how many runs a Cursor remembers.
const CursorRuns = 64

// PartBits is the low bits of a place in a lane, which count the copies of a record. The rest is its sequence number.
const PartBits = 14

// A Mark is a place in what one sender sends. Within a run, places only rise.
type Mark struct{ Run, Place uint64 }

// A Cursor is what a receiver holds of one sender's lane: the highest place of
// each recent run, the latest last. A sender skips only what it covers, so one
// that comes back on a blank disk or an old snapshot loses nothing new.
// A Cursor is never changed in place.
type Cursor []Reach

// A Reach is how far a receiver has one run.
type Reach struct {
	Run, Place uint64

	// Gaps is the sender's note, in ASCII, of what it left out before Place. Nobody else reads it.
	Gaps string `json:",omitempty"`
}

// Mark returns the last place that r covers.
func (r Reach) Mark() Mark { return Mark{r.Run, r.Place} }

// Covers reports whether the receiver holds what was sent at m.
func (c Cursor) Covers(m Mark) bool {
	for i := len(c) - 1; i >= 0; i-- {
		if c[i].Run == m.Run {
			return m.Place <= c[i].Place
		}
	}
	return false
}

// Place returns how far the cursor has got in a run, or zero.
func (c Cursor) Place(run uint64) uint64 {
	for _, r := range c {
		if r.Run == run {
			return r.Place
		}
	}
	return 0
}

// With returns a cursor that also covers m.
func (c Cursor) With(m Mark) Cursor {
	next := make(Cursor, 0, len(c)+1)
	last := Reach{Run: m.Run, Place: m.Place}
	for _, r := range c {
		if r.Run == m.Run {
			last.Place, last.Gaps = max(m.Place, r.Place), r.Gaps
		} else {
			next = append(next, r)
		}
	}
	next = append(next, last)
	return next[max(0, len(next)-CursorRuns):]
}

// UpTo returns a cursor that covers m's run no further than m, for a receiver that
// stores a batch in several steps.
func (c Cursor) UpTo(m Mark) Cursor {
	part := slices.Clone(c)
	for i := range part {
		if part[i].Run == m.Run {
			part[i].Place = min(part[i].Place, m.Place)
		}
	}
	return part
}

// The versions of a cursor's stored form.
const plainCursor, cursorWithGaps = 1, 2

// Append appends the cursor's stored form: a version byte, then for each run eight
// little-endian bytes, a uvarint place and, if any run has gaps, its own.
func (c Cursor) Append(b []byte) []byte {
	version := byte(plainCursor)
	if slices.ContainsFunc(c, func(r Reach) bool { return r.Gaps != "" }) {
		version = cursorWithGaps
	}
	b = append(b, version)
	for _, r := range c {
		b = binary.AppendUvarint(binary.LittleEndian.AppendUint64(b, r.Run), r.Place)
		if version == cursorWithGaps {
			b = AppendField(b, r.Gaps)
		}
	}
	return b
}

// ParseCursor reads what Append wrote. The cursor shares no memory with data.
func ParseCursor(data []byte) (Cursor, error) {
	f := Fields{Rest: data}
	version := f.Uvarint()
	if version != plainCursor && version != cursorWithGaps {
		return nil, errors.New("the cursor is not in a format that this version of Sluice reads")
	}
	var c Cursor
	for len(f.Rest) > 0 && len(c) <= CursorRuns {
		r := Reach{Run: f.Uint64(), Place: f.Uvarint()}
		if version == cursorWithGaps {
			r.Gaps = string(f.Bytes())
		}
		c = append(c, r)
	}
	if f.Short || len(c) > CursorRuns {
		return nil, errors.New("malformed cursor")
	}
	return c, nil
}
