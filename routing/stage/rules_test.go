package stage_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"sluice/internal/message"
	"sluice/routing"
)

func TestFiltersPassWhatTheyShouldAndCountTheRest(t *testing.T) {
	for _, c := range []struct{ rule, in, want, dropped string }{ // a message a second, as topic=payload
		{`sample: {every: 3}`, `a=1 a=2 b=3 a=4 a=5`, `1 3 5`, `sample:2`},
		{`sample: {every: 2, key: all}`, `tenants/a/x=1 tenants/b/x=2 tenants/a/y=3`, `1 2`, `sample:1`},
		{`limit: {messages: 2, per: 4s}`, `a=1 a=2 a=3 b=4 a=5 a=6 a=7`, `1 2 4 5 6`, `limit:2`},
		{`dedupe: {within: 3s}`, `a=1 a=2 a=1 a=1 b=1`, `1 2 1 1`, `dedupe:1`},
		{`dedupe: {within: 1m, key: "{payload.id}"}`, `a={"id":9007199254740993} a={"id":9007199254740992} b={"id":9007199254740993}`,
			`{"id":9007199254740993} {"id":9007199254740992}`, `dedupe:1`},
		{`change: {}`, `a=ON a=ON a=OFF a=1 a=1.0 a={NaN} a={NaN}`, `ON OFF 1 {NaN}`, `change:3`},
		{`change: {}`, `a=9007199254740992 a=9007199254740993`, `9007199254740992 9007199254740993`, ``},
		{`change: {}`, `a={"temp":20} a={"rpm":5} a={"temp":20} a={"rpm":5}`, `{"temp":20} {"rpm":5}`, `change:2`},
		{`change: {fields: [temp, rpm]}`, `a={"temp":20} a={"rpm":5} a={"temp":20} a={"rpm":5}`, `{"temp":20} {"rpm":5}`, `change:2`},
		{`change: {}`, "a=A\x00 a=A\x00\x00 a=A\x00\x00", "A\x00 A\x00\x00", `change:1`},
		{`change: {deadband: {t: 0.5, PM2.5: 10%}, fields: [t, PM2.5]}`, `a={"t":20,"PM2.5":50} a={"t":"20.5","PM2.5":55} a={"PM2.5":55.1} a={"t":19.4}`,
			`{"t":20,"PM2.5":50} {"PM2.5":55.1} {"t":19.4}`, `change:1`},
		{`change: {deadband: {PM2.5: 10%}}`, `a={"PM2.5":50} a={"PM2.5":45} a={"PM2.5":44}`, `{"PM2.5":50} {"PM2.5":44}`, `change:1`},
		{`dedupe: {within: 1m, key: "{payload}"}`, "a=\x01 a=\x01\x00 b=\x01", "\x01 \x01\x00", `dedupe:1`},
		{`change: {deadband: 0.2}`, `a=20.1 a=20.2 a=20.3 a=20.4 a=20.1`, `20.1 20.4 20.1`, `change:2`},
		{`change: {fields: [v], heartbeat: 2s}`, `a={"v":1} a={"v":1,"n":2} a={"v":1,"n":3}`, `{"v":1} {"v":1,"n":3}`, `change:1`},
		{`change: {max_keys: 2}`, `a=1 b=2 a=1 c=3 b=2 a=1`, `1 2 3 1`, `change:2`},
		{`split: {}}, {drop: payload == 2}, {sample: {every: 1}}, {drop: payload == 3`, `a=[] a=[1,2,3,4]`, `1 4`, `drop:2 split:1`},
		{`split: {field: r, keep: [d]}`, `a={"d":7,"r":[{"v":1.0},{"d":8}]}`, `{"v":1.0,"d":7} {"d":8}`, ``},
	} {
		t.Run(c.rule, func(t *testing.T) {
			inBubble(t, route("rules: [{"+c.rule+"}]"), func(r *rig) {
				for text := range strings.FieldsSeq(c.in) {
					topic, payload, _ := strings.Cut(text, "=")
					r.publish(topic, payload)
					time.Sleep(time.Second)
					r.restart() // so all that it goes by has been on disk
				}
				r.after(0, strings.Fields(c.want)...)
				r.expectDropped(c.dropped)
			})
		})
	}
}

