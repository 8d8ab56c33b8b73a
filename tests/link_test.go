package tests

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"sluice/internal/load"
	"sluice/internal/message"
	"sluice/tests/harness"
	"sluice/tls"
	"sluice/tls/tlstest"
)

// A linkSite is a gateway with a listener for devices, and one for edges if it is a hub.
type linkSite struct {
	*harness.Sluice
	devices, link string
}

func tlsKey(c *tls.Config) string {
	return fmt.Sprintf("tls: {cert: %q, key: %q, ca: %q}", c.Cert, c.Key, c.CA)
}

// startLinkHub starts a hub that archives what its sites send, and sends what its own
// devices publish under cmd/SITE/ to that site.
func startLinkHub(t *testing.T, cert *tls.Config, settings string) linkSite {
	s := linkSite{devices: harness.Addr(t), link: harness.Addr(t)}
	s.Sluice = harness.StartSluice(t, fmt.Sprintf(`
site: hub
ingress:
  devices: {type: mqtt, listen: %q}
  sites: {type: link, listen: %q, %s%s}
egress: {archive: {type: log}}
routes:
  - {name: up, from: [sites], match: "#", to: [{egress: archive}]}
  - {name: down, from: [devices], match: "cmd/{target}/#", to: [{egress: sites, site: "{target}"}]}
`, s.devices, s.link, tlsKey(cert), settings))
	return s
}

// startLinkEdge starts an edge that sends everything up, and archives its commands.
func startLinkEdge(t *testing.T, name string, cert *tls.Config, hub, settings string) linkSite {
	s := linkSite{devices: harness.Addr(t)}
	s.Sluice = harness.StartSluice(t, fmt.Sprintf(`
site: %s
ingress: {devices: {type: mqtt, listen: %q}}
egress:
  central: {type: link, address: %q, timeout: 4s, %s%s}
  archive: {type: log}
routes:
  - {name: up, match: "#", to: [{egress: central}]}
  - {name: down, from: [central], match: "#", to: [{egress: archive}]}
`, name, s.devices, hub, tlsKey(cert), settings))
	return s
}

func series(prefix string, n int) (payloads []string) {
	for i := range n {
		payloads = append(payloads, fmt.Sprint(prefix, i))
	}
	return payloads
}

// wantArchive waits until the site's log has as many messages as want, and compares them.
func (s linkSite) wantArchive(t *testing.T, want ...string) {
	t.Helper()
	var got []string
	harness.Eventually(t, fmt.Sprintf("%d messages in the archive", len(want)), func() bool {
		got = strings.Fields(s.Run("tail", "--from", "start", "--format", "payload"))
		return len(got) >= len(want)
	})
	if !slices.Equal(got, want) {
		t.Fatalf("the archive has\n%q, want\n%q", got, want)
	}
}

// A commandListener is a device that subscribes to commands.
type commandListener struct {
	mu       sync.Mutex
	payloads []string
}

func listenForCommands(t *testing.T, addr, filter string) *commandListener {
	t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	t.Cleanup(cancel)
	client, err := load.Connect(ctx, addr, "listener", false)
	if err == nil {
		err = client.Subscribe(filter)
	}
	if err != nil {
		t.Fatal(err)
	}
	l := new(commandListener)
	go func() {
		_ = client.Receive(func(m *message.Message) { // it ends with the test
			l.mu.Lock()
			defer l.mu.Unlock()
			l.payloads = append(l.payloads, string(m.Payload))
		})
	}()
	return l
}

func (l *commandListener) want(t *testing.T, want ...string) {
	t.Helper()
	var got []string
	harness.Eventually(t, fmt.Sprintf("%d commands", len(want)), func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		got = slices.Clone(l.payloads)
		return len(got) >= len(want)
	})
	if !slices.Equal(got, want) {
		t.Fatalf("the device got\n%q, want\n%q", got, want)
	}
}

