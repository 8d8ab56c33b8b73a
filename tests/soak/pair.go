package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"sluice/internal/load"
	"sluice/internal/message"
	"sluice/tests/harness"
	"sluice/tls"
)

const (
	linkTimeout = 3 * time.Second
	drainLimit  = 5 * time.Minute

	// A subscriber's queue may overflow, and that would pass for a loss. This has room in
	// its queues for the burst that follows a stall of a minute, at the default rate.
	maxBuffer = 128 << 20
)

type gateway struct {
	*harness.Sluice
	name, devices string

	// Each edition of the config changes a route, every second a listener, and every third an egress.
	config  func(edition int) string
	edition int
}

func (g *gateway) start(t harness.T, config func(edition int) string) {
	g.Sluice, g.config = harness.StartSluice(t, config(0)), config
}

// reload has the gateway take the next edition of its config.
func (g *gateway) reload(t harness.T) {
	last := g.Status("reload.time").String()
	g.edition++
	g.Configure(g.config(g.edition))
	g.Signal(syscall.SIGHUP)
	harness.Eventually(t, g.name+" to reload", func() bool { return g.Status("reload.time").String() != last })
	if outcome := g.Status("reload"); !outcome.Get("ok").Bool() || len(outcome.Get("changes").Array()) == 0 {
		t.Fatalf("%s did not take its new config: %s", g.name, outcome)
	}
}

// A pair is an edge and its hub, whose embedded log is the core.
type pair struct {
	t         harness.T
	edge, hub gateway
	line      *harness.Proxy
	edgeLasts bool
	flows     []*flow

	end     context.CancelFunc
	clients sync.WaitGroup
}

// A flow is a fleet, and the persistent subscriber that takes its messages at the edge.
type flow struct {
	load.Fleet
	run      *load.Run
	archived bool
	got      *os.File // a payload a line, so that a long run takes no more memory
}

func (p *pair) lasting() gateway {
	if p.edgeLasts {
		return p.edge
	}
	return p.hub
}

func (p *pair) victim() gateway {
	if p.edgeLasts {
		return p.hub
	}
	return p.edge
}

func (p *pair) must(err error) {
	if err != nil {
		p.t.Fatalf("%s: %v", p.edge.name, err)
	}
}

// mustBeUp keeps a fault from hiding that a gateway had ended by itself.
func (p *pair) mustBeUp() {
	for _, g := range []gateway{p.edge, p.hub} {
		if g.Exited() {
			p.t.Fatalf("%s has ended by itself: %v", g.name, g.Wait())
		}
	}
}

