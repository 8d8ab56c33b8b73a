package ingress

import (
	"slices"
	"sync"
	"sync/atomic"

	"sluice/buffer"
	"sluice/internal/message"
	"sluice/internal/story"
	"sluice/routing"
)

// A reload holds no publisher. A message is addressed to the versions of the routes that
// matched it, and is stored so even if they are replaced before its batch is submitted.
// The gate only counts such batches, so that those versions are not forgotten meanwhile.

// A snapshot is the routes that the gate matches by, and their addresses.
type snapshot struct {
	table   *routing.Table
	story   *story.Routes
	paths   []path       // by route
	batches atomic.Int64 // that hold messages matched by it, and have not been submitted
}

// A path is where one route's messages are appended.
type path struct {
	direct   consumers // the egresses; unused if the route has steps
	staged   consumers
	entrance *entrance // nil if no version of the route has steps
}

type consumers struct {
	names     []string
	addresses []*buffer.Address
}

// routes is the gate's snapshots.
type routes struct {
	current atomic.Pointer[snapshot]

	mu        sync.Mutex
	replaced  []*snapshot          // which batches may still use
	entrances map[string]*entrance // by lineage
}

// Reroute has all that is added from now on go by this table.
func (g *Gate) Reroute(table *routing.Table) {
	g.routes.mu.Lock()
	defer g.routes.mu.Unlock()
	next := &snapshot{table: table, story: storyRoutes(table, g.routes.current.Load())}
	for _, route := range table.Routes() {
		next.paths = append(next.paths, g.pathOf(route, table.History(route.Lineage)))
	}
	if last := g.routes.current.Swap(next); last != nil {
		g.routes.replaced = append(slices.DeleteFunc(g.routes.replaced, (*snapshot).unused), last)
	}
}

func (s *snapshot) unused() bool { return s.batches.Load() == 0 }

func (g *Gate) pathOf(route *routing.Route, history *routing.History) (p path) {
	address := func(names ...string) consumers {
		c := consumers{names: names}
		for _, name := range names {
			c.addresses = append(c.addresses, g.opts.Buffer.Address(name, route.Ref()))
		}
		return c
	}
	if len(route.Steps) == 0 {
		p.direct = address(route.Egresses...)
	}
	if history.Staged() {
		stage := routing.Stage(route.Lineage)
		if g.routes.entrances[route.Lineage] == nil {
			g.routes.entrances[route.Lineage] = &entrance{buffer: g.opts.Buffer, stage: stage}
		}
		p.staged, p.entrance = address(stage), g.routes.entrances[route.Lineage]
	}
	return p
}

// Rerouted reports whether every batch that was matched by earlier routes has been submitted.
func (g *Gate) Rerouted() bool {
	g.routes.mu.Lock()
	defer g.routes.mu.Unlock()
	g.routes.replaced = slices.DeleteFunc(g.routes.replaced, (*snapshot).unused)
	return len(g.routes.replaced) == 0
}

// Versions returns a Ref for each version that a message on its way through the gate may
// need, besides those in force.
func (g *Gate) Versions() (refs []string) {
	g.routes.mu.Lock()
	defer g.routes.mu.Unlock()
	g.routes.replaced = slices.DeleteFunc(g.routes.replaced, (*snapshot).unused)
	for _, s := range g.routes.replaced {
		for _, route := range s.table.Routes() {
			refs = append(refs, route.Ref())
		}
	}
	current := g.routes.current.Load()
	for _, route := range current.table.Routes() {
		e := current.paths[route.Index].entrance
		if e != nil && len(route.Steps) == 0 && !e.bypass() {
			refs = append(refs, current.table.History(route.Lineage).Versions[0].Ref())
		}
	}
	return refs
}

// An entrance is the way into a route's stage. When a route loses its last step, its new
// messages still go through the stage until that has caught up, or they would overtake.
type entrance struct {
	buffer   *buffer.Buffer
	stage    string
	bypassed atomic.Bool // nothing has entered since the stage was found to have caught up

	mu      sync.Mutex
	batches int            // that have entered, and have not been submitted
	last    buffer.Receipt // covers all that have been
}

func (e *entrance) enter() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.batches++
	e.bypassed.Store(false)
}

func (e *entrance) leave() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.batches--
	e.last = e.buffer.Latest()
}

// bypass reports whether the stage has passed on all that was ever addressed to it.
func (e *entrance) bypass() bool {
	if e.bypassed.Load() {
		return true
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.batches > 0 || !e.last.Ready() {
		return false
	}
	for lane := range message.Lanes {
		if e.buffer.Cursor(e.stage, lane).Backlog() > 0 {
			return false
		}
	}
	e.bypassed.Store(true)
	return true
}

// claims is what the batch in hand is counted in.
type claims struct {
	snapshots []*snapshot // oldest first
	entrances []*entrance
}

// snapshot returns the gate's routes, with the batch counted in them.
func (c *claims) snapshot(g *Gate) *snapshot {
	for {
		// The count comes before the check, so a snapshot that is found replaced and
		// unused is never matched by again.
		s := g.routes.current.Load()
		if n := len(c.snapshots); n > 0 && c.snapshots[n-1] == s {
			return s
		}
		s.batches.Add(1)
		c.snapshots = append(c.snapshots, s)
	}
}

// consumers returns who takes a route's message.
func (c *claims) consumers(route *routing.Route, p *path) *consumers {
	switch {
	case p.entrance == nil:
		return &p.direct
	case slices.Contains(c.entrances, p.entrance):
	case len(route.Steps) == 0 && p.entrance.bypass():
		return &p.direct
	default:
		p.entrance.enter()
		c.entrances = append(c.entrances, p.entrance)
	}
	return &p.staged
}

// release is called once the batch has been submitted or discarded.
func (c *claims) release() {
	for _, e := range c.entrances {
		e.leave()
	}
	for _, s := range c.snapshots {
		s.batches.Add(-1)
	}
	clear(c.snapshots)
	c.snapshots, c.entrances = c.snapshots[:0], c.entrances[:0]
}

// match finds a message's routes and addresses, and returns the most urgent of their lanes.
func (p *Publisher) match(m *message.Message, relayed bool) message.Lane {
	s := p.claims.snapshot(p.input.gate)
	p.unanswered = p.unanswered[:0]
	p.routes, p.to = s.table.MatchNoting(m, p.routes[:0], &p.unanswered), p.to[:0]
	mostUrgent := message.Bulk
	for _, route := range p.routes {
		to := p.claims.consumers(route, &s.paths[route.Index])
		p.to, mostUrgent = append(p.to, to.addresses...), min(mostUrgent, route.Lane)
		// A link's sender has `confirm` instead. If it waited here, two sites with sync
		// routes to each other would each wait for the other.
		if route.Sync && !relayed {
			p.waitFor(to.names)
		}
	}
	return mostUrgent
}
