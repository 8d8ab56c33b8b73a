package backlog

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"sluice/buffer"
	"sluice/egress"
	"sluice/gateway/conf"
	"sluice/gateway/link/hub"
	"sluice/gateway/status"
	"sluice/internal/broker"
	"sluice/routing"
	"sluice/routing/stage"
)

// A lanes is the records in the lanes that one consumer has yet to pass.
type lanes struct {
	buffer   *buffer.Buffer
	consumer string
	refs     []string
	messages uint64 // zero if they are passed, and would only be read again after a crash
}

func consumersIn(b *buffer.Buffer, stages bool) (all []lanes, err error) {
	waiting, err := b.Waiting()
	for _, w := range waiting {
		if routing.IsStage(w.Consumer) != stages {
			continue
		}
		i := slices.IndexFunc(all, func(l lanes) bool { return l.consumer == w.Consumer })
		if i < 0 {
			i, all = len(all), append(all, lanes{buffer: b, consumer: w.Consumer, messages: w.Backlog})
		}
		all[i].refs = append(all[i].refs, w.Route)
	}
	return all, err
}

func lanesIn(b *buffer.Buffer) (all []Backlog, err error) {
	found, err := consumersIn(b, false)
	for _, l := range found {
		all = append(all, l)
	}
	return all, err
}

func (l lanes) Waiting() status.Waiting {
	return status.Waiting{Kind: status.InLanes, Egress: l.consumer, Backlog: l.messages, Refs: l.refs}
}

func (l lanes) Stranded(c *conf.Config) bool { return !c.HasEgress(l.consumer) }

func (l lanes) Blocker(now *status.Status) string { return egressBlocker(now, l.consumer) }

func egressBlocker(now *status.Status, name string) string {
	switch e := now.Egress[name]; {
	case e.Paused:
		return fmt.Sprintf("egress %q is paused, with %d waiting; run `sluice resume %[1]s`", name, e.Backlog)
	case e.Cause != "":
		return fmt.Sprintf("egress %q cannot deliver, with %d waiting: %s", name, e.Backlog, e.Cause)
	}
	return ""
}

func (l lanes) Versions(yield func(string) bool) error {
	slices.Values(l.refs)(yield)
	return nil
}

func (l lanes) Release(ctx context.Context, chosen func(string) bool) (uint64, error) {
	if chosen == nil {
		return l.messages, l.buffer.Release(ctx, l.consumer, "")
	}
	for _, ref := range l.refs {
		if !chosen(ref) {
			continue
		}
		if err := l.buffer.Release(ctx, l.consumer, ref); err != nil {
			return 0, err
		}
	}
	return 0, nil
}

// A staged is the messages that a route's stage has yet to read.
type staged struct {
	input   lanes
	lineage string
}

func stagesIn(b *buffer.Buffer) (all []Backlog, err error) {
	found, err := consumersIn(b, true)
	for _, l := range found {
		all = append(all, staged{l, strings.TrimPrefix(l.consumer, routing.StagePrefix)})
	}
	return all, err
}

func (s staged) Waiting() status.Waiting {
	w := s.input.Waiting()
	w.Kind = status.InStage
	return w
}

// Stranded is true only of format 1, which stored no version.
func (s staged) Stranded(c *conf.Config) bool {
	h := c.Table().History(s.lineage)
	return h == nil || !h.Staged()
}

func (s staged) Blocker(now *status.Status) string {
	for _, ref := range s.input.refs { // The queue has several routes'.
		lineage, _ := routing.ParseRef(ref)
		if name, route := now.RouteOf(lineage); route.Cause != "" {
			return fmt.Sprintf("route %q cannot apply its rules, with %d waiting: %s", name, s.input.messages, route.Cause)
		}
	}
	return ""
}

func (s staged) Versions(yield func(string) bool) error { return s.input.Versions(yield) }

func (s staged) Release(ctx context.Context, chosen func(string) bool) (uint64, error) {
	return s.input.Release(ctx, chosen)
}

// A held is the delayed messages or the open windows of one rule.
type held struct {
	buffer        *buffer.Buffer
	lineage, rule string
	versions      []uint64
	messages      uint64
}

func heldIn(b *buffer.Buffer) (all []Backlog, err error) {
	found, err := stage.Held(b)
	rules := map[[2]string]*held{}
	for _, h := range found {
		key := [2]string{h.Route, h.Rule}
		if rules[key] == nil {
			rules[key] = &held{buffer: b, lineage: h.Route, rule: h.Rule}
			all = append(all, rules[key])
		}
		rules[key].versions = append(rules[key].versions, h.Version)
		rules[key].messages += h.Messages
	}
	return all, err
}

