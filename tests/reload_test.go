package tests

import (
	"context"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"sluice/internal/load"
	"sluice/tests/harness"
	"sluice/tls/tlstest"
)

// reloadTo puts a config in force, and returns the changes that are printed.
func reloadTo(s *harness.Sluice, config string) string {
	s.Configure(config)
	return s.Run("reload")
}

func wantReloadRefused(t *testing.T, s *harness.Sluice, config, cause string) {
	t.Helper()
	s.Configure(config)
	if stdout, stderr, code := s.Try("reload"); code != 1 || !strings.Contains(stderr, cause) {
		t.Fatalf("exit %d with %s%s, want a refusal that says %q", code, stdout, stderr, cause)
	}
}

func takenPort(t *testing.T) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.Close() })
	return l.Addr().String()
}

// auditUnbroken stops a fleet, whose devices must each have connected once, and checks
// what arrives once it is all there.
func auditUnbroken(t *testing.T, run *load.Run, devices int, arrived func() []string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	ledger, err := run.Stop(ctx)
	if err != nil || run.Connections() != devices {
		t.Fatalf("%d devices connected %d times: %v", devices, run.Connections(), err)
	}
	var report load.Report
	defer func() { t.Log(report) }()
	harness.Eventually(t, "all that was acknowledged", func() bool {
		report = ledger.Check(arrived())
		return report.Lost == 0
	})
	if err := report.Err(); err != nil || report.Acked == 0 {
		t.Fatal(report.Acked, err)
	}
}

func TestAHundredReloadsUnderLoadLoseNothingAndDropNobody(t *testing.T) {
	ca, devices, spare, taken := tlstest.New(t), harness.Addr(t), harness.Addr(t), takenPort(t)
	hub, cert := startLinkHub(t, ca.Issue("hub"), ""), ca.Issue("edge")
	// Each thing changes at its own pace, so that they meet in many ways.
	config := func(i int) string {
		every := func(n int, choices ...string) string { return choices[i/n%len(choices)] }
		return fmt.Sprintf(`
site: edge
log: {level: %s}
tenants: {acme: {users: [nobody], max_connections: %d}}
ingress:
  devices: {type: mqtt, listen: %q}
  spare: {type: %s, listen: %q}
egress:
  archive: {type: log, max_size: 256MiB, max_age: %s}
  central: {type: link, address: %q, timeout: %s, %s}
  %s: {type: log, max_size: 16MiB}
routes:
  - {name: %s, match: "telemetry/#", rules: [%s], to: [{egress: archive, topic: t%d}]}
  - {name: late, match: "#", rules: [{delay: {for: 50ms}}], to: [{egress: central, key: %s}]}
  - {name: copy, match: "#", to: [{egress: %[10]s}]}`,
			every(1, "info", "warn"), i+1, devices, every(4, "mqtt", "http", "stomp"), spare, every(3, "1h", "2h"),
			hub.link, every(7, "20s", "30s"), tlsKey(cert), every(11, "left", "right"),
			every(2, "odd", "even"), every(5, "", "{dedupe: {within: 1s}}"), i, every(6, "a", "b"))
	}
	s := harness.StartSluice(t, config(0))
	subscriber := listenForCommands(t, devices, "telemetry/#")
	run := load.Fleet{Addr: devices, Devices: 8, Size: 64, Rate: 250}.Start(t.Context())

	for i := 1; i <= 100; i++ {
		awaitMoreAcks(t, run, 20)
		switch i % 20 {
		case 5:
			wantReloadRefused(t, s, config(i)+"\n  - {name: broken}", "sluice.yaml:")
		case 15:
			wantReloadRefused(t, s, strings.Replace(config(i), spare, taken, 1), "is already in use")
		}
		if changes := reloadTo(s, config(i)); !strings.Contains(changes, "route ") {
			t.Fatalf("reload %d printed %q", i, changes)
		}
	}
	awaitMoreAcks(t, run, 20)
	auditUnbroken(t, run, 8, func() []string { return tailLines(s, "--egress", "archive") })
	auditUnbroken(t, run, 8, func() []string { return archived(hub.Sluice) })
	auditUnbroken(t, run, 8, func() []string {
		subscriber.mu.Lock()
		defer subscriber.mu.Unlock()
		return slices.Clone(subscriber.payloads)
	})
}

