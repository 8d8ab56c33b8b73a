package ingress

import (
	"cmp"
	"context"
	cryptotls "crypto/tls"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"sluice/internal/access"
	"sluice/internal/message"
)

// Credentials are all that a client says of itself. Login borrows them.
type Credentials struct {
	User     string
	Password string // may be a token
	Token    string
	Client   string // the name that it gives itself, which proves nothing
	Address  string
	TLS      *cryptotls.ConnectionState

	// ProvedBy names the means by which the adapter has itself verified User, in a
	// protocol whose secrets no file of auth can hold.
	ProvedBy string
	// Site says that the client is a linked site, which is in no tenant.
	Site bool

	// UserAsClient puts the user's name in place of Client, and refuses a client that has none.
	UserAsClient bool
	// AnyReplyAddress lets the client give a reply address that it may not read.
	AnyReplyAddress bool

	// Request says that the login is for one call and not for a connection. Of a
	// user's calls from one host, one a minute is audited.
	Request bool
}

// Over adds what a connection knows of its client. One that was opened with
// credentials, as a WebSocket can be, has a method Credentials; those count if c
// has no secret of its own.
func (c Credentials) Over(conn net.Conn) Credentials {
	c.Address = conn.RemoteAddr().String()
	switch conn := conn.(type) {
	case interface {
		ConnectionState() cryptotls.ConnectionState
	}:
		c.TLS = new(conn.ConnectionState())
	case interface{ Credentials() Credentials }:
		outer := conn.Credentials()
		c.TLS = outer.TLS
		if c.Password == "" && (outer.Password != "" || outer.Token != "") {
			c.User, c.Password, c.Token = outer.User, outer.Password, outer.Token
		}
	}
	return c
}

// A guard is what an input asks of its clients. It never changes.
type guard struct {
	realm  *access.Realm
	strict bool   // the listener has auth
	tenant string // that of all its clients, if any
}

// Guard makes the input ask what its listener's settings say. An input that is not
// guarded lets everyone in. On an input that is in use it reads the files anew, and ends
// the clients, and only those, whose login, rights or tenant are no longer the same.
// After an error the old guard stands. One goroutine at a time may call it.
func (d *Input) Guard(e *Endpoint) error {
	opts := access.Options{Config: e.Auth, Anonymous: e.Anonymous, Log: d.Log}
	if e.TLS != nil {
		opts.CRL = e.TLS.CRL
	}
	if old := d.guard.Load(); old != nil {
		opts.Replaces = old.realm
	}
	realm, err := access.Open(opts)
	if err != nil {
		return err
	}
	g := &guard{realm: realm}
	if e.Auth != nil {
		g.strict, g.tenant = true, e.Auth.Tenant
	}
	d.guard.Store(g)
	d.watched.restart(d)
	return nil
}

// Login lets a client in, or says in the gate's terms why not. Every adapter that
// listens calls it, on an open listener too, and closes the principal.
func (d *Input) Login(ctx context.Context, c Credentials) (*Principal, error) {
	g, p := d.guard.Load(), &Principal{input: d, client: strings.Clone(c.Client), address: c.Address, site: c.Site}
	offered := access.Credentials{User: c.User, Password: c.Password, Token: c.Token, ProvedBy: c.ProvedBy}
	if c.TLS != nil {
		offered.Chains = c.TLS.VerifiedChains
	}
	var err error
	p.identity, err = g.realm.Identify(ctx, offered)
	if err != nil {
		if p.client == c.User { // as some protocols have it; one that is not known may be a password
			p.client = p.identity.User
		}
		return nil, cmp.Or(Refusal(p.refuse(err)), ErrBusy) // a stranger is not told which part was wrong
	}
	if c.UserAsClient {
		p.client = p.identity.User
		if p.client == "" {
			return nil, p.refuse(fmt.Errorf("%w: this listener takes the user name as the client id", ErrNoCredentials))
		}
	}
	p.anyReply = c.AnyReplyAddress
	var outsider bool
	p.tenant, outsider, err = p.place(g)
	if err == nil {
		err = p.tenant.connect()
	}
	if err != nil {
		return nil, p.refuse(err)
	}
	names := access.Names{User: p.identity.User, Client: p.client, Tenant: p.Tenant()}
	p.rights = g.realm.Rights(names, outsider)
	if (g.strict || names.User != "") && (!c.Request || d.callers.first(names.User, c.Address)) {
		d.audit(&d.auditedLogins, "login", p.who())
	}
	return p, nil
}

// Rehearse answers as if a client that had logged in as this user published to a topic: with
// the topic as the site then calls it, or with why it is refused. Nothing is counted or logged.
func (d *Input) Rehearse(user, client, topic string) (string, error) {
	g, p := d.guard.Load(), &Principal{input: d, client: client, identity: access.Identity{User: user}}
	if d.subscribers == nil { // it is fed by a site or a broker, which is trusted with every topic
		return topic, nil
	}
	tenant, outsider, err := p.place(g)
	if err != nil {
		return "", err
	}
	p.tenant = tenant
	p.rights = g.realm.Rights(access.Names{User: user, Client: client, Tenant: p.Tenant()}, outsider)
	m := &message.Message{Topic: topic}
	if err := p.mayPublish(m); err != nil {
		return "", err
	}
	_, err = p.mount(m, nil)
	return m.Topic, err
}

// place returns the client's tenant, or whether it is outside those that the site has.
func (p *Principal) place(g *guard) (t *tenant, outsider bool, err error) {
	if p.site {
		return nil, false, nil
	}
	tenants := p.input.gate.tenants.Load()
	t, err = tenants.of(p.identity, g.tenant)
	return t, t == nil && tenants != nil, err
}

// stillValid reports whether the client would be given the same principal now.
func (p *Principal) stillValid() bool {
	g := p.input.guard.Load()
	t, outsider, err := p.place(g)
	return err == nil && t == p.tenant && g.realm.StillGrants(p.identity, &p.rights, outsider)
}

// auditRate keeps a flood of one kind of event from filling the disk, or from
// rotating the others away in moments.
type auditRate struct {
	limiter *rate.Limiter
	omitted atomic.Uint64
}

func (d *Input) audit(r *auditRate, event string, args []any) {
	if !r.limiter.Allow() {
		r.omitted.Add(1)
		return
	}
	if n := r.omitted.Swap(0); n > 0 {
		args = append(args, "omitted_before", n)
	}
	d.gate.opts.Audit.Info(event, append([]any{"ingress", d.Name}, args...)...)
}

// callers remembers for a minute who has made a request.
type callers struct {
	mu    sync.Mutex
	since time.Time
	seen  map[[2]string]bool
}

func (c *callers) first(user, address string) bool {
	const most = 10_000
	host, _, _ := net.SplitHostPort(address)
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.since) > time.Minute || len(c.seen) == most {
		c.since, c.seen = time.Now(), map[[2]string]bool{}
	}
	caller := [2]string{user, host}
	known := c.seen[caller]
	c.seen[caller] = true
	return !known
}

// errUnknown is why an adapter that has not asked who is calling gets nothing
// through a guarded input.
var errUnknown = fmt.Errorf("%w: this listener has auth, and the client has not logged in", ErrForbidden)
