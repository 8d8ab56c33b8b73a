package routing

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sluice/internal/config"
	"sluice/internal/message"
	"sluice/internal/seal"
)

// edits stands in for a buffer that keeps every version, across restarts.
type edits struct {
	t      *testing.T
	dir    string
	stored [][]byte
	number uint64
	table  *Table

	Routes []Config `yaml:"routes"`
}

func newEdits(t *testing.T) *edits { return &edits{t: t, dir: t.TempDir()} }

func (e *edits) Check(f config.Faults) {
	e.table = Compile(e.Routes, []string{"devices", "web"}, []string{"core", "archive"}, f)
}

// apply puts routes in force, and returns the Ref of the first.
func (e *edits) apply(routes ...string) string {
	e.t.Helper()
	if _, err := config.Parse(filepath.Join(e.dir, "sluice.yaml"), []byte("routes: ["+strings.Join(routes, ", ")+"]"), e); err != nil {
		e.t.Fatal(err)
	}
	stored := make([]Saved, len(e.stored))
	for i, data := range e.stored {
		if err := json.Unmarshal(data, &stored[i]); err != nil {
			e.t.Fatal(err)
		}
	}
	table, added := e.table.Adopt(stored, e.number)
	for _, r := range added {
		data, err := json.Marshal(r.Saved())
		if err != nil {
			e.t.Fatal(err)
		}
		e.stored = append(e.stored, data)
	}
	e.table = table
	e.number++
	if len(routes) == 0 {
		return ""
	}
	return table.Routes()[0].Ref()
}

func (e *edits) write(name, text string) {
	e.t.Helper()
	if err := os.WriteFile(filepath.Join(e.dir, name), []byte(text), 0o600); err != nil {
		e.t.Fatal(err)
	}
}

// deliver renders a message that waits for the core, as "TOPIC PAYLOAD" for each copy.
func (e *edits) deliver(ref string, m *message.Message) string {
	targets, err := e.table.Version(ref).AtEgress(m, "core", Latest).Render(m, "core", nil)
	if err != nil {
		return err.Error()
	}
	var copies []string
	for _, target := range targets {
		copies = append(copies, fmt.Sprintf("%s %s", target.Topic, target.Of(m).Payload))
	}
	return strings.Join(copies, "; ")
}

func routeR(settings string) string {
	if !strings.Contains(settings, "match:") {
		settings += `, match: "a/#"`
	}
	if !strings.Contains(settings, "to:") {
		settings += ", to: [{egress: core}]"
	}
	return "{name: r, " + strings.TrimPrefix(settings, ", ") + "}"
}

const (
	timesTen  = `{set: {v: "payload.v*10"}}`
	noSecret  = `{remove: secret}`
	noRepeats = `{dedupe: {within: 1h}}`
	rateLimit = `{limit: {per: 1s, messages: 1000}}`
)

func rulesOf(rules ...string) string { return "rules: [" + strings.Join(rules, ", ") + "]" }

