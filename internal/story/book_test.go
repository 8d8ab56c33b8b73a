package story

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"sluice/internal/message"
)

var oneRoute = &Routes{All: []Route{{Name: "all", Lineage: "all"}}}

// store adds one batch, with a message on each topic, and returns the last message.
func store(b *Book, client string, steady int64, topics ...string) *message.Message {
	m := &message.Message{Client: client, Ingress: "devices", Received: steady}
	d := NewDraft(m)
	defer d.Free()
	for _, m.Topic = range topics {
		d.Add(m, message.Normal, false, oneRoute, []int32{0})
	}
	b.Stored(d, &Batch{Ingress: "devices", Wall: steady, Steady: steady})
	return m
}

func TestAStoryKeepsItsLastMessagesAndFindsEachAgain(t *testing.T) {
	b := NewBook(1 << 20)
	old := store(b, "pump", 1, "a")
	for n := range int64(maxMessages) {
		store(b, "pump", 2+n, "a")
	}
	last := store(b, "pump", 100, "a", "b", "a", "a")
	dead := Fate{Outcome: Dead, Lineage: "all", Egress: "core", Reason: "too large"}
	b.Note(old, dead)
	b.Note(last, dead)
	b.Note(last, dead)
	b.Note(last, Fate{Outcome: Retried, Lineage: "all", Egress: "core"})

	s, _ := b.Read("pump")
	var got []string
	for _, m := range s.Messages[:3] {
		got = append(got, fmt.Sprintf("%s %d %v", m.Topic, m.Count, m.Fates))
	}
	want := "a 3 [{dead all core too large 1} {retried all core  1}]; b 1 []; a 1 []"
	if strings.Join(got, "; ") != want || len(s.Messages) != maxMessages || s.Accepted != 13 || s.Fates[0].Count != 2 {
		t.Errorf("got %q of %d messages, with %d accepted and %v", got, len(s.Messages), s.Accepted, s.Fates)
	}
}

func TestStrangersDisplaceOnlyEachOther(t *testing.T) {
	b := NewBook(1 << 20)
	store(b, "pump", 1, "a")
	for n := range 20_000 {
		b.Refused(fmt.Sprint("stranger-", n), "", Refusal{Time: time.Now(), Cause: "wrong password"})
	}
	for name, want := range map[string]bool{"pump": true, "stranger-0": false, "stranger-19999": true} {
		if _, found := b.Read(name); found != want {
			t.Errorf("%s is remembered: %v", name, found)
		}
	}
}

func TestAClientThatFallsSilentInACrowdKeepsItsLastMessage(t *testing.T) {
	b := NewBook(32 << 20)
	for n := range 11 {
		store(b, "silent", int64(n), fmt.Sprint("topic-", n))
	}
	for n := range 12_000 {
		store(b, fmt.Sprint("pump-", n), 20, "a", "b", "c", "d", "e", "f", "g", "h")
	}
	if s, _ := b.Read("silent"); len(s.Messages) != 1 || string(s.Messages[0].Topic) != "topic-10" || s.Accepted != 11 {
		t.Errorf("got %+v", s)
	}
}

func TestABookStaysWithinItsBudget(t *testing.T) {
	const budget = 4 << 20
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before, b, long := heap(), NewBook(budget), strings.Repeat("x", 1000)
	for n := range 3000 {
		name := fmt.Sprint(n, long)
		for i := range 10 {
			m := store(b, name, int64(i), fmt.Sprint(i, long))
			b.Note(m, Fate{Outcome: Dead, Lineage: "all", Egress: fmt.Sprint(i), Reason: long})
			b.Opened(name, Connection{ID: uint64(i), User: long})
			b.Closed(name, uint64(i), long)
			b.Refused(name, long, Refusal{Cause: fmt.Sprint(i, long)})
		}
	}
	if used, kept := heap()-before, len(b.Search("")); used > budget*5/4 || used < budget/2 || kept == 0 {
		t.Errorf("%d stories take %d bytes", kept, used)
	}
}

func TestABatchForAKnownClientAllocatesNothing(t *testing.T) {
	b, m, taken := NewBook(1<<20), &message.Message{Client: "pump", Topic: "a/b"}, []int32{0}
	d, batch := NewDraft(m), new(Batch)
	d.Add(m, message.Normal, false, oneRoute, taken)
	for range maxMessages {
		b.Stored(d, batch)
	}
	n := testing.AllocsPerRun(100, func() {
		d.Add(m, message.Normal, false, oneRoute, taken)
		b.Stored(d, batch)
	})
	if n > 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestACrowdThatTakesTurnsAllocatesNothing(t *testing.T) {
	b, batch := NewBook(4<<20), new(Batch)
	crowd := make([]*Draft, 1200)
	for n := range crowd {
		m := &message.Message{Client: fmt.Sprint("pump-", n), Topic: "a/b"}
		crowd[n] = NewDraft(m)
		crowd[n].Add(m, message.Normal, false, oneRoute, []int32{0})
	}
	round := func() {
		for _, d := range crowd {
			batch.Wall++
			b.Stored(d, batch)
		}
	}
	for range 10 * maxMessages {
		round()
	}
	if n := testing.AllocsPerRun(5, round); n > 0 {
		t.Errorf("%v allocations a round", n)
	}
	for n := range crowd {
		name := fmt.Sprint("pump-", n)
		for i := range int64(3) {
			store(b, name, batch.Wall+int64(n)*3+i, fmt.Sprint(i))
		}
		if s, _ := b.Read(name); len(s.Messages) < 3 || string(s.Messages[0].Topic) != "2" {
			t.Fatalf("%s, which has begun to speak often, has %+v", name, s.Messages)
		}
	}
}

// BenchmarkBatch is all that a story costs a batch of 16 messages on one topic.
func BenchmarkBatch(b *testing.B) {
	book, m, taken, batch := NewBook(32<<20), &message.Message{Client: "pump-17", Topic: "telemetry/pump-17/temp"}, []int32{0}, new(Batch)
	for b.Loop() {
		d := NewDraft(m)
		for range 16 {
			d.Add(m, message.Normal, false, oneRoute, taken)
		}
		book.Stored(d, batch)
		d.Free()
	}
}
