package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"sluice/egress"
	"sluice/internal/config"
	wire "sluice/internal/wire/kafka"
)

// reserved are the topics that no message may be written to, whatever its publisher
// or its route calls it.
var reserved = []string{cursorTopic, wire.FleetTopic, "__consumer_offsets", "__transaction_state", "__share_group_state", "__cluster_metadata"}

const (
	maxNames = 4096 // topic names that a session remembers

	// defaultLimit is what a topic is taken to accept if its settings cannot be read.
	defaultLimit = 1000012
	// limitLife is how long a size limit is trusted to make a dead letter.
	limitLife = time.Second

	// defaultRetention is what a topic is taken to keep if its settings cannot be read. It is
	// the least that a hosted service allows.
	defaultRetention = time.Hour
	// retentionLife is how long a retention is trusted for a message that is older than this.
	retentionLife = 5 * time.Second
)

// A catalog is the limits of the topics that have been used. All lanes share it.
type catalog struct {
	mu      sync.Mutex
	limits  map[string]topicLimits
	edition int // rises when a size limit changes: a client asks for each only once
}

type topicLimits struct {
	bytes     int           // zero if the broker would not tell
	retention time.Duration // counted from a record's timestamp; zero if that does not matter
	read      time.Time
}

func (c *catalog) limit(topic string) topicLimits {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.limits[topic]
}

func (c *catalog) admit(item *egress.Item) error {
	size, limit := len(item.Key)+len(item.Message.Payload), c.limit(item.Topic).bytes
	if limit == 0 || size <= limit {
		return nil
	}
	return fmt.Errorf("the message is too large: it has %d bytes, and kafka topic %s takes %d; raise the topic's max.message.bytes", size, item.Topic, limit)
}

func (c *catalog) batchBytes(topic string) int32 {
	return int32(min(max(cmp.Or(c.limit(topic).bytes, defaultLimit), 512), 1<<30)) // the range that the client allows
}

func (c *catalog) currentEdition() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.edition
}

// retention returns how long after its timestamp a topic deletes a record, or zero.
func retention(settings map[string]string) time.Duration {
	ms, err := strconv.ParseInt(settings["retention.ms"], 10, 64)
	switch {
	case settings["cleanup.policy"] == "compact", settings["message.timestamp.type"] == "LogAppendTime":
		return 0
	case err != nil:
		return defaultRetention
	case ms < 0 || ms > math.MaxInt64/int64(time.Millisecond):
		return 0
	}
	return max(time.Duration(ms)*time.Millisecond, 1)
}

// note records a topic's limits, and reports whether the topic is new.
func (c *catalog) note(topic string, settings map[string]string) bool {
	bytes, _ := strconv.Atoi(settings["max.message.bytes"])
	c.mu.Lock()
	defer c.mu.Unlock()
	old, known := c.limits[topic]
	if known && old.bytes != bytes {
		c.edition++
	}
	c.limits[topic] = topicLimits{bytes, retention(settings), time.Now()}
	return !known
}

// Prepare gives the item a topic name that Kafka allows. It refuses a message that is
// plainly too large, which spares a search for it through aborted transactions.
func (s *session) Prepare(ctx context.Context, item *egress.Item) error {
	name, known := s.names[item.Topic]
	if !known {
		if len(s.names) >= maxNames {
			clear(s.names)
		}
		given := strings.Clone(item.Topic)
		name = wire.TopicName(given)
		if slices.Contains(reserved, name) {
			return egress.Refusef("kafka topic %s is not for messages; give the route another topic", name)
		}
		s.names[given] = name
	}
	item.Topic = name

	if s.topics.admit(item) == nil {
		return nil
	}
	if time.Since(s.topics.limit(name).read) > limitLife {
		// The limit may have been raised for the sake of this very message.
		if _, err := s.readSettings(ctx, name); err != nil {
			return err
		}
	}
	if err := s.topics.admit(item); err != nil {
		return &egress.Refusal{Reason: err}
	}
	return nil
}

