package stomp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"sluice/internal/broker"
	"sluice/internal/message"
	wire "sluice/internal/wire/stomp"
)

// The ack modes.
const (
	ackAuto       = "auto"
	ackCumulative = "client"
	ackIndividual = "client-individual"
)

// writeSize is about how much of a subscription's frames goes in one write.
const writeSize = 32 << 10

// A subscription is one SUBSCRIBE, with a goroutine that delivers to it.
type subscription struct {
	id, destination, filter, mode string

	durable broker.Durable
	implied bool // by a temporary reply address, with no SUBSCRIBE

	serial uint64 // on this connection
	prefix string // of its message ids, SESSION-SERIAL-, which a count completes
	feed   *broker.Feed
	stop   context.CancelFunc
	done   chan struct{} // closed when the goroutine has ended

	mu      sync.Mutex
	sent    uint64
	unacked []unacked // oldest first
}

type unacked struct {
	number   uint64
	delivery uint16
}

func (c *conn) subscribe(ctx context.Context, f *wire.Frame) error {
	sub := &subscription{
		id: strings.Clone(f.Get("id")), destination: strings.Clone(f.Get("destination")),
		mode: strings.Clone(cmp.Or(f.Get("ack"), ackAuto)),
	}
	if sub.id == "" && c.reader.Version == wire.V10 {
		sub.id = sub.destination
	}
	asked := cmp.Or(f.Get("prefetch-count"), f.Get("activemq.prefetchSize"), "0")
	window, err := strconv.ParseUint(asked, 10, 31)
	switch {
	case sub.destination == "":
		return errors.New("SUBSCRIBE needs a destination header, such as /topic/a.b")
	case sub.id == "" || len(sub.id) > maxName:
		return fmt.Errorf("SUBSCRIBE needs an id header of 1 to %d bytes", maxName)
	case sub.mode != ackAuto && sub.mode != ackCumulative && sub.mode != ackIndividual:
		return fmt.Errorf("ack %.40q is not auto, client or client-individual", sub.mode)
	case err != nil:
		return fmt.Errorf("the prefetch count %.40q is not a number", asked)
	}
	sub.filter = filterOf(c.names.resolve(sub.destination))
	if err := cmp.Or(checkDestination(sub.destination), checkDialect(f, sub.filter)); err != nil {
		return err
	}
	sub.durable, err = c.durable(f, sub.id, sub.filter)
	if err != nil {
		return err
	} else if sub.durable.Name != "" && isTemporary(sub.destination) {
		return errors.New("a temporary destination ends with its connection, and so cannot be durable")
	}
	if err := c.flush(ctx); err != nil {
		return err
	}
	if implied := c.subscriptions[sub.destination]; implied != nil && implied.implied {
		// A reply may be on its way to that one already, so it stays, under the client's id.
		return c.adopt(ctx, implied, sub)
	}
	return c.start(ctx, sub, int(window))
}

func (c *conn) start(ctx context.Context, sub *subscription, window int) (err error) {
	if c.subscriptions[sub.id] != nil {
		return fmt.Errorf("the id %q is another subscription's", sub.id)
	} else if len(c.subscriptions) == maxSubscriptions {
		return fmt.Errorf("a connection may have %d subscriptions; use wildcards", maxSubscriptions)
	}
	for _, other := range c.subscriptions {
		if sub.durable.Name != "" && other.durable.Name == sub.durable.Name {
			return fmt.Errorf("the subscription %q has that durable name already; give each its own", other.id)
		}
	}
	sub.feed, err = c.broker.FollowDurably(ctx, c.principal, sub.filter, window, sub.durable)
	if err != nil {
		return fmt.Errorf("cannot subscribe to %.100q: %w", sub.destination, err)
	}
	c.lastSerial++
	sub.serial, sub.prefix = c.lastSerial, fmt.Sprintf("%s-%d-", c.session, c.lastSerial)
	c.run(ctx, sub)
	return nil
}

