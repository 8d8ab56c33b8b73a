package hub

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	shared "sluice/gateway/link"
	"sluice/ingress"
	"sluice/internal/link"
	"sluice/internal/message"
)

// A session is one link of one edge, as the hub receives it.
type session struct {
	server *Server
	conn   *link.Conn
	// sender names the edge's messages at every hub. It is empty unless the edge keeps its copies.
	sender string

	taking     context.Context // ends when the session takes no more batches
	stopTaking context.CancelFunc

	// finishing is held to finish, while the link is being admitted, and for good once it has ended.
	finishing chan struct{}
	finished  *shared.Finished

	rings     sync.Map    // has as its keys the link egresses that have been found to lead back to the edge
	loose     atomic.Bool // the edge has been made so
	overdraws atomic.Bool // it has been found in a ring of full sites

	lanes    [message.Lanes]lane
	messages atomic.Uint64
	telling  sync.WaitGroup
	gone     chan struct{} // closed once nothing of it runs
}

type lane struct {
	cursorKey, usedKey, handbackKey string
	handedBack                      shared.Handback // by an earlier link
	progress                        progress

	receiving sync.Mutex // held while a batch is submitted
	submitted message.Cursor
}

func newSession(ctx context.Context, s *Server, c *link.Conn) *session {
	e := &session{server: s, conn: c, gone: make(chan struct{}), finishing: make(chan struct{}, 1)}
	e.finishing <- struct{}{}
	e.taking, e.stopTaking = context.WithCancel(ctx)
	if c.Keeps {
		e.sender = fmt.Sprintf("%s/%.64s/%d", c.Site, c.Egress, c.Term)
	}
	for id := range message.Lanes {
		l, name := &e.lanes[id], fmt.Sprintf("%s/%.64s/%s", c.Site, c.Egress, id)
		l.cursorKey, l.usedKey, l.handbackKey = s.prefix+"cursor/"+name, s.prefix+"used/"+name, s.prefix+"back/"+name
		l.progress.session, l.progress.lane, l.progress.changed = e, id, make(chan struct{})
	}
	return e
}

// resume reads what the hub has stored of each lane.
func (e *session) resume() (stored [message.Lanes]message.Cursor, err error) {
	for id := range message.Lanes {
		l := &e.lanes[id]
		if err := e.load(l); err != nil {
			return stored, fmt.Errorf("the hub cannot read its cursor for site %q: %w", e.conn.Site, err)
		}
		stored[id] = l.submitted
		if e.conn.Version < 2 {
			stored[id] = withGaps(l.submitted, nil)
		}
	}
	return stored, nil
}

func (e *session) load(l *lane) error {
	value, found, err := e.server.input.Get(l.cursorKey)
	if err != nil || !found {
		return err
	}
	l.submitted, err = message.ParseCursor(value)
	if err != nil {
		return err
	}
	value, found, err = e.server.input.Get(l.handbackKey)
	if found {
		err = json.Unmarshal(value, &l.handedBack)
	}
	if err != nil {
		return err
	}
	value, found, err = e.server.input.Get(l.usedKey)
	if err != nil {
		return err
	}
	var used []string
	f := message.Fields{Rest: value}
	for len(f.Rest) > 0 && !f.Short {
		used = append(used, f.Text())
	}
	l.progress.use(used)
	if !found { // A data folder of format 1 does not say, so the messages may be anywhere.
		used = slices.Collect(maps.Keys(e.server.loops()))
	}
	l.progress.stored(l.submitted, false, used)
	return nil
}

// withGaps returns a cursor with the gaps that another lists, and no others.
func withGaps(cursor, gaps message.Cursor) message.Cursor {
	cursor = slices.Clone(cursor)
	for i := range cursor {
		cursor[i].Gaps = ""
		for _, listed := range gaps {
			if listed.Run == cursor[i].Run {
				cursor[i].Gaps = listed.Gaps
			}
		}
	}
	return cursor
}

