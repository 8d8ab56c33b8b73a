// Package demo shows the promise at work in one process: devices, a gateway, and a
// core that goes away for a while.
//
// Nothing is acted. The devices speak MQTT over loopback, the gateway and the core
// are real ones joined by a link, and the closing count is read from the core's
// disk. It takes free ports and a temporary folder, and leaves nothing behind.
package demo

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"sluice/egress"
	"sluice/egress/log"
	"sluice/gateway"
	"sluice/gateway/conf"
	"sluice/internal/load"
	"sluice/tls"
)

// The fleet: how many devices, and the messages a second from each.
const (
	Devices = 100
	Rate    = 20
)

const (
	tick     = 100 * time.Millisecond
	patience = time.Minute // for what should take moments
)

const coreConfig = `
site: core
data: ./core
admin: {listen: "127.0.0.1:0"}
ingress:
  sites: {type: link, listen: %q, tls: {cert: core.pem, key: core-key.pem, ca: ca.pem}}
egress:
  archive: {type: log, max_size: 256MiB}
routes:
  - {name: everything, match: "#", to: [{egress: archive}]}
buffer: {max_size: 256MiB}
`

// The bandwidth is a few times what the devices need, so that the drain can be watched.
const edgeConfig = `
site: plant-7
data: ./plant-7
admin: {listen: "127.0.0.1:0"}
ingress:
  devices: {type: mqtt, listen: "127.0.0.1:0"}
egress:
  core: {type: link, address: %q, bandwidth: 600KB, tls: {cert: plant-7.pem, key: plant-7-key.pem, ca: ca.pem}}
routes:
  - {name: telemetry, match: "telemetry/#", to: [{egress: core}]}
buffer: {max_size: 256MiB}
`

// A Phase is one part of the demo.
type Phase int

// The phases, in order.
const (
	Steady Phase = iota
	Outage
	Drain
	Recovered
)

// Progress is a moment of the demo, counted in messages.
type Progress struct {
	Phase                     Phase
	Elapsed                   time.Duration
	Acked, Waiting, Delivered int
	Console                   string // the URL of the gateway's
}

// A Result compares what the devices sent with what the core's log holds.
type Result struct {
	Sent int
	load.Report
}

// Run stops the core for the length of the outage, with less than that of steady
// work before and after. It calls show ten times a second.
func Run(ctx context.Context, outage time.Duration, show func(Progress)) (Result, error) {
	dir, err := os.MkdirTemp("", "sluice-demo-")
	if err != nil {
		return Result{}, err
	}
	s := &stage{dir: dir, show: show}
	defer s.clear()
	if err := s.set(); err != nil {
		return Result{}, err
	}
	ledger, err := s.play(ctx, outage)
	if err != nil {
		return Result{}, err
	}
	audit := ledger.Audit()
	err = log.Reader{Dir: log.Dir(filepath.Join(dir, "core"), "archive")}.Read(ctx, func(item *egress.Item) error {
		audit.Add(item.Message.Payload)
		return nil
	})
	return Result{ledger.Sent, audit.Report()}, err
}

// A stage is the demo's parts, and is one goroutine's.
type stage struct {
	dir        string
	show       func(Progress)
	edge, core *gateway.Gateway
	coreAddr   string
	fleet      *load.Run
	began      time.Time
}

func (s *stage) set() (err error) {
	if err := s.certify("core", "plant-7"); err != nil {
		return err
	}
	s.core, err = s.start(coreConfig, "127.0.0.1:0")
	if err != nil {
		return err
	}
	s.coreAddr = s.core.Addr("sites")
	s.edge, err = s.start(edgeConfig, s.coreAddr)
	return err
}

func (s *stage) clear() {
	for _, g := range []*gateway.Gateway{s.edge, s.core} {
		if g != nil {
			_ = g.Stop() // play has reported what matters
		}
	}
	_ = os.RemoveAll(s.dir)
}

func (s *stage) certify(sites ...string) error {
	expires := time.Now().Add(24 * time.Hour)
	root, err := tls.NewCA("demo", expires)
	if err == nil {
		err = root.Write(tls.Files(s.dir, "ca"))
	}
	if err != nil {
		return err
	}
	authority, err := tls.LoadAuthority(tls.Files(s.dir, "ca"))
	for _, site := range sites {
		var pair tls.Pair
		if err == nil {
			pair, err = authority.Issue(site, []string{"127.0.0.1"}, expires)
		}
		if err == nil {
			err = pair.Write(tls.Files(s.dir, site))
		}
	}
	return err
}

func (s *stage) start(config, coreAddr string) (*gateway.Gateway, error) {
	cfg, err := conf.Parse(filepath.Join(s.dir, "sluice.yaml"), fmt.Appendf(nil, config, coreAddr))
	if err != nil {
		return nil, err
	}
	return gateway.Start(gateway.Options{Config: cfg})
}

func (s *stage) play(ctx context.Context, outage time.Duration) (*load.Ledger, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, 2*outage+patience, errors.New("the demo has stalled; the machine or its disk may be too busy"))
	defer cancel()
	s.began = time.Now()
	s.fleet = load.Fleet{Addr: s.edge.Addr("devices"), Devices: Devices, Rate: Rate}.Start(ctx)

	steady := lasting(outage * 3 / 5)
	s.watch(ctx, Steady, func(p Progress) bool { return steady(p) && p.Delivered > 0 })
	if err := s.core.Stop(); err != nil {
		return nil, err
	}
	s.watch(ctx, Outage, lasting(outage))
	var err error
	s.core, err = s.start(coreConfig, s.coreAddr)
	if err != nil {
		return nil, err
	}
	queued := s.fleet.Acked()
	s.watch(ctx, Drain, func(p Progress) bool { return p.Delivered >= queued && p.Waiting < Devices*Rate/4 })
	s.watch(ctx, Recovered, lasting(outage*2/5))

	ledger, err := s.fleet.Stop(ctx)
	s.watch(ctx, Recovered, func(p Progress) bool { return p.Waiting == 0 && s.core.Status().Egress["archive"].Backlog == 0 })
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return ledger, errors.Join(err, s.edge.Stop(), s.core.Stop())
}

func lasting(d time.Duration) func(Progress) bool {
	end := time.Now().Add(d)
	return func(Progress) bool { return time.Now().After(end) }
}

// watch shows a phase until it is over or ctx ends.
func (s *stage) watch(ctx context.Context, phase Phase, over func(Progress) bool) {
	for {
		select {
		case <-time.After(tick):
		case <-ctx.Done():
			return
		}
		core := s.edge.Status().Egress["core"]
		p := Progress{phase, time.Since(s.began), s.fleet.Acked(), int(core.Backlog), int(core.Delivered), s.edge.ConsoleURL()}
		s.show(p)
		if over(p) {
			return
		}
	}
}
