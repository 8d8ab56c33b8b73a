package sim

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"sluice/internal/message"
)

// A chain is an edge, two regions and two hubs. The edge prefers the first region, and each
// region has only its own hub.
type chain struct {
	*world
	t    *testing.T
	edge *site
}

const passAll = `{name: all, match: "#", to: [{egress: central}]}`

func inChain(t *testing.T, routes [2]string, story func(chain)) {
	certificates := issue(t)
	synctest.Test(t, func(t *testing.T) {
		w, end := newWorld(1, certificates)
		defer end()
		c := chain{w, t, newSite(w, "edge0", false)}
		w.core.latency, w.edges = 10*time.Millisecond, []*site{c.edge}
		for i := range 2 {
			w.hubs, w.regions = append(w.hubs, newSite(w, fmt.Sprint("hub", i), true)), append(w.regions, newSite(w, fmt.Sprint("region", i), true))
			w.hubs[i].settings.reloadable = w.hubs[i].drawHub(w.rng)
			w.regions[i].settings.reloadable = relaying(w.regions[i], w.hubs[i].address(), "", routes[i])
		}
		w.connect()
		w.hook = w.newSink("hook", "")
		c.edge.settings.reloadable = c.edgeDialling(`"region0:1", "region1:1"`, "")
		for _, s := range slices.Backward(w.sites()) {
			w.running.Go(s.supervise)
			time.Sleep(2 * time.Second)
		}
		story(c)
	})
}

func relaying(s *site, address, settings, routes string) string {
	return fmt.Sprintf(`
ingress: {sites: {type: link, listen: %q, tls: %s}}
egress: {central: {type: link, address: %q, tls: %[2]s, %[4]s}}
routes: [%s]`, s.address(), s.tls(), address, settings, routes)
}

func (c chain) edgeDialling(addresses, ingress string) string {
	return fmt.Sprintf(`
ingress: {batches: {type: kafka, brokers: ["core:1"], topics: [batches]}, %s}
egress: {central: {type: link, address: [%s], tls: %s}}
routes: [%s]`, ingress, addresses, c.edge.tls(), passAll)
}

func (c chain) reconfigure(s *site, text string) {
	s.set(func() { s.settings.reloadable = text })
	if _, err := s.serving.Load().gateway.Load().Reload(); err != nil {
		c.t.Error(err)
	}
	time.Sleep(5 * time.Second)
}

// publish sends one message on each topic, and gives them time to get as far as they can.
func (c chain) publish(topics ...string) {
	for _, topic := range topics {
		m := &sent{name: name{"pump", c.published() + 1}, edge: c.edge.name, topic: topic}
		c.send(m, true)
		publisher := c.edge.serving.Load().devices.Load().Publisher("pump")
		if err := publisher.Add(&message.Message{Topic: topic, Payload: m.payload(), QoS: 1}); err != nil {
			c.t.Error(err)
		}
		receipt, err := publisher.Submit(c.ctx)
		if err != nil {
			c.t.Error(err)
		}
		c.running.Go(func() {
			if receipt.Wait(c.ctx) == nil {
				c.ack(m, 0)
			}
		})
	}
	time.Sleep(time.Second)
}

func (c chain) published() (n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.byName[name{"pump", n + 1}] != nil {
		n++
	}
	return n
}

const frozenFor = 40 * time.Second

func (c chain) freezeFirstHub() { c.hubs[0].thawsAt.Store(int64(c.now() + frozenFor)) }

func (c chain) cutOffFirstRegion() {
	c.setLines(c.regions[0], lineCut)
	time.Sleep(10 * time.Second)
}

// want checks the numbers of the messages in the core, once the first hub has thawed.
func (c chain) want(numbers ...int) {
	c.t.Helper()
	c.wantAt(c.core.sink, numbers...)
}

func (c chain) wantAt(s *sink, numbers ...int) {
	c.t.Helper()
	time.Sleep(2 * frozenFor)
	if got := c.numbersAt(s); !slices.Equal(got, numbers) {
		c.t.Errorf("%s has %v, want %v", s.name, got, numbers)
	}
}

