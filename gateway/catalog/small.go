//go:build small

package catalog

import "sluice/gateway/adapter"

// The small build knows the heavy types by name only, so that it can say what it leaves out.

func heavyIngress() []*adapter.Type {
	return []*adapter.Type{{Name: "grpc"}, {Name: "gnmi"}, {Name: "modbus"}, {Name: "opcua"}}
}

func heavyEgress() []*adapter.Type {
	return []*adapter.Type{{Name: "amqp"}, {Name: "postgres"}, {Name: "pulsar"}, {Name: "rocketmq"}, {Name: "s3"}, {Name: "grpc"}}
}
