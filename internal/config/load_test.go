package config_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"sluice/internal/config"
	"sluice/internal/message"
)

type endpoint struct {
	Listen string `yaml:"listen"`
}

type listener struct {
	endpoint `yaml:",inline"`
	TLS      *struct {
		Cert config.Path `yaml:"cert"`
	} `yaml:"tls"`
}

type part struct {
	Type     string
	Listener listener
}

func (p *part) Types() []string       { return []string{"http", "mqtt"} }
func (p *part) Choose(typ string) any { p.Type = typ; return &p.Listener }

type route struct {
	Match string   `yaml:"match"`
	When  string   `yaml:"when"`
	From  []string `yaml:"from"`
}

type settings struct {
	Site   string                       `yaml:"site"`
	Data   config.Path                  `yaml:"data"`
	Wait   time.Duration                `yaml:"wait"`
	Count  uint8                        `yaml:"count"`
	Open   bool                         `yaml:"open"`
	Lanes  map[message.Lane]config.Size `yaml:"lanes"`
	Parts  map[string]part              `yaml:"parts"`
	Routes []route                      `yaml:"routes"`
}

func (s *settings) Check(f config.Faults) {
	for name, p := range s.Parts {
		if p.Listener.Listen == "" {
			f.At("parts", name, "listen").Addf("is required")
		}
	}
	for i, r := range s.Routes {
		if at := strings.Index(r.When, "="); at >= 0 {
			f.At("routes", i, "when").AddAtf(at, "stray =")
		}
	}
	if s.Open {
		f.At("open").Warnf("anyone can connect")
	}
}

const sample = `# A comment
site: 007
data: ./data
wait: 1d12h
count: 010
lanes: {Bulk: 1kib}
parts:
  a: &base {type: MQTT, listen: "${TEST_HOST}:${TEST_UNSET:-1883}", tls: {cert: /a.pem}}
  b:
    <<: *base
    listen: :80
    tls:
routes:
  - match: a/{device}/#   # needs no quotes
    from: a
    when: $${x} > $y
`

func TestValuesAreReadAsTheirSettingsAsk(t *testing.T) {
	t.Setenv("TEST_HOST", "${not: #yaml")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sample)
	if err != nil {
		t.Fatal(err)
	}
	want := settings{
		Site: "007", Data: "etc/data", Wait: 36 * time.Hour, Count: 10,
		Lanes:  map[message.Lane]config.Size{message.Bulk: 1024},
		Routes: []route{{Match: "a/{device}/#", From: []string{"a"}, When: "${x} > $y"}},
	}
	for name, text := range map[string]string{
		"plain":           sample,
		"BOM and CRLF":    "\ufeff" + strings.ReplaceAll(sample, "\n", "\r\n"),
		"UTF-16":          utf16,
		"trailing blanks": strings.ReplaceAll(sample, "\n", " \t\n\t\n"),
		"document marks":  "%YAML 1.2\n---\n" + sample + "...\n",
	} {
		t.Run(name, func(t *testing.T) {
			var got settings
			if _, err := config.Parse("etc/s.yaml", []byte(text), &got); err != nil {
				t.Fatal(err)
			}
			a, b := got.Parts["a"], got.Parts["b"]
			if a.Type != "mqtt" || a.Listener.Listen != "${not: #yaml:1883" || a.Listener.TLS.Cert != "/a.pem" {
				t.Errorf("a = %+v", a)
			}
			if b.Type != "mqtt" || b.Listener.Listen != ":80" || b.Listener.TLS == nil || b.Listener.TLS.Cert != "" {
				t.Errorf("b = %+v", b)
			}
			if got.Parts = nil; !reflect.DeepEqual(got, want) {
				t.Errorf("got  %+v\nwant %+v", got, want)
			}
		})
	}
}

