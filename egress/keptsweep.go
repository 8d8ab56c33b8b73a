package egress

import (
	"context"
	"sync"
	"time"

	"sluice/buffer"
	"sluice/internal/message"
)

// follow drops the copies of what the Relay has delivered or dropped after all, until stop is called.
func (k keptCopies) follow(ctx context.Context, relay Relay) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var releasing sync.WaitGroup
	releasing.Go(func() { k.release(ctx, relay) })
	return func() {
		cancel()
		releasing.Wait()
	}
}

// release ends at an error, which only leaves the copies for the next session.
func (k keptCopies) release(ctx context.Context, relay Relay) {
	swept, unsure := uint64(0), true
	for {
		progress, more := relay.Progress()
		if progress.Released != swept || unsure {
			began := time.Now()
			var err error
			swept = progress.Released
			unsure, err = k.sweep(ctx, relay, progress.Delivered)
			if err != nil {
				return
			}
			// A sweep asks about every copy, so it gets only a share of the line.
			select {
			case <-time.After(time.Second + 4*time.Since(began)):
			case <-ctx.Done():
			}
		}
		select {
		case <-more:
		case <-k.stale:
			unsure = true
		case <-ctx.Done():
			return
		}
	}
}

// sweep reports whether there are copies that the Relay has yet to come to.
func (k keptCopies) sweep(ctx context.Context, relay Relay, delivered message.Cursor) (unsure bool, err error) {
	for from := k.prefix; ; {
		marks, _, err := k.marks(from)
		if err != nil || len(marks) == 0 {
			return unsure, err
		}
		to := marks[len(marks)-1].Place
		if !delivered.Covers(marks[0]) {
			unsure, from = true, k.key(marks[len(marks)-1])+"\x00"
			continue
		}
		places, to, err := relay.Aside(ctx, marks[0], to)
		if err != nil {
			return unsure, err
		}
		batch := buffer.Batch{Lazy: true}
		for _, mark := range marks {
			if mark.Place > to {
				break
			}
			from = k.key(mark) + "\x00"
			if !delivered.Covers(mark) {
				unsure = true
			} else if places[mark.Place] == nil {
				if err := k.remove(&batch, mark); err != nil {
					return unsure, err
				}
			}
		}
		if _, err := k.buffer.Submit(ctx, &batch); err != nil {
			return unsure, err
		}
	}
}
