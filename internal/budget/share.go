package budget

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// While anyone waits for a share, it takes memory back from two kinds of holder: one
// whose peer has stalled, and one that has been at a single message for longestHold.
// A peer has stalled when it has made no headway for a grace period. The grace shrinks
// as the queue grows, so that a crowd of stalled peers passes through in seconds.
const (
	longestHold   = 30 * time.Second
	longestGrace  = 2 * time.Second
	shortestGrace = 250 * time.Millisecond
	sweepInterval = 50 * time.Millisecond
)

// A share is one part of the budget, with its holders and those who wait for it.
// mu guards the fields below it.
type share struct {
	size    int64
	crowded atomic.Bool // someone has waited lately, and so a sweep is due; set under mu

	mu        sync.Mutex
	used      int64
	leaving   int64 // the part of used whose holders have been evicted
	holders   map[*holder]struct{}
	overdrawn *holder   // may grow past size, until it has finished
	queue     []*holder // by began
	newest    bool      // the next turn is for the end of the queue
}

// A holder is one message's memory in one share. The share's lock guards the fields
// that are not atomic.
type holder struct {
	share *share
	evict func(error)

	size    int64
	began   time.Time
	evicted bool
	wanted  int64         // the size that it waits for
	granted chan struct{} // not nil while it is in the queue

	reading atomic.Bool  // its owner is waiting for the peer
	headway atomic.Int64 // when the peer last made some, by now
}

var epoch = time.Now()

// now is a monotonic reading that fits in an atomic.
func now() int64 { return int64(time.Since(epoch)) }

func (s *share) inUse() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.used
}

// resize waits until the holder has this size. To shrink never waits.
func (h *holder) resize(ctx context.Context, size int64, waiting *atomic.Bool) error {
	s := h.share
	s.mu.Lock()
	if size <= h.size || h == s.overdrawn || len(s.queue) == 0 && s.used+size-h.size <= s.size {
		s.set(h, size)
		s.serve()
		s.mu.Unlock()
		return nil
	}
	granted := make(chan struct{})
	h.wanted, h.granted = size, granted
	at, _ := slices.BinarySearchFunc(s.queue, h.began, func(other *holder, began time.Time) int {
		return cmp.Or(other.began.Compare(began), -1)
	})
	s.queue = slices.Insert(s.queue, at, h)
	s.serve()
	if !s.crowded.Load() {
		s.sweep()
	}
	s.mu.Unlock()

	waiting.Store(true)
	defer waiting.Store(false)
	select {
	case <-granted:
		return nil
	case <-ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if h.granted == nil {
		return nil
	}
	h.granted = nil
	s.queue = slices.DeleteFunc(s.queue, func(other *holder) bool { return other == h })
	s.serve()
	return context.Cause(ctx)
}

func (h *holder) release() {
	s := h.share
	s.mu.Lock()
	defer s.mu.Unlock()
	s.set(h, 0)
	s.serve()
}

// set enters a holder's new size in the books.
func (s *share) set(h *holder, size int64) {
	if h.evicted {
		s.leaving += size - h.size
	}
	if size > h.size {
		h.headway.Store(now())
	}
	s.used += size - h.size
	h.size = size
	if s.holders == nil {
		s.holders = map[*holder]struct{}{}
	}
	if size > 0 {
		s.holders[h] = struct{}{}
		return
	}
	delete(s.holders, h)
	if s.overdrawn == h {
		s.overdrawn = nil
	}
}

// serve grants what it can, to the oldest and the newest waiter by turns. The oldest is
// never starved, and a newcomer does not have to outwait a crowd of stalled peers.
func (s *share) serve() {
	for len(s.queue) > 0 {
		at := 0
		if s.newest {
			at = len(s.queue) - 1
		}
		h := s.queue[at]
		if s.used+h.wanted-h.size > s.size {
			if s.overdrawn != nil || s.used > s.size {
				return
			}
			s.overdrawn = h
		}
		s.queue, s.newest = slices.Delete(s.queue, at, at+1), !s.newest
		s.set(h, h.wanted)
		close(h.granted)
		h.granted = nil
	}
}

// sweep evicts as many holders as those who wait need, the longest stalled first. It
// comes again for as long as anyone waits.
func (s *share) sweep() {
	s.crowded.Store(len(s.queue) > 0)
	if len(s.queue) == 0 {
		return
	}
	time.AfterFunc(sweepInterval, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.sweep()
	})
	var demand int64
	for _, h := range s.queue {
		demand += h.wanted - h.size
	}
	grace := max(shortestGrace, time.Duration(float64(longestGrace)*float64(s.size)/float64(s.size+demand)))
	type candidate struct {
		holder *holder
		idle   time.Duration
	}
	var candidates []candidate
	at, wall := now(), time.Now()
	for h := range s.holders {
		idle := time.Duration(at - h.headway.Load())
		overdue := h.reading.Load() && idle > grace || wall.Sub(h.began) > longestHold
		if overdue && !h.evicted && h.granted == nil {
			candidates = append(candidates, candidate{h, idle})
		}
	}
	slices.SortFunc(candidates, func(a, b candidate) int { return cmp.Compare(b.idle, a.idle) })
	for _, c := range candidates {
		if s.used-s.leaving+demand <= s.size {
			return
		}
		s.takeBack(c.holder, ErrEvicted)
	}
}

func (s *share) takeBack(h *holder, cause error) {
	h.evicted = true
	s.leaving += h.size
	go h.evict(cause)
}

// tryResize is resize for a holder that cannot wait. In a full share it makes room by
// evicting the largest holder, if that has more than twice as much as h asks for.
func (h *holder) tryResize(size int64) bool {
	s := h.share
	s.mu.Lock()
	defer s.mu.Unlock()
	if size > h.size && s.used-s.leaving+size-h.size > s.size {
		largest := h
		for other := range s.holders {
			if !other.evicted && other.size > largest.size {
				largest = other
			}
		}
		if largest.size <= 2*size {
			return false
		}
		s.takeBack(largest, ErrExhausted)
	}
	s.set(h, size)
	return true
}

// reprieve says that an evicted holder has given up a part, and keeps the rest.
func (h *holder) reprieve() {
	s := h.share
	s.mu.Lock()
	defer s.mu.Unlock()
	if h.evicted {
		s.leaving -= h.size
		h.evicted = false
	}
}
