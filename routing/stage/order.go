package stage

import (
	"fmt"
	"slices"

	"sluice/buffer"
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
			for _, earlier := range route.Follows() {
				ahead := stages[earlier.StageLineage()]
				if route.StageLineage() == s.history.Lineage && !slices.Contains(ahead.followers, s) {
					ahead.followers, s.follows = append(ahead.followers, s), true
				}
			}
		}
	}
}

// mustWait reports whether the message at the head of a lane could overtake one at another stage.
func (s *Stage) mustWait(lane message.Lane) bool {
	if !s.follows {
		return false
	}
	head, topic := s.inputs[lane].record, s.inputs[lane].head.Topic
	return slices.ContainsFunc(head.Routes, func(ref string) bool {
		route := s.routes.Version(ref)
		behind := func(earlier *routing.Route) bool {
			if s.peers[earlier.StageLineage()].inputs[lane].next.Load() >= head.Seq {
				return false
			}
			if earlier.InForce() {
				return !route.InForce() || route.SharesOrder(topic)
			}
			return !s.passed(earlier, lane)
		}
		return route != nil && route.StageLineage() == s.history.Lineage && slices.ContainsFunc(route.Follows(), behind)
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

// forward is the queue's work. A message stays one record, so that its routes still share their copies,
// and keeps its place among its site's messages.
func (s *Stage) forward(lane message.Lane) error {
	in := &s.inputs[lane]
	var to []*buffer.Address
	for _, ref := range in.record.Routes {
		route := s.routes.Version(ref)
		if route == nil {
			return fmt.Errorf("the version %q of a route is not stored", ref)
		}
		to = append(to, s.output.addresses(route)...)
	}
	s.output.append(to, in.head, lane)
	return nil
}
