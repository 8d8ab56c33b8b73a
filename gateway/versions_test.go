package gateway

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"sluice/gateway/status"
)

const bothSinks = "egress: {one: {type: log}, two: {type: log}}\n"

// routed is a config with one route to the first sink.
func routed(name, rules string) string {
	return fmt.Sprintf("%sroutes: [{name: %s, match: 'm/#', rules: [%s], to: [{egress: one}]}]", bothSinks, name, rules)
}

func (e *edited) takeDown(name string, down bool) {
	e.sinks[name].set(func() { e.sinks[name].down = down })
}

// byReloadAndCrash runs a test with each way of changing the config.
func byReloadAndCrash(t *testing.T, first string, test func(e *edited, change func(string))) {
	t.Run("reload", func(t *testing.T) { whileEditing(t, 1, first, func(e *edited) { test(e, e.reloadTo) }) })
	t.Run("crash", func(t *testing.T) { whileEditing(t, 1, first, func(e *edited) { test(e, e.crashInto) }) })
}

func TestASharedRuleRemembersAcrossEditsAndARename(t *testing.T) {
	const dedupe = "{dedupe: {within: 1h}}"
	byReloadAndCrash(t, routed("r", dedupe), func(e *edited, change func(string)) {
		e.publish("1")
		e.expect("one", "1")
		change(routed("r", "{dedupe: {key: '{payload}', within: 1h}}, "+dedupe))
		e.publish("1", "2")
		e.expect("one", "1", "2")
		change(routed("renamed", "{dedupe: {key: '{payload}', within: 1h}}, "+dedupe))
		e.publish("2", "3")
		e.expect("one", "1", "2", "3")
		change(routed("renamed", ""))
		time.Sleep(time.Minute)
		change(routed("renamed", dedupe))
		e.publish("1")
		e.expect("one", "1", "2", "3", "1")
	})
}

func TestAWindowThatVersionsShareIsSentOnce(t *testing.T) {
	const count = "{aggregate: {window: 1h}}, {pick: count}"
	byReloadAndCrash(t, routed("r", count), func(e *edited, change func(string)) {
		e.publish("{}", "{}")
		time.Sleep(time.Second)
		change(routed("r", "{limit: {messages: 9, per: 1s}}, "+count))
		e.publish("{}")
		time.Sleep(time.Hour)
		e.expect("one", `{"count":3}`)
	})
}

func TestARemovedRouteDrainsByItsStoredVersion(t *testing.T) {
	byReloadAndCrash(t, routed("r", "{delay: {for: 1h}}, {remove: secret}"), func(e *edited, change func(string)) {
		e.publish(`{"secret":1}`)
		time.Sleep(time.Second)
		change(bothSinks)
		e.expect("one")
		if r := e.Status().Routes["r"]; !r.Removed || r.Held != 1 || e.storedVersions() != 1 {
			t.Errorf("the route is %+v", r)
		}
		time.Sleep(time.Hour)
		e.expect("one", "{}")
		if routes := e.Status().Routes; len(routes) != 0 || e.storedVersions() != 0 {
			t.Errorf("%d versions are left, and the routes %+v", e.storedVersions(), routes)
		}
	})
}

func TestARemovedRouteStillReachesSubscribers(t *testing.T) {
	whileEditing(t, 1, "routes: [{name: r, match: '#', rules: [{delay: {for: 1h}}], to: [{egress: subscribers}]}]", func(e *edited) {
		e.publish("1")
		time.Sleep(time.Second)
		e.crashInto(bothSinks)
		loop := e.Egress("subscribers")
		time.Sleep(2 * time.Hour)
		if loop.Status().Delivered != 1 || e.Egress("subscribers") != nil {
			t.Errorf("the egress ended with %+v", loop.Status())
		}
	})
}

func TestADeadLetterKeepsItsVersionUntilItIsGone(t *testing.T) {
	byReloadAndCrash(t, routed("r", "{dedupe: {within: 1h}}, {set: {w: payload.w + 1}}"), func(e *edited, change func(string)) {
		e.publish("{}")
		e.expect("one")
		change(routed("r", "{dedupe: {within: 1h}}, {set: {w: '3'}}"))
		change(routed("r", "{set: {w: '4'}}"))
		e.expect("one")
		if n := e.Status().Routes["r"].EarlierVersions; n != 2 {
			t.Errorf("%d earlier versions are stored", n)
		}
		_, err := e.Egress("one").Retry(e.t.Context(), time.Second)
		e.must(err)
		e.expect("one", `{"w":3}`)
		if e.storedVersions() != 1 {
			t.Errorf("%d versions are left", e.storedVersions())
		}
	})
}

func TestAVersionIsKeptForABatchThatIsStillOpen(t *testing.T) {
	whileEditing(t, 1, routed("r", "{dedupe: {within: 1h}}, {remove: secret}"), func(e *edited) {
		p := e.publisher()
		e.add(p, `{"secret":1}`)
		e.reloadTo(bothSinks)
		time.Sleep(time.Minute)
		e.submit(p)
		e.expect("one", "{}")
	})
}

func TestNoMessageOvertakesAStageThatWasRemoved(t *testing.T) {
	for _, name := range []string{"r", "heir"} {
		whileEditing(t, 1, routed("r", "{dedupe: {within: 1h}}"), func(e *edited) {
			p := e.publisher()
			e.add(p, "1")
			e.reloadTo(routed(name, ""))
			e.add(p, "2")
			e.submit(p)
			e.publish("3")
			e.expect("one", "1", "2", "3")
			if len(e.current().stages) != 0 {
				t.Error("the stage outlasts its messages")
			}
		})
	}
}

