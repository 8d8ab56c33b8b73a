package egress

import (
	"context"
	"errors"
	"io"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"sluice/internal/message"
)

// triesUntilRefused hangs up on one message alone until it is refused.
func triesUntilRefused(a *Attempts, place uint64) (tries int) {
	for tries = 1; tries < 1000; tries++ {
		if errors.As(a.Judge(message.Mark{Run: 1, Place: place}, 1, &HangUp{io.EOF}), new(*Refusal)) {
			break
		}
	}
	return tries
}

func TestAReceiverThatHangsUpOnEverythingMakesFewDeadLetters(t *testing.T) {
	var a Attempts
	var tries []int
	for place := range uint64(7) {
		tries = append(tries, triesUntilRefused(&a, place))
	}
	_ = a.Judge(message.Mark{Run: 1, Place: 7}, 1, nil)
	tries = append(tries, triesUntilRefused(&a, 8))
	if want := []int{5, 5, 5, 5, 10, 20, 40, 5}; !slices.Equal(tries, want) {
		t.Errorf("messages were refused after %v hang-ups, not %v", tries, want)
	}
}

func TestOnlyAHangUpIsEverBlamedOnAMessage(t *testing.T) {
	var a Attempts
	first := a.Patience(time.Second, 0)
	for range 100 {
		for _, err := range []error{io.EOF, context.DeadlineExceeded} {
			if got := a.Judge(message.Mark{Run: 1}, 1, err); !errors.Is(got, err) || errors.As(got, new(*Refusal)) {
				t.Fatalf("%v became %v", err, got)
			}
		}
	}
	if last := a.Patience(time.Second, 0); first != time.Second || last != 16*time.Second {
		t.Errorf("its patience went from %v to %v", first, last)
	}
}

func TestPipelineFindsTheMessageThatKillsTheConnection(t *testing.T) {
	var p Pipeline
	batch, stored := outBatch("a", "b", "killer", "c"), map[string]int{}
	// The broker answers nothing of a round that it hangs up on.
	carry := func(_ context.Context, items []Outgoing) error {
		for _, out := range items {
			if out.Topic == "killer" {
				return &HangUp{io.EOF}
			}
			stored[out.Topic]++
		}
		for i := range items {
			items[i].Taken = true
		}
		return nil
	}
	for range 1 + hangUps {
		refusal, refused := errors.AsType[*Refusal](p.Carry(batch, carry)(t.Context()))
		if refused && len(refusal.Rejected) == 1 && refusal.Rejected[batch.Items[2].Mark] != nil && stored["a"] == 2 && stored["c"] == 0 {
			return
		}
	}
	t.Errorf("the killer was not refused by name, or the broker has %v", stored)
}

func TestLockstepGivesWayOnlyToABacklogOnABrokerThatHasTurnedNothingAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const roundTrip = 50 * time.Millisecond
		refuse := false
		// most returns the most messages that were in flight together.
		most := func(p *Pipeline, topics ...string) (n int) {
			_ = p.Carry(outBatch(topics...), func(_ context.Context, items []Outgoing) error {
				time.Sleep(roundTrip)
				n = max(n, len(items))
				for i := range items {
					items[i].Taken, items[i].Deferred = !refuse, refuse
				}
				if refuse {
					return errors.New("not now")
				}
				return nil
			})(t.Context())
			return n
		}
		expect := func(what string, got int, ok bool) {
			t.Helper()
			if !ok {
				t.Errorf("%s: %d in flight", what, got)
			}
		}
		burst, backlog := slices.Repeat([]string{"a"}, 100), slices.Repeat([]string{"a"}, 1000)
		p := &Pipeline{Lockstep: Lockstep{For: 10 * time.Second}}
		for range 5 {
			n := most(p, burst...)
			expect("a burst", n, n == 1)
			n = most(p, "a", "b", "c")
			expect("three streams", n, n == 3)
		}
		n := most(p, backlog...)
		expect("a backlog", n, n > 100)

		refuse = true
		most(p, "a")
		refuse = false
		n = most(p, backlog...)
		expect("a backlog after a refusal", n, n == 1)
		n = most(&Pipeline{Lockstep: Lockstep{For: time.Second, Always: true}}, backlog...)
		expect("a backlog in strict order", n, n == 1)
	})
}
