package conf

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"sluice/gateway/adapter"
	"sluice/gateway/catalog"
	"sluice/internal/config"
	"sluice/routing/rehearsal"
)

func write(t *testing.T, name, text string) {
	t.Helper()
	if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestWithNoFileTheConfigIsTheLocalExample(t *testing.T) {
	want, err := Load("../../configs/local.yaml")
	if err != nil {
		t.Fatal(err)
	}
	t.Chdir(t.TempDir())
	got, err := Load("")
	if err != nil {
		t.Fatal(err)
	}
	if !reflect.DeepEqual([]any{got.Ingress, got.Egress}, []any{want.Ingress, want.Egress}) || len(config.Diff(got.Routes, want.Routes)) > 0 {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
	if got.Data != "data" || got.Admin.Listen != "127.0.0.1:9600" {
		t.Errorf("data is %q and admin %q", got.Data, got.Admin.Listen)
	}
	if _, err := Load(DefaultFile); err == nil {
		t.Error("a file that was named and is missing gave no error")
	}
}

func TestPeekMindsOnlyTheKeysAskedFor(t *testing.T) {
	name := filepath.Join(t.TempDir(), "s.yaml")
	for text, fails := range map[string]bool{
		"site: ${TEST_UNSET}\ndata: /d":      false,
		"routes: [{name: a}]\ndata: /d":      false,
		"data: ${TEST_UNSET}":                true,
		"dta: /d":                            true,
		"data: /d\nadmin: {listen: nowhere}": true,
		"data: /d\nsite: [":                  true,
	} {
		write(t, name, text)
		cfg, err := Peek(name, "data", "admin")
		if fails != (err != nil) || !fails && cfg.Data != "/d" {
			t.Errorf("%q gave %v", text, err)
		}
	}
}

func TestRoutesAreRehearsedWithoutTheirSecrets(t *testing.T) {
	name := filepath.Join(t.TempDir(), "s.yaml")
	write(t, filepath.Join(filepath.Dir(name), "any.json"), "{}")
	write(t, name, `
egress: {core: {type: log}}
routes:
  - {name: out, match: out, to: [{egress: core, encode: {format: json, schema: any.json, registry: "${TEST_UNSET}", register: true}}]}
  - {name: in, match: in, rules: [{decode: {format: json, registry: "http://127.0.0.1:1", registry_token: {file: absent}}}], to: [{egress: core}]}`)
	if _, err := Load(name); err == nil || strings.Count(err.Error(), "\n") != 1 {
		t.Errorf("a gateway should be told of each secret and no more, and gets: %v", err)
	}
	cfg, err := Peek(name, "routes")
	if err != nil {
		t.Fatal(err)
	}
	got := cfg.Rehearsal().Run(time.Now(), []rehearsal.Input{{Topic: "out", Payload: "7"}, {Topic: "in", Payload: "\x00\x00\x00\x00\x017"}})
	if len(got) != 2 || string(got[0].Encoded) != "\x00\x00\x00\x00\x007" || !strings.Contains(got[1].Dead, "cannot be read here") {
		t.Errorf("the outcomes are %+v", got)
	}
}

func TestPeekTakesNoOtherEgressForASlip(t *testing.T) {
	name := filepath.Join(t.TempDir(), "s.yaml")
	write(t, name, `egress: {core: {type: log}, core2: {type: http, url: "${TEST_UNSET}"}}`)
	if _, err := Peek(name, "egress.core"); err != nil {
		t.Error(err)
	}
	if _, err := Peek(name, "egress.core2"); err == nil {
		t.Error("the fault of the egress that was asked for was passed over")
	}
}

func TestExamplesAreValid(t *testing.T) {
	examples := map[string]string{}
	names, _ := filepath.Glob("../../configs/*.yaml")
	for _, name := range names {
		examples[name] = read(t, name)
	}
	if len(examples) == 0 {
		t.Fatal("found no examples")
	}
	const reference = "../../docs/configuration.md"
	for _, block := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(read(t, reference), -1) {
		examples[reference+" "+block[1][:10]] = block[1]
	}
	for name, text := range examples {
		for _, variable := range regexp.MustCompile(`\$\{(\w+)\}`).FindAllStringSubmatch(text, -1) {
			t.Setenv(variable[1], "broker.example:9092")
		}
		if cfg, err := Parse(name, []byte(text)); err != nil || len(cfg.Warnings) > 0 {
			t.Errorf("%v%v", err, cfg.Warnings)
		}
	}
}

// Each type's keys must be on a page that the reference links from the type's row,
// or in the reference itself.
func TestEveryKeyIsDocumented(t *testing.T) {
	reference := read(t, "../../docs/configuration.md")
	link := regexp.MustCompile(`\]\(([\w-]+\.md)`)
	check := func(row string, settings any) {
		pages, found := reference, false
		for line := range strings.Lines(reference) {
			if strings.HasPrefix(line, "| "+row+" |") {
				found = true
				for _, page := range link.FindAllStringSubmatch(line, -1) {
					pages += read(t, "../../docs/"+page[1])
				}
			}
		}
		if !found {
			t.Errorf("the reference has no row for %s", row)
		}
		for _, key := range keysUnder(reflect.TypeOf(settings)) {
			if !regexp.MustCompile("[`.]" + key + "[`.:[]").MatchString(pages) {
				t.Errorf("%s: the key %s is not documented", row, key)
			}
		}
	}
	for key, field := range config.Keys(reflect.TypeFor[Config]()) {
		check("`"+key+"`", reflect.Zero(field.Type).Interface())
	}
	for side, types := range map[string][]*adapter.Type{"ingress": catalog.Ingress(), "egress": catalog.Egress()} {
		for _, typ := range types {
			if typ.New != nil { // a small build leaves some out
				check(side+" | `"+typ.Name+"`", typ.New().Config())
			}
		}
	}
}

func keysUnder(t reflect.Type) (keys []string) {
	if cataloged, ok := reflect.New(t).Interface().(config.Cataloged); ok {
		for name, key := range cataloged.Keys() {
			keys = slices.Concat(keys, []string{name}, keysUnder(key.Type))
		}
		return keys
	}
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map:
		return keysUnder(t.Elem())
	case reflect.Struct:
		for key, field := range config.Keys(t) {
			keys = slices.Concat(keys, []string{key}, keysUnder(field.Type))
		}
	}
	return keys
}
