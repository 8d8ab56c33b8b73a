package mib

import (
	"encoding/hex"
	"net/netip"

	"sluice/internal/wire/snmp"
)

// An IndexPart is one of the values that pick a row of a table.
type IndexPart struct {
	Name  string
	Value any // a uint32, or a string
}

// AppendIndex appends what the instance of a column says, as RFC 2578 section 7.7 encodes it. It
// appends nothing unless the whole instance fits the table's index.
func (o *Object) AppendIndex(to []IndexPart, instance snmp.OID) []IndexPart {
	all := to
	for i, part := range o.index {
		s, size := part.syntax, 1
		switch {
		case s.base == unknown || len(instance) == 0 && !o.implied:
			return to
		case s.base == integer:
		case s.base == address:
			size = 4
		case s.size > 0:
			size = s.size
		case o.implied && i == len(o.index)-1 || len(instance) == 0:
			size = len(instance)
		default:
			size, instance = int(min(instance[0], snmp.MaxArcs)), instance[1:]
		}
		if size > len(instance) {
			return to
		}
		value, ok := s.showIndex(instance[:size])
		if !ok {
			return to
		}
		all, instance = append(all, IndexPart{part.Name, value}), instance[size:]
	}
	if len(instance) > 0 {
		return to
	}
	return all
}

func (s syntax) showIndex(arcs snmp.OID) (value any, ok bool) {
	switch {
	case s.base == identifier:
		return arcs.String(), true
	case s.base == integer && s.labels[int64(arcs[0])] != "":
		return s.labels[int64(arcs[0])], true
	case s.base == integer:
		return arcs[0], true
	}
	data := make([]byte, len(arcs))
	for i, arc := range arcs {
		if arc > 0xff {
			return nil, false
		}
		data[i] = byte(arc)
	}
	if s.base == address {
		return netip.AddrFrom4([4]byte(data)).String(), true
	}
	shown, _ := s.showOctets(data)
	if text, ok := shown.(string); ok {
		return text, true
	}
	return hex.EncodeToString(data), true
}
