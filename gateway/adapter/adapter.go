// Package adapter is how an ingress type or an egress type describes itself.
//
// Each type's package declares one value, with Define, and gateway/catalog lists it.
// The config, the gateway, `sluice doctor`, `sluice replay` and the Helm chart know a
// type by that value alone.
package adapter

import (
	"context"
	"time"

	"sluice/egress"
	"sluice/ingress"
	"sluice/internal/config"
	"sluice/internal/diagnosis"
	"sluice/tls"
)

// A Spec describes a type whose settings are a C. Only Name and Open are required.
type Spec[C any] struct {
	// Name is the value of `type` in the config.
	Name string
	// Devices says that devices publish to it, so local subscribers are offered all that comes in.
	Devices bool
	// TwoWay says that routes may name it both under `from` and under `to`.
	TwoWay bool
	// ToSites says that it delivers to other sites, so a route to it must name one.
	ToSites bool
	// Ledger says that its sessions can be an egress.Ledger.
	Ledger bool

	// Open does all that can fail. It binds its ports, but serves nothing and waits for no peer.
	Open func(c *C, env Env) (Parts, error)
	// Network says what it binds, and which certificates it reads.
	Network func(c *C) Network
	// Diagnose checks what the settings name, for `sluice doctor`. A gateway may be running with
	// the same settings, so it must move no message and use no identity of the gateway's.
	Diagnose func(c *C, ctx context.Context, r *diagnosis.Report)
	// Browse lists what its server offers, for `sluice browse`. It only reads, and may return a part with an error.
	Browse func(c *C, ctx context.Context, b Browsing) ([]Offer, error)
	// TopicName spells a topic as the receiver requires.
	TopicName func(topic string) string
	// Detached returns settings with which a command can send beside a running gateway, or says
	// why none can. By default they are the gateway's own.
	Detached func(c *C) (*C, error)
	// Archive opens what it has delivered, for reading back and for keeping large payloads.
	Archive func(c *C) (Archive, error)
	// Offloads names the egresses whose payloads its Archive takes, and above what size.
	Offloads func(c *C) map[string]config.Size
}

// A Network is what a section's settings say about sockets.
type Network struct {
	Listen   string // empty if it only dials
	TCP, UDP bool   // what it binds at Listen
	TLS      *tls.Config
	// Endpoint, if set, says who may log in. The gateway enforces it, and changes it on a reload.
	Endpoint *ingress.Endpoint
}

// Protocols returns "tcp", "udp" or both.
func (n Network) Protocols() (protocols []string) {
	if n.TCP {
		protocols = append(protocols, "tcp")
	}
	if n.UDP {
		protocols = append(protocols, "udp")
	}
	return protocols
}

// Listener returns the Network of a listener on TCP.
func Listener(e *ingress.Endpoint) Network {
	return Network{Listen: e.Listen, TCP: true, TLS: e.TLS, Endpoint: e}
}

// An Archive is an egress's bucket, apart from its delivery.
type Archive interface {
	egress.PayloadStore
	// Read visits a site's messages, or every site's, from at least since until at least until.
	Read(ctx context.Context, site string, since, until time.Time, visit func(*egress.Item) error) error
}

// A Type is a Spec without its type parameter, so that one list can hold them all.
type Type struct {
	Name                             string
	Devices, TwoWay, ToSites, Ledger bool
	Archives                         bool // its settings have an Archive

	// New returns empty settings. It is nil for a type that this build leaves out.
	New func() Settings
}

// Settings are one section's settings, with the functions of their Spec. Where the Spec has
// none, a method does nothing and returns zero.
type Settings interface {
	// Config returns a pointer to the struct that the section's keys are read into.
	Config() config.Settings
	Open(env Env) (Parts, error)
	Network() Network
	Diagnose(ctx context.Context, r *diagnosis.Report)
	Browse(ctx context.Context, b Browsing) ([]Offer, error)
	TopicName(topic string) string
	Detached() (Settings, error)
	Archive() (Archive, error)
	Offloads() map[string]config.Size
}

// checked is a pointer to settings that can check themselves.
type checked[C any] interface {
	*C
	config.Settings
}

// Define makes a Type of its description.
func Define[C any, P checked[C]](spec Spec[C]) *Type {
	return &Type{
		Name: spec.Name, Devices: spec.Devices, TwoWay: spec.TwoWay, ToSites: spec.ToSites, Ledger: spec.Ledger, Archives: spec.Archive != nil,
		New: func() Settings { return settings[C, P]{&spec, new(C)} },
	}
}

type settings[C any, P checked[C]] struct {
	spec   *Spec[C]
	config *C
}

func (s settings[C, P]) Config() config.Settings     { return P(s.config) }
func (s settings[C, P]) Open(env Env) (Parts, error) { return s.spec.Open(s.config, env) }

func (s settings[C, P]) Network() Network {
	if s.spec.Network == nil {
		return Network{}
	}
	return s.spec.Network(s.config)
}

func (s settings[C, P]) Diagnose(ctx context.Context, r *diagnosis.Report) {
	if s.spec.Diagnose != nil {
		s.spec.Diagnose(s.config, ctx, r)
	}
}

func (s settings[C, P]) Browse(ctx context.Context, b Browsing) ([]Offer, error) {
	if s.spec.Browse == nil {
		return nil, errNoBrowsing
	}
	return s.spec.Browse(s.config, ctx, b)
}

func (s settings[C, P]) TopicName(topic string) string {
	if s.spec.TopicName == nil {
		return topic
	}
	return s.spec.TopicName(topic)
}

func (s settings[C, P]) Detached() (_ Settings, err error) {
	if s.spec.Detached != nil {
		s.config, err = s.spec.Detached(s.config)
	}
	return s, err
}

func (s settings[C, P]) Archive() (Archive, error) {
	if s.spec.Archive == nil {
		return nil, nil
	}
	return s.spec.Archive(s.config)
}

func (s settings[C, P]) Offloads() map[string]config.Size {
	if s.spec.Offloads == nil {
		return nil
	}
	return s.spec.Offloads(s.config)
}
