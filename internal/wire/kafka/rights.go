package kafka

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"sluice/internal/diagnosis"
)

var rightNames = map[kmsg.ACLOperation]string{
	kmsg.ACLOperationRead: "Read", kmsg.ACLOperationWrite: "Write", kmsg.ACLOperationDescribe: "Describe",
}

// DiagnoseRights records whether the authorized operations that a broker gave for a resource
// have all that are needed.
func DiagnoseRights(r *diagnosis.Report, resource string, authorized int32, needed ...kmsg.ACLOperation) {
	var lacking []string
	for _, op := range needed {
		if authorized&(1<<op) == 0 {
			lacking = append(lacking, rightNames[op])
		}
	}
	switch {
	case authorized == math.MinInt32:
		r.Skipf("%s may be described, and the broker does not tell the other rights to it", resource)
	case len(lacking) > 0:
		r.Failf("%s lacks a right; grant %s on it", resource, strings.Join(lacking, " and "))
	default:
		r.Passf("%s has the rights that it needs", resource)
	}
}

// DiagnoseTopic records the rights to a topic, and creates none. It returns the topic if the
// broker described it, with no partitions if it does not exist.
func DiagnoseTopic(ctx context.Context, client *kgo.Client, r *diagnosis.Report, name string, needed ...kmsg.ACLOperation) *kmsg.MetadataResponseTopic {
	req := kmsg.NewPtrMetadataRequest()
	req.Topics, req.IncludeTopicAuthorizedOperations = []kmsg.MetadataRequestTopic{{Topic: &name}}, true
	resp, err := req.RequestWith(ctx, client)
	if err == nil && len(resp.Topics) != 1 {
		err = errors.New("the broker did not describe it")
	} else if err == nil {
		err = kerr.ErrorForCode(resp.Topics[0].ErrorCode)
	}
	switch {
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		DiagnoseRights(r, "topic "+name, 0, append(needed, kmsg.ACLOperationDescribe)...)
	case err != nil && !errors.Is(err, kerr.UnknownTopicOrPartition):
		r.Failf("topic %s: %v; check that this machine can reach the brokers' advertised.listeners", name, err)
	default:
		DiagnoseRights(r, "topic "+name, resp.Topics[0].AuthorizedOperations, needed...)
		return &resp.Topics[0]
	}
	return nil
}

// Unwritable returns those of the topics that the broker says this client may not write to.
func Unwritable(ctx context.Context, client *kgo.Client, topics []kmsg.MetadataResponseTopic) (names []string, err error) {
	if len(topics) == 0 {
		return nil, nil // an empty request would be about all
	}
	req := kmsg.NewPtrMetadataRequest()
	req.IncludeTopicAuthorizedOperations = true
	for _, topic := range topics {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: topic.Topic})
	}
	resp, err := req.RequestWith(ctx, client)
	if err != nil {
		return nil, fmt.Errorf("asking kafka about the rights to its topics: %w", err)
	}
	for _, topic := range resp.Topics {
		if rights := topic.AuthorizedOperations; topic.Topic != nil && rights != math.MinInt32 && rights&(1<<kmsg.ACLOperationWrite) == 0 {
			names = append(names, *topic.Topic)
		}
	}
	return names, nil
}
