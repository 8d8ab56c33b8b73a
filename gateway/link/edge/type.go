package edge

import (
	"errors"

	"sluice/gateway/adapter"
)

// Type is the egress type link, which is also the source of commands.
var Type = adapter.Define(adapter.Spec[Config]{
	Name:     "link",
	TwoWay:   true,
	Network:  func(c *Config) adapter.Network { return adapter.Network{TLS: c.TLS} },
	Diagnose: (*Config).Diagnose,
	Detached: func(*Config) (*Config, error) {
		return nil, errors.New("is a link, of which a site has one, and its commands are the gateway's; run this at the hub, with one of the hub's egresses")
	},
	Open: func(c *Config, env adapter.Env) (adapter.Parts, error) {
		opts := Options{
			Name: env.Name, Site: env.Site, Release: env.Version, Run: env.Buffer.Run(), Now: env.Buffer.Now,
			Backlog: env.Backlog, Buffer: env.Buffer, Input: env.Input, Log: env.Log,
			Handlers: env.Answers, Fleet: env.Fleet, Paired: env.Paired,
			Paused: func() bool {
				loop := env.Egresses()[env.Name]
				return loop != nil && loop.Status().Paused
			},
		}
		if env.Transport != nil {
			opts.Stream = env.Transport.Dial
		}
		uplink, err := New(*c, opts)
		if err != nil {
			return adapter.Parts{}, err
		}
		return adapter.Parts{Destination: uplink, Inbound: true, Details: func() any { return uplink.Status() }}, nil
	},
})
