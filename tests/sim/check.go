package sim

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// check returns every way in which a history breaks the promise. It knows nothing
// of how Sluice works: each allowance below is a line of docs/guarantees.md or
// docs/subscribers.md, and covers only the messages that its fault could reach.
func (h *history) check() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	found := slices.Concat(h.violations, h.checkDamage())
	for _, s := range h.sinks {
		a := audit{history: h, sink: s, got: map[name][]arrival{}}
		for _, arrival := range s.arrivals {
			a.got[arrival.name] = append(a.got[arrival.name], arrival)
		}
		a.checkLoss()
		if !s.atLeastOnce {
			a.checkRepeats()
			a.checkOrder()
		}
		found = append(found, a.found...)
	}
	return found
}

// checkDamage holds every site to crying damage only where a record was damaged. No
// crash may look like it, even one that costs no message.
func (h *history) checkDamage() (found []string) {
	damaged := slices.Concat(slices.Collect(maps.Values(h.flipped))...)
	for _, site := range slices.Sorted(maps.Keys(h.reported)) {
		if h.reported[site] && !slices.Contains(damaged, site) {
			found = append(found, site+" could not read records, and none was damaged")
		}
	}
	return found
}

// An audit is the check of one sink.
type audit struct {
	*history
	*sink
	got   map[name][]arrival
	found []string
}

func (a *audit) failf(format string, args ...any) {
	a.found = append(a.found, a.name+": "+fmt.Sprintf(format, args...))
}

func (a *audit) atCore() bool { return a.edge == "" }

// due reports whether a message is meant for this sink.
func (a *audit) due(m *sent) bool {
	if a.atCore() {
		return !m.command
	}
	return m.edge == a.edge && m.tenant == a.tenant && !strings.HasPrefix(m.topic, bulkTopics)
}

func (a *audit) checkLoss() {
	type batch struct {
		source string
		number int
	}
	begun := map[batch]bool{}
	for n := range a.got {
		if m := a.byName[n]; m.batch != 0 {
			begun[batch{m.source, m.batch}] = true
		}
	}
	for _, m := range a.sent {
		switch arrived := len(a.got[m.name]) > 0; {
		case arrived && !a.due(m):
			a.failf("%v went astray to here", m.name)
		case arrived || !a.due(m) || a.mayBeLost(m):
		case m.acked:
			a.failf("%v was acknowledged and is lost", m.name)
		case begun[batch{m.source, m.batch}]:
			a.failf("%v is missing from a batch that arrived in part", m.name)
		}
	}
}

func (a *audit) mayBeLost(m *sent) bool {
	// A damaged record is lost, but never in silence. What an edge's devices publish
	// reaches its subscribers by no lane.
	for _, site := range a.flipped[m.name] {
		if (a.atCore() || m.command) && (a.reported[site] || a.lostADisk(site)) {
			return true
		}
	}
	for _, d := range a.lostDisks {
		if a.wentWith(d, m) {
			return true
		}
	}
	// Nobody can tell when a command reached its edge or a will was published, only that it was after it was sent.
	return slices.ContainsFunc(a.unsubscribed, func(s spell) bool {
		return s.where == a.name && m.at <= s.to && (m.command || m.will || !m.acked || m.ackedAt >= s.from)
	})
}

func (a *audit) lostADisk(site string) bool {
	return slices.ContainsFunc(a.lostDisks, func(d lostDisk) bool { return d.site == site })
}

// wentWith reports whether a lost disk may have held the only copy of a message.
func (a *audit) wentWith(d lostDisk, m *sent) bool {
	switch {
	case m.at > d.at:
		return false
	case d.hub:
		return a.atCore() && a.freesEarly[m.edge]
	case d.site != m.edge:
		return false
	}
	return m.command || m.will || !m.acked || m.ackedBy <= d.disk && m.ackedAt >= d.since
}

