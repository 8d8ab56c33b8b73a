package broker

import (
	"slices"
	"strings"
	"sync/atomic"

	"github.com/tidwall/btree"

	"sluice/buffer"
	"sluice/internal/message"
)

// A retainedValue stands for a retained message, whose body stays on disk.
type retainedValue struct {
	topic   string
	version uint64
	size    int64
	expires int64       // by the steady clock; zero is never
	pending atomic.Bool // a newer value is staged, which deleting this one's key could remove
}

// A retainedStore is the retained topics, in order. Broker.mu guards it.
type retainedStore struct {
	byTopic  btree.Map[string, *retainedValue]
	bytes    int64
	expiring int
}

func (b *Broker) setRetained(topic string, version uint64, m *message.Message) {
	r := &b.retained
	b.removeRetained(topic)
	if len(m.Payload) == 0 {
		return
	}
	v := &retainedValue{topic: strings.Clone(topic), version: version, size: retainedSize(m)}
	if m.TTL > 0 {
		v.expires = m.Received + int64(m.TTL)
		r.expiring++
	}
	r.byTopic.Set(v.topic, v)
	r.bytes += v.size
	b.countRetained(v, 1)
}

func (b *Broker) removeRetained(topic string) {
	r := &b.retained
	if old, ok := r.byTopic.Delete(topic); ok {
		r.bytes -= old.size
		b.countRetained(old, -1)
		if old.expires != 0 {
			r.expiring--
		}
	}
}

func retainedSize(m *message.Message) int64 { return sizeOf(m) - messageOverhead }

func (b *Broker) stageRetained(batch *buffer.Batch, m *message.Message, o *offer, w *scratch) {
	o.version, o.retain, o.wrote = b.serial.Add(1), true, true
	o.keep(m)
	sp := b.spaceOf(m.Topic)
	count, growth := sp.retained+1, retainedSize(m)
	if old, ok := b.retained.byTopic.Get(m.Topic); ok {
		old.pending.Store(true)
		count, growth = count-1, growth-old.size
	}
	fits := count <= max(sp.Retained, sp.retained) && (growth <= 0 || sp.retainedBytes+growth <= sp.RetainedSize && b.roomFor(sp))
	if len(m.Payload) > 0 && fits {
		w.data = appendRetained(w.data[:0], o.version, m)
		batch.Put(retainedPrefix+m.Topic, w.data)
		return
	}
	if len(m.Payload) > 0 {
		b.drop(dropNotRetained, m.Topic)
	}
	// With no room for the new value, none is better than one that is out of date.
	o.version = 0
	batch.Delete(retainedPrefix + m.Topic)
}

// applyRetained makes a committed value the one that subscribers are sent.
func (b *Broker) applyRetained(o *offer) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if o.version == 0 {
		b.removeRetained(o.m.Topic)
	} else {
		b.setRetained(o.m.Topic, o.version, o.m)
	}
	if b.newest == o.newest {
		return
	}
	// Whoever subscribed while it was being committed was too late for the message
	// and too early for the value, and would be left with the old one.
	late := slices.DeleteFunc(b.index.Match(o.m.Topic, nil), func(sub *subscription) bool {
		return sub.serial <= o.newest || sub.group != nil || sub.NoLocal && sub.holder == o.origin
	})
	b.handTo(late, o.m, false)
}

// A snapshot is the retained values that a new subscription matched.
type snapshot struct {
	sub    *subscription
	values []*retainedValue
}

// sendRetained needs Broker.mu.
func (b *Broker) sendRetained(sub *subscription, system []*message.Message) {
	for _, m := range system {
		if message.Match(sub.Filter, m.Topic) {
			b.handTo([]*subscription{sub}, m, true)
		}
	}
	prefix, wild := sub.Filter, strings.IndexAny(sub.Filter, "+#")
	if wild >= 0 {
		prefix = strings.TrimSuffix(prefix[:wild], "/") // a/# matches a
	}
	var values []*retainedValue
	b.retained.byTopic.Ascend(prefix, func(topic string, v *retainedValue) bool {
		if message.Match(sub.Filter, topic) {
			values = append(values, v)
		}
		return wild >= 0 && strings.HasPrefix(topic, prefix)
	})
	if len(values) == 0 {
		return
	}
	s := sub.session
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pressure.Load()&full != 0 {
		b.dropped[dropQueueFull].Add(uint64(len(values) - 1))
		b.drop(dropQueueFull, s.name)
		return
	}
	s.slots.push(&slot{snapshot: &snapshot{sub, values}})
	s.waiting += len(values)
	s.gauge()
}

// readRetained reads the next value of the snapshot that is first in the mailbox.
func (x *mailbox) readRetained(snap *snapshot) error {
	v := snap.values[0]
	data, ok, err := x.b.buf.Get(retainedPrefix + v.topic)
	if err != nil {
		return err
	}
	x.waiting--
	if snap.values = snap.values[1:]; len(snap.values) == 0 {
		x.slots.pop()
	}
	if !ok {
		return nil
	}
	m := new(message.Message)
	// A value that has changed since is left out: the message that changed it is
	// behind this one in the mailbox.
	if version, err := decodeRetained(data, m); err != nil {
		x.b.drop(dropUnreadable, v.topic)
	} else if version == v.version {
		t := terms{qos: min(m.QoS, snap.sub.QoS), retain: true, ids: string(snap.sub.appendID(nil))}
		x.ready = append(x.ready, parcel{terms: t, m: m})
	}
	return nil
}

// sweepRetained frees the room of values that have expired.
func (b *Broker) sweepRetained() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.retained.expiring == 0 {
		return
	}
	var expired []string
	now := b.buf.Now()
	b.retained.byTopic.Scan(func(topic string, v *retainedValue) bool {
		if v.expires != 0 && v.expires <= now && !v.pending.Load() {
			expired = append(expired, topic)
		}
		return true
	})
	b.writeBehind(func(batch *buffer.Batch) {
		for _, topic := range expired {
			b.removeRetained(topic)
			batch.Delete(retainedPrefix + topic)
		}
	})
}
