package egress

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"sort"

	"sluice/internal/message"
)

// A site's cursor lists the stretches that it has passed with no word of their messages, since they lay
// below a floor (floor.go). Each counts as one of its holes. A run's stretches are in order, in pages
// that are split as they fill, and one more key lists the place after which each page begins.

// A stretch is the places of a run above one and up to another.
type stretch struct{ after, to uint64 }

const pageStretches = 256

// skipped is as much of one run's stretches as has been loaded.
type skipped struct {
	starts []uint64             // the first is zero
	pages  map[uint64][]stretch // by start
}

func (s *siteCursor) startsKey(run uint64) string { return s.key(fmt.Sprintf("stretches-%016x", run)) }

func (s *siteCursor) stretchesKey(run, start uint64) string {
	return s.key(fmt.Sprintf("stretches-%016x-%d", run, start))
}

// page returns the index among starts of the page for a place.
func (k *skipped) page(place uint64) int {
	i, _ := slices.BinarySearch(k.starts, place)
	return max(i-1, 0)
}

// loadSkipped reads the page for a mark.
func (s *siteCursor) loadSkipped(ctx context.Context, m message.Mark) error {
	k := s.skipped[m.Run]
	if k == nil {
		k = &skipped{starts: []uint64{0}, pages: map[uint64][]stretch{}}
		err := s.read(ctx, s.startsKey(m.Run), func(f *message.Fields) error {
			k.starts = append(k.starts, parseRising(f)...)
			return nil
		})
		if err != nil {
			return err
		}
		put(&s.skipped, m.Run, k)
	}
	start := k.starts[k.page(m.Place)]
	if _, loaded := k.pages[start]; loaded {
		return nil
	}
	k.pages[start] = nil
	return s.read(ctx, s.stretchesKey(m.Run, start), func(f *message.Fields) error {
		for ends := parseRising(f); len(ends) >= 2; ends = ends[2:] {
			k.pages[start] = append(k.pages[start], stretch{ends[0], ends[1]})
		}
		return nil
	})
}

// findSkipped returns the page for a mark, and the index there of the first stretch that does not end before it.
func (s *siteCursor) findSkipped(m message.Mark) (page []stretch, i int, inside bool) {
	k := s.skipped[m.Run]
	if k == nil {
		return nil, 0, false
	}
	page = k.pages[k.starts[k.page(m.Place)]]
	i = sort.Search(len(page), func(i int) bool { return page[i].to >= m.Place })
	return page, i, i < len(page) && page[i].after < m.Place
}

// skip notes the places from the cursor's up to the floor of a mark that it is about to pass.
func (s *siteCursor) skip(m message.Mark, floor uint64) {
	if floor == 0 || floor <= s.reach(m.Run) {
		return
	}
	page, _, _ := s.findSkipped(m)
	s.holes++
	s.setSkipped(m, append(page, stretch{s.reach(m.Run), floor}))
}

// unskip takes a mark out of its stretch, and with it the places above its floor.
func (s *siteCursor) unskip(m message.Mark, floor uint64) {
	page, i, _ := s.findSkipped(m)
	left := slices.DeleteFunc([]stretch{{page[i].after, floor}, {m.Place, page[i].to}}, func(each stretch) bool { return each.after >= each.to })
	s.holes += uint64(len(left)) - 1
	s.setSkipped(m, slices.Replace(page, i, i+1, left...))
}

func (s *siteCursor) setSkipped(m message.Mark, page []stretch) {
	k := s.skipped[m.Run]
	i := k.page(m.Place)
	set := func(start uint64, page []stretch) {
		k.pages[start] = page
		s.change(s.stretchesKey(m.Run, start), func() []byte {
			var ends []uint64
			for _, each := range k.pages[start] {
				ends = append(ends, each.after, each.to)
			}
			return appendRising(ends)
		})
	}
	if len(page) > pageStretches {
		later := slices.Clone(page[len(page)/2:])
		page, k.starts = page[:len(page)/2], slices.Insert(k.starts, i+1, later[0].after)
		set(later[0].after, later)
		s.change(s.startsKey(m.Run), func() []byte { return appendRising(k.starts[1:]) })
	}
	set(k.starts[i], page)
}

// appendRising stores the step to each number from the last. An empty list has no value.
func appendRising(numbers []uint64) []byte {
	if len(numbers) == 0 {
		return nil
	}
	b, last := []byte{siteCursorVersion}, uint64(0)
	for _, n := range numbers {
		b, last = binary.AppendUvarint(b, n-last), n
	}
	return b
}

func parseRising(f *message.Fields) (numbers []uint64) {
	for last := uint64(0); len(f.Rest) > 0 && !f.Short; {
		last += f.Uvarint()
		numbers = append(numbers, last)
	}
	return numbers
}
