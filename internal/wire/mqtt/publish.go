package mqtt

import (
	"encoding/binary"
	"math"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"sluice/internal/message"
)

const (
	flagRetain = 1
	flagDup    = 8
)

// A Publish is a PUBLISH packet. Of its message it carries the topic, payload,
// QoS and retain flag, and in version 5 the headers (as user properties), content
// type, reply address, correlation data, text flag and TTL.
type Publish struct {
	Message         message.Message
	ID              uint16 // at QoS 1 and 2
	Dup             bool
	Alias           uint16 // version 5; with one, the topic may be empty
	SubscriptionIDs []uint32
}

// Decode replaces p with the packet in f, and points into f. It reuses p's
// slices, so the same Publish decodes a stream without allocating.
func (p *Publish) Decode(f Frame, v Version) error {
	m := &p.Message
	*m = message.Message{QoS: f.Header >> 1 & 3, Retain: f.Header&flagRetain != 0, Headers: m.Headers[:0]}
	p.ID, p.Dup, p.Alias, p.SubscriptionIDs = 0, f.Header&flagDup != 0, 0, p.SubscriptionIDs[:0]
	s := scan(f, v)
	m.Topic = s.text()
	switch {
	case m.QoS == 3:
		s.fail(MalformedPacket, "has QoS 3")
	case m.QoS > 0:
		p.ID = s.packetID()
	default:
		p.Dup = false // some firmware sets it at QoS 0, where it can do no harm
	}
	s.properties(v, PUBLISH, func(prop property) {
		switch prop.id {
		case packets.PropTopicAlias:
			p.Alias = uint16(prop.number)
			if p.Alias == 0 {
				s.fail(TopicAliasInvalid, "has the topic alias 0")
			}
		case packets.PropSubscriptionIdentifier:
			p.SubscriptionIDs = append(p.SubscriptionIDs, prop.number)
		default:
			s.messageProperty(m, prop)
		}
	})
	if m.Topic == "" && p.Alias == 0 {
		s.fail(ProtocolError, "has no topic")
	}
	m.Payload = s.rest
	return s.err
}

// messageProperty puts a property of a PUBLISH or of a will in its message.
func (s *scanner) messageProperty(m *message.Message, p property) {
	switch p.id {
	case packets.PropPayloadFormat:
		m.Text = p.number == 1
	case packets.PropMessageExpiryInterval:
		m.TTL = time.Duration(p.number) * time.Second
	case packets.PropContentType:
		m.ContentType = p.text
	case packets.PropResponseTopic:
		m.ReplyTo = p.text
		if p.text != "" && message.CheckTopic(p.text) != nil {
			s.fail(ProtocolError, "has a response topic that cannot be published to: %v", message.CheckTopic(p.text))
		}
	case packets.PropCorrelationData:
		m.Correlation = p.text
	case packets.PropUser:
		m.Headers = append(m.Headers, message.Header{Name: p.name, Value: p.text})
	}
}

// Append appends the packet. The message's TTL is sent as it is, rounded up to
// seconds, so set it to what remains. Text that MQTT advises against is respelled, and
// a property that is too long for MQTT is left out: the peer would hang up on either.
// The caller checks the size of the result against the peer's limit and MaxPacket.
func (p *Publish) Append(b []byte, v Version) []byte {
	m := &p.Message
	topic := Name(m.Topic)
	header, size := byte(PUBLISH)<<4|m.QoS<<1, 2+len(topic)+len(m.Payload)
	if m.Retain {
		header |= flagRetain
	}
	if m.QoS > 0 {
		size += 2
		if p.Dup {
			header |= flagDup
		}
	}
	var properties []byte
	if v == V5 {
		var scratch [256]byte
		properties = p.appendProperties(scratch[:0])
		size += varintSize(len(properties)) + len(properties)
	}
	b = appendString(appendVarint(append(b, header), size), topic)
	if m.QoS > 0 {
		b = binary.BigEndian.AppendUint16(b, p.ID)
	}
	if v == V5 {
		b = append(appendVarint(b, len(properties)), properties...)
	}
	return append(b, m.Payload...)
}

func (p *Publish) appendProperties(b []byte) []byte {
	m := &p.Message
	if m.Text {
		b = append(b, packets.PropPayloadFormat, 1)
	}
	if m.TTL > 0 {
		b = binary.BigEndian.AppendUint32(append(b, packets.PropMessageExpiryInterval), seconds(m.TTL))
	}
	if contentType, fits := value(m.ContentType); contentType != "" && fits {
		b = appendString(append(b, packets.PropContentType), contentType)
	}
	if m.ReplyTo != "" && message.CheckTopic(m.ReplyTo) == nil {
		b = appendString(append(b, packets.PropResponseTopic), Name(m.ReplyTo))
	}
	if m.Correlation != "" && len(m.Correlation) <= math.MaxUint16 {
		b = appendString(append(b, packets.PropCorrelationData), m.Correlation)
	}
	for _, id := range p.SubscriptionIDs {
		b = appendVarint(append(b, packets.PropSubscriptionIdentifier), int(id))
	}
	if p.Alias != 0 {
		b = binary.BigEndian.AppendUint16(append(b, packets.PropTopicAlias), p.Alias)
	}
	for _, h := range m.Headers {
		if text, fits := value(h.Value); fits && len(h.Name) <= math.MaxUint16 {
			b = appendString(appendString(append(b, packets.PropUser), Name(h.Name)), text)
		}
	}
	return b
}

// seconds rounds a positive duration up to what a property can hold.
func seconds(d time.Duration) uint32 { return uint32(min((d-1)/time.Second+1, math.MaxUint32)) }

// An Ack is a PUBACK, PUBREC, PUBREL or PUBCOMP.
type Ack struct {
	Type   Type
	ID     uint16
	Reason Reason // version 5
	Cause  string // version 5's reason string
}

// Decode replaces a with the packet in f.
func (a *Ack) Decode(f Frame, v Version) error {
	s := scan(f, v)
	*a = Ack{Type: f.Type(), ID: s.packetID()}
	a.Reason, a.Cause = s.outcome(v, nil)
	return s.end()
}

// Append appends the packet.
func (a Ack) Append(b []byte, v Version) []byte {
	if v != V5 || a.Reason == Success {
		return append(b, a.Type.header(), 2, byte(a.ID>>8), byte(a.ID))
	}
	pk := packet(a.Type, v)
	pk.PacketID, pk.ReasonCode, pk.Properties.ReasonString = a.ID, byte(a.Reason), a.Cause
	return encode(b, pk.PubackEncode) // the four differ only in their header
}
