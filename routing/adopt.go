package routing

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"

	"sluice/internal/config"
)

// A Saved is a version of a route as it is stored. It holds no secret: variables stay
// unexpanded in Source, and so have today's values in every version.
type Saved struct {
	Lineage string        `json:"lineage"`
	Version uint64        `json:"version"`
	Source  config.Source `json:"source"`

	// The buffer knows these by name, so no variable may change them.
	Name     string   `json:"name"`
	Egresses []string `json:"egresses"`           // of each destination
	Memories []string `json:"memories,omitempty"` // of each step

	Files      map[string][]byte `json:"files,omitempty"`      // that its rules have read, by absolute path
	Recipients map[int][]byte    `json:"recipients,omitempty"` // public keys, by destination

	// Retired says that the last config did not have the lineage. It is stored apart.
	Retired bool `json:"-"`
}

// Saved returns what is to be stored of this version.
func (r *Route) Saved() Saved {
	s := Saved{
		Lineage: r.Lineage, Version: r.Version, Source: r.settings.source, Name: r.Name,
		Files: map[string][]byte{}, Recipients: map[int][]byte{},
	}
	for i, d := range r.to {
		s.Egresses = append(s.Egresses, d.egress)
		if d.recipient != nil {
			s.Recipients[i] = d.recipient.Bytes()
		}
	}
	for _, step := range r.Steps {
		s.Memories = append(s.Memories, step.Memory)
	}
	for _, f := range r.files {
		s.Files[f.path] = f.data
	}
	return s
}

// afterRules stands for a rule's index in a file that a destination has read.
const afterRules = maxRules

// A ruleFile is one that a rule has read.
type ruleFile struct {
	rule int
	path string
	data []byte

	watched bool // it is read again when it changes
}

// readFile reads a file for the rule with this index. A stored version gets the file as it
// was when the version was made.
func (r *Route) readFile(rule int, path string, watched bool) ([]byte, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	if err := r.settings.source.Admit(path); err != nil {
		return nil, err
	}
	data, stored := r.saved.Files[path]
	if !stored {
		data, err = os.ReadFile(path)
		if err != nil {
			return nil, err
		}
	}
	r.files = append(r.files, ruleFile{rule, path, data, watched})
	return data, nil
}

// restore compiles a stored version. One that no longer compiles keeps its shape, so that
// its messages can still move to a later version.
func restore(s Saved) *Route {
	var c Config
	unread := s.Source.Decode(&c)
	c.Name = s.Name
	c.To = append(c.To, make([]Destination, max(0, len(s.Egresses)-len(c.To)))...)
	for i, egress := range s.Egresses {
		c.To[i].Egress = egress
	}
	faults := config.NewFaults()
	r := compileRoute(c, s, c.From, s.Egresses, faults)
	r.Lineage, r.Version, r.settings.source = s.Lineage, s.Version, s.Source
	for i := range min(len(r.Steps), len(s.Memories)) {
		r.Steps[i].Memory = s.Memories[i]
	}
	for _, fault := range faults.All() {
		if unread == nil && !fault.Warning {
			unread = errors.New(fault.Text)
		}
	}
	if unread != nil {
		r.Unusable = fmt.Errorf("the version that it came in under cannot be read: %w; restart Sluice once that is mended", unread)
	}
	return r
}

// Adopt returns a table with t's routes and the stored versions, which come oldest first.
// A route that differs from its last stored version, or comes back, becomes a version with this number,
// and is among the added: those must be stored before any message goes by them.
func (t *Table) Adopt(stored []Saved, number uint64) (_ *Table, added []*Route) {
	versions, retired := map[string][]*Route{}, map[string]bool{}
	for _, s := range stored {
		versions[s.Lineage], retired[s.Lineage] = append(versions[s.Lineage], restore(s)), s.Retired
	}
	routes := make([]*Route, len(t.routes))
	for i, r := range t.routes {
		routes[i] = r.clone()
		// Paths are compared as the stored versions have them, which is absolute.
		if c := new(Config); r.settings.source.Decode(c) == nil {
			routes[i].settings = *c
			routes[i].settings.source = r.settings.source
		}
	}
	findLineages(routes, versions, retired, number)
	for _, r := range routes {
		earlier := versions[r.Lineage]
		r.inheritMemories(earlier, number)
		if n := len(earlier); n > 0 && !retired[r.Lineage] && earlier[n-1].Name == r.Name && r.sameAs(earlier[n-1]) {
			r.Version, earlier = earlier[n-1].Version, earlier[:n-1]
		} else {
			r.Version, added = number, append(added, r)
		}
		versions[r.Lineage] = append(earlier, r)
	}
	return newTable(routes, versions), added
}

// Without returns the table less those versions that the config does not have, and for
// which forget is true.
func (t *Table) Without(forget func(*Route) bool) *Table {
	routes, versions := make([]*Route, len(t.routes)), map[string][]*Route{}
	for _, h := range t.histories {
		for _, original := range h.Versions {
			r := original.clone()
			if original.InForce() {
				routes[r.Index] = r
			} else if forget(original) {
				continue
			}
			versions[h.Lineage] = append(versions[h.Lineage], r)
		}
	}
	return newTable(routes, versions)
}

// clone returns a copy that can be given a place in another table.
func (r *Route) clone() *Route {
	c := *r
	c.Steps = nil
	for _, s := range r.Steps {
		c.Steps = append(c.Steps, new(*s))
	}
	return &c
}

