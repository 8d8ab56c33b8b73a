package control

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"sluice/gateway/fleet"
	"sluice/gateway/status"
)

// A rollout never changes. Its progress says which of its waves have been let go.
type rollout struct {
	ID     int64                 `json:"id"`
	Number int                   `json:"number"`
	Time   time.Time             `json:"time"`
	By     string                `json:"by"`
	What   string                `json:"what"`
	Config string                `json:"config,omitempty"`
	Chosen string                `json:"chosen"`
	Soak   time.Duration         `json:"soak"`
	Waves  int                   `json:"waves"`
	Sites  map[string]assignment `json:"sites"`
}

type assignment struct {
	Config    string            `json:"c,omitempty"` // if it is not the rollout's
	Variables map[string]string `json:"v,omitempty"`
	Wave      int               `json:"w,omitempty"`
	Offline   bool              `json:"o,omitempty"` // at the start, so no wave waits for it to return
}

func (r *rollout) target(site string) fleet.Target {
	a := r.Sites[site]
	return fleet.Target{Rollout: r.ID, Number: r.Number, Config: cmp.Or(a.Config, r.Config), Variables: a.Variables, Soak: r.Soak, By: r.By}
}

func (r *rollout) failureIn(report *status.Report) *status.Failure {
	if report == nil {
		return nil
	}
	if i := slices.IndexFunc(report.Failures, func(f status.Failure) bool { return f.Rollout == r.ID }); i >= 0 {
		return &report.Failures[i]
	}
	return nil
}

// A progress with no record is that of the first wave.
type progress struct {
	Wave  int    `json:"wave"` // the last that has been let go, from 0; past the last when all is done
	Cause string `json:"cause,omitempty"`
	// Kept are the sites that had a rollout when it stopped. No other is given it.
	Kept map[string]bool `json:"kept,omitempty"`
}

// stopVersion puts a stop above every wave, in case another hub has gone on meanwhile.
const stopVersion = 1 << 30

func (h *Hub) setProgress(r *rollout, p progress) {
	written := h.next(keyOf(kindProgress, r.ID), p, 0)
	written.Version = int64(p.Wave)
	if p.Cause != "" {
		written.Version = stopVersion
	}
	h.put(written)
}

func (h *Hub) underWay(r *rollout) bool {
	p := h.progress[r.ID]
	return p.Cause == "" && p.Wave < r.Waves
}

// assigned returns the latest rollout that has reached a site, of those that count, or nil.
func (h *Hub) assigned(site string, counts func(*rollout) bool) *rollout {
	for _, r := range slices.Backward(h.rollouts) {
		a, chosen := r.Sites[site]
		p := h.progress[r.ID]
		if chosen && r.ID >= h.members[site].Since && (p.Kept[site] || p.Cause == "" && a.Wave <= p.Wave) && counts(r) {
			return r
		}
	}
	return nil
}

// nextRolloutID is the clock in milliseconds, but above every ID that a hub or a site has.
func (h *Hub) nextRolloutID() int64 {
	now := time.Now()
	id, absurd := now.UnixMilli(), now.AddDate(100, 0, 0).UnixMilli()
	if n := len(h.rollouts); n > 0 {
		id = max(id, h.rollouts[n-1].ID+1)
	}
	for _, m := range h.members {
		id = max(id, m.Since)
	}
	for _, byHub := range h.sightings {
		for _, s := range byHub {
			if s.Report != nil && s.Report.Rollout < absurd {
				id = max(id, s.Report.Rollout+1)
			}
		}
	}
	return id
}

// A standing is where one site is in a rollout.
type standing int

const (
	waiting standing = iota
	trying
	running
	failed
	offline
	vanished // it went offline in its trial
	replaced
)

func (h *Hub) standingOf(r *rollout, site string) standing {
	seen, online := h.latest(site)
	m, listed := h.members[site]
	report := seen.Report
	switch {
	case report == nil:
		return offline
	case report.Rollout == r.ID:
		return running
	case r.failureIn(report) != nil:
		return failed
	case report.Rollout > r.ID || r.ID < m.Since:
		return replaced
	case report.Trial != nil && report.Trial.Rollout == r.ID && online:
		return trying
	case report.Trial != nil && report.Trial.Rollout == r.ID && (!listed || m.Key != ""):
		return vanished
	case online:
		return waiting
	}
	return offline
}

// returnWait is how long a wave waits for a site that has gone offline, as when it changes hub.
const returnWait = time.Minute

type absence struct {
	rollout int64
	site    string
}

// absences are when this hub first missed each site. They are by its own steady clock.
type absences map[absence]time.Time

func (all absences) lasted(a absence, limit time.Duration) bool {
	if all[a].IsZero() {
		all[a] = time.Now()
	}
	return time.Since(all[a]) > limit
}

