// Package kafka delivers to Apache Kafka, exactly once and in order as a consumer at
// read_committed sees it.
//
// Each lane has a transactional id, and each transaction holds some messages and the
// lane's cursor. A session trusts nothing that an earlier one knew: it fences the
// id, which settles any transaction in doubt, and reads the cursor back. So after
// any error the caller must close the session and open another.
//
// At a hub a transaction also holds the cursor of each site that has messages in it.
// Other hubs share those, as cursor.go describes.
package kafka

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"sluice/egress"
	"sluice/egress/txlog"
	"sluice/internal/config"
	"sluice/internal/message"
	wire "sluice/internal/wire/kafka"
)

// Options say who is sending.
type Options struct {
	Name   string // the egress's
	Site   string
	Buffer string // the buffer's id, which a new disk does not share with the old
	// Unused says of each lane that the buffer has never had a message in it for this egress.
	Unused [message.Lanes]bool

	// MaxMessage is the largest message that an ingress takes. Topics that take less
	// get a warning.
	MaxMessage config.Size
	Log        *slog.Logger
}

// A Destination is one Kafka cluster.
type Destination struct {
	cfg    Config
	opts   Options
	topics catalog
	clock  clock
	// uncompressed is set once the cluster has refused the default compression.
	uncompressed atomic.Bool
	// denied is set once the cluster has refused a write for want of a right.
	denied atomic.Bool
	lanes  [message.Lanes]lane
}

// A lane is what outlasts a session. The lane's one open session owns it.
type lane struct {
	id   string // transactional id, and the cursor's key
	line line

	topicID [16]byte              // of the cursor topic that homes and ledger have read
	homes   map[int32]*txlog.View // how far the search for the lane's cursor has got
	ledger  txlog.View

	unused bool  // the id has never been in a transaction, so it has no cursor to read
	epochs int16 // how many producers this process has started with the id

	opened    bool
	known     message.Cursor // covers all that this process has read or tried to commit
	intrusion time.Time      // when the cursor was last found to cover more than that
}

// New returns a destination for a config that has passed Check. It connects to nothing.
func New(cfg Config, opts Options) *Destination {
	d := &Destination{cfg: cfg, opts: opts, topics: catalog{limits: map[string]topicLimits{}}}
	for l := range message.Lanes {
		d.lanes[l] = lane{id: strings.Join([]string{"sluice", opts.Site, opts.Buffer, opts.Name, l.String()}, "."), line: line{budget: firstBudget}, unused: opts.Unused[l]}
	}
	return d
}

// Open connects a lane, and finds out what Kafka holds of it.
func (d *Destination) Open(ctx context.Context, l message.Lane) (egress.Session, error) {
	s := &session{Destination: d, lane: &d.lanes[l], edition: d.topics.currentEdition(), names: map[string]string{}}
	s.timeout = max(d.cfg.timeout(), s.lane.line.patience)
	opts := []kgo.Opt{
		kgo.WithHooks(&s.hangUps),
		kgo.RequestTimeoutOverhead(max(wire.Timeout, s.lane.line.patience)),
		kgo.RequiredAcks(kgo.AllISRAcks()),
		kgo.ProducerBatchCompression(d.codec()),
		kgo.RecordPartitioner(kgo.BasicConsistentPartitioner(partitioner)),
		kgo.ProducerBatchMaxBytesFn(d.topics.batchBytes),
		kgo.MaxBufferedRecords(math.MaxInt32), // the batch is the bound
		kgo.StopProducerOnDataLossDetected(),
		kgo.ProduceRequestTimeout(d.cfg.timeout()),
		kgo.ConcurrentTransactionsBackoff(5 * time.Millisecond),
	}
	if d.cfg.transactional() {
		opts = append(opts, kgo.TransactionalID(s.lane.id), kgo.TransactionTimeout(s.timeout))
	}
	client, err := d.cfg.Connect(ctx, opts...)
	if err != nil {
		return nil, err
	}
	s.client, s.close = client, sync.OnceFunc(client.Close)
	if !d.cfg.transactional() {
		return s, nil
	}
	if err := s.resume(ctx); err != nil {
		s.Close()
		if errors.Is(err, kerr.InvalidTransactionTimeout) && s.timeout > d.cfg.timeout() {
			s.lane.line.refusedPatience()
			return nil, fmt.Errorf("%w; a large message needs a longer transaction on this line, so raise the brokers' transaction.max.timeout.ms", err)
		}
		return nil, s.explain(err)
	}
	return ledgerSession{s}, nil
}

