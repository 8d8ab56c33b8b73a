package buffer

import (
	"errors"
	"os"
	"time"
)

// Compaction frees the store's log from its oldest end. It reads that segment, asks the
// index which values are still live, and writes those again at the start of the next
// commit. Then the segment is deleted: since it is the oldest, the deletions in it have
// nothing left to delete.
//
// It runs while the garbage is more than what is live, or more than half of the spare
// room. One pass over the log frees all the garbage that there was, so a byte that stays
// is copied once for about each byte that goes, and up to ten times when state is all but
// full. Each commit carries one slice of the pass, so none waits long.
type compaction struct {
	segment *storeSegment
	reader  *segmentReader
	next    uint64 // the sequence number that reader should find
	damaged bool   // it has missed a frame, whose values only the index can name
	swept   []byte // the index's key that the search for those has reached
	op      op     // scratch

	failed bool // and is not tried again before the next housekeeping
}

const (
	leastSlice = 1 * mib
	slicePace  = 4        // bytes read for each that the commit brings, to keep ahead of it
	sliceRate  = 32 * mib // a second, so that spacing the syncs does not slow it
)

// wantsCompaction reports whether the store's log has too much garbage, or is in many
// small segments, as after many restarts, or keeps an old key in use.
func (c *committer) wantsCompaction() bool {
	l, segment := c.logs[storeLog], c.budget.segment[storeLog]
	if len(l.segments) < 2 || c.compaction.failed {
		return false
	}
	live := c.store.liveCost.Load()
	garbage := l.bytes - int64(len(l.segments))*storeHeaderSize - live
	allowed := max(live/16, min(live, c.spareRoom()/2)) + 2*segment
	// On a full disk new segments are small, so copying would not make them fewer.
	scattered := int64(len(l.segments)) > 2*(live+allowed)/segment+8 && !c.diskFull.Load()
	return garbage > allowed || scattered || l.segments[0].commit <= c.lastRetired
}

// canCompact reports whether compact has anything to do. A segment with nothing live in
// it goes at once, since that costs no copy.
func (c *committer) canCompact() bool {
	return len(c.logs[storeLog].segments) > 1 && c.store.oldestEmpty.Load() || c.wantsCompaction()
}

// compact does the next slice, if compaction is wanted. It returns frames that copy what
// is live, and how many of the oldest segments are needless once those are synced.
func (c *committer) compact(pending int64) (emptied int, copies []byte) {
	if !c.wantsCompaction() {
		if c.canCompact() {
			c.compaction.close()
			return 1, nil
		}
		return 0, nil
	}
	segment, segments := c.budget.segment[storeLog], c.logs[storeLog].segments
	slice := max(min(leastSlice, segment), slicePace*pending, int64(c.opts.Config.SyncInterval/time.Millisecond)*sliceRate/1000)
	for emptied < len(segments)-1 && slice > 0 && int64(len(copies)) < segment {
		read, done, err := c.compaction.advance(c.store, segments[emptied].commit, slice, segment, &copies)
		if err != nil {
			c.opts.Log.Warn("cannot compact the buffer's store; check the disk", "error", err)
			c.compaction.close()
			c.compaction.failed = true
			break
		}
		if !done {
			break
		}
		// Deleting a file takes a sync, however little of it had to be read.
		emptied, slice = emptied+1, slice-max(read, min(leastSlice, segment))
	}
	return emptied, copies
}

func (p *compaction) close() {
	if p.reader != nil {
		_ = p.reader.Close()
	}
	*p = compaction{failed: p.failed}
}

// advance goes on through a segment until it has read a slice, or the copies have come
// to their limit, or it is done.
func (p *compaction) advance(s *store, commit uint64, slice, limit int64, copies *[]byte) (read int64, done bool, err error) {
	s.mu.Lock()
	seg := s.segment(commit)
	empty := seg.empty()
	s.mu.Unlock()
	if empty {
		p.close()
		return 0, true, nil
	}
	if p.segment != seg {
		if err := p.open(s, seg); err != nil {
			return 0, false, err
		}
	}
	if p.reader == nil {
		done, err = p.sweep(s, limit, copies)
		return slice, done, err
	}
	for start := p.reader.offset; read < slice && int64(len(*copies)) < limit; read = p.reader.offset - start {
		f, ok, err := p.reader.next()
		if err != nil {
			return read, false, err
		}
		if !ok {
			return read, p.finish(s), nil
		}
		if f.seq != p.next || f.body == nil {
			p.damaged = true
		}
		p.next = f.seq + 1
		if err := p.copyLive(s, f, copies); err != nil {
			return read, false, err
		}
	}
	return read, false, nil
}

