// Package rabbitmq takes messages from a RabbitMQ queue, at least once and in order. It
// acknowledges a message only when it is on this site's disk, so the broker sends again
// whatever a crash cuts short.
package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"math"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"sluice/ingress"
	"sluice/ingress/source"
	"sluice/internal/config"
	wire "sluice/internal/wire/rabbitmq"
	"sluice/routing"
)

// ackGrace is how long an ack may take to write after its session has ended.
const ackGrace = time.Second

var errCancelled = errors.New("the broker cancelled the consumer, as it does when the queue is deleted")

// Config is an ingress of type rabbitmq.
type Config struct {
	wire.Broker `yaml:",inline"`

	// Queue is the queue to consume, and is required.
	Queue string `yaml:"queue"`
	// QueueType is quorum or classic, and has Sluice declare the queue. By default it must exist.
	QueueType string `yaml:"queue_type"`
	// Bind lists the keys by which a declared queue is bound to Exchange. The default is none.
	Bind []string `yaml:"bind"`
	// Exchange is what Bind binds to. The default is amq.topic.
	Exchange string `yaml:"exchange"`
	// Topic is a template for the topic that a message has in Sluice. The default is its
	// routing key with slashes for the dots.
	Topic string `yaml:"topic"`
	// Prefetch is the most messages that the broker sends ahead of their acks. The default is 256.
	Prefetch int `yaml:"prefetch"`
}

// Check reports what is wrong with the settings.
func (c *Config) Check(f config.Faults) {
	c.Broker.Check(f)
	if c.Queue == "" {
		f.At("queue").Addf("name the queue to consume, as in queue: commands")
	}
	wire.CheckName(c.Queue, f.At("queue"))
	wire.CheckName(c.Exchange, f.At("exchange"))
	for i, key := range c.Bind {
		wire.CheckName(key, f.At("bind", i))
	}
	if c.QueueType != "" {
		f.At("queue_type").OneOf(strings.ToLower(c.QueueType), "quorum", "classic")
	} else if len(c.Bind) > 0 {
		f.At("bind").Addf("applies only to a queue that Sluice declares; add queue_type: quorum")
	}
	if c.Exchange != "" && len(c.Bind) == 0 {
		f.At("exchange").Addf("applies only to bindings; add bind, or remove this key")
	}
	routing.ParseTemplate(c.Topic, f.At("topic"))
	if c.Prefetch < 0 || c.Prefetch > math.MaxUint16 {
		f.At("prefetch").Addf("must be from 1 to %d", math.MaxUint16)
	}
}

// A Consumer reads one queue.
type Consumer struct {
	cfg   Config
	input *ingress.Input
	topic *routing.Template
}

// New returns a consumer for a config that has passed Check. It connects to nothing.
func New(cfg Config, input *ingress.Input) *Consumer {
	return &Consumer{cfg: cfg, input: input, topic: routing.ParseTemplate(cfg.Topic, config.NewFaults())}
}

// Open starts to consume the queue.
func (c *Consumer) Open(ctx context.Context) (source.Session, error) {
	conn, err := c.cfg.Dial(ctx, c.input.Site()+"/"+c.input.Name)
	if err != nil {
		return nil, err
	}
	defer conn.Guard(ctx)()
	deliveries, err := c.subscribe(conn)
	if err != nil {
		conn.Close()
		return nil, conn.Explain(err)
	}
	return &session{c, conn, deliveries}, nil
}

func (c *Consumer) subscribe(conn *wire.Conn) (<-chan amqp.Delivery, error) {
	if c.cfg.QueueType != "" {
		exchange := wire.DefaultExchange
		if len(c.cfg.Bind) > 0 {
			exchange = wire.Exchange(c.cfg.Exchange)
		}
		if err := conn.Declare(wire.Queue{Name: c.cfg.Queue, Type: c.cfg.QueueType, Bind: c.cfg.Bind}, exchange); err != nil {
			return nil, err
		}
	}
	if err := conn.Qos(cmp.Or(c.cfg.Prefetch, 256), 0, false); err != nil {
		return nil, err
	}
	return conn.Consume(c.cfg.Queue, "sluice", false, false, false, false, nil)
}

type session struct {
	consumer   *Consumer
	conn       *wire.Conn
	deliveries <-chan amqp.Delivery
}

func (s *session) Publisher() *ingress.Publisher {
	return s.consumer.input.Publisher(s.consumer.cfg.Queue)
}

func (s *session) Close() { s.conn.Close() }

func (s *session) Watch(ctx context.Context, up func(error)) error {
	up(nil)
	select {
	case <-s.conn.NotifyClose(make(chan *amqp.Error, 1)):
		return s.conn.Explain(cmp.Or(s.conn.Err(), error(amqp.ErrClosed)))
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Read stages all that came during the last commit, and acknowledges it with one ack.
func (s *session) Read(ctx context.Context, batch *source.Batch) error {
	var last amqp.Delivery
	var more bool
	select {
	case last, more = <-s.deliveries:
	case <-ctx.Done():
		return ctx.Err()
	}
	if !more {
		return s.conn.Explain(cmp.Or(s.conn.Err(), errCancelled))
	}
	for c := s.consumer; more; last, more = s.next(last) {
		m := c.translate(&last)
		batch.Admit(&m, c.topic, c.cfg.Queue, "queue", c.cfg.Queue, "routing_key", last.RoutingKey)
		if batch.Full() {
			break
		}
	}
	batch.Ack = func() error {
		// A broker that has stopped reading must not hold up a stop.
		limited, cancel := ingress.WithGrace(ctx, ackGrace)
		defer cancel()
		defer s.conn.Guard(limited)()
		if err := last.Ack(true); err != nil {
			return s.conn.Explain(cmp.Or(s.conn.Err(), err))
		}
		return nil
	}
	return nil
}

// next returns a delivery that is at hand, or else the last. The library hands them over
// one by one from a goroutine of its own, which needs a moment between two.
func (s *session) next(last amqp.Delivery) (amqp.Delivery, bool) {
	select {
	case d, ok := <-s.deliveries:
		if ok {
			return d, true
		}
	case <-time.After(100 * time.Microsecond):
	}
	return last, false
}
