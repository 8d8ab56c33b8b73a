package stomp

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"sluice/internal/broker"
	"sluice/internal/message"
	wire "sluice/internal/wire/stomp"
)

// RabbitMQ and ActiveMQ give many headers a meaning. A client that sends one relies on it, so
// each is honoured where its frame is handled, or is listed here and refused by name.

// An unsupported header asks for what Sluice does not do, unless its value is empty or harmless.
type unsupported struct {
	instead  string
	harmless []string // in lower case
}

var (
	off  = []string{"false"}
	zero = []string{"0"}

	noDelay      = unsupported{"use a route with a delay rule", zero}
	noDedupe     = unsupported{"use a route with a dedupe rule", nil}
	noGroups     = unsupported{"give each group a queue of its own", nil}
	noLimit      = unsupported{"set subscribers.max_queued or max_queued_size", nil}
	noDeadLetter = unsupported{"a consumer can send what it rejects to another queue", nil}
	noPriority   = unsupported{"a queue's consumers take turns, and its messages keep their order", zero}
	noStream     = unsupported{"use a durable subscription, or an egress of type log", nil}
	noEcho       = unsupported{"mark your messages with a header, and pass over those", off}
	noExclusive  = unsupported{"use a durable subscription, which has one consumer at a time", off}
	noTransform  = unsupported{"bodies are passed on as they are", []string{"jms-byte"}}

	// queueArguments declare a queue in RabbitMQ, on SEND and SUBSCRIBE alike.
	queueArguments = map[string]unsupported{
		"x-message-ttl":             {"give each SEND an expiration", nil},
		"x-max-length":              noLimit,
		"x-max-length-bytes":        noLimit,
		"x-overflow":                {"a full queue always pushes back", []string{"reject-publish"}},
		"x-dead-letter-exchange":    noDeadLetter,
		"x-dead-letter-routing-key": noDeadLetter,
		"x-delivery-limit":          noDeadLetter,
		"x-max-priority":            noPriority,
		"x-single-active-consumer":  noExclusive,
		"x-queue-type":              {noStream.instead, []string{"classic", "quorum"}},
		"x-max-age":                 noStream,
	}

	unsupportedInSend = map[string]unsupported{
		"AMQ_SCHEDULED_DELAY": noDelay, "AMQ_SCHEDULED_TIME": noDelay, "AMQ_SCHEDULED_PERIOD": noDelay,
		"AMQ_SCHEDULED_REPEAT": noDelay, "AMQ_SCHEDULED_CRON": noDelay, "_AMQ_SCHED_DELIVERY": noDelay, "x-delay": noDelay,
		"_AMQ_DUPL_ID": noDedupe, "x-deduplication-header": noDedupe,
		"_AMQ_LVQ_NAME":  {"send to a topic with retain:true", nil},
		"transformation": noTransform,
	}

	unsupportedInSubscribe = map[string]unsupported{
		"selector":                            {"Sluice has no selectors, so subscribe to a narrower destination", nil},
		"transaction":                         {"only SEND, ACK and NACK can be part of one", nil},
		"browser":                             {"see what waits with `sluice sessions`", off},
		"transformation":                      noTransform,
		"no-local":                            noEcho,
		"activemq.noLocal":                    noEcho,
		"activemq.priority":                   noPriority,
		"x-priority":                          noPriority,
		"activemq.maximumPendingMessageLimit": noLimit,
		"activemq.retroactive":                {"use a durable subscription, or send with retain:true", off},
		"x-stream-offset":                     noStream,
		"x-stream-filter":                     noStream,
	}

	// unsupportedForQueues would be true of a topic's subscription as it is, or mean nothing there.
	unsupportedForQueues = map[string]unsupported{
		"exclusive": noExclusive, "activemq.exclusive": noExclusive,
		"JMSXGroupID": noGroups, "_AMQ_GROUP_ID": noGroups,
		"auto-delete":  {"a queue stays while it has messages", off},
		"x-expires":    {"a queue stays while it has messages", nil},
		"x-queue-name": {"name the queue in the destination", nil},
	}
)

// checkDialect refuses a SEND or a SUBSCRIBE that asks for what would not be done.
func checkDialect(f *wire.Frame, topic string) error {
	own, queue := unsupportedInSend, broker.IsQueue(topic)
	if f.Command == wire.Subscribe {
		own = unsupportedInSubscribe
	}
	for _, h := range f.Headers {
		switch h.Name {
		case "destination", "receipt", "content-length", message.HeaderContentType:
			continue
		case "destination-type", "subscription-type":
			if strings.EqualFold(h.Value, "ANYCAST") != queue {
				return fmt.Errorf("%s:%.40s does not fit the destination; ANYCAST is for /queue/NAME, and MULTICAST for all others", h.Name, h.Value)
			}
		}
		u, listed := own[h.Name]
		if !listed {
			u, listed = queueArguments[h.Name]
		}
		if !listed && queue {
			u, listed = unsupportedForQueues[h.Name]
		}
		if listed && h.Value != "" && !slices.Contains(u.harmless, strings.ToLower(h.Value)) {
			return fmt.Errorf("the header %s is not supported; %s", h.Name, u.instead)
		}
	}
	return nil
}

// checkDestination refuses what those brokers read as more than a topic's name.
func checkDestination(destination string) error {
	switch {
	case strings.HasPrefix(destination, "/amq/queue/"):
		return fmt.Errorf("the destination %.100q is not supported; write /queue/NAME", destination)
	case strings.Contains(destination, ","+queuePrefix), strings.Contains(destination, ","+topicPrefix):
		return fmt.Errorf("the composite destination %.100q is not supported; use one frame for each", destination)
	case strings.Contains(destination, "?consumer."):
		return fmt.Errorf("the options in the destination %.100q are not supported; use headers", destination)
	}
	return nil
}

// flag reads a header that is true or false.
func flag(f *wire.Frame, name string, otherwise bool) (bool, error) {
	text := f.Get(name)
	if text == "" {
		return otherwise, nil
	}
	value, err := strconv.ParseBool(strings.ToLower(text))
	if err != nil {
		return false, fmt.Errorf("%s %.40q is not true or false", name, text)
	}
	return value, nil
}

func milliseconds(f *wire.Frame, name string) (time.Duration, error) {
	ms, err := strconv.ParseUint(f.Get(name), 10, 43) // the most that a Duration holds
	if err != nil {
		return 0, fmt.Errorf("%s %.40q is not a number of milliseconds", name, f.Get(name))
	}
	return time.Duration(ms) * time.Millisecond, nil
}

// readExpiry shortens m's life by RabbitMQ's expiration, which is a duration, or by ActiveMQ's
// expires, which is a time since 1970. Zero is at once for the first, and never for the second.
func readExpiry(f *wire.Frame, name string, m *message.Message) error {
	ttl, err := milliseconds(f, name)
	if err != nil || name == "expires" && ttl == 0 {
		return err
	}
	if name == "expires" {
		ttl = time.Until(time.UnixMilli(ttl.Milliseconds()))
	}
	if ttl <= 0 {
		return fmt.Errorf("by %s:%s the message has expired already; leave the header out for one that never does, or check the clock", name, f.Get(name))
	}
	if m.TTL == 0 || ttl < m.TTL {
		m.TTL = ttl
	}
	return nil
}
