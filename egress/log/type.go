package log

import "sluice/gateway/adapter"

// Type is the egress type log.
var Type = adapter.Define(adapter.Spec[Config]{
	Name: "log",
	Open: func(c *Config, env adapter.Env) (adapter.Parts, error) {
		destination, err := New(*c, Options{
			Dir: Dir(env.Data, env.Name), SyncInterval: env.BufferConfig.SyncInterval, Encryption: env.BufferConfig.Encryption, Log: env.Log,
		})
		return adapter.Parts{Destination: destination}, err
	},
})
