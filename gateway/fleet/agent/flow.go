package agent

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"sluice/gateway/status"
)

const (
	// settling is how long messages that the old config routed may still be counted, as they reach the disk.
	settling = time.Second
	// several is how many messages are no accident.
	several = 3
)

// A flow compares what becomes of messages under a new config with what did before. It goes by
// the counts, since each moment spent waiting for a finding costs acknowledged messages.
type flow struct {
	before *status.Status
	first  *status.Status // under the new config, which may have begun some counts again
	base   *status.Status // the same, or a later one by which more had been routed while settling
}

func newFlow(before, first *status.Status) *flow { return &flow{before, first, first} }

func totals(s *status.Status) (routed, unrouted uint64) {
	for _, in := range s.Ingress {
		routed, unrouted = routed+in.Routed, unrouted+in.Unrouted
	}
	return routed, unrouted
}

// rise is zero for a count that has begun again.
func rise(from, to uint64) uint64 { return to - min(from, to) }

// look returns what harm the config does, or whether it may yet prove to do some.
func (f *flow) look(s *status.Status, elapsed time.Duration) (doubt bool, harm error) {
	if err := f.deadLetters(s); err != nil {
		return false, err
	}
	if earlier, _ := totals(f.before); earlier == 0 || f.before.Activity.Discarding {
		return false, nil
	}
	baseRouted, baseUnrouted := totals(f.base)
	routed, unrouted := totals(s)
	routed, unrouted = rise(baseRouted, routed), rise(baseUnrouted, unrouted)
	if routed > 0 && elapsed < settling {
		f.base = s
		return false, nil
	}
	newly := unrouted >= several && !f.before.Activity.Strays
	if routed == 0 && unrouted > 0 {
		if newly || s.Activity.Discarding {
			return false, fmt.Errorf("all that comes in is discarded, since no route or subscriber takes it (%d so far)", unrouted)
		}
		return true, nil
	}
	if !newly || elapsed < settling+faultLasts {
		return false, nil
	}
	// A route that was taken out was meant to stop. One that is still there was not.
	for _, name := range slices.Sorted(maps.Keys(s.Routes)) {
		route, due := s.Routes[name], f.before.Routes[name].Rate*(elapsed-settling).Seconds()
		if !route.Removed && due >= several && route.Matched == f.base.Routes[name].Matched {
			return false, fmt.Errorf("route %s has stopped matching, and messages are discarded (%d so far)", name, unrouted)
		}
	}
	return false, nil
}

// deadLetters allows an egress that was making some to go on, at up to twice their share.
func (f *flow) deadLetters(s *status.Status) error {
	for _, name := range slices.Sorted(maps.Keys(s.Egress)) {
		e, first, old := s.Egress[name], f.first.Egress[name], f.before.Egress[name]
		dead, delivered := rise(first.DeadLettered, e.DeadLettered), rise(first.Delivered, e.Delivered)
		worse := dead >= several && !old.Refusing && share(dead, delivered) > 2*share(old.DeadLettered, old.Delivered)
		if dead > 0 && !old.Burying || worse {
			return fmt.Errorf("egress %s makes dead letters (%d so far); `sluice dead list %[1]s` says why", name, dead)
		}
	}
	return nil
}

func share(dead, delivered uint64) float64 { return float64(dead) / float64(max(dead+delivered, 1)) }
