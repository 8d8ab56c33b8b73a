package ingress

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"sluice/tls"
)

// A Client is a connection, stream or link that has logged in and is open.
type Client struct {
	ID      uint64    `json:"id"` // rises with each login
	User    string    `json:"user,omitempty"`
	Method  string    `json:"method,omitempty"`
	Tenant  string    `json:"tenant,omitempty"`
	Name    string    `json:"name,omitempty"` // as it calls itself
	Address string    `json:"address"`
	Since   time.Time `json:"since"`
}

// Ids count up from the time of the start, so that one from before a restart names
// nobody after it. In microseconds, they are still exact in JavaScript.
var (
	firstClientID = uint64(max(0, time.Now().UnixMicro()))
	logins        atomic.Uint64
)

// Clients lists those that have come through the input, oldest first.
func (d *Input) Clients() []Client {
	var all []Client
	for _, w := range d.watched.all() {
		p := w.principal
		all = append(all, Client{p.id.Load(), p.identity.User, p.identity.Method, p.Tenant(), p.client, p.address, w.since})
	}
	slices.SortFunc(all, func(x, y Client) int { return cmp.Compare(x.ID, y.ID) })
	return all
}

// Disconnect ends a client in its protocol's own terms, and reports whether the
// input had it. Nothing keeps it from logging in again.
func (d *Input) Disconnect(id uint64) bool { return d.watched.end(id, ErrDisconnected) }

// A watchlist is an input's open logins. It ends those that stop being good, and
// while it has any that a file vouches for, it looks at the files every second.
type watchlist struct {
	mu      sync.Mutex
	open    map[uint64]*watch
	timer   *time.Timer // nil while it is not looking
	seen    uint64      // the files' changes at the last look
	applied uint64      // those that every pass has been held to
}

type watch struct {
	principal *Principal
	end       func(error)
	since     time.Time
	expiry    *time.Timer // nil if the login has no end
}

func (l *watchlist) add(p *Principal, end func(error)) {
	w, id := &watch{principal: p, end: end, since: time.Now()}, firstClientID+logins.Add(1)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.open == nil {
		l.open = map[uint64]*watch{}
	}
	l.open[id] = w
	p.id.Store(id)
	p.noteOpened(id, w.since)
	if expires := p.identity.Expires; !expires.IsZero() {
		w.expiry = time.AfterFunc(expires.Sub(tls.Now()), func() { l.end(id, ErrExpired) })
	}
	if !p.stillValid() { // something changed while it logged in
		go l.end(id, ErrRevoked)
	}
	l.keepLooking(p.input)
}

func (l *watchlist) all() []*watch {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Values(l.open))
}

func (l *watchlist) remove(id uint64) *watch {
	l.mu.Lock()
	defer l.mu.Unlock()
	w := l.open[id]
	if w != nil && w.expiry != nil {
		w.expiry.Stop()
	}
	delete(l.open, id)
	return w
}

func (l *watchlist) end(id uint64, cause error) bool {
	w := l.remove(id)
	if w != nil {
		w.principal.Ended(cause)
		w.end(w.principal.refuse(cause))
	}
	return w != nil
}

// review ends the logins that no longer hold.
func (l *watchlist) review() {
	for _, w := range l.all() {
		if !w.principal.stillValid() {
			l.end(w.principal.id.Load(), ErrRevoked)
		}
	}
}

// restart is for an input that has a new guard, whose changes count from zero.
func (l *watchlist) restart(d *Input) {
	l.mu.Lock()
	l.seen, l.applied = 0, 0
	l.keepLooking(d)
	l.mu.Unlock()
	l.review()
}

// keepLooking needs mu.
func (l *watchlist) keepLooking(d *Input) {
	if l.timer == nil && len(l.open) > 0 && d.guard.Load().realm.MayChange() {
		l.timer = time.AfterFunc(time.Second, func() { l.look(d) })
	}
}

func (l *watchlist) look(d *Input) {
	g := d.guard.Load()
	changes := g.realm.Refresh()
	l.mu.Lock()
	// A change must stand for a second, or a file seen half written would end everyone.
	due := changes == l.seen && changes != l.applied
	if d.guard.Load() == g {
		l.seen = changes
		if due {
			l.applied = changes
		}
	}
	l.timer = nil
	l.keepLooking(d)
	l.mu.Unlock()
	if due {
		l.review()
	}
}
