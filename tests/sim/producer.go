package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"sluice/egress"
	"sluice/egress/txlog"
	"sluice/egress/txlog/txlogtest"
	"sluice/internal/message"
)

// fenceAfter is how long a hub waits for another's open transaction.
const fenceAfter = 2 * time.Second

var (
	errCoreDown = errors.New("the core does not answer")
	errNoTopic  = errors.New("no such topic")
)

// A coreEgress is one hub's way to the core. It does what the Kafka egress does, by the same
// txlog.View, but each of its requests can be delayed or lost.
type coreEgress struct {
	core  *core
	hub   *process
	name  string
	views [message.Lanes]txlog.View
}

// request has the core do something, under its lock. A request that is on its way when
// its hub freezes or gives up lands all the same.
func (e *coreEgress) request(do func() error) (err error) {
	c := e.core
	travel := func() (lost bool) {
		var delay time.Duration
		c.set(func() { delay = upTo(c.rng, c.latency) })
		time.Sleep(delay)
		e.hub.site.awaitThaw()
		c.set(func() {
			lost = e.hub.dead() || c.cutOff[e.hub.site] || c.fault == coreDown || c.fault == coreFlaky && c.rng.IntN(12) == 0
		})
		return lost
	}
	if travel() {
		return errCoreDown
	}
	c.set(func() { err = do() })
	if travel() {
		return errCoreDown
	}
	return err
}

func (e *coreEgress) Open(_ context.Context, lane message.Lane) (egress.Session, error) {
	c := e.core
	s := &coreSession{coreEgress: e, id: e.hub.buffer.Load().ID() + "/" + e.name + "/" + lane.String(), view: &e.views[lane]}
	return s, e.request(func() error {
		s.producer = c.log.Start(s.id)
		s.terms = egress.Terms{KeepsCursor: true, Cursor: c.cursors[s.id], Messages: cmp.Or(c.batch, pick(c.rng, 0, 3))}
		return nil
	})
}

// A coreSession is an egress.Ledger and a txlog.Log.
type coreSession struct {
	*coreEgress
	id       string
	producer *txlogtest.Producer
	terms    egress.Terms
	view     *txlog.View
	synced   bool
}

func (s *coreSession) Terms() egress.Terms         { return s.terms }
func (s *coreSession) Alive(context.Context) error { return s.request(func() error { return nil }) }
func (s *coreSession) Close()                      {}
func (s *coreSession) Forgets() bool               { return false }

func (s *coreSession) Bounds(ctx context.Context) (start, end int64, err error) {
	err = s.request(func() (err error) {
		start, end, err = s.core.log.Bounds(ctx)
		return err
	})
	return start, end, err
}

func (s *coreSession) Read(ctx context.Context, from int64) (records []txlog.Record, next int64, err error) {
	err = s.request(func() (err error) {
		records, next, err = s.core.log.Read(ctx, from)
		return err
	})
	return records, next, err
}

func (s *coreSession) Load(ctx context.Context, key string) ([]byte, error) {
	if !s.synced || s.view.Age() > time.Second {
		if err := s.view.Sync(ctx, s); err != nil {
			return nil, err
		}
		s.synced = true
	}
	record, _, err := s.view.Get(ctx, s, key)
	return record.Value, err
}

func (c *core) lacks(topic string) bool {
	return c.fault == coreMissing && strings.Contains(topic, lateTopics)
}

func (s *coreSession) Missing(_ context.Context, topics []string) (map[string]error, error) {
	missing := map[string]error{}
	return missing, s.request(func() error {
		for _, topic := range topics {
			if s.core.lacks(topic) {
				missing[topic] = errNoTopic
			}
		}
		return nil
	})
}

func (s *coreSession) Send(_ context.Context, batch *egress.Batch) (func(context.Context) error, error) {
	return func(ctx context.Context) error {
		tx := &transaction{coreSession: s, batch: batch}
		if batch.Swaps == nil {
			if _, err := tx.Write(ctx, nil); err != nil {
				return err
			}
			return tx.Commit(ctx)
		}
		swaps := batch.Swaps(len(batch.Items))
		i, j := s.core.swapped[0], s.core.swapped[1]
		if i == j {
			return s.view.Commit(ctx, tx, swaps, fenceAfter)
		}
		steps := s.view.Steps(ctx, tx, swaps, fenceAfter)
		steps[i], steps[j] = steps[j], steps[i]
		for _, step := range steps {
			if err := step(); err != nil {
				return err
			}
		}
		return nil
	}, nil
}

// way names the hub's disk, and the regions that a message has passed before it.
func (p *process) way(m *message.Message) string {
	return fmt.Sprint(p.site.name, "/disk", p.disk, m.Via[:max(len(m.Via)-1, 0)])
}

// A transaction is one batch.
type transaction struct {
	*coreSession
	batch   *egress.Batch
	written bool
}

func (t *transaction) Write(_ context.Context, swaps []egress.Swap) (offsets []int64, err error) {
	c := t.core
	err = t.request(func() (err error) {
		for _, item := range t.batch.Items {
			if c.lacks(item.Topic) {
				return errNoTopic
			}
			if m := c.history.lookUp(item.Message.Payload); m != nil && m.poison && !c.lenient {
				return &egress.Refusal{Reason: errors.New("poison")}
			}
		}
		offsets, err = t.producer.Write(swaps)
		t.written = err == nil
		return err
	})
	return offsets, err
}

func (t *transaction) Fence(_ context.Context, writer string) error {
	return t.request(func() error {
		t.core.history.struck(fencing, writer+", by "+t.hub.site.name)
		t.core.log.Start(writer)
		return nil
	})
}

func (t *transaction) Commit(context.Context) error {
	c := t.core
	return t.request(func() error {
		return t.producer.Commit(func() {
			if !t.written {
				return
			}
			for _, item := range t.batch.Items {
				m := item.Message
				c.history.arrive(c.sink, m.Payload, arrival{id: m.ID.String(), lane: m.ID.Lane.String(), via: t.hub.way(m), topic: m.Topic})
			}
			c.cursors[t.id] = t.batch.Cursor
		})
	})
}
