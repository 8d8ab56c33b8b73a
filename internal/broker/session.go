package broker

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"strings"
	"sync/atomic"
	"time"

	"sluice/buffer"
	"sluice/internal/message"
)

// Forever is the Expiry of a session that never expires.
const Forever time.Duration = math.MaxInt64

// A Client is who asks for a session, and on what terms.
type Client struct {
	// Name finds the session again, from any listener. A session with none ends
	// with its connection.
	Name string
	// Clean ends any session of that name first.
	Clean bool
	// Expiry is how long the session outlives its connection. If it is not zero
	// the session is persistent: it is kept on disk, with its messages.
	Expiry time.Duration
	// Window is the most unacknowledged deliveries; zero is as many as allowed.
	Window int

	// View limits what the client may subscribe to and is sent. Nil is no limit.
	View View

	// Will is published if the connection ends without DropWill, a crash of Sluice
	// included: after WillDelay, or when the session ends if that is sooner, unless
	// the client is back by then. Its Ingress and Client say who publishes it.
	Will      *message.Message
	WillDelay time.Duration

	// Wake says that Fetch has something. It is called at most once between two
	// Fetches, from any goroutine and perhaps before Attach has returned. It must
	// not block or call the Conn.
	Wake func()
	// Evict says that another connection wants the session. It is called from that
	// one's Attach with no lock held, and may wait for this connection to finish.
	// The Conn is closed when it returns.
	Evict func()
	// End, if set, says that the broker is ending the session, with an error that is an
	// ErrEnded. It must not block. Evict follows, and then Fetch gives that error.
	End func(cause error)
}

// A session is a client's subscriptions, and the messages on their way to it.
type session struct {
	mailbox
	footprint atomic.Int64 // about what its subscriptions and snapshots take of memory

	// Written under both Broker.mu and the mailbox's lock, so either lets one read.
	conn    *Conn
	stored  bool            // it has been persistent, so it has state on disk
	members []*subscription // those of subs that are in groups; replaced, never changed

	// Guarded by Broker.mu.
	subs   map[string]*subscription
	expiry time.Duration
	timer  *time.Timer // ends it, while it has no connection

	// Guarded by the mailbox's lock.
	window
	activity
	advanced []*snapshot // whose places are to be saved
}

// A Conn is one connection's hold on a session. It is safe for concurrent use,
// except that only one Fetch may run at a time. Once it is closed or evicted,
// its methods do nothing.
type Conn struct {
	s       *session
	wake    func()
	evict   func()
	end     func(error)
	view    View
	limit   int // of deliveries in flight
	resumed bool
	will    *will // guarded by Broker.mu

	// Guarded by the session's lock.
	armed     bool  // a wake is wanted
	streaming bool  // it counts in Broker.streaming
	queued    bool  // it is in Broker.wakes
	streamed  int32 // its part of Broker.streamed
	cause     error // why the broker ended the session, if it did
}

// left is the error for a Conn that no longer has its session. It needs the session's lock.
func (c *Conn) left() error { return cmp.Or(c.cause, errLeft) }

// disconnect returns once the Conn is closed. The cause is nil for a takeover.
func (c *Conn) disconnect(cause error) {
	if cause != nil && c.end != nil {
		c.end(cause)
	}
	if c.evict != nil {
		c.evict()
	}
	c.Close()
}

// Attach gives a client its session, and returns once that is on disk. It fails
// with ErrLimit at a limit in the config, or when the buffer has no room left at all.
func (b *Broker) Attach(ctx context.Context, client Client) (*Conn, error) {
	c := &Conn{
		wake: client.Wake, evict: client.Evict, end: client.End, view: client.View, armed: true,
		limit: min(cmp.Or(client.Window, maxWindow), b.cfg.MaxInFlight),
	}
	b.mu.Lock()
	b.takeOver(ctx, client)
	receipt, err := b.attach(c, client)
	b.mu.Unlock()
	if err != nil {
		return nil, err
	}
	if err := receipt.Wait(ctx); err != nil {
		c.DropWill()
		c.Close()
		return nil, err
	}
	return c, nil
}

// takeOver evicts the session's connection, ends the session if the client wants
// a clean one, and lets the old will go first. It drops Broker.mu to wait.
func (b *Broker) takeOver(ctx context.Context, client Client) {
	var awaited *will
	for {
		s, w := b.named[client.Name], b.wills[client.Name]
		switch {
		case s != nil && s.conn != nil:
			old := s.conn
			b.mu.Unlock()
			old.disconnect(nil)
			b.mu.Lock()
		case s != nil && client.Clean:
			b.end(s)
		case w != nil && w.published != nil && w != awaited:
			awaited = w
			b.mu.Unlock()
			w.await(ctx)
			b.mu.Lock()
		default:
			return
		}
	}
}

