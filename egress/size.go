package egress

import (
	"math"
	"sync"

	"sluice/internal/message"
)

// A batchSize is how many items a batch may have, as learnt from session to session. It is
// halved to find an item that was refused, or to fit a slow line, and doubles again with each
// batch that is confirmed. The zero value sets no limit. It is safe for concurrent use.
type batchSize struct {
	mu      sync.Mutex
	limit   int
	suspect message.Mark // the end of a refused batch; limit does not grow before it
}

// of returns the most items in the next batch.
func (b *batchSize) of(terms Terms) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.limit == 0 {
		return terms.Messages
	}
	return min(b.limit, terms.Messages)
}

// searching reports whether a refused item has yet to be found. Batches then fly one at a time.
func (b *batchSize) searching() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.suspect != message.Mark{}
}

func (b *batchSize) halve(failed *sendError, refused bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.limit = (failed.items + 1) / 2
	if refused {
		b.suspect = failed.last
	}
}

// widen is called when all up to a mark is out of the way.
func (b *batchSize) widen(passed message.Mark) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if passed.Run != b.suspect.Run || passed.Place >= b.suspect.Place {
		b.limit, b.suspect = 2*min(b.limit, math.MaxInt32/2), message.Mark{}
	}
}
