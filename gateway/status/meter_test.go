package status

import (
	"testing"
	"time"
)

func TestTimeToDrainFollowsTheLastTenSeconds(t *testing.T) {
	var m meter
	now, backlog := time.Now(), uint64(0)
	pass := func(seconds int, change int64) float64 {
		for range seconds {
			now, backlog = now.Add(time.Second), backlog+uint64(change)
			m.add(now, backlog)
		}
		return drainSeconds(backlog, m.rate())
	}
	if got := pass(100, 1000); got != 0 {
		t.Errorf("a growing backlog drains in %v s", got)
	}
	if got := pass(20, -500); got != 180 {
		t.Errorf("90,000 messages at 500 a second drain in %v s", got)
	}
	if got := pass(10, 0); got != 0 {
		t.Errorf("a stalled backlog drains in %v s", got)
	}
}

func TestABurstDoesNotHideTheDrainThatFollowsIt(t *testing.T) {
	var m meter
	for i, c := range []struct{ backlog, seconds uint64 }{{0, 0}, {100, 0}, {90, 0}, {80, 8}, {120, 0}} {
		m.add(time.Unix(int64(i), 0), c.backlog)
		if got := drainSeconds(c.backlog, m.fall()); got != float64(c.seconds) {
			t.Errorf("sample %d: %v seconds, want %d", i, got, c.seconds)
		}
	}
}
