package routing

import (
	"slices"
	"strings"
)

// An edit can hand a publisher's messages from one route to another, or take a route's last
// step away, while earlier messages still wait at a stage. So that the later ones do not overtake,
// a version follows each older one that could have had its traffic at another stage. Routes
// that can send one publisher's messages to one destination topic follow each other, edit or not.
//
// A stage takes a message only once the stages that its version follows have passed what was
// before it in the lane. A version with no step has no stage to wait in, so until those have caught
// up its messages go through the queue, which is one stage for all such versions. Routes that can
// share a copy go through it together, or each would send its own.

// Queue is the lineage of the stage in which messages wait that have no step to pass. No route's is empty.
const Queue = ""

// Follows returns the versions whose waiting messages go before this one's.
func (r *Route) Follows() []*Route { return r.follows }

// Queued reports whether the version's messages may have to go through the queue.
func (r *Route) Queued() bool { return r.queued }

// SharesOrder reports whether the routes in force alone, with no edit, tie the version to the queue:
// it is queued for their sake, or it has steps and one that is queued follows it.
func (r *Route) SharesOrder() bool { return r.sharesOrder }

// StageName names the consumer at which the version's messages wait, if they wait at a stage.
func (r *Route) StageName() string { return Stage(r.StageLineage()) }

// StageLineage returns the lineage of that stage.
func (r *Route) StageLineage() string {
	if len(r.Steps) == 0 {
		return Queue
	}
	return r.Lineage
}

// Stages returns the history of each stage that the table needs.
func (t *Table) Stages() []*History {
	staged := slices.DeleteFunc(slices.Clone(t.histories), func(h *History) bool { return !h.Staged() })
	if t.queue != nil {
		staged = append(staged, t.queue)
	}
	return staged
}

// order finds which versions are queued, and which each one follows.
func (t *Table) order() {
	var all []*Route
	outlets := map[*Route]outlet{}
	for _, h := range t.histories {
		for _, r := range h.Versions {
			r.sharesOrder, outlets[r], all = false, outletOf(r), append(all, r)
		}
	}
	queued := follow(t.routes, outlets)
	for _, r := range queued {
		r.sharesOrder = true
		for _, ahead := range r.follows {
			ahead.sharesOrder = true
		}
	}
	if len(all) > len(t.routes) {
		queued = follow(all, outlets)
	}
	if len(queued) > 0 {
		t.queue = &History{Lineage: Queue, Versions: queued}
	}
}

// follow settles the order among these versions, and returns those that are queued.
func follow(all []*Route, outlets map[*Route]outlet) (queued []*Route) {
	var waiting []*Route
	for _, r := range all {
		r.follows, r.queued = nil, false
		if len(r.Steps) > 0 {
			waiting = append(waiting, r)
		}
	}
	for i := 0; i < len(waiting); i++ {
		ahead := waiting[i]
		for _, r := range all {
			follows := r.takesOver(ahead) || r.Lineage != ahead.Lineage && outlets[r].joins(outlets[ahead])
			if follows && r.StageLineage() != ahead.StageLineage() {
				r.follows = append(r.follows, ahead)
			}
			if len(r.Steps) == 0 && !r.queued && (follows || outlets[r].sharesCopy(outlets[ahead])) {
				r.queued, queued, waiting = true, append(queued, r), append(waiting, r)
			}
		}
	}
	return queued
}

// takesOver reports whether r can get messages whose publishers' earlier ones went by another version.
func (r *Route) takesOver(earlier *Route) bool {
	return earlier.Version < r.Version && !earlier.InForce() && (earlier.Lineage == r.Lineage || r.meets(earlier))
}

// meets reports whether two versions could take one topic to one egress. The filter of one that
// cannot be read is not known.
func (r *Route) meets(other *Route) bool {
	return slices.ContainsFunc(r.Egresses, other.SendsTo) && (r.Unusable != nil || other.Unusable != nil || overlap(r.filter, other.filter))
}

// overlap reports whether a topic could match two filters.
func overlap(a, b string) bool {
	first, second := strings.Split(a, "/"), strings.Split(b, "/")
	for i := range min(len(first), len(second)) {
		if first[i] == "#" || second[i] == "#" {
			return true
		}
		if first[i] != second[i] && first[i] != "+" && second[i] != "+" {
			return false
		}
	}
	return len(first) == len(second) || slices.Contains(first, "#") || slices.Contains(second, "#")
}
