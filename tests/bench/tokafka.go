package main

import (
	"sluice/internal/load"
	"sluice/tests/harness"
)

var deviceToKafka = scenario{"tokafka", "64 connections, each with 16 messages of 256 B in flight at QoS 1, flat out. " +
	"Sluice syncs each before its ack, and delivers it exactly once to a Kafka broker on the same cores and disk. " +
	"Mosquitto, in the faster of its two set-ups, only acknowledges, from memory. " +
	"Growth is the share of acknowledged messages that stay behind.", runDeviceToKafka}

var toKafkaOnceASecond = scenario{"devices", "10,000 devices that each publish 256 B once a second, at even intervals, into Kafka. " +
	"Latency is to a consumer that reads only what is committed. " +
	"Beside it, a bare producer sends as many straight to the broker, with no linger and no transactions.", runFleet}

func runDeviceToKafka(b *bench) []row {
	kafka := harness.StartKafka(b, 1)
	exactly := b.kafkaCore(kafka, "exactly_once")
	sluice := func() figures {
		return b.sustain(b.through(exactly.egress, byDevice("topic: "+exactly.newTopic())), 0)()
	}
	mosquitto := func(settings []string) func() figures {
		return func() figures { return b.queue("Mosquitto", queueInMosquitto(b, settings), shapes[0]) }
	}
	b.within(func() { sluice() }) // the broker's JVM is slow until it has compiled itself
	got := b.alternate(sluice, mosquitto(mosquittoSettings), mosquitto(mosquittoNoDelay))
	ours, theirs := got[0], got[1]
	if got[2][rate] > theirs[rate] {
		theirs = got[2]
	}
	const peer = "Mosquitto's acks"
	return []row{
		{"Delivered a second", ours[rate], peer, theirs[rate], atLeastTimes(3)},
		{"CPU a message, µs", ours[cpu], peer, theirs[cpu], nil},
		{what: "The backlog's growth, %", ours: ours[growth], target: steady},
		{what: "Peak memory, MiB", ours: ours[memory], target: smallEnough},
	}
}

var usualFleet = pacing{devices: 10_000, perSecond: 10_000}

func runFleet(b *bench) []row {
	kafka := harness.StartKafka(b, 1)
	exactly, atLeast := b.kafkaCore(kafka, "exactly_once"), b.kafkaCore(kafka, "at_least_once")
	cost := func() figures {
		s, addr := b.through(exactly.egress, byDevice("topic: "+exactly.newTopic()))()
		run := load.Fleet{Addr: addr, Devices: usualFleet.devices, Rate: 1, Size: payloadSize}.Start(b.context())
		harness.Eventually(b, "every device to connect", func() bool { return run.Connections() >= usualFleet.devices })
		return b.watchFor(2*b.duration, s.Process, func() int { return delivered(s) })
	}
	b.within(func() { cost() }) // the broker's JVM is slow until it has compiled itself
	got := b.alternate(cost, b.deviceToConsumer(kafka, exactly, usualFleet), b.deviceToConsumer(kafka, atLeast, usualFleet),
		b.producerToConsumer(kafka, atLeast, usualFleet))
	return []row{
		{what: "Cores in use, exactly once", ours: got[0][cpu] * got[0][rate] / 1e6, target: atMost(0.25)},
		{what: "Peak memory, MiB", ours: got[0][memory]},
		{"Exactly once: median, ms", 1000 * got[1][delay], bareProducer, 1000 * got[3][delay], nil},
		{"Exactly once: 99th percentile, ms", 1000 * got[1][tail], bareProducer, 1000 * got[3][tail], atMostTimes(2)},
		{"At least once: 99th percentile, ms", 1000 * got[2][tail], bareProducer, 1000 * got[3][tail], atMostTimes(2)},
	}
}
