package kafka

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"sluice/egress"
	"sluice/internal/message"
	wire "sluice/internal/wire/kafka"
)

// byKey, as a record's partition, leaves the choice to its key.
const byKey = -1

// partitioner places a key as Kafka's Java client does, unless the record names a partition.
func partitioner(topic string) func(*kgo.Record, int) int {
	java := kgo.StickyKeyPartitioner(nil).ForTopic(topic)
	return func(r *kgo.Record, n int) int {
		if r.Partition == byKey {
			return java.Partition(r, n)
		}
		return int(r.Partition) % n
	}
}

// records makes one transaction's records, in memory that the next uses again.
type records struct {
	all     []kgo.Record
	headers []kgo.RecordHeader
	text    []byte
}

// reset makes room for n records, so that none moves while the client has it.
func (rs *records) reset(n int) {
	rs.all, rs.headers, rs.text = slices.Grow(rs.all[:0], n), rs.headers[:0], rs.text[:0]
}

// release lets go of the messages. The client must have finished with every record.
func (rs *records) release() {
	clear(rs.all)
	clear(rs.headers)
}

func (rs *records) bytes(s string) []byte {
	if s == "" {
		return []byte{} // nil would be null
	}
	rs.text = append(rs.text, s...)
	return rs.text[len(rs.text)-len(s):]
}

func (rs *records) add(item *egress.Item, stamps *stamps) *kgo.Record {
	m := item.Message
	rs.all = append(rs.all, kgo.Record{Topic: item.Topic, Key: item.Key, Value: m.Payload, Partition: byKey})
	r := &rs.all[len(rs.all)-1]

	if source, ok := wire.SourcePartition(m.Client); ok && bytes.Equal(item.Key, m.Key) {
		r.Partition = source
	} else if r.Key == nil {
		r.Key = rs.bytes(cmp.Or(m.Client, m.Topic))
	}
	if m.Tombstone {
		r.Value = nil
	} else if r.Value == nil {
		r.Value = []byte{}
	}

	first, id := len(rs.headers), len(rs.text)
	rs.text = m.ID.Append(rs.text)
	rs.headers = append(rs.headers, kgo.RecordHeader{Key: message.HeaderID, Value: rs.text[id:]})
	for name, value := range item.HeadersAfterID() {
		rs.headers = append(rs.headers, kgo.RecordHeader{Key: name, Value: rs.bytes(value)})
	}
	taken := time.Unix(0, m.Time)
	r.Timestamp = stamps.of(item.Topic, taken)
	if !r.Timestamp.Equal(taken) {
		rs.headers = append(rs.headers, kgo.RecordHeader{Key: wire.HeaderTime, Value: rs.bytes(taken.UTC().Format(time.RFC3339Nano))})
	}
	r.Headers = rs.headers[first:]
	return r
}
