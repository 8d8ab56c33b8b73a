package link

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"sync"
	"sync/atomic"

	"sluice/ingress"
	"sluice/internal/link"
	"sluice/internal/message"
)

// A guest is one link of one site, as the hub receives it.
type guest struct {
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
func (g *guest) resume() (held [message.Lanes]message.Cursor, err error) {
	for id := range message.Lanes {
		l := &g.lanes[id]
		l.key = fmt.Sprintf("%scursor/%s/%.64s/%s", g.server.prefix, g.conn.Site, g.conn.Egress, id)
		stored, found, err := g.server.input.Get(l.key)
		if found {
			l.submitted, err = message.ParseCursor(stored)
		}
		if err != nil {
			return held, fmt.Errorf("the hub cannot read its cursor for site %q: %w", g.conn.Site, err)
		}
		held[id] = l.submitted
		g.tellOnceDelivered(id, l.submitted)
	}
	return held, nil
}

// Receive stores the messages of a batch that the hub does not hold yet. It knows
// them by their place at the sender, not by their IDs: after a failover further
// back, a later message can come first.
func (g *guest) Receive(ctx context.Context, id message.Lane, b *link.Batch) (func(context.Context) error, error) {
	l, p, fresh := &g.lanes[id], g.server.input.Publisher(""), uint64(0)
	for i := range b.Items {
		item := &b.Items[i]
		if l.submitted.Covers(message.Mark{Run: b.Run, Place: item.Place}) {
			continue
		}
		err := g.vouch(&item.Message)
		if err == nil {
			err = relay(p, &item.Message, id)
		}
		if err != nil {
			p.Discard()
			g.server.input.Refused(err, "site", g.conn.Site)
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
	g.messages.Add(fresh)
	return func(ctx context.Context) error {
		err := receipt.Wait(ctx)
		if err == nil {
			g.tellOnceDelivered(id, cursor)
		}
		return err
	}, nil
}

// relay stages a message that came over a link. One that has been here is passed over.
func relay(p *ingress.Publisher, m *message.Message, id message.Lane) error {
	if m.ID.IsZero() || m.Site == "" {
		return errors.New("a message came with no id or no site")
	}
	if err := p.Relay(m, id); !errors.Is(err, ingress.ErrLoop) {
		return err
	}
	return nil
}

// vouch refuses a message whose origin the sender may not speak for.
func (g *guest) vouch(m *message.Message) error {
	sender := g.conn.Site
	if m.Site == sender {
		return nil
	}
	relays := g.server.cfg.Relays
	allowed := relays == nil && g.conn.EdgeIsHub || slices.ContainsFunc(relays[sender], func(pattern string) bool {
		matches, _ := path.Match(pattern, m.Site)
		return matches
	})
	if !allowed {
		otherwise := ""
		if relays == nil {
			otherwise = ", or issue its certificate with `sluice cert hub`"
		}
		return fmt.Errorf("site %q may not speak for site %.80q; if it is to pass on that site's messages, add `relays: {%s: [%.80s]}` to the hub's ingress %q%s",
			sender, m.Site, sender, m.Site, g.server.input.Name, otherwise)
	}
	if !slices.Contains(m.Via, sender) {
		m.Via = append(slices.Clip(m.Via), sender)
	}
	return nil
}

// tellOnceDelivered has the edge told, if it asked, when this site's egresses have
// all that the cursor covers. That needs no state of its own on disk: it is so
// once they have all that the lane now holds, whichever run stored it.
func (g *guest) tellOnceDelivered(id message.Lane, stored message.Cursor) {
	if !g.conn.Hello.Delivered || len(stored) == 0 {
		return
	}
	l := &g.lanes[id]
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.untold = stored; l.telling {
		return
	}
	l.telling = true
	g.telling.Go(func() {
		for cursor := l.takeUntold(); cursor != nil; cursor = l.takeUntold() {
			if err := g.server.input.Latest().Lane(id).Delivered(g.conn.Context()); err != nil {
				g.conn.Close(err)
				return
			}
			g.conn.TellDelivered(id, cursor)
		}
	})
}

func (l *lane) takeUntold() (cursor message.Cursor) {
	l.mu.Lock()
	defer l.mu.Unlock()
	cursor, l.untold, l.telling = l.untold, nil, l.untold != nil
	return cursor
}
