// Package mqtt delivers to another MQTT broker at QoS 1: at least once, and in
// order. It is the outbound half of a bridge, and never returns a message to
// the topic and broker that it came from.
package mqtt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"sluice/egress"
	"sluice/internal/broker"
	"sluice/internal/message"
	wire "sluice/internal/wire/mqtt"
)

const (
	// answerTime is short, since a broker above its rate limit drops a message without a word.
	answerTime = 10 * time.Second
	// hangUpTime is how soon after a denial the end of the connection is put down to it.
	hangUpTime = 1500 * time.Millisecond
	// maxTickets bounds what a lane remembers of messages that are never sent again.
	maxTickets = 1 << 16
)

// A Destination is one broker.
type Destination struct {
	bridge *wire.Bridge
	lanes  [message.Lanes]lane
	pace   pace

	// The lanes share one connection, and hold this for reading while they use it. A lane
	// holds it for writing to learn whether the broker hangs up because of its message.
	sharing sync.RWMutex
}

// A lane is what outlasts a session.
type lane struct {
	pipeline egress.Pipeline
	// unanswered has the ticket of each message that was sent and that the broker has not
	// answered. It belongs to the batch in flight.
	unanswered map[message.Mark]*wire.Ticket

	client   atomic.Pointer[wire.Client]
	progress atomic.Uint64 // the client's, when last looked at
}

// New returns the destination at the far end of a bridge.
func New(bridge *wire.Bridge) *Destination {
	d := &Destination{bridge: bridge}
	for i := range d.lanes {
		l := &d.lanes[i]
		l.unanswered = map[message.Mark]*wire.Ticket{}
		l.pipeline.AnswerTime, l.pipeline.Blocked = answerTime, l.lineIsBusy
		// Version 3.1.1 has no refusal, but a broker above its rate limit drops a message all the same.
		l.pipeline.Lockstep = egress.Lockstep{On: true, Always: bridge.StrictOrder()}
	}
	return d
}

// lineIsBusy reports whether a large packet has been crossing since it was last asked.
func (l *lane) lineIsBusy() bool {
	now := l.client.Load().Progress()
	return l.progress.Swap(now) != now
}

// Close ends the bridge, both ways.
func (d *Destination) Close() error { return d.bridge.Close() }

// Open connects, unless another lane or the inbound half has.
func (d *Destination) Open(ctx context.Context, id message.Lane) (egress.Session, error) {
	c, err := d.bridge.Client(ctx)
	if err != nil {
		return nil, err
	}
	if most := c.Connack.MaxQoS; most != nil && *most == 0 {
		return nil, fmt.Errorf("MQTT broker %s takes only QoS 0, so it cannot confirm anything; let it take QoS 1", d.bridge.Address())
	}
	l := &d.lanes[id]
	l.client.Store(c)
	return &session{Pipeline: &l.pipeline, destination: d, lane: l, client: c}, nil
}

type session struct {
	*egress.Pipeline
	destination *Destination
	lane        *lane
	client      *wire.Client
}

func (s *session) Terms() egress.Terms { return egress.Terms{InFlight: 1} }

