package contract

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"sluice/internal/load"
	"sluice/tests/harness"
)

func TestRabbitMQ(t *testing.T) {
	t.Parallel()
	certs := newCertificates(t)
	r := harness.StartRabbitMQ(t, certs.server, fmt.Sprint("max_message_size = ", sizeLimit))
	settings := fmt.Sprintf("type: rabbitmq, url: %q", r.URL())
	secure := fmt.Sprintf(`type: rabbitmq, url: "amqps://%s/?auth_mechanism=external", `, r.TLSAddr)
	d := destination{
		settings: settings,
		addrs:    []string{r.Addr},
		refuse:   rabbitMQNack("contract.refused", 3),
		login:    [2]string{strings.Replace(settings, harness.Password, wrongPassword, 1), settings},
		denied:   "check the login",
		signal:   r.Signal,
		tls:      [2]string{secure + certs.doubting, secure + certs.identity},
		create: func(t harness.T, topic string) {
			switch topic {
			case "contract.priority":
				r.CreateQueue(t, topic, amqp.Table{"x-max-priority": 9})
			case "contract.outage":
				r.CreateQueue(t, topic, amqp.Table{"x-queue-type": "quorum"})
			case "contract.limit":
				r.CreateQueue(t, topic, amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 2})
			case "contract.full":
				r.CreateQueue(t, topic, amqp.Table{"x-max-length": 1, "x-overflow": "reject-publish"})
			default:
				r.CreateQueue(t, topic, nil)
			}
		},
		read: r.Read, kill: func() { r.Kill() }, start: r.Start, priority: true,
	}
	r.CreateQueue(t, "contract.nothing", amqp.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
	for name, test := range map[string]func(*trial, *harness.RabbitMQ){
		"unroutable": func(t *trial, _ *harness.RabbitMQ) { t.startSluice(t.settings); t.expectParking() },
		"properties": rabbitMQGetsPropertiesAndSafeNames,
		"exchanges":  rabbitMQExchangesAndQueuesAreDeclared,
		"full":       aFullRabbitMQQueueIsWaitedFor,
		"backlog":    aRefusalLateInABacklogKeepsItsPlace,
		"blocked":    aBlockedRabbitMQIsWaitedOut,
		"commands":   commandsComeFromARabbitMQQueue,
		"stamped":    rabbitMQsTimestampsCount,
		"denied":     aRoutingKeyThatIsNotPermittedIsParked,
		"limit":      aFullBufferUsesUpNoDeliveryLimit,
		"consumer":   aKilledConsumerOfRabbitMQLosesNothing,
	} {
		t.Run(name, func(t *testing.T) { test(newTrial(t, d, name).created(), r) })
	}
	run(t, d)
}

func rabbitMQGetsPropertiesAndSafeNames(t *trial, _ *harness.RabbitMQ) {
	t.startSluice(t.settings)
	long := strings.Repeat("x", 300)
	t.sluice.Run("pub", "in/one", "p", "--expire", "1h", "-H", "CC=someone", "-H", long+"=v", "-H", "twice=1", "-H", "twice=2",
		"-H", "content-type="+long, "-H", "reply-to=answers/7", "-H", "correlation-id=c1")
	got := t.expect("p")[0]
	left, _ := strconv.Atoi(got.Fields["expiration"])
	if f := got.Fields; f["delivery_mode"] != "2" || f["reply_to"] != "answers.7" || f["correlation_id"] != "c1" ||
		f["message_id"] != got.Headers["sluice-id"] || left < 3_000_000 || left > 3_600_000 {
		t.Errorf("its properties are %q", f)
	}
	if h := got.Headers; h["_CC"] != "someone" || h["twice"] != "1, 2" || h["content-type"] != long {
		t.Errorf("its headers are %q", h)
	}
}

