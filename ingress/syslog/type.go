package syslog

import "sluice/gateway/adapter"

// Type is the ingress type syslog.
var Type = adapter.Define(adapter.Spec[Config]{
	Name:    "syslog",
	Devices: true,
	Network: func(c *Config) adapter.Network {
		n := adapter.Listener(&c.Endpoint)
		n.UDP = c.TLS == nil
		return n
	},
	Open: func(c *Config, env adapter.Env) (adapter.Parts, error) {
		server, err := Listen(*c, env.Input)
		return adapter.Parts{Server: server}, err
	},
})
