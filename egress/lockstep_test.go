package egress_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"sluice/egress"
	"sluice/internal/message"
	"sluice/routing"
)

const farRoundTrip = 200 * time.Millisecond // so lockstep carries 5 messages a second

// A farBroker takes one publisher's numbered messages at the end of a long line. It can turn one
// away and take the next. The rig's lock guards its fields.
type farBroker struct {
	rig       *rig
	pipeline  egress.Pipeline
	refuses   func(n int) bool // may be nil
	lacks     bool             // the topic
	published int
	stored    []int // with repeats
	deepest   int   // the most that were in flight
}

type farSession struct {
	*egress.Pipeline
	broker *farBroker
}

func (b *farBroker) Open(context.Context, message.Lane) (egress.Session, error) {
	return farSession{&b.pipeline, b}, nil
}

func (farSession) Terms() egress.Terms         { return egress.Terms{Messages: 256} }
func (farSession) Alive(context.Context) error { return nil }
func (farSession) Close()                      {}

func (s farSession) Send(_ context.Context, batch *egress.Batch) (func(context.Context) error, error) {
	return s.Carry(batch, s.broker.carry), nil
}

func (b *farBroker) carry(ctx context.Context, items []egress.Outgoing) (err error) {
	time.Sleep(farRoundTrip)
	b.rig.mu.Lock()
	defer b.rig.mu.Unlock()
	b.deepest = max(b.deepest, len(items))
	for i := range items {
		n, _ := strconv.Atoi(string(items[i].Message.Payload))
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case b.lacks:
			items[i].Missing = errors.New("no queue")
		case b.refuses != nil && b.refuses(n):
			items[i].Deferred, err = true, errors.New("not now")
		default:
			items[i].Taken, b.stored = true, append(b.stored, n)
		}
	}
	return err
}

func withFarBroker(t *testing.T, name string, b *farBroker, test func(*farBroker)) {
	t.Run(name, func(t *testing.T) {
		b.pipeline.Lockstep.On = true
		inBubble(t, 1, func(r *rig) { b.rig, r.destination = r, b }, func(*rig) { test(b) })
	})
}

func (b *farBroker) publish(n int) {
	var messages []string
	for range n {
		messages = append(messages, "t="+strconv.Itoa(b.published))
		b.published++
	}
	b.rig.publish(messages...)
}

func (b *farBroker) flow(perSecond int, length time.Duration) {
	for range length / time.Second {
		b.publish(perSecond)
		time.Sleep(time.Second)
	}
}

