package routing

import (
	"slices"
	"strings"
)

// An outlet is where a version's messages can come out in the order in which they came in.
type outlet struct {
	route  *Route
	topics []topicPattern // none if its results are late on purpose
}

// A topicPattern is the topics that a destination can give. Its wildcards are bytes that UTF-8 lacks.
type topicPattern struct {
	egress, text string
	own          bool // it is the message's own topic
}

const (
	anyLevel = "\xfe" // any text with no slash
	anyText  = "\xff"
)

func outletOf(r *Route) outlet {
	o := outlet{route: r}
	if slices.ContainsFunc(r.Steps, (*Step).late) {
		return o
	}
	filter := strings.NewReplacer("+", anyLevel, "#", anyText).Replace(r.filter)
	taken := []string{filter}
	if parent, found := strings.CutSuffix(filter, "/"+anyText); found {
		taken = append(taken, parent)
	}
	for _, d := range r.to {
		for _, topic := range taken {
			o.topics = append(o.topics, topicPattern{d.egress, d.topic.pattern(topic), d.topic == nil || d.topic.text == "{topic}"})
		}
	}
	o.topics = slices.Compact(o.topics)
	return o
}

// late reports whether the step passes no message on at once.
func (s *Step) late() bool {
	if d, delays := s.Logic.(delayer); delays {
		return d.settings.For > 0
	}
	return s.Kind == "aggregate" || s.Kind == "absent"
}

// pattern returns what a topic's template, which may be nil, can make of the topics of a pattern.
func (t *Template) pattern(topic string) string {
	if t == nil {
		return topic
	}
	var b strings.Builder
	for _, p := range t.parts {
		switch {
		case p.field == nil:
			b.WriteString(p.literal)
		case p.field.source == fromTopic:
			b.WriteString(topic)
		case p.field.source == fromLevel || p.field.source == fromSite:
			b.WriteString(anyLevel)
		default:
			b.WriteString(anyText)
		}
	}
	return b.String()
}

// joins reports whether two versions can take one publisher's messages to one topic at an egress.
// Their lanes do not come into it: a link brings each message in the lane that it had.
func (o outlet) joins(other outlet) bool {
	return o.route.sharesIngress(other.route) && o.hasPair(other, topicPattern.meets)
}

// sharedTopics returns how the topics begin of the version's messages that can meet another's at an egress.
func (o outlet) sharedTopics(other outlet) (beginnings []string) {
	for _, p := range o.topics {
		for _, q := range other.topics {
			if !p.meets(q) {
				continue
			}
			if !p.own {
				return []string{""}
			}
			fixed, _, _ := strings.Cut(q.text, anyLevel)
			fixed, _, _ = strings.Cut(fixed, anyText)
			beginnings = append(beginnings, fixed)
		}
	}
	return beginnings
}

// sharesEgress reports whether two versions can take one site's messages to one egress.
func (r *Route) sharesEgress(other *Route) bool {
	return r.sharesIngress(other) && slices.ContainsFunc(r.Egresses, other.SendsTo)
}

// sharesCopy reports whether two versions can make the same copy of a message, which is then sent once.
func (o outlet) sharesCopy(other outlet) bool {
	a, b := o.route, other.route
	return !a.HasRules() && !b.HasRules() && a.meets(b) && (a.Unusable != nil || b.Unusable != nil || o.hasPair(other, topicPattern.meets))
}

func (o outlet) hasPair(other outlet, test func(p, q topicPattern) bool) bool {
	return slices.ContainsFunc(o.topics, func(p topicPattern) bool {
		return slices.ContainsFunc(other.topics, func(q topicPattern) bool { return test(p, q) })
	})
}

// wild reports whether a pattern begins with a wildcard.
func wild(s string) bool { return strings.HasPrefix(s, anyLevel) || strings.HasPrefix(s, anyText) }

func (r *Route) sharesIngress(other *Route) bool {
	a, b := r.settings.From, other.settings.From
	return len(a) == 0 || len(b) == 0 || slices.ContainsFunc(a, func(name string) bool { return slices.Contains(b, name) })
}

// meets reports whether one topic at one egress can fit two patterns.
func (p topicPattern) meets(other topicPattern) bool {
	return p.egress == other.egress && fitBoth(p.text, other.text, map[[2]int]bool{})
}

// fitBoth reports whether one text can fit two patterns. Tried has the lengths of the remainders that were.
func fitBoth(a, b string, tried map[[2]int]bool) bool {
	for a != "" && b != "" && a[0] == b[0] && !wild(a) {
		a, b = a[1:], b[1:]
	}
	if !wild(a) && !wild(b) {
		return a == b
	}
	rest := [2]int{len(a), len(b)}
	if tried[rest] {
		return false
	}
	tried[rest] = true
	// A pattern moves on if its wildcard ends here, or if the other's takes its next byte.
	moves := func(s, other string) bool {
		return wild(s) || s != "" && wild(other) && (s[0] != '/' || other[:1] == anyText)
	}
	return moves(a, b) && fitBoth(a[1:], b, tried) || moves(b, a) && fitBoth(a, b[1:], tried)
}
