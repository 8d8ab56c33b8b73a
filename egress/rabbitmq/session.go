package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"sluice/egress"
	"sluice/internal/message"
	wire "sluice/internal/wire/rabbitmq"
)

const (
	batchMessages = 4096
	// maxExpiry is the longest that the broker takes.
	maxExpiry = 10 * 365 * 24 * time.Hour
	// propertyBytes covers a header frame's fixed fields and its short strings.
	propertyBytes = 64 + 4*wire.MaxName
)

// The broker routes by CC and BCC and reads x-death, and fails on text in any of them.
var headerNames = message.Naming{
	MaxBytes: wire.MaxName,
	Reserved: func(name string) bool { return name == "CC" || name == "BCC" || name == "x-death" },
}

// The broker closes the channel on a message that asks for a direct reply, which is for consumers.
var replyNames = message.Naming{Dots: true, MaxBytes: wire.MaxName, Reserved: func(name string) bool { return name == "amq.rabbitmq.reply-to" }}

type session struct {
	*egress.Pipeline
	conn     *wire.Conn
	lane     message.Lane
	exchange string
	returns  <-chan amqp.Return
}

func (s *session) Terms() egress.Terms { return egress.Terms{Messages: batchMessages, Bytes: 2 << 20} }

// Prepare refuses headers that overflow their one frame, on which the broker would
// hang up without saying which message was at fault.
func (s *session) Prepare(_ context.Context, item *egress.Item) error {
	item.Topic = wire.RoutingKeys.Map(item.Topic)
	m, frame := item.Message, s.conn.Connection.Config.FrameSize
	if frame == 0 || len(m.Headers) == 0 && len(item.Key)+len(m.Topic)+len(m.ContentType)+len(m.ReplyTo)+len(m.Correlation) < 1<<10 {
		return nil
	}
	size := propertyBytes
	for name, value := range item.Properties() {
		size += len(headerNames.Map(name)) + len(egress.Text(value)) + 6
	}
	if size > frame {
		return egress.Refusef("the message's headers are too large: they have %d bytes, and rabbitmq's frame_max is %d", size, frame)
	}
	return nil
}

func (s *session) translate(item *egress.Item) amqp.Publishing {
	m := item.Message
	p := amqp.Publishing{
		Body: m.Payload, Headers: egress.Table[any](item.Properties(), headerNames), DeliveryMode: amqp.Persistent,
		Priority: item.Priority(s.lane), Timestamp: time.Unix(0, m.Time), MessageId: m.ID.String(),
		ContentType: short(m.ContentType), CorrelationId: short(m.Correlation),
	}
	if m.ReplyTo != "" {
		p.ReplyTo = replyNames.Map(m.ReplyTo)
	}
	if item.TTL > 0 && item.TTL <= maxExpiry {
		p.Expiration = strconv.FormatInt(max(item.TTL.Milliseconds(), 1), 10)
	}
	return p
}

// short leaves what a property cannot hold to the header of the same name.
func short(value string) string {
	value = egress.Text(value)
	if len(value) > wire.MaxName {
		return ""
	}
	return value
}

func (s *session) Send(_ context.Context, batch *egress.Batch) (func(context.Context) error, error) {
	return s.Carry(batch, s.publish), nil
}

func (s *session) publish(ctx context.Context, items []egress.Outgoing) error {
	defer s.conn.Guard(ctx)()
	exchange := s.exchange
	if exchange == wire.DefaultExchange {
		exchange = ""
	}
	var failure error
	confirms := make([]*amqp.DeferredConfirmation, 0, len(items))
	flush := s.conn.Gather()
	for _, p := range items {
		confirm, err := s.conn.PublishWithDeferredConfirm(exchange, p.Topic, true, false, s.translate(p.Item))
		if err != nil {
			failure = err
			break
		}
		confirms = append(confirms, confirm)
	}
	flush()
	for i, confirm := range confirms {
		// A channel that closes answers for all that it has not, so this ends with ctx.
		items[i].Taken = confirm.Wait()
		items[i].Deferred = !items[i].Taken && s.conn.Err() == nil
		s.Progress()
		if !items[i].Taken && failure == nil {
			failure = fmt.Errorf("a queue for routing key %q is full or has no leader; drain it, or raise its limit", items[i].Topic)
		}
	}
	s.markReturned(items)
	s.markDenied(items)
	if failure == nil {
		return nil
	}
	return s.classify(cmp.Or(s.conn.Err(), failure))
}

// markReturned takes back the confirms of messages that no queue took. A return comes
// before its confirm, so all are here.
func (s *session) markReturned(items []egress.Outgoing) {
	if len(s.returns) == 0 {
		return
	}
	returned := map[[2]string]bool{}
	for len(s.returns) > 0 {
		r := <-s.returns
		returned[[2]string{r.MessageId, r.RoutingKey}] = true
	}
	for i := range items {
		if p := &items[i]; returned[[2]string{p.Message.ID.String(), p.Topic}] {
			p.Taken, p.Missing = false, fmt.Errorf("no queue takes routing key %q from rabbitmq exchange %s; bind one", p.Topic, s.exchange)
		}
	}
}

// markDenied finds the routing key that a topic permission has closed the channel for.
func (s *session) markDenied(items []egress.Outgoing) {
	refusal, ok := errors.AsType[*amqp.Error](s.conn.Err())
	if !ok || refusal.Code != amqp.AccessRefused {
		return
	}
	for i := range items {
		if p := &items[i]; !p.Taken && strings.Contains(refusal.Reason, "topic '"+p.Topic+"' in exchange") {
			p.Missing = fmt.Errorf("rabbitmq does not let this user publish with routing key %q; widen its topic permissions", p.Topic)
		}
	}
}

// classify finds the one error that is a message's own: the size check of rabbit_channel.
// The other failed preconditions are about properties, which translate keeps valid.
func (s *session) classify(err error) error {
	if e, ok := errors.AsType[*amqp.Error](err); ok && e.Code == amqp.PreconditionFailed && strings.Contains(e.Reason, "message size") {
		return &egress.Refusal{Reason: fmt.Errorf("the message is too large for rabbitmq (%s); raise its max_message_size", e.Reason)}
	}
	if s.conn.HungUp() {
		return &egress.HangUp{Cause: s.conn.Explain(err)}
	}
	return s.conn.Explain(err)
}

func (s *session) Alive(context.Context) error {
	if err := s.conn.Err(); err != nil {
		return s.conn.Explain(err)
	}
	return nil
}

func (s *session) Close() { s.conn.Close() }
