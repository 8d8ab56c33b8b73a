package egress_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"sluice/buffer/simdisk"
	"sluice/egress"
	"sluice/internal/message"
	"sluice/routing"
)

func TestAMissingTopicParksWhileOthersFlow(t *testing.T) {
	inBubble(t, 0, func(r *rig) { r.missing["late"] = true }, func(r *rig) {
		r.publish("late=1", "here=1", "late=2", "here=2")
		r.expect("here", "1", "2")
		r.powerCut()
		r.publish("late=3", "here=3")
		r.expect("here", "1", "2", "3")
		want := []egress.Parked{{Topic: "late", Lane: message.Normal, Messages: 3, Reason: "no such topic"}}
		if s := r.expectCounts(3, 0); !s.Connected || !slices.Equal(s.Parked, want) {
			t.Errorf("status %+v", s)
		}
		r.set(func() { clear(r.missing) })
		r.publish("late=4")
		r.expect("late", "1", "2", "3", "4")
		r.expectCounts(0, 0)
	})
}

func TestACorrectedTemplateHealsWhatIsParked(t *testing.T) {
	inBubble(t, 0, func(r *rig) { r.missing["tpyo"], r.routes = true, routesTo(routing.Destination{Topic: "tpyo"}) }, func(r *rig) {
		r.publish("t=1", "t=2")
		r.expect("typo")
		r.routes = routesTo(routing.Destination{Topic: "typo"})
		r.powerCut()
		r.publish("t=3")
		r.expect("typo", "1", "2", "3")
		r.expectCounts(0, 0)
	})
}

func TestWhenParkingIsFullTheLaneWaitsAndSaysWhy(t *testing.T) {
	inBubble(t, 0, func(r *rig) { r.missing["late"] = true }, func(r *rig) {
		var want []string
		for i := range 160 {
			want = append(want, fmt.Sprintf("%-60000d", i))
			r.publish("late=" + want[i])
			time.Sleep(time.Second)
		}
		if s := r.expectCounts(160, 0); !strings.Contains(s.Cause, `waits for topic "late": no such topic`) || !s.Connected || !r.buffer.Room() {
			t.Errorf("status %+v", s)
		}
		r.set(func() { clear(r.missing) })
		r.expect("late", want...)
	})
}

func TestOnlyWhatIsRefusedAloneIsADeadLetter(t *testing.T) {
	inBubble(t, 0, func(r *rig) { r.terms.InFlight = 4 }, func(r *rig) {
		r.publish("t=1", "t=2", "t=poison", "t=3", "bad name=x", "t=4", "t=5")
		r.expect("t", "1", "2", "3", "4", "5")
		r.powerCut()
		r.expectCounts(0, 2)
		letters, err := r.loop.Dead(0, 10)
		r.must(err)
		slices.SortFunc(letters, func(a, b egress.Letter) int { return strings.Compare(a.Reason, b.Reason) })
		if letters[0].Reason != "illegal topic" || letters[1].Reason != "too large" || string(letters[1].Message.Payload) != "poison" {
			t.Fatalf("letters %+v", letters)
		}
		if _, err := r.loop.Drop(ctx, letters[0].Number, 999); !errors.Is(err, egress.ErrNoLetter) {
			t.Errorf("dropping an unknown letter gave %v", err)
		}

		// Retried too soon, both die again.
		if n, err := r.loop.Retry(ctx, time.Second); n.Kept != 2 || err != nil {
			t.Fatal(n, err)
		}
		r.expect("t", "1", "2", "3", "4", "5")
		r.expectCounts(0, 2)

		r.set(func() { r.lenient, r.down = true, true })
		r.powerCut()
		_, err = r.loop.Retry(ctx, 0)
		r.must(err)
		r.powerCut()
		r.set(func() { r.down = false })
		r.expect("t", "1", "2", "3", "4", "5", "poison")
		if r.ids["poison"] != letters[1].Message.ID {
			t.Errorf("it was %v and came as %v", letters[1].Message.ID, r.ids["poison"])
		}
		if stranded := egress.Diversions(r.buffer); len(stranded) != 1 || stranded[0].Messages != 1 {
			t.Errorf("stranded: %v", stranded)
		}
		if n, err := r.loop.Drop(ctx); n != 1 || err != nil {
			t.Fatal(n, err)
		}
		r.expectCounts(0, 0)
	})
}

func TestARetryGoesOnlyWhereTheMessageHasNotBeen(t *testing.T) {
	inBubble(t, 0, func(r *rig) {
		r.routes = routesTo(routing.Destination{Topic: "first"}, routing.Destination{Topic: "toxic"})
	}, func(r *rig) {
		r.must(r.try(message.Bulk, "t=1"))
		r.expect("first", "1")
		r.routes[0].To[1].Topic = "second"
		r.powerCut()
		_, err := r.loop.Retry(ctx, 0)
		r.must(err)
		r.expect("second", "1")
		r.expect("first", "1")
	})
}

