package egress

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"

	"sluice/internal/message"
)

const farRoundTrip = 50 * time.Millisecond // so lockstep carries 20 messages a second

// A farLane is one publisher's numbered messages on their way to a distant broker, on a fake clock.
type farLane struct {
	pipeline Pipeline
	refuses  func(n int) bool // may be nil

	published, delivered int
	stored               []int // at the broker, with repeats
	deepest              int   // the most that were in flight
}

func onFarLane(t *testing.T, name string, test func(*testing.T, *farLane)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { test(t, &farLane{pipeline: Pipeline{Lockstep: Lockstep{On: true}}}) })
	})
}

// run publishes at a rate for a time, and delivers as a lane does.
func (l *farLane) run(perSecond int, length time.Duration) {
	began, before := time.Now(), l.published
	backlog := func() int {
		l.published = before + int(min(time.Since(began), length).Seconds()*float64(perSecond))
		return l.published - l.delivered
	}
	m := new(message.Message)
	for l.deepest = 0; time.Since(began) < length; {
		batch := &Batch{records: min(backlog(), 512), backlog: backlog}
		for i := range batch.records {
			batch.Items = append(batch.Items, Item{Message: m, Topic: "t", Mark: message.Mark{Run: 1, Place: uint64(l.delivered + i)}})
		}
		err := l.pipeline.Carry(batch, l.carry)(context.Background())
		if err == nil {
			l.delivered += batch.records
		}
		if err != nil || batch.records == 0 {
			time.Sleep(100 * time.Millisecond)
		}
	}
	backlog()
}

func (l *farLane) carry(_ context.Context, items []Outgoing) (err error) {
	time.Sleep(farRoundTrip)
	l.deepest = max(l.deepest, len(items))
	for i := range items {
		n := int(items[i].Mark.Place)
		if l.refuses != nil && l.refuses(n) {
			items[i].Deferred, err = true, errors.New("not now")
			continue
		}
		items[i].Taken, l.stored = true, append(l.stored, n)
	}
	return err
}

func refusingOnce(which int) func(int) bool {
	return func(n int) bool {
		refused := n == which
		if refused {
			which = -1
		}
		return refused
	}
}

func (l *farLane) expectLockstep(t *testing.T) {
	t.Helper()
	for i, n := range l.stored {
		if n != i {
			t.Fatalf("message %d came in place %d", n, i)
		}
	}
	if l.deepest != 1 {
		t.Errorf("%d were in flight", l.deepest)
	}
}

func (l *farLane) expectBacklogUnder(t *testing.T, most int) {
	t.Helper()
	if left := l.published - l.delivered; left >= most {
		t.Errorf("%d of %d still wait", left, l.published)
	}
}

// expectTrueOrderLast requires that the last copies of all that was delivered are in order.
func (l *farLane) expectTrueOrderLast(t *testing.T) {
	t.Helper()
	last := map[int]int{}
	for i, n := range l.stored {
		last[n] = i + 1
	}
	for n := range l.delivered {
		if last[n] <= last[n-1] {
			t.Fatalf("message %d is missing, or came last before the one ahead of it", n)
		}
	}
}

func TestLockstepHoldsWhileItWillCatchUp(t *testing.T) {
	onFarLane(t, "an outage's backlog", func(t *testing.T, l *farLane) {
		l.published, l.refuses = 2000, refusingOnce(1500)
		l.run(10, 4*time.Minute)
		l.expectLockstep(t)
		l.expectBacklogUnder(t, 10)
	})
	onFarLane(t, "bursts", func(t *testing.T, l *farLane) {
		for range 5 {
			l.published += 500
			l.run(0, 30*time.Second)
			l.expectLockstep(t)
		}
	})
	onFarLane(t, "a long backlog after a refusal", func(t *testing.T, l *farLane) {
		l.published, l.refuses = 100_000, refusingOnce(5)
		l.run(10, 5*time.Minute)
		l.expectLockstep(t)
	})
	onFarLane(t, "a full queue with a slow consumer", func(t *testing.T, l *farLane) {
		room := rate.NewLimiter(3, 1)
		l.refuses = func(int) bool { return !room.Allow() }
		l.run(50, 5*time.Minute)
		l.expectLockstep(t)
	})
	onFarLane(t, "strict order", func(t *testing.T, l *farLane) {
		l.pipeline.Lockstep.Always = true
		l.run(100, time.Minute)
		l.expectLockstep(t)
	})
}

func TestLockstepGivesWayWhenItWouldNeverCatchUp(t *testing.T) {
	onFarLane(t, "a fast publisher, until it slows", func(t *testing.T, l *farLane) {
		l.run(500, time.Minute)
		l.expectBacklogUnder(t, 500)
		l.run(5, time.Minute)
		l.published += 2000
		l.run(5, time.Minute)
		l.expectLockstep(t)
	})
	onFarLane(t, "a backlog of hours", func(t *testing.T, l *farLane) {
		l.published = 100_000
		l.run(0, time.Minute)
		l.expectBacklogUnder(t, 1)
	})
	onFarLane(t, "a refusal on the way", func(t *testing.T, l *farLane) {
		l.refuses = refusingOnce(3000)
		l.run(100, 5*time.Minute)
		l.expectBacklogUnder(t, 200)
		l.expectTrueOrderLast(t)
		if slices.IsSorted(l.stored) {
			t.Error("nothing overtook the refused message")
		}
	})
	onFarLane(t, "a refusal every few seconds", func(t *testing.T, l *farLane) {
		refusals := rate.NewLimiter(0.2, 1)
		l.refuses = func(int) bool { return refusals.Allow() }
		l.run(50, 10*time.Minute)
		l.expectBacklogUnder(t, 3000)
		l.expectTrueOrderLast(t)
	})
	onFarLane(t, "a quota above the publisher's rate", func(t *testing.T, l *farLane) {
		quota := rate.NewLimiter(100, 100)
		l.published, l.refuses = 5000, func(int) bool { return !quota.Allow() }
		l.run(50, 10*time.Minute)
		l.expectBacklogUnder(t, 200)
		l.expectTrueOrderLast(t)
	})
}

func TestWhatOvertookAMessageFollowsItAgainUnlessThatIsDead(t *testing.T) {
	for name, c := range map[string]struct {
		first Outgoing
		err   error
		again []uint64
	}{
		"deferred":   {Outgoing{Deferred: true}, errors.New("full"), []uint64{0, 2}},
		"unanswered": {Outgoing{}, errors.New("silent"), []uint64{0, 2}},
		"returned":   {Outgoing{Missing: errors.New("no queue")}, nil, []uint64{0, 2}},
		"dead":       {Outgoing{}, Refusef("too large"), []uint64{0}},
	} {
		p := Pipeline{Lockstep: Lockstep{On: true, doublings: 2, review: time.Now().Add(time.Hour)}}
		batch := outBatch("a", "b", "a")
		_ = p.Carry(batch, func(_ context.Context, items []Outgoing) error {
			items[0].Deferred, items[0].Missing, items[1].Taken, items[2].Taken = c.first.Deferred, c.first.Missing, true, true
			return c.err
		})(t.Context())
		var again []uint64
		err := p.Carry(batch, func(_ context.Context, items []Outgoing) error {
			for i := range items {
				items[i].Taken, again = true, append(again, items[i].Mark.Place)
			}
			return nil
		})(t.Context())
		if err != nil || !slices.Equal(again, c.again) {
			t.Errorf("%s: sent %v again, not %v; error %v", name, again, c.again, err)
		}
	}
}
