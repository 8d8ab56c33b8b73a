package main

import (
	"fmt"
	"time"

	"sluice/tests/harness"
)

var opcuaChanges = scenario{"opcua", "An `asyncua` server with 1,000 variables, which each change ten times a second. " +
	"Sluice subscribes to all of them with its default settings and no encryption, and stores every change.", runOPCUA}

func runOPCUA(b *bench) []row {
	const wanted = 10_000
	server := harness.StartOPCUA(b, "load", "1000")
	s := b.startCollector(fmt.Sprintf(`type: opcua, url: "opc.tcp://%s", security: none, browse: ["Press/*"]`, server.Addr))
	got := b.watchFor(max(5*b.duration, 10*time.Second), s.Process, func() int {
		time.Sleep(50 * time.Millisecond) // each look at status costs Sluice time too
		return int(s.Status("ingress.in.accepted").Int())
	})
	b.requireRoom(s)
	return []row{
		{what: "Changes a second", ours: got[rate], target: &target{"10,000, less 5%", func(r row) bool { return r.ours >= 0.95*wanted }}},
		{what: "Cores used for 10,000 a second", ours: got[cpu] * wanted / 1e6, target: atMost(0.2)},
		{what: "Peak memory, MiB", ours: got[memory], target: smallEnough},
	}
}
