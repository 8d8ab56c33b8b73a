package catalog

import (
	"sluice/egress"
	mqttout "sluice/egress/mqtt"
	"sluice/gateway/adapter"
	"sluice/ingress/bridge"
	"sluice/internal/wire/mqtt"
)

// bridgeType is the egress type mqtt. It is here because it joins an ingress and an egress
// over one connection, and those never import each other.
var bridgeType = adapter.Define(adapter.Spec[mqtt.BridgeConfig]{
	Name:     "mqtt",
	TwoWay:   true,
	Network:  func(c *mqtt.BridgeConfig) adapter.Network { return adapter.Network{TLS: c.TLS} },
	Diagnose: (*mqtt.BridgeConfig).Diagnose,
	Detached: func(c *mqtt.BridgeConfig) (*mqtt.BridgeConfig, error) { return c.Detached(), nil },
	Open: func(c *mqtt.BridgeConfig, env adapter.Env) (adapter.Parts, error) {
		b, err := mqtt.NewBridge(*c, env.Site, env.Name)
		if err != nil {
			return adapter.Parts{}, err
		}
		b.Notes = egress.Notes{Buffer: env.Buffer, Egress: env.Name}
		if env.Broker != nil {
			b.Retained = env.Broker.EachRetained
		}
		var parts adapter.Parts
		if len(c.Subscribe) > 0 || c.StateTopic != "" || len(c.ResendRetained) > 0 {
			server := bridge.New(b, env.Input)
			if c.StateTopic != "" {
				server.ReportState(env.Broker, c.StateTopic)
			}
			parts = server.Parts()
		}
		parts.Destination = mqttout.New(b)
		return parts, nil
	},
})
