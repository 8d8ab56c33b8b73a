package egress

import (
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
	"unicode/utf8"

	"sluice/internal/message"
)

const inBase64 = "base64"

// A Record is an item as JSON, wherever Sluice writes one so.
type Record struct {
	ID              string         `json:"id,omitempty"`
	Site            string         `json:"site,omitempty"`
	Topic           string         `json:"topic"`
	Time            time.Time      `json:"time"`
	Key             *string        `json:"key,omitempty"`
	KeyEncoding     string         `json:"key_encoding,omitempty"`
	Headers         map[string]any `json:"headers"` // a text, or a list of them for a name that repeats
	Payload         *string        `json:"payload"` // nil for a tombstone
	PayloadEncoding string         `json:"payload_encoding,omitempty"`
}

// Record returns the item's JSON form.
func (it *Item) Record() Record {
	m := it.Message
	r := Record{Topic: it.Topic, Time: time.Unix(0, m.Time).UTC(), Headers: map[string]any{}}
	headers := m.AllHeaders() // a message that came over MQTT has no more than these
	if !m.ID.IsZero() {
		r.ID, r.Site, headers = m.ID.String(), m.Site, it.Headers()
	}
	if it.Key != nil {
		r.Key, r.KeyEncoding = BytesAsText(it.Key)
	}
	if !m.Tombstone {
		r.Payload, r.PayloadEncoding = BytesAsText(m.Payload)
	}
	for name, value := range headers {
		value = Text(value)
		switch earlier := r.Headers[name].(type) {
		case string:
			r.Headers[name] = []string{earlier, value}
		case []string:
			r.Headers[name] = append(earlier, value)
		default:
			r.Headers[name] = value
		}
	}
	return r
}

// BytesAsText returns bytes as they are if they are UTF-8, and otherwise in base64.
func BytesAsText(b []byte) (text *string, encoding string) {
	if utf8.Valid(b) {
		return new(string(b)), ""
	}
	return new(base64.StdEncoding.EncodeToString(b)), inBase64
}

func textAsBytes(text *string, encoding string) ([]byte, error) {
	switch {
	case text == nil:
		return nil, nil
	case encoding == "":
		return []byte(*text), nil
	case encoding == inBase64:
		return base64.StdEncoding.DecodeString(*text)
	}
	return nil, fmt.Errorf("there is no encoding %q", encoding)
}

// Item is the inverse of Item.Record, for a record that was unmarshalled. Its headers come
// back in the order of their names.
func (r *Record) Item() (*Item, error) {
	id, idErr := message.ParseID(r.ID)
	key, keyErr := textAsBytes(r.Key, r.KeyEncoding)
	payload, payloadErr := textAsBytes(r.Payload, r.PayloadEncoding)
	m := &message.Message{ID: id, Site: r.Site, Time: r.Time.UnixNano(), Topic: r.Topic, Key: key, Payload: payload, Tombstone: r.Payload == nil}
	for _, name := range slices.Sorted(maps.Keys(r.Headers)) {
		values, repeats := r.Headers[name].([]any)
		if !repeats {
			values = []any{r.Headers[name]}
		}
		for _, value := range values {
			text, ok := value.(string)
			raw := message.ParseCorrelation(text)
			if !utf8.ValidString(raw) {
				text = raw
			}
			switch {
			case !ok:
				return nil, fmt.Errorf("the header %q is not text", name)
			case name == message.HeaderTopic:
				m.Topic = text
			case message.Reserved(name):
				m.Recall(name, text)
			default:
				m.AddHeader(name, text)
			}
		}
	}
	return &Item{Message: m, Topic: r.Topic, Key: key}, errors.Join(idErr, keyErr, payloadErr, message.CheckTopic(m.Topic))
}
