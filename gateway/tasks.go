package gateway

import (
	"context"
	"sync"
	"time"
)

// A taskGroup is goroutines that are stopped together. Its zero value is ready, it is used
// once, and one goroutine at a time may work with it.
type taskGroup struct {
	cancels []context.CancelFunc
	running sync.WaitGroup
}

func (t *taskGroup) start(task func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	t.cancels = append(t.cancels, cancel)
	t.running.Go(func() { task(ctx) })
}

// stopTasks ends the groups' contexts, and waits for their tasks as long as ctx lasts.
func stopTasks(ctx context.Context, groups ...*taskGroup) error {
	for _, t := range groups {
		for _, cancel := range t.cancels {
			cancel()
		}
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		for _, t := range groups {
			t.running.Wait()
		}
	}()
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// stopWithin reports whether all the groups' tasks returned in time.
func stopWithin(limit time.Duration, groups ...*taskGroup) bool {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	return stopTasks(ctx, groups...) == nil
}
