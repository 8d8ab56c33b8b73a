package tests

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"sluice/internal/load"
	"sluice/tests/harness"
	"sluice/tls/tlstest"
)

// A network is edges with default settings, and hubs that deliver to one Kafka. The first level
// of a message's topic names its Kafka topic, and what is published under hook/ goes to a webhook.
type network struct {
	t      *testing.T
	kafka  *harness.Kafka
	ca     *tlstest.CA
	topic  string // exists, and takes the load
	hubs   []networkHub
	edges  []linkSite
	behind []linkSite // the sites that send to those, in a chain
	runs   []*load.Run

	mu       sync.Mutex
	hooked   []string
	hookTime atomic.Int64 // how long the webhook takes to answer
}

type networkHub struct {
	linkSite
	toKafka *harness.KafkaProxy
}

// newNetwork starts nothing.
func newNetwork(t *testing.T, kafka *harness.Kafka, hubs, edges int) *network {
	ca := tlstest.New(t)
	n := &network{t: t, kafka: kafka, ca: ca, topic: harness.Unique("t")}
	kafka.CreateTopic(t, n.topic, 3)
	hook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		time.Sleep(time.Duration(n.hookTime.Load()))
		n.mu.Lock()
		defer n.mu.Unlock()
		n.hooked = append(n.hooked, string(body))
	}))
	t.Cleanup(hook.Close)
	var addresses []string
	for i := range hubs {
		name, hub := fmt.Sprint("hub-", i), networkHub{linkSite{link: harness.Addr(t)}, kafka.Proxy(t)}
		hub.Sluice = harness.NewSluice(t, fmt.Sprintf(`
site: %s
ingress: {sites: {type: link, listen: %q, %s}}
egress:
  core: {type: kafka, brokers: [%q]}
  hook: {type: http, url: %q}
routes:
  - {name: up, match: "{kind}/#", when: 'kind != "hook"', to: [{egress: core, topic: "{kind}"}]}
  - {name: hook, match: "hook/#", to: [{egress: hook}]}
`, name, hub.link, tlsKey(ca.Issue(name)), hub.toKafka.Addr, hook.URL))
		n.hubs, addresses = append(n.hubs, hub), append(addresses, fmt.Sprintf("%q", hub.link))
	}
	for i := range edges {
		name, edge := harness.Unique(fmt.Sprint("plant-", i, "-")), linkSite{devices: harness.Addr(t)}
		edge.Sluice = harness.NewSluice(t, fmt.Sprintf(`
site: %s
ingress: {devices: {type: mqtt, listen: %q}}
egress: {central: {type: link, address: [%s], %s}}
routes:
  - {name: up, match: "#", to: [{egress: central}]}
`, name, edge.devices, strings.Join(addresses, ", "), tlsKey(ca.Issue(name))))
		n.edges = append(n.edges, edge)
	}
	return n
}

func (n *network) start() *network {
	for _, hub := range n.hubs {
		hub.Start()
	}
	for _, edge := range n.edges {
		edge.Start()
	}
	return n
}

// load has each edge's devices publish under a topic until expectExactlyOnce.
func (n *network) load(topic string) {
	for i, edge := range n.edges {
		fleet := load.Fleet{Addr: edge.devices, Name: fmt.Sprint("plant", i, "-"), Topic: topic, Devices: 2, Rate: 10, QoS2: true}
		n.runs = append(n.runs, fleet.Start(n.t.Context()))
	}
}

func (s linkSite) awaitGrowth(t *testing.T, path string, by int64) {
	t.Helper()
	before := s.Status(path).Int()
	harness.Eventually(t, path+" to grow", func() bool { return s.Status(path).Int() >= before+by })
}

// flowsBy waits until every edge uses a hub, and one of its egresses delivers.
func (n *network) flowsBy(hub int, egress string) {
	n.t.Helper()
	for _, edge := range n.edges {
		edge.WaitStatus("egress.central.details.hub", fmt.Sprint("hub-", hub))
	}
	n.hubs[hub].awaitGrowth(n.t, "egress."+egress+".delivered", 20)
}

