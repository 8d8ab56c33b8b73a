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
	table    *routing.Table
	story    *story.Routes
	paths    []path           // by route
	ahead    []*routing.Route // the versions not in force that its queued routes follow
	sharing  []string         // the queue, and the stages of the routes in force that it follows
	reopen   sync.Once
	caughtUp atomic.Bool  // their stages have passed on all their messages
	batches  atomic.Int64 // that hold messages matched by it, and have not been submitted
}

// A path is where one route's messages are appended.
type path struct {
	direct consumers // the egresses; unused if the route has steps
	staged consumers // its stage, or the queue
}

type consumers struct {
	names     []string
	addresses []*buffer.Address
}

// routes is the gate's snapshots.
type routes struct {
	current atomic.Pointer[snapshot]
	queue   entrance // for the sake of an edit
	shared  entrance // for the sake of routes that share their order

	mu       sync.Mutex
	replaced []*snapshot               // which batches may still use
	ends     map[string]buffer.Receipt // by the Ref of a version that is not in force: it covers the last of its messages
}

// Reroute has all that is added from now on go by this table.
func (g *Gate) Reroute(table *routing.Table) {
	g.routes.mu.Lock()
	defer g.routes.mu.Unlock()
	next := &snapshot{table: table, story: storyRoutes(table, g.routes.current.Load()), sharing: queueAlone}
	for _, route := range table.Routes() {
		next.paths = append(next.paths, g.pathOf(route))
		if route.Queued() {
			next.ahead = append(next.ahead, route.Follows()...)
		} else if route.SharesOrder() {
			next.sharing = append(slices.Clip(next.sharing), route.StageName())
		}
	}
	next.ahead = slices.DeleteFunc(next.ahead, (*routing.Route).InForce)
	ends := map[string]buffer.Receipt{}
	for _, h := range table.Histories() {
		for _, version := range h.Versions {
			if end, known := g.routes.ends[version.Ref()]; known {
				ends[version.Ref()] = end
			}
		}
	}
	g.routes.ends = ends
	if last := g.routes.current.Swap(next); last != nil {
		g.routes.replaced = append(slices.DeleteFunc(g.routes.replaced, (*snapshot).unused), last)
	}
}

func (s *snapshot) unused() bool { return s.batches.Load() == 0 }

func (g *Gate) pathOf(route *routing.Route) (p path) {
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
	if len(route.Steps) > 0 || route.Queued() {
		p.staged = address(route.StageName())
	}
	return p
}

// Rerouted reports whether every batch that was matched by earlier routes has been submitted.
func (g *Gate) Rerouted() bool { return len(g.routes.stillUsed()) == 0 }

// stillUsed returns the replaced snapshots that a batch is counted in.
func (r *routes) stillUsed() []*snapshot {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.replaced = slices.DeleteFunc(r.replaced, (*snapshot).unused)
	return slices.Clone(r.replaced)
}

// Versions returns a Ref for each version that a message on its way through the gate may
// need, besides those in force.
func (g *Gate) Versions() (refs []string) {
	for _, s := range g.routes.stillUsed() {
		for _, route := range s.table.Routes() {
			refs = append(refs, route.Ref())
		}
	}
	// The queue is open for as long as the versions are stored that call for it.
	current := g.routes.current.Load()
	if queue := current.table.History(routing.Queue); queue != nil && (len(refs) > 0 || !g.bypassesQueue(current)) {
		for _, route := range queue.Versions {
			refs = append(refs, route.Ref())
			for _, earlier := range route.Follows() {
				refs = append(refs, earlier.Ref())
			}
		}
	}
	return refs
}

// Passed reports whether the stage of a version that is not in force has passed on the last of its
// messages in a lane.
func (g *Gate) Passed(version *routing.Route, lane message.Lane) bool {
	g.routes.mu.Lock()
	defer g.routes.mu.Unlock()
	end, known := g.routes.ends[version.Ref()]
	if !known {
		g.routes.replaced = slices.DeleteFunc(g.routes.replaced, (*snapshot).unused)
		if len(g.routes.replaced) > 0 {
			return false
		}
		end = g.opts.Buffer.Latest()
		g.routes.ends[version.Ref()] = end
	}
	return g.opts.Buffer.Progress(end, version.StageName(), lane) != buffer.Unread
}

