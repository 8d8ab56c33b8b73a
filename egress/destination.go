package egress

import (
	"context"
	"fmt"
	"iter"
	"strings"
	"time"

	"sluice/internal/message"
)

// A Destination is an adapter for one kind of receiver. It translates messages
// and classifies errors; the loop owns all queueing, retrying and counting.
type Destination interface {
	// Open connects for one lane. Lanes have sessions of their own, at the same
	// time, but a lane opens its next session only after closing its last. The
	// context bounds the opening, not the session.
	Open(ctx context.Context, lane message.Lane) (Session, error)
}

// A Session carries one lane until its first error, after which the loop closes
// it, waits, opens another and resumes from what that one holds. Every error
// means "wait and try again", except a Refusal. All methods must return when
// their context ends.
type Session interface {
	// Terms is read once, after Open.
	Terms() Terms

	// Send starts to deliver a batch, behind those sent before it. The loop calls
	// each wait once, in order and from another goroutine; it returns nil when the
	// receiver has made the whole batch durable. Nothing changes the batch.
	Send(ctx context.Context, batch *Batch) (wait func(context.Context) error, err error)

	// Alive is asked every few seconds while nothing is in flight.
	Alive(ctx context.Context) error

	// Close abandons whatever is in flight, promptly.
	Close()
}

// Terms say where a session resumes and how much it takes at a time.
type Terms struct {
	// KeepsCursor says that the receiver stores Batch.Cursor, and Cursor is the last that it
	// stored. Without one delivery is at least once, and the loop saves its own more often.
	KeepsCursor bool
	Cursor      message.Cursor

	// Commands says that the receiver is another site's queue of commands, or subscribers. The
	// time that a message lay in a broker then counts towards its expiry.
	Commands bool

	// Answers says that the session replies to commands. One with a reply address is sent to it
	// even after its expiry, with a TTL below zero, so that it can say so.
	Answers bool

	// SyncOnReceipt has sync routes wait only for a Relay's confirmation, not for its Progress.
	SyncOnReceipt bool

	// Borrows says that the session keeps no pointer to an Item or its Message once the batch's
	// wait has returned nil. With one batch in flight, the loop then uses their memory again.
	Borrows bool

	Messages int           // the most in a batch; 4,096 if zero
	Bytes    int           // a batch is full once its messages reach this; 1 MiB if zero
	InFlight int           // the most batches sent and not confirmed; 1 if zero
	Timeout  time.Duration // for a Send and for each wait; zero leaves that to the session
	Linger   time.Duration // how old a batch's first message may grow while the batch fills
}

// A Preparer is a Session that must adapt or can refuse an item before it is sent.
type Preparer interface {
	// Prepare may change the item's Topic and Key to what the receiver allows. A
	// Refusal makes the item a dead letter, and the session goes on.
	//
	// It is a question, not a step of sending: the loop asks it any number of times
	// about an item, and also about items that it never sends. So the item has no Mark
	// yet, and nothing can be reserved for it. Whatever depends on the items sent before,
	// such as the room in a queue, is decided in Send.
	Prepare(ctx context.Context, item *Item) error
}

// A Prober is a Session whose topics may be missing. Items for a missing topic
// are parked in order while the others flow.
type Prober interface {
	// Missing returns the reason for each topic, named as Prepare left it, that
	// cannot take messages now. The loop asks before a session first uses a topic,
	// and every few seconds about those that were missing.
	Missing(ctx context.Context, topics []string) (map[string]error, error)
}

// A Refusal is the error of a Prepare, a Send or a wait when the receiver will never
// take an item. The item becomes a dead letter, and the rest of its batch is sent again.
type Refusal struct {
	Reason error

	// Rejected names the items, each with its own reason, if the session knows them.
	// Otherwise the loop halves the batch until one item is refused alone.
	Rejected map[message.Mark]error
}

// Refusef returns a Refusal whose reason is formatted as by fmt.Errorf.
func Refusef(format string, args ...any) error {
	return &Refusal{Reason: fmt.Errorf(format, args...)}
}

func (r *Refusal) Error() string { return r.Reason.Error() }
func (r *Refusal) Unwrap() error { return r.Reason }

// A Batch is items of one run of one lane, in order.
type Batch struct {
	Items []Item

	// Cursor is Terms.Cursor advanced over every batch of the session, this one
	// included. A receiver that keeps a cursor stores it atomically with Items.
	Cursor message.Cursor

	// Swaps is for a Ledger, and nil if the batch changes none of its values. It returns what
	// is to be stored with the Items up to n, once those of the previous call are stored. The
	// last call is for all the Items, and must be made even if there are none.
	Swaps func(n int) []Swap

	// Routing is the same for as long as the routes give each item the same topic and key.
	Routing uint32

	partial *partial // for a Pipeline; may be nil
}

// An Item is one message as a route addressed it to this destination.
type Item struct {
	Message *message.Message // its ID is set; other items may share it
	Topic   string           // the route's, or the message's own
	Key     []byte           // the route's, or the message's own; nil if neither has one
	Site    string           // the site that the route names, if it names one
	TTL     time.Duration    // what is left, by the route or the message; zero is for ever
	Age     time.Duration    // over all the sites that it has passed
	Mark    message.Mark     // its place in what this sender sends; zero in Prepare
	Only    []string         // for a hub, the egresses that need it, if not all do
	First   message.First    // for a hub: see message.Hop
	Variant string           // the same in each try; parts copies that rules or encryption made to differ

	AddsRetain bool // the route retains it, and its publisher did not

	retry uint64 // the number of the dead letter that it was, if it is being retried
}

// Headers yields what every destination gets: the message's id, site and own
// topic, the sites it came through if any, and then the publisher's headers.
func (it *Item) Headers() iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		if yield(message.HeaderID, it.Message.ID.String()) {
			it.HeadersAfterID()(yield)
		}
	}
}

// HeadersAfterID is Headers for a destination that spells the id into memory of its own.
func (it *Item) HeadersAfterID() iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		m := it.Message
		if yield(message.HeaderSite, m.Site) && yield(message.HeaderTopic, m.Topic) &&
			(len(m.Via) == 0 || yield(message.HeaderVia, strings.Join(m.Via, ","))) {
			m.AllHeaders()(yield)
		}
	}
}
