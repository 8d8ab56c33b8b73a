package kafka

import "sluice/gateway/adapter"

// Type is the ingress type kafka.
var Type = adapter.Define(adapter.Spec[Config]{
	Name:     "kafka",
	Network:  func(c *Config) adapter.Network { return adapter.Network{TLS: c.TLS} },
	Diagnose: (*Config).Diagnose,
	Open: func(c *Config, env adapter.Env) (adapter.Parts, error) {
		source := New(*c, env.Input)
		return adapter.Parts{
			Server:  source,
			Details: func() any { return source.Status() },
			Cause:   func() string { return source.Status().Cause },
		}, nil
	},
})
