package broker

import (
	"cmp"
	"context"

	"sluice/buffer"
)

// A Feed is one subscription at QoS 1, in a session of its own that ends with it,
// for protocols whose subscriptions are settled apart. One goroutine calls Next.
type Feed struct {
	*Conn
	woken chan struct{}
}

// Follow starts a feed of what the view shows. At most window of its deliveries are unsettled at a time;
// zero is as many as allowed.
func (b *Broker) Follow(ctx context.Context, view View, filter string, window int) (*Feed, error) {
	f := &Feed{woken: make(chan struct{}, 1)}
	var err error
	f.Conn, err = b.Attach(ctx, Client{View: view, Window: window, Wake: func() {
		select {
		case f.woken <- struct{}{}:
		default:
		}
	}})
	if err != nil {
		return nil, err
	}
	refusals, err := f.Subscribe(ctx, Subscription{Filter: filter, QoS: 1})
	if err = cmp.Or(err, refusals[0]); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// Next waits for one or more deliveries. It takes none once ctx has ended.
func (f *Feed) Next(ctx context.Context) ([]Delivery, error) {
	for ctx.Err() == nil {
		if deliveries, err := f.Fetch(context.WithoutCancel(ctx), nil); err != nil || len(deliveries) > 0 {
			return deliveries, err
		}
		select {
		case <-f.woken:
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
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
