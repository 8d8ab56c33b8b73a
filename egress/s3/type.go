package s3

import (
	"sluice/gateway/adapter"
	"sluice/internal/config"
)

// Type is the egress type s3.
var Type = adapter.Define(adapter.Spec[Config]{
	Name:     "s3",
	Network:  func(c *Config) adapter.Network { return adapter.Network{TLS: c.TLS} },
	Diagnose: (*Config).Diagnose,
	Archive:  func(c *Config) (adapter.Archive, error) { return New(*c, "", "") },
	Offloads: func(c *Config) map[string]config.Size { return c.Offload },
	Open: func(c *Config, env adapter.Env) (adapter.Parts, error) {
		destination, err := New(*c, env.Site, env.Buffer.ID()+"."+env.Name)
		return adapter.Parts{Destination: destination}, err
	},
})
