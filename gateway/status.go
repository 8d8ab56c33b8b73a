package gateway

import (
	"math"

	"sluice/buffer"
	"sluice/egress/log"
	"sluice/gateway/admin"
	"sluice/internal/message"
)

// Status returns a snapshot of every part.
func (g *Gateway) Status() *admin.Status {
	w := g.current()
	s := &admin.Status{
		Site: g.site, Version: g.opts.Version, Started: g.started, Admin: g.AdminAddr(),
		Buffer: bufferStatus(g.buffer.Stats()), Subscribers: g.broker.Stats(), Tenants: w.tenants.Stats(),
		Ingress: map[string]admin.Ingress{}, Routes: map[string]admin.Route{}, Egress: map[string]admin.Egress{},
	}
	s.Buffer.Key, s.Buffer.KeyBytes = g.keysInUse()
	s.Certificates = w.config.expiries()
	reloads := g.reloads.Load()
	s.Reload, s.Reloads, s.ReloadFailures = reloads.last, reloads.total, reloads.failures
	s.NotReady, s.Draining = g.NotReady(), g.draining.Load()
	s.Ready = s.NotReady == ""
	staged := map[string]uint64{} // what is still in stages, by the egress that it is for
	for _, r := range w.config.table.Routes() {
		c := w.config.Routes[r.Index]
		route := admin.Route{Index: r.Index, From: c.From, Match: c.Match, When: c.When, Lane: r.Lane, To: r.Egresses, Stats: r.Stats()}
		if stage := w.stages[r.Name]; stage != nil {
			route.Status = stage.Status()
		}
		s.Routes[r.Name] = route
		for _, name := range r.Egresses {
			staged[name] += route.Backlog + route.Held
		}
	}
	for _, p := range w.parts {
		var details any
		if p.details != nil {
			details = p.details()
		}
		if p.input != nil {
			in := admin.Ingress{
				Type: p.typ, Listen: p.addr(), Stats: p.input.Stats(), Rate: p.accepted.rate(), Details: details, Sites: p.sites(),
			}
			if p.cause != nil {
				in.Cause = p.cause()
			}
			s.Ingress[p.name] = in
		}
		if p.loop != nil {
			e := admin.Egress{Type: p.typ, Status: p.loop.Status(), Rate: p.delivered.rate(), Details: details}
			e.DrainSeconds = drainSeconds(e.Backlog, p.backlog.fall())
			e.Backlog += staged[p.name]
			s.Egress[p.name] = e
		}
	}
	g.trends.addTo(s)
	s.Attention = s.Assess()
	return s
}

// keysInUse sums over the buffer and the embedded logs, which share their keys.
func (g *Gateway) keysInUse() (current string, total map[string]int64) {
	if current, total = g.buffer.Keys(); total == nil {
		return "", nil
	}
	for _, p := range g.current().parts {
		if archive, ok := p.destination.(*log.Log); ok {
			_, bytes := archive.Keys()
			for id, n := range bytes {
				total[id] += n
			}
		}
	}
	return current, total
}

// drainSeconds goes by how the backlog itself changes, so it allows for live traffic.
func drainSeconds(backlog uint64, change float64) float64 {
	if change >= 0 {
		return 0
	}
	return math.Ceil(float64(backlog) / -change)
}

// Failure returns the write or sync that has stopped the buffer, if one has.
func (g *Gateway) Failure() error { return g.buffer.Stats().Failure }

// NotReady says why messages cannot be taken, or returns "". A full lane is no
// reason: the other lanes and the subscribers still work, and a load balancer that
// turned devices away would stop those too.
func (g *Gateway) NotReady() string {
	switch stats := g.buffer.Stats(); {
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

func bufferStatus(stats buffer.Stats) admin.Buffer {
	b := admin.Buffer{
		Bytes: stats.Bytes, MaxBytes: stats.MaxSize, StoreBytes: stats.StoreBytes, StoreLimit: stats.StoreLimit,
		Commits: stats.Commits, Syncs: stats.Syncs, DiskFull: stats.DiskFull, Damaged: stats.Damaged, Lanes: map[string]admin.Lane{},
	}
	if stats.Failure != nil {
		b.Failure = stats.Failure.Error()
	}
	for _, damage := range stats.Damage {
		b.Damage = append(b.Damage, damage.String())
	}
	for lane := range message.Lanes {
		l := stats.Lanes[lane]
		b.Lanes[lane.String()] = admin.Lane{Bytes: l.Bytes, Full: l.Full, Appended: l.Appended, Dropped: l.Dropped}
		b.Full = b.Full || l.Full
	}
	return b
}
