package mqtt

import "sluice/gateway/adapter"

// Type is the ingress type mqtt.
var Type = adapter.Define(adapter.Spec[Config]{
	Name:    "mqtt",
	Devices: true,
	Network: func(c *Config) adapter.Network {
		n := adapter.Listener(&c.Endpoint)
		n.UDP = c.QUIC
		return n
	},
	Open: func(c *Config, env adapter.Env) (adapter.Parts, error) {
		server, err := Listen(*c, env.Input, env.Broker)
		return adapter.Parts{Server: server}, err
	},
})
