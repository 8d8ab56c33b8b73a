package stomp

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"sluice/internal/message"
	wire "sluice/internal/wire/stomp"
)

const (
	topicPrefix = "/topic/"
	queuePrefix = "/queue/"
	queueTopics = "$queue/" // what the broker calls a queue

	// TR-369 has its own name for the reply address, and another content type on
	// STOMP than on MQTT. Its MQTT endpoints must take both; its STOMP ones need not.
	replyToDest  = "reply-to-dest"
	uspMQTTType  = "usp.msg"
	uspSTOMPType = "application/vnd.bbf.usp.msg"
)

// dotted reports whether the name after a prefix has dots between its levels. In
// a name with a slash, dots are part of a level, so every topic can be spelled.
func dotted(name string) bool { return !strings.Contains(name, "/") }

// topicOf returns the topic that a destination names.
func topicOf(destination string) string {
	name, isTopic := strings.CutPrefix(destination, topicPrefix)
	name, isQueue := strings.CutPrefix(name, queuePrefix)
	switch {
	case isTopic && isQueue:
		return destination[len(topicPrefix):]
	case !isTopic && !isQueue:
		return destination
	case dotted(name):
		name = strings.ReplaceAll(name, ".", "/")
	}
	if isQueue && name != "" {
		return queueTopics + name
	}
	return name
}

// destinationOf returns a destination that names the topic, with dots between
// its levels if they are wanted and can be read back.
func destinationOf(topic string, dots bool) string {
	prefix := topicPrefix
	name, isQueue := strings.CutPrefix(topic, queueTopics)
	if isQueue {
		prefix = queuePrefix
	}
	switch hasDot := strings.Contains(name, "."); {
	case hasDot && dotted(name), name == "":
		return topic
	case dots && !hasDot:
		return prefix + strings.ReplaceAll(name, "/", ".")
	}
	return prefix + name
}

// filterOf is topicOf for a subscription, which may use the wildcards of
// RabbitMQ and ActiveMQ as well as MQTT's.
func filterOf(destination string) string {
	levels := strings.Split(topicOf(destination), "/")
	for i, level := range levels {
		switch level {
		case "*":
			levels[i] = "+"
		case ">":
			levels[i] = "#"
		}
	}
	return strings.Join(levels, "/")
}

// names remembers the last destination, which is nearly always the next one too,
// so that turning its dots to slashes allocates once.
type names struct{ destination, topic string }

func (n *names) topicOf(destination string) string {
	if destination != n.destination {
		n.destination = strings.Clone(destination)
		n.topic = topicOf(n.destination)
	}
	return n.topic
}

// read replaces m with the message in a SEND frame, which it points into.
func (n *names) read(f *wire.Frame, m *message.Message) error {
	destination := f.Get("destination")
	if destination == "" {
		return errors.New("SEND needs a destination header, such as /topic/a.b")
	}
	*m = message.Message{Topic: n.topicOf(destination), Payload: f.Body, QoS: 1, Headers: m.Headers[:0]}
	if err := message.CheckTopic(m.Topic); err != nil {
		return fmt.Errorf("cannot send to %.100q: %w", destination, err)
	}
	var replyTo string
	for _, h := range f.Headers {
		switch h.Name {
		case "destination", "receipt", "transaction", "content-length":
		case "retain":
			m.Retain = strings.EqualFold(f.Get(h.Name), "true")
		case "expiration":
			ms, err := strconv.ParseUint(f.Get(h.Name), 10, 43) // the most that a Duration holds
			if err != nil {
				return fmt.Errorf("expiration %.40q is not a number of milliseconds", f.Get(h.Name))
			}
			m.TTL = time.Duration(ms) * time.Millisecond
		case message.HeaderReplyTo, replyToDest:
			if replyTo == "" {
				replyTo = h.Value
			}
		default:
			m.AddHeader(h.Name, h.Value)
		}
	}
	m.Correlation = message.ParseCorrelation(m.Correlation)
	if replyTo == "" {
		return nil
	}
	m.ReplyTo = topicOf(replyTo)
	if err := message.CheckTopic(m.ReplyTo); err != nil {
		return fmt.Errorf("cannot reply to %.100q: %w", replyTo, err)
	}
	if replyTo != destinationOf(m.ReplyTo, false) {
		// Receivers compare addresses as text, so the sender's spelling goes along.
		m.Headers = append(m.Headers, message.Header{Name: replyToDest, Value: replyTo})
	}
	return nil
}

// appendContent completes a MESSAGE frame with all that the publisher sent.
func appendContent(b []byte, v wire.Version, m *message.Message) []byte {
	if m.ContentType == uspMQTTType {
		b = v.AppendHeader(b, message.HeaderContentType, uspSTOMPType)
	} else if m.ContentType != "" {
		b = v.AppendHeader(b, message.HeaderContentType, m.ContentType)
	}
	if m.ReplyTo != "" {
		replyTo, _ := m.Header(replyToDest)
		if topicOf(replyTo) != m.ReplyTo {
			replyTo = destinationOf(m.ReplyTo, false)
		}
		b = v.AppendHeader(v.AppendHeader(b, message.HeaderReplyTo, replyTo), replyToDest, replyTo)
	}
	if m.Correlation != "" {
		b = v.AppendHeader(b, message.HeaderCorrelation, message.CorrelationText(m.Correlation))
	}
	for _, h := range m.Headers {
		// Another protocol's publisher must not speak for the server, nor name a
		// reply address that has not been checked as one.
		switch h.Name {
		case "", "destination", "subscription", "message-id", "ack", "redelivered", "retain", "content-length",
			message.HeaderReplyTo, replyToDest:
		default:
			b = v.AppendHeader(b, h.Name, h.Value)
		}
	}
	return wire.AppendBody(b, m.Payload)
}
