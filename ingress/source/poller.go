package source

import (
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"sync"
	"time"

	"sluice/gateway/adapter"
	"sluice/ingress"
	"sluice/internal/reading"
)

// A Poller asks each of its targets once in every interval, at a moment of its own, so that the
// polls are spread evenly. Each poll has a goroutine, so a slow target delays no other. What a poll
// gives waits in a queue, which the one Loop reads as its source.
//
// A target has one poll at a time, from its start until the buffer has taken its readings. A poll
// that is due meanwhile, or while the buffer is full, is not made, and is counted as missed.

// maxWaiting is how many readings may wait for the buffer before polls are missed.
const maxWaiting = 100_000

// A Target is a device that is polled. It has no schedule or retry loop of its own.
type Target interface {
	// Name is the source of its readings. No two of an ingress have the same.
	Name() string
	// Poll reads every point, and returns soon after its context ends. It is given the Memory of the
	// last sample that was stored, which may be from before a restart, or nil. Calls do not overlap.
	Poll(ctx context.Context, memory []byte) Sample
}

// A Sample is what one poll has found.
type Sample struct {
	// Readings yields a reading for every point, with no Source, and may reuse it. A point that
	// could not be read is bad, with no value. The poller stores only the first of a run of those.
	Readings iter.Seq[*reading.Reading]
	// Size is about how many readings there are.
	Size int
	// Memory is stored in the same commit as the last of the readings.
	Memory []byte
	// Trouble is why some or all of the points could not be read, or nil.
	Trouble error
}

// A Poller is the Server of an ingress that polls.
type Poller struct {
	loop    *Loop
	input   *ingress.Input
	every   time.Duration
	targets []*polled
	orphans []string // the keys of targets that the config no longer has; the session's, once polling starts

	arrived, troubled chan struct{} // signals for the session's Read and Watch

	mu       sync.Mutex // guards all below, and the same part of each target
	queue    []*result
	waiting  int               // readings, in the queue or being staged
	troubles map[string]string // by target
	full     error             // why the last poll that was due found no room
}

type polled struct {
	Target
	busy  bool
	state targetState
}

type result struct {
	target *polled
	Sample
}

// NewPoller returns a poller that asks nothing until it is served.
func NewPoller(targets []Target, every time.Duration, input *ingress.Input) *Poller {
	p := &Poller{input: input, every: every, arrived: make(chan struct{}, 1), troubled: make(chan struct{}, 1), troubles: map[string]string{}}
	for _, t := range targets {
		p.targets = append(p.targets, &polled{Target: t})
	}
	p.loop = NewLoop(p, input)
	p.loop.peer = "its targets"
	return p
}

// Parts returns the poller as the gateway runs it and reports on it.
func (p *Poller) Parts() adapter.Parts {
	return adapter.Parts{Server: p, Cause: p.loop.Cause, Details: func() any {
		p.mu.Lock()
		defer p.mu.Unlock()
		reading := p.full == nil && slices.ContainsFunc(p.targets, func(t *polled) bool { return t.state.gaveValues })
		return TargetStatus{len(p.targets), maps.Clone(p.troubles), reading}
	}}
}

// Serve polls until ctx ends.
func (p *Poller) Serve(ctx context.Context) error {
	if err := p.load(); err != nil {
		p.input.Log.Warn("cannot read what the last polls found, so a counter's reset since then may go unmarked", "cause", err)
	}
	var polls sync.WaitGroup
	defer polls.Wait()
	polls.Go(func() { p.schedule(ctx, &polls) })
	return p.loop.Serve(ctx)
}

func (p *Poller) schedule(ctx context.Context, polls *sync.WaitGroup) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for round := time.Now(); len(p.targets) > 0; round = round.Add(p.every) {
		for i, t := range p.targets {
			due := round.Add(p.every / time.Duration(len(p.targets)) * time.Duration(i))
			timer.Reset(time.Until(due))
			select {
			case <-timer.C:
			case <-ctx.Done():
				return
			}
			// After the process has stood still, polls that are a whole interval late are not made up for.
			if time.Since(due) >= p.every || !p.begin(t) {
				p.input.MissedPoll()
				continue
			}
			polls.Go(func() { p.poll(ctx, t) })
		}
	}
}

var errBehind = errors.New("the buffer is not taking readings, so polls are missed; mend the egress that holds it up, or raise buffer.max_size")

// begin reports whether the target can be polled now, and if so marks it busy.
func (p *Poller) begin(t *polled) bool {
	hasRoom := p.input.CanStore() == nil
	p.mu.Lock()
	defer p.mu.Unlock()
	was := p.full
	p.full = nil
	if !hasRoom || p.waiting >= maxWaiting {
		p.full = errBehind
	}
	if (was == nil) != (p.full == nil) {
		signal(p.troubled)
	}
	if p.full != nil || t.busy {
		return false
	}
	t.busy = true
	return true
}

func (p *Poller) poll(ctx context.Context, t *polled) {
	sample := t.Poll(ctx, t.state.memory) // nothing changes the state while the target is busy
	if ctx.Err() != nil {
		return // what the stop cut short says nothing about the target
	}
	trouble := ""
	if sample.Trouble != nil {
		trouble = sample.Trouble.Error()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.queue, p.waiting = append(p.queue, &result{t, sample}), p.waiting+sample.Size
	signal(p.arrived)
	if trouble == p.troubles[t.Name()] {
		return
	}
	p.troubles[t.Name()] = trouble
	if trouble == "" {
		delete(p.troubles, t.Name())
	}
	signal(p.troubled)
}

// next takes the oldest result from the queue, or returns nil.
func (p *Poller) next() *result {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.queue) == 0 {
		return nil
	}
	r := p.queue[0]
	p.queue[0], p.queue = nil, p.queue[1:]
	return r
}

// finish lets the target be polled again, from the given state.
func (p *Poller) finish(r *result, state targetState) {
	p.mu.Lock()
	defer p.mu.Unlock()
	r.target.busy, r.target.state, p.waiting = false, state, p.waiting-r.Size
}

// trouble sums up why readings are lacking, or returns nil.
func (p *Poller) trouble() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.full != nil {
		return p.full
	}
	return sumUp(p.troubles, len(p.targets))
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
