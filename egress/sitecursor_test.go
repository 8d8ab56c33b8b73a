package egress

import (
	"bytes"
	"context"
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
		err = s.load(t.Context(), marks[i])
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
					s.record(m, 0, 1, false)
				}
				ledger.commit(t, s)
			}
		}
		for run := uint64(1); run <= runs; run++ {
			had, next := message.Mark{Run: run, Place: 7}, message.Mark{Run: run, Place: 8}
			if s := ledger.cursor(t, had); !s.has(had, 0) || s.has(next, 0) {
				t.Fatalf("with %d runs to a batch, run %d is at place %d", perBatch, run, s.reach(run))
			}
		}
	}
}
