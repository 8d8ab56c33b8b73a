package egress

import (
	"context"
	"errors"
	"io"
	"slices"
	"testing"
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
