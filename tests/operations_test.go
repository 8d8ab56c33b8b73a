package tests

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	paho "github.com/eclipse/paho.mqtt.golang"
	"github.com/tidwall/gjson"

	"sluice/internal/load"
	"sluice/tests/harness"
)

// toArchive is a config that keeps all that MQTT devices send in the embedded log.
func toArchive(addr string) string {
	return fmt.Sprintf(`
ingress: {devices: {type: mqtt, listen: %q}}
egress: {archive: {type: log}}
routes: [{name: all, match: "#", to: [{egress: archive}]}]
`, addr)
}

func archived(s *harness.Sluice) []string { return strings.Fields(s.Run("tail")) }

func awaitMoreAcks(t *testing.T, run *load.Run, more int) {
	t.Helper()
	target := run.Acked() + more
	harness.Eventually(t, "more acks", func() bool { return run.Acked() >= target })
}

func auditArchive(t *testing.T, s *harness.Sluice, run *load.Run) load.Report {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	ledger, err := run.Stop(ctx)
	if err != nil {
		t.Fatal(err)
	}
	s.WaitStatus("egress.archive.backlog", 0)
	report := ledger.Check(archived(s))
	if err := report.Err(); err != nil {
		t.Fatal(err)
	}
	return report
}

// At QoS 1 a device sends again what was not acknowledged, so a message that is
// stored without its ack would become a duplicate.
func TestSIGTERMUnderLoadAcknowledgesAllThatItStored(t *testing.T) {
	addr := harness.Addr(t)
	s := harness.StartSluice(t, toArchive(addr))
	run := load.Fleet{Addr: addr, Devices: 8, Size: 64}.Start(t.Context())
	for range 3 {
		awaitMoreAcks(t, run, 1000)
		s.Stop()
		s.Start()
	}
	if report := auditArchive(t, s, run); report.Arrived != report.Acked {
		t.Errorf("%d were stored, and only %d acknowledged", report.Arrived, report.Acked)
	}
}

func TestKillUnderLoadLosesAndRepeatsNothingInTheLog(t *testing.T) {
	addr := harness.Addr(t)
	s := harness.StartSluice(t, toArchive(addr))
	run := load.Fleet{Addr: addr, Devices: 8, Size: 64, QoS2: true}.Start(t.Context())
	for range 5 {
		awaitMoreAcks(t, run, 500)
		s.Restart()
	}
	auditArchive(t, s, run)
}

func TestAStopDeliversWhatRealClientsSentAndSIGHUPStopsNothing(t *testing.T) {
	addr := harness.Addr(t)
	s := harness.StartSluice(t, toArchive(addr))
	client := paho.NewClient(paho.NewClientOptions().AddBroker("tcp://" + addr).SetAutoReconnect(false))
	await := func(token paho.Token) {
		t.Helper()
		if !token.WaitTimeout(harness.Patience) || token.Error() != nil {
			t.Fatalf("paho: %v", token.Error())
		}
	}
	await(client.Connect())
	defer client.Disconnect(0)
	harness.Publish(t, addr, "a", "one", "two")

	s.Signal(syscall.SIGHUP)
	s.WaitStatus("reload.ok", true)
	await(client.Publish("a", 2, false, "three"))
	s.Stop()
	if got := archived(s); !slices.Equal(got, []string{"one", "two", "three"}) {
		t.Errorf("the log has %q", got)
	}
}

func TestAStrandedBacklogIsNamedAndWaitsUntilItIsReleased(t *testing.T) {
	addr := harness.Addr(t)
	base := fmt.Sprintf("ingress: {devices: {type: mqtt, listen: %q}}\n", addr)
	down := fmt.Sprintf("egress: {core: {type: mqtt, address: %q}}\n", harness.Addr(t))
	const kept, removed = "- {name: kept, match: a, to: {egress: core}}\n", "- {name: my route, match: b, to: {egress: core}}\n"
	s := harness.StartSluice(t, base+down+"routes:\n"+kept+removed)
	harness.Publish(t, addr, "a", "1", "2")
	harness.Publish(t, addr, "b", "3")
	s.WaitStatus("egress.core.backlog", 3)
	harness.Eventually(t, "status to give the cause", func() bool { return strings.Contains(s.Run("status"), "egress core is not delivering (for ") })

	wantWarning := func() {
		t.Helper()
		stdout, stderr, code := s.Try("check")
		if code != 0 || !strings.Contains(stdout+stderr, "sluice buffer release core") {
			t.Fatalf("check exited with %d: %s%s", code, stdout, stderr)
		}
	}
	s.Configure(base)
	wantWarning() // by asking the running gateway
	s.Kill()
	wantWarning() // by reading the buffer
	s.Start()
	s.Stop()

	s.Configure(base + down + "routes:\n" + kept)
	s.Start()
	s.WaitStatus("egress.core.backlog", 3)
	s.Stop()

	s.Configure(base)
	if out := s.Run("buffer", "release", "core"); !strings.HasPrefix(out, "Released") {
		t.Errorf("release printed %q", out)
	}

	s.Configure(base + down + "routes:\n" + kept + removed)
	s.Start()
	if backlog := s.Status("egress.core.backlog").Int(); backlog != 0 {
		t.Errorf("%d released messages came back", backlog)
	}
}

