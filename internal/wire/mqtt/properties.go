package mqtt

import (
	"math"

	"github.com/mochi-mqtt/server/v2/packets"
)

// A form is how a property's value is written, and which values are allowed.
type form struct {
	size     int // of a number in bytes, or one of the kinds below
	min, max uint32
}

const (
	sizeVarint = -iota - 1
	sizeText
	sizeBinary
	sizePair
)

var (
	formFlag   = form{1, 0, 1}
	formShort  = form{2, 0, math.MaxUint16}
	formLong   = form{4, 0, math.MaxUint32}
	formText   = form{size: sizeText}
	formBinary = form{size: sizeBinary}
)

// inWill stands for a will, whose properties lie in a CONNECT but are its own.
const inWill Type = 0

const (
	inMessage   = 1<<PUBLISH | 1<<inWill
	inHandshake = 1<<CONNECT | 1<<CONNACK
	inReplies   = 1<<CONNACK | 1<<PUBACK | 1<<PUBREC | 1<<PUBREL | 1<<PUBCOMP | 1<<SUBACK | 1<<UNSUBACK | 1<<DISCONNECT
)

// propertyRules gives each property's form, and the packets that may have it.
var propertyRules = [...]struct {
	name string
	form
	in uint16
}{
	packets.PropPayloadFormat:          {"payload format", formFlag, inMessage},
	packets.PropMessageExpiryInterval:  {"message expiry", formLong, inMessage},
	packets.PropContentType:            {"content type", formText, inMessage},
	packets.PropResponseTopic:          {"response topic", formText, inMessage},
	packets.PropCorrelationData:        {"correlation data", formBinary, inMessage},
	packets.PropSubscriptionIdentifier: {"subscription id", form{sizeVarint, 1, MaxPacket}, 1<<PUBLISH | 1<<SUBSCRIBE},
	packets.PropSessionExpiryInterval:  {"session expiry", formLong, inHandshake | 1<<DISCONNECT},
	packets.PropAssignedClientID:       {"assigned client id", formText, 1 << CONNACK},
	packets.PropServerKeepAlive:        {"server keep-alive", formShort, 1 << CONNACK},
	packets.PropAuthenticationMethod:   {"authentication method", formText, inHandshake},
	packets.PropAuthenticationData:     {"authentication data", formBinary, inHandshake},
	packets.PropRequestProblemInfo:     {"request problem information", formFlag, 1 << CONNECT},
	packets.PropWillDelayInterval:      {"will delay", formLong, 1 << inWill},
	packets.PropRequestResponseInfo:    {"request response information", formFlag, 1 << CONNECT},
	packets.PropResponseInfo:           {"response information", formText, 1 << CONNACK},
	packets.PropServerReference:        {"server reference", formText, 1<<CONNACK | 1<<DISCONNECT},
	packets.PropReasonString:           {"reason string", formText, inReplies},
	packets.PropReceiveMaximum:         {"receive maximum", form{2, 1, math.MaxUint16}, inHandshake},
	packets.PropTopicAliasMaximum:      {"topic alias maximum", formShort, inHandshake},
	packets.PropTopicAlias:             {"topic alias", formShort, 1 << PUBLISH},
	packets.PropMaximumQos:             {"maximum QoS", formFlag, 1 << CONNACK},
	packets.PropRetainAvailable:        {"retain available", formFlag, 1 << CONNACK},
	packets.PropUser:                   {"user property", form{size: sizePair}, math.MaxUint16},
	packets.PropMaximumPacketSize:      {"maximum packet size", form{4, 1, math.MaxUint32}, inHandshake},
	packets.PropWildcardSubAvailable:   {"wildcards available", formFlag, 1 << CONNACK},
	packets.PropSubIDAvailable:         {"subscription ids available", formFlag, 1 << CONNACK},
	packets.PropSharedSubAvailable:     {"shared subscriptions available", formFlag, 1 << CONNACK},
}

// A property is one of version 5's. Its strings are borrowed from the frame.
type property struct {
	id         byte
	number     uint32
	name, text string // only a user property has a name
}

// properties checks the list of properties that comes next, if the version has
// one, and passes each to use, which may be nil.
func (s *scanner) properties(v Version, in Type, use func(property)) {
	if v != V5 {
		return
	}
	list := s.take(int(s.varint()))
	after := s.rest
	var seen uint64
	repeats := 0
	for s.rest = list; len(s.rest) > 0; {
		p := s.property(in)
		if p.id == packets.PropUser || p.id == packets.PropSubscriptionIdentifier && in == PUBLISH {
			repeats++
			if repeats > maxUserProperties {
				s.fail(QuotaExceeded, "has more than %d user properties", maxUserProperties)
			}
		} else if seen&(1<<p.id) != 0 {
			s.fail(ProtocolError, "has the property %q twice", propertyRules[p.id].name)
		}
		seen |= 1 << p.id
		if use != nil && s.err == nil {
			use(p)
		}
	}
	if s.err == nil {
		s.rest = after
	}
}

func (s *scanner) property(in Type) property {
	p := property{id: byte(s.number(1))}
	if int(p.id) >= len(propertyRules) || propertyRules[p.id].in&(1<<in) == 0 {
		s.fail(MalformedPacket, "has the property 0x%02X, which does not belong in it", p.id)
		return property{}
	}
	rule := &propertyRules[p.id]
	switch rule.size {
	case sizePair:
		p.name, p.text = s.text(), s.text()
	case sizeText:
		p.text = s.text()
	case sizeBinary:
		p.text = s.binary()
	case sizeVarint:
		p.number = s.varint()
	default:
		p.number = s.number(rule.size)
	}
	if p.number < rule.min || p.number > rule.max {
		s.fail(ProtocolError, "has a %s of %d", rule.name, p.number)
	}
	return p
}
