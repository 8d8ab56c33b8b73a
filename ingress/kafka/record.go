package kafka

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"sluice/ingress"
	"sluice/internal/message"
	wire "sluice/internal/wire/kafka"
)

func newPartition(topicKey string, id partitionID, topicID [16]byte) *partition {
	p := &partition{
		partitionID: id, topicID: topicID, key: fmt.Sprintf("%s/%d", topicKey, id.number),
		client: wire.SourceClient(id.topic, id.number), subject: strings.ReplaceAll(id.topic, ".", "/"),
	}
	p.deriveRun()
	return p
}

// deriveRun gives the partition's messages the ids that they have at every other Sluice.
func (p *partition) deriveRun() {
	sum := sha256.Sum256(append(p.topicID[:], p.client...))
	p.run = binary.BigEndian.Uint64(sum[:]) | 1 // zero would be no id
}

// admit stages a record, whatever it holds: its partition must move on.
func (r *Reader) admit(publisher *ingress.Publisher, p *partition, record *kgo.Record) {
	m := p.translate(record)
	publisher.Admit(&m, r.topic, p.topic, "kafka_topic", p.topic, "partition", p.number, "offset", record.Offset)
}

// translate borrows a record as a message. It leaves Sluice's own headers in, for
// the topic's template to see.
func (p *partition) translate(record *kgo.Record) message.Message {
	m := message.Message{
		ID:     message.ID{Run: p.run, Lane: message.Normal, Seq: uint64(record.Offset) + 1},
		Client: p.client, Topic: p.subject, QoS: 1,
		Key: record.Key, Payload: record.Value, Tombstone: record.Value == nil,
	}
	setTime(&m, record.Timestamp)
	for _, h := range record.Headers {
		value := message.Borrow(h.Value)
		m.Recall(h.Key, value)
		if h.Key == wire.HeaderTime {
			if own, err := time.Parse(time.RFC3339Nano, value); err == nil {
				setTime(&m, own)
			}
		}
		m.AddHeader(h.Key, value)
	}
	return m
}

// setTime leaves out a time that a message cannot hold, such as Kafka's "none".
func setTime(m *message.Message, at time.Time) {
	if ms := at.UnixMilli(); ms > 0 && ms < math.MaxInt64/int64(time.Millisecond) {
		m.Time = at.UnixNano()
	}
}
