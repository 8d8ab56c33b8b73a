package tests

import (
	"archive/zip"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"sluice/buffer"
	"sluice/internal/config"
	"sluice/internal/message"
	"sluice/internal/wire/mqtt"
	"sluice/tests/harness"
	"sluice/tls/tlstest"
)

// Each file in fixtures is a zip of what an earlier version wrote, and is never changed:
//
//	hub/      a data folder with every kind of content
//	plant/    its edge's, from before the hub confirmed the backlog in it
//	log.json  the hub's embedded log as that version printed it, which has every message
const (
	fixtures   = "testdata/data-folders"
	fixtureKey = "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f"
)

var newFixture = flag.String("new-fixture", "", "first write this version's data folders, under this name")

func TestDataFoldersOfEarlierVersionsOpenWhole(t *testing.T) {
	t.Parallel()
	if *newFixture != "" {
		writeFixture(t, filepath.Join(fixtures, *newFixture+"-plain.zip"))
		writeFixture(t, filepath.Join(fixtures, *newFixture+"-encrypted.zip"))
	}
	for _, file := range fixturesIn(t, fixtures) {
		t.Run(filepath.Base(file), func(t *testing.T) { openFixture(t, file) })
	}
}

func fixturesIn(t *testing.T, dir string) []string {
	files, _ := filepath.Glob(filepath.Join(dir, "*.zip")) // the pattern is sound
	if len(files) == 0 {
		t.Fatalf("%s is empty", dir)
	}
	return files
}

func writeZip(t *testing.T, file, dir string) {
	out, err := os.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		t.Fatalf("%v; a fixture must stay as it is, so choose another name", err)
	}
	archive := zip.NewWriter(out)
	if err := errors.Join(archive.AddFS(os.DirFS(dir)), archive.Close(), out.Close()); err != nil {
		t.Fatal(err)
	}
}

func readZip(t *testing.T, file, dir string) {
	archive, err := zip.OpenReader(file)
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(os.CopyFS(dir, archive), archive.Close()); err != nil {
		t.Fatal(err)
	}
}

// A fixture is the two gateways whose data folders one file holds.
type fixture struct {
	t          *testing.T
	hub, plant mqttSite
	web        *webSite
	line       *harness.Proxy
	encryption *buffer.Encryption
}

// fixtureSettings are how the hub that writes differs from the hub that reads.
type fixtureSettings struct{ backlog, parked, deadTopic string }

