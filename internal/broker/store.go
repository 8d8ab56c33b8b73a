package broker

import (
	"context"
	"encoding/binary"
	"errors"
	"strconv"
	"strings"
	"sync"

	"sluice/buffer"
	"sluice/internal/message"
)

// What the broker keeps in the buffer. Every value begins with formatVersion,
// numbers are varints, and serials in names are in base 36.
//
//	state  broker/s/SESSION/            name, expiry, when its connection ended, its tenant if any
//	       broker/s/SESSION/sub/SERIAL  filter, options, id, its shared group's serial
//	       broker/s/SESSION/out/ID      order, then an item until the client has it
//	       broker/s/SESSION/ret/SERIAL  a snapshot: filter, QoS, id, revision, the next topic
//	       broker/s/SESSION/quiet       since when it has acknowledged nothing, if it is quiet
//	       broker/s/SESSION/own/...     the adapter's
//	       broker/w/SERIAL              session's name, delay, when due, message
//	       broker/r/TOPIC               revision, message
//	       broker/c/TOPIC               when it was cleared, and with what rank and site (pair.go)
//	queue  b/SERIAL, b/$queue/NAME      items: QoS and retain flag, subscription ids, message
const (
	formatVersion = 1

	statePrefix    = "broker/"
	sessionPrefix  = statePrefix + "s/"
	willPrefix     = statePrefix + "w/"
	retainedPrefix = statePrefix + "r/"
	clearedPrefix  = statePrefix + "c/"
	queuePrefix    = "b/"

	subscriptionPart = "sub/"
	flightPart       = "out/"
	snapshotPart     = "ret/"
	quietPart        = "quiet"
	adapterPart      = "own/"
)

var errFormat = errors.New("not in a format that this version of Sluice reads")

func base36(n uint64) string         { return strconv.FormatUint(n, 36) }
func queueName(serial uint64) string { return queuePrefix + base36(serial) }

func sessionKey(serial uint64, part string) string {
	return sessionPrefix + base36(serial) + "/" + part
}

var batches = sync.Pool{New: func() any { return new(buffer.Batch) }}

// write submits what stage stages. It never waits, for its callers hold locks that
// every subscriber needs. Each write settles what the broker already holds, or has a
// client waiting for its receipt, so they cannot pile up.
func (b *Broker) write(stage func(*buffer.Batch)) (buffer.Receipt, error) {
	batch := batches.Get().(*buffer.Batch)
	defer batches.Put(batch)
	batch.Reset()
	batch.Prompt = true
	stage(batch)
	return b.buf.Submit(context.Background(), batch)
}

// writeBehind is write for a change that nobody waits for. It fails only once the
// buffer has, which reports that itself; the next start finds the state as it was.
func (b *Broker) writeBehind(stage func(*buffer.Batch)) { _, _ = b.write(stage) }

// flush returns once all that has been submitted is on disk. Commits are in order, so
// any write that is synced has all earlier ones behind it.
func (b *Broker) flush(ctx context.Context) error {
	receipt, err := b.write(func(batch *buffer.Batch) { batch.Delete(statePrefix) })
	if err != nil {
		return err
	}
	return receipt.Wait(ctx)
}

func (b *Broker) dropQueue(queue string) {
	b.writeBehind(func(batch *buffer.Batch) { batch.Drop(queue) })
}

func (b *Broker) discard(p outgoing) {
	b.writeBehind(func(batch *buffer.Batch) { batch.Remove(p.queue, p.number) })
}

func bit(set bool, value byte) byte {
	if set {
		return value
	}
	return 0
}

// fields opens a stored value. One of another format reads as too short.
func fields(data []byte) message.Fields {
	if len(data) == 0 || data[0] != formatVersion {
		return message.Fields{Short: true}
	}
	return message.Fields{Rest: data[1:]}
}

// decodeRest reads the message that ends a value.
func decodeRest(f *message.Fields, m *message.Message) error {
	if f.Short {
		return errFormat
	}
	return m.Decode(f.Rest)
}

func appendOutgoing(data []byte, t terms, m *message.Message) []byte {
	return m.Append(message.AppendField(append(data, formatVersion, t.qos|bit(t.retain, 4)), t.ids))
}

