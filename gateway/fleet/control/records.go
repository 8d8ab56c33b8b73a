package control

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"sluice/buffer"
	"sluice/gateway/status"
)

// The kinds of record. A key is a kind and the names that follow it here.
const (
	kindInvite   = "invite"   // DIGEST of the token's secret
	kindClaim    = "claim"    // DIGEST/KEY: a site's key asks to redeem that token
	kindMember   = "member"   // SITE
	kindTraits   = "traits"   // SITE
	kindSighting = "sighting" // SITE/HUB
	kindChunk    = "chunk"    // CONFIG/INDEX
	kindRollout  = "rollout"  // ID
	kindProgress = "progress" // ID

	// These are messages between running hubs, and are not stored.
	kindBeat   = "beat"   // HUB
	kindAsk    = "ask"    // HUB that asks
	kindAnswer = "answer" // HUB that answers
)

// storePrefix begins the state key of each record, whose value is the record as JSON.
const storePrefix = "fleet/record/"

func keyOf(kind string, names ...any) string {
	for _, name := range names {
		kind += "/" + fmt.Sprint(name)
	}
	return kind
}

func passing(key string) bool {
	kind, _, _ := strings.Cut(key, "/")
	return kind == kindBeat || kind == kindAsk || kind == kindAnswer
}

// A head says which of two records with one key is the later.
type head struct {
	// Version is the writer's clock in milliseconds, but above the last that it knew of.
	Version int64  `json:"version"`
	Origin  string `json:"origin"`            // the writer's run
	Expires int64  `json:"expires,omitempty"` // in milliseconds too
}

func (a head) after(b head) bool {
	return cmp.Or(cmp.Compare(a.Version, b.Version), cmp.Compare(a.Origin, b.Origin)) > 0
}

func (a head) expired() bool { return a.Expires != 0 && a.Expires < time.Now().UnixMilli() }

type record struct {
	head
	Key   string          `json:"key"`
	Value json.RawMessage `json:"value"`
}

type invite struct {
	Site    string    `json:"site"`
	Expires time.Time `json:"expires"`
	// After is the version of the site's member record, so any later join or revocation voids the token.
	After int64 `json:"after"`
}

// A member says which key may link under a site's name. Without one, any that the CA has certified may.
type member struct {
	Key     string `json:"key,omitempty"`    // none if the site is revoked
	Invite  string `json:"invite,omitempty"` // by which it joined
	Retired bool   `json:"retired,omitempty"`
	// Since is when the name was last forgotten. Earlier rollouts and reports are of another site.
	Since int64 `json:"since,omitempty"`
}

type traits struct {
	Labels    map[string]string `json:"labels,omitempty"`
	Variables map[string]string `json:"variables,omitempty"`
}

// A sighting is what one hub last heard of a site.
type sighting struct {
	Connected bool           `json:"connected"`
	At        time.Time      `json:"at"`
	Report    *status.Report `json:"report,omitempty"` // none from a site that is not managed
	Since     int64          `json:"since,omitempty"`  // the member's, when the link was made

	hub, run string
}

// records are the latest of each key. Chunks are only on disk.
type records struct {
	heads map[string]head

	invites   map[string]invite
	claims    map[string]string // the first key to claim each invitation
	members   map[string]member
	traits    map[string]traits
	sightings map[string]map[string]sighting
	rollouts  []*rollout // by rising ID
	progress  map[int64]progress
}

func newRecords() records {
	return records{
		heads: map[string]head{}, invites: map[string]invite{}, claims: map[string]string{}, members: map[string]member{},
		traits: map[string]traits{}, sightings: map[string]map[string]sighting{}, progress: map[int64]progress{},
	}
}

func (h *Hub) load() error {
	return h.opts.Buffer.Scan(storePrefix, func(_ string, value []byte) error {
		var r record
		if err := json.Unmarshal(value, &r); err != nil {
			return err
		}
		return h.index(r)
	})
}

