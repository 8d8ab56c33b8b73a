package rocketmq

import (
	"sluice/egress"
	"sluice/gateway/adapter"
)

// Type is the egress type rocketmq.
var Type = adapter.Define(adapter.Spec[Config]{
	Name:      "rocketmq",
	Network:   func(c *Config) adapter.Network { return adapter.Network{TLS: c.TLS} },
	Diagnose:  (*Config).Diagnose,
	TopicName: topicNames.Map,
	Open: func(c *Config, env adapter.Env) (adapter.Parts, error) {
		return adapter.Parts{Destination: New(*c, egress.Notes{Buffer: env.Buffer, Egress: env.Name})}, nil
	},
})
