package story

import (
	"slices"
	"sync"
	"time"

	"sluice/buffer"
	"sluice/internal/message"
)

// A Route is what a story needs of a route. It stands apart from the compiled one, so
// that a story keeps no schema or table in memory after a reload.
type Route struct {
	Name, Lineage string
	Filter, When  string
	From, To      []string
	Stage         string // the consumer that applies its rules, if it has one
	Holder        string // the first of those rules that keeps messages for later

	Queued bool // it has no stage, but its messages may wait behind another route's
}

// ListensTo reports whether the route takes messages from this ingress.
func (r *Route) ListensTo(ingress string) bool {
	return len(r.From) == 0 || slices.Contains(r.From, ingress)
}

// Routes are those of one config, in its order. They never change.
type Routes struct{ All []Route }

// A Message is the messages of one batch that had the same topic, and were taken alike.
type Message struct {
	Time        time.Time
	Topic       []byte
	Cut         bool // the topic was longer
	Count       uint64
	Ingress     string
	Lane        message.Lane
	Subscribers bool // took them, or they were retained
	Shed        bool // their routed copies were lost to a full lane
	Routes      *Routes
	Taken       []int32 // the places in Routes of those that took them
	Stored      buffer.Receipt
	Fates       []Fate

	user     string // the name of the user's story, if the sender gave no client id
	received int64  // by the steady clock, which with the topic tells a later copy's Message
}

// A Draft collects the messages of one batch. One goroutine owns it.
type Draft struct {
	name               []byte
	accepted, unrouted uint64
	runs               [maxMessages]run // a ring
	used               int              // how many runs have been begun
}

type run struct {
	topic            []byte
	taken            []int32
	unanswered       []Fate // of its last message
	routes           *Routes
	count            uint64
	lane             message.Lane
	cut, subscribers bool
}

// An idle connection holds no draft.
var drafts = sync.Pool{New: func() any { return new(Draft) }}

// NewDraft returns a draft for the story that this message is part of. It must be freed.
func NewDraft(m *message.Message) *Draft {
	d := drafts.Get().(*Draft)
	d.name, d.accepted, d.unrouted, d.used = append(d.name[:0], NameOf(m)...), 0, 0, 0
	return d
}

// Free gives the draft up.
func (d *Draft) Free() { drafts.Put(d) }

// IsFor reports whether the draft is for the story of this name.
func (d *Draft) IsFor(name string) bool { return string(d.name) == name }

// Add notes a staged message of the draft's story, and who has taken it. It borrows m and taken.
func (d *Draft) Add(m *message.Message, lane message.Lane, subscribers bool, routes *Routes, taken []int32) {
	d.accepted++
	if !subscribers && len(taken) == 0 {
		d.unrouted++
	}
	topic := m.Topic[:min(len(m.Topic), maxText)]
	if d.used > 0 {
		last := &d.runs[(d.used-1)%maxMessages]
		if string(last.topic) == topic && last.routes == routes && last.subscribers == subscribers && slices.Equal(last.taken, taken) {
			last.count, last.unanswered = last.count+1, last.unanswered[:0]
			return
		}
	}
	r := &d.runs[d.used%maxMessages]
	r.topic, r.taken, r.unanswered = append(r.topic[:0], topic...), append(r.taken[:0], taken...), r.unanswered[:0]
	r.routes, r.count, r.lane, r.cut, r.subscribers = routes, 1, lane, len(topic) < len(m.Topic), subscribers
	d.used++
}

// Unanswered notes why a route's condition had no answer for the message that was added last.
func (d *Draft) Unanswered(lineage, cause string) {
	r := &d.runs[(d.used-1)%maxMessages]
	r.unanswered = append(r.unanswered, Fate{Outcome: Unanswered, Lineage: lineage, Reason: cause})
}

// A Batch is what the messages of a draft have in common.
type Batch struct {
	Ingress, User string
	Wall, Steady  int64
	Stored        buffer.Receipt
	Shed          bool
}

// Stored adds the messages of a batch that the buffer is taking to their story. Call it from
// the batch's Then, or what becomes of them could be noted first.
func (b *Book) Stored(d *Draft, batch *Batch) {
	at, name, user := time.Unix(0, batch.Wall), message.Borrow(d.name), ""
	count := func(r *record) {
		r.Ingress, r.Accepted, r.Unrouted = batch.Ingress, r.Accepted+d.accepted, r.Unrouted+d.unrouted
		if r.User == "" && r.Name != batch.Ingress {
			r.User = clip(batch.User)
		}
	}
	// A stored message does not name its user, so Note can find it only under its ingress.
	if name == batch.Ingress && batch.User != name {
		b.hear(batch.User, true, at, func(r *record) {
			count(r)
			r.Pool, r.Pooled, user = batch.Ingress, at, r.Name
		})
	}
	b.hear(name, true, at, func(r *record) {
		count(r)
		first := max(0, d.used-maxMessages)
		for i := first; i < d.used; i++ {
			from := &d.runs[i%maxMessages]
			for later := i + 1; later < d.used && from.count > 0; later++ {
				from.joinWith(&d.runs[later%maxMessages])
			}
			if from.count == 0 {
				continue
			}
			m := r.nextMessage()
			m.Topic, m.Taken, m.Fates = append(m.Topic[:0], from.topic...), append(m.Taken[:0], from.taken...), nil
			m.Cut, m.Count, m.Lane, m.Subscribers, m.Routes = from.cut, from.count, from.lane, from.subscribers, from.routes
			m.Time, m.received, m.Ingress, m.Stored, m.Shed = at, batch.Steady, batch.Ingress, batch.Stored, batch.Shed
			m.user = user
			for _, f := range from.unanswered[:min(len(from.unanswered), maxFates/2)] { // the rest is for what happens later
				m.Fates = addFate(m.Fates, f)
			}
		}
	})
}

// joinWith moves a run's messages to a later one that is alike, since Note could not tell the two apart.
func (r *run) joinWith(later *run) {
	if string(r.topic) == string(later.topic) && r.routes == later.routes && slices.Equal(r.taken, later.taken) {
		later.count, r.count = later.count+r.count, 0
	}
}

// nextMessage returns the place for a message, which is the oldest one's once the story is full.
func (r *record) nextMessage() *Message {
	if len(r.Messages) < r.in.messages {
		r.Messages = append(r.Messages, Message{})
		return &r.Messages[len(r.Messages)-1]
	}
	m := &r.Messages[r.next]
	r.next = (r.next + 1) % len(r.Messages)
	return m
}

// takenBy reports whether the route with this lineage took the messages.
func (m *Message) takenBy(lineage string) bool {
	return slices.ContainsFunc(m.Taken, func(i int32) bool { return m.Routes.All[i].Lineage == lineage })
}
