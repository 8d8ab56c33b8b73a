package tests

import (
	"fmt"
	"slices"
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

func TestARetainedCopyIsKeptAndCleared(t *testing.T) {
	t.Parallel()
	devices := harness.Addr(t)
	s := harness.StartSluice(t, fmt.Sprintf(`
ingress: {devices: {type: mqtt, listen: %q}}
routes:
  - {name: copy, match: "raw/{id}", rules: [{set: {f: "payload.c*2"}}], to: [{egress: subscribers, topic: "copy/{id}", retain: true}]}
  - {name: same, match: "same/#", to: [{egress: subscribers, retain: true}]}`, devices))
	retained := func(topic string) string {
		return strings.TrimSpace(harness.Output(t, "", "mosquitto_sub", "-h", "127.0.0.1", "-p", harness.Port(devices), "-t", topic, "-C", "1"))
	}
	live := listenForCommands(t, devices, "same/#")
	harness.Publish(t, devices, "raw/1", `{"c":1}`)
	harness.Publish(t, devices, "same/1", "on")
	s.WaitStatus("subscribers.retained", 2)
	if copied, same := retained("copy/1"), retained("same/1"); copied != `{"c":1,"f":2}` || same != "on" {
		t.Errorf("a late subscriber got %q and %q", copied, same)
	}
	harness.Publish(t, devices, "same/1", "off")
	harness.Eventually(t, "the second message", func() bool {
		live.mu.Lock()
		defer live.mu.Unlock()
		return slices.Contains(live.payloads, "off")
	})
	live.mu.Lock()
	if !slices.Equal(live.payloads, []string{"on", "off"}) {
		t.Errorf("a subscriber that was there got %q", live.payloads)
	}
	live.mu.Unlock()

	harness.Output(t, "", "mosquitto_pub", "-h", "127.0.0.1", "-p", harness.Port(devices), "-q", "1", "-t", "raw/1", "-r", "-n")
	s.WaitStatus("subscribers.retained", 1)
	s.WaitStatus("egress.subscribers.dead", 0)
}
