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
	sharing  []string         // the stages of the routes in force that its queued routes follow
	reopen   sync.Once
	caughtUp atomic.Bool  // their stages have passed on all their messages
	batches  atomic.Int64 // that hold messages matched by it, and have not been submitted
}

// A path is where one route's messages are appended.
type path struct {
	direct consumers // the egresses; unused if the route has steps
	staged consumers // its own stage
	queued consumers
}

type consumers struct {
	names     []string
	addresses []*buffer.Address
}

// routes is the gate's snapshots.
type routes struct {
	current atomic.Pointer[snapshot]
	ways    [entrances]entrance

	mu       sync.Mutex
	replaced []*snapshot               // which batches may still use
	ends     map[string]buffer.Receipt // by the Ref of a version that is not in force: it covers the last of its messages
}

// Reroute has all that is added from now on go by this table.
func (g *Gate) Reroute(table *routing.Table) {
	g.routes.mu.Lock()
	defer g.routes.mu.Unlock()
	next := &snapshot{table: table, story: storyRoutes(table, g.routes.current.Load())}
	for _, route := range table.Routes() {
		next.paths = append(next.paths, g.pathOf(route))
		if route.Queued() {
			next.ahead = append(next.ahead, route.Follows()...)
		}
	}
	for _, earlier := range next.ahead {
		if earlier.InForce() && !slices.Contains(next.sharing, earlier.StageName()) {
			next.sharing = append(next.sharing, earlier.StageName())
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
	} else {
		p.staged = address(route.StageName())
	}
	if route.HasQueue() {
		p.queued = address(queueAlone...)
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
		s.reopen.Do(func() { // earlier routes may have reached the same stages by no entrance
			for way := range entrances {
				g.routes.ways[way].enter()
				g.routes.ways[way].leave(g.opts.Buffer)
			}
		})
		s.caughtUp.Store(true)
	}
	return g.routes.ways[toQueue].bypass(g.opts.Buffer, queueAlone)
}

// claims is what the batch in hand is counted in.
type claims struct {
	snapshots []*snapshot // oldest first
	entered   [entrances]*entrance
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

func (c *claims) enter(g *Gate, way int) {
	if c.entered[way] == nil {
		c.entered[way] = &g.routes.ways[way]
		c.entered[way].enter()
	}
}

// queues reports whether a message goes through the queue, by those of its routes that may send it there.
func (c *claims) queues(g *Gate, s *snapshot, m *message.Message, routes []*routing.Route) bool {
	may, must, shares := false, false, false
	for _, r := range routes {
		if r.Queues(m) {
			may, must, shares = true, must || len(r.Steps) > 0, shares || r.SharesOrder(m.Topic) // its steps run there
		}
	}
	if !may {
		return false
	}
	if !must && c.entered[toQueue] == nil && g.bypassesQueue(s) && (!shares || g.routes.ways[toStages].bypass(g.opts.Buffer, s.sharing)) {
		return false
	}
	c.enter(g, toQueue)
	return true
}

// release is called once the batch has been submitted or discarded.
func (c *claims) release(b *buffer.Buffer) {
	for _, e := range c.entered {
		if e != nil {
			e.leave(b)
		}
	}
	for _, s := range c.snapshots {
		s.batches.Add(-1)
	}
	clear(c.snapshots)
	*c = claims{snapshots: c.snapshots[:0]}
}

// match finds a message's routes and addresses, and returns the most urgent of their lanes.
func (p *Publisher) match(m *message.Message, relayed bool) message.Lane {
	g := p.input.gate
	s := p.claims.snapshot(g)
	p.unanswered = p.unanswered[:0]
	p.routes, p.to = s.table.MatchNoting(m, p.routes[:0], &p.unanswered), p.to[:0]
	mostUrgent := message.Bulk
	queues := p.claims.queues(g, s, m, p.routes)
	for _, route := range p.routes {
		to := &s.paths[route.Index].direct
		queued := queues && route.Queues(m)
		if queued {
			to = &s.paths[route.Index].queued
		} else if len(route.Steps) > 0 {
			to = &s.paths[route.Index].staged
			if route.SharesOrder(m.Topic) {
				p.claims.enter(g, toStages)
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
