package console_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"sluice/internal/load"
	"sluice/internal/message"
	"sluice/tests/harness"
)

const (
	verdict = ".verdict"
	egress  = `[aria-label="Egress"] li`
	central = egress + `[data-key="central"]`
	waiting = `([\d,]+) waiting`
)

func TestAnOutageShowsItsCauseAndTheBacklogGrowsAndDrains(t *testing.T) {
	t.Parallel()
	p := startPlant(t, 200, "100KB")
	b := open(t, p.ConsoleLink())
	b.sees(verdict, "^Ready, and nothing is coming in .*"+p.devices)
	devices := p.work(load.Fleet{Name: "pump", Devices: 10, Rate: 40})
	b.sees("h1", "^Data is flowing$")
	b.sees(`[aria-label="Ingress"] [data-key="devices"]`, `[1-9][\d.]*/s 10 connections`)
	b.sees(`[aria-label="Routes"] [data-key="telemetry"]`, `[1-9][\d.]*/s`)
	b.sees(central, `[1-9][\d.]*/s Connected`)

	p.hub.Stop()
	b.sees("h1", "^Egress central is not delivering$")
	harness.Eventually(t, "the cause that the API gives", func() bool {
		cause := p.Status("egress.central.cause").Str
		return cause != "" && strings.Contains(b.text(verdict), "Cause "+cause+" What to do")
	})
	before := b.figure(central, "Not delivering "+waiting)
	harness.Eventually(t, "the backlog to grow", func() bool { return b.figure(central, waiting) > before+2000 })
	b.sees(verdict, `[\d,]+ messages safe on disk`)
	b.sees(".tiles", `Not draining .* Full in \d`)
	b.sees("figure:first-child .legend", `central [\d,]{5}`)
	b.sees(egress+`[data-key="archive"]`, "Connected")
	b.fits()

	if _, err := devices.Stop(t.Context()); err != nil {
		t.Fatal(err)
	}
	// Enough for the line to take some twenty seconds, so that the page can be caught in between.
	burst, err := p.work(load.Fleet{Name: "burst", Devices: 10, Count: 1500}).Wait(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	p.hub.Start()
	b.sees(".tiles", `Drains in \d.* of room`)
	b.sees(central, "Connected 0 waiting")
	b.sees(".tiles", "Waiting on disk 0 Keeping up")
	p.hub.WaitStatus("egress.archive.backlog", 0)
	if n := strings.Count(p.hub.Run("tail", "--from", "start", "--format", "payload"), "\n"); n != devices.Acked()+burst.Acked {
		t.Errorf("the hub has %d messages of %d", n, devices.Acked()+burst.Acked)
	}

	p.Stop()
	b.sees("h1", "^The gateway cannot be reached$")
	p.Start()
	b.sees("h1", "^Ready")
}

func TestDeadLettersAreShownDroppedAndRetried(t *testing.T) {
	t.Parallel()
	p := startPlant(t, 200, "1MB")
	for n := range 27 {
		p.publish(fmt.Sprintf("orders/line-%02d", n), fmt.Sprintf(`{"part":"gasket-%d"}`, n))
	}
	b := open(t, p.ConsoleLink())
	b.sees("h1", "egress archive has 27 dead letters")
	b.click("Open dead letters")
	b.sees("tbody", "^\\d+ orders/line-00 .*payload.id")
	b.click("Next")
	b.sees("tbody", "^\\d+ orders/line-25 ")
	b.click("Previous")
	b.sees("tbody", "^\\d+ orders/line-00 ")
	b.click("Show dead letter")
	b.sees("dialog", `Route orders .*"gasket-0"`)
	b.click("Close")

	b.click("Drop all")
	b.sees("dialog", "^Drop 27 dead letters of archive")
	b.click("Cancel")
	b.click("Drop dead letter")
	b.sees("dialog", `^Drop dead letter \d`)
	b.click("Drop")
	b.sees("tbody", "^\\d+ orders/line-01 ")
	p.WaitStatus("egress.archive.dead", 26)

	p.Configure(strings.Replace(p.config, "key:", "kee:", 2))
	b.click("Reload config")
	b.sees("dialog", `nothing has changed.*sluice.yaml:\d+:\d+:.*kee`)
	b.click("Close")
	b.visit("Overview")
	b.sees(".findings", "The last reload failed.*kee")
	b.visit("Dead letters")
	p.Configure(strings.Replace(p.config, "payload.id", "payload.part", 1))
	b.click("Reload config")
	b.sees("dialog", "^Reloaded the config")
	b.click("Close")

	b.click("Retry dead letter")
	b.sees("tbody", "^\\d+ orders/line-02 ")
	p.WaitStatus("egress.archive.delivered", 1)
	b.click("Retry all")
	b.sees("#page", "There are none")
	p.WaitStatus("egress.archive.delivered", 26)
	got := p.Run("tail", "--from", "start", "--format", "payload")
	if !strings.HasPrefix(got, `{"part":"gasket-1"}`) || strings.Count(got, "\n") != 26 {
		t.Errorf("the archive holds:\n%s", got)
	}
}

func TestWhatDevicesSendStaysText(t *testing.T) {
	t.Parallel()
	const markup = `<img src=x onerror=alert(1)><b>&amp;`
	name, payload := markup+"\u202e"+strings.Repeat("w", 120), "<script>alert(1)</script>\x1b[2J"+markup
	shownName, shownPayload := regexp.QuoteMeta(markup+`\u{202e}www`), regexp.QuoteMeta(`<script>alert(1)</script>\x1b[2J`+markup)
	p := startPlant(t, 200, "1MB")
	b := open(t, p.ConsoleLink())
	shows := func(selector, pattern string) {
		t.Helper()
		b.sees(selector, pattern)
		if n := b.eval(`document.querySelectorAll(":is(main, dialog) :is(img, script, code *, pre *)").length`).Int(); n != 0 {
			t.Errorf("%d elements were made of a device's text", n)
		}
		b.fits()
	}

	p.connect(name)
	b.visit("Clients")
	shows("tbody", shownName)
	b.click("Disconnect")
	shows("dialog", shownName)
	b.click("Cancel")

	b.visit("Tap")
	b.fill("Topic filter", "orders/#/x")
	b.click("Start")
	b.sees("#page .warning", "#")
	b.fill("Topic filter", "orders/#")
	b.click("Start")
	harness.Eventually(t, "the tap to be in the audit log", func() bool {
		audit, _ := os.ReadFile(filepath.Join(p.Data, "audit.log"))
		return bytes.Contains(audit, []byte(`"filter":"orders/#"`))
	})
	p.publish("telemetry/other/x", "unwanted")
	p.publish("orders/bytes", "\xff\x00\xfe")
	p.publish("orders/"+name, payload)
	shows("tbody", shownName+"w*… "+shownPayload+" orders .* hex ff 00 fe")
	b.sees("#page", "Tapping: 2 messages")
	b.click("Show message")
	shows("dialog", shownName+".*"+shownPayload)
	b.click("Close")

	b.visit("Dead letters")
	shows("tbody", shownName)
	b.click("Drop dead letter")
	b.click("Drop")
	b.lacks("tbody", "orders/bytes")
	b.click("Show dead letter")
	shows("dialog", shownName+".*"+shownPayload)
	b.click("Close")

	b.visit("Try rules")
	b.fill("Topic", "telemetry/"+name)
	b.fill("Payload", payload)
	b.fill("Headers", "note: "+markup)
	b.click("Try it")
	shows(".outcomes", shownName+".*note: "+regexp.QuoteMeta(markup)+".*"+shownPayload)
}

func TestAllOfItWorksByKeyboard(t *testing.T) {
	t.Parallel()
	p := startPlant(t, 10, "1MB")
	p.connect("boiler")
	pump, gone := p.connect("Pump-1"), make(chan error, 1)
	go func() { gone <- pump.Receive(func(*message.Message) {}) }()
	b := open(t, p.ConsoleLink())
	choose := func(name string) {
		t.Helper()
		b.tabTo(name)
		b.press("Enter")
	}
	b.sees(verdict, `expires in \d+ days`)

	choose("Pause central")
	b.sees("h1", "^Egress central is paused$")
	p.publish("telemetry/pump/flow", "1")
	b.sees(central, "Paused 1 waiting")
	b.press("Enter") // the focus has outlasted the refreshes
	b.sees(central, "Connected 0 waiting")
	b.tabTo("Messages waiting")
	b.press("ArrowLeft")
	b.sees(".legend time", `^at \d\d:\d\d:\d\d$`)

	choose("Clients")
	b.sees("#page", "2 clients")
	b.tabTo("Search")
	b.write("pump")
	b.sees("#page", "1 of 2 clients")
	choose("Disconnect Pump-1")
	b.sees("dialog", "Pump-1")
	b.press("Escape")
	b.lacks("body", "Disconnect this client?")
	b.press("Enter") // the focus has come back
	b.sees("dialog", "Pump-1")
	choose("Disconnect")
	b.sees("#page", "0 of 1 client No client matches")
	harness.Eventually(t, "the client to lose its connection", func() bool { return len(gone) > 0 })

	choose("Try rules")
	b.sees("#page", "Nothing is sent")
	b.tabTo("Topic")
	b.write("events/boiler")
	choose("Try it")
	b.sees("#page", "Taken by 0 of 3 routes.* alarms No .*severity")
	b.tabTo("Payload")
	b.write(`{"severity": 4}`)
	choose("Try it")
	b.sees("#page", "Taken by 1 of 3 routes. alarms Matches .*severity 4 To central, in the urgent lane Topic alarms/plant-7")
	if n := p.Status("routes.alarms.matched").Int(); n != 0 {
		t.Errorf("trying was counted %d times", n)
	}
}

func TestWithoutALinkTheConsoleOnlyShows(t *testing.T) {
	t.Parallel()
	p := startPlant(t, 200, "1MB")
	b := open(t, "http://"+p.Admin+"/")
	b.click("Pause central")
	b.sees("dialog", "needs a token with the role operator.*sluice console")
	b.click("Close")
	b.click("Sign in")
	b.sees("h1", "^Sign in with a token$")

	b.call("Page.navigate", params{"url": p.ConsoleLink("--role", "operator")})
	b.click("Pause central")
	b.sees("h1", "^Egress central is paused$")
	if address := b.eval("location.href").Str; strings.Contains(address, "token") {
		t.Errorf("the address is still %s", address)
	}
	b.click("Reload config")
	b.sees("dialog", "needs the role admin")
}

func TestAHubListsItsSitesToWhoeverHasItsToken(t *testing.T) {
	t.Parallel()
	const token = "the-token-of-the-hub"
	p := startPlant(t, 200, "1MB")
	b := open(t, "http://"+elsewhere+":"+harness.Port(p.hub.Admin)+"/")
	b.sees(verdict, "^The gateway refuses this console .*admin.token")

	p.hub.Stop()
	config, err := os.ReadFile(p.hub.File)
	if err == nil {
		err = os.WriteFile(p.hub.File, bytes.Replace(config, []byte("admin: {"), []byte("admin: {token: "+token+", "), 1), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	p.hub.Start()
	b.sees("h1", "^Sign in with a token$")
	b.write("another-token-altogether")
	b.press("Enter")
	b.sees("h1", "^That token is wrong$")
	b.write("yet-another-token-altogether")
	b.press("Enter")
	b.sees("h1", `^That token is wrong too \(2 tried\)$`)
	b.write(token)
	b.press("Enter")

	// Over plain HTTP to another machine, a browser vouches for a change with Origin alone.
	b.click("Pause archive")
	b.sees(egress, "Paused")
	b.click("Resume archive")
	b.sees(egress, "Connected")

	p.publish("telemetry/pump/flow", "1")
	b.visit("Sites")
	b.sees("#page", "1 of 1 site online.* plant-7 Online")
	b.fits()
	p.Stop()
	b.sees("tbody", "plant-7 Offline for")
	b.sees("h1", "site plant-7 is offline")
	b.click("Sign out")
	b.sees("h1", "^Sign in with a token$")
	b.lacks("body", "plant-7")
}
