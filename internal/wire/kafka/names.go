package kafka

import (
	"strconv"
	"strings"

	"sluice/internal/message"
)

var topicNames = message.Naming{Dots: true, Allowed: message.Plain, MaxBytes: 249}

// TopicName maps any name to one that Kafka allows, which "." and ".." are not.
func TopicName(name string) string {
	legal := topicNames.Map(name)
	if legal == "." || legal == ".." {
		return strings.Repeat("_", len(legal))
	}
	return legal
}

const sourcePrefix = "$kafka/"

// SourceClient is the client name of the messages read from a partition. A client's
// name travels with its messages, so an egress at any later site can keep their order.
func SourceClient(topic string, partition int32) string {
	return sourcePrefix + topic + "/" + strconv.Itoa(int(partition))
}

// SourcePartition returns the partition in a name that SourceClient made.
func SourcePartition(client string) (partition int32, ok bool) {
	if !strings.HasPrefix(client, sourcePrefix) {
		return 0, false
	}
	n, err := strconv.ParseUint(client[strings.LastIndexByte(client, '/')+1:], 10, 31)
	return int32(n), err == nil
}

// HeaderTime keeps the message's own time in a record that was given another timestamp.
const HeaderTime = "sluice-time"