// followRetention reads again the settings of the topics that old messages are about to go
// to, since an operator may have shortened their retention.
func (s *session) followRetention(ctx context.Context, items []egress.Item) error {
	old, last := time.Now().Add(-retentionLife).UnixNano(), ""
	var stale []string
	for i := range items {
		item := &items[i]
		if item.Message.Time > old || item.Topic == last {
			continue
		}
		last = item.Topic
		if time.Since(s.topics.limit(last).read) > retentionLife && !slices.Contains(stale, last) {
			stale = append(stale, last)
		}
	}
	if len(stale) == 0 {
		return nil
	}
	_, err := s.readSettings(ctx, stale...)
	return err
}

// Missing creates what it may, and reads the settings of the topics that exist.
func (s *session) Missing(ctx context.Context, topics []string) (map[string]error, error) {
	var create *creation
	if s.cfg.CreateTopics {
		create = &creation{partitions: int32(cmp.Or(s.cfg.Partitions, -1))}
	}
	// A topic that is being created looks missing for a moment. That is worth a short
	// wait once, but not each time that the same topics are asked about.
	var patience time.Duration
	if slices.ContainsFunc(topics, func(topic string) bool { return !s.sought[topic] }) {
		patience = 500 * time.Millisecond
	}
	found, missing, err := s.find(ctx, topics, create, patience)
	if err != nil {
		return nil, s.explain(err)
	}
	// A refused transaction does not tell which topic was to blame, so the rights are asked for.
	// That waits for a refusal, since a service with an authorizer of its own may list them wrongly.
	if s.denied.Load() {
		unwritable, err := wire.Unwritable(ctx, s.client, found)
		if err != nil {
			return nil, err
		}
		for _, name := range unwritable {
			missing[name] = fmt.Errorf("kafka does not let this user write to topic %s; grant Write on it", name)
		}
	}
	if s.sought == nil || len(s.sought) >= maxNames {
		s.sought = map[string]bool{}
	}
	for topic := range missing {
		s.sought[topic] = true
	}
	return missing, s.inspect(ctx, found)
}

// A creation is how to create a topic.
type creation struct {
	partitions int32
	settings   map[string]*string
}

