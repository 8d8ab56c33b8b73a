package message

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

// The limits on a topic or a filter. The first is MQTT's own; the second bounds
// the depth of an Index, and so the work of a match.
const (
	MaxTopicBytes  = 65535
	maxTopicLevels = 256
)

// CheckTopic says why s cannot be published to, by MQTT's rules and the limits
// above. The error does not repeat s, which may be long or hostile.
func CheckTopic(s string) error {
	wildcards, err := checkName("topic", s)
	if err == nil && wildcards {
		return errors.New("the topic has a + or a #, which only a filter may have")
	}
	return err
}

// CheckFilter says why s cannot be subscribed to. In a filter, a level that is +
// stands for any one level, and a last level that is # for any number, even none.
func CheckFilter(s string) error {
	wildcards, err := checkName("filter", s)
	for more := wildcards; more && err == nil; {
		var level string
		level, s, more = strings.Cut(s, "/")
		switch {
		case len(level) > 1 && strings.ContainsAny(level, "+#"):
			err = errors.New("in a filter, a + or a # must be a whole level, as in a/+/c or a/#")
		case level == "#" && more:
			err = errors.New("in a filter, a # must be the last level; + stands for one level")
		}
	}
	return err
}

// checkName applies the rules that topics and filters share, in one pass.
func checkName(kind, s string) (wildcards bool, err error) {
	if s == "" {
		return false, fmt.Errorf("the %s is empty", kind)
	}
	if len(s) > MaxTopicBytes {
		return false, fmt.Errorf("the %s has %d bytes; the limit is %d", kind, len(s), MaxTopicBytes)
	}
	levels, bits := 1, byte(0)
	for i := range len(s) {
		c := s[i]
		bits |= c
		if c > '/' {
			continue
		}
		switch c {
		case '/':
			levels++
		case '+', '#':
			wildcards = true
		case 0:
			return false, fmt.Errorf("the %s has a NUL character", kind)
		}
	}
	if levels > maxTopicLevels {
		return false, fmt.Errorf("the %s has %d levels; the limit is %d", kind, levels, maxTopicLevels)
	}
	if bits >= utf8.RuneSelf && !utf8.ValidString(s) {
		return false, fmt.Errorf("the %s is not valid UTF-8", kind)
	}
	return wildcards, nil
}

// Match reports whether a valid filter matches a topic. A topic that starts with
// $ is matched only by a filter that spells out its first level.
func Match(filter, topic string) bool {
	if hidden(topic) && !hidden(filter) {
		return false
	}
	for {
		want, filterRest, filterMore := strings.Cut(filter, "/")
		if want == "#" {
			return true
		}
		level, topicRest, topicMore := strings.Cut(topic, "/")
		if want != "+" && want != level {
			return false
		}
		if !topicMore {
			return !filterMore || filterRest == "#"
		}
		if !filterMore {
			return false
		}
		filter, topic = filterRest, topicRest
	}
}

func hidden(topic string) bool { return strings.HasPrefix(topic, "$") }
