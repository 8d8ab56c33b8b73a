package console_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	paho "github.com/eclipse/paho.mqtt.golang"

	"sluice/internal/access"
	"sluice/tests/harness"
)

// A works has logins, an ACL, a tenant, and a route for each way that a message can go astray.
type works struct {
	*harness.Sluice
	t               *testing.T
	devices, config string
}

func startWorks(t *testing.T) *works {
	t.Helper()
	w := &works{t: t, devices: harness.Addr(t)}
	w.config = fmt.Sprintf(`
site: works
tenants: {acme: {}}
ingress:
  devices: {type: mqtt, listen: %q, auth: {passwords: passwd, acl: acl}}
  lodgers: {type: mqtt, listen: %q, auth: {passwords: passwd, tenant: acme}}
egress: {archive: {type: log}, spare: {type: log}}
routes:
  - {name: telemetry, match: "telemetry/#", to: [{egress: archive}]}
  - {name: alarms, match: "events/#", when: payload.severity >= 3, to: [{egress: archive}]}
  - {name: levels, match: "levels/#", rules: [change: {}], to: [{egress: archive}]}
  - {name: orders, match: "orders/#", to: [{egress: archive, key: "{payload.id}"}]}
  - {name: parts, match: "parts/#", to: [{egress: archive, key: "{payload.part}"}]}
  - {name: spares, match: "spares/#", to: [{egress: spare, key: "{payload.id}"}]}
  - {name: first, match: "tagged/#", when: 'headers.tag == "first" and site == "far"', to: [{egress: archive}]}
  - {name: rented, match: "tenants/acme/#", to: [{egress: spare, encode: {format: cloudevents}}]}
`, w.devices, harness.Addr(t))
	w.Sluice = harness.NewSluice(t, w.config)
	hash, err := access.HashPassword("right", 101)
	if err == nil {
		err = access.SetEntry(filepath.Join(w.Dir, "passwd"), "fleet", hash)
	}
	if err == nil {
		err = os.WriteFile(filepath.Join(w.Dir, "acl"), []byte("user fleet\ntopic deny secrets/#\ntopic readwrite #\n"), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	w.Start()
	return w
}

// dial has no error for a login that is refused, since the gateway's account of it is what is tested.
func (w *works) dial(name, password string) paho.Client {
	options := paho.NewClientOptions().AddBroker("tcp://" + w.devices).SetClientID(name).SetUsername("fleet").SetPassword(password)
	client := paho.NewClient(options.SetProtocolVersion(4).SetAutoReconnect(false).SetCleanSession(false))
	client.Connect().Wait()
	w.t.Cleanup(func() { client.Disconnect(0) })
	return client
}

// send publishes each payload in turn, and leaves the client connected.
func (w *works) send(name, topic string, payloads ...string) paho.Client {
	w.t.Helper()
	client := w.dial(name, "right")
	for _, payload := range payloads {
		if token := client.Publish(topic, 1, false, payload); !token.WaitTimeout(harness.Patience) || token.Error() != nil {
			w.t.Fatalf("publishing to %s: %v", topic, token.Error())
		}
	}
	return client
}

// ask opens a story on the Devices page.
func (b *tab) ask(name string) {
	b.t.Helper()
	b.fill("Device", name)
	b.press("Enter")
	b.sees("#page h2", "The story of ")
}

// These cases share a browser and a gateway, and so go in turn.
func TestThePagesAnswer(t *testing.T) {
	t.Parallel()
	w := startWorks(t)
	b := open(t, w.ConsoleLink())
	for _, c := range []struct {
		name string
		run  func(*tab, *works)
	}{
		{"the seven reasons", theSevenReasons}, {"sessions", theSessionsPage}, {"try rules", theRulesPage},
		{"dead letters", theDeadLettersPage}, {"lists", theLists}, {"tap", theTapPage},
	} {
		t.Log(c.name)
		c.run(b, w)
	}
}

func theSevenReasons(b *tab, w *works) {
	listen := func(name string) {
		client := w.dial(name, "right")
		client.Subscribe("commands/#", 1, nil).Wait()
		client.Disconnect(1000)
	}
	sending := func(topic string, payloads ...string) func(string) {
		return func(name string) { w.send(name, topic, payloads...) }
	}
	b.visit("Devices")
	for _, c := range []struct {
		name string
		act  func(name string)
		want string
	}{
		{"forgetful", func(name string) { w.dial(name, "wrong") }, `ts login was refused .*password`},
		{"nosy", func(name string) { w.dial(name, "right").Publish("secrets/plans", 1, false, "1") }, `t was refused .*not allowed to publish to "secrets/plans"`},
		{"clumsy", sending("telemtry/pump/flow", "1"), `discarded, since no route or subscriber matches the topic; did you mean "telemetry/pump/flow"`},
		{"calm", sending("events/boiler", `{"severity": 1}`), `discarded: not taken by route alarms, whose condition did not hold: payload.severity >= 3`},
		{"steady", sending("levels/tank", "7", "7"), `dropped by the change rule of route levels`},
		{"careless", sending("orders/line-2", "{}"), `made a dead letter at egress archive: .*payload.id`},
		{"quiet", listen, `t has published nothing, and its connection has ended .*the client disconnected`},
		{"sound", sending("telemetry/pump/flow", "1"), `delivered to egress archive`},
		{"suond", func(string) {}, `t has not been heard.*[dD]id you mean "sound"`},
	} {
		c.act(c.name)
		b.ask(c.name)
		b.sees(".answer", c.want)
		said := strings.Join(strings.Fields(w.Run("why", c.name)), " ")
		if !regexp.MustCompile(c.want).MatchString(said) {
			b.t.Errorf("sluice why %s says: %s", c.name, said)
		}
	}
	w.send("operator", "commands/stop", "1", "2")
	b.fill("Device", "")
	b.sees("tbody", "careless Connected .* forgetful Not connected")
	b.picture("devices")

	b.ask("steady")
	b.sees(`[aria-label="Last messages"] tbody`, "levels/tank Dropped by the change rule .* levels/tank Delivered to egress archive")
	b.picture("story")

	w.Run("pause", "archive")
	w.send("steady", "telemetry/tank", "8")
	b.sees(".answer", "waiting on disk for egress archive, which is paused")
	b.sees(`[aria-label="Connections"] tbody`, "Open .* another connection has the same client id")
	w.Run("resume", "archive")
	b.sees(`[aria-label="Last messages"] tbody`, "telemetry/tank Delivered")

	b.ask("quiet")
	b.sees(`[aria-label="Subscriptions and queue"] tbody`, "Persistent commands/# 2 ")
}

func theSessionsPage(b *tab, _ *works) {
	b.visit("Sessions")
	b.sees("tbody", "quiet Persistent Away fleet 2 ")
	b.picture("sessions")
	b.fill("Search", "QUI")
	b.lacks("tbody", "steady")
	b.click("Show quiet")
	b.sees("dialog", `commands/# \(QoS 1\)`)
	b.click("Close")
	b.click("Drop quiet")
	b.sees("dialog", "loses the 2 messages")
	b.click("Drop")
	b.sees("#page", "No session matches")
}

func theRulesPage(b *tab, w *works) {
	const answer = `[aria-label="What would happen"]`
	try := func(topic, payload, want string) {
		b.t.Helper()
		b.fill("Topic", topic)
		b.fill("Payload", payload)
		b.click("Try it")
		b.sees(answer, want)
	}
	b.visit("Try rules")
	b.fill("User", "fleet")
	try("secrets/plans", "1", `would refuse this message from user "fleet": not allowed to publish`)
	try("events/boiler", `{"severity": 2}`, "alarms No Its condition is false. Its condition saw: payload.severity 2 ")
	try("events/boiler", `{"severity" 4`, "alarms No .* payload.severity nothing, since the payload is not valid JSON")
	b.fill("Headers", "tag: first\ntag: second")
	b.fill("Site", "far")
	try("tagged/a", "1", `Taken by 1 of 8 routes. first Matches .*headers.tag "first" site "far"`)
	b.picture("rules")
	b.choose("ingress", "lodgers")
	try("telemetry/a", "1", "Taken by 1 of 8 routes. rented Matches .*Topic tenants/acme/telemetry/a .*The payload is then encoded as cloudevents")

	w.Run("reload")
	b.sees(answer, "has been read again since this answer")
	b.click("Try it")
	b.lacks(answer, "has been read again")
}

func theDeadLettersPage(b *tab, w *works) {
	large := make([]string, 12)
	for i := range large {
		large[i] = `{"filler": "` + strings.Repeat("x", 1100<<10) + `"}`
	}
	w.send("bulky", "parts/large", large...)
	w.send("other", "spares/a", "{}")
	w.WaitStatus("egress.archive.dead", 13)
	b.visit("Dead letters")
	b.sees(".reasons", "^12 .*payload.part.* 1 .*payload.id")
	b.sees("tbody", `^\d+ orders/line-2 careless .* \d{4}-\d\d-\d\d \d\d:\d\d:\d\d `)
	if n := strings.Count(b.text("tbody"), "parts/large bulky"); n != 12 {
		b.t.Errorf("%d large letters are listed", n)
	}
	b.picture("dead")
	b.fill("Search", "CARELESS")
	b.lacks("tbody", "bulky")
	b.doubleClick("Drop dead letter")
	b.sees("dialog", `^Drop dead letter \d+\? [^?]*$`)
	b.back()
	b.lacks("body", "Drop dead letter")

	b.visit("Dead letters")
	b.fill("Search", "")
	b.click("12 ")
	b.lacks("tbody", "careless")
	b.click("Drop all 12")
	b.sees("dialog", "^Drop 12 dead letters of archive")
	w.send("late", "parts/small", "{}")
	w.WaitStatus("egress.archive.dead", 14)
	b.click("Drop")
	b.sees("#toast", "Dropped 12 dead letters")
	b.sees("tbody", `^\d+ parts/small late [^/]*$`)
	b.doubleClick("Retry dead letter")
	b.sees("#toast", "1 letter could not be sent")
	b.lacks("body", "Could not retry")

	b.click("1 route \"parts\"")
	b.click("Drop all 2")
	b.click("Drop")
	b.sees("#page", "There are none")
	b.sees("select", `archive \(0\) spare \(1\)`)
	if chosen := b.eval(`document.querySelector("select").value`).Str; chosen != "archive" {
		b.t.Errorf("the page has chosen %s", chosen)
	}

	w.send("late", "parts/small", "{}")
	w.send("late", "parts/small", "{}")
	w.WaitStatus("egress.archive.dead", 2)
	b.visit("Overview")
	b.sees(egress, "2 dead")
	b.click("1 dead")
	b.sees("tbody", `^\d+ spares/a other`)
}

func theLists(b *tab, w *works) {
	var last paho.Client
	for n := range 51 {
		last = w.dial(fmt.Sprintf("meter-%02d", n), "right")
	}
	b.visit("Clients")
	b.fill("Search", "meter")
	b.sees("#page", "51 of .* Page 1 ")
	for _, want := range []string{"Ingress", "Previous", "Next"} {
		if b.press("Tab"); b.focused() != want {
			b.t.Errorf("Tab reaches %s, and not %s", b.focused(), want)
		}
	}
	b.press("Enter")
	b.sees("tbody", "^meter-50 ")
	last.Disconnect(1000)
	b.sees("tbody", "^meter-00 ")

	for n := range 30 {
		w.dial(fmt.Sprint("meter-late-", n), "right")
	}
	b.sees("#page", "80 of ")
	b.eval(`const next = document.querySelector('[data-key="below"] [data-key="Next"]'); next.focus()`)
	b.press("Enter")
	b.sees("tbody", "^meter-late-0 ")
	harness.Eventually(b.t, "the top of the next page", func() bool {
		return b.eval(`const top = document.querySelector("tbody").getBoundingClientRect().top; top > 0 && top < innerHeight`).Bool()
	})
}

func theTapPage(b *tab, w *works) {
	b.visit("Tap")
	b.fill("Client", "tapped")
	b.click("Start")
	harness.Eventually(b.t, "the tap to open", func() bool {
		audit, _ := os.ReadFile(filepath.Join(w.Data, "audit.log"))
		return strings.Contains(string(audit), `"client":"tapped"`)
	})
	w.send("untapped", "telemetry/other", "unwanted")
	w.send("tapped", "telemetry/"+strings.Repeat("w", 2000), "first")
	b.sees("tbody", "tapped telemetry/w+… first ")
	b.point("Show message 1")
	w.send("tapped", "telemetry/short", "second")
	b.sees("#page", "Tapping: 2 messages; held while you point")
	b.lacks("tbody", "second")
	b.click("Show message")
	b.sees("dialog", "w… Client tapped .*Cut short topic first")
	b.click("Close")
	b.point("Stop")
	b.sees("tbody", "second .* first ")
	b.picture("tap")

	harness.Output(b.t, "", "mosquitto_pub", "-h", "127.0.0.1", "-p", harness.Port(w.devices), "-V", "5", "-i", "tapped", "-u", "fleet", "-P", "right", "-q", "1",
		"-t", "telemetry/noted", "-m", "third", "-D", "publish", "user-property", "short", "kept", "-D", "publish", "user-property", "long", strings.Repeat("w", 5000))
	b.click("Show message 3")
	b.sees("dialog", "Cut short headers Header short: kept third")
	b.click("Close")

	w.Stop()
	b.sees("#page .warning", "^The gateway (has stopped|cannot be reached)")
}
