package routing

import (
	"sync"
	"sync/atomic"
)

// A Reason is why a route's message was left out on purpose: the Kind of a Step, or one of these.
type Reason string

// The reasons that are no Step.
const (
	ByDrop   Reason = "drop"
	ByExpiry Reason = "expire"
)

type counters struct {
	matched         atomic.Uint64
	missing, failed atomic.Uint64
	missingRows     atomic.Uint64
	lastFailure     atomic.Pointer[error]
	dropped         sync.Map // a *atomic.Uint64 for each Reason
}

// CountOn has each route go on with the counts that it had in an earlier table. Call
// it before t is used.
func (t *Table) CountOn(earlier *Table) {
	for _, h := range t.histories {
		before := earlier.lineages[h.Lineage]
		if before == nil {
			continue
		}
		for _, r := range h.Versions {
			r.counters = before.Last().counters
		}
	}
}

// CountMatches counts messages that the route took, once they have been stored.
func (r *Route) CountMatches(n uint64) { r.matched.Add(n) }

// CountMissingRow counts a message whose key a lookup did not find.
func (r *Route) CountMissingRow() { r.missingRows.Add(1) }

// CountDrop counts a message that was left out.
func (r *Route) CountDrop(why Reason) {
	count, ok := r.dropped.Load(why)
	if !ok {
		count, _ = r.dropped.LoadOrStore(why, new(atomic.Uint64))
	}
	count.(*atomic.Uint64).Add(1)
}

// Stats counts the messages that a route took, and those that it did not deliver, since
// it was first compiled.
type Stats struct {
	Matched uint64 `json:"matched"`

	// The route's condition had no answer for these.
	Missing     uint64 `json:"missing"` // a field was absent or null, or the payload was not JSON
	Failed      uint64 `json:"failed"`  // a value had the wrong type or was malformed, or a limit was reached
	LastFailure string `json:"last_failure,omitempty"`

	MissingRows uint64 `json:"missing_rows,omitempty"` // keys that a lookup did not find

	Dropped map[string]uint64 `json:"dropped,omitempty"` // by Reason
}

// Stats returns the route's counts.
func (r *Route) Stats() Stats {
	s := Stats{Matched: r.matched.Load(), Missing: r.missing.Load(), Failed: r.failed.Load(), MissingRows: r.missingRows.Load()}
	if err := r.lastFailure.Load(); err != nil {
		s.LastFailure = (*err).Error()
	}
	for why, count := range r.dropped.Range {
		if s.Dropped == nil {
			s.Dropped = map[string]uint64{}
		}
		s.Dropped[string(why.(Reason))] = count.(*atomic.Uint64).Load()
	}
	return s
}
