package egress

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"

	"sluice/internal/message"
)

// A site's cursor in a Ledger says exactly which of one edge's messages the receiver has, by
// the edge's own places: all that it covers, but for its holes. It takes up to five kinds
// of key, so that a batch rewrites only a few bytes for each site:
//
//	sites/EGRESS/LANE/at/SENDER               the count of holes, and the cursor of the latest run
//	sites/EGRESS/LANE/runs-PAGE/SENDER        the cursor of 64 earlier runs; none is ever forgotten
//	sites/EGRESS/LANE/holes-RUN-PAGE/SENDER   the holes among a thousand of a run's records
//	sites/EGRESS/LANE/stretches-RUN/SENDER    where the pages of a run's skipped stretches begin, if it has several
//	sites/EGRESS/LANE/stretches-RUN-AT/SENDER   one of those pages (skipped.go)
//
// Every change writes the first, so two hubs that change one site's cursor always conflict.

const (
	siteCursorVersion = 1
	holePageBits      = message.PartBits + 10
)

var errSiteCursor = errors.New("it is not in a format that this version of Sluice reads; upgrade this hub")

// A hole is a message that the cursor has passed, but of which the receiver lacks a copy.
type hole struct {
	copies int      // that the message makes for this egress
	have   []uint32 // those of them that the receiver has
}

// A siteCursor is loaded as far as it is needed, for one batch.
type siteCursor struct {
	ledger         Ledger
	prefix, sender string
	atKey          string
	at             []byte // that key's value, as loaded or swapped in

	latest  message.Cursor // of one run, or empty
	holes   uint64
	earlier []message.Cursor           // by page; loaded with the first mark of another run
	pages   map[string]map[uint64]hole // by key, and then by place
	skipped map[uint64]*skipped        // by run

	// Most batches need only the first key, so the maps are nil until they are written.
	stored  map[string][]byte         // the same, of the other keys
	changed map[string]func() []byte  // keys since the last swap, and how to make their values
	planned message.Cursor            // covers the messages that are in the batch already
	filling map[message.Mark][]uint32 // the copies that the batch's letters bring
	touched bool                      // by the swaps being made
}

func (s *siteCursor) key(kind string) string { return s.prefix + kind + "/" + s.sender }

func (s *siteCursor) runsKey(page int) string { return s.key(fmt.Sprint("runs-", page)) }

func (s *siteCursor) pageKey(m message.Mark) string {
	return s.key(fmt.Sprintf("holes-%016x-%d", m.Run, m.Place>>holePageBits))
}

// read parses a key's value, unless it is absent or has been read.
func (s *siteCursor) read(ctx context.Context, key string, parse func(f *message.Fields) error) error {
	if _, loaded := s.stored[key]; loaded {
		return nil
	}
	value, err := s.ledger.Load(ctx, key)
	if err != nil {
		return err
	}
	put(&s.stored, key, value)
	return parseValue(key, value, parse)
}

func parseValue(key string, value []byte, parse func(f *message.Fields) error) error {
	f := message.Fields{Rest: value}
	if value != nil && (f.Uvarint() != siteCursorVersion || parse(&f) != nil || f.Short) {
		return fmt.Errorf("the cursor %s: %w", key, errSiteCursor)
	}
	return nil
}

// put makes the map if it is nil.
func put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

func newSiteCursor(ledger Ledger, prefix, sender string) *siteCursor {
	s := &siteCursor{ledger: ledger, prefix: prefix, sender: sender}
	s.atKey = s.key("at")
	return s
}

// begin forgets the last batch, and loads the first key. Another hub may have changed any.
func (s *siteCursor) begin(ctx context.Context) (err error) {
	*s = siteCursor{ledger: s.ledger, prefix: s.prefix, sender: s.sender, atKey: s.atKey}
	s.at, err = s.ledger.Load(ctx, s.atKey)
	if err != nil {
		return err
	}
	return parseValue(s.atKey, s.at, func(f *message.Fields) (err error) {
		s.holes = f.Uvarint()
		s.latest, err = message.ParseCursor(f.Rest)
		return err
	})
}

// load reads what lookUp and record need for a mark.
func (s *siteCursor) load(ctx context.Context, m message.Mark, floor uint64) error {
	if len(s.latest) == 0 || s.latest[0].Run != m.Run {
		if err := s.loadEarlier(ctx); err != nil {
			return err
		}
	}
	if s.holes == 0 && floor == 0 {
		return nil
	}
	if reach := s.reach(m.Run); floor > reach || m.Place <= reach && s.holes > 0 {
		if err := s.loadSkipped(ctx, m); err != nil {
			return err
		}
	}
	if s.holes == 0 {
		return nil
	}
	key := s.pageKey(m)
	return s.read(ctx, key, func(f *message.Fields) error {
		put(&s.pages, key, parseHoles(f))
		return nil
	})
}

// loadEarlier reads pages of runs up to the first that has room.
func (s *siteCursor) loadEarlier(ctx context.Context) error {
	for n := len(s.earlier); n == 0 || len(s.earlier[n-1]) == message.CursorRuns; n++ {
		var page message.Cursor
		err := s.read(ctx, s.runsKey(n), func(f *message.Fields) (err error) {
			page, err = message.ParseCursor(f.Rest)
			return err
		})
		if err != nil {
			return err
		}
		s.earlier = append(s.earlier, page)
	}
	return nil
}