func (p *compaction) open(s *store, seg *storeSegment) error {
	p.close()
	reader, err := s.folder.read(seg.segment, seg.segment.size)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	*p = compaction{segment: seg, reader: reader, next: seg.segment.first}
	return nil
}

// finish follows the segment's last frame. It is done unless a frame was missed.
func (p *compaction) finish(s *store) (done bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	following := 0
	for s.segments[following].segment.commit <= p.segment.segment.commit {
		following++
	}
	if !p.damaged && p.next == s.segments[following].segment.first {
		p.close()
		return true
	}
	// The sweep begins with the next commit, when the index has the copies made so far.
	_ = p.reader.Close()
	p.reader = nil
	return false
}

// copyLive appends a copy of a frame's op, for the keys and queues that still have its data.
func (p *compaction) copyLive(s *store, f frame, copies *[]byte) error {
	o := &p.op
	if !o.decode(f.body) || o.kind != opPut && o.kind != opPush {
		return nil
	}
	here := func(b blob, found bool) bool {
		return found && b.segment == p.segment.segment.commit && b.offset+b.size == uint32(f.end)
	}
	if o.kind == opPut {
		var live bool
		err := s.view(func(x *index) { live = here(x.get(o.name)) })
		if live && err == nil {
			*copies = o.append(*copies)
		}
		return err
	}
	if o.number == 0 {
		o.run, o.number = s.run, f.seq
		if h := p.reader.header; h != nil {
			o.run = h.Run
		}
	}
	all := o.queues
	o.queues = o.queues[:0]
	for _, queue := range all {
		var live bool
		if err := s.view(func(x *index) { live = here(x.item(queue, o.number)) }); err != nil {
			return err
		}
		if live {
			o.queues = append(o.queues, queue)
		}
	}
	if len(o.queues) > 0 {
		*copies = o.append(*copies)
	}
	return nil
}

// sweep searches a part of the index for what is left in a damaged segment. It copies the
// values that are sound, and deletes the others.
func (p *compaction) sweep(s *store, limit int64, copies *[]byte) (done bool, err error) {
	const part = 16384
	s.beginReading()
	defer s.endReading()
	var left []found
	var reached []byte
	err = s.view(func(x *index) {
		x.spillDownTo(0)
		left, reached = nil, nil
		visited, bytes := 0, int64(0)
		x.ascend("", p.swept, func(key []byte, b blob) bool {
			if visited == part || bytes >= limit {
				reached = append(reached, key...)
				return false
			}
			if b.segment == p.segment.segment.commit {
				left, bytes = append(left, s.locate(string(key), entry{blob: b})), bytes+int64(b.size)
			}
			visited++
			return true
		})
	})
	if err != nil {
		return false, err
	}
	for _, f := range left {
		item, sound, err := s.read(f)
		if err != nil {
			return false, err
		}
		*copies = salvage([]byte(f.key), item, sound).append(*copies)
	}
	p.swept = reached
	if reached == nil {
		p.close()
	}
	return reached == nil, nil
}

// salvage returns the op that writes an entry of the index again, or else deletes it.
func salvage(key []byte, item Item, sound bool) op {
	if key[0] == stateSpace {
		if sound {
			return op{kind: opPut, name: string(key[1:]), data: item.Data}
		}
		return op{kind: opDelete, name: string(key[1:])}
	}
	queue, number := parseItemKey(key)
	if sound {
		return op{kind: opPush, run: item.Run, number: number, queues: []string{queue}, data: item.Data}
	}
	return op{kind: opRemove, name: queue, number: number}
}
