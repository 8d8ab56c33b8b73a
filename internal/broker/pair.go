package broker

import (
	"cmp"
	"encoding/binary"
	"strings"
	"sync"
	"time"

	"sluice/buffer"
	"sluice/internal/message"
)

// The sites of an active-active pair get a topic's retained values in different orders. So each
// value has a rank, and both keep the highest. A value's rank is the time at which it came in, or
// just above that of the value that it replaces there, so a slow clock cannot block a publisher.
//
// A will's rank is the time at which its client connected, or that of its site's own latest
// value. So it replaces what the client said there, and never what the client has said at the
// other site since, however late it is published.

const (
	// clearedFor is how long a topic that was cleared keeps its rank, against a value that is late.
	clearedFor   = 30 * 24 * time.Hour
	clearedSweep = time.Hour

	rankPageSize = 1024
)

// SetPaired says whether this site both sends to other sites and takes their messages.
func (b *Broker) SetPaired(paired bool) { b.paired.Store(paired) }

type rank struct {
	at   int64
	site string
}

func rankOf(m *message.Message) rank { return rank{m.Rank, m.Site} }

func (r rank) below(other rank) bool {
	return cmp.Or(cmp.Compare(r.at, other.at), cmp.Compare(r.site, other.site)) < 0
}

func (r rank) orHigher(other rank) rank {
	if r.below(other) {
		return other
	}
	return r
}

// recentRanks has the ranks of the values that were submitted lately, which a read of the
// buffer may have missed. It lets go of a page once that is synced. An offer that was staged before
// then still has the page, and through it all later ones. mu guards the pages, and is taken last.
type recentRanks struct {
	mu             sync.Mutex
	oldest, newest *rankPage
}

type rankPage struct {
	ranks   map[string]rank // by topic
	receipt buffer.Receipt  // of the last
	next    *rankPage
}

func (r *recentRanks) unsynced() *rankPage {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.newest == nil {
		r.newest = &rankPage{ranks: map[string]rank{}}
		r.oldest = r.newest
	}
	for r.oldest.next != nil && r.oldest.receipt.Ready() {
		r.oldest = r.oldest.next
	}
	return r.oldest
}

// highest returns a topic's highest rank from a page on.
func (r *recentRanks) highest(from *rankPage, topic string) (highest rank) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for page := from; page != nil; page = page.next {
		highest = highest.orHigher(page.ranks[topic])
	}
	return highest
}

func (r *recentRanks) add(m *message.Message) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.newest.ranks[strings.Clone(m.Topic)] = rank{m.Rank, strings.Clone(m.Site)}
}

// submitted follows the adds of a batch, before those of any other.
func (r *recentRanks) submitted(receipt buffer.Receipt) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.newest.receipt = receipt
	if len(r.newest.ranks) >= rankPageSize {
		r.newest.next = &rankPage{ranks: map[string]rank{}}
		r.newest = r.newest.next
	}
}

// A contest is what a ranked value must not be below: the rank that its topic had
// when it was staged, and those of any values submitted since.
type contest struct {
	held  rank
	since *rankPage
}

// rankWill marks a will as its client connects.
func (b *Broker) rankWill(m *message.Message) *message.Message {
	if m.Retain && b.paired.Load() {
		m.Will, m.Rank = true, b.buf.Wall().UnixNano()
	}
	return m
}

// enterContest ranks a retained message that comes in here. It returns nil for one that
// simply replaces the last, as all do at a site that is not one of a pair.
func (b *Broker) enterContest(m *message.Message) *contest {
	local := m.ID.IsZero()
	if !m.Retain || !b.paired.Load() || !local && m.Rank == 0 {
		if local && m.Rank != 0 { // An adapter may use one Message for many.
			m.Rank, m.Will = 0, false
		}
		return nil
	}
	c := &contest{since: b.ranks.unsynced()}
	c.held = b.storedRank(m.Topic).orHigher(b.ranks.highest(c.since, m.Topic))
	switch own := c.held.site == m.Site; {
	case !local:
	case m.Will && own:
		m.Rank = max(m.Rank, c.held.at)
	case m.Will:
	case own:
		m.Rank = max(b.buf.Wall().UnixNano(), c.held.at)
	default:
		m.Rank = max(b.buf.Wall().UnixNano(), c.held.at+1)
	}
	return c
}

// overtakes reports whether m is a will whose client has since been heard at the other site.
func (c *contest) overtakes(m *message.Message) bool {
	return c != nil && m.Will && rankOf(m).below(c.held)
}

// storedRank takes a value that cannot be read for none.
func (b *Broker) storedRank(topic string) (r rank) {
	var m message.Message
	if value, found, _ := b.buf.Get(retainedPrefix + topic); found {
		if _, err := decodeRetained(value, &m); err == nil {
			r = rankOf(&m)
		}
	}
	if value, found, _ := b.buf.Get(clearedPrefix + topic); found {
		_, cleared := decodeCleared(value)
		r = r.orHigher(cleared)
	}
	return r
}

func decodeCleared(value []byte) (when int64, r rank) {
	f := fields(value)
	return f.Varint(), rank{f.Varint(), f.Text()}
}

// replaceRetained stages a topic's new value, or with nil its removal. In a contest that
// is decided as the batch is submitted, since only then is it known what came before.
func (b *Broker) replaceRetained(batch *buffer.Batch, o *offer, value []byte) {
	m, c := o.m, o.contest
	write := func() {
		if value != nil {
			batch.Put(retainedPrefix+m.Topic, value)
			return
		}
		batch.Delete(retainedPrefix + m.Topic)
		if c != nil {
			data := binary.AppendVarint(binary.AppendVarint([]byte{formatVersion}, b.buf.Now()), m.Rank)
			batch.Put(clearedPrefix+m.Topic, message.AppendField(data, m.Site))
		}
	}
	if c == nil {
		write()
		return
	}
	batch.Optional(write, func() bool {
		if rankOf(m).below(c.held.orHigher(b.ranks.highest(c.since, m.Topic))) {
			o.revision = 0
			return false
		}
		b.ranks.add(m)
		return true
	})
	batch.Then(b.ranks.submitted)
}

// watchCleared forgets the ranks of topics that were cleared long ago, until the broker is closed.
func (b *Broker) watchCleared() {
	for {
		select {
		case <-b.ctx.Done():
			return
		case <-time.After(clearedSweep):
		}
		if err := b.sweepCleared(); err != nil && b.ctx.Err() == nil {
			b.log.Warn("cannot forget the retained topics that were cleared; it will be tried again", "error", err)
		}
	}
}

func (b *Broker) sweepCleared() error {
	since, now, lately := b.ranks.unsynced(), b.buf.Now(), b.buf.Wall().Add(-clearedSweep).UnixNano()
	return b.buf.Scan(clearedPrefix, func(key string, value []byte) error {
		if when, _ := decodeCleared(value); time.Duration(now-when) < clearedFor {
			return b.ctx.Err()
		}
		batch := buffer.Batch{Lazy: true}
		batch.Optional(func() { batch.Delete(key) }, func() bool {
			return b.ranks.highest(since, key[len(clearedPrefix):]).at < lately // unless it has been cleared again
		})
		_, err := b.buf.Submit(b.ctx, &batch)
		return err
	})
}
