package stage

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"slices"
	"time"

	"sluice/internal/message"
	"sluice/internal/story"
	"sluice/routing"
	"sluice/routing/codec"
)

// Never is the due time of what no clock ends.
const Never = math.MaxInt64

// A Host is what an Engine works for.
type Host interface {
	// Emit takes a message that has been through every step of a version, or has a Fault.
	Emit(route *routing.Route, m *message.Message, lane message.Lane)
	// Full reports whether enough has been emitted for one commit.
	Full() bool
	// Skew is how far this site's date is ahead of its steady clock.
	Skew() time.Duration
	// Publish and Codecs are as for routing.Turn.
	Publish(m *message.Message)
	Codecs() (context.Context, *codec.Env)
}

// An Engine carries out the steps of every version of one route. It reads no clock: what it
// emits follows from the messages that it is fed, and from what it is told of the time.
// One goroutine owns it.
type Engine struct {
	history  *routing.History
	version  func(*message.Message) *routing.Route // by which a message goes on
	host     Host
	journal  *journal
	stories  *story.Book // nil in a rehearsal
	memories []*memory
	named    map[string]*memory
	holds    holds
	clocks

	serial  uint64
	evicted uint64
	made    int // bytes, by the splits of the message in hand

	dirty   []*entry
	cached  int // bytes of the entries that the cache's recent generation has
	scratch []byte
	turns   []*turn // by depth, to be used again
	depth   int
}

// NewEngine returns an engine that keeps all its state in memory, and that takes messages
// to be fed in the very order of their times.
func NewEngine(history *routing.History, host Host) *Engine {
	return newEngine(history, host, newJournal(nil), 0)
}

func newEngine(history *routing.History, host Host, j *journal, grace time.Duration) *Engine {
	e := &Engine{history: history, host: host, journal: j, named: map[string]*memory{}, clocks: newClocks(grace)}
	e.version = func(m *message.Message) *routing.Route { return history.Version(m.Version).InStage(m) }
	for _, route := range slices.Backward(history.Versions) {
		for _, step := range route.Steps {
			if e.named[step.Memory] == nil {
				m := newMemory(e, route, step)
				e.memories, e.named[step.Memory] = append(e.memories, m), m
			}
		}
	}
	return e
}

// Feed takes a message, once all that was due before it has happened. If that is too much
// for one commit it returns false, and is to be given the message again.
func (e *Engine) Feed(m *message.Message, lane message.Lane) (taken bool) {
	if !e.Advance(m.Received) {
		return false
	}
	e.now = max(e.now, m.Received)
	if from := e.hear(m, lane); from != nil && !e.catchUp(from) {
		return false
	}
	e.holds.inHand, e.made = e.holds.next(), 0
	e.pass(m, lane)
	return true
}

// Advance wakes, in order, what is due by this steady time. It returns false if it has
// stopped for a commit.
func (e *Engine) Advance(now int64) (done bool) {
	for {
		m, q, due := e.next()
		if due > now || due == Never {
			return true
		}
		if e.full() {
			return false
		}
		e.now = max(e.now, due)
		e.wake(m.pop(q), routing.Due)
	}
}

// Due returns when Advance next has work, or Never.
func (e *Engine) Due() int64 {
	_, _, due := e.next()
	return due
}

// next prefers the later step, whose window closes before what an earlier one sends at that instant.
func (e *Engine) next() (in *memory, first *queue, due int64) {
	due = Never
	for _, m := range e.memories {
		for _, q := range [...]*queue{m.spare, m.steady} {
			if head := q.head(); head <= due {
				in, first, due = m, q, head
			}
		}
	}
	return in, first, due
}

// shed ends Spare entries early, the soonest due first, as many as one commit takes.
func (e *Engine) shed() {
	for m := e.mostSpare(); m != nil && !e.full(); m = e.mostSpare() {
		e.wake(m.pop(m.spare), routing.Crowded)
	}
}

