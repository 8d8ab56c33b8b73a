// Package broker serves local subscribers, whatever protocol they speak:
// sessions, subscriptions, queues, retained messages and wills.
//
// It guarantees that what a persistent session, a queue or the retained store
// is owed is written in the publisher's own commit; that nobody is handed a
// message of QoS 1 or 2 before that commit is synced; that a subscriber gets one
// publisher's messages in order; and that no copy at QoS 1 or 2 is dropped, unless a
// limit in the config says so or its session ends. Only the disk bounds what waits:
// memory holds the head of each backlog, and with no room the publisher's batch waits
// (room.go). An idle session has no goroutine.
//
// It asks an adapter to Attach each connection, to Fetch when woken, to settle
// what it fetched, and to Close the Conn.
//
// Locks are taken in this order: streams.mu, Broker.mu, a group's, a session's, the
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
	ErrEnded  = errors.New("the session has been ended")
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
	publish PublishWill

	turns chan struct{} // has a token for each connection of a crowd that is reading from disk
	wakes wakeQueue

	dispatcher dispatcher
	system     system
	ranks      recentRanks
	paired     atomic.Bool
	streams    streams
	serial     atomic.Uint64 // names sessions, subscriptions, groups and wills
	revision   atomic.Uint64 // of the latest retained value
	nextExpiry atomic.Int64  // no retained value expires before this
	streaming  atomic.Int64  // connections that are reading from disk
	streamed   atomic.Int64  // the flights of those connections
	abandoned  atomic.Uint64 // sessions
	listening  atomic.Int64  // the number of subscriptions
	inMemory   atomic.Int64  // bytes of messages that some mailbox holds
	delivered  atomic.Uint64
	dropped    [dropReasons]atomic.Uint64
	warned     [dropReasons]atomic.Int64 // when each reason may next be logged

	mu        sync.RWMutex // guards all below
	index     message.Index[*subscription]
	levels    map[string]int // how many filters begin with each level
	newest    uint64         // the serial of the latest subscription
	sessions  map[uint64]*session
	named     map[string]*session
	shares    map[string]*group // by whole filter
	queues    map[string]*group // by topic
	wills     map[string]*will  // of named clients that have gone, until published
	spaces    map[string]*space // by tenant, and "" for everyone else
	connected int
}

// Open loads what the buffer holds for subscribers.
func Open(o Options) (*Broker, error) {
	b := &Broker{
		buf: o.Buffer, cfg: o.Config.withDefaults(), log: cmp.Or(o.Log, slog.New(slog.DiscardHandler)),
		version: o.Version, opened: o.Buffer.Now(), started: make(chan struct{}), turns: make(chan struct{}, crowdReaders),
		sessions: map[uint64]*session{}, named: map[string]*session{}, levels: map[string]int{},
		shares: map[string]*group{}, queues: map[string]*group{}, wills: map[string]*will{},
	}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	b.revision.Store(uint64(max(b.opened, 0)))
	b.SetTenants(nil)
	b.dispatcher.room.L = &b.dispatcher.mu
	b.streams.byID = map[string]*Stream{}
	err := b.load()
	if err == nil {
		err = b.finishStreams()
	}
	if err != nil {
		b.Close()
		return nil, fmt.Errorf("subscribers: cannot load sessions and retained messages: %w", err)
	}
	return b, nil
}

// A PublishWill admits a will as its ingress would, in one batch with what erase
// stages, and returns once that is submitted. A will that is marked as Offered goes to
// the routes only.
type PublishWill func(ctx context.Context, m *message.Message, erase func(*buffer.Batch)) error

// Start begins to publish wills, those that a crash left behind first, and to look
// after room and expiry.
func (b *Broker) Start(publishWill PublishWill) {
	b.publish = publishWill
	close(b.started)
	b.tasks.Go(b.watchRoom)
	b.tasks.Go(b.watchExpiry)
	b.tasks.Go(b.watchCleared)
	b.tasks.Go(func() {
		tick := time.NewTicker(systemInterval)
		defer tick.Stop()
		for {
			select {
			case <-b.ctx.Done():
				return
			case <-tick.C:
				b.sweepQueues()
				b.sweepStreams()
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

// Listening reports whether any subscription could match a topic with this first
// level, or with "" whether there is any subscription.
func (b *Broker) Listening(level string) bool {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return level == "" && len(b.levels) > 0 || b.levels[level]+b.levels["+"]+b.levels["#"] > 0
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
