package buffer

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"

	"sluice/internal/message"
)

// A tail is how a log's last segment ends.
type tail struct {
	segment *segment
	commit  uint64 // the latest that has a frame here; zero if none has
	logs    byte   // that this commit touched
	whole   bool   // all of this commit's frames for this log are here and sound
	start   int64  // where they begin
	end     int64  // of the frames to keep
	dirty   int64  // where the last bytes that are not zeros end
}

func (f folder) readTail(s *segment) (t tail, err error) {
	r, err := f.read(s, s.size)
	if err != nil {
		return t, err
	}
	defer r.Close()
	t = tail{segment: s, start: r.offset, end: r.offset}
	for unbroken := false; ; {
		frame, ok, err := r.next()
		if err != nil || !ok {
			// In a file that is used again, only a sound head shows that a write had begun.
			t.dirty = t.end
			if r.header == nil || r.garbage > r.header.Stale {
				t.dirty = max(t.end, r.garbage)
			}
			return t, err
		}
		if frame.commit != t.commit {
			t.commit, t.logs, t.start = frame.commit, frame.flags&flagLogs, t.end
			unbroken = frame.flags&flagFirst != 0
			if unbroken {
				t.start = frame.offset
			}
		} else if frame.offset != t.end {
			unbroken = false
		}
		unbroken = unbroken && frame.body != nil
		t.whole, t.end = unbroken && frame.flags&flagLast != 0, frame.end
	}
}

// judgeTails finds the last commit, and ends each log before it unless it is whole
// in every log that it touched. Any earlier commit was synced, so damage to one
// is not a tear, and is left for readers to report. It changes nothing on disk.
func (f folder) judgeTails(logs [logCount][]*segment) (tails [logCount]tail, last uint64, err error) {
	if err := f.keys.hasAll(logs); err != nil {
		return tails, 0, err
	}
	for i, segments := range logs {
		if len(segments) > 0 {
			s := segments[len(segments)-1]
			tails[i], err = f.readTail(s)
			if err != nil {
				return tails, 0, err
			}
			last = max(last, s.commit, tails[i].commit)
		}
	}
	var touched, whole byte
	for i, t := range tails {
		if t.commit == last {
			touched |= t.logs
			if t.whole {
				whole |= 1 << i
			}
		}
	}
	for i := range tails {
		if t := &tails[i]; t.commit != last {
			t.start = t.end
		} else if whole != touched {
			t.end = t.start
		}
	}
	return tails, last, nil
}

// repair makes the disk agree with a judged tail. It can be cut short and run again.
func (b *Buffer) repair(t tail) error {
	s := t.segment
	if t.dirty > t.end {
		b.opts.Log.Warn("the last write before the stop was not finished, and has been set aside",
			"file", s.path, "offset", t.end, "bytes", t.dirty-t.end, "copy", b.damage.setAside(s.path, t.end, t.dirty))
	}
	file, err := b.folder.fs.Open(s.path, os.O_RDWR)
	if err != nil {
		return err
	}
	defer file.Close()
	// The last commit may be in the page cache alone, marked clean by a sync that
	// failed. Writing it again makes the sync below mean something.
	if kept := make([]byte, t.end-t.start); len(kept) > 0 {
		if _, err := file.ReadAt(kept, t.start); err != nil {
			return err
		}
		if _, err := file.WriteAt(kept, t.start); err != nil {
			return err
		}
	}
	if err := file.Truncate(t.end); err != nil {
		return err
	}
	s.size = t.end
	return file.Sync()
}

// recover repairs the logs and loads what they say. It reads the last segment of
// each lane, and the store from its index's snapshot on. It returns the last commit's number.
func (b *Buffer) recover() (uint64, error) {
	logs, err := b.folder.segments()
	if err != nil {
		return 0, err
	}
	tails, last, err := b.folder.judgeTails(logs)
	if err != nil {
		return 0, err
	}
	if err := b.folder.fs.SyncDir(b.folder.dir); err != nil {
		return 0, err
	}
	if err := b.folder.removeSpares(); err != nil {
		return 0, err
	}
	for i, segments := range logs {
		l := &log{segments: segments, next: 1}
		b.logs[i] = l
		if len(segments) > 0 {
			// A log's last segment is never deleted, so an idle one would keep its key for ever.
			l.stale = b.folder.keys.retired(segments[len(segments)-1])
			if err := b.repair(tails[i]); err != nil {
				return 0, err
			}
		}
		for _, s := range segments {
			l.bytes += s.size
		}
	}
	if err := b.loadStore(); err != nil {
		return 0, err
	}
	ends, err := b.loadCheckpoint()
	if err != nil {
		return 0, err
	}
	for lane := range message.Lanes {
		if err := b.loadLane(lane, ends[lane]); err != nil {
			return 0, err
		}
	}
	b.forgetSpentAddresses()
	b.id = cmp.Or(b.id, fmt.Sprintf("%08x", rand.Uint32()))
	return last, nil
}

