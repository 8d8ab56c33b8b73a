package routing

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"sluice/internal/config"
	"sluice/internal/message"
)

// A Rule is one item of a route's rules. Exactly one of its fields is set.
type Rule struct {
	// Drop is a condition. A message for which it holds goes no further.
	Drop string `yaml:"drop"`
	// Validate is a JSON Schema file that the payload must satisfy.
	Validate config.Path `yaml:"validate"`
	// Pick lists the only fields that the payload keeps, and Remove those that it loses.
	Pick   []string `yaml:"pick"`
	Remove []string `yaml:"remove"`
	// Rename maps old fields to new.
	Rename map[string]string `yaml:"rename"`
	// Set maps fields to expressions. Replace does too, and the payload keeps nothing else.
	Set     map[string]string `yaml:"set"`
	Replace map[string]string `yaml:"replace"`
	// Headers maps names to templates.
	Headers map[string]string `yaml:"headers"`

	// Each of these is a Step.
	Split     *Split     `yaml:"split"`
	Sample    *Sample    `yaml:"sample"`
	Limit     *Limit     `yaml:"limit"`
	Dedupe    *Dedupe    `yaml:"dedupe"`
	Change    *Change    `yaml:"change"`
	Aggregate *Aggregate `yaml:"aggregate"`
	Delay     *Delay     `yaml:"delay"`
}

const maxRules = 64

// ErrDropped is the error for a message that a drop rule has taken out.
var ErrDropped = errors.New("dropped by a rule")

// An edit is a compiled rule that remembers nothing. It replaces fields of m, which
// is a shallow copy, and never writes to what they point at.
type edit func(m *message.Message) error

// kinds names the keys that a rule has.
func (rule *Rule) kinds() (kinds []string) {
	v := reflect.ValueOf(rule).Elem()
	for key, field := range config.Keys(v.Type()) {
		if !v.FieldByIndex(field.Index).IsZero() {
			kinds = append(kinds, key)
		}
	}
	slices.Sort(kinds)
	return kinds
}

func (r *Route) addRules(rules []Rule, levels []field, f config.Faults) {
	if len(rules) > maxRules {
		f.Addf("a route has at most %d rules", maxRules)
		return
	}
	r.edits = make([][]edit, 1)
	for i, rule := range rules {
		kinds := rule.kinds()
		switch {
		case len(kinds) == 0:
			f.At(i).Addf("the rule is empty; give it one of %s", strings.Join(slices.Sorted(maps.Keys(config.Keys(reflect.TypeFor[Rule]()))), ", "))
			continue
		case len(kinds) > 1:
			f.At(i).Addf("%s are rules of their own; start each with a dash, in the order that they apply", strings.Join(kinds, " and "))
			continue
		}
		kind, f := kinds[0], f.At(i, kinds[0])
		apply := compileEdit(&rule, levels, f)
		if apply == nil {
			r.addStep(kind, rule, levels, f)
			r.edits = append(r.edits, nil)
			continue
		}
		r.edits[len(r.Steps)] = append(r.edits[len(r.Steps)], func(m *message.Message) error {
			if err := apply(m); err != nil {
				return fmt.Errorf("%s: %w", kind, err)
			}
			return nil
		})
	}
}

// compileEdit returns nil for a rule that is a Step.
func compileEdit(rule *Rule, levels []field, f config.Faults) edit {
	switch {
	case rule.Drop != "":
		return compileDrop(rule.Drop, levels, f)
	case rule.Validate != "":
		return compileSchema(string(rule.Validate), f)
	case rule.Pick != nil:
		return compilePick(rule.Pick, f)
	case rule.Remove != nil:
		return compileRemove(rule.Remove, f)
	case rule.Rename != nil:
		return compileRename(rule.Rename, f)
	case rule.Set != nil:
		return compileSet(rule.Set, true, levels, f)
	case rule.Replace != nil:
		return compileSet(rule.Replace, false, levels, f)
	case rule.Headers != nil:
		return compileHeaders(rule.Headers, levels, f)
	}
	return nil
}

func compileDrop(text string, levels []field, f config.Faults) edit {
	when := compileCondition(text, levels, f)
	return func(m *message.Message) error {
		switch holds, err := when.eval(m); {
		case holds:
			return ErrDropped
		case errors.Is(err, errMissing):
			return nil
		default:
			return err
		}
	}
}

func compileHeaders(headers map[string]string, levels []field, f config.Faults) edit {
	names := slices.Sorted(maps.Keys(headers))
	values := make([]*Template, len(names))
	for i, name := range names {
		if name == "" || message.Reserved(name) {
			f.At(name).Addf("a header needs a name, and only Sluice sets those that start with sluice-; choose another")
		}
		values[i] = parseTemplate(headers[name], levels, f.At(name))
	}
	return func(m *message.Message) error {
		before := *m
		m.Headers, m.ContentType, m.ReplyTo, m.Correlation = nil, "", "", ""
		for name, value := range before.AllHeaders() {
			if !slices.ContainsFunc(names, func(set string) bool { return strings.EqualFold(set, name) }) {
				m.AddHeader(name, value)
			}
		}
		for i, template := range values {
			if template == nil {
				continue
			}
			value, err := template.Render(&before)
			if err != nil {
				return fmt.Errorf("%s: %w", names[i], err)
			}
			m.AddHeader(names[i], value)
		}
		return nil
	}
}

// Apply returns m as the rules between its last step and its next leave it: m itself
// if there are none. The error may be ErrDropped.
//
// Going by m.Step means that a backlog gets no rule twice when steps come or go.
func (r *Route) Apply(m *message.Message) (*message.Message, error) {
	if m.Step >= len(r.edits) || len(r.edits[m.Step]) == 0 {
		return m, nil
	}
	edited := *m
	for _, apply := range r.edits[m.Step] {
		if err := apply(&edited); err != nil {
			return nil, err
		}
	}
	return &edited, nil
}

// finish returns what a destination gets of a message, or nil if that is m as it is.
func (r *Route) finish(m *message.Message) (*message.Message, error) {
	if m.Fault != "" {
		return nil, errors.New(m.Fault)
	}
	if m.Step == 0 && r.edits == nil {
		return nil, nil
	}
	edited, err := r.Apply(m)
	if err != nil {
		return nil, err
	}
	finished := *edited
	finished.Step = 0
	return &finished, nil
}
