package ingress

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"sync"
	"sync/atomic"

	"sluice/buffer"
	"sluice/internal/message"
	"sluice/internal/wire/sparkplug"
)

// A Sparkplug birth says what its node's aliases mean, and travels at QoS 0. If the gate loses one
// while the node goes on, the node's seq need not show it. So the gate remembers the node, on disk,
// and sets BirthLost on the next of its messages that a lane takes.

const (
	// lostBirthPrefix and a digest of a node's name make a state key, which has no value.
	lostBirthPrefix = "gate/1/lost-birth/"
	// maxLostBirths is how many nodes are remembered. The births of others are not shed.
	maxLostBirths = 100_000
)

// lostBirths is the nodes whose next message is to be marked.
type lostBirths struct {
	some atomic.Bool

	mu   sync.Mutex
	keys map[string]bool
}

func (l *lostBirths) load(b *buffer.Buffer) error {
	l.keys = map[string]bool{}
	return b.ScanKeys(lostBirthPrefix, lostBirthPrefix, func(key string) error {
		l.add([]string{key})
		return nil
	})
}

// add reports whether there was room.
func (l *lostBirths) add(keys []string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.keys) >= maxLostBirths && slices.ContainsFunc(keys, func(key string) bool { return !l.keys[key] }) {
		return false
	}
	for _, key := range keys {
		l.keys[key] = true
	}
	l.some.Store(len(l.keys) > 0)
	return true
}

func (l *lostBirths) remove(keys []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, key := range keys {
		delete(l.keys, key)
	}
	l.some.Store(len(l.keys) > 0)
}

func (l *lostBirths) has(key string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.keys[key]
}

func lostBirthKey(t sparkplug.Topic) string {
	sum := sha256.Sum256([]byte(t.Tenant + "/" + t.Group + "/" + t.Node))
	return lostBirthPrefix + hex.EncodeToString(sum[:12])
}

// batchNodes is the Sparkplug nodes of the batch in hand, by lostBirthKey.
type batchNodes struct {
	born   []string
	marked []string // a message of theirs has BirthLost
}

// followBirths is given each message before it is appended to a lane.
func (p *Publisher) followBirths(m *message.Message) {
	topic, ok := sparkplug.ParseTopic(m.Topic)
	lost := &p.input.gate.lostBirths
	if !ok || topic.Verb == sparkplug.Command || topic.Verb != sparkplug.Birth && !lost.some.Load() {
		return
	}
	key := lostBirthKey(topic)
	if lost.has(key) && !slices.Contains(p.nodes.marked, key) {
		m.BirthLost, p.nodes.marked = true, append(p.nodes.marked, key)
		p.batch.Delete(key)
	}
	if topic.Verb == sparkplug.Birth {
		p.nodes.born, p.batch.Lazy = append(p.nodes.born, key), false // so that a crash has the least time to lose it
	}
}

// loseBirths notes the nodes of a batch that is about to be shed, and reports whether it could.
func (p *Publisher) loseBirths() bool {
	keys := slices.Concat(p.nodes.born, p.nodes.marked)
	noted := p.input.gate.lostBirths.add(keys)
	if !noted {
		return false
	}
	for _, key := range keys {
		p.batch.Put(key, nil)
	}
	p.nodes = batchNodes{}
	return true
}

// TurnAway is told of a message that an adapter refuses while its publisher goes on. What it
// stages must be submitted.
func (p *Publisher) TurnAway(m message.Message) {
	if p.principal == nil || p.principal.mayPublish(&m) != nil {
		return
	}
	topic, ok := sparkplug.ParseTopic(m.Topic)
	if !ok || topic.Verb != sparkplug.Birth {
		return
	}
	if tenant := p.principal.Tenant(); tenant != "" {
		topic.Tenant = tenant
	}
	key := lostBirthKey(topic)
	noted := p.input.gate.lostBirths.add([]string{key})
	if noted {
		p.nodes.marked = slices.DeleteFunc(p.nodes.marked, func(other string) bool { return other == key })
		p.begin()
		p.batch.Put(key, nil)
	}
}
