package hub

import (
	"context"
	"errors"
	"slices"
	"time"

	"sluice/buffer"
	"sluice/egress"
	shared "sluice/gateway/link"
	"sluice/internal/link"
)

// A hub that passes a site's messages on by a link calls them delivered when its own hub does, so
// every site of a chain keeps its copy until the last has delivered it. In a ring that wait could come
// back to the site. So a wait that lasts asks which sites lie beyond the link, and if the sender is
// among them, the next hub's disk is enough. The sender is then made loose first: see egress.Loosen.

const (
	ringPatience = time.Second      // before a wait first looks for a ring
	ringInterval = 16 * time.Second // the most between two looks, and between two questions to a hub
	ringTimeout  = 10 * time.Second
)

// awaitOnward returns once a link egress has had what a receipt covers.
func (e *session) awaitOnward(ctx context.Context, latest buffer.Receipt, name string) error {
	b := e.server.buffer
	for pause := ringPatience; ; {
		onward := linkOf(e.server.loops(), name) // which a reload may have replaced
		if onward != nil && onward.OnlyHub() == e.conn.Site {
			return nil // It sends none of that site's messages.
		}
		_, inRing := e.rings.Load(name)
		wait := b.Cleared
		if inRing {
			wait = b.Passed
		}
		patient, cancel := context.WithTimeout(ctx, pause)
		err := wait(patient, latest, name)
		cancel()
		switch {
		case !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil:
			return err
		case onward == nil || onward.OnlyHub() == e.conn.Site:
		case inRing:
			// The next hub may be waiting for room that only this edge can free. So
			// while it is full, this site's disk is enough, unless the edge's config insists.
			if !e.conn.Delivered && len(e.server.fullBeyond(ctx, onward)) > 0 {
				return nil
			}
		case slices.Contains(e.server.sitesBeyond(ctx, name, onward), e.conn.Site):
			if err := e.loosen(ctx); err != nil {
				return err
			}
			e.rings.Store(name, nil)
			pause = ringPatience
		default:
			pause = min(2*pause, ringInterval)
		}
	}
}

// linkOf returns a link egress by its name, or nil.
func linkOf(loops map[string]*egress.Loop, name string) egress.Onward {
	if loop := loops[name]; loop != nil {
		return loop.Onward()
	}
	return nil
}

// onwardOf returns those of the consumers that are link egresses, or that may have been before they were removed.
func onwardOf(loops map[string]*egress.Loop, consumers []string) (names []string) {
	for _, name := range consumers {
		if !isStage(name) && (loops[name] == nil || linkOf(loops, name) != nil) {
			names = append(names, name)
		}
	}
	return names
}

// loosen returns once the edge is loose.
func (e *session) loosen(ctx context.Context) error {
	if e.loose.Load() {
		return nil
	}
	_, err := link.Call[struct{}](ctx, e.conn, shared.RequestLoosen, struct{}{})
	if err == nil {
		e.loose.Store(true)
	}
	return err
}

// followLoose makes the edge loose if this site is, since what this site's links let go of is then not sure.
func (e *session) followLoose(ctx context.Context) error {
	loose, err := e.mustBeLoose()
	if err != nil || !loose {
		return err
	}
	return e.loosen(ctx)
}

// mustBeLoose reports whether the edge has been made loose, or this site is.
func (e *session) mustBeLoose() (bool, error) {
	if e.loose.Load() {
		return true, nil
	}
	return egress.Loose(e.server.buffer)
}

// A survey is the sites beyond one link egress. Whoever holds turn owns the rest.
type survey struct {
	turn    chan struct{}
	sites   []string
	taken   time.Time
	goodFor time.Duration
}

// sitesBeyond shares one question among all the sessions, and asks more rarely while the answer stays the same.
func (s *Server) sitesBeyond(ctx context.Context, name string, onward egress.Onward) []string {
	known, _ := s.surveys.LoadOrStore(name, &survey{turn: make(chan struct{}, 1)})
	last := known.(*survey)
	select {
	case last.turn <- struct{}{}:
		defer func() { <-last.turn }()
	case <-ctx.Done():
		return nil
	}
	if time.Since(last.taken) < last.goodFor {
		return last.sites
	}
	ctx, cancel := context.WithTimeout(ctx, ringTimeout)
	defer cancel()
	sites := onward.Beyond(ctx, egress.Search{Passed: []string{s.input.Site()}})
	if !slices.Equal(sites, last.sites) {
		last.goodFor = 0
	}
	last.sites, last.taken, last.goodFor = sites, time.Now(), min(max(2*last.goodFor, ringPatience), ringInterval)
	return sites
}

// fullBeyond names the sites beyond a link egress, up to the first that has room.
func (s *Server) fullBeyond(ctx context.Context, onward egress.Onward) []string {
	ctx, cancel := context.WithTimeout(ctx, ringTimeout)
	defer cancel()
	return onward.Beyond(ctx, egress.Search{Passed: []string{s.input.Site()}, Full: true})
}

func (e *session) answerBeyond(ctx context.Context, q egress.Search) ([]string, error) {
	lanes := e.server.buffer.Stats().Lanes
	if q.Full && !slices.ContainsFunc(lanes[:], func(lane buffer.LaneStats) bool { return lane.Full }) {
		return nil, nil
	}
	sites := []string{e.server.input.Site()}
	q.Passed = append(q.Passed, sites[0])
	for _, loop := range e.server.loops() {
		if onward := loop.Onward(); onward != nil {
			sites = shared.Union(sites, onward.Beyond(ctx, q))
		}
	}
	slices.Sort(sites)
	return sites, nil
}
