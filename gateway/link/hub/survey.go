package hub

import (
	"context"
	"slices"
	"time"

	"sluice/buffer"
	"sluice/egress"
	shared "sluice/gateway/link"
	"sluice/internal/message"
)

// A lastSurvey is the sites beyond one link egress. Whoever holds turn owns the rest.
type lastSurvey struct {
	turn    chan struct{}
	sites   []string
	taken   time.Time
	goodFor time.Duration
}

// sitesBeyond shares one question among all the sessions, and asks more rarely while the answer stays the same.
func (s *Server) sitesBeyond(ctx context.Context, name string, onward egress.Onward) []string {
	known, _ := s.surveys.LoadOrStore(name, &lastSurvey{turn: make(chan struct{}, 1)})
	last := known.(*lastSurvey)
	select {
	case last.turn <- struct{}{}:
		defer func() { <-last.turn }()
	case <-ctx.Done():
		return nil
	}
	if time.Since(last.taken) < last.goodFor {
		return last.sites
	}
	sites := s.survey(ctx, onward, false).Sites
	if !slices.Equal(sites, last.sites) {
		last.goodFor = 0
	}
	last.sites, last.taken, last.goodFor = sites, time.Now(), min(max(2*last.goodFor, ringPatience), ringInterval)
	return sites
}

// survey asks about the sites beyond a link egress. With full, it ends at the first that has room.
func (s *Server) survey(ctx context.Context, onward egress.Onward, full bool) egress.Survey {
	ctx, cancel := context.WithTimeout(ctx, ringTimeout)
	defer cancel()
	return onward.Beyond(ctx, egress.Search{Passed: []string{s.input.Site()}, Full: full})
}

func (e *session) answerBeyond(ctx context.Context, q egress.Search) (egress.Survey, error) {
	lanes := e.server.buffer.Stats().Lanes
	full := slices.ContainsFunc(lanes[:], func(lane buffer.LaneStats) bool { return lane.Full })
	if q.Full && !full {
		return egress.Survey{}, nil
	}
	all := egress.Survey{Sites: []string{e.server.input.Site()}, Stalled: e.stalled()}
	q.Passed = append(q.Passed, all.Sites[0])
	for _, loop := range e.server.loops() {
		if onward := loop.Onward(); onward != nil {
			found := onward.Beyond(ctx, q)
			all.Sites, all.Stalled = shared.Union(all.Sites, found.Sites), all.Stalled || found.Stalled
			all.Ring, all.Full = all.Ring || found.Ring, all.Full || found.Ring && (full || found.Full)
		}
	}
	slices.Sort(all.Sites)
	return all, nil
}

// stalled reports whether messages wait for an egress that the edge uses, and that is failing or paused.
// A link that is up is not failing, though its last failure stands for as long as its hub has no room.
func (e *session) stalled() bool {
	h, loops := e.health(), e.server.loops()
	for _, name := range h.Used {
		onward := linkOf(loops, name)
		failing := slices.Contains(h.Stalled, name) && (onward == nil || !onward.Up())
		if !failing && !slices.Contains(h.Paused, name) {
			continue
		}
		for lane := range message.Lanes {
			if e.server.buffer.Cursor(name, lane).Backlog() > 0 {
				return true
			}
		}
	}
	return false
}
