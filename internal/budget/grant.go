package budget

import (
	"context"
	"slices"
	"sync"
)

// overdrafts is how many Grants of a Pool may be overdrawn at once. With two, one peer
// that is slow or pushed back does not stop the others.
const overdrafts = 2

// A Pool lends Grants to peers that send only what they are granted. A Grant never waits
// for those of another Pool. It is safe for concurrent use.
type Pool struct {
	budget *Budget

	mu        sync.Mutex // guards the rest, and the fields of its Grants
	overdrawn int
	queue     []*Grant // oldest first
}

// Pool returns a new pool.
func (b *Budget) Pool() *Pool { return &Pool{budget: b} }

// A Grant is the memory that one peer has been told it may fill. It is a loan, unless
// one message needs more than can be lent. A Grant with no Pool grants whatever it is asked for.
type Grant struct {
	Pool *Pool

	size      int64
	overdrawn bool
	wanted    int64
	granted   chan struct{}
}

// limit leaves a third of the lasting loans to clients that are pushed back.
func (p *Pool) limit() int64 { return p.budget.lastingLimit() / 3 * 2 }

// Offer returns the size that g should have, up to most, and grows g if that is more than it has.
// It is half of what g has and what is free together. So some is always left for a newcomer,
// and Grants that keep asking come to the same size.
func (g *Grant) Offer(most int) int {
	p := g.Pool
	if p == nil {
		return most
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if g.overdrawn {
		return 0
	}
	free := p.limit() - p.budget.lent.Load()
	if len(p.queue) > 0 {
		free -= p.limit() / 2 // for those who cannot go on without it
	}
	size := min(int64(most), max(0, g.size+free)/2)
	if size > g.size && p.budget.lend(size-g.size, p.limit()) {
		g.size = size
	}
	return int(min(size, g.size))
}

// Await waits until g, which must be empty, has this size. Release it after an error too.
func (g *Grant) Await(ctx context.Context, size int) error {
	p := g.Pool
	if p == nil {
		return nil
	}
	granted := make(chan struct{})
	p.mu.Lock()
	g.wanted, g.granted, p.queue = int64(size), granted, append(p.queue, g)
	p.serve()
	p.mu.Unlock()
	select {
	case <-granted:
		return nil
	case <-ctx.Done():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.queue = slices.DeleteFunc(p.queue, func(other *Grant) bool { return other == g })
	return context.Cause(ctx)
}

// Shrink gives back what g has above this size.
func (g *Grant) Shrink(size int) {
	p := g.Pool
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	surplus := g.size - int64(size)
	if surplus <= 0 {
		return
	}
	g.size -= surplus
	if g.overdrawn {
		p.budget.overdrawn.Add(-surplus)
	} else {
		p.budget.lent.Add(-surplus)
	}
	if g.overdrawn && size == 0 {
		g.overdrawn, p.overdrawn = false, p.overdrawn-1
	}
	p.serve()
}

// Release gives back all.
func (g *Grant) Release() { g.Shrink(0) }

// serve grants what it can. The oldest waiter has the next overdraft, so none is starved.
func (p *Pool) serve() {
	p.queue = slices.DeleteFunc(p.queue, func(g *Grant) bool {
		if p.budget.lent.Load()+g.wanted > p.limit() || !p.budget.lend(g.wanted, p.limit()) {
			if p.overdrawn == overdrafts {
				return false
			}
			g.overdrawn, p.overdrawn = true, p.overdrawn+1
			p.budget.overdrawn.Add(g.wanted)
		}
		g.size = g.wanted
		close(g.granted)
		return true
	})
}
