package hub

import (
	"context"
	"slices"
	"sync"
	"time"

	"sluice/buffer"
	"sluice/egress"
	shared "sluice/gateway/link"
	"sluice/internal/link"
	"sluice/internal/message"
	"sluice/routing"
)

// An edge that keeps its copies frees them when the hub says that they are delivered. The
// hub needs no record of each message for that. A site's messages are delivered once the
// consumers that they went to have passed all that the lane held when they were stored. So a
// site waits only for the egresses that it uses.
//
// What an egress has parked or made a dead letter counts as passed. The edge is told of
// those, keeps them apart from its lane, and is told again when some are gone.

// A progress tells an edge how far the hub has passed one lane on.
type progress struct {
	session *session
	lane    message.Lane

	mu        sync.Mutex     // guards the rest
	used      []string       // the consumers that the lane's messages have ever gone to
	far, near teller         // of what is delivered, and of what is handed on: see link.Progress
	latest    message.Cursor // of all that has been stored
	ended     bool           // nothing more may be called delivered
	since     time.Time      // when the last step that is finished began, or else the first
	told      link.Progress  // as last sent
	freed     message.Cursor // the part of told.Delivered that ends with a whole batch
	aside     int            // how many of the lane's messages were set aside, when last counted
	changed   chan struct{}  // closed and replaced when told changes
}

// A teller has a goroutine only while there is something to tell.
type teller struct {
	untold step
	busy   bool
}

// A step is batches that are told of together.
type step struct {
	cursor    message.Cursor
	whole     message.Cursor // as of the last batch that was not cut, or nil
	consumers []string
}

// use adds to the consumers that the lane uses, and returns them all.
func (p *progress) use(consumers []string) (used []string, grew bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	known := len(p.used)
	p.used = shared.Union(p.used, consumers)
	return p.used, len(p.used) > known
}

func (p *progress) egresses() []string {
	used, _ := p.use(nil)
	return slices.DeleteFunc(slices.Clone(used), routing.IsStage)
}

// wanted reports whether the edge has asked to be told.
func (p *progress) wanted() bool {
	c := p.session.conn
	return !c.Visit && (c.Keeps || c.Delivered)
}

// stored has the edge told once the consumers have passed all that has been submitted.
func (p *progress) stored(cursor message.Cursor, cut bool, consumers []string) {
	if !p.wanted() {
		return
	}
	// Under confirm: core a sync route waits for the hub's egresses, and for no site beyond those.
	handsOn := p.session.conn.Delivered && p.session.conn.Keeps && len(onwardOf(p.session.server.loops(), p.egresses())) > 0
	p.mu.Lock()
	defer p.mu.Unlock()
	p.latest = cursor
	if !p.far.busy {
		p.since = time.Now()
	}
	p.add(&p.far, cursor, cut, consumers, p.tellDelivered)
	if handsOn {
		p.add(&p.near, cursor, cut, p.used, p.tellHanded)
	}
}

// add has a teller tell of a batch, together with any that it has yet to begin on. The caller holds the lock.
func (p *progress) add(t *teller, cursor message.Cursor, cut bool, consumers []string, tell func(context.Context, step) error) {
	t.untold = step{cursor, t.untold.whole, shared.Union(t.untold.consumers, consumers)}
	if !cut {
		t.untold.whole = cursor
	}
	if t.busy {
		return
	}
	t.busy = true
	p.session.telling.Go(func() {
		for {
			p.mu.Lock()
			next := t.untold
			t.untold, t.busy = step{}, next.cursor != nil
			p.mu.Unlock()
			if next.cursor == nil {
				return
			}
			if err := tell(p.session.conn.Context(), next); err != nil {
				p.session.conn.Close(err)
				return
			}
		}
	})
}

