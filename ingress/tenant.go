package ingress

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"sluice/buffer"
	"sluice/internal/access"
	"sluice/internal/config"
	"sluice/internal/message"
)

// TenantConfig is one entry under `tenants`. A quota is for all of the tenant's
// clients together, on every listener.
type TenantConfig struct {
	// Users belong to the tenant. A name that ends in * stands for all that begin so.
	Users []string `yaml:"users"`
	// MaxConnections refuses a login past it. The default is no limit.
	MaxConnections int `yaml:"max_connections"`
	// MessageRate and ByteRate are for each second, with a second's worth to spare.
	// Past them the tenant is pushed back. The default is no limit.
	MessageRate float64     `yaml:"message_rate"`
	ByteRate    config.Size `yaml:"byte_rate"`
	// MaxBuffer is how much of the lanes its undelivered messages may take before it is
	// pushed back. The default is an equal share, with one more for everyone else.
	MaxBuffer config.Size `yaml:"max_buffer"`
	// These are as under `subscribers`. The default of each is an equal share of that
	// limit, with one more for everyone else.
	MaxSessions     int         `yaml:"max_sessions"`
	MaxQueues       int         `yaml:"max_queues"`
	MaxRetained     int         `yaml:"max_retained"`
	MaxRetainedSize config.Size `yaml:"max_retained_size"`
}

// TenantsConfig is the `tenants` key.
type TenantsConfig map[string]TenantConfig

// Check records what is wrong with the settings.
func (c TenantsConfig) Check(f config.Faults) {
	owners := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(c)) {
		t := c[name]
		for key, limit := range map[string]int{
			"max_connections": t.MaxConnections, "max_sessions": t.MaxSessions, "max_queues": t.MaxQueues, "max_retained": t.MaxRetained,
		} {
			if limit < 0 {
				f.At(name, key).Addf("must not be negative")
			}
		}
		if t.MessageRate != 0 && !(t.MessageRate >= 0.001) {
			f.At(name, "message_rate").Addf("must be 0.001 or more")
		}
		for i, user := range t.Users {
			if other, taken := owners[user]; taken && other != name {
				f.At(name, "users", i).Addf("is also a user of %s; a user has one tenant", other)
			} else if strings.Contains(strings.TrimSuffix(user, "*"), "*") {
				f.At(name, "users", i).Addf("a * can only end a name")
			}
			owners[user] = name
		}
	}
}

// Tenants are a site's tenants at work. Nil is none.
type Tenants struct {
	byName map[string]*tenant
	byUser map[string]*tenant // also by a prefix and its *
}

type tenant struct {
	name  string
	cfg   atomic.Pointer[TenantConfig]
	share *buffer.Share

	connections      atomic.Int64
	accepted, pushed atomic.Uint64
	pushedLog        rate.Sometimes

	mu     sync.Mutex
	paidAt time.Time // when all that it has sent will have been within its rates
}

// spare is how far ahead of its rates a tenant may be.
const spare = time.Second

// OpenTenants loads what each tenant holds of the buffer.
func OpenTenants(cfg TenantsConfig, b *buffer.Buffer) (*Tenants, error) {
	return new(Tenants).Reopen(cfg, b)
}

// Reopen returns the tenants of another config. One that stays keeps its clients and its
// counts, and has its new quotas at once.
func (all *Tenants) Reopen(cfg TenantsConfig, b *buffer.Buffer) (*Tenants, error) {
	if len(cfg) == 0 {
		return nil, nil
	}
	next := &Tenants{byName: map[string]*tenant{}, byUser: map[string]*tenant{}}
	for name, c := range cfg {
		c.MaxBuffer = cmp.Or(c.MaxBuffer, config.Size(b.LaneSpace()/int64(len(cfg)+1)))
		share, err := b.Share(name, int64(c.MaxBuffer))
		if err != nil {
			return nil, fmt.Errorf("tenant %q: %w", name, err)
		}
		t := cmp.Or(all.named(name), &tenant{name: name, share: share, pushedLog: rate.Sometimes{Interval: time.Minute}})
		t.cfg.Store(&c)
		next.byName[name] = t
		for _, user := range c.Users {
			next.byUser[user] = t
		}
	}
	return next, nil
}

func (all *Tenants) named(name string) *tenant {
	if all == nil {
		return nil
	}
	return all.byName[name]
}

