// Package broker serves local subscribers, whatever protocol they speak:
// sessions, subscriptions, queues, retained messages and wills.
//
// It guarantees that what a persistent session, a queue or the retained store
// is owed is written in the publisher's own commit; that nobody is handed a
// message of QoS 1 or 2 before that commit is synced; that a subscriber gets one
// publisher's messages in order; and that no subscriber, however slow, holds up
// a publisher or another subscriber (pace.go says when a crowd of busy ones does).
// What waits for one is bounded, and what is
// dropped at a bound is counted. An idle session has no goroutine.
//
// It asks an adapter to Attach each connection, to Fetch when woken, to settle
// what it fetched, and to Close the Conn.
//
// Locks are taken in this order: Broker.mu, a group's, a session's, the
// buffer's, the dispatcher's.
package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"sluice/buffer"
	"sluice/internal/message"
)

// The kinds of refusal. The error that wraps one says more.
var (
	ErrLimit  = errors.New("a limit is reached")
	ErrFilter = errors.New("bad filter")
	errLeft   = errors.New("the connection has left its session")
)

// Options are what a Broker is made from. Only Buffer is required.
type Options struct {
	Buffer  *buffer.Buffer
	Config  Config
	Version string // for $SYS/broker/version
	Log     *slog.Logger
}

// A Broker is safe for concurrent use.
type Broker struct {
	buf     *buffer.Buffer
	cfg     Config
	log     *slog.Logger
	version string
	opened  int64 // by the steady clock

	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	tasks   sync.WaitGroup
	started chan struct{} // closed once publish is set
	publish func(context.Context, *message.Message) error

	dispatcher dispatcher
	serial     atomic.Uint64 // names sessions, subscriptions, groups, wills and retained values
	listening  atomic.Int64  // the number of subscriptions
	inMemory   atomic.Int64  // bytes of posts that some mailbox holds
	delivered  atomic.Uint64
	dropped    [dropReasons]atomic.Uint64
	warned     [dropReasons]atomic.Int64 // when each reason may next be logged

	shedding  chan struct{} // held to make room, before any lock
	shedAfter atomic.Int64  // when that may next be tried

	mu        sync.RWMutex // guards all below
	index     message.Index[*subscription]
	newest    uint64 // the serial of the latest subscription
	sessions  map[uint64]*session
	named     map[string]*session
	shares    map[string]*group // by whole filter
	queues    map[string]*group // by topic
	retained  retainedStore
	wills     map[string]*will  // of named clients that have gone, until published
	spaces    map[string]*space // by tenant, and "" for everyone else
	connected int
}

// Open loads what the buffer holds for subscribers.
func Open(o Options) (*Broker, error) {
	b := &Broker{
		buf: o.Buffer, cfg: o.Config.withDefaults(), log: cmp.Or(o.Log, slog.New(slog.DiscardHandler)),
		version: o.Version, opened: o.Buffer.Now(), started: make(chan struct{}), shedding: make(chan struct{}, 1),
		sessions: map[uint64]*session{}, named: map[string]*session{},
		shares: map[string]*group{}, queues: map[string]*group{}, wills: map[string]*will{},
	}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	b.SetTenants(nil)
	b.dispatcher.room.L = &b.dispatcher.mu
	if err := b.load(); err != nil {
		b.Close()
		return nil, fmt.Errorf("subscribers: cannot load sessions and retained messages: %w", err)
	}
	return b, nil
}

// Start begins to publish wills, those that a crash left behind first. The
// function must admit the message as its ingress would, and return once it is
// submitted.
func (b *Broker) Start(publishWill func(context.Context, *message.Message) error) {
	b.publish = publishWill
	close(b.started)
	b.tasks.Go(func() {
		tick := time.NewTicker(systemInterval)
		defer tick.Stop()
		for {
			select {
			case <-b.ctx.Done():
				return
			case <-tick.C:
				b.sweepRetained()
				b.sweepQueues()
				b.publishSystem()
			}
		}
	})
}

// Close stops the broker. Call it after the listeners have stopped and before
// the buffer is closed. Wills not yet published are published after the next Open.
func (b *Broker) Close() {
	b.mu.Lock()
	b.dispatcher.mu.Lock()
	b.cancel() // under both locks, so that no task starts once Wait has begun
	b.dispatcher.room.Broadcast()
	b.dispatcher.mu.Unlock()
	b.mu.Unlock()
	b.tasks.Wait()
}

// spawn runs f unless the broker is closed. It needs Broker.mu or the dispatcher's.
func (b *Broker) spawn(f func()) {
	if b.ctx.Err() == nil {
		b.tasks.Go(f)
	}
}

// after runs f under Broker.mu once d has passed, unless the broker is closed by then.
func (b *Broker) after(d time.Duration, f func()) *time.Timer {
	return time.AfterFunc(d, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.ctx.Err() == nil {
			f()
		}
	})
}
