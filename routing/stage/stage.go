// Package stage carries out the rules that remember. A route that has any sends its
// messages to a Stage, which reads them from the lanes and appends what comes of them,
// addressed to the route's egresses.
//
// It guarantees that its output, its state and its cursors change in one commit, so a
// crash neither loses a message nor counts it twice; that time is taken from the
// messages, so a late replay gives what an unbroken run gives; and that its state is on
// disk, with a bounded cache in memory. A message that a rule fails on is passed to the
// route's first egress with a Fault, to become a dead letter there. queue.go is for other sites' messages.
//
// A stage never waits for room. Its own input holds the room in the lanes, and only reading
// on moves its time, which is what frees its state. So it asks that publishers are pushed
// back in its place, and that only one Stage at a time works for a route.
package stage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"sluice/buffer"
	"sluice/internal/message"
	"sluice/internal/story"
	"sluice/routing"
	"sluice/routing/codec"
)

const (
	batchMessages = 4096
	batchBytes    = 1 << 20
	journalBytes  = 4 << 20 // that may wait for a sync
	retryInterval = time.Second

	// crowded is the part of state's room from which Spare entries are given up.
	crowded = 0.5
)

// Options are the parts that stages join.
type Options struct {
	Buffer  *buffer.Buffer
	Routes  *routing.Table
	Sites   Sites        // if nil, no other site can tell its time
	Log     *slog.Logger // silent if nil
	Codecs  codec.Env
	Stories *story.Book

	// Passed reports whether a version's stage has passed on the last of its messages in a lane.
	// It is needed only if a route follows another.
	Passed func(*routing.Route, message.Lane) bool

	// Publish takes in a message that a rule publishes, without waiting for room. If it is nil, there is none.
	Publish func(context.Context, *message.Message)
}

// A Stage works for one route, in all its versions, or is the routing.Queue. Run's goroutine owns it, but for what mu guards.
type Stage struct {
	buffer   *buffer.Buffer
	routes   *routing.Table
	history  *routing.History
	egresses []string // of all the versions
	sites    Sites
	stories  *story.Book
	log      *slog.Logger

	engine *Engine
	queue  *sharedQueue // nil if it works for one route
	inputs [message.Lanes]input
	output output
	asker  *asker
	fence  *fence
	most   int // messages that the next turn may take, if the one after them had to wait

	submitted buffer.Receipt // of the last commit

	peers      map[string]*Stage // by lineage
	follows    bool              // one of its peers
	followers  []*Stage
	passed     func(*routing.Route, message.Lane) bool
	aheadMoved chan struct{}

	committed chan struct{} // wakes moveHolds

	mu       sync.Mutex // is taken before the buffer's
	status   Status
	waitsFor string
	holding  bool   // the cursors are held
	pending  places // before which nothing is left in the stage
	empty    bool   // it holds no message
	commits  uint64
	moving   func() bool // whether the last commit's output is yet to show in the egresses' backlogs
}

// An input is the stage's place in one lane.
type input struct {
	cursor  *buffer.Cursor
	reader  *buffer.Reader
	head    message.Message
	record  buffer.Record   // of head
	hasHead bool            // head has been read, and not yet fed
	done    buffer.Position // before head
	next    atomic.Uint64   // all that came of the records before this one has been submitted
}

// An output is the engine's host.
type output struct {
	buffer  *buffer.Buffer
	to      map[*routing.Route][]*buffer.Address
	batch   buffer.Batch
	emitted bool
	skew    time.Duration // as of this turn

	codecs    codec.Env
	ctx       context.Context // of the engine that is at work
	publish   func(context.Context, *message.Message)
	published []*message.Message // since the last commit
}

func (o *output) Emit(route *routing.Route, m *message.Message, lane message.Lane) {
	to := o.addresses(route)
	if m.Fault != "" {
		to = to[:1] // one dead letter, so that a retry feeds it in once
	}
	out := *m
	out.Hop.OutOfOrder = out.Hop.Sender != ""
	o.append(to, out, lane)
}

// addresses returns those of a version's egresses.
func (o *output) addresses(route *routing.Route) []*buffer.Address {
	to := o.to[route]
	if to == nil {
		for _, egress := range route.Egresses {
			to = append(to, o.buffer.Address(egress, route.Ref()))
		}
		o.to[route] = to
	}
	return to
}

func (o *output) append(to []*buffer.Address, m message.Message, lane message.Lane) {
	m.Version = 0 // from here on its address names the version
	o.batch.Append(lane, to, &m)
	o.emitted = true
}

func (o *output) Full() bool          { return o.batch.Size() >= batchBytes }
func (o *output) Skew() time.Duration { return o.skew }

func (o *output) Codecs() (context.Context, *codec.Env) { return o.ctx, &o.codecs }

// Publish leaves out a repeat, of which a backlog that is read at once can have many.
func (o *output) Publish(m *message.Message) {
	same := func(other *message.Message) bool {
		return other.Topic == m.Topic && slices.Equal(other.Headers, m.Headers)
	}
	if o.publish != nil && !slices.ContainsFunc(o.published, same) {
		o.published = append(o.published, m)
	}
}

func (o *output) readSkew() { o.skew = time.Duration(o.buffer.Date().UnixNano() - o.buffer.Now()) }

