package message

import (
	"encoding/binary"
	"errors"
)

// CursorRuns is how many runs a Cursor remembers.
const CursorRuns = 64

// A Mark is a place in what one sender sends. Within a run, places only rise.
type Mark struct{ Run, Place uint64 }

// A Cursor is what a receiver holds of one sender's lane: the highest place of
// each recent run, the latest last. A sender skips only what it covers, so one
// that comes back on a blank disk or an old snapshot loses nothing new.
// A Cursor is never changed in place.
type Cursor []Mark

// Covers reports whether the receiver holds what was sent at m.
func (c Cursor) Covers(m Mark) bool {
	for i := len(c) - 1; i >= 0; i-- {
		if c[i].Run == m.Run {
			return m.Place <= c[i].Place
		}
	}
	return false
}

// With returns a cursor that also covers m.
func (c Cursor) With(m Mark) Cursor {
	next := make(Cursor, 0, len(c)+1)
	for _, held := range c {
		if held.Run == m.Run {
			m.Place = max(m.Place, held.Place)
		} else {
			next = append(next, held)
		}
	}
	next = append(next, m)
	return next[max(0, len(next)-CursorRuns):]
}

const cursorVersion = 1

// Append appends the cursor's stored form: a version byte, then each mark as
// eight little-endian bytes of run and a uvarint place.
func (c Cursor) Append(b []byte) []byte {
	b = append(b, cursorVersion)
	for _, m := range c {
		b = binary.AppendUvarint(binary.LittleEndian.AppendUint64(b, m.Run), m.Place)
	}
	return b
}

// ParseCursor reads what Append wrote.
func ParseCursor(data []byte) (Cursor, error) {
	f := Fields{Rest: data}
	if f.Uvarint() != cursorVersion {
		return nil, errors.New("the cursor is not in a format that this version of Sluice reads")
	}
	var c Cursor
	for len(f.Rest) > 0 && len(c) <= CursorRuns {
		c = append(c, Mark{f.Uint64(), f.Uvarint()})
	}
	if f.Short || len(c) > CursorRuns {
		return nil, errors.New("malformed cursor")
	}
	return c, nil
}
