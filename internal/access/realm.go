// Package access says who a client is and what it may do: password files, bearer
// tokens, JWTs, certificates and ACL files. It knows no protocol.
//
// Nothing that it returns or logs holds a secret. The processor time that it spends
// on strangers is bounded, and a secret that was right once is checked cheaply after
// that. Deciding on a topic allocates nothing. Its files may change while it runs:
// it asks its caller to Refresh, and to end the clients for whom Holds is false.
package access

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"sluice/internal/config"
	"sluice/tls"
)

// The kinds of refusal, in words that a stranger may be told. The error that
// wraps one is for the operator.
var (
	ErrNoCredentials = errors.New("this listener needs a login")
	ErrCredentials   = errors.New("the user name, password or token is not accepted")
	ErrBusy          = errors.New("the gateway cannot check logins just now")
)

// Config is the `auth` key of a listener.
type Config struct {
	// Passwords is a file in Mosquitto's format.
	Passwords config.Path `yaml:"passwords"`
	// Tokens is a file of bearer tokens, each with its user.
	Tokens config.Path `yaml:"tokens"`
	// JWT accepts signed tokens.
	JWT *JWT `yaml:"jwt"`
	// Certificates makes the common name of a client's certificate its user, and
	// asks for nothing more. It is implied when there is no other way to log in.
	Certificates bool `yaml:"certificates"`
	// ACL is a file in Mosquitto's format. With none, whoever gets in may use any topic.
	ACL config.Path `yaml:"acl"`
	// Tenant is the tenant of every client of the listener. By default it is
	// that of the client's token or user, if any.
	Tenant string `yaml:"tenant"`
}

// AsksForSecret reports whether a password or a token is a way to log in.
func (c *Config) AsksForSecret() bool {
	return c != nil && (c.Passwords != "" || c.Tokens != "" || c.JWT != nil)
}

// Check records what is wrong with the settings. It reads the files.
func (c *Config) Check(f config.Faults) {
	if c == nil {
		return
	}
	r := c.realm()
	for _, file := range r.files {
		if _, err := file.refresh(); err != nil {
			f.At(file.key...).Addf("%v", err)
		}
	}
	if c.JWT != nil {
		c.JWT.check(f.At("jwt"))
	}
}

// A Realm is one listener's users and rules. It is safe for concurrent use.
type Realm struct {
	certificates bool
	anonymous    bool
	log          *slog.Logger

	passwords atomic.Pointer[passwords] // each is nil if not configured
	tokens    atomic.Pointer[tokens]
	acl       atomic.Pointer[acl]
	revoked   atomic.Pointer[tls.Revocations]
	jwt       *verifier

	files     []*file
	refreshed atomic.Pointer[time.Time]
	changes   atomic.Uint64
}

func (c *Config) realm() *Realm {
	r := &Realm{certificates: c.Certificates || !c.AsksForSecret()}
	watch(r, c.Passwords, &r.passwords, parsePasswords, "passwords")
	watch(r, c.Tokens, &r.tokens, parseTokens, "tokens")
	watch(r, c.ACL, &r.acl, parseACL, "acl")
	if c.JWT != nil {
		r.jwt = newVerifier(r, c.JWT)
	}
	return r
}

// Options are what a Realm is made from.
type Options struct {
	Config    *Config     // nil lets everyone in
	Anonymous bool        // a client may give no credentials
	CRL       config.Path // the certificates that are no longer good, if any
	Replaces  *Realm      // if any, whose fetched keys are kept: their issuer may be out of reach
	Log       *slog.Logger

	// GroupsClaim is the claim of a JWT that gives Identity.Groups. With none, they are not read.
	GroupsClaim string
}

// Open reads the files.
func Open(o Options) (*Realm, error) {
	r := cmp.Or(o.Config, new(Config)).realm()
	r.anonymous, r.log = o.Anonymous || o.Config == nil, o.Log
	watch(r, o.CRL, &r.revoked, func(text string) (*tls.Revocations, error) { return tls.ParseRevocations([]byte(text)) })
	if o.CRL != "" {
		r.files[len(r.files)-1].binary = true
	}
	if r.jwt != nil {
		r.jwt.groupsClaim = o.GroupsClaim
	}
	if o.Replaces != nil {
		r.jwt.inherit(o.Replaces.jwt)
	}
	for _, file := range r.files {
		if _, err := file.refresh(); err != nil {
			return nil, err
		}
	}
	r.refreshed.Store(new(time.Now()))
	return r, nil
}

