package buffer

import (
	"slices"
	"time"

	"sluice/internal/message"
)

// Stats is a snapshot of a buffer, for status and metrics. Counters start at zero
// with each run.
type Stats struct {
	MaxSize    int64 // the configured or chosen limit
	Bytes      int64 // in all four logs, and the index
	StoreBytes int64 // of live state and queues
	StoreLimit int64 // what Room allows, beside what the lanes hold now
	StoreFull  bool  // someone is pushed back for want of Room
	Lanes      [message.Lanes]LaneStats
	Commits    uint64
	Syncs      SyncTimes
	DiskFull   bool     // the file system has no room, whatever MaxSize allows
	Failure    error    // the write or sync that stopped the buffer
	Damaged    uint64   // records lost to damage
	Damage     []Damage // the latest
}

// LaneStats is a snapshot of one lane.
type LaneStats struct {
	Bytes    int64
	Limit    int64 // it pushes back, or drops, when all lanes together reach this
	Full     bool  // it is pushing back
	Appended uint64
	Dropped  uint64 // by when_full, once for each consumer that had not had the message
}

// Stats returns a snapshot.
func (b *Buffer) Stats() Stats {
	s := Stats{MaxSize: b.budget.total, StoreBytes: b.store.liveBytes.Load(), StoreLimit: b.QueueSpace()}
	s.Damage, s.Damaged = b.damage.snapshot()
	b.mu.Lock()
	defer b.mu.Unlock()
	s.Commits, s.DiskFull, s.Failure, s.Bytes = b.open.ordinal, b.diskFull.Load(), b.failure, b.laneFiles()+b.storeOnDisk()
	s.Syncs, s.StoreFull = b.syncs, b.pushesStateBack()
	for lane := range message.Lanes {
		l := b.logs[lane]
		s.Lanes[lane] = LaneStats{
			Bytes: l.bytes, Limit: b.laneLimit(lane), Full: b.full(lane, false) || b.tooTight[lane],
			Appended: l.appended, Dropped: l.dropped,
		}
	}
	return s
}

// SyncBounds are the upper bounds of the buckets of a SyncTimes, from NVMe to a failing card.
var SyncBounds = [...]time.Duration{
	250 * time.Microsecond, 500 * time.Microsecond, time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond,
	10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond, 100 * time.Millisecond, 250 * time.Millisecond,
	time.Second, 5 * time.Second,
}

// SyncTimes is a histogram of how long commits took to write and sync.
type SyncTimes struct {
	Counts [len(SyncBounds) + 1]uint64 // the last is for all that took longer
	Sum    time.Duration
}

func (s *SyncTimes) add(took time.Duration) {
	bucket, _ := slices.BinarySearch(SyncBounds[:], took)
	s.Counts[bucket]++
	s.Sum += took
}
