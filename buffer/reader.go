package buffer

import (
	"bytes"
	"errors"
	"io"
	"os"
	"sort"

	"sluice/internal/message"
)

// A Record says where a message was in its lane, and why.
type Record struct {
	Run, Seq uint64
	Size     int      // of its stored form
	Routes   []string // by which it goes to the reader's consumer; good until the next read
}

// decodeRecord reads a lane's frame, and gives the message its ID if it has none.
func decodeRecord(f frame, run uint64, lane message.Lane, m *message.Message) error {
	body := message.Fields{Rest: f.body}
	for range body.Count() {
		body.Uvarint()
	}
	err := m.Decode(body.Rest)
	if m.ID.IsZero() {
		m.ID = message.ID{Run: run, Lane: lane, Seq: f.seq}
	}
	return err
}

// A Reader yields one consumer's records of one lane, for one goroutine. It passes
// over damage, which the buffer reports.
type Reader struct {
	cursor  *Cursor
	at      Position
	source  *segmentReader
	scanned int64 // how far source has been asked to scan
	sound   int64 // where in source the last sound frame ended
	sparse  int64 // how many more bytes of records are copied out of their window
	grown   <-chan struct{}
	routes  []string
}

// Reader returns a reader that starts at the cursor. Reading does not move the cursor.
func (c *Cursor) Reader() *Reader { return &Reader{cursor: c, at: c.Position()} }

// Position is just past the last record that Next has looked at.
func (r *Reader) Position() Position { return r.at }

// Grown returns a channel that is closed when the lane has grown since Next last
// found nothing.
func (r *Reader) Grown() <-chan struct{} { return r.grown }

// Close releases the reader's file.
func (r *Reader) Close() {
	if r.source != nil {
		_ = r.source.Close()
		r.cursor.buffer.countReaders(r.source.segment, -1)
		r.source = nil
	}
}

// Next decodes the next record into m, which may be kept. It does not wait: it
// returns false at the end of what is synced.
func (r *Reader) Next(m *message.Message) (Record, bool, error) {
	for {
		var f frame
		var ok bool
		var err error
		if r.source != nil {
			f, ok, err = r.source.next()
			if err != nil {
				return Record{}, false, err
			}
		}
		if !ok {
			if more, err := r.extend(); !more || err != nil {
				return Record{}, false, err
			}
			continue
		}
		if f.body == nil || r.source.header == nil {
			continue
		}
		if f.seq < r.at.seq {
			r.sound = f.end
			continue
		}
		r.reach(f.seq, f.offset)
		if !r.findRoutes(f.body) {
			r.sparse = min(r.sparse+f.end-f.offset, scanChunk)
		} else {
			// A record keeps its whole window in memory. Copying as many bytes as were
			// passed over holds that to about twice what the consumer is given.
			if r.sparse > 0 {
				f.body, r.sparse = bytes.Clone(f.body), max(0, r.sparse-(f.end-f.offset))
			}
			if decodeRecord(f, r.source.header.Run, r.cursor.lane, m) != nil {
				continue // the next sound frame reports it
			}
			r.at.count++
		}
		r.at.seq, r.sound = f.seq+1, f.end
		if len(r.routes) > 0 {
			return Record{r.source.header.Run, f.seq, len(f.body), r.routes}, true, nil
		}
	}
}

func (r *Reader) findRoutes(body []byte) bool {
	r.routes = r.routes[:0]
	addresses := r.source.header.Addresses
	f := message.Fields{Rest: body}
	for range f.Count() {
		if i := f.Uvarint(); i < uint64(len(addresses)) && addresses[i].Consumer == r.cursor.consumer {
			r.routes = append(r.routes, addresses[i].Route)
		}
	}
	return len(r.routes) > 0
}

// reach moves to the record at offset, and reports those that should have come first.
func (r *Reader) reach(seq uint64, offset int64) {
	if seq > r.at.seq {
		r.cursor.buffer.damage.report(r.source.damage(int(r.cursor.lane), r.sound, offset, r.at.seq, seq))
		r.at.seq = seq
	}
}

// extend finds more to scan, when the source has been scanned to its limit.
func (r *Reader) extend() (more bool, err error) {
	b := r.cursor.buffer
	b.mu.Lock()
	l := b.logs[r.cursor.lane]
	end, wanted := Position{l.next, r.cursor.total}, r.cursor.last >= r.at.seq
	r.grown = l.grown.wait()
	i := sort.Search(len(l.segments), func(i int) bool { return l.segments[i].first > r.at.seq })
	i = max(0, i-1)
	kept := false // the source has been neither dropped nor released
	if r.source != nil {
		i = sort.Search(len(l.segments), func(i int) bool { return l.segments[i].commit >= r.source.segment.commit })
		kept = l.segments[i] == r.source.segment
		if kept && l.segments[i].size <= r.scanned {
			i++
		}
	}
	s, size := l.at(i)
	last, lastSize := l.at(len(l.segments) - 1)
	b.mu.Unlock()

	switch {
	case !wanted:
		r.at = end // the rest is all for others, and is passed unread
		if r.source != nil && r.source.segment == last {
			r.source.seek(lastSize)
			r.source.limit, r.scanned, r.sound = lastSize, lastSize, lastSize
		} else {
			r.Close()
		}
		return false, nil
	case s == nil:
		if kept {
			r.reach(end.seq, r.scanned)
		}
		r.at = end
		return false, nil
	case kept && s == r.source.segment:
		r.source.limit, r.scanned = size, size
		return true, nil
	case kept:
		r.reach(s.first, r.scanned)
	}
	return true, r.open(s, size)
}

func (r *Reader) open(s *segment, size int64) error {
	r.Close()
	b := r.cursor.buffer
	b.countReaders(s, 1)
	source, err := b.folder.read(s, size)
	if errors.Is(err, os.ErrNotExist) {
		// It has just been dropped, or else someone has deleted it. Either way it has no frames.
		empty := bytes.NewReader(nil)
		source, err = &segmentReader{scanner: scanner{file: empty}, Closer: io.NopCloser(empty), segment: s}, nil
	}
	if err != nil {
		b.countReaders(s, -1)
		return err
	}
	r.source, r.sound, r.scanned = source, source.offset, size
	if r.at.seq <= s.first {
		r.at.seq = s.first
		if source.header != nil {
			r.at.count = source.header.Totals[r.cursor.consumer]
		}
	}
	return nil
}
