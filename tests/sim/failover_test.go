package sim

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"sluice/internal/message"
	"sluice/tls"
)

// standby runs an edge with default settings and two hubs. Once the link has been idle for so
// long, something goes wrong and an alarm comes. It returns how long that took to reach the
// core, and by which hub.
func standby(t *testing.T, certificates map[string]*tls.Config, idle time.Duration, fault func(*world)) (took time.Duration, hub string) {
	w, end := newWorld(1, certificates)
	defer end()
	w.core.latency = 10 * time.Millisecond
	edge := newSite(w, "edge0", false)
	w.edges, w.hubs = []*site{edge}, []*site{newSite(w, "hub0", true), newSite(w, "hub1", true)}
	w.connect()
	for _, s := range w.hubs {
		s.settings.reloadable = s.drawHub(w.rng)
		w.running.Go(s.supervise)
	}
	time.Sleep(5 * time.Second)
	edge.settings.reloadable = fmt.Sprintf(`
ingress: {batches: {type: kafka, brokers: ["core:1"], topics: [batches]}}
egress: {central: {type: link, address: ["hub0:1", "hub1:1"], tls: %s}}
routes: [{name: all, match: "#", lane: urgent, to: [{egress: central}]}]`, edge.tls())
	w.running.Go(edge.supervise)
	time.Sleep(5 * time.Second)

	deliver := func(number int) (via string) {
		m := &sent{name: name{"alarm", number}, edge: edge.name, topic: alarmTopics + "pump"}
		w.send(m, true)
		publisher := edge.serving.Load().devices.Load().Publisher("pump")
		if err := publisher.Add(&message.Message{Topic: m.topic, Payload: m.payload(), QoS: 1}); err != nil {
			t.Error(err)
		}
		if _, err := publisher.Submit(w.ctx); err != nil {
			t.Error(err)
		}
		for began := time.Now(); via == "" && time.Since(began) < time.Minute; time.Sleep(50 * time.Millisecond) {
			w.mu.Lock()
			if got := w.core.sink.arrivals; len(got) == number {
				via, _, _ = strings.Cut(got[number-1].via, "/")
			}
			w.mu.Unlock()
		}
		return via
	}
	if first := deliver(1); first != "hub0" {
		t.Errorf("the first alarm came by %q", first)
	}
	time.Sleep(idle)
	fault(w)
	began := time.Now()
	via := deliver(2)
	took, hub = time.Since(began), via
	time.Sleep(30 * time.Second)
	if later := w.hubOf(edge).name; later != via {
		t.Errorf("the alarm came by %q, and the edge then went to %s", via, later)
	}
	return took, hub
}

func TestAnEdgeWithABlankDiskTakesNoCommandAgainFromItsStandby(t *testing.T) {
	certificates := issue(t)
	synctest.Test(t, func(t *testing.T) {
		w, end := newWorld(1, certificates)
		defer end()
		edge := newSite(w, "edge0", false)
		w.edges, w.hubs = []*site{edge}, []*site{newSite(w, "hub0", true), newSite(w, "hub1", true)}
		for _, s := range w.hubs {
			s.settings.reloadable = s.drawHub(w.rng)
			w.running.Go(s.supervise)
		}
		time.Sleep(5 * time.Second)
		edge.settings.reloadable = fmt.Sprintf(`
egress: {central: {type: link, address: ["hub0:1", "hub1:1"], tls: %s}, %s: {type: log}}
routes: [{name: commands, from: [central], match: "#", to: [{egress: %[2]s, topic: readings}]}]`, edge.tls(), meterEgress)
		w.running.Go(edge.supervise)
		time.Sleep(20 * time.Second)

		command := func(number int) {
			w.core.command(&sent{name: name{"orders", number}, edge: edge.name, topic: commandTopics + edge.name, command: true})
		}
		command(1)
		time.Sleep(2 * time.Second)
		w.loseDisk(edge)
		command(2)
		time.Sleep(3 * time.Minute)

		edge.ledger.mu.Lock()
		defer edge.ledger.mu.Unlock()
		var got string
		for _, m := range edge.ledger.readings {
			got += string(m.Payload)
		}
		if got != "<orders#1><orders#2>" {
			t.Errorf("the edge took %s", got)
		}
		if waiting := w.hubs[1].serving.Load().gateway.Load().Status().Ingress["sites"].Sites[edge.name].Commands; waiting > 0 {
			t.Errorf("the standby still has %d commands", waiting)
		}
	})
}

func TestWhenAnEdgeLeavesItsHub(t *testing.T) {
	certificates := issue(t)
	for _, c := range []struct {
		what   string
		fault  func(*world)
		hub    string
		within time.Duration
	}{
		{"a dead hub", func(w *world) { w.setLines(w.hubs[0], lineSilent) }, "hub1", 10 * time.Second},
		{"a hub cut off from the core", func(w *world) { w.core.set(func() { w.core.cutOff[w.hubs[0]] = true }) }, "hub1", 10 * time.Second},
		{"a slow line", func(w *world) {
			w.setLines(w.hubs[0], lineSlow)
			w.setLines(w.hubs[1], lineSlow)
		}, "hub0", time.Minute},
	} {
		for _, idle := range []time.Duration{0, 2 * time.Second, 14 * time.Second} {
			synctest.Test(t, func(t *testing.T) {
				took, hub := standby(t, certificates, idle, c.fault)
				t.Logf("%s, after %v idle: by %q in %v", c.what, idle, hub, took)
				if hub != c.hub || took > c.within {
					t.Errorf("want it by %s within %v", c.hub, c.within)
				}
			})
		}
	}
}