func TestPoisonIsFoundWithoutACursorToo(t *testing.T) {
	inBubble(t, 0, func(r *rig) {
		r.forgets = true
		r.routes = routesTo(routing.Destination{Topic: "a"}, routing.Destination{Topic: "b"}, routing.Destination{Topic: "c"}, routing.Destination{Topic: "toxic"})
	}, func(r *rig) {
		r.publish("t=1", "t=2")
		time.Sleep(time.Minute)
		r.expectCounts(0, 2)
		if got := slices.Compact(r.got["c"]); !slices.Equal(got, []string{"1", "2"}) {
			t.Errorf("got %q", got)
		}
	})
}

func TestATemplateThatFailsMakesADeadLetterThatARetryHeals(t *testing.T) {
	inBubble(t, 0, func(r *rig) { r.routes = routesTo(routing.Destination{Topic: "{payload.kind}"}) }, func(r *rig) {
		r.publish(`t={"kind":"a"}`, `t={}`)
		r.expect("a", `{"kind":"a"}`)
		r.expectCounts(0, 1)
		r.routes = routesTo(routing.Destination{Topic: "b"}, routing.Destination{Topic: "c"})
		r.powerCut()
		_, err := r.loop.Retry(ctx, 0)
		r.must(err)
		r.expect("b", "{}")
		r.expect("c", "{}")
	})
}

func TestALaneThatStallsDoesNotRepeatWhatWasInFlight(t *testing.T) {
	inBubble(t, 0, func(r *rig) {
		r.forgets, r.missing["late"], r.terms = true, true, egress.Terms{Messages: 1, InFlight: 2}
	}, func(r *rig) {
		r.fillQueues()
		r.publish("here=1", "late=2")
		r.expect("here", "1")
		r.expectCounts(1, 0)
	})
}

func TestAPowerCutDuringARetryNeitherLosesNorCopiesTheLetter(t *testing.T) {
	for seed := range uint64(24) {
		inBubble(t, seed, nil, func(r *rig) {
			r.publish("t=poison")
			r.expect("t")
			r.set(func() { r.lenient = true })
			calls := seed % 6
			r.disk.Inject(func(string, string) simdisk.Fault {
				if calls--; calls == 0 {
					return simdisk.PowerCut
				}
				return simdisk.None
			})
			_, _ = r.loop.Retry(ctx, 0) // it may or may not have happened
			r.powerCut()
			_, err := r.loop.Retry(ctx, 0)
			r.must(err)
			r.expect("t", "poison")
			r.expectCounts(0, 0)
		})
	}
}

func TestAMessageThatMayHaveBeenParkedIsNotSentBeforeARestart(t *testing.T) {
	inBubble(t, 0, nil, func(r *rig) {
		r.publish("other=first")
		r.expect("other", "first")
		r.set(func() { r.missing["t"] = true })
		r.disk.Inject(func(op, path string) simdisk.Fault {
			if op == "sync" && strings.Contains(path, "store-") {
				return simdisk.IOError
			}
			return simdisk.None
		})
		r.publish("t=once")
		r.expect("t")
		r.set(func() { clear(r.missing) })
		r.expect("t")
		r.disk.Inject(nil)
		r.powerCut()
		r.expect("t", "once")
	})
}

func TestADeadLetterHasRoomWhenQueuesHaveNone(t *testing.T) {
	inBubble(t, 0, nil, func(r *rig) {
		r.fillQueues()
		r.publish("t=poison", "t=after")
		r.expect("t", "after")
		r.expectCounts(0, 1)
	})
}

func TestACrashAfterAParkedBatchIsSentKeepsItsDeadLetter(t *testing.T) {
	inBubble(t, 0, func(r *rig) { r.missing["late"] = true }, func(r *rig) {
		r.publish("late=1", "late=poison", "late=2")
		r.expect("late")
		r.set(func() {
			clear(r.missing)
			r.mishap = func() (before, after error) {
				if len(r.got["late"]) == 1 && r.loop.Status().DeadLettered > 0 {
					r.disk.PowerCut()
				}
				return nil, nil
			}
		})
		r.expect("late", "1", "2")
		r.powerCut()
		r.expect("late", "1", "2")
		r.expectCounts(0, 1)
	})
}

func TestTheMarksOfDeadLettersLastUntilTheCursorHasPassedThem(t *testing.T) {
	inBubble(t, 0, func(r *rig) { r.relays = true }, func(r *rig) {
		marks := func() (keys int, bytes int64) { return r.buffer.StateSize(`egress/"core"/aside/`) }
		for range 20 {
			r.publish("t=good", "bad name=x")
			time.Sleep(time.Second)
		}
		r.powerCut()
		time.Sleep(time.Second)
		r.expectCounts(40, 20)
		r.set(func() { r.relays = false })
		r.powerCut()
		time.Sleep(time.Second)
		r.publish("bad name=x")
		time.Sleep(time.Second)
		r.expectCounts(0, 21)
		if keys, bytes := marks(); keys != 1 || bytes > 20 {
			t.Errorf("%d bytes of marks are left, in %d keys", bytes, keys)
		}
	})
}
