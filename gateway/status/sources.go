package status

import (
	"fmt"
	"maps"
	"slices"
)

const checkSource = "check the source and the way to it; reading goes on by itself once it is back"

// polled returns how many targets an ingress polls, and why each that it cannot read in full.
func (in Ingress) polled() (targets int, troubles map[string]string) {
	poller, polls := in.Details.(interface {
		Polled() (int, map[string]string)
	})
	if !polls {
		return 0, nil
	}
	return poller.Polled()
}

// Unreachable reports whether it has targets, and can read nothing of any.
func (in Ingress) Unreachable() bool {
	targets, _ := in.polled()
	return targets > 0 && in.Cause != "" && in.unread("").Level == Fault
}

// isSource reports whether an ingress has this name, and dials or polls.
func (s *Status) isSource(name string) bool {
	in, exists := s.Ingress[name]
	return exists && in.Listen == ""
}

// unread is the finding of an ingress that has a Cause. One target or point of many is no outage.
func (in Ingress) unread(name string) Finding {
	f := Finding{
		Level: Fault, Part: "ingress", Name: name, What: fmt.Sprintf("ingress %s cannot read from its source", name), Cause: in.Cause, Advice: checkSource,
	}
	targets, troubles := in.polled()
	partly, _ := in.Details.(interface{ Reading() bool })
	switch {
	case 0 < len(troubles) && len(troubles) < targets:
		f.Level, f.What = Warning, fmt.Sprintf("ingress %s cannot read %d of its %d targets", name, len(troubles), targets)
	case len(troubles) > 0 && partly != nil && partly.Reading():
		f.Level, f.What = Warning, fmt.Sprintf("ingress %s cannot read some of its points", name)
	}
	return f
}

// whyUnread says what keeps a source from being read, or one of its targets or partitions.
// heardBy is the ingress of that name's story, if it has one.
func (s *Status) whyUnread(name, heardBy string) (Finding, bool) {
	if in := s.Ingress[name]; in.Cause != "" {
		return in.unread(name), true
	}
	for _, ingress := range slices.Sorted(maps.Keys(s.Ingress)) {
		_, troubles := s.Ingress[ingress].polled()
		if cause := troubles[name]; cause != "" {
			return Finding{Level: Fault, What: fmt.Sprintf("ingress %s cannot read some or all of its points", ingress), Cause: cause, Advice: checkSource}, true
		}
	}
	in := s.Ingress[heardBy]
	_, others := in.polled()
	return in.unread(heardBy), in.Cause != "" && len(others) == 0
}
