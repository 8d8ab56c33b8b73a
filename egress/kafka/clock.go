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

// A clock finds timestamps that Kafka will take and keep. Kafka counts a topic's retention
// from a record's timestamp, so it would delete an old backlog on arrival. A record that has
// used up half of the retention is therefore stamped with the present. No other timestamp is
// changed until Kafka refuses one, since the local clock may be the one that is wrong.
type clock struct {
	mu       sync.Mutex
	remedies map[string]remedy // by topic; replaced, never changed
	since    time.Time         // the last refusal
	asked    time.Time         // when the broker was last asked for its time
	heard    time.Time         // when it last told it
	broker   time.Time         // what it told
}

// stamps is the clock as one transaction sees it.
type stamps struct {
	remedies map[string]remedy
	now      time.Time
	topics   *catalog // nil if no topic's retention matters

	topic     string // the last that was looked up
	retention time.Duration
}

func (c *clock) stamps(topics *catalog) *stamps {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.since) > remedyLife {
		c.remedies = nil
	}
	s := &stamps{remedies: c.remedies, now: time.Now(), topics: topics}
	if !c.broker.IsZero() {
		s.now = c.broker.Add(time.Since(c.heard)) // monotonic
	}
	return s
}

// due reports whether the broker should be asked for its time.
func (c *clock) due() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.asked.IsZero() || time.Since(c.asked) > remedyLife
}

// set notes the broker's time, which is zero if it would not tell.
func (c *clock) set(broker time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.asked = time.Now()
	if !broker.IsZero() {
		c.heard, c.broker = c.asked, broker
	}
}

func (c *clock) refused(tried *stamps, topic string, broker time.Time) {
	c.set(broker)
	c.mu.Lock()
	defer c.mu.Unlock()
	remedies := map[string]remedy{}
	maps.Copy(remedies, c.remedies)
	remedies[topic] = min(max(remedies[topic], tried.remedies[topic]+1), stampNone)
	c.remedies, c.since = remedies, time.Now()
}

func (s *stamps) of(topic string, taken time.Time) time.Time {
	if topic != s.topic && s.topics != nil {
		s.topic, s.retention = topic, s.topics.limit(topic).retention
	}
	remedy := s.remedies[topic]
	switch {
	case remedy == stampNone:
		return noTimestamp
	case remedy == restampAll, remedy == restampFuture && taken.Sub(s.now) > time.Minute:
		return s.now
	case s.retention > 0 && s.now.Sub(taken) > s.retention/2:
		return s.now
	case taken.Unix() < 0:
		return noTimestamp
	}
	return taken
}

// learnTime asks the broker for its time now and then, since a site whose clock is behind
// would take an old timestamp for a fresh one. A transaction must have a record on its way.
func (s *session) learnTime(ctx context.Context) error {
	if !s.clock.due() {
		return nil
	}
	if err := s.client.Flush(ctx); err != nil {
		return err
	}
	broker := s.brokerTime(ctx)
	if ctx.Err() == nil {
		s.clock.set(broker)
	}
	return nil
}

// brokerTime returns when, by the coordinator's clock, the open transaction began:
// the protocol has no plainer way to ask the time. It is zero if there is no answer.
func (s *session) brokerTime(ctx context.Context) time.Time {
	if !s.cfg.transactional() {
		return time.Time{}
	}
	ctx, cancel := context.WithTimeout(ctx, s.cfg.timeout()/4)
	defer cancel()
	described, err := kadm.NewClient(s.client).DescribeTransactions(ctx, s.lane.id)
	if t := described[s.lane.id]; err == nil && t.Err == nil && t.StartTimestamp > 0 {
		return time.UnixMilli(t.StartTimestamp)
	}
	return time.Time{}
}
