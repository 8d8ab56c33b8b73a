package hub

import (
	"sluice/gateway/adapter"
	"sluice/internal/link"
)

// Type is the ingress type link, which is also the destination of commands.
var Type = adapter.Define(adapter.Spec[Config]{
	Name:    "link",
	TwoWay:  true,
	ToSites: true,
	Network: func(c *Config) adapter.Network {
		n := adapter.Listener(c.Listener())
		n.UDP = c.Transport != link.TCP
		return n
	},
	Open: func(c *Config, env adapter.Env) (_ adapter.Parts, err error) {
		opts := Options{Input: env.Input, Buffer: env.Buffer, Egresses: env.Egresses, Fleet: env.Fleet}
		if env.Transport != nil {
			opts.Streams, err = env.Transport.Listen(c.Listen)
			if err != nil {
				return adapter.Parts{}, err
			}
		}
		server, err := Open(*c, opts)
		if err != nil {
			return adapter.Parts{}, err
		}
		return adapter.Parts{Server: server, Destination: server.Outbox(), Sites: server.Sites}, nil
	},
})
