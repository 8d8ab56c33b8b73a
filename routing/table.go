// Package routing decides which routes take a message, and what each of their
// destinations is to get. Both are functions of the message and the config alone:
// nothing here changes a message, keeps one, or does I/O but through a codec.Env, and a rule that fails
// on one message affects no other. Everything is safe for concurrent use.
package routing

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"time"
	"unsafe"

	"sluice/internal/message"
	"sluice/internal/seal"
)

// A Table is the compiled routes of one config, and the earlier versions of routes that
// waiting messages name. It never changes.
type Table struct {
	routes    []*Route
	named     map[string]*Route
	index     message.Index[*Route]
	histories []*History
	lineages  map[string]*History
	queue     *History // of the versions that are queued, if any is
}

// A Route is one compiled version of a route. Its fields must not be changed.
type Route struct {
	Name     string
	Index    int // its place in the config
	Lane     message.Lane
	Sync     bool
	Egresses []string // each once
	Steps    []*Step  // if it has any, its messages go to its Stage and not to its egresses

	// Lineage names the route's stage, and what its rules remember. It outlasts a change
	// of the route's name, and is at first the same.
	Lineage string
	Version uint64
	// Unusable says why a stored version can no longer be applied, if it cannot.
	Unusable error

	settings  Config
	shape     []byte // the settings that its templates' results depend on
	filter    string
	levels    []field // that the filter names
	when      *condition
	to        []destination
	edits     [][]edit // those before each step, and those after the last; nil with no rules
	stepRules []int    // the index of each step among the rules
	files     []ruleFile
	faulty    bool      // its config has faults, so it is good only for its name
	decoding  *decoding // its first decode rule, if it has any
	saved     Saved     // what it was compiled from, if it is a stored version

	// These belong to its place in one table.
	table          *Table
	history        *History
	ref            string
	successors     []successor // newest first
	follows        []*Route
	sharedTopics   []string // see SharesOrder
	queued         bool
	queuedForSites bool

	*counters
}

// A destination's templates are nil where the config gives none.
type destination struct {
	egress           string
	address          [3]string // its templates' texts
	topic, key, site *Template
	expire           time.Duration
	retain           *bool
	recipient        *seal.Recipient
	encoder          *Encoder
}

// Routes returns every route, in the config's order.
func (t *Table) Routes() []*Route { return t.routes }

// Digest changes when the routes to an egress may make other copies of a message.
func (t *Table) Digest(egress string) (digest uint32) {
	for _, r := range t.routes {
		sum := crc32.ChecksumIEEE(r.shape) + uint32(r.Version)
		for _, d := range r.to {
			if d.egress == egress {
				sum = crc32.Update(sum, crc32.IEEETable, []byte(d.address[0]+"\x00"+d.address[1]))
				digest += sum
			}
		}
	}
	return digest
}

// HasRules reports whether the route may change its messages.
func (r *Route) HasRules() bool { return r.edits != nil }

// Route returns the route with this name, or nil.
func (t *Table) Route(name string) *Route { return t.named[name] }

// Uncounted returns the same routes with counts of their own, which start at zero.
func (t *Table) Uncounted() *Table {
	twin := t.Without(func(*Route) bool { return true })
	for _, r := range twin.routes {
		r.counters = new(counters)
	}
	return twin
}

// Match appends the routes that take m to out, in the config's order. Only a
// condition can make it allocate.
func (t *Table) Match(m *message.Message, out []*Route) []*Route { return t.MatchNoting(m, out, nil) }

// Unanswered is why a route's condition neither held nor failed to.
type Unanswered struct {
	Route *Route
	Cause error
}

// MatchNoting is Match, and also appends to unanswered unless that is nil.
func (t *Table) MatchNoting(m *message.Message, out []*Route, unanswered *[]Unanswered) []*Route {
	start := len(out)
	out = t.index.Match(m.Topic, out)
	end := start
	for _, r := range out[start:] {
		if r.listensTo(m) && (r.when == nil || r.accepts(m, unanswered)) {
			out[end] = r
			end++
		}
	}
	if end-start > 1 {
		slices.SortFunc(out[start:end], func(a, b *Route) int { return a.Index - b.Index })
	}
	return out[:end]
}

// Explain says why the route does not take m, or returns "" if it does.
func (r *Route) Explain(m *message.Message) string {
	switch {
	case !message.Match(r.filter, m.Topic):
		return fmt.Sprintf("the topic does not match %s", r.filter)
	case !r.listensTo(m):
		return fmt.Sprintf("it listens to %s, not to %s", strings.Join(r.settings.From, ", "), m.Ingress)
	case r.when == nil:
		return ""
	}
	holds, err := r.when.eval(m)
	switch {
	case err != nil:
		return fmt.Sprintf("its condition has no answer: %v", err)
	case !holds:
		return "its condition is false"
	}
	return ""
}