// Open loads the stages of the routes that have steps, and the queue if it is needed, by lineage. Each is to be Run once.
func Open(opts Options) (map[string]*Stage, error) {
	b, stages := opts.Buffer, map[string]*Stage{}
	if err := b.Latest().Wait(context.Background()); err != nil { // the last commits of the stages before a reload
		return nil, err
	}
	for _, history := range opts.Routes.Stages() {
		s := newStage(opts, history)
		if err := s.load(); err != nil {
			return nil, fmt.Errorf("route %q: %w", history.Last().Name, err)
		}
		stages[history.Lineage] = s
	}
	link(stages)
	if err := forgetUnused(b, opts.Routes); err != nil {
		return nil, err
	}
	return stages, b.Latest().Wait(context.Background())
}

func newStage(opts Options, history *routing.History) *Stage {
	b := opts.Buffer
	s := &Stage{
		buffer: b, history: history, sites: opts.Sites, stories: opts.Stories, committed: make(chan struct{}, 1),
		routes: opts.Routes, passed: opts.Passed, aheadMoved: make(chan struct{}, 1),
		log:    cmp.Or(opts.Log, slog.New(slog.DiscardHandler)).With("route", history.Last().Name),
		output: output{buffer: b, to: map[*routing.Route][]*buffer.Address{}, codecs: opts.Codecs, publish: opts.Publish},
	}
	if history.Lineage == routing.Queue {
		s.queue = &sharedQueue{output: &s.output, stage: s}
		s.log = cmp.Or(opts.Log, slog.New(slog.DiscardHandler))
	}
	for _, route := range history.Versions {
		s.output.addresses(route) // before any append, since a new address starts new segments
		for _, egress := range route.Egresses {
			if !slices.Contains(s.egresses, egress) {
				s.egresses = append(s.egresses, egress)
			}
		}
	}
	for lane := range message.Lanes {
		s.inputs[lane].cursor = b.Cursor(routing.Stage(history.Lineage), lane)
	}
	return s
}

// load gives the stage a new engine, with the state that is on disk.
func (s *Stage) load() error {
	e := newEngine(s.history, &s.output, newJournal(s.buffer), Grace)
	if s.queue != nil {
		e.host, e.version = s.queue, s.queue.version
		if err := s.queue.load(); err != nil {
			return err
		}
	}
	s.engine, s.fence, e.stories = e, nil, s.stories
	s.output.batch.Reset()
	s.output.published = nil
	s.output.readSkew()
	found, err := e.load(s.buffer)
	if err != nil {
		return err
	}
	if !found {
		e.byArrival, e.skew = s.buffer.Now(), int64(s.output.skew)
	}
	if err := s.upgrade(); err != nil {
		return err
	}
	if !found || len(e.dirty) > 0 {
		s.output.emitted = true // so that the commit is not lazy
		if err := s.submit(context.Background()); err != nil {
			return err
		}
	}
	s.hold(unknownPlaces) // an earlier run's output may still be on its way
	s.record(s.cursors(), buffer.Receipt{})
	return nil
}

// Status is a snapshot of a stage.
type Status struct {
	Backlog uint64 `json:"backlog,omitempty"` // messages that it has yet to read
	Held    uint64 `json:"held,omitempty"`    // delayed messages and open windows
	Keys    uint64 `json:"keys,omitempty"`    // that the other rules remember
	Evicted uint64 `json:"evicted,omitempty"` // keys and windows ended early by max_keys, in this run
	Cause   string `json:"cause,omitempty"`   // why it has stopped
}

// Status returns a snapshot.
func (s *Stage) Status() Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	status := s.status
	for i := range s.inputs {
		status.Backlog += s.inputs[i].cursor.Backlog()
	}
	if status.Backlog == 0 && s.moving() {
		status.Backlog = 1 // so that a backlog of zero means that all has arrived
	}
	return status
}

// Run works until ctx ends or the buffer fails.
func (s *Stage) Run(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	var holder sync.WaitGroup
	holder.Go(func() { s.moveHolds(ctx) })
	defer holder.Wait()
	defer cancel()
	for i := range s.inputs {
		defer s.inputs[i].cursor.Pace()()
	}
	for err := s.work(ctx); ctx.Err() == nil; {
		// The engine may be ahead of the disk, so it starts again from there.
		s.report(err)
		pauses := s.queue == nil || !codec.MustWait(err) // The queue has paused one lane.
		if pauses && !sleep(ctx, retryInterval) || s.buffer.Latest().Wait(ctx) != nil {
			return
		}
		err = s.load()
		if err == nil {
			err = s.work(ctx)
		}
	}
}

// work runs one engine, until ctx ends or its state cannot be read or written.
func (s *Stage) work(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	s.output.ctx = ctx
	s.asker = newAsker(s.sites, s.buffer.Now)
	defer s.asker.tasks.Wait()
	defer cancel()
	for i := range s.inputs {
		in := &s.inputs[i]
		in.reader, in.done, in.hasHead = in.cursor.Reader(), in.cursor.Position(), false
		defer in.reader.Close()
	}
	for ctx.Err() == nil {
		idle, readErr, err := s.turn(ctx)
		if err != nil {
			return err
		}
		s.report(cmp.Or(readErr, s.queue.cause()))
		s.asker.follow(ctx, s.engine)
		if readErr != nil {
			sleep(ctx, retryInterval)
		} else if idle {
			s.await(ctx)
		}
	}
	return ctx.Err()
}

func (s *Stage) report(err error) {
	cause := ""
	if err != nil {
		cause = err.Error()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if cause != "" && s.status.Cause == "" {
		s.log.Error("cannot apply the route's rules; its messages wait on disk", "cause", err)
	}
	s.status.Cause, s.waitsFor = cause, ""
	if wait, ok := errors.AsType[routeWait](err); ok {
		s.waitsFor = wait.route.Lineage
	}
}

// WaitsFor returns the lineage of the route whose codec is the queue's Cause, if any.
func (s *Stage) WaitsFor() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.waitsFor
}