// backUp keeps a hub from delivering, and waits until it has a backlog.
func (n *network) backUp(hub int) {
	n.t.Helper()
	n.hubs[hub].Run("pause", "core")
	n.hubs[hub].awaitGrowth(n.t, "egress.core.backlog", 30)
}

func (n *network) awaitEmpty() {
	n.t.Helper()
	for _, edge := range slices.Concat(n.behind, n.edges) {
		edge.WaitStatus("egress.central.backlog", 0)
	}
	for _, hub := range n.hubs {
		if !hub.Exited() {
			hub.WaitStatus("egress.[core.backlog,hook.backlog]", "[0,0]")
		}
	}
}

// audit ends the load, and returns a report for each edge on what has arrived anywhere.
func (n *network) audit() (reports []load.Report) {
	n.t.Helper()
	var ledgers []*load.Ledger
	for _, run := range n.runs {
		ledger, err := run.Stop(n.t.Context())
		if err != nil {
			n.t.Fatal(err)
		}
		ledgers = append(ledgers, ledger)
	}
	n.awaitEmpty()
	n.mu.Lock()
	defer n.mu.Unlock()
	arrived := append(n.read(n.topic), n.hooked...)
	for i, ledger := range ledgers {
		own := slices.DeleteFunc(slices.Clone(arrived), func(payload string) bool { return !strings.Contains(payload, fmt.Sprint("plant", i, "-")) })
		reports = append(reports, ledger.Check(own))
		n.t.Log(reports[i])
	}
	return reports
}

func (n *network) expectExactlyOnce() {
	n.t.Helper()
	for i, report := range n.audit() {
		if report.Err() != nil || report.Acked == 0 {
			n.t.Errorf("edge %d: %v", i, report)
		}
	}
}

func (n *network) read(topic string) []string {
	(&kafkaSite{t: n.t, kafka: n.kafka}).awaitNoOpenTransaction(topic)
	return kafkaValues(n.kafka.Read(n.t, topic))
}

func (h networkHub) destroy(t *testing.T) {
	h.Kill()
	if err := os.RemoveAll(h.Data); err != nil {
		t.Fatal(err)
	}
}

func TestAHubIsDestroyedAndAnotherReturnsWithABacklog(t *testing.T) {
	t.Parallel()
	n := newNetwork(t, harness.SharedKafka(t), 2, 2).start()
	n.load(n.topic)
	n.flowsBy(0, "core")
	n.backUp(0)
	n.hubs[0].Kill()
	n.flowsBy(1, "core")

	t.Log("the second hub is destroyed with a backlog, and the first returns with its own")
	n.backUp(1)
	n.hubs[1].destroy(t)
	n.hubs[0].Start()
	n.hubs[0].Run("resume", "core")
	n.flowsBy(0, "core")
	n.expectExactlyOnce()
}