func (p *progress) tellDelivered(ctx context.Context, next step) error {
	began := time.Now()
	aside, err := p.awaitEnds(ctx, next, false, func(latest buffer.Receipt, name string) error {
		return p.session.awaitOnward(ctx, latest, p.lane, name)
	})
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.ended {
		p.told.Delivered, p.told.Aside, p.since = withGaps(next.cursor, nil), aside, began
		if next.whole != nil {
			p.freed = next.whole
		}
		p.tell()
	}
	return nil
}

func (p *progress) tellHanded(ctx context.Context, next step) error {
	err := p.await(ctx, p.session.server.loops(), next.consumers, false, func(latest buffer.Receipt, name string) error {
		return p.session.server.buffer.Passed(ctx, latest, name)
	})
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.ended {
		p.session.conn.TellHanded(p.lane, withGaps(next.cursor, nil))
	}
	return nil
}

// end returns all that the edge will ever be told is delivered, on this link, and how much of
// that it lets go of.
func (p *progress) end(run uint64) (told, freed uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ended = true
	return p.told.Delivered.Place(run), p.freed.Place(run)
}

// tell sends what has changed. The caller holds the lock.
func (p *progress) tell() {
	p.session.conn.TellProgress(p.lane, p.told)
	close(p.changed)
	p.changed = make(chan struct{})
}

// extendAside returns the last Aside, moved up to the cursor in each run that has had a
// message set aside since the last Delivered.
func (p *progress) extendAside(last link.Progress, cursor message.Cursor) (message.Cursor, error) {
	aside := last.Aside
	if p.recount() == 0 {
		return aside, nil
	}
	for _, reach := range cursor {
		stretch := shared.Stretch{Lane: p.lane, Run: reach.Run, From: last.Delivered.Place(reach.Run) + 1, To: reach.Place}
		found, err := p.listAside(stretch, 1)
		if err != nil {
			return nil, err
		}
		if len(found.Places) > 0 {
			aside = aside.With(reach.Mark())
		}
	}
	return aside, nil
}

// listAside returns the first of a stretch's messages that each egress has set aside.
func (p *progress) listAside(s shared.Stretch, limit int) (shared.Aside, error) {
	aside := shared.Aside{Places: map[string][]uint64{}, To: s.To}
	for _, name := range p.egresses() {
		places, err := p.index(name).List(message.Mark{Run: s.Run, Place: s.From}, s.To, limit)
		if err != nil {
			return aside, err
		}
		if len(places) > 0 {
			aside.Places[name] = places
		}
		if len(places) == limit {
			aside.To = min(aside.To, places[limit-1])
		}
	}
	return aside, nil
}

func (p *progress) index(name string) egress.AsideIndex {
	return egress.AsideIndex{Buffer: p.session.server.buffer, Egress: name, Sender: p.session.sender, Lane: p.lane}
}

// recount returns how many messages are set aside, and tells the edge if there are fewer.
func (p *progress) recount() (aside int) {
	if !p.session.conn.Keeps {
		return 0
	}
	egresses := p.egresses()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, name := range egresses {
		aside += p.index(name).Count()
	}
	if aside < p.aside {
		p.told.Released++
		p.tell()
	}
	p.aside = aside
	return aside
}

// watchAside is called every second or so, since nothing else shows a retry or a drop.
func (p *progress) watchAside() {
	p.mu.Lock()
	some := p.aside > 0
	p.mu.Unlock()
	if some {
		p.recount()
	}
}

// lag returns roughly how long the lane's messages take to be delivered, if any are on their
// way. A wait for windows and delays says nothing of that.
func (p *progress) lag() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.far.busy || p.session.conn.Delivered && slices.ContainsFunc(p.used, routing.IsStage) {
		return 0
	}
	return time.Since(p.since)
}

// awaitTold returns once the edge has been told that all of a cursor is delivered.
func (p *progress) awaitTold(ctx context.Context, cursor message.Cursor) {
	for p.wanted() && ctx.Err() == nil {
		p.mu.Lock()
		told, changed := p.told.Delivered, p.changed
		p.mu.Unlock()
		if !slices.ContainsFunc(cursor, func(r message.Reach) bool { return !told.Covers(r.Mark()) }) {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}