// Refresh reads the files that have changed, and returns how many changes there have
// been. A file that cannot be read is logged, and stays in force as it was.
func (r *Realm) Refresh() (changes uint64) {
	r.refreshed.Store(new(time.Now()))
	for _, file := range r.files {
		if changed, err := file.refresh(); err != nil {
			r.log.Error("a changed file is not used; its last good content stays in force", "cause", err)
		} else if changed {
			r.changes.Add(1)
			r.log.Info("read a changed file", "file", string(file.path))
		}
	}
	return r.changes.Load()
}

// MayChange reports whether Refresh could ever find a change.
func (r *Realm) MayChange() bool { return len(r.files) > 0 || r.jwt != nil && r.jwt.remote != nil }

// Credentials are what a client offers.
type Credentials struct {
	User     string
	Password string // or a token, in a protocol that has no place for one
	Token    string
	Chains   [][]*x509.Certificate // of its certificate, verified
	ProvedBy string                // the means by which the caller has verified User, if it has
}

// An Identity is who a client has proved to be. The zero value is anonymous.
type Identity struct {
	User    string
	Tenant  string    // as a JWT claims it
	Groups  []string  // as a JWT claims them
	Method  string    // password, token, jwt, certificate or a ProvedBy
	Expires time.Time // zero is never

	proof  string // the line of the file, or the key, that vouched for it
	chains [][]*x509.Certificate
}

// Identify checks credentials. With an error, the identity has a User only if
// that is a known name: an unknown one may be a password in the wrong field.
func (r *Realm) Identify(ctx context.Context, c Credentials) (Identity, error) {
	if len(r.files) > 0 && time.Since(*r.refreshed.Load()) > time.Second {
		r.Refresh()
	}
	// A connection that makes many calls may have outlived its certificate.
	if err := r.revoked.Load().Check(c.Chains); err != nil {
		return Identity{}, fmt.Errorf("%w: the certificate %w", ErrCredentials, err)
	}
	before := r.changes.Load()
	id, err := r.identify(ctx, c)
	if errors.Is(err, ErrCredentials) && r.Refresh() != before { // the user was added a moment ago
		id, err = r.identify(ctx, c)
	}
	id.chains = c.Chains
	return id, err
}

func (r *Realm) identify(ctx context.Context, c Credentials) (Identity, error) {
	passwords, tokens, secret := r.passwords.Load(), r.tokens.Load(), cmp.Or(c.Token, c.Password)
	switch asks := passwords != nil || tokens != nil || r.jwt != nil; {
	case c.ProvedBy != "":
		return Identity{User: c.User, Method: c.ProvedBy}, nil
	case r.certificates && len(c.Chains) > 0:
		name := c.Chains[0][0].Subject.CommonName
		if err := CheckUser(name); err == nil {
			return Identity{User: name, Method: "certificate"}, nil
		} else if !r.anonymous {
			return Identity{}, fmt.Errorf("%w: the certificate's common name cannot be a user: %w", ErrCredentials, err)
		}
		return Identity{}, nil
	case !asks || secret == "" && c.User == "":
		if !r.anonymous {
			return Identity{}, ErrNoCredentials
		}
		return Identity{}, nil
	}
	if id, ok := tokens.find(secret); ok {
		return id, nil
	}
	if r.jwt != nil && strings.HasPrefix(secret, "ey") && strings.Count(secret, ".") == 2 && !passwords.has(c.User) {
		return r.jwt.verify(ctx, secret)
	}
	if passwords != nil && c.Token == "" {
		return passwords.verify(ctx, c.User, c.Password)
	}
	return Identity{}, fmt.Errorf("%w: no such token", ErrCredentials)
}

// StillGrants reports whether this realm gives a client the identity and the rights that
// it logged in with, here or in a realm that this one replaces.
func (r *Realm) StillGrants(id Identity, rights *Rights, outsider bool) bool {
	now := r.Rights(rights.names, outsider)
	return r.vouches(id) && r.revoked.Load().Check(id.chains) == nil && now.same(rights)
}

func (r *Realm) vouches(id Identity) bool {
	switch passwords, tokens := r.passwords.Load(), r.tokens.Load(); id.Method {
	case "":
		return r.anonymous
	case "password":
		return passwords.has(id.User) && passwords.users[id.User].text == id.proof
	case "token":
		return tokens != nil && tokens.users[id.proof] == id.User
	case "jwt":
		return r.jwt.trusts(id.proof)
	case "certificate":
		return r.certificates
	}
	return true // the caller proved it
}

// CheckUser says why a user cannot have this name.
func CheckUser(name string) error {
	if name == "" || len(name) > 1024 || strings.ContainsFunc(name, func(r rune) bool { return r < ' ' }) {
		return errors.New("a user's name has 1 to 1024 bytes, and no control character")
	}
	return nil
}