func TestAFrozenHubIsFencedInTheMiddleOfATransaction(t *testing.T) {
	t.Parallel()
	n := newNetwork(t, harness.SharedKafka(t), 2, 1)
	config, err := os.ReadFile(n.hubs[0].File)
	if err == nil { // Only a fence can then end the transaction in time.
		err = os.WriteFile(n.hubs[0].File, []byte(strings.Replace(string(config), "type: kafka,", "type: kafka, transaction_timeout: 15m,", 1)), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	n.start().load(n.topic)
	n.flowsBy(0, "core")
	var struck atomic.Bool
	thawed := make(chan struct{})
	n.hubs[0].toKafka.Intercept(func(key kmsg.Key, forward func()) bool {
		if key == kmsg.EndTxn && struck.CompareAndSwap(false, true) {
			n.hubs[0].Signal(syscall.SIGSTOP)
			<-thawed
		}
		forward()
		return true
	})
	n.flowsBy(1, "core")
	n.hubs[1].WaitLog("fencing a hub")
	close(thawed)
	n.hubs[0].Signal(syscall.SIGCONT)
	n.flowsBy(0, "core")
	n.expectExactlyOnce()
}

func TestHubsThatStopInTurnRepeatNothingAtAWebhook(t *testing.T) {
	t.Parallel()
	n := newNetwork(t, harness.SharedKafka(t), 2, 2).start()
	n.load("hook")
	n.flowsBy(0, "hook")
	n.hubs[0].Stop()
	n.flowsBy(1, "hook")
	n.hubs[0].Start()
	n.flowsBy(0, "hook")
	harness.Eventually(t, "the standby to know where the sites are", func() bool {
		return n.hubs[1].Status("ingress.sites.sites.@values.#.elsewhere").Raw == `["hub-0","hub-0"]`
	})
	n.hubs[1].Stop()
	n.hubs[1].Start()
	if status := n.hubs[1].Run("status"); strings.Contains(status, "offline") {
		t.Errorf("the standby says:\n%s", status)
	}
	n.expectExactlyOnce()

	n.edges[0].Stop()
	harness.Eventually(t, "the hub in use to miss a site", func() bool {
		return strings.Contains(n.hubs[0].Status("@this").Raw, "is offline")
	})
}

func TestAHubThatStopsWithABacklogHandsItBack(t *testing.T) {
	t.Parallel()
	n := newNetwork(t, harness.SharedKafka(t), 2, 1).start()
	n.hookTime.Store(int64(100 * time.Millisecond))
	edge, want := n.edges[0], series("m", 150)
	edge.WaitStatus("egress.central.details.hub", "hub-0")
	harness.Publish(t, edge.devices, "hook/pump", want...)
	n.hubs[0].WaitStatus("ingress.sites.accepted", len(want))
	n.hubs[0].Stop()
	harness.Eventually(t, "the next hub to deliver", func() bool {
		return n.hubs[1].Status("egress.hook.delivered").Int() > 0 || edge.Status("egress.central.backlog").Int() == 0
	})
	n.hubs[0].Start()
	n.hubs[1].Run("pause", "hook")
	n.hubs[1].Stop()
	n.hookTime.Store(0)
	n.hubs[1].Start()
	n.hubs[1].Run("resume", "hook")
	n.awaitEmpty()
	n.mu.Lock()
	defer n.mu.Unlock()
	if !slices.Equal(n.hooked, want) {
		t.Errorf("the webhook got %q", n.hooked)
	}
}

func TestAnEdgeLeavesAHubThatCannotReachKafka(t *testing.T) {
	t.Parallel()
	n := newNetwork(t, harness.SharedKafka(t), 2, 1).start()
	n.load(n.topic)
	n.flowsBy(0, "core")
	n.hubs[0].Run("pause", "core") // so that the cut leaves no transaction open
	n.hubs[0].toKafka.Cut()
	n.hubs[0].Run("resume", "core")
	n.flowsBy(1, "core")
	n.hubs[0].toKafka.Resume()
	n.flowsBy(0, "core")
	n.expectExactlyOnce()
}

func TestWhatAHubSetsAsideOutlivesItAndHoldsUpNoEdge(t *testing.T) {
	t.Parallel()
	n := newNetwork(t, harness.SharedKafka(t), 2, 2).start()
	late, small := harness.Unique("late"), harness.Unique("small")
	n.kafka.CreateTopic(t, small, 1, "max.message.bytes=1000")
	edge, large := n.edges[0], strings.Repeat("x", 2000)
	harness.Publish(t, edge.devices, late+"/pump", series("m", 30)...)
	harness.Publish(t, edge.devices, small+"/pump", "before", large, "after")
	harness.Publish(t, n.edges[1].devices, small+"/fan", "other")
	edge.WaitStatus("egress.central.[backlog,kept]", "[0,31]")
	n.edges[1].WaitStatus("egress.central.[backlog,delivered]", "[0,1]")
	n.hubs[0].WaitStatus("egress.core.[backlog,dead]", "[30,1]")

	t.Log("the next hub gets them from the edge, and both then have them")
	edge.Restart()
	n.hubs[0].Stop()
	harness.Publish(t, edge.devices, late+"/pump", "last")
	n.hubs[1].WaitStatus("egress.core.[backlog,dead]", "[31,1]")
	n.hubs[1].destroy(t)
	n.hubs[1].Start()
	n.hubs[1].WaitStatus("egress.core.[backlog,dead]", "[31,1]")
	n.hubs[0].Start()
	n.kafka.CreateTopic(t, late, 1)
	edge.WaitStatus("egress.central.kept", 1)
	for _, hub := range n.hubs {
		hub.WaitStatus("egress.core.backlog", 0)
	}
	if got, want := n.read(late), append(series("m", 30), "last"); !slices.Equal(got, want) {
		t.Errorf("the late topic has %q", got)
	}

	t.Log("a dead letter that is retried at both hubs arrives once")
	_, err := n.kafka.Admin.AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: "max.message.bytes", Value: new("100000")}}, small)
	if err != nil {
		t.Fatal(err)
	}
	for _, hub := range n.hubs {
		harness.Eventually(t, "the retry to succeed", func() bool {
			_, _, _ = hub.Try("dead", "retry", "core", "--all")
			return hub.Status("egress.core.[backlog,dead]").Raw == "[0,0]"
		})
	}
	edge.WaitStatus("egress.central.kept", "")
	if got := slices.Sorted(slices.Values(n.read(small))); !slices.Equal(got, []string{"after", "before", "other", large}) {
		t.Errorf("the small topic has %.20q", got)
	}
}

