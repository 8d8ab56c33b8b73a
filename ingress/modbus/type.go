// Package modbus polls a Modbus TCP server, gives each point as a reading, and sets the points that
// are marked as writable. A fault costs only the points that it concerns, and no value is invented.
package modbus

import (
	"cmp"

	"sluice/gateway/adapter"
	"sluice/ingress/source"
	"sluice/ingress/source/writes"
)

// Type is the ingress type modbus.
var Type = adapter.Define(adapter.Spec[Config]{
	Name:     "modbus",
	TwoWay:   true,
	Diagnose: (*Config).Diagnose,
	Browse:   (*Config).Browse,
	Detached: writes.Detached[Config],
	Open: func(c *Config, env adapter.Env) (adapter.Parts, error) {
		d := newDevice(c)
		var targets []source.Target
		for _, u := range d.units {
			targets = append(targets, u)
		}
		writable := map[string]bool{}
		for name, p := range c.Points {
			writable[name] = p.Writable
		}
		poller := source.NewPoller(targets, cmp.Or(c.Every, defaultEvery), env.Input)
		return writes.Add(poller.Parts(), d, writable, env.Input), nil
	},
})
