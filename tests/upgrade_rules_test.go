package tests

import (
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"sluice/tests/harness"
)

// Each file in ruleFixtures is a zip of a data folder with what rules remember, and is never changed.
const ruleFixtures = "testdata/rule-state"

// Sparkplug payloads: a birth that gives alias 1 to temp with the value 20, and the next seq with 21 for that alias.
const (
	fixtureBirth = "\x12\x0c\x0a\x04temp\x10\x01\x20\x08\x58\x14\x18\x00"
	fixtureData  = "\x12\x04\x10\x01\x58\x15\x18\x01"
)

func TestWhatRulesRememberedInEarlierVersionsStillHolds(t *testing.T) {
	t.Parallel()
	if *newFixture != "" {
		writeRuleFixture(t, filepath.Join(ruleFixtures, *newFixture+".zip"))
	}
	for _, file := range fixturesIn(t, ruleFixtures) {
		t.Run(filepath.Base(file), func(t *testing.T) { openRuleFixture(t, file) })
	}
}

func configureRules(t *testing.T, later, routes string) *webSite {
	web := harness.Addr(t)
	return &webSite{t: t, web: web, Sluice: harness.NewSluice(t, fmt.Sprintf(`
site: plant
buffer: {max_size: 1MB}
ingress: {web: {type: http, listen: %q}}
egress:
  results: {type: log, max_size: 1MB}
  later: %s
routes:
  - {name: alarm, match: alarm, rules: [{alarm: {raise: payload > 80}}], to: [{egress: results}]}
  - {name: change, match: change, rules: [{change: {deadband: 5}}], to: [{egress: results}]}
  - {name: sample, match: sample, rules: [{sample: {every: 3}}], to: [{egress: results}]}
  - {name: absent, match: absent, rules: [{absent: {for: 30d}}], to: [{egress: results}]}
  - {name: nodes, match: "spBv1.0/#", rules: [{decode: {format: sparkplug, rebirth: false}}], to: [{egress: results}]}
%s`, web, later, routes))}
}

func (s *webSite) publishEach(topic string, payloads ...string) {
	s.t.Helper()
	for _, payload := range payloads {
		if code := s.post("/v1/publish/"+topic, payload, nil); code != http.StatusAccepted {
			s.t.Fatalf("publishing to %s: %d", topic, code)
		}
	}
}

// results returns the topic and value of each message in a log, sorted, once there are at least n.
func (s *webSite) results(egress string, n int) (got []string) {
	s.t.Helper()
	harness.Eventually(s.t, fmt.Sprintf("%d messages in the log %q", n, egress), func() bool {
		got = nil
		for line := range strings.Lines(s.Run("tail", "--egress", egress, "--format", "json")) {
			payload := gjson.Parse(gjson.Get(line, "payload").String())
			if brief := payload.Get("[name,value,state]").Raw; payload.IsObject() && brief != "[]" {
				payload.Raw = brief
			}
			got = append(got, gjson.Get(line, "topic").String()+" "+payload.Raw)
		}
		return len(got) >= n
	})
	return slices.Sorted(slices.Values(got))
}

func writeRuleFixture(t *testing.T, file string) {
	webhook := harness.StartProxy(t, harness.Addr(t))
	webhook.Cut()
	s := configureRules(t, fmt.Sprintf(`{type: http, url: "http://%s/"}`, webhook.Addr),
		"  - {name: removed, match: removed, rules: [{remove: [secret]}], to: [{egress: later}]}")
	s.Start()
	s.publishEach("absent", "1")
	s.publishEach("alarm", "81")
	s.publishEach("change", `{"v":20}`)
	s.publishEach("sample", "1", "2")
	s.publishEach("spBv1.0/g/NBIRTH/n", fixtureBirth)
	s.publishEach("removed", `{"v":1,"secret":2}`)
	s.results("results", 4)
	harness.Eventually(t, "the stages to read all", func() bool { return len(s.Status("routes.@values.#.backlog").Array()) == 0 })
	s.Stop()
	stoppedAt(t, s.Data, nil, longAgo)
	writeZip(t, file, s.Data)
}

func openRuleFixture(t *testing.T, file string) {
	s := configureRules(t, "{type: log, max_size: 1MB}", "")
	readZip(t, file, s.Data)
	s.Start()
	s.publishEach("alarm", "82", "60")
	s.publishEach("change", `{"v":24}`, `{"v":26}`)
	s.publishEach("sample", "3", "4")
	s.publishEach("spBv1.0/g/NDATA/n", fixtureData)
	s.results("results", 8)
	s.Stop()
	stoppedAt(t, s.Data, nil, time.Now().AddDate(0, 0, -60))
	s.Start()

	want := []string{
		`absent ["absent"]`, "alarm 60", "alarm 81", `change {"v":20}`, `change {"v":26}`, "sample 1", "sample 4",
		`spBv1.0/g/NBIRTH/n ["temp",20]`, `spBv1.0/g/NDATA/n ["temp",21]`,
	}
	if got := s.results("results", len(want)); !slices.Equal(got, want) {
		t.Errorf("the rules gave\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
	if got := s.results("later", 1); !slices.Equal(got, []string{`removed {"v":1}`}) {
		t.Errorf("the stored version of a route gave %q", got)
	}
}
