package broker

import (
	"container/list"
	"context"
	"slices"
	"strings"

	"sluice/buffer"
	"sluice/internal/message"
)

// A snapshot is the retained messages that a new subscription is still to be sent. It
// is a place in the order of their topics, and reads them as the client takes them.
//
// It enters its mailbox by the dispatcher, so every value that was submitted before the
// subscription is on disk by then, and every later message is behind it. A value that
// has changed since is left out, because the message that changed it follows.
//
// For a persistent session at QoS 1 or 2 the place is on disk too.
type snapshot struct {
	sub      *subscription
	revision uint64 // the newest that had been offered when the subscription was made
	stored   bool

	// Guarded by the dispatcher's lock.
	element *list.Element
	late    map[uint64]bool // older revisions that were submitted after the subscription

	// Guarded by the mailbox's lock.
	from        string // the first topic that has not been read
	finished    bool
	interrupted bool             // the client has been away, and has missed what changed at QoS 0
	unsettled   []*snapshotValue // in order; the first is not settled
}

// A snapshotValue is a value that a stored snapshot has read.
type snapshotValue struct {
	of      *snapshot
	topic   string
	settled bool
}

// snapshotReach is the most topics that one page looks at.
const snapshotReach = 8192

// sendRetained needs Broker.mu.
func (b *Broker) sendRetained(batch *buffer.Batch, sub *subscription, system []*message.Message) *snapshot {
	for _, m := range system {
		if message.Match(sub.Filter, m.Topic) {
			b.handTo([]*subscription{sub}, m, 0, true)
		}
	}
	snap := &snapshot{sub: sub, revision: b.revision.Load(), stored: sub.session.stored && sub.QoS > 0}
	sub.session.footprint.Add(sub.footprint())
	snap.save(batch)
	return snap
}

// addSnapshot needs the session's lock.
func (s *session) addSnapshot(snap *snapshot) {
	if s.closed {
		s.b.dispatcher.forget(snap)
		return
	}
	s.slots.push(&slot{snapshot: snap})
	s.snapshots++
}

// A page is some of a snapshot's values.
type page struct {
	values   []outgoing
	from     string // where the next page begins
	finished bool
}

// readSnapshot reads a page of the snapshot that is first in the mailbox. It is called
// with the session's lock, and lets go of it to read: a filter may have to pass over
// very many topics.
func (c *Conn) readSnapshot(ctx context.Context, snap *snapshot) error {
	s := c.s
	from, interrupted, most := snap.from, snap.interrupted, c.readAhead()
	s.mu.Unlock()
	p, err := snap.read(from, interrupted, most)
	s.mu.Lock()
	switch {
	case err != nil:
		return err
	case s.conn != c:
		return c.left()
	}
	snap.from, snap.finished = p.from, p.finished
	for i := range p.values {
		if v := &p.values[i]; snap.stored {
			v.value = &snapshotValue{of: snap, topic: v.m.Topic}
			snap.unsettled = append(snap.unsettled, v.value)
		}
	}
	s.ready = append(s.ready, p.values...)
	if snap.finished {
		s.forget(s.slots.first())
		s.slots.pop()
		s.b.writeBehind(func(batch *buffer.Batch) {
			batch.Lazy = true
			snap.save(batch)
		})
	}
	return ctx.Err()
}

func (snap *snapshot) read(from string, interrupted bool, most amount) (p page, err error) {
	b, filter := snap.sub.session.b, snap.sub.Filter
	now, bytes := b.buf.Now(), 0
	add := func(topic string) error {
		data, found, err := b.buf.Get(retainedPrefix + topic)
		if !found {
			return err
		}
		m := new(message.Message)
		revision, err := decodeRetained(data, m)
		if err != nil {
			b.drop(dropUnreadable, topic)
			return nil
		}
		t := terms{qos: min(m.QoS, snap.sub.QoS), retain: true, ids: string(snap.sub.appendID(nil))}
		follows := snap.predates(revision) && (t.qos > 0 || !interrupted)
		if !follows && !m.Expired(now) {
			p.values, bytes = append(p.values, outgoing{terms: t, m: m}), bytes+len(data)
		}
		return nil
	}

	p.finished = true
	wild := strings.IndexAny(filter, "+#")
	if wild < 0 {
		err = add(filter)
		return p, err
	}
	prefix := filter[:wild]
	if parent := strings.TrimSuffix(prefix, "/"); parent != "" && filter[wild] == '#' && from <= parent {
		if err := add(parent); err != nil { // a/# matches a
			return p, err
		}
	}
	reach := snapshotReach
	err = b.buf.ScanKeys(retainedPrefix+prefix, retainedPrefix+max(from, prefix), func(key string) error {
		topic := key[len(retainedPrefix):]
		if reach == 0 || len(p.values) >= most.messages || bytes >= most.bytes {
			p.from, p.finished = strings.Clone(topic), false
			return buffer.StopScan
		}
		reach--
		if !message.Match(filter, topic) {
			return nil
		}
		return add(topic)
	})
	return p, err
}

// predates reports whether a value was submitted after the subscription. A revision
// that this run has not reached is from before the clock was set back, and so is old.
func (snap *snapshot) predates(revision uint64) bool {
	b := snap.sub.session.b
	if revision > snap.revision {
		return revision <= b.revision.Load()
	}
	b.dispatcher.mu.Lock()
	defer b.dispatcher.mu.Unlock()
	return snap.late[revision]
}

// settleValue moves a stored snapshot's place on. saveSnapshots must follow.
func (s *session) settleValue(v *snapshotValue) {
	snap := v.of
	v.settled = true
	for len(snap.unsettled) > 0 && snap.unsettled[0].settled {
		snap.unsettled[0] = nil
		snap.unsettled = snap.unsettled[1:]
	}
	if !slices.Contains(s.advanced, snap) {
		s.advanced = append(s.advanced, snap)
	}
	s.settled = true
}

func (s *session) saveSnapshots(batch *buffer.Batch) {
	for _, snap := range s.advanced {
		snap.save(batch)
	}
	s.advanced = nil
}
