// Package message defines the envelope that every protocol translates to and
// from, its stored form, and the topics and filters that address it.
//
// A Message passed to a function is borrowed: its strings and slices may point
// into a network buffer that is reused when the call returns. Keep a Clone.
package message

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"iter"
	"strings"
	"time"
)

// The headers under which a message's own fields travel where a protocol has
// no place made for them.
const (
	HeaderID          = "sluice-id"
	HeaderSite        = "sluice-site"
	HeaderTopic       = "sluice-topic"
	HeaderVia         = "sluice-via"
	HeaderKey         = "sluice-key"
	HeaderContentType = "content-type"
	HeaderReplyTo     = "reply-to"
	HeaderCorrelation = "correlation-id"
)

// A Header is a name and a value. A name may repeat, and order is kept.
type Header struct{ Name, Value string }

// Reserved reports whether only Sluice may set the header with this name.
func Reserved(name string) bool {
	const prefix = "sluice-"
	return len(name) >= len(prefix) && strings.EqualFold(name[:len(prefix)], prefix)
}

// An Offer says whether local subscribers were offered a message as it came in.
type Offer uint8

// OfferUnknown is for a message that was stored in format 1, or has not come in yet.
const (
	OfferUnknown Offer = iota
	Offered
	NotOffered
)

// A Hop is a message's place at the edge that sent it to this hub, if that edge keeps its
// copy. The place is the same at every hub that the edge sends the message to.
type Hop struct {
	Sender string // names the edge and its egress; empty if the message has no Hop
	Mark   Mark
	// OutOfOrder says that a rule that remembers, or a retry by other routes, has put it in a lane again, where no cursor can account for it.
	OutOfOrder bool

	// Only, if it is not empty, names the egresses that still need the message. The
	// others have had it from another hub.
	Only []string

	// First has a Sender if the edge had the message from another site. Otherwise it has at most a Floor and a Piece.
	First First

	// Replaces names the piece whose dead letter this is a retry of. Its own Piece then counts only among what that retry makes.
	Replaces PieceID
}

// A First is a message's place at the first site of a chain. It is the same whichever
// sites the message has passed since.
type First struct {
	Sender string // names that site and its egress, and the links since
	Mark   Mark
	Piece  Piece
	// Floor is a place up to HighestFloor, or zero. The message's way answers only for the places above it.
	Floor uint64
	// Forked says that a site between has other egresses that may lead to the same core. Beside has
	// their names, as far as Sender does not set the message's way apart from them.
	Forked bool
	Beside []string
}

// HighestFloor is the Floor of a message that answers for no other, not even for its own earlier pieces.
func (f *First) HighestFloor() uint64 {
	if f.Piece.Follows {
		return f.Mark.Place
	}
	return f.Mark.Place - 1
}

// A Piece is one of the messages that later sites' routes have made of the one at a First's place.
type Piece struct {
	Copy    uint64 // tells it from the others that have its ID: a sum of PieceNames
	Follows bool   // it is not the first on its way
	More    bool   // it is not the last
}

// A PieceID is a message's ID with its Copy added. The items of one split are a series with rising numbers.
type PieceID struct{ Series, Number uint64 }

// Piece returns the PieceID of one copy.
func (id ID) Piece(copyName uint64) PieceID { return PieceID{id.Run + copyName, id.Seq} }

// PieceName returns what a Copy gains by one choice along a message's way. Since they are added, their order does not matter.
func PieceName(at int, kind string, which any) uint64 {
	sum := sha256.Sum256(fmt.Appendln(nil, at, kind, which))
	return binary.BigEndian.Uint64(sum[:])
}

// Whole reports whether it is the only one.
func (p Piece) Whole() bool { return !p.Follows && !p.More }

// OutOfTurn returns it as it is to be sent apart from the others.
func (p Piece) OutOfTurn() Piece { return Piece{p.Copy, !p.Whole(), !p.Whole()} }

// Origin returns the message's First, which is its place at the edge if it has no other.
func (h *Hop) Origin() First {
	if h.First.Sender != "" {
		return h.First
	}
	return First{Sender: h.Sender, Mark: h.Mark, Piece: h.First.Piece, Floor: h.First.Floor}
}

