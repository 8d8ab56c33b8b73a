package access

import (
	"slices"
	"strings"

	"sluice/internal/message"
)

// Names are what a pattern's placeholders stand for.
type Names struct{ User, Client, Tenant string }

// Rights are one client's permissions. They never change, and are safe for concurrent use.
type Rights struct {
	names Names
	// As in Mosquitto, the user's own rules decide before the patterns, and within
	// each a denial wins. Both are nil without an ACL.
	tiers [2]*rules
	// An outsider is in no tenant at a site that has some. Only a rule that spells
	// out their place lets it at their topics.
	outsider bool
	barred   bool // a denial cannot be written with its names, so nothing is allowed
}

// Rights returns what a client may do, by the ACL as it is now.
func (r *Realm) Rights(names Names, outsider bool) Rights {
	rights := Rights{names: names, outsider: outsider}
	if a := r.acl.Load(); a != nil {
		rights.tiers = [2]*rules{a.rulesOf(names.User), &a.patterns}
		for _, rule := range a.patterns.all {
			for _, letter := range []byte("uc") {
				if rule.allows == 0 && strings.ContainsAny(names.of(letter), "/+#") && strings.Contains(rule.filter, "%"+string(letter)) {
					rights.barred = true
				}
			}
		}
	}
	return rights
}

func (r *Rights) same(other *Rights) bool {
	return r.outsider == other.outsider && slices.EqualFunc(r.tiers[:], other.tiers[:], func(x, y *rules) bool {
		return x == y || x != nil && y != nil && x.text == y.text
	})
}

// May reports whether the client may read or write a topic.
func (r *Rights) May(action Action, topic string) bool {
	foreign := r.outsider && message.Tenant(topic) != ""
	if r.tiers[0] == nil || r.barred {
		return !foreign && !r.barred
	}
	var room [16]*rule
	for _, tier := range r.tiers {
		allowed := false
		for _, rule := range tier.index.Match(topic, room[:0]) {
			if rule.placeholder && !r.names.fit(rule.filter, topic) {
				continue
			}
			if rule.allows == 0 {
				return false
			}
			allowed = allowed || rule.allows&action != 0 && (rule.mounted || !foreign)
		}
		if allowed {
			return true
		}
	}
	return false
}

// MaySubscribe reports whether the client may read some of what a filter matches,
// or with whole, all of it.
func (r *Rights) MaySubscribe(filter string, whole bool) bool {
	foreign := r.outsider && message.Tenant(filter) != ""
	if r.tiers[0] == nil || r.barred {
		return !foreign && !r.barred
	}
	for _, tier := range r.tiers {
		allowed := false
		for _, rule := range tier.all {
			ruled, ok := r.names.fill(rule)
			if !ok {
				continue
			}
			some, all := compare(ruled, filter)
			if rule.allows == 0 && (all || whole && some) {
				return false
			}
			allowed = allowed || rule.allows&Read != 0 && (all || !whole && some) && (rule.mounted || !foreign)
		}
		if allowed {
			return true
		}
	}
	return false
}

// compare reports whether rule matches some, and all, of the topics that filter does.
func compare(rule, filter string) (some, all bool) {
	if strings.HasPrefix(rule, "$") != strings.HasPrefix(filter, "$") {
		return false, false
	}
	for all = true; ; {
		r, ruleRest, ruleMore := strings.Cut(rule, "/")
		f, filterRest, filterMore := strings.Cut(filter, "/")
		switch {
		case r == "#":
			return true, all
		case f == "#":
			return true, false
		case r != "+" && f != "+" && r != f:
			return false, false
		}
		all = all && (r == "+" || f != "+")
		switch {
		case !filterMore:
			some = !ruleMore || ruleRest == "#"
			return some, some && all
		case !ruleMore:
			return filterRest == "#", false
		}
		rule, filter = ruleRest, filterRest
	}
}

func (n *Names) of(letter byte) string {
	switch letter {
	case 'u':
		return n.User
	case 'c':
		return n.Client
	}
	return n.Tenant
}

// fill returns a rule's filter for these names. A name that is missing, or that
// would add a level or a wildcard, makes the rule apply to nothing.
func (n *Names) fill(r *rule) (filter string, ok bool) {
	if !r.placeholder {
		return r.filter, true
	}
	ok = true
	filter = placeholder.ReplaceAllStringFunc(r.filter, func(mark string) string {
		name := n.of(mark[1])
		ok = ok && name != "" && !strings.ContainsAny(name, "/+#")
		return name
	})
	return filter, ok && (filter[0] != '$' || r.filter[0] == '$')
}

// fit reports whether a topic that the index has matched has these names where the
// pattern has placeholders. Levels are compared one by one, so no name spans two.
func (n *Names) fit(pattern, topic string) bool {
	for more := true; more; {
		var want, level string
		want, pattern, more = strings.Cut(pattern, "/")
		level, topic, _ = strings.Cut(topic, "/")
		if want != "+" && want != "#" && !n.spell(want, level) {
			return false
		}
	}
	return true
}

func (n *Names) spell(want, level string) bool {
	for want != "" {
		part, size := want[:1], 1
		if want[0] == '%' && len(want) > 1 && strings.IndexByte("uct", want[1]) >= 0 {
			part, size = n.of(want[1]), 2
		}
		if part == "" || !strings.HasPrefix(level, part) {
			return false
		}
		want, level = want[size:], level[len(part):]
	}
	return level == ""
}
