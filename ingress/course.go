package ingress

import (
	"context"
	"errors"
	"sync/atomic"

	"sluice/buffer"
	"sluice/internal/message"
	"sluice/routing"
)

// A course is the routes that a gate matches by, for as long as it does. The buffer takes
// no batch of a void course, so once that is voided, nothing more can be stored under its
// addresses, however long ago it was staged. Such a batch is matched again by the next.
type course struct {
	table     *routing.Table
	addresses [][]*buffer.Address // by route
	shut      bool                // it was void from the start, and may stay so for long
	void      atomic.Bool
	replaced  chan struct{}
}

// Reroute has all that is submitted from now on go by this table, and ends a Hold. One
// goroutine at a time may call Reroute, Hold and Shut.
func (g *Gate) Reroute(table *routing.Table) { g.follow(table, g.course.Load().shut) }

// Hold makes publishers wait, until Reroute. It is for a moment in which no message may
// join a backlog.
func (g *Gate) Hold() { g.course.Load().void.Store(true) }

// Shut pushes every publisher back, as a full buffer does, or with false takes messages again.
func (g *Gate) Shut(shut bool) { g.follow(g.course.Load().table, shut) }

func (g *Gate) follow(table *routing.Table, shut bool) {
	next := &course{table: table, shut: shut, replaced: make(chan struct{})}
	next.void.Store(shut)
	for _, route := range table.Routes() {
		var to []*buffer.Address
		for _, consumer := range route.Consumers() {
			to = append(to, g.opts.Buffer.Address(consumer, route.Name))
		}
		next.addresses = append(next.addresses, to)
	}
	if last := g.course.Swap(next); last != nil {
		last.void.Store(true)
		close(last.replaced)
	}
}

// match finds a message's routes and addresses, and returns the most urgent of their lanes.
func (p *Publisher) match(m *message.Message, relayed bool) message.Lane {
	p.routes, p.to = p.course.table.Match(m, p.routes[:0]), p.to[:0]
	mostUrgent := message.Bulk
	for _, route := range p.routes {
		p.to, mostUrgent = append(p.to, p.course.addresses[route.Index]...), min(mostUrgent, route.Lane)
		// A link's sender has `confirm` instead. Were it held here, two sites with sync
		// routes to each other would each wait for the other.
		if route.Sync && !relayed {
			p.waitFor(route.Consumers())
		}
	}
	return mostUrgent
}

// changeCourse moves the batch in hand to the gate's course. What it holds keeps its lanes.
func (p *Publisher) changeCourse() {
	last := p.course
	p.course = p.input.gate.course.Load()
	if p.batch.Void = &p.course.void; last == nil || last.table == p.course.table {
		return
	}
	p.sync = nil
	p.batch.Readdress(func(m *message.Message) []*buffer.Address {
		if p.match(m, p.batch.Relayed); len(p.to) == 0 {
			p.unrouted++
		}
		return p.to
	})
}

// store submits the batch by whichever course is good when the buffer takes it.
func (p *Publisher) store(ctx context.Context, patient bool) (stored buffer.Receipt, err error) {
	for b := p.input.gate.opts.Buffer; ; p.changeCourse() {
		if patient {
			stored, err = b.Submit(ctx, &p.batch)
		} else {
			stored, err = b.TrySubmit(ctx, &p.batch)
		}
		if err == nil || !errors.Is(err, buffer.ErrVoid) {
			return stored, err
		}
		if !patient && p.course.shut && p.course == p.input.gate.course.Load() {
			return stored, ErrFull
		}
		select {
		case <-p.course.replaced:
		case <-ctx.Done():
			return stored, ctx.Err()
		}
	}
}