func (c chain) numbersAt(s *sink) (got []int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, a := range s.arrivals {
		if a.source == "pump" {
			got = append(got, a.number)
		}
	}
	return got
}

func (c chain) wantNothingWaiting() {
	c.t.Helper()
	time.Sleep(time.Minute)
	for _, s := range c.sites() {
		if waiting := s.waiting(); len(waiting) > 0 {
			c.t.Error(waiting)
		}
	}
}

func (c chain) backlog() uint64 {
	return c.edge.status().Backlog
}

func TestRegionsThatFilterAndCopyRepeatNothing(t *testing.T) {
	const routes = `{name: once, match: "once", to: [{egress: central}]},
  {name: twice, match: "twice", to: [{egress: central, topic: a}, {egress: central, topic: b}]}`
	inChain(t, [2]string{routes, routes}, func(c chain) {
		c.publish("once")
		c.freezeFirstHub()
		c.publish("twice", "never", "once")
		c.cutOffFirstRegion()
		c.publish("never", "twice")
		c.want(1, 2, 2, 4, 6, 6)
	})
}

func TestADeadLetterOfOneRegionArrivesByAnother(t *testing.T) {
	const failing = `{name: good, match: good, to: [{egress: central}]},
  {name: bad, match: bad, rules: [{decode: {format: cbor}}], to: [{egress: central}]}`
	inChain(t, [2]string{failing, passAll}, func(c chain) {
		c.publish("good", "bad", "bad", "good", "bad")
		c.freezeFirstHub()
		c.publish("good")
		c.want(1, 4, 6)
		c.freezeFirstHub()
		c.publish("good")
		c.cutOffFirstRegion()
		c.want(1, 4, 6, 2, 3, 5, 7)
	})
}

// The dead letters are more than a page of stretches holds.
func TestADeadLetterThatTwoRegionsPassOnArrivesOnce(t *testing.T) {
	const copying = `{name: all, match: "#", rules: [%s], to: [{egress: central, key: a}, {egress: central, key: b}]}`
	const splitting = `{name: all, match: "#", rules: [{replace: {items: '%s'}}, {split: {field: items}}], to: [{egress: central}]}`
	for what, routes := range map[string][2]string{
		"copied": {fmt.Sprintf(copying, `{drop: 'topic == "bad" and topic > 1'}`), fmt.Sprintf(copying, "")},
		"split":  {fmt.Sprintf(splitting, `topic == "bad" ? 0 : [payload, payload]`), fmt.Sprintf(splitting, "[payload, payload]")},
	} {
		t.Run(what, func(t *testing.T) {
			inChain(t, [2]string{routes[0], routes[0]}, func(c chain) {
				const pairs = 400
				var good, bad []int
				for i := range pairs {
					good, bad = append(good, 2*i+1, 2*i+1), append(bad, 2*i+2, 2*i+2)
				}
				c.publish(slices.Repeat([]string{"good", "bad"}, pairs)...)
				c.want(good...)
				c.cutOffFirstRegion()
				for _, region := range c.regions {
					c.reconfigure(region, relaying(region, c.hubs[slices.Index(c.regions, region)].address(), "", routes[1]))
					c.retry(region, "central", pairs)
				}
				c.want(append(good, bad...)...)
				c.wantNothingWaiting()
			})
		})
	}
}

func TestAnEdgeKeepsAMessageUntilTheCoreHasIt(t *testing.T) {
	for what, edit := range map[string]func(chain) string{
		"it has one region": func(c chain) string { return c.edgeDialling(`"region0:1"`, "") },
		"it is a hub": func(c chain) string {
			return c.edgeDialling(`"region0:1", "region1:1"`, fmt.Sprintf(`sites: {type: link, listen: "edge0:1", tls: %s}`, c.edge.tls()))
		},
	} {
		t.Run(what, func(t *testing.T) {
			inChain(t, [2]string{passAll, passAll}, func(c chain) {
				c.reconfigure(c.edge, edit(c))
				c.freezeFirstHub()
				c.publish("a")
				if c.backlog() != 1 {
					c.t.Error("the edge has freed a message that the core lacks")
				}
				c.cutOffFirstRegion()
				c.reconfigure(c.edge, c.edgeDialling(`"region1:1"`, ""))
				c.publish("a")
				c.want(1, 2)
			})
		})
	}
}

