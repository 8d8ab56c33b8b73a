package http

import (
	"cmp"

	"sluice/gateway/adapter"
	"sluice/ingress/mqtt"
	"sluice/ingress/stomp"
)

// Type is the ingress type http.
var Type = adapter.Define(adapter.Spec[Config]{
	Name:    "http",
	Devices: true,
	Network: func(c *Config) adapter.Network { return adapter.Listener(&c.Endpoint) },
	Open: func(c *Config, env adapter.Env) (adapter.Parts, error) {
		protocol := c.MQTT
		protocol.MaxPacket = cmp.Or(protocol.MaxPacket, c.MaxMessage)
		server, err := Listen(*c, env.Input, env.Broker, Tunnels{
			MQTT:  mqtt.New(mqtt.Config{Protocol: protocol}, env.Input, env.Broker).ServeConn,
			STOMP: stomp.New(stomp.Config{MaxMessage: c.MaxMessage}, env.Input, env.Broker).ServeConn,
		})
		return adapter.Parts{Server: server}, err
	},
})