func TestARefusedReloadChangesNothing(t *testing.T) {
	t.Parallel()
	devices, other, added, down := harness.Addr(t), harness.Addr(t), harness.Addr(t), harness.Addr(t)
	good := fmt.Sprintf(`
ingress:
  devices: {type: mqtt, listen: %q}
  other: {type: stomp, listen: %q}
egress:
  archive: {type: log}
  core: {type: mqtt, address: %q}
routes:
  - {name: all, match: "telemetry/#", to: [{egress: archive}]}
  - {name: stuck, match: stuck, to: [{egress: core}]}
  - {name: late, match: late, rules: [{delay: {for: 1h}}], to: [{egress: archive}]}`, devices, other, down)
	s := harness.StartSluice(t, good)
	harness.Publish(t, devices, "stuck", "1")
	harness.Publish(t, devices, "late", "1")
	s.WaitStatus("routes.late.held", 1)
	run := load.Fleet{Addr: devices, Devices: 2, Size: 64, Rate: 200}.Start(t.Context())

	// Each also has changes that would be seen, were any part of it applied.
	tempting := strings.NewReplacer("telemetry/#", "nothing", "ingress:\n", fmt.Sprintf("ingress:\n  added: {type: http, listen: %q}\n", added))
	for _, c := range []struct{ from, to, cause string }{
		{"type: log", "type: lag", `unknown type "lag"`},
		{"\negress:", "\nbuffer: {max_size: 1GiB}\negress:", "buffer.max_size cannot change while Sluice runs"},
		{other, takenPort(t), "is already in use"},
		{"type: stomp", "type: stomp, auth: {passwords: absent}", "absent"},
		// This clash shows only once the listener that has the port has given it up.
		{fmt.Sprintf("other: {type: stomp, listen: %q}", other), fmt.Sprintf("a: {type: stomp, listen: %q}\n  b: {type: stomp, listen: \"localhost:%s\"}", other, harness.Port(other)), "is already in use"},
	} {
		wantReloadRefused(t, s, tempting.Replace(strings.ReplaceAll(good, c.from, c.to)), c.cause)
		awaitMoreAcks(t, run, 10)
		want := fmt.Sprintf(`[["devices","other"],%q,1,1,false]`, other)
		if got := s.Status("[ingress.@keys,ingress.other.listen,egress.core.backlog,routes.late.held,reload.ok]").Raw; got != want {
			t.Errorf("after %q: %s, want %s", c.cause, got, want)
		}
		for addr, open := range map[string]bool{other: true, added: false} {
			conn, err := net.Dial("tcp", addr)
			if err == nil {
				conn.Close()
			}
			if open != (err == nil) {
				t.Errorf("after %q, dialling %s gave %v", c.cause, addr, err)
			}
		}
	}
	s.Configure(good)
	auditUnbroken(t, run, 2, func() []string { return archived(s) })
}

