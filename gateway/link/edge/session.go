package edge

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"sluice/egress"
	shared "sluice/gateway/link"
	"sluice/internal/link"
	"sluice/internal/message"
)

// A line is the link that the lanes send by.
type line struct {
	conn *link.Conn

	// ctx ends when the line takes no more batches: with the link, or before it in a hand-over.
	ctx      context.Context
	finish   context.CancelCauseFunc
	finished atomic.Pointer[shared.Finished] // the hub's last word, set before ctx ends
	relays   atomic.Int32                    // open sessions that may have questions for the hub
}

func newLine(conn *link.Conn) *line {
	l := &line{conn: conn}
	l.ctx, l.finish = context.WithCancelCause(conn.Context())
	return l
}

// within runs a step that also ends when the line takes no more batches.
func (l *line) within(ctx context.Context, step func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(l.ctx, cancel)()
	err := step(ctx)
	if err != nil && l.ctx.Err() != nil {
		return context.Cause(l.ctx)
	}
	return err
}

// A session is one lane's use of a line. Closing it leaves the link up: whatever
// the next session sends again, the hub knows by its place.
type session struct {
	uplink *Uplink
	line   *line
	lane   message.Lane

	handbacks []shared.Handback // of the hubs before this line's
}

func (s *session) Terms() egress.Terms {
	bytes := int64(256 << 10)
	if s.uplink.opts.Paired { // Sites that are full empty into each other by whole batches, and keep little room for that.
		bytes = min(bytes, s.uplink.opts.Buffer.Stats().MaxSize/128)
	}
	if m := s.uplink.meters[s.lane]; m != nil && m.DailyQuota > 0 {
		bytes = min(bytes, m.step())
	}
	return egress.Terms{
		KeepsCursor: true, Cursor: s.line.conn.Stored(s.lane), SyncOnReceipt: !s.line.conn.Delivered,
		Messages: link.MaxMessages, Bytes: int(bytes), InFlight: 32,
	}
}

func (s *session) Send(ctx context.Context, batch *egress.Batch) (func(context.Context) error, error) {
	last := batch.Items[len(batch.Items)-1].Mark
	var wait func(context.Context) error
	err := s.line.within(ctx, func(ctx context.Context) (err error) {
		wait, err = s.sendMetered(ctx, s.translate(batch, last))
		return err
	})
	switch {
	case errors.Is(err, link.ErrTooLarge):
		return nil, &egress.Refusal{Reason: err}
	case err != nil: // As a wait's error, it lets the batches before this one be confirmed.
		return func(context.Context) error { return err }, nil
	}
	oldest, received := &s.uplink.oldest[s.lane], batch.Items[0].Message.Received
	return func(ctx context.Context) error {
		oldest.Store(received)
		defer oldest.Store(0)
		err := s.line.within(ctx, wait)
		if f := s.line.finished.Load(); f != nil && f.Stored[s.lane].Covers(last) {
			return nil
		}
		return err
	}, nil
}

// sendMetered sends a batch, and counts it against the lane's allowance.
func (s *session) sendMetered(ctx context.Context, batch *link.Batch) (func(context.Context) error, error) {
	conn, m := s.line.conn, s.uplink.meters[s.lane]
	if m == nil {
		return conn.Send(ctx, s.lane, batch)
	}
	before := conn.Sent(s.lane)
	wait, err := conn.Send(ctx, s.lane, batch)
	spent := m.spend(ctx, conn.Sent(s.lane)-before) // A part may have crossed before an error.
	return wait, cmp.Or(err, spent)
}

func (s *session) AwaitAllowance(ctx context.Context) (waited bool, err error) {
	m := s.uplink.meters[s.lane]
	if m == nil || m.closed() == "" {
		return false, nil
	}
	return true, s.line.within(ctx, m.await)
}

func (s *session) translate(batch *egress.Batch, last message.Mark) *link.Batch {
	out := &link.Batch{Run: last.Run, End: last.Place, Items: make([]link.Item, 0, len(batch.Items))}
	for _, reach := range batch.Cursor {
		if reach.Gaps != "" {
			out.Gaps = append(out.Gaps, reach)
		}
	}
	hub := s.line.conn.Hub
	for i := range batch.Items {
		it := &batch.Items[i]
		m := it.Message
		echo := m.Ingress == s.uplink.opts.Name || m.Site == hub || slices.Contains(m.Via, hub)
		sent, needed := shared.Addressed(it), !echo
		if s.line.conn.Keeps {
			sent.Hop.First = it.First
		}
		for j := 0; needed && j < len(s.handbacks); j++ {
			sent.Hop.Only, needed = s.handbacks[j].Narrow(it.Mark, sent.Hop.Only)
		}
		if needed {
			out.Items = append(out.Items, link.Item{Place: it.Mark.Place, Message: sent})
		}
	}
	return out
}

func (s *session) Alive(context.Context) error { return context.Cause(s.line.ctx) }

func (s *session) Close() {}

// A relaySession is a session whose lane keeps its messages until the hub has passed them on.
type relaySession struct{ *session }

func (s relaySession) Context() context.Context { return s.line.ctx }

func (s relaySession) Close() { s.line.relays.Add(-1) }

func (s relaySession) Progress() (egress.Progress, <-chan struct{}) {
	progress, more := s.line.conn.Progress(s.lane)
	return egress.Progress(progress), more
}

func (s relaySession) Aside(ctx context.Context, from message.Mark, to uint64) (map[uint64][]string, uint64, error) {
	if !s.line.conn.Keeps { // A hub of version 1 calls nothing delivered while it is parked.
		return nil, to, nil
	}
	aside, err := link.Call[shared.Aside](ctx, s.line.conn, shared.RequestAside, shared.Stretch{Lane: s.lane, Run: from.Run, From: from.Place, To: to})
	if err != nil {
		return nil, 0, err
	}
	if aside.To < from.Place || aside.To > to {
		return nil, 0, errors.New("the hub answered for other messages than it was asked about")
	}
	places := map[uint64][]string{}
	for name, listed := range aside.Places {
		for _, place := range listed {
			if from.Place <= place && place <= aside.To {
				places[place] = append(places[place], name)
			}
		}
	}
	return places, aside.To, nil
}
