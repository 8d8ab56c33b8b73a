package console_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"sluice/internal/load"
	"sluice/internal/message"
	"sluice/tests/harness"
	"sluice/tls/tlstest"
)

// startSite starts a plant with no hub. The rest of its config follows its two listeners.
func startSite(t *testing.T, rest string) *plant {
	t.Helper()
	p := &plant{t: t, devices: harness.Addr(t), web: harness.Addr(t)}
	p.config = fmt.Sprintf("ingress:\n  devices: {type: mqtt, listen: %q}\n  web: {type: http, listen: %q}\n%s", p.devices, p.web, rest)
	p.Sluice = harness.StartSluice(t, p.config)
	return p
}

// agree waits for a headline, and fails unless the API has the same, and `sluice status` says so too.
func (p *plant) agree(b *tab, tone, headline, printed string) {
	p.t.Helper()
	harness.Eventually(p.t, "the API to say "+headline, func() bool {
		return b.sees(".verdict."+tone+" h1", "^("+headline+")$") == p.Status("verdict.headline").Str
	})
	if said, _, _ := strings.Cut(p.Run("status"), "\n"); !strings.HasPrefix(said, printed) {
		p.t.Errorf("sluice status says %q", said)
	}
}

func (p *plant) subscribe(filter string) {
	p.t.Helper()
	client := p.connect("listener")
	if err := client.Subscribe(filter); err != nil {
		p.t.Fatal(err)
	}
	go func() { _ = client.Receive(func(*message.Message) {}) }()
}

const archived = `
egress: {archive: {type: log}}
routes: [{name: telemetry, match: "telemetry/#", to: [{egress: archive}]}]`

// The rows share a browser, and so go in turn. The slow sender's rests between them.
func TestTheVerdictNeverMisleads(t *testing.T) {
	t.Parallel()
	slow := startSite(t, archived)
	b := open(t, slow.ConsoleLink())
	slow.publish("telemetry/a", "1")
	for _, row := range []func(*testing.T, *tab){allIsDiscarded, aWebhookRefusesAll, aLaneIsFull, commandsWait, subscribersAreInTheFlow, aLargeConfigFits} {
		row(t, b)
	}

	b.navigate(slow.ConsoleLink())
	b.sees(`[aria-label="Ingress"] [data-key="web"]`, " 0/s") // the rates have forgotten the last message
	slow.publish("telemetry/a", "2")
	b.sees(`[aria-label="Ingress"] [data-key="web"]`, " 0.1/s")
	b.recordHeadlines()
	b.sees(`[aria-label="Ingress"] [data-key="web"]`, " 0/s")
	b.click("Pause archive")
	slow.WaitStatus("egress.archive.paused", true) // a click does not wait for its request
	for range 4 {
		slow.publish("telemetry/a", "3")
	}
	b.sees(egress, "Paused 4 waiting")
	slow.WaitStatus("egress.archive.behind", true)
	b.click("Resume archive")
	b.sees(egress, "Connected 0 waiting")
	if got := b.headlines(); !slices.Equal(got, []string{"Data is flowing", "Egress archive is paused", "Data is flowing"}) {
		t.Errorf("the verdict was %q", got)
	}
}

func allIsDiscarded(t *testing.T, b *tab) {
	p := startSite(t, archived)
	defer p.Stop()
	p.subscribe("commands/#")
	p.publish("telemtry/a", "1")
	b.navigate(p.ConsoleLink())
	p.agree(b, "warning", "All that comes in is discarded, .*", "DISCARDING: all that comes in is discarded")
	p.publish("telemetry/a", "1")
	p.agree(b, "good", "Data is flowing", "Flowing: ")
}

func aWebhookRefusesAll(t *testing.T, b *tab) {
	hook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadRequest) }))
	defer hook.Close()
	p := startSite(t, fmt.Sprintf("egress: {hook: {type: http, url: %q}}\nroutes: [{name: all, match: '#', to: [{egress: hook}]}]", hook.URL))
	defer p.Stop()
	for range 3 {
		p.publish("telemetry/a", "1")
	}
	b.navigate(p.ConsoleLink())
	p.agree(b, "fault", "Nothing is being delivered: egress hook has 3 dead letters.*", "NOT FLOWING: nothing is being delivered")
	b.sees(egress, "Refusing all 0 waiting 3 dead")
}

func aLaneIsFull(t *testing.T, b *tab) {
	p := startSite(t, fmt.Sprintf(`
buffer: {max_size: 2MiB}
egress: {archive: {type: log}, hook: {type: http, url: "http://%s/"}}
routes: [{name: all, match: '#', to: [{egress: archive}, {egress: hook}]}]`, harness.Addr(t)))
	defer p.Kill()
	p.work(load.Fleet{Name: "pump", Devices: 2, InFlight: 16, Size: 4096})
	b.navigate(p.ConsoleLink())
	p.agree(b, "fault", "Lane normal is full, so its publishers wait for egress hook", "NOT FLOWING: lane normal is full")
	b.sees(verdict, "Cause .*refused")
	b.lacks("main", "bulk")
}

