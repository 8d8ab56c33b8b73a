package stage

import (
	"encoding/binary"
	"slices"
	"strings"
)

// A queue is timers in the order of their times. Each is a state key with no value:
//
//	PREFIX  time (8 bytes)  serial (8 bytes)  the id of its entry
//
// Both numbers are big-endian, and the time's sign is flipped, so that keys sort by them.
// Only the first few are in memory.
type queue struct {
	journal *journal
	prefix  string
	name    string   // that an entry knows it by
	first   []string // its first keys, in order
	whole   bool     // first has them all
	from    string   // unless it is whole, no key but those of first is before this
}

const (
	cachedTimers = 256
	timerNumbers = 16
)

func newQueue(j *journal, prefix, name string) *queue {
	return &queue{journal: j, prefix: prefix + name, name: name, from: prefix + name}
}

func (q *queue) key(at int64, n *entry) string {
	b := append(make([]byte, 0, 128), q.prefix...)
	b = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(b, uint64(at)^1<<63), n.serial)
	return string(append(b, n.id...))
}

func (q *queue) add(key string) {
	q.journal.put(key, nil)
	if !q.whole && key >= q.from {
		return
	}
	i, _ := slices.BinarySearch(q.first, key)
	q.first = slices.Insert(q.first, i, key)
	if len(q.first) > cachedTimers {
		q.first, q.from, q.whole = q.first[:cachedTimers], q.first[cachedTimers], false
	}
}

func (q *queue) remove(key string) {
	q.journal.delete(key)
	i, found := slices.BinarySearch(q.first, key)
	switch {
	case found && i == 0:
		q.first = q.first[1:]
	case found:
		q.first = slices.Delete(q.first, i, i+1)
	}
}

// head returns the time of the first timer, or Never.
func (q *queue) head() int64 {
	if len(q.first) == 0 && !q.whole {
		q.first = q.journal.keys(q.prefix, q.from, cachedTimers)
		q.whole = len(q.first) < cachedTimers
		if !q.whole {
			q.from = q.first[cachedTimers-1] + "\x00"
		}
	}
	if len(q.first) == 0 {
		return Never
	}
	key := q.first[0][len(q.prefix):]
	if len(key) < timerNumbers {
		q.journal.fail(errFormat)
		return Never
	}
	return int64(binary.BigEndian.Uint64([]byte(key[:8])) ^ 1<<63)
}

// pop removes the timer that head has found.
func (q *queue) pop() (key, id string) {
	key = q.first[0]
	q.remove(key)
	return key, strings.Clone(key[len(q.prefix)+timerNumbers:])
}

// A timer is an entry's place in a queue. One that is put off keeps its place until that
// comes up, and only then moves. So a key that is heard all the time costs no writes here.
type timer struct {
	queue  *queue // nil if it is not set
	queued int64
	due    int64 // never before queued
}

// set moves the timer of an entry to a queue, or with nil takes it out.
func (t *timer) set(n *entry, q *queue, due int64) {
	if t.queue != nil && (t.queue != q || due < t.queued) {
		t.queue.remove(t.queue.key(t.queued, n))
		t.queue = nil
	}
	if t.queue == nil && q != nil {
		q.add(q.key(due, n))
		t.queue, t.queued = q, due
	}
	t.due = due
}
