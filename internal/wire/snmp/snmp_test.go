package snmp

import (
	"fmt"
	"reflect"
	"testing"

	"github.com/gosnmp/gosnmp"
)

func TestEachValueIsReadOrNamedAsOdd(t *testing.T) {
	for _, c := range []struct {
		tag        Type
		data, want string
	}{
		{Integer, "\xff\x7f", "-129"},
		{Integer, "", "these 0 bytes are not a valid Integer"},
		{Counter32, "\xff\xff\xff\xff", "4294967295"},
		{Counter32, "\x01\x00\x00\x00\x00", "these 5 bytes are not a valid Counter32"},
		{Counter64, "\x00\xff\xff\xff\xff\xff\xff\xff\xff", "18446744073709551615"},
		{Counter64, "\x01\xff\xff\xff\xff\xff\xff\xff\xff", "these 9 bytes are not a valid Counter64"},
		{IPAddress, "\xc0\x00\x02\x01", "192.0.2.1"},
		{IPAddress, "12345678", "these 8 bytes are not a valid IPAddress"},
		{ObjectIdentifier, "\x2b\x8f\xff\xff\xff\x7f\x00", "1.3.4294967295.0"},
		{ObjectIdentifier, "\x2b\x90\x80\x80\x80\x00", "these 6 bytes are not a valid ObjectIdentifier"},
		{Opaque, "\x9f\x78\x04\x41\xaa\x66\x66", "21.3"},
		{0x4f, "x", "SNMP has no type 0x4f"},
		{NoSuchObject, "", "<nil>"},
	} {
		sent := Message{Version: V2c, PDU: PDU{Type: Trap, Varbinds: []Varbind{{OID{1, 3, 300}, c.tag, []byte(c.data)}, Number(SysUpTime, TimeTicks, 1<<31)}}}
		m, err := Decode(sent.Encode(nil))
		if err != nil || len(m.Varbinds) != 2 || !reflect.DeepEqual(m.Varbinds[1], sent.Varbinds[1]) {
			t.Fatalf("%v %q costs its neighbour: %+v, %v", c.tag, c.data, m, err)
		}
		got, err := m.Varbinds[0].Value()
		if err != nil {
			got = err
		}
		if fmt.Sprint(got) != c.want {
			t.Errorf("%v %q gives %v, want %s", c.tag, c.data, got, c.want)
		}
	}
}

// The two libraries share no code, so each checks the other.
func TestEveryProtocolAgreesWithAnotherImplementation(t *testing.T) {
	const engine = "\x80\x00\x00\x00\x01router"
	hashes := map[string]gosnmp.SnmpV3AuthProtocol{
		"md5": gosnmp.MD5, "sha": gosnmp.SHA, "sha224": gosnmp.SHA224, "sha256": gosnmp.SHA256, "sha384": gosnmp.SHA384, "sha512": gosnmp.SHA512,
	}
	ciphers := map[string]gosnmp.SnmpV3PrivProtocol{
		"des": gosnmp.DES, "aes": gosnmp.AES, "aes192": gosnmp.AES192, "aes256": gosnmp.AES256, "aes192c": gosnmp.AES192C, "aes256c": gosnmp.AES256C,
	}
	for auth, hash := range hashes {
		for privacy, cipher := range ciphers {
			keys := Security{auth, "who it is", privacy, "what it says"}.User("u").Keys(engine)
			peer := &gosnmp.GoSNMP{
				Version: gosnmp.Version3, SecurityModel: gosnmp.UserSecurityModel, MsgFlags: gosnmp.AuthPriv,
				SecurityParameters: &gosnmp.UsmSecurityParameters{
					UserName: "u", AuthenticationProtocol: hash, AuthenticationPassphrase: "who it is", PrivacyProtocol: cipher, PrivacyPassphrase: "what it says",
				},
			}
			sent := Message{
				Version: V3, Level: AuthPriv, Engine: engine, Boots: 3, Seconds: 200, User: "u",
				PDU: PDU{Type: Trap, RequestID: -5, Varbinds: []Varbind{Number(SysUpTime, TimeTicks, 42)}},
			}
			theirs, err := peer.UnmarshalTrap(sent.Encode(keys), true)
			if err != nil || len(theirs.Variables) != 1 || theirs.Variables[0].Value != uint32(42) {
				t.Fatalf("%s and %s: the peer reads %+v, %v", auth, privacy, theirs, err)
			}
			packet, err := theirs.MarshalMsg()
			if err != nil {
				t.Fatal(err)
			}
			m, err := Decode(packet)
			if err != nil || m.Open(keys) != nil || !reflect.DeepEqual(m.Varbinds, sent.Varbinds) {
				t.Fatalf("%s and %s: the peer's packet gives %+v, %v", auth, privacy, m, err)
			}
			packet[len(packet)-1] ^= 1
			if m.Open(keys) == nil {
				t.Errorf("%s and %s: a changed packet is believed", auth, privacy)
			}
		}
	}
}

// FuzzMessage checks that what is decoded is the same once it is encoded and decoded again.
func FuzzMessage(f *testing.F) {
	keys := Security{AuthPassword: "password", PrivacyPassword: "password"}.User("u").Keys("engine")
	pdu := PDU{Type: Inform, Varbinds: []Varbind{Number(SysUpTime, TimeTicks, 42)}}
	f.Add((&Message{Version: V2c, PDU: pdu}).Encode(nil))
	f.Add((&Message{Version: V3, Level: AuthPriv, Engine: "engine", PDU: pdu}).Encode(keys))
	f.Fuzz(func(t *testing.T, packet []byte) {
		m, err := Decode(packet)
		if err != nil || m.Open(keys) != nil || m.Type == TrapV1 {
			return
		}
		for _, v := range m.Varbinds {
			if _, err := v.Value(); err != nil {
				return
			}
		}
		again, err := Decode(m.Encode(keys))
		if err != nil || again.Open(keys) != nil || !reflect.DeepEqual(again.PDU, m.PDU) {
			t.Errorf("%+v becomes %+v, %v", m, again, err)
		}
	})
}
