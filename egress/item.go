package egress

import (
	"cmp"
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"sluice/internal/message"
)

// The headers by which a publisher asks for what some brokers offer.
const (
	headerPriority = "priority"
	headerDelay    = "delay"
)

// Text spells bytes for a broker that takes only UTF-8, as correlation data is spelled.
func Text(value string) string {
	if utf8.ValidString(value) {
		return value
	}
	return message.CorrelationText(value)
}

// Properties yields Headers for a broker that has no place for a key, and then the key.
func (it *Item) Properties() iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		for name, value := range it.Headers() {
			if !yield(name, value) {
				return
			}
		}
		if it.Key != nil {
			yield(message.HeaderKey, message.CorrelationText(string(it.Key)))
		}
	}
}

// Table returns headers for a broker that keeps one text under each name. The values of
// a name that repeats are joined, as in HTTP. V is string or any.
func Table[V any](headers iter.Seq2[string, string], names message.Naming) map[string]V {
	table := map[string]V{}
	for name, value := range headers {
		name, value = names.Map(name), Text(value)
		if earlier, ok := table[name]; ok {
			value = any(earlier).(string) + ", " + value
		}
		table[name] = any(value).(V)
	}
	return table
}

// OrderKey is what a broker should keep the item in order by: its key, or else its
// publisher, or else its topic.
func (it *Item) OrderKey() string {
	return cmp.Or(string(it.Key), it.Message.Client, it.Message.Topic)
}

// Priority is from 0 to 9, as in JMS: the publisher's, or else that of the lane.
func (it *Item) Priority(lane message.Lane) uint8 {
	if text, ok := it.Message.Header(headerPriority); ok {
		n, err := strconv.ParseUint(text, 10, 8)
		if err == nil {
			return uint8(min(n, 9))
		}
	}
	return [message.Lanes]uint8{message.Urgent: 8, message.Normal: 4, message.Bulk: 1}[lane]
}

// Delay is how much longer the broker should keep the item from consumers: what is left
// of the publisher's delay, or else of the usual one. No step of a clock makes it longer.
func (it *Item) Delay(usual time.Duration) time.Duration {
	delay := usual
	if text, ok := it.Message.Header(headerDelay); ok {
		asked, err := time.ParseDuration(text)
		if err == nil {
			delay = asked
		}
	}
	if delay <= 0 {
		return 0
	}
	if it.Message.Clock == message.PayloadClock {
		return max(delay-it.Age, 0)
	}
	return max(delay-max(time.Since(time.Unix(0, it.Message.Time)), 0), 0)
}

// SharedTrace returns the trace context for a request that carries these items: theirs, if
// they all have the same one, and it is in ASCII as the standard has it.
func SharedTrace(items []Item) []message.Header {
	trace := items[0].Message.Trace()
	for _, h := range trace {
		if strings.ContainsFunc(h.Value, func(r rune) bool { return r < ' ' || r > '~' }) {
			return nil
		}
	}
	if len(trace) == 0 || slices.ContainsFunc(items[1:], func(it Item) bool { return !slices.Equal(it.Message.Trace(), trace) }) {
		return nil
	}
	return trace
}
