package gateway

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"time"

	"sluice/buffer"
	"sluice/egress"
	"sluice/internal/config"
	"sluice/internal/message"
	mqttwire "sluice/internal/wire/mqtt"
	"sluice/routing"
)

const (
	errandSpace  = 256 << 20
	errandLinger = time.Second
)

// An Errand sends messages to one configured egress from outside the gateway, which may
// be running. It has a temporary buffer of its own, so it shares no cursor, transaction
// or broker session with the gateway. One goroutine adds and submits.
type Errand struct {
	*egress.Loop
	gateway   *Gateway
	dir       string
	routes    *routing.Table
	addresses []*buffer.Address // by route

	batch   buffer.Batch
	matched []*routing.Route
	to      []*buffer.Address
}

// RoutesTo returns the routes that send to an egress, as an errand should apply them: to
// that egress alone, whatever the ingress, and with no expiry.
func (c *Config) RoutesTo(name string) (routes []routing.Config) {
	for _, r := range c.Routes {
		r.From, r.To = nil, slices.DeleteFunc(slices.Clone(r.To), func(to routing.Destination) bool { return to.Egress != name })
		for i := range r.To {
			r.To[i].Expire = 0
		}
		if len(r.To) > 0 {
			routes = append(routes, r)
		}
	}
	return routes
}

// StartErrand begins to deliver to the named egress by these routes.
func StartErrand(cfg *Config, name string, routes []routing.Config, version string) (_ *Errand, err error) {
	s, err := cfg.errandSection(name)
	if err != nil {
		return nil, err
	}
	g := &Gateway{opts: Options{Config: cfg, Version: version}, log: slog.New(slog.DiscardHandler)}
	g.wired.Store(&wiring{config: cfg})
	faults := config.NewFaults()
	e := &Errand{gateway: g, routes: routing.Compile(routes, nil, []string{name}, faults)}
	for _, fault := range faults.All() {
		if !fault.Warning {
			return nil, errors.New(fault.Text)
		}
	}
	for _, route := range e.routes.Routes() {
		if len(route.Steps) > 0 {
			return nil, fmt.Errorf("the route %q has a rule that only the gateway can apply; use --no-routes, or a copy of the config without that rule", route.Name)
		}
	}
	if e.dir, err = os.MkdirTemp("", "sluice-errand-"); err != nil {
		return nil, fmt.Errorf("%w; set TMPDIR to a folder with room", err)
	}
	defer func() {
		if err != nil {
			_ = e.Close() // the first error says more
		}
	}()
	space := buffer.Config{MaxSize: errandSpace, Encryption: cfg.Buffer.Encryption}
	if g.buffer, err = buffer.Open(buffer.Options{Dir: e.dir, Config: space}); err != nil {
		return nil, err
	}
	if g.site, err = siteName(cfg.Site, g.buffer); err != nil {
		return nil, err
	}
	if bridge, ok := s.settings.(*mqttwire.BridgeConfig); ok {
		s.settings = bridge.Guest()
	}
	p := &part{section: s, gateway: g, log: g.log}
	if err := s.kind.open(s.settings, p); errors.Is(err, buffer.ErrLocked) {
		return nil, fmt.Errorf("the log %q has one writer, and the gateway is running; stop it first", name)
	} else if err != nil {
		return nil, fmt.Errorf("egress %q: %w", name, explainBind(err))
	}
	g.wired.Store(&wiring{config: cfg, parts: []*part{p}})
	offload, err := cfg.offloadFor(name)
	if err != nil {
		return nil, err
	}
	for _, route := range e.routes.Routes() {
		e.addresses = append(e.addresses, g.buffer.Address(name, route.Name))
	}
	e.Loop = egress.New(egress.Options{
		Name: name, Destination: p.destination, Buffer: g.buffer, Routes: e.routes, Offload: offload, MaxLinger: errandLinger,
	})
	p.loop = e.Loop
	p.delivering.start(e.Run)
	return e, nil
}

func (c *Config) errandSection(name string) (section, error) {
	out, ok := c.Egress[name]
	switch names := slices.Sorted(maps.Keys(c.Egress)); {
	case !ok:
		return section{}, fmt.Errorf("no egress is named %q; choose one of %q", name, names)
	case out.Type == "link":
		return section{}, fmt.Errorf("%q is a link, of which a site has one, and its commands are the gateway's; run this at the hub, with one of the hub's egresses", name)
	}
	return section{side: "egress", name: name, typ: out.Type, kind: egressTypes[out.Type], settings: out.Settings}, nil
}

// Add stages a message, and reports whether a route takes it. It keeps the message's ID,
// Site and Time if it has an ID. All go by the normal lane, and so in order.
func (e *Errand) Add(m *message.Message) bool {
	b := e.gateway.buffer
	if m.ID.IsZero() {
		m.Site, m.Time = e.gateway.site, b.Wall().UnixNano()
	}
	m.Received, m.TTL = b.Now(), 0
	e.matched, e.to = e.routes.Match(m, e.matched[:0]), e.to[:0]
	for _, route := range e.matched {
		e.to = append(e.to, e.addresses[route.Index])
	}
	if len(e.to) > 0 {
		e.batch.Append(message.Normal, e.to, m)
	}
	return len(e.to) > 0
}

// Staged returns how many bytes wait for Submit.
func (e *Errand) Staged() int { return e.batch.Size() }

// Submit hands over what is staged, and waits while the errand's buffer is full. The
// function that it returns waits until all of that is delivered, dead or parked.
func (e *Errand) Submit(ctx context.Context) (passed func(context.Context) error, err error) {
	b := e.gateway.buffer
	receipt, err := b.Submit(ctx, &e.batch)
	e.batch.Reset()
	return func(ctx context.Context) error { return b.Delivered(ctx, receipt) }, err
}

// Finish submits what is staged, and waits until nothing is left to deliver. Dead
// letters are an error, since they end with the errand.
func (e *Errand) Finish(ctx context.Context) error {
	if _, err := e.Submit(ctx); err != nil {
		return err
	}
	if err := e.gateway.buffer.Latest().Wait(ctx); err != nil {
		return err
	}
	for e.Status().Backlog > 0 {
		select {
		case <-time.After(20 * time.Millisecond):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	letters, err := e.Dead(0, 10)
	for _, letter := range letters {
		err = errors.Join(err, fmt.Errorf("%v: %s", letter.Message.ID, letter.Reason))
	}
	if err != nil {
		return fmt.Errorf("the egress refused %d of the messages, and took the rest; the first were:\n%w", e.Status().Dead, err)
	}
	return nil
}

// Close abandons what has not been delivered, and removes the buffer.
func (e *Errand) Close() (err error) {
	if g := e.gateway; g.buffer != nil {
		dismissWithin(loopGrace, loops(g.current().parts)...)
		err = g.closeStorage()
	}
	return errors.Join(err, os.RemoveAll(e.dir))
}
