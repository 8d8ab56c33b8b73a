package hub

import (
	"context"
	"fmt"
	"path"
	"slices"
	"sync"
	"sync/atomic"

	shared "sluice/gateway/link"
	"sluice/internal/link"
	"sluice/internal/message"
)

// A session is one link of one edge, as the hub receives it.
type session struct {
	server   *Server
	conn     *link.Conn
	lanes    [message.Lanes]lane
	messages atomic.Uint64
	telling  sync.WaitGroup
	gone     chan struct{} // closed once nothing of it runs
}

type lane struct {
	key       string
	submitted message.Cursor // Receive's own

	mu      sync.Mutex     // guards the rest
	untold  message.Cursor // stored, and not yet reported as delivered
	telling bool
}

// resume reads what the hub holds of each lane.
func (e *session) resume() (held [message.Lanes]message.Cursor, err error) {
	for id := range message.Lanes {
		l := &e.lanes[id]
		l.key = fmt.Sprintf("%scursor/%s/%.64s/%s", e.server.prefix, e.conn.Site, e.conn.Egress, id)
		stored, found, err := e.server.input.Get(l.key)
		if found {
			l.submitted, err = message.ParseCursor(stored)
		}
		if err != nil {
			return held, fmt.Errorf("the hub cannot read its cursor for site %q: %w", e.conn.Site, err)
		}
		held[id] = l.submitted
		e.tellOnceDelivered(id, l.submitted)
	}
	return held, nil
}

// Receive stores the messages of a batch that the hub does not hold yet. It knows
// them by their place at the sender, not by their IDs: after a failover further
// back, a later message can come first.
func (e *session) Receive(ctx context.Context, id message.Lane, b *link.Batch) (func(context.Context) error, error) {
	l, p, fresh := &e.lanes[id], e.server.input.Publisher(""), uint64(0)
	for i := range b.Items {
		item := &b.Items[i]
		if l.submitted.Covers(message.Mark{Run: b.Run, Place: item.Place}) {
			continue
		}
		err := e.vouch(&item.Message)
		if err == nil {
			err = shared.Relay(p, &item.Message, id)
		}
		if err != nil {
			p.Discard()
			e.server.input.Refused(err, "site", e.conn.Site)
			return nil, err
		}
		fresh++
	}
	cursor := l.submitted.With(message.Mark{Run: b.Run, Place: b.End})
	p.Put(l.key, cursor.Append(nil))
	receipt, err := p.Submit(ctx)
	if err != nil {
		return nil, err
	}
	l.submitted = cursor
	e.messages.Add(fresh)
	return func(ctx context.Context) error {
		err := receipt.Wait(ctx)
		if err == nil {
			e.tellOnceDelivered(id, cursor)
		}
		return err
	}, nil
}

// vouch refuses a message whose origin the sender may not speak for.
func (e *session) vouch(m *message.Message) error {
	sender := e.conn.Site
	if m.Site == sender {
		return nil
	}
	relays := e.server.cfg.Relays
	allowed := relays == nil && e.conn.EdgeIsHub || slices.ContainsFunc(relays[sender], func(pattern string) bool {
		matches, _ := path.Match(pattern, m.Site)
		return matches
	})
	if !allowed {
		otherwise := ""
		if relays == nil {
			otherwise = ", or issue its certificate with `sluice cert hub`"
		}
		return fmt.Errorf("site %q may not speak for site %.80q; if it is to pass on that site's messages, add `relays: {%s: [%.80s]}` to the hub's ingress %q%s",
			sender, m.Site, sender, m.Site, e.server.input.Name, otherwise)
	}
	if !slices.Contains(m.Via, sender) {
		m.Via = append(slices.Clip(m.Via), sender)
	}
	return nil
}

// tellOnceDelivered has the edge told, if it asked, when this site's egresses have
// all that the cursor covers. That needs no state of its own on disk: it is so
// once they have all that the lane now holds, whichever run stored it.
func (e *session) tellOnceDelivered(id message.Lane, stored message.Cursor) {
	if !e.conn.Hello.Delivered || len(stored) == 0 {
		return
	}
	l := &e.lanes[id]
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.untold = stored; l.telling {
		return
	}
	l.telling = true
	e.telling.Go(func() {
		for cursor := l.takeUntold(); cursor != nil; cursor = l.takeUntold() {
			if err := e.server.input.Latest().Lane(id).Delivered(e.conn.Context()); err != nil {
				e.conn.Close(err)
				return
			}
			e.conn.TellProgress(id, link.Progress{Delivered: cursor})
		}
	})
}

func (l *lane) takeUntold() (cursor message.Cursor) {
	l.mu.Lock()
	defer l.mu.Unlock()
	cursor, l.untold, l.telling = l.untold, nil, l.untold != nil
	return cursor
}
