package conf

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

// Changes are how one config differs from another.
type Changes struct {
	Summary  []string  // in words
	Kept     []Section // these stay at work, though their users may change
	Leaving  []Section // of the last config: removed, or to be replaced
	Arriving []Section // added, or replacements
}

// Compare returns how next differs from the config of a running site, and refuses one that
// needs a restart.
func Compare(last, next *Config, site string) (*Changes, error) {
	var fixed, changed []string
	for _, key := range config.Diff(last, next) {
		switch {
		case key == "site" && next.Site == site: // it only spells out the default
		case !under(key, reloadable...):
			fixed = append(fixed, key)
		case under(key, "tenants", "log"):
			changed = append(changed, key+" changed")
		}
	}
	if len(fixed) > 0 {
		return nil, fmt.Errorf("%s cannot change while Sluice runs; restart it, or undo that to reload the rest", strings.Join(fixed, ", "))
	}
	ch := &Changes{Summary: changed}
	ch.compareSections(last, next)
	ch.compareRoutes(last.Routes, next.Routes)
	return ch, nil
}

func (ch *Changes) say(format string, args ...any) {
	ch.Summary = append(ch.Summary, fmt.Sprintf(format, args...))
}

func (ch *Changes) compareSections(last, next *Config) {
	before, after := last.Sections(), next.Sections()
	for _, s := range after {
		i := slices.IndexFunc(before, s.SameName)
		if i < 0 {
			ch.Arriving = append(ch.Arriving, s)
			ch.say("%v added", s)
			continue
		}
		was, keys := before[i], []string{"type"}
		if s.Type == was.Type {
			keys = config.Diff(was.Settings.Config(), s.Settings.Config())
		}
		if (s.Side == "egress" || s.Type.TwoWay) && len(config.Diff(last.bucketSettings(s.Name), next.bucketSettings(s.Name))) > 0 {
			keys = append(keys, "offload")
		}
		if s.Side == "egress" && s.Type.Name == anyLink.Name && last.Paired() != next.Paired() {
			keys = append(keys, "whether this site is a hub")
		}
		if slices.ContainsFunc(keys, func(key string) bool { return !changesWhileServing(was, s, key) }) {
			ch.Leaving, ch.Arriving = append(ch.Leaving, was), append(ch.Arriving, s)
			ch.say("%v reopened: %s", s, strings.Join(keys, ", "))
			continue
		}
		ch.Kept = append(ch.Kept, s)
		if len(keys) > 0 {
			ch.say("%v changed: %s", s, strings.Join(keys, ", "))
		}
	}
	for _, s := range before {
		if !slices.ContainsFunc(after, s.SameName) {
			ch.Leaving = append(ch.Leaving, s)
			ch.say("%v removed", s)
		}
	}
}

// bucketSettings returns those of the bucket that takes an egress's large payloads, or nil.
func (c *Config) bucketSettings(egress string) any {
	if bucket, found := c.OffloadBucket(egress); found {
		return bucket.Settings.Config()
	}
	return nil
}

// changesWhileServing reports whether a new guard, which an input takes while it serves, is all
// that a change to this key needs. It is not if the adapter reads the key itself, as SNMP's does.
func changesWhileServing(before, after Section, key string) bool {
	was, is := before.Settings.Network().Endpoint, after.Settings.Network().Endpoint
	return was != nil && is != nil && (under(key, "auth") || key == "anonymous" && was.Anonymous != is.Anonymous)
}

func (ch *Changes) compareRoutes(before, after []routing.Config) {
	added := map[string]routing.Config{}
	for _, r := range after {
		added[r.Name] = r
	}
	said := len(ch.Summary)
	for _, r := range before {
		now, stays := added[r.Name]
		delete(added, r.Name)
		keys := config.Diff(r, now)
		switch {
		case !stays:
			ch.say("route %q removed", r.Name)
		case len(keys) > 0:
			ch.say("route %q changed: %s", r.Name, strings.Join(keys, ", "))
		}
	}
	for _, r := range after {
		if _, ok := added[r.Name]; ok {
			ch.say("route %q added", r.Name)
		}
	}
	if len(ch.Summary) == said && len(config.Diff(before, after)) > 0 {
		ch.say("routes reordered")
	}
}
