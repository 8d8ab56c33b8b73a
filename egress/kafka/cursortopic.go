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

// cursorSettings keep the topic small: compaction never touches the newest segment,
// and keeps each commit's marker for delete.retention.ms.
var cursorSettings = map[string]*string{
	"cleanup.policy":            new("compact"),
	"segment.bytes":             new("1048576"),
	"min.cleanable.dirty.ratio": new("0.1"),
	"delete.retention.ms":       new("600000"),
	"message.timestamp.type":    new("LogAppendTime"),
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
