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
		c.readFile = func(path string) ([]byte, error) { return r.readFile(i, path, path == c.watched) }
		apply, step := k.compile(rule[k.name], c)
		if r.decoding == nil {
			r.decoding = c.decoding
		}
		if step != nil {
			step.Settings = rule[k.name]
			r.addStep(k.name, step, c.faults)
			r.stepRules = append(r.stepRules, i)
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
func (r *Route) Apply(m *message.Message) (*message.Message, error) {
	if r.Unusable != nil {
		return nil, r.Unusable
	}
	if m.Step >= len(r.edits) {
		return m, nil
	}
	return r.applyEdits(r.edits[m.Step], m, true)
}

// applyEdits counts a missing row only if asked, since each egress applies the last rules for itself.
func (r *Route) applyEdits(edits []edit, m *message.Message, counts bool) (*message.Message, error) {
	if len(edits) == 0 {
		return m, nil
	}
	if m.Clears() {
		return applyToClearing(edits, m)
	}
	edited := *m
	for _, apply := range edits {
		err := apply(&edited)
		if missing, ok := errors.AsType[*missingRow](err); ok {
			if counts {
				r.CountMissingRow()
			}
			if missing.then == nil {
				continue
			}
		}
		if err != nil {
			return nil, err
		}
	}
	return &edited, nil
}

// applyToClearing keeps the payload of a message that clears a value empty, so that it
// clears the copies too. A rule that needs a payload is passed over, and the others apply.
func applyToClearing(edits []edit, m *message.Message) (*message.Message, error) {
	for _, apply := range edits {
		edited := *m
		err := apply(&edited)
		if errors.Is(err, ErrDropped) {
			return nil, err
		}
		if err == nil && len(edited.Payload) == 0 {
			m = &edited
		}
	}
	return m, nil
}

// finish returns what a destination gets of a message, or nil if that is m as it is.
func (r *Route) finish(m *message.Message, egress string) (*message.Message, error) {
	switch {
	case m.Fault != "":
		return nil, errors.New(m.Fault)
	case r.Unusable != nil:
		return nil, r.Unusable
	case m.Step == 0 && m.Retry == 0 && r.edits == nil:
		return nil, nil
	}
	edited, err := r.applyEdits(r.lastEdits(m.Step), m, len(r.Egresses) > 0 && r.Egresses[0] == egress)
	if err != nil {
		return nil, err
	}
	finished := *edited
	finished.Step, finished.Retry = 0, 0
	return &finished, nil
}

// lastEdits returns the rules that a message at an egress has yet to pass. Only one of
// format 1, whose version was not stored, can have passed more or fewer steps than r has.
func (r *Route) lastEdits(steps int) []edit {
	switch {
	case steps >= len(r.edits):
		return nil
	case steps == 0 && len(r.Steps) > 0:
		return slices.Concat(r.edits...)
	}
	return r.edits[len(r.Steps)]
}
