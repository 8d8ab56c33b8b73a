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
// the edge's own places: all that it covers, but for its holes. It takes up to six kinds
// of key, so that a batch rewrites only a few bytes for each site:
//
//	sites/EGRESS/LANE/at/SENDER               the count of holes, and the cursor of the latest run
//	sites/EGRESS/LANE/runs-PAGE/SENDER        the cursor of 64 earlier runs; none is ever forgotten
//	sites/EGRESS/LANE/holes-RUN-PAGE/SENDER   the holes among a thousand of a run's records (holepage.go)
//	sites/EGRESS/LANE/hole-RUN-PLACE/SENDER   one of those that is large
//	sites/EGRESS/LANE/stretches-RUN/SENDER    where the pages of a run's skipped stretches begin, if it has several
//	sites/EGRESS/LANE/stretches-RUN-AT/SENDER   one of those pages (skipped.go)
//
// Every change writes the first, so two hubs that change one site's cursor always conflict.

const siteCursorVersion = 1

var errSiteCursor = errors.New("it is not in a format that this version of Sluice reads; upgrade this hub")

// A siteCursor is loaded as far as it is needed, for one batch.
type siteCursor struct {
	ledger         Ledger
	prefix, sender string
	atKey          string
	at             []byte // that key's value, as loaded or swapped in

	latest  message.Cursor // of one run, or empty
	holes   uint64
	earlier []message.Cursor           // by page; loaded with the first mark of another run
	pages   map[message.Mark]*holePage // by pageOf
	skipped map[uint64]*skipped        // by run

	// Most batches need only the first key, so the maps are nil until they are written.
	stored  map[string][]byte        // the same, of the other keys
	changed map[string]func() []byte // keys since the last swap, and how to make their values
	planned plan
	filling map[message.Mark]*hole // as the batch's letters will leave them
	touched bool                   // by the swaps being made
}

func (s *siteCursor) key(kind string) string { return s.prefix + kind + "/" + s.sender }

func (s *siteCursor) runsKey(page int) string { return s.key(fmt.Sprint("runs-", page)) }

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
	reach := s.reach(m.Run)
	if min(floor, m.Place-1) > reach || m.Place <= reach && s.holes > 0 {
		if err := s.loadSkipped(ctx, m); err != nil {
			return err
		}
	}
	if s.holes == 0 {
		return nil
	}
	if m.Place > reach {
		if err := s.loadHole(ctx, message.Mark{Run: m.Run, Place: reach}); err != nil {
			return err
		}
	}
	return s.loadHole(ctx, m)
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

// lookUp returns a mark's hole or nil, and whether the cursor has passed it.
func (s *siteCursor) lookUp(m message.Mark) (h *storedHole, passed bool) {
	if h = s.holeAt(m); h != nil || m.Place > s.reach(m.Run) {
		return h, h != nil
	}
	_, _, skipped := s.findSkipped(m)
	return nil, !skipped
}

// has reports whether the receiver has a piece of a message, or has no need of it.
func (s *siteCursor) has(m message.Mark, p piece) bool {
	h, passed := s.lookUp(m)
	if h != nil {
		return h.have.has(p)
	}
	// Its hole may have been forgotten, and a repeat is better than a loss.
	return passed && (s.holes == 0 || s.pages[pageOf(m)].found || !s.ledger.Forgets())
}

func (s *siteCursor) record(st *step) {
	m, floor := st.mark, min(st.floor, st.mark.Place-1)
	h, passed := s.lookUp(m)
	switch reach := s.reach(m.Run); {
	case passed && h == nil:
		return
	case passed:
	case m.Place <= reach:
		s.unskip(m, floor)
	default:
		if floor < reach {
			s.endWay(message.Mark{Run: m.Run, Place: reach}, st.way)
		}
		s.skip(m, floor)
		s.advance(m)
	}
	if h == nil && st.whole && !st.setAside {
		return
	}
	if h == nil {
		h = s.openHole(m)
	}
	h.take(st)
	s.settleHole(m, h)
}

// endWay is for a way that has gone on to a later message. A site along it may have kept this one's last piece from the receiver.
func (s *siteCursor) endWay(m message.Mark, way uint32) {
	if h := s.holeAt(m); h != nil && h.way(way) != nil && !h.way(way).ended {
		h.way(way).ended = true
		s.settleHole(m, h)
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

func (s *siteCursor) change(key string, value func() []byte) { put(&s.changed, key, value) }

// swaps appends what has changed since it was last called.
func (s *siteCursor) swaps(all []Swap) []Swap {
	at := s.latest.Append(binary.AppendUvarint(append(make([]byte, 0, 24), siteCursorVersion), s.holes))
	all, s.at = append(all, Swap{Key: s.atKey, Old: s.at, New: at}), at
	s.storeHoles()
	if len(s.changed) == 0 {
		return all
	}
	for _, key := range slices.Sorted(maps.Keys(s.changed)) {
		value := s.changed[key]()
		if !slices.Equal(s.stored[key], value) {
			all = append(all, Swap{Key: key, Old: s.stored[key], New: value})
		}
		put(&s.stored, key, value)
	}
	clear(s.changed)
	return all
}
