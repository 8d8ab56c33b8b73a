package gateway

import (
	"context"
	"math"
	"sync"
	"time"

	"sluice/buffer"
	"sluice/gateway/admin"
	"sluice/internal/message"
)

const (
	// lagAllowed is how long a backlog may outlast what is on its way before its egress is behind.
	lagAllowed = 10 * time.Second
	// onItsWay is how many seconds of an egress's deliveries may wait in the ordinary run of things.
	onItsWay = 5
)

// trends are what the gateway learns by looking at itself every second. They are kept
// by name, so they outlast a reload. mu guards them all.
type trends struct {
	mu      sync.Mutex
	routes  map[string]*meter
	lags    map[string]lag // by egress
	room    int64
	filling meter // the lanes' bytes, while an egress is behind
	history history
}

// A lag tells a backlog that is passing through from one that is staying.
type lag struct {
	caughtUp time.Time
	behind   bool
}

// next takes a look at an egress. patience is how long it may rightly hold a batch back.
func (l lag) next(now time.Time, e *admin.Egress, patience time.Duration) lag {
	waiting := float64(e.Backlog)
	for _, parked := range e.Parked { // they are not in the lanes
		waiting -= float64(parked.Messages)
	}
	limit, stopped := onItsWay*e.Rate, e.Cause != "" || e.Paused
	if stopped || l.behind {
		limit = min(limit, e.Rate/2)
	}
	if waiting <= limit {
		return lag{caughtUp: now}
	}
	if l.caughtUp.IsZero() {
		l.caughtUp = now
	}
	l.behind = l.behind || stopped || now.Sub(l.caughtUp) > lagAllowed+patience
	return l
}

// sample feeds the meters and the history until ctx ends.
func (g *Gateway) sample(ctx context.Context) {
	tick := time.NewTicker(sampleEvery)
	defer tick.Stop()
	for {
		g.look(time.Now())
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
	}
}

func (g *Gateway) look(now time.Time) {
	w, t := g.current(), &g.trends
	point, egresses := admin.Moment{Time: now.UnixMilli()}, map[*part]*admin.Egress{}
	for _, p := range w.parts {
		if p.input != nil {
			p.accepted.add(now, p.input.Stats().Accepted)
			point.Rate += p.accepted.recent(historyStep)
		}
		if p.loop != nil {
			status := p.loop.Status()
			p.delivered.add(now, status.Delivered)
			if !status.Connected {
				p.backlog.reset() // so that the outage is no part of the estimate after it
			}
			p.backlog.add(now, status.Backlog)
			egresses[p] = &admin.Egress{Status: status, Rate: p.delivered.rate()}
			point.Egress = append(point.Egress, admin.EgressMoment{Name: p.name, Backlog: status.Backlog, Rate: p.delivered.recent(historyStep)})
		}
	}
	stats := g.buffer.Stats()
	held, room := laneUse(stats)
	if free, err := g.buffer.Free(); err == nil {
		room = min(room, free)
	}
	point.Bytes = stats.Bytes

	t.mu.Lock()
	defer t.mu.Unlock()
	routes, lags, behind := map[string]*meter{}, map[string]lag{}, false
	for _, r := range w.config.table.Routes() {
		m, matched := t.routes[r.Name], r.Stats().Matched
		if m == nil || m.exceeds(matched) { // a reload has begun the count again
			m = new(meter)
		}
		m.add(now, matched)
		routes[r.Name] = m
	}
	for p, e := range egresses {
		lags[p.name] = t.lags[p.name].next(now, e, p.loop.Linger())
		behind = behind || lags[p.name].behind
	}
	// With nobody behind, the lanes only grow until their next segment is deleted. And
	// what put an egress behind is no pace yet: it may be a single message.
	if t.filling.span = fillingSpan; behind {
		t.filling.add(now, uint64(held))
	} else {
		t.filling.reset()
	}
	t.routes, t.lags, t.room = routes, lags, room
	t.history.note(point)
}

// laneUse returns what the lanes hold, and what more they can before the normal lane is full.
func laneUse(stats buffer.Stats) (held, room int64) {
	for _, lane := range stats.Lanes {
		held += lane.Bytes
	}
	return held, max(0, stats.Lanes[message.Normal].Limit-held)
}

// addTo completes a status with what only time can tell.
func (t *trends) addTo(s *admin.Status) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for name, r := range s.Routes {
		if m := t.routes[name]; m != nil {
			r.Rate = m.rate()
			s.Routes[name] = r
		}
	}
	s.Buffer.RoomBytes = t.room
	var full float64
	if growth := t.filling.rate(); growth > 0 && !s.Buffer.Full {
		full = math.Ceil(float64(t.room) / growth)
	}
	for name, e := range s.Egress {
		e.Behind = t.lags[name].behind && e.Backlog > 0
		s.Egress[name] = e
		if e.Behind && (e.DrainSeconds == 0 || e.DrainSeconds > full) { // or else it frees its room in time
			s.Buffer.FullSeconds = full
		}
	}
}
