package mqtt

import (
	"strings"

	"github.com/mochi-mqtt/server/v2/packets"
)

// When a subscription is sent the retained messages that it matches.
const (
	RetainedAlways = iota
	RetainedIfNew
	RetainedNever
)

// A Subscription is a filter and its options. All but the QoS are version 5's.
type Subscription struct {
	Filter            string
	QoS               byte
	NoLocal           bool
	RetainAsPublished bool
	RetainHandling    byte
}

// A Subscribe is a SUBSCRIBE packet.
type Subscribe struct {
	ID             uint16
	SubscriptionID uint32 // version 5; zero is none
	Subscriptions  []Subscription
}

// Decode replaces p with the packet in f.
func (p *Subscribe) Decode(f Frame, v Version) error {
	s := scan(f, v)
	s.filters(v, func() {
		switch options := s.number(1); {
		case options > 0x3F || options > 3 && v != V5:
			s.fail(MalformedPacket, "sets reserved bits in a subscription's options")
		case options&3 == 3:
			s.fail(ProtocolError, "asks for QoS 3")
		case options>>4 > RetainedNever:
			s.fail(ProtocolError, "asks for retain handling 3")
		}
	})
	pk := packet(SUBSCRIBE, v)
	if err := s.decode(f, pk.SubscribeDecode); err != nil {
		return err
	}
	*p = Subscribe{ID: pk.PacketID, SubscriptionID: uint32(pk.Filters[0].Identifier)}
	for _, in := range pk.Filters {
		p.Subscriptions = append(p.Subscriptions,
			Subscription{in.Filter, in.Qos, in.NoLocal, in.RetainAsPublished, in.RetainHandling})
	}
	return nil
}

// filters walks a SUBSCRIBE or an UNSUBSCRIBE, and calls after past each filter.
func (s *scanner) filters(v Version, after func()) {
	s.packetID()
	s.properties(v, s.typ, nil)
	if len(s.rest) == 0 {
		s.fail(ProtocolError, "has no filter")
	}
	for n := 1; len(s.rest) > 0; n++ {
		if n > maxFilters {
			s.fail(QuotaExceeded, "has more than %d filters", maxFilters)
		}
		s.text()
		after()
	}
}

// Append appends the packet, whose ID must not be zero.
func (p *Subscribe) Append(b []byte, v Version) []byte {
	pk := packet(SUBSCRIBE, v)
	pk.PacketID, pk.Properties.SubscriptionIdentifier = p.ID, []int{int(p.SubscriptionID)}
	for _, s := range p.Subscriptions {
		pk.Filters = append(pk.Filters, packets.Subscription{
			Filter: s.Filter, Qos: s.QoS, NoLocal: s.NoLocal,
			RetainAsPublished: s.RetainAsPublished, RetainHandling: s.RetainHandling,
		})
	}
	return encode(b, pk.SubscribeEncode)
}

// An Unsubscribe is an UNSUBSCRIBE packet.
type Unsubscribe struct {
	ID      uint16
	Filters []string
}

// Decode replaces p with the packet in f.
func (p *Unsubscribe) Decode(f Frame, v Version) error {
	s := scan(f, v)
	s.filters(v, func() {})
	pk := packet(UNSUBSCRIBE, v)
	if err := s.decode(f, pk.UnsubscribeDecode); err != nil {
		return err
	}
	*p = Unsubscribe{ID: pk.PacketID}
	for _, in := range pk.Filters {
		p.Filters = append(p.Filters, in.Filter)
	}
	return nil
}

// Append appends the packet, whose ID must not be zero.
func (p *Unsubscribe) Append(b []byte, v Version) []byte {
	pk := packet(UNSUBSCRIBE, v)
	pk.PacketID = p.ID
	for _, filter := range p.Filters {
		pk.Filters = append(pk.Filters, packets.Subscription{Filter: filter})
	}
	return encode(b, pk.UnsubscribeEncode)
}

// A Suback is a SUBACK or an UNSUBACK.
type Suback struct {
	Type    Type
	ID      uint16
	Reasons []Reason // one for each filter; an UNSUBACK has none before version 5
	Cause   string   // version 5's reason string
}

// Decode replaces p with the packet in f.
func (p *Suback) Decode(f Frame, v Version) error {
	s := scan(f, v)
	s.packetID()
	s.properties(v, s.typ, nil)
	if v == V5 || s.typ == SUBACK {
		s.take(max(1, len(s.rest)))
	}
	pk := packet(f.Type(), v)
	if err := s.decode(f, pk.SubackDecode); err != nil { // the two have one layout
		return err
	}
	*p = Suback{Type: f.Type(), ID: pk.PacketID, Cause: pk.Properties.ReasonString}
	for _, code := range pk.ReasonCodes {
		p.Reasons = append(p.Reasons, Reason(code))
	}
	return nil
}

// Append appends the packet. Before version 5 every refusal is 0x80.
func (p *Suback) Append(b []byte, v Version) []byte {
	pk := packet(p.Type, v)
	pk.PacketID, pk.Properties.ReasonString = p.ID, p.Cause
	for _, reason := range p.Reasons {
		if v != V5 {
			reason = min(reason, UnspecifiedError)
		}
		pk.ReasonCodes = append(pk.ReasonCodes, byte(reason))
	}
	if p.Type == UNSUBACK {
		return encode(b, pk.UnsubackEncode)
	}
	return encode(b, pk.SubackEncode)
}

// CutShare takes $share/GROUP/ off a filter, and reports whether it is a shared one.
func CutShare(filter string) (plain string, shared bool) {
	rest, shared := strings.CutPrefix(filter, "$share/")
	if shared {
		_, filter, _ = strings.Cut(rest, "/")
	}
	return filter, shared
}
