package broker

import (
	"errors"
	"math"
	"slices"
	"strings"
	"time"

	"sluice/buffer"
	"sluice/internal/message"
)

// A retained message is a key of the buffer's state, and the broker keeps nothing of it
// in memory. Each value has a revision, which rises with each offer and starts from the
// steady clock, so that a snapshot can tell which values are newer than it is.

// stageRetained needs Broker.mu.
func (b *Broker) stageRetained(batch *buffer.Batch, m *message.Message, o *offer, w *scratch) {
	o.revision, o.wrote = b.revision.Add(1), true
	o.keep(m)
	key := retainedPrefix + m.Topic
	if len(m.Payload) == 0 {
		b.replaceRetained(batch, o, nil)
		return
	}
	sp := b.spaceOf(m.Topic)
	w.data = appendRetained(w.data[:0], o.revision, m)
	limited := sp.Retained > 0 || sp.RetainedSize > 0
	isNew, growth := true, int64(len(w.data))
	if limited || b.buf.Fill() >= fillShared {
		// A value that cannot be read counts as absent, which only asks for more room.
		if old, found, err := b.buf.Get(key); found && err == nil {
			isNew, growth = false, growth-int64(len(old))
		}
	}
	if limited && b.exceedsRetained(sp, m.Topic, isNew, growth) {
		// No value is better than one that is out of date.
		b.drop(dropNotRetained, m.Topic)
		batch.Delete(key)
		return
	}
	b.replaceRetained(batch, o, w.data)
	if growth > 0 {
		o.grows, o.needsRoom = sp, true
		sp.held.Add(growth + itemOverhead)
	}
}

// Retain stages a message as its topic's retained value, and delivers it to nobody. It is
// for one that subscribers have been offered already, with no retain flag.
func (b *Broker) Retain(batch *buffer.Batch, m *message.Message) {
	if strings.HasPrefix(m.Topic, queueRoot) {
		return
	}
	w := scratches.Get().(*scratch)
	defer scratches.Put(w)
	b.mu.RLock()
	o := &offer{size: sizeOf(m), newest: b.newest}
	b.stageRetained(batch, m, o, w)
	b.mu.RUnlock()
	b.follow(batch, m, o)
}

// EachRetained calls visit for the retained messages that a filter matches, until it fails.
func (b *Broker) EachRetained(filter string, visit func(*message.Message) error) error {
	prefix := filter
	if wild := strings.IndexAny(filter, "+#"); wild >= 0 {
		prefix = strings.TrimSuffix(filter[:wild], "/") // a/# matches a
	}
	return b.buf.Scan(retainedPrefix+prefix, func(key string, value []byte) error {
		m := new(message.Message)
		if _, err := decodeRetained(value, m); err != nil || !message.Match(filter, key[len(retainedPrefix):]) {
			return nil //nolint:nilerr // a value that is damaged costs only itself
		}
		now := b.buf.Now()
		if m.Expired(now) {
			return nil
		}
		if m.TTL > 0 {
			m.TTL, m.Received = m.Remaining(now), now
		}
		return visit(m)
	})
}

func (b *Broker) exceedsRetained(sp *space, topic string, isNew bool, growth int64) bool {
	values, bytes := b.retainedIn(sp)
	if sp.tenant != "" && strings.HasPrefix(topic, "$") {
		// These lie under no one prefix for each tenant, so all of them count.
		more, moreBytes := b.buf.StateSize(retainedPrefix + "$")
		values, bytes = values+more, bytes+moreBytes
	}
	return isNew && reached(values, sp.Retained) || growth > 0 && reached(bytes+growth-1, sp.RetainedSize)
}

// retainedIn measures a space's retained messages. It needs Broker.mu.
func (b *Broker) retainedIn(sp *space) (values int, bytes int64) {
	if sp.tenant != "" {
		return b.buf.StateSize(retainedPrefix + message.TenantsLevel + "/" + sp.tenant + "/")
	}
	values, bytes = b.buf.StateSize(retainedPrefix)
	if b.hasTenants() {
		theirs, theirBytes := b.buf.StateSize(retainedPrefix + message.TenantsLevel + "/")
		values, bytes = values-theirs, bytes-theirBytes
	}
	return values, bytes
}

