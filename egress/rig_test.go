package egress_test

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"sluice/buffer"
	"sluice/buffer/simdisk"
	"sluice/egress"
	"sluice/internal/config"
	"sluice/internal/message"
	"sluice/routing"
)

var ctx = context.Background()

// A receiver keeps a cursor for each lane, atomically with what it takes. It refuses
// any batch with a payload that contains "poison", without saying which.
type receiver struct {
	mu       sync.Mutex
	got      map[string][]string // payloads, by topic
	ids      map[string]message.ID
	cursors  [message.Lanes]message.Cursor
	missing  map[string]bool
	hopeful  bool // Missing names no topic, so only a message shows
	prepared int  // how often Prepare was called
	batches  []int
	opens    []time.Time
	terms    egress.Terms
	forgets  bool // keeps no cursor
	down     bool
	silent   bool
	stuck    bool // Prepare waits for its context
	lenient  bool // takes poison
	mishap   func() (before, after error)
	relays   bool
	passedOn message.Cursor
	more     chan struct{}
}

// set changes the receiver while the loop runs.
func (r *receiver) set(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

func (r *receiver) Open(_ context.Context, lane message.Lane) (egress.Session, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.opens = append(r.opens, time.Now())
	if r.down {
		return nil, errors.New("connection refused")
	}
	s := &session{receiver: r, lane: lane, held: r.cursors[lane]}
	if r.relays {
		return relay{s}, nil
	}
	return s, nil
}

type session struct {
	*receiver
	lane   message.Lane
	held   message.Cursor
	broken bool
}

func (s *session) Terms() egress.Terms {
	terms := s.terms
	terms.KeepsCursor, terms.Cursor = !s.forgets, s.held
	return terms
}

func (s *session) Close() {}

func (s *session) Alive(ctx context.Context) error {
	var silent bool
	if s.set(func() { silent = s.silent }); silent {
		<-ctx.Done()
	}
	return ctx.Err()
}

func (s *session) Prepare(ctx context.Context, item *egress.Item) error {
	if item.Mark != (message.Mark{}) {
		panic("Prepare could reserve something under this mark")
	}
	var stuck bool
	s.set(func() { stuck, s.prepared = s.stuck, s.prepared+1 })
	if stuck {
		<-ctx.Done()
		return ctx.Err()
	}
	item.Topic = strings.ReplaceAll(item.Topic, "/", ".")
	if strings.Contains(item.Topic, " ") {
		return egress.Refusef("illegal topic")
	}
	return nil
}

func (s *session) Missing(_ context.Context, topics []string) (map[string]error, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	missing := map[string]error{}
	for _, topic := range topics {
		if s.missing[topic] && !s.hopeful {
			missing[topic] = errors.New("no such topic")
		}
	}
	return missing, nil
}

func (s *session) Send(_ context.Context, batch *egress.Batch) (func(context.Context) error, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.batches = append(s.batches, len(batch.Items))
	if s.silent {
		return func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }, nil
	}
	err := s.take(batch)
	s.broken = err != nil
	return func(ctx context.Context) error { time.Sleep(time.Millisecond); return cmp.Or(ctx.Err(), err) }, nil
}

func (s *session) take(batch *egress.Batch) (after error) {
	if s.broken {
		return errors.New("behind a failed batch")
	}
	if s.mishap != nil {
		var before error
		if before, after = s.mishap(); before != nil {
			return before
		}
	}
	for _, item := range batch.Items {
		if s.missing[item.Topic] {
			return errors.New("no such topic")
		}
		if !s.lenient && strings.Contains(string(item.Message.Payload), "poison") || item.Topic == "toxic" {
			return &egress.Refusal{Reason: errors.New("too large")}
		}
	}
	for _, item := range batch.Items {
		payload := string(item.Message.Payload)
		s.got[item.Topic], s.ids[payload] = append(s.got[item.Topic], payload), item.Message.ID
	}
	if !s.forgets {
		s.cursors[s.lane] = batch.Cursor
	}
	return after
}

type relay struct{ *session }

func (r relay) Progress() (egress.Progress, <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return egress.Progress{Delivered: r.passedOn}, r.more
}

func (r relay) Aside(_ context.Context, _ message.Mark, to uint64) (map[uint64][]string, uint64, error) {
	return nil, to, nil
}

func (r relay) Context() context.Context      { return context.Background() }
func (r relay) Hub() string                   { return "hub" }
func (r relay) Stay(func(string) error) error { return errors.ErrUnsupported }