// drive ends each wave whose sites have all decided, and reports whether a rollout is under way.
func (h *Hub) drive(absent absences) (busy bool) {
	for _, r := range h.rollouts {
		if !h.underWay(r) {
			continue
		}
		busy = true
		if !h.inTouch() { // It would take the sites of other hubs for offline.
			continue
		}
		wave := h.progress[r.ID].Wave
		over, causes := h.judge(r, wave, absent)
		switch {
		case !over:
		case len(causes) > 1:
			h.stop(r, fmt.Sprintf("%s; and %d more failed", slices.Min(causes), len(causes)-1))
		case len(causes) == 1:
			h.stop(r, causes[0])
		default:
			h.setProgress(r, progress{Wave: wave + 1})
		}
	}
	if !busy {
		clear(absent)
	}
	return busy
}

func (h *Hub) judge(r *rollout, wave int, absent absences) (over bool, causes []string) {
	over = true
	for site, a := range r.Sites {
		if a.Wave > wave {
			continue
		}
		seen, _ := h.latest(site)
		key := absence{r.ID, site}
		switch h.standingOf(r, site) {
		case waiting, trying:
			over = false
			delete(absent, key)
		case failed:
			causes = append(causes, fmt.Sprintf("site %s: %s", site, r.failureIn(seen.Report).Cause))
		case vanished:
			if absent.lasted(key, min(seen.Report.Trial.Limit, fleet.MaxPatience)+returnWait) {
				causes = append(causes, fmt.Sprintf("site %s went offline under the new config, and has not come back", site))
			} else {
				over = false
			}
		case offline:
			if !a.Offline && !absent.lasted(key, returnWait) {
				over = false
			}
		case running, replaced:
		}
	}
	return over, causes
}

func (h *Hub) stop(r *rollout, cause string) {
	p := progress{Wave: h.progress[r.ID].Wave, Cause: cause, Kept: map[string]bool{}}
	for site := range r.Sites {
		if at := h.standingOf(r, site); at == running || at == trying {
			p.Kept[site] = true
		}
	}
	h.setProgress(r, p)
	h.opts.Audit.Info("fleet rollout stopped", "rollout", r.Number, "wave", p.Wave+1, "cause", cause)
	h.opts.Log.Warn("a rollout has stopped", "rollout", r.Number, "wave", p.Wave+1, "cause", cause)
}

// begin starts a rollout, and stops those under way that have any of its sites.
func (h *Hub) begin(r *rollout) {
	r.ID, r.Time, r.Number = h.nextRolloutID(), time.Now(), 1
	for _, other := range h.rollouts {
		r.Number = max(r.Number, other.Number+1)
	}
	for _, other := range h.rollouts {
		if h.underWay(other) && other.hasAny(slices.Collect(maps.Keys(r.Sites))) {
			h.stop(other, fmt.Sprintf("rollout %d has taken its place", r.Number))
		}
	}
	h.put(h.next(keyOf(kindRollout, r.ID), r, 0))
	h.opts.Audit.Info("fleet rollout", "rollout", r.Number, "what", r.What, "config", fleet.Short(r.Config),
		"sites", slices.Sorted(maps.Keys(r.Sites)), "by", r.By)
}

func (r *rollout) hasAny(sites []string) bool {
	return slices.ContainsFunc(sites, func(site string) bool {
		_, has := r.Sites[site]
		return has
	})
}

func (h *Hub) summarize(r *rollout) status.Rollout {
	p := h.progress[r.ID]
	s := status.Rollout{
		ID: r.ID, Number: r.Number, Time: r.Time, By: r.By, What: r.What, Config: fleet.Short(r.Config), Chosen: r.Chosen,
		State: status.RolloutDone, Cause: p.Cause, Wave: min(p.Wave+1, r.Waves), Waves: r.Waves,
	}
	if p.Cause != "" {
		s.State = status.RolloutStopped
	} else if h.underWay(r) {
		s.State = status.RolloutRunning
	}
	counts := [...]*int{
		waiting: &s.Waiting, trying: &s.Trying, running: &s.Running, failed: &s.Failed, offline: &s.Offline, vanished: &s.Offline, replaced: &s.Replaced,
	}
	for site := range r.Sites {
		*counts[h.standingOf(r, site)]++
	}
	return s
}

// History returns the latest rollouts, oldest first. With an ID, it returns that one alone.
func (h *Hub) History(id int64, most int) []status.Rollout {
	h.mu.Lock()
	defer h.mu.Unlock()
	all := []status.Rollout{}
	for _, r := range slices.Backward(h.rollouts) {
		if (id == 0 || r.ID == id) && len(all) < most {
			all = append(all, h.summarize(r))
		}
	}
	slices.Reverse(all)
	return all
}
