// Package gateway starts the parts that a config names, and reloads, drains and stops them.
//
// Start either binds every listener and serves them all, or leaves nothing
// running. Reload applies all of a config or none, and disturbs only the parts that it
// changes. Nothing that waits in the buffer keeps either from taking a config. Stop sends
// the acks that are owed and saves every cursor, in bounded time. Nothing here touches
// signals, nor any global but the date by which certificates are checked, so one process
// can hold several gateways.
package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"sluice/buffer"
	"sluice/egress"
	"sluice/gateway/adapter"
	"sluice/gateway/admin"
	"sluice/gateway/conf"
	"sluice/gateway/status"
	"sluice/ingress"
	"sluice/internal/broker"
	"sluice/internal/config"
	"sluice/internal/message"
	"sluice/internal/story"
	"sluice/tls"
)

// Options are what a Gateway is made from. Only Config is required.
type Options struct {
	Config  *conf.Config
	Log     *slog.Logger // silent if nil
	Version string

	// Load reads the config again for a reload. By default it reads Config.File.
	Load func() (*conf.Config, error)

	// These stand in for the machine's disk, network and wall clock, as in the simulation.
	FS        buffer.FS
	Transport adapter.Transport
	Wall      func() time.Time

	unusable error // why a managed site starts without the config from its hub
}

// A Gateway is a running config. Its methods are safe for concurrent use.
type Gateway struct {
	// These belong to the data folder, and outlive a reload.
	opts     Options
	log      *slog.Logger
	site     string
	started  time.Time
	buffer   *buffer.Buffer
	broker   *broker.Broker
	admin    *admin.Server
	audit    *slog.Logger // for logins, refusals and admin actions
	trends   status.Trends
	losses   *status.Losses
	stories  *story.Book
	fleet    fleetRole
	reopened *status.Reopening // if it took the place of a gateway whose disk failed

	gate *ingress.Gate

	wired    atomic.Pointer[wiring]
	changing chan struct{} // held to replace the wiring, or to work its tasks
	reloads  atomic.Pointer[reloadTally]
	draining atomic.Bool
	drained  chan struct{}

	observers    taskGroup
	stopOnce     sync.Once
	stopErr      error
	life, failed context.Context // life ends with Stop; the cause of failed is the first part to fail
	end, fail    context.CancelCauseFunc
}

// Start opens the data folder, binds every listener and begins to serve.
func Start(opts Options) (*Gateway, error) {
	g, err := open(opts, func() {})
	if err == nil {
		g.serve()
	}
	return g, err
}

// open does all that can fail, before any client has been answered. It binds the admin
// listener last, once freeAdmin has returned.
func open(opts Options, freeAdmin func()) (*Gateway, error) {
	if !opts.Config.Whole() {
		return nil, errors.New("gateway: the config must come from conf.Load or conf.Parse")
	}
	if opts.Load == nil {
		opts.Load = func() (*conf.Config, error) { return conf.Load(opts.Config.File) }
	}
	g := &Gateway{opts: opts, log: cmp.Or(opts.Log, slog.New(slog.DiscardHandler)), started: time.Now()}
	g.changing, g.drained = make(chan struct{}, 1), make(chan struct{})
	g.reloads.Store(new(reloadTally))
	g.life, g.end = context.WithCancelCause(context.Background())
	g.failed, g.fail = context.WithCancelCause(context.Background())
	for _, w := range opts.Config.Warnings {
		g.log.Warn(w.String())
	}
	if err := g.openParts(); err != nil {
		bare := g.mayStartBare()
		g.abandon()
		if !bare {
			return nil, err
		}
		g.log.Error("the config from the hub cannot be started; starting on the site's own file", "cause", err)
		opts.unusable = err
		return open(opts, freeAdmin)
	}
	g.opts.unusable = nil
	listen := func(address string) (net.Listener, error) { return net.Listen("tcp", address) }
	if opts.Transport != nil {
		listen = opts.Transport.Listen
	}
	freeAdmin()
	var err error
	g.admin, err = admin.Listen(opts.Config.Admin, g.adminToken(), g, listen, g.log, g.audit)
	if err != nil {
		g.abandon()
		return nil, fmt.Errorf("admin: %w", adapter.ExplainBind(err))
	}
	return g, nil
}