// Consumers names those of the buffer's consumers that take the route's messages as they come in.
func (r *Route) Consumers() []string {
	if len(r.Steps) > 0 {
		return []string{Stage(r.Lineage)}
	}
	return r.Egresses
}

func (r *Route) listensTo(m *message.Message) bool {
	return len(r.settings.From) == 0 || slices.Contains(r.settings.From, m.Ingress)
}

func (r *Route) accepts(m *message.Message, unanswered *[]Unanswered) bool {
	ok, err := r.when.eval(m)
	switch {
	case err == nil:
		return ok
	case errors.Is(err, errMissing):
		r.missing.Add(1)
	default:
		failure := err // so that only a failure moves to the heap
		r.lastFailure.Store(&failure)
		r.failed.Add(1)
	}
	if unanswered != nil {
		*unanswered = append(*unanswered, Unanswered{r, err})
	}
	return false
}

// A Target is how one copy of a message is addressed. Topic and Key may point
// into the message or the table, so they can be replaced but not written to.
type Target struct {
	Topic  string
	Key    []byte
	Site   string
	Expire time.Duration // zero is for ever
	Retain bool
	Part   int // which of its route's destinations at the egress it is for, from zero

	Encoder   *Encoder        // what the payload is to be encoded with, if anything
	Recipient *seal.Recipient // for whom the payload is to be encrypted, if anyone

	// Message is what the route's rules made of the message, or nil if it has none.
	Message *message.Message
}

// Render appends the route's targets at one egress to out. It takes what out
// already holds to be other routes' targets for the same message: where topic,
// key and site are the same, one copy remains, with the later expiry, and retained if
// either is.
//
// An error says why m cannot be sent, or is ErrDropped, and leaves out as it was.
func (r *Route) Render(m *message.Message, egress string, out []Target) ([]Target, error) {
	finished, err := r.finish(m, egress)
	if err != nil {
		return out, fmt.Errorf("route %q: %w", r.Name, err)
	}
	start, m := len(out), cmp.Or(finished, m)
	for i := range r.to {
		if d := &r.to[i]; d.egress == egress {
			target, err := d.render(m)
			if err != nil {
				return out[:start], fmt.Errorf("route %q: %w", r.Name, err)
			}
			target.Message, target.Part = finished, len(out)-start
			target.Recipient = r.recipient(m, egress, target.Part, d.recipient)
			out = append(out, target)
		}
	}
	for i := max(start, 1); i < len(out); i++ {
		if slices.ContainsFunc(out[:i], out[i].sameAs) {
			return mergeTargets(out), nil
		}
	}
	return out, nil
}

// Of returns the message that the target gets of m.
func (t *Target) Of(m *message.Message) *message.Message {
	m = cmp.Or(t.Message, m)
	if m.Retain != t.Retain {
		m = new(*m)
		m.Retain = t.Retain
	}
	return m
}

// sameAs reports whether two targets send the same message to the same address.
func (t *Target) sameAs(u Target) bool {
	return t.Message == u.Message && t.Topic == u.Topic && t.Site == u.Site && bytes.Equal(t.Key, u.Key) && (t.Key == nil) == (u.Key == nil) &&
		t.Recipient.ID() == u.Recipient.ID() && t.Encoder.ID() == u.Encoder.ID()
}

func mergeTargets(all []Target) []Target {
	kept := all[:0]
	for _, t := range all {
		i := slices.IndexFunc(kept, t.sameAs)
		if i < 0 {
			kept = append(kept, t)
			continue
		}
		kept[i].Retain = kept[i].Retain || t.Retain
		if kept[i].Expire != 0 && (t.Expire == 0 || t.Expire > kept[i].Expire) {
			kept[i].Expire = t.Expire
		}
	}
	return kept
}

func (d *destination) render(m *message.Message) (t Target, err error) {
	t = Target{Topic: m.Topic, Key: m.Key, Expire: d.expire, Retain: m.Retain, Encoder: d.encoder}
	if d.retain != nil {
		t.Retain = *d.retain
	}
	if d.topic != nil {
		t.Topic, err = d.topic.Render(m)
		if err == nil && !d.topic.constant() {
			err = message.CheckTopic(t.Topic)
		}
		if err != nil {
			return t, fmt.Errorf("topic %q: %w", d.topic.text, err)
		}
	}
	if d.key != nil {
		key, err := d.key.Render(m)
		if err != nil {
			return t, fmt.Errorf("key %q: %w", d.key.text, err)
		}
		t.Key = []byte{}
		if key != "" {
			t.Key = unsafe.Slice(unsafe.StringData(key), len(key))
		}
	}
	if d.site != nil {
		t.Site, err = d.site.Render(m)
		if err == nil && t.Site == "" {
			err = errors.New("the site's name is empty")
		}
		if err != nil {
			return t, fmt.Errorf("site %q: %w", d.site.text, err)
		}
	}
	return t, nil
}
