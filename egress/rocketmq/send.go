package rocketmq

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"sluice/egress"
	"sluice/internal/message"
	wire "sluice/internal/wire/rocketmq"
	"sluice/internal/wire/socket"
)

const (
	headerTag = "tag"
	// A queue has one request under way, which waits for a flush, so the larger the better.
	requestBytes = 1 << 20
	// maxPayload leaves room for properties, which JSON may spell six times as long.
	maxPayload = wire.MaxRequest - 8*wire.MaxProperties
	// The broker adds properties of its own, within the same limit.
	maxProperties   = wire.MaxProperties - 1<<10
	usualProperties = 256 // bytes
	maxRequests     = 32  // at once
)

var (
	topicNames = message.Naming{MaxBytes: 127, Allowed: func(r rune) bool { return message.Plain(r) && r != '.' }}
	// The broker acts on properties such as DELAY and TRAN_MSG, and all of those are in capitals.
	propertyNames = message.Naming{
		MaxBytes: 255, Allowed: func(r rune) bool { return r >= ' ' },
		Reserved: func(name string) bool { return name == strings.ToUpper(name) && name != strings.ToLower(name) },
	}
	systemTopics = []string{
		patternTopic, "SCHEDULE_TOPIC_XXXX", "SELF_TEST_TOPIC", "OFFSET_MOVED_EVENT", "TRANS_CHECK_MAX_TIME_TOPIC",
	}
)

func (s *session) Terms() egress.Terms { return egress.Terms{Bytes: 2 << 20} }

// Prepare refuses what a broker would hang up on, or refuse without saying why.
func (s *session) Prepare(_ context.Context, item *egress.Item) error {
	item.Topic = topicNames.Map(item.Topic)
	if slices.Contains(systemTopics, item.Topic) || strings.HasPrefix(strings.ToLower(item.Topic), "rmq_sys_") {
		return egress.Refusef("rocketmq topic %s is not for messages; give the route another topic", item.Topic)
	}
	m := item.Message
	if len(m.Payload) > maxPayload {
		return egress.Refusef("the message is too large: it has %d bytes, and rocketmq's protocol takes %d; offload it to S3", len(m.Payload), maxPayload)
	}
	if len(m.Payload) == 0 && item.Delay(s.cfg.Delay) > 0 {
		return egress.Refusef("rocketmq cannot delay a message that has no payload; retry it once its delay has passed")
	}
	size := len(item.Key) + len(m.Client) + len(m.Topic) + len(m.Site) + 16*len(m.Via)
	for name, value := range m.AllHeaders() {
		size += len(name) + len(value) + 4
	}
	// No spelling, and no repetition of the key, makes them eight times as long.
	if size > maxProperties/8 {
		size = len(s.appendProperties(nil, item, ""))
		if size > maxProperties {
			return egress.Refusef("the message's headers are too large: they have %d bytes, and rocketmq takes %d", size, maxProperties)
		}
	}
	return nil
}

func (s *session) appendProperties(b []byte, item *egress.Item, kind topicKind) []byte {
	headers := item.Properties()
	if len(item.Message.Headers) > 0 { // only a publisher's names can repeat, or need mapping
		headers = maps.All(egress.Table[string](headers, propertyNames))
	}
	var id, key, tag string
	for name, value := range headers {
		b = appendProperty(b, name, value)
		switch name {
		case message.HeaderID:
			id = value
		case message.HeaderKey:
			key = value
		case headerTag:
			tag = value
		}
	}
	b = appendProperty(b, "KEYS", strings.TrimSpace(id+" "+key))
	b = appendProperty(b, "UNIQ_KEY", uniqueKey(item.Message.ID))
	if kind != normalTopic {
		b = appendProperty(b, shardingKey, item.OrderKey())
	}
	tag = cmp.Or(tag, s.cfg.Tag)
	if tag != "" {
		b = appendProperty(b, "TAGS", tag)
	}
	return b
}

func appendProperty(b []byte, name, value string) []byte {
	if strings.IndexByte(value, 1) >= 0 || strings.IndexByte(value, 2) >= 0 {
		value = message.CorrelationText(value)
	}
	return wire.AppendProperty(b, name, egress.Text(value))
}

// uniqueKey is the 32 digits that RocketMQ's consumers show as a message's id.
func uniqueKey(id message.ID) string {
	var raw [16]byte
	binary.BigEndian.PutUint64(raw[:], id.Run)
	binary.BigEndian.PutUint64(raw[8:], uint64(id.Lane)<<56|id.Seq)
	return strings.ToUpper(hex.EncodeToString(raw[:]))
}

func (s *session) Send(_ context.Context, batch *egress.Batch) (func(context.Context) error, error) {
	return s.Carry(batch, s.publish), nil
}

