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
	"sluice/internal/message"
	"sluice/routing"
)

// A hub that passes a site's messages on by a link calls them delivered when its own hub does, so
// every site of a chain keeps its copy until the last has delivered it. In a ring that wait would come
// back to the site. So a wait that lasts asks which sites lie beyond the link, and if the sender is
// among them, the link is flushed instead: see egress.Flush.

const (
	ringPatience = time.Second      // before a wait first looks for a ring
	ringInterval = 16 * time.Second // the most between two looks, and between two questions to a hub
	ringTimeout  = 10 * time.Second
	flushPause   = 50 * time.Millisecond // before each, which then covers more
)

// awaitOnward returns once a link egress has had what a receipt covers of a lane.
func (e *session) awaitOnward(ctx context.Context, latest buffer.Receipt, lane message.Lane, name string) error {
	for pause := ringPatience; ; {
		if _, inRing := e.rings.Load(name); inRing && shared.Sleep(ctx, flushPause) {
			return e.server.flush(ctx, latest, name, egress.Flush{Lane: lane, Passed: []string{e.conn.Site}})
		}
		loops := e.server.loops() // which a reload may have replaced
		onward := linkOf(loops, name)
		if onward != nil && onward.OnlyHub() == e.conn.Site {
			return nil // It sends none of that site's messages.
		}
		patient, cancel := context.WithTimeout(ctx, pause)
		err := e.server.buffer.Cleared(patient, latest, name)
		if err == nil && onward != nil {
			err = loops[name].AwaitSpilt(patient, lane)
		}
		cancel()
		switch {
		case !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil:
			return err
		case onward == nil:
		case slices.Contains(e.server.sitesBeyond(ctx, name, onward), e.conn.Site):
			e.rings.Store(name, nil)
		default:
			pause = min(2*pause, ringInterval)
		}
	}
}

// flush flushes a link egress, however many sessions and reloads that takes.
func (s *Server) flush(ctx context.Context, latest buffer.Receipt, name string, q egress.Flush) error {
	for {
		loop := s.loops()[name]
		if loop == nil || loop.Onward() == nil {
			return s.buffer.Cleared(ctx, latest, name)
		}
		if err := loop.Flush(ctx, latest, q); err == nil || !shared.Sleep(ctx, ringPatience) {
			return err
		}
	}
}

func (e *session) answerFlush(ctx context.Context, q egress.Flush) ([]byte, error) {
	aside, err := e.lanes[q.Lane].progress.flush(ctx, q)
	return aside.Append(nil), err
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
		if !routing.IsStage(name) && (loops[name] == nil || linkOf(loops, name) != nil) {
			names = append(names, name)
		}
	}
	return names
}

// followLoose makes the edge loose if this site is, since what this site's links let go of is then not sure.
func (e *session) followLoose(ctx context.Context) error {
	if e.loose.Load() {
		return nil
	}
	loose, err := egress.Loose(e.server.buffer)
	if err != nil || !loose {
		return err
	}
	_, err = link.Call[struct{}](ctx, e.conn, shared.RequestLoosen, struct{}{})
	e.loose.Store(err == nil)
	return err
}
