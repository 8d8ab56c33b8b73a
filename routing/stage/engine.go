package stage

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"time"

	"sluice/internal/message"
	"sluice/routing"
)

// Never is the due time of what only a lack of room ends.
const Never = math.MaxInt64

// unstarted is the clock of an engine that has had no message.
const unstarted = math.MinInt64

// A Host is what an Engine works for.
type Host interface {
	// Emit takes a message that has been through every step, or has a Fault.
	Emit(m *message.Message, lane message.Lane)
	// Room reports whether more state can be stored.
	Room() bool
	// Skew is how far the wall clock is ahead of the steady one.
	Skew() time.Duration
}

// An Engine carries out one route's steps, in memory. It reads no clock: what it emits
// follows from the messages that it is fed and the times on them. One goroutine owns it.
type Engine struct {
	route *routing.Route
	host  Host
	steps []*step

	clock   int64  // the latest time that it has met; it never goes back
	order   uint64 // of the last entry made
	from    places // where the message in hand came from
	holding *index // the entries of steps that hold, by where they came from
	evicted uint64

	made int64 // bytes, by the splits of the message in hand
}

// NewEngine returns an engine that remembers nothing yet.
func NewEngine(route *routing.Route, host Host) *Engine {
	e := &Engine{route: route, host: host, clock: unstarted, holding: newIndex(byOrigin)}
	for i, s := range route.Steps {
		e.steps = append(e.steps, &step{
			Step: s, number: i, entries: map[string]*entry{}, queue: newIndex(byDue), changed: map[string]bool{},
		})
		last := e.steps[i]
		last.Split, _ = s.Settings.(*routing.Split)
		last.Sample, _ = s.Settings.(*routing.Sample)
		last.Limit, _ = s.Settings.(*routing.Limit)
		last.Dedupe, _ = s.Settings.(*routing.Dedupe)
		last.Change, _ = s.Settings.(*routing.Change)
		last.Aggregate, _ = s.Settings.(*routing.Aggregate)
		last.Delay, _ = s.Settings.(*routing.Delay)
	}
	return e
}

// Feed takes a message, once all that was due before it has happened.
func (e *Engine) Feed(m *message.Message, lane message.Lane) {
	from := e.from
	e.Advance(m.Received)
	e.clock, e.from = max(e.clock, m.Received), from
	e.pass(m, lane)
}

// Advance ends the windows and delays that are due by now, in order.
func (e *Engine) Advance(now int64) {
	for {
		s, first := e.next()
		if first == nil || first.Due > now || first.Due == Never {
			return
		}
		e.clock = max(e.clock, first.Due)
		e.end(s, first)
	}
}

// Due returns when Advance next has work, or Never.
func (e *Engine) Due() int64 {
	if _, first := e.next(); first != nil {
		return first.Due
	}
	return Never
}

// next prefers the later step, whose window closes before what an earlier one sends at that instant.
func (e *Engine) next() (in *step, first *entry) {
	for _, s := range e.steps {
		if head, ok := s.queue.Min(); ok && (first == nil || head.Due <= first.Due) {
			in, first = s, head
		}
	}
	return in, first
}

// pass takes a message through its remaining steps, as far as they let it go.
func (e *Engine) pass(m *message.Message, lane message.Lane) {
	if m.Step >= len(e.steps) {
		e.host.Emit(m, lane)
		return
	}
	edited, err := e.route.Apply(m)
	if err == nil {
		s, next := e.steps[m.Step], *edited
		next.Step++
		if err = e.take(s, &next, lane); err != nil {
			err = fmt.Errorf("%s: %w", s.Kind, err)
		}
	}
	if errors.Is(err, routing.ErrDropped) {
		err = e.drop(m, routing.ByDrop)
	}
	if err != nil {
		// It goes as it left the last step, so that a retry meets the rules since as corrected.
		failed := *m
		failed.Fault = err.Error()
		e.host.Emit(&failed, lane)
	}
}

var errWouldDrop = errors.New("the rule would drop it; retry it later, change the rule, or drop this letter")

// drop counts a message that a rule leaves out. A retried dead letter fails instead, and so is kept.
func (e *Engine) drop(m *message.Message, why routing.Reason) error {
	if m.Retry != 0 {
		return errWouldDrop
	}
	e.route.CountDrop(why)
	return nil
}

// take changes nothing if it returns an error.
func (e *Engine) take(s *step, m *message.Message, lane message.Lane) error {
	switch {
	case s.Split != nil:
		return e.split(s, m, lane)
	case s.Delay != nil:
		return e.delay(s, m, lane)
	}
	key, err := s.Key(m)
	if err != nil {
		return err
	}
	if s.Aggregate != nil {
		return e.aggregate(s, key, m, lane)
	}
	passes, why, err := e.filter(s, key, m)
	if passes {
		e.pass(m, lane)
	} else if err == nil {
		err = e.drop(m, why)
	}
	return err
}

// end forgets an entry, and sends on what it held.
func (e *Engine) end(s *step, old *entry) {
	e.forget(s, old)
	if !s.Holds() {
		return
	}
	m := new(message.Message)
	_ = m.Decode(old.Message) // load has checked it
	if m.Step, e.from = s.number+1, old.from; old.Window != nil {
		m.Payload, m.Received, m.Retry = old.Window.result(), e.clock, 0
	}
	e.pass(m, old.Lane)
}

// maxMade bounds all that a route's splits together make of one message.
const maxMade = 32 << 20

func (e *Engine) split(s *step, m *message.Message, lane message.Lane) error {
	items, size, err := s.Items(m)
	if err != nil {
		return err
	}
	if len(items) == 0 {
		return e.drop(m, routing.BySplit)
	}
	made := e.made + int64(size) // splits multiply
	if made > maxMade {
		return fmt.Errorf("the splits of one message would make more than %d MiB, headers included", maxMade>>20)
	}
	if e.made == 0 {
		defer func() { e.made = 0 }()
	}
	e.made = made
	id, from := e.derive(s, m.ID), e.from
	for i, payload := range items {
		item := *m
		item.ID, item.Payload, e.from = id, payload, from
		item.ID.Seq += uint64(i)
		e.pass(&item, lane)
	}
	return nil
}

// derive returns the first of the ids of what a step makes of a message. They follow
// from the parent's, so two hubs that both get the parent give the same.
func (e *Engine) derive(s *step, parent message.ID) message.ID {
	shift := bits.Len(routing.MaxItems)
	seed := fmt.Appendf(nil, "%d %d %q %s", parent.Run, parent.Seq>>(64-shift), e.route.Name, s.Name)
	sum := sha256.Sum256(seed)
	return message.ID{Run: binary.BigEndian.Uint64(sum[:]) | 1<<63, Lane: parent.Lane, Seq: parent.Seq << shift}
}

// idOf names a key's entry. Tenants never share one, whatever the key.
func idOf(m *message.Message, key string) string { return digest(message.Tenant(m.Topic), key) }

// digest gives texts of any length a short name, which no publisher can make collide.
func digest(texts ...string) string {
	var b []byte
	for _, text := range texts {
		b = message.AppendField(b, text)
	}
	sum := sha256.Sum256(b)
	return base64.RawURLEncoding.EncodeToString(sum[:16])
}