func TestAWindowIsExactAndLeavesOutOnlyTheBadReading(t *testing.T) {
	inBubble(t, route(`rules: [{aggregate: {window: 1m, key: "{topic}", fields: [v, n]}}]`), func(r *rig) {
		for _, payload := range []string{`{"v":0.10,"n":9007199254740993}`, `{"v":5,"n":NaN}`, `{"v":5,"n":"n/a"}`, `{}`, "{\"v\":0.2}\x00", `{"n":" 02"}`} {
			r.publish("a", payload)
		}
		r.after(59 * time.Second)
		if held := r.stages["r"].Status().Held; held != 1 {
			t.Errorf("%d windows are open", held)
		}
		r.after(2*time.Second, `{"key":"a","start":"2000-01-01T00:00:00Z","end":"2000-01-01T00:01:00Z","count":3,"fields":{`+
			`"n":{"count":2,"min":2,"max":9007199254740993,"mean":4503599627370498,"sum":9007199254740995,"last":2},`+
			`"v":{"count":2,"min":0.10,"max":0.2,"mean":0.15,"sum":0.3,"last":0.2}}}`)
		if dead := r.reasons(); len(dead) != 3 || !strings.Contains(dead[0], "aggregate: payload.n is not a valid JSON value") {
			t.Errorf("the dead letters are %q", dead)
		}
	})
}

func TestTooManyKeysCloseAWindowEarlyAndLoseNothing(t *testing.T) {
	inBubble(t, route(`rules: [{aggregate: {window: 1m, max_keys: 1}}, {pick: [count]}]`), func(r *rig) {
		for _, topic := range []string{"a", "a", "b", "a"} {
			r.publish(topic, "")
		}
		r.after(2*time.Minute, `{"count":2}`, `{"count":1}`, `{"count":1}`)
		if s := r.stages["r"].Status(); s.Evicted != 2 || s.Held != 0 {
			t.Errorf("status is %+v", s)
		}
	})
}

func TestADelayBlocksNoOtherAndIgnoresTheWallClock(t *testing.T) {
	inBubble(t, route(`rules: [{delay: {for: 10s, header: x-delay, max: 1h, max_messages: 3}}]`), func(r *rig) {
		r.publish("a", "hour", "X-Delay", "1h")
		r.publish("a", "usual")
		r.publish("a", "too long", "x-delay", "2h")
		r.publish("a", "soon", "x-delay", "2000")
		r.publish("a", "too many")
		r.publish("a", "now", "x-delay", "0")
		r.mu.Lock()
		r.wallStep = 365 * 24 * time.Hour
		r.mu.Unlock()
		r.after(1999*time.Millisecond, "now")
		r.after(time.Second, "now", "soon")
		r.restart()
		r.after(59*time.Minute, "now", "soon", "usual")
		r.after(time.Minute, "now", "soon", "usual", "hour")
		if dead := fmt.Sprint(r.reasons()); !strings.Contains(dead, `header x-delay is "2h"`) || !strings.Contains(dead, "3 messages are delayed") {
			t.Errorf("the dead letters are %s", dead)
		}
		if m := r.taken()[3].Message; len(m.Headers) > 0 || m.Step != 0 || m.ID.Seq != 1 {
			t.Errorf("it arrived as %+v", m)
		}
	})
}

func TestExpiryIsCountedForItsRoute(t *testing.T) {
	inBubble(t, `routes: [{name: r, match: "#", rules: [{delay: {header: d}}], to: [{egress: core, expire: 1m}]}]`, func(r *rig) {
		r.publish("a", "stale", "d", "2m")
		r.publish("a", "fresh", "d", "30s")
		r.after(time.Hour, "fresh")
		r.expectDropped("expire:1")
	})
}

