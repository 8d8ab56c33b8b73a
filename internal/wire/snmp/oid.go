package snmp

import (
	"math"
	"math/bits"
	"slices"
	"strconv"
	"strings"
)

// MaxArcs is the length of the longest OID, as RFC 2578 has it.
const MaxArcs = 128

// An OID is an object identifier. slices.Compare puts OIDs in the order of a walk.
type OID []uint32

// ParseOID reads numbers with dots between them, and perhaps one before.
func ParseOID(text string) (oid OID, ok bool) {
	for word := range strings.SplitSeq(strings.TrimPrefix(text, "."), ".") {
		arc, err := strconv.ParseUint(word, 10, 32)
		if err != nil || len(oid) == MaxArcs {
			return nil, false
		}
		oid = append(oid, uint32(arc))
	}
	return oid, true
}

// Valid reports whether a packet can carry the OID.
func (o OID) Valid() bool {
	return len(o) >= 2 && len(o) <= MaxArcs && (o[0] < 2 && o[1] < 40 || o[0] == 2 && o[1] <= math.MaxUint32-80)
}

func (o OID) String() string { return string(o.Append(make([]byte, 0, 64))) }

// Append appends the OID with dots between its numbers.
func (o OID) Append(to []byte) []byte {
	for i, arc := range o {
		if i > 0 {
			to = append(to, '.')
		}
		to = strconv.AppendUint(to, uint64(arc), 10)
	}
	return to
}

// Under reports whether the OID is root, or lies below it.
func (o OID) Under(root OID) bool { return len(o) >= len(root) && slices.Equal(o[:len(root)], root) }

// Child returns a new OID, with more arcs at its end.
func (o OID) Child(arcs ...uint32) OID { return slices.Concat(o, arcs) }

// decodeOID returns nil for content that is not an OID.
func decodeOID(content []byte) OID {
	if len(content) == 0 || content[len(content)-1] >= 0x80 {
		return nil
	}
	oid := make(OID, 0, min(len(content)+1, MaxArcs))
	var arc uint32
	for _, b := range content {
		if arc>>25 != 0 || len(oid) == MaxArcs {
			return nil
		}
		arc = arc<<7 | uint32(b&0x7f)
		if b >= 0x80 {
			continue
		}
		if len(oid) == 0 { // the first number holds two arcs
			first := min(arc/40, 2)
			oid, arc = append(oid, first), arc-40*first
		}
		oid, arc = append(oid, arc), 0
	}
	return oid
}

// Bytes returns the content that stands for a valid OID in a packet.
func (o OID) Bytes() (content []byte) {
	for i := 1; i < len(o); i++ {
		arc := o[i]
		if i == 1 {
			arc += 40 * o[0]
		}
		for group := (bits.Len32(arc) - 1) / 7; group > 0; group-- {
			content = append(content, 0x80|byte(arc>>(7*group)))
		}
		content = append(content, byte(arc)&0x7f)
	}
	return content
}
