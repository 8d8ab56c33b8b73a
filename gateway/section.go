package gateway

import (
	"fmt"
	"maps"
	"net"
	"reflect"
	"slices"

	"sluice/egress/subscribers"
	"sluice/internal/config"
	"sluice/routing"
	"sluice/tls"
)

// A section is an ingress or an egress as configured.
type section struct {
	side, name, typ string
	kind            kind
	settings        config.Settings // nil if it has none, or its type could not be read
}

func (s section) title() string { return fmt.Sprintf("%s %q", s.side, s.name) }

func (s section) sameName(other section) bool { return s.side == other.side && s.name == other.name }

// listen and files return the section's `listen` and `tls` keys, if its type has them.
func (s section) listen() string     { return setting[string](s, "listen") }
func (s section) files() *tls.Config { return setting[*tls.Config](s, "tls") }

func setting[T any](s section, key string) (value T) {
	if s.settings == nil {
		return value
	}
	settings := reflect.ValueOf(s.settings).Elem()
	if field, ok := config.Keys(settings.Type())[key]; ok {
		value, _ = reflect.TypeAssert[T](settings.FieldByIndex(field.Index))
	}
	return value
}

// port returns an address's port, or "" if it has none.
func port(address string) string {
	_, port, _ := net.SplitHostPort(address)
	return port
}

// sections returns the egresses and then the ingresses, each by name. The built-in
// egress is among them only if a route sends to it.
func (c *Config) sections() (all []section) {
	if slices.ContainsFunc(c.Routes, func(r routing.Config) bool { return sendsTo(r, subscribers.Name) }) {
		all = append(all, section{side: "egress", name: subscribers.Name, typ: subscribers.Name, kind: subscribersKind})
	}
	for _, name := range slices.Sorted(maps.Keys(c.Egress)) {
		e := c.Egress[name]
		all = append(all, section{"egress", name, e.Type, egressTypes[e.Type], e.Settings})
	}
	for _, name := range slices.Sorted(maps.Keys(c.Ingress)) {
		in := c.Ingress[name]
		all = append(all, section{"ingress", name, in.Type, ingressTypes[in.Type], in.Settings})
	}
	return all
}

// names returns the names that routes may use for one side. A section whose type
// could not be read counts for both, so that routes to it raise no second fault.
func (c *Config) names(side string) (names []string) {
	for _, s := range c.sections() {
		if s.side == side || s.kind.twoWay || s.typ == "" {
			names = append(names, s.name)
		}
	}
	return names
}