func TestARollingUpgradeFromTheReleaseLosesNothing(t *testing.T) {
	if testing.Short() {
		t.Skip("it builds the released version")
	}
	t.Parallel()
	for _, order := range []string{"hubs first", "edges first"} {
		t.Run(order, func(t *testing.T) {
			t.Parallel()
			n := newNetwork(t, harness.SharedKafka(t), 2, 2)
			hubs, edges := []*harness.Sluice{n.hubs[0].Sluice, n.hubs[1].Sluice}, []*harness.Sluice{n.edges[0].Sluice, n.edges[1].Sluice}
			sites := slices.Concat(hubs, edges)
			if order == "edges first" {
				sites = slices.Concat(edges, hubs)
			}
			for _, site := range sites {
				site.Program = harness.Released(t)
			}
			n.start().load(n.topic)
			for _, site := range sites {
				n.flowsBy(0, "core")
				site.Stop()
				if site == hubs[0] {
					n.flowsBy(1, "core")
				}
				site.Program = harness.Binary(t)
				site.Start()
			}
			n.flowsBy(0, "core")
			n.edges[0].WaitStatus("egress.central.details.protocol", 2)
			for i, report := range n.audit() {
				if report.Lost+report.Foreign > 0 || report.Acked == 0 {
					t.Errorf("edge %d: %v", i, report)
				}
			}
		})
	}
}

// The first hub is frozen throughout, so the sites move many times before it wakes.
func TestTenEdgesArriveOnceThroughThreeHubsAndThreeBrokers(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes more than a minute")
	}
	t.Parallel()
	n := newNetwork(t, harness.StartKafka(t, 3), 3, 10).start()
	n.load(n.topic)
	n.flowsBy(0, "core")
	n.hubs[0].Signal(syscall.SIGSTOP)
	frozen := time.Now()
	n.flowsBy(1, "core")
	t.Logf("all were delivering again %v after their hub froze", time.Since(frozen).Round(time.Second/10))

	t.Log("a hub is killed with a backlog, and returns")
	n.backUp(1)
	n.hubs[1].Kill()
	n.flowsBy(2, "core")
	n.hubs[1].Start()
	n.hubs[1].Run("resume", "core")

	t.Log("a hub is destroyed under load")
	n.hubs[2].destroy(t)
	n.flowsBy(1, "core")
	n.hubs[2].Start()

	t.Log("both are restarted cleanly, in turn")
	for _, turn := range [][2]int{{1, 2}, {2, 1}} {
		n.hubs[turn[0]].Stop()
		n.flowsBy(turn[1], "core")
		n.hubs[turn[0]].Start()
	}

	t.Log("a broker is killed, and the first hub wakes")
	n.kafka.Nodes[0].Kill()
	harness.Eventually(t, "a minute to pass", func() bool { return time.Since(frozen) > time.Minute })
	n.hubs[0].Signal(syscall.SIGCONT)
	n.hubs[2].Stop()
	n.hubs[1].Stop()
	n.flowsBy(0, "core")
	n.expectExactlyOnce()
}

