package stomp

import (
	"context"
	"fmt"
	"strings"

	"sluice/internal/message"
)

// A temporary destination is private to its connection: it stands for a topic below the
// connection's reply address, which nobody can guess.

// replyPrefix begins a connection's reply address, as it does an HTTP request's.
const replyPrefix = "replies/"

func isTemporary(destination string) bool {
	return strings.HasPrefix(destination, "/temp-queue/") || strings.HasPrefix(destination, "/temp-topic/")
}

// resolve returns the topic that a destination names on this connection.
func (n *names) resolve(destination string) string {
	if isTemporary(destination) {
		return n.replyAddress + destination
	}
	return topicOf(destination)
}

// expectReplies subscribes to a temporary reply address unless the client has, as RabbitMQ's
// clients rely on. The subscription's id is the destination.
func (c *conn) expectReplies(ctx context.Context, m *message.Message) error {
	destination, ours := strings.CutPrefix(m.ReplyTo, c.names.replyAddress)
	if !ours || !isTemporary(destination) {
		return nil
	}
	for _, sub := range c.subscriptions {
		if sub.filter == m.ReplyTo {
			return nil
		}
	}
	destination = strings.Clone(destination)
	return c.start(ctx, &subscription{id: destination, destination: destination, filter: strings.Clone(m.ReplyTo), mode: ackAuto, implied: true}, 0)
}

// adopt hands the feed of an implied subscription to the one that the client now asks for.
func (c *conn) adopt(ctx context.Context, implied, sub *subscription) error {
	if other := c.subscriptions[sub.id]; other != nil && other != implied {
		return fmt.Errorf("the id %q is another subscription's", sub.id)
	}
	implied.stop()
	<-implied.done
	delete(c.subscriptions, implied.id)
	sub.feed, sub.serial, sub.prefix, sub.sent = implied.feed, implied.serial, implied.prefix, implied.sent
	c.run(ctx, sub)
	return nil
}
