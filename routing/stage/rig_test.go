package stage_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"sluice/buffer"
	"sluice/buffer/simdisk"
	"sluice/egress"
	"sluice/ingress"
	"sluice/internal/config"
	"sluice/internal/message"
	"sluice/routing"
	"sluice/routing/codec"
	"sluice/routing/stage"
)

var ctx = context.Background()

// A core keeps its cursors atomically with what it takes.
type core struct {
	mu      sync.Mutex
	down    bool
	devices bool // it takes commands
	cursors [message.Lanes]message.Cursor
	got     []egress.Item
}

func (c *core) taken() []egress.Item {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.got
}

func (c *core) setDown(down bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.down = down
}

func (c *core) Open(_ context.Context, lane message.Lane) (egress.Session, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return session{c, lane, c.cursors[lane]}, nil
}

type session struct {
	*core
	lane message.Lane
	held message.Cursor
}

func (s session) Terms() egress.Terms {
	return egress.Terms{KeepsCursor: true, Cursor: s.held, Commands: s.devices}
}
func (s session) Alive(context.Context) error { return nil }
func (s session) Close()                      {}

func (s session) Send(_ context.Context, batch *egress.Batch) (func(context.Context) error, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.down {
		return nil, errors.New("connection refused")
	}
	s.got = append(s.got, batch.Items...)
	s.cursors[s.lane] = batch.Cursor
	return func(context.Context) error { return nil }, nil
}

// A rig is a gate, stages and the egress "core" on a simulated disk and a fake clock.
type rig struct {
	*core
	Routes []routing.Config `yaml:"routes"`

	t         *testing.T
	disk      *simdisk.Disk
	size      config.Size
	wallStep  time.Duration
	asleep    bool // the stages do not run
	sites     stage.Sites
	codecs    codec.Env
	published []string // the topics of what rules have published

	table  *routing.Table
	buffer *buffer.Buffer
	input  *ingress.Input
	stages map[string]*stage.Stage
	loop   *egress.Loop
	stop   func()
}

func (r *rig) Check(f config.Faults) {
	r.table = routing.Compile(r.Routes, nil, []string{"core"}, f.At("routes"))
}

// route is a config of one route, r, that takes everything.
func route(settings string) string {
	return `routes: [{name: r, match: "#", to: [{egress: core}], ` + settings + `}]`
}

func inBubble(t *testing.T, yaml string, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{core: new(core), t: t, disk: simdisk.New(1), size: 64 << 20}
		r.configure(yaml)
		r.start()
		defer func() { r.stop() }()
		test(r)
	})
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) configure(yaml string) {
	r.t.Helper()
	_, err := config.Parse("", []byte(yaml), r)
	r.must(err)
}

func (r *rig) wall() time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	return time.Now().Add(r.wallStep)
}

func (r *rig) start() {
	r.t.Helper()
	b, err := buffer.Open(buffer.Options{Dir: "/data", FS: r.disk.Mount(), Config: buffer.Config{MaxSize: r.size}, Wall: r.wall})
	r.must(err)
	r.stages, err = stage.Open(stage.Options{Buffer: b, Routes: r.table, Sites: r.sites, Codecs: r.codecs, Publish: r.notePublished})
	r.must(err)
	r.input = ingress.NewGate(ingress.Options{Site: "here", Buffer: b, Routes: r.table}).Input("in")
	r.loop = egress.New(egress.Options{Name: "core", Destination: r.core, Buffer: b, Routes: r.table})
	running, cancel := context.WithCancel(ctx)
	var done sync.WaitGroup
	loop := r.loop
	done.Go(func() { loop.Run(running) })
	for _, s := range r.stages {
		if !r.asleep {
			done.Go(func() { s.Run(running) })
		}
	}
	r.buffer, r.stop = b, func() {
		cancel()
		done.Wait()
		_ = b.Close()
	}
}

func (r *rig) notePublished(_ context.Context, m *message.Message) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.published = append(r.published, m.Topic)
}

func (r *rig) restart() {
	r.t.Helper()
	r.stop()
	r.disk.Inject(nil)
	r.start()
}

// submit stores a message. headers are names and values.
func (r *rig) submit(ctx context.Context, topic, payload string, headers ...string) (ingress.Receipt, error) {
	p, m := r.input.Publisher("device"), &message.Message{Topic: topic, Payload: []byte(payload), QoS: 1}
	for pair := range slices.Chunk(headers, 2) {
		m.AddHeader(pair[0], pair[1])
	}
	r.must(p.Add(m))
	p.Put("last", []byte(payload))
	return p.Submit(ctx)
}

func (r *rig) publish(topic, payload string, headers ...string) {
	r.t.Helper()
	receipt, err := r.submit(ctx, topic, payload, headers...)
	r.must(err)
	r.must(receipt.Wait(ctx))
}

func (r *rig) payloads() (all []string) {
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, item := range r.got {
		all = append(all, string(item.Message.Payload))
	}
	return all
}

// after lets time pass, and checks all that the core has had.
func (r *rig) after(d time.Duration, want ...string) {
	r.t.Helper()
	time.Sleep(d)
	if got := r.payloads(); !slices.Equal(got, want) {
		r.t.Fatalf("the core has had\n%s, want\n%s", got, want)
	}
}

func (r *rig) expectDropped(want string) {
	r.t.Helper()
	if got := fmt.Sprint(r.table.Route("r").Stats().Dropped); got != "map["+want+"]" {
		r.t.Errorf("dropped %s, want %s", got, want)
	}
}

func (r *rig) reasons() (all []string) {
	synctest.Wait()
	letters, err := r.loop.Dead(0, 100)
	r.must(err)
	for _, l := range letters {
		all = append(all, l.Reason)
	}
	return all
}