func decodeOutgoing(data []byte, m *message.Message) (terms, error) {
	f := fields(data)
	flags := f.Uvarint()
	// A flight keeps its terms and not its message, so even empty ids must not point into data.
	t := terms{qos: byte(flags & 3), retain: flags&4 != 0, ids: strings.Clone(f.Text())}
	for ids := (message.Fields{Rest: []byte(t.ids)}); len(ids.Rest) > 0; {
		if uint32(ids.Uvarint()) == 0 {
			return t, errFormat
		}
	}
	if t.qos > 2 {
		return t, errFormat
	}
	return t, decodeRest(&f, m)
}

func appendRetained(data []byte, revision uint64, m *message.Message) []byte {
	return m.Append(binary.AppendUvarint(append(data, formatVersion), revision))
}

func decodeRetained(data []byte, m *message.Message) (revision uint64, err error) {
	f := fields(data)
	revision = f.Uvarint()
	return revision, decodeRest(&f, m)
}

// save records the session, whose connection ended at the steady time left, or
// has not if that is zero.
func (s *session) save(batch *buffer.Batch, left int64) {
	if s.stored {
		data := message.AppendField([]byte{formatVersion}, s.name)
		data = binary.AppendVarint(binary.AppendVarint(data, int64(s.expiry)), left)
		batch.Put(sessionKey(s.serial, ""), append(data, s.tenant...))
	}
}

// saveQuiet needs the session's lock.
func (s *session) saveQuiet() {
	if !s.stored || s.quietSaved || s.closed {
		return
	}
	s.quietSaved = true
	s.b.writeBehind(func(batch *buffer.Batch) {
		batch.Lazy = true
		batch.Put(sessionKey(s.serial, quietPart), binary.AppendVarint([]byte{formatVersion}, s.quietSince))
	})
}

// save records the first topic that the client may not have, or that it has them all.
func (snap *snapshot) save(batch *buffer.Batch) {
	if !snap.stored {
		return
	}
	sub, from := snap.sub, snap.from
	key := sessionKey(sub.holder, snapshotPart+base36(sub.serial))
	if len(snap.unsettled) > 0 {
		from = snap.unsettled[0].topic
	} else if snap.finished {
		batch.Delete(key)
		return
	}
	data := append(message.AppendField([]byte{formatVersion}, sub.Filter), sub.QoS)
	data = binary.AppendUvarint(binary.AppendUvarint(data, uint64(sub.ID)), snap.revision)
	batch.Put(key, append(data, from...))
}

func (sub *subscription) key() string {
	return sessionKey(sub.holder, subscriptionPart+base36(sub.serial))
}

func (sub *subscription) save(batch *buffer.Batch) {
	if !sub.session.stored {
		return
	}
	var share uint64
	if g := sub.group; g != nil && g.entry != nil {
		share = g.entry.serial
	}
	data := message.AppendField([]byte{formatVersion}, sub.Filter)
	data = append(data, sub.QoS|bit(sub.NoLocal, 4)|bit(sub.RetainAsPublished, 8))
	batch.Put(sub.key(), binary.AppendUvarint(binary.AppendUvarint(data, uint64(sub.ID)), share))
}

func (sub *subscription) erase(batch *buffer.Batch) {
	if sub.session.stored {
		batch.Delete(sub.key())
	}
}

func (s *session) flightKey(id uint16) string {
	return sessionKey(s.serial, flightPart+base36(uint64(id)))
}

// saveFlight records a flight of QoS 2, and reports whether the session keeps any.
func (s *session) saveFlight(batch *buffer.Batch, f *flight) bool {
	if !s.stored {
		return false
	}
	if f.order == 0 {
		f.order = s.b.serial.Add(1)
	}
	data := binary.AppendUvarint([]byte{formatVersion}, f.order)
	if !f.received {
		data = appendOutgoing(data, f.terms, f.m)
	}
	batch.Put(s.flightKey(f.id), data)
	return true
}

func (s *session) eraseFlight(batch *buffer.Batch, f *flight) {
	if f.order != 0 {
		batch.Delete(s.flightKey(f.id))
		s.settled = true
	}
}

func (w *will) save(batch *buffer.Batch) {
	data := message.AppendField([]byte{formatVersion}, w.name)
	data = binary.AppendVarint(binary.AppendVarint(data, int64(w.delay)), w.due)
	batch.Put(willPrefix+base36(w.serial), w.m.Append(data))
}

func (w *will) erase(batch *buffer.Batch) { batch.Delete(willPrefix + base36(w.serial)) }
