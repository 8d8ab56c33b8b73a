package main

import (
	"fmt"
	"strings"
	"time"

	"sluice/internal/load"
	"sluice/tests/harness"
)

var rules = scenario{"rules", "What routing costs, under the load of ingest. " +
	"Of the 1,000 routes, one for each of as many devices, one matches each message.", runRules}

func runRules(b *bench) []row {
	const conditional = `  - {name: all, match: "telemetry/#", when: "payload.seq >= 0", to: [{egress: core}]}` + "\n"
	got := b.alternate(b.mqttRate(everything), b.mqttRate(routeForEach(1000)), b.mqttRate(conditional))
	const plain = "one plain route"
	return []row{
		{"Acks a second with 1,000 routes", got[1][rate], plain, got[0][rate], atLeastTimes(0.8)},
		{"Acks a second with a condition on a JSON field", got[2][rate], plain, got[0][rate], atLeastTimes(0.7)},
	}
}

var remembering = scenario{"remembering", "Rules that remember, under the load of ingest, into an archive. " +
	"The rate is that of messages which the rules have seen and whose results are delivered. Every message passes change. " +
	"For memory, a million messages each leave a key, an open window or a delayed message.", runRemembering}

func runRemembering(b *bench) (rows []row) {
	got := b.alternate(b.throughRules(""), b.throughRules("{change: {fields: [seq]}}"), b.throughRules("{aggregate: {window: 1s, fields: [seq]}}"))
	const plain = "one plain route"
	rows = []row{
		{"Messages a second through change", got[1][rate], plain, got[0][rate], atLeastTimes(0.5)},
		{"Messages a second through aggregate", got[2][rate], plain, got[0][rate], atLeastTimes(0.5)},
	}
	const ownKey = `key: "{topic}/{payload.seq}"`
	for _, c := range []struct{ what, rule, count string }{
		{"keys of dedupe", "{dedupe: {within: 1d, " + ownKey + "}}", "keys"},
		{"open windows", "{aggregate: {window: 366d, fields: [seq], " + ownKey + "}}", "held"},
		{"delayed messages", "{delay: {for: 1d}}", "held"},
	} {
		b.within(func() {
			rows = append(rows, row{what: "Peak memory with a million " + c.what + ", MiB", ours: b.remember(c.rule, c.count), target: atMost(256)})
		})
	}
	return rows
}

func (b *bench) startWithRule(rule string) (s *harness.Sluice, addr string) {
	addr = harness.Addr(b)
	route := fmt.Sprintf(`  - {name: all, match: "telemetry/#", rules: [%s], to: [{egress: core}]}`, rule)
	return harness.StartSluice(b, gatewayConfig("mqtt", addr, "type: log", route+"\n")), addr
}

// throughRules is a contender, timed from the first publish until nothing is left to deliver.
func (b *bench) throughRules(rule string) func() figures {
	return func() figures {
		s, addr := b.startWithRule(rule)
		began, run := time.Now(), b.flood(addr)
		time.Sleep(2 * b.duration)
		ledger, err := run.Stop(b.patience())
		b.must(err)
		harness.Eventually(b, "all but the open windows to be delivered", func() bool {
			now := s.Status("@this")
			return now.Get("egress.core.backlog").Int() <= now.Get("routes.all.held").Int()
		})
		return figures{rate: float64(ledger.Acked) / time.Since(began).Seconds()}
	}
}

// remember returns the peak memory once the route's count has reached a million.
func (b *bench) remember(rule, count string) float64 {
	const million = 1_000_000
	s, addr := b.startWithRule(rule)
	load.Fleet{Addr: addr, Devices: devices, InFlight: inFlight, Size: payloadSize, Count: million / devices}.Start(b.context())
	harness.Within(b, 15*time.Minute, "a million "+count, func() bool {
		time.Sleep(200 * time.Millisecond)
		return s.Status("routes.all."+count).Int() == million
	})
	return b.peakMiB(s.Process)
}

// routeForEach returns a route for each of so many devices.
func routeForEach(devices int) string {
	var routes strings.Builder
	for i := range devices {
		fmt.Fprintf(&routes, "  - {name: r%d, match: \"telemetry/device-%[1]d/#\", to: [{egress: core}]}\n", i)
	}
	return routes.String()
}
