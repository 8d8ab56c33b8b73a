package snmp

import "sluice/gateway/adapter"

// Type is the ingress type snmp.
var Type = adapter.Define(adapter.Spec[Config]{
	Name:    "snmp",
	Devices: true,
	Network: func(c *Config) adapter.Network {
		return adapter.Network{Listen: c.Listen, UDP: true, Endpoint: c.Listener()}
	},
	Open: func(c *Config, env adapter.Env) (adapter.Parts, error) {
		server, err := Listen(*c, env.Input)
		return adapter.Parts{Server: server}, err
	},
})
