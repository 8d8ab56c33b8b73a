// Package ingress is the one way in. Every protocol's adapter hands its messages
// to a Publisher, which checks them, matches routes, offers them to subscribers
// and stages them for the buffer, all in one batch.
//
// It is also where access is enforced. It asks of an adapter that it has each device
// Login, and publishes and subscribes only with the Principal that this gives; and that
// it acknowledges a message only after the Receipt of its Submit has said so.
package ingress

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"sluice/buffer"
	"sluice/internal/message"
	"sluice/internal/story"
	"sluice/routing"
)

// ErrFull is TrySubmit's error when the buffer is pushing back.
var ErrFull = buffer.ErrFull

// ErrLoop is Relay's error for a message that has been at this site before. It
// has been counted, and the sender should treat it as taken.
var ErrLoop = errors.New("the message has already been at this site")

// Subscribers are the local takers of messages.
type Subscribers interface {
	// Offer stages what subscribers are owed of m, which it borrows. It must have
	// no effect unless the batch is submitted. An error refuses m, and stages nothing.
	Offer(batch *buffer.Batch, m *message.Message) (taken bool, err error)
	// Listening reports whether a subscription could match a topic with this first
	// level, or with "" any topic.
	Listening(level string) bool
}

// Options are the parts that a Gate joins.
type Options struct {
	Site        string
	Buffer      *buffer.Buffer
	Routes      *routing.Table // until Reroute
	Subscribers Subscribers    // none if nil
	Tenants     *Tenants       // until SetTenants; none if nil
	Memory      *Memory        // the default budget if nil
	Stories     *story.Book    // none are kept if nil
	Log, Audit  *slog.Logger   // silent if nil

	// Listen stands in for the machine's TCP, if it is set.
	Listen func(address string) (net.Listener, error)
}

// A Gate is shared by all of a site's ingresses.
type Gate struct {
	opts    Options
	routes  routes
	shutter shutter
	tenants atomic.Pointer[Tenants]
	taps    taps

	lostBirths lostBirths

	shedUntil atomic.Int64 // by the steady clock: see shedMemory
}

// NewGate returns the gate of a site.
func NewGate(opts Options) *Gate {
	silent := slog.New(slog.DiscardHandler)
	opts.Log, opts.Audit, opts.Memory = cmp.Or(opts.Log, silent), cmp.Or(opts.Audit, silent), cmp.Or(opts.Memory, NewMemory(Limits{}))
	g := &Gate{opts: opts}
	if err := g.lostBirths.load(opts.Buffer); err != nil {
		opts.Log.Error("cannot read which Sparkplug births were shed; have the nodes be born again", "cause", err)
	}
	g.Reroute(opts.Routes)
	g.SetTenants(opts.Tenants)
	return g
}

// SetTenants places those who log in from now on. An input's Guard reviews those who have.
func (g *Gate) SetTenants(all *Tenants) { g.tenants.Store(all) }

// An Input is one ingress's way through the gate. It is safe for concurrent use.
type Input struct {
	Name string
	Log  *slog.Logger

	gate        *Gate
	subscribers Subscribers

	guard                          atomic.Pointer[guard]
	watched                        watchlist
	callers                        callers
	auditedLogins, auditedRefusals auditRate

	connections                                   atomic.Int64
	accepted, bytes, unrouted, refused, looped    atomic.Uint64
	routed                                        atomic.Uint64
	droppedFull, droppedKernel, shed, missedPolls atomic.Uint64
	unroutedLog, refusedLog, shedLog              rate.Sometimes
}

// Input returns the input of an ingress that devices publish to. Subscribers are
// offered all that comes through it.
func (g *Gate) Input(name string) *Input {
	d := g.CoreInput(name)
	d.subscribers = g.opts.Subscribers
	return d
}

// CoreInput returns the input of an ingress that is fed by another site or broker.
// What comes through it reaches subscribers only if a route says so.
func (g *Gate) CoreInput(name string) *Input {
	d := &Input{
		Name: name, Log: g.opts.Log.With("ingress", name), gate: g,
		unroutedLog: rate.Sometimes{Interval: 10 * time.Second},
		shedLog:     rate.Sometimes{Interval: time.Minute},
		refusedLog:  rate.Sometimes{First: 20, Interval: time.Second},
	}
	d.auditedLogins.limiter, d.auditedRefusals.limiter = rate.NewLimiter(1000, 100_000), rate.NewLimiter(20, 1000)
	_ = d.Guard(new(Endpoint)) // which has no file to fail on
	return d
}

