package gateway

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"syscall"

	"sluice/egress"
	"sluice/ingress"
)

// A server takes messages in until its context ends. If it listens, it also has
// the method Addr.
type server interface {
	Serve(ctx context.Context) error
}

// A part is a section at work. Its settings are those that it was opened with: a reload
// can change its users without it.
type part struct {
	section
	gateway *Gateway
	log     *slog.Logger

	// Its kind's open sets those of these that it has.
	server      server
	destination egress.Destination // closed at the end if it is an io.Closer
	details     func() any         // for status
	cause       func() string      // why a broker that it reads from gives nothing

	input   *ingress.Input
	devices bool // its input offers messages to subscribers
	offload egress.Offload
	loop    *egress.Loop

	// These belong to whoever holds Gateway.changing.
	serving, delivering crew
	closed              bool

	accepted, delivered, backlog meter
}

// deviceInput opens the part's way in for devices, whose messages subscribers are offered.
func (p *part) deviceInput() *ingress.Input {
	p.input, p.devices = p.gateway.gate.Input(p.name), true
	return p.input
}

// coreInput opens the part's way in for another site or broker.
func (p *part) coreInput() *ingress.Input {
	p.input = p.gateway.gate.CoreInput(p.name)
	return p.input
}

func (p *part) addr() string {
	if listener, ok := p.server.(interface{ Addr() net.Addr }); ok {
		return listener.Addr().String()
	}
	return ""
}

// offersToSubscribers reports whether subscribers have been offered what came in by an
// ingress, which a reload may have removed since.
func (g *Gateway) offersToSubscribers(ingress string) bool {
	devices, _ := g.deviceInputs.Load(ingress)
	return devices == true
}

// openPart does all for a section that can fail. The part takes no message and sends
// none until it is enlisted and started; if it never is, it must be discarded.
func (g *Gateway) openPart(cfg *Config, s section) (_ *part, err error) {
	p := &part{section: s, gateway: g, log: g.log.With(s.side, s.name)}
	if p.offload, err = cfg.offloadFor(s.name); err == nil {
		err = s.kind.open(s.settings, p)
	}
	if err == nil {
		if err = p.guard(s); err != nil {
			p.discard()
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.title(), explainBind(err))
	}
	return p, nil
}

// errInUse is why an address cannot be bound.
var errInUse = errors.New("is already in use")

func explainBind(err error) error {
	switch op, _ := errors.AsType[*net.OpError](err); {
	case op == nil || op.Op != "listen":
		return err
	case errors.Is(err, syscall.EADDRINUSE):
		return fmt.Errorf("%v %w; stop what listens there, or choose another address in the config", op.Addr, errInUse)
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		return fmt.Errorf("%v is not an address of this machine; change this listen address", op.Addr)
	case errors.Is(err, syscall.EACCES):
		return fmt.Errorf("this user may not listen on %v; use a port above 1023, or grant CAP_NET_BIND_SERVICE", op.Addr)
	}
	return err
}

// discard undoes openPart. A server gives up its port when it is served with a context
// that has ended.
func (p *part) discard() {
	if p.server != nil {
		ended, cancel := context.WithCancel(context.Background())
		cancel()
		_ = p.server.Serve(ended)
	}
	_ = p.close()
}

// close frees the part's destination, once.
func (p *part) close() error {
	if closer, ok := p.destination.(io.Closer); ok && !p.closed {
		p.closed = true
		if err := closer.Close(); err != nil {
			return fmt.Errorf("%s: %w", p.title(), err)
		}
	}
	return nil
}

// enlist gives a destination its loop, which takes over its name's cursors.
func (p *part) enlist(cfg *Config) {
	g := p.gateway
	if p.input != nil {
		g.deviceInputs.Store(p.name, p.devices)
	}
	if p.destination != nil {
		p.loop = egress.New(egress.Options{
			Name: p.name, Destination: p.destination, Buffer: g.buffer, Routes: cfg.table, Offload: p.offload, Log: g.log,
		})
	}
}

func (p *part) start() {
	if p.loop != nil {
		p.delivering.start(p.loop.Run)
	}
	if p.server != nil {
		p.gateway.run(&p.serving, p.side+" "+p.name, p.server.Serve)
	}
	if addr := p.addr(); addr != "" {
		p.log.Info("listening", "type", p.typ, "address", addr)
	}
}
