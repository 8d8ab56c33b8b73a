package sim

import (
	"strings"
	"testing"
	"time"
)

// A story is a small history that a test spoils. At first, device d of edge0 has had
// messages 1 to 3 acknowledged in seconds 1 to 3, and nothing has arrived.
type story struct {
	*history
	core, subscriber *sink
}

func newStory() story {
	h := newHistory()
	s := story{h, h.newSink("core", ""), h.newSink("sub", "edge0")}
	for n := 1; n <= 3; n++ {
		at := time.Duration(n) * time.Second
		m := &sent{name: name{"d", n}, edge: "edge0", topic: dataTopics + "d", at: at, copies: 1, acked: true, ackedAt: at}
		h.sent, h.byName[m.name] = append(h.sent, m), m
	}
	return s
}

func (s story) message(n int) *sent { return s.byName[name{"d", n}] }

func (s story) get(at *sink, how arrival, numbers ...int) {
	for _, n := range numbers {
		s.arrive(at, s.message(n).payload(), how)
	}
}

func TestTheCheckerFailsUnlessAFaultExcusesIt(t *testing.T) {
	var (
		hub0, hub1      = arrival{via: "hub0", id: "a"}, arrival{via: "hub1", id: "a"}
		anew            = arrival{via: "hub0", id: "b"}
		first, second   = arrival{via: "1"}, arrival{via: "2"}
		first1, second1 = arrival{via: "1", twice: true}, arrival{via: "2", twice: true}
		two             = name{"d", 2}
		hubsDisk        = lostDisk{site: "hub0", hub: true, at: time.Hour}
		restored        = lostDisk{site: "edge0", snapshot: true, since: 2500e6, at: time.Hour}
	)
	for _, c := range []struct {
		what             string
		core, subscriber []int // what arrives in the usual way; all of it if nil
		then             func(story)
		want             string // empty if all is well
	}{
		{what: "all is well"},
		{what: "a loss", core: []int{1, 3}, want: "core: d#2 was acknowledged and is lost"},
		{what: "a loss at a subscriber", subscriber: []int{1, 2}, want: "sub: d#3 was acknowledged and is lost"},
		{what: "a loss with no ack", core: []int{1, 3}, then: func(s story) { s.message(2).acked = false }},
		{what: "half a batch", core: []int{1, 2}, want: "d#3 is missing from a batch", then: func(s story) {
			s.message(2).batch, s.message(3).batch, s.message(3).acked = 1, 1, false
		}},
		{what: "a changed payload", want: "never sent", then: func(s story) { s.arrive(s.core, []byte("<d#1>x"), hub0) }},
		{what: "another edge's message", want: "astray", then: func(s story) { s.message(1).edge = "edge1" }},

		{what: "a repeat", want: "d#2 was repeated", then: func(s story) { s.get(s.core, hub0, 2) }},
		{what: "a repeat by another hub", want: "d#2 was repeated", then: func(s story) { s.get(s.core, hub1, 2) }},
		{what: "the same under confirm: hub", then: func(s story) { s.freesEarly["edge0"] = true; s.get(s.core, hub1, 2) }},
		{what: "the same through a stage", then: func(s story) { s.staged = []string{""}; s.get(s.core, hub1, 2) }},
		{what: "a repeat by one hub under confirm: hub", want: "repeated", then: func(s story) { s.freesEarly["edge0"] = true; s.get(s.core, hub0, 2) }},
		{what: "a repeat under another id", want: "under 2 ids", then: func(s story) { s.get(s.core, anew, 2) }},
		{what: "a message sent twice", then: func(s story) { s.message(2).copies = 2; s.get(s.core, anew, 2) }},
		{what: "a message sent twice, under one id", want: "repeated", then: func(s story) { s.message(2).copies = 2; s.get(s.core, hub0, 2) }},
		{what: "QoS 2 again", want: "sub: d#2 was repeated", then: func(s story) { s.get(s.subscriber, second, 2) }},
		{what: "QoS 1 on two connections", subscriber: []int{}, then: func(s story) {
			s.get(s.subscriber, first1, 1, 2)
			s.get(s.subscriber, second1, 2, 3)
		}},
		{what: "QoS 1 twice on one", subscriber: []int{}, want: "repeated", then: func(s story) { s.get(s.subscriber, first1, 1, 2, 2, 3) }},

		{what: "disorder", core: []int{1, 3, 2}, want: "d#2 was reordered behind d#3"},
		{what: "disorder at a subscriber", subscriber: []int{2, 1, 3}, want: "sub: d#1 was reordered"},
		{what: "disorder between hubs", core: []int{1, 3}, want: "reordered", then: func(s story) { s.get(s.core, hub1, 2) }},
		{what: "the same under confirm: hub", core: []int{1, 3}, then: func(s story) { s.freesEarly["edge0"] = true; s.get(s.core, hub1, 2) }},
		{what: "a retried letter", core: []int{1, 3, 2}, then: func(s story) { s.retried[two] = true }},
		{what: "a retry of another letter", core: []int{2, 3, 1}, want: "reordered", then: func(s story) { s.retried[two] = true }},

		{what: "damage", core: []int{1, 3}, then: func(s story) { s.flipped[two], s.reported["hub0"] = []string{"hub0"}, true }},
		{what: "damage in silence", core: []int{1, 3}, want: "d#2", then: func(s story) { s.flipped[two] = []string{"hub0"} }},
		{what: "a false report of damage", want: "none was damaged", then: func(s story) { s.reported["hub0"] = true }},
		{what: "damage that spreads", core: []int{1}, want: "d#3", then: func(s story) { s.flipped[two], s.reported["hub0"] = []string{"hub0"}, true }},
		{what: "a loss after a snapshot", core: []int{1, 3}, then: loseDisk(lostDisk{site: "edge0", since: 1500e6, at: 2500e6})},
		{what: "disorder before a lost disk", core: []int{1, 3, 2}, want: "reordered", then: loseDisk(lostDisk{site: "edge0", at: time.Hour})},
		{what: "a loss before a snapshot", core: []int{3}, want: "d#1", then: loseDisk(lostDisk{site: "edge0", since: 1500e6, at: 2500e6})},
		{what: "a loss after a restoring", core: []int{1}, want: "d#3", then: loseDisk(lostDisk{site: "edge0", since: 1500e6, at: 2500e6})},
		{what: "another edge's disk", core: []int{1, 3}, want: "d#2", then: loseDisk(lostDisk{site: "edge1", at: time.Hour})},
		{what: "a hub's disk", core: []int{1, 3}, want: "d#2", then: loseDisk(hubsDisk)},
		{what: "the same under confirm: hub", core: []int{1, 3}, then: func(s story) {
			s.freesEarly["edge0"], s.lostDisks = true, []lostDisk{hubsDisk}
		}},
		{what: "a snapshot that brings it back", core: []int{1, 3, 2}, then: func(s story) {
			s.freesEarly["edge0"], s.lostDisks = true, []lostDisk{hubsDisk, restored}
		}},
		{what: "the same under the default", core: []int{1, 3, 2}, want: "reordered", then: func(s story) { s.lostDisks = []lostDisk{hubsDisk, restored} }},
		{what: "the same snapshot, restored first", core: []int{1, 3, 2}, want: "reordered", then: func(s story) {
			s.freesEarly["edge0"], s.lostDisks = true, []lostDisk{restored, hubsDisk}
		}},
	} {
		s, all := newStory(), []int{1, 2, 3}
		if c.core == nil {
			c.core = all
		}
		if c.subscriber == nil {
			c.subscriber = all
		}
		s.get(s.core, hub0, c.core...)
		s.get(s.subscriber, first, c.subscriber...)
		if c.then != nil {
			c.then(s)
		}
		if found := s.check(); len(found) != min(len(c.want), 1) || !strings.Contains(strings.Join(found, ""), c.want) {
			t.Errorf("%s: found %q, want %q", c.what, found, c.want)
		}
	}
}

func loseDisk(d lostDisk) func(story) {
	return func(s story) { s.lostDisks = append(s.lostDisks, d) }
}
