package mosquittodb

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"sluice/internal/broker"
	"sluice/internal/message"
	"sluice/internal/wire/mqtt"
)

// The file is the magic, four unused bytes, a version, and chunks. Each chunk is a kind, a
// length, and a C struct with its padding, followed by the texts whose lengths that gives.
// Numbers are big-endian, but for those of 8 bytes, which are as the machine had them.
//
//	message   id 8, expiry 8, payload length 4, packet id 2, lengths of client, user and
//	          topic 2 each, port 2, QoS 1, retain 1; the four texts; MQTT 5 properties
//	session   expiry 8, interval 4, packet id 2, client length 2, and from version 6
//	          port 2, user length 2, padding; client, user
//	delivery  message 8, packet id 2, client length 2, QoS 1, state 1, retain and dup 1,
//	          direction 1; client; MQTT 5 properties
//	filter    id 4, client length 2, filter length 2, QoS 1, options 1, padding 2; client, filter
//	retained  message 8
const magic = "\x00\xb5\x00mosquitto db"

const (
	chunkMessage  = 2
	chunkDelivery = 3
	chunkRetained = 4
	chunkFilter   = 5
	chunkSession  = 6
)

// The states of a delivery at QoS 2 in which its client may know its packet id.
const (
	statePublish      = 4
	stateAwaitPubrec  = 5
	stateResendPubrel = 6
	stateAwaitPubcomp = 9
)

// A Database is what a mosquitto.db holds that has not expired. Its messages point into the file.
type Database struct {
	Retained []*message.Message
	Sessions []*Session
	// LeftOut counts the records that Sluice cannot take, by cause.
	LeftOut map[string]int
}

// A Session is a client's, or the local end of a bridge.
type Session struct {
	broker.ImportedSession
	// Unreleased are the messages that it has published at QoS 2 with no PUBREL yet, by
	// packet id. They are also among the Retained and the sessions' Deliveries.
	Unreleased map[uint16]*message.Message
}

// Ended reports whether the session has expired, or was to end with its connection.
func (s *Session) Ended() bool { return s.Left <= 0 }

type reader struct {
	Database
	version    uint32
	now        time.Time
	steady     int64
	messages   map[uint64]*message.Message // nil for one that has expired or is left out
	sessions   map[string]*Session
	retained   map[string]int // places in Retained
	unreleased []*message.Message
}

// Read parses a file of Mosquitto 1.6 or 2. now and steady are the same moment, by the
// wall clock and by the buffer's.
func Read(file []byte, now time.Time, steady int64) (*Database, error) {
	r := &reader{
		Database: Database{LeftOut: map[string]int{}}, now: now, steady: steady,
		messages: map[uint64]*message.Message{}, sessions: map[string]*Session{}, retained: map[string]int{},
	}
	if len(file) == 0 { // which Mosquitto too takes as holding nothing
		return &r.Database, nil
	}
	all := &record{rest: file}
	if string(all.take(len(magic))) != magic {
		return nil, errors.New("it is not a Mosquitto database")
	}
	all.take(4)
	r.version = all.uint32()
	switch {
	case all.short:
		return nil, errors.New("it ends within its header; copy it again, with Mosquitto stopped")
	case r.version < 5:
		return nil, fmt.Errorf("its format is %d, from before Mosquitto 1.6; start and stop a later Mosquitto on it, which converts it", r.version)
	case r.version > 6:
		return nil, fmt.Errorf("its format is %d, and Sluice reads 5 and 6, those of Mosquitto 1.6 to 2.1", r.version)
	}
	for len(all.rest) > 0 {
		at, kind := len(file)-len(all.rest), all.uint32()
		chunk := &record{rest: all.take(all.length())}
		if all.short {
			return nil, fmt.Errorf("it ends within the record at byte %d; copy it again, with Mosquitto stopped", at)
		}
		r.read(kind, chunk)
		if chunk.short {
			return nil, fmt.Errorf("the record at byte %d is damaged; have Mosquitto save it again", at)
		}
	}
	r.release()
	r.Retained = slices.DeleteFunc(r.Retained, func(m *message.Message) bool { return len(m.Payload) == 0 })
	return &r.Database, nil
}

