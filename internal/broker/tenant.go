package broker

import (
	"cmp"
	"fmt"
	"strings"
	"sync/atomic"

	"sluice/internal/message"
)

// A Quota is what one tenant may hold. A zero field takes an equal share of the site's
// limit, with one more share for everyone outside a tenant, and is unset if that is.
type Quota struct {
	Sessions, Queues, Retained int
	RetainedSize               int64
}

// A space is a tenant, or everyone else, and what it holds.
type space struct {
	tenant string
	keys   string // where its limits are set

	// held is about how many bytes it has on disk, and share how many it may have
	// once the room is half full. With no tenants, share is zero.
	held, share atomic.Int64

	// Guarded by Broker.mu.
	Quota
	sessions, queues, wills int
}

// SetTenants divides the site's limits. One that holds more than it now may loses nothing.
func (b *Broker) SetTenants(tenants map[string]Quota) {
	b.mu.Lock()
	old, n := b.spaces, len(tenants)+1
	b.spaces = map[string]*space{}
	open := func(tenant, keys string, q Quota) {
		sp := cmp.Or(old[tenant], &space{tenant: tenant, keys: keys})
		sp.sessions, sp.queues, sp.Quota = 0, 0, Quota{
			Sessions:     cmp.Or(q.Sessions, divide(b.cfg.MaxSessions, n)),
			Queues:       cmp.Or(q.Queues, divide(b.cfg.MaxQueues, n)),
			Retained:     cmp.Or(q.Retained, divide(b.cfg.MaxRetained, n)),
			RetainedSize: cmp.Or(q.RetainedSize, divide(int64(b.cfg.MaxRetainedSize), n)),
		}
		sp.share.Store(b.shareOf(n))
		b.spaces[tenant] = sp
	}
	open("", "subscribers", Quota{})
	for name, q := range tenants {
		open(name, "tenants."+name, q)
	}
	for _, x := range b.mailboxes() {
		x.space.Store(b.space(x.tenant))
	}
	for _, s := range b.sessions {
		s.space.Load().sessions++
	}
	for _, g := range b.queues {
		g.space.Load().queues++
	}
	b.mu.Unlock()
	b.measureSpaces()
}

// divide returns one of n shares of a limit, which is unset only if the limit is.
func divide[N int | int64](limit N, n int) N { return max(limit/N(n), min(limit, 1)) }

// The methods below need Broker.mu.

func (b *Broker) hasTenants() bool { return len(b.spaces) > 1 }

func (b *Broker) space(tenant string) *space {
	if sp := b.spaces[tenant]; sp != nil {
		return sp
	}
	return b.spaces[""]
}

func (b *Broker) spaceOf(topic string) *space { return b.space(message.Tenant(topic)) }

func (sp *space) allowQueue() error {
	if reached(sp.queues, sp.Queues) {
		return fmt.Errorf("%w: there are %d queues; raise %s.max_queues", ErrLimit, sp.queues, sp.keys)
	}
	return nil
}

// twin returns, for a shared subscription whose first level is a wildcard, the one
// that has only its part of the tenants' topics. At a site with tenants the first leaves
// those out, as its members need no right to them, and those who have it join the twin too.
func twin(filter string) (_ string, ok bool) {
	inner, err := matching(filter)
	if err != nil || inner == filter || !strings.ContainsAny(inner[:1], "+#") {
		return "", false
	}
	rest := inner[1:]
	if inner == "#" {
		rest = "/#"
	}
	return filter[:len(filter)-len(inner)] + message.TenantsLevel + rest, true
}

func amongTenants(topic string) bool {
	first, _, _ := strings.Cut(topic, "/")
	return first == message.TenantsLevel
}
