//go:build !small

package conf

import (
	"flag"
	"io/fs"
	"os"
	"path"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/goccy/go-yaml"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"sluice/internal/config/schema"
)

var update = flag.Bool("update", false, "write the generated files again")

func TestTheSchemaIsCurrent(t *testing.T) {
	want, err := schema.Generate("Sluice", reflect.TypeFor[Config](), os.DirFS("../.."))
	switch {
	case err != nil:
		t.Fatal(err)
	case *update:
		write(t, "schema.json", string(want))
	case Schema != string(want):
		t.Error("a setting or its comment has changed; run `go generate ./gateway/conf`")
	}
}

// validator returns a function that says what the schema has against a config.
func validator(t *testing.T) func(text string) error {
	compiled, err := jsonschema.NewCompiler().Compile("schema.json")
	if err != nil {
		t.Fatal(err)
	}
	return func(text string) error {
		data, err := yaml.YAMLToJSON([]byte(text))
		if err != nil {
			return err
		}
		value, err := jsonschema.UnmarshalJSON(strings.NewReader(string(data)))
		if err != nil {
			return err
		}
		return compiled.Validate(value)
	}
}

func TestEveryExampleSatisfiesTheSchema(t *testing.T) {
	validate, seen := validator(t), 0
	isConfig, blocks := regexp.MustCompile(`(?m)\A(#.*\n|\s*\n)*(site|data|ingress|egress|routes|buffer|tenants|admin|subscribers):`), regexp.MustCompile("(?s)```yaml\n(.*?)```")
	check := func(name, text string) {
		if isConfig.MatchString(text) {
			seen++
			if err := validate(text); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
	for _, dir := range []string{"configs", "docs"} {
		err := fs.WalkDir(os.DirFS("../.."), dir, func(name string, _ fs.DirEntry, err error) error {
			switch path.Ext(name) {
			case ".yaml":
				check(name, read(t, "../../"+name))
			case ".md":
				for _, block := range blocks.FindAllStringSubmatch(read(t, "../../"+name), -1) {
					check(name, block[1])
				}
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	if t.Logf("%d examples", seen); seen < 30 {
		t.Error("some examples were not found")
	}
}

func TestTheSchemaAndTheLoaderAgree(t *testing.T) {
	t.Setenv("TEST_NUMBER", "7")
	validate := validator(t)
	for text, good := range map[string]bool{
		"site: 7\nlog:": true,
		"buffer: {max_size: 10GiB, sync_interval: 1s, lanes: {bulk: {when_full: drop_oldest}}}":      true,
		"tenants:\n  a:\n    users: ada\n    max_connections: ${TEST_NUMBER}\n    message_rate: 0.5": true,
		"ingress: {a: {type: mqtt, listen: ':1883', anonymous: yes}}":                                true,
		"egress: {a: {type: rabbitmq, url: 'amqp://localhost'}}":                                     true,

		"sight: a":                               false,
		"site: [a]":                              false,
		"buffer: {sync_interval: 5}":             false,
		"buffer: {max_size: large}":              false,
		"tenants: {a: {max_connections: many}}":  false,
		"admin: {token: {path: a}}":              false,
		"egress: {a: {max_age: 1h}}":             false,
		"egress: {a: {type: stomp}}":             false,
		"egress: {a: {type: log, brokers: [a]}}": false,
		"ingress: {a: {type: mqtt, listen: ':1883', anonymous: sure}}":       false,
		"routes: [{name: a, match: a, to: {egress: subscribers, topik: b}}]": false,
	} {
		_, loaded := Parse("sluice.yaml", []byte(text))
		if validated := validate(text); good != (loaded == nil) || good != (validated == nil) {
			t.Errorf("%s\nthe loader: %v\nthe schema: %v", text, loaded, validated)
		}
	}
}
