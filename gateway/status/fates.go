package status

import (
	"fmt"
	"slices"
	"strings"

	"sluice/buffer"
	"sluice/egress"
	"sluice/internal/config"
	"sluice/internal/message"
	"sluice/internal/story"
	"sluice/routing"
)

// fates says what became of some messages. What was not noted as it happened follows from the cursors.
func (t *Teller) fates(m *story.Message) (all []Fate) {
	if m.Subscribers {
		all = append(all, Fate{Outcome: delivered, Level: Good, Count: m.Count, What: "given to local subscribers, or retained for them"})
	}
	for _, i := range m.Taken {
		all = append(all, t.byRoute(m, &m.Routes.All[i])...)
	}
	passedOver := passedOver(m)
	if len(all) > 0 {
		return append(all, passedOver...)
	}
	f := Fate{Outcome: unrouted, Level: Warning, Count: m.Count, advice: "mend the message, or try it on the routes with `sluice route test`"}
	suggestion := suggestTopic(m)
	// A route that listens elsewhere was hardly meant, if one that listens here nearly matches.
	conditional := slices.ContainsFunc(m.Routes.All, func(r story.Route) bool {
		return r.ListensTo(m.Ingress) && message.Match(r.Filter, string(m.Topic))
	})
	if len(passedOver) > 0 && (conditional || suggestion == "") {
		var reasons []string
		for _, route := range passedOver {
			reasons = append(reasons, route.What)
		}
		f.What = "discarded: " + strings.Join(reasons, "; ") + suggestion
	} else {
		f.What = "discarded, since no route or subscriber matches the topic" + suggestion
		f.advice = "mend the topic, or add a route"
	}
	return []Fate{f}
}

// passedOver explains the routes whose filters match the topic, and which still did not take it.
func passedOver(m *story.Message) (all []Fate) {
	for i, r := range m.Routes.All {
		if m.Cut || slices.Contains(m.Taken, int32(i)) || !message.Match(r.Filter, string(m.Topic)) {
			continue
		}
		f := Fate{Outcome: unmatched, Level: Notice, Count: m.Count, Route: r.Name}
		f.What = fmt.Sprintf("not taken by route %s, whose condition did not hold: %s", r.Name, r.When)
		for _, noted := range m.Fates {
			if noted.Outcome == story.Unanswered && noted.Lineage == r.Lineage {
				f.What = fmt.Sprintf("not taken by route %s, whose condition %s has no answer: %s", r.Name, r.When, noted.Reason)
			}
		}
		if !r.ListensTo(m.Ingress) {
			f.What = fmt.Sprintf("not taken by route %s, which listens to %s and not to %s", r.Name, strings.Join(r.From, ", "), m.Ingress)
		}
		all = append(all, f)
	}
	return all
}

// suggestTopic offers the nearest topic that differs in one level, and that another route of the ingress would match.
func suggestTopic(m *story.Message) string {
	topic := string(m.Topic)
	var candidates []string
	for _, r := range m.Routes.All {
		if !r.ListensTo(m.Ingress) || message.Match(r.Filter, topic) {
			continue
		}
		levels := strings.Split(topic, "/")
		for i, wanted := range strings.Split(r.Filter, "/") {
			if i < len(levels) && wanted != "+" && wanted != "#" && wanted != levels[i] {
				if config.Suggest(levels[i], []string{wanted}) != "" {
					levels[i] = wanted
				}
				break
			}
		}
		if mended := strings.Join(levels, "/"); message.Match(r.Filter, mended) {
			candidates = append(candidates, mended)
		}
	}
	return config.Suggest(topic, candidates)
}

func (t *Teller) byRoute(m *story.Message, r *story.Route) (all []Fate) {
	if m.Shed {
		return []Fate{{
			Outcome: story.Dropped, Level: Fault, Count: m.Count, Route: r.Name, advice: makeRoom,
			What: fmt.Sprintf("lost to route %s, since it had QoS 0 and its lane was full", r.Name),
		}}
	}
	// account lists what was noted for one egress, or with "" for them all, and returns how many are left.
	account := func(egress string, left uint64) uint64 {
		for _, f := range m.Fates {
			if f.Lineage != r.Lineage || f.Egress != egress || f.Count == 0 || f.Outcome == story.Parked && !t.stillParked(m, f) {
				continue
			}
			all = append(all, noted(f, r.Name, min(f.Count, m.Count))) // a split can make more than came in
			left -= min(f.Count, left)
		}
		return left
	}
	passed := account("", m.Count)
	for _, egress := range r.To {
		left := account(egress, passed)
		if left > 0 {
			f := t.progress(m, r, egress)
			f.Count, f.Route, f.Egress = left, r.Name, egress
			all = append(all, f)
		}
	}
	return all
}

