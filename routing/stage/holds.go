package stage

import (
	"cmp"
	"context"
	"slices"

	"sluice/buffer"
	"sluice/internal/message"
)

// A stage's cursors pass a message long before the destination has what came of it.
// So that `sync` routes and `confirm: core` wait for that too, the cursors are held at
// the oldest message that is still in a window, in a delay or on its way to an egress.

// places is a sequence number in each lane. A later reading is no lower in any.
type places [message.Lanes]uint64

// unknownPlaces stands for anywhere in the lanes, as after a restart.
var unknownPlaces = places{1, 1, 1}

// holds knows where the oldest Held entry came from. Each entry has an origin, which is the
// sum of the places before its first message, and so rises as the lanes are read. Entries
// are only counted, in ranges of origins. When those grow many they are merged, which holds
// the cursors further back than need be, but never too far on.
type holds struct {
	ranges []originRange // in order
	read   places        // how far the lanes have been fed
	inHand uint64        // the origin of the message in hand
}

type originRange struct {
	first   uint64
	from    places
	entries int
}

const maxRanges = 4096

// next returns the origin of the next message to be fed.
func (h *holds) next() (origin uint64) {
	for _, seq := range h.read {
		origin += seq
	}
	return origin
}

func (h *holds) find(origin uint64) *originRange {
	i, exact := slices.BinarySearchFunc(h.ranges, origin, func(r originRange, origin uint64) int { return cmp.Compare(r.first, origin) })
	if !exact {
		i = max(i-1, 0)
	}
	return &h.ranges[i]
}

func (h *holds) add(origin uint64) {
	if n := len(h.ranges); n == 0 || origin == h.next() && origin > h.ranges[n-1].first {
		h.merge()
		h.ranges = append(h.ranges, originRange{first: origin, from: h.read})
	}
	h.find(origin).entries++
}

func (h *holds) remove(origin uint64) {
	if len(h.ranges) > 0 {
		h.find(origin).entries--
	}
}

// merge makes about half as many ranges, of even widths, if they are many.
func (h *holds) merge() {
	if len(h.ranges) < maxRanges {
		return
	}
	width := (h.ranges[len(h.ranges)-1].first-h.ranges[1].first)/(maxRanges/2) + 1
	merged := h.ranges[:1]
	for _, r := range h.ranges[1:] {
		if last := &merged[len(merged)-1]; r.first-last.first < width {
			last.entries += r.entries
		} else {
			merged = append(merged, r)
		}
	}
	h.ranges = merged
}

// oldest returns the places before which no entry has come from, if there is any entry.
func (h *holds) oldest() (from places, holding bool) {
	for len(h.ranges) > 0 && h.ranges[0].entries <= 0 {
		h.ranges = h.ranges[1:]
	}
	if len(h.ranges) == 0 {
		return places{}, false
	}
	return h.ranges[0].from, true
}

// hold is called before a commit that moves the cursors on from start.
func (s *Stage) hold(start places) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.holding {
		s.holding, s.pending = true, start
		s.holdAt(start)
	}
	s.empty = false
	s.commits++
	s.moving = func() bool { return true }
}

func (s *Stage) holdAt(p places) {
	for i := range s.inputs {
		s.inputs[i].cursor.Hold(p[i])
	}
}

// record is called after a commit that has moved the cursors to end.
func (s *Stage) record(end places, receipt buffer.Receipt) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.status.Held, s.status.Keys, s.status.Evicted = 0, 0, s.engine.evicted
	for _, m := range s.engine.memories {
		s.status.Held += uint64(m.counts.allHeld())
		s.status.Keys += uint64(max(m.counts.keys, 0))
	}
	if s.status.Held == 0 {
		s.engine.holds.ranges = nil
	}
	oldest, holding := s.engine.holds.oldest()
	s.pending, s.empty = end, !holding
	if holding {
		s.pending = oldest
	}
	s.moving = func() bool { return !receipt.Ready() }
	select {
	case s.committed <- struct{}{}:
	default:
	}
}

// moveHolds moves the holds up as the egresses take the stage's output.
func (s *Stage) moveHolds(ctx context.Context) {
	for {
		select {
		case <-s.committed:
		case <-ctx.Done():
			return
		}
		s.mu.Lock()
		pending, empty, commits := s.pending, s.empty, s.commits
		s.mu.Unlock()
		if s.buffer.Delivered(ctx, s.buffer.Latest(), s.egresses...) != nil {
			return
		}
		s.mu.Lock()
		if empty && commits == s.commits {
			s.holding, pending = false, places{}
		}
		s.holdAt(pending)
		s.mu.Unlock()
	}
}
