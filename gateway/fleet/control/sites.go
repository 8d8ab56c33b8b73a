package control

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"sluice/gateway/status"
	"sluice/internal/config"
)

// latest returns the sighting that tells most of a site, and whether the site is online by it.
func (h *Hub) latest(site string) (best sighting, online bool) {
	m, listed := h.members[site]
	for _, s := range h.sightings[site] {
		live := s.Connected && h.running(s.hub, s.run) && (!listed || m.Key != "")
		if s.Since == m.Since && (live && !online || live == online && s.At.After(best.At)) {
			best, online = s, live
		}
	}
	return best, online
}

// states returns the state of every site, by name.
func (h *Hub) states() map[string]string {
	all := map[string]string{}
	note := func(site string) {
		m, listed := h.members[site]
		switch _, online := h.latest(site); {
		case m.Retired:
		case listed && m.Key == "":
			all[site] = status.SiteRevoked
		case online:
			all[site] = status.SiteOnline
		default:
			all[site] = status.SiteOffline
		}
	}
	for site := range h.members {
		note(site)
	}
	for site := range h.sightings {
		if all[site] == "" {
			note(site)
		}
	}
	for _, i := range h.invites {
		if (all[i.Site] == "" || all[i.Site] == status.SiteRevoked) && h.open(i) {
			all[i.Site] = status.SiteInvited
		}
	}
	return all
}

// find refuses a name that no site has.
func (h *Hub) find(site string) error {
	all := h.states()
	if all[site] != "" {
		return nil
	}
	return fmt.Errorf("%w is named %.80q%s", ErrNoSite, site, config.Suggest(site, slices.Sorted(maps.Keys(all))))
}

// choose returns the sites that can take a config and that a selector matches, in order. A selector
// is terms with commas between: a site must match any of those that are names, and every LABEL=VALUE.
// A star stands for any text. A term that matches nothing is taken for a slip.
func (h *Hub) choose(selector string) ([]string, error) {
	var names, labels []string
	states := h.states()
	all := slices.Sorted(maps.Keys(states))
	for _, term := range strings.FieldsFunc(selector, func(r rune) bool { return r == ',' || r == ' ' }) {
		if _, err := path.Match(term, ""); err != nil {
			return nil, fmt.Errorf(`%.80q is not a pattern; write a name, one with a star such as "plant-*", or LABEL=VALUE`, term)
		}
		if err := h.configurable(term, states[term]); err != nil {
			return nil, err
		}
		matching := slices.DeleteFunc(slices.Clone(all), func(site string) bool { return !h.matches(site, term) })
		if len(matching) == 0 {
			return nil, fmt.Errorf("%w matches %.80q%s", ErrNoSite, term, config.Suggest(term, all))
		}
		if strings.Contains(term, "=") {
			labels = append(labels, term)
		} else {
			names = append(names, term)
		}
	}
	if len(names)+len(labels) == 0 {
		return nil, errors.New(`say which sites, such as --sites "plant-*", --sites region=west or --sites "*"`)
	}
	chosen := slices.DeleteFunc(all, func(site string) bool {
		named := len(names) == 0 || slices.ContainsFunc(names, func(term string) bool { return h.matches(site, term) })
		return !named || slices.ContainsFunc(labels, func(term string) bool { return !h.matches(site, term) }) || h.configurable(site, states[site]) != nil
	})
	if len(chosen) == 0 {
		return nil, fmt.Errorf("%w that is managed matches all of %.200q", ErrNoSite, selector)
	}
	return chosen, nil
}

func (h *Hub) matches(site, term string) bool {
	text := site
	if label, pattern, isLabel := strings.Cut(term, "="); isLabel {
		text, term = h.traits[site].Labels[label], pattern
	}
	matches, _ := path.Match(strings.ReplaceAll(term, "/", " "), strings.ReplaceAll(text, "/", " ")) // so that a star spans a slash
	return matches && text != ""
}

func (h *Hub) configurable(site, state string) error {
	if state == status.SiteRevoked {
		return fmt.Errorf("site %s is revoked; invite it again first", site)
	}
	seen, _ := h.latest(site)
	if seen.hub != "" && seen.Report == nil && state != status.SiteInvited || state == "" && len(h.sessions[site]) > 0 {
		return fmt.Errorf("site %s is not managed; only its own file can allow that, with fleet: {managed: true}", site)
	}
	return nil
}

// Status returns what the hub knows of every site but those that only its links tell of.
func (h *Hub) Status() *status.Fleet {
	h.mu.Lock()
	defer h.mu.Unlock()
	f := &status.Fleet{Sites: map[string]status.FleetSite{}, Forged: h.share.forged}
	if h.share.cause != nil {
		f.Unshared = h.share.cause.Error()
	}
	for _, hub := range slices.Sorted(maps.Keys(h.share.beats)) {
		if h.running(hub, h.share.beats[hub].run) {
			f.Hubs = append(f.Hubs, hub)
		}
	}
	for name, state := range h.states() {
		if state == status.SiteOffline && h.tooSoonToTell(name) {
			state = status.SiteUnknown
		}
		f.Sites[name] = h.describe(name, state)
	}
	if n := len(h.rollouts); n > 0 {
		f.Rollout = new(h.summarize(h.rollouts[n-1]))
	}
	return f
}

// tooSoonToTell reports whether another hub may have a site, and this one has not run long enough to hear of it.
func (h *Hub) tooSoonToTell(site string) bool {
	if h.share.caughtUp.IsZero() {
		return h.opts.Connect != nil && h.share.cause == nil
	}
	seen, _ := h.latest(site)
	_, heard := h.share.beats[seen.hub]
	return seen.Connected && seen.hub != h.opts.Name && !heard && time.Since(h.share.caughtUp) < 2*beatEvery
}

func (h *Hub) describe(name, state string) status.FleetSite {
	seen, online := h.latest(name)
	site := status.FleetSite{
		State: state, Hub: seen.hub, IsManaged: seen.Report != nil || seen.hub == "" && state != status.SiteRevoked,
		Labels: h.traits[name].Labels, Variables: slices.Sorted(maps.Keys(h.traits[name].Variables)),
	}
	if seen.Report != nil {
		site.Report = *seen.Report
	}
	if site.Findings == nil || state == status.SiteRevoked {
		site.Findings = []status.Finding{}
	}
	if !online {
		site.AsOf = seen.At
	}
	if last := h.share.beats[seen.hub]; !online && seen.Connected && last.run == seen.run && state == status.SiteOffline {
		site.AsOf = slices.MaxFunc([]time.Time{seen.At, last.heard}, time.Time.Compare) // Its hub would have told of a change until then.
	}
	r := h.assigned(name, func(r *rollout) bool { return r.failureIn(&site.Report) == nil })
	if r != nil && r.ID > site.Rollout {
		site.Pending = r.Number
	}
	return site
}
