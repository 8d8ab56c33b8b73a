package pulsar

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"sluice/egress"
	"sluice/internal/message"
)

const (
	batchMessages = 4096
	maxProducers  = 1024
	closeTimeout  = time.Second
	// longestDelay keeps a time within what the client can count. It would send a later one as none.
	longestDelay = 100 * 365 * 24 * time.Hour
)

var (
	topicNames = message.Naming{
		Dots: true, MaxBytes: 200, Allowed: func(r rune) bool { return message.Plain(r) || r == '=' || r == ':' },
		Reserved: func(name string) bool { return name == "." || name == ".." }, // a topic is a path in the metadata store
	}
	propertyNames = message.Naming{MaxBytes: 1 << 16}
)

// An outlet is what needs a producer of its own. Sequence ids rise only within a run, and
// a delayed message, which is never batched, would overtake the ids of an open batch.
type outlet struct {
	topic   string
	run     uint64
	batched bool
}

type session struct {
	*egress.Pipeline
	cfg    *Config
	name   string
	client pulsar.Client
	watch  *watch
	keeper *keeper
	calls  sync.WaitGroup // that may outlast their contexts

	// These belong to the batch in flight.
	producers map[outlet]pulsar.Producer
	routing   uint32
}

func (s *session) Terms() egress.Terms { return egress.Terms{Messages: batchMessages, Bytes: 2 << 20} }

func (s *session) Prepare(_ context.Context, item *egress.Item) error {
	item.Topic = topicNames.Map(item.Topic)
	if strings.HasPrefix(item.Topic, "__change_events") || strings.Contains(item.Topic, "__transaction_") {
		return egress.Refusef("pulsar topic %s is not for messages; give the route another topic", item.Topic)
	}
	return nil
}

func (s *session) path(topic string) string { return "persistent://" + s.cfg.namespace() + "/" + topic }

// call waits for one of the client's calls that take no context.
func (s *session) call(ctx context.Context, f func() error) error {
	done := make(chan error, 1)
	s.calls.Go(func() { done <- f() })
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	case <-s.watch.broken.Done():
		return context.Cause(s.watch.broken)
	}
}

func (s *session) producer(ctx context.Context, o outlet) (pulsar.Producer, error) {
	if p, ok := s.producers[o]; ok {
		return p, nil
	}
	o.topic = strings.Clone(o.topic)
	opts := pulsar.ProducerOptions{
		Topic: s.path(o.topic), CompressionType: codecs[s.cfg.compression()], MaxPendingMessages: batchMessages,
		DisableBatching: !o.batched, BatcherBuilderType: pulsar.KeyBasedBatchBuilder, BatchingMaxPublishDelay: time.Hour,
		SendTimeout:          -1, // after one, the client would go on with later messages
		MaxReconnectToBroker: new(uint(0)), BackOffPolicyFunc: s.watch.lost,
	}
	var p pulsar.Producer
	routing := s.routing
	err := s.call(ctx, func() (err error) {
		if !s.cfg.Batch {
			// A partition drops any id below the highest that it has had under a name. So the name
			// changes with whatever could send a message to another partition than at its last try.
			partitions, err := s.client.TopicPartitions(opts.Topic)
			if err != nil {
				return err
			}
			opts.Name = fmt.Sprintf("%s.%016x.%08x.%d", s.name, o.run, routing, len(partitions))
		}
		p, err = s.client.CreateProducer(opts)
		return err
	})
	if err != nil {
		return nil, err
	}
	s.producers[o] = p
	return p, nil
}

func (s *session) translate(item *egress.Item) (*pulsar.ProducerMessage, outlet) {
	m := item.Message
	out := &pulsar.ProducerMessage{
		Payload: m.Payload, Key: egress.Text(item.OrderKey()), EventTime: time.Unix(0, m.Time),
		Properties: egress.Table[string](item.Headers(), propertyNames),
	}
	// A delay is in whole seconds, like the broker's limit. The broker measures it from a moment
	// later, and so could otherwise refuse one message and take the next that has the same.
	if delay := item.Delay(s.cfg.Delay); delay > 0 {
		out.DeliverAfter = (min(delay, longestDelay) + time.Second - 1).Truncate(time.Second)
	}
	if m.Tombstone {
		out.Payload = nil
	} else if out.Payload == nil {
		out.Payload = []byte{}
	}
	if s.cfg.Batch {
		return out, outlet{topic: item.Topic, batched: out.DeliverAfter == 0}
	}
	out.SequenceID = new(int64(item.Mark.Place))
	return out, outlet{topic: item.Topic, run: item.Mark.Run}
}

func (s *session) Send(_ context.Context, batch *egress.Batch) (func(context.Context) error, error) {
	return s.Carry(batch, func(ctx context.Context, items []egress.Outgoing) error {
		s.routing = batch.Routing
		return s.publish(ctx, items)
	}), nil
}

