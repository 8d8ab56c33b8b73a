package pulsar

import (
	"strings"

	"sluice/gateway/adapter"
)

// Type is the egress type pulsar.
var Type = adapter.Define(adapter.Spec[Config]{
	Name:      "pulsar",
	Network:   func(c *Config) adapter.Network { return adapter.Network{TLS: c.TLS} },
	Diagnose:  (*Config).Diagnose,
	TopicName: topicNames.Map,
	Open: func(c *Config, env adapter.Env) (adapter.Parts, error) {
		producer := strings.Join([]string{"sluice", env.Site, env.Buffer.ID(), env.Name}, ".")
		return adapter.Parts{Destination: New(*c, producer)}, nil
	},
})
