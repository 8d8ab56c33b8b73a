package routing

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"time"

	"sluice/internal/message"
	"sluice/routing/codec"
)

// This file is the contract between a rule that remembers and the engine that runs it.
//
// A rule keeps entries, each under an id of its choosing, and with each a Plan that says
// when to wake it. It reads no clock and does no I/O: all that it knows comes from its
// Turn. The engine stores the entries and the rule's output in one commit, keeps only the
// busy ones in memory, and runs the same Logic with no disk for `sluice route test`.

// Logic is what a Step does. It is shared between goroutines, so all that changes
// belongs in a State.
type Logic interface {
	// Take deals with a message, which it may change but must not keep. If it returns an
	// error it has changed nothing, and the message becomes a dead letter.
	Take(t Turn, m *message.Message) error
	// Wake is called when an entry's Plan says so. The entry is deleted unless Wake puts it back.
	Wake(t Turn, id string, s State, why Waking)
	// Decode is the inverse of State.Append. For bytes that are no State of this rule it
	// returns nil, or leaves f short.
	Decode(f *message.Fields) State
}

// A State is what a rule remembers in one entry.
type State interface {
	Append(b []byte) []byte
}

// A Waking is why an entry is woken.
type Waking uint8

// The reasons for waking an entry.
const (
	Due     Waking = iota // a time in its Plan has come
	Crowded               // it is Spare, and its room is needed
	Evicted               // the step has more than MaxKeys; it must not be put back
)

// A Turn is what a rule can do during one call.
type Turn interface {
	// Get returns an entry's State, or nil. A change to it counts once it is Put.
	Get(id string) State
	Put(id string, s State, plan Plan)
	Delete(id string)
	// Count is how many entries of the classes Key and Held the step has.
	Count() int
	// Serial returns a number that no earlier call has.
	Serial() uint64

	// Now reads the steady clock, as far as the route's messages have brought it, and
	// Date is the same instant by this site's wall clock.
	Now() int64
	Date() int64
	// Moment returns the time by which the message in hand is judged.
	Moment(m *message.Message) Moment
	// Passed reports whether all that a feed had before this time of its own has been
	// taken. If not, the engine sets about finding out.
	Passed(f Feed, at int64) bool
	// Quiet is how long to wait for more of messages that come in no order.
	Quiet() time.Duration

	// Pass sends a message on to the next rule, in the lane of the message in hand.
	Pass(m *message.Message)
	// Send sends on a message that the rule has kept back or made.
	Send(m *message.Message, lane message.Lane)
	// Drop counts the message in hand as left out.
	Drop()
	// Reject makes a dead letter of a message that the rule has taken or kept back, or of a part of one.
	Reject(m *message.Message, lane message.Lane, why error)
	// CountMissingRow counts the message in hand as one whose key a lookup did not find.
	CountMissingRow()
	// Publish has a message come in at this site, for subscribers and routes, once this call's work is
	// submitted. It is like QoS 0: a crash or a full buffer loses it.
	Publish(m *message.Message)
	// Codecs returns what a codec needs. If Take returns a codec.Wait, it gets the message again later.
	Codecs() (context.Context, *codec.Env)
	// Derive returns the first of MaxItems ids for what the rule makes of a message. They
	// follow from the parent's, so two hubs that both get the parent give the same.
	Derive(parent message.ID) message.ID
	// Spend counts bytes of new messages against the bound for one incoming message.
	Spend(bytes int) error
}

// A Feed is the messages that first came in at one site and travel in one lane. The zero
// Feed is this site's own messages, in all lanes.
type Feed struct {
	Site string
	Lane message.Lane
}

// Local reports whether the feed is this site's own.
func (f Feed) Local() bool { return f.Site == "" }

// Append appends the feed's stored form, which ReadFeed reads.
func (f Feed) Append(b []byte) []byte { return append(message.AppendField(b, f.Site), byte(f.Lane)) }

// ReadFeed reads what Feed.Append wrote.
func ReadFeed(f *message.Fields) Feed { return Feed{f.Text(), readLane(f)} }

// A Moment is a message's own time, whose clock that is by, and how the message came.
type Moment struct {
	Time  int64
	Clock message.Clock
	Feed  Feed
	Lane  message.Lane
}

// A Class is what an entry is worth.
type Class uint8

// The classes.
const (
	// Key decides about later messages.
	Key Class = iota
	// Held stands for acknowledged messages that have yet to be sent on.
	Held
	// Spare matters only to messages that come late. When state is short of room, it is
	// woken before its time.
	Spare
)

// A Plan says what an entry is, and when to wake it: at whichever time comes first.
type Plan struct {
	Class   Class
	Version uint64 // of the route, if the entry is Held

	Steady   When // by the steady clock
	Feed     Feed
	FeedTime When // once Feed has passed it
}

// A When is a time, or as the zero value none.
type When struct {
	Time int64
	Set  bool
}

func at(t int64) When { return When{t, true} }

// digest gives texts of any length a short name, which no publisher can make collide.
func digest(texts ...string) string {
	b := make([]byte, 0, 256)
	for _, text := range texts {
		b = message.AppendField(b, text)
	}
	sum := sha256.Sum256(b)
	return base64.RawURLEncoding.EncodeToString(sum[:16])
}

func appendVarints(b []byte, values ...int64) []byte {
	for _, v := range values {
		b = binary.AppendVarint(b, v)
	}
	return b
}

func appendBool(b []byte, v bool) []byte {
	if v {
		return append(b, 1)
	}
	return append(b, 0)
}

func readBool(f *message.Fields) bool { return f.Uvarint() != 0 }

// readCount reads what appendVarints wrote of a number that cannot be negative.
func readCount(f *message.Fields) int64 {
	n := f.Varint()
	f.Short = f.Short || n < 0
	return n
}

func readLane(f *message.Fields) message.Lane {
	lane := f.Uvarint()
	f.Short = f.Short || lane >= uint64(message.Lanes)
	return message.Lane(lane)
}

func appendMessage(b []byte, m *message.Message) []byte { return message.AppendField(b, m.Append(nil)) }

func readMessage(f *message.Fields) *message.Message {
	m := new(message.Message)
	if m.Decode(f.Bytes()) != nil {
		f.Short = true
	}
	return m
}

// deferred is the clock of a message that a rule has kept back, or has made of one.
func deferred(c message.Clock) message.Clock { return max(c, message.DeferredClock) }

// envelope returns a message with the address and the history of m, but none of its
// content, for a rule to put JSON in. It shares no memory with m.
func envelope(m *message.Message) *message.Message {
	made := message.Message{
		ID: m.ID, Site: m.Site, Via: m.Via, Time: m.Time, Clock: deferred(m.Clock), Ingress: m.Ingress, Client: m.Client,
		Version: m.Version, Topic: m.Topic, Key: m.Key, ContentType: "application/json", QoS: 1, Text: true,
	}
	return made.Clone()
}

// forgetful is the Wake of a rule whose entries just end.
type forgetful struct{}

func (forgetful) Wake(Turn, string, State, Waking) {}
