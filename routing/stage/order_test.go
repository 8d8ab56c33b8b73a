package stage_test

import (
	"errors"
	"sync/atomic"
	"testing"
	"time"
)

func TestACodecThatWaitsHoldsUpTheRoutesThatShareItsTopic(t *testing.T) {
	inBubble(t, `routes: [
  {name: r, match: a, rules: [{lookup: {retained: "rows/{payload.id}", into: row}}], to: [{egress: core, topic: out}]},
  {name: plain, match: b, to: [{egress: core, topic: out}]},
  {name: apart, match: c, to: [{egress: core}]}]`, func(r *rig) {
		var mended atomic.Bool
		r.codecs.Retained = func(string) ([]byte, error) {
			if !mended.Load() {
				return nil, errors.New("the disk is slow")
			}
			return []byte("north"), nil
		}
		r.restart()
		r.publish("b", "before")
		r.after(time.Minute, "before")
		r.publish("a", `{"id":1}`)
		r.publish("b", "after")
		r.publish("c", "apart")
		r.after(time.Minute, "before", "apart")
		r.restart()
		r.publish("b", "last")
		r.after(time.Minute, "before", "apart")
		mended.Store(true)
		r.after(time.Minute, "before", "apart", `{"id":1,"row":"north"}`, "after", "last")
	})
}
