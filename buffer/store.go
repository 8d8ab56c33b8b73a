package buffer

import (
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"sluice/internal/pagetree"
)

// The store is state keys and queues. Its log is the truth, and holds every value. Its
// index only says where in the log each live value is, and can always be built again by
// reading the log from the start. That is what happens when the index is missing, out of
// date, damaged, or under another key.
//
//   - The index (index.go) is a B+tree in a file, behind a cache. The newest items of each
//     queue wait in memory before they enter it, since most are removed again at once.
//   - The committer applies each commit to the index once that is synced.
//   - Now and then the index is saved (snapshot.go), with the place in the log that it has
//     reached, so that a start replays only what follows. No commit waits for that sync.
//   - Compaction (compact.go) copies what is live in the oldest segment to the end of the
//     log, a slice with each commit, and then the segment is deleted.
type store struct {
	folder folder
	damage *damageLog
	log    *slog.Logger
	limits indexLimits
	run    uint64 // stands in for that of a segment whose header is lost

	// These can be read with no lock. Only a holder of mu sets them.
	liveBytes   atomic.Int64 // what would be on disk with no garbage
	liveCost    atomic.Int64 // how much of that is frames in the log
	oldestEmpty atomic.Bool  // the oldest segment is known to have none of them
	indexBytes  atomic.Int64 // the size of the index's file
	stalled     atomic.Bool  // the index cannot be written, and grows in memory

	values valueFiles
	saver  sync.WaitGroup

	mu       sync.Mutex // guards the rest
	index    *index
	segments []*storeSegment
	next     uint64 // the sequence number after the last that was applied
	saving   snapshotState
	closed   bool
	failure  error // of reading the log, so that there is no index
	watchers map[string][]*func()
	pushed   map[string]struct{} // watched queues that the commit in hand pushed to
	op       op                  // scratch
}

// A storeSegment is a segment as the store sees it. Its size is how much has been applied.
type storeSegment struct {
	segment *segment

	// If all of it was applied in this run, at most refs entries of the index are in it.
	refs    int
	counted bool

	opened valueFile
}

func (s *storeSegment) empty() bool { return s.counted && s.refs <= 0 }

func (b *Buffer) newStore() *store {
	return &store{
		folder: b.folder, damage: b.damage, log: b.opts.Log, run: b.run,
		watchers: map[string][]*func(){}, pushed: map[string]struct{}{},
	}
}

// add follows the start of a segment of the store's log.
func (s *store) add(seg *segment) {
	own := *seg
	own.file = nil
	s.mu.Lock()
	defer s.mu.Unlock()
	s.segments = append(s.segments, &storeSegment{segment: &own, counted: true})
}

// forgetOldest comes before the deletion of the oldest segment.
func (s *store) forgetOldest() {
	s.values.inUse.Lock()
	defer s.values.inUse.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.values.close(s.segments[0])
	s.segments[0] = nil
	s.segments = s.segments[1:]
	s.measure()
}

// segment returns the segment that a commit made, or nil if that is gone.
func (s *store) segment(commit uint64) *storeSegment {
	low, high := 0, len(s.segments)-1
	if high >= 0 && s.segments[high].segment.commit == commit {
		return s.segments[high]
	}
	for low < high {
		if middle := (low + high) / 2; s.segments[middle].segment.commit < commit {
			low = middle + 1
		} else {
			high = middle
		}
	}
	if high < 0 || s.segments[low].segment.commit != commit {
		return nil
	}
	return s.segments[low]
}

