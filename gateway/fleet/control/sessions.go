package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"sluice/gateway/fleet"
	"sluice/gateway/status"
	"sluice/internal/link"
)

const (
	maxReport = 256 << 10 // A bounded report fits, though JSON may take six bytes for a character.
	// reportWait is how long a link may last with no report before its site counts as not managed.
	reportWait = 15 * time.Second
)

// A session is one link of a site. Hub.mu guards its fields.
type session struct {
	conn  *link.Conn
	pace  *rate.Limiter
	since int64

	// inUse is false of a link that an edge has made only to try this hub.
	inUse  bool
	report *status.Report
	// offered and checked are the configs that the site has been told of, and so may read.
	offered, checked string
}

func (h *Hub) linked(c *link.Conn) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := h.admits(c); err != nil {
		return err
	}
	s := &session{conn: c, pace: rate.NewLimiter(5, 20), since: h.members[c.Site].Since}
	h.sessions[c.Site] = append(h.sessions[c.Site], s)
	silent := time.AfterFunc(reportWait, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if !s.inUse && !c.Visit && c.Err() == nil {
			s.inUse = true
			h.sight(s, true)
		}
	})
	context.AfterFunc(c.Context(), func() {
		silent.Stop()
		h.mu.Lock()
		defer h.mu.Unlock()
		h.sessions[c.Site] = slices.DeleteFunc(h.sessions[c.Site], func(other *session) bool { return other == s })
		if len(h.sessions[c.Site]) == 0 {
			delete(h.sessions, c.Site)
		}
		if s.inUse && h.inUse(c.Site) == nil {
			h.sight(s, false)
		}
	})
	return nil
}

func (h *Hub) sight(s *session, connected bool) {
	heard := time.Now().Add(-s.conn.Stats().Silence)
	h.put(h.next(keyOf(kindSighting, s.conn.Site, h.opts.Name), sighting{Connected: connected, At: heard, Report: s.report, Since: s.since}, 0))
}

// inUse returns the session by which a site is reached at this hub, or nil.
func (h *Hub) inUse(site string) *session {
	for _, s := range slices.Backward(h.sessions[site]) {
		if s.inUse && s.conn.Err() == nil {
			return s
		}
	}
	return nil
}

// dismiss ends the links of a site that its member record no longer admits.
func (h *Hub) dismiss(site string) {
	for _, s := range h.sessions[site] {
		if err := h.admits(s.conn); err != nil {
			s.conn.Close(err)
		}
	}
}

// sessionOf returns the session of a link that is still up, and so still admitted.
func (h *Hub) sessionOf(c *link.Conn) (*session, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	i := slices.IndexFunc(h.sessions[c.Site], func(s *session) bool { return s.conn == c })
	if i < 0 || c.Err() != nil {
		return nil, errors.New("the link has ended")
	}
	return h.sessions[c.Site][i], nil
}

// paced is sessionOf for a request that costs a write, of which a site gets a few a second.
func (h *Hub) paced(ctx context.Context, c *link.Conn) (*session, error) {
	s, err := h.sessionOf(c)
	if err != nil {
		return nil, err
	}
	return s, s.pace.Wait(ctx)
}

func (h *Hub) takeReport(ctx context.Context, c *link.Conn, body []byte) ([]byte, error) {
	s, err := h.paced(ctx, c)
	if err != nil {
		return nil, err
	}
	report := new(status.Report)
	if len(body) > maxReport || json.Unmarshal(body, report) != nil {
		return nil, fmt.Errorf("a report must be JSON of at most %d bytes", maxReport)
	}
	*report = report.Bounded()
	for i, f := range report.Findings {
		report.Findings[i].Advice = status.AtSite(f.Advice, c.Site)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if c.Err() != nil {
		return nil, c.Err()
	}
	var last status.Managed
	if seen, _ := h.latest(c.Site); seen.Report != nil {
		last = seen.Report.Managed
	}
	if report.Rollout != last.Rollout && report.Rollout != 0 {
		h.opts.Audit.Info("fleet config applied", "site", c.Site, "rollout", report.Number, "config", report.Config)
	}
	if n := len(report.Failures); n > 0 && !slices.Contains(last.Failures, report.Failures[n-1]) {
		h.opts.Audit.Info("fleet config failed", "site", c.Site, "rollout", report.Failures[n-1].Number, "cause", report.Failures[n-1].Cause)
	}
	s.inUse, s.report = true, report
	h.sight(s, true)
	return []byte("{}"), nil
}

// awaitTarget never answers with an earlier rollout than the site has, as a hub that is behind would.
func (h *Hub) awaitTarget(ctx context.Context, c *link.Conn, held fleet.Held) (target fleet.Target, err error) {
	s, err := h.sessionOf(c)
	if err != nil {
		return target, err
	}
	err = h.await(ctx, &h.retargeted, func() bool {
		r := h.assigned(c.Site, func(r *rollout) bool { return !slices.Contains(held.Failed, r.ID) })
		if r == nil || r.ID <= held.Rollout || c.Err() != nil {
			return false
		}
		target = r.target(c.Site)
		s.offered = target.Config
		return true
	})
	return target, err
}

func (h *Hub) sendChunk(ctx context.Context, c *link.Conn, body []byte) ([]byte, error) {
	s, err := h.sessionOf(c)
	if err != nil {
		return nil, err
	}
	var query fleet.ChunkQuery
	if err := json.Unmarshal(body, &query); err != nil {
		return nil, err
	}
	h.mu.Lock()
	told := query.Config == s.offered || query.Config == s.checked
	h.mu.Unlock()
	if !told {
		return nil, errors.New("that config is not for this site")
	}
	key := keyOf(kindChunk, query.Config, query.Index)
	r, found, err := h.stored(key)
	if err == nil && !found && h.opts.Buffer.Latest().Wait(ctx) == nil { // It may have just come from another hub.
		r, found, err = h.stored(key)
	}
	if err != nil {
		return nil, err
	}
	if !found {
		return nil, errors.New("this hub does not have that config")
	}
	var chunk []byte
	err = json.Unmarshal(r.Value, &chunk)
	return chunk, err
}