func configureFixture(t *testing.T, file string, s fixtureSettings) *fixture {
	f := &fixture{t: t, hub: mqttSite{t: t, addr: harness.Addr(t)}, plant: mqttSite{t: t, addr: harness.Addr(t)}}
	ca, link, web, disk := tlstest.New(t), harness.Addr(t), harness.Addr(t), "max_size: 1MB"
	if strings.HasSuffix(file, "-encrypted.zip") {
		f.encryption = &buffer.Encryption{Key: config.Secret(fixtureKey)}
		disk += fmt.Sprintf(", encryption: {key: %q}", fixtureKey)
	}
	f.hub.Sluice = harness.NewSluice(t, fmt.Sprintf(`
site: hub
buffer: {%s}
ingress:
  devices: {type: mqtt, listen: %q}
  web: {type: http, listen: %q}
  sites: {type: link, listen: %q, %s}
egress:
  archive: {type: log, max_size: 1MB}
  results: {type: log, max_size: 1MB}
  backlog: %s
  parked: %s
routes:
  - {name: all, match: "#", lane: bulk, to: [{egress: archive}]}
  - {name: urgent, match: "urgent/#", lane: urgent, to: [{egress: backlog}]}
  - {name: normal, match: "normal/#", to: [{egress: backlog}]}
  - {name: bulk, match: "bulk/#", lane: bulk, to: [{egress: backlog}]}
  - {name: parked, match: "parked/#", to: [{egress: parked}]}
  - {name: dead, match: "dead/#", to: [{egress: results, topic: %q}]}
  - {name: delayed, match: "delayed/#", rules: [{delay: {for: 30d}}], to: [{egress: results}]}
  - {name: sums, match: meter, rules: [{aggregate: {window: 30d, fields: [payload]}}], to: [{egress: results}]}
  - {name: commands, match: "command/#", to: [{egress: sites, site: plant}]}
`, disk, f.hub.addr, web, link, tlsKey(ca.Issue("hub")), s.backlog, s.parked, s.deadTopic))
	f.web, f.line = &webSite{Sluice: f.hub.Sluice, t: t, web: web}, harness.StartProxy(t, link)
	f.plant.Sluice = harness.NewSluice(t, fmt.Sprintf(`
site: plant
buffer: {%s}
ingress: {devices: {type: mqtt, listen: %q}}
egress:
  central: {type: link, address: %q, transport: tcp, %s}
  commands: {type: log, max_size: 1MB}
routes:
  - {name: up, from: [devices], match: "#", to: [{egress: central}]}
  - {name: down, from: [central], match: "#", to: [{egress: commands}]}
`, disk, f.plant.addr, f.line.Addr, tlsKey(ca.Issue("plant"))))
	return f
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

// post publishes a message that has every field. Its topic is its idempotency key.
func (f *fixture) post(topic, query string) {
	f.t.Helper()
	header := http.Header{
		"Content-Type": {"application/json"}, "Reply-To": {"replies/1"}, "Correlation-Id": {"c-1"},
		"Header-Unit": {"°C"}, "Idempotency-Key": {topic},
	}
	if code := f.web.post("/v1/publish/"+topic+"?key=k&"+query, fixturePayload(topic), header); code != http.StatusAccepted {
		f.t.Fatalf("publishing to %s: %d", topic, code)
	}
}

func fixturePayload(topic string) string { return fmt.Sprintf(`{"of":%q,"text":"größe"}`, topic) }

// beginExchange sends a QoS 2 message as far as its PUBREC.
func beginExchange() []mqttStep {
	p := mqtt.Publish{ID: 7, Message: message.Message{Topic: "once", QoS: 2, Payload: []byte("once")}}
	return []mqttStep{{p.Append(nil, mqtt.V311), mqtt.PUBREC, 1}}
}

// So long a stop is put down to a wrong clock, and ages nothing. That keeps a fixture's delays,
// windows and idempotency keys as they are, whatever the date.
var longAgo = time.Date(1990, 1, 1, 0, 0, 0, 0, time.UTC)

// stoppedAt makes a stopped gateway believe that it last ran at this time.
func stoppedAt(t *testing.T, data string, encryption *buffer.Encryption, at time.Time) {
	b, err := buffer.Open(buffer.Options{
		Dir: filepath.Join(data, "buffer"), Config: buffer.Config{MaxSize: buffer.MinSize, Encryption: encryption},
		Wall: func() time.Time { return at },
	})
	if err == nil {
		err = b.Close()
	}
	if err != nil {
		t.Fatal(err)
	}
}

func writeFixture(t *testing.T, file string) {
	webhook := harness.StartProxy(t, harness.Addr(t))
	webhook.Cut()
	f, dir := configureFixture(t, file, fixtureSettings{
		backlog:   fmt.Sprintf(`{type: http, url: "http://%s/"}`, webhook.Addr),
		parked:    fmt.Sprintf("{type: kafka, brokers: [%s]}", harness.SharedKafka(t).Brokers()),
		deadTopic: "{payload.missing}",
	}), t.TempDir()

	f.line.Cut()
	f.plant.Start()
	harness.Publish(t, f.plant.addr, "up", "up-1", "up-2")
	f.plant.Stop()
	f.must(os.CopyFS(filepath.Join(dir, "plant"), os.DirFS(f.plant.Data)))
	f.line.Resume()
	f.hub.Start()
	f.plant.Start()
	f.plant.WaitStatus("egress.central.backlog", 0)
	f.plant.Stop()

	f.hub.mosquitto("sub", "-V 5 -c -i keeper -q 1 -t queued/# -E")
	for _, kind := range []string{"urgent", "normal", "bulk", "parked", "dead", "delayed", "command", "queued"} {
		f.post(kind+"/1", "")
		f.post(kind+"/2", "")
	}
	f.post("retained/1", "retain=true")
	harness.Publish(t, f.hub.addr, "meter", "1", "2")
	f.hub.converse(beginExchange())
	for path, want := range map[string]int{
		"egress.backlog.lanes.urgent": 2, "egress.backlog.lanes.normal": 2, "egress.backlog.lanes.bulk": 2,
		"egress.parked.parked.#": 2, "egress.results.dead": 2, "routes.delayed.held": 2,
		"routes.sums.held": 1, "routes.sums.backlog": 0, "ingress.sites.sites.plant.commands": 2, "subscribers.queued": 2,
		"egress.archive.backlog": 0,
	} {
		harness.Eventually(t, fmt.Sprint(path, " to be ", want), func() bool { return f.hub.Status(path).Int() == int64(want) })
	}
	f.hub.Stop()
	stoppedAt(t, f.hub.Data, f.encryption, longAgo)

	f.must(os.CopyFS(filepath.Join(dir, "hub"), os.DirFS(f.hub.Data)))
	f.must(os.WriteFile(filepath.Join(dir, "log.json"), []byte(f.hub.Run("tail", "--egress", "archive", "--format", "json")), 0o600))
	writeZip(t, file, dir)
}

func openFixture(t *testing.T, file string) {
	const log = "{type: log, max_size: 1MB}"
	f, dir := configureFixture(t, file, fixtureSettings{backlog: log, parked: log, deadTopic: "{topic}"}), t.TempDir()
	readZip(t, file, dir)
	f.must(errors.Join(os.Rename(filepath.Join(dir, "hub"), f.hub.Data), os.Rename(filepath.Join(dir, "plant"), f.plant.Data)))
	text, err := os.ReadFile(filepath.Join(dir, "log.json"))
	f.must(err)
	written := wholeMessages(string(text))

	f.hub.Run("buffer", "verify")
	f.want("the embedded log", f.logged(f.hub, "archive", len(written)), written)
	f.hub.Start()
	for _, lane := range []string{"urgent", "normal", "bulk"} {
		f.want("the backlog of the lane "+lane, under(lane, f.logged(f.hub, "backlog", 6)), under(lane, written))
	}
	f.want("the parked messages", slices.Sorted(slices.Values(f.logged(f.hub, "parked", 2))), under("parked", written))
	f.hub.WaitStatus("egress.results.dead", 2)
	f.hub.Run("dead", "retry", "results", "--all")
	f.want("the dead letters", f.logged(f.hub, "results", 2), under("dead", written))

	// The session asks for nothing that is published, so the third comes by its old subscription.
	f.post("queued/3", "")
	const fields = " -V 5 -q 1 -W 60 -F %t|%r|%C|%R|%D|%p|%P"
	for subscription, topics := range map[string][]string{
		"-c -i keeper -t nothing -C 3": {"queued/1", "queued/2", "queued/3"},
		"-t retained/# -C 1":           {"retained/1"},
	} {
		for i, got := range strings.SplitN(f.hub.mosquitto("sub", subscription+fields), "\n", len(topics)) {
			retained := strings.Count(topics[i], "retained")
			want := fmt.Sprintf("%s|%d|application/json|replies/1|c-1|%s|", topics[i], retained, fixturePayload(topics[i]))
			if !strings.HasPrefix(got, want) || !strings.Contains(got, "unit:°C") {
				t.Errorf("a subscriber got %q, want %q and its header", got, want)
			}
		}
	}

	// An idempotency key, a packet id and a link cursor each know a repeat when they see one.
	f.post("normal/1", "")
	f.hub.converse(append(beginExchange(), mqttStep{mqtt.Ack{Type: mqtt.PUBREL, ID: 7}.Append(nil, mqtt.V311), mqtt.PUBCOMP, 1}))
	harness.Publish(t, f.hub.addr, "meter", "4")
	f.plant.Start()
	harness.Publish(t, f.plant.addr, "up", "up-3")
	f.plant.WaitStatus("egress.central.backlog", 0)
	f.hub.WaitStatus("egress.archive.backlog", 0)
	added := strings.Fields(f.hub.Run("tail", "--egress", "archive"))[len(written):]
	slices.Sort(added) // they took different lanes
	f.want("what the log has gained", added, []string{"4", "up-3", fixturePayload("queued/3")})
	f.want("the commands", f.logged(f.plant, "commands", 2), under("command", written))

	f.hub.WaitStatus("routes.delayed.held", 2)
	f.hub.WaitStatus("routes.sums.held", 1)
	f.hub.Stop()
	stoppedAt(t, f.hub.Data, f.encryption, time.Now().AddDate(0, 0, -60))
	f.hub.Start()
	results := f.logged(f.hub, "results", 5)
	f.want("the delayed messages", under("delayed", results), under("delayed", written))
	var sums []string
	for _, m := range under("meter", results) {
		sums = append(sums, gjson.Get(m, "1.@fromstr.fields.payload.[count,sum]").Raw)
	}
	f.want("the count and sum of the window's readings", sums, []string{"[3,7]"})
}

// under returns those of wholeMessages whose topics begin with the prefix.
func under(prefix string, messages []string) []string {
	return slices.DeleteFunc(slices.Clone(messages), func(m string) bool { return !strings.HasPrefix(m, `["`+prefix) })
}

// wholeMessages gives each line of `sluice tail --format json` as a list of its fields,
// topic first. It names them, since a later version may print more.
func wholeMessages(lines string) (messages []string) {
	const fields = "[topic,payload,id,site,time,key,headers.unit,headers.content-type,headers.reply-to,headers.correlation-id]"
	for line := range strings.Lines(lines) {
		messages = append(messages, gjson.Get(line, fields).Raw)
	}
	return messages
}

// logged returns the messages of an embedded log, once there are at least n.
func (f *fixture) logged(site mqttSite, egress string, n int) (messages []string) {
	f.t.Helper()
	harness.Eventually(f.t, fmt.Sprintf("%d messages in the log %q", n, egress), func() bool {
		messages = wholeMessages(site.Run("tail", "--egress", egress, "--format", "json"))
		return len(messages) >= n
	})
	return messages
}

func (f *fixture) want(what string, got, want []string) {
	f.t.Helper()
	if len(want) == 0 || !slices.Equal(got, want) {
		f.t.Errorf("%s:\n%s\nwant\n%s", what, strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}
