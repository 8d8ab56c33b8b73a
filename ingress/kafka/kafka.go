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
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"sluice/ingress"
	"sluice/internal/backoff"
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

	mu     sync.Mutex // guards status
	status Status
}

// Status is a snapshot of a Reader.
type Status struct {
	Connected bool   `json:"connected"`
	Cause     string `json:"cause,omitempty"` // why some or all topics are not being read
	Lag       int64  `json:"lag"`             // offsets still to read, as of the last fetches
}

// New returns a reader for a config that has passed Check. It connects to nothing.
func New(cfg Config, input *ingress.Input) *Reader {
	return &Reader{
		cfg: cfg, input: input, group: cfg.group(input.Site(), input.Name),
		topic: routing.ParseTemplate(cfg.Topic, config.NewFaults()),
	}
}

// Status returns a snapshot.
func (r *Reader) Status() Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.status
}

func (r *Reader) report(connected bool, cause error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	text := ""
	if cause != nil {
		text = cause.Error()
	}
	switch was := r.status; {
	case cause != nil && (was.Cause == "" || was.Connected != connected):
		r.input.Log.Warn("cannot read from kafka; it will be tried again", "cause", cause)
	case cause == nil && was.Cause != "":
		r.input.Log.Info("reading from kafka again")
	}
	r.status.Connected, r.status.Cause = connected, text
}

// errChanged ends a session whose topics have come, gone or grown.
var errChanged = errors.New("the topics have changed")

// Serve reads until ctx ends. An outage is never an error: it waits.
func (r *Reader) Serve(ctx context.Context) error {
	for retry := new(backoff.Timer); ctx.Err() == nil; retry.Wait(ctx) {
		err := r.read(ctx)
		if ctx.Err() != nil {
			break
		}
		if errors.Is(err, errChanged) {
			retry.Reset()
		} else {
			r.report(false, err)
		}
	}
	return nil
}

// A session is one client reading a fixed set of partitions.
type session struct {
	*Reader
	client     *kgo.Client
	layout     layout
	partitions map[partitionID]*partition

	progress sync.Mutex      // guards this, and each partition's next and end
	stored   ingress.Receipt // for all that next has passed
}

// read runs one session, from the offsets on disk.
func (r *Reader) read(ctx context.Context) error {
	client, err := r.cfg.Connect(ctx,
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.KeepControlRecords(), // so that offsets pass them, and lag reaches zero
		kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.FetchMaxBytes(fetchBytes),
		kgo.MaxDecompressBatchBytes(64<<20),
	)
	if err != nil {
		return err
	}
	defer client.Close()
	s := &session{Reader: r, client: client}
	var absent error
	if s.layout, absent, err = s.survey(ctx); err != nil {
		return err
	}
	if err := s.assign(ctx); err != nil {
		return err
	}
	r.report(true, absent)
	defer r.input.Connected()()

	ctx, end := context.WithCancelCause(ctx)
	var watching sync.WaitGroup
	watching.Go(func() { end(s.watch(ctx)) })
	end(s.consume(ctx))
	watching.Wait()
	return context.Cause(ctx)
}

// watch returns when the cluster is gone, or no longer has the session's partitions.
// Until then it keeps the group's offsets up to date.
func (s *session) watch(ctx context.Context) error {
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
			return errChanged
		}
		s.report(true, absent)
		copies.update(ctx, s)
	}
}

func (s *session) consume(ctx context.Context) error {
	publisher := s.input.Publisher("")
	for {
		fetches := s.client.PollRecords(ctx, pollLimit)
		if err := ctx.Err(); err != nil {
			return err
		}
		var err error
		fetches.EachPartition(func(fetched kgo.FetchTopicPartition) {
			if err == nil {
				err = s.store(ctx, publisher, fetched)
			}
		})
		if err != nil {
			return err
		}
	}
}

// store submits records together with the offset that follows them. It waits while
// the buffer is full, and the records wait in Kafka.
func (s *session) store(ctx context.Context, publisher *ingress.Publisher, fetched kgo.FetchTopicPartition) error {
	p := s.partitions[partitionID{fetched.Topic, fetched.Partition}]
	size := 0
	for i, record := range fetched.Records {
		if !record.Attrs.IsControl() {
			s.admit(publisher, p, record)
		}
		if size += len(record.Value); size < fetchBytes/4 && i < len(fetched.Records)-1 {
			continue
		}
		size = 0
		next := position{record.Offset + 1, record.LeaderEpoch}
		publisher.Put(p.key, p.state(next))
		receipt, err := publisher.Submit(ctx)
		if err != nil {
			return err
		}
		s.advance(p, next, fetched.LastStableOffset, receipt)
	}

	if loss, ok := errors.AsType[*kgo.ErrDataLoss](fetched.Err); ok {
		// The client has stepped back to where the logs part.
		s.input.Log.Warn("kafka lost records that had been read; new ones will repeat their ids", "cause", loss)
	} else if errors.Is(fetched.Err, kerr.TopicAuthorizationFailed) {
		return fmt.Errorf("reading kafka topic %s: %w; grant Read on it", fetched.Topic, fetched.Err)
	} else if fetched.Err != nil {
		return fmt.Errorf("reading kafka topic %s, partition %d: %w", fetched.Topic, fetched.Partition, fetched.Err)
	}
	return nil
}

func (s *session) advance(p *partition, next position, end int64, stored ingress.Receipt) {
	s.progress.Lock()
	behind := p.lag()
	p.next, p.end, s.stored = next, end, stored
	change := p.lag() - behind
	s.progress.Unlock()

	s.mu.Lock()
	defer s.mu.Unlock()
	s.status.Lag += change
}
