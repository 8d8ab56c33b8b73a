package broker

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"sluice/buffer"
	"sluice/internal/message"
)

// A loader rebuilds a broker from the buffer, under Broker.mu.
//
// Damage that takes a deletion brings back a session or a subscription beside the one
// that replaced it. So both are put in force newest first, and an older one is an orphan.
type loader struct {
	*Broker
	records   []storedSession
	parts     []storedPart
	subs      []storedSubscription
	snapshots []*snapshot
	waiting   []*will
	orphans   []string // keys to delete
	left      map[*session]int64
}

type storedSession struct {
	key, name, tenant string
	serial            uint64
	expiry            time.Duration
	left              int64
}

type storedSubscription struct {
	*subscription
	share uint64 // its group's serial
}

// A storedPart is a key under a session's name.
type storedPart struct {
	key, part string
	session   uint64
	value     []byte
}

func (b *Broker) load() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	l := loader{Broker: b, left: map[*session]int64{}}
	for _, prefix := range []string{sessionPrefix, willPrefix} {
		err := b.buf.Scan(prefix, func(key string, value []byte) error {
			if err := l.read(key, value); err != nil {
				return fmt.Errorf("%q: %w", key, err)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	l.restoreSessions()
	for _, p := range l.parts {
		if s := b.sessions[p.session]; s == nil {
			l.orphans = append(l.orphans, p.key)
		} else if err := l.readPart(s, p); err != nil {
			return fmt.Errorf("%q: %w", p.key, err)
		}
	}
	if l.serial.Load() > math.MaxInt64 { // new ones would wrap round to those in use
		return fmt.Errorf("a serial number is %w", errFormat)
	}
	queues := l.buf.Queues(queuePrefix)
	for _, queue := range queues {
		l.parseSerial(strings.TrimPrefix(queue, queuePrefix))
	}
	l.restoreSubscriptions()
	if _, err := b.write(func(batch *buffer.Batch) {
		for _, key := range l.orphans {
			batch.Delete(key)
		}
		l.readQueues(batch, queues)
	}); err != nil {
		return err
	}
	l.restoreSnapshots()
	l.restartClocks()
	return nil
}

// seen keeps new serials above one that is on disk.
func (l *loader) seen(serial uint64) uint64 {
	l.serial.Store(max(l.serial.Load(), serial))
	return serial
}

func (l *loader) parseSerial(text string) uint64 {
	serial, _ := strconv.ParseUint(text, 36, 64) // zero names nothing
	return l.seen(serial)
}

func (l *loader) read(key string, value []byte) error {
	f := fields(value)
	if serial, ok := strings.CutPrefix(key, willPrefix); ok {
		w := &will{serial: l.parseSerial(serial), name: f.Text(), delay: time.Duration(f.Varint()), due: f.Varint(), m: new(message.Message)}
		l.waiting = append(l.waiting, w)
		return decodeRest(&f, w.m)
	}
	serial, part, _ := strings.Cut(strings.TrimPrefix(key, sessionPrefix), "/")
	if part != "" {
		l.parts = append(l.parts, storedPart{key, part, l.parseSerial(serial), value})
		return nil
	}
	r := storedSession{key: key, serial: l.parseSerial(serial), name: f.Text(), expiry: time.Duration(f.Varint()), left: f.Varint()}
	r.tenant = string(f.Rest)
	if f.Short || r.name == "" {
		return errFormat
	}
	l.records = append(l.records, r)
	return nil
}

func (l *loader) restoreSessions() {
	slices.SortFunc(l.records, func(x, y storedSession) int { return cmp.Compare(y.serial, x.serial) })
	for _, r := range l.records {
		if l.named[r.name] != nil {
			l.orphans = append(l.orphans, r.key)
			continue
		}
		s := l.newSession(r.serial, r.name, r.tenant)
		s.stored, s.expiry, l.left[s] = true, min(r.expiry, l.cfg.MaxSessionExpiry), r.left
	}
}

func (l *loader) restoreSubscriptions() {
	slices.SortFunc(l.subs, func(x, y storedSubscription) int { return cmp.Compare(y.serial, x.serial) })
	for _, sub := range l.subs {
		if sub.session.subs[sub.Filter] != nil {
			l.orphans = append(l.orphans, sub.key())
		} else {
			l.list(sub.subscription, sub.share)
		}
	}
}

// restoreSnapshots puts each behind its session's queue, so that no older message of a
// topic follows its retained value.
func (l *loader) restoreSnapshots() {
	slices.SortFunc(l.snapshots, func(x, y *snapshot) int { return cmp.Compare(x.sub.serial, y.sub.serial) })
	for _, snap := range l.snapshots {
		snap.sub.session.footprint.Add(snap.sub.footprint())
		snap.sub.session.addSnapshot(snap)
	}
}

func (l *loader) readPart(s *session, p storedPart) error {
	f := fields(p.value)
	if serial, ok := strings.CutPrefix(p.part, subscriptionPart); ok {
		filter, options, id, share := f.Text(), f.Uvarint(), f.Uvarint(), f.Uvarint()
		if f.Short {
			return errFormat
		}
		l.subs = append(l.subs, storedSubscription{&subscription{
			Subscription: Subscription{
				Filter: filter, QoS: byte(options & 3), NoLocal: options&4 != 0, RetainAsPublished: options&8 != 0, ID: uint32(id),
			},
			serial: l.parseSerial(serial), holder: s.serial, session: s,
		}, l.seen(share)})
	} else if serial, ok := strings.CutPrefix(p.part, snapshotPart); ok {
		filter, qos, id, revision := f.Text(), f.Uvarint(), f.Uvarint(), f.Uvarint()
		if f.Short || qos > 2 || message.CheckFilter(filter) != nil {
			return errFormat
		}
		sub := &subscription{
			Subscription: Subscription{Filter: filter, QoS: byte(qos), ID: uint32(id)},
			serial:       l.parseSerial(serial), holder: s.serial, session: s,
		}
		l.snapshots = append(l.snapshots, &snapshot{sub: sub, revision: revision, stored: true, from: string(f.Rest), interrupted: true})
	} else if p.part == quietPart {
		quietSince := f.Varint()
		if f.Short {
			return errFormat
		}
		s.quietSince, s.quietSaved = min(quietSince, s.quietSince), true
	} else if id, ok := strings.CutPrefix(p.part, flightPart); ok {
		out := flight{id: uint16(l.parseSerial(id)), order: l.seen(f.Uvarint()), received: len(f.Rest) == 0}
		out.qos = 2
		if f.Short || out.order == 0 {
			return errFormat
		}
		if !out.received {
			var err error
			out.m, out.dup = new(message.Message), true
			out.terms, err = decodeOutgoing(f.Rest, out.m)
			if err != nil {
				return err
			}
			if out.qos != 2 {
				return errFormat
			}
			out.size = int32(len(out.m.Payload))
			s.bytes += len(out.m.Payload)
		}
		s.flights = append(s.flights, out)
		s.unsent++
	}
	return nil
}

// readQueues gives each queue to its mailbox, and drops those that have none.
func (l *loader) readQueues(batch *buffer.Batch, queues []string) {
	boxes := map[string]*mailbox{}
	for _, s := range l.sessions {
		boxes[s.queue] = &s.mailbox
		slices.SortFunc(s.flights, func(x, y flight) int { return cmp.Compare(x.order, y.order) })
	}
	for _, g := range l.shares {
		boxes[g.queue] = &g.mailbox
	}
	for _, queue := range queues {
		items, size := l.buf.QueueSize(queue)
		name, box := strings.TrimPrefix(queue, queuePrefix), boxes[queue]
		switch {
		case items == 0:
		case strings.HasPrefix(name, queueRoot):
			l.queueFor(name).addStored(items, size)
		case box != nil:
			box.addStored(items, size)
		default:
			batch.Drop(queue)
		}
	}
}

// restartClocks treats whoever was connected when Sluice stopped as gone from now.
func (l *loader) restartClocks() {
	now := l.buf.Now()
	slices.SortFunc(l.waiting, func(x, y *will) int { return cmp.Compare(x.serial, y.serial) })
	for _, w := range l.waiting {
		s := l.named[w.name]
		switch {
		case s == nil || s.serial > w.serial || w.m.Offer == message.Offered:
			l.scheduleWill(w, 0) // its session has ended, or only its routed copy is left
		case w.due != 0:
			l.scheduleWill(w, time.Duration(w.due-now))
		default:
			l.scheduleWill(w, min(w.delay, s.expiry))
		}
	}
	for s, left := range l.left {
		if gone := time.Duration(max(0, now-cmp.Or(left, now))); gone < s.expiry {
			l.leave(s, s.expiry-gone)
			s.saveQuiet()
		} else {
			l.end(s)
		}
	}
}
