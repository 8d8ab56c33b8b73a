package story

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"sluice/internal/message"
)

// How much of each kind one story keeps.
const (
	maxMessages    = 8
	maxConnections = 5
	maxRefusals    = 5
	maxFates       = 8
	maxText        = 256 // bytes of a name, a topic or a cause
)

// A Story is what is remembered of the clients that have gone by one name. Its counts
// are from when it began.
type Story struct {
	Name, User, Ingress string
	Heard               time.Time

	Accepted, Unrouted, Refused uint64

	// Pool is the ingress at which this user last published with no client id, and Pooled is when.
	// Such messages are kept in the ingress's story, where other senders' displace them.
	Pool   string
	Pooled time.Time

	Connections []Connection
	Refusals    []Refusal
	Messages    []Message
	Fates       []Fate // of all its messages, with the last Reason of each kind
}

// Summary returns the story's line in a list.
func (s *Story) Summary() Summary {
	open := slices.ContainsFunc(s.Connections, Connection.open)
	return Summary{Name: s.Name, User: s.User, Ingress: s.Ingress, Heard: s.Heard, Connected: open, Accepted: s.Accepted, Refused: s.Refused}
}

// weigh estimates the record's memory, with its place in the shard and the commits that its receipts keep.
func (r *record) weigh() int {
	const ofRecord, ofConnection, ofRefusal, ofMessage, ofFate = 496, 192, 128, 416, 112
	bytes := ofRecord + len(r.Name) + len(r.User) + ofConnection*cap(r.Connections) + ofRefusal*cap(r.Refusals) + ofMessage*cap(r.Messages)
	for i := range r.Connections {
		c := &r.Connections[i]
		bytes += len(c.User) + len(c.Address) + len(c.Cause)
	}
	for i := range r.Refusals {
		bytes += len(r.Refusals[i].Address) + len(r.Refusals[i].Cause)
	}
	weighFates := func(fates []Fate) {
		for i := range fates {
			bytes += ofFate + len(fates[i].Reason)
		}
	}
	weighFates(r.Fates)
	for i := range r.Messages {
		m := &r.Messages[i]
		bytes += cap(m.Topic) + 4*cap(m.Taken)
		weighFates(m.Fates)
	}
	return bytes
}

// clip returns a copy of the start of a text, with a mark if there was more.
func clip(text string) string {
	if len(text) <= maxText {
		return strings.Clone(text)
	}
	return strings.ToValidUTF8(text[:maxText], "") + "…"
}

// A Connection is one login that stayed open. Ended is zero while it is.
type Connection struct {
	ID      uint64    `json:"id"`
	Ingress string    `json:"ingress"`
	User    string    `json:"user,omitempty"`
	Tenant  string    `json:"tenant,omitempty"`
	Address string    `json:"address"`
	Since   time.Time `json:"since"`
	Ended   time.Time `json:"ended,omitzero"`
	Cause   string    `json:"cause,omitempty"` // of its end
}

func (c Connection) open() bool { return c.Ended.IsZero() }

// Opened notes a connection. It displaces the oldest that has ended, or else the oldest.
func (b *Book) Opened(name string, c Connection) {
	b.hear(name, true, c.Since, func(r *record) {
		if len(r.Connections) == maxConnections {
			i := max(0, slices.IndexFunc(r.Connections, func(c Connection) bool { return !c.open() }))
			r.Connections = slices.Delete(r.Connections, i, i+1)
		}
		c.User = clip(c.User)
		r.User, r.Ingress, r.Connections = c.User, c.Ingress, append(r.Connections, c)
	})
}

// Closed notes the end of a connection. The first cause that is given stands.
func (b *Book) Closed(name string, id uint64, cause string) {
	b.amend(name, func(r *record) {
		for i := range r.Connections {
			if c := &r.Connections[i]; c.ID == id && c.open() {
				c.Ended, c.Cause = time.Now(), clip(cause)
			}
		}
	})
}

// A Refusal is the times that a client was turned away for one cause.
type Refusal struct {
	Time    time.Time `json:"time"` // of the last
	Count   uint64    `json:"count"`
	Ingress string    `json:"ingress"`
	Address string    `json:"address,omitempty"`
	Cause   string    `json:"cause"`
	Login   bool      `json:"login,omitempty"` // it was not let in
}

// Refused notes one refusal. The user is empty if it is not known.
func (b *Book) Refused(name, user string, refusal Refusal) {
	refusal.Count, refusal.Cause = 1, clip(refusal.Cause)
	b.hear(name, false, refusal.Time, func(r *record) {
		i := slices.IndexFunc(r.Refusals, func(same Refusal) bool { return same.Cause == refusal.Cause })
		switch {
		case i >= 0:
			refusal.Count += r.Refusals[i].Count
			r.Refusals = slices.Delete(r.Refusals, i, i+1)
		case len(r.Refusals) == maxRefusals:
			r.Refusals = slices.Delete(r.Refusals, 0, 1)
		}
		r.Refused++
		r.User, r.Ingress, r.Refusals = cmp.Or(r.User, clip(user)), refusal.Ingress, append(r.Refusals, refusal)
	})
}

// An Outcome is what became of a message.
type Outcome string

// The outcomes that are noted as they happen.
const (
	Dropped Outcome = "dropped" // by a rule
	Expired Outcome = "expired"
	Dead    Outcome = "dead"
	Parked  Outcome = "parked"
	Retried Outcome = "retried" // it was a dead letter, and has been sent again

	Unanswered Outcome = "unanswered" // a route's condition could not be worked out, so the route did not take it
)

// A Fate is how many messages had one outcome on one way out.
type Fate struct {
	Outcome Outcome
	Lineage string // of the route
	Egress  string // empty for all of the route's
	Reason  string // the rule that dropped them, why they are dead or unanswered, or the topic that they are parked for
	Count   uint64
}

// Note records that one copy of a message has left the usual way, which is to be delivered.
// It borrows m and the fate's Reason.
func (b *Book) Note(m *message.Message, f Fate) {
	b.amend(NameOf(m), func(r *record) {
		r.Fates = addFate(r.Fates, f)
		topic := m.Topic[:min(len(m.Topic), maxText)]
		for i := range r.Messages {
			if run := &r.Messages[i]; run.received == m.Received && string(run.Topic) == topic && run.takenBy(f.Lineage) {
				run.Fates = addFate(run.Fates, f)
				return
			}
		}
	})
}

func addFate(fates []Fate, f Fate) []Fate {
	// A letter goes from dead to retried, and perhaps back.
	undone := Outcome("")
	switch f.Outcome {
	case Retried:
		undone = Dead
	case Dead:
		undone = Retried
	}
	found := false
	for i := range fates {
		known := &fates[i]
		switch {
		case known.Lineage != f.Lineage || known.Egress != f.Egress:
		case known.Outcome == undone && known.Count > 0:
			known.Count--
		case known.Outcome == f.Outcome && (f.Outcome != Dropped || known.Reason == f.Reason):
			known.Count++
			found = true
			if known.Reason != f.Reason {
				known.Reason = clip(f.Reason)
			}
		}
	}
	if found || len(fates) == maxFates {
		return fates
	}
	f.Count, f.Reason, f.Lineage = 1, clip(f.Reason), strings.Clone(f.Lineage)
	return append(fates, f)
}