func TestDeadLettersAreShownRetriedAndDropped(t *testing.T) {
	addr := harness.Addr(t)
	s := harness.StartSluice(t, strings.Replace(toArchive(addr), "egress: archive", `egress: archive, topic: "{payload.kind}"`, 1))
	harness.Publish(t, addr, "a", "mend\x1b[2J", `{"kind":"good"}`, "drop")
	s.WaitStatus("egress.archive.dead", 2)
	s.WaitStatus("egress.archive.backlog", 0)

	if out := s.Run("dead", "list"); strings.Count(out, "payload.kind is missing") != 2 {
		t.Errorf("list printed\n%s", out)
	}
	letters := gjson.Parse(s.Run("dead", "list", "archive", "--json")).Array()
	mend := letters[0].Get("number").String()
	if out := s.Run("dead", "show", "archive", mend); !regexp.MustCompile(`Payload: +mend\\x1b\[2J\n`).MatchString(out) {
		t.Errorf("show printed %q", out)
	}
	if out := s.Run("dead", "show", "archive", mend, "--payload"); out != "mend\x1b[2J" {
		t.Errorf("the payload is %q", out)
	}
	s.Kill()

	s.Configure("")
	if _, stderr, code := s.Try("check"); code != 0 || !strings.Contains(stderr, "sluice buffer release archive") {
		t.Errorf("a config that strands dead letters gave %d: %s", code, stderr)
	}

	s.Configure(toArchive(addr))
	s.Start()
	if out := s.Run("dead", "retry", "archive", mend) + s.Run("dead", "drop", "archive", "--all"); out != "Retried 1 dead letter.\nDropped 1 dead letter.\n" {
		t.Errorf("retry and drop printed %q", out)
	}
	s.WaitStatus("egress.archive.backlog", 0)
	s.WaitStatus("egress.archive.dead", 0)
	stored := strings.Split(strings.TrimSpace(s.Run("tail", "--format", "json")), "\n")
	if len(stored) != 2 || gjson.Get(stored[1], "id").String() != letters[0].Get("id").String() {
		t.Errorf("the log has %q after a retry of %v", stored, letters[0])
	}
}

func TestDamageShowsInVerifyAndInStatus(t *testing.T) {
	addr := harness.Addr(t)
	down := fmt.Sprintf("archive: {type: mqtt, address: %q}", harness.Addr(t))
	s := harness.StartSluice(t, strings.Replace(toArchive(addr), "archive: {type: log}", down, 1))
	for _, payload := range []string{"before", "the-victim", "after"} {
		harness.Publish(t, addr, "a", payload)
	}
	s.Stop()
	files, _ := filepath.Glob(filepath.Join(s.Data, "buffer", "*"))
	for _, name := range files {
		if data, _ := os.ReadFile(name); bytes.Contains(data, []byte("the-victim")) {
			if err := os.WriteFile(name, bytes.Replace(data, []byte("victim"), []byte("VICTIM"), 1), 0o600); err != nil {
				t.Fatal(err)
			}
		}
	}
	if out, _, code := s.Try("buffer", "verify"); code != 1 || !strings.Contains(out, "2 sound messages") || !strings.Contains(out, "1 message (id ") {
		t.Errorf("verify exited with %d: %s", code, out)
	}

	s.Configure(toArchive(addr))
	s.Start()
	s.WaitStatus("egress.archive.backlog", 0)
	if out := s.Run("status"); !strings.Contains(out, "is damaged at byte") || !slices.Equal(archived(s), []string{"before", "after"}) {
		t.Errorf("the log has %q, and status is\n%s", archived(s), out)
	}
}

func TestAFullDiskStopsAcksShowsInStatusAndMends(t *testing.T) {
	addr := harness.Addr(t)
	down := fmt.Sprintf("archive: {type: mqtt, address: %q}", harness.Addr(t))
	s := harness.NewSluice(t, "buffer: {max_size: 16MiB}"+strings.Replace(toArchive(addr), "archive: {type: log}", down, 1))
	if err := os.Mkdir(s.Data, 0o700); err != nil {
		t.Fatal(err)
	}
	if out, err := exec.Command("mount", "-t", "tmpfs", "-o", "size=128m", "tmpfs", s.Data).CombinedOutput(); err != nil {
		t.Skipf("needs the right to mount a tmpfs: %v: %s", err, out)
	}
	t.Cleanup(func() { _ = exec.Command("umount", "-l", s.Data).Run() })
	s.Start()
	run := load.Fleet{Addr: addr, Devices: 4, Rate: 300, QoS2: true}.Start(t.Context())
	awaitMoreAcks(t, run, 100)

	filler := filepath.Join(s.Data, "filler")
	fill := func() {
		t.Helper()
		if err := os.WriteFile(filler, make([]byte, 128<<20), 0o600); err == nil {
			t.Fatal("the disk did not fill")
		}
		s.WaitStatus("buffer.disk_full", true)
	}
	empty := func() {
		t.Helper()
		if err := os.Remove(filler); err != nil {
			t.Fatal(err)
		}
	}
	fill()
	ready, _ := s.Get("/readyz")
	healthy, _ := s.Get("/healthz")
	if out := s.Run("status"); ready != http.StatusServiceUnavailable || healthy != http.StatusOK || !strings.Contains(out, "the disk is full") {
		t.Errorf("readyz is %d, healthz %d, and status\n%s", ready, healthy, out)
	}
	empty()
	s.WaitStatus("ready", true)
	awaitMoreAcks(t, run, 100)

	fill()
	s.Signal(syscall.SIGTERM)
	harness.Within(t, 30*time.Second, "a stop on a full disk", s.Exited)
	empty()

	s.Configure("buffer: {max_size: 16MiB}" + toArchive(addr))
	s.Start()
	auditArchive(t, s, run)
}
