package tests

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"sluice/tests/harness"
	"sluice/tls/tlstest"
)

const (
	alertRules = "../deploy/monitoring/alerts.yaml"
	dashboard  = "../deploy/monitoring/dashboard.json"
)

// sampleOf returns the value of one series, or -1.
func sampleOf(metrics, series string) float64 {
	_, rest, _ := strings.Cut(metrics, "\n"+series+" ")
	text, _, _ := strings.Cut(rest, "\n")
	if value, err := strconv.ParseFloat(text, 64); err == nil {
		return value
	}
	return -1
}

func TestMetricsOfAHubAreSoundDocumentedAndAllThatTheDashboardAndAlertsName(t *testing.T) {
	t.Parallel()
	harness.Need(t, "promtool")
	ca, devices, link := tlstest.New(t), harness.Addr(t), harness.Addr(t)
	hub := harness.StartSluice(t, fmt.Sprintf(`
site: hub
fleet: {ca_key: %q, addresses: [%q]}
tenants: {acme: {users: [acme-*]}}
ingress:
  devices: {type: mqtt, listen: %q}
  sites: {type: link, listen: %q, %s}
egress:
  archive: {type: log}
  away: {type: mqtt, address: %q}
routes:
  - {name: up, from: [sites], match: "#", to: [{egress: archive}, {egress: away}]}
  - {name: down, from: [devices], match: "cmd/{target}", to: [{egress: sites, site: "{target}"}]}
`, filepath.Join(ca.Dir, "ca-key.pem"), link, devices, link, tlsKey(ca.Issue("hub")), harness.Addr(t)))
	edge := startLinkEdge(t, "plant-7", ca.Issue("plant-7"), link, "")
	harness.Publish(t, edge.devices, "secret-topic", "1", "2")
	harness.Publish(t, devices, "cmd/made-up", "x")
	hub.WaitStatus("egress.archive.delivered", 2)
	hub.WaitStatus("egress.archive.backlog", 0)
	hub.WaitStatus("fleet.strays.made-up", 1)
	managed := harness.NewSluice(t, "")
	managed.Join(hub.Run("fleet", "invite", "plant-8"), strings.Clone)
	managed.Start()
	managed.Run("pause", "central")
	hub.WaitStatus("fleet.sites.plant-8.findings.#", 1)
	hub.Run("pause", "archive")
	hub.Configure("egress: {archive: {type: lgo}}")
	hub.Try("reload", "--admin", hub.Status("admin").Str)

	var metrics string
	harness.Eventually(t, "the backlog to age", func() bool {
		_, metrics = hub.Get("/metrics")
		return sampleOf(metrics, `sluice_egress_oldest_message_age_seconds{egress="away"}`) > 0.5
	})
	harness.Output(t, metrics, "promtool", "check", "metrics")
	for series, want := range map[string]float64{
		`sluice_egress_oldest_message_age_seconds{egress="archive"}`: 0,
		`sluice_egress_paused{egress="archive"}`:                     1,
		`sluice_egress_paused{egress="away"}`:                        0,
		`sluice_hub_edges{ingress="sites",state="online"}`:           2,
		`sluice_fleet_site_findings{edge="plant-8",level="fault"}`:   1,
		`sluice_hub_edges{ingress="sites",state="offline"}`:          0,
		`sluice_edge_messages_total{edge="plant-7",ingress="sites"}`: 2,
		`sluice_config_last_reload_successful`:                       0,
		`sluice_config_reload_failures_total`:                        1,
		`sluice_tenant_connections{tenant="acme"}`:                   0,
	} {
		if got := sampleOf(metrics, series); got != want {
			t.Errorf("%s is %v, want %v", series, got, want)
		}
	}
	if sampleOf(metrics, "sluice_buffer_sync_duration_seconds_count") < 2 || sampleOf(metrics, "sluice_buffer_sync_duration_seconds_sum") <= 0 {
		t.Error("no syncs were timed")
	}
	if found := regexp.MustCompile(`.*(secret-topic|made-up).*`).FindString(metrics); found != "" {
		t.Errorf("a publisher has chosen a label: %s", found)
	}
	for _, name := range regexp.MustCompile(`\b(sluice|process)_\w+`).FindAllString(textOf(t, alertRules)+textOf(t, dashboard), -1) {
		if !regexp.MustCompile(`\n` + name + `[ {]`).MatchString(metrics) {
			t.Errorf("there is no metric %s", name)
		}
	}
	manual := textOf(t, "../docs/monitoring.md")
	for _, name := range regexp.MustCompile(`# TYPE (sluice_\w+)`).FindAllStringSubmatch(metrics, -1) {
		if !strings.Contains(manual, "`"+name[1]+"`") {
			t.Errorf("%s is not documented", name[1])
		}
	}
}

func TestAlertsFireAsTestedAndLeadToTheRunbook(t *testing.T) {
	t.Parallel()
	cases := strings.Replace(alertRules, ".yaml", "_test.yaml", 1)
	harness.Output(t, "", "promtool", "check", "rules", alertRules)
	harness.Output(t, "", "promtool", "test", "rules", cases)
	runbook := strings.ToLower(textOf(t, "../docs/runbook.md"))
	for _, rule := range strings.Split(textOf(t, alertRules), "- alert: ")[1:] {
		name, _, _ := strings.Cut(rule, "\n")
		_, anchor, _ := strings.Cut(strings.TrimSpace(rule), "docs/runbook.md#")
		if !strings.Contains(runbook, "\n## "+strings.ReplaceAll(anchor, "-", " ")+"\n") {
			t.Errorf("%s leads to no section %q", name, anchor)
		}
		if !strings.Contains(textOf(t, cases), `"`+name+`"`) || !strings.Contains(textOf(t, "../docs/monitoring.md"), "`"+name+"`") {
			t.Errorf("%s is not both tested and documented", name)
		}
	}
}

// promtool parses a query offline only as a rule, so each becomes one.
func TestTheDashboardsQueriesParse(t *testing.T) {
	t.Parallel()
	text := textOf(t, dashboard)
	var rules []map[string]string
	for i, query := range gjson.Get(text, "panels.#.targets.#.expr|@flatten").Array() {
		rules = append(rules, map[string]string{"record": fmt.Sprint("query", i), "expr": strings.ReplaceAll(query.Str, "$__rate_interval", "5m")})
	}
	if !json.Valid([]byte(text)) || len(rules) != strings.Count(text, `"expr"`) {
		t.Fatalf("read only %d queries", len(rules))
	}
	file := filepath.Join(t.TempDir(), "queries.yaml")
	groups, _ := json.Marshal(map[string]any{"groups": []any{map[string]any{"name": "dashboard", "rules": rules}}})
	if err := os.WriteFile(file, groups, 0o600); err != nil {
		t.Fatal(err)
	}
	harness.Output(t, "", "promtool", "check", "rules", file)
}
