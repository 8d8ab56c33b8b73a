package main

import "sluice/tests/harness"

var stories = scenario{"stories", "What it costs to keep each client's story for `sluice why`, under the load of ingest.", runStories}

func runStories(b *bench) []row {
	untold := func() figures {
		addr := harness.Addr(b)
		s := harness.StartSluice(b, "limits: {story_memory: 0}\n"+gatewayConfig("mqtt", addr, b.absentKafka(), everything))
		return b.watch(s.Process, b.flood(addr).Acked)
	}
	got := b.alternate(b.mqttRate(everything), untold)
	const peer = "`story_memory: 0`"
	return []row{
		{"Acks a second with stories", got[0][rate], peer, got[1][rate], atLeastTimes(0.97)},
		{"CPU a message with stories, µs", got[0][cpu], peer, got[1][cpu], nil},
	}
}
