package sim

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"sluice/internal/message"
)

// Each site of the ring publishes more than its buffer holds, and passes on all that it gets.
// Small messages take much more room at the next site than they free.
func TestARingThatIsFullDoesNotWaitForItself(t *testing.T) {
	certificates := issue(t)
	for _, c := range []struct{ sites, messages, size int }{{2, 300, 8000}, {3, 300, 8000}, {4, 300, 8000}, {2, 9000, 0}, {3, 9000, 0}} {
		sites := c.sites
		synctest.Test(t, func(t *testing.T) {
			w, end := newWorld(1, certificates)
			defer end()
			for i := range sites {
				w.regions = append(w.regions, newSite(w, fmt.Sprint("region", i), true))
			}
			w.core.latency = 10 * time.Millisecond
			for i, s := range w.regions {
				s.dials = []*site{w.regions[(i+1)%sites]}
				s.settings.fixed = strings.Replace(s.settings.fixed, "2MiB", "1MiB", 1)
				to := "{egress: next}"
				if i == 0 {
					to += ", {egress: core}"
				}
				s.settings.reloadable = fmt.Sprintf(`
ingress: {batches: {type: kafka, brokers: ["core:1"], topics: [batches]}, sites: {type: link, listen: %q, tls: %s}}
egress: {next: {type: link, address: %q, tls: %[2]s}, core: {type: log}}
routes: [{name: all, match: "#", to: [%[4]s]}]`, s.address(), s.tls(), s.dials[0].address(), to)
				w.running.Go(s.supervise)
			}
			setLines := func(fault lineFault) {
				for _, s := range w.regions {
					w.setLines(s, fault)
				}
			}
			setLines(lineCut)
			time.Sleep(5 * time.Second)
			for _, s := range w.regions {
				w.sending.Go(func() { publishTo(t, s, c.messages, c.size) })
			}
			time.Sleep(2 * time.Minute)
			for _, s := range w.regions {
				if !s.serving.Load().gateway.Load().Status().Buffer.Full {
					t.Errorf("%s is not full", s.name)
				}
			}
			setLines(lineUp)
			w.drain()
			if found := w.check(); len(found) > 0 {
				t.Errorf("in a ring of %d: %.300q", sites, found[:min(len(found), 5)])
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
