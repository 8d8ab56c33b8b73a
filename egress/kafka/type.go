package kafka

import (
	"sluice/gateway/adapter"
	"sluice/internal/message"
	wire "sluice/internal/wire/kafka"
	"sluice/internal/wire/mqtt"
)

// Type is the egress type kafka.
var Type = adapter.Define(adapter.Spec[Config]{
	Name:      "kafka",
	Ledger:    true,
	Network:   func(c *Config) adapter.Network { return adapter.Network{TLS: c.TLS} },
	Diagnose:  (*Config).Diagnose,
	TopicName: wire.TopicName,
	Open: func(c *Config, env adapter.Env) (adapter.Parts, error) {
		opts := Options{Name: env.Name, Site: env.Site, Buffer: env.Buffer.ID(), MaxMessage: mqtt.DefaultMaxPacket, Log: env.Log}
		for lane := range message.Lanes {
			opts.Unused[lane] = env.Buffer.Cursor(env.Name, lane).Unused()
		}
		return adapter.Parts{Destination: New(*c, opts)}, nil
	},
})
