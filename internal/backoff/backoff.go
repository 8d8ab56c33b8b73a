// Package backoff spaces the attempts of whatever connects out and never gives up.
// A peer that is back is found within ten seconds, and the sites that lost it together
// do not return together.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"
)

const (
	first   = 100 * time.Millisecond
	longest = 10 * time.Second
)

// A Timer is one goroutine's run of failures. The zero value is ready.
type Timer struct {
	pause time.Duration
	woke  time.Time // when the last attempt began
}

// Wait pauses after a failure, for twice as long as the last time less up to a half
// at random, or until ctx ends. An attempt that outlasted the longest pause ends the run.
func (t *Timer) Wait(ctx context.Context) {
	t.pause = min(2*t.pause, longest)
	if time.Since(t.woke) > longest {
		t.pause = first
	}
	select {
	case <-time.After(t.pause/2 + rand.N(t.pause/2)):
	case <-ctx.Done():
	}
	t.woke = time.Now()
}

// Reset ends the run, so that the next pause is the shortest.
func (t *Timer) Reset() { *t = Timer{} }
