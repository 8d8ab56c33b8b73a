package broker

import (
	"sluice/buffer"
	"sluice/internal/message"
	"sluice/internal/wire/sparkplug"
)

// offerCertificate retains a Sparkplug birth under $sparkplug/certificates, in the birth's own commit,
// for the applications that connect after it.
func (b *Broker) offerCertificate(batch *buffer.Batch, m *message.Message) {
	topic, ok := sparkplug.ParseTopic(m.Topic)
	if !ok || topic.Verb != sparkplug.Birth || len(m.Payload) == 0 {
		return
	}
	certificate := *m
	certificate.Topic, certificate.Retain, certificate.TTL, certificate.Origin = topic.Certificate(), true, 0, 0
	if message.CheckTopic(certificate.Topic) == nil {
		_, _ = b.offer(batch, &certificate) // only a queue refuses a message
	}
}

// RetainedPayload returns the payload that is retained under a topic, or nil.
func (b *Broker) RetainedPayload(topic string) ([]byte, error) {
	value, found, err := b.buf.Get(retainedPrefix + topic)
	if !found || err != nil {
		return nil, err
	}
	var m message.Message
	if _, err := decodeRetained(value, &m); err != nil || m.Expired(b.buf.Now()) {
		return nil, err
	}
	return m.Payload, nil
}