func (s *session) publish(ctx context.Context, items []egress.Outgoing) error {
	if len(s.producers) > maxProducers {
		for o, p := range s.producers {
			delete(s.producers, o)
			if err := s.call(ctx, func() error { p.Close(); return nil }); err != nil {
				return s.classify(err)
			}
		}
	}
	// The first failure stops the client from writing any later message.
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	defer context.AfterFunc(s.watch.broken, func() { fail(context.Cause(s.watch.broken)) })()

	taken, owed := make(chan int, len(items)), 0
	missing, open := map[string]error{}, map[pulsar.Producer]bool{}
	longest := map[string]time.Duration{} // of the delays in flight, by topic
	for i := 0; i < len(items) && ctx.Err() == nil; i++ {
		item := &items[i]
		item.Missing = missing[item.Topic]
		if item.Missing != nil {
			continue
		}
		out, o := s.translate(item.Item)
		// A broker that refuses a delay as too long may take it at the next try, when less of it
		// is left. Had it stored a later id meanwhile, it would drop the message as a duplicate.
		// So nothing follows a message unless any limit that refuses the one refuses the other.
		if out.DeliverAfter < longest[o.topic] && !s.cfg.Batch {
			break
		}
		longest[o.topic] = out.DeliverAfter
		p, err := s.producer(ctx, o)
		if err == nil {
			err = s.keep(ctx, o.topic)
		}
		switch {
		case errors.Is(err, errCannotKeep):
			item.Missing = err
		case mentions(err, "TopicNotFound", "AuthorizationError", "TopicTerminated"):
			item.Missing = fmt.Errorf("pulsar topic %s: %w; create it, and let this role produce to it", s.path(item.Topic), err)
		case err != nil:
			fail(err)
		default:
			owed++
			if o.batched {
				open[p] = true
			}
			// The time is set here, since making a producer may have taken long.
			if out.DeliverAfter > 0 {
				out.DeliverAt, out.DeliverAfter = time.Now().Add(out.DeliverAfter), 0
			}
			p.SendAsync(ctx, out, func(_ pulsar.MessageID, _ *pulsar.ProducerMessage, err error) {
				if err != nil {
					fail(err)
				} else {
					taken <- i
				}
			})
		}
		if item.Missing != nil {
			missing[item.Topic] = item.Missing
			s.watch.last.Store(nil)
		}
	}
	for p := range open {
		s.calls.Go(func() { _ = p.FlushWithCtx(ctx) }) // each message's callback has the outcome
	}
	for ; owed > 0; owed-- {
		select {
		case i := <-taken:
			items[i].Taken = true
			s.Progress()
		case <-ctx.Done():
			owed = 0
		}
	}
	err := s.classify(context.Cause(ctx))
	if errors.Is(err, errLost) {
		return &egress.HangUp{Cause: err}
	}
	return err
}

// The client keeps only the text of the broker's errors.
func mentions(err error, words ...string) bool {
	return err != nil && slices.ContainsFunc(words, func(word string) bool { return strings.Contains(err.Error(), word) })
}

// classify knows the two checks that PersistentTopic.publishMessage makes of a message, and
// the client's own of its size.
func (s *session) classify(err error) error {
	switch {
	case err == nil:
		s.watch.last.Store(nil)
		return nil
	case errors.Is(err, pulsar.ErrMessageTooLarge), mentions(err, "exceeds MaxMessageSize", "Exceed maximum message size"):
		return &egress.Refusal{Reason: fmt.Errorf("the message is too large for pulsar (%w); raise its maxMessageSize", err)}
	case mentions(err, "max allowed delivery delay"):
		return &egress.Refusal{Reason: fmt.Errorf("pulsar refused the message's delay: %w", err)}
	case mentions(err, "Failed to establish connection"):
		err = fmt.Errorf("%w; check the token or the client certificate", err)
	case mentions(err, "ProducerBusy"):
		err = fmt.Errorf("%w; if this lasts, another Sluice runs from a clone of this disk", err)
	}
	if last := s.watch.last.Load(); last != nil && !mentions(err, (*last).Error()) {
		err = fmt.Errorf("%w: %w", err, *last)
	}
	return fmt.Errorf("pulsar at %s: %w", s.cfg.URL, err)
}

// Alive asks about a partition, which a broker never creates for the asking. A refusal is
// an answer too.
func (s *session) Alive(ctx context.Context) error {
	err := s.call(ctx, func() error {
		_, err := s.client.TopicPartitions(s.path("sluice-partition-0"))
		return err
	})
	if mentions(err, "NotFound", "AuthorizationError") {
		err = nil
	}
	return s.classify(errors.Join(err, context.Cause(s.watch.broken)))
}

// Close lets the client's calls end first: it panics if one is under way. On a dead
// connection that takes long, and goes on in the background.
func (s *session) Close() {
	closed := make(chan struct{})
	go func() {
		s.calls.Wait()
		s.client.Close()
		close(closed)
	}()
	select {
	case <-closed:
	case <-time.After(closeTimeout):
	}
}
