package sim

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"sluice/egress/txlog"
)

const twice = `{replace: {items: '[payload, payload]'}}, {split: {field: items}}`

// routeOf writes a route. Its destinations are the core and the hook unless they are given.
func routeOf(name, when, rules string, to ...string) string {
	if to == nil {
		to = []string{"{egress: core}", "{egress: hook}"}
	}
	return fmt.Sprintf(`{name: %s, match: "#", when: '%s', rules: [%s], to: [%s]}`, name, when, rules, strings.Join(to, ", "))
}

// toTopics writes a route that splits each message into an item for each topic.
func toTopics(topics ...string) string {
	const rules = `{headers: {was: "{payload}"}}, {replace: {items: '["%s"]'}}, {split: {field: items}}, {headers: {to: "{payload}"}}, ` +
		`{replace: {items: '[headers.was]'}}, {split: {field: items}}`
	return routeOf("up", "true", fmt.Sprintf(rules, strings.Join(topics, `", "`)), `{egress: core, topic: "{headers.to}"}`)
}

func (c chain) route(hub *site, routes ...string) {
	c.reconfigure(hub, fmt.Sprintf("\ningress: {sites: {type: link, listen: %q, tls: %s}}\negress: {core: {type: log}, hook: {type: log}}\nroutes: [%s]",
		hub.address(), hub.tls(), strings.Join(routes, ", ")))
}

func (c chain) pause(s *site, egress string) {
	if err := s.serving.Load().gateway.Load().Egress(egress).Pause(c.ctx, true); err != nil {
		c.t.Fatal(err)
	}
}

func (c chain) retry(s *site, egress string, want int) {
	c.t.Helper()
	retried, err := s.serving.Load().gateway.Load().Egress(egress).Retry(c.ctx, time.Minute)
	if err != nil || retried.Delivered+retried.Waiting != want {
		c.t.Errorf("%s has retried %+v: %v", s.name, retried, err)
	}
}

// holeKeys returns the core's keys that hold holes, and the size of the largest value that any has had.
func (c chain) holeKeys() (keys []string, largest int) {
	for from := int64(0); ; {
		records, next, err := c.core.log.Read(c.ctx, from)
		if err != nil || next == from {
			return keys, largest
		}
		for _, r := range slices.DeleteFunc(records, func(r txlog.Record) bool { return !strings.Contains(r.Key, "/hole") }) {
			keys, largest = slices.DeleteFunc(keys, func(key string) bool { return key == r.Key }), max(largest, len(r.Value))
			if r.Value != nil {
				keys = append(keys, r.Key)
			}
		}
		from = next
	}
}

func (c chain) wantNoHoles() {
	c.t.Helper()
	if keys, _ := c.holeKeys(); len(keys) > 0 {
		c.t.Errorf("the core still has %q", keys)
	}
}

// forms are hubs' routes, each with how many messages it makes of one on the topic "a" or of lateTopics.
var forms = map[string]struct {
	routes []string
	makes  int
}{
	"whole":   {[]string{routeOf("up", "true", "")}, 1},
	"split":   {[]string{routeOf("up", "true", twice)}, 2},
	"renamed": {[]string{routeOf("other", "true", twice)}, 2},
	"some":    {[]string{routeOf("up", `topic != "b"`, twice), routeOf("rest", `topic == "b"`, "")}, 2},
	"both":    {[]string{routeOf("up", "true", twice), routeOf("raw", "true", "")}, 3},
}

func forEachTwoForms(t *testing.T, story func(c chain, first, second int)) {
	for _, names := range [][2]string{{"whole", "split"}, {"split", "whole"}, {"split", "renamed"}, {"some", "whole"}, {"both", "renamed"}} {
		t.Run(names[0]+" then "+names[1], func(t *testing.T) {
			inChain(t, [2]string{passAll, passAll}, func(c chain) {
				c.route(c.hubs[0], forms[names[0]].routes...)
				c.route(c.hubs[1], forms[names[1]].routes...)
				story(c, forms[names[0]].makes, forms[names[1]].makes)
				c.wantNoHoles()
			})
		})
	}
}

func times(n, number int) []int { return slices.Repeat([]int{number}, n) }

func TestAMessageArrivesAsOneOfTwoHubsMakesIt(t *testing.T) {
	forEachTwoForms(t, func(c chain, first, second int) {
		c.pause(c.hubs[0], "hook") // so that the edge frees nothing
		c.publish("a")
		c.freezeFirstHub()
		c.publish("a")
		c.cutOffFirstRegion()
		c.want(slices.Concat(times(first, 1), times(second, 2))...)
	})
}

