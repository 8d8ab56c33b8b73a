package ingress

import (
	"errors"
	"slices"
	"strings"
	"time"

	"sluice/internal/message"
	"sluice/routing"
)

// A message that can be given no topic is admitted under this one, followed by the name
// of its source, with the reason in a header. No wildcard matches it.
const (
	rejectedTopic  = "$rejected/"
	headerRejected = "rejected-because"
)

// Admit is Relay for a message from a broker's queue or partition, which must move on
// whatever the message holds. The template, if there is one, gives it its topic. What is
// wrong with it is logged with args, which are as for slog.
func (p *Publisher) Admit(m *message.Message, template *routing.Template, source string, args ...any) {
	var err error
	if template != nil {
		var topic string
		topic, err = template.Render(m)
		if err == nil {
			m.Topic = topic
		}
	}
	if err == nil {
		err = message.CheckTopic(m.Topic)
	}
	if err != nil {
		m.Topic = rejectedTopic + message.Naming{Allowed: message.Plain, MaxBytes: 255}.Map(source)
		m.Headers = append(m.Headers, message.Header{Name: headerRejected, Value: err.Error()})
	}
	if m.Time != 0 {
		m.Clock, m.Queued = message.BrokerClock, p.timeSince(m.Time)
	}
	fate := p.Relay(m, message.Lanes)
	err = errors.Join(err, fate)
	if err != nil && !errors.Is(fate, ErrLoop) {
		p.input.Refused(err, slices.Concat(args, []any{"topic", strings.Clone(m.Topic)})...)
	}
}

// timeSince returns how long a message has lain in its broker, at the least. A timestamp
// in whole seconds may have been rounded down.
func (p *Publisher) timeSince(timestamp int64) time.Duration {
	p.begin()
	since := time.Duration(p.wall - timestamp)
	if timestamp%int64(time.Second) == 0 {
		since -= time.Second
	}
	return max(since, 0)
}
