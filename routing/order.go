package routing

import (
	"slices"
	"strings"

	"sluice/internal/message"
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
//
// The core keeps one cursor for all that a site sends to an egress, so none of that may overtake the rest. A message
// with a Hop therefore passes the steps of a Forgetful route in the queue, and not in the route's own stage. It also
// takes the queue by every route that shares an egress with one that does.

// Queue is the lineage of that stage. No route's is empty.
const Queue = ""

// Follows returns the versions whose waiting messages go before this one's.
func (r *Route) Follows() []*Route { return r.follows }

// Queued reports whether the version's messages may have to go through the queue, wherever they are from.
func (r *Route) Queued() bool { return r.queued }

// HasQueue reports whether at least those from other sites may.
func (r *Route) HasQueue() bool { return r.queued || r.queuedForSites }

// Queues reports whether this message may.
func (r *Route) Queues(m *message.Message) bool {
	return r.queued || r.queuedForSites && m.Hop.Sender != ""
}

// SharesOrder reports whether a message on a topic may come out at one topic with those of another
// route in force, and either route has steps. The version must be in force too.
func (r *Route) SharesOrder(topic string) bool {
	for _, beginning := range r.sharedTopics {
		if strings.HasPrefix(topic, beginning) {
			return true
		}
	}
	return false
}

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
	var all, waiting, queued []*Route
	outlets := map[*Route]outlet{}
	for _, h := range t.histories {
		for _, r := range h.Versions {
			r.follows, r.sharedTopics, r.queued, r.queuedForSites = nil, nil, false, false
			outlets[r], all = outletOf(r), append(all, r)
			if len(r.Steps) > 0 {
				waiting = append(waiting, r)
			}
		}
	}
	for i := 0; i < len(waiting); i++ {
		ahead := waiting[i]
		for _, r := range all {
			follows := r.takesOver(ahead) || r.Lineage != ahead.Lineage && outlets[r].joins(outlets[ahead])
			if follows && r.StageLineage() != ahead.StageLineage() {
				r.follow(ahead, outlets)
			}
			if len(r.Steps) == 0 && !r.queued && (follows || outlets[r].sharesCopy(outlets[ahead])) {
				r.queued, queued, waiting = true, append(queued, r), append(waiting, r)
			}
		}
	}
	for _, r := range all {
		if r.Forgetful() {
			r.queuedForSites, queued = true, append(queued, r)
		}
	}
	for i := 0; i < len(queued); i++ {
		for _, r := range all {
			if len(r.Steps) == 0 && !r.HasQueue() && r.sharesEgress(queued[i]) {
				r.queuedForSites, queued = true, append(queued, r)
			}
		}
	}
	if len(queued) > 0 {
		t.queue = &History{Lineage: Queue, Versions: queued}
	}
}

func (r *Route) follow(ahead *Route, outlets map[*Route]outlet) {
	r.follows = append(r.follows, ahead)
	if r.InForce() && ahead.InForce() {
		r.sharedTopics = slices.Compact(append(r.sharedTopics, outlets[r].sharedTopics(outlets[ahead])...))
	}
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
