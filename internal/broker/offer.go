package broker

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"sluice/buffer"
	"sluice/internal/message"
	"sluice/internal/wire/sparkplug"
)

// messageOverhead is about what a message in memory costs beyond its bytes.
const messageOverhead = 384

// An offer is what one message, or one change of subscriptions, does to the mailboxes
// once it is committed.
type offer struct {
	m       *message.Message // a copy, if anything in memory needs one
	fanOuts []*fanOut
	queued  string // the $queue/ topic that it was pushed to, if any
	size    int64
	wrote   bool // it staged something, which can be read only once synced
	durable bool // nobody may see it until it is synced
	receipt buffer.Receipt

	// What hasRoom asks, besides the mailboxes of the stored fanOuts.
	needsRoom bool
	grows     *space // by a retained value, or by a new queue
	queue     *group

	contest        *contest // of the retained value, at a site of a pair
	revision       uint64   // of the retained value, if it sets or clears one
	origin         uint64
	newest         uint64 // the latest subscription when it was made
	newestAtSubmit uint64

	snapshots []*snapshot
	purged    *group
}

// scratch is what one Offer works in.
type scratch struct {
	matches []*subscription
	fanOuts map[fanOutKey]*fanOut
	last    *fanOut
	lastKey fanOutKey
	queues  []string
	data    []byte
}

type fanOutKey struct {
	terms
	stored bool
}

var scratches = sync.Pool{New: func() any { return &scratch{fanOuts: map[fanOutKey]*fanOut{}} }}

// Offer stages in batch what subscribers are owed of m, and reports whether
// anyone wanted it. Nothing happens unless the batch is submitted. It borrows
// m, and allocates nothing for a message that nobody wants. If there is no room for
// what it stages, the batch waits. It fails, with ErrLimit, only for a queue that is
// at a limit in the config.
func (b *Broker) Offer(batch *buffer.Batch, m *message.Message) (taken bool, err error) {
	if sparkplug.IsCertificate(m.Topic) && len(m.Payload) > 0 { // only a birth sets one, though a client may clear it
		return false, nil
	}
	b.offerCertificate(batch, m)
	return b.offer(batch, m)
}

func (b *Broker) offer(batch *buffer.Batch, m *message.Message) (taken bool, err error) {
	contest := b.enterContest(m)
	if contest.overtakes(m) {
		return true, nil
	}
	if strings.HasPrefix(m.Topic, "$") {
		if IsSystem(m.Topic) {
			return false, nil
		}
	} else if !m.Retain && b.listening.Load() == 0 {
		return false, nil
	}
	w := scratches.Get().(*scratch)
	defer scratches.Put(w)
	queued := strings.HasPrefix(m.Topic, queueRoot)

	b.mu.RLock()
	w.matches = b.index.Match(m.Topic, w.matches[:0])
	if len(w.matches) == 0 && !m.Retain && !queued {
		b.mu.RUnlock()
		return false, nil
	}
	o := &offer{size: sizeOf(m), origin: m.Origin, newest: b.newest, contest: contest}
	if queued {
		err = b.stageQueued(batch, m, o, w)
	} else {
		b.stageCopies(batch, m, o, w)
		if m.Retain {
			b.stageRetained(batch, m, o, w)
		}
	}
	b.mu.RUnlock()
	clear(w.matches)
	if err != nil {
		return false, err
	}
	b.follow(batch, m, o)
	return true, nil
}

// follow has a batch wait for the room that an offer needs, and the offer dispatched behind it.
func (b *Broker) follow(batch *buffer.Batch, m *message.Message, o *offer) {
	if o.wrote {
		batch.Lazy = false
	}
	if o.needsRoom {
		batch.When(func() bool { return b.hasRoom(o) })
	}
	o.durable = o.wrote || m.QoS > 0
	time.Sleep(o.pause())
	b.awaitDispatcher()
	b.dispatchWith(batch, o)
}

func sizeOf(m *message.Message) int64 {
	n := messageOverhead + len(m.Topic) + len(m.Key) + len(m.Payload) + len(m.ContentType) + len(m.ReplyTo) + len(m.Correlation)
	for _, h := range m.Headers {
		n += 32 + len(h.Name) + len(h.Value)
	}
	return int64(n)
}

func (o *offer) keep(m *message.Message) *message.Message {
	if o.m == nil {
		o.m = m.Clone()
	}
	return o.m
}

// A recipient is a mailbox that a message matched.
type recipient struct {
	terms
	box     *mailbox
	durable bool // it must be on disk before the publisher's ack
}

// recipients calls f once for each group, and once for each session however many
// of its subscriptions match. It needs Broker.mu, and reorders matches.
func recipients(matches []*subscription, m *message.Message, origin uint64, f func(recipient)) {
	slices.SortFunc(matches, func(x, y *subscription) int { return cmp.Compare(x.holder, y.holder) })
	for i := 0; i < len(matches); {
		first := matches[i]
		if g := first.group; g != nil {
			i++
			if g.wide && g.b.hasTenants() && amongTenants(m.Topic) {
				continue
			}
			// The terms are the publisher's until the message is dealt to a member.
			if durable := g.persistent > 0 && m.QoS > 0; durable || g.readers.Load() > 0 {
				f(recipient{terms{qos: m.QoS, retain: m.Retain}, &g.mailbox, durable})
			}
			continue
		}
		s, wanted := first.session, false
		var t terms
		var ids []byte
		for ; i < len(matches) && matches[i].holder == first.holder; i++ {
			if sub := matches[i]; !sub.NoLocal || origin != s.serial {
				wanted = true
				t.qos = max(t.qos, min(sub.QoS, m.QoS))
				t.retain = t.retain || m.Retain && sub.RetainAsPublished
				ids = sub.appendID(ids)
			}
		}
		t.ids = string(ids)
		durable := s.stored && (t.qos > 0 || s.conn == nil && s.b.cfg.QueueQoS0)
		if wanted && (durable || s.conn != nil) {
			f(recipient{t, &s.mailbox, durable})
		}
	}
}