// read passes over kinds that it does not know, as Mosquitto does.
func (r *reader) read(kind uint32, c *record) {
	switch kind {
	case chunkMessage:
		r.readMessage(c)
	case chunkSession:
		r.readSession(c)
	case chunkDelivery:
		r.readDelivery(c)
	case chunkFilter:
		r.readFilter(c)
	case chunkRetained:
		if m := r.message(c.opaque()); m != nil {
			r.retain(m)
		}
	}
}

func (r *reader) readMessage(c *record) {
	id, expires, payloadSize := c.opaque(), c.time(), c.length()
	c.take(2)
	clientSize, userSize, topicSize := int(c.uint16()), int(c.uint16()), int(c.uint16())
	c.take(2)
	qos, retain := c.byte(), c.byte() != 0
	client := string(c.take(clientSize))
	c.take(userSize)
	topic, payload := string(c.take(topicSize)), c.take(payloadSize)

	m := &r.properties(c.rest).Message
	m.Topic, m.Payload, m.QoS, m.Retain, m.Client = topic, payload, min(qos, 2), retain, client
	m.Time, m.Received, m.TTL = r.now.UnixNano(), r.steady, 0
	m.Headers = slices.DeleteFunc(m.Headers, func(h message.Header) bool { return message.Reserved(h.Name) })
	if !expires.IsZero() {
		m.TTL = expires.Sub(r.now)
	}
	if err := message.CheckTopic(topic); err != nil {
		r.LeftOut["messages with a topic that Sluice does not take"]++
		m = nil
	} else if !expires.IsZero() && m.TTL <= 0 {
		m = nil
	}
	r.messages[id] = m
}

// properties reads MQTT 5's as those of a PUBLISH. Bad ones cost only themselves.
func (r *reader) properties(data []byte) *mqtt.Publish {
	p := new(mqtt.Publish)
	if len(data) == 0 {
		return p
	}
	const anyTopic = "\x00\x01t"
	frame := mqtt.Frame{Header: byte(mqtt.PUBLISH) << 4, Body: append([]byte(anyTopic), data...)}
	if err := p.Decode(frame, mqtt.V5); err != nil {
		r.LeftOut["messages' properties that are not valid"]++
		return new(mqtt.Publish)
	}
	return p
}

func (r *reader) message(id uint64) *message.Message {
	m, known := r.messages[id]
	if !known {
		r.LeftOut["references to a message that is not in the file"]++
	}
	return m
}

func (r *reader) session(client []byte) *Session {
	s := r.sessions[string(client)]
	if s == nil {
		r.LeftOut["messages and subscriptions of a session that is not in the file"]++
	}
	return s
}

func (r *reader) retain(m *message.Message) {
	if broker.IsSystem(m.Topic) {
		return
	}
	if i, known := r.retained[m.Topic]; known {
		r.Retained[i] = m
		return
	}
	r.retained[m.Topic], r.Retained = len(r.Retained), append(r.Retained, m)
}

func (r *reader) readSession(c *record) {
	expires, interval := c.time(), c.uint32()
	c.take(2)
	clientSize := int(c.uint16())
	if r.version >= 6 {
		c.take(2)
		userSize := int(c.uint16())
		c.take(len(c.rest) - clientSize - userSize) // the padding depends on the machine
	}
	client := c.take(clientSize)
	if len(client) == 0 || bytes.IndexByte(client, 0) >= 0 || r.sessions[string(client)] != nil {
		r.LeftOut["sessions with a bad or repeated client id"]++
		return
	}
	s := &Session{ImportedSession: broker.ImportedSession{Name: string(client), Expiry: time.Duration(interval) * time.Second}}
	if interval == mqtt.NeverExpires {
		s.Expiry = broker.Forever
	}
	s.Left = s.Expiry
	if !expires.IsZero() { // it is zero for a client that was connected
		s.Left = min(s.Expiry, expires.Sub(r.now))
	}
	r.sessions[s.Name], r.Sessions = s, append(r.Sessions, s)
}

