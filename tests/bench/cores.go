package main

import (
	"context"
	"fmt"
	"strconv"

	amqp1 "github.com/Azure/go-amqp"
	"github.com/apache/pulsar-client-go/pulsar"
	pulsarlog "github.com/apache/pulsar-client-go/pulsar/log"
	amqp "github.com/rabbitmq/amqp091-go"

	"sluice/egress"
	"sluice/internal/wire/rocketmq"
	"sluice/tests/harness"
)

var (
	rabbitMQ = scenario{"rabbitmq", "RabbitMQ as a core: its drain, and each size and number of publishers.", runRabbitMQ}
	toPulsar = scenario{"pulsar", "The same for Pulsar.", runPulsar}
	rocketMQ = scenario{"rocketmq", "The same for RocketMQ.", runRocketMQ}
	activeMQ = scenario{"activemq", "The same for ActiveMQ.", runActiveMQ}
)

// measureCore fills in the shared tables for a core that is used in one way. The drain
// goes first, and warms the broker for the sweep.
func (b *bench) measureCore(name string, c core) []row {
	b.publishDrain(name, b.compare(name, c))
	b.sweep(name, c)
	return nil
}

func headers[V any](item *egress.Item) map[string]V {
	table := map[string]V{}
	for name, value := range item.Properties() {
		table[name] = any(value).(V)
	}
	return table
}

func runRabbitMQ(b *bench) []row {
	r := harness.StartRabbitMQ(b, nil)
	b.describe("RabbitMQ", b.rabbitMQVersion(r), "A quorum queue of one member, with publisher confirms.", "Synced to disk.")
	return b.measureCore("RabbitMQ", core{
		client: "amqp091-go", egress: fmt.Sprintf("type: rabbitmq, url: %q", r.URL()), perSecond: 10_000,
		create: func(topic string) { r.CreateQueue(b, topic, amqp.Table{"x-queue-type": "quorum"}) },
		bare: func(_ context.Context, topic string) func(*egress.Item) func() error {
			channel := r.Channel(b)
			b.must(channel.Confirm(false))
			return func(item *egress.Item) func() error {
				confirm, err := channel.PublishWithDeferredConfirm("amq.topic", topic, true, false,
					amqp.Publishing{Body: item.Message.Payload, Headers: headers[any](item), DeliveryMode: amqp.Persistent})
				return func() error {
					if err == nil && !confirm.Wait() {
						return amqp.ErrClosed
					}
					return err
				}
			}
		},
	})
}

func runPulsar(b *bench) []row {
	p := harness.StartPulsar(b, nil, "journalSyncData=true")
	b.describe("Pulsar", harness.JavaVersion("pulsar"), "Standalone, with two partitions and deduplication. Exactly once, unless a row says otherwise.", "Synced to one bookie's journal.")
	var rows []row
	var modes []core
	for _, mode := range []struct {
		measure   string
		batch     bool
		perSecond int
	}{{"Pulsar, exactly once", false, 10_000}, {"Pulsar, batched", true, 50_000}} {
		c := core{
			client: "pulsar-client-go", perSecond: mode.perSecond, create: func(topic string) { p.CreateTopic(b, topic) },
			egress: fmt.Sprintf("type: pulsar, url: %q, token: %s, batch: %t", p.URL, p.Token, mode.batch),
			bare: func(ctx context.Context, topic string) func(*egress.Item) func() error {
				client, err := pulsar.NewClient(pulsar.ClientOptions{
					URL: p.URL, Authentication: pulsar.NewAuthenticationToken(p.Token), Logger: pulsarlog.DefaultNopLogger(),
				})
				b.must(err)
				b.Cleanup(client.Close)
				producer, err := client.CreateProducer(pulsar.ProducerOptions{
					Topic: topic, CompressionType: pulsar.LZ4, MaxPendingMessages: window,
					DisableBatching: !mode.batch, BatcherBuilderType: pulsar.KeyBasedBatchBuilder,
				})
				b.must(err)
				return func(item *egress.Item) func() error {
					done := make(chan error, 1)
					producer.SendAsync(ctx, &pulsar.ProducerMessage{Payload: item.Message.Payload, Key: string(item.Key), Properties: headers[string](item)},
						func(_ pulsar.MessageID, _ *pulsar.ProducerMessage, err error) { done <- err })
					return func() error { return <-done }
				}
			},
		}
		rows, modes = append(rows, b.compare(mode.measure, c)), append(modes, c)
	}
	b.publishDrain("Pulsar", rows...)
	b.sweep("Pulsar", modes[0])
	return nil
}