// run lists a subscription that has its feed, and starts to deliver to it.
func (c *conn) run(ctx context.Context, sub *subscription) {
	sub.done = make(chan struct{})
	ctx, sub.stop = context.WithCancel(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.subscriptions == nil {
		c.subscriptions, c.serials, c.unsynced = map[string]*subscription{}, map[uint64]*subscription{}, map[*subscription]bool{}
	}
	c.subscriptions[sub.id], c.serials[sub.serial] = sub, sub
	go func() {
		defer close(sub.done)
		err := c.deliver(ctx, sub)
		if ctx.Err() == nil {
			c.stop(err)
		}
	}()
}

// unsubscribe also deletes a durable subscription, if the frame has the headers that made it.
func (c *conn) unsubscribe(ctx context.Context, f *wire.Frame) error {
	id, destination := f.Get("id"), f.Get("destination")
	var ended []*subscription
	if sub := c.subscriptions[id]; sub != nil {
		ended, destination = append(ended, sub), sub.destination
	} else if id == "" && c.reader.Version == wire.V10 {
		for _, sub := range c.subscriptions {
			if sub.destination == destination {
				ended = append(ended, sub)
			}
		}
	}
	named, err := c.durable(f, cmp.Or(id, destination), filterOf(c.names.resolve(destination)))
	if err != nil {
		return err
	} else if len(ended) == 0 && named.Name == "" {
		return fmt.Errorf("no subscription has the id %.60q", id)
	}
	for _, sub := range ended {
		c.end(sub)
		if named.Name != "" && sub.durable.Name != "" && subscriptionName(f) == "" {
			named = sub.durable // RabbitMQ's clients say only durable:true
		}
	}
	if err := c.syncAcks(ctx); err != nil || named.Name == "" {
		return err
	}
	existed, err := c.broker.Forget(ctx, named.Name)
	if err == nil && !existed && (len(ended) == 0 || subscriptionName(f) != "") {
		return errors.New("no such durable subscription; connect with the client-id that made it, and give its name, or its id and destination")
	}
	return err
}

// end returns once nothing more will be sent for the subscription. What it had of
// a queue and did not acknowledge goes to another consumer.
func (c *conn) end(sub *subscription) {
	sub.stop()
	<-sub.done
	sub.feed.Close()
	delete(c.subscriptions, sub.id)
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.serials, sub.serial)
	sub.unacked = nil // they may be another consumer's by now
}

func (c *conn) deliver(ctx context.Context, sub *subscription) error {
	for {
		deliveries, err := sub.feed.Next(ctx)
		if err != nil {
			return err
		}
		var b []byte
		for i, d := range deliveries {
			b = sub.appendMessage(b, c.reader.Version, d)
			if len(b) >= writeSize || i == len(deliveries)-1 {
				if _, err := c.replies.Write(b); err != nil {
					return err
				}
				b = b[:0]
			}
		}
		if sub.mode == ackAuto {
			sub.feed.AckAll(deliveries)
		}
	}
}

func (sub *subscription) appendMessage(b []byte, v wire.Version, d broker.Delivery) []byte {
	sub.mu.Lock()
	sub.sent++
	id := sub.prefix + strconv.FormatUint(sub.sent, 10)
	if sub.mode != ackAuto && d.ID != 0 {
		sub.unacked = append(sub.unacked, unacked{sub.sent, d.ID})
	}
	sub.mu.Unlock()

	b = v.AppendHeader(wire.AppendCommand(b, wire.Message), "destination", sub.destinationOf(d.Message))
	b = v.AppendHeader(v.AppendHeader(b, "subscription", sub.id), "message-id", id)
	if sub.mode != ackAuto {
		b = v.AppendHeader(b, "ack", id)
	}
	if d.Dup {
		b = v.AppendHeader(b, "redelivered", "true")
	}
	if d.Retain {
		b = v.AppendHeader(b, "retain", "true")
	}
	return appendContent(b, v, d.Message)
}

// destinationOf spells a message's topic the way that the subscriber spelled its filter.
func (sub *subscription) destinationOf(m *message.Message) string {
	name, prefixed := strings.CutPrefix(sub.destination, topicPrefix)
	switch {
	case m.Topic == sub.filter:
		return sub.destination
	case !prefixed && topicOf(m.Topic) == m.Topic:
		return m.Topic
	}
	return destinationOf(m.Topic, dotted(name))
}