// applyRetained follows the commit of a retained value.
func (b *Broker) applyRetained(o *offer) {
	b.noteExpiry(o.m)
	if o.newestAtSubmit <= o.newest {
		return
	}
	// Whoever subscribed between the offer and its submission was too late for the
	// message and too early for the value, and would be left with the old one.
	served := map[*mailbox]bool{}
	for _, p := range o.fanOuts {
		for _, box := range p.boxes {
			served[box] = true
		}
	}
	b.mu.RLock()
	defer b.mu.RUnlock()
	late := slices.DeleteFunc(b.index.Match(o.m.Topic, nil), func(sub *subscription) bool {
		return sub.serial <= o.newest || sub.serial > o.newestAtSubmit || sub.group != nil || served[&sub.session.mailbox]
	})
	b.handTo(late, o.m, o.origin, false)
}

func (b *Broker) noteExpiry(m *message.Message) {
	if m.TTL <= 0 {
		return
	}
	for due := m.Received + int64(m.TTL); ; {
		next := b.nextExpiry.Load()
		if next <= due || b.nextExpiry.CompareAndSwap(next, due) {
			return
		}
	}
}

const (
	sweepPage = 4096
	sweepRest = 20 // how many times as long as a sweep took the next is put off
)

// watchExpiry frees the room of retained values that have expired, until the broker
// is closed. A sweep reads every value, so there is one only after a start and when a
// value is due. No subscriber is sent an expired value meanwhile.
func (b *Broker) watchExpiry() {
	for rest := systemInterval; ; {
		select {
		case <-b.ctx.Done():
			return
		case <-time.After(rest):
		}
		began := time.Now()
		if b.nextExpiry.Load() <= b.buf.Now() {
			b.nextExpiry.Store(math.MaxInt64)
			if err := b.sweepRetained(); err != nil && b.ctx.Err() == nil {
				b.nextExpiry.Store(0)
				b.log.Warn("cannot delete the retained messages that have expired; it will be tried again", "error", err)
			}
		}
		rest = max(systemInterval, sweepRest*time.Since(began))
	}
}

func (b *Broker) sweepRetained() error {
	var expired []string
	now := b.buf.Now()
	err := b.buf.Scan(retainedPrefix, func(key string, value []byte) error {
		var m message.Message
		if _, err := decodeRetained(value, &m); err != nil || !m.Expired(now) {
			b.noteExpiry(&m)
			return b.ctx.Err()
		}
		expired = append(expired, key[len(retainedPrefix):])
		if len(expired) < sweepPage {
			return nil
		}
		page := expired
		expired = nil
		return b.deleteExpired(page, now)
	})
	if err != nil || len(expired) == 0 {
		return err
	}
	return b.deleteExpired(expired, now)
}

// deleteExpired must not delete a newer value, which may be submitted at any time. One
// that was submitted before the topics are watched is seen by reading again after a
// flush, and a later one takes its topic off the watch.
func (b *Broker) deleteExpired(topics []string, now int64) error {
	b.dispatcher.watch(topics)
	defer b.dispatcher.watch(nil)
	if err := b.flush(b.ctx); err != nil {
		return err
	}
	for _, topic := range topics {
		value, found, err := b.buf.Get(retainedPrefix + topic)
		if err != nil {
			return err
		}
		var m message.Message
		if _, err := decodeRetained(value, &m); !found || err != nil || !m.Expired(now) {
			continue
		}
		batch := buffer.Batch{Lazy: true}
		batch.Delete(retainedPrefix + topic)
		batch.When(func() bool { return b.dispatcher.watches(topic) })
		if _, err := b.buf.TrySubmit(b.ctx, &batch); err != nil && !errors.Is(err, buffer.ErrFull) {
			return err
		}
	}
	return nil
}