func (r relay) Flush(context.Context, egress.Flush) (message.Cursor, error) {
	return nil, egress.ErrNoFlush
}

// A rig is a buffer on a simulated disk, a loop named core, and its receiver.
type rig struct {
	*receiver
	t      *testing.T
	disk   *simdisk.Disk
	routes []routing.Config
	adopts bool // the routes' versions are stored
	table  *routing.Table
	buffer *buffer.Buffer
	loop   *egress.Loop
	stop   func()
	log    strings.Builder // may be read once the loop has stopped

	destination egress.Destination // in place of the receiver, if it is set
}

// inBubble runs a test on a fake clock. prepare may be nil.
func inBubble(t *testing.T, seed uint64, prepare, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{
			t: t, disk: simdisk.New(seed), routes: routesTo(routing.Destination{}),
			receiver: &receiver{got: map[string][]string{}, ids: map[string]message.ID{}, missing: map[string]bool{}, more: make(chan struct{})},
		}
		if prepare != nil {
			prepare(r)
		}
		r.start()
		defer func() { r.stop() }()
		test(r)
	})
}

func routesTo(to ...routing.Destination) []routing.Config {
	for i := range to {
		to[i].Egress = "core"
	}
	return []routing.Config{{Name: "all", Match: "#", To: to}}
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) start() {
	r.t.Helper()
	faults := config.NewFaults()
	if r.table = routing.Compile(r.routes, nil, []string{"core"}, faults); len(faults.All()) > 0 {
		r.t.Fatal(faults.All())
	}
	b, err := buffer.Open(buffer.Options{Dir: "/data", FS: r.disk.Mount(), Config: buffer.Config{MaxSize: 16 << 20}})
	r.must(err)
	r.buffer = b
	if r.adopts {
		r.adopt()
	}
	loop := egress.New(egress.Options{
		Name: "core", Destination: cmp.Or[egress.Destination](r.destination, r.receiver), Buffer: b, Routes: r.table,
		Log: slog.New(slog.NewTextHandler(&r.log, nil)),
	})
	running, cancel := context.WithCancel(ctx)
	var done sync.WaitGroup
	done.Go(func() { loop.Run(running) })
	r.loop, r.stop = loop, func() {
		cancel()
		done.Wait()
		_ = b.Close()
	}
}

func (r *rig) powerCut() {
	r.t.Helper()
	r.disk.PowerCut()
	r.stop()
	r.disk.Inject(nil)
	r.start()
}

// fillQueues takes all the room that the buffer has for queues.
func (r *rig) fillQueues() {
	for r.buffer.Room() {
		var batch buffer.Batch
		batch.Push(make([]byte, 64<<10), "an absent subscriber's")
		r.must(r.buffer.Write(ctx, &batch))
	}
}

// restore replaces the disk with a snapshot of it.
func (r *rig) restore(snapshot *simdisk.Disk) {
	r.t.Helper()
	r.stop()
	r.disk = snapshot
	r.start()
}

// try stores messages, each written as "topic=payload", in one commit.
func (r *rig) try(lane message.Lane, messages ...string) error {
	var batch buffer.Batch
	for _, text := range messages {
		topic, payload, _ := strings.Cut(text, "=")
		m := &message.Message{Topic: topic, Payload: []byte(payload), Received: r.buffer.Now()}
		var to []*buffer.Address
		for _, route := range r.table.Match(m, nil) {
			to = append(to, r.buffer.Address("core", route.Ref()))
		}
		batch.Append(lane, to, m)
	}
	return r.buffer.Write(ctx, &batch)
}

func (r *rig) publish(messages ...string) {
	r.t.Helper()
	r.must(r.try(message.Normal, messages...))
}

// expect lets half a minute pass, and checks what a topic has had.
func (r *rig) expect(topic string, want ...string) {
	r.t.Helper()
	time.Sleep(30 * time.Second)
	r.mu.Lock()
	defer r.mu.Unlock()
	if got := r.got[topic]; !slices.Equal(got, want) {
		r.t.Fatalf("topic %s has had %d: %.20q, want %d: %.20q", topic, len(got), got, len(want), want)
	}
}

func (r *rig) expectCounts(backlog uint64, dead int) egress.Status {
	r.t.Helper()
	s := r.loop.Status()
	if s.Backlog != backlog || s.Dead != dead {
		r.t.Fatalf("want a backlog of %d and %d dead in %+v", backlog, dead, s)
	}
	return s
}
