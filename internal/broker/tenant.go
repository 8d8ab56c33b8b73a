package broker

import (
	"cmp"
	"fmt"
	"strings"

	"sluice/internal/message"
)

// A Quota is what one tenant may hold. A zero field takes an equal share of the
// site's limit, with one more share for everyone outside a tenant.
type Quota struct {
	Sessions, Queues, Retained int
	RetainedSize               int64
}

// A space is a tenant, or everyone else, and what it holds. Broker.mu guards it.
type space struct {
	Quota
	keys string // where its limits are set

	sessions, wills, retained int
	retainedBytes             int64
	queues                    map[*group]bool
}

// openStore is the part of the store that goes to whoever comes first. The rest is
// divided among the spaces.
const openStore = 1.0 / 2

// SetTenants divides the site's limits. One that holds more than it now may loses nothing.
func (b *Broker) SetTenants(tenants map[string]Quota) {
	b.mu.Lock()
	defer b.mu.Unlock()
	n := len(tenants) + 1
	open := func(q Quota, keys string) *space {
		return &space{keys: keys, queues: map[*group]bool{}, Quota: Quota{
			cmp.Or(q.Sessions, b.cfg.MaxSessions/n, 1), cmp.Or(q.Queues, b.cfg.MaxQueues/n, 1),
			cmp.Or(q.Retained, b.cfg.MaxRetained/n, 1), cmp.Or(q.RetainedSize, int64(b.cfg.MaxRetainedSize)/int64(n)),
		}}
	}
	b.spaces = map[string]*space{"": open(Quota{}, "subscribers")}
	for name, q := range tenants {
		b.spaces[name] = open(q, "tenants."+name)
	}
	for _, s := range b.sessions {
		b.space(s.tenant).sessions++
	}
	for topic, g := range b.queues {
		b.spaceOf(topic).queues[g] = true
	}
	b.retained.byTopic.Scan(func(_ string, v *retainedValue) bool {
		b.countRetained(v, 1)
		return true
	})
}

// The methods below need Broker.mu.

func (b *Broker) hasTenants() bool { return len(b.spaces) > 1 }

func (b *Broker) space(tenant string) *space {
	if sp := b.spaces[tenant]; sp != nil {
		return sp
	}
	return b.spaces[""]
}

func (b *Broker) spaceOf(topic string) *space { return b.space(message.Tenant(topic)) }

func (b *Broker) countRetained(v *retainedValue, n int) {
	sp := b.spaceOf(v.topic)
	sp.retained += n
	sp.retainedBytes += int64(n) * v.size
}

func (sp *space) allowQueue() error {
	if len(sp.queues) >= sp.Queues {
		return fmt.Errorf("%w: there are %d queues; raise %s.max_queues", ErrLimit, len(sp.queues), sp.keys)
	}
	return nil
}

// roomFor reports whether the store takes more of a space's queued or retained
// messages. Those are never shed, so they must leave room for the other spaces'.
func (b *Broker) roomFor(sp *space) bool {
	if !b.hasTenants() || b.buf.Fill() < openStore {
		return b.buf.Room()
	}
	held := b.buf.StateFill(sp.retained, sp.retainedBytes)
	for g := range sp.queues {
		held += b.buf.QueueFill(g.queue)
	}
	return held < (1-openStore)/float64(len(b.spaces)) && b.buf.Room()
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
