package contract

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"sluice/internal/load"
	"sluice/tests/harness"
)

// Hosted services cannot be reached from a test. These cases put a line before a real Kafka,
// and have it keep to the limits that each service publishes.

// topicPolicy refuses to create a topic with a setting that the service does not allow.
func topicPolicy(allowed func(name, value string) bool) fault {
	return func(c *call, frame []byte) []byte {
		request, answer := parseKafka(c, frame)
		create, ok := request.(*kmsg.CreateTopicsRequest)
		if !ok {
			return frame
		}
		for _, setting := range create.Topics[0].Configs {
			if !allowed(setting.Name, *setting.Value) {
				response, refused := create.ResponseKind().(*kmsg.CreateTopicsResponse), kmsg.NewCreateTopicsResponseTopic()
				refused.Topic, refused.ErrorCode, refused.ErrorMessage = create.Topics[0].Topic, kerr.PolicyViolation.Code, new(setting.Name+" is not allowed")
				response.Topics = append(response.Topics, refused)
				answer(response)
				return nil
			}
		}
		return frame
	}
}

func confluentCloudAllows(name, value string) bool {
	n, _ := strconv.Atoi(value)
	return name != "min.cleanable.dirty.ratio" && (name != "segment.bytes" || n >= 50<<20)
}

func mskServerlessAllows(name, _ string) bool {
	return strings.Contains(" cleanup.policy compression.type max.message.bytes message.timestamp.difference.max.ms "+
		"message.timestamp.type retention.bytes retention.ms ", " "+name+" ")
}

// eventHubsStandard has no transactions and no compression, and hangs up on a large request.
func eventHubsStandard(c *call, frame []byte) []byte {
	if len(frame) > 1_046_528 {
		c.line.struck.Add(1)
		c.hangUp()
		return nil
	}
	request, answer := parseKafka(c, frame)
	switch request := request.(type) {
	case *kmsg.InitProducerIDRequest:
		if request.TransactionalID != nil {
			response := request.ResponseKind().(*kmsg.InitProducerIDResponse)
			response.ErrorCode = kerr.UnsupportedForMessageFormat.Code
			answer(response)
			return nil
		}
	case *kmsg.ProduceRequest:
		for _, topic := range request.Topics {
			for _, partition := range topic.Partitions {
				const codec = 7
				if batch := new(kmsg.RecordBatch); batch.ReadFrom(partition.Records) == nil && batch.Attributes&codec != 0 {
					answer(produceError(request, kerr.UnsupportedForMessageFormat))
					return nil
				}
			}
		}
	}
	return frame
}

func hostedKafkaWorks(t *testing.T, d destination, k *harness.Kafka) {
	for name, service := range map[string]struct {
		allows func(name, value string) bool
		bytes  string
	}{"confluent": {confluentCloudAllows, "52428800"}, "msk": {mskServerlessAllows, "1073741824"}} {
		t.Run(name, func(t *testing.T) {
			theCursorTopicHasWhatTheServiceAllows(newTrial(t, d, name).created(), k, topicPolicy(service.allows), service.bytes)
		})
	}
	t.Run("eventhubs", func(t *testing.T) {
		trial := newTrial(t, d, "eventhubs")
		k.CreateTopic(t, trial.topic, 8, "max.message.bytes=1048588")
		eventHubsNeedsOneKey(trial)
	})
}

func theCursorTopicHasWhatTheServiceAllows(t *trial, k *harness.Kafka, policy fault, segmentBytes string) {
	harness.Eventually(t, "the cursor topic to go", func() bool {
		deleted, _ := k.Admin.DeleteTopic(t.Context(), "sluice.cursors")
		return errors.Is(deleted.Err, kerr.UnknownTopicOrPartition)
	})
	t.startBehind(sizePrefixed, policy)
	t.publish("once", "")
	t.expect("once")
	described, err := k.Admin.DescribeTopicConfigs(t.Context(), "sluice.cursors")
	t.must(err)
	settings := map[string]string{}
	for _, setting := range described[0].Configs {
		settings[setting.Key] = setting.MaybeValue()
	}
	if settings["cleanup.policy"] != "compact" || settings["segment.bytes"] != segmentBytes {
		t.Errorf("it was created with %v", settings)
	}
}

func eventHubsNeedsOneKey(t *trial) {
	l := t.startBehind(sizePrefixed, eventHubsStandard)
	// The backlog is large enough for requests to outgrow the limit.
	ledger, err := load.Fleet{Addr: t.mqtt, Devices: 16, Count: 50, Size: 8 << 10}.Start(t.Context()).Wait(t.patience())
	t.must(err)
	t.awaitCause("set delivery: at_least_once")
	t.reconfigure(l.reroute(t.settings) + ", delivery: at_least_once")
	t.audit(ledger, false)
	t.Log("requests that were too large:", l.struck.Load())
}

// kafkaExpires returns once Kafka has deleted a record that is older than its topic's retention,
// and so has looked at the trial's topic too.
func kafkaExpires(k *harness.Kafka) func(*trial) {
	return func(t *trial) {
		// A round that was under way may have passed the trial's topic already.
		for round := range 2 {
			topic := fmt.Sprint("contract.expired", round)
			k.CreateTopic(t, topic, 1)
			t.must(k.Client(t).ProduceSync(t.patience(), &kgo.Record{Topic: topic, Timestamp: time.Now().AddDate(0, 0, -8)}).FirstErr())
			harness.Eventually(t, "Kafka to delete an old record", func() bool {
				starts, _ := k.Admin.ListStartOffsets(t.Context(), topic)
				return starts[topic][0].Offset > 0
			})
		}
		for _, a := range t.read(t, t.topic) {
			if own := a.Headers["sluice-time"]; own == "" || !strings.Contains(a.Payload, own) {
				t.Errorf("%s has the time %q", a.Payload, own)
			}
		}
	}
}
