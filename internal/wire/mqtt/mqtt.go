// Package mqtt reads and writes the packets of MQTT 3.1, 3.1.1 and 5, for servers
// and for clients.
//
// No input makes it panic, and what breaks the protocol's syntax is refused with
// an *Error that has the reason code to answer with. Rules that need a
// connection's history, and the validity of topics and filters, are the caller's.
//
// Each packet has Decode(frame, version) and Append(bytes, version). Publish and
// Ack are read and written in place, with no allocation, so a decoded Publish is
// borrowed from its frame. Every other packet owns what it holds. Append asks
// that strings fit MQTT's 65,535 bytes.
//
// This is the only package that imports mochi's codec, and none of its types
// show outside.
package mqtt

import "fmt"

// A Version is the protocol level that a CONNECT declares.
type Version byte

// The versions.
const (
	V31  Version = 3
	V311 Version = 4
	V5   Version = 5
)

func (v Version) String() string {
	switch v {
	case V31:
		return "3.1"
	case V311:
		return "3.1.1"
	default:
		return fmt.Sprint(byte(v))
	}
}

// A Type is a kind of packet.
type Type byte

// The types.
const (
	CONNECT Type = iota + 1
	CONNACK
	PUBLISH
	PUBACK
	PUBREC
	PUBREL
	PUBCOMP
	SUBSCRIBE
	SUBACK
	UNSUBSCRIBE
	UNSUBACK
	PINGREQ
	PINGRESP
	DISCONNECT
	AUTH
)

func (t Type) String() string {
	return [...]string{
		"packet of the reserved type 0", "CONNECT", "CONNACK", "PUBLISH", "PUBACK", "PUBREC", "PUBREL", "PUBCOMP",
		"SUBSCRIBE", "SUBACK", "UNSUBSCRIBE", "UNSUBACK", "PINGREQ", "PINGRESP", "DISCONNECT", "AUTH",
	}[t&15]
}

// header returns the first byte of a packet of any type but PUBLISH.
func (t Type) header() byte {
	if t == PUBREL || t == SUBSCRIBE || t == UNSUBSCRIBE {
		return byte(t)<<4 | 2
	}
	return byte(t) << 4
}

// The limits on one packet. Its size counts the fixed header too.
const (
	DefaultMaxPacket  = 4 << 20
	MaxPacket         = 1<<28 - 1 // the most that a length can say
	maxUserProperties = 1024
	maxFilters        = 10_000
)

// A Frame is one packet, not yet decoded.
type Frame struct {
	Header byte // the type and its flags
	Body   []byte
}

// Type returns the kind of packet.
func (f Frame) Type() Type { return Type(f.Header >> 4) }

// Append appends the packet as it was sent.
func (f Frame) Append(b []byte) []byte {
	return append(appendVarint(append(b, f.Header), len(f.Body)), f.Body...)
}

// CheckPing says what is wrong with a PINGREQ or a PINGRESP.
func (f Frame) CheckPing() error {
	s := scan(f, V311)
	return s.end()
}

// AppendPing appends a PINGREQ or a PINGRESP.
func AppendPing(b []byte, t Type) []byte { return append(b, t.header(), 0) }