func TestLinkOutlivesAReplacedDiskAndAnOldSnapshot(t *testing.T) {
	t.Parallel()
	ca := tlstest.New(t)
	hub := startLinkHub(t, ca.Issue("hub"), "")
	line := harness.StartLinkProxy(t, hub.link)
	edge := startLinkEdge(t, "plant", ca.Issue("plant"), line.Addr, "")
	var want []string
	send := func(prefix string) {
		harness.Publish(t, edge.devices, "t", series(prefix, 10)...)
		want = append(want, series(prefix, 10)...)
	}
	restore := func(from string) {
		edge.Stop()
		if err := os.RemoveAll(edge.Data); err != nil {
			t.Fatal(err)
		}
		if err := os.CopyFS(edge.Data, os.DirFS(from)); err != nil {
			t.Fatal(err)
		}
	}

	t.Log("a silent line is noticed, and the snapshot is taken with messages still to send")
	send("a")
	hub.wantArchive(t, want...)
	line.BlackHole()
	send("b")
	edge.WaitStatus("egress.central.connected", false)
	edge.Kill()
	snapshot := filepath.Join(t.TempDir(), "snapshot")
	if err := os.CopyFS(snapshot, os.DirFS(edge.Data)); err != nil {
		t.Fatal(err)
	}
	line.Resume()
	edge.Start()
	send("c")
	hub.wantArchive(t, want...)

	t.Log("a blank disk")
	restore(t.TempDir())
	edge.Start()
	send("d")
	hub.wantArchive(t, want...)

	t.Log("the old snapshot, which takes new messages while offline")
	restore(snapshot)
	line.Cut()
	edge.Start()
	send("e")
	hub.Restart()
	line.Resume()
	hub.wantArchive(t, want...)
}

func TestLinkFallsBackToTCPAndTheHubListsItsSites(t *testing.T) {
	t.Parallel()
	ca := tlstest.New(t)
	hub := startLinkHub(t, ca.Issue("hub"), "")
	open := startLinkEdge(t, "open", ca.Issue("open"), hub.link, "")
	walled := startLinkEdge(t, "walled", ca.Issue("walled"), harness.StartProxy(t, hub.link).Addr, "")
	harness.Publish(t, walled.devices, "t", "up")
	harness.Publish(t, hub.devices, "cmd/walled/x", "down")
	hub.wantArchive(t, "up")
	walled.wantArchive(t, "down")
	hub.WaitStatus("ingress.sites.sites.walled.transport", "tcp")
	hub.WaitStatus("ingress.sites.sites.open.connected", true)

	first := gjson.Parse(hub.Run("tail", "--from", "start", "--format", "json"))
	if first.Get("site").Str != "walled" || first.Get("id").Str == "" {
		t.Errorf("the origin was not kept: %s", first.Raw)
	}
	open.Stop()
	hub.WaitStatus("ingress.sites.sites.open.connected", false)
	hub.Restart()
	hub.WaitStatus("ingress.sites.sites.walled.connected", true)
	table := strings.Join(strings.Fields(hub.Run("status")), " ")
	if !strings.Contains(table, "open offline") || !strings.Contains(table, "walled on tcp") || strings.Contains(table, "never") {
		t.Errorf("status says: %s", table)
	}
}

