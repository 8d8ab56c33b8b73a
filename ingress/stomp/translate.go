package stomp

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"sluice/internal/broker"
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

// filterOf returns the filter for the topic of a subscription, which may use the wildcards of
// RabbitMQ and ActiveMQ as well as MQTT's.
func filterOf(topic string) string {
	levels := strings.Split(topic, "/")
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

// names are what a connection's frames are read by.
type names struct {
	user         string // that the client has proved to be
	replyAddress string // which its temporary destinations are below

	// The last destination is nearly always the next one too, so it is checked and translated once.
	destination, topic string
}

func (n *names) topicOf(destination string) (string, error) {
	if destination != n.destination {
		if err := checkDestination(destination); err != nil {
			return "", err
		}
		n.destination = strings.Clone(destination)
		n.topic = n.resolve(n.destination)
	}
	return n.topic, nil
}

// read replaces m with the message in a SEND frame, which it points into.
func (n *names) read(f *wire.Frame, m *message.Message) error {
	destination := f.Get("destination")
	if destination == "" {
		return errors.New("SEND needs a destination header, such as /topic/a.b")
	}
	topic, err := n.topicOf(destination)
	if err != nil {
		return err
	}
	*m = message.Message{Topic: topic, Payload: f.Body, QoS: 1, Headers: m.Headers[:0]}
	if err := message.CheckTopic(m.Topic); err != nil {
		return fmt.Errorf("cannot send to %.100q: %w", destination, err)
	}
	if err := checkDialect(f, topic); err != nil {
		return err
	}
	var replyTo string
	for _, h := range f.Headers {
		switch h.Name {
		case "destination", "receipt", "transaction", "content-length":
		case "retain", "ActiveMQ.Retain":
			m.Retain, err = flag(f, h.Name, false)
		case "expiration", "expires":
			err = readExpiry(f, h.Name, m)
		case "user-id":
			if n.user != "" && h.Value != n.user {
				return fmt.Errorf("user-id %.60q is not the user that logged in", h.Value)
			}
			m.AddHeader(h.Name, h.Value)
		case message.HeaderReplyTo, replyToDest:
			value := f.Get(h.Name)
			if replyTo != "" && value != "" && topicOf(value) != topicOf(replyTo) {
				return errors.New("reply-to and reply-to-dest differ; a message has one reply address")
			}
			replyTo = cmp.Or(replyTo, value)
		default:
			m.AddHeader(h.Name, h.Value)
		}
		if err != nil {
			return err
		}
	}
	if m.Retain && broker.IsQueue(m.Topic) {
		return broker.ErrRetainedInQueue
	}
	m.Correlation = message.ParseCorrelation(m.Correlation)
	if replyTo == "" {
		return nil
	}
	m.ReplyTo = n.resolve(replyTo)
	if err := cmp.Or(checkDestination(replyTo), message.CheckTopic(m.ReplyTo)); err != nil {
		return fmt.Errorf("cannot reply to %.100q: %w", replyTo, err)
	}
	if !isTemporary(replyTo) && replyTo != destinationOf(m.ReplyTo, false) {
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
