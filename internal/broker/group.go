package broker

import (
	"maps"
	"slices"
	"sync/atomic"

	"sluice/internal/message"
)

// A group is a shared subscription or a queue: a mailbox whose messages are
// dealt in turn to the members that have room for them.
type group struct {
	mailbox
	entry *subscription // a shared subscription's place in the index; nil for a queue

	wide bool // it has a twin

	// Guarded by Broker.mu.
	persistent int // members whose sessions are on disk

	// Written under both Broker.mu and the mailbox's lock.
	members []*subscription

	turn     int          // guarded by the mailbox's lock
	returned []uint64     // items that streams have given back, sorted; guarded likewise
	out      atomic.Int64 // messages dealt and not yet settled
}

func (b *Broker) newGroup(serial uint64, name, queue, topics string) *group {
	g := new(group)
	g.b, g.serial, g.name, g.queue, g.owner, g.tenant = b, serial, name, queue, g, message.Tenant(topics)
	g.space.Store(b.space(g.tenant))
	return g
}

// groups needs Broker.mu.
func (b *Broker) groups() []*group {
	return slices.AppendSeq(slices.Collect(maps.Values(b.shares)), maps.Values(b.queues))
}

// queueFor and shareFor find a group, or start it. They need Broker.mu.
func (b *Broker) queueFor(topic string) *group {
	if b.queues[topic] == nil {
		b.queues[topic] = b.newGroup(b.serial.Add(1), topic, queuePrefix+topic, topic)
		b.spaceOf(topic).queues++
	}
	return b.queues[topic]
}

func (b *Broker) shareFor(filter string, serial uint64) *group {
	if b.shares[filter] == nil {
		inner, _ := matching(filter) // checked by Subscribe
		g := b.newGroup(serial, filter, queueName(serial), inner)
		g.entry = &subscription{Subscription: Subscription{Filter: inner}, serial: serial, holder: serial, group: g}
		_, g.wide = twin(filter)
		b.index.Add(inner, g.entry)
		b.shares[filter] = g
	}
	return b.shares[filter]
}

func (g *group) join(sub *subscription) {
	sub.group = g
	g.count(sub.session, 1)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.members = append(g.members, sub)
	s := sub.session
	s.mu.Lock()
	defer s.mu.Unlock()
	s.members = append(slices.Clip(s.members), sub)
}

// leave also ends a shared subscription that has no member left.
func (g *group) leave(sub *subscription) {
	s := sub.session
	g.count(s, -1)
	is := func(other *subscription) bool { return other == sub }
	g.mu.Lock()
	defer g.mu.Unlock()
	g.members = slices.DeleteFunc(g.members, is)
	s.mu.Lock()
	s.members = slices.DeleteFunc(slices.Clone(s.members), is)
	s.mu.Unlock()
	if len(g.members) == 0 && g.entry != nil {
		g.b.index.Remove(g.entry.Filter, g.entry)
		delete(g.b.shares, g.name)
		g.close()
	} else {
		g.retireIfIdle()
	}
}

// retireIfIdle forgets a queue that nobody uses, once the buffer shows it empty:
// a group that started anew before that would read its old items again. It needs
// Broker.mu and the group's lock.
func (g *group) retireIfIdle() {
	if len(g.members) == 0 && g.waiting == 0 && len(g.ready) == 0 && g.out.Load() == 0 && g.purges == 0 {
		if items, _ := g.b.buf.QueueSize(g.queue); items == 0 {
			delete(g.b.queues, g.name)
			g.space.Load().queues--
		}
	}
}

func (b *Broker) sweepQueues() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, g := range b.queues {
		g.mu.Lock()
		g.retireIfIdle()
		g.mu.Unlock()
	}
}

func (g *group) count(s *session, n int) {
	if s.stored {
		g.persistent += n
	}
	if s.conn != nil {
		g.readers.Add(int32(n))
	}
}

// notify deals what waits, until no member has room.
func (g *group) notify() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for passed := 0; passed < len(g.members); {
		p, ok, err := g.nextInOrder(amount{readAhead, readAheadBytes})
		if err != nil {
			g.b.log.Error("cannot read the messages that wait", "for", g.name, "error", err)
		}
		if !ok {
			return
		}
		for passed = 0; passed < len(g.members); passed++ {
			g.turn = (g.turn + 1) % len(g.members)
			if g.members[g.turn].take(p) {
				break
			}
		}
		if passed == len(g.members) {
			g.putBack(p)
		}
	}
}

// take puts a group's message in the member's mailbox, if it can use one now.
func (sub *subscription) take(p outgoing) bool {
	s := sub.session
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conn == nil || sub.held.Load() >= int64(s.conn.limit) || sub.heldBytes.Load() >= windowBytes {
		return false
	}
	p.via = sub
	p.count(1)
	s.slots.push(&slot{dealt: new(p)})
	s.waiting++
	s.wakeIfUseful()
	return true
}

// count notes that a member has taken (1) or settled (-1) a dealt message.
func (p *outgoing) count(n int64) {
	if sub := p.via; sub != nil {
		sub.held.Add(n)
		sub.heldBytes.Add(n * int64(len(p.m.Payload)))
		sub.group.out.Add(n)
	}
}

// delivery gives the terms on which the session gets a message. A dealt one
// keeps the publisher's, in case it has to go to another member.
func (p *outgoing) delivery() terms {
	sub := p.via
	if sub == nil {
		return p.terms
	}
	return terms{qos: min(p.qos, sub.QoS), retain: p.retain && sub.RetainAsPublished, ids: string(sub.appendID(nil))}
}

// giveBack returns dealt messages to their groups, in order and ahead of what
// waits there. The caller must notify the groups that it returns.
func giveBack(messages []outgoing) (groups []*group) {
	byGroup := map[*group][]outgoing{}
	for _, p := range messages {
		byGroup[p.via.group] = append(byGroup[p.via.group], p)
	}
	for g, back := range byGroup {
		g.mu.Lock()
		for i := range back {
			back[i].count(-1)
			back[i].via = nil
		}
		if !g.closed {
			g.putBack(back...)
		}
		g.mu.Unlock()
		groups = append(groups, g)
	}
	return groups
}
