package stage

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"

	"sluice/internal/message"
	"sluice/routing"
)

// A memory is the entries of one rule, which the versions of a route that have the rule share.
type memory struct {
	engine *Engine
	step   *routing.Step  // with the newest settings; its Logic wakes the entries
	route  *routing.Route // the version that has step
	prefix string         // of its state keys
	queues map[string]*queue

	steady, spare *queue // by the steady clock
	recency       *queue // by the engine's serial number; kept only under max_keys
	sweep         string // the entries before this key are known to be in recency
	swept         bool

	counts  counts
	changed bool // the counts have, since they were saved

	// The cache has two generations. An entry that is not used for a whole one leaves it.
	recent, older map[string]*entry
}

// The names of a memory's queues. That of a feed is feedQueue and the feed's stored form.
const (
	steadyQueue  = "s"
	spareQueue   = "p"
	recencyQueue = "r"
	feedQueue    = "f"
)

// An entry is a rule's State and what the engine keeps with it. The cache also has those
// that were looked for and not found, which have no state.
type entry struct {
	memory *memory
	id     string
	state  routing.State

	class   routing.Class
	version uint64 // if it is Held
	origin  uint64 // if it is Held: see holds
	serial  uint64 // orders timers of the same time
	timers  [timersEach]timer

	stored bool // the journal or the buffer has it
	dirty  bool
	puts   int
	size   int // about what it takes of memory
}

// An entry's timers.
const (
	steadyTimer = iota
	feedTimer
	recencyTimer
	timersEach
)

// entryMemory is about what a cached entry costs besides its stored form.
const entryMemory = 640

func newMemory(e *Engine, route *routing.Route, step *routing.Step) *memory {
	m := &memory{
		engine: e, step: step, route: route, prefix: dataPrefix(route.Lineage, step.Memory),
		queues: map[string]*queue{}, recent: map[string]*entry{}, counts: counts{held: map[uint64]int{}},
	}
	m.steady, m.spare, m.recency = m.queue(steadyQueue), m.queue(spareQueue), m.queue(recencyQueue)
	m.sweep = m.entryKey("")
	return m
}

func (m *memory) entryKey(id string) string { return m.prefix + "e" + id }

func (m *memory) queue(name string) *queue {
	q := m.queues[name]
	if q == nil {
		name = strings.Clone(name)
		q = newQueue(m.engine.journal, m.prefix+"t", name)
		m.queues[name] = q
	}
	return q
}

// get returns an entry, which has no state if there is none with this id.
func (m *memory) get(id string) *entry {
	n := m.recent[id]
	if n != nil {
		return n
	}
	n = m.older[id]
	if n == nil {
		n = m.read(strings.Clone(id))
	}
	m.recent[n.id] = n
	m.engine.cached += n.size
	return n
}

func (m *memory) read(id string) *entry {
	n := &entry{memory: m, id: id, size: entryMemory}
	value, found := m.engine.journal.get(m.entryKey(id))
	if found && !n.decode(value) {
		m.engine.journal.fail(fmt.Errorf("rule %s: %w", m.step.Name, errFormat))
		return &entry{memory: m, id: id}
	}
	n.stored, n.size = found, n.size+2*len(value)
	return n
}

// put gives an entry a state and a plan.
func (m *memory) put(n *entry, state routing.State, plan routing.Plan) {
	e := m.engine
	if n.state == nil {
		n.serial = e.nextSerial()
	}
	m.reclass(n, state, plan)
	n.puts++

	var steady, feed, recency *queue
	due := int64(Never)
	if plan.Steady.Set {
		due = plan.Steady.Time
	}
	if plan.FeedTime.Set && plan.Feed.Local() {
		due = min(due, e.whenLocalPasses(plan.FeedTime.Time))
	} else if plan.FeedTime.Set {
		from := e.feed(plan.Feed)
		feed = m.queue(from.queue)
		e.want(from, m.askAt(plan.FeedTime.Time))
	}
	switch {
	case due == Never:
	case plan.Class == routing.Spare:
		steady = m.spare
	default:
		steady = m.steady
	}
	used := int64(0)
	if m.step.MaxKeys > 0 && plan.Class != routing.Spare {
		recency, used = m.recency, int64(e.nextSerial())
	}
	n.timers[steadyTimer].set(n, steady, due)
	n.timers[feedTimer].set(n, feed, plan.FeedTime.Time)
	n.timers[recencyTimer].set(n, recency, used)
}

func (m *memory) delete(n *entry) {
	if n.state == nil {
		return
	}
	m.reclass(n, nil, routing.Plan{})
	for i := range n.timers {
		n.timers[i].set(n, nil, 0)
	}
}

