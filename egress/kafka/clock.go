package kafka

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
)

// A remedy is what is done to the timestamps of a topic that has refused some. Each
// refusal brings on the next.
type remedy int

const (
	keepAll       remedy = iota
	restampFuture        // for a site whose clock is ahead
	restampAll           // for a topic that refuses old records too
	stampNone            // for when this clock is wrong and the broker's is unknown
)

// remedyLife is how long remedies last, so that they do not outlive a mended clock.
const remedyLife = 10 * time.Minute

// noTimestamp is the value that brokers exempt from their checks.
var noTimestamp = time.UnixMilli(-1)

// A clock finds timestamps that Kafka will take. It changes none until Kafka refuses
// one, since the local clock may be the one that is wrong.
type clock struct {
	mu       sync.Mutex
	remedies map[string]remedy // by topic; replaced, never changed
	since    time.Time         // the last refusal
	broker   time.Time         // the broker's time at that moment, if known
}

// stamps is the clock as one transaction sees it.
type stamps struct {
	remedies map[string]remedy
	now      time.Time
}

func (c *clock) stamps() stamps {
	c.mu.Lock()
	defer c.mu.Unlock()
	elapsed := time.Since(c.since) // monotonic
	if elapsed > remedyLife {
		c.remedies = nil
	}
	if c.broker.IsZero() {
		return stamps{c.remedies, time.Now()}
	}
	return stamps{c.remedies, c.broker.Add(elapsed)}
}

func (c *clock) refused(tried stamps, topic string, broker time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	remedies := map[string]remedy{}
	maps.Copy(remedies, c.remedies)
	remedies[topic] = min(max(remedies[topic], tried.remedies[topic]+1), stampNone)
	c.remedies, c.since, c.broker = remedies, time.Now(), broker
}

func (s stamps) of(topic string, taken time.Time) time.Time {
	switch remedy := s.remedies[topic]; {
	case remedy == stampNone, taken.Unix() < 0:
		return noTimestamp
	case remedy == restampAll, remedy == restampFuture && taken.Sub(s.now) > time.Minute:
		return s.now
	}
	return taken
}

// brokerTime returns when, by the coordinator's clock, the open transaction began:
// the protocol has no plainer way to ask the time. It is zero if there is no answer.
func (s *session) brokerTime(ctx context.Context) time.Time {
	if !s.cfg.transactional() {
		return time.Time{}
	}
	described, err := kadm.NewClient(s.client).DescribeTransactions(ctx, s.lane.id)
	if t := described[s.lane.id]; err == nil && t.Err == nil && t.StartTimestamp > 0 {
		return time.UnixMilli(t.StartTimestamp)
	}
	return time.Time{}
}
