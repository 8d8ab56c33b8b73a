package routing

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"sluice/internal/message"
)

// Keyed is what the rules that remember something for each key share.
type Keyed struct {
	// Key is a template. The default is the site and the topic.
	Key string `yaml:"key"`
	// MaxKeys is how many are remembered; past it the least recent ends early. The default
	// is as many as the disk has room for.
	MaxKeys int `yaml:"max_keys"`
}

const (
	day         = 24 * time.Hour
	longestTime = 366 * day
)

// A Step is a compiled rule that remembers, or that makes several messages of one.
// routing/stage runs its Logic, and stores what that remembers.
type Step struct {
	Logic    Logic
	Settings any
	Kind     string
	Name     string // its kind, and a number after the first of that kind
	Memory   string // its state is stored under this name

	// Identity is the settings that give its state a meaning. Steps of one Kind and
	// Identity can share a Memory, whatever their other settings.
	Identity string

	MaxKeys int // the most entries that count, or zero for no limit

	holds, stateless bool
}

// Stage names the buffer's consumer that carries out a route's steps. No egress
// can have such a name.
func Stage(route string) string { return StagePrefix + route }

// StagePrefix begins every name that Stage gives.
const StagePrefix = "rules/"

// IsStage reports whether a consumer's name is one that Stage gives.
func IsStage(consumer string) bool { return strings.HasPrefix(consumer, StagePrefix) }

// Holds reports whether the step keeps messages, or what it has read from them, for later.
func (s *Step) Holds() bool { return s.holds }

// Remembers reports whether a rule's result depends on earlier messages, and so needs room for state.
func (r *Route) Remembers() bool {
	return slices.ContainsFunc(r.Steps, func(s *Step) bool { return !s.stateless })
}

// Forgetful reports whether it has steps, none of which remembers. Every hub then makes the same of a message.
func (r *Route) Forgetful() bool { return len(r.Steps) > 0 && !r.Remembers() }

// A keyer finds the key that a rule remembers a message under.
type keyer struct {
	template *Template // nil for the default
}

// keyed begins a step that remembers by key. The key and meaning make up its Identity.
func (c *compilation) keyed(k Keyed, meaning ...any) (*Step, keyer) {
	c.checkCount("max_keys", k.MaxKeys)
	s := &Step{Identity: fmt.Sprintf("%q%q", k.Key, meaning), MaxKeys: k.MaxKeys}
	return s, keyer{parseTemplate(k.Key, c.levels, c.faults.At("key"))}
}

// of returns a message's key, which may point into m, and the id of the key's entry.
// Tenants never share an entry, whatever the key.
func (k keyer) of(m *message.Message) (key, id string, err error) {
	if k.template == nil {
		key = m.Site + "/" + m.Topic
	} else {
		key, err = k.template.Render(m)
		if err != nil {
			return "", "", fmt.Errorf("key %q: %w", k.template.text, err)
		}
	}
	return key, digest(message.Tenant(m.Topic), key), nil
}

// given reports whether the config gives the key. Only then can several sites share one.
func (k keyer) given() bool { return k.template != nil }

func (c *compilation) checkCount(key string, n int) {
	if n < 0 {
		c.faults.At(key).Addf("%s must be 1 or more; leave it out for as many as the disk has room for", key)
	}
}

func (c *compilation) checkSpan(key string, d time.Duration, required bool) {
	if d < 0 || d > longestTime || required && d == 0 {
		c.faults.At(key).Addf("%s must be a length of time up to 366d, such as 30s", key)
	}
}

// payloadFields are the fields that a rule lists under the key "fields".
type payloadFields []field

func (c *compilation) fields(names []string) (all payloadFields) {
	for i, name := range names {
		all = append(all, parsePayloadField(name, c.faults.At("fields", i)))
	}
	return all
}

// label is a field's name without "payload.".
func (f *field) label() string { return strings.TrimPrefix(f.name, "payload.") }

// read appends each field as JSON to values, or "" where m lacks it. That m lacks them
// all is an error.
func (all payloadFields) read(m *message.Message, values []string) ([]string, error) {
	var absence error
	absent := 0
	for i := range all {
		value, err := all[i].json(m)
		if errors.Is(err, errMissing) {
			absence, absent = cmp.Or(absence, err), absent+1
		} else if err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	if absent == len(all) {
		return values, absence
	}
	return values, nil
}
