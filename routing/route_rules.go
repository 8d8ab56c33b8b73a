package routing

import (
	"errors"
	"fmt"
	"slices"

	"sluice/internal/config"
	"sluice/internal/message"
)

const maxRules = 64

func (r *Route) addRules(rules []Rule, levels []field, f config.Faults) {
	if len(rules) > maxRules {
		f.Addf("a route has at most %d rules", maxRules)
		return
	}
	r.edits = make([][]edit, 1)
	for i, rule := range rules {
		k, ok := rule.kind(f.At(i))
		if !ok {
			continue
		}
		c := newCompilation(levels, f.At(i, k.name))
		apply, step := k.compile(rule[k.name], c)
		if step != nil {
			step.Settings = rule[k.name]
			r.addStep(k.name, step, c.faults)
		} else {
			r.addEdit(k.name, apply)
		}
	}
}

func (r *Route) addEdit(kind string, apply edit) {
	r.edits[len(r.Steps)] = append(r.edits[len(r.Steps)], func(m *message.Message) error {
		if err := apply(m); err != nil {
			return fmt.Errorf("%s: %w", kind, err)
		}
		return nil
	})
}

func (r *Route) addStep(kind string, s *Step, f config.Faults) {
	s.Kind, s.Name = kind, kind
	for n := 2; slices.ContainsFunc(r.Steps, func(other *Step) bool { return other.Name == s.Name }); n++ {
		s.Name = fmt.Sprintf("%s-%d", kind, n)
	}
	s.Memory = s.Name
	r.Steps, r.edits = append(r.Steps, s), append(r.edits, nil)
	if r.Sync && s.Holds() {
		f.Addf("the route is sync, so this rule would hold back the publisher's acks; give it a route of its own")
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
