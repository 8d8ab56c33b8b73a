package tests

import (
	"fmt"
	"strings"
	"testing"

	"sluice/internal/load"
	"sluice/tests/harness"
	"sluice/tls/tlstest"
)

func TestCommandsForAnOfflineSiteFillTheBufferAndThenPushBack(t *testing.T) {
	t.Parallel()
	ca := tlstest.New(t)
	devices, link := harness.Addr(t), harness.Addr(t)
	hub := harness.StartSluice(t, fmt.Sprintf(`
site: hub
buffer: {max_size: 8MB}
ingress:
  devices: {type: mqtt, listen: %q}
  sites: {type: link, listen: %q, %s}
routes: [{name: down, from: [devices], match: "#", to: [{egress: sites, site: far}]}]
`, devices, link, tlsKey(ca.Issue("hub"))))
	run := load.Fleet{Addr: devices, Devices: 2, InFlight: 32, Size: 2000}.Start(t.Context())
	hub.WaitStatus("buffer.lanes.normal.full", true)
	if cause := hub.Status("egress.sites.cause").String(); !strings.Contains(cause, "no room for more queued commands") {
		t.Errorf("status gives the cause %q", cause)
	}
	hub.Restart()

	far := startLinkEdge(t, "far", ca.Issue("far"), link, "")
	awaitMoreAcks(t, run, 100)
	ledger, err := run.Stop(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	hub.WaitStatus("egress.sites.backlog", 0)
	hub.WaitStatus("ingress.sites.sites.far.commands", 0)
	far.WaitStatus("egress.archive.backlog", 0)
	if report := ledger.Check(archived(far.Sluice)); report.Err() != nil || hub.Status("egress.sites.dead").Int() != 0 {
		t.Errorf("%v, and %v dead letters", report, hub.Status("egress.sites.dead"))
	}
}
