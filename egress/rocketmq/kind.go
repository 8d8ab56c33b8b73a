package rocketmq

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// A topicKind is a topic's message type in RocketMQ 5. A broker ignores it. A proxy tells a
// request's type from its properties, and refuses any but the topic's own. That refusal is the
// only place where a producer can read the type, so Sluice learns it there and sends again.
type topicKind string

const (
	normalTopic topicKind = "NORMAL" // takes no sharding key and no delay
	fifoTopic   topicKind = "FIFO"   // wants a sharding key
	delayTopic  topicKind = "DELAY"  // wants a delay, and so takes no batch

	shardingKey = "__SHARDINGKEY"
)

var kindMismatch = regexp.MustCompile(`TopicMessageType validate failed, the expected type is (\w+)`)

// wantedKind returns the type that a proxy's refusal names, if it names one.
func wantedKind(err error) topicKind {
	if r, ok := errors.AsType[refusal](err); ok {
		if match := kindMismatch.FindStringSubmatch(r.Remark); match != nil {
			return topicKind(match[1])
		}
	}
	return ""
}

func (k topicKind) usable() bool { return k == normalTopic || k == fifoTopic || k == delayTopic }

// absence says why a topic of a type that is not usable takes no messages. A proxy calls one
// that does not exist UNSPECIFIED.
func (k topicKind) absence() error {
	if k == "" {
		return errNoTopic
	}
	return fmt.Errorf("the proxy finds no such topic of type NORMAL, FIFO or DELAY, and calls it %.20s", k)
}

func (s *session) kindOf(topic string) topicKind {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.kinds[topic]
}

func (s *session) setKind(topic string, kind topicKind) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.kinds[strings.Clone(topic)] = kind
}