func startPair(t harness.T, name string, edgeLasts bool, rate float64, duration time.Duration) *pair {
	p := &pair{t: t, edgeLasts: edgeLasts}
	p.hub, p.edge = gateway{name: name + "-hub", devices: harness.Addr(t)}, gateway{name: name + "-edge", devices: harness.Addr(t)}
	link, keys, confirm := harness.Addr(t), p.issue(p.hub.name, p.edge.name), "hub"
	if edgeLasts {
		confirm = "core"
	}
	// The audit needs every message, and the last are sent while the other pair drains.
	maxLog := maxBuffer + int64(rate*(duration+4*drainLimit).Seconds())<<10
	p.hub.start(t, func(edition int) string {
		return fmt.Sprintf(`
site: %s
buffer: {max_size: %d}
limits: {story_memory: 1MiB} # full before the watch for leaks begins
ingress:
  devices: {type: mqtt, listen: %q}
  sites: {type: link, listen: %q, tls: %s, queue: {max_messages: %d}}
egress: {core: {type: log, max_size: %d}}
routes:
  - {name: up, from: [sites], match: "#", to: [{egress: core, key: "k%d"}]}
  - {name: down, match: "commands/#", to: [{egress: sites, site: %s}]}
`, p.hub.name, maxBuffer, p.hub.devices, link, keys[0], 100_000+edition/2, maxLog+int64(edition/3), edition, p.edge.name)
	})
	p.line = harness.StartLinkProxy(t, link)
	p.edge.start(t, func(edition int) string {
		return fmt.Sprintf(`
site: %s
buffer: {max_size: %d}
limits: {story_memory: 1MiB} # full before the watch for leaks begins
ingress: {devices: {type: mqtt, listen: %q, max_packet: %d}}
egress: {central: {type: link, address: %q, timeout: %v, confirm: %s, tls: %s}}
routes:
  - {name: alarms, match: "alarms/#", lane: urgent, to: [{egress: central}]}
  - {name: readings, match: "readings/#", to: [{egress: central, key: "k%d"}]}
  - {name: down, from: [central], match: "#", to: [{egress: subscribers}]}
`, p.edge.name, maxBuffer, p.edge.devices, 1<<20+edition/2, p.line.Addr, linkTimeout+time.Duration(edition/3)*time.Millisecond,
			confirm, keys[1], edition)
	})

	p.flows = []*flow{
		{archived: true, Fleet: load.Fleet{Addr: p.edge.devices, Topic: "readings", Devices: 8, Rate: rate * 0.8 / 8}},
		{archived: true, Fleet: load.Fleet{Addr: p.edge.devices, Topic: "alarms", Devices: 2, Rate: rate * 0.15 / 2, QoS2: true}},
		{Fleet: load.Fleet{Addr: p.hub.devices, Topic: "commands", Rate: rate * 0.05, QoS2: true}},
	}
	var ctx context.Context
	ctx, p.end = context.WithCancel(context.Background())
	for _, f := range p.flows {
		f.Name = f.Topic
		c, err := load.Connect(ctx, p.edge.devices, f.Topic+"-reader", true)
		p.must(err)
		p.must(c.Subscribe(f.Topic + "/#"))
		c.Close()
		f.got, err = os.Create(filepath.Join(t.TempDir(), f.Topic))
		p.must(err)
		p.clients.Go(func() { p.read(ctx, f) })
		f.run = f.Start(ctx)
	}
	p.clients.Go(func() { churn(ctx, p.lasting().devices) })
	return p
}

// issue returns a `tls` section for each name, from a new CA.
func (p *pair) issue(names ...string) (sections []string) {
	dir, expires := p.t.TempDir(), time.Now().AddDate(1, 0, 0)
	caCert, caKey := tls.Files(dir, "ca")
	root, err := tls.NewCA("soak", expires)
	p.must(err)
	p.must(root.Write(caCert, caKey))
	ca, err := tls.LoadAuthority(caCert, caKey)
	p.must(err)
	for _, name := range names {
		issued, err := ca.Issue(name, []string{"127.0.0.1"}, expires)
		p.must(err)
		cert, key := tls.Files(dir, name)
		p.must(issued.Write(cert, key))
		sections = append(sections, fmt.Sprintf("{cert: %q, key: %q, ca: %q}", cert, key, caCert))
	}
	return sections
}

func rest(ctx context.Context, limit time.Duration) bool {
	select {
	case <-time.After(rand.N(limit)):
		return true
	case <-ctx.Done():
		return false
	}
}

// read is a subscriber that keeps leaving and coming back.
func (p *pair) read(ctx context.Context, f *flow) {
	for rest(ctx, 2*time.Second) {
		visit, leave := context.WithTimeout(ctx, rand.N(20*time.Second))
		if c, err := load.Connect(visit, p.edge.devices, f.Topic+"-reader", true); err == nil {
			_ = c.Receive(func(m *message.Message) { // it ends with the visit, or with the edge
				_, err := fmt.Fprintf(f.got, "%s\n", m.Payload)
				p.must(err)
			})
			c.Close()
		}
		leave()
	}
}

// churn has clients come, subscribe and vanish, each under a name of its own.
func churn(ctx context.Context, addr string) {
	for n := 0; rest(ctx, 200*time.Millisecond); n++ {
		if c, err := load.Connect(ctx, addr, fmt.Sprint("passer-", n), false); err == nil {
			_ = c.Subscribe(fmt.Sprint("passers/", n, "/#")) // what it leaves behind is the point
			c.Close()
		}
	}
}
