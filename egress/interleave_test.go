package egress

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"sluice/internal/message"
)

// bursts returns runs of messages, each from the publisher and about the topic and key that next gives.
func bursts(runs, length int, next func(run int) (publisher, topic, key int)) *Batch {
	batch := new(Batch)
	for run := range runs {
		publisher, topic, key := next(run)
		for range length {
			batch.Items = append(batch.Items, Item{
				Mark: message.Mark{Run: 1, Place: uint64(len(batch.Items) + 1)}, Topic: fmt.Sprint(topic), Key: fmt.Append(nil, key),
				Message: &message.Message{Client: fmt.Sprint(publisher)},
			})
		}
	}
	return batch
}

// carryAll sends a batch in lockstep until a broker has it all, and returns the rounds that it took whole or in part.
func carryAll(t *testing.T, batch *Batch, roundTime time.Duration, refuses func() bool) (rounds [][]*Item) {
	synctest.Test(t, func(t *testing.T) {
		p := &Pipeline{Lockstep: Lockstep{On: true, Always: true}}
		carry := func(_ context.Context, items []Outgoing) error {
			time.Sleep(roundTime)
			rounds = append(rounds, nil)
			for i := range items {
				if refuses() {
					return errors.New("not now")
				}
				items[i].Taken, rounds[len(rounds)-1] = true, append(rounds[len(rounds)-1], items[i].Item)
			}
			return nil
		}
		for err := errors.New("unsent"); err != nil; {
			err = p.Carry(batch, carry)(t.Context())
		}
	})
	return rounds
}

func TestBurstsOfManyPublishersShareTheirRoundsOnAQuickLine(t *testing.T) {
	batch := bursts(64, 16, func(run int) (int, int, int) { return run, 0, run })
	never := func() bool { return false }
	if rounds := carryAll(t, batch, time.Millisecond, never); len(rounds) > 17 {
		t.Errorf("16 messages from each took %d rounds", len(rounds))
	}
	var last uint64
	for _, round := range carryAll(t, batch, spanTime, never) {
		for _, item := range round {
			if item.Mark.Place != last+1 {
				t.Fatalf("on a slow line %d came after %d, so a crash could repeat more than a round", item.Mark.Place, last)
			}
			last++
		}
	}
}

func TestTakingTurnsKeepsTheOrderOfEachPublisherAndEachKey(t *testing.T) {
	for seed := range uint64(100) {
		r := rand.New(rand.NewPCG(seed, 0))
		batch := bursts(40, 1+r.IntN(5), func(int) (int, int, int) { return r.IntN(8), r.IntN(3), r.IntN(4) })
		last, arrived := map[string]uint64{}, 0
		for _, round := range carryAll(t, batch, time.Millisecond, func() bool { return r.IntN(30) == 0 }) {
			inFlight := map[streamKey]bool{}
			for _, item := range round {
				for _, of := range []string{"publisher " + item.Message.Client, "topic " + item.Topic + ", key " + string(item.Key)} {
					if last[of] >= item.Mark.Place || inFlight[item.stream()] {
						t.Fatalf("seed %d: %d of %s came after or with %d", seed, item.Mark.Place, of, last[of])
					}
					last[of] = item.Mark.Place
				}
				inFlight[item.stream()] = true
				arrived++
			}
		}
		if arrived != len(batch.Items) {
			t.Fatalf("seed %d: %d of %d arrived", seed, arrived, len(batch.Items))
		}
	}
}
