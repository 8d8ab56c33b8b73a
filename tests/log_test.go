package tests

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"sluice/internal/load"
	"sluice/tests/harness"
)

func logConfig(addr string) string {
	return fmt.Sprintf(`
site: plant-7
ingress: {devices: {type: mqtt, listen: %q}}
egress: {archive: {type: log, max_size: 512MiB}}
routes: [{name: all, match: "#", to: [{egress: archive}]}]`, addr)
}

func tailLines(s *harness.Sluice, flags ...string) []string {
	return strings.FieldsFunc(s.Run(append([]string{"tail"}, flags...)...), func(r rune) bool { return r == '\n' })
}

func TestTheLogAndItsFollowerGetEachMessageOnceThroughKills(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	addr := harness.Addr(t)
	s := harness.StartSluice(t, logConfig(addr))
	follower := harness.Start(t, exec.Command(harness.Binary(t), "tail", "--follow", "-c", s.File))
	run := load.Fleet{Addr: addr, Devices: 8, Size: 64, Rate: 1000, QoS2: true}.Start(ctx)
	for range 5 {
		before := run.Acked()
		harness.Eventually(t, "more acks", func() bool { return run.Acked() > before+500 })
		s.Restart()
	}
	ledger, err := run.Stop(ctx)
	if err != nil {
		t.Fatal(err)
	}
	s.WaitStatus("egress.archive.backlog", 0)
	stored := tailLines(s, "--from", "start", "--format", "payload")
	if err := ledger.Check(stored).Err(); err != nil || len(stored) != ledger.Sent {
		t.Fatalf("%d of %d were stored: %v", len(stored), ledger.Sent, err)
	}

	follower.WaitLog(stored[len(stored)-1])
	follower.Signal(syscall.SIGINT)
	if err := follower.Wait(); err != nil || !strings.HasPrefix(follower.Log(), strings.Join(stored, "\n")+"\n") {
		t.Errorf("the follower ended with %v, and: %v", err, ledger.Check(strings.Fields(follower.Log())))
	}
}

func TestRoutesReachTheirLogsAndTailReplaysThem(t *testing.T) {
	addr := harness.Addr(t)
	s := harness.NewSluice(t, fmt.Sprintf(`
site: plant-7
ingress: {devices: {type: mqtt, listen: %q}}
egress: {archive: {type: log}, alarms: {type: log, max_age: 7d}}
routes:
  - {name: all, match: "#", to: [{egress: archive}]}
  - name: alarms
    match: telemetry/{device}/#
    when: payload.severity >= 3
    to: [{egress: alarms, topic: "alarms.{site}.{device}", key: "{payload.id}"}]`, addr))
	refuses := func(want string, flags ...string) {
		t.Helper()
		if _, stderr, code := s.Try(append([]string{"tail"}, flags...)...); code != 1 || !strings.Contains(stderr, want) {
			t.Errorf("tail %v gave %d and %q, want %q", flags, code, stderr, want)
		}
	}
	refuses("there is no log at", "--egress", "archive")
	refuses("choose one of alarms, archive with --egress")
	refuses(`no log is named "core"`, "--egress", "core")
	refuses("use payload or json", "--format", "csv")

	s.Start()
	const alarm = `{"severity":3,"id":9007199254740993}`
	harness.Publish(t, addr, "telemetry/pump/a", `{"severity":1}`, `{"severity":NaN}`)
	between := time.Now().Format(time.RFC3339Nano)
	harness.Publish(t, addr, "telemetry/pump/a", "plain", alarm)
	s.WaitStatus("routes.alarms.missing", 1)
	s.WaitStatus("routes.alarms.failed", 1)
	s.WaitStatus("egress.archive.delivered", 4)
	s.WaitStatus("egress.alarms.delivered", 1)
	s.Stop()

	alarms := tailLines(s, "--egress", "alarms", "--format", "json")
	got := gjson.Get(strings.Join(alarms, ""), "[site,topic,key,headers.sluice-topic,payload]").Raw
	if want := fmt.Sprintf(`["plant-7","alarms.plant-7.pump","9007199254740993","telemetry/pump/a",%q]`, alarm); len(alarms) != 1 || got != want {
		t.Fatalf("the alarms are %s", alarms)
	}
	for from, want := range map[string]int{"start": 4, "1h": 4, between: 2, gjson.Get(alarms[0], "id").Str: 1, "end": 0} {
		if lines := tailLines(s, "--egress", "archive", "--from", from); len(lines) != want || want > 0 && lines[want-1] != alarm {
			t.Errorf("from %s: %q", from, lines)
		}
	}
	refuses("has no message", "--egress", "archive", "--from", "1-n-1")
}

func TestTailReportsDamageAndPrintsTheRest(t *testing.T) {
	addr := harness.Addr(t)
	s := harness.StartSluice(t, logConfig(addr))
	for i, payload := range []string{"before", "damaged", "after"} {
		harness.Publish(t, addr, "t", payload)
		s.WaitStatus("egress.archive.delivered", i+1)
	}
	s.Stop()
	segments, _ := filepath.Glob(filepath.Join(s.Data, "log-archive", "normal*"))
	for _, name := range segments {
		data, err := os.ReadFile(name)
		if err == nil {
			err = os.WriteFile(name, bytes.Replace(data, []byte("damaged"), []byte("dXmaged"), 1), 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	if stdout, stderr, code := s.Try("tail"); stdout != "before\nafter\n" || code != 1 || !strings.Contains(stderr, "skipped 1 message ") {
		t.Errorf("tail gave %d, %q and %q", code, stdout, stderr)
	}
}