// seen returns what the broker has stored, and the most that were in flight since the last call.
func (b *farBroker) seen() (stored []int, deepest int) {
	b.rig.set(func() { stored, deepest, b.deepest = slices.Clone(b.stored), b.deepest, 0 })
	return stored, deepest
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

func refusingAbove(perSecond rate.Limit, burst int) func(int) bool {
	quota := rate.NewLimiter(perSecond, burst)
	return func(int) bool { return !quota.Allow() }
}

func (b *farBroker) expectLockstep() {
	b.rig.t.Helper()
	stored, deepest := b.seen()
	for i, n := range stored {
		if n != i {
			b.rig.t.Fatalf("message %d came in place %d", n, i)
		}
	}
	if deepest != 1 {
		b.rig.t.Errorf("%d were in flight", deepest)
	}
}

// expectCaughtUp requires a small backlog, and that the last copies of all the rest are in order.
func (b *farBroker) expectCaughtUp(most int) {
	b.rig.t.Helper()
	left := int(b.rig.loop.Status().Backlog)
	if left > most {
		b.rig.t.Errorf("%d of %d still wait", left, b.published)
	}
	stored, _ := b.seen()
	last := map[int]int{}
	for i, n := range stored {
		last[n] = i + 1
	}
	for n := range b.published - left {
		if last[n] <= last[n-1] {
			b.rig.t.Fatalf("message %d is missing, or came last before the one ahead of it", n)
		}
	}
}

func TestLockstepHoldsWhileItWillCatchUp(t *testing.T) {
	withFarBroker(t, "an outage's backlog", &farBroker{refuses: refusingOnce(120)}, func(b *farBroker) {
		b.publish(150)
		b.flow(2, 4*time.Minute)
		b.expectLockstep()
		b.expectCaughtUp(2)
	})
	withFarBroker(t, "bursts", new(farBroker), func(b *farBroker) {
		for range 3 {
			b.publish(100)
			time.Sleep(30 * time.Second)
			b.expectLockstep()
		}
	})
	withFarBroker(t, "a long backlog after a refusal", &farBroker{refuses: refusingOnce(5)}, func(b *farBroker) {
		b.publish(5000)
		b.flow(2, time.Minute)
		b.expectLockstep()
	})
	withFarBroker(t, "a full queue with a slow consumer", &farBroker{refuses: refusingAbove(1, 1)}, func(b *farBroker) {
		b.flow(10, 2*time.Minute)
		b.expectLockstep()
	})
	strict := new(farBroker)
	strict.pipeline.Lockstep.Always = true
	withFarBroker(t, "strict order", strict, func(b *farBroker) {
		b.flow(20, time.Minute)
		b.expectLockstep()
	})
}

func TestLockstepGivesWayWhenItWouldNeverCatchUp(t *testing.T) {
	withFarBroker(t, "a fast publisher, until it slows", new(farBroker), func(b *farBroker) {
		b.flow(50, time.Minute)
		b.expectCaughtUp(50)
		b.flow(1, 30*time.Second)
		b.seen()
		b.publish(200)
		b.flow(1, 30*time.Second)
		b.expectLockstep()
	})
	withFarBroker(t, "a long backlog", new(farBroker), func(b *farBroker) {
		b.publish(5000)
		time.Sleep(time.Minute)
		b.expectCaughtUp(0)
	})
	withFarBroker(t, "a refusal on the way", &farBroker{refuses: refusingOnce(500)}, func(b *farBroker) {
		b.flow(25, 3*time.Minute)
		b.expectCaughtUp(50)
		if stored, _ := b.seen(); slices.IsSorted(stored) {
			b.rig.t.Error("nothing overtook the refused message")
		}
	})
	refusals := rate.NewLimiter(0.125, 1)
	withFarBroker(t, "a refusal every few seconds", &farBroker{refuses: func(int) bool { return refusals.Allow() }}, func(b *farBroker) {
		b.flow(12, 3*time.Minute)
		b.expectCaughtUp(50)
	})
	withFarBroker(t, "a quota above the publisher's rate", &farBroker{refuses: refusingAbove(25, 25)}, func(b *farBroker) {
		b.publish(500)
		b.flow(12, 3*time.Minute)
		b.expectCaughtUp(50)
	})
}

func TestAnInterruptedBatchRepeatsOnlyWhatWasInFlight(t *testing.T) {
	restart := func(r *rig) { r.stop(); r.start() }
	for name, c := range map[string]struct {
		parked    bool
		copies    int
		interrupt func(*rig)
		repeats   int
	}{
		"a stop":                {false, 1, restart, 0},
		"a stop in a record":    {false, 3, restart, 0},
		"a stop while unparked": {true, 1, restart, 0},
		"a power cut":           {false, 1, (*rig).powerCut, 2},
	} {
		withFarBroker(t, name, &farBroker{lacks: c.parked}, func(b *farBroker) {
			r := b.rig
			r.routes = routesTo([]routing.Destination{{}, {Topic: "u"}, {Topic: "u", Key: "k"}}[:c.copies]...)
			restart(r)
			b.publish(200)
			time.Sleep(time.Second)
			r.set(func() { b.lacks = false })
			time.Sleep(10*time.Second + farRoundTrip/2)
			if status := r.loop.Status(); status.Delivered == 0 || status.Backlog == 0 || status.Backlog == 200 {
				r.t.Errorf("status does not show the batch half way: %+v", status)
			}
			c.interrupt(r)
			time.Sleep(3 * time.Minute)
			b.expectCaughtUp(0)
			if stored, _ := b.seen(); len(stored) > 200*c.copies+c.repeats {
				r.t.Errorf("the broker has %d", len(stored))
			}
		})
	}
}