// reach returns the last place of a run that the cursor has passed, or zero.
func (s *siteCursor) reach(run uint64) uint64 {
	place := s.latest.Place(run)
	for i := len(s.earlier) - 1; i >= 0 && place == 0; i-- {
		place = s.earlier[i].Place(run)
	}
	return place
}

// lookUp returns a mark's hole if it is one, and whether the cursor has passed it.
func (s *siteCursor) lookUp(m message.Mark) (h hole, isHole, passed bool) {
	if s.holes > 0 {
		h, isHole = s.pages[s.pageKey(m)][m.Place]
	}
	if isHole || m.Place > s.reach(m.Run) {
		return h, isHole, isHole
	}
	_, _, skipped := s.findSkipped(m)
	return h, false, !skipped
}

// has reports whether the receiver has one copy of a message.
func (s *siteCursor) has(m message.Mark, name uint32) bool {
	h, isHole, passed := s.lookUp(m)
	if !isHole && s.holes > 0 && s.pages[s.pageKey(m)] == nil && s.ledger.Forgets() {
		return false // Its hole may have been forgotten, and a repeat is better than a loss.
	}
	if isHole {
		return slices.Contains(h.have, name)
	}
	return passed
}

// record notes that a message makes at least so many more copies than the receiver had,
// and that it now has this one, unless that was set aside.
func (s *siteCursor) record(m message.Mark, floor uint64, name uint32, lacking int, setAside bool) {
	h, wasHole, passed := s.lookUp(m)
	if passed && !wasHole {
		return
	}
	switch {
	case passed:
	case m.Place <= s.reach(m.Run):
		s.unskip(m, floor)
	default:
		s.skip(m, floor)
		s.advance(m)
	}
	if !wasHole && lacking == 1 && !setAside {
		return
	}
	h.copies = max(h.copies, len(h.have)+lacking)
	if !setAside {
		h.have = append(slices.Clip(h.have), name)
	}
	key := s.pageKey(m)
	if s.pages[key] == nil {
		put(&s.pages, key, map[uint64]hole{})
	}
	s.change(key, func() []byte { return appendHoles(s.pages[key]) })
	if len(h.have) >= h.copies {
		delete(s.pages[key], m.Place)
		s.holes--
		return
	}
	s.pages[key][m.Place] = h
	if !wasHole {
		s.holes++
	}
}

func (s *siteCursor) advance(m message.Mark) {
	if len(s.latest) > 0 && s.latest[0].Run == m.Run {
		s.latest[0].Place = m.Place
		return
	}
	if len(s.latest) > 0 {
		last := s.latest[0].Mark()
		page := slices.IndexFunc(s.earlier, func(c message.Cursor) bool { return c.Place(last.Run) > 0 || len(c) < message.CursorRuns })
		if page < 0 {
			page, s.earlier = len(s.earlier), append(s.earlier, nil)
		}
		s.earlier[page] = s.earlier[page].With(last)
		s.change(s.runsKey(page), func() []byte { return s.earlier[page].Append([]byte{siteCursorVersion}) })
	}
	s.latest = message.Cursor{{Run: m.Run, Place: m.Place}}
}

func (s *siteCursor) plan(m message.Mark) {
	if n := len(s.planned); n > 0 && s.planned[n-1].Run == m.Run {
		s.planned[n-1].Place = max(s.planned[n-1].Place, m.Place)
		return
	}
	s.planned = s.planned.With(m)
}

func (s *siteCursor) change(key string, value func() []byte) { put(&s.changed, key, value) }

// swaps appends what has changed since it was last called.
func (s *siteCursor) swaps(all []Swap) []Swap {
	at := s.latest.Append(binary.AppendUvarint(append(make([]byte, 0, 24), siteCursorVersion), s.holes))
	all, s.at = append(all, Swap{Key: s.atKey, Old: s.at, New: at}), at
	if len(s.changed) == 0 {
		return all
	}
	for _, key := range slices.Sorted(maps.Keys(s.changed)) {
		value := s.changed[key]()
		all = append(all, Swap{Key: key, Old: s.stored[key], New: value})
		put(&s.stored, key, value)
	}
	clear(s.changed)
	return all
}

// A page of holes is, for each, the step from the last place, its copies, and a count of
// those that the receiver has, and their names. An empty page has no value.
func appendHoles(page map[uint64]hole) []byte {
	if len(page) == 0 {
		return nil
	}
	b, last := []byte{siteCursorVersion}, uint64(0)
	for _, place := range slices.Sorted(maps.Keys(page)) {
		h := page[place]
		b = binary.AppendUvarint(binary.AppendUvarint(b, place-last), uint64(h.copies))
		b, last = binary.AppendUvarint(b, uint64(len(h.have))), place
		for _, name := range h.have {
			b = binary.AppendUvarint(b, uint64(name))
		}
	}
	return b
}

func parseHoles(f *message.Fields) map[uint64]hole {
	page := map[uint64]hole{}
	for place := uint64(0); len(f.Rest) > 0 && !f.Short; {
		place += f.Uvarint()
		h := hole{copies: int(uint16(f.Uvarint()))}
		for range f.Count() {
			h.have = append(h.have, uint32(f.Uvarint()))
		}
		page[place] = h
	}
	return page
}
