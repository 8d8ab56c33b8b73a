package zeromq

import (
	"sluice/gateway/adapter"
	"sluice/ingress/source"
)

// Type is the ingress type zeromq.
var Type = adapter.Define(adapter.Spec[Config]{
	Name:    "zeromq",
	Devices: true,
	Network: func(c *Config) adapter.Network { return adapter.Listener(&c.Endpoint) },
	Open: func(c *Config, env adapter.Env) (adapter.Parts, error) {
		if c.Listen == "" {
			return source.NewLoop(newSocket(*c, env.Input), env.Input).Parts(), nil
		}
		server, err := Listen(*c, env.Input)
		return adapter.Parts{Server: server}, err
	},
})
