package pulsar

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
)

// Pulsar keeps a message only for the subscriptions that its topic has, unless the namespace
// sets a retention, which by default it does not. It confirms the message all the same, and
// its protocol does not let a producer ask about either. So Sluice gives each topic a
// subscription of its own before it sends, and moves that on as time passes. A consumer that
// subscribes later, from the earliest position, finds what came before it.

const (
	keepSubscription = "sluice-keep"
	// keepInterval is how often a topic's subscription is looked after, while it is sent to.
	keepInterval = 10 * time.Minute
)

var errCannotKeep = errors.New("pulsar would delete messages that no subscription waits for")

// A keeper remembers when each topic's subscription was last looked after. The lanes share it.
type keeper struct {
	mu     sync.Mutex
	tended map[string]time.Time
}

func (k *keeper) fresh(topic string) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return time.Since(k.tended[topic]) < keepInterval
}

func (k *keeper) note(topic string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.tended == nil || len(k.tended) > 64*maxProducers {
		k.tended = map[string]time.Time{}
	}
	k.tended[strings.Clone(topic)] = time.Now()
}

// keep returns once the topic has Sluice's subscription.
func (s *session) keep(ctx context.Context, topic string) error {
	period := s.cfg.keep()
	if period == 0 || s.keeper.fresh(topic) {
		return nil
	}
	path := s.path(topic)
	err := s.call(ctx, func() error {
		consumer, err := s.client.Subscribe(pulsar.ConsumerOptions{
			Topic: path, SubscriptionName: keepSubscription, Type: pulsar.Failover, // other sites use it too
			SubscriptionInitialPosition: pulsar.SubscriptionPositionLatest, ReceiverQueueSize: 1,
			MaxReconnectToBroker: new(uint(0)),
		})
		if err != nil {
			return err
		}
		defer consumer.Close()
		// If this fails, messages are only kept longer, until the next time.
		_ = consumer.SeekByTime(time.Now().Add(-period))
		return nil
	})
	if mentions(err, "AuthorizationError", "NotAllowedError", "SubscriptionNotFound") {
		return fmt.Errorf("%w, and refuses the subscription %s on %s (%w); let this role consume from it, or set keep: 0s "+
			"if it has a retention or a subscription of its own", errCannotKeep, keepSubscription, path, err)
	}
	if err == nil {
		s.keeper.note(topic)
	}
	return err
}
