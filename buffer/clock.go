package buffer

import (
	"sync/atomic"
	"time"
)

// maxDowntime is the longest stop that the wall clock is believed about.
const maxDowntime = 180 * 24 * time.Hour

// A wall clock that reads before earliestDate has lost the date, since this code is younger.
var earliestDate = time.Date(2025, 1, 1, 0, 0, 0, 0, time.UTC).UnixNano()

// A clock measures ages. It runs at the monotonic clock's rate and goes on from
// where the last run left it, so a wall clock that steps, or starts in 1970,
// expires nothing.
type clock struct {
	wall    func() time.Time
	started time.Time
	base    int64
	toDate  *atomic.Int64 // added to a steady time, gives the date as it was last known
}

type clockReading struct{ steady, wall, date int64 }

func newClock(wall func() time.Time, last clockReading, known bool) clock {
	c := clock{wall: wall, started: time.Now(), base: wall().UnixNano(), toDate: new(atomic.Int64)}
	c.toDate.Store(last.date - last.steady)
	if known {
		downtime := time.Duration(c.base - last.wall)
		c.base = last.steady
		if downtime > 0 && downtime < maxDowntime {
			c.base += int64(downtime)
		}
	}
	return c
}

func (c clock) now() int64 { return c.base + int64(time.Since(c.started)) }

func (c clock) read() clockReading {
	r := clockReading{steady: c.now(), wall: c.wall().UnixNano()}
	if r.wall >= earliestDate {
		c.toDate.Store(r.wall - r.steady)
		r.date = r.wall
		return r
	}
	r.date = r.steady + c.toDate.Load()
	if r.date < earliestDate {
		r.date = r.wall
	}
	return r
}

// worthSaving reports whether an hour has gone by, or the wall clock has stepped.
func (r clockReading) worthSaving(last clockReading) bool {
	elapsed := time.Duration(r.steady - last.steady)
	return elapsed > time.Hour || (time.Duration(r.wall-last.wall)-elapsed).Abs() > time.Minute
}

// Now reads the steady clock, in nanoseconds. It equals Unix time until the wall
// clock is first stepped, and is good only for measuring ages in this buffer.
func (b *Buffer) Now() int64 { return b.clock.now() }

// Wall reads the wall clock.
func (b *Buffer) Wall() time.Time { return b.opts.Wall() }

// Date reads the wall clock, unless that has lost the date, as one with no battery
// does at each boot. Then it goes on from the last date that the buffer saved.
func (b *Buffer) Date() time.Time { return time.Unix(0, b.clock.read().date) }