// mostSpare returns the memory with the Spare entry that is next to end, or nil.
func (e *Engine) mostSpare() (in *memory) {
	due := int64(Never)
	for _, m := range e.memories {
		if head := m.spare.head(); head < due {
			in, due = m, head
		}
	}
	return in
}

// full reports whether there is enough for one commit, or the state cannot be read.
func (e *Engine) full() bool {
	j := e.journal
	return j.buffer != nil && (len(e.dirty) >= batchMessages || j.current.bytes >= batchBytes ||
		e.cached >= 2*cacheBytes || j.err != nil) || e.host.Full()
}

func (e *Engine) nextSerial() uint64 {
	e.serial++
	return e.serial
}

// wake hands an entry, if there is one, to its rule.
func (e *Engine) wake(n *entry, why routing.Waking) {
	if n == nil {
		return
	}
	m, puts, inHand := n.memory, n.puts, e.holds.inHand
	e.holds.inHand = e.holds.next()
	if n.class == routing.Held {
		e.holds.inHand = n.origin
	}
	if e.depth == 0 {
		e.made = 0
	}
	t := e.begin(turn{memory: m, route: m.route, step: m.step})
	m.step.Logic.Wake(t, n.id, n.state, why)
	e.depth--
	if n.puts == puts {
		m.delete(n)
	}
	e.holds.inHand = inHand
}

// pass takes a message through its remaining steps, as far as they let it go.
func (e *Engine) pass(m *message.Message, lane message.Lane) {
	if e.journal.err != nil { // Nothing of this turn is kept, and each further item might wait for a codec.
		return
	}
	route := e.version(m)
	if m.Step >= len(route.Steps) {
		e.host.Emit(route, m, lane)
		return
	}
	edited, err := route.Apply(m)
	if errors.Is(err, routing.ErrDropped) {
		e.drop(route, routing.ByDrop, m, lane)
		return
	}
	if err != nil {
		e.fail(route, m, lane, err)
		return
	}
	step := route.Steps[m.Step]
	t := e.begin(turn{memory: e.named[step.Memory], route: route, step: step, lane: lane, came: m, taken: *edited})
	t.taken.Step, t.taken.Version = m.Step+1, route.Version
	err = step.Logic.Take(t, &t.taken)
	if codec.MustWait(err) && e.journal.buffer != nil {
		e.journal.fail(fmt.Errorf("%s: %w", step.Kind, err)) // so the stage starts again from what is on disk
	} else if err != nil && m.Clears() {
		e.pass(&t.taken, lane) // it has no payload to fail on, and must clear the copies
	} else if err != nil {
		e.fail(route, m, lane, fmt.Errorf("%s: %w", step.Kind, err))
	}
	e.evict(t.memory)
	e.depth--
}

// resume sends on a message that leaves a rule's memory.
func (e *Engine) resume(from *memory, m *message.Message, lane message.Lane) {
	e.place(from, m)
	e.pass(m, lane)
}

// place gives a message the version and the step of one that has just passed a rule.
func (e *Engine) place(from *memory, m *message.Message) *routing.Route {
	has := func(s *routing.Step) bool { return s.Memory == from.step.Memory }
	route := e.history.Version(m.Version)
	if !slices.ContainsFunc(route.Steps, has) {
		route = from.route // only a Held entry keeps its version stored
	}
	m.Step, m.Version = slices.IndexFunc(route.Steps, has)+1, route.Version
	return route
}

// fail sends a message on as it left the last step, so that a retry meets the rules since
// then as corrected.
func (e *Engine) fail(route *routing.Route, m *message.Message, lane message.Lane, err error) {
	failed := *m
	failed.Fault = err.Error()
	e.host.Emit(route, &failed, lane)
}

// drop counts a message as left out. A dead letter that was retried stays one.
func (e *Engine) drop(route *routing.Route, why routing.Reason, m *message.Message, lane message.Lane) {
	if m != nil && m.Retry != 0 {
		e.fail(route, m, lane, fmt.Errorf("%s: the rule would drop it; retry it later, or drop it", why))
		return
	}
	route.CountDrop(why)
	if m != nil {
		e.stories.Note(m, story.Fate{Outcome: story.Dropped, Lineage: route.Lineage, Reason: string(why)})
	}
}

