package amqp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"strings"
	"time"

	"github.com/Azure/go-amqp"

	"sluice/egress"
	"sluice/internal/message"
	"sluice/internal/wire/socket"
)

const maxSenders = 1024

var (
	// ActiveMQ reads more into an address with any of , * > ? : in it, and keeps
	// "ActiveMQ." for itself.
	addresses = message.Naming{
		Dots: true, Allowed: message.Plain, MaxBytes: 200,
		Reserved: func(name string) bool { return strings.HasPrefix(strings.ToLower(name), "activemq.") },
	}
	propertyNames = message.Naming{MaxBytes: 255, Reserved: func(name string) bool {
		return strings.HasPrefix(name, "JMS") || strings.HasPrefix(name, "AMQ_") || strings.HasPrefix(name, "_AMQ") || name == "scheduledJobId"
	}}
)

type session struct {
	*egress.Pipeline
	cfg    *Config
	lane   message.Lane
	addr   string
	prefix string

	socket  *socket.Watched
	conn    *amqp.Conn
	channel *amqp.Session
	senders map[string]*amqp.Sender // the batch in flight's
}

// Terms keep a batch to what a broker that syncs each message can take in good time.
func (s *session) Terms() egress.Terms { return egress.Terms{Messages: 256} }

func (s *session) Prepare(_ context.Context, item *egress.Item) error {
	item.Topic = addresses.Map(item.Topic)
	return nil
}

// guard cuts the connection if ctx ends, since nothing else ends a write in progress.
func (s *session) guard(ctx context.Context) (stop func() bool) {
	return context.AfterFunc(ctx, func() { s.socket.Close() })
}

func optional(text string) *string {
	if text == "" {
		return nil
	}
	return new(egress.Text(text))
}

func (s *session) translate(item *egress.Item) *amqp.Message {
	m := item.Message
	out := &amqp.Message{
		Data:                  [][]byte{m.Payload},
		Header:                &amqp.MessageHeader{Durable: true, Priority: item.Priority(s.lane)},
		ApplicationProperties: egress.Table[any](item.Properties(), propertyNames),
		Properties: &amqp.MessageProperties{
			MessageID: m.ID.String(), CreationTime: new(time.Unix(0, m.Time)), GroupID: optional(string(item.Key)),
		},
	}
	if m.Correlation != "" {
		out.Properties.CorrelationID = egress.Text(m.Correlation)
	}
	if m.ReplyTo != "" {
		out.Properties.ReplyTo = new(s.prefix + addresses.Map(m.ReplyTo))
	}
	if item.TTL > 0 && item.TTL.Milliseconds() <= math.MaxInt32 {
		out.Header.TTL = max(item.TTL, time.Millisecond)
	}
	if delay := item.Delay(s.cfg.Delay); delay > 0 {
		out.Annotations = amqp.Annotations{"x-opt-delivery-delay": delay.Milliseconds() + 1}
	}
	return out
}

func (s *session) sender(ctx context.Context, address string) (sender *amqp.Sender, err error) {
	sender = s.senders[address]
	if sender == nil {
		sender, err = s.channel.NewSender(ctx, s.prefix+address, &amqp.SenderOptions{
			SettlementMode: amqp.SenderSettleModeUnsettled.Ptr(), TargetCapabilities: []string{s.cfg.kind()},
		})
		if err == nil {
			s.senders[strings.Clone(address)] = sender
		}
	}
	return sender, err
}

func (s *session) Send(_ context.Context, batch *egress.Batch) (func(context.Context) error, error) {
	return s.Carry(batch, s.publish), nil
}

func (s *session) publish(ctx context.Context, items []egress.Outgoing) (failure error) {
	defer s.guard(ctx)()
	if len(s.senders) > maxSenders {
		for address, sender := range s.senders {
			delete(s.senders, address)
			if err := sender.Close(ctx); err != nil {
				return s.explain(err)
			}
		}
	}
	receipts, missing := make([]amqp.SendReceipt, 0, len(items)), map[string]error{}
	for i := range items {
		var receipt amqp.SendReceipt
		p := &items[i]
		p.Missing = missing[p.Topic]
		if p.Missing == nil {
			sender, err := s.sender(ctx, p.Topic)
			if c := condition(err); (c == amqp.ErrCondNotFound || c == amqp.ErrCondUnauthorizedAccess) && s.conn.Err() == nil {
				p.Missing = fmt.Errorf("%s %s: %w; create it, and let this user send to it", s.cfg.kind(), p.Topic, err)
				missing[p.Topic], err = p.Missing, nil
			} else if err == nil {
				receipt, err = sender.SendWithReceipt(ctx, s.translate(p.Item), nil)
			}
			if err != nil {
				failure = err
				break
			}
		}
		receipts = append(receipts, receipt)
	}
	for i := range receipts {
		if p := &items[i]; p.Missing == nil {
			state, err := receipts[i].Wait(ctx)
			err = outcome(state, err)
			p.Taken, failure = err == nil, cmp.Or(failure, err)
			p.Deferred = err != nil && state != nil && !errors.As(s.classify(err), new(*egress.Refusal))
			s.Progress()
		}
	}
	return s.classify(failure)
}

// outcome is nil only for accepted. The library's Send is nil for released and modified too.
func outcome(state amqp.DeliveryState, err error) error {
	if rejected, ok := state.(*amqp.StateRejected); ok && rejected.Error != nil {
		return rejected.Error
	}
	if _, ok := state.(*amqp.StateAccepted); !ok && err == nil {
		return fmt.Errorf("the broker did not accept a message: %T", state)
	}
	return err
}

func condition(err error) amqp.ErrCond {
	if e, ok := errors.AsType[*amqp.Error](err); ok {
		return e.Condition
	}
	return ""
}

func (s *session) classify(err error) error {
	if err == nil {
		return nil
	}
	if condition(err) == amqp.ErrCondMessageSizeExceeded {
		return &egress.Refusal{Reason: fmt.Errorf("the message is too large for the broker (%w); raise its limit", err)}
	}
	// Artemis keeps a large payload in a file of its own, but the headers must fit its journal.
	if strings.Contains(err.Error(), "AMQ149005") {
		return &egress.Refusal{Reason: fmt.Errorf("the message's headers are too large for the broker (%w); raise its journal-buffer-size", err)}
	}
	// ActiveMQ Classic tells no size limit. On a message above it, it hangs up with the decode
	// error that it gives for any fault in reading.
	if condition(err) == amqp.ErrCondDecodeError {
		return &egress.HangUp{Cause: fmt.Errorf("%w; if the message is too large, raise the broker's wireFormat.maxFrameSize", s.explain(err))}
	}
	if condition(err) == "" && s.socket.HungUp() {
		return &egress.HangUp{Cause: s.explain(err)}
	}
	return s.explain(err)
}

func (s *session) explain(err error) error { return fmt.Errorf("amqp broker at %s: %w", s.addr, err) }

func (s *session) Alive(context.Context) error {
	select {
	case <-s.conn.Done():
		return s.explain(cmp.Or(s.conn.Err(), net.ErrClosed))
	default:
		return nil
	}
}

func (s *session) Close() {
	defer time.AfterFunc(closeTimeout, func() { s.socket.Close() }).Stop()
	s.conn.Close()
}
