package gateway

import (
	"context"
	"slices"
	"time"

	"sluice/gateway/backlog"
	"sluice/gateway/conf"
	"sluice/internal/message"
	"sluice/routing"
	"sluice/routing/versions"
)

// tidyInterval is the least time between two looks for what old configs have left.
const tidyInterval = time.Second

// adopt returns the config with the versions of routes that the buffer has.
func (g *Gateway) adopt(cfg *conf.Config) (*conf.Config, *versions.Adoption, error) {
	adoption, err := versions.Adopt(g.buffer, cfg.Table())
	if err != nil {
		return nil, nil, err
	}
	return cfg.WithTable(adoption.Table), adoption, nil
}

// reroute has the loops and then the gate go by a wiring's routes, so that the loops know of
// a version before any message names it.
func (g *Gateway) reroute(last, next *wiring, running []*part) {
	before, after := last.config.Table(), next.config.Table()
	for _, p := range running {
		if p.loop != nil {
			p.loop.Reroute(after, next.config.Rivals(p.section.Name), after.Revision(p.section.Name) > before.Revision(p.section.Name))
		}
	}
	g.wired.Store(next)
	g.gate.Reroute(after)
	next.startStages()
}

// markAbsent keeps the acks of sync routes from waiting for egresses that a config lacks.
// They would wait for good, and hold up every later ack of their connection or their stage.
func (g *Gateway) markAbsent(cfg *conf.Config) {
	for _, history := range cfg.Table().Histories() {
		for _, version := range history.Versions {
			for _, name := range version.Egresses {
				g.setAbsent(name, !cfg.HasEgress(name))
			}
		}
	}
}

func (g *Gateway) setAbsent(egress string, absent bool) {
	for lane := range message.Lanes {
		g.buffer.Cursor(egress, lane).SetAbsent(absent)
	}
}

// tidy forgets the versions of routes that no message needs, until ctx ends. Where that
// means reading many parked messages, it takes a hundredth of the time.
func (g *Gateway) tidy(ctx context.Context) {
	for wait := tidyInterval; ; {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return
		}
		began := time.Now()
		err := g.forgetVersions(ctx)
		if err != nil && ctx.Err() == nil && g.Failure() == nil {
			g.log.Warn("cannot forget the versions of routes that are no longer needed; it will be tried again", "cause", err)
		}
		wait = min(max(tidyInterval, 100*time.Since(began)), 10*time.Minute)
	}
}

func (g *Gateway) forgetVersions(ctx context.Context) error {
	last := g.current()
	table := last.config.Table()
	unneeded, err := versions.Unneeded(ctx, g.buffer, table, func(yield func(string) bool) error {
		for _, ref := range g.gate.Versions() {
			if !yield(ref) {
				return nil
			}
		}
		if err := g.buffer.Latest().Wait(ctx); err != nil { // for what has just left the gate
			return err
		}
		return backlog.Census(g.buffer, yield)
	})
	if err != nil {
		return err
	}
	if len(unneeded) == 0 {
		return nil
	}
	done, err := g.beginChange()
	if err != nil {
		return err
	}
	defer done()
	if g.current() != last {
		return nil
	}
	return g.dropVersions(last, unneeded)
}

// dropVersions puts a wiring in force that lacks these versions, and what ran only for them.
func (g *Gateway) dropVersions(last *wiring, unneeded []*routing.Route) error {
	table := last.config.Table().Without(func(r *routing.Route) bool { return slices.Contains(unneeded, r) })
	next := &wiring{config: last.config.WithTable(table), tenants: last.tenants}
	var leaving []*part
	for _, p := range last.parts {
		if slices.ContainsFunc(next.config.Sections(), p.section.SameName) {
			next.parts = append(next.parts, p)
		} else {
			leaving = append(leaving, p)
		}
	}
	if err := g.halt(leaving, last.staging); err != nil {
		return err
	}
	// What their rules remembered goes first, or a crash could leave it to a later rule.
	if err := g.openStages(next); err != nil {
		g.fail(err)
		return err
	}
	g.reroute(last, next, next.parts)
	return versions.Forget(g.life, g.buffer, unneeded)
}

// halt stops parts and stages, and waits until their successors can read all that they wrote.
func (g *Gateway) halt(parts []*part, others ...*taskGroup) error {
	if err := stopTasks(g.life, slices.Concat(servers(parts), loops(parts), others)...); err != nil {
		return errStopping
	}
	for _, p := range parts {
		if err := p.close(); err != nil {
			g.log.Warn("a destination did not close cleanly", "cause", err)
		}
	}
	return g.buffer.Latest().Wait(g.life)
}