func (s *session) translate(item *egress.Item) *message.Message {
	from := item.Message
	m := &message.Message{
		Topic: s.destination.bridge.RemoteTopic(item.Topic), Payload: from.Payload, QoS: 1, TTL: item.TTL, Text: from.Text,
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
// permission, and the messages would be parked for good.
func (s *session) Prepare(_ context.Context, item *egress.Item) error {
	item.Topic = wire.Name(item.Topic)
	m := s.translate(item)
	if (strings.HasPrefix(m.Topic, "$SYS") || strings.HasPrefix(m.Topic, "$share")) && !broker.IsBridgeState(m.Topic) {
		return egress.Refusef("MQTT topic %q is the broker's own; give the route another topic", m.Topic)
	}
	if err := message.CheckTopic(m.Topic); err != nil {
		return egress.Refusef("with the bridge's prefixes, %w", err)
	}
	if err := s.client.Check(m); err != nil {
		return &egress.Refusal{Reason: err}
	}
	return nil
}

func (s *session) Send(_ context.Context, batch *egress.Batch) (func(context.Context) error, error) {
	return s.Carry(batch, s.publish), nil
}

func (s *session) publish(ctx context.Context, items []egress.Outgoing) error {
	d := s.destination
	last, wasDenied := s.lane.unanswered[items[0].Mark], s.WasMissing(items[0].Topic)
	if wasDenied || len(items) == 1 && last != nil && last.Lost() {
		d.sharing.Lock()
		defer d.sharing.Unlock()
	} else {
		d.sharing.RLock()
		defer d.sharing.RUnlock()
	}
	if wasDenied {
		s.client.ExpectDenial()
	}
	s.lane.lineIsBusy()
	if len(s.lane.unanswered) > maxTickets {
		clear(s.lane.unanswered)
	}

	var sendErr, failure error
	tickets := make([]*wire.Ticket, 0, len(items))
	for i := range items {
		t, err := s.send(ctx, items[i].Item)
		if err != nil {
			sendErr = d.bridge.Explain(err)
			break
		}
		tickets = append(tickets, t)
		if i > 0 {
			s.Progress() // the window or the pace can make a round take long to send
		}
	}
	for i, t := range tickets {
		failure = cmp.Or(failure, s.await(ctx, &items[i], t))
	}
	if errors.Is(context.Cause(ctx), context.DeadlineExceeded) && cmp.Or(failure, sendErr) != nil {
		// MQTT lets a message be sent again only on a new connection.
		s.client.Abort(errors.New("the broker has left a message unanswered"))
		d.pace.dropped()
	}
	if slices.ContainsFunc(items, func(out egress.Outgoing) bool { return out.Missing != nil }) {
		go s.watchForHangUp()
	}
	if slices.ContainsFunc(items, func(out egress.Outgoing) bool { return out.Deferred || out.Missing != nil }) {
		// An ack that is still to come could be for a message that has overtaken that one.
		maps.DeleteFunc(s.lane.unanswered, func(_ message.Mark, t *wire.Ticket) bool { return !t.Lost() })
	}
	return cmp.Or(failure, sendErr)
}

// watchForHangUp is for a broker that answers a denied message and then hangs up, as Mosquitto 2.0.11 does.
func (s *session) watchForHangUp() {
	select {
	case <-s.client.Done():
		s.HungUp()
	case <-time.After(hangUpTime):
	}
}

// send returns a nil ticket for a message that has come from where it is going.
func (s *session) send(ctx context.Context, item *egress.Item) (*wire.Ticket, error) {
	d := s.destination
	if item.Message.Ingress == d.bridge.Name && item.Topic == wire.Name(item.Message.Topic) {
		return nil, nil
	}
	last := s.lane.unanswered[item.Mark]
	if last != nil && !last.Lost() {
		return last, nil // an earlier session sent it on this connection
	}
	if err := d.pace.wait(ctx); err != nil {
		return nil, err
	}
	t, err := d.bridge.Publish(ctx, s.client, s.translate(item), last)
	if err == nil {
		s.lane.unanswered[item.Mark] = t
	}
	return t, err
}

// await records the broker's answer to one message, and returns an error unless that lets
// the lane go on.
func (s *session) await(ctx context.Context, out *egress.Outgoing, t *wire.Ticket) error {
	if t == nil {
		out.Taken = true
		return nil
	}
	if err := t.Wait(ctx); !t.Done() {
		out.Deferred = errors.Is(context.Cause(ctx), context.DeadlineExceeded)
		return err
	}
	if !t.Lost() {
		delete(s.lane.unanswered, out.Mark)
	}
	if err := t.Wait(ctx); err != nil {
		return s.classify(out, t, err)
	}
	s.Progress()
	out.Taken = true
	s.destination.pace.taken()
	return nil
}

// classify blames a message only if the broker's answer can be about no other.
func (s *session) classify(out *egress.Outgoing, t *wire.Ticket, err error) error {
	var reason wire.Reason
	if refused, ok := errors.AsType[*wire.Error](err); ok {
		reason = refused.Reason
	}
	explained := fmt.Errorf("MQTT broker %s: %w", s.destination.bridge.Address(), err)
	switch reason {
	case wire.NotAuthorized:
		if t.Culprit() {
			out.Missing = fmt.Errorf("%w; let this client publish to %q, or change the route", explained, out.Topic)
			delete(s.lane.unanswered, out.Mark)
			return nil
		}
		return &egress.HangUp{Cause: explained}
	case wire.PacketTooLarge, wire.TopicNameInvalid, wire.PayloadFormatInvalid, wire.MalformedPacket:
		if t.Culprit() {
			delete(s.lane.unanswered, out.Mark)
			return &egress.Refusal{Reason: explained, Rejected: map[message.Mark]error{out.Mark: explained}}
		}
		return &egress.HangUp{Cause: explained}
	case wire.UnspecifiedError, wire.ProtocolError, wire.ImplementationError:
		if t.Lost() {
			return &egress.HangUp{Cause: explained}
		}
		// A broker's rules or extensions give these codes, and may do so for good.
		out.Missing = fmt.Errorf("%w; see what the broker's log says of %q", explained, out.Topic)
		return nil
	default:
		if errors.Is(err, wire.ErrHungUp) {
			return &egress.HangUp{Cause: explained}
		}
	}
	out.Deferred = !t.Lost()
	return s.destination.bridge.Explain(err)
}

func (s *session) Alive(context.Context) error {
	if err := s.client.Err(); err != nil {
		return s.destination.bridge.Explain(err)
	}
	return nil
}

// Close leaves the connection to the other lanes. A dead one closes itself.
func (s *session) Close() {}
