package ingress

import (
	"sluice/buffer"
	"sluice/internal/message"
	"sluice/internal/story"
	"sluice/routing"
)

// observed is what a Publisher keeps of the batch in hand for those who watch the
// gateway. They are told when it is submitted, so that publishers share no counter
// for each message, and a batch that is discarded counts for nothing.
type observed struct {
	tallies  []tally
	glimpses []glimpse

	unanswered  []routing.Unanswered // of the message in hand
	drafts      []*story.Draft       // one for each sender, of which only a source's batch has several
	storyTeller func(buffer.Receipt) // tellStory, bound once so that a batch allocates nothing
}

// A tally is how many of a batch's messages a route has taken.
type tally struct {
	route *routing.Route
	n     uint64
}

// tallyReach bounds the search for a route's tally. Past it a route gets a second one.
const tallyReach = 8

// observe notes a staged message, which p.routes have taken.
func (p *Publisher) observe(m *message.Message) {
routes:
	for _, route := range p.routes {
		for i := len(p.tallies) - 1; i >= max(0, len(p.tallies)-tallyReach); i-- {
			if p.tallies[i].route == route {
				p.tallies[i].n++
				continue routes
			}
		}
		p.tallies = append(p.tallies, tally{route, 1})
	}
	if open := p.input.gate.taps.open.Load(); open != nil {
		p.glance(*open, m)
	}
}

// tell passes on what was observed of a batch that has been submitted.
func (p *Publisher) tell() {
	for _, t := range p.tallies {
		t.route.CountMatches(t.n)
	}
	for _, g := range p.glimpses {
		g.show()
	}
}

func (o *observed) forget() {
	for _, draft := range o.drafts {
		draft.Free()
	}
	clear(o.drafts)
	clear(o.glimpses)
	o.tallies, o.glimpses, o.drafts = o.tallies[:0], o.glimpses[:0], o.drafts[:0]
}
