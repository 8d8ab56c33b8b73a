package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"sluice/egress"
	"sluice/internal/load"
	"sluice/internal/message"
	"sluice/tests/harness"
)

var toKafka = scenario{"kafka", "From a device to a Kafka consumer, which reads only what is committed. " +
	"16 publishers each send 1,000 messages of 256 B a second, at even intervals whether or not acks have come. " +
	"Beside it, a bare producer sends as many straight to the broker, with no linger and no transactions. " +
	"Memory is taken apart from that, under the load of 64 connections with 16 in flight, flat out.", runKafka}

const (
	partitions   = 6
	bareProducer = "a bare producer"
)

func runKafka(b *bench) []row {
	kafka := harness.StartKafka(b, 1)
	b.describe("Kafka", harness.JavaVersion("kafka"), "One broker, six partitions, acks=all and snappy. Exactly once, unless a row says otherwise.",
		"In the broker's page cache: Kafka trusts to replicas, and does not sync.")
	exactly, atLeast := b.kafkaCore(kafka, "exactly_once"), b.kafkaCore(kafka, "at_least_once")
	drained := b.drainIntoKafka(kafka, exactly, atLeast)
	b.sweep("Kafka", exactly)

	paced := pacing{pacedDevices, 1000 * pacedDevices}
	got := b.alternate(b.deviceToConsumer(kafka, exactly, paced), b.deviceToConsumer(kafka, atLeast, paced), b.producerToConsumer(kafka, atLeast, paced))
	var loaded figures
	b.within(func() { loaded = b.sustain(b.through(exactly.egress, byDevice("topic: "+exactly.newTopic())), 0)() })
	return []row{
		{what: "Exactly once: median, ms", ours: 1000 * got[0][delay]},
		{what: "Exactly once: 99th percentile, ms", ours: 1000 * got[0][tail], target: atMost(50)},
		{"At least once: median, ms", 1000 * got[1][delay], bareProducer, 1000 * got[2][delay], nil},
		{"At least once: 99th percentile, ms", 1000 * got[1][tail], bareProducer, 1000 * got[2][tail], atMost(10)},
		{what: "Peak memory while draining a backlog to Kafka, MiB", ours: drained, target: smallEnough},
		{what: "Peak memory while also under full load, MiB", ours: loaded[memory], target: smallEnough},
	}
}

func (b *bench) kafkaCore(kafka *harness.Kafka, delivery string) core {
	return core{
		egress: fmt.Sprintf("type: kafka, brokers: [%q], compression: snappy, delivery: %s", kafka.Brokers(), delivery),
		create: func(topic string) { kafka.CreateTopic(b, topic, partitions) },
	}
}

// drainIntoKafka publishes its rates, and returns Sluice's peak memory.
func (b *bench) drainIntoKafka(kafka *harness.Kafka, exactly, atLeast core) float64 {
	perDevice := b.backlogFor(300_000)
	into := func(send func(topic string) figures) func() figures {
		return func() figures {
			topic := exactly.newTopic()
			f := send(topic)
			b.requireRecords(kafka, topic, perDevice*devices)
			return f
		}
	}
	sluice := func(c core) func() figures {
		return into(func(topic string) figures { return b.drainBacklog(c.egress, "topic: "+topic, perDevice) })
	}
	bare := into(func(topic string) figures { return figures{rate: b.produce(kafka, topic, perDevice*devices)} })

	b.within(func() { bare() }) // the broker's JVM is slow until it has compiled itself
	got := b.alternate(sluice(exactly), sluice(atLeast), bare)
	b.publishDrain("Kafka",
		row{"Kafka, exactly once", got[0][rate], "franz-go", got[2][rate], atLeastTimes(0.7)},
		row{"Kafka, at least once", got[1][rate], "franz-go", got[2][rate], atLeastTimes(0.7)})
	return max(got[0][memory], got[1][memory])
}

func (b *bench) deviceToConsumer(kafka *harness.Kafka, c core, p pacing) func() figures {
	return func() figures {
		topic := c.newTopic()
		_, addr := b.through(c.egress, byDevice("topic: "+topic))()
		return b.toConsumer(kafka, topic, func(period time.Duration) *load.Timing { return b.pace(addr, p, period) })
	}
}

