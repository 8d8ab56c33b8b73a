package sim

import (
	"context"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"sluice/egress/txlog/txlogtest"
	"sluice/ingress"
	"sluice/internal/message"
)

// A coreFault is what is wrong at the core.
type coreFault string

const (
	coreUp      coreFault = ""
	coreDown    coreFault = "core outage"
	coreFlaky   coreFault = "lost commit replies" // a request may fail, before or after it lands
	coreMissing coreFault = "missing topic"       // those of lateTopics
)

// The core is a log as Kafka is one. A hub's lane writes to it in transactions, which count
// only once they are committed, and not if their producer has been fenced. It also holds commands
// for any hub to read. mu guards it, and is taken before the log's lock.
type core struct {
	history *history
	sink    *sink
	log     *txlogtest.Log
	latency time.Duration // the most that a request or an answer takes, as a rule
	swapped [2]int        // two of a commit's steps that the hubs take in each other's place

	mu       sync.Mutex
	rng      *rand.Rand
	fault    coreFault
	cutOff   map[*site]bool            // hubs that alone cannot reach it
	batch    int                       // the most messages in a transaction, if it is not left to chance
	lenient  bool                      // it takes poison
	cursors  map[string]message.Cursor // by transactional id
	commands []*sent
	grown    chan struct{} // closed at the next command
}

func newCore(h *history, rng *rand.Rand) *core {
	return &core{
		history: h, sink: h.newSink("core", ""), rng: rng,
		log: &txlogtest.Log{Batch: pick(rng, 5, 100)}, latency: pick(rng, 2*time.Millisecond, 10*time.Millisecond, 80*time.Millisecond),
		cutOff: map[*site]bool{}, cursors: map[string]message.Cursor{}, grown: make(chan struct{}),
	}
}

func (c *core) set(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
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