// Site implements egress.Heir.
func (d *Destination) Site() string { return d.opts.Site }

// Inherit fences the lane's former id, and commits its cursor under the present one.
func (d *Destination) Inherit(ctx context.Context, l message.Lane, former string) error {
	opts := d.opts
	opts.Site = former
	return egress.CarryCursor(ctx, l, New(d.cfg, opts), d)
}

// resume fences every earlier producer of the lane, and only then reads the cursor.
func (s *session) resume(ctx context.Context) error {
	// Long enough for the brokers to abort a transaction that another site left open.
	ctx, cancel := context.WithTimeout(ctx, s.cfg.timeout()+time.Minute)
	defer cancel()
	topic, err := s.cursorTopic(ctx)
	if err != nil {
		return err
	}
	if s.lane.homes == nil || topic.TopicID != s.lane.topicID {
		s.lane.topicID, s.lane.homes, s.lane.ledger = topic.TopicID, map[int32]*txlog.View{}, txlog.View{}
	}
	s.cursors = topic
	s.ledger = s.partition(ledgerPartition, func(r *kgo.Record) bool { return bytes.HasPrefix(r.Key, []byte(egress.LedgerPrefix)) })
	homes := homes(s.lane.id, len(topic.Partitions))
	s.home = homes[0]

	epoch, err := s.startProducer(ctx)
	if err != nil {
		return err
	}
	// An id is new if neither this disk nor Kafka has seen it used. Neither alone is proof:
	// the disk may be an early snapshot, and Kafka forgets an id that is idle for a week.
	s.lane.unused = s.lane.unused && epoch == s.lane.epochs
	s.lane.epochs++
	if !s.lane.unused {
		s.cursor, err = s.readCursor(ctx, homes)
		if err != nil {
			return err
		}
	}

	foreign := func(r message.Reach) bool { return !s.lane.known.Covers(r.Mark()) }
	if s.lane.opened && slices.ContainsFunc(s.cursor, foreign) {
		s.lane.intrusion = time.Now()
		s.opts.Log.Error(cloneAdvice, "transactional_id", s.lane.id)
	}
	s.lane.opened, s.lane.known = true, s.cursor
	return nil
}

const cloneAdvice = "another Sluice is writing to kafka under this one's identity, so one disk is a clone of the other; " +
	"give each a `site` name of its own, once its backlog is empty"

// explain ends an error with what to do about it, where that is known.
func (s *session) explain(err error) error {
	is := func(targets ...error) bool {
		return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
	}
	switch {
	case is(kerr.TransactionalIDAuthorizationFailed):
		return fmt.Errorf(`kafka refused transactional id %s; grant Write and Describe on the prefix "sluice.", or set delivery: at_least_once`, s.lane.id)
	case is(kerr.TopicAuthorizationFailed, kerr.ClusterAuthorizationFailed):
		return fmt.Errorf("%w; grant Write and Describe on the routes' topics, and Read too on %s", err, cursorTopic)
	case is(kerr.InvalidTransactionTimeout):
		return fmt.Errorf("%w; lower transaction_timeout", err)
	case is(kerr.CoordinatorNotAvailable):
		return fmt.Errorf("%w; check that the cluster has as many brokers up as its transaction.state.log.replication.factor, or set delivery: at_least_once", err)
	case is(kerr.ProducerFenced, kerr.InvalidProducerEpoch, kerr.InvalidTxnState) && time.Since(s.lane.intrusion) < time.Hour:
		return fmt.Errorf("%w; %s", err, cloneAdvice)
	}
	return err
}
