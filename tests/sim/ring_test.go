package sim

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"sluice/egress"
	"sluice/internal/message"
)

// inRingOf runs sites that pass on all that they get, each to the next. The last also delivers it to the core,
// and the first can dial it instead.
func inRingOf(t *testing.T, sites int, story func(chain)) {
	certificates := issue(t)
	synctest.Test(t, func(t *testing.T) {
		w, end := newWorld(1, certificates)
		defer end()
		for i := range sites {
			w.regions = append(w.regions, newSite(w, fmt.Sprint("region", i), true))
		}
		w.core.latency = 10 * time.Millisecond
		for i, s := range w.regions {
			s.dials, s.settings.fixed = []*site{w.regions[(i+1)%sites]}, strings.Replace(s.settings.fixed, "2MiB", "1MiB", 1)
			addresses, to := fmt.Sprintf("%q", s.dials[0].address()), "{egress: central}"
			if i == 0 && sites > 2 {
				s.dials, addresses = append(s.dials, w.regions[sites-1]), fmt.Sprintf("%s, %q", addresses, w.regions[sites-1].address())
			}
			if i == sites-1 {
				to += ", {egress: core}"
			}
			s.settings.reloadable = fmt.Sprintf(`
ingress: {batches: {type: kafka, brokers: ["core:1"], topics: [batches]}, sites: {type: link, listen: %q, tls: %s}}
egress: {central: {type: link, address: [%s], tls: %[2]s}, core: {type: log}}
routes: [{name: all, match: "#", to: [%[4]s]}]`, s.address(), s.tls(), addresses, to)
		}
		for _, s := range slices.Backward(w.regions) {
			w.running.Go(s.supervise)
		}
		time.Sleep(20 * time.Second)
		story(chain{world: w, t: t, edge: w.regions[0]})
	})
}

// besideRing adds an edge that dials the first site of a ring, or else the last. The sites have found the ring.
func (c chain) besideRing() chain {
	c.edge = newSite(c.world, "edge0", false)
	c.edge.dials = []*site{c.regions[0], c.regions[len(c.regions)-1]}
	c.edges = []*site{c.edge}
	c.edge.settings.reloadable = c.edgeDialling(fmt.Sprintf(`"region0:1", %q`, c.edge.dials[1].address()), "")
	c.running.Go(c.edge.supervise)
	time.Sleep(5 * time.Second)
	c.keepRingBusy()
	return c
}

// keepRingBusy gives each site messages on their way round, so that every link's cursor waits for the next.
func (c chain) keepRingBusy() {
	c.setAllLines(lineCut)
	time.Sleep(time.Second)
	for _, s := range c.regions {
		publishTo(c.t, s, s.name+"-first", 1, 1)
	}
	c.setAllLines(lineUp)
	c.wantNothingWaiting()
	c.wantNoFault()
}

func (c chain) wantNoFault() {
	c.t.Helper()
	if found := c.check(); len(found) > 0 {
		c.t.Errorf("%.300q", found[:min(len(found), 5)])
	}
}

func (c chain) wantKeptApart(n int) {
	c.t.Helper()
	if now := c.edge.status(); now.Kept != n || now.Backlog != 0 {
		c.t.Errorf("the edge keeps %d apart, and %d in its lane", now.Kept, now.Backlog)
	}
}

func (c chain) between(from, to *site, fault lineFault) {
	c.network.set(route{from.name, to.address()}, fault)
}

// setRing sets the line from each site to the next.
func (c chain) setRing(fault lineFault) {
	for _, s := range c.regions {
		c.between(s, s.dials[0], fault)
	}
}

// setAllLines sets every line to a site of the ring.
func (c chain) setAllLines(fault lineFault) {
	for _, s := range c.regions {
		c.setLines(s, fault)
	}
}