func TestARouteThatComesBackQueuesBehindTheOneThatItReplaces(t *testing.T) {
	whileEditing(t, 1, routed("r", ""), func(e *edited) {
		e.takeDown("one", true)
		e.publish("1") // which keeps the first route stored
		e.reloadTo(routed("other", "{dedupe: {within: 1h}}"))
		p := e.publisher()
		e.add(p, "2")
		e.reloadTo(routed("r", ""))
		e.add(p, "3")
		e.submit(p)
		e.takeDown("one", false)
		e.expect("one", "1", "2", "3")
	})
}

func TestABacklogWhoseEgressIsGoneWaitsWithAFinding(t *testing.T) {
	const other = "egress: {two: {type: log}}\nroutes: [{name: other, match: 'm/#', to: [{egress: two}]}]"
	byReloadAndCrash(t, routed("r", "{remove: secret}"), func(e *edited, change func(string)) {
		e.takeDown("one", true)
		e.publish(`{"secret":1}`)
		time.Sleep(time.Second)
		change(other)
		const want = `egress "one" is not in the config, but messages wait for it (1)`
		if found := e.Status().Attention; !slices.ContainsFunc(found, func(f status.Finding) bool { return f.What == want }) {
			t.Errorf("the findings are %+v", found)
		}
		draining, giveUp := context.WithCancel(e.t.Context())
		_ = e.Drain(draining, false, func(d status.Drain) {
			if d.Left != 1 || len(d.Blockers) != 1 || !strings.HasPrefix(d.Blockers[0], want) {
				t.Errorf("a drain says %+v", d)
			}
			giveUp()
		})

		e.crashInto(other)
		e.takeDown("one", false)
		change(bothSinks)
		e.expect("one", "{}")
		if s := e.Status(); len(s.Stranded) > 0 || s.Buffer.Damaged > 0 {
			t.Errorf("%v are stranded, and %d damaged", s.Stranded, s.Buffer.Damaged)
		}
	})
}

func TestAnEgressThatAReloadRemovesGetsWhatWasOnItsWay(t *testing.T) {
	whileEditing(t, 1, routed("r", ""), func(e *edited) {
		e.publish(slices.Repeat([]string{"1"}, 20_000)...)
		e.reloadTo("egress: {two: {type: log}}")
		if s := e.Status(); len(s.Stranded) > 0 {
			t.Errorf("%v are stranded", s.Stranded)
		}
	})
}

func TestASyncAckDoesNotWaitForAnEgressThatIsGone(t *testing.T) {
	for _, rules := range []string{"", "{dedupe: {within: 1h}}"} {
		to := func(egress string) string {
			return fmt.Sprintf("egress: {%s: {type: log}}\nroutes: [{name: r, match: 'm/#', sync: true, rules: [%s], to: [{egress: %[1]s}]}]", egress, rules)
		}
		byReloadAndCrash(t, to("one"), func(e *edited, change func(string)) {
			acked := func(payload string) bool {
				p := e.publisher()
				e.add(p, payload)
				receipt, err := p.Submit(e.t.Context())
				e.must(err)
				limit, cancel := context.WithTimeout(e.t.Context(), time.Minute)
				defer cancel()
				return receipt.Wait(limit) == nil
			}
			e.takeDown("one", true)
			if acked("1") {
				e.t.Error("a message was acknowledged in an outage")
			}
			change(to("two"))
			if !acked("2") {
				e.t.Error("an ack waits for the egress that is gone")
			}
			change(to("one"))
			if acked("3") {
				e.t.Error("an ack does not wait for the egress that is back")
			}
			e.takeDown("one", false)
			e.expect("one", "1", "3")
		})
	}
}

func TestASyncAckThatIsOwedComesWhenItsEgressIsRemoved(t *testing.T) {
	whileEditing(t, 1, bothSinks+"routes: [{name: r, match: 'm/#', sync: true, to: [{egress: one}]}]", func(e *edited) {
		e.takeDown("one", true)
		p := e.publisher()
		e.add(p, "1")
		receipt, err := p.Submit(e.t.Context())
		e.must(err)
		e.reloadTo("egress: {two: {type: log}}")
		limit, cancel := context.WithTimeout(e.t.Context(), time.Minute)
		defer cancel()
		e.must(receipt.Wait(limit))
	})
}

func TestAVersionWhoseVariableIsGoneKeepsItsMessagesUntilItIsBack(t *testing.T) {
	for _, rules := range []string{"", "{dedupe: {within: 1h}}, ", "{delay: {for: 10s}}, "} {
		t.Setenv("FIELD", "secret")
		whileEditing(t, 1, routed("r", rules+"{remove: '${FIELD}'}"), func(e *edited) {
			e.takeDown("one", true)
			e.publish(`{"secret":1}`)
			time.Sleep(time.Second)
			e.must(os.Unsetenv("FIELD"))
			e.crashInto(bothSinks)
			e.takeDown("one", false)
			e.expect("one")
			if r := e.Status().Routes["r"]; !strings.Contains(r.Unusable, "FIELD") {
				e.t.Errorf("with %q the route is %+v", rules, r)
			}

			e.must(os.Setenv("FIELD", "secret"))
			e.crashInto(bothSinks)
			_, err := e.Egress("one").Retry(e.t.Context(), time.Second)
			e.must(err)
			e.expect("one", "{}")
		})
	}
}
