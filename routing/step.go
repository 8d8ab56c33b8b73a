package routing

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"sluice/internal/config"
	"sluice/internal/message"
)

// Split makes a message of each item of an array.
type Split struct {
	// Field is the array. The default is the payload itself.
	Field string `yaml:"field"`
	// Keep lists fields of the payload to copy into each item.
	Keep []string `yaml:"keep"`
}

// Keyed is what the rules that remember something for each key share.
type Keyed struct {
	// Key is a template. The default is the site and the topic.
	Key string `yaml:"key"`
	// MaxKeys is how many are remembered; past it the oldest ends early. The default is 10,000.
	MaxKeys int `yaml:"max_keys"`
}

// Sample passes a key's first message, and then one in Every.
type Sample struct {
	Keyed
	Every int `yaml:"every"`
}

// Limit passes at most Messages of a key, by default one, in the Per that starts with the first.
type Limit struct {
	Keyed
	Messages int           `yaml:"messages"`
	Per      time.Duration `yaml:"per"`
}

// Dedupe drops what repeats a message that passed Within this time. With no Key, a
// repeat has the same site, topic and payload.
type Dedupe struct {
	Keyed
	Within time.Duration `yaml:"within"`
}

// Change passes a message if a value differs from that of the key's last to pass.
type Change struct {
	Keyed
	// Fields are the values. The default is the whole payload.
	Fields []string `yaml:"fields"`
	// Deadband is how far a number may move without counting as a change. The default is 0.
	Deadband float64 `yaml:"deadband"`
	// Heartbeat lets a message pass unchanged once none has for this long. The default is never.
	Heartbeat time.Duration `yaml:"heartbeat"`
}

// Aggregate makes one message of a key's messages in each Window.
type Aggregate struct {
	Keyed
	Window time.Duration `yaml:"window"`
	// Fields are the numbers to sum up. With none, messages are only counted.
	Fields []string `yaml:"fields"`
}

// Delay keeps a message back.
type Delay struct {
	// For is how long, unless the message has the Header and that says otherwise.
	For    time.Duration `yaml:"for"`
	Header string        `yaml:"header"`
	// Max is the most that a header may ask for. The default is a day.
	Max time.Duration `yaml:"max"`
	// MaxMessages is how many may wait; more are dead letters. The default is 10,000.
	MaxMessages int `yaml:"max_messages"`
}

const (
	defaultKeys = 10_000
	mostKeys    = 100_000
	longestTime = 366 * 24 * time.Hour

	// MaxItems bounds the messages that a split makes of one.
	MaxItems = 10_000
)

// A Step is a compiled rule that remembers, or that makes several messages of one.
// This package reads messages for it, and routing/stage carries it out.
type Step struct {
	Rule
	Kind     string
	Name     string   // its kind, and a number after the first of that kind; its state is stored under it
	Capacity int      // of its state, in keys or messages
	Fields   []string // that Values reads, without "payload."

	key    *Template
	fields []field
	keep   [][]string
}

// Stage names the buffer's consumer that carries out a route's steps. No egress
// can have such a name.
func Stage(route string) string { return StagePrefix + route }

// StagePrefix begins every name that Stage gives.
const StagePrefix = "rules/"

// Holds reports whether the step keeps messages, or what it has read from them, for later.
func (s *Step) Holds() bool { return s.Aggregate != nil || s.Delay != nil }

