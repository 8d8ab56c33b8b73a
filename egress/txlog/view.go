// Package txlog reads and swaps keyed values in one partition of a transactional log,
// such as Kafka's. It is how hubs that never talk to each other share a site's cursor.
//
// A View reads the log raw: open and aborted transactions too, and the markers that end
// them. So an open transaction holds up nobody who does not need its keys, and a writer
// can see who is ahead of it. Commit builds compare-and-swap on that.
//
// It asks of the log what Kafka gives: every reader sees the same order; a producer has
// one transaction at a time, whose marker follows its records; and compaction keeps the
// last committed record of each key, and a marker for some minutes longer than its records.
package txlog

import (
	"context"
	"errors"
	"time"
)

// A Kind is what a record does.
type Kind uint8

// A Plain record counts at once. A Transactional one counts if its producer's next
// marker is a Commit, and not if it is an Abort.
const (
	Plain Kind = iota
	Transactional
	Commit
	Abort
)

// A Record is one place in the log.
type Record struct {
	Offset   int64
	Producer int64
	Kind     Kind
	Key      string
	Value    []byte // nil deletes the key
	Writer   string // the name that its producer can be fenced by
}

// A Log is one partition, as one connection reaches it.
type Log interface {
	// Bounds returns the first offset, and the one after the last, open transactions included.
	Bounds(ctx context.Context) (start, end int64, err error)

	// Read returns records from an offset on, and the offset to read next. It may leave out
	// those whose keys the View does not need, but no marker.
	Read(ctx context.Context, from int64) (records []Record, next int64, err error)
}

const (
	// firstStep is how many offsets the first step back covers. Each covers four times the last.
	firstStep = 256

	// shelfLife is how long a View is good without reading on. After longer, compaction may
	// have taken a marker or a deletion that it has not seen.
	shelfLife = 5 * time.Minute
)

// A View knows the values that were committed in a stretch at the end of a log. It grows
// forwards to stay current, and backwards only as far as a key that is asked for. What it
// has read outlasts any error, so a slow line costs time and never stops it.
//
// The zero View is ready. One goroutine at a time may use it, and all its Commits must be one writer's.
type View struct {
	known   *stretch // nil until the first Sync
	earlier *stretch // the step back that is being read, if any
	start   int64    // of the log
	step    int64
	synced  time.Time // when known last reached the end of the log
	// markerDue is where known ended at the last Commit, whose marker is there or later.
	markerDue int64
}

// A stretch is the records from one offset up to another, digested.
type stretch struct {
	from, to  int64
	committed map[string]Record  // the latest of each key
	open      map[int64][]Record // by producer: those with no marker yet
	first     map[int64]Kind     // by producer: its first marker, which ends what came before from
}

func newStretch(from int64) *stretch {
	return &stretch{from: from, to: from, committed: map[string]Record{}, open: map[int64][]Record{}, first: map[int64]Kind{}}
}

func (s *stretch) add(r Record) {
	switch r.Kind {
	case Plain:
		s.keep(r)
	case Transactional:
		s.open[r.Producer] = append(s.open[r.Producer], r)
	case Commit, Abort:
		if _, seen := s.first[r.Producer]; !seen {
			s.first[r.Producer] = r.Kind
		}
		s.end(r.Producer, r.Kind)
	}
}

func (s *stretch) keep(r Record) {
	if latest, found := s.committed[r.Key]; !found || latest.Offset < r.Offset {
		s.committed[r.Key] = r
	}
}

func (s *stretch) end(producer int64, how Kind) {
	if how == Commit {
		for _, r := range s.open[producer] {
			s.keep(r)
		}
	}
	delete(s.open, producer)
}

// readUpTo extends the stretch to an offset, and no further.
func (s *stretch) readUpTo(ctx context.Context, log Log, end int64) error {
	for s.to < end {
		records, next, err := log.Read(ctx, s.to)
		if err != nil {
			return err
		}
		for _, r := range records {
			if r.Offset < end {
				s.add(r)
			}
		}
		s.to = min(next, end)
	}
	return nil
}

// prepend joins on the stretch that ends where this one begins.
func (s *stretch) prepend(earlier *stretch) {
	for producer, records := range earlier.open {
		if how, ended := s.first[producer]; ended {
			earlier.end(producer, how)
		} else {
			s.open[producer] = append(records, s.open[producer]...)
		}
	}
	for _, r := range earlier.committed {
		s.keep(r)
	}
	for producer, how := range earlier.first {
		s.first[producer] = how
	}
	s.from = earlier.from
}

// Age returns how long ago the View was last current.
func (v *View) Age() time.Duration { return time.Since(v.synced) }

// Used reports whether the View has ever been synced.
func (v *View) Used() bool { return v.known != nil }

// Trimmed reports whether the log has lost its beginning. Compaction alone never does that.
func (v *View) Trimmed() bool { return v.start > 0 }

// Sync reads on to the end of the log.
func (v *View) Sync(ctx context.Context, log Log) error {
	start, end, err := log.Bounds(ctx)
	if err != nil {
		return err
	}
	if v.known == nil || v.Age() > shelfLife || v.known.to < start || v.known.to > end {
		*v = View{known: newStretch(end), step: firstStep, synced: time.Now()}
	}
	v.start = start
	return v.readOn(ctx, log, end)
}

func (v *View) readOn(ctx context.Context, log Log, end int64) error {
	if v.Age() > shelfLife {
		return errors.New("the log was last read too long ago, and must be read anew")
	}
	if err := v.known.readUpTo(ctx, log, end); err != nil {
		return err
	}
	v.synced = time.Now()
	return nil
}

// Known returns what Get would, if the View has read that record already.
func (v *View) Known(key string) (Record, bool) {
	r, found := v.known.committed[key]
	return r, found
}

// Get returns a key's last committed record as of the last Sync or Commit, and whether it
// has one. To learn that it has none takes the whole log, once for each View.
func (v *View) Get(ctx context.Context, log Log, key string) (Record, bool, error) {
	for {
		r, found := v.Known(key)
		if found || v.known.from <= v.start {
			return r, found, nil
		}
		if v.earlier == nil || v.earlier.to < v.start {
			v.earlier, v.step = newStretch(max(v.start, v.known.from-v.step)), v.step*4
		}
		if err := v.earlier.readUpTo(ctx, log, v.known.from); err != nil {
			return Record{}, false, err
		}
		v.known.prepend(v.earlier)
		v.earlier = nil
	}
}

// Open returns a record that is not yet committed or aborted, if any meets the condition.
func (v *View) Open(wanted func(Record) bool) (Record, bool) {
	for _, records := range v.known.open {
		for _, r := range records {
			if wanted(r) {
				return r, true
			}
		}
	}
	return Record{}, false
}
