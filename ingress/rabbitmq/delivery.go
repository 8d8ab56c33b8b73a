package rabbitmq

import (
	"cmp"
	"encoding/json"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"sluice/internal/message"
	wire "sluice/internal/wire/rabbitmq"
)

func (c *Consumer) translate(d *amqp.Delivery) message.Message {
	m := message.Message{Client: c.cfg.Queue, Payload: d.Body, QoS: 1, Time: timestamp(d)}
	for _, name := range slices.Sorted(maps.Keys(d.Headers)) {
		value := text(d.Headers[name])
		m.Recall(name, value)
		m.AddHeader(name, value)
	}
	own, _ := m.Header(message.HeaderTopic)
	m.Topic = topic(cmp.Or(d.RoutingKey, c.cfg.Queue), own)
	m.ContentType = cmp.Or(d.ContentType, m.ContentType)
	m.Correlation = message.ParseCorrelation(cmp.Or(d.CorrelationId, m.Correlation))
	if reply := topic(d.ReplyTo, m.ReplyTo); message.CheckTopic(reply) == nil {
		m.ReplyTo = reply
	}
	for _, h := range [...]message.Header{
		{Name: "message-id", Value: d.MessageId}, {Name: "type", Value: d.Type}, {Name: "content-encoding", Value: d.ContentEncoding},
	} {
		if _, given := d.Headers[h.Name]; h.Value != "" && !given && m.ID.IsZero() {
			m.Headers = append(m.Headers, h)
		}
	}
	if ms, err := strconv.ParseInt(d.Expiration, 10, 64); err == nil && ms > 0 && ms < math.MaxInt64/int64(time.Millisecond) {
		m.TTL = time.Duration(ms) * time.Millisecond
	}
	return m
}

// timestamp returns a message's time in nanoseconds, or zero if it has none that fits. The
// header that the broker's interceptor sets is finer than the property.
func timestamp(d *amqp.Delivery) int64 {
	at := d.Timestamp
	if ms, ok := d.Headers["timestamp_in_ms"].(int64); ok {
		at = time.UnixMilli(ms)
	}
	if at.Unix() <= 0 || at.Unix() >= math.MaxInt64/int64(time.Second) {
		return 0
	}
	return at.UnixNano()
}

// topic reads a routing key. If Sluice made the key of a topic that it also names, that
// topic gets its own dots back.
func topic(key, named string) string {
	if named != "" && wire.RoutingKeys.Map(named) == key {
		return named
	}
	return strings.ReplaceAll(key, ".", "/")
}

// text spells a header's value, which AMQP gives a type.
func text(value any) string {
	switch v := value.(type) {
	case string:
		return v
	case []byte:
		return string(v)
	case time.Time:
		return v.UTC().Format(time.RFC3339)
	}
	encoded, _ := json.Marshal(value) // only NaN and the infinities fail, and are left empty
	return string(encoded)
}
