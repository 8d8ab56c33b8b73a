package status

import (
	"slices"
	"strings"
	"testing"
	"time"

	"sluice/egress"
	"sluice/ingress"
	"sluice/internal/link"
)

// A plant is one ingress and one egress, on a clock of its own.
type plant struct {
	trends           Trends
	now              time.Time
	routed, unrouted uint64
	core             egress.Status
	stranded         []Stranded
}

// pass lets seconds go by, with a change before each, and returns the headlines in turn, less repeats.
func (p *plant) pass(seconds int, change func(second int)) (headlines []string) {
	for second := range seconds {
		p.now = p.now.Add(time.Second)
		change(second)
		// A status is asked for both before and after the sample of the same moment.
		for _, sampled := range []bool{false, true} {
			s := &Status{
				Ready:   true,
				Ingress: map[string]Ingress{"devices": {Routed: p.routed, Stats: ingress.Stats{Accepted: p.routed + p.unrouted, Unrouted: p.unrouted}}},
				Egress:  map[string]Egress{"core": {Status: p.core}},
			}
			s.Stranded = p.stranded
			if p.core.Expired > 0 {
				s.Losses = []Loss{{LossKey: LossKey{lostExpired, "core"}, Count: p.core.Expired}}
			}
			if sampled {
				p.trends.observe(p.now, s)
			}
			p.trends.complete(p.now, s)
			headlines = append(headlines, s.Verdict.Headline)
		}
	}
	return slices.Compact(headlines)
}

func TestTheVerdictChangesOnlyWhenTheFactsDo(t *testing.T) {
	const flowing, idle = "Data is flowing", "Ready, and nothing is coming in"
	const discarded = "All that comes in is discarded, since no route or subscriber takes it"
	p := &plant{now: time.Now(), core: egress.Status{Connected: true}}
	every := func(period int) func(int) {
		return func(second int) {
			if second%period == 0 {
				p.routed++
				p.core.Delivered++
			}
		}
	}
	for _, step := range []struct {
		name    string
		seconds int
		change  func(second int)
		want    []string
	}{
		{"a start", 5, func(int) {}, []string{idle}},
		{"a message every 20 s", 200, every(20), []string{flowing}},
		{"one every 2 min", 1200, every(120), []string{flowing, idle, flowing}},
		{"strays beside them", 1200, func(second int) { every(120)(second); p.unrouted++ }, []string{flowing, discarded, flowing}},
		{"strays alone", 400, func(int) { p.unrouted++ }, []string{flowing, discarded}},
		{"silence", 700, func(int) {}, []string{discarded, idle}},
		{"a pause", 700, func(int) { p.core.Paused, p.core.Backlog = true, 4 }, []string{"Egress core is paused"}},
		{"a resume", 30, func(second int) {
			p.core.Paused = false
			if second == 2 {
				p.core.Backlog, p.core.Delivered = 0, p.core.Delivered+4
			}
		}, []string{flowing}},
	} {
		if got := p.pass(step.seconds, step.change); !slices.Equal(got, step.want) {
			t.Errorf("%s gave %q", step.name, got)
		}
	}
}

func TestOneDeadLetterAmongDeliveriesIsNoOutage(t *testing.T) {
	p := &plant{now: time.Now(), core: egress.Status{Connected: true, Dead: 1}}
	got := p.pass(60, func(second int) {
		p.routed++
		if second%5 == 1 || second >= 30 {
			p.core.DeadLettered++
		} else {
			p.core.Delivered++
		}
	})
	want := []string{"Data is flowing, but egress core has 1 dead letter", "Nothing is being delivered: egress core has 1 dead letter, and has delivered no message lately"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestTheVerdictGoesByWhatBecomesOfMessagesNow(t *testing.T) {
	p := &plant{now: time.Now(), core: egress.Status{Connected: true}}
	flow := func(int) { p.routed, p.core.Delivered = p.routed+50, p.core.Delivered+50 }
	for _, step := range []struct {
		seconds int
		change  func(second int)
		want    string
	}{
		{1, flow, "Data is flowing"},
		{2, func(int) { p.unrouted += 50 }, "All that comes in is discarded"},
		{5, flow, "Data is flowing"},
		{2, func(int) { p.unrouted += 50 }, "All that comes in is discarded"},
		{5, func(int) { flow(0); p.stranded = []Stranded{{Name: "old", Messages: 4}} }, `Data is flowing, but egress "old" is not in the config`},
		{3, func(int) { p.stranded, p.routed, p.core.Paused, p.core.Backlog = nil, p.routed+100, true, 300 }, "Egress core is paused"},
		{1, func(int) { p.core.Paused, p.core.Backlog, p.core.Expired = false, 0, 300 }, "Nothing is being delivered: 300 messages expired"},
		{1, flow, "Data is flowing, but 300 messages expired"},
	} {
		if got := p.pass(step.seconds, step.change); !strings.HasPrefix(got[len(got)-1], step.want) {
			t.Errorf("got %q, not %q", got, step.want)
		}
	}
}

func TestARevokedSiteIsToldToJoinAgain(t *testing.T) {
	s := &Status{Ready: true, Egress: map[string]Egress{"central": {Status: egress.Status{Cause: "site a " + link.SiteRevoked}}}}
	if advice := s.Assess()[0].Advice; !strings.Contains(advice, "sluice fleet invite") {
		t.Error(advice)
	}
}