// reclass keeps the counts and the holds in step with what an entry becomes.
func (m *memory) reclass(n *entry, state routing.State, plan routing.Plan) {
	m.touch(n)
	wasHeld, isHeld := n.state != nil && n.class == routing.Held, state != nil && plan.Class == routing.Held
	holds := &m.engine.holds
	if origin := holds.inHand; wasHeld != isHeld || isHeld && origin < n.origin {
		if isHeld {
			holds.add(origin)
		}
		if wasHeld {
			holds.remove(n.origin)
		}
		n.origin = origin
	}
	if (n.state == nil) != (state == nil) || n.class != plan.Class || n.version != plan.Version {
		m.count(n, -1)
		n.state, n.class, n.version = state, plan.Class, plan.Version
		m.count(n, 1)
	}
	n.state = state
}

func (m *memory) touch(n *entry) {
	if !n.dirty {
		n.dirty, m.engine.dirty = true, append(m.engine.dirty, n)
	}
}

func (m *memory) count(n *entry, delta int) {
	switch {
	case n.state == nil:
	case n.class == routing.Key:
		m.counts.keys += delta
	case n.class == routing.Held:
		m.counts.held[n.version] += delta
		if m.counts.held[n.version] <= 0 {
			delete(m.counts.held, n.version)
		}
	}
	m.changed = true
}

// pop takes the first timer of a queue, and returns its entry if that is due. Otherwise
// the timer had been put off, or its entry was lost to damage.
func (m *memory) pop(q *queue) *entry {
	key, id := q.pop()
	n := m.get(id)
	for i := range n.timers {
		t := &n.timers[i]
		if t.queue != q || q.key(t.queued, n) != key {
			continue
		}
		m.touch(n)
		t.queue = nil
		if t.due == t.queued {
			return n
		}
		t.set(n, q, t.due)
	}
	return nil
}

// leastRecent returns the entry that max_keys ends next, or nil. Those from before the
// limit was set are in no queue, and go first.
func (m *memory) leastRecent() *entry {
	for j := m.engine.journal; !m.swept; {
		keys := j.keys(m.entryKey(""), m.sweep, 1)
		if len(keys) == 0 {
			m.swept = true
			break
		}
		m.sweep = keys[0] + "\x00"
		id := strings.TrimPrefix(keys[0], m.entryKey(""))
		if stored := m.read(id); stored.unqueued() && m.get(id).unqueued() {
			return m.get(id)
		}
	}
	for m.recency.head() != Never {
		if n := m.pop(m.recency); n != nil {
			return n
		}
	}
	return nil
}

func (n *entry) unqueued() bool {
	return n.state != nil && n.class != routing.Spare && n.timers[recencyTimer].queue == nil
}

// save writes a dirty entry to the journal: its class, version, origin and serial, each
// timer's queue and times, and then its State.
func (n *entry) save() {
	m, e := n.memory, n.memory.engine
	n.dirty = false
	if n.state == nil {
		if n.stored {
			e.journal.delete(m.entryKey(n.id))
		}
		n.stored = false
		return
	}
	b := append(e.scratch[:0], byte(n.class))
	b = binary.AppendUvarint(binary.AppendUvarint(binary.AppendUvarint(b, n.version), n.origin), n.serial)
	for _, t := range n.timers {
		if t.queue == nil {
			b = message.AppendField(b, "")
			continue
		}
		b = binary.AppendVarint(binary.AppendVarint(message.AppendField(b, t.queue.name), t.queued), t.due-t.queued)
	}
	e.scratch = n.state.Append(b)
	e.journal.put(m.entryKey(n.id), slices.Clone(e.scratch))
	size := entryMemory + 2*len(e.scratch)
	n.stored, n.size, e.cached = true, size, e.cached+size-n.size
}

func (n *entry) decode(value []byte) (ok bool) {
	f := message.Fields{Rest: value}
	class := f.Uvarint()
	n.class, n.version, n.origin, n.serial = routing.Class(class), f.Uvarint(), f.Uvarint(), f.Uvarint()
	for i := range n.timers {
		if name := f.Text(); name != "" {
			t := timer{queue: n.memory.queue(name), queued: f.Varint()}
			t.due = t.queued + f.Varint()
			n.timers[i] = t
		}
	}
	n.state = n.memory.step.Logic.Decode(&f)
	return n.state != nil && !f.Short && class <= uint64(routing.Spare)
}

// counts are how many entries a memory has of the class Key, and of the class Held by version.
type counts struct {
	keys int
	held map[uint64]int
}

func (c counts) allHeld() (n int) {
	for _, held := range c.held {
		n += held
	}
	return n
}

func (c counts) append(b []byte) []byte {
	b = binary.AppendUvarint(b, uint64(max(c.keys, 0)))
	for _, version := range slices.Sorted(maps.Keys(c.held)) {
		b = binary.AppendUvarint(binary.AppendUvarint(b, version), uint64(c.held[version]))
	}
	return b
}

func parseCounts(value []byte) (counts, error) {
	f := message.Fields{Rest: value}
	c := counts{keys: int(f.Uvarint()), held: map[uint64]int{}}
	for len(f.Rest) > 0 {
		version := f.Uvarint()
		c.held[version] = int(f.Uvarint())
	}
	if f.Short {
		return c, errFormat
	}
	return c, nil
}
