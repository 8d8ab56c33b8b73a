package routing

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sluice/internal/config"
	"sluice/internal/message"
	"sluice/routing/codec"
)

type oneRoute struct {
	Rules []Rule `yaml:"rules"`
	Sync  bool   `yaml:"sync"`
	route *Route
}

func (c *oneRoute) Check(f config.Faults) {
	route := Config{Name: "r", Match: "plant/{line}", Sync: c.Sync, Rules: c.Rules, To: toCore}
	c.route = compileRoute(route, Saved{}, nil, []string{"core"}, f)
	newTable([]*Route{c.route}, map[string][]*Route{"r": {c.route}})
}

// withRules compiles YAML in a folder that has some schemas.
func withRules(t testing.TB, yaml string) (*Route, error) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"s.json":      "\ufeff" + `{"required":["id"],"properties":{"id":{"maximum":9007199254740992},"a":{"items":{"$ref":"item.json"}}}}`,
		"item.json":   `{"properties":{"v":{"type":"number"}}}`,
		"remote.json": `{"$ref":"https://schemas.invalid/s.json"}`,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	var c oneRoute
	_, err := config.Parse(filepath.Join(dir, "f.yaml"), []byte(yaml), &c)
	return c.route, err
}

func TestRulesReshapeAndCheckPayloads(t *testing.T) {
	deep := `{"a":` + strings.Repeat("[", 100) + strings.Repeat("]", 100) + "}"
	for _, c := range []struct{ rules, in, want string }{ // a want that starts with ! is part of an error
		{`pick: [id, s.t, absent]`, "{\"x\":1, \"s\":{\"t\":1.50,\"u\":2},\"id\":9007199254740993}\x00", `{"id":9007199254740993,"s":{"t":1.50}}`},
		{`pick: [s, s.t]`, `{"s":{"t":1,"u":2}}`, `{"s":{"t":1,"u":2}}`},
		{`pick: ['["a.b"]']`, `{"a.b":1,"a":{"b":2}}`, `{"a.b":1}`},
		{`pick: [PM2.5, PM10]`, `{"PM2.5":12,"PM10":20,"x":1}`, `{"PM2.5":12,"PM10":20}`},
		{`pick: [air.PM2.5.max]`, `{"air":{"PM2":1,"PM2.5":{"max":3,"min":2}}}`, `{"air":{"PM2.5":{"max":3}}}`},
		{`pick: [rs.v]`, `{"rs":[{"v":1}]}`, `!payload.rs is [{"v":1}], and rs.v needs an object there`},
		{`remove: [user.pin]`, `{"user.pin":1,"user":[{"pin":2,"n":1.0},[{"pin":3}],4]}`, `{"user":[{"n":1.0},[{}],4]}`},
		{`rename: {PM2.5: pm25}`, `{"PM2.5":12}`, `{"pm25":12}`},
		{`set: {PM2.5: 'payload["PM2.5"] * 2'}`, `{"PM2.5":12}`, `{"PM2.5":24}`},
		{`set: {ip: payload.net.ip}`, `{"net.ip":"a"}`, `{"net.ip":"a","ip":"a"}`},
		{`set: {meta.site: site}`, `{"meta":null}`, `{"meta":{"site":"here"}}`},
		{`replace: {v: payload}`, "\n\x02\x08\x00", `{"v":"\n\u0002\u0008\u0000"}`},
		{`replace: {v: payload}`, "\xff\x00", `!payload has the bytes ff 00, and JSON needs text in UTF-8; put it in toBase64()`},
		{`pick: [w]`, `{"w":1,"v":NaN}`, `!pick: payload.v is not a valid JSON value: NaN`},
		{`pick: [w]`, `[1]`, `!not a JSON object: [1]`},
		{`pick: [w]`, ``, `!payload is not a valid JSON value`},
		{`pick: [a]`, deep, `!nested more than 64`},
		{`remove: [pin, s.pin]`, `{"pin":1,"s":{"pin":2,"k":3},"p\u0069n":4}`, `{"s":{"k":3}}`},
		{`rename: {a: b, b: a, c: n.c, absent: x}`, `{"a":1,"b":2,"c":3}`, `{"b":1,"a":2,"n":{"c":3}}`},
		{`rename: {a: b.c}`, `{"a":1,"b":2}`, `!payload.b.c cannot be set, as payload.b is 2 and not an object`},
		{`set: {f: payload.c * 1.8 + 32, site: site, at: time, l: line}`, `{"c":10}`, `{"c":10,"at":"1970-01-01T00:00:01Z","f":50,"l":"a<b","site":"here"}`},
		{`set: {copy: payload.id}`, `{"id":123456789012345678901234567890}`, `{"id":123456789012345678901234567890,"copy":123456789012345678901234567890}`},
		{`set: {a: "3"}`, `{"a":1,"b":0,"a":2}`, `{"a":3,"b":0}`},
		{`set: {u: 'payload.u ?? "C"'}`, `{}`, `{"u":"C"}`},
		{`set: {f: payload.c + 1}`, `{}`, `!set: f: payload.c is missing`},
		{`set: {f: payload.c / 0}`, `{"c":1}`, `!payload.c is 1, and payload.c / 0 divides by zero`},
		{`replace: {v: payload}`, "21.50\r\n", `{"v":21.50}`},
		{`replace: {v: payload}`, `ON`, `{"v":"ON"}`},
		{`replace: {v: payload}`, `{"v":NaN}`, `!payload.v is not a valid`},
		{`replace: {w: payload.w}`, `{"v":NaN,"w":1}`, `{"w":1}`},
		{`drop: payload.v < 0`, `{"v":-1}`, `!dropped`},
		{`drop: payload.v < 0`, "{\"w\":NaN}\x00", "{\"w\":NaN}\x00"},
		{`drop: payload.v < 0`, `{"v":NaN}`, `!drop: payload.v is not a valid`},
		{`validate: s.json`, "{\"id\":9007199254740992}\x00", "{\"id\":9007199254740992}\x00"},
		{`validate: s.json`, `{"id":9007199254740993}`, `!validate: payload.id: maximum`},
		{`validate: s.json`, `{}`, `!missing property 'id'`},
		{`validate: s.json`, `{"id":1,"a":[{"v":1},{"v":"x"}]}`, `!payload.a.1.v: got string, want number; it holds "x"`},
		{`validate: s.json`, `{"id":1e999999999}`, `!exponent`},
		{`validate: s.json`, `"` + strings.Repeat("x", codec.MaxValidated) + `"`, `!payload is over`},
	} {
		route, err := withRules(t, "rules:\n- "+c.rules)
		if err != nil {
			t.Errorf("%s: %v", c.rules, err)
			continue
		}
		m := &message.Message{Topic: "plant/a<b", Site: "here", Time: 1e9, Payload: []byte(c.in)}
		targets, err := route.Render(m, "core", nil)
		if cause, fails := strings.CutPrefix(c.want, "!"); fails {
			if !strings.Contains(fmt.Sprint(err), cause) || errors.Is(err, ErrDropped) != (cause == "dropped") {
				t.Errorf("%s on %.60s gave the error %v, want %q", c.rules, c.in, err, cause)
			}
		} else if err != nil {
			t.Errorf("%s on %s: %v", c.rules, c.in, err)
		} else if got := string(targets[0].Message.Payload); got != c.want {
			t.Errorf("%s on %s gave %s, want %s", c.rules, c.in, got, c.want)
		}
		if string(m.Payload) != c.in {
			t.Errorf("%s changed the message that other routes see", c.rules)
		}
	}
}

