// Package egress is the one delivery loop. For each destination and lane it reads
// the buffer from a cursor, renders, sends in batches and advances on confirmation.
//
// It guarantees that a cursor passes a message only when the receiver has it, or
// when it is synced as a dead letter or in a parked queue, or has expired. Where
// the receiver keeps a message.Cursor, nothing is sent to it twice, and each
// topic's messages keep their order within a lane.
//
// A Loop has a lane for each of the buffer's, and a lane has one delivery for each session
// (loop.go, lane.go, delivery.go). A delivery reads entries (entry.go, render.go), diverts those
// that cannot go (divert.go, park.go, dead.go) and gives the rest to its sender (sender.go). A Queue
// feeds the same sender with what has waited apart: a parked topic, or a site's commands.
//
// It asks of an adapter only what destination.go says.
package egress

import (
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"sluice/buffer"
	"sluice/internal/message"
	"sluice/internal/story"
	"sluice/routing"
	"sluice/routing/codec"
)

// Options are the parts that a Loop joins.
type Options struct {
	Name        string
	Destination Destination
	Buffer      *buffer.Buffer
	Routes      *routing.Table
	Rivals      []string // the site's other egresses by which a message may reach the same Ledger
	Stories     *story.Book
	Log         *slog.Logger  // silent if nil
	Offload     Offload       // none if zero
	MaxLinger   time.Duration // overrides a longer Terms.Linger, unless it is zero

	// These are for destinations that encode. Spell gives a topic as the receiver has it, unless it is nil.
	Codecs codec.Env
	Spell  func(topic string) string
}

// A Loop delivers to one destination. It is safe for concurrent use.
type Loop struct {
	opts   Options
	routes atomic.Pointer[routing.Table] // the latest
	rivals atomic.Pointer[[]string]      // that go with it
	log    *slog.Logger
	lanes  [message.Lanes]*lane

	delivered, expired, released, deadLettered, failures atomic.Uint64

	linger      atomic.Int64 // of the latest session
	canHandBack atomic.Bool

	deadLog rate.Sometimes
	orders  chan struct{} // a lock on an operator's orders: a pause, a retry or a drop

	retries retries

	mu         sync.Mutex // guards the lanes' health, and these
	epoch      epoch
	paused     bool
	suspension *Suspension
	logged     time.Time // when a cause was last logged; zero while all is well
}

// New returns a loop that has not started.
func New(opts Options) *Loop {
	if opts.Log == nil {
		opts.Log = slog.New(slog.DiscardHandler)
	}
	l := &Loop{opts: opts, log: opts.Log.With("egress", opts.Name), deadLog: rate.Sometimes{First: 10, Interval: 10 * time.Second}}
	l.orders, l.epoch = make(chan struct{}, 1), epoch{func() {}, make(chan struct{})}
	close(l.epoch.ended)
	l.routes.Store(opts.Routes)
	l.rivals.Store(&opts.Rivals)
	_, l.paused, _ = opts.Buffer.Get(pausedKey(l.opts.Name)) // only whether it is there matters
	for id := range message.Lanes {
		l.lanes[id] = newLane(l, id)
	}
	return l
}

// Linger returns how long the destination has messages wait for a fuller batch.
func (l *Loop) Linger() time.Duration { return time.Duration(l.linger.Load()) }

// Status is a snapshot of a loop. Counters start at zero with each run.
type Status struct {
	Connected bool      `json:"connected"`
	Paused    bool      `json:"paused"`          // by an operator
	Cause     string    `json:"cause,omitempty"` // why delivery has stopped
	Since     time.Time `json:"since,omitzero"`  // when it did
	Warning   Warning   `json:"warning,omitzero"`
	Held      string    `json:"held,omitempty"`  // why its own settings keep messages back
	Bound     bool      `json:"bound,omitempty"` // a full ring keeps it with its hub

	Backlog uint64                  `json:"backlog"` // messages, the parked included
	Lanes   map[message.Lane]uint64 `json:"lanes"`   // the same, by lane
	Parked  []Parked                `json:"parked,omitempty"`
	Dead    int                     `json:"dead"`           // letters on disk
	Kept    int                     `json:"kept,omitempty"` // copies of what a hub has parked or made dead letters

	Delivered    uint64 `json:"delivered"`
	Expired      uint64 `json:"expired"`
	Released     uint64 `json:"released"` // passed over, because their route is gone
	DeadLettered uint64 `json:"buried"`   // made dead letters
	Failures     uint64 `json:"failures"` // sessions that ended in an error, or never opened
}

