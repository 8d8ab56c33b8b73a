package zeromq

import "sluice/gateway/adapter"

// Type is the egress type zeromq.
var Type = adapter.Define(adapter.Spec[Config]{
	Name:     "zeromq",
	Network:  func(c *Config) adapter.Network { return adapter.Network{Listen: c.Listen, TCP: true} },
	Diagnose: (*Config).Diagnose,
	Open: func(c *Config, _ adapter.Env) (adapter.Parts, error) {
		destination, err := New(*c)
		return adapter.Parts{Destination: destination}, err
	},
})
