package egress

import (
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"sluice/internal/message"
)

// A site's holes are stored in pages. A page has, for each, the step from the last place, and the hole as a
// field. That is empty if the hole has a key of its own, so that no page outgrows a value. An empty page has no value.

const (
	holePageBits = message.PartBits + 10
	largestHole  = 512 // bytes, in a page
)

// A holePage has its holes by place.
type holePage struct {
	holes   map[uint64]*storedHole
	found   bool // the Ledger has it
	changed bool
}

type storedHole struct {
	hole
	field   []byte // as in the page
	apart   bool
	loaded  bool
	changed bool
}

// pageOf returns what stands for the page of a mark.
func pageOf(m message.Mark) message.Mark {
	return message.Mark{Run: m.Run, Place: m.Place >> holePageBits}
}

func (s *siteCursor) pageKey(page message.Mark) string {
	return s.key(fmt.Sprintf("holes-%016x-%d", page.Run, page.Place))
}

func (s *siteCursor) holeKey(m message.Mark) string {
	return s.key(fmt.Sprintf("hole-%016x-%d", m.Run, m.Place))
}

// holeAt returns a mark's hole, or nil.
func (s *siteCursor) holeAt(m message.Mark) *storedHole {
	if s.holes == 0 {
		return nil
	}
	if page := s.pages[pageOf(m)]; page != nil {
		return page.holes[m.Place]
	}
	return nil
}

func (s *siteCursor) loadHole(ctx context.Context, m message.Mark) error {
	if at := pageOf(m); s.pages[at] == nil {
		page := new(holePage)
		put(&s.pages, at, page)
		err := s.read(ctx, s.pageKey(at), func(f *message.Fields) error {
			page.found = true
			for place := uint64(0); len(f.Rest) > 0 && !f.Short; {
				place += f.Uvarint()
				field := f.Bytes()
				put(&page.holes, place, &storedHole{field: field, apart: len(field) == 0})
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	h := s.holeAt(m)
	if h == nil || h.loaded {
		return nil
	}
	h.loaded = true
	parse := func(f *message.Fields) error {
		h.hole = parseHole(f)
		return nil
	}
	if h.apart {
		return s.read(ctx, s.holeKey(m), parse)
	}
	return parseValue(s.atKey, append([]byte{siteCursorVersion}, h.field...), parse)
}

func (s *siteCursor) openHole(m message.Mark) *storedHole {
	if s.pages[pageOf(m)] == nil {
		put(&s.pages, pageOf(m), new(holePage))
	}
	h := &storedHole{loaded: true}
	put(&s.pages[pageOf(m)].holes, m.Place, h)
	s.holes++
	return h
}

// settleHole is called when a hole has changed.
func (s *siteCursor) settleHole(m message.Mark, h *storedHole) {
	page := s.pages[pageOf(m)]
	page.changed, h.changed = true, true
	if !h.closed() {
		return
	}
	delete(page.holes, m.Place)
	s.holes--
	if h.apart {
		s.change(s.holeKey(m), func() []byte { return nil })
	}
}

// storeHoles notes the keys of the pages and holes that have changed.
func (s *siteCursor) storeHoles() {
	for at, page := range s.pages {
		if !page.changed {
			continue
		}
		var value []byte
		if len(page.holes) > 0 {
			value = []byte{siteCursorVersion}
		}
		last := uint64(0)
		for _, place := range slices.Sorted(maps.Keys(page.holes)) {
			h := page.holes[place]
			if h.changed {
				s.storeHole(message.Mark{Run: at.Run, Place: place}, h)
			}
			value, last = message.AppendField(binary.AppendUvarint(value, place-last), h.field), place
		}
		page.changed = false
		s.change(s.pageKey(at), func() []byte { return value })
	}
}

func (s *siteCursor) storeHole(m message.Mark, h *storedHole) {
	value := h.append([]byte{siteCursorVersion})
	h.field, h.changed, h.apart = value[1:], false, h.apart || len(value) > largestHole
	if h.apart {
		h.field = nil
		s.change(s.holeKey(m), func() []byte { return value })
	}
}
