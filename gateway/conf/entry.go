package conf

import (
	"fmt"
	"slices"

	"sluice/gateway/adapter"
	"sluice/gateway/catalog"
)

type (
	// Ingress is one entry under `ingress`.
	Ingress = entry[inward]
	// Egress is one entry under `egress`.
	Egress = entry[outward]
)

// An entry's fields are nil if its type could not be read.
type entry[S side] struct {
	Type     *adapter.Type
	Settings adapter.Settings
}

// A side has the types that its entries may be of.
type side interface{ types() []*adapter.Type }

type (
	inward  struct{}
	outward struct{}
)

func (inward) types() []*adapter.Type  { return catalog.Ingress() }
func (outward) types() []*adapter.Type { return catalog.Egress() }

// Types lists the types of the entry's side.
func (*entry[S]) Types() (names []string) {
	var s S
	for _, t := range s.types() {
		names = append(names, t.Name)
	}
	slices.Sort(names)
	return names
}

// Choose sets the type, and returns its empty settings.
func (e *entry[S]) Choose(name string) any {
	var s S
	for _, t := range s.types() {
		if t.Name == name && t.New != nil {
			e.Type, e.Settings = t, t.New()
			return e.Settings.Config()
		}
	}
	return fmt.Errorf("this small build of Sluice leaves out the type %s; use one that was built without -tags small", name)
}
