package sim

import (
	"bytes"
	"context"
	"log/slog"
	"net"
	"sync/atomic"
	"time"

	"sluice/buffer"
	"sluice/buffer/simdisk"
	"sluice/gateway"
	"sluice/gateway/adapter"
	"sluice/gateway/conf"
	"sluice/ingress"
	"sluice/internal/config"
)

// A process is one run of Sluice. Once dead, it cannot reach its disk, the network or the
// core, while its goroutines wind down.
type process struct {
	site    *site
	storage *simdisk.Disk
	disk    int                      // which of the site's that is
	fixed   string                   // of its settings
	types   map[string]*adapter.Type // the simulation's own, by the name of the section

	alive, wanted  context.Context
	die, terminate context.CancelFunc
	unpowered      atomic.Bool

	// After a failed sync the process starts another gateway, which replaces these.
	gateway atomic.Pointer[gateway.Gateway]
	buffer  atomic.Pointer[buffer.Buffer]
	devices atomic.Pointer[ingress.Input] // for publishers that use no protocol
}

func (p *process) dead() bool { return p != nil && p.alive.Err() != nil }

func (p *process) kill() {
	if !p.dead() {
		p.storage.Kill()
		p.die()
	}
}

func (p *process) cutPower() {
	p.unpowered.Store(true)
	p.storage.PowerCut()
	p.die()
}

// run lasts until the process has been told to end and has stopped, or has died.
func (p *process) run() {
	s, w := p.site, p.site.world
	defer p.kill()
	defer context.AfterFunc(p.alive, p.terminate)()
	p.types = p.standIns()
	cfg, err := p.load()
	if err != nil {
		w.violatef("%s has a bad config: %v", s.name, err)
		return
	}
	err = gateway.Run(p.wanted, gateway.Options{
		Config: cfg, Load: p.load, Log: slog.New(slog.NewTextHandler(p, nil)),
		FS: slowFS{p.storage.Mount(), s.syncTime}, Transport: p,
		Wall: func() time.Time { return time.Now().Add(time.Duration(s.skew.Load())) },
	}, func(g *gateway.Gateway) {
		if p.gateway.Swap(g) != nil {
			w.struck("reopened buffer", s.name)
		}
		if !p.dead() {
			s.serving.Store(p)
		}
	})
	if err != nil && !p.dead() {
		w.notef("%s has ended: %v", s.name, err)
	}
}

// load reads the site's config as it is now.
func (p *process) load() (*conf.Config, error) {
	var text string
	p.site.set(func() { text = p.fixed + p.site.settings.reloadable })
	cfg, err := conf.Parse("sluice.yaml", []byte(text))
	for name, t := range p.types {
		if _, ok := cfg.Ingress[name]; ok {
			cfg.Ingress[name] = conf.Ingress{Type: t, Settings: t.New()}
		} else if _, ok := cfg.Egress[name]; ok {
			cfg.Egress[name] = conf.Egress{Type: t, Settings: t.New()}
		}
	}
	return cfg, err
}

type noSettings struct{}

func (*noSettings) Check(config.Faults) {}

// A serverFunc is a source that cannot fail.
type serverFunc func(context.Context)

func (f serverFunc) Serve(ctx context.Context) error {
	f(ctx)
	return nil
}

// standIns returns the types that the simulation plays itself.
func (p *process) standIns() map[string]*adapter.Type {
	s, core := p.site, p.site.world.core
	define := func(devices bool, open func(adapter.Env) adapter.Parts) *adapter.Type {
		return adapter.Define(adapter.Spec[noSettings]{
			Name: "simulated", Devices: devices,
			Open: func(_ *noSettings, env adapter.Env) (adapter.Parts, error) {
				p.buffer.Store(env.Buffer)
				return open(env), nil
			},
		})
	}
	ledger := define(false, func(env adapter.Env) adapter.Parts {
		return adapter.Parts{Destination: &coreEgress{core: core, hub: p, name: env.Name}}
	})
	ledger.Ledger = true
	return map[string]*adapter.Type{
		"core": ledger, "kafka": ledger,
		"hook": define(false, func(adapter.Env) adapter.Parts {
			return adapter.Parts{Destination: hook{&coreEgress{core: core, hub: p}, s.world.hook}}
		}),
		"orders": define(false, func(env adapter.Env) adapter.Parts {
			return adapter.Parts{Server: serverFunc(func(ctx context.Context) { core.feed(ctx, env.Input) })}
		}),
		"batches": define(true, func(env adapter.Env) adapter.Parts {
			return adapter.Parts{Server: serverFunc(func(context.Context) { p.devices.Store(env.Input) })}
		}),
		meterEgress: define(false, func(adapter.Env) adapter.Parts {
			return adapter.Parts{Destination: ledgerSession{ledger: &s.ledger, edge: p}}
		}),
	}
}

func (p *process) Listen(address string) (net.Listener, error) {
	return p.site.world.network.listen(p, address)
}

func (p *process) Dial(ctx context.Context, address string) (net.Conn, error) {
	return p.site.world.network.dial(ctx, p, route{p.site.name, address})
}

// Write takes the process's log.
func (p *process) Write(line []byte) (int, error) {
	h, name := p.site.world.history, p.site.name
	if _, text, _ := bytes.Cut(line, []byte(" ")); !p.dead() { // without its time
		h.record(name+" "+string(bytes.TrimSpace(text)), func() {
			h.reported[name] = h.reported[name] || bytes.Contains(line, []byte("could not be read"))
		})
	}
	return len(line), nil
}
