package status

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"sluice/buffer"
	"sluice/internal/broker"
	"sluice/internal/config"
	"sluice/internal/story"
)

// Story is the body of GET /api/v1/why: what became of one client's connections and messages.
// The newest of everything comes first.
type Story struct {
	story.Summary
	// Known is false if nothing is remembered of the client, though it may have a session.
	Known bool `json:"known"`
	// Answer is the one thing most worth knowing. Its Level may be Good.
	Answer Finding `json:"answer"`

	Unrouted    uint64             `json:"unrouted"`
	Totals      []Fate             `json:"totals,omitempty"` // of all that were not delivered at once
	Messages    []Message          `json:"messages,omitempty"`
	Refusals    []story.Refusal    `json:"refusals,omitempty"`
	Connections []story.Connection `json:"connections,omitempty"`
	Sessions    []broker.Session   `json:"sessions,omitempty"`
}

// A Message is one of a client's last messages, or several on one topic that came in together.
type Message struct {
	Time  time.Time `json:"time"`
	Topic string    `json:"topic"`
	Count uint64    `json:"count"`
	Fates []Fate    `json:"fates"`
}

// A Fate is what became of some messages on one way out.
type Fate struct {
	Outcome story.Outcome `json:"outcome"`
	Level   Level         `json:"level"`
	Count   uint64        `json:"count"`
	Route   string        `json:"route,omitempty"`
	Egress  string        `json:"egress,omitempty"`
	What    string        `json:"what"` // a clause that follows "the message was" or "is"

	advice string
}

// The outcomes that are worked out when a story is told, beside those that were noted.
const (
	delivered story.Outcome = "delivered"
	waiting   story.Outcome = "waiting"
	unrouted  story.Outcome = "unrouted"
	unmatched story.Outcome = "unmatched" // by one route's condition or from
)

// silentAfter is how long a client may publish nothing before its story says so.
const silentAfter = time.Minute

const mendRefused = "mend what it sends, or the listener's ACL and limits"

// A Teller completes stories with what the rest of the gateway knows.
type Teller struct {
	Book     *story.Book
	Buffer   *buffer.Buffer
	Status   *Status
	Sessions func(name string) []broker.Session
}

// Tell returns the story of the client with this name, or else of the last that logged in as this
// user or was read by this source.
func (t *Teller) Tell(name string, now time.Time) *Story {
	remembered, known := t.Book.Read(name)
	asked := name
	var others []story.Summary
	if !known {
		others = t.Book.Search("")
		source := t.Status.isSource(name)
		if i := slices.IndexFunc(others, func(s story.Summary) bool { return s.User == name || source && s.Ingress == name }); i >= 0 {
			name = others[i].Name
			remembered, known = t.Book.Read(name)
		}
	}
	remembered.Name = name
	s := &Story{
		Summary: remembered.Summary(), Known: known, Unrouted: remembered.Unrouted,
		Refusals: remembered.Refusals, Connections: remembered.Connections, Sessions: t.Sessions(name),
	}
	for _, f := range remembered.Fates {
		if route, _ := t.Status.RouteOf(f.Lineage); f.Count > 0 {
			s.Totals = append(s.Totals, noted(f, route, f.Count))
		}
	}
	for i := range remembered.Messages {
		m := &remembered.Messages[i]
		told := Message{Time: m.Time, Topic: strings.ToValidUTF8(string(m.Topic), ""), Count: m.Count, Fates: t.fates(m)}
		if m.Cut {
			told.Topic += "…"
		}
		s.Messages = append(s.Messages, told)
	}
	trouble, troubled := t.Status.whyUnread(asked, s.Ingress)
	switch {
	case troubled:
		s.Answer = trouble
	case known:
		s.Answer = s.answer(&remembered, now)
	default:
		s.Answer = t.unheard(name, others)
	}
	return s
}

