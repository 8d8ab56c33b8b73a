package routing

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"sluice/internal/config"
	"sluice/internal/message"
)

// Keyed is what the rules that remember something for each key share.
type Keyed struct {
	// Key is a template. The default is the site and the topic.
	Key string `yaml:"key"`
	// MaxKeys is how many are remembered; past it the oldest ends early. The default is 10,000.
	MaxKeys int `yaml:"max_keys"`
}

const (
	defaultKeys = 10_000
	mostKeys    = 100_000
	longestTime = 366 * 24 * time.Hour
)

// A Step is a compiled rule that remembers, or that makes several messages of one.
// This package reads messages for it, and routing/stage carries it out.
type Step struct {
	Settings any
	Kind     string
	Name     string // its kind, and a number after the first of that kind
	Memory   string // its state is stored under this name

	// Identity is the settings that give its state a meaning. Steps of one Kind and
	// Identity can share a Memory, whatever their other settings.
	Identity string

	Capacity int      // of its state, in keys or messages
	Fields   []string // that Values reads, without "payload."

	holds  bool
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
func (s *Step) Holds() bool { return s.holds }

// keyed begins a step that remembers by key. The key and meaning make up its Identity.
func (c *compilation) keyed(k Keyed, meaning ...any) *Step {
	return &Step{
		Identity: fmt.Sprintf("%q%q", k.Key, meaning), Capacity: c.capacity("max_keys", k.MaxKeys),
		key: parseTemplate(k.Key, c.levels, c.faults.At("key")),
	}
}

func (c *compilation) capacity(key string, n int) int {
	if n < 0 || n > mostKeys {
		c.faults.At(key).Addf("%s must be from 1 to %d", key, mostKeys)
	}
	return cmp.Or(n, defaultKeys)
}

func (c *compilation) checkSpan(key string, d time.Duration, required bool) {
	if d < 0 || d > longestTime || required && d == 0 {
		c.faults.At(key).Addf("%s must be a length of time up to 366d, such as 30s", key)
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
