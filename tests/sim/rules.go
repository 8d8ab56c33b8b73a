package sim

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"sluice/egress"
	"sluice/internal/message"
)

const (
	meterTopic  = "meter"
	meterEgress = "ledger"
	meterWindow = 3 * time.Second
	meterDelay  = 5 * time.Second
)

// meterRoutes send an edge's readings to its ledger as they are, added up, and late.
func meterRoutes() []string {
	route := func(name, rules string) string {
		return fmt.Sprintf("{name: %s, match: %s, rules: [%s], to: [{egress: %s, topic: %[1]s}]}", name, meterTopic, rules, meterEgress)
	}
	return []string{
		route("readings", ""),
		route("sums", fmt.Sprintf("{aggregate: {window: %v, fields: [payload]}}", meterWindow)),
		route("delayed", fmt.Sprintf("{delay: {for: %v}}", meterDelay)),
	}
}

// A ledger is an edge's destination for its meter. The readings in it are those that the
// edge stored, and so say what an unbroken run would have made of them. mu guards it.
type ledger struct {
	mu       sync.Mutex
	cursors  [message.Lanes]message.Cursor
	readings []*message.Message
	sums     [][]byte
	delayed  []string
	early    []string
	blurred  bool // a reading was stored long after it was stamped
}

type ledgerSession struct {
	*ledger
	edge *process
	lane message.Lane
	held message.Cursor
}

func (s ledgerSession) Open(_ context.Context, lane message.Lane) (egress.Session, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lane, s.held = lane, s.cursors[lane]
	return s, nil
}

func (s ledgerSession) Terms() egress.Terms         { return egress.Terms{KeepsCursor: true, Cursor: s.held} }
func (s ledgerSession) Alive(context.Context) error { return nil }
func (s ledgerSession) Close()                      {}

func (s ledgerSession) Send(_ context.Context, batch *egress.Batch) (func(context.Context) error, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.edge.dead() {
		return nil, errCoreDown
	}
	for _, item := range batch.Items {
		switch m := item.Message; item.Topic {
		case "readings":
			s.readings = append(s.readings, m)
		case "sums":
			s.sums = append(s.sums, m.Payload)
		default:
			s.delayed = append(s.delayed, string(m.Payload))
			if s.edge.buffer.Load().Now() < m.Received+int64(meterDelay) {
				s.early = append(s.early, string(m.Payload))
			}
		}
	}
	s.cursors[s.lane] = batch.Cursor
	return func(context.Context) error { return nil }, nil
}

func (w *world) sendReadings(edge *site, rng *rand.Rand) {
	for reading := 1; sleep(w.ctx, w.pause(rng)/2) && time.Now().Before(w.calmAt); reading++ {
		p, began := edge.serving.Load(), time.Now()
		if p == nil || p.devices.Load() == nil {
			continue
		}
		publisher := p.devices.Load().Publisher("meter")
		if err := publisher.Add(&message.Message{Topic: meterTopic, Payload: fmt.Append(nil, reading), QoS: 1}); err != nil {
			w.violatef("a reading was refused: %v", err)
		}
		_, _ = publisher.Submit(p.wanted) // the ledger shows which were stored
		edge.ledger.mu.Lock()
		edge.ledger.blurred = edge.ledger.blurred || time.Since(began) > 200*time.Millisecond
		edge.ledger.mu.Unlock()
	}
}

// checkRules compares each ledger with an unbroken run. Where the edge's clock was
// stepped, or a reading was held up, only the windows' totals must agree.
func (w *world) checkRules() (found []string) {
	w.mu.Lock()
	lost := slices.Clone(w.lostDisks)
	w.mu.Unlock()
	for _, edge := range w.edges {
		if !slices.ContainsFunc(lost, func(d lostDisk) bool { return d.site == edge.name }) {
			for _, fault := range edge.ledger.check(edge.skew.Load() != 0) {
				found = append(found, edge.name+": "+fault)
			}
		}
	}
	return found
}

func (l *ledger) check(stepped bool) (found []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	type total struct{ Count, Sum int }
	want, got := map[int64]total{}, map[int64]total{}
	add := func(to map[int64]total, at int64, t total) {
		at /= int64(meterWindow)
		if stepped || l.blurred {
			at = 0
		}
		to[at] = total{to[at].Count + t.Count, to[at].Sum + t.Sum}
	}
	var readings []string
	for _, m := range l.readings {
		var n int
		_ = json.Unmarshal(m.Payload, &n) // a reading that does not parse spoils its sum
		add(want, m.Received, total{1, n})
		readings = append(readings, string(m.Payload))
	}
	latest := map[int64]total{} // a late reading makes a revision, which replaces its window's result
	for _, payload := range l.sums {
		var sum struct {
			Start  time.Time
			Fields map[string]total
		}
		_ = json.Unmarshal(payload, &sum) // and so does this
		latest[sum.Start.UnixNano()] = sum.Fields["payload"]
	}
	for start, t := range latest {
		add(got, start, t)
	}
	if !maps.Equal(got, want) || !stepped && !l.blurred && len(l.sums) != len(want) {
		found = append(found, fmt.Sprintf("%d windows gave %v, and an unbroken run gives %v", len(l.sums), got, want))
	}
	// A full disk makes dead letters of delayed messages, whose retries come out of order.
	if !slices.Equal(slices.Sorted(slices.Values(l.delayed)), slices.Sorted(slices.Values(readings))) || len(l.early) > 0 && !stepped {
		found = append(found, fmt.Sprintf("the readings %v were delayed as %v, with %v early", readings, l.delayed, l.early))
	}
	return found
}
