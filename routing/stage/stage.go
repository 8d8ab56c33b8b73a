// Package stage carries out the rules that remember. A route that has any sends its
// messages to a Stage, which reads them from the lanes and appends what comes of them,
// addressed to the route's egresses.
//
// It guarantees that its output, its state and its cursors change in one commit, so a
// crash neither loses a message nor counts it twice; that time is taken from the
// messages, so a late replay gives what an unbroken run gives; and that it never waits
// for room in the lanes, which its own input holds. A message that a rule fails on is
// passed to the route's first egress with a Fault, to become a dead letter there.
//
// It asks that only one Stage at a time works for a route.
package stage

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"sluice/buffer"
	"sluice/internal/message"
	"sluice/routing"
)

const (
	// grace is how long after it is due that something happens, if no later message
	// shows that it is. A message is stamped a moment before it is submitted.
	grace = 250 * time.Millisecond

	batchMessages = 4096
	batchBytes    = 1 << 20
	retryInterval = time.Second
)

// Options are the parts that stages join.
type Options struct {
	Buffer *buffer.Buffer
	Routes *routing.Table
	Log    *slog.Logger // silent if nil
}

// A Stage works for one route. Run's goroutine owns it, but for what mu guards.
type Stage struct {
	buffer *buffer.Buffer
	route  *routing.Route
	log    *slog.Logger
	engine *Engine
	inputs [message.Lanes]input
	output output

	committed chan struct{} // wakes settle

	mu      sync.Mutex // is taken before the buffer's
	status  Status
	holding bool   // the cursors are held
	pending places // before which nothing is left in the stage
	empty   bool   // it holds no message
	commits uint64
	moving  func() bool // whether the last commit's output is yet to show in the egresses' backlogs
}

// An input is the stage's place in one lane.
type input struct {
	cursor *buffer.Cursor
	reader *buffer.Reader
	head   *message.Message // read, and not yet fed
	done   buffer.Position  // before head
}

// An output is the engine's host.
type output struct {
	buffer  *buffer.Buffer
	to      []*buffer.Address
	batch   buffer.Batch
	emitted bool
}

func (o *output) Emit(m *message.Message, lane message.Lane) {
	to := o.to
	if m.Fault != "" {
		to = to[:1] // one dead letter, so that a retry feeds it in once
	}
	o.batch.Append(lane, to, m)
	o.emitted = true
}

func (o *output) Room() bool { return o.buffer.Room() }

func (o *output) Skew() time.Duration {
	return time.Duration(o.buffer.Wall().UnixNano() - o.buffer.Now()).Round(time.Second)
}

// Open loads the stages of the routes that have steps, by route. Each is to be Run once.
func Open(opts Options) (map[string]*Stage, error) {
	b, stages := opts.Buffer, map[string]*Stage{}
	for _, route := range opts.Routes.Routes() {
		if len(route.Steps) == 0 {
			continue
		}
		s := &Stage{
			buffer: b, route: route, log: cmp.Or(opts.Log, slog.New(slog.DiscardHandler)).With("route", route.Name),
			output: output{buffer: b}, committed: make(chan struct{}, 1),
		}
		s.engine = NewEngine(route, &s.output)
		for _, egress := range route.Egresses {
			s.output.to = append(s.output.to, b.Address(egress, route.Name))
		}
		for lane := range message.Lanes {
			s.inputs[lane].cursor = b.Cursor(routing.Stage(route.Name), lane)
		}
		stages[route.Name] = s
	}
	if err := loadAll(b, stages); err != nil {
		return nil, err
	}
	for _, s := range stages {
		if s.engine.clock != unstarted {
			s.hold(unknownPlaces) // an earlier run's output may still be on its way
		}
		s.record(s.cursors(), buffer.Receipt{})
	}
	return stages, nil
}

