package routing

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"sluice/internal/config"
	"sluice/internal/message"
)

var toCore = []Destination{{Egress: "core"}}

func TestEveryMatchingRouteAppliesInOrder(t *testing.T) {
	table := compile(t,
		Config{Name: "exact", Match: "a/b", To: toCore},
		Config{Name: "web", Match: "#", From: []string{"web"}, To: toCore},
		Config{Name: "named", Match: "{first}/#", When: `first == "a"`, To: toCore},
		Config{Name: "all", Match: "#", To: toCore},
	)
	for _, c := range []struct{ ingress, topic, want string }{
		{"devices", "a/b", "exact named all"}, {"web", "a/b", "exact web named all"},
		{"devices", "a", "named all"}, {"devices", "b", "all"}, {"web", "$SYS/a", ""},
	} {
		var names []string
		for _, r := range table.Match(&message.Message{Ingress: c.ingress, Topic: c.topic}, make([]*Route, 1))[1:] {
			names = append(names, r.Name)
		}
		if got := strings.Join(names, " "); got != c.want {
			t.Errorf("%s from %s took %q, want %q", c.topic, c.ingress, got, c.want)
		}
	}
}

func TestARouteKeepsItsSettings(t *testing.T) {
	table := compile(t,
		Config{Name: "plain", Match: "#", To: toCore},
		Config{Name: "alarms", Match: "#", Lane: "Urgent", Sync: true, To: []Destination{
			{Egress: "core"}, {Egress: "archive"}, {Egress: "core", Topic: "x"},
		}},
	)
	if r := table.Route("plain"); r.Lane != message.Normal || r.Sync {
		t.Errorf("the defaults are lane %v and sync %v", r.Lane, r.Sync)
	}
	r := table.Routes()[1]
	if r.Index != 1 || r.Lane != message.Urgent || !r.Sync || !slices.Equal(r.Egresses, []string{"core", "archive"}) {
		t.Errorf("got %+v", r)
	}
}

func TestPlainMatchingAndRenderingDoNotAllocate(t *testing.T) {
	routes := []Config{{Name: "r", Match: "telemetry/{device}/#", To: []Destination{{Egress: "core", Topic: "t", Key: "{device}"}}}}
	for i := range 1000 {
		routes = append(routes, Config{Name: fmt.Sprint(i), Match: fmt.Sprintf("telemetry/pump-%d/#", i), To: toCore})
	}
	table, m := compile(t, routes...), reading("")
	matched, targets := make([]*Route, 0, 4), make([]Target, 0, 4)
	allocations := testing.AllocsPerRun(100, func() {
		matched = table.Match(m, matched[:0])
		targets, _ = matched[0].Render(m, "core", targets[:0])
	})
	if allocations != 0 || len(matched) != 2 || len(targets) != 1 {
		t.Errorf("%v allocations for %d routes and %d targets", allocations, len(matched), len(targets))
	}
}

func TestConditionsRunConcurrently(t *testing.T) {
	table := compile(t, conditional("payload.v % 2 == 0"))
	var all sync.WaitGroup
	for v := range 8 {
		all.Go(func() {
			for range 500 {
				if got := len(table.Match(reading(fmt.Sprintf(`{"v":%d}`, v)), nil)); got != 1-v%2 {
					t.Errorf("v=%d matched %d routes", v, got)
					return
				}
				table.Match(reading(`{}`), nil)
			}
		})
	}
	all.Wait()
	if stats := table.Route("r").Stats(); stats.Missing != 4000 || stats.Failed != 0 {
		t.Errorf("counted %+v", stats)
	}
}

func render(t testing.TB, d Destination, m *message.Message) ([]Target, error) {
	t.Helper()
	route := conditional("")
	d.Egress = "core"
	route.To = []Destination{{Egress: "archive", Topic: "other"}, d}
	return compile(t, route).Route("r").Render(m, "core", nil)
}

