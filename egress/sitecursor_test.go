package egress

import (
	"bytes"
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"sluice/internal/message"
)

// A mapLedger is a Ledger that one hub uses.
type mapLedger map[string][]byte

func (l mapLedger) Load(_ context.Context, key string) ([]byte, error) { return l[key], nil }
func (l mapLedger) Forgets() bool                                      { return false }

// cursor loads a site's cursor as a batch with these marks does.
func (l mapLedger) cursor(t *testing.T, marks ...message.Mark) *siteCursor {
	t.Helper()
	s := newSiteCursor(l, LedgerPrefix, "plant")
	err := s.begin(t.Context())
	for i := 0; err == nil && i < len(marks); i++ {
		err = s.load(t.Context(), marks[i], 0)
	}
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func (l mapLedger) commit(t *testing.T, s *siteCursor) {
	t.Helper()
	for _, swap := range s.swaps(nil) {
		if !bytes.Equal(l[swap.Key], swap.Old) {
			t.Fatalf("the swap of %s conflicts with nobody's", swap.Key)
		}
		l[swap.Key] = swap.New
	}
}

func TestASiteCursorForgetsNoRun(t *testing.T) {
	const runs = 5 * message.CursorRuns
	for _, perBatch := range []uint64{1, 160} {
		ledger := mapLedger{}
		for _, place := range []uint64{5, 7} { // Each run comes again, as from a hub with an old backlog.
			for first := uint64(1); first <= runs; first += perBatch {
				var marks []message.Mark
				for run := first; run < first+perBatch; run++ {
					marks = append(marks, message.Mark{Run: run, Place: place})
				}
				s := ledger.cursor(t, marks...)
				for _, m := range marks {
					s.record(&step{mark: m, whole: true})
				}
				ledger.commit(t, s)
			}
		}
		for run := uint64(1); run <= runs; run++ {
			had, next := message.Mark{Run: run, Place: 7}, message.Mark{Run: run, Place: 8}
			if s := ledger.cursor(t, had); !s.has(had, piece{}) || s.has(next, piece{}) {
				t.Fatalf("with %d runs to a batch, run %d is at place %d", perBatch, run, s.reach(run))
			}
		}
	}
}

// Messages come in any order, each standing for the places down to its floor. The cursor must have
// each that was recorded, and none that no message has stood for.
func TestASiteCursorHasWhatWasRecordedAndNothingElse(t *testing.T) {
	const places = 4000
	for seed := range uint64(8) {
		rng, ledger := rand.New(rand.NewPCG(seed, 0)), mapLedger{}
		recorded, stoodFor := map[uint64]bool{}, map[uint64]bool{}
		order := rng.Perm(places)
		if seed%2 == 0 { // as dead letters do: the rest first, in order
			slices.Sort(order[:places/2])
		}
		for batch := range slices.Chunk(order, 1+rng.IntN(40)) {
			slices.Sort(batch)
			s, floors := ledger.cursor(t), map[message.Mark]uint64{}
			var fresh []message.Mark
			for _, i := range batch {
				m := message.Mark{Run: 1, Place: uint64(i + 1)}
				floors[m] = m.Place - min(m.Place, 1+uint64(rng.IntN(5)/4))
				if err := s.load(t.Context(), m, floors[m]); err != nil {
					t.Fatal(err)
				}
				if !s.has(m, piece{}) {
					fresh = append(fresh, m)
				} else if !stoodFor[m.Place] {
					t.Fatalf("seed %d: the cursor has %d, which has not come", seed, m.Place)
				}
			}
			for _, m := range fresh {
				s.record(&step{mark: m, floor: floors[m], whole: true})
				recorded[m.Place], stoodFor[floors[m]+1] = true, true
			}
			ledger.commit(t, s)
		}
		for place := range recorded {
			if m := (message.Mark{Run: 1, Place: place}); !ledger.cursor(t, m).has(m, piece{}) {
				t.Fatalf("seed %d: the cursor lacks %d", seed, place)
			}
		}
		if s := ledger.cursor(t); s.holes != 0 || len(ledger) < 4 {
			t.Errorf("seed %d: all has come, by %d keys, and %d holes are left", seed, len(ledger), s.holes)
		}
	}
}

// anyLedger gives every key but a site's first the same value.
type anyLedger struct{ at, other []byte }

func (anyLedger) Forgets() bool { return false }

func (l anyLedger) Load(_ context.Context, key string) ([]byte, error) {
	if strings.Contains(key, "/at/") {
		return l.at, nil
	}
	if strings.Contains(key, "/runs-") && !strings.Contains(key, "/runs-0/") {
		return nil, nil
	}
	return l.other, nil
}

func FuzzFirstWay(f *testing.F) {
	f.Add(firstWay{cursorName{"core", "plant/up/0"}, true, false}.append())
	f.Fuzz(func(t *testing.T, value []byte) {
		way, err := parseFirstWay("key", value)
		if again, againErr := parseFirstWay("key", way.append()); err == nil && (againErr != nil || again != way) {
			t.Errorf("%+v came back as %+v, %v", way, again, againErr)
		}
	})
}

func FuzzSiteCursor(f *testing.F) {
	at := message.Cursor{{Run: 1, Place: 100}}.Append([]byte{siteCursorVersion, 2})
	f.Add(at, appendRising([]uint64{3, 9, 20, 30}), uint64(5), uint64(4))
	partly := hole{have: pieces{{1, 2, 3}}, ways: []holeWay{{name: 4, owed: pieces{{1, 5, 5}}, ended: true}}}
	f.Add(at, message.AppendField([]byte{siteCursorVersion, 7}, partly.append(nil)), uint64(7), uint64(6))
	f.Fuzz(func(t *testing.T, at, other []byte, place, floor uint64) {
		s, m := newSiteCursor(anyLedger{at, other}, LedgerPrefix, "plant"), message.Mark{Run: 1, Place: place}
		if floor > place || place == 0 || s.begin(t.Context()) != nil || s.load(t.Context(), m, floor) != nil || s.has(m, piece{}) {
			return
		}
		s.record(&step{mark: m, floor: floor, piece: piece{Series: 1, Number: place}, more: true})
		if len(s.swaps(nil)) == 0 {
			t.Error("a message was recorded, and nothing changed")
		}
	})
}
