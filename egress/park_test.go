package egress_test

import (
	"slices"
	"strings"
	"testing"

	"sluice/routing"
)

func TestWhatIsParkedIsReadThroughOnlyWhenTheRoutesHaveChanged(t *testing.T) {
	inBubble(t, 0, func(r *rig) {
		r.missing["late"], r.routes = true, routesTo(routing.Destination{Topic: "late"})
	}, func(r *rig) {
		r.publish(append(slices.Repeat([]string{"late=1"}, 100), "here=2")...)
		r.expect("late")
		r.set(func() { r.prepared = 0 })
		r.powerCut()
		r.expect("late")
		r.set(func() {
			if r.prepared > 1 {
				t.Errorf("a restart rendered %d parked messages", r.prepared)
			}
		})
		r.routes = routesTo(routing.Destination{})
		r.powerCut()
		r.expect("here", "2")
		r.expectCounts(100, 0)
	})
}

func TestATopicThatIsTriedInVainKeepsItsReasonAndIsLoggedOnce(t *testing.T) {
	inBubble(t, 0, func(r *rig) { r.missing["late"] = true }, func(r *rig) {
		r.publish("late=1")
		for _, hopeful := range []bool{false, true, false, true, false} {
			r.set(func() { r.hopeful = hopeful })
			r.expect("late")
			if parked := r.expectCounts(1, 0).Parked; parked[0].Reason != "no such topic" {
				t.Errorf("status has %+v", parked)
			}
		}
		r.set(func() { clear(r.missing) })
		r.expect("late", "1")
		r.stop()
		if n := strings.Count(r.log.String(), "parking"); n != 1 {
			t.Errorf("it was logged %d times:\n%s", n, &r.log)
		}
	})
}
