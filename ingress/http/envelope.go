package http

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"sluice/internal/config"
	"sluice/internal/message"
)

// maxDepth is how deep encoding/json lets a value nest.
const maxDepth = 10_000

// checkJSON says why text is not one JSON value. gjson is the faster, but has no
// bound on its recursion, so it sees only what is too short to nest too deep.
func checkJSON(text []byte) error {
	if !utf8.Valid(text) {
		return errors.New("not UTF-8")
	}
	if len(text) <= maxDepth && gjson.ValidBytes(text) || json.Valid(text) {
		return nil
	}
	return fmt.Errorf("not one JSON value: %w", json.Unmarshal(text, new(json.RawMessage)))
}

// An event is a message as subscribers get it in JSON. Its fields have the names
// that readEnvelope takes, so an event can be published again as it is.
type event struct {
	Op           string          `json:"op,omitempty"`
	Subscription json.RawMessage `json:"subscription,omitempty"`

	Topic         string            `json:"topic"`
	Payload       *string           `json:"payload,omitempty"`
	PayloadBase64 []byte            `json:"payload_base64,omitempty"`
	ContentType   string            `json:"content_type,omitempty"`
	ReplyTo       string            `json:"reply_to,omitempty"`
	Correlation   string            `json:"correlation_id,omitempty"`
	Key           string            `json:"key,omitempty"`
	Headers       map[string]string `json:"headers,omitempty"`
	Retain        bool              `json:"retain,omitempty"`
}

func newEvent(m *message.Message, retained bool) *event {
	e := &event{
		Topic: m.Topic, ContentType: m.ContentType, ReplyTo: m.ReplyTo,
		Correlation: message.CorrelationText(m.Correlation), Key: message.CorrelationText(string(m.Key)), Retain: retained,
	}
	if utf8.Valid(m.Payload) {
		e.Payload = new(message.Borrow(m.Payload))
	} else {
		e.PayloadBase64 = m.Payload
	}
	if len(m.Headers) > 0 {
		values := make(map[string][]string, len(m.Headers))
		for _, h := range m.Headers {
			if !utf8.ValidString(h.Value) { // as from Kafka; JSON would replace the bytes
				h.Value = message.CorrelationText(h.Value)
			}
			values[h.Name] = append(values[h.Name], h.Value)
		}
		e.Headers = make(map[string]string, len(values))
		for name, all := range values {
			e.Headers[name] = strings.Join(all, ", ")
		}
	}
	return e
}

var envelopeFields = []string{
	"topic", "payload", "payload_base64", "content_type", "reply_to", "correlation_id", "key", "headers", "retain", "expire",
}

// readEnvelope sets the fields of m that a valid JSON object gives, and leaves the
// others. m points into the object. An operation has the WebSocket protocol's fields too.
func readEnvelope(object gjson.Result, m *message.Message, maxPayload int64, operation bool) (err error) {
	if !object.IsObject() {
		return errors.New(`not an object such as {"topic":"a/b","payload":"hello"}`)
	}
	seen := make([]string, 0, 12)
	object.ForEach(func(name, value gjson.Result) bool {
		field := name.Str
		if field == "payload_base64" && value.Type != gjson.Null {
			field = "payload"
		}
		switch {
		case field == "payload" && value.Type == gjson.Null && object.Get("payload_base64").Type == gjson.String:
			return true // an encoder has written the field that it does not use
		case slices.Contains(seen, field):
			err = fmt.Errorf("gives the message's %s a second time", field)
		case field == "op" && value.Str == "publish", field == "id" && operation:
		case field == "op" || field == "id":
			err = errors.New("is for /v1/ws; to name a message, give it a header or an Idempotency-Key")
		default:
			err = readField(name.Str, value, m)
		}
		if err != nil {
			err = fmt.Errorf("%.40q %w", name.Str, err)
		}
		seen = append(seen, field)
		return err == nil
	})
	switch {
	case err != nil:
		return err
	case int64(len(m.Payload)) > maxPayload:
		return tooLarge(maxPayload)
	}
	return checkMetadata(m)
}