// Site is the name of this site.
func (d *Input) Site() string { return d.gate.opts.Site }

// Now reads the buffer's steady clock.
func (d *Input) Now() int64 { return d.gate.opts.Buffer.Now() }

// Date returns the time that a message coming in now is given.
func (d *Input) Date() time.Time { return d.gate.opts.Buffer.Date() }

// Get reads state that a Publisher has put, once that is synced.
func (d *Input) Get(key string) (value []byte, found bool, err error) {
	return d.gate.opts.Buffer.Get(key)
}

// Scan reads all synced state whose keys have the prefix, in order.
func (d *Input) Scan(prefix string, visit func(key string, value []byte) error) error {
	return d.gate.opts.Buffer.Scan(prefix, visit)
}

// Room reports whether there is room for more state.
func (d *Input) Room() bool { return d.gate.opts.Buffer.Room() }

// Latest returns a receipt for everything submitted so far, in any run. The answer
// to a duplicate waits for it, since the original may not be synced yet.
func (d *Input) Latest() Receipt {
	return Receipt{buffer: d.gate.opts.Buffer, stored: d.gate.opts.Buffer.Latest()}
}

// Connected counts a connection until the function that it returns is called.
func (d *Input) Connected() (closed func()) {
	d.connections.Add(1)
	return func() { d.connections.Add(-1) }
}

// Refused counts input that was turned away, and logs and audits why, at a limited rate.
// args are as for slog. It ignores a Refusal, which has been counted already.
func (d *Input) Refused(cause error, args ...any) {
	if Refusal(cause) == nil {
		d.report(cause, args)
	}
}

func (d *Input) report(cause error, args []any) {
	total := d.refused.Add(1)
	d.noteRefusal(cause, args)
	args = append(slices.Clip(args), "cause", cause)
	d.refusedLog.Do(func() { d.Log.Warn("refused", append(args, "refused_so_far", total)...) })
	d.audit(&d.auditedRefusals, "refused", args)
}

// PublishWill submits a message that Principal.Will has let through, in one batch with
// what erase stages. It waits for the quotas of the tenant in whose space the message is.
// A will that subscribers have been offered already goes to the routes only.
func (d *Input) PublishWill(ctx context.Context, m *message.Message, erase func(*buffer.Batch)) error {
	p := d.Publisher(m.Client)
	p.offered = m.Offer == message.Offered
	if err := p.add(m); err != nil {
		return err
	}
	p.Stage(erase)
	p.batch.Lazy, p.acknowledged = false, true // it is on disk, so it need never be shed
	if t := d.gate.tenants.Load().named(message.Tenant(m.Topic)); t != nil {
		p.principal, p.weight = &Principal{input: d, tenant: t}, weigh(m)
	}
	_, err := p.Submit(ctx)
	return err
}

// Stats is a snapshot of an input's counters.
type Stats struct {
	Connections int64  `json:"connections"`
	Accepted    uint64 `json:"accepted"` // messages
	Bytes       uint64 `json:"bytes"`    // of their payloads
	Unrouted    uint64 `json:"unrouted"` // accepted, but taken by no route or subscriber
	Refused     uint64 `json:"refused"`  // malformed, too large or not allowed
	Looped      uint64 `json:"looped"`   // came back to a site that they had been at

	// Shed counts messages at QoS 0 whose routed copies were lost to a full lane.
	Shed uint64 `json:"shed,omitempty"`

	// These count datagrams, which cannot be pushed back.
	DroppedWhenFull uint64 `json:"dropped_when_full,omitempty"`
	DroppedByKernel uint64 `json:"dropped_by_kernel,omitempty"`

	// MissedPolls counts polls that were due and not made.
	MissedPolls uint64 `json:"missed_polls,omitempty"`
}

// Routed counts the messages that a route or a subscriber took. Unlike a difference of two Stats, it never falls.
func (d *Input) Routed() uint64 { return d.routed.Load() }

// MissedPoll counts a poll that was due and not made.
func (d *Input) MissedPoll() { d.missedPolls.Add(1) }

// Stats returns a snapshot.
func (d *Input) Stats() Stats {
	return Stats{
		d.connections.Load(), d.accepted.Load(), d.bytes.Load(), d.unrouted.Load(), d.refused.Load(), d.looped.Load(), d.shed.Load(),
		d.droppedFull.Load(), d.droppedKernel.Load(), d.missedPolls.Load(),
	}
}
