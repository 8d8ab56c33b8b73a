// Package kafka reads Kafka topics into the buffer: each committed record once, and
// each partition in order, through any crash.
//
// A partition's offset is buffer state, written in the same commit as its records.
// The reader joins no consumer group, so every Sluice reads every partition, and all
// give a record the same id.
package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"sluice/ingress"
	"sluice/ingress/source"
	"sluice/internal/config"
	"sluice/routing"
)

const (
	checkInterval = 2 * time.Second // between looks at the topics, and copies to the group

	fetchBytes = 1 << 20
	pollLimit  = 4096 // records
)

// A Reader is one kafka ingress.
type Reader struct {
	cfg   Config
	input *ingress.Input
	group string
	topic *routing.Template // nil for the default
	lag   atomic.Int64
}

// Status is a snapshot of a Reader.
type Status struct {
	source.Status
	Lag int64 `json:"lag"` // offsets still to read, as of the last fetches
}

// New returns a reader for a config that has passed Check. It connects to nothing.
func New(cfg Config, input *ingress.Input) *Reader {
	return &Reader{
		cfg: cfg, input: input, group: cfg.group(input.Site(), input.Name),
		topic: routing.ParseTemplate(cfg.Topic, config.NewFaults()),
	}
}

// A session is one client reading a fixed set of partitions.
type session struct {
	reader     *Reader
	client     *kgo.Client
	layout     layout
	absent     error // why some topic could not be read when the session began
	partitions map[partitionID]*partition
	fetched    []kgo.FetchTopicPartition // polled and not yet staged; Read owns it

	progress sync.Mutex      // guards stored, and each partition's next and end
	stored   ingress.Receipt // for all that next has passed
}

// Open starts to fetch from the offsets on disk.
func (r *Reader) Open(ctx context.Context) (source.Session, error) {
	client, err := r.cfg.Connect(ctx,
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.KeepControlRecords(), // so that offsets pass them, and lag reaches zero
		kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.FetchMaxBytes(fetchBytes),
		kgo.MaxDecompressBatchBytes(64<<20),
	)
	if err != nil {
		return nil, err
	}
	s := &session{reader: r, client: client}
	s.layout, s.absent, err = s.survey(ctx)
	if err == nil {
		err = s.assign(ctx)
	}
	if err != nil {
		client.Close()
		return nil, err
	}
	return s, nil
}

func (s *session) Publisher() *ingress.Publisher { return s.reader.input.Publisher("") }

func (s *session) Close() { s.client.Close() }

// Watch returns when the cluster is gone, or no longer has the session's partitions.
// Until then it keeps the group's offsets up to date.
func (s *session) Watch(ctx context.Context, up func(error)) error {
	up(s.absent)
	var copies groupCopy
	for tick := time.Tick(checkInterval); ; {
		select {
		case <-tick:
		case <-ctx.Done():
			return ctx.Err()
		}
		now, absent, err := s.survey(ctx)
		if err != nil {
			return err
		}
		if !maps.Equal(now, s.layout) {
			return source.ErrReopen
		}
		up(absent)
		copies.update(ctx, s)
	}
}

// Read stages records of one partition, together with the offset that follows them.
func (s *session) Read(ctx context.Context, batch *source.Batch) error {
	for len(s.fetched) == 0 {
		fetches := s.client.PollRecords(ctx, pollLimit)
		if err := ctx.Err(); err != nil {
			return err
		}
		fetches.EachPartition(func(fetched kgo.FetchTopicPartition) { s.fetched = append(s.fetched, fetched) })
	}
	fetched := &s.fetched[0]
	if len(fetched.Records) > 0 {
		s.stage(batch, fetched)
	}
	if len(fetched.Records) > 0 {
		return nil
	}
	err := s.explain(fetched)
	*fetched, s.fetched = kgo.FetchTopicPartition{}, s.fetched[1:]
	return err
}

// stage moves records from a fetch to the batch, until that is full.
func (s *session) stage(batch *source.Batch, fetched *kgo.FetchTopicPartition) {
	p, end := s.partitions[partitionID{fetched.Topic, fetched.Partition}], fetched.LastStableOffset
	var next position
	for len(fetched.Records) > 0 {
		record := fetched.Records[0]
		fetched.Records, next = fetched.Records[1:], position{record.Offset + 1, record.LeaderEpoch}
		if !record.Attrs.IsControl() {
			s.reader.admit(batch.Publisher, p, record)
		}
		if batch.Full() {
			break
		}
	}
	batch.Put(p.key, p.state(next))
	batch.Submitted = func(receipt ingress.Receipt) {
		s.progress.Lock()
		defer s.progress.Unlock()
		behind := p.lag()
		p.next, p.end, s.stored = next, end, receipt
		s.reader.lag.Add(p.lag() - behind)
	}
}

// explain returns a fetch's error, unless the session can go on after it.
func (s *session) explain(fetched *kgo.FetchTopicPartition) error {
	switch err := fetched.Err; {
	case err == nil:
		return nil
	case errors.As(err, new(*kgo.ErrDataLoss)): // the client has stepped back to where the logs part
		s.reader.input.Log.Warn("kafka lost records that had been read; new ones will repeat their ids", "cause", err)
		return nil
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		return fmt.Errorf("reading kafka topic %s: %w; grant Read on it", fetched.Topic, err)
	default:
		return fmt.Errorf("reading kafka topic %s, partition %d: %w", fetched.Topic, fetched.Partition, err)
	}
}
