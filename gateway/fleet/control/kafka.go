package control

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	wire "sluice/internal/wire/kafka"
)

// topicSettings are tried in turn, since hosted services refuse small segments. Compaction
// never touches the newest segment, so those keep short what a hub reads at its start.
var topicSettings = []map[string]*string{
	{"cleanup.policy": new("compact"), "segment.bytes": new("8388608"), "min.cleanable.dirty.ratio": new("0.1")},
	{"cleanup.policy": new("compact"), "segment.bytes": new("52428800")},
	{"cleanup.policy": new("compact")},
}

// A kafkaTopic is the first partition of wire.FleetTopic, whose order decides between hubs.
type kafkaTopic struct{ client *kgo.Client }

// ConnectKafka opens the shared topic of a cluster, having created it if need be.
func ConnectKafka(ctx context.Context, cluster *wire.Cluster) (Topic, error) {
	client, err := cluster.Connect(ctx,
		kgo.DefaultProduceTopic(wire.FleetTopic), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0),
		kgo.ProducerBatchCompression(kgo.NoCompression()), // which ciphertext would not repay
		kgo.KeepControlRecords(),                          // or another's transaction would leave the end out of reach
	)
	if err != nil {
		return nil, err
	}
	if err := ensureTopic(ctx, client); err != nil {
		client.Close()
		return nil, explain(err)
	}
	client.AddConsumePartitions(map[string]map[int32]kgo.Offset{wire.FleetTopic: {0: kgo.NewOffset().AtStart()}})
	return kafkaTopic{client}, nil
}

func ensureTopic(ctx context.Context, client *kgo.Client) error {
	ctx, cancel := context.WithTimeout(ctx, 2*wire.Timeout)
	defer cancel()
	for created := false; ; created = true {
		cluster, err := wire.Metadata(ctx, client, false, wire.FleetTopic)
		if err != nil {
			return err
		}
		if len(cluster.Topics) != 1 {
			return errors.New("kafka did not describe it")
		}
		err = kerr.ErrorForCode(cluster.Topics[0].ErrorCode)
		if !kerr.IsRetriable(err) {
			return err
		}
		if !created {
			if err := createTopic(ctx, client, len(cluster.Brokers)); err != nil {
				return err
			}
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func createTopic(ctx context.Context, client *kgo.Client, brokers int) (err error) {
	for _, settings := range topicSettings {
		_, err = kadm.NewClient(client).CreateTopic(ctx, 1, int16(min(brokers, 3)), settings, wire.FleetTopic)
		if err == nil || errors.Is(err, kerr.TopicAlreadyExists) {
			return nil
		}
	}
	return err
}

func explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("kafka topic %s: %w; it must exist with cleanup.policy=compact, and the hubs need Read and Write on it", wire.FleetTopic, err)
}

func (t kafkaTopic) Append(ctx context.Context, entries []Entry) error {
	records := make([]*kgo.Record, len(entries))
	for i, e := range entries {
		records[i] = &kgo.Record{Key: []byte(e.Key), Value: e.Value}
	}
	// The client does not give up on a request that is in flight, whatever its context.
	done := make(chan error, 1)
	go func() { done <- t.client.ProduceSync(ctx, records...).FirstErr() }()
	select {
	case err := <-done:
		return explain(err)
	case <-ctx.Done():
		return fmt.Errorf("kafka has not confirmed a write to %s: %w", wire.FleetTopic, ctx.Err())
	}
}

func (t kafkaTopic) Read(ctx context.Context) (entries []Entry, next int64, err error) {
	for next == 0 {
		fetches := t.client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return nil, 0, explain(err)
		}
		for r := range fetches.RecordsAll() {
			entries, next = append(entries, Entry{string(r.Key), r.Value}), r.Offset+1
		}
	}
	return entries, next, nil
}

func (t kafkaTopic) End(ctx context.Context) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, wire.Timeout)
	defer cancel()
	admin := kadm.NewClient(t.client)
	starts, startErr := admin.ListStartOffsets(ctx, wire.FleetTopic)
	ends, endErr := admin.ListEndOffsets(ctx, wire.FleetTopic)
	start, _ := starts.Lookup(wire.FleetTopic, 0)
	end, found := ends.Lookup(wire.FleetTopic, 0)
	if err := errors.Join(startErr, endErr, start.Err, end.Err); err != nil {
		return 0, explain(err)
	}
	if !found {
		return 0, explain(kerr.UnknownTopicOrPartition)
	}
	if start.Offset == end.Offset {
		return 0, nil
	}
	return end.Offset, nil
}

func (t kafkaTopic) Close() { t.client.Close() }
