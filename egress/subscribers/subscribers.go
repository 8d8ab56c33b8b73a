// Package subscribers is the built-in egress that hands routed messages to local
// subscribers, exactly once: its cursor is written in the commit that queues them.
package subscribers

import (
	"context"
	"fmt"

	"sluice/buffer"
	"sluice/egress"
	"sluice/internal/broker"
	"sluice/internal/message"
)

// Name is what routes call this egress.
const Name = "subscribers"

// A Destination is the subscribers of this site.
type Destination struct {
	buffer *buffer.Buffer
	broker *broker.Broker
	direct func(ingress string) bool
}

// New returns the destination. A message that subscribers were offered as it came in
// is not handed over again under the same topic. Format 1 did not record that, so for
// its messages direct says whether an ingress is one for devices.
func New(buf *buffer.Buffer, b *broker.Broker, direct func(ingress string) bool) *Destination {
	return &Destination{buf, b, direct}
}

// Open reads how far the lane has been handed over.
func (d *Destination) Open(ctx context.Context, lane message.Lane) (egress.Session, error) {
	// The lane's last session may have left a batch on its way to the disk.
	if err := d.buffer.Latest().Wait(ctx); err != nil {
		return nil, err
	}
	s := &session{Destination: d, key: "subscribers/cursor/" + lane.String()}
	data, found, err := d.buffer.Get(s.key)
	if found {
		s.held, err = message.ParseCursor(data)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read how far subscribers have got: %w", err)
	}
	return s, nil
}

type session struct {
	*Destination
	key  string
	held message.Cursor
}

func (s *session) Terms() egress.Terms {
	return egress.Terms{KeepsCursor: true, Cursor: s.held, Commands: true, Messages: 1024}
}

func (s *session) Send(ctx context.Context, batch *egress.Batch) (func(context.Context) error, error) {
	var staged buffer.Batch
	defer staged.Reset()
	now := s.buffer.Now()
	for i := range batch.Items {
		item := &batch.Items[i]
		m := *item.Message
		m.Topic, m.Key, m.Received, m.TTL = item.Topic, item.Key, now, item.TTL
		if item.Topic == item.Message.Topic && s.offered(item.Message) {
			if item.AddsRetain {
				s.broker.Retain(&staged, &m)
			}
			continue
		}
		if _, err := s.broker.Offer(&staged, &m); err != nil {
			// Waiting for one queue's consumer would hold up every subscriber.
			return nil, &egress.Refusal{Reason: fmt.Errorf("%q: %w", item.Topic, err)}
		}
	}
	staged.Put(s.key, batch.Cursor.Append(nil))
	receipt, err := s.buffer.Submit(ctx, &staged)
	return receipt.Wait, err
}

func (s *session) offered(m *message.Message) bool {
	return m.Offer == message.Offered || m.Offer == message.OfferUnknown && s.direct(m.Ingress)
}

func (s *session) Prepare(_ context.Context, item *egress.Item) error {
	if broker.IsSystem(item.Topic) {
		return egress.Refusef("only Sluice publishes under $SYS/; change the route's topic")
	}
	return nil
}

func (s *session) Alive(context.Context) error { return nil }
func (s *session) Close()                      {}
