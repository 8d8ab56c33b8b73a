package ingress

import (
	"slices"
	"sync"
	"sync/atomic"

	"sluice/buffer"
	"sluice/internal/message"
	"sluice/routing"
)

// The gate has two entrances.
const (
	toQueue  = iota
	toStages // whose routes share their order with a queued one
	entrances
)

var queueAlone = []string{routing.Stage(routing.Queue)}

// An entrance is a way into the routing.Queue, or into stages that it follows. Once messages have
// gone that way, later ones take the queue until those have caught up, or they would overtake.
type entrance struct {
	bypassed atomic.Bool // nothing has entered since the stages were found to have caught up

	mu      sync.Mutex
	batches int            // that have entered, and have not been submitted
	last    buffer.Receipt // covers all that have been
}

func (e *entrance) enter() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.batches++
	e.bypassed.Store(false)
}

func (e *entrance) leave(b *buffer.Buffer) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.batches--
	e.last = b.Latest()
}

// bypass reports whether the stages have passed on all that was ever addressed to them.
func (e *entrance) bypass(b *buffer.Buffer, stages []string) bool {
	if e.bypassed.Load() {
		return true
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.batches > 0 || !e.last.Ready() {
		return false
	}
	for lane := range message.Lanes {
		if slices.ContainsFunc(stages, func(name string) bool { return b.Cursor(name, lane).Backlog() > 0 }) {
			return false
		}
	}
	e.bypassed.Store(true)
	return true
}
