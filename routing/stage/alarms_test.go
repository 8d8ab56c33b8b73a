package stage_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// alarms returns the key, state, repeats and flaps of each message that has arrived.
func (r *rig) alarms() (all []string) {
	for i := range r.payloads() {
		m := r.taken()[i].Message
		state, _ := m.Header("alarm-state")
		repeats, _ := m.Header("alarm-repeats")
		flaps, _ := m.Header("alarm-flaps")
		all = append(all, fmt.Sprintf("%s %s %s/%s", r.taken()[i].Key, state, repeats, flaps))
	}
	return all
}

func TestAnAlarmPassesChangesAndCountsRepeats(t *testing.T) {
	inBubble(t, route(`rules: [{alarm: {key: "{topic}", raise: payload > 80, clear: payload < 70}}]`), func(r *rig) {
		for _, payload := range []string{"20", "81", "90", "75", `"85"`, "hot", "60", "50", "99"} {
			r.publish("oven", payload)
			time.Sleep(time.Second)
			r.restart()
		}
		r.after(0, "81", "60", "99")
		if got := r.alarms(); !slices.Equal(got, []string{"oven raised 0/0", "oven cleared 2/0", "oven raised 0/0"}) {
			t.Errorf("the alarms are %q", got)
		}
		if dead := r.reasons(); len(dead) != 1 || dead[0] != `route "r": alarm: raise: payload is "hot", and payload > 80 needs a number on each side` {
			t.Errorf("the dead letters are %q", dead)
		}
	})
}

func TestAFlappingAlarmIsDampedAndEndsOnItsTrueState(t *testing.T) {
	for seed := range uint64(8) {
		inBubble(t, route(`rules: [{alarm: {raise: payload == 1, damp: 10s}}]`), func(r *rig) {
			rng, last := rand.New(rand.NewPCG(seed, 0)), "1"
			r.publish("port", last)
			for range 30 {
				time.Sleep(time.Second)
				last = fmt.Sprint(rng.IntN(2))
				r.publish("port", last)
				if rng.IntN(10) == 0 {
					r.restart()
				}
			}
			time.Sleep(time.Minute)
			got := r.payloads()
			if len(got) > 5 || got[0] != "1" || got[len(got)-1] != last || len(slices.Compact(slices.Clone(got))) != len(got) {
				t.Errorf("seed %d: %v passed, and the last state was %s", seed, got, last)
			}
		})
	}
}

func TestAbsentReportsSilenceOnceAndThenTheReturn(t *testing.T) {
	inBubble(t, route(`rules: [{absent: {key: "{topic}", for: 1m}}]`), func(r *rig) {
		const gone = `{"key":"olt","state":"absent","last_heard":"2000-01-01T00:00:50Z"}`
		r.publish("olt", "")
		r.after(50 * time.Second)
		r.publish("olt", "")
		r.restart()
		r.after(59 * time.Second)
		r.after(time.Hour, gone)
		r.restart()
		r.publish("olt", "")
		r.publish("olt", "")
		r.after(time.Second, gone, `{"key":"olt","state":"present","last_heard":"2000-01-01T00:00:50Z"}`)
		if got := r.alarms(); !slices.Equal(got, []string{"olt raised /", "olt cleared /"}) || r.taken()[0].Message.ID == r.taken()[1].Message.ID {
			t.Errorf("the alarms are %q", got)
		}
	})
}
