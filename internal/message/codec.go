package message

import (
	"encoding/binary"
	"errors"
	"time"
	"unsafe"
)

// The stored form of a message, in the buffer and on the link:
//
//	flags    uvarint   the bits below
//	time     8 bytes   little-endian
//	site, ingress, client, topic
//	...                each optional field whose flag is set, in the flags' order
//	payload            all that is left
//
// A string is a uvarint length and its bytes. A new field takes a new flag, so
// that what is already stored stays readable.
const (
	flagQoS        = 3 // two bits
	flagRetain     = 1 << 2
	flagID         = 1 << 3 // run (8 bytes), lane and sequence (uvarints)
	flagReceived   = 1 << 4 // varint, relative to time
	flagKey        = 1 << 5
	flagHeaders    = 1 << 6 // a count, then names and values
	flagTTL        = 1 << 7 // varint, nanoseconds
	flagVia        = 1 << 8 // a count, then names
	flagExchange   = 1 << 9 // content type, reply address, correlation data
	flagText       = 1 << 10
	flagTombstone  = 1 << 11
	flagStep       = 1 << 12 // uvarint, then the fault
	flagOffered    = 1 << 13
	flagNotOffered = 1 << 14
	flagHop        = 1 << 15 // sender, run (8 bytes), place, and a count of names
	flagVersion    = 1 << 16 // uvarint
	flagRetry      = 1 << 17 // uvarint
	flagClock      = 1 << 18 // uvarint, then the time in a broker as a varint
	flagAge        = 1 << 19 // varint
	flagOutOfOrder = 1 << 20
	flagRank       = 1 << 21 // varint
	flagWill       = 1 << 22
	flagBirthLost  = 1 << 23
	flagUnused     = 1 << 24 // uvarint, which is passed over
	flagFirst      = 1 << 25 // sender, run (8 bytes), place, floor
	flagBeside     = 1 << 26 // a count, then names
	flagForked     = 1 << 27
	flagCopy       = 1 << 28 // 8 bytes
	flagFollows    = 1 << 29
	flagMore       = 1 << 30
	flagReplaces   = 1 << 31 // 8 bytes, uvarint
	flagsKnown     = 1<<32 - 1
)

var errMalformed = errors.New("malformed stored message")

func (m *Message) flags() uint64 {
	when := func(set bool, flag uint64) uint64 {
		if set {
			return flag
		}
		return 0
	}
	return uint64(m.QoS&flagQoS) | when(m.Retain, flagRetain) | when(!m.ID.IsZero(), flagID) |
		when(m.Received != m.Time, flagReceived) | when(m.Key != nil, flagKey) |
		when(len(m.Headers) > 0, flagHeaders) | when(m.TTL != 0, flagTTL) | when(len(m.Via) > 0, flagVia) |
		when(m.ContentType != "" || m.ReplyTo != "" || m.Correlation != "", flagExchange) |
		when(m.Text, flagText) | when(m.Tombstone, flagTombstone) | when(m.Step != 0 || m.Fault != "", flagStep) |
		when(m.Offer == Offered, flagOffered) | when(m.Offer == NotOffered, flagNotOffered) |
		when(m.Hop.OutOfOrder, flagOutOfOrder) | when(m.Hop.Sender != "" || len(m.Hop.Only) > 0, flagHop) | when(m.Version != 0, flagVersion) |
		when(m.Retry != 0, flagRetry) | when(m.Clock != SiteClock || m.Queued != 0, flagClock) | when(m.Age != 0, flagAge) |
		when(m.Rank != 0, flagRank) | when(m.Will, flagWill) | when(m.BirthLost, flagBirthLost) |
		when(m.Hop.First.Sender != "" || m.Hop.First.Floor != 0, flagFirst) | when(len(m.Hop.First.Beside) > 0, flagBeside) |
		when(m.Hop.First.Forked, flagForked) | when(m.Hop.First.Piece.Copy != 0, flagCopy) |
		when(m.Hop.First.Piece.Follows, flagFollows) | when(m.Hop.First.Piece.More, flagMore) | when(m.Hop.Replaces != PieceID{}, flagReplaces)
}

// Append appends the message's stored form to b.
func (m *Message) Append(b []byte) []byte {
	flags := m.flags()
	b = binary.LittleEndian.AppendUint64(binary.AppendUvarint(b, flags), uint64(m.Time))
	b = AppendField(AppendField(AppendField(AppendField(b, m.Site), m.Ingress), m.Client), m.Topic)
	if flags&flagID != 0 {
		b = binary.AppendUvarint(append(binary.LittleEndian.AppendUint64(b, m.ID.Run), byte(m.ID.Lane)), m.ID.Seq)
	}
	if flags&flagReceived != 0 {
		b = binary.AppendVarint(b, m.Received-m.Time)
	}
	if flags&flagKey != 0 {
		b = AppendField(b, m.Key)
	}
	if flags&flagHeaders != 0 {
		b = binary.AppendUvarint(b, uint64(len(m.Headers)))
		for _, h := range m.Headers {
			b = AppendField(AppendField(b, h.Name), h.Value)
		}
	}
	if flags&flagTTL != 0 {
		b = binary.AppendVarint(b, int64(m.TTL))
	}
	if flags&flagVia != 0 {
		b = appendNames(b, m.Via)
	}
	if flags&flagExchange != 0 {
		b = AppendField(AppendField(AppendField(b, m.ContentType), m.ReplyTo), m.Correlation)
	}
	if flags&flagStep != 0 {
		b = AppendField(binary.AppendUvarint(b, uint64(m.Step)), m.Fault)
	}
	if flags&flagHop != 0 {
		b = binary.LittleEndian.AppendUint64(AppendField(b, m.Hop.Sender), m.Hop.Mark.Run)
		b = appendNames(binary.AppendUvarint(b, m.Hop.Mark.Place), m.Hop.Only)
	}
	if flags&flagVersion != 0 {
		b = binary.AppendUvarint(b, m.Version)
	}
	if flags&flagRetry != 0 {
		b = binary.AppendUvarint(b, m.Retry)
	}
	if flags&flagClock != 0 {
		b = binary.AppendVarint(append(b, byte(m.Clock)), int64(m.Queued))
	}
	if flags&flagAge != 0 {
		b = binary.AppendVarint(b, int64(m.Age))
	}
	if flags&flagRank != 0 {
		b = binary.AppendVarint(b, m.Rank)
	}
	if first := &m.Hop.First; flags&flagFirst != 0 {
		b = binary.LittleEndian.AppendUint64(AppendField(b, first.Sender), first.Mark.Run)
		b = binary.AppendUvarint(binary.AppendUvarint(b, first.Mark.Place), first.Floor)
	}
	if flags&flagBeside != 0 {
		b = appendNames(b, m.Hop.First.Beside)
	}
	if flags&flagCopy != 0 {
		b = binary.LittleEndian.AppendUint64(b, m.Hop.First.Piece.Copy)
	}
	if flags&flagReplaces != 0 {
		b = binary.AppendUvarint(binary.LittleEndian.AppendUint64(b, m.Hop.Replaces.Series), m.Hop.Replaces.Number)
	}
	return append(b, m.Payload...)
}

