package contract

import (
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"sluice/internal/load"
	"sluice/tests/harness"
	"sluice/tls"
	"sluice/tls/tlstest"
)

const wrongPassword = "wrong-password"

// A trial is one gateway that routes everything to one topic of a destination.
type trial struct {
	*testing.T
	destination
	topic     string // as the broker spells it
	mqtt, web string
	sluice    *harness.Sluice

	egresses, routes string // further lines of its config
}

func newTrial(t *testing.T, d destination, name string) *trial {
	return &trial{T: t, destination: d, topic: "contract." + name, mqtt: harness.Addr(t), web: harness.Addr(t)}
}

func (t *trial) created() *trial {
	if t.create != nil {
		t.create(t, t.topic)
	}
	return t
}

// config sends what is published under to/ to the topic that the rest of its name gives.
func (t *trial) config(settings string) string {
	return fmt.Sprintf(`
site: plant-7
ingress:
  devices: {type: mqtt, listen: %q}
  web: {type: http, listen: %q, max_message: 16MiB}
egress:
  core: {%s}
%[5]s
routes:
  - {name: fleet, match: "telemetry/{device}/#", to: [{egress: core, topic: %[4]s, key: "{device}"}]}
  - {name: single, match: "in/#", to: [{egress: core, topic: %[4]s}]}
  - {name: urgent, match: "in/#", when: 'headers.lane == "urgent"', lane: urgent, to: [{egress: core, topic: %[4]s}]}
  - {name: named, match: "to/{rest...}", to: [{egress: core, topic: "{rest}"}]}
%[6]s
`, t.mqtt, t.web, strings.ReplaceAll(settings, ".TOPIC", "."+t.topic), strings.ReplaceAll(t.topic, ".", "/"), t.egresses, t.routes)
}

func (t *trial) startSluice(settings string) { t.sluice = harness.StartSluice(t, t.config(settings)) }

func (t *trial) reconfigure(settings string) {
	t.sluice.Stop()
	t.sluice.Configure(t.config(settings))
	t.sluice.Start()
}

func (t *trial) must(err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// publish sends one message to the trial's topic. The headers are names and values in turn.
func (t *trial) publish(payload, query string, headers ...string) {
	t.Helper()
	t.post("in/one?"+query, payload, headers...)
}

func (t *trial) post(path, payload string, headers ...string) {
	t.Helper()
	req, err := http.NewRequestWithContext(t.patience(), http.MethodPost, "http://"+t.web+"/v1/publish/"+path, strings.NewReader(payload))
	t.must(err)
	req.Close = true
	for pair := range slices.Chunk(headers, 2) {
		req.Header.Add(pair[0], pair[1])
	}
	resp, err := http.DefaultClient.Do(req)
	t.must(err)
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusAccepted {
		t.Fatalf("publishing: %s", resp.Status)
	}
}

func (t *trial) startFleet() *load.Run {
	return load.Fleet{Addr: t.mqtt, Devices: 4, Rate: 15, Size: 64}.Start(t.Context())
}

func (t *trial) stop(fleet *load.Run) *load.Ledger {
	t.Helper()
	ledger, err := fleet.Stop(t.patience())
	t.must(err)
	return ledger
}

func (t *trial) awaitFlow() {
	t.Helper()
	harness.Eventually(t, "messages to flow", func() bool { return t.sluice.Status("egress.core.delivered").Int() >= 30 })
}

// awaitCause waits until status says why messages wait, in words that include these.
func (t *trial) awaitCause(words string) {
	t.Helper()
	harness.Eventually(t, "a cause with "+words, func() bool {
		cause := t.sluice.Status("egress.core.cause").String()
		return cause != "" && strings.Contains(cause, words)
	})
}

func (t *trial) expectWaiting(n int) {
	t.Helper()
	t.sluice.WaitStatus("egress.core.backlog", n)
	if status := t.sluice.Status("egress.core"); status.Get("dead").Int() != 0 {
		t.Errorf("nothing should be dead: %s", status)
	}
}

func (t *trial) drain() {
	t.Helper()
	t.sluice.WaitStatus("egress.core.backlog", 0)
}

func payloadsOf(arrivals []harness.Arrival) (payloads []string) {
	for _, a := range arrivals {
		payloads = append(payloads, a.Payload)
	}
	return payloads
}

// expect requires that the topic gets just these payloads, in this order.
func (t *trial) expect(want ...string) []harness.Arrival {
	t.Helper()
	t.drain()
	return t.expectIn(t.topic, want...)
}

func (t *trial) readAtLeast(topic string, n int) (got []harness.Arrival) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("%d messages in %s", n, topic), func() bool {
		got = t.read(t, topic)
		return len(got) >= n
	})
	return got
}