func TestAWaitingMessageMovesOnlyWhereThatIsTheSameAsHavingComeInUnderTheEdit(t *testing.T) {
	const open, covered = `a/b {"v":1,"secret":2}`, `a/b {"v":1}`
	for _, c := range []struct {
		name     string
		versions []string // the message came in under the first
		steps    int
		want     string
	}{
		{"a template is corrected", []string{"to: [{egress: core, topic: typo}]", "to: [{egress: core, topic: right}]"}, 0, `right {"v":1,"secret":2}`},
		{"remove is added", []string{"", rulesOf(noSecret)}, 0, covered},
		{"remove is added after a step", []string{rulesOf(noRepeats), rulesOf(noRepeats, noSecret)}, 1, covered},
		{"a step is put in front", []string{rulesOf(timesTen, noRepeats), rulesOf(rateLimit, timesTen, noRepeats)}, 1, open},
		{"a step is put before remove", []string{rulesOf(noSecret), rulesOf(noRepeats, noSecret)}, 0, covered},
		{"the step before remove goes", []string{rulesOf(noRepeats, noSecret), rulesOf(timesTen)}, 1, covered},
		{"a rule moves behind its step", []string{rulesOf(timesTen, noRepeats), rulesOf(noRepeats, timesTen)}, 1, open},
		{"a cover outlasts a later edit", []string{"", rulesOf(noSecret), rulesOf(noRepeats, timesTen)}, 0, covered},
		{"an edit is undone", []string{rulesOf(noRepeats), rulesOf(rateLimit), rulesOf(noRepeats, noSecret)}, 1, covered},
		{"the match no longer takes it", []string{rulesOf(noSecret), `match: "other/#"`}, 0, covered},
		{"the match still takes it", []string{"", `match: "a/+", ` + rulesOf(noSecret)}, 0, covered},
		{"from no longer takes it", []string{rulesOf(noSecret), "from: web"}, 0, covered},
		{"when no longer takes it", []string{rulesOf(noSecret), `when: "payload.v > 1"`}, 0, covered},
		{"when still takes it", []string{"", `when: "payload.v > 0", ` + rulesOf(noSecret)}, 0, covered},
		{"when cannot be asked any more", []string{rulesOf(timesTen, noRepeats), `when: "payload.v > 0", ` + rulesOf(timesTen, noRepeats, noSecret)}, 1, open},
		{"the egress is no longer a destination", []string{rulesOf(noSecret), "to: [{egress: archive}]"}, 0, covered},
		{"a level means another", []string{
			`match: "{x}/+", rules: [{set: {v: x}}, ` + noRepeats + "]", `match: "+/{x}", rules: [{set: {v: x}}, ` + noRepeats + ", " + noSecret + "]",
		}, 1, open},
	} {
		e := newEdits(t)
		ref := e.apply(routeR(c.versions[0]))
		for _, version := range c.versions[1:] {
			e.apply(routeR(version))
		}
		m := &message.Message{Ingress: "devices", Topic: "a/b", Payload: []byte(`{"v":1,"secret":2}`), Step: c.steps}
		if got := e.deliver(ref, m); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
		e.apply()
		if got := e.deliver(ref, m); got != c.want {
			t.Errorf("%s, and then the route is removed: got %s, want %s", c.name, got, c.want)
		}
	}
}

func TestARuleThatVersionsShareHasOneMemory(t *testing.T) {
	const byTopic, window = `{dedupe: {key: "{topic}", within: 1h}}`, `{aggregate: {window: 1m}}`
	e := newEdits(t)
	for _, c := range []struct{ route, want string }{
		{routeR(rulesOf(noRepeats, window)), "r: dedupe aggregate"},
		{routeR(rulesOf(byTopic, timesTen, noRepeats, window)), "r: dedupe.1 dedupe aggregate"},
		{routeR(rulesOf(`{dedupe: {within: 2h}}`, byTopic, `{aggregate: {window: 5m}}`)), "r: dedupe dedupe.1 aggregate.2"},
		{routeR(rulesOf(byTopic)), "r: dedupe.1"},
		{routeR(rulesOf(noRepeats, window)), "r: dedupe.4 aggregate"},
		{strings.Replace(routeR(rulesOf(noRepeats, window)), "name: r", "name: renamed", 1), "r: dedupe.4 aggregate"},
		{routeR(rulesOf(rateLimit)), "r: limit"},
		{strings.Replace(routeR(rulesOf(rateLimit, window)), "name: r", "name: heir", 1), "heir: limit aggregate"},
		{routeR(rulesOf(window)), "r: aggregate"},
	} {
		e.apply(c.route)
		r := e.table.Routes()[0]
		got := r.Lineage + ":"
		for _, s := range r.Steps {
			got += " " + s.Memory
		}
		if got != c.want {
			t.Errorf("%s has %q, want %q", c.route, got, c.want)
		}
	}
}

func TestARouteThatTakesOverAnothersTrafficFollowsItAndSharesNoMessage(t *testing.T) {
	e := newEdits(t)
	ref := e.apply(routeR(rulesOf(noRepeats)))
	e.apply(`{name: heir, match: "+/b", `+rulesOf(noRepeats, noSecret)+`, to: [{egress: core}]}`, `{name: apart, match: "c/d/#", to: [{egress: core}]}`)
	heir, apart := e.table.Route("heir"), e.table.Route("apart")
	if ahead := heir.Follows(); len(ahead) != 1 || ahead[0].Ref() != ref || len(apart.Follows()) > 0 || apart.Queued() {
		t.Errorf("the heir follows %d versions, and the other %d", len(ahead), len(apart.Follows()))
	}
	if got := e.deliver(ref, &message.Message{Topic: "a/b", Payload: []byte(`{"secret":1}`), Step: 1}); got != `a/b {"secret":1}` {
		t.Errorf("got %s", got)
	}
}

