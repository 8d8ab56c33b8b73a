package egress_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"sluice/buffer/simdisk"
	"sluice/routing"
)

// backlog stores messages while the receiver is down, and returns a snapshot that has them
// all in the lane. The receiver then comes back, and gets what it will take.
func (r *rig) backlog(messages ...string) *simdisk.Disk {
	r.must(r.loop.Pause(ctx, true))
	r.publish(messages...)
	r.set(func() { r.down = true })
	r.must(r.loop.Pause(ctx, false))
	snapshot := r.disk.Snapshot()
	r.set(func() { r.down = false })
	time.Sleep(time.Minute)
	return snapshot
}

func TestAnOldSnapshotLosesNothingNew(t *testing.T) {
	inBubble(t, 0, nil, func(r *rig) {
		snapshot := r.backlog("t=1")
		r.publish("t=2", "t=3", "t=4")
		r.expect("t", "1", "2", "3", "4")
		r.restore(snapshot)
		r.publish("t=5")
		r.expect("t", "1", "2", "3", "4", "5")
	})
}

func TestASnapshotLosesAndRepeatsNothingThatWasParkedAfterIt(t *testing.T) {
	for _, appears := range []string{"before the disk is lost", "before the restore", "after the restore"} {
		for _, messages := range [][]string{{"late=1", "here=1", "late=2", "here=2"}, {"here=1", "here=2", "late=1", "late=2"}} {
			inBubble(t, 0, func(r *rig) { r.missing["late"] = true }, func(r *rig) {
				at := func(moment string) {
					if moment == appears {
						r.set(func() { clear(r.missing) })
					}
				}
				snapshot := r.backlog(messages...)
				at("before the disk is lost")
				r.expect("here", "1", "2")
				r.stop()
				at("before the restore")
				r.restore(snapshot)
				r.publish("late=3", "here=3")
				r.expect("here", "1", "2", "3")
				at("after the restore")
				r.expect("late", "1", "2", "3")
				r.expectCounts(0, 0)
				for _, run := range r.cursors[1] {
					if run.Gaps != "" {
						t.Errorf("the cursor still has gaps: %v", run)
					}
				}
			})
		}
	}
}

func TestASnapshotLosesNoDeadLetterThatWasMadeAfterIt(t *testing.T) {
	inBubble(t, 0, func(r *rig) { r.routes = routesTo(routing.Destination{Topic: "{payload.to}"}) }, func(r *rig) {
		var messages, good []string
		for i := range 400 { // more letters than there can be gaps
			good = append(good, fmt.Sprintf(`{"to":"t","n":%d}`, i))
			messages = append(messages, "t={}", "t="+good[i])
		}
		messages = slices.Insert(messages, 9, `t={"to":"t","is":"poison"}`, `t={"to":"bad name"}`)
		snapshot := r.backlog(messages...)
		r.expectCounts(0, 402)
		r.restore(snapshot)
		r.expect("t", good...)
		r.expectCounts(0, 402)
	})
}

func TestASnapshotLosesNoParkedMessageThatDiedAfterIt(t *testing.T) {
	inBubble(t, 0, func(r *rig) { r.missing["late"] = true }, func(r *rig) {
		r.backlog("late=1", "late=poison", "late=2")
		snapshot := r.disk.Snapshot()
		r.set(func() { clear(r.missing) })
		r.expect("late", "1", "2")
		r.restore(snapshot)
		r.expect("late", "1", "2")
		r.expectCounts(0, 1)
	})
}

func TestASnapshotWithCorrectedRoutesLosesNothingThatWasParked(t *testing.T) {
	inBubble(t, 0, func(r *rig) {
		r.missing["v1.late"], r.routes = true, routesTo(routing.Destination{Topic: "v1.{topic}"})
	}, func(r *rig) {
		snapshot := r.backlog("late=1", "late=2", "here=1")
		r.routes = routesTo(routing.Destination{Topic: "v2.{topic}"})
		r.restore(snapshot)
		r.expect("v2.late", "1", "2")
		r.expect("v2.here")
	})
}

func TestWithMoreGapsThanACursorListsARestoreLosesNothingAndACrashRepeatsNothing(t *testing.T) {
	var messages []string
	inBubble(t, 0, func(r *rig) {
		for i := range 300 {
			r.missing[fmt.Sprint("late", i)] = true
			messages = append(messages, fmt.Sprintf("late%d=%[1]d", i), fmt.Sprint("here=", i))
		}
		r.relays = true // so that the lane's cursor stays behind
	}, func(r *rig) {
		snapshot := r.backlog(messages...)
		r.powerCut()
		time.Sleep(time.Minute)
		r.set(func() {
			if len(r.got["here"]) != 300 {
				t.Errorf("%d of 300 arrived", len(r.got["here"]))
			}
			r.relays = false
			clear(r.missing)
		})
		r.restore(snapshot)
		time.Sleep(time.Minute)
		for _, m := range messages {
			topic, payload, _ := strings.Cut(m, "=")
			if r.set(func() {}); !slices.Contains(r.got[topic], payload) {
				t.Fatalf("%s is lost", m)
			}
		}
	})
}
