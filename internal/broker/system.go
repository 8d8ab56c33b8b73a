package broker

import (
	"context"
	"math"
	"runtime/metrics"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"sluice/buffer"
	"sluice/internal/message"
)

// The $SYS topics have Mosquitto's names and meanings, since dashboards read those.
const (
	systemPrefix   = "$SYS/"
	systemInterval = 10 * time.Second
)

// IsSystem reports whether only Sluice may publish a topic.
func IsSystem(topic string) bool {
	return strings.HasPrefix(topic, systemPrefix) && !IsBridgeState(topic)
}

// IsBridgeState reports whether a topic is one on which a bridge says whether it is up.
// It lies under $SYS, but its messages are like any others.
func IsBridgeState(topic string) bool {
	return message.Match(systemPrefix+"broker/connection/+/state", topic)
}

// Announce gives subscribers a retained message of Sluice's own, which no route sees. It
// waits while they have no room for it.
func (b *Broker) Announce(ctx context.Context, topic, text string) error {
	var batch buffer.Batch
	defer batch.Reset()
	m := &message.Message{Topic: topic, Payload: []byte(text), QoS: 1, Retain: true, Time: b.buf.Wall().UnixNano(), Received: b.buf.Now()}
	if _, err := b.Offer(&batch, m); err != nil {
		return err
	}
	_, err := b.buf.Submit(ctx, &batch)
	return err
}

// Traffic is what the MQTT listeners count for the $SYS topics.
type Traffic struct {
	Sockets, Connections atomic.Uint64
	Received, Sent       Flow
}

// A Flow is the traffic in one direction.
type Flow struct{ packets, bytes, publishes, payloads atomic.Uint64 }

// A Tally is some of a Flow, so that a connection adds to that once for many packets.
type Tally struct{ Packets, Bytes, Publishes, Payloads int }

// Add counts a tally.
func (f *Flow) Add(t Tally) {
	if t.Packets > 0 {
		f.packets.Add(uint64(t.Packets))
		f.bytes.Add(uint64(t.Bytes))
	}
	if t.Publishes+t.Payloads > 0 {
		f.publishes.Add(uint64(t.Publishes))
		f.payloads.Add(uint64(t.Payloads))
	}
}

// Traffic returns the counters for the MQTT listeners to add to.
func (b *Broker) Traffic() *Traffic { return &b.system.traffic }

// system is what only the $SYS topics need.
type system struct {
	traffic Traffic
	expired atomic.Uint64 // sessions

	mu           sync.Mutex // guards all below
	loads        map[string]load
	mostHeap     uint64
	mostSessions int
}

// A load is the moving averages of a count, as so many a minute.
type load struct {
	count    uint64
	averages [len(loadMinutes)]float64
}

var loadMinutes = [...]int{1, 5, 15}

func (b *Broker) droppedInAll() (n uint64) {
	for i := range b.dropped {
		n += b.dropped[i].Load()
	}
	return n
}

func (b *Broker) loadCounts() map[string]uint64 {
	t := &b.system.traffic
	return map[string]uint64{
		"sockets": t.Sockets.Load(), "connections": t.Connections.Load(), "publish/dropped": b.droppedInAll(),
		"messages/received": t.Received.packets.Load(), "messages/sent": t.Sent.packets.Load(),
		"bytes/received": t.Received.bytes.Load(), "bytes/sent": t.Sent.bytes.Load(),
		"publish/received": t.Received.publishes.Load(), "publish/sent": b.delivered.Load(),
	}
}

// averageLoads is called once in each systemInterval.
func (b *Broker) averageLoads() {
	sys, loads := &b.system, map[string]load{}
	sys.mu.Lock()
	defer sys.mu.Unlock()
	for name, count := range b.loadCounts() {
		l := sys.loads[name]
		rate := float64(max(count, l.count)-l.count) / systemInterval.Minutes()
		for i, minutes := range loadMinutes {
			l.averages[i] = rate + (l.averages[i]-rate)*math.Exp(-systemInterval.Minutes()/float64(minutes))
		}
		l.count = count
		loads[name] = l
	}
	sys.loads = loads
}

func heapInUse() uint64 {
	sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// systemMessages gives the $SYS topics as they are now.
func (b *Broker) systemMessages() (all []*message.Message) {
	now, wall := b.buf.Now(), time.Now().UnixNano()
	text := func(topic, value string) {
		all = append(all, &message.Message{Topic: systemPrefix + "broker/" + topic, Payload: []byte(value), Time: wall, Received: now})
	}
	count := func(topic string, n uint64) { text(topic, strconv.FormatUint(n, 10)) }
	st, sys, t, heap := b.Stats(), &b.system, &b.system.traffic, heapInUse()
	sys.mu.Lock()
	defer sys.mu.Unlock()
	sys.mostHeap, sys.mostSessions = max(sys.mostHeap, heap), max(sys.mostSessions, st.Sessions)
	stored := uint64(st.Queued + st.InFlight + st.Retained)

	text("version", "sluice "+b.version)
	text("uptime", strconv.FormatInt((now-b.opened)/int64(time.Second), 10)+" seconds")
	count("clients/connected", uint64(st.Connected))
	count("clients/active", uint64(st.Connected))
	count("clients/disconnected", uint64(st.Sessions-st.Connected))
	count("clients/inactive", uint64(st.Sessions-st.Connected))
	count("clients/total", uint64(st.Sessions))
	count("clients/maximum", uint64(sys.mostSessions))
	count("clients/expired", sys.expired.Load()+st.Abandoned)
	count("subscriptions/count", uint64(st.Subscriptions))
	count("shared_subscriptions/count", uint64(st.Shared))
	count("retained messages/count", uint64(st.Retained))
	count("messages/inflight", uint64(st.InFlight))
	count("messages/stored", stored)
	count("store/messages/count", stored)
	count("store/messages/bytes", uint64(st.QueuedBytes+st.RetainedBytes))
	count("heap/current", heap)
	count("heap/maximum", sys.mostHeap)
	count("bytes/received", t.Received.bytes.Load())
	count("bytes/sent", t.Sent.bytes.Load())
	count("messages/received", t.Received.packets.Load())
	count("messages/sent", t.Sent.packets.Load())
	count("publish/bytes/received", t.Received.payloads.Load())
	count("publish/bytes/sent", t.Sent.payloads.Load())
	count("publish/messages/received", t.Received.publishes.Load())
	count("publish/messages/sent", st.Delivered)
	count("publish/messages/dropped", b.droppedInAll())
	for name := range b.loadCounts() {
		for i, minutes := range loadMinutes {
			text("load/"+name+"/"+strconv.Itoa(minutes)+"min", strconv.FormatFloat(sys.loads[name].averages[i], 'f', 2, 64))
		}
	}
	return all
}

func (b *Broker) publishSystem() {
	b.averageLoads()
	b.mu.RLock()
	sessions, wanted := len(b.sessions), b.levels["$SYS"] > 0
	b.mu.RUnlock()
	b.system.mu.Lock()
	b.system.mostSessions = max(b.system.mostSessions, sessions)
	b.system.mu.Unlock()
	if !wanted {
		return
	}
	for _, m := range b.systemMessages() {
		b.mu.RLock()
		b.handTo(b.index.Match(m.Topic, nil), m, 0, false)
		b.mu.RUnlock()
	}
}
