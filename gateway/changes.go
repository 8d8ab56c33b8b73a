package gateway

import (
	"fmt"
	"slices"
	"strings"

	"sluice/internal/config"
	"sluice/routing"
)

// reloadable are the keys that a reload can change, with all that is under them.
var reloadable = []string{"ingress", "egress", "routes", "tenants", "log.level"}

// under reports whether a key is one of these, or inside one.
func under(key string, parents ...string) bool {
	return slices.ContainsFunc(parents, func(parent string) bool {
		return key == parent || strings.HasPrefix(key, parent+".") || strings.HasPrefix(key, parent+"[")
	})
}

// A plan is how one config differs from the wiring in force.
type plan struct {
	changes  []string        // in words
	kept     []*part         // these stay at work, though their users may change
	leaving  []*part         // removed, or to be replaced
	arriving []section       // added, or replacements
	rerouted map[string]bool // the egresses that a changed or removed route sent to
}

// plan compares a config with the one in force, and refuses one that needs a restart.
func (g *Gateway) plan(w *wiring, next *Config) (*plan, error) {
	var fixed, changed []string
	for _, key := range config.Diff(w.config, next) {
		switch {
		case key == "site" && next.Site == g.site: // it only spells out the default
		case !under(key, reloadable...):
			fixed = append(fixed, key)
		case under(key, "tenants", "log"):
			changed = append(changed, key+" changed")
		}
	}
	if len(fixed) > 0 {
		return nil, fmt.Errorf("%s cannot change while Sluice runs; restart it, or undo that to reload the rest", strings.Join(fixed, ", "))
	}
	pl := &plan{changes: changed, rerouted: map[string]bool{}}
	pl.compareSections(w, next)
	pl.compareRoutes(w.config.Routes, next.Routes)
	return pl, nil
}

func (pl *plan) say(format string, args ...any) {
	pl.changes = append(pl.changes, fmt.Sprintf(format, args...))
}

func (pl *plan) compareSections(w *wiring, next *Config) {
	before, after := w.config.sections(), next.sections()
	for _, s := range after {
		i := slices.IndexFunc(before, s.sameName)
		if i < 0 {
			pl.arriving = append(pl.arriving, s)
			pl.say("%s added", s.title())
			continue
		}
		p, keys := find(w.parts, s.side, s.name), []string{"type"}
		if s.typ == before[i].typ {
			keys = config.Diff(before[i].settings, s.settings)
		}
		bucket := func(c *Config) any { return c.Egress[c.OffloadBucket(s.name)].Settings }
		if p.loop != nil && len(config.Diff(bucket(w.config), bucket(next))) > 0 {
			keys = append(keys, "offload")
		}
		if slices.ContainsFunc(keys, func(key string) bool { return !guards(before[i], s, key) }) {
			pl.leaving, pl.arriving = append(pl.leaving, p), append(pl.arriving, s)
			pl.say("%s reopened: %s", s.title(), strings.Join(keys, ", "))
		} else if pl.kept = append(pl.kept, p); len(keys) > 0 {
			pl.say("%s changed: %s", s.title(), strings.Join(keys, ", "))
		}
	}
	for _, p := range w.parts {
		if !slices.ContainsFunc(after, p.sameName) {
			pl.leaving = append(pl.leaving, p)
			pl.say("%s removed", p.title())
		}
	}
}

// guards reports whether a new guard, which an input takes while it serves, is all that a
// change to this key needs. It is not if the adapter reads the key itself, as SNMP's does.
func guards(before, after section, key string) bool {
	was, is := before.endpoint(), after.endpoint()
	return was != nil && is != nil && (under(key, "auth") || key == "anonymous" && was.Anonymous != is.Anonymous)
}

func (pl *plan) compareRoutes(before, after []routing.Config) {
	added := map[string]routing.Config{}
	for _, r := range after {
		added[r.Name] = r
	}
	said := len(pl.changes)
	for _, r := range before {
		now, stays := added[r.Name]
		delete(added, r.Name)
		switch keys := config.Diff(r, now); {
		case !stays:
			pl.say("route %q removed", r.Name)
		case len(keys) > 0:
			pl.say("route %q changed: %s", r.Name, strings.Join(keys, ", "))
		default:
			continue
		}
		for _, to := range r.To {
			pl.rerouted[to.Egress] = true
		}
	}
	for _, r := range after {
		if _, ok := added[r.Name]; ok {
			pl.say("route %q added", r.Name)
		}
	}
	if len(pl.changes) == said && len(config.Diff(before, after)) > 0 {
		pl.say("routes reordered")
	}
}