// newTable joins the routes in force and the versions of every lineage, which include them.
func newTable(routes []*Route, versions map[string][]*Route) *Table {
	t := &Table{routes: routes, named: map[string]*Route{}, lineages: map[string]*History{}}
	for _, lineage := range slices.Sorted(maps.Keys(versions)) {
		h := &History{Lineage: lineage, Versions: versions[lineage]}
		h.oldestUsed.Store(Latest)
		t.histories, t.lineages[lineage] = append(t.histories, h), h
		for i, r := range h.Versions {
			r.table, r.history, r.ref, r.successors = t, h, Ref(lineage, r.Version), nil
			for _, later := range slices.Backward(h.Versions[i+1:]) {
				r.successors = append(r.successors, r.compare(later))
			}
			r.counters = r.last().counters
		}
	}
	for _, r := range routes {
		t.named[r.Name], r.history.InForce = r, true
		t.index.Add(r.filter, r)
	}
	t.order()
	return t
}

// findLineages gives each route the lineage that last had its name, or else one whose route
// has only been renamed, or else one that it had before. Failing those it is a new route.
// The lineages of the last config come before those that were retired earlier.
func findLineages(routes []*Route, versions map[string][]*Route, retired map[string]bool, number uint64) {
	var free []*Route
	for _, lineage := range slices.Sorted(maps.Keys(versions)) {
		free = append(free, versions[lineage][len(versions[lineage])-1])
	}
	tests := []func(r, last *Route) bool{
		func(r, last *Route) bool { return r.Name == last.Name },
		(*Route).sameAs,
		func(r, last *Route) bool {
			return slices.ContainsFunc(versions[last.Lineage], func(version *Route) bool { return version.Name == r.Name })
		},
	}
	var recent []func(r, last *Route) bool
	for _, test := range tests {
		recent = append(recent, func(r, last *Route) bool { return !retired[last.Lineage] && test(r, last) })
	}
	found := pair(routes, free, append(recent, tests...)...)
	for i, r := range routes {
		switch {
		case found[i] != nil:
			r.Lineage = found[i].Lineage
		case versions[r.Name] != nil: // another route has gone on from one of this name
			r.Lineage = fmt.Sprintf("%s~%d", r.Name, number)
		default:
			r.Lineage = r.Name
		}
	}
}

// inheritMemories gives each step the memory of the same rule in the last version. Open
// windows and delayed messages are also taken over from older ones, as when an edit is
// undone. What other rules remembered then is out of date.
func (r *Route) inheritMemories(earlier []*Route, number uint64) {
	var candidates []*Step
	for i, version := range slices.Backward(earlier) {
		for _, s := range version.Steps {
			known := slices.ContainsFunc(candidates, func(other *Step) bool { return other.Memory == s.Memory })
			if !known && (s.Holds() || i == len(earlier)-1) {
				candidates = append(candidates, s)
			}
		}
	}
	found := pair(r.Steps, candidates,
		func(s, old *Step) bool { return s.Kind == old.Kind && reflect.DeepEqual(s.Settings, old.Settings) },
		func(s, old *Step) bool { return s.Kind == old.Kind && s.Identity == old.Identity })
	for i, s := range r.Steps {
		switch {
		case found[i] != nil:
			s.Memory = found[i].Memory
		case slices.ContainsFunc(earlier, func(version *Route) bool { return version.StepOf(s.Name) >= 0 }):
			s.Memory = fmt.Sprintf("%s.%d", s.Name, number)
		}
	}
}

// pair gives each item a candidate of its own, or nil. Every item gets its chance by one
// test before the next test is tried.
func pair[T any](items, candidates []*T, tests ...func(item, candidate *T) bool) []*T {
	found, free := make([]*T, len(items)), slices.Clone(candidates)
	for _, test := range tests {
		for i, item := range items {
			j := slices.IndexFunc(free, func(candidate *T) bool { return found[i] == nil && test(item, candidate) })
			if j >= 0 {
				found[i] = free[j]
				free = slices.Delete(free, j, j+1)
			}
		}
	}
	return found
}

// sameAs reports whether two versions differ in their names at most.
func (r *Route) sameAs(other *Route) bool {
	renamed := r.settings
	renamed.Name = other.settings.Name
	return len(config.Diff(renamed, other.settings)) == 0 && other.Unusable == nil &&
		r.sameFiles(other, afterRules+1) &&
		slices.EqualFunc(r.to, other.to, func(d, e destination) bool { return d.recipient.ID() == e.recipient.ID() })
}

// sameFiles reports whether the first rules of two versions have read the same.
func (r *Route) sameFiles(other *Route, rules int) bool {
	read := func(by *Route) map[string][]byte {
		files := map[string][]byte{}
		for _, f := range by.files {
			if f.rule < rules {
				files[f.path] = f.data
			}
		}
		return files
	}
	return maps.EqualFunc(read(r), read(other), bytes.Equal)
}

// compare finds how far a later version is the same as this one.
func (r *Route) compare(later *Route) successor {
	s := successor{Route: later}
	if !sameLevels(r.levels, later.levels) {
		s.condition = later.when == nil
		return s
	}
	s.condition = later.when == nil || later.settings.When == r.settings.When
	for _, rule := range r.stepRules {
		n := rule + 1
		if n > len(later.settings.Rules) || !r.sameFiles(later, n) ||
			len(config.Diff(r.settings.Rules[:n], later.settings.Rules[:n])) > 0 {
			break
		}
		s.steps++
	}
	return s
}

// sameLevels reports whether every name that both versions could use means the same in both.
func sameLevels(a, b []field) bool {
	for _, level := range slices.Concat(a, b) {
		inA, knownInA := lookUp(level.name, a)
		inB, knownInB := lookUp(level.name, b)
		if knownInA && knownInB && (inA.source != inB.source || inA.level != inB.level) {
			return false
		}
	}
	return true
}
