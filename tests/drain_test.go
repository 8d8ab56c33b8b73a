package tests

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"sluice/internal/load"
	"sluice/tests/harness"
)

func TestAPauseOutlastsAReloadAndAKill(t *testing.T) {
	t.Parallel()
	devices := harness.Addr(t)
	s := harness.StartSluice(t, toArchive(devices))
	run := load.Fleet{Addr: devices, Devices: 4, Size: 64, Rate: 300, QoS2: true}.Start(t.Context())
	for range 5 {
		awaitMoreAcks(t, run, 20)
		s.Run("pause", "archive")
		s.Run("resume", "archive")
	}
	s.Run("pause", "archive")
	had := len(archived(s))
	for _, upset := range []func(){
		func() { reloadTo(s, strings.Replace(toArchive(devices), "type: log", "type: log, max_age: 1h", 1)) },
		s.Restart,
	} {
		upset()
		awaitMoreAcks(t, run, 100)
		if has := len(archived(s)); has != had || !s.Status("egress.archive.paused").Bool() {
			t.Fatalf("the log had %d at the pause, and has %d", had, has)
		}
	}
	s.Run("resume", "archive")
	auditArchive(t, s, run)
}

func TestADrainPushesBackUntilItIsEmptyOrGivesUp(t *testing.T) {
	t.Parallel()
	devices, web := harness.Addr(t), harness.Addr(t)
	config := func(topic string) string {
		return fmt.Sprintf(`
ingress: {devices: {type: mqtt, listen: %q}, web: {type: http, listen: %q}}
egress: {archive: {type: log}}
routes: [{name: all, match: "telemetry/#", rules: [{delay: {for: 500ms}}], to: [{egress: archive, topic: %s}]}]`, devices, web, topic)
	}
	s := harness.StartSluice(t, config("a"))
	s.Run("pause", "archive")
	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	run := load.Fleet{Addr: devices, Devices: 4, Size: 64, Rate: 300}.Start(ctx)
	awaitMoreAcks(t, run, 50)
	if _, stderr, code := s.Try("drain", "--timeout", "1s"); code != 1 || !strings.Contains(stderr, "sluice resume archive") {
		t.Fatalf("exit %d: %s", code, stderr)
	}
	awaitMoreAcks(t, run, 200)
	if run.Connections() != 4 {
		t.Errorf("4 devices connected %d times", run.Connections())
	}

	drain := harness.Start(t, exec.Command(harness.Binary(t), "drain", "-c", s.File))
	s.WaitStatus("draining", true)
	reloadTo(s, config("b")) // which must not open the gate
	resp, err := http.Post("http://"+web+"/v1/publish/telemetry/x", "", strings.NewReader("late"))
	if err != nil {
		t.Fatal(err)
	}
	if resp.Body.Close(); resp.StatusCode != http.StatusServiceUnavailable {
		t.Errorf("a publisher got %s", resp.Status)
	}
	s.Try("resume", "archive") // the gateway may be gone before it has answered
	if err := errors.Join(drain.Wait(), s.Wait()); err != nil {
		t.Fatal(err)
	}
	hangUp()
	ledger, _ := run.Wait(ctx)
	if report := ledger.Check(archived(s)); report.Err() != nil || report.Arrived != report.Acked {
		t.Error(report)
	}
}

func TestADrainNamesTheSessionThatHoldsItUp(t *testing.T) {
	t.Parallel()
	devices := harness.Addr(t)
	s := harness.StartSluice(t, toArchive(devices))
	harness.Output(t, "", "mosquitto_sub", "-h", "127.0.0.1", "-p", harness.Port(devices), "-t", "cmd/#", "-q", "1", "-c", "-i", "old-laptop", "-E")
	s.WaitStatus("subscribers.connected", 0)
	harness.Publish(t, devices, "cmd/1", "a", "b")
	s.WaitStatus("subscribers.queued", 2)
	if _, stderr, code := s.Try("drain", "--timeout", "2s"); code != 1 || !strings.Contains(stderr, "old-laptop") {
		t.Fatalf("exit %d: %s", code, stderr)
	}
	if listed := s.Run("sessions", "list"); !strings.Contains(listed, "old-laptop") {
		t.Errorf("the sessions are\n%s", listed)
	}
	s.Run("sessions", "drop", "old-laptop")
	s.Run("drain")
}
