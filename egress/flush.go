package egress

import (
	"context"
	"errors"
	"slices"
	"sync"

	"sluice/buffer"
	"sluice/internal/message"
)

// A link's cursor passes a message when the next site's cursors have, and those also wait for all that
// is ahead of it. In a ring that comes back to the first cursor. But no message passes a site
// twice, so a Flush can follow some of them to their ends, and waits for no link's cursor:
//
//  1. It waits until the next site has stored all that the lane holds.
//  2. That site waits for its other egresses, and flushes each of its links in the same way.
//  3. On the way back, each site lists what the next has set aside, so that the first can keep it.
//
// The last step is what kept.go does as the cursor passes. Here that has yet to happen, so only a note is stored:
//
//	egress/"NAME"/noted/LANE/  place, run (8 bytes each, big-endian)

// A Flush follows the messages of a lane that have come by certain sites.
type Flush struct {
	Lane   message.Lane `json:"lane"`
	Passed []string     `json:"passed"` // those sites, to which the messages cannot go again
	// Parked has it wait for parked messages too.
	Parked bool `json:"parked,omitempty"`
}

// ErrNoFlush is the error of a Relay that cannot flush. It waits for no link's cursor either.
var ErrNoFlush = errors.New("the hub cannot flush")

var errFlushCut = errors.New("the lane's session has ended, or has yet to begin")

// A reach is how far a lane's messages have got in its Relay's session.
type reach struct {
	delivery *delivery       // nil until the receiver has the kept copies, and with no session
	ctx      context.Context // ends with that session
	end      uint64          // the receiver has stored the records before this one

	// See spill.go.
	spills int
	unsure bool // what it has spilt may still be on its way
	bound  bool // that, or it may be parked
}

// A sharedReach is read by whoever flushes the lane.
type sharedReach struct {
	mu      sync.Mutex
	now     reach
	changed chan struct{} // nil while nobody waits
}

func (s *sharedReach) get() reach {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.now
}

func (s *sharedReach) update(change func(*reach)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.now)
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}

// await returns the reach once it passes a test.
func (s *sharedReach) await(ctx context.Context, test func(reach) bool) (reach, error) {
	for {
		s.mu.Lock()
		if s.changed == nil {
			s.changed = make(chan struct{})
		}
		now, changed := s.now, s.changed
		s.mu.Unlock()
		if test(now) {
			return now, nil
		}
		if err := await(ctx, changed); err != nil {
			return now, err
		}
	}
}

// Flush returns once the messages that it follows, of those that a receipt covers, have been delivered or
// listed as set aside. After an error it is to be tried again: a session that keeps nothing gives one until it has sent them.
func (l *Loop) Flush(ctx context.Context, latest buffer.Receipt, q Flush) error {
	ln := l.lanes[q.Lane]
	if slices.Contains(q.Passed, l.Onward().OnlyHub()) {
		return nil
	}
	if err := latest.Wait(ctx); err != nil {
		return err
	}
	end := min(latest.End(q.Lane), ln.cursor.Last()+1)
	cleared := ln.cursor.Position().Seq() >= end
	if cleared && !ln.reach.get().unsure && !q.Parked {
		return nil
	}
	at, err := ln.reach.await(ctx, func(r reach) bool { return r.delivery == nil || r.end >= end || r.follows(q) })
	switch {
	case err != nil:
		return err
	case at.delivery != nil:
		return at.flush(ctx, q)
	case cleared && !at.bound && ln.buffer.Latest().Wait(ctx) == nil && ln.kept().count() == 0:
		return nil // It has no session, and nothing is parked beyond it.
	}
	return errFlushCut
}

// follows reports whether the session's receiver is a site that the messages have passed, so that it is sent none.
func (r reach) follows(q Flush) bool {
	return slices.Contains(q.Passed, r.delivery.session.(Relay).Hub())
}

func (r reach) flush(ctx context.Context, q Flush) error {
	if r.follows(q) {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.ctx, cancel)()
	d, relay := r.delivery, r.delivery.session.(Relay)
	aside, err := relay.Flush(ctx, q)
	if errors.Is(err, ErrNoFlush) {
		return d.buffer.Cleared(ctx, d.buffer.Latest().Lane(q.Lane), d.loop.opts.Name)
	}
	for i := 0; err == nil && i < len(aside); i++ {
		err = d.note(ctx, relay, aside[i].Mark())
	}
	return err
}

// note lists those of a run's messages that the Relay has set aside, up to a mark, and that the lane has not kept.
func (d *delivery) note(ctx context.Context, relay Relay, to message.Mark) error {
	again, noted := d.rereader(), d.lane.noted()
	defer again.reader.Close()
	defer notify(noted.stale) // Some may have been released meanwhile.
	from := message.Mark{Run: to.Run, Place: again.reader.Position().Seq() << message.PartBits}
	if d.lane.reach.get().unsure {
		from.Place = 1
	}
	spilt := spiltHops{lane: d.lane}
	return again.eachAside(ctx, relay, from, to.Place, func(places map[uint64][]string) error {
		var batch buffer.Batch
		for _, place := range sortedPlaces(places) {
			e, err := again.reread("", message.Mark{Run: to.Run, Place: place})
			if err == nil && e == nil {
				e = &entry{Item: Item{Mark: message.Mark{Run: to.Run, Place: place}}, source: new(message.Message)}
				e.source.Hop, err = spilt.find(place >> message.PartBits)
			}
			if err != nil {
				return err
			}
			if inOrder(e.source) {
				noted.list(&batch, e, new(message.Message))
			}
		}
		return write(d.buffer, &batch)
	})
}
