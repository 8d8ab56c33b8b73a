package gnmi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	pb "github.com/openconfig/gnmi/proto/gnmi"

	"sluice/ingress"
	"sluice/ingress/source"
	"sluice/internal/reading"
)

// A subscription opens with every leaf's value, up to a sync. Those that are newer than what is
// stored go on at once. The others wait for the sync, where the last of each leaf is stored only if it
// differs, as after the target's clock was set back. A leaf that was not told by then is gone.

var (
	errDeleted = errors.New("the target has deleted it")
	errGone    = errors.New("the target no longer has it")
	errName    = fmt.Errorf("a leaf's path must have from 1 to %d bytes", maxName)
	errTooMany = fmt.Errorf("the target has more than %d leaves, and the rest are not read; narrow the paths, or share them among several ingresses", source.MaxPoints)
)

// A target is the Source of one device. Its loop's goroutine owns it.
type target struct {
	config *Config
	name   string
	input  *ingress.Input
	lost   error // why the last subscription ended, until its points have been told
}

// Open subscribes. After an outage, or in one, each point gets its bad reading first.
func (t *target) Open(ctx context.Context) (source.Session, error) {
	if len(t.config.Paths) == 0 {
		return nil, errors.New("the config has no paths")
	}
	points, err := source.LoadPoints(ctx, t.input, t.name, describe)
	if err != nil {
		return nil, err
	}
	if t.lost != nil {
		if err := t.fail(ctx, points, t.lost); err != nil {
			return nil, err
		}
		t.lost = nil
	}
	s := &subscription{target: t, points: points, told: map[*source.Point]*reading.Reading{}, responses: make(chan *pb.SubscribeResponse), news: make(chan error, 2)}
	if outage := s.open(ctx); outage != nil {
		return nil, cmp.Or(t.fail(ctx, points, outage), outage)
	}
	return s, nil
}

// fail gives each point a bad reading. Until there are any, the paths stand for them.
func (t *target) fail(ctx context.Context, points *source.Points, cause error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if points.Len() == 0 {
		for _, p := range t.config.Paths {
			path, _ := parsePath(p.Path)
			points.Get(formatName(path.GetElem()))
		}
	}
	return points.Update(ctx, func(batch *source.Batch, p *source.Point) { points.Fail(batch, p, reading.Bad, cause) })
}

// A subscription is the Session of one stream. While the buffer is full it is not read, and gRPC's
// flow control holds the target back.
type subscription struct {
	target    *target
	client    *client
	alive     context.Context // its cause is why the stream was lost
	lose      context.CancelCauseFunc
	responses chan *pb.SubscribeResponse
	heard     atomic.Bool // something has come since Watch last looked
	news      chan error  // for Watch: nil at the first response, and errTooMany

	// Read's goroutine owns the rest.
	points *source.Points
	// told has the points that have been told before the sync, each with the reading that waits for it. Then it is nil.
	told             map[*source.Point]*reading.Reading
	next             func() (step, bool) // of the response in hand, or nil
	stop             func()
	working, crowded bool
}

// A step stages at most one reading, so that a response can span batches.
type step func(*source.Batch)

func (s *subscription) open(ctx context.Context) (err error) {
	cfg := s.target.config
	s.client, err = dial(ctx, cfg, s.target.name)
	if err != nil {
		return err
	}
	s.alive, s.lose = context.WithCancelCause(ctx)
	stream, err := s.client.subscribe(s.alive, cfg.request(pb.SubscriptionList_STREAM, cfg.Paths))
	if err != nil {
		s.Close()
		return err
	}
	go func() {
		for s.alive.Err() == nil {
			response, err := receive(stream)
			if err != nil {
				s.lose(err)
				return
			}
			s.heard.Store(true)
			select {
			case s.responses <- response:
			case <-s.alive.Done():
			}
		}
	}()
	return nil
}

func (s *subscription) Publisher() *ingress.Publisher { return s.target.input.Publisher("") }

func (s *subscription) Close() {
	s.target.lost = context.Cause(s.alive)
	s.lose(nil)
	s.client.close()
	if s.stop != nil {
		s.stop()
	}
}

