package sim

import (
	"fmt"
	"strings"
	"testing"
)

// These rules fail on every message: the first at an egress, and the second in the queue.
const (
	failing    = `{drop: "topic > 1"}`
	notAnArray = `{replace: {items: "0"}}, {split: {field: items}}`
)

func TestWhatTwoHubsRetryByMendedRoutesArrivesOnce(t *testing.T) {
	const copies = "{egress: core, key: a}, {egress: core, key: b}"
	for what, routes := range map[string][2]string{
		"two copies":              {routeOf("up", "true", failing, copies), routeOf("up", "true", "", copies)},
		"a split":                 {routeOf("up", "true", notAnArray), routeOf("up", "true", twice)},
		"another route":           {routeOf("up", "true", failing), routeOf("other", `topic == "a"`, "", copies)},
		"another route, to split": {routeOf("up", "true", notAnArray), routeOf("other", `topic == "a"`, twice, "{egress: core}")},
	} {
		t.Run(what, func(t *testing.T) {
			inChain(t, [2]string{passAll, passAll}, func(c chain) {
				c.route(c.hubs[0], routes[0])
				c.route(c.hubs[1], routes[0])
				c.publish("a", "a")
				c.cutOffFirstRegion()
				for _, hub := range c.hubs {
					c.route(hub, routes[1])
					c.retry(hub, "core", 2)
				}
				c.want(1, 1, 2, 2)
				c.wantNoHoles()
			})
		})
	}
}

func TestWhatASplitFailsOnIsADeadLetterOfEachEgress(t *testing.T) {
	inChain(t, [2]string{passAll, passAll}, func(c chain) {
		hub := c.hubs[0]
		c.route(hub, routeOf("up", "true", `{replace: {items: 'topic == "bad" ? 0 : [payload, payload]'}}, {split: {field: items}}`))
		c.publish("bad", "a")
		c.route(hub, forms["split"].routes...)
		c.retry(hub, "hook", 1)
		c.wantAt(c.hook, 2, 2, 1, 1)
		c.want(2, 2)
		c.retry(hub, "core", 1)
		c.wantAt(c.hook, 2, 2, 1, 1)
		c.want(2, 2, 1, 1)
		c.wantNoHoles()
		c.wantNothingWaiting()
	})
}

func TestAnEdgeKeepsWhatAHubHasRetriedUntilTheCoreHasIt(t *testing.T) {
	inChain(t, [2]string{passAll, passAll}, func(c chain) {
		hub := c.hubs[0]
		c.route(hub, routeOf("up", "true", `{split: {field: items}}`, "{egress: core}"))
		c.publish("a")
		c.route(hub, routeOf("up", "true", twice, "{egress: core}"))
		c.pause(hub, "core")
		c.retry(hub, "core", 1)
		c.want()
		if findings := fmt.Sprint(c.edge.serving.Load().gateway.Load().Status().Assess()); !strings.Contains(findings, "keeps a copy of 1 message") {
			c.t.Errorf("the edge's findings are %s", findings)
		}
		c.cutOffFirstRegion()
		c.want(1)
	})
}

func TestTheRetryOfOneOfAMessagesRoutesLeavesNoHole(t *testing.T) {
	for what, rules := range map[string][2]string{"copies": {failing, ""}, "items": {notAnArray, twice}, "a split since": {failing, twice}} {
		t.Run(what, func(t *testing.T) {
			inChain(t, [2]string{passAll, passAll}, func(c chain) {
				route := func(rules string) {
					for _, hub := range c.hubs {
						c.route(hub, routeOf("raw", "true", "", "{egress: core}"), routeOf("up", "true", rules, "{egress: core, key: a}", "{egress: core, topic: "+lateTopics+"a}"))
					}
				}
				route(rules[0])
				c.publish("a")
				route(rules[1])
				c.core.set(func() { c.core.fault = coreMissing })
				c.retry(c.hubs[0], "core", 1)
				each := 1 + strings.Count(rules[1], "split")
				c.want(times(1+each, 1)...)
				c.cutOffFirstRegion()
				c.want(times(1+each, 1)...)
				c.core.set(func() { c.core.fault, c.core.cutOff[c.hubs[1]] = coreUp, true })
				c.want(times(1+2*each, 1)...)
				c.wantNoHoles()
				c.core.set(func() { c.core.cutOff[c.hubs[1]] = false })
				c.want(times(1+2*each, 1)...)
			})
		})
	}
}

func TestADeadLetterGoesOnByARouteThatHasComeToRemember(t *testing.T) {
	inChain(t, [2]string{passAll, passAll}, func(c chain) {
		c.route(c.hubs[0], routeOf("up", "true", notAnArray))
		c.publish("a")
		c.route(c.hubs[0], routeOf("up", "true", twice+", {sample: {every: 1}}"))
		c.retry(c.hubs[0], "core", 1)
		c.want(1, 1)
		c.wantAt(c.hook, 1, 1)
	})
}

func TestAnEdgeKeepsWhatARetryHasGivenToAnotherEgress(t *testing.T) {
	inChain(t, [2]string{passAll, passAll}, func(c chain) {
		hub := c.hubs[0]
		c.route(hub, routeOf("up", "true", failing, "{egress: hook}"))
		c.publish("a")
		c.route(hub, routeOf("up", "true", "", "{egress: core}"))
		c.pause(hub, "core")
		c.retry(hub, "hook", 1)
		c.want()
		if kept := c.edge.serving.Load().gateway.Load().Status().Egress["central"].Kept; kept != 1 {
			c.t.Errorf("the edge keeps %d", kept)
		}
	})
}
