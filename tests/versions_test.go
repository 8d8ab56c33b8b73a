package tests

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sluice/tests/harness"
)

// byReloadAndRestart runs a test with each way of putting a config in force.
func byReloadAndRestart(t *testing.T, test func(t *testing.T, change func(*harness.Sluice, string))) {
	t.Run("reload", func(t *testing.T) {
		t.Parallel()
		test(t, func(s *harness.Sluice, config string) { reloadTo(s, config) })
	})
	t.Run("kill", func(t *testing.T) {
		t.Parallel()
		test(t, func(s *harness.Sluice, config string) {
			s.Configure(config)
			s.Restart()
		})
	})
}

func numbered(n int, format string) (payloads []string) {
	for i := 1; i <= n; i++ {
		payloads = append(payloads, fmt.Sprintf(format, i))
	}
	return payloads
}

func wantArchived(t *testing.T, s *harness.Sluice, want []string) {
	t.Helper()
	s.WaitStatus("egress.archive.backlog", 0)
	if got := tailLines(s, "--egress", "archive"); !slices.Equal(got, want) {
		t.Errorf("the archive has %d, beginning %q; want %d, beginning %q", len(got), got[:min(3, len(got))], len(want), want[:min(3, len(want))])
	}
}

func TestABacklogGoesThroughOneVersionOfItsRules(t *testing.T) {
	const timesTen, dedupe, limit = `{set: {v: "payload.v*10"}}`, `{dedupe: {within: 1h}}`, `{limit: {messages: 1000, per: 1s}}`
	for name, c := range map[string]struct{ before, after, sent, want string }{
		"a step is put first":    {timesTen + "," + dedupe, limit + "," + timesTen + "," + dedupe, `{"v":%d}`, `{"v":%d0}`},
		"a route gains its step": {"{remove: secret}", dedupe + ", {remove: secret}", `{"v":%d,"secret":1}`, `{"v":%d}`},
		"a route loses its step": {dedupe + ", {remove: secret}", "{remove: secret}", `{"v":%d,"secret":1}`, `{"v":%d}`},
		"remove is added":        {dedupe, dedupe + ", {remove: secret}", `{"v":%d,"secret":1}`, `{"v":%d}`},
	} {
		t.Run(name, func(t *testing.T) {
			byReloadAndRestart(t, func(t *testing.T, change func(*harness.Sluice, string)) {
				devices := harness.Addr(t)
				config := func(rules string) string {
					return fmt.Sprintf(`
ingress: {devices: {type: mqtt, listen: %q}}
egress: {archive: {type: log}}
routes: [{name: r, match: "#", rules: [%s], to: [{egress: archive}]}]`, devices, rules)
				}
				s, sent := harness.StartSluice(t, config(c.before)), numbered(400, c.sent)
				s.Run("pause", "archive")
				harness.Publish(t, devices, "a", sent[:300]...)
				s.WaitStatus("egress.archive.lanes.normal", 300)
				change(s, config(c.after))
				harness.Publish(t, devices, "a", sent[300:]...)
				s.Run("resume", "archive")
				wantArchived(t, s, numbered(400, c.want))
				s.WaitStatus("routes.r.earlier_versions", "")
			})
		})
	}
}

