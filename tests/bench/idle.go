package main

import (
	"fmt"
	"time"

	"sluice/internal/load"
	"sluice/tests/harness"
)

var idle = scenario{"idle", "10,000 MQTT connections that say nothing after CONNECT. " +
	"The figure is the growth in the server's resident memory; the kernel's sockets are not in it.", runIdle}

const idleConnections = 10_000

func runIdle(b *bench) []row {
	hold := b.holdIdle(idleConnections)
	got := b.alternate(b.sluiceBroker(hold), b.mosquittoBroker(mosquittoSettings, hold))
	const toKiBEach = 1024.0 / idleConnections
	return []row{{"KiB a connection", got[0][memory] * toKiBEach, "Mosquitto", got[1][memory] * toKiBEach, atMost(8)}}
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