// find sorts topics into those that exist and those that do not, with the reason.
// Without a creation it lets the broker create them, as any producer would.
func (s *session) find(ctx context.Context, topics []string, create *creation, patience time.Duration) (
	found []kmsg.MetadataResponseTopic, missing map[string]error, err error,
) {
	missing = map[string]error{}
	deadline := time.Now().Add(patience)
	for first := true; ; first = false {
		meta, err := wire.Metadata(ctx, s.client, create == nil, topics...)
		if err != nil {
			return nil, nil, err
		}
		topics = nil
		for _, topic := range meta.Topics {
			name := *topic.Topic
			switch err := kerr.ErrorForCode(topic.ErrorCode); {
			case err == nil && len(topic.Partitions) > 0:
				found = append(found, topic)
				delete(missing, name)
			case err == nil, kerr.IsRetriable(err):
				topics = append(topics, name)
				missing[name] = fmt.Errorf("kafka has no topic %s; create it, or set create_topics: true", name)
			default:
				missing[name] = s.explain(fmt.Errorf("kafka topic %s: %w", name, err))
			}
		}
		if first && create != nil && len(topics) > 0 {
			topics, err = s.create(ctx, topics, create, len(meta.Brokers), missing)
			if err != nil {
				return nil, nil, err
			}
			deadline = time.Now().Add(wire.Timeout) // these are sure to appear
		}
		if len(topics) == 0 || time.Now().After(deadline) {
			return found, missing, nil
		}
		select {
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// create returns the topics that now exist, and puts the reason for any other in missing.
func (s *session) create(ctx context.Context, topics []string, how *creation, brokers int, missing map[string]error) (created []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*wire.Timeout)
	defer cancel()
	replicas := int16(cmp.Or(s.cfg.ReplicationFactor, min(brokers, 3)))
	results, err := kadm.NewClient(s.client).CreateTopics(ctx, how.partitions, replicas, how.settings, topics...)
	if err != nil {
		return nil, fmt.Errorf("creating kafka topics: %w; %s", err, cannotCreate(topics))
	}
	for name, result := range results {
		if result.Err == nil {
			s.opts.Log.Info("created a kafka topic", "topic", name, "partitions", result.NumPartitions, "replication_factor", replicas)
		} else if !errors.Is(result.Err, kerr.TopicAlreadyExists) {
			missing[name] = fmt.Errorf("kafka would not create topic %s (%s); create it yourself", name, cmp.Or(result.ErrMessage, result.Err.Error()))
			continue
		}
		created = append(created, name)
	}
	return created, nil
}

func cannotCreate(topics []string) string {
	if topics[0] == cursorTopic {
		return noTransactions
	}
	return "if this service does not let its clients create topics, create them yourself"
}

// readSettings notes the topics' limits, and returns the settings of those that
// are new. They are empty where Sluice may not read them.
func (s *session) readSettings(ctx context.Context, topics ...string) (map[string]map[string]string, error) {
	ctx, cancel := context.WithTimeout(ctx, wire.Timeout)
	defer cancel()
	req := kmsg.NewPtrDescribeConfigsRequest()
	for _, topic := range topics {
		req.Resources = append(req.Resources, kmsg.DescribeConfigsRequestResource{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic,
			ConfigNames: []string{
				"max.message.bytes", "min.insync.replicas", "cleanup.policy", "retention.ms", "message.timestamp.type", "segment.bytes", "segment.ms",
			},
		})
	}
	resp, err := req.RequestWith(ctx, s.client)
	if err != nil {
		return nil, fmt.Errorf("reading the settings of kafka topics: %w", err)
	}
	fresh := map[string]map[string]string{}
	for _, resource := range resp.Resources {
		if err := kerr.ErrorForCode(resource.ErrorCode); kerr.IsRetriable(err) {
			return nil, fmt.Errorf("reading the settings of kafka topic %s: %w", resource.ResourceName, err)
		}
		settings := map[string]string{}
		for _, setting := range resource.Configs {
			if setting.Value != nil {
				settings[setting.Name] = *setting.Value
			}
		}
		if s.topics.note(resource.ResourceName, settings) {
			fresh[resource.ResourceName] = settings
		}
	}
	return fresh, nil
}

// inspect reads the topics' settings, and warns once of each that weakens the promise.
func (s *session) inspect(ctx context.Context, topics []kmsg.MetadataResponseTopic) error {
	if len(topics) == 0 {
		return nil
	}
	names := make([]string, len(topics))
	for i, topic := range topics {
		names[i] = *topic.Topic
	}
	fresh, err := s.readSettings(ctx, names...)
	for i, name := range names {
		settings, ok := fresh[name]
		if !ok {
			continue
		}
		replicas := len(topics[i].Partitions[0].Replicas)
		for _, weakness := range weaknesses(name, replicas, settings, s.opts.MaxMessage) {
			s.opts.Log.Warn(weakness, "topic", name)
		}
	}
	return err
}

func weaknesses(topic string, replicas int, settings map[string]string, ours config.Size) (found []string) {
	inSync, _ := strconv.Atoi(settings["min.insync.replicas"])
	switch {
	case replicas == 1:
		found = append(found, "this kafka topic has one replica and cannot survive the loss of a broker; give it a replication factor of 3")
	case inSync == 1:
		found = append(found, "this kafka topic confirms what only one replica holds, which may not survive the loss of that broker; set min.insync.replicas=2")
	case inSync >= replicas:
		found = append(found, "this kafka topic stops taking messages on the loss of a broker; give it more replicas than its min.insync.replicas")
	}
	if topic == cursorTopic {
		if strings.Contains(settings["cleanup.policy"], "delete") {
			found = append(found, "cursors can expire from this kafka topic, which repeats messages after a long outage; set cleanup.policy=compact")
		}
		bytes, _ := strconv.ParseInt(settings["segment.bytes"], 10, 64)
		ms, _ := strconv.ParseInt(settings["segment.ms"], 10, 64)
		if bytes >= 1<<30 && ms > (24*time.Hour).Milliseconds() {
			found = append(found, "this kafka topic's segments are so large that it is seldom compacted, and grows; "+
				"run kafka-configs.sh --alter --topic "+cursorTopic+" --add-config segment.bytes=52428800")
		}
	} else if limit, err := strconv.Atoi(settings["max.message.bytes"]); err == nil && config.Size(limit) < ours {
		found = append(found, fmt.Sprintf("this kafka topic's size limit of %v is below Sluice's %v, and larger messages will be dead letters; raise max.message.bytes",
			config.Size(limit), ours))
	}
	return found
}