// load opens the index and brings it up to date. It returns the log's next sequence number.
func (s *store) load(segments []*segment, limits indexLimits) (next uint64, err error) {
	for _, seg := range segments {
		s.add(seg)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.limits = limits
	at, found := s.openSnapshot()
	if !found || s.replay(at) != nil {
		err = s.rebuild()
	}
	s.measure()
	return s.next, err
}

// rebuild makes a new index from the whole log.
func (s *store) rebuild() error {
	if s.index != nil {
		s.index.file.close()
	}
	// If the files stay, the checksums of a later start find that they do not agree.
	_ = s.folder.fs.Remove(s.folder.path(snapshotName))
	_ = s.folder.fs.Remove(s.folder.path(indexName))
	file, err := s.folder.newIndexFile(randomBytes(seedSize))
	if err != nil {
		return err
	}
	s.index = &index{file: file, tree: pagetree.New(file.options(s.limits.cache)), limit: s.limits.recent}
	s.saving.work = 0
	return s.replay(place{})
}

// replay applies the log from a place on. The zero place is its start.
func (s *store) replay(from place) (err error) {
	var segments []*segment
	for _, seg := range s.segments {
		seg.refs, seg.counted = 0, seg.segment.commit > from.Segment
		if seg.segment.commit >= from.Segment {
			segments = append(segments, seg.segment)
		}
	}
	s.next, err = s.folder.walk(storeLog, segments, from, s.next,
		func(*segmentReader) error { return s.index.err },
		func(r *segmentReader, f frame) {
			if !s.apply(s.segment(r.segment.commit), f) {
				s.damage.report(r.damage(storeLog, f.offset, f.end, f.seq, f.seq+1))
			}
		},
		s.damage.report)
	if err != nil {
		return err
	}
	return s.index.err
}

// mend builds the index again if it has failed, and reports whether it had.
func (s *store) mend() bool {
	cause := s.index.err
	if cause == nil || s.failure != nil {
		return false
	}
	if s.closed {
		s.failure = ErrClosed
		return false
	}
	s.log.Warn("the buffer's index cannot be read, and is built again from the log; no message is lost by this", "error", cause)
	if err := s.rebuild(); err != nil {
		s.failure = fmt.Errorf("cannot build the index of state and queues: %w", err)
	}
	s.measure()
	return true
}

// view calls read with the index, and again if that had to be built anew.
func (s *store) view(read func(*index)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for attempt := 0; s.failure == nil; attempt++ {
		read(s.index)
		if attempt > 0 && s.index.err != nil {
			s.failure = fmt.Errorf("the disk does not keep the index of state and queues: %w", s.index.err)
		}
		if !s.mend() {
			break
		}
	}
	return s.failure
}

// applyCommit indexes frames that were just synced at the end of the log, and returns
// the watchers to call.
func (s *store) applyCommit(frames []byte) (watchers []func(), err error) {
	if len(frames) == 0 {
		return nil, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	last := s.segments[len(s.segments)-1]
	for overhead := frameHead + last.segment.cipher.overhead(); len(frames) > 0; s.next++ {
		f := frame{seq: s.next, offset: last.segment.size}
		f.body, frames = cutFrame(frames)
		f.end = f.offset + overhead + int64(len(f.body))
		last.segment.size = f.end
		s.apply(last, f)
	}
	s.mend()
	s.measure()
	for name := range s.pushed {
		for _, f := range s.watchers[name] {
			watchers = append(watchers, *f)
		}
	}
	clear(s.pushed)
	return watchers, s.failure
}

// apply indexes one op. One that makes no sense changes nothing and is not ok.
func (s *store) apply(seg *storeSegment, f frame) (ok bool) {
	o, x := &s.op, s.index
	if !o.decode(f.body) || o.kind == opPush && o.number >= f.seq {
		return false
	}
	before := x.work()
	data := blob{
		segment: seg.segment.commit, offset: uint32(f.end) - uint32(len(o.data)), size: uint32(len(o.data)),
		check: checksum(o.data), cost: uint32(f.end - f.offset),
	}
	switch o.kind {
	case opPut:
		seg.refs++
		s.unref(x.put(o.name, data))
	case opDelete:
		s.unref(x.delete(o.name))
	case opDeletePrefix:
		x.deletePrefix(o.name)
	case opPush:
		s.applyPush(o, f.seq, data)
		seg.refs += len(o.queues)
	case opRemove:
		s.unref(x.remove(o.name, o.number))
	case opDrop:
		x.drop(o.name)
	}
	s.saving.work += 1 + int64(len(o.queues)) + (f.end-f.offset)/bytesPerWork + x.work() - before
	return true
}

// applyPush charges the frame to its queues in equal parts. When some have let go, the
// others pin more than they are charged for, until compaction copies the item for them.
func (s *store) applyPush(o *op, seq uint64, data blob) {
	cost, n := data.cost, uint32(len(o.queues))
	for i, name := range o.queues {
		data.cost = (cost + uint32(i)) / n
		if o.number != 0 {
			data.run = o.run
			s.unref(s.index.move(name, o.number, data))
			continue
		}
		s.index.push(name, seq, data)
		if _, seen := s.pushed[name]; !seen && len(s.watchers[name]) > 0 {
			s.pushed[name] = struct{}{} // the name is borrowed until the commit has been applied
		}
	}
	s.index.trim()
}

func (s *store) unref(old blob, found bool) {
	if !found {
		return
	}
	if seg := s.segment(old.segment); seg != nil {
		seg.refs--
	}
}

// measure publishes the figures that are read with no lock.
func (s *store) measure() {
	if s.index == nil {
		return
	}
	x := s.index
	space, cost := x.tree.Space(), x.cost()
	headers := cost / kib * storeHeaderSize / (s.limits.segment / kib)
	s.liveBytes.Store(cost + headers + space.Used + x.recent.Count*entrySize)
	s.liveCost.Store(cost)
	s.oldestEmpty.Store(len(s.segments) > 0 && s.segments[0].empty())
	s.indexBytes.Store(space.File)
	s.stalled.Store(x.tree.WriteErr() != nil)
}

// close waits for a snapshot that is being saved. Then nothing touches the folder.
func (s *store) close() {
	s.saver.Wait()
	s.values.inUse.Lock()
	defer s.values.inUse.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed, s.values.closed = true, true
	s.values.closeAll()
	if s.index != nil {
		s.index.file.close()
	}
}