func (t *Teller) unheard(name string, others []story.Summary) Finding {
	f := Finding{
		Level: Warning, What: "it has not been heard: no connection, refusal or message under this name is remembered",
		Advice: "check that it is running, and can reach this gateway; a peer that fails before it gives a name is under its IP address",
	}
	if t.Status.isSource(name) {
		f.What, f.Advice = "this source has given no message since the start", "check that it has any, under the names that the config asks for"
	}
	if t.Book == nil {
		f.What, f.Advice = "no stories are kept", "take limits.story_memory out of the config, and restart"
	}
	names := make([]string, len(others))
	for i := range others {
		names[i] = others[i].Name
	}
	f.Cause = strings.TrimPrefix(config.Suggest(name[:min(len(name), 64)], names), "; ")
	return f
}

// answer tells of the last thing that the client did.
func (s *Story) answer(remembered *story.Story, now time.Time) Finding {
	published, connected := remembered.Pooled, time.Time{}
	if len(s.Messages) > 0 && s.Messages[0].Time.After(published) {
		published = s.Messages[0].Time
	}
	if len(s.Connections) > 0 {
		connected = s.Connections[0].Since
	}
	for _, r := range s.Refusals {
		switch {
		case !r.Login && r.Time.Before(published) && r.Time.After(connected) && now.Sub(r.Time) < silentAfter:
			return Finding{Level: Warning, What: "some of what it sends is refused", Cause: r.Cause, Last: r.Time, Advice: mendRefused}
		case r.Time.Before(published) || r.Login && r.Time.Before(connected):
		case r.Login:
			return Finding{Level: Fault, What: "its login was refused", Cause: r.Cause, Last: r.Time, Advice: "check its user name and password, or its token"}
		default:
			return Finding{Level: Fault, What: "it was refused", Cause: r.Cause, Last: r.Time, Advice: mendRefused}
		}
	}
	if len(s.Messages) == 0 && remembered.Pool != "" {
		return Finding{
			Level: Notice, Last: published, Advice: "give it a client id, so that its own last messages are kept",
			What: fmt.Sprintf("its messages were accepted, and others with no client id have since displaced them from the story of %s", remembered.Pool),
		}
	}
	if len(s.Messages) == 0 {
		return s.silence("it has published nothing", published)
	}
	// A client that is busy always has its very last message on the way, so trouble with any counts.
	worst, topic := Fate{Level: Good}, ""
	for _, m := range s.Messages {
		if slices.ContainsFunc(s.Messages, func(later Message) bool { return later.Topic == m.Topic && later.Time.After(m.Time) && later.final() }) {
			continue
		}
		for _, f := range m.Fates {
			if topic == "" || f.Outcome != unmatched && gravity(f.Level) > gravity(worst.Level) {
				worst, topic = f, m.Topic
			}
		}
	}
	if gravity(worst.Level) < gravity(Warning) && now.Sub(published) > silentAfter {
		return s.silence(fmt.Sprintf("it has published nothing for %v", seconds(now.Sub(published).Seconds())), published)
	}
	return Finding{Level: worst.Level, What: fmt.Sprintf("its last message on %q: %s", topic, worst.What), Advice: worst.advice, Last: published}
}

func (m Message) final() bool {
	return !slices.ContainsFunc(m.Fates, func(f Fate) bool { return f.Outcome == waiting && f.Level == Good })
}

func gravity(l Level) int { return slices.Index([]Level{Good, Notice, Warning, Fault}, l) }

func (s *Story) silence(what string, last time.Time) Finding {
	f := Finding{Level: Warning, What: what, Last: last, Advice: "nothing here holds it back, so check the device"}
	switch {
	case s.Connected:
		f.What += ", though it is connected"
	case len(s.Connections) > 0:
		f.What, f.Cause = what+", and its connection has ended", s.Connections[0].Cause
	}
	if s.Accepted == 0 && slices.ContainsFunc(s.Sessions, func(session broker.Session) bool { return len(session.Subscriptions) > 0 }) {
		f.Level, f.Advice = Notice, "it has subscriptions, so it may be meant only to listen"
	}
	return f
}
