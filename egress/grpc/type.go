package grpc

import "sluice/gateway/adapter"

// Type is the egress type grpc.
var Type = adapter.Define(adapter.Spec[Config]{
	Name:     "grpc",
	Network:  func(c *Config) adapter.Network { return adapter.Network{TLS: c.TLS} },
	Diagnose: (*Config).Diagnose,
	Open: func(c *Config, _ adapter.Env) (adapter.Parts, error) {
		return adapter.Parts{Destination: New(*c)}, nil
	},
})
