package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"sluice/internal/backoff"
)

// Hubs share their records through one partition of a compacted topic. Each reads it from the
// start, takes what is later than its own, and writes what the topic lacks. Whoever may write the
// topic can add nothing that a hub takes: a forged entry fails its signature, and a replayed one
// is not later. If such an entry, or a deletion, covers a record, a hub writes the record again.

// A Topic is one connection to that partition. One goroutine reads, while others do the rest.
type Topic interface {
	// Append returns once the entries are stored, in order.
	Append(ctx context.Context, entries []Entry) error
	// Read waits for the next entries, from the first on, and returns the offset after them.
	Read(ctx context.Context) (entries []Entry, next int64, err error)
	// End returns the offset after the last entry, or zero if there is none.
	End(ctx context.Context) (int64, error)
	Close()
}

// An Entry with no Value deletes its key.
type Entry struct {
	Key   string
	Value []byte
}

const (
	beatEvery    = 3 * time.Second
	beatMissed   = 15 * time.Second // after which a hub's sites count as offline
	shareTimeout = 15 * time.Second
	appendPause  = 20 * time.Millisecond // gathers the reports of many sites into one request
	appendAtOnce = 256
)

// A share is the state of the exchange. Hub.mu guards it.
type share struct {
	topic    Topic     // nil until the hub has caught up with it
	caughtUp time.Time // when it first did
	position int64
	cause    error // why there is no topic
	forged   uint64

	unshared map[string]bool // keys whose last entry in the topic is not this hub's record
	outgoing []record        // to be sent once, and not kept
	queued   uint64          // counts additions to those two
	sent     uint64          // the count that has been appended
	wake     chan struct{}
	moved    signal // any of these has changed

	beats map[string]beat // of the other hubs
}

type beat struct {
	run   string
	heard time.Time
}

func newShare() share {
	return share{unshared: map[string]bool{}, wake: make(chan struct{}, 1), beats: map[string]beat{}}
}