// Parked is the messages that wait for one topic in one lane.
type Parked struct {
	Topic    string       `json:"topic"`
	Lane     message.Lane `json:"lane"`
	Messages int          `json:"messages"`
	Reason   string       `json:"reason,omitempty"`
}

// listedParked is the most topics that a Status names.
const listedParked = 100

// Status returns a snapshot.
func (l *Loop) Status() Status {
	s := Status{
		Lanes: map[message.Lane]uint64{}, Delivered: l.delivered.Load(), Expired: l.expired.Load(),
		Released: l.released.Load(), DeadLettered: l.deadLettered.Load(), Failures: l.failures.Load(),
	}
	for _, lane := range l.lanes {
		// The cursor is read first: a message that is parked or dead-lettered meanwhile is
		// then counted twice rather than not at all.
		backlog := lane.cursor.Backlog()
		for _, topic := range lane.parkedTopics() {
			n, _ := l.opts.Buffer.QueueSize(lane.parkedQueue(topic))
			backlog += uint64(n)
			if len(s.Parked) < listedParked && topic != unfiled {
				s.Parked = append(s.Parked, Parked{Topic: topic, Lane: lane.id, Messages: n})
			}
		}
		s.Lanes[lane.id] = backlog
		s.Backlog += backlog
		s.Kept += lane.kept().count()
		s.Bound = s.Bound || lane.reach.get().bound
	}
	s.Warning, s.Held = warningOf(l.opts.Destination), heldBy(l.opts.Destination)
	s.Dead, _ = l.opts.Buffer.QueueSize(l.deadQueue())

	l.mu.Lock()
	defer l.mu.Unlock()
	for i, p := range s.Parked {
		s.Parked[i].Reason = l.lanes[p.Lane].missing[p.Topic]
	}
	s.Paused = l.paused
	if s.Paused {
		return s
	}
	s.Connected = l.lanes[message.Normal].open
	for _, lane := range l.lanes {
		if lane.cause != nil {
			s.Connected = s.Connected && lane.open
			if s.Cause == "" || lane.since.Before(s.Since) {
				s.Cause, s.Since = lane.cause.Error(), lane.since
			}
		}
	}
	return s
}

// report records how the lane is doing, and logs what has changed.
func (ln *lane) report(open bool, cause error) {
	l := ln.loop
	l.mu.Lock()
	defer l.mu.Unlock()
	if ln.cause == nil {
		ln.since, ln.failingSince = l.opts.Buffer.Wall(), time.Now()
	}
	ln.open, ln.cause = open, cause
	switch {
	case cause != nil && time.Since(l.logged) > time.Minute:
		l.logged = time.Now()
		l.log.Warn("cannot deliver; messages wait on disk, and it will be tried again", "lane", ln.id, "cause", cause)
	case !l.logged.IsZero() && !slices.ContainsFunc(l.lanes[:], func(other *lane) bool { return other.cause != nil }):
		l.logged = time.Time{}
		l.log.Info("delivering again")
	}
}

const storePrefix = "egress/"

// stored names one of an egress's queues or state keys.
func stored(egress, what string) string { return fmt.Sprintf("%s%q/%s", storePrefix, egress, what) }

// owner returns the egress that stored was given.
func owner(key string) (egress string, ok bool) {
	quoted, _ := strconv.QuotedPrefix(strings.TrimPrefix(key, storePrefix))
	egress, err := strconv.Unquote(quoted)
	return egress, err == nil
}
