// Package status is what a gateway says of itself: a snapshot of its parts, the trends
// that samples of it show, and the findings that need an operator. The command line, the
// API, the metrics and the console all read this one account.
package status

import (
	"time"

	"sluice/buffer"
	"sluice/egress"
	"sluice/ingress"
	"sluice/internal/broker"
	"sluice/internal/link"
	"sluice/internal/message"
	"sluice/routing"
	"sluice/routing/stage"
	"sluice/tls"
)

// Status is the body of GET /api/v1/status. Its JSON names are an interface that
// scripts rely on: add to them, and change none. Totals count from this start, and
// rates are messages a second over the last ten seconds.
type Status struct {
	Site    string    `json:"site"`
	Version string    `json:"version"`
	Started time.Time `json:"started"`
	Admin   string    `json:"admin"` // the address that was bound

	Ready    bool   `json:"ready"`
	NotReady string `json:"not_ready,omitempty"` // why not
	Draining bool   `json:"draining,omitempty"`

	Reload         *Reload `json:"reload,omitempty"` // the last
	Reloads        uint64  `json:"reloads"`          // the failed ones included
	ReloadFailures uint64  `json:"reload_failures"`

	Verdict   Verdict   `json:"verdict"`
	Attention []Finding `json:"attention,omitempty"` // as Assess gives it
	Losses    []Loss    `json:"losses,omitempty"`    // until they are cleared
	Activity  Activity  `json:"-"`

	Buffer      Buffer             `json:"buffer"`
	Ingress     map[string]Ingress `json:"ingress"`
	Routes      map[string]Route   `json:"routes"`
	Egress      map[string]Egress  `json:"egress"`
	Subscribers broker.Stats       `json:"subscribers"`

	SubscribersRate float64 `json:"subscribers_rate"` // of deliveries to them

	Fleet   *Fleet   `json:"fleet,omitempty"`   // at a hub that lets sites join
	Managed *Managed `json:"managed,omitempty"` // at a site that a hub manages

	Stranded []Stranded `json:"stranded,omitempty"`

	Tenants      map[string]ingress.TenantStats `json:"tenants,omitempty"`
	Certificates []tls.Expiry                   `json:"certificates,omitempty"` // the first to expire comes first
}

// Buffer is the state of the disk.
type Buffer struct {
	Bytes      int64            `json:"bytes"`
	MaxBytes   int64            `json:"max_bytes"`
	StoreBytes int64            `json:"store_bytes"` // of sessions, queues and dead letters
	StoreLimit int64            `json:"store_max_bytes"`
	Lanes      map[string]Lane  `json:"lanes"`
	Commits    uint64           `json:"commits"`
	Syncs      buffer.SyncTimes `json:"-"`    // for the metrics
	Full       bool             `json:"full"` // some lane is pushing back
	DiskFull   bool             `json:"disk_full"`
	Failure    string           `json:"failure,omitempty"` // the write or sync that stopped the buffer
	Damaged    uint64           `json:"damaged"`           // records lost to damage
	Damage     []string         `json:"damage,omitempty"`
	Stretches  []buffer.Damage  `json:"-"` // that Damage tells of

	Reopened *Reopening `json:"reopened,omitempty"`

	// RoomBytes is what the lanes can still take, within max_size and the disk's free space.
	RoomBytes int64 `json:"room_bytes"`
	// FullSeconds is absent unless a backlog is using that room up.
	FullSeconds float64 `json:"full_seconds,omitempty"`

	Key string `json:"key,omitempty"` // the id of the key that encrypts new messages
	// KeyBytes is how much of the buffer and the embedded logs is under each key, by id.
	KeyBytes map[string]int64 `json:"key_bytes,omitempty"`
}

// A Reopening is the last time that the buffer was opened again after a failed write or sync.
type Reopening struct {
	Time  time.Time `json:"time"`
	Cause string    `json:"cause"`
}

// Lane is the state of one of the buffer's lanes.
type Lane struct {
	Bytes    int64  `json:"bytes"`
	Full     bool   `json:"full"`
	Appended uint64 `json:"appended"`
	Dropped  uint64 `json:"dropped"`
}

