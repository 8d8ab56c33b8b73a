package egress_test

import (
	"slices"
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
