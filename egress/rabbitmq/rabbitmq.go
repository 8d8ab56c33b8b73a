// Package rabbitmq delivers to a RabbitMQ exchange, at least once and in order. A
// message counts as delivered when the broker has confirmed it and has not returned it,
// so only once a queue has it. One that no queue takes is parked under its routing key.
package rabbitmq

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"sluice/egress"
	"sluice/internal/config"
	"sluice/internal/message"
	wire "sluice/internal/wire/rabbitmq"
)

// Config is an egress of type rabbitmq.
type Config struct {
	wire.Broker `yaml:",inline"`

	// Exchange is where messages are published. The default is amq.topic.
	Exchange string `yaml:"exchange"`
	// ExchangeType is direct, topic, fanout or headers, and has Sluice declare the
	// exchange. By default it must exist.
	ExchangeType string `yaml:"exchange_type"`
	// Queues are declared, and bound to the exchange. The default is none.
	Queues []wire.Queue `yaml:"queues"`
	// StrictOrder never sends a publisher's next message to a topic before the last is
	// confirmed, even if the egress then falls behind. The default is false.
	StrictOrder bool `yaml:"strict_order"`
}

// Check reports what is wrong with the settings.
func (c *Config) Check(f config.Faults) {
	c.Broker.Check(f)
	wire.CheckName(c.Exchange, f.At("exchange"))
	kind, exchange := strings.ToLower(c.ExchangeType), wire.Exchange(c.Exchange)
	if kind != "" {
		f.At("exchange_type").OneOf(kind, amqp.ExchangeDirect, amqp.ExchangeTopic, amqp.ExchangeFanout, amqp.ExchangeHeaders)
		if strings.HasPrefix(exchange, "amq.") {
			f.At("exchange_type").Addf("%s is the broker's own and cannot be declared; name another exchange, or remove this key", exchange)
		}
	}
	for i, q := range c.Queues {
		q.Check(f.At("queues", i))
		if len(q.Bind) == 0 && (kind == amqp.ExchangeDirect || exchange == "amq.direct") {
			f.At("queues", i).Addf("a direct exchange has no wildcards; list the routing keys under bind")
		}
	}
}

// A Destination is one exchange.
type Destination struct {
	cfg     Config
	name    string
	log     *slog.Logger
	lanes   [message.Lanes]egress.Pipeline
	blocked [message.Lanes]atomic.Pointer[string]
}

// Status is what the loop cannot see.
type Status struct {
	// Blocked is why the broker has stopped reading, such as "low on disk".
	Blocked string `json:"blocked,omitempty"`
}

// New returns a destination for a config that has passed Check. The broker lists its
// connections under the name.
func New(cfg Config, name string, log *slog.Logger) *Destination {
	d := &Destination{cfg: cfg, name: name, log: log}
	for lane := range d.lanes {
		// A blocked broker reads what it was sent when it can, so sending again would repeat it.
		d.lanes[lane].Blocked = func() bool { return d.blocked[lane].Load() != nil }
		d.lanes[lane].Lockstep = egress.Lockstep{On: true, Always: cfg.StrictOrder}
	}
	return d
}

// Status returns a snapshot.
func (d *Destination) Status() (status Status) {
	for lane := range d.blocked {
		if reason := d.blocked[lane].Load(); reason != nil {
			status.Blocked = *reason
		}
	}
	return status
}

// Open gives the lane a connection of its own, so that a backlog delays no other lane.
func (d *Destination) Open(ctx context.Context, lane message.Lane) (egress.Session, error) {
	conn, err := d.cfg.Dial(ctx, d.name+"/"+lane.String())
	if err != nil {
		return nil, err
	}
	defer conn.Guard(ctx)()
	s := &session{Pipeline: &d.lanes[lane], conn: conn, lane: lane, exchange: wire.Exchange(d.cfg.Exchange)}
	// The library drops a return that finds no room, so there is room for a whole batch.
	s.returns = conn.NotifyReturn(make(chan amqp.Return, batchMessages))
	go d.watch(lane, conn.Connection.NotifyBlocked(make(chan amqp.Blocking, 4)))
	err = d.declare(conn, s.exchange)
	if err == nil {
		err = conn.Confirm(false)
	}
	if err != nil {
		conn.Close()
		return nil, conn.Explain(err)
	}
	return s, nil
}

func (d *Destination) declare(conn *wire.Conn, exchange string) (err error) {
	if kind := strings.ToLower(d.cfg.ExchangeType); kind != "" {
		err = conn.ExchangeDeclare(exchange, kind, true, false, false, false, nil)
	} else if exchange != wire.DefaultExchange {
		err = conn.ExchangeDeclarePassive(exchange, "", true, false, false, false, nil)
	}
	if err != nil {
		return fmt.Errorf("exchange %q: %w", exchange, err)
	}
	for _, q := range d.cfg.Queues {
		if err := conn.Declare(q, exchange); err != nil {
			return err
		}
	}
	return nil
}

func (d *Destination) watch(lane message.Lane, notices <-chan amqp.Blocking) {
	var reason *string
	for notice := range notices {
		reason = nil
		if notice.Active {
			reason = &notice.Reason
			d.log.Warn("rabbitmq has stopped taking messages, and they wait; clear the broker's alarm", "cause", notice.Reason, "lane", lane)
		}
		d.blocked[lane].Store(reason)
	}
	d.blocked[lane].CompareAndSwap(reason, nil) // the next session may have begun
}