func (sub *subscription) appendID(ids []byte) []byte {
	if sub.ID == 0 {
		return ids
	}
	return binary.AppendUvarint(ids, uint64(sub.ID))
}

// stageCopies decides for each recipient whether its copy is in memory or on disk.
func (b *Broker) stageCopies(batch *buffer.Batch, m *message.Message, o *offer, w *scratch) {
	// Subscribers share their copies, so each may go past its part while there is plenty.
	used := b.inMemory.Load()
	short, plenty := used >= int64(b.cfg.Memory), used < int64(b.cfg.Memory)/4*3
	recipients(w.matches, m, o.origin, func(r recipient) {
		pressure := r.box.pressure.Load()
		spill := short || !plenty && pressure&spilling != 0
		switch {
		case pressure&full != 0:
			b.drop(dropQueueFull, r.box.name)
		case !r.durable && !spill:
			w.add(o, fanOutKey{r.terms, false}, r.box).m = o.keep(m)
		case r.qos > 0:
			o.needsRoom = true
			w.add(o, fanOutKey{r.terms, true}, r.box)
		case b.buf.Fill() < fillQoS0 && !b.lacksRoom(r.box.space.Load()):
			w.add(o, fanOutKey{r.terms, true}, r.box)
		case pressure&backlogged == 0 && used < 2*int64(b.cfg.Memory):
			// Others have taken the memory and the disk, and must not blind one that keeps up.
			w.add(o, fanOutKey{r.terms, false}, r.box).m = o.keep(m)
		default:
			b.drop(dropDiskFull, r.box.name)
		}
	})
	for _, p := range o.fanOuts {
		if p.m != nil {
			continue
		}
		w.queues = w.queues[:0]
		for _, box := range p.boxes {
			w.queues = append(w.queues, box.queue)
		}
		w.data = appendOutgoing(w.data[:0], p.terms, m)
		batch.Push(w.data, w.queues...)
		p.size, o.wrote = int64(len(w.data)), true
		if b.hasTenants() {
			for _, box := range p.boxes {
				box.space.Load().held.Add(p.size + itemOverhead)
			}
		}
	}
	w.last = nil
	clear(w.fanOuts)
}

// add puts box among those that share a fanOut. Most messages have just one fanOut,
// so the map is filled only when a second is needed.
func (w *scratch) add(o *offer, key fanOutKey, box *mailbox) *fanOut {
	if w.last == nil || w.lastKey != key {
		if w.last != nil {
			w.fanOuts[w.lastKey] = w.last
		}
		w.last, w.lastKey = w.fanOuts[key], key
		if w.last == nil {
			w.last = &fanOut{terms: key.terms, size: o.size}
			if len(o.fanOuts) == 0 {
				w.last.boxes = make([]*mailbox, 0, len(w.matches))
			}
			o.fanOuts = append(o.fanOuts, w.last)
		}
	}
	w.last.boxes = append(w.last.boxes, box)
	return w.last
}

// stageQueued refuses a message at a limit, where a session would drop it: a queue is
// its message's one destination, so the publisher can keep it and nobody else misses it.
func (b *Broker) stageQueued(batch *buffer.Batch, m *message.Message, o *offer, w *scratch) error {
	g, sp := b.queues[m.Topic], b.spaceOf(m.Topic)
	switch {
	case g == nil && sp.allowQueue() != nil:
		return sp.allowQueue()
	case g != nil && g.pressure.Load()&full != 0:
		return fmt.Errorf("%w: the queue is full; consume from it, or raise subscribers.max_queued or max_queued_size", ErrLimit)
	case g == nil:
		o.grows = sp
	}
	// A consumer may ask to acknowledge whatever it takes, however that was sent.
	w.data = appendOutgoing(w.data[:0], terms{qos: max(m.QoS, 1)}, m)
	batch.Push(w.data, queuePrefix+m.Topic)
	o.queued, o.size, o.wrote = strings.Clone(m.Topic), int64(len(w.data)), true
	o.queue, o.needsRoom = g, true
	sp.held.Add(o.size + itemOverhead)
	return nil
}

// handTo gives matches a message that has no commit of its own to be stored in.
// It needs Broker.mu.
func (b *Broker) handTo(matches []*subscription, m *message.Message, origin uint64, retain bool) {
	recipients(matches, m, origin, func(r recipient) {
		if r.qos == 0 && r.box.pressure.Load()&backlogged != 0 && IsSystem(m.Topic) {
			return // the next report will do as well
		}
		p := &fanOut{terms: r.terms, m: m, size: sizeOf(m)}
		p.retain = p.retain || retain
		b.charge(p, 1)
		b.place(p, r.box)
		r.box.owner.notify()
	})
}
