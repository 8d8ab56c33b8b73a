package hub

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"sluice/buffer"
	"sluice/egress"
	"sluice/internal/message"
	"sluice/routing"
)

func isQueue(consumer string) bool { return consumer == routing.Stage(routing.Queue) }

// A linkWait returns once a link egress has had what a receipt covers.
type linkWait func(latest buffer.Receipt, name string) error

// await returns once the consumers have had all that the lane now holds. With parked, that goes for what they park too.
func (p *progress) await(ctx context.Context, loops map[string]*egress.Loop, consumers []string, parked bool, onward linkWait) error {
	b, c := p.session.server.buffer, p.session.conn
	latest := b.Latest().Lane(p.lane)
	if !c.Keeps { // It cannot keep what is parked, so that must hold up the rest.
		return b.Delivered(ctx, latest)
	}
	var stages, direct, links []string
	for _, name := range consumers {
		switch {
		case routing.IsStage(name):
			stages = append(stages, name)
		case linkOf(loops, name) != nil:
			links = append(links, name)
		default:
			direct = append(direct, name)
		}
	}
	if len(stages) > 0 {
		err := b.Passed(ctx, latest, stages...)
		if err == nil && c.Delivered { // It also waits for windows and delays, of which the queue has none.
			for _, name := range slices.DeleteFunc(stages, isQueue) {
				err = cmp.Or(err, b.Delivered(ctx, latest, name))
			}
		}
		if err != nil {
			return err
		}
		latest = b.Latest().Lane(p.lane) // which has the stages' output
	}
	err := b.Cleared(ctx, latest, direct...)
	if err == nil && parked && len(direct) > 0 {
		err = b.Delivered(ctx, latest, direct...)
	}
	for i := 0; err == nil && i < len(links); i++ {
		err = onward(latest, links[i])
	}
	return err
}

// awaitEnds is await for a step's messages, to wherever they end. It returns a cursor that covers those that are set aside.
func (p *progress) awaitEnds(ctx context.Context, next step, parked bool, onward linkWait) (message.Cursor, error) {
	e, loops := p.session, p.session.server.loops()
	if err := p.await(ctx, loops, next.consumers, parked, onward); err != nil {
		return nil, err
	}
	if e.conn.Keeps && len(onwardOf(loops, next.consumers)) > 0 {
		// A link's cursor moves as its kept copies are submitted, and they are listed only once synced.
		if err := e.server.buffer.Latest().Wait(ctx); err != nil {
			return nil, err
		}
		if err := e.followLoose(ctx); err != nil {
			return nil, err
		}
	}
	p.mu.Lock()
	told := p.told
	p.mu.Unlock()
	return p.extendAside(told, next.cursor)
}

// flush follows all that the edge has sent, and returns what awaitEnds does.
func (p *progress) flush(ctx context.Context, q egress.Flush) (message.Cursor, error) {
	p.mu.Lock()
	all := step{cursor: p.latest, consumers: p.used}
	p.mu.Unlock()
	aside, err := p.awaitEnds(ctx, all, q.Parked, func(latest buffer.Receipt, name string) error {
		return p.session.server.flush(ctx, latest, name, q)
	})
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ended {
		return nil, errors.New("the hub has handed the messages back")
	}
	return aside, err
}
