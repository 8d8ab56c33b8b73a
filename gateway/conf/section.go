package conf

import (
	"fmt"
	"maps"
	"slices"

	"sluice/egress/subscribers"
	"sluice/gateway/adapter"
	"sluice/internal/config"
	"sluice/routing"
)

// A Section is an ingress or an egress as configured.
type Section struct {
	Side, Name string // Side is "ingress" or "egress"
	Type       *adapter.Type
	Settings   adapter.Settings
}

// String names the section as an error should.
func (s Section) String() string { return fmt.Sprintf("%s %q", s.Side, s.Name) }

// SameName reports whether two sections have one place in their configs.
func (s Section) SameName(other Section) bool { return s.Side == other.Side && s.Name == other.Name }

// Sections returns the egresses and then the ingresses, each by name. The built-in egress is
// among them only if a version of a route sends to it. One whose type could not be read is left out.
func (c *Config) Sections() (all []Section) {
	routed := slices.ContainsFunc(c.Routes, func(r routing.Config) bool { return sendsTo(r, subscribers.Name) })
	if routed || c.table != nil && c.table.SendsTo(subscribers.Name) {
		all = append(all, Section{"egress", subscribers.Name, subscribers.Type, subscribers.Type.New()})
	}
	for _, name := range slices.Sorted(maps.Keys(c.Egress)) {
		all = append(all, Section{"egress", name, c.Egress[name].Type, c.Egress[name].Settings})
	}
	for _, name := range slices.Sorted(maps.Keys(c.Ingress)) {
		all = append(all, Section{"ingress", name, c.Ingress[name].Type, c.Ingress[name].Settings})
	}
	return slices.DeleteFunc(all, func(s Section) bool { return s.Type == nil })
}

// names returns the names that routes may use for one side. A section whose type
// could not be read counts for both, so that routes to it raise no second fault.
func (c *Config) names(side string) (names []string) {
	for _, s := range c.Sections() {
		if s.Side == side || s.Type.TwoWay {
			names = append(names, s.Name)
		}
	}
	return slices.Concat(names, untyped(c.Egress), untyped(c.Ingress))
}

func untyped[S side](entries map[string]entry[S]) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(entries)), func(name string) bool { return entries[name].Type != nil })
}

// HasEgress reports whether a route could send to this name.
func (c *Config) HasEgress(name string) bool { return slices.Contains(c.names("egress"), name) }

// ServesDevices reports whether there is an ingress for devices by this name.
func (c *Config) ServesDevices(ingress string) bool {
	return slices.ContainsFunc(c.Sections(), func(s Section) bool { return s.Side == "ingress" && s.Name == ingress && s.Type.Devices })
}

// HasHub reports whether the named ingress delivers to other sites.
func (c *Config) HasHub(name string) bool {
	t := c.Ingress[name].Type
	return t != nil && t.ToSites
}

// Paired reports whether the site is both ends of a link, as each of an active-active pair is.
func (c *Config) Paired() bool {
	for _, in := range c.Ingress {
		for _, out := range c.Egress {
			if in.Type != nil && out.Type != nil && in.Type.ToSites && out.Type.Name == in.Type.Name {
				return true
			}
		}
	}
	return false
}

// Rivals returns the other egresses by which a site's messages may reach the same ledger as by this one.
// One that is gone, but that a version of a route still sends to, may have been of any type.
func (c *Config) Rivals(egress string) []string {
	own := c.Egress[egress].Type
	return slices.DeleteFunc(c.Table().Egresses(), func(name string) bool {
		other := c.Egress[name].Type
		switch {
		case own == nil || name == egress || name == subscribers.Name || c.HasHub(name):
			return true
		case other == nil || other.Name == anyLink.Name:
			return false
		}
		return !other.Ledger || own.Name != other.Name && own.Name != anyLink.Name
	})
}

func (c *Config) checkSections(f config.Faults) {
	listeners := map[string]string{c.Admin.Listen: "admin"}
	for _, s := range c.Sections() {
		at := f.At(s.Side, s.Name)
		checkName(s.Name, at)
		s.Settings.Config().Check(at)
		if listen := s.Settings.Network().Listen; listen != "" && adapter.Port(listen) != "0" {
			if other, taken := listeners[listen]; taken {
				at.At("listen").Addf("%s also listens on %s; give each its own port", other, listen)
			}
			listeners[listen] = s.Side + "." + s.Name
		}
		if s.Name == subscribers.Name && s.Type != subscribers.Type && (s.Side == "egress" || s.Type.TwoWay) {
			at.Addf("the built-in egress has this name; choose another")
		}
		if out := c.Egress[s.Name].Type; out != nil && s.Side == "ingress" && (s.Type.TwoWay || out.TwoWay) {
			at.Addf("an egress has the same name, and routes could not tell the two apart; rename one")
		}
	}
}
