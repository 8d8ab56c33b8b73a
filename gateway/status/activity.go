package status

import "time"

const (
	// quietAfter is the least time after the last message that a gateway counts as idle.
	quietAfter = time.Minute
	// stoppedAfter is the same for a sender or a destination that was busy, while others go on.
	stoppedAfter = 10 * time.Second
	// promptly is the same where the counts leave no doubt.
	promptly = 2 * time.Second
	// shortestRun is how many unrouted messages in a row are more than strays.
	shortestRun = 5
	// longestGap bounds how slow a sender can be and still count as sending.
	longestGap = 10 * time.Minute
)

// A pulse knows when a count last rose, and how long it is apt to rest, so that a
// message every minute is as steady a flow as a thousand a second.
type pulse struct {
	count uint64
	rose  time.Time
	gap   time.Duration // the longest of the recent rests; zero until there has been one
	gapAt time.Time
}

func (p *pulse) see(now time.Time, count uint64) {
	if count > p.count {
		rest := now.Sub(p.rose)
		if !p.rose.IsZero() && rest <= longestGap && (rest > p.gap || now.Sub(p.gapAt) > 3*p.gap) {
			p.gap, p.gapAt = rest, now
		}
		p.rose = now
	}
	p.count = count // a reload can begin it again
}

// lately reports whether the count has risen within three of its rests, or within least.
func (p *pulse) lately(now time.Time, least time.Duration) bool {
	return !p.rose.IsZero() && now.Sub(p.rose) < max(least, 3*p.gap)
}

// outlasts reports whether this count goes on rising after the other has stopped, or never began.
func (p *pulse) outlasts(now time.Time, other *pulse) bool {
	least := stoppedAfter
	if other.gap == 0 {
		least = quietAfter
	}
	return p.lately(now, quietAfter) && p.rose.After(other.rose) && !other.lately(p.rose, least)
}

// pulses are those of a whole gateway.
type pulses struct {
	routed, unrouted, toSubscribers pulse
	egress                          map[string]*egressPulses
	// run counts the unrouted messages since the last routed one, and lastRun those just before it.
	run, lastRun uint64
}

type egressPulses struct{ sent, dead, expired pulse }

func (all *pulses) see(now time.Time, s *Status) {
	var routed, unrouted uint64
	for _, in := range s.Ingress {
		routed, unrouted = routed+in.Routed, unrouted+in.Unrouted
	}
	all.run += unrouted - min(unrouted, all.unrouted.count)
	if routed > all.routed.count {
		all.run, all.lastRun = 0, all.run
	}
	all.routed.see(now, routed)
	all.unrouted.see(now, unrouted)
	all.toSubscribers.see(now, s.Subscribers.Delivered)
	kept := make(map[string]*egressPulses, len(s.Egress))
	for name, e := range s.Egress {
		p := all.egress[name]
		if p == nil {
			p = new(egressPulses)
		}
		p.sent.see(now, e.sent())
		p.dead.see(now, e.DeadLettered)
		p.expired.see(now, e.Expired)
		kept[name] = p
	}
	all.egress = kept
}

// routingHasEnded reports whether far more has gone unrouted in a row than does between routed messages.
func (all *pulses) routingHasEnded(now time.Time) bool {
	return all.run >= max(shortestRun, 3*all.lastRun) && all.unrouted.lately(now, quietAfter) && all.unrouted.rose.Sub(all.routed.rose) >= promptly
}

// complete adds to a snapshot what the pulses tell.
func (all *pulses) complete(now time.Time, s *Status) {
	a := &s.Activity
	a.In = all.routed.lately(now, quietAfter) || all.unrouted.lately(now, quietAfter)
	a.Discarding = all.unrouted.outlasts(now, &all.routed) || all.routingHasEnded(now)
	a.Strays = all.run+all.lastRun > 0 && all.unrouted.lately(now, promptly)
	a.Out = all.toSubscribers.lately(now, quietAfter)
	for name, e := range s.Egress {
		p := all.egress[name]
		if p == nil { // a reload has just brought it
			continue
		}
		e.Refusing = e.Dead > 0 && p.dead.outlasts(now, &p.sent)
		e.Burying = p.dead.lately(now, promptly)
		e.Expiring = p.expired.lately(now, quietAfter) && p.expired.rose.Sub(p.sent.rose) >= promptly
		a.Out = a.Out || p.sent.lately(now, quietAfter) && !e.losing()
		s.Egress[name] = e
	}
}