// Status is a snapshot of a stage.
type Status struct {
	Backlog uint64 `json:"backlog,omitempty"` // messages that it has yet to read
	Held    uint64 `json:"held,omitempty"`    // delayed messages and open windows
	Keys    uint64 `json:"keys,omitempty"`    // that the other rules remember
	Evicted uint64 `json:"evicted,omitempty"` // keys and windows ended early for want of room, in this run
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
	var settling sync.WaitGroup
	settling.Go(func() { s.settle(ctx) })
	defer settling.Wait()
	defer cancel()
	for i := range s.inputs {
		in := &s.inputs[i]
		in.reader, in.done = in.cursor.Reader(), in.cursor.Position()
		defer in.reader.Close()
		defer in.cursor.Pace()()
	}
	for ctx.Err() == nil {
		idle, readErr, err := s.turn(ctx)
		if ctx.Err() != nil {
			return
		}
		s.report(cmp.Or(err, readErr))
		switch {
		case err != nil:
			return // the engine is ahead of the disk, and only a restart can mend either
		case readErr != nil:
			select {
			case <-time.After(retryInterval):
			case <-ctx.Done():
			}
		case idle:
			s.sleep(ctx)
		}
	}
}

// turn feeds the engine a batch and commits what came of it.
func (s *Stage) turn(ctx context.Context) (idle bool, readErr, err error) {
	// Before a window closes for want of messages, all that belong in it must be readable.
	now := s.buffer.Now() - int64(grace)
	overdue := s.engine.Due() <= now
	if overdue {
		if err := s.buffer.Latest().Wait(ctx); err != nil {
			return false, nil, err
		}
	}
	start, fed := s.cursors(), 0
	for bytes := 0; fed < batchMessages && bytes+s.output.batch.Size() < batchBytes; fed++ {
		var lane message.Lane
		if lane, readErr = s.earliest(); lane == message.Lanes {
			idle = readErr == nil
			break
		}
		in := &s.inputs[lane]
		s.engine.from, bytes = s.places(), bytes+len(in.head.Payload)
		s.engine.Feed(in.head, lane)
		in.head, in.done = nil, in.reader.Position()
	}
	if idle && overdue {
		s.engine.Advance(now)
	}
	if fed > 0 || idle && overdue {
		return idle, readErr, s.commit(ctx, start)
	}
	for i := range s.inputs {
		s.inputs[i].cursor.Advance(s.inputs[i].done) // past others' records alone
	}
	return idle, readErr, nil
}

// earliest returns the lane whose next message came in first, or message.Lanes if none has one.
func (s *Stage) earliest() (message.Lane, error) {
	first := message.Lanes
	for lane := range message.Lanes {
		in := &s.inputs[lane]
		if in.head == nil {
			var m message.Message
			_, found, err := in.reader.Next(&m)
			if err != nil {
				return message.Lanes, err
			}
			if !found {
				in.done = in.reader.Position()
				continue
			}
			in.head = new(m)
		}
		if first == message.Lanes || in.head.Received < s.inputs[first].head.Received {
			first = lane
		}
	}
	return first, nil
}

func (s *Stage) commit(ctx context.Context, start places) error {
	batch := &s.output.batch
	s.engine.save(batch)
	for i := range s.inputs {
		batch.Advance(s.inputs[i].cursor, s.inputs[i].done)
	}
	batch.Derived, batch.Lazy, s.output.emitted = true, !s.output.emitted && !s.route.Sync, false
	s.hold(start)
	receipt, err := s.buffer.Submit(ctx, batch)
	if err != nil {
		return err
	}
	s.record(s.places(), receipt)
	return nil
}

func (s *Stage) sleep(ctx context.Context) {
	var alarm <-chan time.Time
	if due := s.engine.Due(); due != Never {
		alarm = time.After(time.Duration(due-s.buffer.Now()) + grace)
	}
	select {
	case <-s.inputs[message.Urgent].reader.Grown():
	case <-s.inputs[message.Normal].reader.Grown():
	case <-s.inputs[message.Bulk].reader.Grown():
	case <-alarm:
	case <-ctx.Done():
	}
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
	s.status.Cause = cause
}

// places is how far the engine has been fed.
func (s *Stage) places() (p places) {
	for i := range s.inputs {
		p[i] = s.inputs[i].done.Seq()
	}
	return p
}

// cursors is how far that has been submitted.
func (s *Stage) cursors() (p places) {
	for i := range s.inputs {
		p[i] = s.inputs[i].cursor.Position().Seq()
	}
	return p
}
