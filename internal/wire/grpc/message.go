// Package grpc is sluice.proto, the code made from it, and the translation between its
// Message and Sluice's. What it makes can always be marshalled.
package grpc

//go:generate ./generate

import (
	"errors"
	"fmt"
	"iter"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"sluice/internal/message"
)

// These keep a message within what a subscriber's protocol can carry.
const (
	maxHeaders     = 128
	maxHeaderBytes = 1<<16 - 1
)

// Numbers of fields in sluice.proto.
const (
	messagesField = 1 // of a PublishRequest
	headersField  = 4 // of a Message
)

// NewMessage points into m. A ttl of zero is for ever.
func NewMessage(m *message.Message, ttl time.Duration) *Message {
	out := &Message{
		Topic: m.Topic, Payload: m.Payload, Key: m.Key, ContentType: text(m.ContentType), ReplyTo: text(m.ReplyTo),
		CorrelationId: []byte(m.Correlation), Retain: m.Retain, Tombstone: m.Tombstone,
		Site: text(m.Site), Time: timestamppb.New(time.Unix(0, m.Time)),
	}
	if !m.ID.IsZero() {
		out.Id = m.ID.String()
	}
	if ttl > 0 {
		out.Expire = durationpb.New(ttl)
	}
	for _, h := range m.Headers {
		out.Headers = append(out.Headers, &Header{Name: text(h.Name), Value: text(h.Value)})
	}
	return out
}

// AddReserved adds those of the headers that are Sluice's own.
func (x *Message) AddReserved(headers iter.Seq2[string, string]) {
	for name, value := range headers {
		if message.Reserved(name) {
			x.Headers = append(x.Headers, &Header{Name: name, Value: text(value)})
		}
	}
}

func text(s string) string {
	if utf8.ValidString(s) {
		return s
	}
	return message.CorrelationText(s)
}

// ReadRequest checks a PublishRequest's outline. It returns the response, with only the
// tag set, and the messages, still encoded: decoded all at once, small ones would
// take a hundred times their size.
func ReadRequest(data []byte) (*PublishResponse, iter.Seq[[]byte], error) {
	response := new(PublishResponse) // has the tag under the same number, and passes over the messages
	err := proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(data, response)
	response.Stored = 0
	return response, repeated(data, messagesField), err
}

// repeated yields the values of a repeated field of messages, up to any fault in data.
func repeated(data []byte, field protowire.Number) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for rest := data; len(rest) > 0; {
			number, kind, size := protowire.ConsumeField(rest)
			if size < 0 {
				return
			}
			if number == field && kind == protowire.BytesType {
				_, _, tag := protowire.ConsumeTag(rest)
				if value, _ := protowire.ConsumeBytes(rest[tag:]); !yield(value) {
					return
				}
			}
			rest = rest[size:]
		}
	}
}

// ReadPublished replaces m with what a publisher may set of an encoded Message.
func ReadPublished(data []byte, m *message.Message) error {
	headers := 0
	for range repeated(data, headersField) { // counted first, as each takes memory to decode
		headers++
		if headers > maxHeaders {
			return fmt.Errorf("it has more than %d headers", maxHeaders)
		}
	}
	var x Message
	if err := proto.Unmarshal(data, &x); err != nil {
		return fmt.Errorf("it is not a Message: %w", err)
	}
	*m = message.Message{
		Topic: x.Topic, Payload: x.Payload, Key: x.Key, Headers: m.Headers[:0], ContentType: x.ContentType, ReplyTo: x.ReplyTo,
		Correlation: string(x.CorrelationId), Retain: x.Retain, Tombstone: x.Tombstone, TTL: x.Expire.AsDuration(), QoS: 1,
	}
	size := len(x.ContentType) + len(x.CorrelationId) + len(x.Key)
	for _, h := range x.Headers {
		size += len(h.Name) + len(h.Value)
		m.AddHeader(h.Name, h.Value)
	}
	switch {
	case size > maxHeaderBytes:
		return fmt.Errorf("its key and headers are more than %d bytes", maxHeaderBytes)
	case x.Expire != nil && m.TTL <= 0:
		return errors.New("its expire must be above zero")
	case x.Tombstone && len(x.Payload) > 0:
		return errors.New("a tombstone cannot have a payload")
	case m.ReplyTo != "":
		if err := message.CheckTopic(m.ReplyTo); err != nil {
			return fmt.Errorf("its reply address must be a topic: %w", err)
		}
	}
	return nil
}
