package gateway

import (
	"context"
	"fmt"
	"time"

	"sluice/buffer"
	"sluice/gateway/backlog"
	"sluice/gateway/status"
	"sluice/internal/link"
	"sluice/internal/message"
	"sluice/routing"
	"sluice/routing/stage"
)

// Status returns a snapshot of every part, with its trends and findings.
func (g *Gateway) Status() *status.Status {
	w := g.current()
	s := g.losses.Update()
	s.Site, s.Version, s.Started, s.Admin = g.site, g.opts.Version, g.started, g.AdminAddr()
	s.Subscribers, s.Tenants, s.Certificates = g.broker.Stats(), w.tenants.Stats(), w.config.Expiries()
	s.Buffer.Reopened = g.reopened
	s.Stranded = g.stranded(w)
	s.Buffer.Key, s.Buffer.KeyBytes = g.keysInUse()
	reloads := g.reloads.Load()
	s.Reload, s.Reloads, s.ReloadFailures = reloads.last, reloads.total, reloads.failures
	s.NotReady, s.Draining = g.NotReady(), g.draining.Load()
	s.Ready = s.NotReady == ""
	for _, p := range w.parts {
		p.describe(s)
	}
	g.describeFleet(s)
	g.trends.Complete(s)
	return s
}

// counts returns the part of a status that is cheap enough to sample every second.
func (g *Gateway) counts() *status.Status {
	w := g.current()
	s := &status.Status{
		Buffer: bufferStatus(g.buffer.Stats()), Subscribers: g.broker.Counts(),
		Ingress: map[string]status.Ingress{}, Routes: map[string]status.Route{}, Egress: map[string]status.Egress{},
	}
	var shared stage.Status
	var waitsFor string // no route's lineage is empty
	if queue := w.stages[routing.Queue]; queue != nil {
		shared, waitsFor = queue.Status(), queue.WaitsFor()
	}
	index := len(w.config.Routes)
	for _, h := range w.config.Table().Histories() {
		route := routeStatus(h, w.stages[h.Lineage])
		waits := h.Lineage == waitsFor
		if waits || h.InForce && (h.Last().Queued() || h.Last().Forgetful()) {
			route.Backlog += shared.Backlog
		}
		if waits {
			route.Cause = shared.Cause
		}
		if route.Removed && route.Backlog+route.Held == 0 && route.Unusable == "" {
			continue
		}
		name := h.Last().Name
		if route.Removed {
			route.Index = index
			index++
			if _, listed := s.Routes[name]; listed || w.config.Table().Route(name) != nil {
				name = fmt.Sprintf("%s~%d", name, h.Last().Version) // another route has had the name since
			}
		}
		s.Routes[name] = route
	}
	for _, p := range w.parts {
		name, typ := p.section.Name, p.section.Type.Name
		if p.input != nil {
			s.Ingress[name] = status.Ingress{Type: typ, Stats: p.input.Stats(), Routed: p.input.Routed()}
		}
		if p.loop != nil {
			e := status.Egress{Type: typ, Status: p.loop.Status(), Linger: p.loop.Linger(), ExpireSeconds: shortestExpiry(w.config.Routes, name).Seconds()}
			if sites, ok := p.opened.Destination.(toSites); ok {
				e.Commands = new(sites.Commands())
			}
			s.Egress[name] = e
		}
	}
	return s
}

// toSites is a destination that queues commands for sites.
type toSites interface {
	Commands() link.Commands
	FirstExpires() time.Time
}

// shortestExpiry returns zero if no route gives up what waits for the egress.
func shortestExpiry(routes []routing.Config, egress string) (shortest time.Duration) {
	for i := range routes {
		for _, to := range routes[i].To {
			if to.Egress == egress && to.Expire > 0 && (shortest == 0 || to.Expire < shortest) {
				shortest = to.Expire
			}
		}
	}
	return shortest
}

// ClearLosses ends the findings of what has been lost so far, and returns those losses.
func (g *Gateway) ClearLosses(ctx context.Context) ([]status.Loss, error) { return g.losses.Clear(ctx) }

func routeStatus(h *routing.History, rules *stage.Stage) status.Route {
	r := h.Last()
	c := r.Settings()
	route := status.Route{
		Index: r.Index, From: c.From, Match: c.Match, When: c.When, Lane: r.Lane, To: r.Egresses, Stats: r.Stats(),
		EarlierVersions: len(h.Versions) - 1, Removed: !h.InForce, Lineage: h.Lineage,
	}
	for _, version := range h.Versions {
		if version.Unusable != nil {
			route.Unusable = version.Unusable.Error()
		}
	}
	if rules != nil {
		route.Status = rules.Status()
	}
	return route
}

