package snmp

import (
	"errors"
	"math/bits"
)

// ErrMalformed is the fault of a packet whose structure cannot be followed.
var ErrMalformed = errors.New("a malformed SNMP packet")

const sequence Type = 0x30

// A reader takes BER elements from the front of its data. After a fault it gives only zeros, so
// that its user can read a whole structure and then ask once.
type reader struct {
	data   []byte
	failed bool
}

func (r *reader) next() (tag Type, content []byte) {
	if r.failed || len(r.data) < 2 {
		r.failed = true
		return 0, nil
	}
	size, rest := uint64(r.data[1]), r.data[2:]
	if size >= 0x80 {
		octets := int(size & 0x7f)
		if octets == 0 || octets > 8 || octets > len(rest) {
			r.failed = true
			return 0, nil
		}
		size, _ = unsigned(rest[:octets])
		rest = rest[octets:]
	}
	if size > uint64(len(rest)) {
		r.failed = true
		return 0, nil
	}
	tag, r.data = Type(r.data[0]), rest[size:]
	return tag, rest[:size]
}

func (r *reader) expect(want Type) []byte {
	tag, content := r.next()
	r.failed = r.failed || tag != want
	return content
}

// enter returns a reader of the next element's content, which has failed if this one has.
func (r *reader) enter(want Type) reader {
	content := r.expect(want)
	return reader{content, r.failed}
}

func (r *reader) integer() int64 {
	n, ok := signed(r.expect(Integer))
	r.failed = r.failed || !ok
	return n
}

func (r *reader) text() string { return string(r.expect(OctetString)) }

func signed(content []byte) (n int64, ok bool) {
	if len(content) == 0 || len(content) > 8 {
		return 0, false
	}
	n = int64(int8(content[0]))
	for _, b := range content[1:] {
		n = n<<8 | int64(b)
	}
	return n, true
}

// unsigned also takes a number that lacks the zero before a high first bit, as many agents send it.
func unsigned(content []byte) (n uint64, ok bool) {
	for _, b := range content {
		if n>>56 != 0 {
			return 0, false
		}
		n = n<<8 | uint64(b)
	}
	return n, len(content) > 0
}

func appendElement(to []byte, tag Type, content []byte) []byte {
	to = append(to, byte(tag))
	if len(content) < 0x80 {
		to = append(to, byte(len(content)))
	} else {
		octets := (bits.Len(uint(len(content))) + 7) / 8
		to = appendBigEndian(append(to, 0x80|byte(octets)), uint64(len(content)), octets)
	}
	return append(to, content...)
}

func appendBigEndian(to []byte, n uint64, octets int) []byte {
	for i := octets - 1; i >= 0; i-- {
		to = append(to, byte(n>>(8*i)))
	}
	return to
}

func appendInteger(to []byte, n int64) []byte {
	octets := bits.Len64(uint64(n^n>>63))/8 + 1
	return appendBigEndian(append(to, byte(Integer), byte(octets)), uint64(n), octets)
}

func appendText(to []byte, text string) []byte { return appendElement(to, OctetString, []byte(text)) }
