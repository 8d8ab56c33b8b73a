package main

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"time"

	"github.com/twmb/franz-go/pkg/sr/srfake"
	"google.golang.org/protobuf/encoding/protowire"

	"sluice/gateway/conf"
	"sluice/routing/rehearsal"
	"sluice/tests/harness"
)

var codecs = scenario{"codecs", "Sparkplug data with 20 aliased metrics in a message goes through a route's decode with no disk, and is timed by the CPU that it takes, garbage collection included. " +
	"For Avro, a backlog is drained into Kafka, exactly once, as records of three fields and as the JSON that it came as.", runCodecs}

func runCodecs(b *bench) []row {
	decoded := b.alternate(b.decodeSparkplug)

	kafka, registry, schema := harness.StartKafka(b, 1), srfake.New(), filepath.Join(b.TempDir(), "load.avsc")
	b.Cleanup(registry.Close)
	b.must(os.WriteFile(schema, []byte(`{"type":"record","name":"Load","fields":[
		{"name":"device","type":"string"},{"name":"seq","type":"long"},{"name":"pad","type":"string"}]}`), 0o600))
	perDevice := b.backlogFor(300_000)
	drain := func(encode string) func() figures {
		return func() figures {
			topic := harness.Unique("bench")
			kafka.CreateTopic(b, topic, partitions)
			f := b.drainBacklog(fmt.Sprintf("type: kafka, brokers: [%q], compression: snappy", kafka.Brokers()), "topic: "+topic+encode, perDevice)
			b.requireRecords(kafka, topic, perDevice*devices)
			return f
		}
	}
	b.within(func() { drain("")() }) // the broker's JVM is slow until it has compiled itself
	got := b.alternate(drain(fmt.Sprintf(", encode: {format: avro, schema: %q, registry: %q, register: true}", schema, registry.URL())), drain(""))
	return []row{
		{what: "Sparkplug metrics decoded a second on one core", ours: decoded[0][rate], target: atLeast(200_000)},
		{"Avro records into Kafka a second", got[0][rate], "as JSON", got[1][rate], atLeastTimes(0.5)},
	}
}

const sparkplugMetrics = 20

// sparkplugPayload returns a birth, or data that has aliases and no types.
func sparkplugPayload(seq int, birth bool) string {
	const timestamp, metrics, sequence, name, alias, metricTime, datatype, doubleValue, double = 1, 2, 3, 1, 2, 3, 4, 13, 10
	varint := func(b []byte, number protowire.Number, n uint64) []byte {
		return protowire.AppendVarint(protowire.AppendTag(b, number, protowire.VarintType), n)
	}
	now := uint64(time.Now().UnixMilli())
	payload := varint(varint(nil, timestamp, now), sequence, uint64(seq))
	for i := range sparkplugMetrics {
		m := varint(varint(nil, alias, uint64(i)), metricTime, now)
		if birth {
			m = protowire.AppendString(protowire.AppendTag(varint(m, datatype, double), name, protowire.BytesType), fmt.Sprint("Line/Sensor ", i))
		}
		m = protowire.AppendFixed64(protowire.AppendTag(m, doubleValue, protowire.Fixed64Type), math.Float64bits(float64(seq*i)/7))
		payload = protowire.AppendBytes(protowire.AppendTag(payload, metrics, protowire.BytesType), m)
	}
	return string(payload)
}

func (b *bench) decodeSparkplug() figures {
	cfg, err := conf.Parse("", []byte(`
ingress: {nodes: {type: mqtt, listen: "127.0.0.1:0"}}
egress: {core: {type: log}}
routes: [{name: plant, match: "#", rules: [{decode: {format: sparkplug}}], to: [{egress: core}]}]`))
	b.must(err)
	inputs := []rehearsal.Input{{Topic: "spBv1.0/plant/NBIRTH/line", Payload: sparkplugPayload(0, true)}}
	for seq := 1; seq < 256; seq++ {
		inputs = append(inputs, rehearsal.Input{Topic: "spBv1.0/plant/NDATA/line", Payload: sparkplugPayload(seq, false)})
	}
	site, began, busy, decoded := cfg.Rehearsal(), time.Now(), b.cpuTime(os.Getpid()), 0
	for time.Since(began) < b.duration {
		outcomes := site.Run(began, inputs)
		if len(outcomes) != len(inputs)*sparkplugMetrics {
			b.Fatalf("%d messages made %d readings", len(inputs), len(outcomes))
		}
		decoded += len(outcomes)
	}
	return figures{rate: float64(decoded) / (b.cpuTime(os.Getpid()) - busy).Seconds()}
}