func TestTemplates(t *testing.T) {
	m := reading("\ufeff" + `{"id":9007199254740993,"a":{"b":"\u00fc","c":[1.50,true]},"x.y":"z","e":""}` + "\x00")
	m.Key = []byte{0xff, 0}
	for template, want := range map[string]string{
		"fixed":                                 "fixed",
		"{site}.{device}/{ rest }":              "plant-7.pump-1/motor/temp",
		"{topic}|{client}|{ingress}|{time}":     "telemetry/pump-1/motor/temp|c1|devices|2030-05-06T07:08:09Z",
		"{key}":                                 "\xff\x00",
		`{headers.x-kind} {headers["a.b"]}`:     "alarm dotted",
		"{headers.Content-Type}":                "application/json",
		"{payload.id}":                          "9007199254740993",
		"{payload.a.b} {payload.a.c[0]}":        "ü 1.50",
		"{payload.a.c.1} {payload['x.y']}":      "true z",
		"{payload.a.c}":                         "[1.50,true]",
		"{payload.e}":                           "",
		"{{{device}}}":                          "{pump-1}",
		strings.Repeat("{device}", 100) + "end": strings.Repeat("pump-1", 100) + "end",
	} {
		got, err := render(t, Destination{Key: template}, m)
		if err != nil || len(got) != 1 || string(got[0].Key) != want || got[0].Key == nil {
			t.Errorf("%s gave %v, %v; want %v", template, got, err, want)
		}
	}

	got, err := render(t, Destination{Site: "{device}", Expire: time.Hour}, m)
	if want := []Target{{Topic: m.Topic, Key: m.Key, Site: "pump-1", Expire: time.Hour}}; err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
}

func TestWhatCannotBeRenderedSaysWhy(t *testing.T) {
	for _, c := range []struct {
		to            Destination
		payload, want string
	}{
		{Destination{Key: "{payload.v}"}, `{"v":NaN,"w":1}`, `route "r": key "{payload.v}": payload.v is not a valid JSON value`},
		{Destination{Key: "{payload.v}"}, `{"v":null}`, "payload.v is missing from the message"},
		{Destination{Key: "{payload.v}"}, `v=1`, "payload is not a whole JSON object"},
		{Destination{Key: "{key}"}, ``, "key is missing"},
		{Destination{Topic: "a/{headers.nope}"}, ``, "headers.nope is missing"},
		{Destination{Topic: "a/{payload.v}"}, `{"v":"#"}`, "the topic has a + or a #"},
		{Destination{Topic: "{payload.v}"}, `{"v":""}`, "the topic is empty"},
		{Destination{Site: "{payload.v}"}, `{"v":""}`, "the site's name is empty"},
		{Destination{Key: "{payload}"}, strings.Repeat("x", 70_000), "over 65535 bytes"},
		{Destination{Key: "{payload}{payload}"}, strings.Repeat("x", 40_000), "over 65535 bytes"},
	} {
		if got, err := render(t, c.to, reading(c.payload)); err == nil || !strings.Contains(err.Error(), c.want) || len(got) > 0 {
			t.Errorf("%+v gave %d targets and %v; want %q", c.to, len(got), err, c.want)
		}
	}
	if _, err := render(t, Destination{Key: "{device}"}, &message.Message{Topic: "older"}); err == nil {
		t.Error("a level that the topic lacks was rendered")
	}
}

