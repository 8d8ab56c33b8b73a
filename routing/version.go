package routing

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"sluice/internal/message"
	"sluice/internal/seal"
)

// A route that is edited while messages wait has several versions. Each message names
// the version that it came in under, and on its way to an egress it goes through one
// version whole. It moves to a later one only where that is the same as having come in
// under it: the later one takes such a message, and the rules that the message has passed
// are the same in both. This file decides that; adopt.go makes the versions.
//
// Versions are numbered from one counter for all routes, so a number also stands for a
// whole config: the one that had no version above it.

// Latest is above the number of every version.
const Latest = math.MaxUint64

// refSeparator is a control character, which no route's name has.
const refSeparator = "\x1f"

// Ref names this version wherever the buffer names a route. That of version 0 is the
// plain name, which is also what a data folder of format 1 has.
func (r *Route) Ref() string { return r.ref }

// Ref names a version of a lineage.
func Ref(lineage string, number uint64) string {
	if number == 0 {
		return lineage
	}
	return lineage + refSeparator + strconv.FormatUint(number, 10)
}

// ParseRef is the inverse of Ref.
func ParseRef(ref string) (lineage string, number uint64) {
	lineage, digits, numbered := strings.Cut(ref, refSeparator)
	if numbered {
		number, _ = strconv.ParseUint(digits, 10, 64)
	}
	return lineage, number
}

// A History is the versions that a table has of one lineage, which share a stage.
type History struct {
	Lineage  string
	Versions []*Route // oldest first, and never empty
	InForce  bool     // the config has the route, as the last of Versions

	oldestUsed atomic.Uint64
}

// Last returns the newest version.
func (h *History) Last() *Route { return h.Versions[len(h.Versions)-1] }

// Staged reports whether it needs a stage: it is the queue's, or a version has steps.
func (h *History) Staged() bool {
	return h.Lineage == Queue || slices.ContainsFunc(h.Versions, func(r *Route) bool { return len(r.Steps) > 0 })
}

// Version returns the version with this number. A message of format 1 may name one that
// was never stored, and gets the first that was.
func (h *History) Version(number uint64) *Route {
	for used := h.oldestUsed.Load(); number < used && !h.oldestUsed.CompareAndSwap(used, number); {
		used = h.oldestUsed.Load()
	}
	return h.find(number)
}

func (h *History) find(number uint64) *Route {
	i, _ := slices.BinarySearchFunc(h.Versions, number, func(r *Route, n uint64) int { return cmp.Compare(r.Version, n) })
	return h.Versions[min(i, len(h.Versions)-1)]
}

// OldestUsed returns the lowest number that Version has been given since OldestUsed was
// last called, or Latest. No message changes its place in the buffer without that call.
func (h *History) OldestUsed() uint64 { return h.oldestUsed.Swap(Latest) }

// Histories returns that of every route, the removed ones included, by lineage.
func (t *Table) Histories() []*History { return t.histories }

// History returns the versions of one lineage, or nil. The queue's are of several routes.
func (t *Table) History(lineage string) *History {
	if lineage == Queue {
		return t.queue
	}
	return t.lineages[lineage]
}

// Version returns the version that a Ref names, or nil if the table has no such route.
func (t *Table) Version(ref string) *Route {
	lineage, number := ParseRef(ref)
	if h := t.lineages[lineage]; h != nil {
		return h.Version(number)
	}
	return nil
}

// RouteName returns what the route that a Ref names is called now.
func (t *Table) RouteName(ref string) string {
	lineage, number := ParseRef(ref)
	if h := t.lineages[lineage]; h != nil {
		return h.find(number).last().Name
	}
	return lineage
}

// last returns the newest version of the same route.
func (r *Route) last() *Route {
	if len(r.successors) > 0 {
		return r.successors[0].Route
	}
	return r
}

// Revision rises when messages that wait for an egress may have a version to move to.
func (t *Table) Revision(egress string) (revision uint64) {
	for _, h := range t.histories {
		for _, r := range h.Versions[1:] {
			if r.SendsTo(egress) {
				revision = max(revision, r.Version)
			}
		}
	}
	return revision
}

// InForce reports whether this is the version that the config has.
func (r *Route) InForce() bool { return r.history.InForce && r == r.history.Last() }

// StepOf returns the index of the step that has a Memory, or -1.
func (r *Route) StepOf(memory string) int {
	return slices.IndexFunc(r.Steps, func(s *Step) bool { return s.Memory == memory })
}

