package status

import (
	"fmt"
	"strings"
)

// A State is what messages are doing, on the whole.
type State string

// The states.
const (
	Flowing    State = "flowing"
	Idle       State = "idle"       // nothing has come in or gone out lately
	Holding    State = "waiting"    // messages are on disk, and none has gone out lately
	Discarding State = "discarding" // all that comes in is taken by nothing
	Stopped    State = "stopped"    // there is a fault, or nothing is being delivered
)

// Good is the Level of a Verdict that tells of no Finding.
const Good Level = "good"

// A Verdict is the one answer to "is my data flowing?". The status command and the console both show it.
type Verdict struct {
	State State `json:"state"`
	Level Level `json:"level"`
	// Headline is a sentence with no full stop. It has no rate, so it changes only when the facts do.
	Headline string `json:"headline"`
	// Finding is the place in Attention of the one that it tells of, or nil.
	Finding *int `json:"finding,omitempty"`

	In      float64 `json:"in_rate"`
	Out     float64 `json:"out_rate"` // to destinations, sites and subscribers
	Backlog uint64  `json:"backlog"`  // for egresses and sites
}

// Activity is what has happened lately. A rate cannot tell, since a slow sender's is mostly zero.
type Activity struct {
	In, Out    bool
	Discarding bool // messages have come in, and all were unrouted
	Strays     bool // unrouted messages come in among the routed
}

// subscribersType is the egress whose deliveries are counted again as subscribers take them.
const subscribersType = "subscribers"

// Judge sets the findings and the verdict.
func (s *Status) Judge() {
	s.Attention = s.Assess()
	v := Verdict{Level: Good, Out: s.SubscribersRate}
	for _, in := range s.Ingress {
		v.In += in.Rate
	}
	var resuming, behind bool
	out := s.Activity.Out || v.Out > 0
	for _, e := range s.Egress {
		v.Backlog += e.Waiting()
		if e.Type != subscribersType {
			v.Out += e.Rate
			out = out || e.Rate > 0 && !e.losing() // a rate lags behind the losses
		}
		resuming, behind = resuming || e.Resuming && !e.Expiring, behind || e.Behind && !e.Resuming
	}
	for _, stranded := range s.Stranded {
		v.Backlog += stranded.Messages
	}
	out = out || resuming
	switch {
	case !out && v.Backlog > 0:
		v.State, v.Headline = Holding, "Messages are waiting on disk"
	case !out && !s.Activity.In && v.In == 0:
		v.State, v.Headline = Idle, "Ready, and nothing is coming in"
	default:
		v.State, v.Headline = Flowing, "Data is flowing"
	}
	if len(s.Attention) > 0 && s.Attention[0].Level != Notice {
		s.tellOfFinding(&v, out)
	} else if behind && v.State == Flowing {
		v.Headline += ", and catching up"
	}
	s.Verdict = v
}

// tellOfFinding makes the verdict tell of the gravest finding, or of the one that explains the state.
func (s *Status) tellOfFinding(v *Verdict, out bool) {
	first := func(part string, holds func(name string) bool) bool {
		for i, f := range s.Attention {
			if f.Part == part && holds(f.Name) {
				v.Finding = new(i)
				return true
			}
		}
		return false
	}
	v.Finding, v.Level = new(0), s.Attention[0].Level
	lead := ""
	switch {
	case v.Level == Fault:
		v.State = Stopped
	case !out && first("dead", func(name string) bool { return s.Egress[name].Refusing }),
		!out && first(PartLosses, func(name string) bool { return s.Egress[name].Expiring }):
		v.State, v.Level, lead = Stopped, Fault, "nothing is being delivered: "
	case first(partUnrouted, func(string) bool { return true }):
		v.State = Discarding
	case v.State == Flowing:
		lead = "data is flowing, but "
	case v.State == Idle:
		lead = "nothing is coming in, and "
	default:
		lead = "messages are waiting on disk, and "
	}
	v.Headline = capital(lead + s.Attention[*v.Finding].What)
}

// capital is for a clause of our own, which begins with a letter or a digit.
func capital(clause string) string { return strings.ToUpper(clause[:1]) + clause[1:] }

const partUnrouted = "unrouted"

func (all *findings) ofActivity(s *Status) {
	all.add(s.Activity.Discarding, Finding{
		Level: Warning, Part: partUnrouted, What: "all that comes in is discarded, since no route or subscriber takes it",
		Advice: "see the topics with `sluice why CLIENT` or on the console's Tap page, and mend them or add a route",
	})
}

// ofFullLanes names one lane. The lanes share their room, so all are full when one has used it up.
func (all *findings) ofFullLanes(s *Status) {
	var fullest, holder string
	each(s.Buffer.Lanes, func(name string, lane Lane) {
		if lane.Full && (fullest == "" || lane.Bytes > s.Buffer.Lanes[fullest].Bytes) {
			fullest = name
		}
	})
	if fullest == "" || !s.Ready {
		return
	}
	each(s.Egress, func(name string, e Egress) {
		if e.Backlog > s.Egress[holder].Backlog {
			holder = name
		}
	})
	f := Finding{Level: Fault, Part: "buffer", Name: fullest, What: fmt.Sprintf("lane %s is full, so its publishers wait", fullest), Advice: makeRoom}
	if e, held := s.Egress[holder]; held {
		f.What += " for egress " + holder
		f.Cause, f.Since = e.Cause, e.Since
		f.Advice = fmt.Sprintf("get egress %s delivering, or raise buffer.max_size", holder)
		if e.Paused {
			f.Cause = "the egress is paused"
		}
	}
	all.add(true, f)
}
