package sim

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"sluice/internal/message"
)

// inRingOf runs sites that pass on all that they get, each to the next. The last also delivers it to the core.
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
			to := "{egress: central}"
			if i == sites-1 {
				to += ", {egress: core}"
			}
			s.settings.reloadable = fmt.Sprintf(`
ingress: {batches: {type: kafka, brokers: ["core:1"], topics: [batches]}, sites: {type: link, listen: %q, tls: %s}}
egress: {central: {type: link, address: %q, tls: %[2]s}, core: {type: log}}
routes: [{name: all, match: "#", to: [%[4]s]}]`, s.address(), s.tls(), s.dials[0].address(), to)
			w.running.Go(s.supervise)
		}
		time.Sleep(5 * time.Second)
		story(chain{world: w, t: t})
	})
}

func TestWhatARingHasFreedEarlyIsNotPassedOver(t *testing.T) {
	inRingOf(t, 4, func(c chain) {
		c.edge = newSite(c.world, "edge0", false)
		c.edge.settings.reloadable = c.edgeDialling(`"region3:1"`, "")
		c.running.Go(c.edge.supervise)
		time.Sleep(5 * time.Second)
		c.publish("a")
		c.reconfigure(c.edge, c.edgeDialling(`"region0:1"`, ""))
		c.regions[3].thawsAt.Store(int64(c.now() + frozenFor)) // so that the sites wait, and find the ring
		c.publish("a")
		c.want(1, 2)
		c.setLines(c.regions[3], lineCut)
		c.publish("a")
		time.Sleep(time.Minute)
		if c.backlog() != 0 {
			t.Error("the edge waits for the whole ring")
		}
		c.reconfigure(c.edge, c.edgeDialling(`"region3:1"`, ""))
		c.publish("a")
		c.setLines(c.regions[3], lineUp)
		c.want(1, 2, 4, 3)
	})
}

// Each site publishes more than its buffer holds. Small messages take much more room at the next site than they free.
func TestARingThatIsFullDoesNotWaitForItself(t *testing.T) {
	for _, ring := range []struct{ sites, messages, size int }{{2, 300, 8000}, {3, 300, 8000}, {4, 300, 8000}, {2, 9000, 0}, {4, 7000, 0}} {
		inRingOf(t, ring.sites, func(c chain) {
			for _, s := range c.regions {
				c.setLines(s, lineCut)
			}
			for _, s := range c.regions {
				c.sending.Go(func() { publishTo(t, s, ring.messages, ring.size) })
			}
			time.Sleep(2 * time.Minute)
			for _, s := range c.regions {
				if !s.serving.Load().gateway.Load().Status().Buffer.Full {
					t.Errorf("%s is not full", s.name)
				}
			}
			for _, s := range c.regions {
				c.setLines(s, lineUp)
			}
			c.drain()
			if found := c.check(); len(found) > 0 {
				t.Errorf("%+v: %.300q", ring, found[:min(len(found), 5)])
			}
		})
	}
}

func publishTo(t *testing.T, s *site, messages, size int) {
	publisher := s.serving.Load().devices.Load().Publisher("pump")
	var batch []*sent
	for i := range messages {
		m := &sent{name: name{s.name, i + 1}, edge: s.name, topic: dataTopics + s.name, size: size}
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
