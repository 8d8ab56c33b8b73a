package access

import (
	"context"
	"fmt"
	"runtime"
	"time"
)

// longestWait is half of the time that a client has to connect, so that no work
// is spent on one that is about to give up.
const longestWait = 5 * time.Second

// Turns bound how many processors one kind of work for strangers can take. They are
// given in the order asked.
type Turns chan struct{}

// NewTurns returns turns for half of the processors.
func NewTurns() Turns { return make(Turns, max(1, runtime.GOMAXPROCS(0)/2)) }

// checks is for hashes and signatures. It is the process's, as the processors are.
var checks = NewTurns()

// Take waits for a turn, or fails with ErrBusy.
func (t Turns) Take(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, longestWait)
	defer cancel()
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("%w: too many clients are connecting at once", ErrBusy)
	}
}

// Give ends a turn.
func (t Turns) Give() { <-t }
