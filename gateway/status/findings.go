package status

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"sluice/internal/link"
)

// A Level is how grave a Finding is.
type Level string

// The levels, the gravest first.
const (
	Fault   Level = "fault"   // messages are not being taken, or not being delivered
	Warning Level = "warning" // they flow, and something needs a person
	Notice  Level = "notice"  // a count since the start, which may be as intended
)

var levels = []Level{Fault, Warning, Notice}

// A Finding is something that an operator should look into. Its texts are clauses with
// no full stop, and may hold what a client or a broker has said.
type Finding struct {
	Level  Level     `json:"level"`
	Part   string    `json:"part"` // the key of the status that it comes from, such as egress
	Name   string    `json:"name,omitempty"`
	What   string    `json:"what"`
	Cause  string    `json:"cause,omitempty"`
	Advice string    `json:"advice"`
	Since  time.Time `json:"since,omitzero"`
	Last   time.Time `json:"last,omitzero"` // when it last happened, if it is an event
}

const (
	certificateNotice = 30 // days
	soonFull          = time.Hour

	makeRoom = "get the egress with the backlog delivering, or raise buffer.max_size"
)

// Assess returns what needs attention, the gravest first.
func (s *Status) Assess() []Finding {
	var all findings
	all.ofBuffer(s)
	all.ofActivity(s)
	all.ofLosses(s)
	each(s.Egress, all.ofEgress)
	all.ofBacklogs(s)
	each(s.Routes, all.ofRoute)
	each(s.Ingress, all.ofIngress)
	all.ofSubscribers(s.Subscribers)
	all.ofManaged(s.Managed)
	all.ofFleet(s)
	if last := s.Reload; last != nil && !last.OK {
		all.add(true, Finding{
			Level: Warning, Part: "reload", What: "the last reload failed", Cause: last.Cause, Since: last.Time,
			Advice: "the config from before is still in force; mend the file and reload, before a restart needs it",
		})
	}
	for _, c := range s.Certificates {
		what := fmt.Sprintf("%s expires in %s", c.File, count(int(c.Days), "day"))
		if c.Days < 0 {
			what = fmt.Sprintf("%s expired on %s", c.File, c.Expires.Format(time.DateOnly))
		}
		all.add(c.Days < certificateNotice && !c.Renews, Finding{Level: Warning, Part: "certificates", What: what, Advice: "renew it"})
	}
	slices.SortStableFunc(all, func(a, b Finding) int { return slices.Index(levels, a.Level) - slices.Index(levels, b.Level) })
	return all
}

type findings []Finding

func (all *findings) add(holds bool, f Finding) {
	if holds {
		*all = append(*all, f)
	}
}

func (all *findings) ofBuffer(s *Status) {
	b := s.Buffer
	halt := Finding{Level: Fault, Part: "buffer", What: "not taking messages", Cause: s.NotReady, Advice: "start it again once it has stopped"}
	switch {
	case b.Failure != "":
		halt.Advice = "check the disk; Sluice keeps trying to open the buffer again"
	case s.Draining:
		halt.Advice = "it stops once it is empty; to take messages again, interrupt `sluice drain`"
	case b.DiskFull:
		halt.Cause, halt.Advice = "the disk is full", "free some space, or lower buffer.max_size; acks then resume by themselves"
	}
	all.add(!s.Ready, halt)
	all.ofFullLanes(s)
	all.add(b.FullSeconds > 0 && b.FullSeconds < soonFull.Seconds() && !b.Full, Finding{
		Level: Warning, Part: "buffer", What: "the buffer will be full within the hour", Advice: makeRoom,
	})
	if r := b.Reopened; r != nil {
		all.add(true, Finding{
			Level: Warning, Part: "buffer", What: "the disk failed a write, and the buffer was opened again", Cause: r.Cause, Since: r.Time,
			Advice: "nothing that was acknowledged is lost, but check the disk",
		})
	}
	for _, damage := range b.Damage { // that which cost a record is among the losses
		all.add(b.Damaged == 0, Finding{Level: Warning, Part: "buffer", What: "the buffer has damage", Cause: damage, Advice: "check the disk"})
	}
}