func (h *held) Waiting() status.Waiting {
	return status.Waiting{Kind: status.Held, Egress: routing.Stage(h.lineage), Rule: h.rule, Backlog: h.messages}
}

// Stranded is true only of format 1, which stored no version.
func (h *held) Stranded(c *conf.Config) bool {
	history := c.Table().History(h.lineage)
	return history == nil || !slices.ContainsFunc(history.Versions, func(r *routing.Route) bool { return r.StepOf(h.rule) >= 0 })
}

func (h *held) Blocker(now *status.Status) string {
	name, _ := now.RouteOf(h.lineage)
	return fmt.Sprintf("route %q has delayed messages or open windows (%d); they pass when they are due", name, h.messages)
}

func (h *held) Versions(yield func(string) bool) error {
	yield(routing.Ref(h.lineage, slices.Min(h.versions)))
	return nil
}

func (h *held) Release(ctx context.Context, _ func(string) bool) (uint64, error) {
	return h.messages, stage.Abandon(ctx, h.buffer, h.lineage, h.rule)
}

// A diverted is an egress's dead letters, or what it has parked for one topic.
type diverted struct{ queue egress.Diversion }

func divertedIn(b *buffer.Buffer) (all []Backlog, _ error) {
	var dead []Backlog
	for _, d := range egress.Diversions(b) {
		if d.Dead {
			dead = append(dead, diverted{d})
		} else {
			all = append(all, diverted{d})
		}
	}
	return append(all, dead...), nil
}

func (d diverted) Waiting() status.Waiting {
	w := status.Waiting{Kind: status.Parked, Egress: d.queue.Egress, Topic: d.queue.Topic, Backlog: uint64(d.queue.Messages)}
	if d.queue.Dead {
		w.Kind = status.Dead
	}
	return w
}

func (d diverted) Stranded(c *conf.Config) bool { return !c.HasEgress(d.queue.Egress) }

func (d diverted) Blocker(now *status.Status) string {
	switch q := d.queue; {
	case q.Dead:
		return fmt.Sprintf("egress %q has dead letters (%d); see `sluice dead list %[1]s`, then retry or drop them", q.Egress, q.Messages)
	case q.Topic != "":
		return fmt.Sprintf("egress %q has %d parked for the topic %q; create it, or correct the route and reload", q.Egress, q.Messages, q.Topic)
	}
	return egressBlocker(now, d.queue.Egress)
}

func (d diverted) Versions(yield func(string) bool) error {
	return d.queue.Letters(func(l egress.Letter) bool { return yield(l.Route) })
}

func (d diverted) Release(ctx context.Context, chosen func(string) bool) (uint64, error) {
	if chosen == nil {
		chosen = func(string) bool { return true }
	}
	return d.queue.Abandon(ctx, chosen)
}

// A commands is what a link ingress has queued for its sites. It has left its route.
type commands struct {
	buffer   *buffer.Buffer
	ingress  string
	messages uint64
}

func commandsIn(b *buffer.Buffer) (all []Backlog, _ error) {
	queued := hub.Queued(b)
	for _, name := range slices.Sorted(maps.Keys(queued)) {
		all = append(all, commands{b, name, uint64(queued[name])})
	}
	return all, nil
}

func (c commands) Waiting() status.Waiting {
	return status.Waiting{Kind: status.Commands, Egress: c.ingress, Commands: true, Backlog: c.messages}
}

func (c commands) Stranded(cfg *conf.Config) bool { return !cfg.HasHub(c.ingress) }

func (c commands) Blocker(*status.Status) string {
	return fmt.Sprintf("ingress %q has commands for sites (%d); they pass when the sites connect, or expire", c.ingress, c.messages)
}

func (commands) Versions(func(string) bool) error { return nil }

func (c commands) Release(ctx context.Context, chosen func(string) bool) (uint64, error) {
	if chosen != nil {
		return 0, nil
	}
	return c.messages, hub.Abandon(ctx, c.buffer, c.ingress)
}

// A session is what one local subscriber, shared subscription or queue has yet to acknowledge.
type session struct {
	broker *broker.Broker
	owed   broker.Session
}

func (s session) Waiting() status.Waiting {
	return status.Waiting{Kind: status.InSession, Backlog: uint64(s.owed.Messages)}
}

func (session) Stranded(*conf.Config) bool { return false }

func (s session) Blocker(*status.Status) string {
	return status.Owed(s.owed) + "; let it take them, end it with `sluice sessions drop`, or leave them with --ignore-subscribers"
}

func (session) Versions(func(string) bool) error { return nil }

func (s session) Release(ctx context.Context, _ func(string) bool) (uint64, error) {
	was, err := s.broker.Drop(ctx, s.owed.ID)
	return uint64(was.Messages), err
}
