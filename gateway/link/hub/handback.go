package hub

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"sluice/buffer"
	"sluice/egress"
	shared "sluice/gateway/link"
	"sluice/internal/message"
	"sluice/routing"
)

// What a hub has not delivered when an edge leaves, it hands back. For each egress it finds
// the edge's first message that is still to be sent, and makes that and the later ones void.
// In the same commit it moves its cursor for the edge back to before them, and notes which
// egresses will need what if the edge returns with them. The edge tells the next hub the same.

const (
	// catchUp is how long an egress has to show that it has nothing of the edge's left.
	catchUp = time.Second
	// handBackTime allows for a batch in flight, which has five seconds.
	handBackTime = 7 * time.Second
)

// handBack returns what each egress still needs of a lane. After any error, or where a rule
// that remembers has had the messages, it hands nothing back, and they may arrive twice.
func (e *session) handBack(ctx context.Context, id message.Lane) (shared.Handback, error) {
	l, run := &e.lanes[id], e.conn.Run
	used, _ := l.progress.use(nil)
	stored := l.submitted.Place(run)
	// From here on a consumer may pass a message without delivering it.
	told, freed := l.progress.end(run)
	used, direct := e.pastQueue(ctx, id, used)
	if told >= stored || !direct {
		if freed >= told {
			return shared.Handback{}, nil
		}
		// The edge still has the delivered part of a batch that was cut.
		return l.progress.forNextHub(shared.Handback{Run: run, To: told, From: map[string]uint64{}}, told, freed, nil)
	}

	own := shared.Handback{Run: run, To: stored, From: map[string]uint64{}}
	if earlier := l.handedBack; earlier.Run == run && earlier.To > stored {
		own.To = earlier.To
		for name, from := range earlier.From {
			own.From[name] = max(from, stored+1)
		}
	}
	var others []string // that are behind, and keep their messages
	var voiding []*egress.Suspension
	for name, loop := range e.behind(ctx, id, used) {
		if loop == nil || !loop.CanHandBack() {
			others = append(others, name)
			continue
		}
		suspension, err := loop.Suspend(ctx)
		if err != nil {
			return shared.Handback{}, err
		}
		defer suspension.Resume()
		first, found, err := suspension.FirstUnsent(ctx, id, e.sender, run)
		if err != nil {
			return shared.Handback{}, err
		}
		if found {
			own.From[name], voiding = first, append(voiding, suspension)
		}
	}
	// What a link's cursor has passed is listed as set aside only once it is synced.
	if err := e.server.buffer.Latest().Wait(ctx); err != nil {
		return shared.Handback{}, err
	}
	if len(voiding) > 0 {
		if err := e.void(id, own, voiding); err != nil {
			return shared.Handback{}, err
		}
	}
	return l.progress.forNextHub(own, told, freed, others)
}

// pastQueue returns the egresses among a lane's consumers, if those have all its messages in order.
func (e *session) pastQueue(ctx context.Context, id message.Lane, used []string) (egresses []string, ok bool) {
	egresses = slices.DeleteFunc(slices.Clone(used), isQueue)
	if slices.ContainsFunc(egresses, routing.IsStage) {
		return nil, false
	}
	ctx, cancel := context.WithTimeout(ctx, catchUp)
	defer cancel()
	b := e.server.buffer
	return egresses, len(egresses) == len(used) || b.Passed(ctx, b.Latest().Lane(id), routing.Stage(routing.Queue)) == nil && b.Latest().Wait(ctx) == nil
}

// behind returns the egresses that have yet to pass all that a lane holds.
func (e *session) behind(ctx context.Context, id message.Lane, used []string) map[string]*egress.Loop {
	ctx, cancel := context.WithTimeout(ctx, catchUp)
	defer cancel()
	b, loops, behind := e.server.buffer, e.server.loops(), map[string]*egress.Loop{}
	latest := b.Latest().Lane(id)
	for _, name := range used {
		if b.Cleared(ctx, latest, name) != nil {
			behind[name] = loops[name]
		}
	}
	return behind
}

// void returns once the loops' next sessions are sure to find what it writes.
func (e *session) void(id message.Lane, own shared.Handback, loops []*egress.Suspension) error {
	l := &e.lanes[id]
	record, err := json.Marshal(own)
	if err != nil {
		return err
	}
	rewound := slices.Clone(l.submitted)
	for i := range rewound {
		if rewound[i].Run == own.Run {
			rewound[i].Place = slices.Min(slices.Collect(maps.Values(own.From))) - 1
		}
	}
	var batch buffer.Batch
	batch.Put(l.cursorKey, rewound.Append(nil))
	batch.Put(l.handbackKey, record)
	for _, loop := range loops {
		loop.Void(&batch, id, e.sender, own.Run)
	}
	return e.server.buffer.Write(context.Background(), &batch)
}

// forNextHub widens what this hub would need again to what another needs: also all for the
// egresses that keep their messages, and whatever is set aside here that the edge has not set aside too.
func (p *progress) forNextHub(own shared.Handback, told, freed uint64, others []string) (shared.Handback, error) {
	aside, err := p.listAside(shared.Stretch{Lane: p.lane, Run: own.Run, From: freed + 1, To: own.To}, 1)
	if err != nil {
		return shared.Handback{}, err
	}
	next := shared.Handback{Run: own.Run, After: freed, To: own.To, From: maps.Clone(own.From)}
	for name, places := range aside.Places {
		if from, needs := next.From[name]; !needs || places[0] < from {
			next.From[name] = places[0]
		}
	}
	for _, name := range others {
		next.From[name] = min(cmp.Or(next.From[name], told+1), told+1)
	}
	// A loose edge's next session stands for all that follows its first message, so it must leave nothing out.
	for _, name := range onwardOf(p.session.server.loops(), p.egresses()) {
		loose, err := egress.Loose(p.session.server.buffer)
		if err != nil {
			return shared.Handback{}, err
		}
		if loose {
			next.From[name] = freed + 1
		}
	}
	names := p.session.server.egressNames()
	next.From, next.Knows = tagged(names, next.From), slices.Sorted(maps.Values(names))
	return next, nil
}