func readField(name string, value gjson.Result, m *message.Message) (err error) {
	switch name {
	case "payload":
		// Any value but a string is passed on as it was written, digits and all.
		m.Payload = []byte(value.Raw)
		if value.Type == gjson.String {
			m.Payload = []byte(value.Str)
		}
		return nil
	case "headers":
		return readHeaders(value, m)
	case "retain":
		m.Retain = value.Bool()
		if !value.IsBool() && value.Type != gjson.Null {
			return errors.New("must be true or false")
		}
		return nil
	case "topic":
		m.Topic = value.Str
	case "content_type":
		m.ContentType = value.Str
	case "reply_to":
		m.ReplyTo = value.Str
	case "correlation_id":
		m.Correlation = message.ParseCorrelation(value.Str)
	case "key":
		m.Key = nil
		if value.Type == gjson.String {
			m.Key = []byte(message.ParseCorrelation(value.Str))
		}
	case "payload_base64":
		if value.Type == gjson.String {
			m.Payload, err = base64.StdEncoding.DecodeString(value.Str)
			if err != nil {
				return fmt.Errorf("must be base64: %w", err)
			}
		}
	case "expire":
		if value.Type == gjson.String {
			m.TTL, err = parseDuration(value.Str)
		}
	default:
		return fmt.Errorf("is not a field of a message%s", config.Suggest(fmt.Sprintf("%.40s", name), envelopeFields))
	}
	if value.Type != gjson.String && value.Type != gjson.Null {
		return errors.New("must be a string")
	}
	return err
}

func readHeaders(object gjson.Result, m *message.Message) error {
	if object.Type == gjson.Null {
		return nil
	}
	ok, requests := object.IsObject(), m.Trace()
	m.Headers = slices.DeleteFunc(m.Headers, func(h message.Header) bool { return message.IsTrace(h.Name) })
	defer m.Inherit(requests)
	object.ForEach(func(name, value gjson.Result) bool {
		m.Headers = append(m.Headers, message.Header{Name: name.Str, Value: value.Str})
		ok = ok && value.Type == gjson.String
		return ok && len(m.Headers) <= maxHeaders
	})
	if !ok {
		return errors.New("must be an object whose values are strings")
	}
	return nil
}

func parseDuration(text string) (time.Duration, error) {
	d, err := config.ParseDuration(text)
	if err != nil || d <= 0 {
		return 0, fmt.Errorf("must be a duration such as 500ms or 30s, not %.40q", text)
	}
	return d, nil
}

// checkMetadata refuses what a subscriber's protocol could not carry.
func checkMetadata(m *message.Message) error {
	if len(m.Headers) > maxHeaders {
		return fmt.Errorf("the message has more than %d headers", maxHeaders)
	}
	if !utf8.ValidString(m.ContentType) {
		return errors.New("the content type is not UTF-8")
	}
	size := len(m.ContentType) + len(m.Correlation) + len(m.Key)
	for _, h := range m.Headers {
		size += len(h.Name) + len(h.Value)
		if !utf8.ValidString(h.Name) || !utf8.ValidString(h.Value) {
			return fmt.Errorf("the header %.40q is not UTF-8", h.Name)
		}
	}
	if size >= maxHeaderBytes {
		return fmt.Errorf("the message's headers must be smaller than %d bytes", maxHeaderBytes)
	}
	if m.ReplyTo != "" {
		if err := message.CheckTopic(m.ReplyTo); err != nil {
			return fmt.Errorf("the reply address must be a topic: %w", err)
		}
	}
	return nil
}

func tooLarge(limit int64) error {
	return refuse(http.StatusRequestEntityTooLarge, "the message is larger than %d bytes; send less, or raise the listener's max_message", limit)
}
