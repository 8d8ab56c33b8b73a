package egress_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"sluice/buffer/simdisk"
	"sluice/internal/message"
	"sluice/routing"
)

func TestAnOutageIsNamedAndWaitedOutWithBackoff(t *testing.T) {
	inBubble(t, 0, func(r *rig) { r.down = true }, func(r *rig) {
		r.publish("a/b=1", "a/b=2")
		time.Sleep(10 * time.Minute)
		if s := r.expectCounts(2, 0); s.Connected || s.Cause != "connection refused" || time.Since(s.Since) != 10*time.Minute {
			t.Errorf("status %+v", s)
		}
		r.set(func() {
			gaps := map[time.Duration]bool{}
			for i := 10; i < len(r.opens); i++ {
				gaps[r.opens[i].Sub(r.opens[i-1])] = true
			}
			if len(r.opens) < 60 || len(r.opens) > 130 || len(gaps) < 40 {
				t.Errorf("%d attempts, with %d different gaps", len(r.opens), len(gaps))
			}
			r.down = false
		})
		r.expect("a.b", "1", "2")
		if s := r.expectCounts(0, 0); !s.Connected || s.Cause != "" || s.Delivered != 2 {
			t.Errorf("status %+v", s)
		}
	})
}

func TestASilentReceiverShowsWithinThirtySeconds(t *testing.T) {
	for _, messages := range [][]string{nil, {"t=1", "t=2", "t=3", "t=4"}} {
		inBubble(t, 0, func(r *rig) { r.terms.Timeout = 20 * time.Second }, func(r *rig) {
			time.Sleep(time.Second)
			r.set(func() { r.silent, r.down = true, true })
			r.publish(messages...)
			if time.Sleep(29 * time.Second); r.loop.Status().Connected {
				t.Error("still connected")
			}
			if r.set(func() { r.silent, r.down = false, false }); messages != nil {
				r.expect("t", "1", "2", "3", "4")
				if !slices.Equal(r.batches, []int{4, 2, 2}) {
					t.Errorf("batches of %v: the one that timed out was not halved", r.batches)
				}
			}
		})
	}
}

func TestBatchesFlyTogetherUpToTheLimit(t *testing.T) {
	inBubble(t, 0, func(r *rig) { r.terms.Messages, r.terms.InFlight, r.silent = 2, 3, true }, func(r *rig) {
		r.publish(slices.Repeat([]string{"t=p"}, 20)...)
		time.Sleep(time.Second)
		r.expectCounts(20, 0)
		if r.set(func() {}); !slices.Equal(r.batches, []int{2, 2, 2}) {
			t.Errorf("batches of %v", r.batches)
		}
	})
}

func TestWhatIsTooOldExpires(t *testing.T) {
	inBubble(t, 0, func(r *rig) { r.down, r.routes = true, routesTo(routing.Destination{Expire: time.Hour}) }, func(r *rig) {
		r.publish("t=stale")
		time.Sleep(40 * time.Minute)
		r.publish("t=fresh")
		r.powerCut()
		time.Sleep(40 * time.Minute)
		r.set(func() { r.down = false })
		r.expect("t", "fresh")
		if s := r.expectCounts(0, 0); s.Expired != 1 {
			t.Errorf("status %+v", s)
		}
	})
}

func TestIdenticalDestinationsGetOneCopy(t *testing.T) {
	inBubble(t, 0, func(r *rig) {
		r.routes = append(routesTo(routing.Destination{}, routing.Destination{Topic: "copy"}), routesTo(routing.Destination{})...)
		r.routes[1].Name = "again"
	}, func(r *rig) {
		r.publish("t=1")
		r.expect("t", "1")
		r.expect("copy", "1")
	})
}

func TestARelayKeepsTheBacklogUntilItHasPassedItOn(t *testing.T) {
	inBubble(t, 0, func(r *rig) { r.relays = true }, func(r *rig) {
		r.publish("t=1")
		r.expect("t", "1")
		first := r.cursors[message.Normal]
		r.publish("t=2")
		r.expect("t", "1", "2")
		r.powerCut()
		r.expect("t", "1", "2")
		r.expectCounts(2, 0)

		// The relay passes one on, and loses its disk with the other.
		r.set(func() { r.passedOn, r.cursors[message.Normal] = first, first })
		r.powerCut()
		r.expect("t", "1", "2", "2")
		r.expectCounts(1, 0)
		r.set(func() {
			close(r.more)
			r.passedOn, r.more = r.cursors[message.Normal], make(chan struct{})
		})
		r.expect("t", "1", "2", "2")
		r.expectCounts(0, 0)
	})
}

func TestMoreRunsThanAReceiverRemembersStillArriveOnce(t *testing.T) {
	inBubble(t, 0, func(r *rig) { r.down = true }, func(r *rig) {
		var want []string
		for i := range 2 * message.CursorRuns {
			want = append(want, fmt.Sprint(i))
			r.publish("t=" + want[i])
			r.powerCut()
		}
		// The last reply is lost, so the loop must go by what the receiver remembers.
		r.set(func() {
			r.down, r.terms.InFlight = false, 200
			r.mishap = func() (before, after error) {
				if len(r.got["t"]) == len(want)-1 {
					r.disk.PowerCut()
				}
				return nil, nil
			}
		})
		r.expect("t", want...)
		r.powerCut()
		r.expect("t", want...)
	})
}