func (g *Gateway) openParts() (err error) {
	cfg := g.opts.Config
	w := &wiring{config: cfg}
	g.wired.Store(w)
	g.buffer, err = buffer.Open(buffer.Options{Dir: cfg.BufferDir(), Config: cfg.Buffer, FS: g.opts.FS, Wall: g.opts.Wall, Log: g.log})
	if err != nil {
		return err
	}
	if g.opts.Wall == nil { // the whole process checks certificates by this date, which a stand-in must not set
		tls.UseClock(g.buffer.Date)
	}
	g.site, err = cfg.SiteName(g.buffer)
	if err != nil {
		return err
	}
	g.audit = cfg.AuditLog(g.log)
	cfg, err = g.openFleet(cfg)
	if err != nil {
		return err
	}
	cfg, adoption, err := g.adopt(cfg)
	if err != nil {
		return err
	}
	w.config = cfg
	if err := adoption.Save(g.life); err != nil {
		return err
	}
	g.markAbsent(cfg)
	if err := egress.ForgetPauses(g.life, g.buffer, cfg.HasEgress); err != nil {
		return err
	}
	g.broker, err = broker.Open(broker.Options{Buffer: g.buffer, Config: cfg.Subscribers, Version: g.opts.Version, Log: g.log})
	if err != nil {
		return err
	}
	g.stories = cfg.Limits.Stories()
	g.losses, err = status.OpenLosses(g.buffer, g.counts)
	if err != nil {
		return err
	}
	if err := g.openStages(w); err != nil {
		return err
	}
	w.tenants, err = ingress.OpenTenants(cfg.Tenants, g.buffer)
	if err != nil {
		return err
	}
	var listen func(string) (net.Listener, error)
	if g.opts.Transport != nil {
		listen = g.opts.Transport.Listen
	}
	g.gate = ingress.NewGate(ingress.Options{
		Site: g.site, Buffer: g.buffer, Routes: cfg.Table(), Subscribers: g.broker, Stories: g.stories,
		Memory: ingress.NewMemory(cfg.Limits), Log: g.log, Audit: g.audit, Listen: listen,
	})
	g.applyTenants(w)
	for _, s := range cfg.Sections() {
		p, err := g.openPart(cfg, s)
		if err != nil {
			return err
		}
		g.attach(p, cfg)
		w.parts = append(w.parts, p)
	}
	for _, p := range w.parts {
		if p.opened.Preload == nil {
			continue
		}
		if err := p.opened.Preload(g.life); err != nil {
			return fmt.Errorf("%v: %w", p.section, err)
		}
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
		g.startPart(p)
	}
	g.observers.start(func(ctx context.Context) { g.trends.Watch(ctx, g.sample) })
	g.observers.start(func(context.Context) { g.tidy(g.life) })
	g.observers.start(func(context.Context) { g.watchTables(g.life) })
	for _, stranded := range g.stranded(w) {
		g.log.Warn(stranded.String())
	}
	g.serveFleet()
	g.run(&g.observers, "admin", g.admin.Serve)
	g.noteAdminAddress()
	cfg := g.opts.Config
	g.log.Info("started", "site", g.site, "version", g.opts.Version, "config", cmp.Or(cfg.File, "built-in"),
		"data", string(cfg.Data), "admin", g.AdminAddr(), "console", g.ConsoleURL())
}

// run starts a task that should last until its group is stopped.
func (g *Gateway) run(tasks *taskGroup, name string, task func(context.Context) error) {
	tasks.start(func(ctx context.Context) {
		if err := task(ctx); err != nil && ctx.Err() == nil {
			g.fail(fmt.Errorf("%s: %w", name, err))
		}
	})
}

// publishWill admits a will by the input that its client came through, even if
// that has left the config since.
func (g *Gateway) publishWill(ctx context.Context, m *message.Message, erase func(*buffer.Batch)) error {
	input := g.gate.Input(m.Ingress)
	for _, p := range g.current().parts {
		if p.input != nil && p.section.Name == m.Ingress {
			input = p.input
		}
	}
	return input.PublishWill(ctx, m, erase)
}

// Addr returns the address that the named ingress has bound, or "" if it has none.
func (g *Gateway) Addr(ingress string) string {
	if p := find(g.current().parts, "ingress", ingress); p != nil {
		return p.opened.Addr()
	}
	return ""
}

// AdminAddr returns the address that the admin listener has bound.
func (g *Gateway) AdminAddr() string { return g.admin.Addr().String() }

// Egress returns the delivery loop of the named destination, or nil.
func (g *Gateway) Egress(name string) *egress.Loop {
	for _, p := range g.current().parts {
		if p.section.Name == name && p.loop != nil {
			return p.loop
		}
	}
	return nil
}

// adminToken returns the token by which the commands prove that they can read the data folder.
func (g *Gateway) adminToken() config.Secret {
	if g.opts.FS != nil {
		return admin.NewToken()
	}
	token, err := admin.KeepToken(g.opts.Config.AdminTokenFile())
	if err != nil {
		g.log.Warn("cannot keep an admin token in the data folder; commands will need admin.token to change anything", "error", err)
	}
	return token
}

// noteAdminAddress tells the commands, which run on the machine's own disk, where to ask.
func (g *Gateway) noteAdminAddress() {
	if g.opts.FS != nil {
		return
	}
	if err := os.WriteFile(g.opts.Config.AdminFile(), []byte(g.AdminAddr()+"\n"), 0o600); err != nil {
		g.log.Warn("cannot note the admin address in the data folder; commands will go by the config", "error", err)
	}
}

func (g *Gateway) forgetAdminAddress() { _ = os.Remove(g.opts.Config.AdminFile()) }
