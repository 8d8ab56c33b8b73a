package sim

import (
	"fmt"
	"slices"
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
		m := &sent{name: name{"pump", len(c.sent) + 1}, edge: c.edge.name, topic: topic}
		c.send(m, true)
		publisher := c.edge.serving.Load().devices.Load().Publisher("pump")
		if err := publisher.Add(&message.Message{Topic: topic, Payload: m.payload(), QoS: 1}); err != nil {
			c.t.Error(err)
		}
		if _, err := publisher.Submit(c.ctx); err != nil {
			c.t.Error(err)
		}
	}
	time.Sleep(time.Second)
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
	time.Sleep(2 * frozenFor)
	c.mu.Lock()
	defer c.mu.Unlock()
	var got []int
	for _, a := range c.core.sink.arrivals {
		got = append(got, a.number)
	}
	if !slices.Equal(got, numbers) {
		c.t.Errorf("the core has %v, want %v", got, numbers)
	}
}

func (c chain) backlog() uint64 {
	return c.edge.serving.Load().gateway.Load().Status().Egress["central"].Backlog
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

func TestWhatAnEdgeHasFreedEarlyIsNotPassedOver(t *testing.T) {
	for what, free := range map[string]func(chain){
		"its region confirms at the hub": func(c chain) {
			c.reconfigure(c.regions[0], relaying(c.regions[0], "hub0:1", "confirm: hub", passAll))
		},
		"it has one region for a while": func(c chain) { c.reconfigure(c.edge, c.edgeDialling(`"region0:1"`, "")) },
		"it is a hub for a while": func(c chain) {
			listener := fmt.Sprintf(`sites: {type: link, listen: "edge0:1", tls: %s}`, c.edge.tls())
			c.reconfigure(c.edge, c.edgeDialling(`"region0:1", "region1:1"`, listener))
		},
	} {
		t.Run(what, func(t *testing.T) {
			inChain(t, [2]string{passAll, passAll}, func(c chain) {
				c.freezeFirstHub()
				c.publish("a")
				if c.backlog() != 1 {
					c.t.Error("the edge has freed a message that the core lacks")
				}
				free(c)
				if c.backlog() != 0 {
					c.t.Error("the edge still waits for the core")
				}
				c.reconfigure(c.edge, c.edgeDialling(`"region0:1", "region1:1"`, ""))
				c.cutOffFirstRegion()
				c.publish("a")
				c.want(2, 1)
			})
		})
	}
}

func TestRegionsThatAreAPairDoNotWaitForEachOther(t *testing.T) {
	inChain(t, [2]string{passAll, passAll}, func(c chain) {
		c.reconfigure(c.regions[0], relaying(c.regions[0], "region1:1", "", passAll))
		c.reconfigure(c.regions[1], relaying(c.regions[1], "region0:1", "", passAll))
		between := func(fault lineFault) {
			c.network.set(route{"region0", "region1:1"}, fault)
			c.network.set(route{"region1", "region0:1"}, fault)
		}
		between(lineCut)
		c.publish("a", "b")
		c.cutOffFirstRegion()
		c.publish("c")
		between(lineUp)
		time.Sleep(time.Minute)
		for _, s := range c.sites() {
			if waiting := s.waiting(); len(waiting) > 0 {
				c.t.Error(waiting)
			}
		}
	})
}
