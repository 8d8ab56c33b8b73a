package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"sluice/buffer"
)

// ErrNoSession is the error for an id that names nothing.
var ErrNoSession = errors.New("no such session")

// The kinds of Session.
const (
	KindPersistent = "persistent"
	KindTransient  = "transient" // it ends with its connection
	KindShared     = "shared"
	KindQueue      = "queue"
)

// A Session describes one of those that messages wait for: a client's session, a
// shared subscription or a queue.
type Session struct {
	ID   uint64 `json:"id"`
	Kind string `json:"kind"`
	// Name is a client id, a $share/ filter or a $queue/ topic. It is empty for a
	// subscriber that gave none.
	Name      string `json:"name"`
	User      string `json:"user,omitempty"`
	Tenant    string `json:"tenant,omitempty"`
	Connected bool   `json:"connected"` // for a group, any member

	Messages int   `json:"messages"` // that it has yet to acknowledge
	InFlight int   `json:"in_flight"`
	Bytes    int64 `json:"bytes"`
	// QuietSeconds is how long a client has acknowledged nothing. It is zero while
	// that is connected and owed nothing.
	QuietSeconds float64 `json:"quiet_seconds"`

	// Only Broker.Session gives these.
	ExpirySeconds float64  `json:"expiry_seconds,omitempty"` // absent if it never expires, or is not persistent
	Subscriptions []Filter `json:"subscriptions,omitempty"`
	Members       []string `json:"members,omitempty"`
}

// A Filter describes a subscription.
type Filter struct {
	Filter string `json:"filter"`
	QoS    byte   `json:"qos"`
}

// Label names the session in a sentence.
func (s Session) Label() string {
	if s.Name == "" {
		return fmt.Sprintf("session %d", s.ID)
	}
	return fmt.Sprintf("%.100q", s.Name)
}

// LargestFirst orders sessions by what waits for them.
func LargestFirst(x, y Session) int {
	return cmp.Or(cmp.Compare(y.Bytes, x.Bytes), cmp.Compare(y.Messages, x.Messages), cmp.Compare(x.ID, y.ID))
}

// splitName takes apart the name of a client that has logged in: its tenant, its user
// and its id, with a NUL between each two.
func splitName(name string) (user, client string) {
	if parts := strings.SplitN(name, "\x00", 3); len(parts) == 3 {
		return parts[1], parts[2]
	}
	return "", name
}

func (s *session) describe() Session {
	now := s.b.buf.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	d := Session{
		ID: s.serial, Kind: KindTransient, Tenant: s.tenant, Connected: s.conn != nil,
		Messages: s.waiting + len(s.ready) + len(s.flights), InFlight: len(s.flights),
		Bytes: s.unreadBytes() + int64(s.bytes), QuietSeconds: s.quietFor(now).Truncate(time.Millisecond).Seconds(),
	}
	d.User, d.Name = splitName(s.name)
	if s.stored {
		d.Kind = KindPersistent
	}
	return d
}

// describe leaves out what the group has dealt, which counts for its members.
func (g *group) describe() Session {
	g.mu.Lock()
	defer g.mu.Unlock()
	d := Session{
		ID: g.serial, Kind: KindQueue, Name: g.name, Tenant: g.tenant, Connected: g.readers.Load() > 0,
		Messages: g.waiting + len(g.ready) + len(g.returned), Bytes: g.unreadBytes(),
	}
	if g.entry != nil {
		d.Kind = KindShared
	}
	return d
}

// Sessions yields all sessions, shared subscriptions and queues, in no order.
func (b *Broker) Sessions(yield func(Session) bool) {
	b.mu.RLock()
	sessions, groups := slices.Collect(maps.Values(b.sessions)), b.groups()
	b.mu.RUnlock()
	for _, s := range sessions {
		if !yield(s.describe()) {
			return
		}
	}
	for _, g := range groups {
		if !yield(g.describe()) {
			return
		}
	}
}

// find needs Broker.mu.
func (b *Broker) find(id uint64) (*session, *group) {
	if s := b.sessions[id]; s != nil {
		return s, nil
	}
	for _, g := range b.groups() {
		if g.serial == id {
			return nil, g
		}
	}
	return nil, nil
}

// Session describes one in full, or gives ErrNoSession.
func (b *Broker) Session(id uint64) (Session, error) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	s, g := b.find(id)
	switch {
	case s != nil:
		d := s.describe()
		if s.expiry != Forever {
			d.ExpirySeconds = s.expiry.Seconds()
		}
		for _, filter := range slices.Sorted(maps.Keys(s.subs)) {
			d.Subscriptions = append(d.Subscriptions, Filter{filter, s.subs[filter].QoS})
		}
		return d, nil
	case g != nil:
		d := g.describe()
		for _, sub := range g.members {
			d.Members = append(d.Members, cmp.Or(sub.session.describe().Name, fmt.Sprint("session ", sub.holder)))
		}
		return d, nil
	}
	return Session{}, ErrNoSession
}

// Drop ends a session, and disconnects its client. Of a shared subscription or a queue
// it deletes the messages that wait. It returns what there was, once that is off the disk.
func (b *Broker) Drop(ctx context.Context, id uint64) (was Session, err error) {
	b.mu.RLock()
	s, g := b.find(id)
	b.mu.RUnlock()
	switch {
	case s != nil:
		was = s.describe()
		err = b.terminate(ctx, s, fmt.Errorf("%w: an operator dropped it", ErrEnded))
	case g != nil:
		was = g.describe()
		err = g.purge(ctx)
	default:
		return was, ErrNoSession
	}
	if err == nil {
		b.dropped[dropByOperator].Add(uint64(was.Messages))
	}
	return was, err
}

// terminate ends a session against its client's wish, and waits until that is on disk.
func (b *Broker) terminate(ctx context.Context, s *session, cause error) error {
	b.mu.Lock()
	for b.sessions[s.serial] == s && s.conn != nil {
		c := s.conn
		s.expiry = 0 // so that a client which comes straight back finds no session
		s.mu.Lock()
		c.cause = cause
		s.mu.Unlock()
		b.mu.Unlock()
		c.disconnect(cause)
		s.mu.Lock()
		c.wakeOnce()
		s.mu.Unlock()
		b.mu.Lock()
	}
	if b.sessions[s.serial] == s {
		b.end(s)
	}
	b.mu.Unlock()
	return b.flush(ctx)
}

// purge deletes what waits for a group. Offers that were submitted before the deletion
// may still be on their way to the mailbox, which ignores them until it is dispatched.
func (g *group) purge(ctx context.Context) error {
	b := g.b
	g.mu.Lock()
	g.purges++
	g.returned = nil
	g.clear()
	receipt, err := b.write(func(batch *buffer.Batch) {
		batch.Drop(g.queue)
		b.dispatchWith(batch, &offer{purged: g, durable: true})
	})
	g.mu.Unlock()
	if err != nil {
		return err
	}
	return receipt.Wait(ctx)
}