func TestAnOldConfigCanBePutBackOverANewerVersionsBacklog(t *testing.T) {
	byReloadAndRestart(t, func(t *testing.T, change func(*harness.Sluice, string)) {
		devices := harness.Addr(t)
		config := func(egress, route string) string {
			return fmt.Sprintf(`
ingress: {devices: {type: mqtt, listen: %q}}
egress: {archive: {type: log}, %s}
routes: [{name: old, match: old, to: [{egress: archive}]}, %s]`, devices, egress, route)
		}
		old, down := config("", ""), fmt.Sprintf("cloud: {type: mqtt, address: %q}", harness.Addr(t))
		s := harness.StartSluice(t, old)
		s.Run("pause", "archive")
		change(s, config(down, "{name: added, match: added, rules: [{remove: secret}], to: [{egress: archive}, {egress: cloud}]}"))
		harness.Publish(t, devices, "added", `{"secret":1}`)

		change(s, old)
		s.Run("resume", "archive")
		wantArchived(t, s, []string{"{}"})
		const finding = `egress "cloud" is not in the config, but messages wait for it (1)`
		if stdout, _, _ := s.Try("status"); !strings.Contains(stdout, finding) {
			t.Errorf("status printed\n%s", stdout)
		}
		if _, stderr, code := s.Try("check"); code != 0 || !strings.Contains(stderr, finding) {
			t.Errorf("check gave %d: %s", code, stderr)
		}

		change(s, config("cloud: {type: log}", ""))
		s.WaitStatus("egress.cloud.delivered", 1)
		if got := tailLines(s, "--egress", "cloud"); !slices.Equal(got, []string{"{}"}) || s.Status("stranded").Exists() {
			t.Errorf("the egress that came back has %q", got)
		}
	})
}

func TestARemovedRoutesBacklogCanBeReleased(t *testing.T) {
	t.Parallel()
	devices := harness.Addr(t)
	config := func(route string) string {
		return fmt.Sprintf(`
ingress: {devices: {type: mqtt, listen: %q}}
egress: {archive: {type: log}}
routes: [{name: kept, match: kept, to: [{egress: archive}]}, %s]`, devices, route)
	}
	s := harness.StartSluice(t, config(`{name: gone, match: gone, to: [{egress: archive, topic: "{payload.a}"}]}`))
	harness.Publish(t, devices, "gone", "{}")
	s.WaitStatus("egress.archive.dead", 1)
	s.Run("pause", "archive")
	harness.Publish(t, devices, "gone", `{"a":"first"}`)
	reloadTo(s, config(`{name: gone, match: gone, to: [{egress: archive}]}`))
	harness.Publish(t, devices, "gone", `{"a":"second"}`)
	harness.Publish(t, devices, "kept", "1")
	s.Stop()

	s.Configure(config(""))
	s.Run("buffer", "release", "archive", "--route", "gone")
	s.Start()
	s.Run("resume", "archive")
	wantArchived(t, s, []string{"1"})
	s.WaitStatus("egress.archive.dead", 0)
}

func TestAStoredVersionHoldsNoVariablesValue(t *testing.T) {
	const secret = "a-token-for-the-core"
	t.Setenv("CORE_TOKEN", secret)
	s := harness.StartSluice(t, `
egress: {archive: {type: log}}
routes: [{name: r, match: "#", rules: [{headers: {authorization: "${CORE_TOKEN}"}}], to: [{egress: archive}]}]`)
	s.Stop()
	files, _ := filepath.Glob(filepath.Join(s.Data, "buffer", "*"))
	var stored []byte
	for _, name := range files {
		data, _ := os.ReadFile(name)
		stored = append(stored, data...)
	}
	if !bytes.Contains(stored, []byte("${CORE_TOKEN}")) || bytes.Contains(stored, []byte(secret)) {
		t.Error("the buffer does not have the route with its variable unexpanded")
	}
}

func TestRenamingAnIngressOverABacklogHandsSubscribersNothingTwice(t *testing.T) {
	t.Parallel()
	devices := harness.Addr(t)
	config := func(ingress string) string {
		return fmt.Sprintf(`
ingress: {%s: {type: mqtt, listen: %q}}
routes: [{name: r, match: "a", to: [{egress: subscribers}, {egress: subscribers, topic: copy}]}]`, ingress, devices)
	}
	s := harness.StartSluice(t, config("before"))
	s.Run("pause", "subscribers")
	harness.Publish(t, devices, "a", "1", "2")
	s.Configure(config("after"))
	s.Restart()

	listener := listenForCommands(t, devices, "#")
	s.Run("resume", "subscribers")
	listener.want(t, "1", "2") // the copies alone
}
