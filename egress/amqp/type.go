package amqp

import "sluice/gateway/adapter"

// Type is the egress type amqp.
var Type = adapter.Define(adapter.Spec[Config]{
	Name:      "amqp",
	Network:   func(c *Config) adapter.Network { return adapter.Network{TLS: c.TLS} },
	Diagnose:  (*Config).Diagnose,
	TopicName: addresses.Map,
	Open: func(c *Config, _ adapter.Env) (adapter.Parts, error) {
		return adapter.Parts{Destination: New(*c)}, nil
	},
})
