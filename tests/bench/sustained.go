package main

import (
	"fmt"
	"time"

	"sluice/internal/load"
	"sluice/tests/harness"
)

var sustained = scenario{"sustained", "The load of 64 connections with 16 in flight, while Sluice delivers it. " +
	"Over the link, a hub on the same cores and disk confirms each batch once it has synced it, and has its own egress down. " +
	"Growth is the share of acknowledged messages that stay behind, from the mean backlog of each half of a run. " +
	"Where the backlog grows under a load of more than half of the rate with the egress down, the load is slowed to just over that.", runSustained}

// steady allows for the jitter of a backlog that is not growing, in percent.
var steady = atMost(2)

// A delivering starts a Sluice whose egress "core" is up, and returns its MQTT address too.
type delivering func() (*harness.Sluice, string)

func runSustained(b *bench) (rows []row) {
	names := []string{"To the embedded log", "Over the link, by QUIC", "Over the link, by TCP"}
	ways := []delivering{b.through("type: log", everything), b.toHub("quic"), b.toHub("tcp")}
	contenders := []func() figures{b.mqttRate(everything)}
	for _, way := range ways {
		contenders = append(contenders, b.sustain(way, 0))
	}
	got := b.alternate(contenders...)
	alone := got[0][rate]
	const beside = "acks with the egress down"
	g := group{"Messages a second", []bar{{"With the egress down", alone, false}}}
	for i, name := range names {
		f, peak := got[i+1], got[i+1][memory]
		if slower := 0.52 * alone; !steady.met(row{ours: f[growth]}) && f[rate]/(1-f[growth]/100) > slower {
			rows = append(rows, row{name + ", flat out: delivered a second", f[rate], beside, alone, nil}, row{what: "Its backlog's growth, %", ours: f[growth]})
			name, f = name+", slowed", b.alternate(b.sustain(ways[i], slower))[0]
		}
		rows = append(rows,
			row{name + ": delivered a second", f[rate], beside, alone, atLeastTimes(0.5)},
			row{what: name + ": the backlog's growth, %", ours: f[growth], target: steady},
			row{what: names[i] + ": peak memory, MiB", ours: peak, target: smallEnough})
		g.bars = append(g.bars, bar{name, f[rate], true})
	}
	b.chart("Messages delivered a second, beside those taken with the egress down", g)
	return rows
}

func (b *bench) through(egress, routes string) delivering {
	return func() (*harness.Sluice, string) {
		addr := harness.Addr(b)
		return harness.StartSluice(b, gatewayConfig("mqtt", addr, egress, routes)), addr
	}
}

func (b *bench) toHub(transport string) delivering {
	return func() (*harness.Sluice, string) {
		issue, listen := b.newCA(), harness.Addr(b)
		harness.StartSluice(b, fmt.Sprintf("site: hub\ningress: {sites: {type: link, listen: %q, %s}}\negress: {core: {%s}}\nroutes:\n%s",
			listen, tlsKey(issue("hub", "127.0.0.1")), b.absentKafka(), everything))
		return b.through(fmt.Sprintf("type: link, address: %q, transport: %s, %s", listen, transport, tlsKey(issue("plant"))),
			`  - {name: all, match: "telemetry/#", to: [{egress: core}]}`+"\nsite: plant\n")()
	}
}

// sustain is a contender whose rate is of deliveries, under a load of so many messages
// a second. Zero is flat out.
func (b *bench) sustain(start delivering, perSecond float64) func() figures {
	return func() (f figures) {
		s, addr := start()
		run := load.Fleet{Addr: addr, Devices: devices, InFlight: inFlight, Size: payloadSize, Rate: perSecond / devices}.Start(b.context())
		harness.Eventually(b, "the first delivery", func() bool { return delivered(s) > 0 })
		time.Sleep(b.duration / 4)

		const samples = 10
		var backlog [2]float64
		began, acked, before, busy := time.Now(), run.Acked(), delivered(s), b.cpuTime(s.PID())
		for i := range 2 * samples {
			time.Sleep(b.duration / samples)
			backlog[i/samples] += s.Status("egress.core.backlog").Float() / samples
		}
		handled := float64(delivered(s) - before)
		f[rate] = handled / time.Since(began).Seconds()
		f[cpu] = float64((b.cpuTime(s.PID()) - busy).Microseconds()) / max(1, handled)
		f[growth] = 100 * (backlog[1] - backlog[0]) / (float64(max(1, run.Acked()-acked)) / 2)
		f[memory] = b.peakMiB(s.Process)
		b.requireRoom(s)
		return f
	}
}

func delivered(s *harness.Sluice) int { return int(s.Status("egress.core.delivered").Int()) }