func (s *share) rouse() {
	s.queued++
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (h *Hub) markUnshared(key string) {
	if h.opts.Connect != nil {
		h.share.unshared[key] = true
		h.share.rouse()
	}
}

// send has a record appended that takes effect only as it is read.
func (h *Hub) send(r record) {
	if passing(r.Key) {
		h.heads[r.Key] = r.head
	}
	h.share.outgoing = append(h.share.outgoing, r)
	h.share.rouse()
}

// inTouch reports whether the hub knows what the others do, or has none.
func (h *Hub) inTouch() bool { return h.opts.Connect == nil || h.share.topic != nil }

// running reports whether a start of a hub is this one, or has been heard of late.
func (h *Hub) running(hub, run string) bool {
	last := h.share.beats[hub]
	return run == h.run || last.run == run && time.Since(last.heard) < beatMissed
}

func (h *Hub) keepSharing() {
	var pause backoff.Timer
	for h.life.Err() == nil {
		err := h.exchange()
		h.mu.Lock()
		repeated := h.share.cause != nil
		h.share.topic, h.share.cause, h.share.outgoing = nil, err, nil
		h.share.moved.raise()
		h.mu.Unlock()
		if !repeated && h.life.Err() == nil {
			h.opts.Log.Warn("cannot share the fleet with the other hubs, and will keep trying", "cause", err)
		}
		pause.Wait(h.life)
	}
}

// exchange uses one connection until it fails.
func (h *Hub) exchange() error {
	topic, err := h.opts.Connect(h.life)
	if err != nil {
		return err
	}
	defer topic.Close()
	if err := h.catchUp(topic); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(h.life)
	group.Go(func() error { return h.follow(ctx, topic) })
	group.Go(func() error { return h.publish(ctx, topic) })
	return group.Wait()
}

// read returns the next records of this fleet. An entry that holds none gives one with only its key.
func (h *Hub) read(ctx context.Context, topic Topic) (all []record, next int64, err error) {
	// The hub's own beats arrive meanwhile, unless it can no longer read.
	ctx, cancel := context.WithTimeout(ctx, 2*shareTimeout)
	defer cancel()
	entries, next, err := topic.Read(ctx)
	var forged uint64
	for _, e := range entries {
		key, ours := h.sealer.keyOf(e)
		if !ours {
			continue
		}
		r, err := h.sealer.open(e)
		if err != nil {
			r = record{Key: key}
		}
		if err != nil && e.Value != nil {
			forged++
		}
		all = append(all, r)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.share.forged += forged
	return all, next, err
}

// catchUp takes all that the topic holds in one step, so that no site is served by a half of it.
func (h *Hub) catchUp(topic Topic) error {
	end, err := topic.End(h.life)
	if err != nil {
		return err
	}
	var later []record
	var position int64
	last := map[string]head{}
	for position < end {
		var all []record
		all, position, err = h.read(h.life, topic)
		if err != nil {
			return err
		}
		h.mu.Lock()
		for _, r := range all {
			last[r.Key] = r.head
			if r.after(h.heads[r.Key]) {
				later = append(later, r)
			}
		}
		h.mu.Unlock()
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, r := range later {
		h.merge(r)
	}
	for key, own := range h.heads {
		if !passing(key) && last[key] != own {
			h.markUnshared(key)
		}
	}
	for key, at := range last {
		if at.expired() && !passing(key) {
			h.markUnshared(key)
		}
	}
	h.share.topic, h.share.position, h.share.cause = topic, position, nil
	h.share.caughtUp = cmp.Or(h.share.caughtUp, time.Now())
	h.share.moved.raise()
	h.beat()
	return nil
}

// merge takes a record if it is later than the hub's own, and reports whether it was.
func (h *Hub) merge(r record) bool {
	kind, names, _ := strings.Cut(r.Key, "/")
	invitation, _, _ := strings.Cut(names, "/")
	switch {
	case !r.after(h.heads[r.Key]) || r.expired():
		return false
	case kind == kindClaim && h.claims[invitation] != "":
		return false // The first claim stands.
	case passing(r.Key):
		h.heads[r.Key] = r.head
	default:
		h.keep(r)
	}
	return true
}

func (h *Hub) follow(ctx context.Context, topic Topic) error {
	for {
		all, next, err := h.read(ctx, topic)
		if err != nil {
			return err
		}
		h.mu.Lock()
		for _, r := range all {
			fresh := h.merge(r)
			own, known := h.heads[r.Key]
			switch {
			case passing(r.Key) && fresh:
				h.hear(r)
			case passing(r.Key):
			case own == r.head:
				delete(h.share.unshared, r.Key)
			case known && !own.expired():
				h.markUnshared(r.Key)
			}
		}
		h.share.position = next
		h.share.moved.raise()
		h.mu.Unlock()
	}
}

func (h *Hub) beat() { h.send(h.next(keyOf(kindBeat, h.opts.Name), nil, 0)) }

// hear acts on a message from another hub.
func (h *Hub) hear(r record) {
	kind, hub, _ := strings.Cut(r.Key, "/")
	switch kind {
	case kindBeat:
		if !h.running(hub, r.Origin) {
			h.beat() // so that a hub which has just started need not wait for the next
		}
		h.share.beats[hub] = beat{r.Origin, time.Now()}
	case kindAsk:
		h.hearAsk(r)
	case kindAnswer:
		h.hearAnswer(r)
	}
}

func (h *Hub) publish(ctx context.Context, topic Topic) error {
	for beats := time.Tick(beatEvery); ; time.Sleep(appendPause) {
		select {
		case <-h.share.wake:
		case <-beats:
			h.mu.Lock()
			h.beat()
			h.mu.Unlock()
		case <-ctx.Done():
			return ctx.Err()
		}
		h.mu.Lock()
		keys, outgoing, queued := slices.Sorted(maps.Keys(h.share.unshared)), h.share.outgoing, h.share.queued
		h.share.unshared, h.share.outgoing = map[string]bool{}, nil
		h.mu.Unlock()
		// After an error, the next catchUp finds again which of the keys the topic lacks.
		if err := h.appendStored(ctx, topic, keys); err != nil {
			return err
		}
		if err := h.append(ctx, topic, outgoing); err != nil {
			return err
		}
		h.mu.Lock()
		h.share.sent = queued
		h.share.moved.raise()
		h.mu.Unlock()
	}
}

// appendStored writes what the buffer has under these keys. In their order, chunks come before rollouts.
func (h *Hub) appendStored(ctx context.Context, topic Topic, keys []string) error {
	if len(keys) == 0 {
		return nil
	}
	if err := h.opts.Buffer.Latest().Wait(ctx); err != nil {
		return err
	}
	for some := range slices.Chunk(keys, appendAtOnce) {
		var all []record
		for _, key := range some {
			r, found, err := h.stored(key)
			if err != nil {
				return err
			}
			if !found || r.expired() {
				r = record{Key: key}
			}
			all = append(all, r)
		}
		if err := h.append(ctx, topic, all); err != nil {
			return err
		}
	}
	return nil
}

func (h *Hub) append(ctx context.Context, topic Topic, all []record) (err error) {
	entries := make([]Entry, len(all))
	for i, r := range all {
		entries[i].Key = h.sealer.prefix + r.Key
		if r.Value != nil {
			entries[i], err = h.sealer.seal(r)
		}
		if err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, shareTimeout)
	defer cancel()
	return topic.Append(ctx, entries)
}

// awaitShare is await for the exchange, and fails as soon as that does.
func (h *Hub) awaitShare(ctx context.Context, holds func() bool) error {
	var cause error
	err := h.await(ctx, &h.share.moved, func() bool {
		cause = h.share.cause
		return cause != nil || h.share.topic != nil && holds()
	})
	if errors.Is(err, context.DeadlineExceeded) {
		cause = errors.New("kafka has not answered in time")
	}
	if cause != nil {
		return fmt.Errorf("this hub cannot reach the topic that it shares with the others: %w", cause)
	}
	return err
}

// flush waits until the topic has all that this hub has written.
func (h *Hub) flush(ctx context.Context) error {
	if h.opts.Connect == nil {
		return nil
	}
	h.mu.Lock()
	h.share.rouse()
	queued := h.share.queued
	h.mu.Unlock()
	return h.awaitShare(ctx, func() bool { return h.share.sent >= queued })
}

// refresh waits until this hub has all that the others had written when it was called.
func (h *Hub) refresh(ctx context.Context) error {
	if h.opts.Connect == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, shareTimeout)
	defer cancel()
	var topic Topic
	err := h.awaitShare(ctx, func() bool {
		topic = h.share.topic
		return true
	})
	if err != nil {
		return err
	}
	end, err := topic.End(ctx)
	if err != nil {
		return fmt.Errorf("this hub cannot reach the topic that it shares with the others: %w", err)
	}
	return h.awaitShare(ctx, func() bool { return h.share.position >= end })
}