func TestAReceiverWithNoCursorGetsATenthOfASecondAgainAtMost(t *testing.T) {
	inBubble(t, 0, func(r *rig) { r.forgets, r.down, r.terms.Messages = true, true, 1 }, func(r *rig) {
		var messages []string
		for i := range 3000 {
			messages = append(messages, fmt.Sprint("t=", i))
		}
		r.publish(messages...)
		r.set(func() { r.down = false })
		const crashes, eachTenth = 3, 100 // the receiver takes one a millisecond
		for range crashes {
			r.powerCut()
			time.Sleep(730 * time.Millisecond)
		}
		r.powerCut()
		time.Sleep(time.Minute)
		r.expectCounts(0, 0)
		r.set(func() {
			if repeats := len(r.got["t"]) - len(messages); repeats < 0 || repeats > crashes*(eachTenth+1) {
				t.Errorf("%d repeats", repeats)
			}
		})
	})
}

func TestAStopLeavesNoRecordHalfSent(t *testing.T) {
	inBubble(t, 0, func(r *rig) {
		r.forgets, r.terms.Messages = true, 1
		r.routes = routesTo(routing.Destination{Topic: "a"}, routing.Destination{Topic: "b"}, routing.Destination{Topic: "c"})
	}, func(r *rig) {
		r.publish("t=1", "t=2")
		time.Sleep(time.Millisecond / 2) // the first copy is in flight
		r.stop()
		r.start()
		for _, topic := range []string{"a", "b", "c"} {
			r.expect(topic, "1", "2")
		}
	})
}

// Topics come and go, batches fail before and after they land, some messages are
// poison, and the power fails at any write.
func TestEveryMessageArrivesOnceInOrderOrIsOneDeadLetter(t *testing.T) {
	t.Parallel()
	seeds := uint64(150)
	if testing.Short() {
		seeds = 8
	}
	for seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			rng, luck := rand.New(rand.NewPCG(seed, 0)), rand.New(rand.NewPCG(seed, 1))
			inBubble(t, seed, func(r *rig) {
				r.terms.Messages, r.terms.InFlight = 1+rng.IntN(12), 1+rng.IntN(3)
				r.routes = routesTo(routing.Destination{}, routing.Destination{Topic: "copy.{topic}"})
				r.mishap = func() (before, after error) {
					errs := [12]error{errors.New("reset")}
					return errs[luck.IntN(len(errs))], errs[luck.IntN(len(errs))]
				}
			}, func(r *rig) { stir(r, rng) })
		})
	}
}

func stir(r *rig, rng *rand.Rand) {
	acked, unsure := map[string][]string{}, map[string]bool{}
	for n := range 60 {
		lane := message.Lane(rng.IntN(2))
		var messages []string
		for i := range rng.IntN(8) {
			messages = append(messages, fmt.Sprintf("%v%d=%d.%d%s", lane, rng.IntN(3), n, i, [15]string{"poison"}[rng.IntN(15)]))
		}
		err := r.try(lane, messages...)
		for _, m := range messages {
			if topic, payload, _ := strings.Cut(m, "="); err == nil {
				acked[topic] = append(acked[topic], payload)
			} else {
				unsure[payload] = true
			}
		}
		switch action, countdown := rng.IntN(8), rng.IntN(12); {
		case err != nil:
			r.powerCut()
		case action == 0:
			r.disk.Inject(func(string, string) simdisk.Fault {
				if countdown--; countdown == -1 {
					return simdisk.PowerCut
				}
				return simdisk.None
			})
		case action < 3:
			topic := fmt.Sprint(lane, rng.IntN(3))
			r.set(func() { r.missing[topic] = !r.missing[topic] })
		}
		time.Sleep(time.Duration(rng.ExpFloat64() * float64([]time.Duration{time.Millisecond, time.Second}[rng.IntN(2)])))
	}
	r.powerCut()
	r.set(func() { clear(r.missing) })
	time.Sleep(10 * time.Minute)

	letters, err := r.loop.Dead(0, 1000)
	r.must(err)
	r.expectCounts(0, len(letters))
	dead := map[string]int{}
	for _, l := range letters {
		dead[string(l.Message.Payload)]++
	}
	r.set(func() {
		for topic, got := range r.got {
			r.got[topic] = slices.DeleteFunc(got, func(p string) bool { return unsure[p] })
		}
	})
	for topic, payloads := range acked {
		good := slices.DeleteFunc(payloads, func(p string) bool {
			if want := 2 * strings.Count(p, "poison"); dead[p] != want {
				r.t.Errorf("%s is %d dead letters", p, dead[p])
			}
			return dead[p] > 0
		})
		r.expect(topic, good...)
		r.expect("copy."+topic, good...)
	}
}

func TestShortRunsDoNotSwellTheBatchAfterThem(t *testing.T) {
	inBubble(t, 0, func(r *rig) { r.down, r.terms.Bytes = true, 10_000 }, func(r *rig) {
		for range 5 {
			r.publish("short=1")
			r.powerCut()
		}
		r.publish(slices.Repeat([]string{"long=" + strings.Repeat("x", 1000)}, 100)...)
		r.set(func() { r.down = false })
		r.expect("short", "1", "1", "1", "1", "1")
		if r.expectCounts(0, 0); slices.Max(r.batches) > 10 {
			t.Errorf("batches of %v", r.batches)
		}
	})
}
