package tests

import (
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"sluice/tests/harness"
	"sluice/tls"
	"sluice/tls/tlstest"
)

// A managedFleet is hubs that share a Kafka, and the sites that have joined them.
type managedFleet struct {
	*network
	lines []*harness.Proxy // between the last site and each hub
	file  string           // the config that is applied
}

const fleetConfig = `
ingress:
  devices: {type: mqtt, listen: "${DEVICES}"}
%s
routes:
  - {name: up, match: "#", to: [{egress: central}]}
%s`

func siteName(i int) string { return fmt.Sprint("plant-", i) }

func startFleet(t *testing.T, sites int) *managedFleet {
	kafka, ca := harness.SharedKafka(t), tlstest.New(t)
	f := &managedFleet{network: &network{t: t, kafka: kafka, topic: harness.Unique("t")}, file: filepath.Join(t.TempDir(), "site.yaml")}
	kafka.CreateTopic(t, f.topic, 3)
	links := []string{harness.Addr(t), harness.Addr(t)}
	for i, link := range links {
		name := fmt.Sprint("hub-", i)
		hub := harness.StartSluice(t, fmt.Sprintf(`
site: %s
fleet: {ca_key: %q, addresses: [%q, %q], cert_lifetime: 90s}
ingress: {sites: {type: link, listen: %q, %s}}
egress:
  core: {type: kafka, brokers: [%q]}
  hook: {type: log}
routes: [{name: up, match: "{kind}/#", to: [{egress: core, topic: "{kind}"}]}]
`, name, filepath.Join(ca.Dir, "ca-key.pem"), links[0], links[1], link, tlsKey(ca.Issue(name)), kafka.Brokers()))
		f.hubs, f.lines = append(f.hubs, networkHub{linkSite: linkSite{Sluice: hub, link: link}}), append(f.lines, harness.StartProxy(t, link))
	}
	for i := range sites {
		site := linkSite{Sluice: harness.NewSluice(t, ""), devices: harness.Addr(t)}
		// Half of the tokens are made at the hub that does not redeem them.
		token := f.hubs[i%2].Run("fleet", "invite", siteName(i), "--var", "DEVICES="+site.devices, "--label", fmt.Sprint("half=", i%2))
		site.Join(token, func(own string) string {
			if i < sites-1 {
				return own
			}
			return strings.NewReplacer(links[0], f.lines[0].Addr, links[1], f.lines[1].Addr, "managed: true", "managed: true\n  revert_after: 3s",
				"type: link", "type: link\n    transport: tcp").Replace(own)
		})
		site.Start()
		f.edges = append(f.edges, site)
	}
	return f
}

func (f *managedFleet) write(ingress, routes string) string {
	saveText(f.t, f.file, fmt.Sprintf(fleetConfig, ingress, routes), 0o600)
	return f.file
}

// await waits until a hub gives this value for every site.
func (f *managedFleet) await(hub int, path string, want any) {
	f.t.Helper()
	for i := range f.edges {
		f.hubs[hub].WaitStatus("fleet.sites."+siteName(i)+"."+path, want)
	}
}