// of returns a client's tenant, if it has one. Its token, its user and its listener
// may each name one, and must agree.
func (all *Tenants) of(id access.Identity, listener string) (*tenant, error) {
	if all == nil {
		all = new(Tenants)
	}
	t := all.byUser[id.User]
	for n := len(id.User); t == nil && n >= 0 && id.User != "" && len(all.byUser) > 0; n-- {
		t = all.byUser[id.User[:n]+"*"]
	}
	for _, name := range [...]string{listener, id.Tenant} {
		switch named := all.byName[name]; {
		case name == "":
		case named == nil:
			return nil, fmt.Errorf("%w: there is no tenant %.64q", ErrForbidden, name)
		case t != nil && t != named:
			return nil, fmt.Errorf("%w: the user, the token and the listener do not have the same tenant", ErrForbidden)
		default:
			t = named
		}
	}
	return t, nil
}

func (t *tenant) connect() error {
	if t == nil {
		return nil
	}
	if n, limit := t.connections.Add(1), int64(t.cfg.Load().MaxConnections); limit > 0 && n > limit {
		t.connections.Add(-1)
		return fmt.Errorf("%w of %d connections", ErrQuota, limit)
	}
	return nil
}

// weigh returns what a byte rate counts of a message.
func weigh(m *message.Message) uint64 {
	size := len(m.Payload) + len(m.Key)
	for name, value := range m.AllHeaders() {
		size += len(name) + len(value)
	}
	return uint64(size)
}

// cost is how long it takes to earn this much.
func (t *tenant) cost(messages, bytes uint64) time.Duration {
	var seconds float64
	cfg := t.cfg.Load()
	if cfg.MessageRate > 0 {
		seconds = float64(messages) / cfg.MessageRate
	}
	if cfg.ByteRate > 0 {
		seconds = max(seconds, float64(bytes)/float64(cfg.ByteRate))
	}
	return time.Duration(seconds * float64(time.Second))
}

// pay waits for the tenant's turn, or fails if that has not come and it is not
// patient. The cost delays whoever is next, so a message of any size gets through.
func (t *tenant) pay(ctx context.Context, cost time.Duration, patient bool) error {
	t.mu.Lock()
	now := time.Now()
	ahead := max(0, t.paidAt.Sub(now))
	if ahead >= spare && !patient {
		t.mu.Unlock()
		return errOverRate
	}
	t.paidAt = now.Add(ahead + cost)
	t.mu.Unlock()
	if ahead <= spare {
		return nil
	}
	select {
	case <-time.After(ahead - spare):
		return nil
	case <-ctx.Done():
		t.mu.Lock()
		defer t.mu.Unlock()
		t.paidAt = t.paidAt.Add(-cost)
		return ctx.Err()
	}
}

// An overQuota is a tenant's push back.
type overQuota string

const (
	errOverRate   overQuota = "message_rate or byte_rate"
	errOverBuffer overQuota = "max_buffer"
)

func (e overQuota) Error() string    { return fmt.Sprintf("%v of %s", ErrQuota, string(e)) }
func (overQuota) Is(kind error) bool { return kind == ErrQuota || kind == ErrFull }

func (t *tenant) pushBack(d *Input, cause error) error {
	t.pushed.Add(1)
	t.pushedLog.Do(func() {
		d.Log.Warn("a tenant is pushed back; more of this is only counted", "tenant", t.name, "cause", cause)
		d.gate.opts.Audit.Info("pushed back", "ingress", d.Name, "tenant", t.name, "cause", cause.Error())
	})
	return cause
}

// TenantStats is a snapshot of one tenant.
type TenantStats struct {
	Connections int64  `json:"connections"`
	Accepted    uint64 `json:"accepted"`    // messages
	PushedBack  uint64 `json:"pushed_back"` // times that a client was over a rate or the buffer quota
	Buffer      int64  `json:"buffer_bytes"`
	MaxBuffer   int64  `json:"buffer_max_bytes"`
}

// Stats returns a snapshot of each tenant.
func (all *Tenants) Stats() map[string]TenantStats {
	if all == nil {
		return nil
	}
	stats := map[string]TenantStats{}
	for name, t := range all.byName {
		stats[name] = TenantStats{t.connections.Load(), t.accepted.Load(), t.pushed.Load(), t.share.Used(), int64(t.cfg.Load().MaxBuffer)}
	}
	return stats
}
