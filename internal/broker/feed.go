package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"sluice/buffer"
)

// ErrTakenOver ends a feed whose session, or a stream whose id, another connection has asked for.
var ErrTakenOver = errors.New("another connection has taken the subscription over")

// A Feed is one subscription at QoS 1, in a session of its own, for protocols whose
// subscriptions are settled apart. One goroutine calls Next.
type Feed struct {
	*Conn
	woken chan struct{}
	ended context.Context // its cause says why the session was taken from the feed
	end   context.CancelCauseFunc
}

// Follow starts a feed of what the view shows, whose session ends with it. At most window of
// its deliveries are unsettled at a time; zero is as many as allowed.
func (b *Broker) Follow(ctx context.Context, view View, filter string, window int) (*Feed, error) {
	return b.FollowDurably(ctx, view, filter, window, Durable{})
}

// Durable names a feed whose session outlives it, so that messages wait on disk for the next.
type Durable struct {
	Name   string        // as a Client's
	Expiry time.Duration // as a Client's
	// Adds keeps the filters that the session has. Otherwise the new one replaces them,
	// though what they have matched already is still delivered.
	Adds bool
}

// FollowDurably is Follow, in the session that has this name.
func (b *Broker) FollowDurably(ctx context.Context, view View, filter string, window int, d Durable) (*Feed, error) {
	f := &Feed{woken: make(chan struct{}, 1)}
	// A refusal must not end the feed that has the session, nor leave an empty one behind.
	asker := Conn{view: view}
	_, err := matching(filter)
	if err := cmp.Or(err, asker.permit(asker.mount(filter))); err != nil {
		return nil, err
	}
	f.ended, f.end = context.WithCancelCause(context.Background())
	f.Conn, err = b.Attach(ctx, Client{
		Name: d.Name, Expiry: d.Expiry, View: view, Window: window, End: f.end, Evict: func() { f.end(ErrTakenOver) },
		Wake: func() {
			select {
			case f.woken <- struct{}{}:
			default:
			}
		},
	})
	if err != nil {
		return nil, err
	}
	refusals, err := f.Subscribe(ctx, Subscription{Filter: filter, QoS: 1, RetainHandling: RetainedIfNew})
	err = cmp.Or(err, refusals[0])
	if err == nil && f.Resumed() && !d.Adds {
		others := slices.DeleteFunc(f.Filters(), func(other string) bool { return other == filter })
		_, err = f.Unsubscribe(ctx, others...)
	}
	if err != nil {
		if !f.Resumed() {
			f.SetExpiry(0)
		}
		f.Close()
		return nil, err
	}
	return f, nil
}

// Forget ends a durable feed's session, with all that waits for it, and returns once that is
// on disk. It reports whether there was one.
func (b *Broker) Forget(ctx context.Context, name string) (existed bool, err error) {
	b.mu.RLock()
	s := b.named[name]
	b.mu.RUnlock()
	if s == nil {
		return false, nil
	}
	return true, b.terminate(ctx, s, fmt.Errorf("%w: a client has deleted the durable subscription", ErrEnded))
}

// OnEnd has f called from another goroutine if the session is taken from the feed, with
// ErrTakenOver or an ErrEnded. It is for a caller that may be blocked in a write just then.
func (f *Feed) OnEnd(call func(cause error)) (stop func() bool) {
	return context.AfterFunc(f.ended, func() { call(context.Cause(f.ended)) })
}

// Next waits for one or more deliveries. It takes none once ctx has ended.
func (f *Feed) Next(ctx context.Context) ([]Delivery, error) {
	for ctx.Err() == nil && f.ended.Err() == nil {
		deliveries, err := f.Fetch(context.WithoutCancel(ctx), nil)
		if err != nil {
			return nil, cmp.Or(context.Cause(f.ended), err)
		} else if len(deliveries) > 0 {
			return deliveries, nil
		}
		select {
		case <-f.woken:
		case <-f.ended.Done():
		case <-ctx.Done():
		}
	}
	return nil, cmp.Or(context.Cause(f.ended), ctx.Err())
}

// AckAll settles deliveries for good.
func (f *Feed) AckAll(deliveries []Delivery) {
	ids := make([]uint16, 0, len(deliveries))
	for _, d := range deliveries {
		if d.ID != 0 {
			ids = append(ids, d.ID)
		}
	}
	f.Ack(ids...)
}

// Removal returns a function that stages the deliveries' removal from disk in
// another's batch, so that a crash keeps both or neither. Ack them once that
// batch is submitted.
func (f *Feed) Removal(ids []uint16) func(*buffer.Batch) {
	return func(batch *buffer.Batch) {
		f.s.mu.Lock()
		defer f.s.mu.Unlock()
		for _, id := range ids {
			if i := f.s.find(id); i >= 0 && f.s.flights[i].queue != "" {
				batch.Remove(f.s.flights[i].queue, f.s.flights[i].number)
				batch.Lazy = false
			}
		}
	}
}