func rabbitMQExchangesAndQueuesAreDeclared(t *trial, _ *harness.RabbitMQ) {
	t.startSluice(t.settings + ", exchange: nowhere")
	t.awaitCause("no exchange 'nowhere'")
	for _, c := range [][2]string{
		{"by-key", "exchange: d, exchange_type: direct, queues: [{name: by-key, bind: [contract.exchanges]}]"},
		{"a-stream", "exchange: f, exchange_type: fanout, queues: [{name: a-stream, type: stream}]"},
		{"by-header", "exchange: h, exchange_type: headers, queues: [{name: by-header, type: classic, priority: true, headers: {unit: rpm}}]"},
		{"by-pattern", `exchange: t, exchange_type: topic, queues: [{name: by-pattern, bind: ["contract.*"]}]`},
		{t.topic, "exchange: amq.default"},
	} {
		t.reconfigure(t.settings + ", " + c[1])
		t.publish(c[0], "", "Header-Unit", "rpm")
		t.drain()
		t.expectIn(c[0], c[0])
	}
}

func aFullRabbitMQQueueIsWaitedFor(t *trial, r *harness.RabbitMQ) {
	t.startSluice(t.settings)
	t.publish("fits", "")
	t.publish("waits", "")
	t.awaitCause("is full")
	harness.Eventually(t, "the first message", func() bool {
		_, got, err := r.Channel(t).Get(t.topic, true)
		return got && err == nil
	})
	t.expect("waits")
}

// The line makes lockstep last for more than a second before the refusal.
func aRefusalLateInABacklogKeepsItsPlace(t *trial, _ *harness.RabbitMQ) {
	t.startSluice(t.login[0])
	var payloads []string
	for i := range 120 {
		payloads = append(payloads, fmt.Sprint(i))
	}
	harness.Publish(t, t.mqtt, "in/one", payloads...)
	nack := rabbitMQNack(t.topic, 100)
	t.reconfigure(startLine(t, asRead, func(c *call, request []byte) []byte {
		time.Sleep(10 * time.Millisecond)
		return nack(c, request)
	}).reroute(t.settings))
	t.expect(payloads...)
	if t.sluice.Status("egress.core.failures").Int() == 0 {
		t.Error("nothing was refused")
	}
}

func aBlockedRabbitMQIsWaitedOut(t *trial, r *harness.RabbitMQ) {
	t.startSluice(fmt.Sprintf("type: rabbitmq, url: %q", r.URL()+"?heartbeat=4"))
	r.Control(t, "set_vm_memory_high_watermark", "0")
	// No socket buffers this much, so the write waits, and Sluice's heartbeats wait behind it.
	t.publish(noise(12<<20), "")
	t.sluice.WaitStatus("egress.core.details.blocked", "low on memory")
	failures := t.sluice.Status("egress.core.failures").Int()
	// The fleet takes longer than the library waits for a heartbeat.
	ledger, err := load.Fleet{Addr: t.mqtt, Devices: 2, Count: 100, Rate: 10, Size: 64}.Start(t.Context()).Wait(t.patience())
	t.must(err)
	if status := t.sluice.Status("egress.core"); status.Get("failures").Int() != failures {
		t.Errorf("it left the blocked connection, which the broker will still read: %s", status)
	}
	r.Control(t, "set_vm_memory_high_watermark", "0.4")
	t.sluice.WaitStatus("egress.core.dead", 1)
	t.sluice.Run("dead", "drop", "core", "--all")
	t.audit(ledger, true)
	t.sluice.WaitStatus("egress.core.details.blocked", "")
}

func startConsumer(t *trial, r *harness.RabbitMQ, settings string) *harness.Sluice {
	s := harness.StartSluice(t, fmt.Sprintf(`
site: hub
ingress: {orders: {type: rabbitmq, url: %q, %s}}
egress: {archive: {type: log}}
routes:
  - {name: all, match: "#", to: [{egress: archive}]}
  - {name: rejected, match: "$rejected/#", to: [{egress: archive}]}
`, r.URL(), settings))
	s.WaitStatus("ingress.orders.details.connected", true)
	return s
}