// Receive stores the messages of a batch that the hub does not have yet. It knows
// them by their place at the sender, not by their IDs: after a failover further
// back, a later message can come first.
func (e *session) Receive(ctx context.Context, id message.Lane, b *link.Batch) (func(context.Context) error, error) {
	receipt, err := e.submit(&e.lanes[id], id, b)
	if err != nil && e.taking.Err() != nil {
		// The edge is changing hub. An error would close the link before it has heard all.
		<-ctx.Done()
	}
	return receipt.Wait, err
}

func (e *session) submit(l *lane, id message.Lane, b *link.Batch) (receipt ingress.Receipt, err error) {
	l.receiving.Lock()
	defer l.receiving.Unlock()
	if err := e.taking.Err(); err != nil {
		return receipt, err
	}
	p := e.server.input.Publisher("")
	fresh, consumers, err := e.stage(p, l, id, b)
	if err != nil {
		p.Discard()
		e.server.input.Refused(err, "site", e.conn.Site)
		return receipt, err
	}
	cursor := withGaps(l.submitted.With(message.Mark{Run: b.Run, Place: b.End}), b.Gaps)
	p.Put(l.cursorKey, cursor.Append(nil))
	used, grew := l.progress.use(consumers)
	if grew || l.submitted == nil {
		var value []byte
		for _, consumer := range used {
			value = message.AppendField(value, consumer)
		}
		p.Put(l.usedKey, value)
	}
	receipt, err = p.TrySubmit(e.taking)
	if errors.Is(err, ingress.ErrFull) {
		stop := e.watchJam()
		p.Overdraw(e.overdraws.Load)
		receipt, err = p.Submit(e.taking)
		stop()
	}
	if err != nil {
		return receipt, err
	}
	l.submitted = cursor
	l.progress.stored(cursor, b.Cut, consumers)
	e.messages.Add(fresh)
	return receipt, nil
}

func (e *session) stage(p *ingress.Publisher, l *lane, id message.Lane, b *link.Batch) (fresh uint64, consumers []string, err error) {
	names := sync.OnceValue(e.server.egressNames)
	for i := range b.Items {
		m, mark := &b.Items[i].Message, message.Mark{Run: b.Run, Place: b.Items[i].Place}
		if l.submitted.Covers(mark) {
			continue
		}
		if err := e.vouch(m); err != nil {
			return 0, nil, err
		}
		if len(m.Hop.Only) > 0 {
			m.Hop.Only = names().own(m.Hop.Only)
		}
		only, needed := l.handedBack.Narrow(mark, m.Hop.Only)
		if !needed {
			continue
		}
		m.Hop = message.Hop{Sender: e.sender, Mark: mark, Only: only, First: e.first(m, mark)}
		if err := shared.Relay(p, m, id); err != nil {
			return 0, nil, err
		}
		fresh, consumers = fresh+1, p.AddConsumers(consumers)
	}
	return fresh, consumers, nil
}

// first returns a message's First. If that would move the cursor of a site that the sender may not speak
// for, it gets a cursor of the sender's own.
func (e *session) first(m *message.Message, mark message.Mark) message.First {
	first := m.Hop.First
	if !e.conn.Keeps {
		return message.First{}
	}
	if first.Sender == "" {
		return message.First{Floor: min(first.Floor, mark.Place-1)}
	}
	if site, _, _ := strings.Cut(first.Sender, "/"); site != m.Site && !e.speaksFor(site) {
		first.Sender = e.conn.Site + "//" + first.Sender
	}
	first.Floor = min(first.Floor, first.HighestFloor())
	return first
}

func (e *session) speaksFor(site string) bool {
	relays := e.server.cfg.Relays
	return relays == nil && e.conn.EdgeIsHub || slices.ContainsFunc(relays[e.conn.Site], func(pattern string) bool {
		matches, _ := path.Match(pattern, site)
		return matches
	})
}

// vouch refuses a message whose origin the sender may not speak for.
func (e *session) vouch(m *message.Message) error {
	sender, relays := e.conn.Site, e.server.cfg.Relays
	if m.Site == sender {
		return nil
	}
	if !e.speaksFor(m.Site) {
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