func TestARingKeepsTheOrderOfASiteThatChangesHub(t *testing.T) {
	for _, inRing := range []bool{false, true} {
		inRingOf(t, 4, func(c chain) {
			if c = c.besideRing(); inRing {
				c.edge = c.regions[0]
			}
			c.publish("a")
			c.between(c.regions[2], c.regions[3], lineCut)
			c.publish("a")
			time.Sleep(time.Minute)
			if c.backlog() != 1 {
				t.Errorf("the site keeps %d messages, and the core lacks one", c.backlog())
			}
			c.between(c.edge, c.edge.dials[0], lineCut)
			c.publish("a")
			c.want(1, 2, 3)
			c.setAllLines(lineUp)
			c.want(1, 2, 3)
			c.wantNothingWaiting()
		})
	}
}

func TestWhatARingSiteHandsBackReachesEveryEgressOfTheNext(t *testing.T) {
	inRingOf(t, 3, func(c chain) {
		c.between(c.regions[1], c.regions[2], lineCut)
		c.publish("a")
		c.want(1)
	})
}

func TestWhatIsParkedBeyondARingIsKeptAndHoldsNoRoom(t *testing.T) {
	inRingOf(t, 4, func(c chain) {
		c = c.besideRing()
		ahead := chain{c.world, t, c.regions[2]}
		c.core.set(func() { c.core.fault = coreMissing })
		c.between(c.regions[3], c.regions[0], lineCut) // so that no cursor of the ring can pass it
		ahead.publish("a")
		c.publish(lateTopics+"a", "a")
		time.Sleep(time.Minute)
		c.wantKeptApart(1)
		c.between(c.regions[3], c.regions[0], lineUp)
		c.core.set(func() { c.core.fault = coreUp })
		c.want(1, 3, 2)
		c.wantNothingWaiting()
	})
}

// fillRing has each site publish more than its buffer holds, while its lines are down.
func (c chain) fillRing(messages, size int) {
	c.setAllLines(lineCut)
	for _, s := range c.regions {
		c.sending.Go(func() { publishTo(c.t, s, s.name, messages, size) })
	}
	time.Sleep(2 * time.Minute)
	for _, s := range c.regions {
		if !s.serving.Load().gateway.Load().Status().Buffer.Full {
			c.t.Errorf("%s is not full", s.name)
		}
	}
}

func (c chain) isBound(s *site) bool { return s.status().Bound }

// status returns that of a site's link.
func (s *site) status() egress.Status {
	return s.serving.Load().gateway.Load().Status().Egress[s.link].Status
}

func TestASiteThatHasSpiltStaysWithItsHub(t *testing.T) {
	for _, removed := range []bool{false, true} {
		inRingOf(t, 4, func(c chain) {
			first, second := c.regions[0], c.regions[1]
			c.fillRing(300, 8000)
			c.setRing(lineUp)
			for !c.isBound(first) {
				time.Sleep(100 * time.Millisecond)
			}
			c.setLines(second, lineCut)
			c.between(second, c.regions[2], lineCut)
			c.between(first, c.regions[3], lineUp)
			if !removed {
				first.process().cutPower()
			}
			time.Sleep(2 * time.Minute)
			if status := first.status(); !status.Bound || !strings.Contains(status.Cause, "stays with that hub") {
				t.Errorf("its status is %+v", status)
			}
			if removed { // which gives up their order, and nothing else
				c.reconfigure(first, strings.Replace(first.settings.reloadable, `"region1:1", `, "", 1))
				c.freesEarly[first.name] = true
				time.Sleep(10 * time.Minute)
				if status := first.status(); status.Backlog > 0 || status.Bound {
					t.Errorf("with its other hub it has come to %+v", status)
				}
			}
			c.setAllLines(lineUp)
			c.drain()
			c.wantNoFault()
			if c.isBound(first) {
				t.Error("the site is still bound")
			}
		})
	}
}

func TestWhatARingHasSpiltAndIsThenParkedIsKeptAtItsEdge(t *testing.T) {
	inRingOf(t, 4, func(c chain) {
		c = c.besideRing()
		c.core.set(func() { c.core.fault = coreMissing })
		c.setLines(c.regions[1], lineCut)
		c.setLines(c.regions[3], lineCut)
		c.publish(lateTopics + "a")
		c.fillRing(300, 8000)
		c.between(c.edge, c.regions[0], lineUp)
		c.setRing(lineUp)
		time.Sleep(15 * time.Minute)
		if !c.isBound(c.regions[0]) {
			t.Error("the first site may change hub, and lacks the parked message")
		}
		c.wantKeptApart(1)
		for _, s := range c.regions {
			if backlog := s.status().Backlog; backlog > 0 {
				t.Errorf("%s has yet to free %d", s.name, backlog)
			}
		}
		c.core.set(func() { c.core.fault = coreUp })
		c.drain()
		c.wantNoFault()
	})
}

