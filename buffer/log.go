package buffer

// A log is a sequence of segments. Only the committer changes it, and holds
// Buffer.mu to change the first group of fields.
type log struct {
	segments          []*segment
	next              uint64 // the sequence number that the next frame gets
	bytes             int64  // in all its segments
	grown             signal
	appended, dropped uint64

	active *segment // the last, if this run made it
	header *header  // active's
	limit  int64    // how far active is allocated
	primed int64    // how far it has been written, if only with zeros
	lull   int      // small commits to go before it is primed again
	stale  bool     // active is to be ended, although it has room
	spare  []byte   // the memory of the last commit, for the one after next
	oldest struct { // when the segment after the oldest was made
		*segment
		ended int64
	}
}

// at returns the i'th segment and its size, or nil if there is none.
func (l *log) at(i int) (*segment, int64) {
	if i < 0 || i >= len(l.segments) {
		return nil, 0
	}
	return l.segments[i], l.segments[i].size
}

// The first write to an allocated block changes the file's metadata, which then has
// to be synced too. For a small commit that is half of the time and most of the
// wear, so zeros go ahead of it, for many commits at once. A large one would gain
// less than it costs to write its bytes twice, and so would a small one among large.
const (
	smallCommit = 16 * kib
	primeAhead  = 256 * kib
	primeLull   = 16
)

// prime follows the writing of size bytes to the active segment.
func (l *log) prime(size int64) error {
	end := (l.active.size + size + blockSize - 1) / blockSize * blockSize
	l.lull = max(l.lull-1, 0)
	if size > smallCommit {
		l.lull = primeLull
	}
	if l.lull > 0 || end <= l.primed || end >= l.limit {
		return nil
	}
	l.primed = min(end+primeAhead, l.limit)
	return l.active.file.Zero(end, l.primed)
}