func (s *subscription) Watch(ctx context.Context, up func(error)) error {
	silence := time.NewTicker(s.target.config.timeout())
	defer silence.Stop()
	for {
		select {
		case trouble := <-s.news:
			up(trouble)
		case <-silence.C:
			if s.heard.Swap(false) {
				continue
			}
			if err := s.client.probe(ctx); err != nil && ctx.Err() == nil {
				s.lose(err)
			}
		case <-s.alive.Done():
			return context.Cause(s.alive)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Read stages the whole of a response that it has taken, even if the stream is lost meanwhile:
// the target would not send it again.
func (s *subscription) Read(ctx context.Context, batch *source.Batch) error {
	defer s.points.Save(batch)
	if s.next == nil {
		select {
		case response := <-s.responses:
			s.begin(response)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	for s.next != nil && !batch.Full() {
		if stage, more := s.next(); more {
			stage(batch)
			continue
		}
		s.next = nil
		select {
		case response := <-s.responses:
			s.begin(response)
		default:
		}
	}
	batch.More = s.next != nil
	return nil
}

func (s *subscription) begin(response *pb.SubscribeResponse) {
	if !s.working {
		s.working = true
		s.news <- nil
	}
	steps := s.notify(response.GetUpdate())
	if response.GetSyncResponse() && s.told != nil {
		steps = s.sync
	}
	s.next, s.stop = iter.Pull(steps)
}

// notify yields a notification's deletes, and then its updates. A leaf that has both is replaced.
func (s *subscription) notify(n *pb.Notification) iter.Seq[step] {
	return func(yield func(step) bool) {
		for _, name := range s.deleted(n) {
			r := reading.Reading{Name: name, Time: timeOf(n), Quality: reading.Stale, Error: errDeleted.Error()}
			if !yield(func(batch *source.Batch) { s.offer(batch, r) }) {
				return
			}
		}
		for r := range leaves(n) {
			if !yield(func(batch *source.Batch) { s.offer(batch, r) }) {
				return
			}
		}
	}
}

// deleted returns the points under each deleted path, or the path itself if none is known.
func (s *subscription) deleted(n *pb.Notification) []string {
	if len(n.GetDelete()) == 0 {
		return nil
	}
	names, known := map[string]bool{}, s.points.ByID()
	for _, path := range n.GetDelete() {
		elems := join(n.GetPrefix(), path)
		own := formatName(elems)
		if p := known[own]; p != nil && !p.Failed { // a leaf, with nothing under it
			names[own] = true
			continue
		}
		found := false
		for name := range known {
			if covers(elems, name) {
				names[name], found = true, true
			}
		}
		if !found && !slices.ContainsFunc(n.GetUpdate(), func(u *pb.Update) bool { return covers(elems, formatName(join(n.GetPrefix(), u.GetPath()))) }) {
			names[own] = true
		}
	}
	for r := range leaves(n) {
		delete(names, r.Name)
	}
	return slices.Sorted(maps.Keys(names))
}

func (s *subscription) offer(batch *source.Batch, r reading.Reading) {
	if r.Name == "" || len(r.Name) > maxName {
		s.target.input.Refused(errName, "target", s.target.name, "point", fmt.Sprintf("%.200s", r.Name))
		return
	}
	if s.points.ByID()[r.Name] == nil && s.points.Len() >= source.MaxPoints {
		s.target.input.Refused(errTooMany, "target", s.target.name, "point", r.Name)
		if !s.crowded {
			s.crowded = true
			s.news <- errTooMany
		}
		return
	}
	p := s.points.Get(r.Name)
	switch {
	case s.told == nil:
		s.points.Add(batch, p, r)
		if r.Quality == reading.Stale {
			s.points.Remove(batch, p)
		}
	case r.Time.After(p.Time):
		s.told[p] = nil
		s.points.Add(batch, p, r)
	default:
		s.told[p] = &r
	}
}

// sync yields what had to wait for the end of the first values.
func (s *subscription) sync(yield func(step) bool) {
	told, known := s.told, s.points.ByID()
	s.told = nil
	for _, name := range slices.Sorted(maps.Keys(known)) {
		p := known[name]
		r, exists := told[p]
		stage := func(batch *source.Batch) {
			switch {
			case !exists:
				s.points.Fail(batch, p, reading.Stale, errGone)
				s.points.Remove(batch, p)
			case r == nil:
			case s.points.Unchanged(p, r):
				s.points.Confirm(batch, p, *r)
			default:
				s.points.Add(batch, p, *r)
			}
		}
		if !yield(stage) {
			return
		}
	}
}
