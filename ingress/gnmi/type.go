// Package gnmi subscribes to the telemetry of network devices, and gives each leaf as a reading.
// What a target tells again after a reconnection is stored once. gNMI has no acks and no replay, so
// of the changes during an outage only the last is seen.
package gnmi

import (
	"sluice/gateway/adapter"
	"sluice/ingress/source"
)

// Type is the ingress type gnmi.
var Type = adapter.Define(adapter.Spec[Config]{
	Name:     "gnmi",
	Network:  func(c *Config) adapter.Network { return adapter.Network{TLS: c.TLS} },
	Diagnose: (*Config).Diagnose,
	Browse:   (*Config).Browse,
	Open: func(c *Config, env adapter.Env) (adapter.Parts, error) {
		targets := map[string]source.Source{}
		for _, name := range c.Targets {
			targets[name] = &target{config: c, name: name, input: env.Input}
		}
		return source.Subscribe(targets, env.Input), nil
	},
})
