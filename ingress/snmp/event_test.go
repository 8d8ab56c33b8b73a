package snmp

import (
	"encoding/json"
	"net/netip"
	"testing"

	"sluice/internal/mib"
	wire "sluice/internal/wire/snmp"
)

func TestAnOddVariableCostsOnlyItself(t *testing.T) {
	s := newServer(Config{}, "site", builtIn())
	private, mac := wire.OID{1, 3, 9}, wire.OID{1, 3, 6, 1, 2, 1, 2, 2, 1, 6, 4}
	for _, c := range []struct {
		oid        wire.OID
		tag        wire.Type
		data, want string
	}{
		{private, wire.IPAddress, "12345678", `{"oid":"1.3.9","type":"IPAddress","hex":"3132333435363738","error":"these 8 bytes are not a valid IPAddress"}`},
		{private, wire.Counter32, "", `{"oid":"1.3.9","type":"Counter32","error":"these 0 bytes are not a valid Counter32"}`},
		{private, 0x4f, "x", `{"oid":"1.3.9","type":"0x4f","hex":"78","error":"SNMP has no type 0x4f"}`},
		{nil, 0, "\x30\x03\x06\x01\x80", `{"hex":"3003060180","error":"these 5 bytes are not a variable"}`},
		{private, wire.OctetString, "H[9AB\x00", `{"oid":"1.3.9","type":"OctetString","value":"H[9AB","hex":"485b39414200"}`},
		{mac, wire.OctetString, "H[9AB\x00", `{"oid":"1.3.6.1.2.1.2.2.1.6.4","name":"ifPhysAddress","instance":"4","index":{"ifIndex":4},` +
			`"type":"OctetString","value":"48:5b:39:41:42:00","hex":"485b39414200"}`},
		{private, wire.Integer, "\x00", `{"oid":"1.3.9","type":"Integer","value":0}`},
		{private, wire.OpaqueFloat, "\x41\xaa\x66\x66", `{"oid":"1.3.9","type":"OpaqueFloat","value":21.3}`},
		{private, wire.OpaqueFloat, "\x7f\xc0\x00\x00", `{"oid":"1.3.9","type":"OpaqueFloat","value":"NaN"}`},
	} {
		packet := inform(wire.Varbind{OID: c.oid, Type: c.tag, Data: []byte(c.data)}, wire.Number(wire.SysUpTime, wire.TimeTicks, 42))
		e, answer, err := s.read(packet, netip.IPv6Loopback())
		if err != nil || e.Name != "linkDown" || e.Uptime != uint64(42) || len(answer) != len(packet) {
			t.Fatalf("%q gives %+v, %x and %v", c.data, e, answer, err)
		}
		if got, _ := json.Marshal(e.Variables); string(got) != "["+c.want+"]" {
			t.Errorf(" got %s\nwant [%s]", got, c.want)
		}
	}
}

func TestAnOddHeaderOfVersion1InventsNothing(t *testing.T) {
	e := newEvent(&wire.Message{PDU: wire.PDU{
		Type: wire.TrapV1, Enterprise: wire.OID{1, 3}, Generic: 9,
		Agent: wire.Varbind{Type: wire.IPAddress, Data: []byte{1}}, Uptime: wire.Number(nil, wire.TimeTicks, 42),
	}}, netip.IPv6Loopback(), builtIn())
	if e.topic() != "snmp/::1/unknown" || e.Agent != "" || e.Uptime != uint64(42) || len(e.Variables) != 2 || e.Variables[1].Hex != "01" {
		t.Errorf("got %+v", e)
	}
}

func builtIn() *mib.Tree {
	tree, _ := mib.Load(nil)
	return tree
}
