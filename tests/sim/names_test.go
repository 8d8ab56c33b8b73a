package sim

import (
	"fmt"
	"strings"
	"testing"
)

// hubWith gives a hub an egress to the core for each route, which is a name and a filter.
func (c chain) hubWith(hub *site, routes ...[2]string) {
	var egresses, all []string
	for _, r := range routes {
		egresses = append(egresses, r[0]+": {type: log}")
		all = append(all, fmt.Sprintf("{name: %s, match: %q, to: [{egress: %[1]s}]}", r[0], r[1]))
	}
	c.reconfigure(hub, fmt.Sprintf("\ningress: {sites: {type: link, listen: %q, tls: %s}}\negress: {%s}\nroutes: [%s]",
		hub.address(), hub.tls(), strings.Join(egresses, ", "), strings.Join(all, ", ")))
}

func TestSitesThatStandInForEachOtherNeedNotAgreeOnNames(t *testing.T) {
	inChain(t, [2]string{passAll, passAll}, func(c chain) {
		c.hubWith(c.hubs[1], [2]string{"kafka", "#"})
		c.reconfigure(c.regions[1], strings.ReplaceAll(c.regions[1].settings.reloadable, "central", "uplink"))
		c.publish("a")
		c.freezeFirstHub()
		c.publish("a", "a")
		c.cutOffFirstRegion()
		c.publish("a")
		c.want(1, 2, 3, 4)
	})
}

func TestTwoEgressesToOneCorePassOverNoneOfEachOthersMessages(t *testing.T) {
	inChain(t, [2]string{passAll, passAll}, func(c chain) {
		c.hubWith(c.hubs[0], [2]string{"core", "a"}, [2]string{"kafka", "b"})
		paused := c.hubs[0].serving.Load().gateway.Load().Egress("kafka")
		if err := paused.Pause(c.ctx, true); err != nil {
			t.Fatal(err)
		}
		c.publish("b", "a", "b", "a")
		if err := paused.Pause(c.ctx, false); err != nil {
			t.Fatal(err)
		}
		c.want(2, 4, 1, 3)
	})
}

func TestTwoLinksToOneCorePassOverNoneOfEachOthersMessages(t *testing.T) {
	inChain(t, [2]string{passAll, passAll}, func(c chain) {
		region := c.regions[0]
		text := relaying(region, "hub0:1", "", `{name: a, match: a, to: [{egress: central}]}, {name: b, match: b, to: [{egress: other}]}`)
		c.reconfigure(region, strings.Replace(text, "egress: {central:", `egress: {other: {type: link, address: "hub1:1", tls: `+region.tls()+"}, central:", 1))
		c.publish("a")
		c.freezeFirstHub()
		c.publish("a", "b")
		c.want(1, 3, 2)
	})
}

func TestWhatWasParkedByAnothersCursorArrivesAfterAFork(t *testing.T) {
	inChain(t, [2]string{passAll, passAll}, func(c chain) {
		c.hubWith(c.hubs[1], [2]string{"kafka", "#"})
		c.publish("a")
		c.cutOffFirstRegion()
		c.core.set(func() { c.core.fault = coreMissing })
		c.publish(lateTopics+"a", "a")
		c.hubWith(c.hubs[1], [2]string{"kafka", "#"}, [2]string{"core", "b"})
		c.publish("a")
		c.core.set(func() { c.core.fault = coreUp })
		c.want(1, 3, 4, 2)
	})
}

func TestAHubsOwnReceiverGetsOnceWhatANamesakeAtARegionHasToo(t *testing.T) {
	inChain(t, [2]string{passAll, passAll}, func(c chain) {
		hub := c.hubs[0]
		c.reconfigure(hub, strings.Replace(hub.settings.reloadable, "egress: core", "egress: hook", 1))
		c.reconfigure(c.regions[0], strings.Replace(relaying(c.regions[0], hub.address(), "", passAll+", {name: near, match: near, to: [{egress: hook}]}"),
			"egress: {central:", "egress: {hook: {type: log}, central:", 1))
		c.reconfigure(c.edge, c.edgeDialling(`"region0:1", "hub0:1"`, ""))
		c.publish("a")
		c.freezeFirstHub()
		c.publish("a", "a")
		c.cutOffFirstRegion()
		c.publish("a")
		c.wantAt(c.hook, 1, 2, 3, 4)
	})
}
