package egress_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

// A reload may replace the loop at this point, and its successor knows of no hold.
func TestAnEpochThatEndsWithTheLastParkedMessageHoldsUpNoAck(t *testing.T) {
	inBubble(t, 0, func(r *rig) { r.missing["late"] = true }, func(r *rig) {
		r.publish("late=1")
		r.expect("late")
		r.set(func() {
			clear(r.missing)
			r.mishap = func() (before, after error) {
				go func() { _ = r.loop.Pause(ctx, true) }()
				return nil, nil
			}
		})
		r.expect("late", "1")
		soon, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		r.must(r.buffer.Delivered(soon, r.buffer.Latest(), "core"))
	})
}

func TestAnEpochEndsAtOnceWhilePrepareWaits(t *testing.T) {
	inBubble(t, 0, func(r *rig) { r.stuck = true }, func(r *rig) {
		r.publish("t=1")
		synctest.Wait()
		began := time.Now()
		r.must(r.loop.Pause(ctx, true))
		if took := time.Since(began); took > time.Second {
			t.Errorf("the pause took %v", took)
		}
		r.expectCounts(1, 0) // giving up on Prepare is no refusal
		r.set(func() { r.stuck = false })
		r.must(r.loop.Pause(ctx, false))
		r.expect("t", "1")
	})
}
