package adapter

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"syscall"

	"sluice/buffer"
	"sluice/egress"
	"sluice/ingress"
	"sluice/internal/broker"
	"sluice/internal/link"
)

// Env is what a section is opened with.
type Env struct {
	Name, Site, Version string
	Log                 *slog.Logger

	Data         string // the data folder
	Buffer       *buffer.Buffer
	BufferConfig buffer.Config

	// These are nil for an egress that a command has opened beside the gateway.
	Input   *ingress.Input
	Broker  *broker.Broker
	Backlog func() uint64 // of its Destination
	// Egresses returns the loop of every destination, by name.
	Egresses func() map[string]*egress.Loop
	// Answers are for the requests of the hub that its Destination links to.
	Answers link.Handlers
	// ServesDevices reports whether the config has an ingress for devices by this name.
	ServesDevices func(ingress string) bool
	// Paired says that the site is both ends of a link. A link egress is opened again when that changes.
	Paired bool

	// Fleet is what the site's part in a fleet needs of this section's links, or nil.
	Fleet *link.Management

	// Transport, if set, carries its streams in place of the machine's network.
	Transport Transport
}

// A Transport stands in for the machine's TCP, as in the simulation.
type Transport interface {
	Listen(address string) (net.Listener, error)
	Dial(ctx context.Context, address string) (net.Conn, error)
}

// Parts are what opening a section gives. Each may be absent.
type Parts struct {
	Server      Server
	Destination egress.Destination // closed at the end if it is an io.Closer
	// Inbound says that a Destination also takes messages in, with no Server.
	Inbound bool
	// Preload runs when the gateway starts, once all sections are open and before any is
	// served. Its error ends the start. A reload does not run it.
	Preload func(ctx context.Context) error

	// These are for status.
	Details func() any
	Cause   func() string // why a source gives nothing
	Sites   func() map[string]link.Site
}

// A Server takes messages in until its context ends. If it listens, it also has the
// method Addr, and gives up its port even when it is served with a context that has ended.
type Server interface {
	Serve(ctx context.Context) error
}

// Addr returns the address that the Server has bound, or "".
func (p *Parts) Addr() string {
	if listener, ok := p.Server.(interface{ Addr() net.Addr }); ok {
		return listener.Addr().String()
	}
	return ""
}

// Close frees the Destination.
func (p *Parts) Close() error {
	if closer, ok := p.Destination.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}

// ErrInUse is why an address cannot be bound.
var ErrInUse = errors.New("is already in use")

// ExplainBind adds what to do to an error of binding a port, and returns any other as it is.
func ExplainBind(err error) error {
	op, _ := errors.AsType[*net.OpError](err)
	switch {
	case op == nil || op.Op != "listen":
		return err
	case errors.Is(err, syscall.EADDRINUSE):
		return fmt.Errorf("%v %w; stop what listens there, or choose another address in the config", op.Addr, ErrInUse)
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		return fmt.Errorf("%v is not an address of this machine; change this listen address", op.Addr)
	case errors.Is(err, syscall.EACCES):
		return fmt.Errorf("this user may not listen on %v; use a port above 1023, or grant CAP_NET_BIND_SERVICE", op.Addr)
	}
	return err
}

// Port returns an address's port, or "" if it has none.
func Port(address string) string {
	_, port, _ := net.SplitHostPort(address)
	return port
}
