package main

import (
	"fmt"
	"time"

	"sluice/internal/load"
	"sluice/tests/harness"
)

var idle = scenario{"idle", "The resident memory of the full build with an MQTT listener and a Kafka egress that is down, and no client. " +
	"Then, its growth for 10,000 MQTT connections that say nothing after CONNECT; the kernel's sockets are not in it.", runIdle}

const idleConnections = 10_000

func runIdle(b *bench) []row {
	hold := b.holdIdle(idleConnections)
	got := b.alternate(b.sluiceBroker(hold), b.mosquittoBroker(mosquittoSettings, hold), func() figures {
		s, _ := b.startCutOff("mqtt", everything)
		time.Sleep(2 * b.duration)
		return figures{memory: b.residentKiB(s.Process) / 1024}
	})
	const toKiBEach = 1024.0 / idleConnections
	return []row{
		{what: "With no client, MiB", ours: got[2][memory], target: atMost(32)},
		{"KiB a connection", got[0][memory] * toKiBEach, "Mosquitto", got[1][memory] * toKiBEach, atMost(8)},
	}
}

// holdIdle finds how long n connections take to make, and the MiB that they cost.
func (b *bench) holdIdle(n int) brokerTrial {
	return func(server *harness.Process, addr string) figures {
		ctx, before, began := b.context(), b.residentKiB(server), time.Now()
		for i := range n {
			if _, err := load.Connect(ctx, addr, fmt.Sprint("idle-", i), false); err != nil {
				b.Fatalf("connection %d: %v; `ulimit -n` must be above %d", i, err, n)
			}
		}
		took := time.Since(began)
		time.Sleep(b.duration / 4)
		return figures{delay: took.Seconds(), memory: (b.residentKiB(server) - before) / 1024}
	}
}