func (b *Broker) attach(c *Conn, client Client) (buffer.Receipt, error) {
	if client.Will != nil && b.spaceOf(client.Will.Topic).wills >= maxWaitingWills {
		return buffer.Receipt{}, fmt.Errorf("%w: %d wills wait for room in the buffer; see `sluice status`", ErrLimit, maxWaitingWills)
	}
	s := b.named[client.Name]
	c.resumed = s != nil
	if s == nil {
		if client.Expiry > 0 && b.exhausted() {
			return buffer.Receipt{}, errExhausted
		}
		var tenant string
		if c.view != nil {
			tenant = c.view.Tenant()
		}
		if sp := b.space(tenant); reached(sp.sessions, sp.Sessions) {
			return buffer.Receipt{}, fmt.Errorf("%w: there are %d sessions; raise %s.max_sessions", ErrLimit, sp.sessions, sp.keys)
		}
		s = b.newSession(b.serial.Add(1), strings.Clone(client.Name), tenant)
	}
	if s.timer != nil {
		s.timer.Stop()
		s.timer = nil
	}
	s.expiry = 0
	if s.name != "" {
		s.expiry = min(client.Expiry, b.cfg.MaxSessionExpiry)
	}
	c.s = s
	lapsed := c.review()
	s.mu.Lock()
	s.conn, s.stored = c, s.stored || s.expiry > 0
	s.present = b.buf.Now()
	s.mu.Unlock()
	s.readers.Add(1)
	b.connected++
	for _, sub := range s.members {
		sub.group.readers.Add(1)
	}
	return b.write(func(batch *buffer.Batch) {
		for _, sub := range lapsed {
			sub.erase(batch)
		}
		for _, sub := range s.members { // its rights may have grown, or the site have its first tenant
			if filter, ok := twin(sub.Filter); ok && s.subs[filter] == nil {
				c.joinTwin(batch, sub.Subscription)
			}
		}
		b.cancelWill(batch, s.name)
		if client.Will != nil {
			c.will = &will{serial: b.serial.Add(1), name: s.name, m: b.rankWill(client.Will.Clone()), delay: client.WillDelay}
			c.will.save(batch)
		}
		s.save(batch, 0)
	})
}

func (b *Broker) newSession(serial uint64, name, tenant string) *session {
	s, sp := new(session), b.space(tenant)
	s.serial, s.tenant, s.quietSince, s.present = serial, tenant, b.buf.Now(), b.opened
	s.space.Store(sp)
	sp.sessions++
	s.b, s.name, s.queue, s.owner = b, name, queueName(serial), s
	b.sessions[serial] = s
	if name != "" {
		b.named[name] = s
	}
	return s
}

// Resumed reports whether the session was there before this connection.
func (c *Conn) Resumed() bool { return c.resumed }

// Origin is what to set as the Origin of the messages that this client
// publishes, so that its no-local subscriptions skip them.
func (c *Conn) Origin() uint64 { return c.s.serial }

// StatePrefix begins the keys of the buffer's state that the adapter may use for
// a persistent session. They are deleted when the session ends.
func (c *Conn) StatePrefix() string { return sessionKey(c.s.serial, adapterPart) }

// SetExpiry changes how long a persistent session outlives this connection.
func (c *Conn) SetExpiry(expiry time.Duration) {
	s := c.s
	s.b.mu.Lock()
	defer s.b.mu.Unlock()
	if s.conn == c && s.stored {
		s.expiry = min(expiry, s.b.cfg.MaxSessionExpiry)
		s.b.writeBehind(func(batch *buffer.Batch) { s.save(batch, 0) })
	}
}

// Close leaves the session. What the client had of a queue or a shared
// subscription, and did not acknowledge, goes to another member.
func (c *Conn) Close() {
	s, b := c.s, c.s.b
	b.mu.Lock()
	if s.conn != c {
		b.mu.Unlock()
		return
	}
	s.mu.Lock()
	if s.caughtUp() {
		s.quietSince = b.buf.Now()
	}
	s.conn, s.listening, s.present = nil, false, b.opened
	c.setStreaming(false)
	unsettled := s.suspend()
	if s.expiry > 0 {
		s.saveQuiet()
	}
	s.mu.Unlock()
	s.readers.Add(-1)
	b.connected--
	for _, sub := range s.members {
		sub.group.readers.Add(-1)
	}
	groups := giveBack(unsettled)
	if c.will != nil {
		b.scheduleWill(c.will, min(c.will.delay, s.expiry))
		c.will = nil
	}
	if s.expiry == 0 {
		b.end(s)
	} else {
		b.leave(s, s.expiry)
	}
	b.mu.Unlock()
	for _, g := range groups {
		g.notify()
	}
}

// leave records that the session has no connection, and ends it after a time.
func (b *Broker) leave(s *session, left time.Duration) {
	if s.expiry == Forever {
		return
	}
	b.writeBehind(func(batch *buffer.Batch) { s.save(batch, b.buf.Now()-int64(s.expiry-left)) })
	var timer *time.Timer
	timer = b.after(left, func() {
		if s.timer == timer {
			b.system.expired.Add(1)
			b.end(s)
		}
	})
	s.timer = timer
}

// end forgets a session that has no connection. It needs Broker.mu.
func (b *Broker) end(s *session) {
	if s.timer != nil {
		s.timer.Stop()
		s.timer = nil
	}
	for _, sub := range s.subs {
		b.unlist(sub)
	}
	delete(b.sessions, s.serial)
	s.space.Load().sessions--
	delete(b.named, s.name)
	s.mu.Lock()
	if s.stored {
		// This goes first, so that no crash leaves the session without its messages.
		b.writeBehind(func(batch *buffer.Batch) { batch.DeletePrefix(sessionKey(s.serial, "")) })
	}
	s.close()
	s.window = window{}
	s.mu.Unlock()
	if w := b.wills[s.name]; w != nil {
		b.publishWill(w)
	}
}

func (s *session) notify() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wakeIfUseful()
}

func (s *session) hasUnread() bool { return s.waiting > 0 || len(s.ready) > 0 || s.snapshots > 0 }

func (s *session) wakeIfUseful() {
	if c := s.conn; c != nil && (s.unsent > 0 || s.open(c.limit) && s.hasUnread()) {
		c.wakeOnce()
	}
}

func (c *Conn) wakeOnce() {
	switch {
	case !c.armed || c.wake == nil:
	case c.s.b.isCrowded() && c.readsDisk():
		c.queueWake()
	default:
		c.armed = false
		c.wake()
	}
}
