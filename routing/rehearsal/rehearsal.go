// Package rehearsal runs messages through routes with no buffer, no destination and no
// waiting. It has no rule of its own: matching, steps and rendering are the gateway's.
package rehearsal

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"maps"
	"slices"
	"time"

	"sluice/internal/message"
	"sluice/routing"
	"sluice/routing/codec"
	"sluice/routing/stage"
)

// A Site is what a rehearsal needs of a config.
type Site struct {
	Routes    *routing.Table
	Name      string
	Ingresses []string // the first takes a message that names none

	// Spell gives a topic as an egress's broker has it. With nil, topics stay as they are.
	Spell func(egress, topic string) string
	// Codecs is what a running site has. A rehearsal only reads it.
	Codecs codec.Env
}

// An Input is a message as its publisher sends it.
type Input struct {
	Topic   string `yaml:"topic"`
	Payload string `yaml:"payload"`
	// Base64 says that Payload spells bytes in base64.
	Base64 bool `yaml:"base64"`
	// Retain keeps the message as its topic's value, for a lookup in retained messages to find.
	Retain  bool              `yaml:"retain"`
	Headers map[string]string `yaml:"headers"`
	Key     *string           `yaml:"key"`
	Ingress string            `yaml:"ingress"`
	Client  string            `yaml:"client"`
	Site    string            `yaml:"site"`
	// At is the time since the start. The default is that of the message before.
	At time.Duration `yaml:"at"`

	// Listed are headers that follow those in Headers, in order. A name may repeat.
	Listed []message.Header `yaml:"-"`
}

// Message returns an input as the gate would have stamped it.
func (s *Site) Message(in Input, at time.Time) *message.Message {
	m := &message.Message{
		Topic: in.Topic, Payload: []byte(in.Payload), Client: in.Client, QoS: 1, Time: at.UnixNano(), Received: at.UnixNano(),
		Site: cmp.Or(in.Site, s.Name), Ingress: cmp.Or(in.Ingress, cmp.Or(s.Ingresses...)),
	}
	m.Retain = in.Retain
	if in.Base64 {
		m.Payload, _ = base64.StdEncoding.DecodeString(in.Payload) // Check has tried it
	}
	if in.Key != nil {
		m.Key = []byte(*in.Key)
	}
	for _, name := range slices.Sorted(maps.Keys(in.Headers)) {
		if !message.Reserved(name) {
			m.AddHeader(name, in.Headers[name])
		}
	}
	for _, h := range in.Listed {
		if !message.Reserved(h.Name) {
			m.AddHeader(h.Name, h.Value)
		}
	}
	return m
}

// An Outcome is one thing that an egress would get.
type Outcome struct {
	Route, Egress string
	At            time.Duration // since the start
	Lane          message.Lane
	Dead          string // if it is a dead letter, why; it then has no Target
	Encoded       []byte // the payload as the Target's Encoder leaves it, but for a schema's id

	routing.Target // its Message is never nil
}

// A run is one rehearsal.
type run struct {
	*Site
	start, now int64
	engines    []*stage.Engine // by route; nil for one with no steps
	outcomes   []Outcome
	codecs     codec.Env
	retained   map[string][]byte
}

// Run sends the inputs, lets every window and delay end, and returns what came out.
// What was left out is counted in the routes' Stats.
func (s *Site) Run(start time.Time, inputs []Input) []Outcome {
	r := &run{Site: s, start: start.UnixNano(), now: start.UnixNano(), engines: make([]*stage.Engine, len(s.Routes.Routes()))}
	r.retained, r.codecs = map[string][]byte{}, codec.Env{Load: s.Codecs.Load, Retained: r.retainedPayload, Trial: true}
	for _, route := range s.Routes.Routes() {
		if len(route.Steps) > 0 {
			r.engines[route.Index] = stage.NewEngine(s.Routes.History(route.Lineage), host{r})
		}
	}
	for i, in := range inputs {
		at := max(r.now, r.start+int64(in.At))
		r.advance(at)
		r.now = at
		m := s.Message(in, time.Unix(0, at))
		if m.Retain {
			r.retained[m.Topic] = m.Payload
		}
		routes, lane := s.Routes.Match(m, nil), message.Bulk
		for _, route := range routes {
			lane = min(lane, route.Lane)
		}
		m.ID = message.ID{Run: 1, Lane: lane, Seq: uint64(i + 1)}
		known := map[string][]routing.Target{}
		for _, route := range routes {
			if engine := r.engines[route.Index]; engine != nil {
				m.Version = route.Version
				engine.Feed(m, lane)
			} else {
				r.deliver(route, m, lane, known)
			}
		}
	}
	r.advance(stage.Never)
	return r.outcomes
}

func (r *run) retainedPayload(topic string) ([]byte, error) {
	if payload, ok := r.retained[topic]; ok {
		return payload, nil
	}
	return r.Codecs.Lookup(topic)
}

// encode returns an outcome with its JSON, which people can read, or a dead letter if that does not fit.
func (r *run) encode(o Outcome) Outcome {
	if o.Encoder == nil {
		return o
	}
	encoded, err := o.Encoder.Encode(context.Background(), &r.codecs, o.Message, o.Topic)
	if err != nil {
		o.Dead = err.Error()
	} else {
		o.Encoded = encoded.Payload
	}
	return o
}

// advance stops the clock at each time that something is due.
func (r *run) advance(until int64) {
	for {
		var first *stage.Engine
		soonest := int64(stage.Never)
		for _, engine := range r.engines {
			if engine != nil && engine.Due() < soonest {
				first, soonest = engine, engine.Due()
			}
		}
		if first == nil || soonest > until {
			return
		}
		r.now = soonest
		first.Advance(soonest)
	}
}

// deliver adds to known the targets that m has at each egress, of which none is sent twice.
func (r *run) deliver(route *routing.Route, m *message.Message, lane message.Lane, known map[string][]routing.Target) {
	for _, egress := range route.Egresses {
		o := Outcome{Route: route.Name, Egress: egress, At: time.Duration(r.now - r.start), Lane: lane}
		targets, err := route.Render(m, egress, known[egress])
		if errors.Is(err, routing.ErrDropped) {
			route.CountDrop(routing.ByDrop)
			return
		}
		if err != nil {
			o.Dead, o.Message = err.Error(), m
			r.outcomes = append(r.outcomes, o)
			if m.Fault != "" {
				return
			}
		}
		for _, o.Target = range targets[len(known[egress]):] {
			o.Message = o.Of(m)
			if r.Spell != nil {
				o.Topic = r.Spell(egress, o.Topic)
			}
			if o.Expire > 0 && time.Duration(r.now-m.Received) >= o.Expire {
				route.CountDrop(routing.ByExpiry)
			} else {
				r.outcomes = append(r.outcomes, r.encode(o))
			}
		}
		known[egress] = targets
	}
}

type host struct{ run *run }

func (h host) Emit(route *routing.Route, m *message.Message, lane message.Lane) {
	h.run.deliver(route, m, lane, map[string][]routing.Target{})
}
func (h host) Codecs() (context.Context, *codec.Env) { return context.Background(), &h.run.codecs }

func (host) Publish(*message.Message) {}
func (host) Full() bool               { return false }
func (host) Skew() time.Duration      { return 0 }
