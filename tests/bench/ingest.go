package main

import (
	"fmt"
	"strings"
	"time"

	"sluice/internal/load"
	"sluice/tests/harness"
)

var ingest = scenario{"ingest", "Each server takes MQTT 3.1.1 at QoS 1, with payloads of 256 B, for a consumer that is away. " +
	"For Sluice that is an egress which is down, and for a peer it is a persistent session with one subscription. " +
	"A run lasts 1.5 times -duration. After it, the server's own count of queued messages must cover all that it acknowledged. " +
	"Each is a single node. NATS and RabbitMQ have protocols of their own, which are not measured here.", runIngest}

// A shape is how a load is spread over connections, and what Sluice aims for under it.
type shape struct {
	name              string
	devices, inFlight int
	rate, cpu         *target // beside the faster way of running Mosquitto
	ofNATS, ofSyncing *target
}

var shapes = []shape{
	{"64 connections, 16 in flight", devices, inFlight, atLeastTimes(10), nil, atLeastTimes(10), atLeastTimes(25)},
	{"1 connection, 128 in flight", 1, 128, atLeastTimes(6), nil, atLeastTimes(6), nil},
	{"1,000 connections, 1 in flight", 1000, 1, atLeastTimes(1), atMostTimes(1), nil, nil},
}

func runIngest(b *bench) (rows []row) {
	var groups []group
	queuers := installedQueuers()
	versions, costs := make([]string, len(queuers)), make([][]string, len(queuers))
	titles := []string{"CPU a message, and peak memory"}
	for _, s := range shapes {
		var contenders []func() figures
		for i, q := range queuers {
			contenders = append(contenders, func() figures {
				server := q.start(b, q.settings)
				versions[i] = server.version
				return b.queue(q.name, server, s)
			})
		}
		got := b.alternate(contenders...)

		g := group{title: "Acks a second: " + s.name}
		for i, q := range queuers {
			g.bars = append(g.bars, bar{q.name, got[i][rate], i == 0})
			cost := fmt.Sprintf("%s µs, %s MiB", round(got[i][cpu]), round(got[i][memory]))
			if got[i][rate] == 0 {
				cost = fmt.Sprintf("No ack for %v", stallTime)
			}
			costs[i] = append(costs[i], cost)
		}
		// beside compares a measure with that of the fastest peer of a kind.
		beside := func(what string, m measure, goal *target, ofKind func(queuer) bool) (r row) {
			fastest := 0.0
			for i, q := range queuers {
				if i > 0 && ofKind(q) && got[i][rate] > fastest {
					fastest, r = got[i][rate], row{what, got[0][m], q.name, got[i][m], goal}
				}
			}
			return r
		}
		groups, titles = append(groups, g), append(titles, s.name)
		rows = append(rows,
			beside(s.name+": acks a second", rate, s.rate, runs("Mosquitto")),
			beside("The same", rate, s.ofNATS, runs("NATS")),
			beside("The same, beside the fastest peer", rate, nil, func(queuer) bool { return true }),
			beside("The same, beside the fastest that syncs", rate, s.ofSyncing, func(q queuer) bool { return q.syncs }),
			beside("CPU a message, µs", cpu, s.cpu, runs("Mosquitto")),
			row{what: s.name + ": peak memory, MiB", ours: got[0][memory], target: smallEnough},
			row{what: "The load's own CPU a message, µs", ours: got[0][loadCPU]})
	}
	rows = append(rows, row{what: "Allocations a message, with those of each commit shared out", ours: b.allocationsAMessage(), target: atMost(0.1)})

	setUp, cost := "| Server | Version | Its ack means | Settings beyond its defaults |\n| --- | --- | --- | --- |\n", head(titles...)
	for i, q := range queuers {
		settings := "None"
		if len(q.settings) > 0 {
			settings = "`" + strings.Join(q.settings, "`, `") + "`"
		}
		setUp += cells(q.name, versions[i], q.ack, settings)
		cost += cells(append([]string{q.name}, costs[i]...)...)
	}
	b.chart("Acknowledged messages a second, for Sluice and each peer", groups...)
	b.show(rowsHead + formatRows(rows))
	b.show(cost)
	b.show(setUp)
	return nil
}

func runs(product string) func(queuer) bool {
	return func(q queuer) bool { return strings.HasPrefix(q.name, product) }
}

const stallTime = 15 * time.Second

// queue measures a server under a load, and then holds it to its acks. One that stalls has a rate of zero.
func (b *bench) queue(name string, server queueing, s shape) figures {
	run := load.Fleet{Addr: server.addr, Devices: s.devices, InFlight: s.inFlight, Size: payloadSize}.Start(b.context())
	harness.Eventually(b, "every device to connect to "+name, func() bool { return run.Connections() >= s.devices })
	f, stalled := b.watchUnlessStalled(b.duration*3/2, stallTime, server.Process, run.Acked)
	if stalled {
		b.Logf("%s, %s: no ack for %v", name, s.name, stallTime)
		return f
	}
	ledger, err := run.Stop(b.patience())
	if err != nil {
		b.Fatalf("%s: %v", name, err)
	}
	if again := run.Connections() - s.devices; again > 0 {
		b.Logf("%s, %s: %d connections were lost and made again", name, s.name, again)
	}
	if server.queued != nil {
		harness.Within(b, 30*time.Second, fmt.Sprintf("%s to count the %d messages that it acknowledged", name, ledger.Acked), func() bool { return server.queued() >= ledger.Acked })
	}
	b.Logf("%s, %s: %s a second", name, s.name, round(f[rate]))
	return f
}

func (b *bench) flood(addr string) *load.Run {
	return load.Fleet{Addr: addr, Devices: devices, InFlight: inFlight, Size: payloadSize}.Start(b.context())
}

// mqttRate is a contender: Sluice with these routes, under the usual load.
func (b *bench) mqttRate(routes string) func() figures {
	return func() figures {
		s, addr := b.startCutOff("mqtt", routes)
		return b.watch(s.Process, b.flood(addr).Acked)
	}
}

// allocationsAMessage has a run of its own, since counting them stops the server for a moment.
func (b *bench) allocationsAMessage() (each float64) {
	b.within(func() {
		s, addr := b.startCutOff("mqtt", everything)
		run := b.flood(addr)
		reading := func() (allocations, acked float64) {
			b.watch(s.Process, run.Acked)
			_, metrics := s.Get("/metrics")
			return b.numberAfter("go_memstats_mallocs_total", metrics), float64(run.Acked())
		}
		allocatedBefore, ackedBefore := reading()
		allocated, acked := reading()
		each = (allocated - allocatedBefore) / (acked - ackedBefore)
	})
	return each
}
