package hub

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"sluice/egress"
	shared "sluice/gateway/link"
	"sluice/internal/link"
	"sluice/internal/message"
)

// An edge changes hub when its hub stops, dies or cannot reach the core, and when one that it
// prefers is back. Unless the hub is dead, the edge first has it finish: the hub takes no more
// from that edge, passes on what it can in a few seconds, and hands back the rest (handback.go).
// The next hub then gets only what is left, so even a core that keeps no cursor sees nothing twice.

const (
	finishGrace = 4 * time.Second // for the egresses to take what the hub has of a site
	leaveGrace  = 2 * time.Second // for the edge to hear of it
	stalledFor  = 2 * time.Second // an egress that has failed for less may be just reconnecting
	behindBy    = 3 * time.Second
	watchEvery  = time.Second
	asidePage   = 1024
)

// handlers returns the hub's answers, together with those of its Options.
func (s *Server) handlers(others link.Handlers) link.Handlers {
	all := link.Handlers{
		shared.RequestAside:     answer(s, (*session).answerAside),
		shared.RequestHealth:    answer(s, (*session).answerHealth),
		shared.RequestFinish:    answer(s, (*session).answerFinish),
		shared.RequestElsewhere: answer(s, (*session).answerElsewhere),
		shared.RequestBeyond:    answer(s, (*session).answerBeyond),
		shared.RequestFlush:     answer(s, (*session).answerFlush),
		shared.RequestTaken:     answer(s, (*session).answerTaken),
	}
	for name, handler := range others {
		all[name] = handler
	}
	return all
}

func answer[Request, Reply any](s *Server, f func(*session, context.Context, Request) (Reply, error)) link.Handler {
	return link.Answer(func(ctx context.Context, c *link.Conn, request Request) (none Reply, err error) {
		e := s.sessionOf(c)
		if e == nil {
			return none, errors.New("the hub has not admitted this link")
		}
		return f(e, ctx, request)
	})
}

func (e *session) answerAside(_ context.Context, s shared.Stretch) (shared.Aside, error) {
	aside, err := e.lanes[s.Lane].progress.listAside(s, asidePage)
	aside.Places = tagged(e.server.egressNames(), aside.Places)
	return aside, err
}

func (e *session) answerElsewhere(_ context.Context, hub string) (struct{}, error) {
	if err := link.CheckSite(hub); err != nil {
		return struct{}{}, err
	}
	s := e.server
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sites[e.conn.Site].past.Elsewhere = hub
	return struct{}{}, nil
}

func (e *session) answerHealth(ctx context.Context, query shared.HealthQuery) (shared.Health, error) {
	for query.UntilStalled {
		e.server.mu.Lock()
		stalled := e.server.stalled
		e.server.mu.Unlock()
		select {
		case <-stalled:
		case <-ctx.Done():
			return shared.Health{}, ctx.Err()
		}
		if h := e.health(); shared.Overlap(h.Used, h.Stalled) > 0 {
			return h, nil
		}
	}
	return e.health(), nil
}

func (e *session) health() shared.Health {
	h := healthOf(e.server.loops())
	for id := range e.lanes {
		p := &e.lanes[id].progress
		h.Used, h.Behind = shared.Union(h.Used, p.egresses()), h.Behind || p.lag() > behindBy
	}
	return h
}

func healthOf(loops map[string]*egress.Loop) (h shared.Health) {
	for name, loop := range loops {
		each := loop.Health()
		switch {
		case each.Paused:
			h.Paused = append(h.Paused, name)
		case each.Failing >= stalledFor:
			h.Stalled, h.Unready = append(h.Stalled, name), append(h.Unready, name)
		case !each.Ready:
			h.Unready = append(h.Unready, name)
		}
	}
	return h
}

// watch wakes the edges that wait to hear of a stalled egress, or of messages no longer set aside.
func (s *Server) watch(ctx context.Context) {
	var sessions []*session
	for shared.Sleep(ctx, watchEvery) {
		stalled := len(healthOf(s.loops()).Stalled) > 0
		s.mu.Lock()
		if stalled {
			close(s.stalled)
			s.stalled = make(chan struct{})
		}
		for _, st := range s.sites {
			if st.present != nil {
				sessions = append(sessions, st.present)
			}
		}
		s.mu.Unlock()
		for _, e := range sessions {
			for id := range e.lanes {
				e.lanes[id].progress.watchAside()
			}
		}
		clear(sessions)
		sessions = sessions[:0]
	}
}

// answerFinish finishes once, whether the edge asks first or the hub stops.
func (e *session) answerFinish(ctx context.Context, _ struct{}) (shared.Finished, error) {
	select {
	case e.finishing <- struct{}{}:
		defer func() { <-e.finishing }()
	case <-ctx.Done():
		return shared.Finished{}, ctx.Err()
	}
	if e.finished == nil {
		f, err := e.finish(ctx)
		if err != nil {
			return f, err
		}
		e.finished = &f
	}
	return *e.finished, nil
}

// finish takes no more batches, gives the egresses that work some time, and hands back the rest.
func (e *session) finish(ctx context.Context) (f shared.Finished, err error) {
	e.stopTaking()
	for id := range message.Lanes {
		l := &e.lanes[id]
		l.receiving.Lock()
		f.Stored[id] = withGaps(l.submitted, nil)
		l.receiving.Unlock()
	}
	if err := e.server.buffer.Latest().Wait(ctx); err != nil {
		return f, err
	}
	if h := e.health(); shared.Overlap(h.Used, slices.Concat(h.Stalled, h.Paused)) == 0 {
		grace, cancel := context.WithTimeout(ctx, finishGrace)
		defer cancel()
		for id := range message.Lanes {
			e.lanes[id].progress.awaitTold(grace, f.Stored[id])
		}
	}
	if !e.conn.Keeps || !e.conn.Roams {
		return f, nil
	}
	ctx, cancel := context.WithTimeout(ctx, handBackTime)
	defer cancel()
	var lanes sync.WaitGroup
	for id := range message.Lanes {
		lanes.Go(func() {
			back, err := e.handBack(ctx, id)
			if err != nil {
				e.server.input.Log.Warn("cannot hand a site's backlog back, so a receiver that keeps no cursor may get some of it twice",
					"site", e.conn.Site, "lane", id, "cause", err)
			}
			f.Back[id] = back
		})
	}
	lanes.Wait()
	return f, nil
}

// handOver is called for each link when the hub stops, and the link is closed when it returns.
func (s *Server) handOver(c *link.Conn) {
	e := s.sessionOf(c)
	if e == nil || c.Visit {
		return
	}
	ctx, cancel := context.WithTimeout(c.Context(), finishGrace+handBackTime)
	defer cancel()
	// After any failure the edge sends again what it has not heard of, as after a crash.
	_, _ = e.answerFinish(ctx, struct{}{})
	ctx, cancel = context.WithTimeout(c.Context(), leaveGrace)
	defer cancel()
	_, _ = link.Call[struct{}](ctx, c, shared.RequestLeave, struct{}{})
}