func TestAReloadHealsABacklogAndKeepsOpenWindows(t *testing.T) {
	t.Parallel()
	devices := harness.Addr(t)
	config := func(egress, topic, window string) string {
		return fmt.Sprintf(`
ingress: {devices: {type: mqtt, listen: %q}}
egress: {archive: %s}
routes:
  - {name: plain, match: plain, to: [{egress: archive, topic: %s}]}
  - {name: sums, match: "n/#", rules: [{aggregate: {fields: [n], %s}}], to: [{egress: archive}]}`, devices, egress, topic, window)
	}
	s := harness.StartSluice(t, config(fmt.Sprintf("{type: mqtt, address: %q}", harness.Addr(t)), "wrong", "window: 300d"))
	harness.Publish(t, devices, "plain", "1", "2")
	harness.Publish(t, devices, "n/a", `{"n":1}`, `{"n":2}`)
	s.WaitStatus("routes.sums.held", 1)

	reloadTo(s, config("{type: log}", "right", "window: 300d, max_keys: 1"))
	harness.Publish(t, devices, "plain", "3")
	harness.Publish(t, devices, "n/a", `{"n":4}`)
	harness.Publish(t, devices, "n/b", `{"n":8}`) // which ends the other key's window
	s.WaitStatus("egress.archive.delivered", 4)
	var got []string
	for _, line := range tailLines(s, "--format", "json") {
		payload := gjson.Get(line, "payload").String()
		got = append(got, gjson.Get(line, "topic").String()+" "+strings.TrimSpace(gjson.Get(payload, "fields.n.sum").Raw + " " + payload)[:1])
	}
	if want := []string{"right 1", "right 2", "right 3", "n/a 7"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAReloadReopensEachKindOfListenerOnItsOwnPort(t *testing.T) {
	t.Parallel()
	secure := tlsKey(tlstest.New(t).Issue("hub"))
	kinds := []string{"mqtt, quic: true, " + secure, "link, " + secure, "syslog", "snmp", "stomp", "http", "grpc", "zeromq"}
	addr := harness.Addr(t)
	config := func(i int) string {
		return fmt.Sprintf("ingress: {door: {listen: %q, type: %s}}", addr, kinds[i%len(kinds)])
	}
	s := harness.StartSluice(t, config(0))
	for i := 1; i <= 2*len(kinds); i++ {
		if got := reloadTo(s, config(i)); got != "ingress \"door\" reopened: type\n" {
			t.Errorf("it printed %q", got)
		}
	}
	s.Stop()
}

func TestReloadsAtBothEndsOfALinkRepeatNothingEitherWay(t *testing.T) {
	t.Parallel()
	ca := tlstest.New(t)
	hub := startLinkHub(t, ca.Issue("hub"), ", queue: {max_messages: 90000}")
	edge := startLinkEdge(t, "edge", ca.Issue("edge"), hub.link, ", confirm: core")
	edit := func(s linkSite, from, to string) {
		saveText(t, s.File, strings.Replace(textOf(t, s.File), from, to, 1), 0o600)
		if changes := s.Run("reload"); !strings.Contains(changes, "reopened") {
			t.Fatalf("it printed %q", changes)
		}
	}
	up := load.Fleet{Addr: edge.devices, Devices: 2, Size: 64, Rate: 300}.Start(t.Context())
	down := load.Fleet{Addr: hub.devices, Topic: "cmd/edge", Name: "boss", Devices: 2, Size: 64, Rate: 300}.Start(t.Context())
	flowing := func() {
		for _, s := range []linkSite{hub, edge} {
			const delivered = "egress.archive.delivered"
			before := s.Status(delivered).Int()
			harness.Eventually(t, "the link to carry more", func() bool { return s.Status(delivered).Int() > before })
		}
	}
	for i := range 4 {
		flowing()
		edit(hub, fmt.Sprint("max_messages: ", 90000+i), fmt.Sprint("max_messages: ", 90001+i))
		flowing()
		edit(edge, fmt.Sprintf("timeout: %ds", 4+i), fmt.Sprintf("timeout: %ds", 5+i))
	}
	auditUnbroken(t, up, 2, func() []string { return archived(hub.Sluice) })
	auditUnbroken(t, down, 2, func() []string { return archived(edge.Sluice) })
	edge.WaitStatus("egress.central.backlog", 0)
}

func TestAReloadEndsOnlyTheLoginsThatItTakesAway(t *testing.T) {
	t.Parallel()
	devices := harness.Addr(t)
	config := func(anonymous bool) string {
		return strings.Replace(toArchive(devices), "type: mqtt", fmt.Sprintf("type: mqtt, auth: {passwords: passwd}, anonymous: %t", anonymous), 1)
	}
	s := harness.NewSluice(t, config(true))
	harness.Output(t, "secret\n", harness.Binary(t), "passwd", filepath.Join(s.Dir, "passwd"), "ada")
	s.Start()
	run := load.Fleet{Addr: devices, Login: load.Login{User: "ada", Password: "secret"}, Size: 64, Rate: 200}.Start(t.Context())
	listenForCommands(t, devices, "x")
	s.WaitStatus("ingress.devices.connections", 2)
	awaitMoreAcks(t, run, 10)

	reloadTo(s, config(false))
	s.WaitStatus("ingress.devices.connections", 1)
	awaitMoreAcks(t, run, 10)
	auditUnbroken(t, run, 1, func() []string { return archived(s) })
}

func TestAReloadCanShutStrangersOutOfSNMP(t *testing.T) {
	t.Parallel()
	addr := harness.Addr(t)
	config := func(anonymous bool) string {
		return fmt.Sprintf("ingress: {traps: {type: snmp, listen: %q, communities: {switches: secret}, anonymous: %t}}", addr, anonymous) + archiveAll
	}
	informs := func(community, patience string) bool {
		return netSNMP(t, "snmpinform", "-r 0 -v 2c -t "+patience+" -c "+community+" "+addr+" 42 1.3.6.1.6.3.1.1.5.3")
	}
	s := harness.StartSluice(t, config(true))
	if !informs("other", "30") {
		t.Fatal("a stranger was refused while anonymous")
	}
	reloadTo(s, config(false))
	if informs("other", "1") || !informs("secret", "30") {
		t.Error("the communities are not all that is taken")
	}
}

func TestATenantThatAReloadAddsHasItsQuotaOfSessions(t *testing.T) {
	t.Parallel()
	devices := harness.Addr(t)
	s := harness.StartSluice(t, toArchive(devices))
	reloadTo(s, "tenants: {acme: {max_sessions: 1}}"+strings.Replace(toArchive(devices), "type: mqtt", "type: mqtt, anonymous: true, auth: {tenant: acme}", 1))
	for i, name := range []string{"first", "second"} {
		client, err := load.Connect(t.Context(), devices, name, true)
		if err == nil {
			defer client.Close()
		}
		if (err == nil) != (i == 0) {
			t.Errorf("the %s session: %v", name, err)
		}
	}
}

func TestSubscribersAreNotOfferedTwiceWhatARemovedListenerTook(t *testing.T) {
	t.Parallel()
	devices, old := harness.Addr(t), harness.Addr(t)
	config := func(more string) string {
		return fmt.Sprintf("ingress: {devices: {type: mqtt, listen: %q}%s}\nroutes: [{name: all, match: a, to: [{egress: subscribers}]}]", devices, more)
	}
	s := harness.StartSluice(t, config(fmt.Sprintf(", old: {type: mqtt, listen: %q}", old)))
	subscriber := listenForCommands(t, devices, "a")
	s.Run("pause", "subscribers")
	harness.Publish(t, old, "a", "1")
	reloadTo(s, config(""))
	s.Run("resume", "subscribers")
	s.WaitStatus("egress.subscribers.backlog", 0)
	harness.Publish(t, devices, "a", "2")
	subscriber.want(t, "1", "2")
}

func TestReloadsOfAKafkaIngressAndEgressRepeatNothing(t *testing.T) {
	t.Parallel()
	const rounds, each = 6, 250
	m, produced := newKafkaMirror(t, 1), 0
	produce := func() {
		var lines []string
		for _, value := range counted(produced+1, produced+each) {
			lines = append(lines, "k:"+value)
		}
		m.produce(0, lines...)
		produced += each
	}
	m.in.Limit(20 << 10) // so that a reload finds records on their way
	m.Start()
	for round := range rounds {
		produce()
		harness.Eventually(t, "records to be taken", func() bool { return m.Status("ingress.orders.accepted").Int() > 0 })
		produce()
		m.configure(fmt.Sprint(", topic: t", round), ", compression: "+[]string{"gzip", "none"}[round/2%2])
		changes := m.Run("reload")
		if !strings.Contains(changes, `ingress "orders" reopened`) || strings.Contains(changes, `egress "core" reopened`) != (round%2 == 0) {
			t.Fatalf("reload %d printed %q", round, changes)
		}
	}
	m.expectSoon(counted(1, produced))
}