// stored reads a record that the hub has, and has had time to commit.
func (h *Hub) stored(key string) (r record, found bool, err error) {
	value, found, err := h.opts.Buffer.Get(storePrefix + key)
	if err != nil || !found {
		return r, false, err
	}
	err = json.Unmarshal(value, &r)
	return r, true, err
}

func into[K comparable, V any](m map[K]V, key K, value json.RawMessage) error {
	var v V
	if err := json.Unmarshal(value, &v); err != nil {
		return err
	}
	m[key] = v
	return nil
}

// index puts a record in force. One of a kind that a newer hub has made is only kept.
func (h *Hub) index(r record) error {
	h.heads[r.Key] = r.head
	kind, name, _ := strings.Cut(r.Key, "/")
	name, second, _ := strings.Cut(name, "/")
	switch kind {
	case kindInvite:
		return into(h.invites, name, r.Value)
	case kindClaim:
		h.claims[name] = second
	case kindMember:
		defer h.dismiss(name)
		return into(h.members, name, r.Value)
	case kindTraits:
		return into(h.traits, name, r.Value)
	case kindSighting:
		s := sighting{hub: second, run: r.Origin}
		if h.sightings[name] == nil {
			h.sightings[name] = map[string]sighting{}
		}
		err := json.Unmarshal(r.Value, &s)
		h.sightings[name][second] = s
		return err
	case kindRollout:
		return h.indexRollout(r.Value)
	case kindProgress:
		id, _ := strconv.ParseInt(name, 10, 64)
		h.retargeted.raise()
		return into(h.progress, id, r.Value)
	}
	return nil
}

func (h *Hub) indexRollout(value json.RawMessage) error {
	r := new(rollout)
	if err := json.Unmarshal(value, r); err != nil {
		return err
	}
	h.rollouts = append(slices.DeleteFunc(h.rollouts, func(other *rollout) bool { return other.ID == r.ID }), r)
	slices.SortFunc(h.rollouts, func(a, b *rollout) int { return cmp.Compare(a.ID, b.ID) })
	h.retargeted.raise()
	return nil
}

// keep indexes a record and submits it to the buffer, whose own failure stops the gateway.
func (h *Hub) keep(r record) {
	if err := h.index(r); err != nil {
		h.opts.Log.Warn("a record of the fleet cannot be read; run one version of Sluice at every hub", "key", r.Key, "cause", err)
		return
	}
	value, _ := json.Marshal(r) // cannot fail: Value has been read or written as JSON
	var batch buffer.Batch
	batch.Put(storePrefix+r.Key, value)
	_, _ = h.opts.Buffer.Submit(h.life, &batch)
}

// next returns a record that comes after all that the hub knows under a key. A zero life is for ever.
func (h *Hub) next(key string, value any, life time.Duration) record {
	now := time.Now()
	r := record{head: head{Version: max(now.UnixMilli(), h.heads[key].Version+1), Origin: h.run}, Key: key}
	if life > 0 {
		r.Expires = now.Add(life).UnixMilli()
	}
	r.Value, _ = json.Marshal(value) // cannot fail: records hold only plain data
	return r
}

// put writes a record of this hub's own.
func (h *Hub) put(r record) {
	h.keep(r)
	h.markUnshared(r.Key)
}

// sweep drops the records that have expired.
func (h *Hub) sweep() {
	h.mu.Lock()
	defer h.mu.Unlock()
	var batch buffer.Batch
	for key, at := range h.heads {
		if !at.expired() || passing(key) {
			continue
		}
		delete(h.heads, key)
		if kind, name, _ := strings.Cut(key, "/"); kind == kindInvite {
			delete(h.invites, name)
			delete(h.claims, name)
		}
		batch.Delete(storePrefix + key)
		h.markUnshared(key)
	}
	if batch.Size() > 0 {
		_, _ = h.opts.Buffer.Submit(h.life, &batch)
	}
}