func (t *trial) expectIn(topic string, want ...string) []harness.Arrival {
	t.Helper()
	got := t.readAtLeast(topic, len(want))
	if !slices.Equal(payloadsOf(got), want) {
		t.Fatalf("%s has %.40q, not %.40q", topic, payloadsOf(got), want)
	}
	return got
}

// audit requires that all that was acknowledged arrives, in order for each device and
// under its key. A message may come again only if once is false, and then with the same id.
func (t *trial) audit(ledger *load.Ledger, once bool) {
	t.Helper()
	t.drain()
	var got []harness.Arrival
	var report load.Report
	// A reader stops at the first pause, which a busy machine can make. So a loss is
	// believed only when reading again finds no more. A receiver with no acks may still be taking them in.
	for same := 0; same < 3 && (got == nil || report.Lost > 0); same++ {
		before := len(got)
		if report.Lost > 0 {
			time.Sleep(time.Second)
		}
		if got = t.read(t, t.topic); len(got) > before {
			same = 0
		}
		report = ledger.Check(payloadsOf(got))
	}
	t.Log(report)
	if !once {
		report.Duplicated = 0
	}
	t.must(report.Err())
	ids := map[string]string{}
	for _, a := range got {
		id := a.Headers["sluice-id"]
		if earlier, seen := ids[a.Payload]; seen && earlier != id || !strings.Contains(a.Payload, `"`+a.Key+`"`) {
			t.Fatalf("%s came with the key %q and the id %s, after %q", a.Payload, a.Key, id, earlier)
		}
		ids[a.Payload] = id
	}
	t.expectWaiting(0)
}

// expectOthersToFlowPast requires that "first" and "second" wait for a topic while the trial's own flows.
func (t *trial) expectOthersToFlowPast(topic string) {
	t.Helper()
	t.post("to/"+topic, "first")
	t.publish("before", "")
	t.post("to/"+topic, "second")
	t.publish("after", "")
	t.expectIn(t.topic, "before", "after")
	harness.Eventually(t, "status to name the topic", func() bool { return strings.Contains(t.sluice.Status("egress.core").Raw, path.Base(topic)) })
	t.expectWaiting(2)
}

// expectParking requires that a missing topic waits, and arrives in order once it is created.
func (t *trial) expectParking() {
	t.Helper()
	t.expectOthersToFlowPast("contract/absent")
	t.create(t, "contract.absent")
	t.drain()
	t.expectIn("contract.absent", "first", "second")
}

// keeping makes a destination's read of a client that takes away what it reads.
func keeping(take func(harness.T, string) []harness.Arrival) func(harness.T, string) []harness.Arrival {
	had := map[string][]harness.Arrival{}
	return func(t harness.T, topic string) []harness.Arrival {
		had[topic] = append(had[topic], take(t, topic)...)
		return had[topic]
	}
}

// certificates are a broker's, and the `tls` keys of its clients.
type certificates struct {
	server                       *tls.Config
	trusting, doubting, identity string
}

func newCertificates(t *testing.T) certificates {
	ca := tlstest.New(t)
	client := ca.Issue(harness.User)
	return certificates{
		server:   ca.Issue("broker"),
		trusting: fmt.Sprintf("tls: {ca: %q}", ca.Cert),
		doubting: fmt.Sprintf("tls: {ca: %q}", tlstest.New(t).Cert),
		identity: fmt.Sprintf("tls: {ca: %q, cert: %q, key: %q}", ca.Cert, client.Cert, client.Key),
	}
}
