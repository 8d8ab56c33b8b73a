package backoff

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestPausesDoubleUpToALimitAndStartAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var timer Timer
		want := func(when string, most time.Duration) {
			t.Helper()
			began := time.Now()
			timer.Wait(t.Context())
			if took := time.Since(began); took < most/2 || took >= most {
				t.Errorf("%s: paused for %v, want from %v to %v", when, took, most/2, most)
			}
		}
		for _, ms := range []int{100, 200, 400, 800, 1600, 3200, 6400, 10_000, 10_000} {
			want("in a run of failures", time.Duration(ms)*time.Millisecond)
		}
		time.Sleep(longest + time.Second)
		want("after an attempt that lasted", first)
		want("after the next", 2*first)
		timer.Reset()
		want("after a reset", first)

		ended, cancel := context.WithCancel(t.Context())
		cancel()
		began := time.Now()
		if timer.Wait(ended); time.Since(began) > 0 {
			t.Errorf("paused for %v after its context had ended", time.Since(began))
		}
	})
}
