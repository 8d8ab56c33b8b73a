package sim

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"time"

	"sluice/egress"
	"sluice/ingress"
	"sluice/internal/message"
)

// A coreFault is what is wrong at the core.
type coreFault string

const (
	coreUp      coreFault = ""
	coreDown    coreFault = "core outage"
	coreFlaky   coreFault = "lost commit replies" // a commit may fail, before or after it lands
	coreMissing coreFault = "missing topic"       // those of lateTopics
)

// The core is a log as Kafka is one: it stores each batch atomically with its
// sender's cursor, fences a sender's earlier session, and holds commands for any
// hub to read. mu guards it.
type core struct {
	history *history
	sink    *sink

	mu       sync.Mutex
	rng      *rand.Rand
	fault    coreFault
	lenient  bool // it takes poison
	writers  map[string]*coreSession
	cursors  map[string]message.Cursor
	commands []*sent
	grown    chan struct{} // closed at the next command
}

func newCore(h *history, rng *rand.Rand) *core {
	return &core{
		history: h, sink: h.newSink("core", ""), rng: rng,
		writers: map[string]*coreSession{}, cursors: map[string]message.Cursor{}, grown: make(chan struct{}),
	}
}

func (c *core) set(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
}

// A coreEgress is one hub's way to the core.
type coreEgress struct {
	*core
	hub *process
}

var errCoreDown = errors.New("the core does not answer")

func (e coreEgress) Open(_ context.Context, lane message.Lane) (egress.Session, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.fault == coreDown || e.hub.dead() {
		return nil, errCoreDown
	}
	s := &coreSession{coreEgress: e, key: e.hub.buffer.Load().ID() + "/" + lane.String()}
	s.terms = egress.Terms{KeepsCursor: true, Cursor: e.cursors[s.key], Messages: pick(e.rng, 0, 3), InFlight: pick(e.rng, 1, 4)}
	e.writers[s.key] = s
	return s, nil
}

type coreSession struct {
	coreEgress
	key   string
	terms egress.Terms
}

func (s *coreSession) Terms() egress.Terms         { return s.terms }
func (s *coreSession) Alive(context.Context) error { return nil }
func (s *coreSession) Close()                      {}

var errNoTopic = errors.New("no such topic")

func (s *coreSession) lacks(topic string) bool {
	return s.fault == coreMissing && strings.Contains(topic, lateTopics)
}

func (s *coreSession) Missing(_ context.Context, topics []string) (map[string]error, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	missing := map[string]error{}
	for _, topic := range topics {
		if s.lacks(topic) {
			missing[topic] = errNoTopic
		}
	}
	return missing, nil
}

func (s *coreSession) Send(_ context.Context, batch *egress.Batch) (func(context.Context) error, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	err, delay := s.commit(batch), upTo(s.rng, 30*time.Millisecond)
	if err != nil && s.writers[s.key] == s {
		delete(s.writers, s.key) // nothing lands behind a batch that failed
	}
	return func(ctx context.Context) error {
		if !sleep(ctx, delay) {
			return ctx.Err()
		}
		return err
	}, nil
}

func (s *coreSession) commit(batch *egress.Batch) error {
	if s.writers[s.key] != s || s.hub.dead() || s.fault == coreDown || s.fault == coreFlaky && s.rng.IntN(4) == 0 {
		return errCoreDown
	}
	for _, item := range batch.Items {
		if s.lacks(item.Topic) {
			return errNoTopic
		}
		if m := s.history.lookUp(item.Message.Payload); m != nil && m.poison && !s.lenient {
			return &egress.Refusal{Reason: errors.New("poison")}
		}
	}
	via := fmt.Sprint(s.hub.site.name, "/disk", s.hub.disk)
	for _, item := range batch.Items {
		m := item.Message
		s.history.arrive(s.sink, m.Payload, arrival{id: m.ID.String(), lane: m.ID.Lane.String(), via: via})
	}
	s.cursors[s.key] = batch.Cursor
	if s.fault == coreFlaky && s.rng.IntN(2) == 0 {
		return errCoreDown
	}
	return nil
}

func (c *core) command(m *sent) {
	c.history.send(m, true)
	c.history.ack(m, 0)
	c.set(func() {
		close(c.grown)
		c.commands, c.grown = append(c.commands, m), make(chan struct{})
	})
}

// feed gives a hub every command as the Kafka ingress does: under an id that is the
// same at every hub, and with the offset in the same commit.
func (c *core) feed(ctx context.Context, input *ingress.Input) {
	const key = "orders/offset"
	saved, _, err := input.Get(key)
	offset, _ := strconv.Atoi(string(saved))
	for p := input.Publisher(""); err == nil; {
		var commands []*sent
		var grown chan struct{}
		c.set(func() { commands, grown = c.commands[offset:], c.grown })
		for _, m := range commands {
			offset++
			id := message.ID{Run: 1, Lane: message.Normal, Seq: uint64(offset)}
			if err := p.Relay(&message.Message{ID: id, Topic: m.topic, Payload: m.payload(), QoS: 2}, message.Lanes); err != nil {
				c.history.violatef("%v was refused: %v", m, err)
			}
		}
		if len(commands) > 0 {
			p.Put(key, []byte(strconv.Itoa(offset)))
			_, err = p.Submit(ctx)
		}
		select {
		case <-grown:
		case <-ctx.Done():
			return
		}
	}
}
