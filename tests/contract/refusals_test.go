package contract

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"regexp"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"google.golang.org/protobuf/encoding/protowire"

	"sluice/internal/wire/mqtt"
)

// Each of these faults answers one request as its protocol's broker does when it is busy.

// refusing applies a refusal to the first request that has the text.
func refusing(text string, refuse fault) fault {
	return func(c *call, request []byte) []byte {
		if bytes.Contains(request, []byte(text)) && c.line.struck.CompareAndSwap(0, 1) {
			return refuse(c, request)
		}
		return request
	}
}

func mqttPackets(data []byte, _ bool) (int, []byte, error) {
	_, size, whole, err := mqtt.Cut(data, mqtt.MaxPacket)
	if !whole {
		return 0, nil, err
	}
	return size, data[:size], nil
}

// publishIn returns the PUBLISH that a request is, if it is one.
func publishIn(request []byte) (p mqtt.Publish, ok bool) {
	f, _, _, _ := mqtt.Cut(request, mqtt.MaxPacket)
	ok = f.Type() == mqtt.PUBLISH && p.Decode(f, mqtt.V5) == nil
	return p, ok
}

func mqttQuotaExceeded(c *call, request []byte) []byte {
	p, _ := publishIn(request)
	c.answer(mqtt.Ack{Type: mqtt.PUBACK, ID: p.ID, Reason: mqtt.QuotaExceeded}.Append(nil, mqtt.V5))
	return nil
}

// httpSlowDown hangs up too, since the rest of the request may be still to come.
func httpSlowDown(c *call, _ []byte) []byte {
	c.answer([]byte("HTTP/1.1 503 Slow Down\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"))
	c.hangUp()
	return nil
}

// rabbitMQNack turns the publish to a queue that is always full, so the nack is the broker's own.
// The payload comes in a later frame than the routing key, so it counts the publishes.
func rabbitMQNack(topic string, nth int) fault {
	seen := 0
	return func(_ *call, request []byte) []byte {
		key, full := "\x10"+topic+"\x01", "\x10contract.nothing\x01"
		parts := bytes.SplitAfter(request, []byte(key))
		for i := range parts[:len(parts)-1] {
			seen++
			if seen == nth {
				parts[i] = bytes.Replace(parts[i], []byte(key), []byte(full), 1)
			}
		}
		return bytes.Join(parts, nil)
	}
}

var rocketMQOpaque = regexp.MustCompile(`"opaque":\d+`)

func rocketMQBusy(c *call, request []byte) []byte {
	return rocketMQRefusal(c, request, 2, "[TIMEOUT_CLEAN_QUEUE]broker busy")
}

func rocketMQRefusal(c *call, request []byte, code int, remark string) []byte {
	header := fmt.Sprintf(`{"code":%d,"remark":%q,"flag":1,%s}`, code, remark, rocketMQOpaque.Find(request))
	sizes := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, uint32(4+len(header))), uint32(len(header)))
	c.answer(append(sizes, header...))
	return nil
}

// pulsarPersistenceError hangs up too, as a broker stores nothing more after such an error.
func pulsarPersistenceError(c *call, request []byte) []byte {
	const sendError, persistenceError = 8, 2
	// A command is its type, and then a send, which begins with the producer and the sequence id.
	send, _ := protowire.ConsumeBytes(request[8+3:])
	_, _, producer := protowire.ConsumeField(send)
	_, _, sequence := protowire.ConsumeField(send[producer:])
	body := append(bytes.Clone(send[:producer+sequence]), 3<<3, persistenceError, 4<<3|2, 0)
	command := protowire.AppendBytes([]byte{1 << 3, sendError, sendError<<3 | 2}, body)
	sizes := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, uint32(4+len(command))), uint32(len(command)))
	c.answer(append(sizes, command...))
	c.hangUp()
	return nil
}

// parseKafka returns a request, and a function that answers it.
func parseKafka(c *call, frame []byte) (kmsg.Request, func(kmsg.Response)) {
	r := kbin.Reader{Src: frame[4:]}
	request := kmsg.RequestForKey(r.Int16())
	request.SetVersion(r.Int16())
	correlation := r.Int32()
	r.NullableString()
	if request.IsFlexible() {
		kmsg.SkipTags(&r)
	}
	_ = request.ReadFrom(r.Src) // Sluice's requests are sound
	return request, func(response kmsg.Response) {
		reply := kbin.AppendInt32(make([]byte, 4), correlation)
		if request.IsFlexible() {
			reply = append(reply, 0)
		}
		reply = response.AppendTo(reply)
		binary.BigEndian.PutUint32(reply, uint32(len(reply)-4))
		c.answer(reply)
	}
}

func produceError(request *kmsg.ProduceRequest, refusal *kerr.Error) kmsg.Response {
	response := request.ResponseKind().(*kmsg.ProduceResponse)
	for _, topic := range request.Topics {
		answer := kmsg.ProduceResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID}
		for _, partition := range topic.Partitions {
			refused := kmsg.NewProduceResponseTopicPartition()
			refused.Partition, refused.ErrorCode = partition.Partition, refusal.Code
			answer.Partitions = append(answer.Partitions, refused)
		}
		response.Topics = append(response.Topics, answer)
	}
	return response
}

func kafkaNotEnoughReplicas(c *call, frame []byte) []byte {
	request, answer := parseKafka(c, frame)
	answer(produceError(request.(*kmsg.ProduceRequest), kerr.NotEnoughReplicas))
	return nil
}