func TestIdenticalTargetsGetOneCopy(t *testing.T) {
	table := compile(t,
		Config{Name: "a", Match: "#", To: []Destination{{Egress: "core", Expire: time.Minute}, {Egress: "core", Key: "k", Expire: time.Hour}}},
		Config{Name: "b", Match: "#", To: []Destination{{Egress: "core", Topic: "{topic}"}, {Egress: "core", Key: "k", Expire: time.Minute}}},
		Config{Name: "c", Match: "#", To: []Destination{{Egress: "core", Topic: "u"}}},
	)
	var got []Target
	for _, r := range table.Routes() {
		got, _ = r.Render(&message.Message{Topic: "t"}, "core", got)
	}
	if want := []Target{{Topic: "t"}, {Topic: "t", Key: []byte("k"), Expire: time.Hour, Part: 1}, {Topic: "u"}}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestFaultsGiveThePlaceAndTheCure(t *testing.T) {
	match := func(s string) func(*Config) { return func(c *Config) { c.Match = s } }
	when := func(s string) func(*Config) { return func(c *Config) { c.When = s } }
	topic := func(s string) func(*Config) { return func(c *Config) { c.To[0].Topic = s } }
	for _, c := range []struct {
		change      func(*Config)
		place, want string
	}{
		{func(c *Config) { c.Name = "" }, "[1]+0", "has no name"},
		{func(c *Config) { c.Name = "first" }, "[1 name]+0", "also named"},
		{func(c *Config) { c.Name = "a\nb" }, "[1 name]+0", "control"},
		{func(c *Config) { c.From = []string{"web", "device"} }, "[1 from 1]+0", `no ingress named "device"; did you mean "devices"?`},
		{func(c *Config) { c.From = []string{} }, "[1 from]+0", "empty"},
		{func(c *Config) { c.Lane = "fast" }, "[1 lane]+0", "urgent, normal and bulk"},
		{func(c *Config) { c.To = nil }, "[1 to]+0", "no destination"},
		{func(c *Config) { c.To[0].Egress = "cor" }, "[1 to 0 egress]+0", `no egress named "cor"; did you mean "core"?`},
		{func(c *Config) { c.To[0].Egress = "elsewhere" }, "[1 to 0 egress]+0", "use one of core"},
		{func(c *Config) { c.To[0].Expire = -1 }, "[1 to 0 expire]+0", "negative"},
		{match(""), "[1 match]+0", "with the quotes"},
		{match("a/#/b"), "[1 match]+0", "last level"},
		{match("a/*"), "[1 match]+0", "not a wildcard"},
		{match("ü/pump-{n}"), "[1 match]+2", "whole level"},
		{match("a/{device-id}"), "[1 match]+2", "cannot name a level"},
		{match("a/{in}"), "[1 match]+2", "cannot name a level"},
		{match("a/{site}"), "[1 match]+2", "another name"},
		{match("{a}/{a}"), "[1 match]+4", "another name"},
		{match("{a...}/b"), "[1 match]+0", "must come last"},
		{when(`"é" == devise`), "[1 when]+7", `did you mean "device"?`},
		{when(`severity > 3`), "[1 when]+0", "payload.severity"},
		{when(`$env != nil`), "[1 when]+0", "nothing is named"},
		{when(`lenn(topic) > 3`), "[1 when]+0", `did you mean "len"?`},
		{when(`payload.v = 3`), "[1 when]+10", "compare with =="},
		{when(`true AND false`), "[1 when]+5", "lower case"},
		{when(`payload.v >`), "[1 when]+10", "unexpected token"},
		{when(`true and topic`), "[1 when]+9", "not true or false"},
		{when(`topic matches "("`), "[1 when]+14", "regular expression"},
		{when(`let site = 1; true`), "[1 when]+4", "another name"},
		{topic("é.{devise}"), "[1 to 0 topic]+3", `did you mean "device"?`},
		{topic("a.{site"), "[1 to 0 topic]+2", "no partner"},
		{topic("{}"), "[1 to 0 topic]+1", "name no field"},
		{topic("{site.name}"), "[1 to 0 topic]+1", "no parts"},
		{topic("{headers}"), "[1 to 0 topic]+1", "name one header"},
		{topic("{payload.a + 1}"), "[1 to 0 topic]+1", "only fields"},
		{topic("a/#"), "[1 to 0 topic]+0", "only a filter"},
	} {
		route, f := conditional(""), config.NewFaults()
		c.change(&route)
		Compile([]Config{{Name: "first", Match: "#", To: toCore}, route}, []string{"devices", "web"}, []string{"core"}, f)
		all := f.All()
		if len(all) != 1 || fmt.Sprintf("%v+%d", all[0].Path, all[0].Offset) != c.place || !strings.Contains(all[0].Text, c.want) {
			t.Errorf("%+v\n\tgave %+v\n\twant %q at %s", route, all, c.want, c.place)
		}
	}
}

func FuzzMatchAndTemplate(f *testing.F) {
	f.Add("a/{b}/{c...}", `x.{b}{{{payload.v[0]}}}{headers["n"]}`, "a/1/2/3", `{"v":["s"]}`)
	f.Fuzz(func(t *testing.T, match, template, topic, payload string) {
		faults := config.NewFaults()
		route := Config{Name: "r", Match: match, To: []Destination{{Egress: "core", Topic: template}}}
		table := Compile([]Config{route}, nil, []string{"core"}, faults)
		if len(faults.All()) > 0 || message.CheckTopic(topic) != nil {
			return
		}
		m := reading(payload)
		m.Topic = topic
		if targets, err := table.Route("r").Render(m, "core", nil); err == nil {
			if err := message.CheckTopic(targets[0].Topic); err != nil {
				t.Fatalf("rendered %q: %v", targets[0].Topic, err)
			}
		}
	})
}
