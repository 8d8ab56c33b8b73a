// Package catalog is the one list of ingress and egress types. A type joins Sluice by a line
// here, or in heavy.go and small.go if the small build should leave its libraries out.
package catalog

import (
	webhook "sluice/egress/http"
	tokafka "sluice/egress/kafka"
	"sluice/egress/log"
	torabbitmq "sluice/egress/rabbitmq"
	tozeromq "sluice/egress/zeromq"
	"sluice/gateway/adapter"
	"sluice/gateway/link/edge"
	"sluice/gateway/link/hub"
	"sluice/ingress/http"
	fromkafka "sluice/ingress/kafka"
	"sluice/ingress/mosquittodb"
	"sluice/ingress/mqtt"
	fromrabbitmq "sluice/ingress/rabbitmq"
	"sluice/ingress/snmp"
	"sluice/ingress/snmppoll"
	"sluice/ingress/stomp"
	"sluice/ingress/syslog"
	fromzeromq "sluice/ingress/zeromq"
)

// Ingress returns every type of an entry under `ingress`.
func Ingress() []*adapter.Type {
	return append(heavyIngress(),
		fromkafka.Type,
		fromrabbitmq.Type,
		fromzeromq.Type,
		http.Type,
		hub.Type,
		mosquittodb.Type,
		mqtt.Type,
		snmp.Type,
		snmppoll.Type,
		stomp.Type,
		syslog.Type,
	)
}

// Egress returns every type of an entry under `egress`.
func Egress() []*adapter.Type {
	return append(heavyEgress(),
		bridgeType,
		edge.Type,
		log.Type,
		tokafka.Type,
		torabbitmq.Type,
		tozeromq.Type,
		webhook.Type,
	)
}