func (r *Route) addStep(kind string, rule Rule, levels []field, f config.Faults) {
	s := &Step{Rule: rule, Kind: kind, Name: kind}
	for n := 2; slices.ContainsFunc(r.Steps, func(other *Step) bool { return other.Name == s.Name }); n++ {
		s.Name = fmt.Sprintf("%s-%d", kind, n)
	}
	r.Steps = append(r.Steps, s)
	if r.Sync && s.Holds() {
		f.Addf("the route is sync, so this rule would hold back the publisher's acks; give it a route of its own")
	}
	span := func(key string, d time.Duration, required bool) {
		if d < 0 || d > longestTime || required && d == 0 {
			f.At(key).Addf("%s must be a length of time up to 366d, such as 30s", key)
		}
	}
	capacity := func(key string, n int) {
		if s.Capacity = cmp.Or(n, defaultKeys); n < 0 || n > mostKeys {
			f.At(key).Addf("%s must be from 1 to %d", key, mostKeys)
		}
	}
	keyed := func(k Keyed) {
		s.key = parseTemplate(k.Key, levels, f.At("key"))
		capacity("max_keys", k.MaxKeys)
	}
	switch {
	case rule.Split != nil:
		s.addField(cmp.Or(rule.Split.Field, "payload"), f.At("field"))
		s.keep = parsePaths(rule.Split.Keep, f.At("keep"))
	case rule.Sample != nil:
		keyed(rule.Sample.Keyed)
		if rule.Sample.Every < 1 {
			f.At("every").Addf("say how many messages give one, as in every: 10")
		}
	case rule.Limit != nil:
		keyed(rule.Limit.Keyed)
		span("per", rule.Limit.Per, true)
		if rule.Limit.Messages < 0 {
			f.At("messages").Addf("messages must be 1 or more")
		}
	case rule.Dedupe != nil:
		keyed(rule.Dedupe.Keyed)
		span("within", rule.Dedupe.Within, true)
	case rule.Change != nil:
		keyed(rule.Change.Keyed)
		span("heartbeat", rule.Change.Heartbeat, false)
		if band := rule.Change.Deadband; band < 0 || math.IsNaN(band) || math.IsInf(band, 0) {
			f.At("deadband").Addf("deadband must be a number, 0 or more")
		}
		for i, name := range rule.Change.Fields {
			s.addField(name, f.At("fields", i))
		}
		if len(s.fields) == 0 {
			s.addField("payload", f)
		}
	case rule.Aggregate != nil:
		keyed(rule.Aggregate.Keyed)
		span("window", rule.Aggregate.Window, true)
		for i, name := range rule.Aggregate.Fields {
			if s.addField(name, f.At("fields", i)); slices.Contains(s.Fields[:i], s.Fields[i]) {
				f.At("fields", i).Addf("%s is listed twice; remove one", name)
			}
		}
	case rule.Delay != nil:
		capacity("max_messages", rule.Delay.MaxMessages)
		span("for", rule.Delay.For, rule.Delay.Header == "")
		span("max", rule.Delay.Max, false)
	}
}

func (s *Step) addField(name string, f config.Faults) {
	found := parsePayloadField(name, f)
	s.fields, s.Fields = append(s.fields, found), append(s.Fields, strings.TrimPrefix(found.name, "payload."))
}

// Key returns the key that the step remembers m under.
func (s *Step) Key(m *message.Message) (string, error) {
	if s.key == nil {
		return m.Site + "/" + m.Topic, nil
	}
	key, err := s.key.Render(m)
	if err != nil {
		return "", fmt.Errorf("key %q: %w", s.key.text, err)
	}
	return key, nil
}

// Values returns each of Fields as JSON, or "" where m lacks it. That m lacks them
// all is an error.
func (s *Step) Values(m *message.Message) ([]string, error) {
	values := make([]string, len(s.fields))
	var absence error
	absent := 0
	for i := range s.fields {
		var err error
		switch values[i], err = s.fields[i].json(m); {
		case errors.Is(err, errMissing):
			absence, absent = cmp.Or(absence, err), absent+1
		case err != nil:
			return nil, err
		}
	}
	if absent == len(values) {
		return values, absence
	}
	return values, nil
}

// Items returns the payloads that a split makes of m, and the size of those messages
// in all: each has its own copy of the headers.
func (s *Step) Items(m *message.Message) (items [][]byte, size int, err error) {
	array, err := s.fields[0].json(m)
	if err != nil {
		return nil, 0, err
	}
	if array[0] != '[' {
		return nil, 0, fmt.Errorf("%s is not an array", s.fields[0].name)
	}
	kept := make([]*value, len(s.keep))
	if len(kept) > 0 {
		parent, err := parseObject(m)
		if err != nil {
			return nil, 0, err
		}
		for i, path := range s.keep {
			kept[i] = parent.get(path)
		}
	}
	envelope := len(m.Append(nil)) - len(m.Payload)
	gjson.Parse(array).ForEach(func(_, found gjson.Result) bool {
		item := &value{raw: found.Raw}
		for i, path := range s.keep {
			if kept[i] != nil && item.get(path) == nil && !item.set(path, kept[i]) {
				err = fmt.Errorf("item %d has no object to keep %s in", len(items), strings.Join(path, "."))
			}
		}
		items = append(items, item.append(nil))
		if size += envelope + len(items[len(items)-1]); len(items) > MaxItems || size > maxResult {
			err = fmt.Errorf("%s makes more than %d messages, or more than %v", s.fields[0].name, MaxItems, config.Size(maxResult))
		}
		return err == nil
	})
	return items, size, err
}
