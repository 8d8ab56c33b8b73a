package rabbitmq

import (
	"sluice/gateway/adapter"
	wire "sluice/internal/wire/rabbitmq"
)

// Type is the egress type rabbitmq.
var Type = adapter.Define(adapter.Spec[Config]{
	Name:      "rabbitmq",
	Network:   func(c *Config) adapter.Network { return adapter.Network{TLS: c.TLS} },
	Diagnose:  (*Config).Diagnose,
	TopicName: wire.RoutingKeys.Map,
	Open: func(c *Config, env adapter.Env) (adapter.Parts, error) {
		d := New(*c, env.Site+"/"+env.Name, env.Log)
		return adapter.Parts{Destination: d, Details: func() any { return d.Status() }}, nil
	},
})
