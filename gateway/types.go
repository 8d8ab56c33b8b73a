package gateway

import (
	webhook "sluice/egress/http"
	tokafka "sluice/egress/kafka"
	"sluice/egress/log"
	mqttout "sluice/egress/mqtt"
	torabbitmq "sluice/egress/rabbitmq"
	"sluice/egress/subscribers"
	tozeromq "sluice/egress/zeromq"
	"sluice/ingress/bridge"
	"sluice/ingress/http"
	fromkafka "sluice/ingress/kafka"
	"sluice/ingress/mqtt"
	fromrabbitmq "sluice/ingress/rabbitmq"
	"sluice/ingress/snmp"
	"sluice/ingress/stomp"
	"sluice/ingress/syslog"
	"sluice/ingress/zeromq"
	"sluice/internal/config"
	mqttwire "sluice/internal/wire/mqtt"
)

// ingressTypes and egressTypes are every value of `type`. An adapter joins Sluice
// by an entry here, and a row in docs/configuration.md that links to its keys.
var ingressTypes = map[string]kind{
	"rabbitmq": kindOf(func(c fromrabbitmq.Config, p *part) error {
		consumer := fromrabbitmq.New(c, p.coreInput())
		p.server, p.details = consumer, func() any { return consumer.Status() }
		p.cause = func() string { return consumer.Status().Cause }
		return nil
	}),
	"link": twoWay(kindOf(openHub)),
	"kafka": kindOf(func(c fromkafka.Config, p *part) error {
		reader := fromkafka.New(c, p.coreInput())
		p.server, p.details = reader, func() any { return reader.Status() }
		p.cause = func() string { return reader.Status().Cause }
		return nil
	}),
	"mqtt": kindOf(func(c mqtt.Config, p *part) (err error) {
		p.server, err = mqtt.Listen(c, p.deviceInput(), p.gateway.broker)
		return err
	}),
	"grpc": grpcIngressKind,
	"zeromq": kindOf(func(c zeromq.Config, p *part) (err error) {
		p.server, err = zeromq.Listen(c, p.deviceInput())
		return err
	}),
	"syslog": kindOf(func(c syslog.Config, p *part) (err error) {
		p.server, err = syslog.Listen(c, p.deviceInput())
		return err
	}),
	"snmp": kindOf(func(c snmp.Config, p *part) (err error) {
		p.server, err = snmp.Listen(c, p.deviceInput())
		return err
	}),
	"stomp": kindOf(func(c stomp.Config, p *part) (err error) {
		p.server, err = stomp.Listen(c, p.deviceInput(), p.gateway.broker)
		return err
	}),
	"http": kindOf(func(c http.Config, p *part) (err error) {
		input, b := p.deviceInput(), p.gateway.broker
		p.server, err = http.Listen(c, input, b, http.Tunnels{
			MQTT:  mqtt.New(mqtt.Config{MaxPacket: c.MaxMessage}, input, b).ServeConn,
			STOMP: stomp.New(stomp.Config{MaxMessage: c.MaxMessage}, input, b).ServeConn,
		})
		return err
	}),
}

var egressTypes = map[string]kind{
	"pulsar":   pulsarKind,
	"rocketmq": rocketMQKind,
	"amqp":     amqpKind,
	"rabbitmq": kindOf(func(c torabbitmq.Config, p *part) error {
		d := torabbitmq.New(c, p.gateway.site+"/"+p.name, p.log)
		p.destination, p.details = d, func() any { return d.Status() }
		return nil
	}),
	"link": twoWay(kindOf(openUplink)),
	"mqtt": twoWay(kindOf(func(c mqttwire.BridgeConfig, p *part) error {
		b, err := mqttwire.NewBridge(c, p.gateway.site, p.name)
		if err != nil {
			return err
		}
		if p.destination = mqttout.New(b); len(c.Subscribe) > 0 {
			p.server = bridge.New(b, p.coreInput())
		}
		return nil
	})),
	"kafka": kindOf(func(c tokafka.Config, p *part) error {
		p.destination = tokafka.New(c, tokafka.Options{
			Name: p.name, Site: p.gateway.site, Buffer: p.gateway.buffer.ID(), MaxMessage: mqttwire.DefaultMaxPacket, Log: p.log,
		})
		return nil
	}),
	"grpc": grpcKind,
	"s3":   s3Kind,
	"http": kindOf(func(c webhook.Config, p *part) (err error) {
		p.destination, err = webhook.New(c)
		return err
	}),
	"zeromq": kindOf(func(c tozeromq.Config, p *part) (err error) {
		p.destination, err = tozeromq.New(c)
		return err
	}),
	"log": kindOf(func(c log.Config, p *part) (err error) {
		cfg := p.gateway.opts.Config
		p.destination, err = log.New(c, log.Options{
			Dir: log.Dir(string(cfg.Data), p.name), SyncInterval: cfg.Buffer.SyncInterval, Encryption: cfg.Buffer.Encryption, Log: p.log,
		})
		return err
	}),
}

// subscribersKind is the built-in egress, which no file declares.
var subscribersKind = kind{open: func(_ config.Settings, p *part) error {
	g := p.gateway
	p.destination = subscribers.New(g.buffer, g.broker, g.offersToSubscribers)
	return nil
}}
