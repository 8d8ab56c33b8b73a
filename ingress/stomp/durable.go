package stomp

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"

	"sluice/internal/broker"
	wire "sluice/internal/wire/stomp"
)

// subscriptionNames are ActiveMQ's headers for a durable subscription. Older clients have the misspelt one.
var subscriptionNames = []string{"activemq.subscriptionName", "activemq.subcriptionName", "durable-subscription-name", "durable-subscriber-name"}

func subscriptionName(f *wire.Frame) (name string) {
	for _, header := range subscriptionNames {
		name = cmp.Or(name, f.Get(header))
	}
	return name
}

// durable returns the session that a SUBSCRIBE or an UNSUBSCRIBE names, which has no name if
// it ends with the connection. Names belong to the user, and to its client-id if it gave one.
func (c *conn) durable(f *wire.Frame, id, filter string) (d broker.Durable, err error) {
	name := subscriptionName(f)
	persistent, persistentErr := flag(f, "persistent", false)
	durable, durableErr := flag(f, "durable", persistent)
	deleted, deletedErr := flag(f, "auto-delete", !durable)
	queueName := f.Get("x-queue-name")
	if err := cmp.Or(persistentErr, durableErr, deletedErr); err != nil {
		return d, err
	}
	switch {
	case len(name) > maxName || len(queueName) > maxName:
		return d, fmt.Errorf("the name of a durable subscription may have %d bytes", maxName)
	case name != "" && broker.IsQueue(filter):
		return d, errors.New("activemq.subscriptionName and durable-subscription-name are for a topic; a queue keeps its messages without them")
	case name != "":
		name = url.PathEscape(name)
	case broker.IsQueue(filter):
		return d, nil
	case deleted && queueName != "":
		return d, errors.New("x-queue-name needs durable:true and no auto-delete:true; to share messages among consumers, use /queue/NAME")
	case deleted:
		return d, nil
	case queueName != "":
		name, d.Adds = url.PathEscape(queueName), true
	default:
		name = url.PathEscape(id) + "/" + filter
	}
	d.Name, d.Expiry = c.principal.Own("stomp/"+url.PathEscape(c.clientID)+"/"+name), broker.Forever
	if f.Get("x-expires") != "" {
		d.Expiry, err = milliseconds(f, "x-expires")
	}
	return d, err
}
