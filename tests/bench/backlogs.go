package main

import (
	"context"
	"time"

	"sluice/internal/load"
	"sluice/tests/harness"
)

var backlogs = scenario{"backlogs", "What absent subscribers are owed, with default settings, at QoS 1 and 256 B a message. " +
	"Sluice is killed once all is acknowledged, and timed from its start to a new message's ack. Then the subscribers come back together. " +
	"Memory is the peak of both processes. Each case runs once, and is smaller in proportion if -backlog is below 10GB.", runBacklogs}

// backlogPatience bounds the storing of a backlog, and the taking of it.
const backlogPatience = 20 * time.Minute

func runBacklogs(b *bench) (rows []row) {
	scaled := func(n int) int { return max(1, int(float64(n)*min(1, float64(b.backlog)/10e9))) }
	for _, c := range []struct {
		name  string
		fleet load.Fleet
	}{
		{"One session, 10 million messages", load.Fleet{InFlight: 4096, Count: scaled(10_000_000)}},
		{"10,000 sessions, 1,000 each", load.Fleet{Devices: 10_000, InFlight: 4, Count: scaled(1000)}},
		{"A million retained topics", load.Fleet{InFlight: 4096, Count: scaled(1_000_000), Retain: true}},
	} {
		b.within(func() { rows = append(rows, b.storeAndResume(c.name, c.fleet)...) })
	}
	return rows
}

func (b *bench) storeAndResume(name string, fleet load.Fleet) []row {
	ctx, cancel := context.WithTimeout(b.context(), backlogPatience)
	defer cancel()
	fleet.Addr = harness.Addr(b)
	s := harness.StartSluice(b, "ingress: {in: {type: mqtt, listen: \""+fleet.Addr+"\"}}")
	if !fleet.Retain {
		b.must(fleet.LeaveSessions(ctx))
	}
	began := time.Now()
	ledger, err := fleet.Start(ctx).Wait(ctx)
	b.must(err)
	storing, peak := time.Since(began), b.peakMiB(s.Process)

	s.Kill()
	began = time.Now()
	s.Start()
	_, err = load.Fleet{Addr: fleet.Addr, Name: "probe", Topic: "$queue", Count: 1}.Start(ctx).Wait(ctx)
	b.must(err)
	restarting, restartCPU := time.Since(began), b.cpuTime(s.PID())

	began = time.Now()
	clients, err := fleet.ResumeSessions(ctx)
	b.must(err)
	if fleet.Retain {
		b.must(clients[0].Subscribe("telemetry/+/data/#"))
	}
	report := ledger.Collect(ctx, clients...)
	taking := time.Since(began)
	return []row{
		{name + ": missing, repeated or out of order", float64(report.Lost + report.Duplicated + report.Reordered), "", 0, atMost(0)},
		{name + ": resident MiB", max(peak, b.peakMiB(s.Process)), "", 0, atMost(256)},
		{name + ": seconds to acknowledge after a restart", restarting.Seconds(), "", 0, atMost(5)},
		{name + ": seconds of CPU in that", restartCPU.Seconds(), "", 0, nil},
		{name + ": stored a second", float64(ledger.Acked) / storing.Seconds(), "", 0, nil},
		{name + ": delivered a second", float64(report.Arrived) / taking.Seconds(), "", 0, nil},
	}
}
