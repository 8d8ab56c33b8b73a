package kafka

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// The cursor topic holds the cursors that cursor.go describes.
const (
	cursorTopic      = "sluice.cursors"
	cursorPartitions = 16
)

// cursorSettings are tried in turn, since hosted services refuse some. The first keep the
// topic small: compaction never touches the newest segment, and keeps each commit's marker
// for delete.retention.ms. Only compaction itself is needed for delivery to be right.
var cursorSettings = []map[string]*string{
	{
		"cleanup.policy": new("compact"), "message.timestamp.type": new("LogAppendTime"), "delete.retention.ms": new("600000"),
		"segment.bytes": new("1048576"), "min.cleanable.dirty.ratio": new("0.1"),
	},
	{ // Confluent Cloud
		"cleanup.policy": new("compact"), "message.timestamp.type": new("LogAppendTime"), "delete.retention.ms": new("600000"),
		"segment.bytes": new("52428800"),
	},
	{"cleanup.policy": new("compact"), "message.timestamp.type": new("LogAppendTime")}, // MSK Serverless
	{"cleanup.policy": new("compact")},
}

// cursorTopic describes the cursor topic, having created it if need be.
func (s *session) cursorTopic(ctx context.Context) (*kmsg.MetadataResponseTopic, error) {
	var refusal error
	for _, settings := range cursorSettings {
		found, missing, err := s.find(ctx, []string{cursorTopic}, &creation{cursorPartitions, settings}, 10*time.Second)
		if err != nil {
			return nil, err
		}
		if len(found) > 0 {
			return &found[0], s.inspect(ctx, found)
		}
		refusal = missing[cursorTopic]
	}
	return nil, fmt.Errorf("%w; exactly_once needs it, with cleanup.policy=compact; %s", refusal, noTransactions)
}
