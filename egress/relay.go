package egress

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"sluice/buffer"
	"sluice/internal/message"
)

// A Relay is a Session whose receiver passes messages on. The lane keeps its copy of what
// the receiver has confirmed until that is delivered too, and kept.go says what it does
// with a message that the receiver has set aside. The methods are called concurrently.
type Relay interface {
	// Progress returns what the receiver last said, and a channel that is closed when there is more.
	Progress() (Progress, <-chan struct{})

	// Aside returns the places that the receiver has set aside, each with the names of its
	// egresses that have. The answer begins at a mark, and goes as far towards to as it says.
	Aside(ctx context.Context, from message.Mark, to uint64) (places map[uint64][]string, reached uint64, err error)

	// Context ends when the receiver will take no more, which ends the session.
	Context() context.Context

	// Hub names the receiver.
	Hub() string

	// Flush passes one on, from this site. Its cursor covers what the receiver has set aside, and perhaps more.
	Flush(ctx context.Context, q Flush) (aside message.Cursor, err error)

	// Stay calls bind with the receiver's address, at a moment when the site cannot leave it. It fails if the site has.
	Stay(bind func(address string) error) error
}

// Progress is how far a Relay has passed a lane on.
type Progress struct {
	Delivered message.Cursor // covers what it has passed on or set aside
	Aside     message.Cursor // covers all that it has set aside, and perhaps more
	Released  uint64         // changes when something is no longer set aside
	Handed    message.Cursor // covers what is far enough for sync routes, though not yet delivered
}

const (
	// maxWaiting bounds the memory of flights that a Relay has yet to pass on.
	// Beyond it they are merged, and their space is freed in larger steps.
	maxWaiting = 1024

	// relayGrace is how long a session that is ending waits to hear what its Relay has passed on.
	// Another hub would be sent that again.
	relayGrace = time.Second
)

// relayed is the confirming half of a sender whose session is a Relay.
type relayed struct {
	delivery *delivery
	sender   *sender
	relay    Relay
	waiting  []flight // that have landed, oldest first
}

func (r *relayed) confirm(ctx context.Context) error {
	err := r.follow(ctx)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), relayGrace)
	defer cancel()
	for len(r.waiting) > 0 {
		more, failed := r.letGo(ctx)
		if err != nil || failed != nil || len(r.waiting) == 0 {
			break
		}
		select {
		case <-more:
		case <-r.relay.Context().Done():
			err = context.Cause(r.relay.Context())
		case <-ctx.Done():
			return nil
		}
	}
	return err
}

// follow lets go of flights as they are delivered, until they end. It does not wait for one to land, since
// a receiver that is full may in turn be waiting for the room of those before it. After an error, waiting
// also has those that have not landed: what the receiver says it has passed on, it must have had.
func (r *relayed) follow(ctx context.Context) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	ln := r.delivery.lane
	var unbinding sync.WaitGroup
	unbinding.Go(func() { ln.followSpills(ctx) })
	landed, ended := make(chan flight), make(chan error, 1)
	go func() {
		defer close(landed)
		ended <- r.land(ctx, landed)
	}()
	defer func() {
		cancel()
		for f := range landed {
			r.add(f)
		}
		ln.reach.update(func(at *reach) { at.delivery = nil })
		unbinding.Wait()
		for len(r.sender.flights) > 0 {
			r.waiting = append(r.waiting, <-r.sender.flights)
		}
	}()
	for {
		var roomMayBeFree <-chan time.Time
		more, err := r.letGo(ctx)
		if errors.Is(err, errNoRoomToKeep) {
			roomMayBeFree = time.After(time.Second)
		} else if err != nil {
			return err
		}
		select {
		case f, ok := <-landed:
			if !ok {
				return <-ended
			}
			r.add(f)
			if !f.landed {
				return <-ended
			}
		case <-ln.spill:
			if err := r.spill(); err != nil {
				return err
			}
		case <-more:
		case <-roomMayBeFree:
		}
	}
}

// land passes on each flight once the receiver has it, and the first that fails.
func (r *relayed) land(ctx context.Context, landed chan<- flight) error {
	s := r.sender
	for {
		select {
		case f, ok := <-s.flights:
			if !ok {
				return nil
			}
			err := s.land(ctx, &f)
			if f.landed = err == nil; f.landed && !f.kept {
				r.delivery.lane.reach.update(func(at *reach) { at.delivery, at.ctx, at.end = r.delivery, ctx, f.end.Seq() })
				s.cursor.Handed(f.end, s.terms.SyncOnReceipt)
			}
			landed <- f
			if err != nil {
				return err
			}
		case <-r.relay.Context().Done():
			return context.Cause(r.relay.Context())
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// joins reports whether a flight can be let go of as part of the next.
func (f flight) joins(next flight) bool {
	sameRun := f.mark.Run == 0 || next.mark.Run == 0 || f.mark.Run == next.mark.Run
	return sameRun && f.passed == nil && f.remove == nil && next.remove == nil
}

func (r *relayed) add(f flight) {
	if n := len(r.waiting); n >= maxWaiting && r.waiting[n-1].joins(f) {
		f.mark = cmp.Or(f.mark, r.waiting[n-1].mark)
		r.waiting = r.waiting[:n-1]
	}
	r.waiting = append(r.waiting, f)
}

// letGo lets go of the flights that are delivered. The channel is closed when there may be more.
func (r *relayed) letGo(ctx context.Context) (<-chan struct{}, error) {
	progress, more := r.relay.Progress()
	delivered := func(f flight) bool { return f.mark == message.Mark{} || progress.Delivered.Covers(f.mark) }
	for len(r.waiting) > 0 && delivered(r.waiting[0]) {
		f := r.waiting[0]
		if len(r.waiting) > 1 && delivered(r.waiting[1]) && f.joins(r.waiting[1]) {
			r.waiting = r.waiting[1:]
			r.waiting[0].mark = cmp.Or(r.waiting[0].mark, f.mark)
			continue
		}
		if f.mark != (message.Mark{}) && !f.kept {
			if err := r.delivery.keep(ctx, r.relay, progress, f); err != nil {
				return more, err
			}
		}
		if err := r.sender.letGo(f); err != nil {
			return more, err
		}
		r.waiting = r.waiting[1:]
	}
	r.noteHanded(progress.Handed)
	return more, nil
}

func (r *relayed) noteHanded(handed message.Cursor) {
	if len(handed) == 0 {
		return
	}
	var end buffer.Position
	for _, f := range r.waiting {
		if f.mark != (message.Mark{}) && !handed.Covers(f.mark) {
			break
		}
		end = f.end
	}
	r.sender.cursor.Handed(end, true)
}
