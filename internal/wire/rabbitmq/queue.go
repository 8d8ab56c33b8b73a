package rabbitmq

import (
	"cmp"
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"sluice/internal/config"
)

// DefaultExchange is RabbitMQ's name for the exchange that has none on the wire, and
// that gives a message to the queue which its routing key names.
const DefaultExchange = "amq.default"

// Exchange returns the configured exchange, or the one that is used without.
func Exchange(configured string) string { return cmp.Or(configured, "amq.topic") }

// A Queue is a durable queue to declare and bind.
type Queue struct {
	// Name is required.
	Name string `yaml:"name"`
	// Type is quorum, the default, classic or stream.
	Type string `yaml:"type"`
	// Bind lists binding keys in RabbitMQ's own syntax. The default is #.
	Bind []string `yaml:"bind"`
	// Headers is what a headers exchange matches, x-match included.
	Headers map[string]string `yaml:"headers"`
	// Priority gives a classic queue ten levels of priority. The default is false.
	Priority bool `yaml:"priority"`
}

func (q *Queue) kind() string { return cmp.Or(strings.ToLower(q.Type), "quorum") }

// CheckName reports a name that AMQP cannot carry.
func CheckName(name string, f config.Faults) {
	if len(name) > MaxName {
		f.Addf("must be at most %d bytes", MaxName)
	}
}

// Check reports what is wrong with the settings.
func (q *Queue) Check(f config.Faults) {
	if q.Name == "" {
		f.Addf("the queue has no name; add name: NAME")
	}
	CheckName(q.Name, f.At("name"))
	for i, key := range q.Bind {
		CheckName(key, f.At("bind", i))
	}
	for name := range q.Headers {
		CheckName(name, f.At("headers"))
	}
	f.At("type").OneOf(q.kind(), "quorum", "classic", "stream")
	if q.Priority && q.kind() != "classic" {
		f.At("priority").Addf("only a classic queue is declared with priorities; add type: classic")
	}
}

// Declare creates the queue unless it is there, and binds it to the exchange.
func (c *Conn) Declare(q Queue, exchange string) error {
	settings := amqp.Table{amqp.QueueTypeArg: q.kind()}
	if q.Priority {
		settings["x-max-priority"] = 9
	}
	if _, err := c.QueueDeclare(q.Name, true, false, false, false, settings); err != nil {
		return fmt.Errorf("declaring queue %q: %w", q.Name, err)
	}
	if exchange == DefaultExchange {
		return nil
	}
	match, keys := amqp.Table{}, q.Bind
	for name, value := range q.Headers {
		match[name] = value
	}
	if len(keys) == 0 {
		keys = []string{"#"}
	}
	for _, key := range keys {
		if err := c.QueueBind(q.Name, key, exchange, false, match); err != nil {
			return fmt.Errorf("binding queue %q: %w", q.Name, err)
		}
	}
	return nil
}