func TestWhatOneHubHasParkedArrivesAsAnotherMakesIt(t *testing.T) {
	forEachTwoForms(t, func(c chain, _, second int) {
		c.core.set(func() { c.core.fault = coreMissing })
		c.publish(lateTopics+"a", "b")
		want := c.numbersAt(c.core.sink)
		c.core.set(func() { c.core.cutOff[c.hubs[0]], c.core.fault = true, coreUp })
		c.cutOffFirstRegion()
		want = append(want, times(second, 1)...)
		c.want(want...)
		c.core.set(func() { c.core.cutOff[c.hubs[0]] = false })
		c.want(want...)
	})
}

func TestAMessageArrivesAsOneOfTwoRegionsMakesIt(t *testing.T) {
	splitting := routeOf("all", `topic != "b"`, twice, "{egress: central}") + ", " + routeOf("rest", `topic == "b"`, "", "{egress: central}")
	inChain(t, [2]string{splitting, passAll}, func(c chain) {
		c.route(c.hubs[0], forms["whole"].routes...)
		c.pause(c.hubs[0], "hook")
		c.core.set(func() { c.core.fault = coreMissing })
		c.publish("a", lateTopics+"a", "b")
		c.core.set(func() { c.core.cutOff[c.hubs[0]], c.core.fault = true, coreUp })
		c.cutOffFirstRegion()
		c.want(1, 1, 3, 2)
		c.core.set(func() { c.core.cutOff[c.hubs[0]] = false })
		c.want(1, 1, 3, 2)
		c.wantNoHoles()
	})
}

func TestAHubThatTakesOnlyARegionsFirstCopiesLeavesNoHoles(t *testing.T) {
	copying := routeOf("all", `topic == "a"`, "", "{egress: central}", "{egress: central, topic: spare}") + ", " +
		routeOf("rest", `topic == "b"`, "", "{egress: central}")
	inChain(t, [2]string{copying, copying}, func(c chain) {
		c.route(c.hubs[0], routeOf("up", `topic != "spare"`, ""))
		c.publish("a", "a")
		c.publish("a")
		c.publish("b")
		c.want(1, 2, 3, 4)
		c.wantNoHoles()
	})
}

func TestAHubWithFewerRoutesDoesNotEndWhatAnotherHasParked(t *testing.T) {
	inChain(t, [2]string{passAll, passAll}, func(c chain) {
		c.route(c.hubs[0], routeOf("up", "true", ""), routeOf("new", "true", "", fmt.Sprintf("{egress: core, topic: %sa}", lateTopics)))
		c.route(c.hubs[1], routeOf("up", "true", ""))
		c.core.set(func() { c.core.fault = coreMissing })
		c.publish("a")
		c.cutOffFirstRegion()
		c.want(1)
		c.core.set(func() { c.core.fault = coreUp })
		c.want(1, 1)
		c.wantNoHoles()
	})
}

func TestAParkedCopyArrivesAfterAnEarlierDestinationIsRemoved(t *testing.T) {
	inChain(t, [2]string{passAll, passAll}, func(c chain) {
		late := fmt.Sprintf("{egress: core, topic: %sa}", lateTopics)
		c.route(c.hubs[0], routeOf("up", "true", "", "{egress: core}", late))
		c.core.set(func() { c.core.fault = coreMissing })
		c.publish("a")
		c.route(c.hubs[0], routeOf("up", "true", "", late))
		c.core.set(func() { c.core.fault = coreUp })
		c.want(1, 1)
		c.wantNoHoles()
	})
}

func TestNoValueGrowsWithTheMessagesThatAreParkedInPart(t *testing.T) {
	const items, messages = 200, 5
	inChain(t, [2]string{passAll, passAll}, func(c chain) {
		for _, hub := range c.hubs {
			c.route(hub, toTopics(slices.Repeat([]string{"a", lateTopics + "a"}, items/2)...))
		}
		c.core.set(func() { c.core.fault = coreMissing })
		c.publish(slices.Repeat([]string{"a"}, messages)...)
		var half []int
		for number := range messages {
			half = append(half, times(items/2, number+1)...)
		}
		c.want(half...)
		c.cutOffFirstRegion()
		c.core.set(func() { c.core.fault = coreUp })
		c.want(append(half, half...)...)
		c.wantNoHoles()
		if _, largest := c.holeKeys(); largest < items || largest > 20*items {
			t.Errorf("a value took %d bytes", largest)
		}
	})
}

func TestOneHubSendsOneOfTheFormsThatTwoRegionsGiveItToPark(t *testing.T) {
	inChain(t, [2]string{routeOf("all", "true", twice, "{egress: central}"), passAll}, func(c chain) {
		c.route(c.hubs[0], routeOf("up", "true", "", "{egress: core}"))
		c.reconfigure(c.regions[1], relaying(c.regions[1], c.hubs[0].address(), "", passAll))
		c.core.set(func() { c.core.fault = coreMissing })
		c.publish(lateTopics + "a")
		c.cutOffFirstRegion()
		c.core.set(func() { c.core.fault = coreUp })
		c.want(1, 1)
		c.wantNoHoles()
	})
}