func (b *bench) producerToConsumer(kafka *harness.Kafka, c core, p pacing) func() figures {
	return func() figures {
		topic := c.newTopic()
		client := kafka.Client(b, kgo.DefaultProduceTopic(topic), kgo.ProducerBatchCompression(kgo.SnappyCompression()), kgo.ProducerLinger(0))
		return b.toConsumer(kafka, topic, func(period time.Duration) *load.Timing {
			ctx, began, timing := b.context(), time.Now(), new(load.Timing)
			each := p.perSecond / 1000 // Go's timers are no finer than a millisecond
			for n := range each * int(period.Milliseconds()) {
				time.Sleep(time.Until(began.Add(time.Duration(n/each) * time.Millisecond)))
				device := fmt.Sprint("paced-", n%p.devices)
				timing.Sent = append(timing.Sent, time.Now())
				// One that fails is missed by the consumer.
				client.Produce(ctx, &kgo.Record{Key: []byte(device), Value: load.AppendPayload(nil, device, n, payloadSize)}, nil)
			}
			return timing
		})
	}
}

// toConsumer times each message of a load from its sending until a consumer of the topic has it.
func (b *bench) toConsumer(kafka *harness.Kafka, topic string, send func(period time.Duration) *load.Timing) figures {
	consumer := kafka.Client(b, kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	type arrival struct {
		at      time.Time
		fetches kgo.Fetches
	}
	ctx, arrivals := b.patience(), make(chan arrival, 1<<16)
	go func() {
		defer close(arrivals)
		for ctx.Err() == nil {
			fetches := consumer.PollFetches(ctx)
			arrivals <- arrival{time.Now(), fetches}
		}
	}()
	trial := func(period time.Duration) figures {
		timing := send(period)
		var waits []time.Duration
		for len(waits) < len(timing.Sent) {
			a, more := <-arrivals
			b.must(a.fetches.Err())
			if !more {
				b.Fatalf("only %d of %d messages reached the consumer", len(waits), len(timing.Sent))
			}
			a.fetches.EachRecord(func(r *kgo.Record) {
				sent, known := timing.SentAt(r.Value)
				if !known {
					b.Fatalf("the consumer got %.60q, which was not sent", r.Value)
				}
				waits = append(waits, a.at.Sub(sent))
			})
		}
		return percentiles(waits)
	}
	trial(b.duration / 2) // which pays for connecting
	return trial(2 * b.duration)
}

func (b *bench) produce(kafka *harness.Kafka, topic string, total int) float64 {
	client := kafka.Client(b, kgo.DefaultProduceTopic(topic), kgo.ProducerBatchCompression(kgo.SnappyCompression()))
	ctx, fail := context.WithCancelCause(b.context())
	var confirmed atomic.Int64
	confirm := func(_ *kgo.Record, err error) {
		confirmed.Add(1)
		if err != nil {
			fail(err)
		}
	}
	go func() {
		var names, topics [devices]string
		for i := range devices {
			names[i], topics[i] = fmt.Sprint("device-", i), fmt.Sprintf("telemetry/device-%d/data", i)
		}
		for i := range total {
			device := i / inFlight % devices
			r := &kgo.Record{
				Key: []byte(names[device]), Value: load.AppendPayload(make([]byte, 0, payloadSize), names[device], i, payloadSize),
				Headers: make([]kgo.RecordHeader, 0, 3),
			}
			item := egress.Item{Message: &message.Message{ID: message.ID{Run: 1, Seq: uint64(i)}, Site: "bench", Topic: topics[device]}}
			for name, value := range item.Headers() {
				r.Headers = append(r.Headers, kgo.RecordHeader{Key: name, Value: []byte(value)})
			}
			client.Produce(ctx, r, confirm)
		}
	}()
	return b.rateUpTo(total, func() int {
		b.must(context.Cause(ctx))
		return int(confirmed.Load())
	})
}

// requireRecords takes the broker's word for what it got, and then frees the space.
func (b *bench) requireRecords(kafka *harness.Kafka, topic string, want int) {
	ends, err := kafka.Admin.ListEndOffsets(b.context(), topic)
	b.must(err)
	var got int64
	for _, end := range ends[topic] {
		got += end.Offset
	}
	if got < int64(want) {
		b.Fatalf("Kafka has %d records of %d", got, want)
	}
	_, err = kafka.Admin.DeleteTopic(b.context(), topic)
	b.must(err)
}
