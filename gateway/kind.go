package gateway

import (
	"fmt"
	"maps"
	"slices"

	"sluice/internal/config"
)

// A kind is one value of `type`: its settings, and how to make a part of them.
type kind struct {
	settings func() config.Settings
	open     func(config.Settings, *part) error
	twoWay   bool // an ingress that is also a destination, or an egress that is also a source
}

// kindOf makes a kind of a function that fills in a part. The function binds, but
// serves nothing and waits for no peer.
func kindOf[C any, P interface {
	*C
	config.Settings
}](open func(C, *part) error) kind {
	return kind{
		settings: func() config.Settings { return P(new(C)) },
		open:     func(s config.Settings, p *part) error { return open(*s.(P), p) },
	}
}

func twoWay(k kind) kind {
	k.twoWay = true
	return k
}

type (
	// Ingress is one entry under `ingress`.
	Ingress = entry[inward]
	// Egress is one entry under `egress`.
	Egress = entry[outward]
)

type entry[S side] struct {
	Type     string
	Settings config.Settings // points to the Config of the type's package
}

// A side has the types that its entries may be of.
type side interface{ kinds() map[string]kind }

type (
	inward  struct{}
	outward struct{}
)

func (inward) kinds() map[string]kind  { return ingressTypes }
func (outward) kinds() map[string]kind { return egressTypes }

// Types lists the types of the entry's side.
func (*entry[S]) Types() []string {
	var s S
	return slices.Sorted(maps.Keys(s.kinds()))
}

// Choose sets the type, and returns its empty settings.
func (e *entry[S]) Choose(typ string) any {
	var s S
	settings := s.kinds()[typ].settings
	if settings == nil {
		return fmt.Errorf("this small build of Sluice leaves out the type %s; use one that was built without -tags small", typ)
	}
	e.Type, e.Settings = typ, settings()
	return e.Settings
}