// runRocketMQ's bare client sends batches of 256 to the four queues in turn, in no order.
func runRocketMQ(b *bench) []row {
	r := harness.StartRocketMQ(b, nil)
	b.describe("RocketMQ", harness.JavaVersion("rocketmq"), "Four queues, and `flushDiskType=SYNC_FLUSH`.", "Synced to disk.")
	return b.measureCore("RocketMQ", core{
		client: "wire/rocketmq", perSecond: 51_200, create: func(topic string) { r.CreateTopic(b, topic) },
		egress: fmt.Sprintf("type: rocketmq, name_servers: [%q], access_key: %s, secret_key: %s", r.NameServer, harness.User, harness.Password),
		bare: func(ctx context.Context, topic string) func(*egress.Item) func() error {
			conn, err := rocketmq.Dial(ctx, r.Broker, nil)
			b.must(err)
			b.Cleanup(conn.Close)
			var body []byte
			return func(item *egress.Item) func() error {
				properties := rocketmq.AppendProperty(nil, "KEYS", item.Message.ID.String()+" "+string(item.Key))
				for name, value := range item.Properties() {
					properties = rocketmq.AppendProperty(properties, name, value)
				}
				body = rocketmq.AppendBatched(body, item.Message.Payload, properties)
				n := item.Message.ID.Seq + 1
				if n%256 != 0 {
					return func() error { return nil }
				}
				request, done := rocketmq.Command{Code: rocketmq.SendMessage, Body: body, Fields: map[string]string{
					"producerGroup": "bench", "topic": topic, "queueId": strconv.FormatUint(n/256%4, 10), "batch": "true",
					"defaultTopic": "TBW102", "defaultTopicQueueNums": "4", "sysFlag": "0", "flag": "0", "bornTimestamp": "1",
				}}, make(chan error, 1)
				body = nil
				go func() {
					request.Sign(harness.User, harness.Password)
					reply, err := conn.Call(ctx, request)
					if err == nil && reply.Code != rocketmq.Success {
						err = fmt.Errorf("rocketmq: %d %s", reply.Code, reply.Remark)
					}
					done <- err
				}()
				return func() error { return <-done }
			}
		},
	})
}

func runActiveMQ(b *bench) []row {
	a := harness.StartActiveMQ(b, nil, 1<<20)
	b.describe("ActiveMQ", harness.JavaVersion("activemq"), "Classic, with KahaDB. Durable messages to a queue, by AMQP 1.0.", "Synced to disk.")
	return b.measureCore("ActiveMQ", core{
		client: "go-amqp", egress: fmt.Sprintf("type: amqp, url: %q", a.URL()), perSecond: 2_000,
		bare: func(ctx context.Context, topic string) func(*egress.Item) func() error {
			conn, err := amqp1.Dial(ctx, a.URL(), nil)
			b.must(err)
			b.Cleanup(func() { conn.Close() })
			session, err := conn.NewSession(ctx, nil)
			b.must(err)
			sender, err := session.NewSender(ctx, topic, nil)
			b.must(err)
			return func(item *egress.Item) func() error {
				receipt, err := sender.SendWithReceipt(ctx, &amqp1.Message{
					Data: [][]byte{item.Message.Payload}, Header: &amqp1.MessageHeader{Durable: true},
					Properties: &amqp1.MessageProperties{GroupID: new(string(item.Key))}, ApplicationProperties: headers[any](item),
				}, nil)
				return func() error {
					if err == nil {
						_, err = receipt.Wait(ctx)
					}
					return err
				}
			}
		},
	})
}
