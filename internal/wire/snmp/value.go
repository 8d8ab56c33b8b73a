package snmp

import (
	"encoding/binary"
	"fmt"
	"math"
	"net/netip"
)

// A Type is the BER tag of a value or of a PDU.
type Type byte

// The types of values. The last three stand for the lack of one.
const (
	Integer          Type = 0x02
	BitString        Type = 0x03
	OctetString      Type = 0x04
	Null             Type = 0x05
	ObjectIdentifier Type = 0x06
	IPAddress        Type = 0x40
	Counter32        Type = 0x41
	Gauge32          Type = 0x42
	TimeTicks        Type = 0x43
	Opaque           Type = 0x44
	NsapAddress      Type = 0x45
	Counter64        Type = 0x46
	Uinteger32       Type = 0x47
	OpaqueFloat      Type = 0x78 // Net-SNMP's, which travel inside an Opaque
	OpaqueDouble     Type = 0x79
	NoSuchObject     Type = 0x80
	NoSuchInstance   Type = 0x81
	EndOfMibView     Type = 0x82
)

// The types of PDUs.
const (
	Get      Type = 0xa0
	GetNext  Type = 0xa1
	Response Type = 0xa2
	Set      Type = 0xa3
	TrapV1   Type = 0xa4
	GetBulk  Type = 0xa5
	Inform   Type = 0xa6
	Trap     Type = 0xa7
	Report   Type = 0xa8
)

var typeNames = map[Type]string{
	Integer: "Integer", BitString: "BitString", OctetString: "OctetString", Null: "Null", ObjectIdentifier: "ObjectIdentifier",
	IPAddress: "IPAddress", Counter32: "Counter32", Gauge32: "Gauge32", TimeTicks: "TimeTicks", Opaque: "Opaque",
	NsapAddress: "NsapAddress", Counter64: "Counter64", Uinteger32: "Uinteger32", OpaqueFloat: "OpaqueFloat", OpaqueDouble: "OpaqueDouble",
	NoSuchObject: "NoSuchObject", NoSuchInstance: "NoSuchInstance", EndOfMibView: "EndOfMibView",
	Get: "GetRequest", GetNext: "GetNextRequest", Response: "Response", Set: "SetRequest", TrapV1: "Trap", GetBulk: "GetBulkRequest",
	Inform: "InformRequest", Trap: "SNMPv2Trap", Report: "Report",
}

func (t Type) String() string {
	if name, ok := typeNames[t]; ok {
		return name
	}
	return fmt.Sprintf("0x%02x", byte(t))
}

// A Varbind is a variable's name and its value, which is not read until it is asked for. So one
// that is odd costs no other.
type Varbind struct {
	// OID is nil if the varbind's name or structure cannot be read. Data is then all its bytes.
	OID  OID
	Type Type
	Data []byte
}

func decodeVarbinds(list []byte) (all []Varbind) {
	for r := (reader{data: list}); len(r.data) > 0; {
		before := r.data
		pair := r.enter(sequence)
		if r.failed {
			return append(all, Varbind{Data: before})
		}
		v := Varbind{OID: decodeOID(pair.expect(ObjectIdentifier))}
		v.Type, v.Data = pair.next()
		switch {
		case pair.failed || v.OID == nil || len(pair.data) > 0:
			v = Varbind{Data: before[:len(before)-len(r.data)]}
		case v.Type == Opaque && len(v.Data) == 7 && string(v.Data[:3]) == "\x9f\x78\x04",
			v.Type == Opaque && len(v.Data) == 11 && string(v.Data[:3]) == "\x9f\x79\x08":
			v.Type, v.Data = Type(v.Data[1]), v.Data[3:]
		}
		all = append(all, v)
	}
	return all
}

func appendVarbind(to []byte, v Varbind) []byte {
	if v.OID == nil {
		return append(to, v.Data...)
	}
	if v.Type == OpaqueFloat || v.Type == OpaqueDouble {
		v.Type, v.Data = Opaque, appendElement([]byte{0x9f}, v.Type, v.Data)
	}
	return appendElement(to, sequence, appendElement(appendElement(nil, ObjectIdentifier, v.OID.Bytes()), v.Type, v.Data))
}

// Number returns a varbind that holds an integer, a counter, a gauge or time ticks.
func Number(oid OID, t Type, n uint32) Varbind {
	return Varbind{oid, t, appendInteger(nil, int64(n))[2:]}
}

// Absent reports whether the varbind says that there is no value.
func (v Varbind) Absent() bool {
	return v.Type == Null || v.Type >= NoSuchObject && v.Type <= EndOfMibView
}

// Value returns an int64, a uint64, a float32, a float64, a []byte, an OID or a netip.Addr, or nil
// if the value is Absent. An error says why the bytes are not of their type.
func (v Varbind) Value() (any, error) {
	switch v.Type {
	case Integer:
		if n, ok := signed(v.Data); ok {
			return n, nil
		}
	case Counter32, Gauge32, TimeTicks, Uinteger32, Counter64:
		n, ok := unsigned(v.Data)
		if ok && (v.Type == Counter64 || n <= math.MaxUint32) {
			return n, nil
		}
	case OctetString, Opaque, BitString, NsapAddress:
		return v.Data, nil
	case ObjectIdentifier:
		if oid := decodeOID(v.Data); oid != nil {
			return oid, nil
		}
	case IPAddress:
		if address, ok := netip.AddrFromSlice(v.Data); ok {
			return address, nil
		}
	case OpaqueFloat:
		if len(v.Data) == 4 {
			return math.Float32frombits(binary.BigEndian.Uint32(v.Data)), nil
		}
	case OpaqueDouble:
		if len(v.Data) == 8 {
			return math.Float64frombits(binary.BigEndian.Uint64(v.Data)), nil
		}
	case Null, NoSuchObject, NoSuchInstance, EndOfMibView:
		if len(v.Data) == 0 {
			return nil, nil
		}
	default:
		if v.OID == nil {
			return nil, fmt.Errorf("these %d bytes are not a variable", len(v.Data))
		}
		return nil, fmt.Errorf("SNMP has no type %v", v.Type)
	}
	return nil, fmt.Errorf("these %d bytes are not a valid %v", len(v.Data), v.Type)
}