// walk visits the sound frames of a log's segments, and reports what is missing
// between them and before end. It starts at from, if that is in the first of them.
// It returns the next sequence number.
func (f folder) walk(log int, segments []*segment, from place, end uint64,
	enter func(*segmentReader) error, visit func(*segmentReader, frame), report func(Damage),
) (next uint64, err error) {
	for i, s := range segments {
		r, err := f.read(s, s.size)
		if err != nil {
			return 0, err
		}
		next = s.first
		if s.commit == from.Segment {
			r.seek(from.Offset)
			next = from.Next
		}
		sound, seen := r.offset, next
		for err = enter(r); err == nil; {
			var frame frame
			var ok bool
			frame, ok, err = r.next()
			if !ok {
				break
			}
			seen = frame.seq + 1
			if frame.body != nil && (r.header != nil || log == storeLog) {
				if frame.seq > next {
					report(r.damage(log, sound, frame.offset, next, frame.seq))
				}
				visit(r, frame)
				next, sound = seen, frame.end
			}
		}
		if _ = r.Close(); err != nil {
			return 0, err
		}
		if i+1 < len(segments) {
			seen = segments[i+1].first
		} else {
			seen = max(seen, end)
		}
		if seen > next {
			report(r.damage(log, sound, s.size, next, seen))
			next = seen
		}
	}
	return max(next, end, 1), nil
}

// loadStore sets the budget too, since that sizes the index.
func (b *Buffer) loadStore() error {
	available, err := b.folder.fs.Free(b.folder.dir)
	if err != nil {
		return err
	}
	sizes, err := b.folder.fs.List(b.folder.dir)
	if err != nil {
		return err
	}
	for _, size := range sizes {
		available += size
	}
	b.budget = newBudget(b.opts, available)

	l := b.logs[storeLog]
	for i := len(l.segments) - 1; i >= 0 && b.id == ""; i-- {
		h, err := b.folder.header(l.segments[i], l.segments[i].size)
		if err != nil {
			return err
		}
		b.id = h.Buffer
	}
	l.next, err = b.store.load(l.segments, b.budget.index)
	return err
}

// loadLane restores a lane's tallies from its last sound header and what follows.
func (b *Buffer) loadLane(lane message.Lane, end uint64) (err error) {
	l := b.logs[lane]
	from := max(0, len(l.segments)-1)
	for ; from > 0; from-- {
		if h, err := b.folder.header(l.segments[from], l.segments[from].size); err != nil {
			return err
		} else if h.Run != 0 {
			break
		}
	}
	var addresses []*Address
	l.next, err = b.folder.walk(int(lane), l.segments[from:], place{}, end,
		func(r *segmentReader) error {
			if r.header == nil {
				return nil
			}
			b.id = cmp.Or(b.id, r.header.Buffer)
			for _, named := range r.header.Addresses {
				a := b.Address(named.Consumer, named.Route)
				a.last[lane] = named.Last
				a.cursors[lane].last = max(a.cursors[lane].last, named.Last)
				addresses = append(addresses, a)
			}
			for name, total := range r.header.Totals {
				b.consumer(name)[lane].total = total
			}
			return nil
		},
		func(_ *segmentReader, f frame) { tally(addresses, lane, f.seq, f.body) },
		b.damage.report)
	if err != nil {
		return err
	}

	// Segments are deleted only behind the saved cursors, so a record that a cursor
	// needs can be missing from the front only if someone has deleted its file.
	first, totals := l.next, map[string]uint64(nil)
	if len(l.segments) > 0 {
		h, err := b.folder.header(l.segments[0], l.segments[0].size)
		if err != nil {
			return err
		}
		first, totals = l.segments[0].first, h.Totals
	}
	for name, cursors := range b.cursors {
		if c := &cursors[lane]; c.at.seq < first && totals[name] > c.at.count {
			b.damage.report(Damage{File: b.folder.path(lane.String() + "-*.seg"), Records: totals[name] - c.at.count, seq: c.at.seq})
			c.at = Position{first, totals[name]}
		}
	}
	return nil
}
