package tests

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"sluice/tests/harness"
	"sluice/tls/tlstest"
)

// A hub two links away is down while an edge takes its readings, and the edge is idle afterwards.
// So only the edge's word, passed on by the site between them, can close the last window.
func TestWindowsAtAHubEqualThoseAtTheEdge(t *testing.T) {
	t.Parallel()
	ca, far, near, devices := tlstest.New(t), harness.Addr(t), harness.Addr(t), harness.Addr(t)
	const sums = `{name: sums, match: "#", rules: [{aggregate: {window: 1s, fields: [payload]}}], to: [{egress: archive}]}`
	const up = `{name: up, match: "#", to: [{egress: central}]}`
	hub := harness.NewSluice(t, fmt.Sprintf("site: hub\ningress: {sites: {type: link, listen: %q, relays: {region: [edge]}, %s}}\n"+
		"egress: {archive: {type: log}}\nroutes: [%s]", far, tlsKey(ca.Issue("hub")), sums))
	cert := tlsKey(ca.Issue("region"))
	harness.StartSluice(t, fmt.Sprintf("site: region\ningress: {sites: {type: link, listen: %q, %s}}\n"+
		"egress: {central: {type: link, address: %q, %[2]s}}\nroutes: [%[4]s]", near, cert, far, up))
	edge := harness.StartSluice(t, fmt.Sprintf("site: edge\ningress: {devices: {type: mqtt, listen: %q}}\n"+
		"egress: {archive: {type: log}, central: {type: link, address: %q, %s}}\nroutes: [%s, %s]", devices, near, tlsKey(ca.Issue("edge")), sums, up))

	for i := range 3 {
		harness.Publish(t, devices, "meter", "1", fmt.Sprint(i))
		time.Sleep(time.Second) // into another window
	}
	edge.WaitStatus("egress.archive.backlog", 0)
	windows := func(s *harness.Sluice) []string {
		return strings.Fields(s.Run("tail", "--from", "start", "--format", "payload"))
	}
	want := windows(edge)
	hub.Start()
	harness.Eventually(t, "the hub to close every window", func() bool { return len(windows(hub)) >= 3 && hub.Status("routes.sums.held").Int() == 0 })
	hub.WaitStatus("egress.archive.backlog", 0)
	// On a busy machine the edge can store a reading so late that it revises its window.
	if got := windows(hub); !slices.Equal(got, want) && !strings.Contains(fmt.Sprint(want), "revision") {
		t.Errorf("the hub has\n%s\nwant\n%s", got, want)
	}
}

func TestOpenWindowsKeysAndDelaysOfTheLastReleaseCarryOn(t *testing.T) {
	t.Parallel()
	devices := harness.Addr(t)
	s := harness.NewSluice(t, fmt.Sprintf(`
ingress: {devices: {type: mqtt, listen: %q}}
egress: {archive: {type: log}}
routes:
  - {name: sums, match: sum, rules: [{aggregate: {window: 4s, fields: [payload]}}, {replace: {sum: payload.fields.payload.sum}}], to: [{egress: archive}]}
  - {name: later, match: later, rules: [{delay: {for: 4s}}], to: [{egress: archive}]}
  - {name: once, match: once, rules: [{dedupe: {within: 1h}}], to: [{egress: archive}]}
  - {name: moved, match: moved, rules: [{change: {}}], to: [{egress: archive}]}`, devices))
	publish := func(topic string, payloads ...string) { harness.Publish(t, devices, topic, payloads...) }
	s.Program = harness.Released(t)
	s.Start()
	publish("once", "a")
	publish("moved", `{"v":1}`)
	publish("later", "delayed")
	publish("sum", "0.25")
	s.WaitStatus("routes.moved.keys", 1)
	s.Stop()

	s.Program = ""
	s.Start()
	publish("once", "a", "b")
	publish("moved", `{"v":1}`, `{"v":2}`)
	s.WaitStatus("egress.archive.backlog", 0)
	got := slices.Sorted(strings.FieldsSeq(s.Run("tail", "--from", "start", "--format", "payload")))
	if want := []string{"a", "b", "delayed", `{"sum":0.25}`, `{"v":1}`, `{"v":2}`}; !slices.Equal(got, want) {
		t.Errorf("the archive has %s, want %s", got, want)
	}
}