func (all *findings) ofEgress(name string, e Egress) {
	advice := "check the destination and the way to it; messages wait on disk, and go by themselves once it is back"
	if link.SaysRevoked(e.Cause) {
		advice = "messages wait on disk until this site joins again, with a new token from `sluice fleet invite` at the hub"
	}
	all.add(e.Cause != "", Finding{
		Level: Fault, Part: "egress", Name: name, What: fmt.Sprintf("egress %s is not delivering", name), Cause: e.Cause, Since: e.Since,
		Advice: advice,
	})
	all.add(e.Paused, Finding{
		Level: Fault, Part: "egress", Name: name, What: fmt.Sprintf("egress %s is paused", name),
		Advice: fmt.Sprintf("its messages wait on disk until it is resumed, in the console or with `sluice resume %s`", name),
	})
	all.add(e.Held != "", Finding{
		Level: Notice, Part: "egress", Name: name, What: fmt.Sprintf("egress %s keeps messages back: %s", name, e.Held),
		Advice: "they wait on disk, and go by themselves when the link's `lanes` allow it",
	})
	all.add(e.Kept > 0, Finding{
		Level: Notice, Part: "egress", Name: name, What: fmt.Sprintf("egress %s keeps a copy of %s that its hub has set aside", name, count(e.Kept, "message")),
		Advice: "see the hub's parked messages and dead letters; each copy goes once the hub has delivered or dropped it",
	})
	all.add(e.Bound, Finding{
		Level: Warning, Part: "egress", Name: name, What: fmt.Sprintf("egress %s is emptying a full ring of sites, and stays with its hub meanwhile", name),
		Advice: "that takes some minutes, and the hub may have the only copy of this site's messages, so keep its disk",
	})
	all.add(e.Cause == "" && !e.Paused && !e.Bound && e.Held == "" && e.Behind && !e.Resuming && e.DrainSeconds == 0, Finding{
		Level: Warning, Part: "egress", Name: name, What: fmt.Sprintf("egress %s is not keeping up", name),
		Advice: "if this lasts, check the destination's load and the bandwidth to it",
	})
	all.add(e.Warning.What != "" && e.Cause == "", Finding{
		Level: Warning, Part: "egress", Name: name, What: fmt.Sprintf("egress %s: %s", name, e.Warning.What), Advice: e.Warning.Advice,
	})
	for _, p := range e.Parked {
		all.add(true, Finding{
			Level: Warning, Part: "egress", Name: name, Cause: p.Reason,
			What:   fmt.Sprintf("egress %s has %s parked for %q", name, count(p.Messages, "message"), p.Topic),
			Advice: "create the topic, or grant the right to it; they then go by themselves",
		})
	}
	dead := fmt.Sprintf("egress %s has %s", name, count(e.Dead, "dead letter"))
	if e.Refusing {
		dead += ", and has delivered no message lately"
	}
	all.add(e.Dead > 0, Finding{
		Level: Warning, Part: "dead", Name: name, What: dead,
		Advice: fmt.Sprintf("see why with `sluice dead list %s`, then retry or drop", name),
	})
}

func (all *findings) ofRoute(name string, r Route) {
	all.add(r.Cause != "", Finding{
		Level: Fault, Part: "routes", Name: name, What: fmt.Sprintf("route %s cannot apply its rules", name), Cause: r.Cause,
		Advice: "its messages wait on disk until the cause is mended",
	})
	all.add(r.Failed > 0, Finding{
		Level: Notice, Part: "routes", Name: name, Cause: r.LastFailure, Advice: "try such a message with `sluice route test`",
		What: fmt.Sprintf("route %s could not apply its condition to %s", name, count(r.Failed, "message")),
	})
	all.add(r.Evicted > 0, Finding{
		Level: Notice, Part: "routes", Name: name, Advice: "raise max_keys, or buffer.max_size",
		What: fmt.Sprintf("route %s has ended %s early for want of room", name, count(r.Evicted, "key")),
	})
}

func (all *findings) ofIngress(name string, in Ingress) {
	all.add(in.Cause != "", in.unread(name))
	each(in.Sites, func(site string, s link.Site) {
		all.add(s.Offline, offline(site, s.LastSeen))
	})
	all.add(in.MissedPolls > 0, Finding{
		Level: Warning, Part: "ingress", Name: name, What: fmt.Sprintf("ingress %s missed %s", name, count(in.MissedPolls, "poll")),
		Cause:  "the buffer was full, or a target's last poll was still under way",
		Advice: "get any egress with a backlog delivering; for a slow target, raise every or lower timeout",
	})
	all.add(in.Unrouted > 0, Finding{
		Level: Notice, Part: "ingress", Name: name, Advice: "add a route if they matter; `sluice why CLIENT` and the log name the topics",
		What: fmt.Sprintf("ingress %s took %s that no route or subscriber wanted", name, count(in.Unrouted, "message")),
	})
	all.add(in.Refused > 0, Finding{
		Level: Notice, Part: "ingress", Name: name, Advice: "`sluice why CLIENT` and the log say who and why",
		What: fmt.Sprintf("ingress %s has made %s", name, count(in.Refused, "refusal")),
	})
}

func each[V any](m map[string]V, visit func(string, V)) {
	for _, name := range slices.Sorted(maps.Keys(m)) {
		visit(name, m[name])
	}
}

func count[N int | uint64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return humanize.Comma(int64(n)) + " " + noun
}