// faults maps a file to the start of each line that it must be answered with.
var faults = map[string][]string{
	"sight: x\nsite: a\nsite: b\nwait: 5\ncount: 300\nopen: maybe\n": {
		"1:1: sight: unknown key; the keys here are count, data,",
		"3:1: site: is set twice, first on line 2",
		`4:7: wait: "5" is not a length of time`,
		"5:8: count: 300 is out of range",
		`6:7: open: "maybe" is neither true nor false`,
	},
	"parts:\n  a: {type: mqtt, lisen: x}\n  b: {type: mqt}\n  c: {listen: x}\n  d: {type: http}\n  e: http\n  f: {Type: http}\n": {
		`2:19: parts.a.lisen: unknown key; did you mean "listen"?`,
		`3:13: parts.b.type: unknown type "mqt"; did you mean "mqtt"?`,
		"4:6: parts.c: needs a type; the types are http, mqtt",
		"5:3: parts.d.listen: is required",
		"6:6: parts.e: must be a section",
		`7:7: parts.f.Type: unknown key; did you mean "type"?`,
	},
	"routes:\n- when: a = 1  \n- when: \"a = 1\"\n": {"2:11: routes[0].when: stray =", "3:12: routes[1].when: stray ="},
	"routes:\n  - match: #\n    when: {device}\n": {
		"2:12: routes[0].match: has no value, because YAML reads an unquoted #",
		`3:11: routes[0].when: YAML reads an unquoted { as the start of a section; put the value in quotes: "{device}"`,
	},
	"site: {device}/x\n":             {`1:7: YAML reads an unquoted { as the start of a section; put the value in quotes: "{device}/x"`},
	"routes: [{match: a.{site}}]\n":  {`1:18: YAML reads an unquoted { as the start of a section; put the value in quotes: "a.{site}"`},
	"routes: [{match: #}]\n":         {"1:18: YAML reads an unquoted #"},
	"routes: [{from: [${A}]}]\n":     {`1:18: inside [ ] or { }, YAML reads the braces of a variable as a section; put the value in quotes: "${A}"`},
	"site: [::1]:80\n":               {"1:7: YAML reads an unquoted ["},
	"site:a\nwait: 1s\n":             {`1:1: a space must follow "site:"`},
	"parts:\n\ta: 1\n":               {"2:1: YAML does not allow tabs"},
	"site:\u00a0a\nwait: 1s\n":       {"1:6: this is a no-break space"},
	"parts: {a: {type:mqtt}}":        {"1:13: parts.a.type:mqtt: unknown key; a space must follow the colon"},
	"site: !x\n":                     {"1:7: YAML reads a leading !"},
	"site: &a [*a]\n":                {"1:11: no anchor of this name"},
	"site: [a]\ndata: {a: b}\n":      {"1:7: site: must be a single value, not a list", "2:7: data: must be a single value, not a section"},
	"lanes: {slow: 1, bulk: lots}\n": {"1:9: lanes.slow: no lane is named", `1:24: lanes.bulk: "lots" is not a size`},
	"site: ${TEST_UNSET}\ndata: ${\n": {
		"1:7: site: the environment variable TEST_UNSET is not set", "2:7: data: write a variable as",
	},
	"open: yes\ncount: x\n":   {"1:7: warning: open: anyone can connect", `2:8: count: "x" is not a whole number`},
	"site: a\n---\nsite: b\n": {"3:1: a second YAML document"},
	"site: a\ndata: \xe9\n":   {"2:1: this line is not UTF-8"},
	"# nothing\n":             {"1:1: the file has no settings"},
	"- a\n":                   {"1:1: must be a section"},
}

func TestEveryFaultIsReportedOnceAtItsPlace(t *testing.T) {
	for text, want := range faults {
		_, err := config.Parse("s.yaml", []byte(text), new(settings))
		got := strings.Split(fmt.Sprint(err), "\n")
		ok := len(got) == len(want)
		for i := 0; ok && i < len(want); i++ {
			ok = strings.HasPrefix(got[i], "s.yaml:"+want[i])
		}
		if !ok {
			t.Errorf("%q gave\n%v\nwant\n%s", text, err, strings.Join(want, "\n"))
		}
	}
}

func TestAColonWithNoSpaceAfterItIsPartOfAValue(t *testing.T) {
	want := []route{{Match: "a:b", From: []string{"10.0.0.1:9092", "tls://u:p@b:1", ":80", "::1"}}}
	for _, text := range []string{
		"routes: [{match: a:b, from: [10.0.0.1:9092, tls://u:p@b:1, :80, '::1']}]",
		`{"routes":[{"match":"a:b","from":["10.0.0.1:9092","tls://u:p@b:1",":80","::1"]}],"count":1}`,
	} {
		var got settings
		if _, err := config.Parse("s.yaml", []byte(text), &got); err != nil || !reflect.DeepEqual(got.Routes, want) {
			t.Errorf("%s gave %+v, %v", text, got.Routes, err)
		}
	}
}

func TestWarningsAloneAreNoError(t *testing.T) {
	warnings, err := config.Parse("s.yaml", []byte("open: TRUE"), new(settings))
	if err != nil || len(warnings) != 1 {
		t.Fatalf("got %v and %v", warnings, err)
	}
}

func TestFilesPastALimitAreRefused(t *testing.T) {
	bomb := "routes:\n- &a0 {match: x}\n"
	for i := range 40 {
		bomb += fmt.Sprintf("- &a%d {<<: [*a%d, *a%[2]d]}\n", i+1, i)
	}
	for text, want := range map[string]string{
		strings.Repeat("# padding\n", 200_000):                    "larger than 1.0 MiB",
		strings.Repeat("[", 100_000):                              "nested more than 32 deep",
		strings.Repeat("- ", 100_000):                             "nested more than 32 deep",
		strings.Repeat("a: 1\n", 50_000):                          "more than 4096 entries",
		strings.Repeat("k", 1000) + ": 1":                         "longer than 256 bytes",
		"routes: {from: [" + strings.Repeat("a,", 150_000) + "]}": "more than 100000 values",
		bomb: "with its aliases expanded",
	} {
		if _, err := config.Parse("s.yaml", []byte(text), new(settings)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20q gave %.200v, want %q", text, err, want)
		}
	}
}

func TestLoadStartsPathsAtTheFile(t *testing.T) {
	name := filepath.Join(t.TempDir(), "s.yaml")
	var s settings
	if _, err := config.Load(name, &s); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("a missing file gave %v", err)
	}
	if err := os.WriteFile(name, []byte("data: here"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := config.Load(name, &s); err != nil || string(s.Data) != filepath.Join(filepath.Dir(name), "here") {
		t.Fatalf("got %q, %v", s.Data, err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(sample))
	for text := range faults {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		_, err := config.Parse("s.yaml", data, new(settings))
		var problems config.Problems
		if err != nil && !errors.As(err, &problems) {
			t.Fatalf("an error with no place: %v", err)
		}
		for _, p := range problems {
			if p.Line < 1 || p.Column < 1 || p.Text == "" {
				t.Fatalf("%+v", p)
			}
		}
	})
}
