package postgres

import "sluice/gateway/adapter"

// Type is the egress type postgres.
var Type = adapter.Define(adapter.Spec[Config]{
	Name:      "postgres",
	Ledger:    true,
	Network:   func(c *Config) adapter.Network { return adapter.Network{TLS: c.TLS} },
	Diagnose:  (*Config).Diagnose,
	TopicName: tableName,
	Open: func(c *Config, env adapter.Env) (adapter.Parts, error) {
		return adapter.Parts{Destination: New(*c, env.Site, env.Buffer.ID()+"/"+env.Name)}, nil
	},
})
