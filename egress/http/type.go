package http

import "sluice/gateway/adapter"

// Type is the egress type http.
var Type = adapter.Define(adapter.Spec[Config]{
	Name:     "http",
	Network:  func(c *Config) adapter.Network { return adapter.Network{TLS: c.TLS} },
	Diagnose: (*Config).Diagnose,
	Open: func(c *Config, _ adapter.Env) (adapter.Parts, error) {
		destination, err := New(*c)
		return adapter.Parts{Destination: destination}, err
	},
})
