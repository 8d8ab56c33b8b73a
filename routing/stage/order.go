package stage

import (
	"slices"

	"sluice/internal/message"
	"sluice/routing"
)

// This file keeps the order of a publisher's messages when they go by several stages:
// see routing/order.go. A message waits only for those before it in its lane, and a lane that
// waits holds up no other, so stages that follow each other cannot all be waiting.

// link lets each stage see how far those have come that it follows.
func link(stages map[string]*Stage) {
	for _, s := range stages {
		s.peers = stages
		for _, route := range s.history.Versions {
			if !s.runs(route) {
				continue
			}
			for _, earlier := range route.Follows() {
				s.follow(stages[earlier.StageLineage()])
			}
			s.follow(s.otherStage(route))
		}
	}
}

func (s *Stage) follow(ahead *Stage) {
	if ahead != nil && ahead != s && !slices.Contains(ahead.followers, s) {
		ahead.followers, s.follows = append(ahead.followers, s), true
	}
}

// runs reports whether a version's messages can wait at the stage.
func (s *Stage) runs(route *routing.Route) bool {
	return s.queue != nil || route.StageLineage() == s.history.Lineage
}

// otherStage returns where else the messages that came before one of another site's may be, or nil. A
// Forgetful version has those with a Hop in the queue, and the rest at its own stage.
func (s *Stage) otherStage(route *routing.Route) *Stage {
	forgetful := (*routing.Route).Forgetful
	switch {
	case s.queue != nil && len(route.Steps) > 0:
		return s.peers[route.Lineage]
	case s.queue == nil && (slices.ContainsFunc(s.history.Versions, forgetful) || slices.ContainsFunc(route.Follows(), forgetful)):
		return s.peers[routing.Queue]
	}
	return nil
}

// mustWait reports whether the message at the head of a lane could overtake one at another stage.
func (s *Stage) mustWait(lane message.Lane) bool {
	if !s.follows {
		return false
	}
	head, m := s.inputs[lane].record, &s.inputs[lane].head
	isBehind := func(other *Stage) bool {
		return other != nil && other != s && other.inputs[lane].next.Load() < head.Seq
	}
	return slices.ContainsFunc(head.Routes, func(ref string) bool {
		route := s.routes.Version(ref)
		behind := func(earlier *routing.Route) bool {
			if !isBehind(s.peers[earlier.StageLineage()]) {
				return false
			}
			if earlier.InForce() {
				return !route.InForce() || route.SharesOrder(m.Topic)
			}
			return !s.passed(earlier, lane)
		}
		if route == nil || !s.runs(route) {
			return false
		}
		return len(m.Via) > 0 && isBehind(s.otherStage(route)) || slices.ContainsFunc(route.Follows(), behind)
	})
}

// waiting reports whether a stage that is idle has read a message which must wait.
func (s *Stage) waiting() bool {
	for i := range s.inputs {
		if s.inputs[i].hasHead {
			return true
		}
	}
	return false
}

// announce tells the followers how far the stage's output has been submitted.
func (s *Stage) announce() {
	moved := false
	for i := range s.inputs {
		in := &s.inputs[i]
		next := in.done.Seq()
		if in.hasHead {
			next = in.record.Seq
		}
		moved = in.next.Swap(next) != next || moved
	}
	if !moved {
		return
	}
	for _, follower := range s.followers {
		select {
		case follower.aheadMoved <- struct{}{}:
		default:
		}
	}
}