func TestAnEmptyRetainedMessageStaysEmptyThroughEveryEdit(t *testing.T) {
	route, err := withRules(t, `rules: [{set: {a: site}}, {replace: {v: payload}}, {pick: [v]}, {validate: s.json}, {time: ts}, {headers: {l: "{line}"}}]`)
	if err != nil {
		t.Fatal(err)
	}
	targets, err := route.Render(&message.Message{Topic: "plant/a", Retain: true}, "core", nil)
	if err != nil {
		t.Fatal(err)
	}
	if m := targets[0].Message; !m.Clears() || len(m.Headers) != 1 {
		t.Errorf("it became %+v", m)
	}
}

func TestAHeadersRuleReplacesAndRemoves(t *testing.T) {
	route, err := withRules(t, `rules: [{headers: {X-Line: "{line}/{headers.x-line}", debug: "", content-type: text/plain}}]`)
	if err != nil {
		t.Fatal(err)
	}
	m := &message.Message{Topic: "plant/a", ContentType: "old"}
	for _, name := range []string{"x-line", "DEBUG", "kept"} {
		m.AddHeader(name, "1")
	}
	got, err := route.Apply(m)
	if err != nil || got.ContentType != "text/plain" || fmt.Sprint(got.Headers, m.Headers) != "[{kept 1} {X-Line a/1}] [{x-line 1} {DEBUG 1} {kept 1}]" {
		t.Errorf("got %+v, %v from %+v", got, err, m)
	}
}

func TestARuleThatCannotCompileHasItsPlace(t *testing.T) {
	for rule, want := range map[string]string{
		`set: {a: payload.x + lien}`:     `f.yaml:2:24: rules[0].set.a: nothing is named "lien"`,
		`drop: payload.PM2.5 > 3`:        `write a name with a dot like payload["PM2.5"]`,
		`drop: payload.a matches "("`:    `needs a regular expression`,
		`drop: time > date("soon")`:      `date("soon") needs a time such as`,
		`drop: time.Huor() > 3`:          `did you mean "Hour"`,
		`drop: upper() == "A"`:           `upper has too few arguments`,
		`drop: len(payload)`:             `len(payload) is not true or false`,
		`{pick: [a], drop: "true"}`:      `drop and pick are rules of their own`,
		`{}`:                             `the rule is empty`,
		`pick: ["a[0]"]`:                 `cannot go into an array`,
		`pick: ["a..b"]`:                 `does not name a field`,
		`headers: {Sluice-Id: x}`:        `only Sluice sets`,
		`validate: remote.json`:          `nothing is fetched from the network`,
		`validate: absent.json`:          `absent.json`,
		`aggregate: {fields: [v]}`:       `window must be a length of time`,
		`sample: {every: 2, key: "{x}"}`: `rules[0].sample.key: nothing is named "x"`,
		`change: {max_keys: -1}`:         `max_keys must be 1 or more`,
		"delay: {for: 1s}\nsync: true":   `would hold back the publisher's acks`,
	} {
		if _, err := withRules(t, "rules:\n- "+rule); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s gave %v, want %s", rule, err, want)
		}
	}
}

func FuzzReshapingGivesJSONOrAnError(f *testing.F) {
	route, err := withRules(f, `rules: [{rename: {a: b.c}}, {remove: [d.e]}, {set: {f.g: payload}}, {pick: [b, d, f]}]`)
	if err != nil {
		f.Fatal(err)
	}
	for _, seed := range []string{`{"a":1,"d":{"e":[],"h":"\""}}`, `{"a":{},"a":2,"b":{}}`, `{"v":NaN}`, `{"`, `{,`, `{"a":`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, payload string) {
		if m, err := route.Apply(&message.Message{Payload: []byte(payload)}); err == nil {
			if _, err := parseJSON(string(m.Payload)); errors.Is(err, errMalformed) {
				t.Errorf("%q became %q", payload, m.Payload)
			}
		}
	})
}
