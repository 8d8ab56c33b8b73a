// Package mqtt delivers to another MQTT broker at QoS 1: at least once, and in
// order. It is the outbound half of a bridge, and never returns a message to
// the topic and broker that it came from.
package mqtt

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	"sluice/egress"
	"sluice/internal/message"
	wire "sluice/internal/wire/mqtt"
)

// A Destination is one broker.
type Destination struct {
	bridge *wire.Bridge
	// What each lane has sent and the loop has not seen confirmed. One refusal fails
	// a whole batch, and the broker should not get the rest of it again. A lane's
	// one batch in flight owns its map.
	sent [message.Lanes]map[message.Mark]*wire.Ticket
}

// New returns the destination at the far end of a bridge.
func New(bridge *wire.Bridge) *Destination {
	d := &Destination{bridge: bridge}
	for lane := range d.sent {
		d.sent[lane] = map[message.Mark]*wire.Ticket{}
	}
	return d
}

// Close ends the bridge, both ways.
func (d *Destination) Close() error { return d.bridge.Close() }

// Open connects, unless another lane or the inbound half has.
func (d *Destination) Open(ctx context.Context, lane message.Lane) (egress.Session, error) {
	c, err := d.bridge.Client(ctx)
	if err != nil {
		return nil, err
	}
	if most := c.Connack.MaxQoS; most != nil && *most == 0 {
		return nil, fmt.Errorf("MQTT broker %s takes only QoS 0, so it cannot confirm anything; let it take QoS 1", d.bridge.Address)
	}
	maps.DeleteFunc(d.sent[lane], func(_ message.Mark, t *wire.Ticket) bool { return t.Failed() })
	return &session{d.bridge, c, d.sent[lane]}, nil
}

type session struct {
	bridge *wire.Bridge
	client *wire.Client
	sent   map[message.Mark]*wire.Ticket
}

// Terms ask for one batch at a time, whose messages are pipelined, so that a
// broker which hangs up on one message can be caught doing so.
func (s *session) Terms() egress.Terms { return egress.Terms{InFlight: 1} }

func (s *session) translate(item *egress.Item) *message.Message {
	from := item.Message
	m := &message.Message{
		Topic: item.Topic, Payload: from.Payload, QoS: 1, TTL: item.TTL, Text: from.Text,
		Retain: from.Retain && !s.client.Connack.NoRetain,
	}
	if s.client.Version == wire.V5 {
		for name, value := range item.Properties() {
			m.AddHeader(name, value)
		}
	}
	return m
}

// Prepare refuses the topics that brokers keep for themselves. They call that a missing
// permission, which the lane would wait for.
func (s *session) Prepare(_ context.Context, item *egress.Item) error {
	if strings.HasPrefix(item.Topic, "$SYS") || strings.HasPrefix(item.Topic, "$share") {
		return egress.Refusef("MQTT topic %q is the broker's own; give the route another topic", item.Topic)
	}
	if err := s.client.Check(s.translate(item)); err != nil {
		return &egress.Refusal{Reason: err}
	}
	return nil
}

func (s *session) Send(ctx context.Context, batch *egress.Batch) (func(context.Context) error, error) {
	var items []*egress.Item
	var sendErr error
	for i := 0; i < len(batch.Items) && sendErr == nil; i++ {
		item := &batch.Items[i]
		if item.Message.Ingress == s.bridge.Name && item.Topic == item.Message.Topic {
			continue
		}
		if t := s.sent[item.Mark]; t == nil || t.Failed() {
			if t, sendErr = s.bridge.Publish(ctx, s.client, s.translate(item)); sendErr != nil {
				break
			}
			s.sent[item.Mark] = t
		}
		items = append(items, item)
	}
	return func(ctx context.Context) error {
		for _, item := range items {
			t := s.sent[item.Mark]
			if err := t.Wait(ctx); err != nil {
				return s.classify(err, item.Topic, ctx.Err() == nil && (len(batch.Items) > 1 || t.Culprit()))
			}
		}
		if sendErr != nil {
			return s.classify(sendErr, "", false)
		}
		for _, item := range items {
			delete(s.sent, item.Mark)
		}
		return nil
	}, nil
}

// classify makes a Refusal of what is wrong with a message itself, if blaming
// the batch cannot make a dead letter of an innocent one.
func (s *session) classify(err error, topic string, blame bool) error {
	refused := new(wire.Error)
	errors.As(err, &refused)
	err = fmt.Errorf("MQTT broker %s: %w", s.bridge.Address, err)
	switch refused.Reason {
	case wire.PacketTooLarge, wire.TopicNameInvalid, wire.PayloadFormatInvalid, wire.MalformedPacket:
		if blame {
			return &egress.Refusal{Reason: err}
		}
	case wire.NotAuthorized:
		return fmt.Errorf("%w; let this client publish to %q, or change the route", err, topic)
	case wire.SessionTakenOver:
		return fmt.Errorf("%w; give this bridge a client_id of its own", err)
	default:
	}
	return err
}

func (s *session) Alive(context.Context) error {
	if err := s.client.Err(); err != nil {
		return s.classify(err, "", false)
	}
	return nil
}

// Close leaves the connection to the other lanes. A dead one closes itself.
func (s *session) Close() {}