// evict keeps a memory within max_keys. After that is lowered, it gets there by and by.
func (e *Engine) evict(m *memory) {
	for range 16 {
		if m.step.MaxKeys == 0 || m.counts.keys+m.counts.allHeld() <= m.step.MaxKeys {
			return
		}
		n := m.leastRecent()
		if n == nil {
			return
		}
		e.evicted++
		e.wake(n, routing.Evicted)
	}
}

// A turn is one call of a rule's Logic. The caller of begin lowers depth afterwards.
type turn struct {
	engine *Engine
	memory *memory
	route  *routing.Route
	step   *routing.Step

	// These are for Take alone.
	lane  message.Lane
	came  *message.Message // as it left the last step
	taken message.Message  // as the rule has it
}

func (e *Engine) begin(t turn) *turn {
	if e.depth == len(e.turns) {
		e.turns = append(e.turns, new(turn))
	}
	t.engine, e.depth = e, e.depth+1
	*e.turns[e.depth-1] = t
	return e.turns[e.depth-1]
}

func (t *turn) Get(id string) routing.State { return t.memory.get(id).state }

func (t *turn) Put(id string, s routing.State, plan routing.Plan) {
	t.memory.put(t.memory.get(id), s, plan)
}

func (t *turn) Delete(id string) { t.memory.delete(t.memory.get(id)) }
func (t *turn) Count() int       { return t.memory.counts.keys + t.memory.counts.allHeld() }
func (t *turn) Serial() uint64   { return t.engine.nextSerial() }

func (t *turn) Now() int64           { return t.engine.now }
func (t *turn) Date() int64          { return t.engine.now + t.engine.skew }
func (t *turn) Quiet() time.Duration { return quietGraces * time.Duration(t.engine.grace) }

func (t *turn) Moment(m *message.Message) routing.Moment { return t.engine.moment(m, t.lane) }
func (t *turn) Passed(f routing.Feed, at int64) bool     { return t.engine.passed(f, at) }

func (t *turn) Pass(m *message.Message)                    { t.engine.pass(m, t.lane) }
func (t *turn) Send(m *message.Message, lane message.Lane) { t.engine.resume(t.memory, m, lane) }

func (t *turn) Drop() {
	t.engine.drop(t.route, routing.Reason(t.step.Kind), t.came, t.lane)
	t.came = nil
}

func (t *turn) Reject(m *message.Message, lane message.Lane, why error) {
	before := *m
	route := t.engine.place(t.memory, &before)
	before.Step--
	t.engine.fail(route, &before, lane, fmt.Errorf("%s: %w", t.step.Kind, why))
}

func (t *turn) CountMissingRow()                      { t.route.CountMissingRow() }
func (t *turn) Publish(m *message.Message)            { t.engine.host.Publish(m) }
func (t *turn) Codecs() (context.Context, *codec.Env) { return t.engine.host.Codecs() }

func (t *turn) Derive(parent message.ID) message.ID {
	shift := bits.Len(routing.MaxItems)
	seed := fmt.Appendf(t.engine.scratch[:0], "%d %d %q %s", parent.Run, parent.Seq>>(64-shift), t.route.Name, t.step.Name)
	sum := sha256.Sum256(seed)
	return message.ID{Run: binary.BigEndian.Uint64(sum[:]) | 1<<63, Lane: parent.Lane, Seq: parent.Seq << shift}
}

// maxMade bounds all that a route's splits together make of one message, since they multiply.
const maxMade = 32 << 20

func (t *turn) Spend(bytes int) error {
	if t.engine.made+bytes > maxMade {
		return fmt.Errorf("the splits of one message would make more than %d MiB, headers included", maxMade>>20)
	}
	t.engine.made += bytes
	return nil
}