// Egresses returns those that any version of a route sends to, in order.
func (t *Table) Egresses() (names []string) {
	for _, h := range t.histories {
		for _, r := range h.Versions {
			names = append(names, r.Egresses...)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// SendsTo reports whether any version of any route has a destination at an egress.
func (t *Table) SendsTo(egress string) bool {
	return slices.ContainsFunc(t.histories, func(h *History) bool { return h.SendsTo(egress) })
}

// SendsTo reports whether any version has a destination at an egress.
func (h *History) SendsTo(egress string) bool {
	return slices.ContainsFunc(h.Versions, func(r *Route) bool { return r.SendsTo(egress) })
}

// Settings returns what the version was compiled from, which must not be changed.
func (r *Route) Settings() Config { return r.settings }

// SendsTo reports whether the route has a destination at an egress.
func (r *Route) SendsTo(egress string) bool { return slices.Contains(r.Egresses, egress) }

// A successor is a later version of a route, and what it has in common with this one.
type successor struct {
	*Route
	steps     int  // a message that has passed no more than these has passed the same rules in both
	condition bool // they have the same, or the later has none
}

// takes reports whether m, as far as it has come, is as it would be had it come in under s.
func (s successor) takes(m *message.Message) bool {
	if m.Step > s.steps || s.Unusable != nil || !message.Match(s.filter, m.Topic) || !s.listensTo(m) {
		return false
	}
	if s.condition {
		return true
	}
	if m.Step > 0 {
		return false // the condition is about the message as it came in, which is gone
	}
	holds, err := s.when.eval(m)
	return holds && err == nil
}

// InStage returns the version by which a message in the route's stage goes on from this one.
func (r *Route) InStage(m *message.Message) *Route {
	for _, s := range r.successors {
		if s.takes(m) {
			return s.Route
		}
	}
	return r
}

// InQueue is InStage for another site's message in the queue, which has no memory. It stays
// with a version that sends to some of the egresses for which it waits.
func (r *Route) InQueue(m *message.Message, egresses []string) *Route {
	for _, s := range r.successors {
		if !s.Remembers() && slices.ContainsFunc(egresses, s.SendsTo) && s.takes(m) {
			return s.Route
		}
	}
	return r
}

// AtEgress returns the version, numbered upTo or lower, by which a message that waits for
// an egress goes on from this one. The message cannot go back to the stage: newer ones
// would overtake it, and the route's other egresses may have had it.
func (r *Route) AtEgress(m *message.Message, egress string, upTo uint64) *Route {
	if m.Fault != "" {
		return r // a retry takes it back to the stage
	}
	for _, s := range r.successors {
		if s.Version <= upTo && len(s.Steps) == m.Step && s.SendsTo(egress) && s.takes(m) {
			return s.Route
		}
	}
	return r
}

// ForCopy is AtEgress for one copy of a message, whose others may have been delivered. It
// returns the version, and the Parts of it that take the copy's place.
func (r *Route) ForCopy(m *message.Message, egress string, part int) (*Route, []int) {
	for next := r.AtEgress(m, egress, Latest); next != r; next = r.AtEgress(m, egress, next.Version-1) {
		if parts := counterparts(r.destinationsAt(egress), next.destinationsAt(egress), part); len(parts) > 0 {
			return next, parts
		}
	}
	return r, []int{part}
}

func (r *Route) destinationsAt(egress string) (at []*destination) {
	for i := range r.to {
		if r.to[i].egress == egress {
			at = append(at, &r.to[i])
		}
	}
	return at
}

// counterparts returns the indexes of what one destination has become after an edit, or
// none if it was removed or that cannot be told.
func counterparts(before, after []*destination, part int) []int {
	var gone, added []int
	for j := range after {
		added = append(added, j)
	}
	if len(before) == 1 {
		return added
	}
	for i, d := range before {
		j := slices.IndexFunc(added, func(j int) bool { return after[j].address == d.address })
		switch {
		case j < 0:
			gone = append(gone, i)
		case i == part:
			return added[j : j+1]
		default:
			added = slices.Delete(added, j, j+1)
		}
	}
	i := slices.Index(gone, part)
	switch {
	case i >= 0 && len(gone) == len(added):
		return added[i : i+1]
	case i >= 0 && len(gone) == 1:
		return added
	}
	return nil
}

// recipient returns for whom today's config encrypts a copy, whichever version renders it.
func (r *Route) recipient(m *message.Message, egress string, part int, own *seal.Recipient) *seal.Recipient {
	if r.InForce() {
		return own
	}
	newest := r
	if i := slices.IndexFunc(r.successors, func(s successor) bool { return s.SendsTo(egress) }); i >= 0 {
		newest = r.successors[i].Route
	}
	if !newest.InForce() {
		// The route no longer goes this way, but another may have taken its place.
		address := r.destinationsAt(egress)[part].address
		for _, other := range r.table.index.Match(m.Topic, nil) {
			for _, d := range other.destinationsAt(egress) {
				if d.address == address && d.recipient != nil {
					return d.recipient
				}
			}
		}
	}
	if newest == r {
		return own
	}
	now := newest.destinationsAt(egress)
	if parts := counterparts(r.destinationsAt(egress), now, part); len(parts) == 1 {
		return now[parts[0]].recipient
	}
	// In doubt, a copy is encrypted rather than left open.
	for _, d := range now {
		own = cmp.Or(d.recipient, own)
	}
	return own
}