func TestARingThatWaitsForTheCoreDoesNotSpill(t *testing.T) {
	inRingOf(t, 3, func(c chain) {
		c.core.set(func() { c.core.fault = coreDown })
		c.fillRing(300, 8000)
		c.setAllLines(lineUp)
		time.Sleep(5 * time.Minute)
		if slices.ContainsFunc(c.regions, c.isBound) {
			t.Error("a site has freed what the core lacks")
		}
		c.core.set(func() { c.core.fault = coreUp })
		c.drain()
		c.wantNoFault()
	})
}

// Small messages take much more room at the next site than they free.
func TestARingThatIsFullDoesNotWaitForItself(t *testing.T) {
	for _, ring := range []struct{ sites, messages, size int }{{2, 300, 8000}, {3, 300, 8000}, {4, 300, 8000}, {2, 9000, 0}, {4, 7000, 0}} {
		inRingOf(t, ring.sites, func(c chain) {
			c.fillRing(ring.messages, ring.size)
			c.setAllLines(lineUp)
			c.drain()
			c.wantNoFault()
		})
	}
}

func TestAFullRingEmptiesUnderConfirmCoreToo(t *testing.T) {
	inRingOf(t, 3, func(c chain) {
		for _, s := range c.regions {
			c.reconfigure(s, strings.Replace(s.settings.reloadable, "type: link, address", "type: link, confirm: core, address", 1))
		}
		c.fillRing(150, 8000)
		c.setRing(lineUp)
		c.drain()
		c.wantNoFault()
	})
}

func TestAFullRingWhoseLinksHaveBrokenStillEmpties(t *testing.T) {
	inRingOf(t, 3, func(c chain) {
		c.core.set(func() { c.core.fault = coreDown })
		c.fillRing(150, 8000)
		for _, fault := range []lineFault{lineUp, lineCut, lineUp} {
			c.setRing(fault)
			time.Sleep(map[lineFault]time.Duration{lineUp: 5 * time.Minute}[fault])
		}
		c.core.set(func() { c.core.fault = coreUp })
		c.drain()
		c.wantNoFault()
	})
}

func TestAFullRingKeepsThePromiseThroughFaults(t *testing.T) {
	for seed := range uint64(2) {
		inRingOf(t, 3+int(seed%2), func(c chain) {
			c.rng = rand.New(rand.NewPCG(seed, 1))
			c.fillRing(150, 8000)
			c.setAllLines(lineUp)
			for range 40 {
				time.Sleep(upTo(c.rng, 4*time.Second))
				pick(c.rng, (*world).cutPower, (*world).kill, (*world).breakLine, (*world).breakLine, (*world).freezeHub)(c.world, pick(c.rng, c.regions...))
			}
			for _, s := range c.regions {
				s.set(func() { s.traps = nil })
			}
			c.mending.Wait()
			c.drain()
			c.wantNoFault()
		})
	}
}

func publishTo(t *testing.T, s *site, source string, messages, size int) {
	publisher := s.serving.Load().devices.Load().Publisher("pump")
	var batch []*sent
	for i := range messages {
		m := &sent{name: name{source, i + 1}, edge: s.name, topic: dataTopics + s.name, size: size}
		s.world.send(m, true)
		if err := publisher.Add(&message.Message{Topic: m.topic, Payload: m.payload(), QoS: 1}); err != nil {
			t.Error(err)
		}
		if batch = append(batch, m); size == 0 && len(batch) < 50 {
			continue
		}
		receipt, err := publisher.Submit(s.world.ctx)
		if err != nil || receipt.Wait(s.world.ctx) != nil {
			return
		}
		for _, m := range batch {
			s.world.ack(m, 0)
		}
		batch = nil
	}
}