// bypassesQueue reports whether the messages of a snapshot's queued routes can overtake none
// from before it.
func (g *Gate) bypassesQueue(s *snapshot) bool {
	if !s.caughtUp.Load() {
		if !g.Rerouted() {
			return false
		}
		for _, earlier := range s.ahead {
			for lane := range message.Lanes {
				if !g.Passed(earlier, lane) {
					return false
				}
			}
		}
		s.reopen.Do(func() { // earlier routes may have reached the same stages by the other entrance, or by none
			for _, e := range []*entrance{&g.routes.queue, &g.routes.shared} {
				e.enter()
				e.leave(g.opts.Buffer)
			}
		})
		s.caughtUp.Store(true)
	}
	return g.routes.queue.bypass(g.opts.Buffer, queueAlone)
}

var queueAlone = []string{routing.Stage(routing.Queue)}

// An entrance is a way into the routing.Queue, and into stages that it follows. Once messages have
// gone that way, the later ones do too until those have caught up, or they would overtake.
type entrance struct {
	bypassed atomic.Bool // nothing has entered since the stages were found to have caught up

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

func (e *entrance) leave(b *buffer.Buffer) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.batches--
	e.last = b.Latest()
}

// bypass reports whether the stages have passed on all that was ever addressed to them.
func (e *entrance) bypass(b *buffer.Buffer, stages []string) bool {
	if e.bypassed.Load() {
		return true
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.batches > 0 || !e.last.Ready() {
		return false
	}
	for lane := range message.Lanes {
		if slices.ContainsFunc(stages, func(name string) bool { return b.Cursor(name, lane).Backlog() > 0 }) {
			return false
		}
	}
	e.bypassed.Store(true)
	return true
}

// claims is what the batch in hand is counted in.
type claims struct {
	snapshots []*snapshot // oldest first
	queue     *entrance   // if it has entered that
	shared    *entrance   // likewise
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

// queues reports whether a message goes through the queue by those of its routes that are queued.
func (c *claims) queues(g *Gate, s *snapshot) bool {
	if c.queue == nil && !g.bypassesQueue(s) {
		c.queue = &g.routes.queue
		c.queue.enter()
	}
	return c.queue != nil
}

// share counts the batch among those that routes which share their order must not overtake.
func (c *claims) share(g *Gate) {
	if c.shared == nil {
		c.shared = &g.routes.shared
		c.shared.enter()
	}
}

// release is called once the batch has been submitted or discarded.
func (c *claims) release(b *buffer.Buffer) {
	if c.queue != nil {
		c.queue.leave(b)
	}
	if c.shared != nil {
		c.shared.leave(b)
	}
	for _, s := range c.snapshots {
		s.batches.Add(-1)
	}
	clear(c.snapshots)
	c.snapshots, c.queue, c.shared = c.snapshots[:0], nil, nil
}

// match finds a message's routes and addresses, and returns the most urgent of their lanes.
func (p *Publisher) match(m *message.Message, relayed bool) message.Lane {
	g := p.input.gate
	s := p.claims.snapshot(g)
	p.unanswered = p.unanswered[:0]
	p.routes, p.to = s.table.MatchNoting(m, p.routes[:0], &p.unanswered), p.to[:0]
	mostUrgent := message.Bulk
	queues := slices.ContainsFunc(p.routes, (*routing.Route).Queued) && p.claims.queues(g, s)
	sharesQueue := func(r *routing.Route) bool { return r.Queued() && r.SharesOrder() }
	behind := !queues && slices.ContainsFunc(p.routes, sharesQueue) && (p.claims.shared != nil || !g.routes.shared.bypass(g.opts.Buffer, s.sharing))
	for _, route := range p.routes {
		to := &s.paths[route.Index].direct
		queued := queues && route.Queued() || behind && sharesQueue(route)
		if len(route.Steps) > 0 || queued {
			to = &s.paths[route.Index].staged
			if route.SharesOrder() {
				p.claims.share(g)
			}
		}
		p.to, mostUrgent = append(p.to, to.addresses...), min(mostUrgent, route.Lane)
		// A link's sender has `confirm` instead. If it waited here, two sites with sync
		// routes to each other would each wait for the other.
		if route.Sync && !relayed {
			p.waitFor(to.names)
			if queued {
				p.waitFor(route.Egresses)
			}
		}
	}
	return mostUrgent
}