// dependsOnHub reports whether the config has given up exactly once through a change of hub.
func (a *audit) dependsOnHub(m *sent) bool {
	return a.freesEarly[m.edge] || slices.ContainsFunc(a.staged, func(topics string) bool { return strings.HasPrefix(m.topic, topics) })
}

// regionLostADisk reports whether an arrival came by a region that may have taken it twice.
func (a *audit) regionLostADisk(got arrival) bool {
	return slices.ContainsFunc(a.regionNames, func(region string) bool { return strings.Contains(got.via, region) && a.lostADisk(region) })
}

func (a *audit) checkRepeats() {
	for _, m := range a.sent {
		// Arrivals that share a scope have no excuse for each other, but that the
		// publisher sent the message again.
		type scope struct {
			id, via string
			disk    int
		}
		counts, ids, limit := map[scope]int{}, map[string]bool{}, m.copies
		for _, got := range a.got[m.name] {
			s := scope{disk: got.disk}
			ids[got.id] = true
			if a.atCore() {
				s, limit = scope{id: got.id}, 1
			}
			if got.twice || a.atCore() && a.dependsOnHub(m) {
				s.via = got.via
			}
			if a.atCore() && a.dependsOnHub(m) && a.regionLostADisk(got) {
				continue
			}
			counts[s]++
			if counts[s] == limit+1 {
				a.failf("%v was repeated, by %s", m.name, got.via)
			}
		}
		if len(ids) > m.copies && !a.mayComeInTwoForms(m) {
			a.failf("%v was repeated under %d ids, and its publisher made %d", m.name, len(ids), m.copies)
		}
	}
}

func (a *audit) mayComeInTwoForms(m *sent) bool {
	return a.idsDiffer && (a.dependsOnHub(m) || a.mayBeLost(m) || a.itemDropped && a.retried[m.name])
}

// checkOrder goes by first arrivals: a subscriber's for each publisher, and the
// core's for each publisher and topic.
func (a *audit) checkOrder() {
	streams, seen := map[[2]string][]arrival{}, map[name]bool{}
	for _, got := range a.arrivals {
		m := a.byName[got.name]
		if seen[m.name] || a.mayBeLate(m) {
			continue
		}
		seen[m.name] = true
		stream := [2]string{m.source}
		if a.atCore() {
			stream[1] = m.topic
		}
		if a.atCore() && strings.HasPrefix(m.topic, lateTopics) { // Regions that rewrite it differently have it parked apart.
			stream[1] = got.topic
		}
		for _, earlier := range streams[stream] {
			if earlier.number > m.number && !a.tookAnotherWay(m, earlier) {
				a.failf("%v was reordered behind %v", m.name, earlier.name)
				break
			}
		}
		streams[stream] = append(streams[stream], got)
	}
}

// mayBeLate covers a dead letter, which an operator retries or an edge gives to another hub, and a
// second copy of what a fault took: its publisher's, a snapshot's or, of a command, another hub's.
func (a *audit) mayBeLate(m *sent) bool {
	return a.atCore() && m.poison || a.retried[m.name] && (a.atCore() || m.command) ||
		(m.copies > 1 || m.command) && a.mayBeLost(m) || a.cameBackInSnapshot(m)
}

// cameBackInSnapshot reports whether a hub may have lost the only copy of a message, before a
// snapshot that has another was restored.
func (a *audit) cameBackInSnapshot(m *sent) bool {
	lost := false
	for _, d := range a.lostDisks {
		if lost && d.snapshot && (d.hub || d.site == m.edge) && m.at <= d.since {
			return true
		}
		lost = lost || d.hub && a.wentWith(d, m)
	}
	return false
}

// tookAnotherWay reports whether a change of lane let other overtake m. A change of hub can
// do so only if the config allows it, or if the edge no longer had m to give to the next hub.
func (a *audit) tookAnotherWay(m *sent, other arrival) bool {
	return a.atCore() && slices.ContainsFunc(a.got[m.name], func(got arrival) bool {
		return got.lane != other.lane || got.via != other.via && (a.dependsOnHub(m) || a.mayBeLost(m))
	})
}