func TestLinkFaultsAreExplainedAtBothEnds(t *testing.T) {
	t.Parallel()
	ca := tlstest.New(t)
	stranger := tlstest.New(t).Issue("stranger")
	stranger.CA = ca.Cert
	hub := startLinkHub(t, ca.Issue("hub"), "")
	first := startLinkEdge(t, "twin", ca.Issue("twin"), hub.link, "")
	first.WaitStatus("egress.central.connected", true)
	for _, c := range []struct {
		site      string
		cert      *tls.Config
		edge, hub string
	}{
		{"stranger", stranger, "unknown CA", `edge \"stranger\" is from an unknown CA`},
		{"old", ca.IssueFor("old", nil, time.Now().Add(-time.Hour)), "has expired", `edge \"old\" has expired`},
		{"impostor", ca.Issue("honest"), "its certificate is for site", `calls itself \"impostor\"`},
		{"twin", ca.Issue("twin"), "two live edges", `two live edges are named \"twin\"`},
	} {
		edge := startLinkEdge(t, c.site, c.cert, hub.link, "")
		harness.Eventually(t, "status to say "+c.edge, func() bool {
			return strings.Contains(edge.Status("egress.central.cause").Str, c.edge)
		})
		edge.WaitLog(c.edge)
		hub.WaitLog(c.hub)
		edge.Kill()
	}
	harness.Publish(t, first.devices, "t", "still-linked")
	hub.wantArchive(t, "still-linked")
}

func TestCommandsWaitForTheirSiteAlone(t *testing.T) {
	t.Parallel()
	ca := tlstest.New(t)
	hub := startLinkHub(t, ca.Issue("hub"), ", queue: {max_messages: 5}")
	near := startLinkEdge(t, "near", ca.Issue("near"), hub.link, "")
	hub.Run("pub", "cmd/far/x", "stale", "--expire", "1s")
	expiry := time.After(time.Second)
	harness.Publish(t, hub.devices, "cmd/far/x", series("far", 6)...)
	harness.Publish(t, hub.devices, "cmd/near/x", "now")
	near.wantArchive(t, "now")

	t.Log("what is over the bound is a dead letter, and the rest outlives a crash")
	hub.WaitStatus("egress.sites.dead", 2)
	hub.Restart()
	hub.WaitStatus("ingress.sites.sites.far.commands", 5)
	<-expiry
	far := startLinkEdge(t, "far", ca.Issue("far"), hub.link, "")
	far.wantArchive(t, series("far", 4)...)
	hub.WaitStatus("ingress.sites.sites.far.commands_expired", 1)
	hub.WaitStatus("ingress.sites.sites.far.commands", 0)
	hub.Run("dead", "retry", "sites", "--all")
	far.wantArchive(t, series("far", 6)...)

	t.Log("no command goes back up, though the edges' routes match them")
	harness.Publish(t, far.devices, "reply/x", "done")
	hub.wantArchive(t, "done")
	near.wantArchive(t, "now")
}

func TestAFullHubPushesBack(t *testing.T) {
	t.Parallel()
	ca, addr := tlstest.New(t), harness.Addr(t)
	config := func(core string) string {
		return fmt.Sprintf(`
site: hub
buffer: {max_size: 16MiB}
ingress: {sites: {type: link, listen: %q, %s}}
egress: {core: %s}
routes: [{name: up, match: "#", to: [{egress: core}]}]`, addr, tlsKey(ca.Issue("hub")), core)
	}
	hub := harness.StartSluice(t, config(fmt.Sprintf("{type: mqtt, address: %q}", harness.Addr(t))))
	edge := startLinkEdge(t, "plant", ca.Issue("plant"), addr, "")
	ledger, err := load.Fleet{Addr: edge.devices, Size: 32 << 10, Count: 1000}.Start(t.Context()).Wait(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	harness.Eventually(t, "the hub to hold the edge back for seconds, on a link that stays up", func() bool {
		site := hub.Status("ingress.sites.sites.plant")
		return hub.Status("buffer.full").Bool() && site.Get("backlog").Int() > 0 && site.Get("lag_seconds").Int() > 5
	})
	if failures := edge.Status("egress.central.failures").Int(); failures > 0 {
		t.Errorf("the link broke %d times", failures)
	}
	hub.Stop()
	hub.Configure(config("{type: log}"))
	hub.Start()
	edge.WaitStatus("egress.central.backlog", 0)
	hub.WaitStatus("egress.core.backlog", 0)
	if err := ledger.Check(strings.Fields(hub.Run("tail", "--from", "start", "--format", "payload"))).Err(); err != nil {
		t.Fatal(err)
	}
}
