package kafka

import (
	"sluice/gateway/adapter"
	"sluice/ingress/source"
)

// Type is the ingress type kafka.
var Type = adapter.Define(adapter.Spec[Config]{
	Name:     "kafka",
	Network:  func(c *Config) adapter.Network { return adapter.Network{TLS: c.TLS} },
	Diagnose: (*Config).Diagnose,
	Open: func(c *Config, env adapter.Env) (adapter.Parts, error) {
		reader := New(*c, env.Input)
		loop := source.NewLoop(reader, env.Input)
		parts := loop.Parts()
		parts.Details = func() any { return Status{loop.Status(), reader.lag.Load()} }
		return parts, nil
	},
})
