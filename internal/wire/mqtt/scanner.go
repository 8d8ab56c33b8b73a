package mqtt

import (
	"encoding/binary"
	"fmt"
	"math"
	"strings"
	"unicode/utf8"

	"sluice/internal/message"
)

// A scanner reads the fields of a packet in turn. After a fault it gives zeros,
// so that its caller checks once, last.
type scanner struct {
	rest []byte
	typ  Type
	err  error
}

// scan starts on a frame, and checks its flags. Version 3.1 gives most of them no
// meaning, and stray ones on an ack or a ping do no harm: Mosquitto takes those, so
// there is firmware that sends them.
func scan(f Frame, v Version) scanner {
	s := scanner{rest: f.Body, typ: f.Type()}
	switch s.typ {
	case PUBLISH, PUBACK, PUBREC, PUBCOMP, PINGREQ:
	default:
		if v != V31 && f.Header != s.typ.header() {
			s.fail(MalformedPacket, "has the flags %04b, which are reserved", f.Header&15)
		}
	}
	return s
}

func (s *scanner) fail(reason Reason, format string, args ...any) {
	if s.err == nil {
		s.err = &Error{reason, fmt.Sprintf("the %v %s", s.typ, fmt.Sprintf(format, args...))}
	}
	s.rest = nil
}

// end returns the first fault, of which bytes left over are one.
func (s *scanner) end() error {
	if len(s.rest) > 0 {
		s.fail(MalformedPacket, "has %d bytes after its last field", len(s.rest))
	}
	return s.err
}

func (s *scanner) take(n int) []byte {
	if n > len(s.rest) {
		s.fail(MalformedPacket, "ends in the middle of a field")
		return nil
	}
	b := s.rest[:n:n]
	s.rest = s.rest[n:]
	return b
}

// number reads a big-endian number of up to four bytes.
func (s *scanner) number(size int) (n uint32) {
	for _, b := range s.take(size) {
		n = n<<8 | uint32(b)
	}
	return n
}

func (s *scanner) varint() (n uint32) {
	for shift := 0; shift < 28; shift += 7 {
		b := s.number(1)
		n |= b & 0x7F << shift
		if b < 0x80 {
			return n
		}
	}
	s.fail(MalformedPacket, "has a number of more than four bytes")
	return 0
}

func (s *scanner) packetID() uint16 {
	id := uint16(s.number(2))
	if id == 0 {
		s.fail(ProtocolError, "has the packet id 0")
	}
	return id
}

func (s *scanner) binary() string { return message.Borrow(s.take(int(s.number(2)))) }

func (s *scanner) text() string {
	t := s.binary()
	if !isText(t) {
		s.fail(MalformedPacket, "has a string that is not UTF-8, or has a NUL in it")
		return ""
	}
	return t
}

// isText reports whether s can be sent as one of MQTT's strings.
func isText(s string) bool {
	return len(s) <= math.MaxUint16 && utf8.ValidString(s) && strings.IndexByte(s, 0) < 0
}

// MQTT's variable-length integer is the same as Go's, up to four bytes.
func appendVarint(b []byte, n int) []byte { return binary.AppendUvarint(b, uint64(n)) }

func varintSize(n int) (size int) {
	for size = 1; n >= 0x80; n >>= 7 {
		size++
	}
	return size
}

func appendString(b []byte, s string) []byte {
	return append(binary.BigEndian.AppendUint16(b, uint16(len(s))), s...)
}