func TestAChainArrivesOnceWhenItsLastHopChangesHub(t *testing.T) {
	t.Parallel()
	n := newNetwork(t, harness.SharedKafka(t), 2, 0)
	region, plant := linkSite{link: harness.Addr(t)}, linkSite{devices: harness.Addr(t)}
	name := harness.Unique("region-")
	region.Sluice = harness.NewSluice(t, fmt.Sprintf(`
site: %s
ingress: {sites: {type: link, listen: %q, %[3]s}}
egress: {central: {type: link, address: [%[4]q, %q], %[3]s}}
routes: [{name: up, match: "#", to: [{egress: central}]}]
`, name, region.link, tlsKey(n.ca.Issue(name)), n.hubs[0].link, n.hubs[1].link))
	plant.Sluice = harness.StartSluice(t, fmt.Sprintf(`
site: plant
ingress: {devices: {type: mqtt, listen: %q}}
egress: {central: {type: link, address: %q, %s}}
routes: [{name: up, match: "#", to: [{egress: central}]}]
`, plant.devices, region.link, tlsKey(n.ca.Issue("plant"))))
	region.devices = plant.devices
	n.edges, n.behind = []linkSite{region}, []linkSite{plant}
	n.start().load(n.topic)
	n.flowsBy(0, "core")
	n.backUp(0)
	n.hubs[0].Kill()
	n.flowsBy(1, "core")
	n.hubs[0].Start()
	n.hubs[0].Run("resume", "core")
	n.hubs[1].destroy(t)
	n.flowsBy(0, "core")
	n.expectExactlyOnce()
}

func TestAChainArrivesOnceWhenItsEdgeChangesRegion(t *testing.T) {
	t.Parallel()
	n := newNetwork(t, harness.SharedKafka(t), 2, 0).start()
	var regions []linkSite
	for _, hub := range n.hubs {
		name, region := harness.Unique("region-"), linkSite{link: harness.Addr(t)}
		region.Sluice = harness.StartSluice(t, fmt.Sprintf(`
site: %s
ingress: {sites: {type: link, listen: %q, %[3]s}}
egress: {central: {type: link, address: %[4]q, %[3]s}}
routes: [{name: up, match: "#", to: [{egress: central}]}]
`, name, region.link, tlsKey(n.ca.Issue(name)), hub.link))
		regions = append(regions, region)
	}
	name, plant := harness.Unique("plant-"), linkSite{devices: harness.Addr(t)}
	plant.Sluice = harness.StartSluice(t, fmt.Sprintf(`
site: %s
ingress: {devices: {type: mqtt, listen: %q}}
egress: {central: {type: link, address: [%q, %q], %s}}
routes: [{name: up, match: "#", to: [{egress: central}]}]
`, name, plant.devices, regions[0].link, regions[1].link, tlsKey(n.ca.Issue(name))))
	n.edges = []linkSite{plant}
	n.load(n.topic)
	n.hubs[0].awaitGrowth(t, "egress.core.delivered", 20)
	n.backUp(0)
	regions[0].Kill()
	n.hubs[1].awaitGrowth(t, "egress.core.delivered", 20)
	n.hubs[0].Run("resume", "core")
	n.expectExactlyOnce()
}