func TestASplitGivesEachItemItsOwnIDOrIsRefusedWhole(t *testing.T) {
	inBubble(t, route(`rules: [{split: {}}, {split: {}}]`), func(r *rig) {
		r.publish("a", "[[1,2],[3]]")
		r.publish("a", "["+strings.Repeat("[0],", routing.MaxItems)+"[0]]")
		r.publish("a", "[[4]]")
		r.after(time.Second, "1", "2", "3", "4")
		ids := map[message.ID]bool{}
		for _, item := range r.taken() {
			ids[item.Message.ID] = true
		}
		if dead := r.reasons(); len(ids) != 4 || len(dead) != 1 || !strings.Contains(dead[0], "more than 10000 messages") {
			t.Errorf("the ids are %v, and the dead letters %q", ids, dead)
		}
	})
}

func TestSplitsCannotMultiplyAMessageWithoutBound(t *testing.T) {
	inBubble(t, route(`rules: [{split: {}}, {split: {}}, {dedupe: {within: 1m}}]`), func(r *rig) {
		row := "[" + strings.Repeat("0,", 3000) + "0]" // 12 MB, with a copy of the topic for each
		r.publish(strings.Repeat("a", 4000), "["+row+","+row+","+row+"]")
		r.publish("a", "[[1]]")
		r.after(time.Second, "0", "1")
		if dead := r.reasons(); len(dead) != 1 || !strings.Contains(dead[0], "headers included") {
			t.Errorf("the dead letters are %q", dead)
		}
	})
}

func TestACorrectedRuleHealsDeadLettersAndCountsNothingTwice(t *testing.T) {
	const rules = `rules: [{split: {}}, {replace: {v: "%s"}}, {aggregate: {window: 1m, fields: [v]}}, {replace: {sum: payload.%s.v.sum}}]`
	inBubble(t, route(fmt.Sprintf(rules, "payload.v", "feilds")), func(r *rig) {
		r.publish("a", `[{"v":1},{"value":20},{"v":300}]`)
		r.after(90 * time.Second)
		if dead := r.reasons(); len(dead) != 2 || dead[0] != `route "r": replace: v: payload.v is missing from the message` {
			t.Fatalf("the dead letters are %q", dead)
		}
		r.configure(route(fmt.Sprintf(rules, "payload.v ?? payload.value", "fields")))
		r.restart()
		_, err := r.loop.Retry(ctx, 0)
		r.must(err)
		r.after(time.Minute, `{"sum":301}`, `{"sum":321}`) // the retried reading revises its own window
		if dead := r.reasons(); len(dead) > 0 {
			t.Errorf("the dead letters are %q", dead)
		}
	})
}

func TestNoRuleDropsARetriedLetter(t *testing.T) {
	for rule, passes := range map[string]int{
		"{limit: {messages: 2, per: 1h}}": 2, "{dedupe: {within: 1h}}": 1, "{sample: {every: 2}}": 2, "{change: {}}": 1,
		`{drop: "true"}, {sample: {every: 1}}`: 0, `{split: {field: none}}`: 0,
	} {
		inBubble(t, route("rules: [{set: {v: payload.missing}}, "+rule+"]"), func(r *rig) {
			for range 4 {
				r.publish("a", `{"none":[]}`)
			}
			r.after(time.Second)
			r.configure(route("rules: [" + rule + "]"))
			r.restart()
			got, err := r.loop.Retry(ctx, time.Second)
			r.must(err)
			if dead := r.reasons(); got.Delivered != passes || got.Kept != 4-passes || len(dead) != got.Kept {
				t.Errorf("%s: the answer is %+v, and the dead letters are %q", rule, got, dead)
			}
		})
	}
}