func (t *Teller) stillParked(m *story.Message, f story.Fate) bool {
	return slices.ContainsFunc(t.Status.Egress[f.Egress].Parked, func(p egress.Parked) bool { return p.Lane == m.Lane && p.Topic == f.Reason })
}

func noted(f story.Fate, route string, n uint64) Fate {
	told := Fate{Outcome: f.Outcome, Level: Fault, Count: n, Route: route, Egress: f.Egress}
	at := "at egress " + f.Egress
	if f.Egress == "" {
		at = "by the rules of route " + route
	}
	switch f.Outcome {
	case story.Dropped:
		told.Level, told.What = Notice, fmt.Sprintf("dropped by the %s rule of route %s", f.Reason, route)
		told.advice = "if that is not meant, change the rule"
	case story.Expired:
		told.What, told.advice = "expired while it waited "+at, "get the egress delivering, or raise the route's expire"
	case story.Dead:
		told.What, told.advice = fmt.Sprintf("made a dead letter %s: %s", at, f.Reason), "see `sluice dead list`; mend the cause, then retry it"
	case story.Retried:
		told.Level, told.What = Notice, fmt.Sprintf("made a dead letter %s, and since retried", at)
	default:
		told.Level, told.What = Warning, fmt.Sprintf("parked %s, which lacked the topic %q", at, f.Reason)
		told.advice = "create the topic, or grant the right to it"
	}
	return told
}

func ruleWait(r *story.Route, cause string) Fate {
	return Fate{Outcome: waiting, Level: Fault, What: fmt.Sprintf("waiting on disk for the rules of route %s: %s", r.Name, cause), advice: "see `sluice status`"}
}

// progress says how far messages have come on their way to an egress, if nothing has taken them off it.
func (t *Teller) progress(m *story.Message, r *story.Route, name string) Fate {
	e, exists := t.Status.Egress[name]
	_, route := t.Status.RouteOf(r.Lineage)
	progress := t.Buffer.Progress(m.Stored, name, m.Lane)
	if r.Queued {
		queue := t.Buffer.Progress(m.Stored, routing.Stage(routing.Queue), m.Lane)
		if queue == buffer.Unread && route.Cause != "" {
			return ruleWait(r, route.Cause)
		}
		if queue == buffer.Unread {
			return Fate{Outcome: waiting, Level: Good, What: "waiting on disk behind earlier messages that have rules to pass"}
		}
		if queue == buffer.Read && e.Backlog > 0 {
			progress = buffer.Unread
		}
	}
	if r.Stage != "" {
		// A stage holds its cursor until its results have been delivered by every egress.
		progress = t.Buffer.Progress(m.Stored, r.Stage, m.Lane)
		switch {
		case progress == buffer.Unread && route.Cause != "":
			return ruleWait(r, route.Cause)
		case progress == buffer.Unread:
			return Fate{Outcome: waiting, Level: Good, What: "waiting on disk for the rules of route " + r.Name}
		case progress == buffer.Read && route.Held > 0 && r.Holder != "":
			return Fate{Outcome: waiting, Level: Notice, What: fmt.Sprintf("held by the %s rule of route %s, or behind one that is", r.Holder, r.Name)}
		case progress == buffer.Read && (e.Backlog > 0 || !exists):
			progress = buffer.Unread
		}
	}
	f := Fate{Outcome: waiting, Level: Warning, What: "waiting on disk for egress " + name, advice: "see `sluice status`; it goes by itself once that is mended"}
	switch {
	case progress == buffer.Dropped:
		return Fate{Outcome: story.Dropped, Level: Fault, What: fmt.Sprintf("dropped from lane %s to make room, before egress %s had it", m.Lane, name), advice: makeRoom}
	case progress != buffer.Unread && e.Commands != nil:
		return Fate{Outcome: delivered, Level: Good, What: fmt.Sprintf("put in its site's queue by %s", name)}
	case progress != buffer.Unread:
		return Fate{Outcome: delivered, Level: Good, What: "delivered to egress " + name}
	case !exists:
		f.What += ", which is not in the config"
	case e.Paused:
		f.What += ", which is paused"
	case e.Cause != "":
		f.What += ", which is not delivering: " + e.Cause
	case !e.Behind:
		f.Level, f.advice = Good, ""
	}
	return f
}
