// Package snmppoll reads variables and tables from SNMP agents of versions 2c and 3, and gives each
// value as a reading. A value that cannot be read costs only its own point, and none is invented.
package snmppoll

import (
	"cmp"

	"sluice/gateway/adapter"
	"sluice/ingress/source"
)

// Type is the ingress type snmp_poll.
var Type = adapter.Define(adapter.Spec[Config]{
	Name:     "snmp_poll",
	Diagnose: (*Config).Diagnose,
	Browse:   (*Config).Browse,
	Open: func(c *Config, env adapter.Env) (adapter.Parts, error) {
		p := c.plan()
		var targets []source.Target
		for _, name := range c.Targets {
			targets = append(targets, p.target(name))
		}
		return source.NewPoller(targets, cmp.Or(c.Every, defaultEvery), env.Input).Parts(), nil
	},
})