func TestASyncRouteWaitsForNoSiteBeyondItsHubsHub(t *testing.T) {
	inChain(t, [2]string{passAll, passAll}, func(c chain) {
		text := strings.Replace(c.edgeDialling(`"region0:1"`, ""), "type: link,", "type: link, confirm: core,", 1)
		c.reconfigure(c.edge, strings.Replace(text, "name: all,", "name: all, sync: true,", 1))
		c.freezeFirstHub()
		c.publish("a")
		c.publish("a")
		c.setLines(c.hubs[0], lineCut)
		c.publish("a")
		c.mu.Lock()
		acked := []bool{c.sent[0].acked, c.sent[1].acked, c.sent[2].acked}
		c.mu.Unlock()
		if !slices.Equal(acked, []bool{true, true, false}) || c.backlog() != 3 {
			c.t.Errorf("the acks are %v, and the edge keeps %d", acked, c.backlog())
		}
		c.setLines(c.hubs[0], lineUp)
		c.want(1, 2, 3)
	})
}

func TestWhatARegionHasFreedEarlyIsNotPassedOver(t *testing.T) {
	inChain(t, [2]string{passAll, passAll}, func(c chain) {
		c.freezeFirstHub()
		c.publish("a")
		c.reconfigure(c.regions[0], relaying(c.regions[0], "hub0:1", "confirm: hub", passAll))
		if c.backlog() != 0 {
			c.t.Error("the edge still waits for the core")
		}
		c.cutOffFirstRegion()
		c.publish("a")
		c.want(2, 1)
	})
}

// delivering gives the first region a way to the core of its own, for one topic, beside its link.
func (c chain) delivering(topic string) string {
	text := relaying(c.regions[0], "hub0:1", "", fmt.Sprintf(`{name: all, match: "#", when: 'topic != %q', to: [{egress: central}]},
  {name: up, match: %[1]s, to: [{egress: core}]}`, topic))
	return strings.Replace(text, "egress: {central:", "egress: {core: {type: log}, central:", 1)
}

func TestARegionThatDeliversSomeItselfPassesOverNoneOfTheRest(t *testing.T) {
	inChain(t, [2]string{passAll, passAll}, func(c chain) {
		c.publish("far")
		c.freezeFirstHub()
		c.publish("far")
		c.reconfigure(c.regions[0], c.delivering("near"))
		c.publish("near", "far", "near")
		c.want(1, 3, 5, 2, 4)
	})
}

func TestOneHubGivesAReceiverWithNoCursorWhatTwoRegionsBringOnce(t *testing.T) {
	inChain(t, [2]string{passAll, passAll}, func(c chain) {
		hub := c.hubs[0]
		c.reconfigure(hub, strings.Replace(hub.settings.reloadable, "egress: core", "egress: hook", 1))
		c.reconfigure(c.regions[1], relaying(c.regions[1], hub.address(), "", passAll))
		c.publish("a")
		c.freezeFirstHub()
		c.publish("a", "a")
		c.cutOffFirstRegion()
		c.publish("a")
		c.wantAt(c.hook, 1, 2, 3, 4)
	})
}

func TestRegionsThatAreAPairDoNotWaitForEachOther(t *testing.T) {
	inChain(t, [2]string{passAll, passAll}, func(c chain) {
		c.reconfigure(c.regions[0], relaying(c.regions[0], "region1:1", "", passAll))
		c.reconfigure(c.regions[1], relaying(c.regions[1], "region0:1", "", passAll))
		between := func(fault lineFault) {
			c.between(c.regions[0], c.regions[1], fault)
			c.between(c.regions[1], c.regions[0], fault)
		}
		between(lineCut)
		c.publish("a", "b")
		c.cutOffFirstRegion()
		c.publish("c")
		between(lineUp)
		c.wantNothingWaiting()
	})
}