// Decode replaces m with the message stored in data. It copies nothing: m
// points into data, which must not change while m is in use.
func (m *Message) Decode(data []byte) error {
	f := Fields{Rest: data}
	flags := f.Uvarint()
	*m = Message{
		QoS: byte(flags & flagQoS), Retain: flags&flagRetain != 0,
		Text: flags&flagText != 0, Tombstone: flags&flagTombstone != 0, Will: flags&flagWill != 0, BirthLost: flags&flagBirthLost != 0,
		Time: int64(f.Uint64()), Site: f.Text(), Ingress: f.Text(), Client: f.Text(), Topic: f.Text(),
	}
	if flags&flagID != 0 {
		m.ID = ID{Run: f.Uint64(), Lane: Lane(min(f.Uvarint(), uint64(Lanes))), Seq: f.Uvarint()}
		if m.ID.IsZero() || m.ID.Lane == Lanes {
			return errMalformed
		}
	}
	m.Received = m.Time
	if flags&flagReceived != 0 {
		m.Received += f.Varint()
	}
	if flags&flagKey != 0 {
		m.Key = f.Bytes()
	}
	if flags&flagHeaders != 0 {
		m.Headers = make([]Header, f.Count())
		for i := range m.Headers {
			m.Headers[i] = Header{f.Text(), f.Text()}
		}
	}
	if flags&flagTTL != 0 {
		m.TTL = time.Duration(f.Varint())
	}
	if flags&flagVia != 0 {
		m.Via = readNames(&f)
	}
	if flags&flagExchange != 0 {
		m.ContentType, m.ReplyTo, m.Correlation = f.Text(), f.Text(), f.Text()
	}
	if flags&flagStep != 0 {
		m.Step, m.Fault = int(uint16(f.Uvarint())), f.Text()
	}
	if flags&flagOffered != 0 {
		m.Offer = Offered
	} else if flags&flagNotOffered != 0 {
		m.Offer = NotOffered
	}
	if flags&flagHop != 0 {
		m.Hop = Hop{Sender: f.Text(), Mark: Mark{f.Uint64(), f.Uvarint()}, OutOfOrder: flags&flagOutOfOrder != 0, Only: readNames(&f)}
	}
	if flags&flagVersion != 0 {
		m.Version = f.Uvarint()
	}
	if flags&flagRetry != 0 {
		m.Retry = f.Uvarint()
	}
	if flags&flagClock != 0 {
		m.Clock, m.Queued = Clock(min(f.Uvarint(), uint64(Clocks))), time.Duration(f.Varint())
	}
	if flags&flagAge != 0 {
		m.Age = time.Duration(f.Varint())
	}
	if flags&flagRank != 0 {
		m.Rank = f.Varint()
	}
	if flags&flagUnused != 0 {
		f.Uvarint()
	}
	if flags&flagFirst != 0 {
		m.Hop.First = First{Sender: f.Text(), Mark: Mark{f.Uint64(), f.Uvarint()}, Floor: f.Uvarint()}
	}
	if flags&flagBeside != 0 {
		m.Hop.First.Beside = readNames(&f)
	}
	if flags&flagCopy != 0 {
		m.Hop.First.Piece.Copy = f.Uint64()
	}
	if flags&flagReplaces != 0 {
		m.Hop.Replaces = PieceID{f.Uint64(), f.Uvarint()}
	}
	m.Hop.First.Piece.Follows, m.Hop.First.Piece.More = flags&flagFollows != 0, flags&flagMore != 0
	m.Hop.First.Forked, m.Payload = flags&flagForked != 0, f.Rest
	if f.Short || flags&^flagsKnown != 0 || m.QoS > 2 || m.Clock == Clocks || m.Queued < 0 || m.Age < 0 {
		return errMalformed
	}
	return nil
}

func appendNames(b []byte, names []string) []byte {
	b = binary.AppendUvarint(b, uint64(len(names)))
	for _, name := range names {
		b = AppendField(b, name)
	}
	return b
}

func readNames(f *Fields) []string {
	n := f.Count()
	if n == 0 {
		return nil
	}
	names := make([]string, n)
	for i := range names {
		names[i] = f.Text()
	}
	return names
}

// Borrow views b as a string without copying it. The string is good only for as
// long as b does not change.
func Borrow(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