func (r *reader) readDelivery(c *record) {
	id, packetID, clientSize := c.opaque(), c.uint16(), int(c.uint16())
	qos, state, flags, outgoing := min(c.byte(), 2), c.byte(), c.byte(), c.byte() != 0
	s, m := r.session(c.take(clientSize)), r.message(id)
	d := broker.Delivery{Message: m, QoS: qos, Retain: flags>>4 != 0, SubscriptionIDs: r.properties(c.rest).SubscriptionIDs}
	if qos == 2 && packetID != 0 {
		d.Release = state == stateResendPubrel || state == stateAwaitPubcomp
		if d.Release || state == statePublish || state == stateAwaitPubrec {
			d.ID = packetID
		}
	}
	switch {
	case s == nil:
	case outgoing && (m != nil || d.Release):
		s.Deliveries = append(s.Deliveries, d)
	case !outgoing && m != nil && qos == 2:
		if s.Unreleased == nil {
			s.Unreleased = map[uint16]*message.Message{}
		}
		s.Unreleased[packetID], r.unreleased = m, append(r.unreleased, m)
	}
}

func (r *reader) readFilter(c *record) {
	id, clientSize, filterSize := c.uint32(), int(c.uint16()), int(c.uint16())
	qos, options := min(c.byte(), 2), c.byte()
	c.take(2)
	s, filter := r.session(c.take(clientSize)), string(c.take(filterSize))
	if err := broker.CheckFilter(filter); err != nil {
		r.LeftOut["subscriptions with a filter that Sluice does not take"]++
	} else if s != nil {
		s.Subscriptions = append(s.Subscriptions, broker.Subscription{
			Filter: filter, QoS: qos, NoLocal: options&4 != 0, RetainAsPublished: options&8 != 0, ID: id,
		})
	}
}

// release passes on the messages of QoS 2 that Mosquitto has acknowledged and would pass on
// at their PUBREL. Sluice does that before its PUBREC, so it would take them as done.
func (r *reader) release() {
	type subscriber struct {
		session *Session
		*broker.Subscription
	}
	var index message.Index[subscriber]
	for _, s := range r.Sessions {
		for i := range s.Subscriptions {
			index.Add(s.Subscriptions[i].Filter, subscriber{s, &s.Subscriptions[i]})
		}
	}
	for _, m := range r.unreleased {
		if m.Retain {
			r.retain(m)
		}
		owed := map[*Session]broker.Delivery{}
		for _, sub := range index.Match(m.Topic, nil) {
			if sub.NoLocal && sub.session.Name == m.Client {
				continue
			}
			d := owed[sub.session]
			d.Message, d.QoS, d.Retain = m, max(d.QoS, sub.QoS), d.Retain || m.Retain && sub.RetainAsPublished
			if sub.ID != 0 {
				d.SubscriptionIDs = append(d.SubscriptionIDs, sub.ID)
			}
			owed[sub.session] = d
		}
		for s, d := range owed {
			s.Deliveries = append(s.Deliveries, d)
		}
	}
}

// A record is bytes that are being read. Past their end it gives zeros, and is short.
type record struct {
	rest  []byte
	short bool
}

func (c *record) take(n int) []byte {
	if n < 0 || n > len(c.rest) {
		c.rest, c.short = nil, true
		return nil
	}
	taken := c.rest[:n:n]
	c.rest = c.rest[n:]
	return taken
}

func (c *record) number(size int) (b [8]byte) {
	copy(b[8-size:], c.take(size))
	return b
}

func (c *record) bigEndian(size int) uint64 {
	b := c.number(size)
	return binary.BigEndian.Uint64(b[:])
}

func (c *record) byte() byte     { return byte(c.bigEndian(1)) }
func (c *record) uint16() uint16 { return uint16(c.bigEndian(2)) }
func (c *record) uint32() uint32 { return uint32(c.bigEndian(4)) }
func (c *record) length() int    { return int(min(c.uint32(), math.MaxInt32)) }

// opaque reads an id, whose order of bytes does not matter.
func (c *record) opaque() uint64 { return c.bigEndian(8) }

// time reads Unix seconds in either order of bytes. The wrong one is the larger number.
func (c *record) time() time.Time {
	b := c.number(8)
	seconds := min(binary.LittleEndian.Uint64(b[:]), binary.BigEndian.Uint64(b[:]), 1<<33)
	if seconds == 0 {
		return time.Time{}
	}
	return time.Unix(int64(seconds), 0)
}
