package kafka

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"sluice/internal/message"
)

// The cursor topic holds, under each lane's transactional id, its message.Cursor.
const (
	cursorTopic      = "sluice.cursors"
	cursorPartitions = 16
)

// cursorSettings keep the topic small: compaction never touches the newest segment,
// and keeps each commit's marker for delete.retention.ms.
var cursorSettings = map[string]*string{
	"cleanup.policy":            new("compact"),
	"segment.bytes":             new("1048576"),
	"min.cleanable.dirty.ratio": new("0.1"),
	"delete.retention.ms":       new("600000"),
	"message.timestamp.type":    new("LogAppendTime"),
}

func cursorRecord(id string, partition int32, cursor message.Cursor) *kgo.Record {
	return &kgo.Record{Topic: cursorTopic, Partition: partition, Key: []byte(id), Value: cursor.Append(nil), Timestamp: noTimestamp}
}

// homes returns the partition for an id's cursor, followed by those that it had when
// the topic had fewer, the latest first. Partition p takes over one id in p+1, which
// spreads ids evenly and leaves each about ln(n) homes. A plain hash would lose
// every cursor when an operator adds partitions.
func homes(id string, partitions int) []int32 {
	var homes []int32
	for p := partitions - 1; p >= 0; p-- {
		sum := sha256.Sum256(binary.BigEndian.AppendUint32([]byte(id), uint32(p)))
		if binary.BigEndian.Uint64(sum[:])%uint64(p+1) == 0 {
			homes = append(homes, int32(p))
		}
	}
	return homes
}

// cursorTopic describes the cursor topic, having created it if need be.
func (s *session) cursorTopic(ctx context.Context) (*kmsg.MetadataResponseTopic, error) {
	found, missing, err := s.find(ctx, []string{cursorTopic}, &creation{cursorPartitions, cursorSettings}, 10*time.Second)
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("%w; exactly_once needs it, with cleanup.policy=compact", missing[cursorTopic])
	}
	return &found[0], s.inspect(ctx, found)
}

// readCursor looks for the lane's last committed cursor in a partition. It reads
// backwards in growing steps, so that other sites' history costs little.
//
// The end is listed at read_uncommitted and read up to at read_committed. Listed at
// read_committed, it would stop at another site's open transaction, and could hide a
// commit of this lane that lies beyond.
func (s *session) readCursor(ctx context.Context, topic *kmsg.MetadataResponseTopic, partition int32) (message.Cursor, bool, error) {
	i := slices.IndexFunc(topic.Partitions, func(p kmsg.MetadataResponseTopicPartition) bool { return p.Partition == partition })
	if i < 0 || topic.Partitions[i].Leader < 0 {
		return nil, false, errors.New("it has no leader; bring back a broker that holds it")
	}
	log := cursorLog{s.client, topic.TopicID, topic.Partitions[i]}
	start, err := log.offset(ctx, earliest)
	if err != nil {
		return nil, false, err
	}
	end, err := log.offset(ctx, latest)
	if err != nil {
		return nil, false, err
	}
	for step := int64(128); end > start; step *= 8 {
		from := max(start, end-step)
		record, err := log.last(ctx, s.lane.id, from, end)
		switch {
		case err != nil:
			return nil, false, err
		case record == nil:
			end = from
		case record.Value == nil: // an operator deleted it
			return nil, true, nil
		default:
			cursor, err := message.ParseCursor(record.Value)
			return cursor, true, err
		}
	}
	return nil, false, nil
}

// A cursorLog reads one partition of the cursor topic by plain requests. A consumer
// would not tell how far it has got through aborted and compacted records.
type cursorLog struct {
	client    *kgo.Client
	topicID   kadm.TopicID
	partition kmsg.MetadataResponseTopicPartition
}

// The timestamps that ListOffsets takes for the two ends of a log.
const (
	latest   = -1
	earliest = -2
)

const readCommitted = 1

func (l cursorLog) offset(ctx context.Context, which int64) (int64, error) {
	p := kmsg.NewListOffsetsRequestTopicPartition()
	p.Partition, p.CurrentLeaderEpoch, p.Timestamp = l.partition.Partition, l.partition.LeaderEpoch, which
	req := kmsg.NewPtrListOffsetsRequest()
	req.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: cursorTopic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{p}}}
	resp, err := req.RequestWith(ctx, l.client)
	if err != nil {
		return 0, err
	}
	if len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 {
		return 0, errors.New("the broker listed no offset")
	}
	listed := resp.Topics[0].Partitions[0]
	return listed.Offset, kerr.ErrorForCode(listed.ErrorCode)
}

// last returns the last committed record with the key, having read all from one offset
// up to another.
func (l cursorLog) last(ctx context.Context, key string, from, end int64) (last *kgo.Record, err error) {
	for held := false; from < end; {
		fetched, next, err := l.fetch(ctx, from)
		if err != nil && held && ctx.Err() != nil {
			err = fmt.Errorf("a transaction is open before offset %d; wait for it to time out, or abort it with kafka-transactions.sh", end)
		}
		if err != nil {
			return nil, err
		}
		for _, record := range fetched.Records {
			if string(record.Key) == key {
				last = record
			}
		}
		from, held = next, fetched.LastStableOffset < end
	}
	return last, nil
}

func (l cursorLog) fetch(ctx context.Context, from int64) (kgo.FetchPartition, int64, error) {
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition, p.CurrentLeaderEpoch = l.partition.Partition, l.partition.LeaderEpoch
	p.FetchOffset, p.PartitionMaxBytes = from, 128<<10
	req := kmsg.NewPtrFetchRequest()
	req.IsolationLevel, req.MinBytes, req.MaxWaitMillis = readCommitted, 1, 500
	req.Topics = []kmsg.FetchRequestTopic{{Topic: cursorTopic, TopicID: l.topicID, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	resp, err := req.RequestWith(ctx, l.client.Broker(int(l.partition.Leader)))
	if err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	if err != nil || len(resp.Topics) == 0 || len(resp.Topics[0].Partitions) == 0 { // a throttled reply is empty
		return kgo.FetchPartition{}, from, err
	}
	fetched, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{
		Topic: cursorTopic, Partition: p.Partition, Offset: from, IsolationLevel: kgo.ReadCommitted(),
	}, &resp.Topics[0].Partitions[0], kgo.DefaultDecompressor(), nil)
	return fetched, next, fetched.Err
}
