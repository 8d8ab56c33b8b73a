package rehearsal

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"sluice/internal/config"
	"sluice/internal/message"
	"sluice/routing"
	"sluice/routing/codec"
)

// Cases is a file of them. Set Site before it is loaded.
type Cases struct {
	Site *Site

	// Start is when each case begins. The default is the start of 2026.
	Start string `yaml:"start"`
	Cases []Case `yaml:"cases"`

	start time.Time
}

// A Case is messages, and everything that is to come of them.
type Case struct {
	Name string `yaml:"name"`
	// Route is the only one whose outcomes count. The default is all.
	Route    string        `yaml:"route"`
	Messages []Input       `yaml:"messages"`
	Expect   []Expectation `yaml:"expect"`
}

// An Expectation describes an Outcome. What it leaves out may be anything.
type Expectation struct {
	Route   string            `yaml:"route"`
	Egress  string            `yaml:"egress"`
	Topic   *string           `yaml:"topic"`
	Key     *string           `yaml:"key"`
	Site    *string           `yaml:"site"`
	Headers map[string]string `yaml:"headers"`
	Payload *string           `yaml:"payload"`
	At      *time.Duration    `yaml:"at"`
	// Dead is part of a dead letter's reason. Without it, the outcome must not be one.
	Dead string `yaml:"dead"`
}

// Check refuses a file whose cases could pass without testing anything.
func (c *Cases) Check(f config.Faults) {
	var err error
	c.start, err = routing.ParseMessageTime(cmp.Or(c.Start, "2026-01-01"))
	if err != nil {
		f.At("start").Addf("%q is %v", c.Start, err)
	}
	if len(c.Cases) == 0 {
		f.At("cases").Addf("there is no case; add one, with a name, messages and expect")
	}
	for i, one := range c.Cases {
		f := f.At("cases", i)
		if one.Name == "" || len(one.Messages) == 0 || one.Expect == nil {
			f.Addf("a case needs a name, messages and expect; to expect nothing, write expect: []")
		}
		if one.Route != "" && c.Site.Routes.Route(one.Route) == nil {
			f.At("route").Addf("the config has no route named %q", one.Route)
		}
		var latest time.Duration
		for j, in := range one.Messages {
			if err := c.Site.Check(in); err != nil {
				f.At("messages", j).Addf("%v", err)
			}
			if in.At != 0 && in.At < latest {
				f.At("messages", j, "at").Addf("this is before an earlier message; at counts from the start of the case")
			}
			latest = max(latest, in.At)
		}
	}
}

// Check says why the site could not get an input.
func (s *Site) Check(in Input) error {
	if in.Ingress != "" && !slices.Contains(s.Ingresses, in.Ingress) {
		return fmt.Errorf("no ingress is named %q; use one of %s", in.Ingress, strings.Join(s.Ingresses, ", "))
	}
	if _, err := base64.StdEncoding.DecodeString(in.Payload); err != nil && in.Base64 {
		return fmt.Errorf("the payload is not base64: %w", err)
	}
	return message.CheckTopic(in.Topic)
}

// Try runs a case, and returns each way in which it failed.
func (c *Cases) Try(one Case) (failures []string) {
	left := slices.DeleteFunc(c.Site.Run(c.start, one.Messages), func(o Outcome) bool { return one.Route != "" && o.Route != one.Route })
	for n, want := range one.Expect {
		i := slices.IndexFunc(left, func(o Outcome) bool { return want.Egress == "" || o.Egress == want.Egress })
		if i < 0 {
			failures = append(failures, fmt.Sprintf("expect[%d]: nothing more came out for it", n))
			continue
		}
		for _, difference := range want.compare(left[i]) {
			failures = append(failures, fmt.Sprintf("expect[%d]: %s", n, difference))
		}
		left = slices.Delete(left, i, i+1)
	}
	for _, o := range left {
		what := fmt.Sprintf("%s %s", o.Topic, o.Message.Payload)
		if o.Dead != "" {
			what = "a dead letter: " + o.Dead
		}
		failures = append(failures, fmt.Sprintf("not expected: at %v route %s sent %s %s", o.At, o.Route, o.Egress, what))
	}
	return failures
}

func (e Expectation) compare(o Outcome) (differences []string) {
	switch {
	case e.Dead == "" && o.Dead != "":
		return []string{"it is a dead letter: " + o.Dead}
	case e.Dead != "" && o.Dead == "":
		return []string{fmt.Sprintf("it is not a dead letter, but goes to %s as %s", o.Egress, o.Message.Payload)}
	case !strings.Contains(o.Dead, e.Dead):
		return []string{"it is a dead letter for another reason: " + o.Dead}
	}
	check := func(what, got string, want *string) {
		if want != nil && got != *want {
			differences = append(differences, fmt.Sprintf("%s is %q, not %q", what, got, *want))
		}
	}
	if e.Route != "" {
		check("the route", o.Route, &e.Route)
	}
	check("the topic", o.Topic, e.Topic)
	check("the key", string(o.Key), e.Key)
	check("the site", o.Site, e.Site)
	for _, name := range slices.Sorted(maps.Keys(e.Headers)) {
		got, _ := o.Message.Header(name)
		check("header "+name, got, new(e.Headers[name]))
	}
	if e.At != nil && o.At != *e.At {
		differences = append(differences, fmt.Sprintf("it comes at %v, not %v", o.At, *e.At))
	}
	if got := string(o.Message.Payload); e.Payload != nil && got != *e.Payload && !sameJSON(got, *e.Payload) {
		differences = append(differences, fmt.Sprintf("the payload is %s, not %s", got, *e.Payload))
	}
	return differences
}

func sameJSON(a, b string) bool {
	decode := func(text string) (v any) {
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.UseNumber()
		_ = decoder.Decode(&v) // it is valid
		return v
	}
	return json.Valid([]byte(a)) && json.Valid([]byte(b)) && sameValue(decode(a), decode(b))
}

// sameValue compares numbers exactly: as floats, two large ids could pass as one.
func sameValue(a, b any) bool {
	switch a := a.(type) {
	case map[string]any:
		b, ok := b.(map[string]any)
		return ok && maps.EqualFunc(a, b, sameValue)
	case []any:
		b, ok := b.([]any)
		return ok && slices.EqualFunc(a, b, sameValue)
	case json.Number:
		b, _ := b.(json.Number)
		x, y := codec.Number(string(a)), codec.Number(string(b))
		return a == b || x != nil && y != nil && x.Cmp(y) == 0
	}
	return a == b
}
