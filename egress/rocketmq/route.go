package rocketmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tidwall/gjson"

	wire "sluice/internal/wire/rocketmq"
)

const (
	// A broker that creates topics on first use has this one, as their pattern.
	patternTopic  = "TBW102"
	createdQueues = 4

	routeLife = 30 * time.Second
	permWrite = 2
	maxQueues = 1 << 14 // of a topic
)

var errNoTopic = errors.New("no rocketmq broker has it")

// A queue is one ordered part of a topic.
type queue struct {
	topic, broker string
	addr          string // of its broker's master; empty while there is none
	id            int
}

// refresh forgets old routes. Within a batch they stay, so that no key has two queues at once.
func (s *session) refresh() {
	if time.Since(s.routed) > routeLife {
		s.placements, s.routed = map[string]*placement{}, time.Now()
		clear(s.kinds)
	}
}

// route returns a topic's queues, or those that it would be created with.
func (s *session) route(ctx context.Context, topic string) ([]queue, error) {
	reply, err := s.getRoute(ctx, topic)
	if refusedWith(err, wire.TopicNotExist) {
		return s.patternRoute(ctx, topic)
	} else if err != nil {
		return nil, err
	}
	return parseRoute(topic, reply.Body, maxQueues), nil
}

// patternRoute returns the queues that the brokers would create for a topic on its first use.
func (s *session) patternRoute(ctx context.Context, topic string) ([]queue, error) {
	reply, err := s.getRoute(ctx, patternTopic)
	if refusedWith(err, wire.TopicNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return parseRoute(topic, reply.Body, createdQueues), nil
}

func (s *session) getRoute(ctx context.Context, topic string) (*wire.Command, error) {
	return s.call(ctx, s.nameServer, wire.Command{Code: wire.GetRoute, Fields: map[string]string{"topic": topic}})
}

// parseRoute returns the queues that take messages, up to most of each broker's, in an order
// that is the same each time.
func parseRoute(topic string, route []byte, most int64) (queues []queue) {
	masters := map[string]string{}
	for _, broker := range gjson.GetBytes(route, "brokerDatas").ForEach {
		masters[broker.Get("brokerName").Str] = broker.Get("brokerAddrs.0").Str
	}
	for _, part := range gjson.GetBytes(route, "queueDatas").ForEach {
		if broker := part.Get("brokerName").Str; part.Get("perm").Int()&permWrite != 0 {
			for id := range min(part.Get("writeQueueNums").Int(), most, int64(maxQueues-len(queues))) {
				queues = append(queues, queue{topic, broker, masters[broker], int(id)})
			}
		}
	}
	slices.SortStableFunc(queues, func(a, b queue) int { return cmp.Compare(a.broker, b.broker) })
	return queues
}

func missing(topic string, cause error) error {
	return fmt.Errorf("topic %s: %w; create it, with write permission", topic, cause)
}
