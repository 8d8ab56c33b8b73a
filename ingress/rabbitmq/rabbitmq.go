// Package rabbitmq takes messages from a RabbitMQ queue, at least once and in order. It
// acknowledges a message only when it is on this site's disk, so the broker sends again
// whatever a crash cuts short.
package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"sluice/ingress"
	"sluice/internal/backoff"
	"sluice/internal/config"
	wire "sluice/internal/wire/rabbitmq"
	"sluice/routing"
)

const (
	stopGrace   = 3 * time.Second // for the acks that are owed
	commitBytes = 1 << 20
)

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
	cfg    Config
	input  *ingress.Input
	topic  *routing.Template
	status atomic.Pointer[Status]
}

// Status says whether the queue is being read, and if not why.
type Status struct {
	Connected bool   `json:"connected"`
	Cause     string `json:"cause,omitempty"`
}

// New returns a consumer for a config that has passed Check. It connects to nothing.
func New(cfg Config, input *ingress.Input) *Consumer {
	c := &Consumer{cfg: cfg, input: input, topic: routing.ParseTemplate(cfg.Topic, config.NewFaults())}
	c.status.Store(new(Status))
	return c
}

// Status returns a snapshot.
func (c *Consumer) Status() Status { return *c.status.Load() }

// Serve consumes, through any outage, until ctx ends.
func (c *Consumer) Serve(ctx context.Context) error {
	for retry := new(backoff.Timer); ctx.Err() == nil; retry.Wait(ctx) {
		err := c.connect(ctx)
		if ctx.Err() != nil {
			break
		}
		if before := c.status.Swap(&Status{Cause: err.Error()}); before.Cause != err.Error() {
			c.input.Log.Warn("cannot read the rabbitmq queue; trying again", "queue", c.cfg.Queue, "cause", err)
		}
	}
	return nil
}

func (c *Consumer) connect(stop context.Context) error {
	conn, err := c.cfg.Dial(stop, c.input.Site()+"/"+c.input.Name)
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := ingress.WithGrace(stop, stopGrace)
	defer cancel()
	defer conn.Guard(ctx)()

	deliveries, err := c.subscribe(conn)
	if err != nil {
		return conn.Explain(err)
	}
	defer c.input.Connected()()
	c.status.Store(&Status{Connected: true})
	c.input.Log.Info("reading a rabbitmq queue", "queue", c.cfg.Queue, "broker", conn.Addr)
	err = c.consume(ctx, stop, deliveries)
	return conn.Explain(cmp.Or(conn.Err(), err))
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

// consume commits together all that came during the last commit, and then acknowledges it.
func (c *Consumer) consume(ctx, stop context.Context, deliveries <-chan amqp.Delivery) error {
	publisher := c.input.Publisher(c.cfg.Queue)
	for stop.Err() == nil {
		var last amqp.Delivery
		select {
		case d, ok := <-deliveries:
			if last = d; !ok {
				return errors.New("the broker cancelled the consumer, as it does when the queue is deleted")
			}
		case <-stop.Done():
			continue
		}
		for size, more := 0, true; more; {
			m := c.translate(&last)
			publisher.Admit(&m, c.topic, c.cfg.Queue, "queue", c.cfg.Queue, "routing_key", last.RoutingKey)
			if size += len(last.Body); size >= commitBytes {
				break
			}
			last, more = next(deliveries, last)
		}
		receipt, err := publisher.Submit(stop)
		if err == nil {
			err = receipt.Wait(ctx)
		}
		if err != nil {
			return fmt.Errorf("storing its messages: %w", err)
		}
		if err := last.Ack(true); err != nil {
			return err
		}
	}
	return stop.Err()
}

// next returns a delivery that is at hand, or else the last. The library hands them over
// one by one from a goroutine of its own, which needs a moment between two.
func next(deliveries <-chan amqp.Delivery, last amqp.Delivery) (amqp.Delivery, bool) {
	select {
	case d, ok := <-deliveries:
		if ok {
			return d, true
		}
	case <-time.After(100 * time.Microsecond):
	}
	return last, false
}