func TestItemsOfAnotherSplitUnderTheSameNameAreNotTakenForEachOther(t *testing.T) {
	inChain(t, [2]string{passAll, passAll}, func(c chain) {
		c.route(c.hubs[0], toTopics("a", lateTopics+"a"))
		c.route(c.hubs[1], toTopics("b", "b", "b"))
		c.core.set(func() { c.core.fault = coreMissing })
		c.publish("a")
		c.cutOffFirstRegion()
		c.want(1, 1, 1, 1)
		c.core.set(func() { c.core.fault = coreUp })
		c.want(1, 1, 1, 1)
		c.wantNoHoles()
	})
}

func TestAnEdgeKeepsAMessageUntilItsLastParkedItemIsDelivered(t *testing.T) {
	inChain(t, [2]string{passAll, passAll}, func(c chain) {
		for _, hub := range c.hubs {
			c.route(hub, toTopics(lateTopics+"a", lateTopics+"b"))
		}
		c.core.set(func() { c.core.fault = coreMissing })
		c.publish("a")
		c.want()
		c.core.set(func() { c.core.fault = coreUp })
		for len(c.numbersAt(c.core.sink)) == 0 {
			time.Sleep(time.Millisecond)
		}
		time.Sleep(c.core.latency) // for the answer
		c.core.set(func() { c.core.cutOff[c.hubs[0]] = true })
		time.Sleep(time.Minute)
		c.cutOffFirstRegion()
		c.want(1, 1)
	})
}

func TestAParkedMessageThatGainsADestinationArrivesOnceAtEach(t *testing.T) {
	inChain(t, [2]string{passAll, passAll}, func(c chain) {
		c.route(c.hubs[0], routeOf("up", "true", "", "{egress: core, key: a}", "{egress: hook}"))
		c.pause(c.hubs[0], "hook") // so that the edge frees nothing
		c.core.set(func() { c.core.fault = coreMissing })
		c.publish(lateTopics + "a")
		for _, hub := range c.hubs {
			c.route(hub, routeOf("up", "true", "", "{egress: core, key: a}", "{egress: core, key: b}", "{egress: hook}"))
		}
		c.core.set(func() { c.core.fault = coreUp })
		c.want(1, 1)
		c.wantNoHoles()
		c.cutOffFirstRegion()
		c.want(1, 1)
	})
}

func TestAnEditMovesNoQueuedMessageToAnEgressThatHasPassedIt(t *testing.T) {
	for what, to := range map[string][]string{"moved": {"{egress: core}"}, "added": nil} {
		t.Run(what, func(t *testing.T) {
			inChain(t, [2]string{passAll, passAll}, func(c chain) {
				hub, rest := c.hubs[0], routeOf("rest", `topic == "b"`, "", "{egress: core}")
				c.route(hub, routeOf("up", `topic == "a"`, twice, to...), rest)
				edited := hub.settings.reloadable
				c.route(hub, routeOf("up", `topic == "a"`, twice, "{egress: hook}"), rest)
				c.pause(c.regions[0], "central")
				c.publish("a", "b")
				hub.set(func() { hub.settings.reloadable = edited })
				if err := c.regions[0].serving.Load().gateway.Load().Egress("central").Pause(c.ctx, false); err != nil {
					c.t.Fatal(err)
				}
				// The second has gone straight to its egress, and the first is still in the queue.
				for g := hub.serving.Load().gateway.Load(); g.Status().Egress["core"].Backlog == 0 && len(c.numbersAt(c.core.sink)) == 0; {
					time.Sleep(200 * time.Microsecond)
				}
				hub.process().cutPower()
				c.want(2)
				if got := c.numbersAt(c.hook); len(got) < 2 { // The hook may repeat.
					c.t.Errorf("the hook has %v", got)
				}
			})
		})
	}
}

func TestAHubThatIsCutOffAmongItsParkedItemsLeavesNoMessageInPart(t *testing.T) {
	const messages = 6
	inChain(t, [2]string{passAll, passAll}, func(c chain) {
		c.core.set(func() { c.core.fault, c.core.batch = coreMissing, 3 })
		c.route(c.hubs[0], routeOf("up", "true", twice, "{egress: core}"))
		c.publish(slices.Repeat([]string{lateTopics + "a"}, messages)...)
		c.want()
		c.core.set(func() { c.core.fault = coreUp })
		for len(c.numbersAt(c.core.sink)) == 0 {
			time.Sleep(100 * time.Microsecond)
		}
		c.core.set(func() { c.core.cutOff[c.hubs[0]] = true })
		c.cutOffFirstRegion()
		c.want(1, 1, 2, 3, 4, 5, 6)
	})
}
