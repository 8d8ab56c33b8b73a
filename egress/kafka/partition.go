package kafka

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"sluice/egress/txlog"
	wire "sluice/internal/wire/kafka"
)

// A fetch starts small, since a cursor is most often near the end. It grows while the line
// keeps up, so that a long search takes few round trips.
const (
	minFetch   = 32 << 10
	maxFetch   = 4 << 20
	quickFetch = time.Second
)

// The timestamps that ListOffsets takes for the two ends of a log.
const (
	latest   = -1
	earliest = -2
)

// A partition is one of the cursor topic's, as a txlog.Log. It uses plain requests at
// read_uncommitted: a consumer would not tell how far it has got through compacted records.
type partition struct {
	client *kgo.Client
	number int32
	wanted func(*kgo.Record) bool

	topic      *kmsg.MetadataResponseTopic // nil once it may be out of date
	topicID    [16]byte
	fetchBytes int32
}

func (s *session) partition(number int32, wanted func(*kgo.Record) bool) *partition {
	return &partition{client: s.client, number: number, wanted: wanted, topic: s.cursors, topicID: s.cursors.TopicID, fetchBytes: minFetch}
}

func (p *partition) leader(ctx context.Context) (kmsg.MetadataResponseTopicPartition, error) {
	var none kmsg.MetadataResponseTopicPartition
	if p.topic == nil {
		meta, err := wire.Metadata(ctx, p.client, false, cursorTopic)
		if err != nil {
			return none, err
		}
		if len(meta.Topics) != 1 || meta.Topics[0].TopicID != p.topicID {
			return none, errors.New("the topic has been deleted or replaced")
		}
		p.topic = &meta.Topics[0]
	}
	i := slices.IndexFunc(p.topic.Partitions, func(listed kmsg.MetadataResponseTopicPartition) bool { return listed.Partition == p.number })
	if i < 0 || p.topic.Partitions[i].Leader < 0 {
		return none, errors.New("it has no leader; bring back a broker that holds it")
	}
	return p.topic.Partitions[i], nil
}

// atLeader makes a request, and once more if the leader may have changed since it was looked up.
func (p *partition) atLeader(ctx context.Context, request func(leader kmsg.MetadataResponseTopicPartition) error) (err error) {
	for range 2 {
		var leader kmsg.MetadataResponseTopicPartition
		leader, err = p.leader(ctx)
		if err == nil {
			err = request(leader)
		}
		if err == nil || ctx.Err() != nil {
			break
		}
		p.topic = nil
	}
	return err
}

func (p *partition) Bounds(ctx context.Context) (start, end int64, err error) {
	start, err = p.offset(ctx, earliest)
	if err != nil {
		return 0, 0, err
	}
	end, err = p.offset(ctx, latest)
	return start, end, err
}

func (p *partition) offset(ctx context.Context, which int64) (offset int64, err error) {
	err = p.atLeader(ctx, func(leader kmsg.MetadataResponseTopicPartition) error {
		asked := kmsg.NewListOffsetsRequestTopicPartition()
		asked.Partition, asked.CurrentLeaderEpoch, asked.Timestamp = p.number, leader.LeaderEpoch, which
		req := kmsg.NewPtrListOffsetsRequest()
		req.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: cursorTopic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{asked}}}
		resp, err := req.RequestWith(ctx, p.client)
		if err != nil {
			return err
		}
		if len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 {
			return errors.New("the broker listed no offset")
		}
		offset = resp.Topics[0].Partitions[0].Offset
		return kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
	})
	return offset, err
}

func (p *partition) Read(ctx context.Context, from int64) (records []txlog.Record, next int64, err error) {
	var fetched *kmsg.FetchResponseTopicPartition
	began := time.Now()
	err = p.atLeader(ctx, func(leader kmsg.MetadataResponseTopicPartition) (err error) {
		fetched, err = p.fetch(ctx, leader, from)
		return err
	})
	if err != nil || fetched == nil {
		return nil, from, err
	}
	took := time.Since(began)
	switch {
	case took > 4*quickFetch:
		p.fetchBytes = max(p.fetchBytes/2, minFetch)
	case took < quickFetch && len(fetched.RecordBatches) > int(p.fetchBytes)/2:
		p.fetchBytes = min(p.fetchBytes*2, maxFetch)
	}

	opts := kgo.ProcessFetchPartitionOpts{Topic: cursorTopic, Partition: p.number, Offset: from, KeepControlRecords: true}
	parsed, next := kgo.ProcessFetchPartition(opts, fetched, kgo.DefaultDecompressor(), nil)
	for _, r := range parsed.Records {
		if record, ok := p.translate(r); ok {
			records = append(records, record)
		}
	}
	return records, next, parsed.Err
}

// fetch returns nil for a reply that was throttled, which is empty.
func (p *partition) fetch(ctx context.Context, leader kmsg.MetadataResponseTopicPartition, from int64) (*kmsg.FetchResponseTopicPartition, error) {
	asked := kmsg.NewFetchRequestTopicPartition()
	asked.Partition, asked.CurrentLeaderEpoch, asked.FetchOffset, asked.PartitionMaxBytes = p.number, leader.LeaderEpoch, from, p.fetchBytes
	req := kmsg.NewPtrFetchRequest()
	req.MinBytes, req.MaxWaitMillis = 1, 500
	req.Topics = []kmsg.FetchRequestTopic{{Topic: cursorTopic, TopicID: p.topicID, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
	resp, err := req.RequestWith(ctx, p.client.Broker(int(leader.Leader)))
	if err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	if err != nil || len(resp.Topics) == 0 || len(resp.Topics[0].Partitions) == 0 {
		return nil, err
	}
	fetched := &resp.Topics[0].Partitions[0]
	return fetched, kerr.ErrorForCode(fetched.ErrorCode)
}

// translate copies what it keeps, so that a View does not pin a whole fetch.
func (p *partition) translate(r *kgo.Record) (txlog.Record, bool) {
	record := txlog.Record{Offset: r.Offset, Producer: r.ProducerID}
	if r.Attrs.IsControl() {
		// A marker's key is a version and a type, of two bytes each.
		if len(r.Key) < 4 {
			return record, false
		}
		kind, known := markers[kmsg.ControlRecordKeyType(binary.BigEndian.Uint16(r.Key[2:]))]
		record.Kind = kind
		return record, known
	}
	if !p.wanted(r) {
		return record, false
	}
	if r.Attrs.IsTransactional() {
		record.Kind = txlog.Transactional
	}
	record.Key, record.Value = string(r.Key), bytes.Clone(r.Value)
	for _, h := range r.Headers {
		if h.Key == headerWriter {
			record.Writer = string(h.Value)
		}
	}
	return record, true
}

var markers = map[kmsg.ControlRecordKeyType]txlog.Kind{
	kmsg.ControlRecordKeyTypeAbort:  txlog.Abort,
	kmsg.ControlRecordKeyTypeCommit: txlog.Commit,
}
