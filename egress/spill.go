package egress

import (
	"context"
	"time"

	"sluice/buffer"
	"sluice/internal/message"
)

// Two full sites of a ring each keep their messages until the other has room for them. One must
// then spill: it lets go of what its hub has stored, though the core lacks it. It could not give those
// messages to another hub, and later ones would overtake them there. So it is bound to this hub until a Flush
// has followed them to their ends, and none is parked:
//
//	egress/"NAME"/bound/LANE   the hub's address

func boundKey(egress string, lane message.Lane) string { return stored(egress, "bound/"+lane.String()) }

// BoundTo returns the addresses that a link egress is bound to, one for each lane that is.
func BoundTo(b *buffer.Buffer, egress string) (addresses []string, err error) {
	err = b.Scan(stored(egress, "bound/"), func(_ string, address []byte) error {
		addresses = append(addresses, string(address))
		return nil
	})
	return addresses, err
}

// Spill has each lane spill, unless it is busy or has no session.
func (l *Loop) Spill() {
	for _, ln := range l.lanes {
		notify(ln.spill)
	}
}

// AwaitSpilt returns once what a lane has spilt has been delivered, or listed as set aside.
func (l *Loop) AwaitSpilt(ctx context.Context, lane message.Lane) error {
	_, err := l.lanes[lane].reach.await(ctx, func(r reach) bool { return !r.unsure })
	return err
}

// spill lets go of the flights that have landed.
func (r *relayed) spill() error {
	if len(r.waiting) == 0 {
		return nil
	}
	if err := r.delivery.lane.bind(r.relay, r.waiting[len(r.waiting)-1].end); err != nil {
		return err
	}
	for ; len(r.waiting) > 0; r.waiting = r.waiting[1:] {
		if err := r.sender.letGo(r.waiting[0]); err != nil {
			return err
		}
	}
	return nil
}

// bind must return before the cursor moves to end.
func (ln *lane) bind(relay Relay, end buffer.Position) error {
	ln.binding <- struct{}{}
	defer func() { <-ln.binding }()
	if err := ln.writeSpilt(end); err != nil {
		return err
	}
	err := relay.Stay(func(address string) error {
		var batch buffer.Batch
		batch.Put(looseKey, nil) // The hub may yet be taken out of the config, or lose its disk.
		batch.Put(boundKey(ln.loop.opts.Name, ln.id), []byte(address))
		return write(ln.buffer, &batch)
	})
	if err != nil {
		return err
	}
	if !ln.reach.get().bound {
		ln.loop.log.Warn("a ring of sites is full, so this one frees what its hub has stored, and stays with that hub until it is delivered",
			"lane", ln.id, "hub", relay.Hub())
	}
	ln.reach.update(func(r *reach) { r.spills, r.unsure, r.bound = r.spills+1, true, true })
	return nil
}

// settle follows a Flush, unless the lane has spilt again since that began.
func (ln *lane) settle(spills int, unbind bool) error {
	ln.binding <- struct{}{}
	defer func() { <-ln.binding }()
	if now := ln.reach.get(); !now.bound || now.spills != spills {
		return nil
	}
	var batch buffer.Batch
	batch.DeletePrefix(ln.spiltPrefix())
	if unbind {
		batch.Delete(boundKey(ln.loop.opts.Name, ln.id))
	}
	if err := write(ln.buffer, &batch); err != nil {
		return err
	}
	ln.reach.update(func(r *reach) { r.unsure, r.bound = false, !unbind })
	return nil
}

// followSpills flushes the lane after each spill until ctx ends: once for its edges, and once more to unbind it.
func (ln *lane) followSpills(ctx context.Context) {
	for {
		at, err := ln.reach.await(ctx, func(r reach) bool { return r.bound && r.delivery != nil })
		if err != nil {
			return
		}
		current, cancel := context.WithCancel(ctx)
		go func() {
			defer cancel()
			_, _ = ln.reach.await(current, func(r reach) bool { return r.spills != at.spills })
		}()
		err = at.flush(current, Flush{Lane: ln.id, Parked: !at.unsure})
		cancel()
		if err == nil && ln.settle(at.spills, !at.unsure) == nil {
			continue
		}
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
			return
		}
	}
}
