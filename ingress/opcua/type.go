// Package opcua subscribes to an OPC UA server, gives each change as a reading, and sets the nodes
// that are marked as writable. A notification is acknowledged only once it is on disk, and is stored once.
//
// It uses gopcua's codec and secure channel, and not its Client, which acknowledges a notification
// before it hands it over, passes over a gap in sequence numbers, and trusts any server.
package opcua

import (
	"sluice/gateway/adapter"
	"sluice/ingress/source"
	"sluice/ingress/source/writes"
)

// Type is the ingress type opcua.
var Type = adapter.Define(adapter.Spec[Config]{
	Name:     "opcua",
	TwoWay:   true,
	Diagnose: (*Config).Diagnose,
	Browse:   (*Config).List,
	Detached: writes.Detached[Config],
	Open: func(c *Config, env adapter.Env) (adapter.Parts, error) {
		writable := map[string]bool{}
		for name, node := range c.Nodes {
			writable[name] = node.Writable
		}
		parts := source.Subscribe(map[string]source.Source{c.source(): &server{c, env.Input}}, env.Input)
		return writes.Add(parts, &device{config: c}, writable, env.Input), nil
	},
})
