package status

import (
	"context"
	"math"
	"sync"
	"time"
)

const (
	// lagAllowed is how long a backlog may outlast what is on its way before its egress is behind.
	lagAllowed = 10 * time.Second
	// resumeAllowed is how long after a pause or an outage an egress's pace is not judged.
	resumeAllowed = 5 * time.Second
	// onItsWay is how many seconds of an egress's deliveries may wait in the ordinary run of things.
	onItsWay = 5
)

// Trends are what only time can tell: rates, who is behind, and when the buffer will be full.
// They are kept by name, so they outlast a reload. The zero value is ready, and mu guards it.
type Trends struct {
	mu                                    sync.Mutex
	accepted, matched, delivered, backlog meters
	lags                                  map[string]lag // by egress
	room                                  int64
	filling                               meter // the lanes' bytes, while an egress is behind
	history                               history
	toSubscribers                         meter
	pulses                                pulses
}

// A lag tells a backlog that is passing through from one that is staying.
type lag struct {
	caughtUp time.Time
	behind   bool
	stopped  time.Time // when it was last seen paused or failing, with a backlog
}

// next returns the lag after another look at its egress.
func (l lag) next(now time.Time, e *Egress) lag {
	waiting := float64(e.Backlog)
	for _, parked := range e.Parked { // they are not in the lanes
		waiting -= float64(parked.Messages)
	}
	limit, stopped := onItsWay*e.Rate, e.Cause != "" || e.Paused
	if stopped || l.behind {
		limit = min(limit, e.Rate/2)
	}
	if waiting <= limit {
		return lag{caughtUp: now, stopped: l.stopped}
	}
	if l.caughtUp.IsZero() {
		l.caughtUp = now
	}
	if stopped {
		l.stopped = now
	}
	l.behind = l.behind || stopped || now.Sub(l.caughtUp) > lagAllowed+e.Linger
	return l
}

// Watch observes a snapshot every second, until ctx ends.
func (t *Trends) Watch(ctx context.Context, snapshot func() *Status) {
	tick := time.NewTicker(sampleEvery)
	defer tick.Stop()
	for {
		t.observe(time.Now(), snapshot())
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
	}
}

func (t *Trends) observe(now time.Time, s *Status) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.accepted, t.matched = keep(t.accepted, s.Ingress), keep(t.matched, s.Routes)
	t.delivered, t.backlog = keep(t.delivered, s.Egress), keep(t.backlog, s.Egress)

	moment := Moment{Time: now.UnixMilli(), Bytes: s.Buffer.Bytes}
	for name, in := range s.Ingress {
		t.accepted[name].addTotal(now, in.Accepted)
		moment.Rate += t.accepted[name].recent(historyStep)
	}
	for name, r := range s.Routes {
		t.matched[name].addTotal(now, r.Matched)
	}
	t.toSubscribers.addTotal(now, s.Subscribers.Delivered)
	moment.SubscribersRate = t.toSubscribers.recent(historyStep)
	t.pulses.see(now, s)
	lags, behind := map[string]lag{}, false
	each(s.Egress, func(name string, e Egress) {
		delivered, backlog := t.delivered[name], t.backlog[name]
		delivered.addTotal(now, e.sent())
		if !e.Connected {
			backlog.reset() // so that the outage is no part of the estimate after it
		}
		backlog.add(now, e.Backlog)
		e.Rate = delivered.rate()
		lags[name] = t.lags[name].next(now, &e)
		behind = behind || lags[name].behind
		moment.Egress = append(moment.Egress, EgressMoment{Name: name, Backlog: e.Waiting(), Rate: delivered.recent(historyStep)})
	})
	t.lags, t.room = lags, s.Buffer.RoomBytes
	t.history.add(moment)

	// With nobody behind, the lanes only grow until their next segment is deleted. And
	// what put an egress behind is no pace yet: it may be a single message.
	if !behind {
		t.filling = meter{}
		return
	}
	var held int64
	for _, lane := range s.Buffer.Lanes {
		held += lane.Bytes
	}
	t.filling.span = fillingSpan
	t.filling.add(now, uint64(held))
}

// Complete adds the trends, the findings and the verdict to a snapshot.
func (t *Trends) Complete(s *Status) { t.complete(time.Now(), s) }

func (t *Trends) complete(now time.Time, s *Status) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s.SubscribersRate = t.toSubscribers.rate()
	t.pulses.see(now, s)
	t.pulses.complete(now, s)
	for name, in := range s.Ingress {
		in.Rate = t.accepted.of(name).rate()
		s.Ingress[name] = in
	}
	staged := map[string]uint64{} // what is still in stages, by the egress that it is for
	for name, r := range s.Routes {
		r.Rate = t.matched.of(name).rate()
		s.Routes[name] = r
		for _, egress := range r.To {
			staged[egress] += r.Backlog + r.Held
		}
	}
	s.Buffer.RoomBytes = t.room
	var full float64
	if growth := t.filling.rate(); growth > 0 && !s.Buffer.Full {
		full = math.Ceil(float64(t.room) / growth)
	}
	for name, e := range s.Egress {
		e.Rate, e.DrainSeconds = t.delivered.of(name).rate(), drainSeconds(e.Backlog, t.backlog.of(name).fall())
		e.Backlog += staged[name]
		e.Behind = t.lags[name].behind && e.Backlog > 0
		e.Resuming = e.Cause == "" && !e.Paused && now.Sub(t.lags[name].stopped) < resumeAllowed
		s.Egress[name] = e
		if e.Behind && (e.DrainSeconds == 0 || e.DrainSeconds > full) { // or else it frees its room in time
			s.Buffer.FullSeconds = full
		}
	}
	s.Judge()
}

// drainSeconds goes by how the backlog itself changes, so it allows for live traffic.
func drainSeconds(backlog uint64, change float64) float64 {
	if change >= 0 {
		return 0
	}
	return math.Ceil(float64(backlog) / -change)
}
