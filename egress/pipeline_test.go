package egress

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"sluice/internal/message"
)

// outBatch makes an item of each topic. One named "big" has a large payload.
func outBatch(topics ...string) *Batch {
	batch := new(Batch)
	for i, topic := range topics {
		m := new(message.Message)
		if topic == "big" {
			m.Payload = make([]byte, 2*surelyFits)
		}
		batch.Items = append(batch.Items, Item{Message: m, Topic: topic, Mark: message.Mark{Run: 1, Place: uint64(i)}})
	}
	return batch
}

func TestPipelineSendsALargeMessageAloneAndRepeatsNothingTaken(t *testing.T) {
	var p Pipeline
	var trips []string
	hangUp := errors.New("too large")
	carry := func(_ context.Context, items []Outgoing) error {
		var topics []string
		for i := range items {
			topics, items[i].Taken = append(topics, items[i].Topic), items[i].Topic != "big" || hangUp == nil
		}
		if trips = append(trips, strings.Join(topics, " ")); slices.Contains(topics, "big") {
			return hangUp
		}
		return nil
	}
	batch := outBatch("a", "b", "big", "c", "big", "d")
	if err := p.Carry(batch, carry)(t.Context()); !errors.Is(err, hangUp) {
		t.Fatalf("got %v", err)
	}
	hangUp = nil
	err := p.Carry(batch, carry)(t.Context())
	if want := []string{"a b", "big", "big", "c big d"}; err != nil || !slices.Equal(trips, want) || len(p.taken) > 0 {
		t.Errorf("sent %q, not %q; error %v, and %d still remembered", trips, want, err, len(p.taken))
	}
}

func TestPipelineGivesACarrierThatStopsEarlyTheRestAndMoreTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sent []string
		err := new(Pipeline).Carry(outBatch("a", "b", "c"), func(ctx context.Context, items []Outgoing) error {
			time.Sleep(answerTime * 2 / 3)
			sent, items[0].Taken = append(sent, items[0].Topic), true
			return ctx.Err()
		})(t.Context())
		if err != nil || !slices.Equal(sent, []string{"a", "b", "c"}) {
			t.Errorf("sent %q; error %v", sent, err)
		}
	})
}

func TestPipelineTriesEachMissingTopicInTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p Pipeline
		fail := func(topics ...string) {
			err := p.Carry(outBatch(topics...), func(_ context.Context, items []Outgoing) error {
				for i := range items {
					items[i].Missing = errors.New("no queue")
				}
				return nil
			})(t.Context())
			if !errors.Is(err, errAbsent) {
				t.Fatalf("got %v", err)
			}
		}
		expect := func(want ...string) {
			t.Helper()
			missing, _ := p.Missing(t.Context(), []string{"a", "b", "fine"})
			if len(missing) != len(want) || slices.ContainsFunc(want, func(topic string) bool { return missing[topic] == nil }) {
				t.Fatalf("missing %v, not %q", missing, want)
			}
		}
		fail("a", "b")
		expect("a", "b")
		time.Sleep(absenceRest)
		expect()
		fail("a")
		expect("a", "b")
		time.Sleep(absenceRest)
		expect("a") // or b would never get its turn
	})
}

func TestPipelineOutwaitsABlockedBrokerButNotASilentOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		p := Pipeline{Blocked: func() bool { return time.Since(began) < time.Hour }}
		err := p.Carry(outBatch("a"), func(ctx context.Context, _ []Outgoing) error {
			<-ctx.Done()
			return ctx.Err()
		})(t.Context())
		if waited := time.Since(began); !errors.Is(err, context.DeadlineExceeded) || waited < time.Hour || waited > time.Hour+answerTime {
			t.Errorf("after %v: %v", waited, err)
		}
	})
}

func TestPipelineRestsEverLongerWhenATopicCostsTheConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p Pipeline
		var tries []int
		for second := range 1100 {
			if missing, _ := p.Missing(t.Context(), []string{"a"}); len(missing) == 0 {
				_ = p.Carry(outBatch("a"), func(_ context.Context, items []Outgoing) error {
					items[0].Missing = errors.New("denied")
					return nil
				})(t.Context())
				p.HungUp()
				tries = append(tries, second)
			}
			time.Sleep(time.Second)
		}
		if want := []int{0, 10, 40, 130, 400, 1000}; !slices.Equal(tries, want) {
			t.Errorf("tried at %v, not %v", tries, want)
		}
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
