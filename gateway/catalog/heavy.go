//go:build !small

package catalog

import (
	"sluice/egress/amqp"
	togrpc "sluice/egress/grpc"
	"sluice/egress/postgres"
	"sluice/egress/pulsar"
	"sluice/egress/rocketmq"
	"sluice/egress/s3"
	"sluice/gateway/adapter"
	"sluice/ingress/gnmi"
	fromgrpc "sluice/ingress/grpc"
	"sluice/ingress/modbus"
	"sluice/ingress/opcua"
)

func heavyIngress() []*adapter.Type {
	return []*adapter.Type{fromgrpc.Type, gnmi.Type, modbus.Type, opcua.Type}
}

func heavyEgress() []*adapter.Type {
	return []*adapter.Type{amqp.Type, postgres.Type, pulsar.Type, rocketmq.Type, s3.Type, togrpc.Type}
}
