package mqtt

import (
	"bytes"
	"strings"

	"github.com/mochi-mqtt/server/v2/packets"
)

// mochi's decoders accept some packets that are malformed and panic on one, so
// each is given only what a scanner has walked to its end. Its validators refuse
// packets that are legal, and are not used.

// packet returns an empty packet for mochi to encode or decode.
func packet(t Type, v Version) *packets.Packet {
	return &packets.Packet{
		FixedHeader:     packets.FixedHeader{Type: byte(t), Qos: t.header() >> 1 & 3},
		ProtocolVersion: byte(v),
		Mods:            packets.Mods{AllowResponseInfo: true}, // or a will loses its response topic
	}
}

func encode(b []byte, encoder func(*bytes.Buffer) error) []byte {
	buf := bytes.NewBuffer(b)
	if err := encoder(buf); err != nil {
		panic("mqtt: " + err.Error()) // only the packet id 0, which is the caller's fault
	}
	return buf.Bytes()
}

// decode ends the scan, and gives a sound packet to one of mochi's decoders. Its
// strings point into what it is given, hence the copy.
func (s *scanner) decode(f Frame, decoder func([]byte) error) error {
	if s.end() == nil {
		if err := decoder(bytes.Clone(f.Body)); err != nil {
			s.fail(MalformedPacket, "cannot be read: %v", err)
		}
	}
	return s.err
}

// outcome reads the reason code and the properties that may end a packet of
// version 5, and passes those other than the reason string to use.
func (s *scanner) outcome(v Version, use func(property)) (reason Reason, cause string) {
	if v == V5 && len(s.rest) > 0 {
		reason = Reason(s.number(1))
	}
	if len(s.rest) > 0 {
		s.properties(v, s.typ, func(p property) {
			if p.id == packets.PropReasonString {
				cause = strings.Clone(p.text)
			} else if use != nil {
				use(p)
			}
		})
	}
	return reason, cause
}
