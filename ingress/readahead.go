package ingress

import (
	"context"
	"errors"
	"sync"
	"time"

	"sluice/internal/budget"
)

const (
	// idleReadAhead is how many bytes of frames may wait while their client has nothing to acknowledge.
	idleReadAhead = 64 << 10
	// selfWaitLimit is how long a client may seem to wait for its own acks.
	selfWaitLimit = 10 * time.Second
)

// ErrSendAgain ends a connection whose acks were behind more frames than could be held.
var ErrSendAgain = errors.New("more was sent than could wait while the buffer was full; connect again, send what was not acknowledged, and keep less in flight")

// A ReadAhead lets a connection be read while it is pushed back. The room that a client
// waits for may be freed only by its own acks, and those are behind its messages.
//
// When a submit has to wait, the goroutine that read the connection becomes its worker,
// and starts a reader. The reader applies acks at once, and puts all other frames here
// for the worker to take in order. The two stay apart for the rest of the connection.
//
// The frames that wait are a loan. If that runs out and the client is waiting for itself,
// then as a last resort further frames are passed over unacknowledged, so that its acks
// can still be read, and the connection ends when the worker has caught up.
type ReadAhead[Frame any] struct {
	loan *budget.Loan
	acks Acks

	mu       sync.Mutex
	frames   []Frame
	waiting  int // the bytes of frames
	working  int // the bytes that the worker has taken
	ended    error
	skipping bool
	arrived  chan struct{}
	moved    chan struct{}
}

// Acks says whether a client has deliveries to acknowledge, and whether room waits for that.
type Acks func() (owed, awaited bool)

// NewReadAhead returns nil if there is no memory for what the publisher has staged. The
// caller must then wait without reading.
func NewReadAhead[Frame any](p *Publisher, acks Acks) *ReadAhead[Frame] {
	a := &ReadAhead[Frame]{loan: p.input.Loan(), acks: acks, working: p.batch.Size(), arrived: make(chan struct{}, 1), moved: make(chan struct{}, 1)}
	if a.working <= budget.Allowance {
		a.loan.Add(a.working)
	} else if !a.loan.Grow(a.working) {
		return nil
	}
	return a
}

func notify(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Put hands the worker a frame of about this size, which must not point into the reader's
// buffer. It returns when the reader may go on.
func (a *ReadAhead[Frame]) Put(ctx context.Context, frame Frame, size int) error {
	a.mu.Lock()
	if a.skipping {
		a.mu.Unlock()
		return nil
	}
	a.frames, a.waiting = append(a.frames, frame), a.waiting+size
	a.loan.Add(size)
	a.mu.Unlock()
	notify(a.arrived)
	if a.mayReadOn() {
		return nil
	}
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for stuck := time.Duration(0); !a.mayReadOn(); {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-a.moved:
			stuck = 0
		case <-tick.C:
			stuck += time.Second
		}
		if _, awaited := a.acks(); awaited && stuck >= selfWaitLimit {
			a.mu.Lock()
			a.skipping = true
			a.mu.Unlock()
			notify(a.arrived)
			return nil
		}
	}
	return nil
}

func (a *ReadAhead[Frame]) mayReadOn() bool {
	a.mu.Lock()
	held := a.waiting + a.working
	a.mu.Unlock()
	switch {
	case held <= budget.Allowance:
		return true
	case !a.loan.Grow(0):
		return false
	case held <= idleReadAhead:
		return true
	}
	owed, _ := a.acks()
	return owed
}

// End says why the reader has stopped. The worker learns of it after the last frame.
func (a *ReadAhead[Frame]) End(cause error) {
	a.mu.Lock()
	a.ended = cause
	a.mu.Unlock()
	notify(a.arrived)
}

// Take says that the worker is done with all that it had, and waits for more frames.
func (a *ReadAhead[Frame]) Take(ctx context.Context) ([]Frame, error) {
	for {
		a.mu.Lock()
		frames, err := a.frames, a.ended
		a.loan.Shrink(a.working)
		a.frames, a.waiting, a.working = nil, 0, a.waiting
		if a.skipping {
			err = ErrSendAgain
		}
		a.mu.Unlock()
		notify(a.moved)
		if len(frames) > 0 {
			return frames, nil
		} else if err != nil {
			return nil, err
		}
		select {
		case <-a.arrived:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// Release gives the loan back, once both goroutines are done.
func (a *ReadAhead[Frame]) Release() { a.loan.Release() }