// publish sends to all queues at once, and to each one request after another.
func (s *session) publish(ctx context.Context, items []egress.Outgoing) error {
	s.refresh()
	shares, waiting := map[queue][]*egress.Outgoing{}, map[string]error{}
	for i := range items {
		p := &items[i]
		if s.placements[p.Topic] == nil {
			topic := strings.Clone(p.Topic)
			placement, err := s.placement(ctx, topic)
			if err != nil {
				return err
			}
			s.placements[topic] = placement
		}
		q, absent := s.placements[p.Topic].queueFor(p.OrderKey())
		p.Missing = cmp.Or(waiting[p.Topic], absent) // the whole topic is parked, and would come again
		if p.Missing != nil {
			waiting[p.Topic] = p.Missing
			continue
		}
		shares[q] = append(shares[q], p)
	}
	var senders sync.WaitGroup
	slots, failures := make(chan struct{}, maxRequests), make(chan error, len(shares))
	for q, share := range shares {
		slots <- struct{}{}
		senders.Go(func() {
			if err := s.fill(ctx, q, share); err != nil {
				failures <- err
			}
			<-slots
		})
	}
	senders.Wait()
	close(failures)
	return cmp.Or(s.saveLayouts(items), <-failures)
}

func (s *session) fill(ctx context.Context, q queue, items []*egress.Outgoing) error {
	if q.addr == "" {
		return fmt.Errorf("rocketmq broker %s has no master", q.broker)
	}
	for len(items) > 0 {
		kind := s.kindOf(q.topic)
		request, n := s.request(q, items, kind)
		_, err := s.call(ctx, q.addr, request)
		wanted := wantedKind(err)
		switch {
		case wanted != kind && wanted.usable():
			s.setKind(q.topic, wanted)
			continue
		case wanted.usable():
			reason := fmt.Errorf("rocketmq topic %s is of type %s, and takes no message with a delay, or with no payload; "+
				"send it to a topic of another type: %w", q.topic, wanted, err)
			return &egress.Refusal{Reason: reason, Rejected: map[message.Mark]error{items[0].Mark: reason}}
		case wanted != "", refusedWith(err, wire.TopicNotExist):
			for _, p := range items {
				p.Missing = missing(q.topic, wanted.absence())
			}
			return nil
		case deniesTopic(err, q.topic):
			for _, p := range items {
				p.Missing = err
			}
			return nil
		case n > 1 && tooMany(err): // none of them was stored
			s.room.Store(int64(len(request.Body) / 2))
			continue
		case refusedWith(err, wire.MessageIllegal):
			reason := fmt.Errorf("the message is too large, or its delay too long: %w", err)
			return &egress.Refusal{Reason: reason, Rejected: map[message.Mark]error{items[0].Mark: reason}}
		case socket.HungUp(err):
			return &egress.HangUp{Cause: err}
		case err != nil:
			return err
		}
		s.Progress()
		for _, p := range items[:n] {
			p.Taken = true
		}
		items = items[n:]
	}
	return nil
}

// request makes a batch of the first n items, or else sends the first by itself: a batch
// cannot have a delay, and its refusal blames no message. An empty one can only be in a batch.
func (s *session) request(q queue, items []*egress.Outgoing, kind topicKind) (request wire.Command, n int) {
	request = wire.Command{Code: wire.SendMessage, Fields: map[string]string{
		"producerGroup": "sluice", "topic": q.topic, "bname": q.broker, "queueId": strconv.Itoa(q.id),
		"defaultTopic": patternTopic, "defaultTopicQueueNums": strconv.Itoa(createdQueues),
		"sysFlag": "0", "flag": "0", "bornTimestamp": strconv.FormatInt(time.Now().UnixMilli(), 10),
	}}
	room, guess := int(s.room.Load()), 0
	for i := 0; i < len(items) && guess < room; i++ {
		guess += len(items[i].Message.Payload) + usualProperties
	}
	request.Body = make([]byte, 0, min(guess, room))
	var properties []byte
	for _, p := range items {
		properties = s.appendProperties(properties[:0], p.Item, kind)
		if len(p.Message.Payload) > 0 && (kind == delayTopic || p.Delay(s.cfg.Delay) > 0) || kind == delayTopic && n > 0 ||
			n+len(p.Message.Payload) > 0 && len(request.Body)+wire.BatchedSize(p.Message.Payload, properties) > room {
			break
		}
		request.Body, n = wire.AppendBatched(request.Body, p.Message.Payload, properties), n+1
	}
	first := items[0]
	if n > 1 || len(first.Message.Payload) == 0 {
		properties = wire.AppendProperty(properties[:0], "WAIT", "true")
		if kind == fifoTopic {
			properties = appendProperty(properties, shardingKey, first.OrderKey())
		}
		request.Fields["batch"], request.Fields["properties"] = "true", string(properties)
		return request, n
	}
	properties = s.appendProperties(properties[:0], first.Item, kind)
	if delay := first.Delay(s.cfg.Delay); delay > 0 || kind == delayTopic {
		properties = wire.AppendProperty(properties, "TIMER_DELAY_MS", strconv.FormatInt(delay.Milliseconds()+1, 10))
	}
	request.Fields["properties"], request.Body = string(properties), first.Message.Payload
	return request, 1
}