// Waiting lists the backlogs of the routes and the egresses.
func (g *Gateway) Waiting() ([]status.Waiting, error) {
	all, err := backlog.In(g.buffer)
	return backlog.Rows(all, g.Config()), err
}

// stranded lists nothing of a buffer that cannot be read, which has a finding of its own.
func (g *Gateway) stranded(w *wiring) []status.Stranded {
	all, _ := backlog.In(g.buffer)
	return backlog.Stranded(all, w.config)
}

// sample returns the counts for the trends. It asks the disk, which Status must not wait for.
func (g *Gateway) sample() *status.Status {
	s := g.losses.Update()
	if free, err := g.buffer.Free(); err == nil {
		s.Buffer.RoomBytes = min(s.Buffer.RoomBytes, free)
	}
	return s
}

// describe adds what is particular to the part's type to its counts.
func (p *part) describe(s *status.Status) {
	name := p.section.Name
	var details any
	if p.opened.Details != nil {
		details = p.opened.Details()
	}
	// A reload may have come between the counts and this.
	if in, counted := s.Ingress[name]; counted && p.input != nil {
		in.Listen, in.Details = p.opened.Addr(), details
		if p.opened.Cause != nil {
			in.Cause = p.opened.Cause()
		}
		if p.opened.Sites != nil {
			in.Sites = p.opened.Sites()
		}
		s.Ingress[name] = in
	}
	if e, counted := s.Egress[name]; counted && p.loop != nil {
		e.Details = details
		if p.input != nil && s.Ingress[name].Unreachable() { // A device's writer dials only for a command.
			e.Connected = false
		}
		if sites, ok := p.opened.Destination.(toSites); ok && e.Commands != nil {
			e.Commands.FirstExpires = sites.FirstExpires()
		}
		s.Egress[name] = e
	}
}

// History returns the last hour, or the part of it that followed a moment.
func (g *Gateway) History(after int64) []status.Moment { return g.trends.History(after) }

// keysInUse sums over the buffer and the embedded logs, which share their keys.
func (g *Gateway) keysInUse() (current string, total map[string]int64) {
	current, total = g.buffer.Keys()
	if total == nil {
		return "", nil
	}
	for _, p := range g.current().parts {
		if archive, ok := p.opened.Destination.(interface {
			Keys() (string, map[string]int64)
		}); ok {
			_, bytes := archive.Keys()
			for id, n := range bytes {
				total[id] += n
			}
		}
	}
	return current, total
}

// Failure returns the write or sync that has stopped the buffer, if one has.
func (g *Gateway) Failure() error { return g.buffer.Stats().Failure }

// NotReady says why messages cannot be taken, or returns "". A full lane is no
// reason: the other lanes and the subscribers still work, and a load balancer that
// turned devices away would stop those too.
func (g *Gateway) NotReady() string {
	stats := g.buffer.Stats()
	switch {
	case stats.Failure != nil:
		return stats.Failure.Error()
	case g.life.Err() != nil:
		return errStopping.Error()
	case g.draining.Load():
		return "the gateway is being drained"
	case stats.DiskFull:
		return "the disk is full; free some space, or lower buffer.max_size"
	}
	return ""
}

func bufferStatus(stats buffer.Stats) status.Buffer {
	b := status.Buffer{
		Bytes: stats.Bytes, MaxBytes: stats.MaxSize, StoreBytes: stats.StoreBytes, StoreLimit: stats.StoreLimit,
		Commits: stats.Commits, Syncs: stats.Syncs, DiskFull: stats.DiskFull, Damaged: stats.Damaged, Lanes: map[string]status.Lane{},
	}
	b.Stretches = stats.Damage
	if stats.Failure != nil {
		b.Failure = stats.Failure.Error()
	}
	for _, damage := range stats.Damage {
		b.Damage = append(b.Damage, damage.String())
	}
	room := stats.Lanes[message.Normal].Limit
	for lane := range message.Lanes {
		l := stats.Lanes[lane]
		room -= l.Bytes
		b.Lanes[lane.String()] = status.Lane{Bytes: l.Bytes, Full: l.Full, Appended: l.Appended, Dropped: l.Dropped}
		b.Full = b.Full || l.Full
	}
	b.RoomBytes = max(0, room)
	return b
}
