package routing

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"sluice/internal/config"
	"sluice/internal/message"
)

// errMissing is a field that a message does not have.
var errMissing = errors.New("missing from the message")

type source uint8

const (
	fromTopic source = iota
	fromSite
	fromClient
	fromTenant
	fromIngress
	fromKey
	fromTime
	fromHeaders // all of them
	fromHeader
	fromPayload // all of it
	fromJSON
	fromLevel
	fromLevels // one level and all after it
)

// A field is one thing that a condition or a template reads from a message.
type field struct {
	name   string // as a rule would write it
	source source
	level  int
	path   []string // the steps into the headers or the payload
}

var messageFields = []field{
	{name: "topic", source: fromTopic}, {name: "payload", source: fromPayload},
	{name: "headers", source: fromHeaders}, {name: "key", source: fromKey},
	{name: "site", source: fromSite}, {name: "client", source: fromClient},
	{name: "ingress", source: fromIngress}, {name: "time", source: fromTime},
	{name: "tenant", source: fromTenant},
}

func lookUp(name string, levels []field) (field, bool) {
	for _, f := range slices.Concat(levels, messageFields) {
		if f.name == name {
			return f, true
		}
	}
	return field{}, false
}

// suggestField ends a fault about a name that lookUp does not know.
func suggestField(name string, levels []field) string {
	var names []string
	for _, f := range slices.Concat(levels, messageFields) {
		names = append(names, f.name)
	}
	if hint := config.Suggest(name, names); hint != "" {
		return hint
	}
	return "; rules here see " + strings.Join(names, ", ") + ", and a JSON field is written payload." + name
}

// member returns the field one step further in, if f has parts.
func (f field) member(name string) (field, bool) {
	switch f.source {
	case fromHeaders:
		f.source = fromHeader
	case fromPayload, fromJSON:
		f.source = fromJSON
	default:
		return f, false
	}
	f.name, f.path = f.name+"."+name, append(slices.Clip(f.path), name)
	return f, name != ""
}

// text returns the field as a template writes it. It may point into m.
func (f *field) text(m *message.Message) (string, error) {
	switch f.source {
	case fromTopic:
		return m.Topic, nil
	case fromSite:
		return m.Site, nil
	case fromClient:
		return m.Client, nil
	case fromTenant:
		return message.Tenant(m.Topic), nil
	case fromIngress:
		return m.Ingress, nil
	case fromTime:
		return time.Unix(0, m.Time).UTC().Format(time.RFC3339Nano), nil
	case fromPayload:
		text, _ := payloadText(m.Payload)
		return text, nil
	case fromKey:
		return present(message.Borrow(m.Key), m.Key != nil)
	case fromHeader:
		return present(m.Header(f.path[0]))
	case fromLevel, fromLevels:
		return f.topicLevel(m.Topic)
	default:
		value, err := findJSON(m.Payload, f.path)
		if value.Type == gjson.String {
			return value.Str, err
		}
		return value.Raw, err // a number keeps its very digits
	}
}

// value returns the field as an expression has it. It may point into m.
func (f *field) value(m *message.Message, budget *int) (any, error) {
	switch f.source {
	case fromTime:
		return time.Unix(0, m.Time).UTC(), nil
	case fromJSON:
		found, err := findJSON(m.Payload, f.path)
		if err != nil {
			return nil, err
		}
		return decodeJSON(found, budget), nil
	case fromPayload:
		parsed, err := parseJSON(trimPayload(m.Payload))
		if err == nil {
			return decodeJSON(parsed, budget), nil
		}
		// Devices also send bare words, such as ON, and bytes.
		text, ok := payloadText(m.Payload)
		switch {
		case !ok:
			return m.Payload, nil
		case errors.Is(err, errMalformed):
			return text, nil
		}
		return nil, err
	case fromHeaders:
		headers := map[string]any{}
		for name, value := range m.AllHeaders() {
			name = strings.ToLower(name)
			if headers[name] == nil {
				headers[name] = value
			}
		}
		return headers, nil
	}
	text, err := f.text(m)
	if !utf8.ValidString(text) {
		return []byte(text), err
	}
	return text, err
}

// blame names the field in an error from reading it.
func (f *field) blame(err error) error { return fmt.Errorf("%s is %w", f.name, err) }

func present(s string, ok bool) (string, error) {
	if !ok {
		return "", errMissing
	}
	return s, nil
}

// topicLevel can find a level missing: a backlog is rendered by the routes of
// today, whose filters may have changed since it was matched.
func (f *field) topicLevel(topic string) (string, error) {
	for range f.level {
		var more bool
		_, topic, more = strings.Cut(topic, "/")
		if !more {
			return present("", f.source == fromLevels)
		}
	}
	if f.source == fromLevel {
		topic, _, _ = strings.Cut(topic, "/")
	}
	return topic, nil
}
