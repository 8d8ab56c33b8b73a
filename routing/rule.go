package routing

import (
	"maps"
	"os"
	"slices"
	"strings"

	"sluice/internal/config"
	"sluice/internal/message"
)

// A Rule is one item of a route's rules: the name of a kind in the catalog, and its settings.
type Rule map[string]any

// Keys returns a description of each kind of rule, for the config's decoder and schema.
func (Rule) Keys() map[string]config.Key {
	keys := make(map[string]config.Key, len(catalog))
	for _, k := range catalog {
		keys[k.name] = k.key
	}
	return keys
}

// A kind is all that the rest of Sluice knows of one kind of rule.
type kind struct {
	name    string
	key     config.Key
	compile func(settings any, c *compilation) (edit, *Step)
}

// An edit is a compiled rule that remembers nothing. It replaces fields of m, which
// is a shallow copy, and never writes to what they point at.
type edit func(m *message.Message) error

// editKind describes a rule that makes one message of one, or none, and remembers nothing.
// Editors show the summary.
func editKind[S any](name, summary string, compile func(S, *compilation) edit) kind {
	return kind{
		name: name, key: config.KeyOf[S](summary),
		compile: func(settings any, c *compilation) (edit, *Step) { return compile(settings.(S), c), nil },
	}
}

// stepKind describes a rule that remembers, or that makes several messages of one.
func stepKind[S any](name, summary string, compile func(S, *compilation) *Step) kind {
	return kind{
		name: name, key: config.KeyOf[S](summary),
		compile: func(settings any, c *compilation) (edit, *Step) { return nil, compile(settings.(S), c) },
	}
}

// eitherKind describes a rule that is an edit or a step, as its settings decide.
func eitherKind[S any](name, summary string, compile func(S, *compilation) (edit, *Step)) kind {
	return kind{
		name: name, key: config.KeyOf[S](summary),
		compile: func(settings any, c *compilation) (edit, *Step) { return compile(settings.(S), c) },
	}
}

// A compilation is what a rule is compiled with.
type compilation struct {
	levels []field       // that the route's match names
	faults config.Faults // stands at the rule's settings

	// readFile is the only way in which a rule may read a file.
	readFile func(path string) ([]byte, error)

	// A rule sets these.
	watched  string    // a file to be read again when it changes, before it reads that
	decoding *decoding // if it is a decode
}

func newCompilation(levels []field, f config.Faults) *compilation {
	return &compilation{levels: levels, faults: f, readFile: os.ReadFile}
}

// kind returns the rule's kind. If it has none, or several, it records a fault.
func (rule Rule) kind(f config.Faults) (k kind, ok bool) {
	names := slices.Sorted(maps.Keys(rule))
	if len(names) > 1 {
		f.Addf("%s are rules of their own; start each with a dash, in the order that they apply", strings.Join(names, " and "))
		return kind{}, false
	}
	i := slices.IndexFunc(catalog, func(k kind) bool { return rule[k.name] != nil })
	if i < 0 {
		f.Addf("the rule is empty; give it one of %s", strings.Join(slices.Sorted(maps.Keys(rule.Keys())), ", "))
		return kind{}, false
	}
	return catalog[i], true
}
