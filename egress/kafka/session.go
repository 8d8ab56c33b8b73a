package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"sluice/egress"
	"sluice/internal/message"
)

// A commit costs the same whatever it holds, so a backlog wants large batches.
const (
	batchMessages = 12 << 10
	batchBytes    = 4 << 20
)

// A session is one client carrying one lane. The goroutine that calls the waits owns
// cursor, records and quietUntil; the one that prepares items owns names and sought.
type session struct {
	*Destination
	lane    *lane
	client  *kgo.Client
	close   func()
	edition int           // of the size limits that the client has cached
	timeout time.Duration // of its transactions, as the brokers know it
	hangUps hangUps

	cursors      *kmsg.MetadataResponseTopic // the cursor topic
	home         int32                       // the partition of it that takes the lane's cursor
	ledger       *partition
	ledgerSynced bool // in this session

	cursor     message.Cursor
	records    records
	quietUntil time.Time // when the brokers should have finished with the last transaction

	names  map[string]string // topics as routes give them, and as Kafka allows them
	sought map[string]bool   // the topics that were missing when last asked about
}

func (s *session) Terms() egress.Terms {
	return egress.Terms{KeepsCursor: s.cfg.transactional(), Cursor: s.cursor, Borrows: true, Messages: batchMessages, Bytes: batchBytes}
}

func (s *session) Alive(ctx context.Context) error { return s.cfg.Ping(ctx, s.client) }

func (s *session) Close() { s.close() }

// Send leaves the work to the wait, as a producer has one transaction at a time.
func (s *session) Send(_ context.Context, batch *egress.Batch) (func(context.Context) error, error) {
	if s.edition != s.topics.currentEdition() {
		return nil, errors.New("a kafka topic's max.message.bytes has changed; connecting again to follow it")
	}
	// Prepare may have seen an item before its topic's limit was known.
	for i := range batch.Items {
		if err := s.topics.admit(&batch.Items[i]); err != nil {
			return nil, &egress.Refusal{Reason: err}
		}
	}
	return func(ctx context.Context) error {
		if err := s.followRetention(ctx, batch.Items); err != nil {
			return err
		}
		for sent := 0; ; {
			items := batch.Items[sent:]
			n, cursor := within(items, s.lane.line.budget), batch.Cursor
			if n < len(items) {
				cursor = cursor.UpTo(items[n-1].Mark)
			}
			sent += n
			var swaps []egress.Swap
			if batch.Swaps != nil {
				swaps = batch.Swaps(sent)
			}
			err := s.overLine(ctx, items[:n], n < len(items), func(ctx context.Context) error {
				if s.cfg.transactional() {
					return s.transact(ctx, items[:n], cursor, swaps)
				}
				return s.produce(ctx, items[:n], nil)
			})
			if errors.Is(err, kerr.TopicAuthorizationFailed) {
				s.denied.Store(true)
			}
			if err != nil {
				return s.explain(err)
			}
			s.cursor = cursor
			if sent == len(batch.Items) {
				return nil
			}
		}
	}, nil
}

// transact never aborts: after a commit that went unanswered an abort proves nothing,
// and the next session's fence does the same work.
func (s *session) transact(ctx context.Context, items []egress.Item, cursor message.Cursor, swaps []egress.Swap) error {
	producer, epoch, err := s.client.ProducerID(ctx)
	if err == nil {
		err = s.client.BeginTransaction()
	}
	if err != nil {
		return fmt.Errorf("beginning a kafka transaction: %w", err)
	}
	// From here on the cursor is near the end of its partition, and best sought from there.
	clear(s.lane.homes)
	s.lane.known, s.lane.unused = cursor, false
	tx := &transaction{partition: s.ledger, session: s, items: items, cursor: cursor, producer: producer, epoch: epoch}
	if len(swaps) > 0 {
		return s.lane.ledger.Commit(ctx, tx, swaps, s.cfg.timeout()/5)
	}
	if _, err := tx.Write(ctx, nil); err != nil {
		return err
	}
	return tx.Commit(ctx)
}

// pauseAfter returns how long to keep the next transaction back, after a commit that took
// this long. Kafka answers a commit after one write, and then makes two more. A record
// that comes before those are done waits add.partitions.to.txn.retry.backoff.ms, which is
// 20 ms by default, so a wait of more than half of that would not pay.
func pauseAfter(commit time.Duration) time.Duration {
	return min(2*time.Millisecond+2*commit, 10*time.Millisecond)
}

// produce returns nil once the brokers have taken every item, and the cursors.
func (s *session) produce(ctx context.Context, items []egress.Item, cursors []kgo.Record) error {
	var first struct {
		sync.Mutex
		topic string
		err   error
	}
	done := func(r *kgo.Record, err error) {
		if err != nil {
			first.Lock()
			defer first.Unlock()
			if first.err == nil {
				first.topic, first.err = r.Topic, err
			}
		}
	}
	for i := range cursors {
		s.client.Produce(ctx, &cursors[i], done)
	}
	if len(cursors) > 0 && len(items) > 0 {
		if err := s.learnTime(ctx); err != nil {
			return err
		}
	}
	stamps := s.clock.stamps(&s.topics)
	s.records.reset(len(items))
	for i := range items {
		s.client.Produce(ctx, s.records.add(&items[i], stamps), done)
	}
	time.Sleep(time.Until(s.quietUntil)) // the client lingers meanwhile
	if err := s.client.Flush(ctx); err != nil {
		return err
	}
	s.records.release()

	first.Lock()
	defer first.Unlock()
	if first.err == nil {
		return nil
	}
	err := fmt.Errorf("kafka topic %s: %w", first.topic, first.err)
	switch {
	case refusesCompression(err):
		return s.dropCompression(err)
	case first.topic == cursorTopic:
		return err
	case errors.Is(err, kerr.InvalidTimestamp):
		s.clock.refused(stamps, first.topic, s.brokerTime(ctx))
		return fmt.Errorf("%w; sending again with new timestamps; check the clock of the site that took the messages", err)
	case errors.Is(err, kerr.MessageTooLarge), errors.Is(err, kerr.RecordListTooLarge):
		return &egress.Refusal{Reason: fmt.Errorf("%w; raise the topic's max.message.bytes, and let Sluice read it (DescribeConfigs)", err)}
	case errors.Is(err, kerr.InvalidRecord):
		return &egress.Refusal{Reason: fmt.Errorf("%w; if the topic is compacted, give the route a key", err)}
	}
	return err
}