func TestANameThatARenamedRouteHadBeginsANewLineage(t *testing.T) {
	e := newEdits(t)
	const renamed = `{name: renamed, match: "a/#", to: [{egress: core}]}`
	e.apply(strings.Replace(renamed, "renamed", "r", 1))
	e.apply(renamed)
	e.apply(renamed, routeR(rulesOf(noRepeats)))
	if again := e.table.Route("r"); again.Lineage != "r~2" {
		t.Errorf("two routes have the lineage %q", again.Lineage)
	}
}

func TestAnUnchangedRouteMakesNoVersion(t *testing.T) {
	e := newEdits(t)
	e.write("a.json", `{"type":"object"}`)
	const other = `{name: other, match: "#", to: [{egress: core}]}`
	e.apply(routeR("rules: [{validate: a.json}, {dedupe: {within: 60m}}]"), other)
	e.apply(other, routeR("rules: [{validate: a.json}, {dedupe: {within: 1h}}]"))
	if len(e.stored) != 2 || e.table.Revision("core") != 0 {
		t.Errorf("%d versions are stored, and the revision is %d", len(e.stored), e.table.Revision("core"))
	}
}

func TestAVersionKeepsItsFilesAndNoVariable(t *testing.T) {
	t.Setenv("VERSION_TOKEN", "hunter2")
	e := newEdits(t)
	e.write("a.json", `{"$ref":"b.json"}`)
	e.write("b.json", `{"required":["v"]}`)
	ref := e.apply(routeR(`rules: [{validate: a.json}, {set: {token: "'${VERSION_TOKEN}'"}}]`))
	if strings.Contains(string(e.stored[0]), "hunter2") {
		t.Errorf("a variable's value is stored: %s", e.stored[0])
	}
	for _, name := range []string{"a.json", "b.json"} {
		if err := os.Remove(filepath.Join(e.dir, name)); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("VERSION_TOKEN", "rotated")
	e.apply()
	good, bad := &message.Message{Topic: "a/b", Payload: []byte(`{"v":1}`)}, &message.Message{Topic: "a/b", Payload: []byte(`{}`)}
	if got := e.deliver(ref, good); got != `a/b {"v":1,"token":"rotated"}` {
		t.Errorf("a valid message gave %s", got)
	}
	if got := e.deliver(ref, bad); !strings.Contains(got, "missing property") {
		t.Errorf("an invalid message gave %s", got)
	}

	if err := os.Unsetenv("VERSION_TOKEN"); err != nil {
		t.Fatal(err)
	}
	e.apply()
	if got := e.deliver(ref, good); !strings.Contains(got, "VERSION_TOKEN is not set") {
		t.Errorf("without the variable it gave %s", got)
	}
	e.apply(routeR(""))
	if got := e.deliver(ref, good); got != `a/b {"v":1}` {
		t.Errorf("with a version to move to it gave %s", got)
	}
}

func TestAChangedFileIsAChangedRule(t *testing.T) {
	e := newEdits(t)
	e.write("a.json", `{}`)
	ref := e.apply(routeR(rulesOf("{validate: a.json}", noRepeats)))
	e.write("a.json", `{"required":["w"]}`)
	e.apply(routeR(rulesOf("{validate: a.json}", noRepeats, noSecret)))
	if got := e.deliver(ref, &message.Message{Topic: "a/b", Payload: []byte(`{"secret":1}`), Step: 1}); got != `a/b {"secret":1}` {
		t.Errorf("got %s", got)
	}
}

func TestEveryVersionTakesTodaysRecipient(t *testing.T) {
	e, ids := newEdits(t), map[string]string{}
	for _, name := range []string{"one", "two"} {
		public, _, id, err := seal.NewKey()
		if err != nil {
			t.Fatal(err)
		}
		e.write(name, string(public))
		ids[id] = name
	}
	ref := e.apply(routeR(rulesOf(noRepeats) + ", to: [{egress: core, topic: x}, {egress: core, topic: y}]"))
	for _, c := range []struct {
		routes []string
		want   string
	}{
		{[]string{routeR("to: [{egress: core, topic: y, encrypt_for: one}, {egress: core, topic: x}]")}, " one"},
		{[]string{routeR("to: [{egress: core, topic: z, encrypt_for: two}]")}, "two two"},
		{nil, "two two"},
		{[]string{`{name: heir, match: "#", to: [{egress: core, topic: x, encrypt_for: one}]}`}, "one two"},
	} {
		e.apply(c.routes...)
		m := &message.Message{Topic: "a/b", Step: 1}
		targets, err := e.table.Version(ref).AtEgress(m, "core", Latest).Render(m, "core", nil)
		if err != nil || len(targets) != 2 {
			t.Fatal(targets, err)
		}
		if got := ids[targets[0].Recipient.ID()] + " " + ids[targets[1].Recipient.ID()]; got != c.want {
			t.Errorf("after %s the copies are for %q, want %q", c.routes, got, c.want)
		}
	}
}

func TestOneCopyFindsItsDestinationAfterAnEdit(t *testing.T) {
	to := func(topics string) string {
		var all []string
		for topic := range strings.FieldsSeq(topics) {
			all = append(all, "{egress: core, topic: "+topic+"}")
		}
		return routeR("to: [" + strings.Join(all, ", ") + "]")
	}
	for _, c := range []struct{ before, copy, after, want string }{
		{"a b", "b", "b a", "b"},
		{"a b", "b", "c a b", "b"},
		{"a typo", "typo", "b a", "b"},
		{"a typo", "typo", "a b c", "b c"},
		{"a b", "b", "a", "b"},
		{"a b c", "c", "x y z", "z"},
		{"a", "a", "a b", "a b"},
	} {
		e := newEdits(t)
		ref := e.apply(to(c.before))
		e.apply(to(c.after))
		m := &message.Message{Topic: "a/b"}
		route, parts := e.table.Version(ref).ForCopy(m, "core", slices.Index(strings.Fields(c.before), c.copy))
		var got []string
		for _, part := range parts {
			got = append(got, route.to[part].topic.text)
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestADestinationSaysWhetherItsCopyIsRetained(t *testing.T) {
	e := newEdits(t)
	e.apply(routeR("to: [{egress: core, topic: own}, {egress: core, topic: kept, retain: true}, {egress: core, topic: live, retain: false}]"))
	for _, retained := range []bool{false, true} {
		m := &message.Message{Topic: "a/b", Payload: []byte("1"), Retain: retained}
		targets, err := e.table.Route("r").Render(m, "core", nil)
		if err != nil || targets[0].Of(m).Retain != retained || !targets[1].Of(m).Retain || targets[2].Of(m).Retain || m.Retain != retained {
			t.Errorf("a message with retain %v gave %+v, %v", retained, targets, err)
		}
	}
}

func TestAMessageThatClearsStaysEmptyThroughTheRules(t *testing.T) {
	e := newEdits(t)
	e.write("a.json", `{"required":["v"]}`)
	e.apply(routeR(rulesOf(`{drop: 'topic == "a/dropped"'}`, "{validate: a.json}", timesTen, "{replace: {w: '1'}}", noSecret, "{headers: {unit: C}}")))
	for _, m := range []*message.Message{{Topic: "a/b", Retain: true}, {Topic: "a/b", Tombstone: true}} {
		targets, err := e.table.Route("r").Render(m, "core", nil)
		if err != nil {
			t.Fatal(err)
		}
		got := targets[0].Of(m)
		if unit, _ := got.Header("unit"); !got.Clears() || unit != "C" {
			t.Errorf("%+v became %+v", m, got)
		}
	}
	for _, m := range []*message.Message{{Topic: "a/dropped", Retain: true}, {Topic: "a/b"}} {
		if _, err := e.table.Route("r").Render(m, "core", nil); err == nil {
			t.Errorf("%+v passed", m)
		}
	}
}