func commandsComeFromARabbitMQQueue(t *trial, r *harness.RabbitMQ) {
	s, channel := startConsumer(t, r, `queue: orders, queue_type: quorum, bind: ["cmd.#"]`), r.Channel(t)
	t.must(channel.Publish("amq.topic", "cmd.pump.7", true, false, amqp.Publishing{
		Body: []byte("stop"), ReplyTo: "answers.1", Headers: amqp.Table{"attempt": 3},
	}))
	t.must(channel.Publish("amq.topic", "cmd.+", true, false, amqp.Publishing{Body: []byte("odd")}))
	t.startSluice(t.settings)
	t.post("to/cmd/x?key=k", "from a site")
	s.WaitStatus("egress.archive.delivered", 3)
	stored := s.Run("tail", "--from", "start", "--format", "json")
	for _, want := range []string{`"topic":"cmd/pump/7"`, `"attempt":"3"`, `answers/1`, `"topic":"$rejected/orders"`, `"site":"plant-7"`, `"key":"k"`} {
		if !strings.Contains(stored, want) {
			t.Errorf("%s is not in\n%s", want, stored)
		}
	}

	_, err := channel.QueueDelete("orders", false, false, false)
	t.must(err)
	s.WaitLog("cancelled the consumer")
	s.WaitStatus("ingress.orders.details.connected", true)
}

func rabbitMQsTimestampsCount(t *trial, r *harness.RabbitMQ) {
	channel, settings := r.Channel(t), fmt.Sprintf("type: rabbitmq, url: %q, queue: %s", r.URL(), t.topic)
	harness.ExpectBrokersTimestamps(t, settings, func(kind, payload string, at time.Time) {
		t.must(channel.Publish("", t.topic, true, false, amqp.Publishing{Body: []byte(payload), Type: kind, Timestamp: at}))
	})
}

func aKilledConsumerOfRabbitMQLosesNothing(t *trial, r *harness.RabbitMQ) {
	t.startSluice(t.settings)
	s := startConsumer(t, r, "queue: "+t.topic)
	fleet := load.Fleet{Addr: t.mqtt, Devices: 4, Rate: 500, Size: 64}.Start(t.Context())
	for range 3 {
		harness.Eventually(t, "messages to flow", func() bool { return s.Status("egress.archive.delivered").Int() >= 200 })
		s.Restart()
	}
	ledger := t.stop(fleet)
	var report load.Report
	harness.Eventually(t, "all to be stored", func() bool {
		report = ledger.Check(strings.Fields(s.Run("tail", "--from", "start", "--format", "payload")))
		return report.Lost == 0
	})
	report.Duplicated = 0
	t.must(report.Err())
	s.Stop()
	if left := t.read(t, t.topic); len(left) > ledger.Sent-ledger.Acked {
		t.Errorf("%d messages were not acknowledged", len(left))
	}
}

// The broker drops a message that has been delivered three times and never acknowledged.
func aFullBufferUsesUpNoDeliveryLimit(t *trial, r *harness.RabbitMQ) {
	const n = 1000
	s := harness.StartSluice(t, fmt.Sprintf(`
buffer: {max_size: 2MiB}
ingress: {orders: {type: rabbitmq, url: %q, queue: %s}}
egress: {archive: {type: log}}
routes: [{name: all, match: "#", to: [{egress: archive}]}]
`, r.URL(), t.topic))
	s.Run("pause", "archive")
	channel := r.Channel(t)
	for i := range n {
		t.must(channel.Publish("", t.topic, true, false, amqp.Publishing{Body: fmt.Appendf(nil, "%04000d", i)}))
	}
	s.WaitStatus("buffer.lanes.normal.full", true)
	for range 4 {
		s.Stop()
		s.Start()
		harness.Eventually(t, "the ingress to wait", func() bool { return strings.Contains(s.Status("ingress.orders.cause").Str, "the buffer is full") })
	}
	s.Run("resume", "archive")
	harness.Eventually(t, "all to be stored", func() bool {
		return len(strings.Fields(s.Run("tail", "--from", "start", "--format", "payload"))) == n
	})
}

func aRoutingKeyThatIsNotPermittedIsParked(t *trial, r *harness.RabbitMQ) {
	t.create(t, "contract.guarded")
	r.Control(t, "set_topic_permissions", harness.User, "amq.topic", "^(?!contract.guarded)", ".*")
	t.startSluice(t.settings)
	t.post("to/contract/guarded", "first")
	harness.Eventually(t, "status to say why", func() bool { return strings.Contains(t.sluice.Status("egress.core").Raw, "topic permissions") })
	t.publish("flows", "")
	t.expectIn(t.topic, "flows")
	t.expectWaiting(1)
}