// Ingress is the state of one listener or source.
type Ingress struct {
	Type   string `json:"type"`
	Listen string `json:"listen,omitempty"` // the address that was bound
	Cause  string `json:"cause,omitempty"`  // why the broker that it reads from gives nothing
	ingress.Stats
	Routed  uint64  `json:"-"`
	Rate    float64 `json:"rate"`
	Details any     `json:"details,omitempty"` // what is particular to its type

	Sites map[string]link.Site `json:"sites,omitempty"` // of a hub
}

// Route is what one route joins, what it has taken and left out, and what its rules
// have in hand.
type Route struct {
	Index int          `json:"index"`          // its place in the config
	From  []string     `json:"from,omitempty"` // absent for every ingress
	Match string       `json:"match"`
	When  string       `json:"when,omitempty"`
	Lane  message.Lane `json:"lane"`
	To    []string     `json:"to"`

	// EarlierVersions counts those that are stored for messages that wait.
	EarlierVersions int    `json:"earlier_versions,omitempty"`
	Removed         bool   `json:"removed,omitempty"`  // from the config, while its rules still have messages
	Unusable        string `json:"unusable,omitempty"` // why one of those versions cannot be applied
	Lineage         string `json:"-"`

	routing.Stats
	Rate float64 `json:"rate"` // of those matched
	stage.Status
}

// Egress is the state of one destination.
type Egress struct {
	Type string `json:"type"`
	egress.Status
	Rate float64 `json:"rate"`
	// Behind means that the backlog is more than what is on its way.
	Behind bool `json:"behind"`
	// Refusing means that it goes on making dead letters, and has stopped delivering.
	Refusing bool `json:"refusing,omitempty"`
	// Burying means that it has been making dead letters, whether or not it also delivers.
	Burying bool `json:"-"`
	// Expiring means that messages have expired lately, and that it has delivered none with them or since.
	Expiring bool `json:"-"`
	// Resuming means that a pause or an outage has only just ended, so its pace is not yet known.
	Resuming bool `json:"-"`
	// ExpireSeconds is the shortest time after which a route gives its messages up, if any does.
	ExpireSeconds float64 `json:"expire_seconds,omitempty"`
	// Commands is for a hub's link, whose Delivered counts what it has put in its sites' queues.
	Commands *link.Commands `json:"commands,omitempty"`
	// Linger is how long it may rightly keep a batch back.
	Linger time.Duration `json:"-"`
	// DrainSeconds is absent unless the backlog is shrinking.
	DrainSeconds float64 `json:"drain_seconds,omitempty"`
	Details      any     `json:"details,omitempty"` // what is particular to its type
}

// Waiting returns the backlog, with the commands that wait for sites.
func (e Egress) Waiting() uint64 {
	if e.Commands != nil {
		return e.Backlog + uint64(e.Commands.Waiting)
	}
	return e.Backlog
}

// losing reports whether all that leaves its backlog goes undelivered.
func (e Egress) losing() bool { return e.Refusing || e.Expiring }

// sent counts the messages that have left this site.
func (e Egress) sent() uint64 {
	if e.Commands != nil {
		return e.Commands.Sent
	}
	return e.Delivered
}

// Reload is the outcome of reading the config again.
type Reload struct {
	Time     time.Time `json:"time"`
	OK       bool      `json:"ok"`
	Cause    string    `json:"cause,omitempty"` // why nothing changed, a fault a line
	Changes  []string  `json:"changes,omitempty"`
	Warnings []string  `json:"warnings,omitempty"`
}

// Drain is one line of the answer to a drain. The last has Done or Failure.
type Drain struct {
	Left     uint64   `json:"left"`               // messages, once for each who is owed them
	Blockers []string `json:"blockers,omitempty"` // what does not flow out by itself, and what to do
	Done     bool     `json:"done,omitempty"`
	Failure  string   `json:"failure,omitempty"`
}

// A Connection is a client, and the ingress that it came by.
type Connection struct {
	Ingress string `json:"ingress"`
	Type    string `json:"type"`
	ingress.Client
}