func TestAFleetIsRunFromItsHubsUnderLoad(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 10)
	first, second, last := f.hubs[0], f.hubs[1], f.edges[9]
	f.await(1, "state", "online")
	issued, err := (&tls.Config{Cert: f.edges[0].Path("plant-0.pem"), Key: f.edges[0].Path("plant-0-key.pem")}).Leaf()
	if err != nil {
		t.Fatal(err)
	}

	t.Log("a good config, from the hub that has none of the links")
	t.Log(second.Run("fleet", "apply", f.write("", ""), "--sites", "plant-*", "--soak", "200ms"))
	fleet := gjson.Parse(first.Run("fleet", "status", "--json"))
	good := fleet.Get("sites.plant-0.config").String()
	for i, site := range f.edges {
		if got := site.Status("managed.config").String(); got != good || good == "" {
			t.Fatalf("site %d runs config %q, and the hub says %q", i, got, good)
		}
	}
	f.load(f.topic)
	f.flowsBy(0, "core")

	t.Log("a site's fault shows at both hubs, and is mended through the far one")
	f.edges[3].Run("pause", "central")
	second.WaitStatus("fleet.sites.plant-3.findings.0.what", "egress central is paused")
	t.Log(second.Run("fleet", "status"))
	if shown := second.Run("status", "--site", "plant-3"); !strings.Contains(shown, "NOT FLOWING: egress central is paused") {
		t.Errorf("status --site printed:\n%s", shown)
	}
	if told := second.Run("why", "plant3--0", "--site", "plant-3", "--json"); gjson.Get(told, "connections.0.ingress").String() != "devices" {
		t.Errorf("why --site printed:\n%s", told)
	}
	second.Run("resume", "central", "--site", "plant-3")
	first.WaitStatus("fleet.sites.plant-3.findings.#", 0)

	t.Log("a config that cuts its site off")
	trap := harness.Addr(t)
	healed := cutWhileListening(t, trap, f.lines)
	_, stderr, code := first.Try("fleet", "apply", f.write(fmt.Sprintf("  trap: {type: stomp, listen: %q}", trap), ""), "--sites", "plant-9", "--soak", "1s")
	healed()
	t.Log(stderr)
	if code == 0 || !strings.Contains(stderr, "no hub answered for 3s") || last.Status("managed.config").String() != good {
		t.Errorf("exit %d, and the site runs %s: %s", code, last.Status("managed"), stderr)
	}

	t.Log("the hub that began a rollout is killed, and the other finishes it")
	last.Stop()
	last.Edit(func(own string) string { return strings.Replace(own, "revert_after: 3s", "", 1) })
	last.Start()
	f.await(0, "state", "online")
	file := f.write("", `  - {name: alarms, match: "alarms/#", lane: urgent, to: [{egress: central}]}`)
	applying := first.Background("fleet", "apply", file, "--sites", "*", "--waves", "1,50%", "--soak", "1s")
	second.WaitStatus(`fleet.rollout.[number,wave]`, "[3,2]")
	first.Kill()
	applying.Kill()
	second.WaitStatus("fleet.rollout.[state,running]", `["done",10]`)
	f.await(1, "rollout", 3)
	f.flowsBy(1, "core")
	first.Start()
	first.WaitStatus("fleet.rollout.state", "done")
	t.Log(first.Run("fleet", "history"))

	t.Log("a renewal")
	harness.Eventually(t, "a new certificate", func() bool {
		return second.Status("fleet.sites.plant-0.cert_expires").Time().After(issued.NotAfter)
	})

	t.Log("a revocation at the hub that may not have the link, and a return under the same name")
	gone := f.edges[5]
	first.Run("fleet", "revoke", "plant-5")
	harness.Eventually(t, "both hubs to refuse the site", func() bool {
		return strings.Count(gone.Status("egress.central.cause").String(), "has been revoked") == 2
	})
	second.WaitStatus("fleet.sites.plant-5.state", "revoked")
	gone.Run("join", second.Run("fleet", "invite", "plant-5"))
	gone.WaitStatus("egress.central.connected", true)
	f.expectExactlyOnce()

	for _, r := range f.kafka.Read(t, "sluice.fleet") {
		if slices.ContainsFunc([]string{"DEVICES", "routes:", "PRIVATE"}, func(text string) bool { return strings.Contains(string(r.Value), text) }) {
			t.Errorf("record %s can be read", r.Key)
		}
	}
	audit := func(site linkSite) string { return textOf(t, filepath.Join(site.Data, "audit.log")) }
	// The hub that has a site's link at the time records what the site reports.
	expectEvents(t, audit(first.linkSite)+audit(second.linkSite), "invite", "join", "rollout", "config failed", "call", "renew", "revoke")
	expectEvents(t, audit(f.edges[3]), "check", "config applied", "call")
	expectEvents(t, audit(f.edges[0]), "renew")
}

func expectEvents(t *testing.T, audit string, events ...string) {
	t.Helper()
	for _, event := range events {
		if !strings.Contains(audit, `"msg":"fleet `+event+`"`) {
			t.Errorf("the audit log lacks %q", "fleet "+event)
		}
	}
}

// cutWhileListening stands for a config that takes a site's line: the lines are down while an address is bound.
func cutWhileListening(t *testing.T, address string, lines []*harness.Proxy) (wait func()) {
	var watching sync.WaitGroup
	watching.Go(func() {
		for _, bound := range []bool{true, false} {
			for t.Context().Err() == nil && isBound(address) != bound {
				time.Sleep(20 * time.Millisecond)
			}
			for _, line := range lines {
				if bound {
					line.Cut()
				} else {
					line.Resume()
				}
			}
		}
	})
	return watching.Wait
}

func isBound(address string) bool {
	conn, err := net.Dial("tcp", address)
	if err == nil {
		conn.Close()
	}
	return err == nil
}