func commandsWait(t *testing.T, b *tab) {
	certificate := tlstest.New(t).IssueFor("central", []string{"127.0.0.1"}, time.Now().AddDate(1, 0, 0))
	p := startSite(t, fmt.Sprintf(`  sites: {type: link, listen: %q, tls: %s}
site: central
routes: [{name: commands, from: [web], match: "commands/{target}", to: [{egress: sites, site: "{target}", expire: 10m}]}]`, harness.Addr(t), files(certificate)))
	defer p.Stop()
	for range 50 {
		p.publish("commands/plant-9", "stop")
	}
	b.navigate(p.ConsoleLink())
	b.sees(egress, ` 0/s Connected 50 waiting, the first expires in \d+ min`)
	b.sees(".tiles", "Going out 0/s 0 so far Waiting on disk 50 50 commands for sites")
	b.sees("figure:first-child .legend", "^sites 50$")
	p.agree(b, "warning", "Messages are waiting on disk, and .*plant-9.*", "Waiting: ")
}

func subscribersAreInTheFlow(t *testing.T, b *tab) {
	p := startSite(t, "")
	defer p.Kill()
	p.subscribe("#")
	p.work(load.Fleet{Name: "pump", Devices: 1, Rate: 20})
	b.navigate(p.ConsoleLink())
	b.sees(".tiles", `Going out [1-9][\d.]*/s`)
	b.sees(egress, `Local subscribers [1-9][\d.]*/s 1 subscription`)
	b.sees("figure:last-child .legend", `To local subscribers [1-9]`)
	p.agree(b, "good", "Data is flowing", "Flowing: ")
	b.picture("subscribers")
}

func aLargeConfigFits(t *testing.T, b *tab) {
	var config strings.Builder
	for n := range 9 {
		fmt.Fprintf(&config, "  line-%d: {type: mqtt, listen: %q}\n", n, harness.Addr(t))
	}
	fmt.Fprintf(&config, "  upstream: {type: kafka, brokers: [%q], topics: [commands]}\negress:\n", harness.Addr(t))
	for n := range 6 {
		fmt.Fprintf(&config, "  store-%d: {type: log}\n", n)
	}
	config.WriteString("routes:\n")
	for n := range 40 {
		fmt.Fprintf(&config, "  - {name: route-%02d, from: [line-%d], match: area/%[1]d/#, to: [{egress: store-%[3]d}]}\n", n, n%9, n%6)
	}
	p := startSite(t, config.String())
	defer p.Kill()
	b.navigate(p.ConsoleLink())
	b.sees(ingressCard+":first-child", "^upstream .*Cannot read")
	b.sees("figure:first-child .legend", "store-0 .*store-1 .*store-2 .*store-3 .*store-4 .*store-5 ")
	b.picture("large")
	if foot := b.eval(`scrollTo(0, 0); document.querySelector('[data-key="store-5"]').getBoundingClientRect().bottom`).Num; foot > float64(desktop.height) {
		t.Errorf("the last egress ends at %v", foot)
	}
	b.click("Follow route route-29")
	b.sees(".flow .name", "^line-2 route-29 store-5$")
	b.picture("followed")
	b.click("Follow egress store-5")
	b.sees(`[aria-label="Routes"] .name`, "^route-05 route-11 route-17 route-23 route-29 route-35$")
	b.click("Show all")
	b.sees(".flow h3", `(?i)routes \(40\)`)
}

func TestWhatExpiresOnItsWayToKafkaStaysAFinding(t *testing.T) {
	t.Parallel()
	kafka, topic, nowhere := harness.SharedKafka(t), harness.Unique("console-"), harness.Addr(t)
	kafka.CreateTopic(t, topic, 1)
	p := startSite(t, fmt.Sprintf(`
egress: {core: {type: kafka, brokers: [%s]}}
routes:
  - {name: brief, match: "telemetry/#", to: [{egress: core, topic: %s, expire: 3s}]}
  - {name: lasting, match: "orders/#", to: [{egress: core, topic: %[2]s}]}`, nowhere, topic))
	if _, err := p.work(load.Fleet{Name: "pump", Devices: 1, Count: 198}).Wait(t.Context()); err != nil {
		t.Fatal(err)
	}
	expiry := time.Now().Add(3 * time.Second)
	b := open(t, p.ConsoleLink())
	b.sees(verdict, "^Egress core is not delivering .*198 messages on disk, given up after 3 s")
	b.lacks(verdict, "safe")
	harness.Eventually(t, "the messages to expire", func() bool { return time.Now().After(expiry) })

	p.Configure(strings.Replace(p.config, nowhere, kafka.Brokers(), 1))
	p.Run("reload")
	p.publish("orders/1", "kept")
	const expired = ".*198 messages expired before egress core could deliver them"
	p.agree(b, "warning", "Data is flowing, but"+expired, "Flowing: ")
	b.sees(".tiles", "Waiting on disk 0 198 lost earlier")
	b.picture("expired")
	if got := kafka.Await(t, topic, 1); len(got) != 1 {
		t.Errorf("Kafka has %d records", len(got))
	}
	if story := p.Run("why", "pump-0"); !strings.Contains(story, "198 expired while it waited at egress core") {
		t.Errorf("the story is:\n%s", story)
	}

	p.Stop()
	p.Start()
	b.navigate(p.ConsoleLink())
	p.agree(b, "warning", "Nothing is coming in, and"+expired, "Idle: ")
	b.click("Clear all losses")
	p.agree(b, "idle", "Ready, and nothing is coming in", "Idle: ")
	p.Restart()
	if listed := p.Run("losses", "list"); !strings.HasPrefix(listed, "Nothing") {
		t.Errorf("after a clearing and a crash, the losses are:\n%s", listed)
	}
}
