package broker

import (
	"context"
	"fmt"
	"slices"
	"time"

	"sluice/buffer"
	"sluice/internal/message"
)

// What another broker has kept is imported before any client connects. It is offered to
// nobody, and no limit in the config drops any of it.

// An ImportedSession is a persistent session that has no connection.
type ImportedSession struct {
	Name          string
	Expiry        time.Duration  // how long it outlives a connection
	Left          time.Duration  // how much of that is left
	Subscriptions []Subscription // whose filters pass CheckFilter
	// Deliveries are oldest first. One of QoS 2 that has an ID keeps it, since the client
	// may know it by that.
	Deliveries []Delivery
	// State is the adapter's, by the keys that follow Conn.StatePrefix.
	State map[string][]byte
}

// CheckFilter says why a subscription cannot have this filter.
func CheckFilter(filter string) error {
	_, err := matching(filter)
	return err
}

// importBatch is about how many bytes are imported in one commit.
const importBatch = 256 << 10

var errImportRoom = fmt.Errorf("%w: the buffer has no room for all of it; raise buffer.max_size", ErrLimit)

// importEach stages n things, and returns once they are on disk.
func (b *Broker) importEach(ctx context.Context, n int, stage func(batch *buffer.Batch, i int)) error {
	for i := 0; i < n; {
		if b.buf.Fill() >= fillBacklog {
			return errImportRoom
		}
		receipt, err := b.write(func(batch *buffer.Batch) {
			for ; i < n && batch.Size() < importBatch; i++ {
				stage(batch, i)
			}
		})
		if err != nil {
			return err
		}
		if err := receipt.Wait(ctx); err != nil {
			return err
		}
	}
	return nil
}

// ImportRetained stores retained messages.
func (b *Broker) ImportRetained(ctx context.Context, messages []*message.Message) error {
	return b.importEach(ctx, len(messages), func(batch *buffer.Batch, i int) {
		m := messages[i]
		b.noteExpiry(m)
		batch.Put(retainedPrefix+m.Topic, appendRetained(nil, b.revision.Add(1), m))
	})
}

// ImportSessions stores sessions, each in place of any of its name. Their names must differ.
func (b *Broker) ImportSessions(ctx context.Context, all []ImportedSession) error {
	type item struct {
		s *session
		d *Delivery
	}
	var items []item
	sessions := make([]*session, len(all))
	b.mu.Lock()
	for i := range all {
		if old := b.named[all[i].Name]; old != nil {
			b.end(old)
		}
		sessions[i] = b.newSession(b.serial.Add(1), all[i].Name, "")
		for j := range all[i].Deliveries {
			if d := &all[i].Deliveries[j]; !d.keepsID() {
				items = append(items, item{sessions[i], d})
			}
		}
	}
	b.mu.Unlock()

	err := b.importEach(ctx, len(all), func(batch *buffer.Batch, i int) { sessions[i].adopt(batch, &all[i]) })
	if err != nil {
		return err
	}
	var data []byte
	err = b.importEach(ctx, len(items), func(batch *buffer.Batch, i int) {
		data = appendOutgoing(data[:0], items[i].d.terms(), items[i].d.Message)
		batch.Push(data, items[i].s.queue)
	})
	if err != nil {
		return err
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	for i, s := range sessions {
		if n, size := b.buf.QueueSize(s.queue); n > 0 {
			s.mu.Lock()
			s.addStored(n, size)
			s.mu.Unlock()
		}
		b.leave(s, min(all[i].Left, s.expiry))
	}
	return nil
}

func (d *Delivery) keepsID() bool { return d.QoS == 2 && d.ID != 0 }

func (d *Delivery) terms() terms {
	var ids []byte
	for _, id := range d.SubscriptionIDs {
		ids = (&subscription{Subscription: Subscription{ID: id}}).appendID(ids)
	}
	return terms{qos: d.QoS, retain: d.Retain, ids: string(ids)}
}

// adopt gives a new session all of an imported one but its queue.
func (s *session) adopt(batch *buffer.Batch, from *ImportedSession) {
	s.b.mu.Lock()
	defer s.b.mu.Unlock()
	s.mu.Lock()
	s.stored, s.expiry = true, min(from.Expiry, s.b.cfg.MaxSessionExpiry)
	for i := range from.Deliveries {
		d := &from.Deliveries[i]
		if !d.keepsID() || slices.ContainsFunc(s.flights, func(f flight) bool { return f.id == d.ID }) {
			continue
		}
		f := flight{outgoing: outgoing{terms: d.terms()}, id: d.ID, received: d.Release}
		if !d.Release {
			f.m, f.dup, f.size = d.Message.Clone(), true, int32(len(d.Message.Payload))
		}
		s.saveFlight(batch, &f)
		s.flights, s.unsent, s.bytes = append(s.flights, f), s.unsent+1, s.bytes+int(f.size)
	}
	s.mu.Unlock()
	s.save(batch, 0)
	for _, sub := range from.Subscriptions {
		s.subscribe(batch, sub)
	}
	for key, value := range from.State {
		batch.Put(sessionKey(s.serial, adapterPart+key), value)
	}
}
