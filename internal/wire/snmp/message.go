// Package snmp reads and writes the packets of SNMP versions 1, 2c and 3, and asks agents for
// values. A packet is refused only if its envelope cannot be read or trusted: each variable is
// left as bytes until it is asked for, so one that is odd costs only itself.
package snmp

import (
	"errors"
	"fmt"
)

// A Version is as a packet numbers it.
type Version int

// The versions.
const (
	V1  Version = 0
	V2c Version = 1
	V3  Version = 3
)

func (v Version) String() string { return map[Version]string{V1: "1", V2c: "2c", V3: "3"}[v] }

// A Level is how a packet of version 3 is protected.
type Level byte

// The levels, as the flags of a packet have them.
const (
	NoAuth   Level = 0
	AuthOnly Level = 1
	AuthPriv Level = 3
)

const (
	// MaxPacket is the most that UDP carries.
	MaxPacket = 65507

	reportable = 4 // a flag
	usmModel   = 3
)

// A Message is one packet. One that was decoded refers to the packet's bytes.
type Message struct {
	Version   Version
	Community string

	// These are version 3's.
	MessageID              int64
	Level                  Level
	Engine                 string // the id of the authoritative engine
	Boots, Seconds         uint32 // its clock
	User                   string
	ContextEngine, Context string

	PDU

	packet, mac, salt, encrypted []byte // for Open
}

// A PDU is a request, an answer or a notification.
type PDU struct {
	Type      Type
	RequestID int64
	// In a GetBulk these two are the non-repeaters and the most repetitions.
	ErrorStatus, ErrorIndex int64
	Varbinds                []Varbind

	// These are a TrapV1's. Enterprise is nil if it cannot be read.
	Enterprise        OID
	Agent, Uptime     Varbind
	Generic, Specific int64
}

// Decode reads a packet. One of version 3 must then be opened, unless its level is NoAuth.
func Decode(packet []byte) (*Message, error) {
	outer := reader{data: packet}
	r := outer.enter(sequence)
	m := &Message{Version: Version(min(r.integer(), 255)), packet: packet[:len(packet)-len(outer.data)]}
	switch {
	case r.failed:
		return nil, errors.New("not an SNMP packet")
	case m.Version == V3:
		return m, m.decodeV3(r)
	case m.Version != V1 && m.Version != V2c:
		return nil, fmt.Errorf("SNMP's version number %d is not that of version 1, 2c or 3", m.Version)
	}
	m.Community = r.text()
	return m, m.decodePDU(r)
}

func (m *Message) decodeV3(r reader) error {
	header := r.enter(sequence)
	m.MessageID = header.integer()
	header.integer() // the largest packet that the sender takes
	flags, model := header.expect(OctetString), header.integer()
	if header.failed || len(flags) != 1 || Level(flags[0])&AuthPriv == AuthPriv&^AuthOnly {
		return ErrMalformed
	}
	if model != usmModel {
		return fmt.Errorf("an SNMP packet has security model %d; only the user-based one is spoken", model)
	}
	wrapped := r.enter(OctetString)
	usm := wrapped.enter(sequence)
	m.Level, m.Engine = Level(flags[0])&AuthPriv, usm.text()
	m.Boots, m.Seconds, m.User = uint32(usm.integer()), uint32(usm.integer()), usm.text()
	m.mac, m.salt = usm.expect(OctetString), usm.expect(OctetString)
	if m.Level == AuthPriv {
		m.encrypted = r.expect(OctetString)
	}
	switch {
	case usm.failed || r.failed:
		return ErrMalformed
	case m.Level == AuthPriv:
		return nil
	}
	return m.decodeScoped(r)
}

func (m *Message) decodeScoped(r reader) error {
	scoped := r.enter(sequence)
	m.ContextEngine, m.Context = scoped.text(), scoped.text()
	return m.decodePDU(scoped)
}

func (m *Message) decodePDU(outer reader) error {
	tag, content := outer.next()
	r := reader{content, outer.failed}
	m.Type = tag
	if tag == TrapV1 {
		m.Enterprise = decodeOID(r.expect(ObjectIdentifier))
		m.Agent.Type, m.Agent.Data = r.next()
		m.Generic, m.Specific = r.integer(), r.integer()
		m.Uptime.Type, m.Uptime.Data = r.next()
	} else {
		m.RequestID, m.ErrorStatus, m.ErrorIndex = r.integer(), r.integer(), r.integer()
	}
	if r.failed {
		return ErrMalformed
	}
	if len(r.data) == 0 { // some agents leave out a list that is empty
		return nil
	}
	rest := r.data
	list := r.expect(sequence)
	if r.failed {
		m.Varbinds = []Varbind{{Data: rest}}
		return nil
	}
	m.Varbinds = decodeVarbinds(list)
	if len(r.data) > 0 {
		m.Varbinds = append(m.Varbinds, Varbind{Data: r.data})
	}
	return nil
}

// Encode writes any message but a TrapV1. It needs keys only for a level above NoAuth.
func (m *Message) Encode(keys *Keys) []byte {
	var list []byte
	for _, v := range m.Varbinds {
		list = appendVarbind(list, v)
	}
	pdu := appendInteger(appendInteger(appendInteger(nil, m.RequestID), m.ErrorStatus), m.ErrorIndex)
	pdu = appendElement(nil, m.Type, appendElement(pdu, sequence, list))
	body := appendInteger(nil, int64(m.Version))
	if m.Version != V3 {
		return appendElement(nil, sequence, append(appendText(body, m.Community), pdu...))
	}

	flags := byte(m.Level)
	if m.Type != Response && m.Type != Report && m.Type != Trap {
		flags |= reportable
	}
	header := appendInteger(appendInteger(nil, m.MessageID), MaxPacket)
	header = appendInteger(appendElement(header, OctetString, []byte{flags}), usmModel)
	scoped := appendElement(nil, sequence, append(appendText(appendText(nil, m.ContextEngine), m.Context), pdu...))
	var mac, salt []byte
	if m.Level == AuthPriv {
		scoped, salt = keys.encrypt(m, scoped)
		scoped = appendElement(nil, OctetString, scoped)
	}
	if m.Level != NoAuth {
		mac = make([]byte, keys.auth.macSize)
	}
	usm := appendInteger(appendInteger(appendText(nil, m.Engine), int64(m.Boots)), int64(m.Seconds))
	usm = appendElement(appendElement(appendText(usm, m.User), OctetString, mac), OctetString, salt)
	body = appendElement(appendElement(body, sequence, header), OctetString, appendElement(nil, sequence, usm))
	packet := appendElement(nil, sequence, append(body, scoped...))
	if m.Level != NoAuth {
		macEnd := len(packet) - len(scoped) - len(salt) - 2
		copy(packet[macEnd-len(mac):], keys.sign(packet))
	}
	return packet
}
