package broker

import (
	"encoding/binary"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"sluice/buffer"
	"sluice/buffer/simdisk"
)

// Two sessions' serials, whose names sort the other way round.
const olderSession, newerSession = 35, 36

// stageOneOfEach stages every kind of value that the broker stores.
func stageOneOfEach(batch *buffer.Batch) {
	older := &session{stored: true, expiry: time.Hour}
	newer := &session{stored: true, expiry: Forever}
	older.name, newer.name = "older", "newer"
	older.serial, newer.serial, older.tenant = olderSession, newerSession, "acme"
	batch.Put(sessionKey(olderSession, quietPart), []byte{formatVersion, 2})
	older.save(batch, 0)
	newer.save(batch, 0)
	for i, filter := range []string{"a/+", "$share/g/#", "$queue/jobs"} {
		sub := &subscription{Subscription: Subscription{Filter: filter, QoS: 2, ID: 7}, serial: 40 + uint64(i), holder: newerSession, session: newer}
		if strings.HasPrefix(filter, sharePrefix) {
			sub.group = &group{entry: &subscription{serial: sub.serial}}
		}
		sub.save(batch)
		(&snapshot{sub: sub, revision: 61, stored: i == 0, from: "a/a"}).save(batch)
	}
	m := msg("a/b", "stored", 2)
	newer.saveFlight(batch, &flight{id: 1, order: 50, received: true})
	newer.saveFlight(batch, &flight{id: 2, order: 51, outgoing: outgoing{terms: terms{qos: 2, ids: "\x07"}, m: m}})
	(&will{serial: 60, name: "newer", delay: time.Minute, m: m}).save(batch)
	batch.Put(retainedPrefix+m.Topic, appendRetained(nil, 61, m))
}

func openWith(t testing.TB, stage func(*buffer.Batch)) *buffer.Buffer {
	buf, err := buffer.Open(buffer.Options{Dir: "data", FS: simdisk.New(1).Mount(), Config: buffer.Config{MaxSize: buffer.MinSize}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = buf.Close() })
	var batch buffer.Batch
	stage(&batch)
	if err := buf.Write(t.Context(), &batch); err != nil {
		t.Fatal(err)
	}
	return buf
}

func storedUnder(t testing.TB, buf *buffer.Buffer, prefix string) map[string][]byte {
	all := map[string][]byte{}
	if err := buf.Scan(prefix, func(key string, value []byte) error { all[key] = value; return nil }); err != nil {
		t.Fatal(err)
	}
	return all
}

// FuzzLoad replaces one stored value, and queues the same bytes as a outgoing. Unless the
// broker refuses to open, what it delivers is well formed and can be settled, a name
// finds its newest session, and the sessions leave nothing behind when they end.
func FuzzLoad(f *testing.F) {
	sound := storedUnder(f, openWith(f, stageOneOfEach), statePrefix)
	keys, m := slices.Sorted(maps.Keys(sound)), msg("a/b", "odd", 1)
	for i, key := range keys {
		for _, value := range sound {
			f.Add(uint8(i), value)
		}
		f.Add(uint8(i), sound[key][:len(sound[key])/2])
	}
	inFlight := uint8(slices.Index(keys, sessionKey(newerSession, flightPart+"2")))
	for _, t := range []terms{{qos: 0}, {qos: 3}, {qos: 2, ids: "\x80"}} {
		f.Add(inFlight, appendOutgoing([]byte{formatVersion, 51}, t, m))
	}
	f.Add(inFlight, []byte{formatVersion, 0})
	f.Add(inFlight, binary.AppendUvarint([]byte{formatVersion}, math.MaxUint64))
	f.Add(uint8(slices.Index(keys, sessionKey(olderSession, ""))), binary.AppendVarint([]byte{formatVersion, 0, 100}, 0))
	for _, t := range []terms{{qos: 1, retain: true, ids: "\x07\x08"}, {qos: 3}, {qos: 1, ids: "\x80"}} {
		f.Add(uint8(len(keys)), appendOutgoing(nil, t, m))
	}

	f.Fuzz(func(t *testing.T, which uint8, value []byte) {
		var key string // none leaves the state sound
		if i := int(which) % (len(keys) + 1); i < len(keys) {
			key = keys[i]
		}
		synctest.Test(t, func(t *testing.T) {
			buf := openWith(t, func(batch *buffer.Batch) {
				stageOneOfEach(batch)
				batch.Put(key, value)
				batch.Push(value, queueName(newerSession))
			})
			b, err := Open(Options{Buffer: buf})
			if err != nil {
				if key == "" || slices.Equal(value, sound[key]) {
					t.Fatal(err)
				}
				return
			}
			defer b.Close()
			if newer := b.named["newer"]; key != sessionKey(newerSession, "") && (newer == nil || newer.serial != newerSession) {
				t.Fatal("the name does not find its newest session")
			}
			if next := b.serial.Add(1); next <= newerSession {
				t.Fatalf("the next serial is %d", next)
			}
			s := &site{Broker: b, t: t}
			for _, name := range slices.Collect(maps.Keys(b.named)) {
				s.settleAndEnd(name)
			}
			synctest.Wait()
			s.must(buf.Latest().Wait(t.Context()))
			if stats, left := b.Stats(), storedUnder(t, buf, sessionPrefix); stats.Sessions+stats.Subscriptions+len(left) > 0 {
				t.Errorf("%d sessions, %d subscriptions and %q are left", stats.Sessions, stats.Subscriptions, left)
			}
		})
	})
}

func (s *site) settleAndEnd(name string) {
	c := s.attach(keeper(name))
	for _, d := range c.fetch() {
		if d.QoS > 2 || (d.QoS == 0) != (d.ID == 0) || d.Release != (d.Message == nil) || slices.Contains(d.SubscriptionIDs, 0) {
			s.t.Errorf("delivered %+v", d)
		}
		c.Ack(d.ID)
	}
	s.must(c.Sync(s.t.Context()))
	if left := storedUnder(s.t, s.buf, sessionKey(c.Origin(), flightPart)); len(left) > 0 {
		s.t.Errorf("%q are settled, and would be sent again after a restart", left)
	}
	c.SetExpiry(0)
	c.Close()
}
