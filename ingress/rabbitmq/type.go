package rabbitmq

import (
	"sluice/gateway/adapter"
	"sluice/ingress/source"
)

// Type is the ingress type rabbitmq.
var Type = adapter.Define(adapter.Spec[Config]{
	Name:     "rabbitmq",
	Network:  func(c *Config) adapter.Network { return adapter.Network{TLS: c.TLS} },
	Diagnose: (*Config).Diagnose,
	Open: func(c *Config, env adapter.Env) (adapter.Parts, error) {
		return source.NewLoop(New(*c, env.Input), env.Input).Parts(), nil
	},
})
