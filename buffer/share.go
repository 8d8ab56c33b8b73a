package buffer

import (
	"encoding/binary"
	"fmt"
	"slices"

	"sluice/internal/message"
)

// A Share bounds the part of the lanes that some batches may take. A record counts
// against it until every consumer is past that place in its lane, since only then
// can the space come back. What is taken is saved with the cursors, so a crash
// forgets a second's worth at most. Buffer.mu guards it.
type Share struct {
	buffer *Buffer
	key    string
	limit  int64
	used   int64
	spans  [message.Lanes][]span // oldest first
	dirty  bool
	waited bool   // a batch waits for it
	freed  signal // it has room again
}

// ErrShareFull is TrySubmit's error when the batch's share is taken. It is an ErrFull.
var ErrShareFull = fmt.Errorf("%w, as far as this share of it goes", ErrFull)

// A span is records that are freed together.
type span struct {
	bytes  int64
	commit *commit // of the last of them, until end is known
	end    uint64
}

// A share's state key holds a lane, an end and a size for each span, as uvarints.
// An end of zero was not known yet.
const (
	sharePrefix   = "buffer/share/"
	spansPerShare = 64
)

// LaneSpace is how many bytes the lanes hold before the first pushes back, unless
// state has taken more than its reserve.
func (b *Buffer) LaneSpace() int64 { return b.budget.laneLimit(message.Normal, 0) }

// Share returns the share of this name, with a new limit in bytes.
func (b *Buffer) Share(name string, limit int64) (*Share, error) {
	key := sharePrefix + name
	value, _, err := b.Get(key)
	if err != nil {
		return nil, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if i := slices.IndexFunc(b.shares, func(s *Share) bool { return s.key == key }); i >= 0 {
		b.shares[i].limit = limit
		b.reopenShares()
		return b.shares[i], nil
	}
	s := &Share{buffer: b, key: key, limit: limit}
	for f := (message.Fields{Rest: value}); len(f.Rest) > 0 && !f.Short; {
		lane, end, bytes := f.Uvarint()%uint64(message.Lanes), f.Uvarint(), int64(f.Uvarint())
		if end == 0 {
			end = b.logs[lane].next
		}
		s.spans[lane], s.used = append(s.spans[lane], span{bytes: bytes, end: end}), s.used+bytes
	}
	b.shares = append(b.shares, s)
	return s, nil
}

// Used returns how many bytes count against the share.
func (s *Share) Used() int64 {
	s.buffer.mu.Lock()
	defer s.buffer.mu.Unlock()
	s.forgetPassed()
	return s.used
}

func (s *Share) full() bool {
	if s == nil || s.used < s.limit {
		return false
	}
	s.forgetPassed()
	return s.used >= s.limit
}

// take counts a batch that joins the open commit.
func (s *Share) take(batch *Batch) {
	if s == nil {
		return
	}
	for lane, spans := range s.spans {
		size := int64(len(batch.frames[lane]))
		if size == 0 {
			continue
		}
		if len(spans) == 0 || spans[len(spans)-1].bytes >= s.limit/spansPerShare {
			spans = append(spans, span{})
		}
		last := &spans[len(spans)-1]
		*last = span{bytes: last.bytes + size, commit: s.buffer.open}
		s.spans[lane], s.used, s.dirty = spans, s.used+size, true
	}
}

// forgetPassed forgets the spans that every consumer has passed.
func (s *Share) forgetPassed() {
	for lane := range message.Lanes {
		spans, freed := s.spans[lane], 0
		for i := range spans {
			sp := &spans[i]
			if sp.commit != nil && (Receipt{commit: sp.commit}).Ready() {
				sp.commit, sp.end = nil, sp.commit.ends[lane]
			}
			if freed == i && sp.commit == nil && s.buffer.allPassed(lane, sp.end) {
				freed, s.used = freed+1, s.used-sp.bytes
			}
		}
		s.spans[lane] = slices.Delete(spans, 0, freed)
	}
}

func (b *Buffer) allPassed(lane message.Lane, end uint64) bool {
	for _, cursors := range b.cursors {
		if c := &cursors[lane]; c.at.seq < end && c.at.seq <= c.last {
			return false
		}
	}
	return true
}

// reopenShares wakes the batches whose share has room again. Housekeeping calls it
// too, since a cursor can pass a commit just before that is seen to be done.
func (b *Buffer) reopenShares() {
	for _, s := range b.shares {
		if s.waited && !s.full() {
			s.waited = false
			s.freed.fire()
		}
	}
}

// sharesTaken reports whether a share has taken space since it was saved.
func (b *Buffer) sharesTaken() bool {
	return slices.ContainsFunc(b.shares, func(s *Share) bool { return s.dirty })
}

// saveShares appends the shares that have changed to the store's frames.
func (b *Buffer) saveShares(frames []byte) []byte {
	for _, s := range b.shares {
		if !s.dirty {
			continue
		}
		s.forgetPassed()
		s.dirty = false
		var value []byte
		for lane, spans := range s.spans {
			for _, sp := range spans {
				value = binary.AppendUvarint(binary.AppendUvarint(append(value, byte(lane)), sp.end), uint64(sp.bytes))
			}
		}
		frames = op{kind: opPut, name: s.key, data: value}.append(frames)
	}
	return frames
}
