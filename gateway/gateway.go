// Package gateway loads a config, wires the parts that it names, reloads and stops them.
//
// Start either binds every listener and serves them all, or leaves nothing
// running. It refuses a config under which an acknowledged message could never be
// delivered. So does Reload, which applies all of a config or none, and disturbs only
// the parts that it changes. Stop sends the acks that are owed and saves every cursor,
// in bounded time. Nothing here touches signals, nor any global but the date by which
// certificates are checked, so one process can hold several gateways.
package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"sluice/buffer"
	"sluice/egress"
	"sluice/gateway/admin"
	"sluice/ingress"
	"sluice/internal/broker"
	"sluice/internal/message"
	"sluice/tls"
)

// Options are what a Gateway is made from. Only Config is required.
type Options struct {
	Config  *Config
	Log     *slog.Logger // silent if nil
	Version string
}

// A Gateway is a running config. Its methods are safe for concurrent use.
type Gateway struct {
	// These belong to the data folder, and outlive a reload.
	opts    Options
	log     *slog.Logger
	site    string
	started time.Time
	buffer  *buffer.Buffer
	broker  *broker.Broker
	admin   *admin.Server
	audit   *slog.Logger // for logins, refusals and admin actions
	trends  trends

	gate         *ingress.Gate
	deviceInputs sync.Map // whether each ingress that has run is one for devices, by name

	wired    atomic.Pointer[wiring]
	changing chan struct{} // held to replace the wiring, to work its crews, or to reroute the gate
	reloads  atomic.Pointer[reloadTally]
	draining atomic.Bool
	drained  chan struct{}

	observers    crew
	stopOnce     sync.Once
	stopErr      error
	life, failed context.Context // life ends with Stop; the cause of failed is the first part to fail
	end, fail    context.CancelCauseFunc
}

// Start opens the data folder, binds every listener and begins to serve.
func Start(opts Options) (*Gateway, error) {
	if opts.Config.table == nil {
		return nil, errors.New("gateway: the config must come from Load or Parse")
	}
	g := &Gateway{opts: opts, log: cmp.Or(opts.Log, slog.New(slog.DiscardHandler)), started: time.Now()}
	g.changing, g.drained = make(chan struct{}, 1), make(chan struct{})
	g.reloads.Store(new(reloadTally))
	g.life, g.end = context.WithCancelCause(context.Background())
	g.failed, g.fail = context.WithCancelCause(context.Background())
	for _, w := range opts.Config.Warnings {
		g.log.Warn(w.String())
	}
	if err := g.open(); err != nil {
		g.abandon()
		return nil, err
	}
	g.serve()
	return g, nil
}

// open does all that can fail, before any client has been answered.
func (g *Gateway) open() (err error) {
	cfg := g.opts.Config
	w := &wiring{config: cfg}
	g.wired.Store(w)
	if g.buffer, err = buffer.Open(buffer.Options{Dir: cfg.bufferDir(), Config: cfg.Buffer, Log: g.log}); err != nil {
		return err
	}
	tls.UseClock(g.buffer.Date)
	waiting, err := g.Waiting()
	if err != nil {
		return err
	}
	if err := cfg.refuseOrphans(waiting); err != nil {
		return err
	}
	if err := egress.ForgetPauses(g.life, g.buffer, cfg.hasEgress); err != nil {
		return err
	}
	if g.site, err = siteName(cfg.Site, g.buffer); err != nil {
		return err
	}
	g.broker, err = broker.Open(broker.Options{Buffer: g.buffer, Config: cfg.Subscribers, Version: g.opts.Version, Log: g.log})
	if err != nil {
		return err
	}
	if err := g.openStages(w); err != nil {
		return err
	}
	if w.tenants, err = ingress.OpenTenants(cfg.Tenants, g.buffer); err != nil {
		return err
	}
	g.audit = cfg.auditLog(g.log)
	g.gate = ingress.NewGate(ingress.Options{
		Site: g.site, Buffer: g.buffer, Routes: cfg.table, Subscribers: g.broker,
		Memory: ingress.NewMemory(cfg.Limits), Log: g.log, Audit: g.audit,
	})
	g.seatTenants(w)
	for _, s := range cfg.sections() {
		p, err := g.openPart(cfg, s)
		if err != nil {
			return err
		}
		p.enlist(cfg)
		w.parts = append(w.parts, p)
	}
	if g.admin, err = admin.Listen(cfg.Admin, g, g.log, g.audit); err != nil {
		return fmt.Errorf("admin: %w", explainBind(err))
	}
	return nil
}

// abandon undoes an open that failed.
func (g *Gateway) abandon() {
	for _, p := range g.current().parts {
		p.discard()
	}
	if g.broker != nil {
		g.broker.Close()
	}
	if g.buffer != nil {
		_ = g.closeStorage()
	}
}

func (g *Gateway) serve() {
	g.broker.Start(g.publishWill)
	w := g.current()
	w.startStages()
	for _, p := range w.parts {
		p.start()
	}
	g.observers.start(g.sample)
	g.run(&g.observers, "admin", g.admin.Serve)
	g.noteAdminAddress()
	cfg := g.opts.Config
	g.log.Info("started", "site", g.site, "version", g.opts.Version, "config", cmp.Or(cfg.File, "built-in"),
		"data", string(cfg.Data), "admin", g.AdminAddr(), "console", g.ConsoleURL())
}

// run starts a task that should last until its crew is stopped.
func (g *Gateway) run(c *crew, name string, task func(context.Context) error) {
	c.start(func(ctx context.Context) {
		if err := task(ctx); err != nil && ctx.Err() == nil {
			g.fail(fmt.Errorf("%s: %w", name, err))
		}
	})
}

// publishWill admits a will by the input that its client came through, even if
// that has left the config since.
func (g *Gateway) publishWill(ctx context.Context, m *message.Message) error {
	input := g.gate.Input(m.Ingress)
	for _, p := range g.current().parts {
		if p.input != nil && p.name == m.Ingress {
			input = p.input
		}
	}
	return input.PublishWill(ctx, m)
}

// Addr returns the address that the named ingress has bound, or "" if it has none.
func (g *Gateway) Addr(ingress string) string {
	if p := find(g.current().parts, "ingress", ingress); p != nil {
		return p.addr()
	}
	return ""
}

// AdminAddr returns the address that the admin listener has bound.
func (g *Gateway) AdminAddr() string { return g.admin.Addr().String() }

// Egress returns the delivery loop of the named destination, or nil.
func (g *Gateway) Egress(name string) *egress.Loop {
	for _, p := range g.current().parts {
		if p.name == name && p.loop != nil {
			return p.loop
		}
	}
	return nil
}
