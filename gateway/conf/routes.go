package conf

import (
	"cmp"
	"slices"

	"sluice/egress/subscribers"
	"sluice/internal/config"
	"sluice/routing"
	"sluice/routing/rehearsal"
)

// Table returns the compiled routes, also of a config from Peek.
func (c *Config) Table() *routing.Table {
	if c.table != nil {
		return c.table
	}
	return c.compile(config.NewFaults())
}

// WithTable returns the same config with a table that has the stored versions of its routes.
func (c *Config) WithTable(table *routing.Table) *Config {
	with := *c
	with.table = table
	return &with
}

func (c *Config) compile(f config.Faults) *routing.Table {
	return routing.Compile(c.Routes, c.names("ingress"), append(c.names("egress"), subscribers.Name), f)
}

// Sends reports whether the named route sends to the named egress.
func (c *Config) Sends(route, egress string) bool {
	return slices.ContainsFunc(c.Routes, func(r routing.Config) bool { return r.Name == route && sendsTo(r, egress) })
}

func sendsTo(r routing.Config, egress string) bool {
	return slices.ContainsFunc(r.To, func(to routing.Destination) bool { return to.Egress == egress })
}

// RoutesTo returns the routes that send to an egress, as a replay should apply them: to
// that egress alone, whatever the ingress, and with no expiry.
func (c *Config) RoutesTo(name string) (routes []routing.Config) {
	for _, r := range c.Routes {
		r.From = nil
		r.To = slices.DeleteFunc(slices.Clone(r.To), func(to routing.Destination) bool { return to.Egress != name })
		for i := range r.To {
			r.To[i].Expire = 0
		}
		if len(r.To) > 0 {
			routes = append(routes, r)
		}
	}
	return routes
}

// checkCommandRoutes requires a site of just those destinations that are a hub's.
func (c *Config) checkCommandRoutes(f config.Faults) {
	for i, route := range c.Routes {
		for j, to := range route.To {
			switch {
			case c.HasHub(to.Egress) && to.Site == "":
				f.At(i, "to", j).Addf(`%q is a link ingress, so this needs the site to send to, such as site: "{target}"`, to.Egress)
			case to.Site != "" && c.Egress[to.Egress].Type != nil:
				f.At(i, "to", j, "site").Addf("only a link ingress can send to a site, and %q is an egress; remove this key", to.Egress)
			}
		}
	}
}

// checkHubRules warns of the rules that remember what other sites send.
func (c *Config) checkHubRules(f config.Faults) {
	for i, route := range c.Routes {
		from := route.From
		if len(from) == 0 {
			from = c.names("ingress")
		}
		compiled := c.table.Route(route.Name)
		if compiled != nil && compiled.Remembers() && slices.ContainsFunc(from, c.HasHub) {
			f.At(i, "rules").Warnf("a rule that remembers has only this hub's memory, so if a site changes hub, its messages can be " +
				"counted or delivered twice; such rules are exact at the edge")
		}
	}
}

// Rehearsal returns what trying c's routes needs. c may be from Peek.
func (c *Config) Rehearsal() *rehearsal.Site {
	return &rehearsal.Site{
		Routes: c.Table(), Name: cmp.Or(c.Site, HostAsSite()), Ingresses: c.names("ingress"),
		Spell: func(egress, topic string) string {
			if settings := c.Egress[egress].Settings; settings != nil {
				return settings.TopicName(topic)
			}
			return topic
		},
	}
}