// A Message is what a publisher sent, and where and when it came in.
type Message struct {
	// ID is zero until the message is read back from the lane that first took it.
	ID   ID
	Site string   // where it first came in
	Via  []string // the later sites that have stored it, oldest first

	// Time is its own time, in Unix nanoseconds: when it first came in, unless Clock says otherwise.
	Time  int64
	Clock Clock

	Ingress string // the listener that took it at this site
	Client  string // the name its publisher gave itself, if any
	Origin  uint64 // its publisher's session among the local subscribers, if any; never stored
	Offer   Offer  // whether this site's subscribers have had it; never sent to another site
	Hop     Hop    // where the previous site has it

	// Received is when this site took it, by the buffer's steady clock, and TTL
	// is how long after that it expires. A TTL of zero is for ever.
	Received int64
	TTL      time.Duration

	// Age is how long earlier sites had it, and Queued how long it lay in a broker before that.
	Age, Queued time.Duration

	// Step is how many of its route's steps it has been through at this site, and
	// Fault is why it could not take the next. Neither reaches a destination.
	Step  int
	Fault string
	// Version is that of its route, while it is inside the route's stage. Everywhere
	// else the buffer keeps the version beside the message, and this is zero.
	Version uint64
	// Retry is the number of the dead letter that an operator has sent again, or zero.
	// It never reaches a destination.
	Retry uint64

	Topic   string
	Key     []byte // nil is no key, which differs from an empty one
	Headers []Header
	Payload []byte

	ContentType string
	ReplyTo     string // a topic
	Correlation string // any bytes

	// Rank orders the retained values of a topic among the sites of an active-active pair, and
	// Will says that such a value is a client's will. Neither is set at any other site.
	Rank int64
	Will bool

	// BirthLost says that a birth of its Sparkplug node was lost since the node's last message that was stored.
	BirthLost bool

	QoS       byte // as in MQTT; a protocol that acknowledges publishes at 1
	Retain    bool
	Text      bool // the publisher says that the payload is UTF-8
	Tombstone bool // the payload is absent, not empty, as in a compacted Kafka topic
}

// AllHeaders yields the content type, reply address and correlation data under
// their header names, and then the publisher's headers.
func (m *Message) AllHeaders() iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		for _, h := range [...]Header{
			{HeaderContentType, m.ContentType}, {HeaderReplyTo, m.ReplyTo}, {HeaderCorrelation, m.Correlation},
		} {
			if h.Value != "" && !yield(h.Name, h.Value) {
				return
			}
		}
		for _, h := range m.Headers {
			if !yield(h.Name, h.Value) {
				return
			}
		}
	}
}

// AddHeader is the inverse of AllHeaders, for protocols that have only headers.
func (m *Message) AddHeader(name, value string) {
	switch {
	case value != "" && m.ContentType == "" && strings.EqualFold(name, HeaderContentType):
		m.ContentType = value
	case value != "" && m.ReplyTo == "" && strings.EqualFold(name, HeaderReplyTo):
		m.ReplyTo = value
	case value != "" && m.Correlation == "" && strings.EqualFold(name, HeaderCorrelation):
		m.Correlation = value
	default:
		m.Headers = append(m.Headers, Header{name, value})
	}
}

// Recall takes a message's ID, Site, Via or Key from the header that it left a Sluice
// under. It ignores any other header, and an id that is not one.
func (m *Message) Recall(name, value string) {
	switch name {
	case HeaderID:
		if id, err := ParseID(value); err == nil {
			m.ID = id
		}
	case HeaderSite:
		m.Site = value
	case HeaderVia:
		m.Via = strings.FieldsFunc(value, func(r rune) bool { return r == ',' })
	case HeaderKey:
		m.Key = []byte(ParseCorrelation(value))
	}
}

// Header returns the first of AllHeaders with this name, in any letter case.
func (m *Message) Header(name string) (value string, ok bool) {
	for n, v := range m.AllHeaders() {
		if strings.EqualFold(n, name) {
			return v, true
		}
	}
	return "", false
}

// Remaining returns how long a message with a TTL has left at the steady time now.
func (m *Message) Remaining(now int64) time.Duration {
	return m.TTL - time.Duration(now-m.Received)
}

// Expired reports whether the message's TTL has run out at the steady time now.
func (m *Message) Expired(now int64) bool { return m.TTL > 0 && m.Remaining(now) <= 0 }

// Clone returns a copy that shares no memory with m.
func (m *Message) Clone() *Message {
	c := new(Message)
	if err := c.Decode(m.Append(make([]byte, 0, len(m.Payload)+len(m.Topic)+96))); err != nil {
		panic("message: cannot decode what Append wrote: " + err.Error())
	}
	return c
}
