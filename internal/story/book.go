// Package story remembers, for each client, its last connections, refusals and messages, and
// what became of those. It is in memory only, and within a fixed budget: the clients that were
// heard longest ago are first cut down to their last message, and then forgotten. Those that never got in displace only each other.
//
// It keeps no payload. A publisher takes one lock for each batch, and a delivery takes none:
// a message keeps its receipt, by which the buffer's cursors tell later how far it has come.
package story

import (
	"container/list"
	"hash/maphash"
	"slices"
	"strings"
	"sync"
	"time"

	"sluice/internal/message"
)

const shards = 16

// A Book holds the stories of one site. It is safe for concurrent use, and a nil Book keeps nothing.
type Book struct {
	seed   maphash.Seed
	shards [shards]shard
}

// A shard is the stories whose names have the same hash. mu guards it, and is taken after any other lock.
type shard struct {
	mu                      sync.Mutex
	named                   map[string]*record
	whole, brief, strangers recency
}

// A recency is records within a budget, the most recently heard first.
type recency struct {
	order      list.List
	bytes, max int
	messages   int // that each record keeps
}

type record struct {
	Story
	next  int // where in Messages the next one goes, once that is full
	bytes int
	in    *recency
	place *list.Element
}

// NewBook returns a book that takes about so many bytes at most, or nil for none.
func NewBook(bytes int) *Book {
	if bytes <= 0 {
		return nil
	}
	b, each := &Book{seed: maphash.MakeSeed()}, bytes/shards
	for i := range b.shards {
		s := &b.shards[i]
		s.named, s.whole.max, s.brief.max, s.strangers.max = map[string]*record{}, each/8*3, each/2, each/8
		s.whole.messages, s.brief.messages = maxMessages, 1
	}
	return b
}

// NameOf returns whose story a message is part of: the site that relayed it, or its
// publisher, or its ingress if the publisher gave no name.
func NameOf(m *message.Message) string {
	switch hops := len(m.Via); {
	case hops > 1:
		return m.Via[hops-2]
	case hops == 1:
		return m.Site
	case m.Client != "":
		return m.Client
	}
	return m.Ingress
}

// lock returns the shard of a name, which the caller unlocks, and the name's record, if it has one.
func (b *Book) lock(name string) (*shard, *record) {
	name = name[:min(len(name), maxText)]
	s := &b.shards[maphash.String(b.seed, name)%shards]
	s.mu.Lock()
	return s, s.named[name]
}

// hear changes the story of a client that has just done something, and starts one if need be.
func (b *Book) hear(name string, admitted bool, at time.Time, change func(*record)) {
	if b == nil || name == "" {
		return
	}
	s, r := b.lock(name)
	defer s.mu.Unlock()
	if r == nil {
		r = &record{Story: Story{Name: strings.Clone(name[:min(len(name), maxText)])}}
		s.named[r.Name] = r
		s.strangers.add(r)
	}
	if admitted && r.in != &s.whole && !s.staysBrief(r) {
		r.in.remove(r)
		s.whole.add(r)
	}
	r.in.order.MoveToFront(r.place)
	r.Heard = at
	change(r)
	s.fit(r)
}

// staysBrief reports whether a record that was cut down speaks more seldom than all the whole
// ones. Among more clients than fit, which take turns, each would otherwise cut down the next to speak.
func (s *shard) staysBrief(r *record) bool {
	crowded := s.whole.bytes > s.whole.max/8*7
	return r.in == &s.brief && crowded && r.Heard.Before(s.whole.order.Back().Value.(*record).Heard)
}

// amend changes a story, if there is one. It does not count as hearing from the client.
func (b *Book) amend(name string, change func(*record)) {
	if b == nil {
		return
	}
	s, r := b.lock(name)
	defer s.mu.Unlock()
	if r != nil {
		change(r)
		s.fit(r)
	}
}

// fit weighs a record that has changed, and cuts down or forgets the oldest until the rest are within the budget.
func (s *shard) fit(r *record) {
	in, bytes := r.in, r.weigh()
	in.bytes, r.bytes = in.bytes+bytes-r.bytes, bytes
	for in.bytes > in.max && in.order.Len() > 1 {
		oldest := in.order.Back().Value.(*record)
		in.remove(oldest)
		if in != &s.whole {
			delete(s.named, oldest.Name)
			continue
		}
		oldest.shorten()
		s.brief.add(oldest)
		s.fit(oldest)
	}
}

func (r *record) shorten() {
	if n := len(r.Messages); n > 1 {
		r.Messages, r.next = []Message{r.Messages[(r.next+n-1)%n]}, 0
	}
}

func (l *recency) add(r *record) {
	r.in, r.place = l, l.order.PushFront(r)
	l.bytes += r.bytes
}

func (l *recency) remove(r *record) {
	l.order.Remove(r.place)
	l.bytes -= r.bytes
}

// Read returns a copy of a client's story, with the newest of everything first.
func (b *Book) Read(name string) (Story, bool) {
	story, found := b.read(name)
	if story.Pool == "" {
		return story, found
	}
	pool, _ := b.read(story.Pool)
	own := slices.DeleteFunc(pool.Messages, func(m Message) bool { return m.user != story.Name })
	story.Messages = append(story.Messages, own...)
	slices.SortStableFunc(story.Messages, func(x, y Message) int { return y.Time.Compare(x.Time) })
	return story, found
}

func (b *Book) read(name string) (story Story, found bool) {
	b.amend(name, func(r *record) {
		story, found = r.Story, true
		story.Connections, story.Refusals, story.Fates = slices.Clone(r.Connections), slices.Clone(r.Refusals), slices.Clone(r.Fates)
		story.Messages = slices.Concat(r.Messages[r.next:], r.Messages[:r.next])
		for i := range story.Messages {
			m := &story.Messages[i]
			m.Topic, m.Taken, m.Fates = slices.Clone(m.Topic), slices.Clone(m.Taken), slices.Clone(m.Fates)
		}
	})
	slices.Reverse(story.Messages)
	slices.Reverse(story.Connections)
	slices.Reverse(story.Refusals)
	return story, found
}

// A Summary is one client in a list.
type Summary struct {
	Name      string    `json:"name"`
	User      string    `json:"user,omitempty"`
	Ingress   string    `json:"ingress"`
	Heard     time.Time `json:"last_heard,omitzero"`
	Connected bool      `json:"connected"`
	Accepted  uint64    `json:"accepted"`
	Refused   uint64    `json:"refused"`
}

// Search returns the clients whose name, user or ingress has this text, in any letter case, the most
// recently heard first.
func (b *Book) Search(text string) (found []Summary) {
	if b == nil {
		return nil
	}
	for i := range b.shards {
		found = b.shards[i].summaries(found)
	}
	text = strings.ToLower(text)
	has := func(field string) bool { return strings.Contains(strings.ToLower(field), text) }
	found = slices.DeleteFunc(found, func(s Summary) bool { return !has(s.Name) && !has(s.User) && !has(s.Ingress) })
	slices.SortFunc(found, func(x, y Summary) int { return y.Heard.Compare(x.Heard) })
	return found
}

func (s *shard) summaries(all []Summary) []Summary {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.named {
		all = append(all, r.Summary())
	}
	return all
}
