package stomp

import "sluice/gateway/adapter"

// Type is the ingress type stomp.
var Type = adapter.Define(adapter.Spec[Config]{
	Name:    "stomp",
	Devices: true,
	Network: func(c *Config) adapter.Network { return adapter.Listener(&c.Endpoint) },
	Open: func(c *Config, env adapter.Env) (adapter.Parts, error) {
		server, err := Listen(*c, env.Input, env.Broker)
		return adapter.Parts{Server: server}, err
	},
})
