package tests

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"sluice/internal/config"
	"sluice/internal/load"
	"sluice/tests/harness"
	"sluice/tls/tlstest"
)

// A kafkaSite is a Sluice that takes MQTT and delivers to the egress "core", over a
// line of its own.
type kafkaSite struct {
	*harness.Sluice
	t     *testing.T
	kafka *harness.Kafka
	line  *harness.KafkaProxy
	mqtt  string
	topic string // exists; what is published under telemetry/ goes there
}

// kafkaSiteOptions are additions to a kafkaSite's config.
type kafkaSiteOptions struct {
	kafka  *harness.Kafka // the shared cluster if nil
	egress string         // keys of the egress, each after a comma
	top    string         // lines at the top level
	topic  []string       // the topic's settings
}

// newKafkaSite starts nothing. What is published under own/ keeps its topic's name.
func newKafkaSite(t *testing.T, o kafkaSiteOptions) *kafkaSite {
	t.Helper()
	if o.kafka == nil {
		o.kafka = harness.SharedKafka(t)
	}
	s := &kafkaSite{t: t, kafka: o.kafka, line: o.kafka.Proxy(t), mqtt: harness.Addr(t), topic: harness.Unique("t")}
	s.kafka.CreateTopic(t, s.topic, 3, o.topic...)
	s.Sluice = harness.NewSluice(t, fmt.Sprintf(`
site: plant-7
ingress: {devices: {type: mqtt, listen: %q}}
egress: {core: {type: kafka, brokers: [%q]%s}}
routes:
  - {name: telemetry, match: "telemetry/#", to: [{egress: core, topic: %s}]}
  - {name: own, match: "own/#", to: [{egress: core}]}
%s`, s.mqtt, s.line.Addr, o.egress, s.topic, o.top))
	return s
}

func startKafkaSite(t *testing.T, o kafkaSiteOptions) *kafkaSite {
	t.Helper()
	s := newKafkaSite(t, o)
	s.Start()
	s.WaitStatus("egress.core.connected", true)
	return s
}

// counted returns the numbers from first to last as payloads.
func counted(first, last int) (payloads []string) {
	for n := first; n <= last; n++ {
		payloads = append(payloads, strconv.Itoa(n))
	}
	return payloads
}

func kafkaValues(records []harness.KafkaRecord) (values []string) {
	for _, r := range records {
		values = append(values, string(r.Value))
	}
	return values
}

// publish sends numbered messages as one nameless device would.
func (s *kafkaSite) publish(first, last int) {
	s.t.Helper()
	s.pub(strings.Join(counted(first, last), "\n")+"\n", "-t", "telemetry/pump", "-l")
}

func (s *kafkaSite) pub(stdin string, args ...string) {
	s.t.Helper()
	harness.Output(s.t, stdin, "mosquitto_pub", append([]string{"-h", "127.0.0.1", "-p", harness.Port(s.mqtt), "-q", "1", "-i", "pump"}, args...)...)
}

// drained returns all of a topic once the backlog is empty and n records can be read.
func (s *kafkaSite) drained(topic string, n int) []harness.KafkaRecord {
	s.t.Helper()
	s.WaitStatus("egress.core.backlog", 0)
	s.awaitNoOpenTransaction(topic)
	return s.kafka.Await(s.t, topic, n)
}

// awaitNoOpenTransaction keeps a duplicate from hiding behind a commit's late marker.
func (s *kafkaSite) awaitNoOpenTransaction(topic string) {
	s.t.Helper()
	harness.Eventually(s.t, "every transaction in "+topic+" to end", func() bool {
		ends, err := s.kafka.Admin.ListEndOffsets(s.t.Context(), topic)
		stable, stableErr := s.kafka.Admin.ListCommittedOffsets(s.t.Context(), topic)
		settled := err == nil && stableErr == nil && ends.Error() == nil
		ends.Each(func(end kadm.ListedOffset) { settled = settled && stable[topic][end.Partition].Offset == end.Offset })
		return settled
	})
}

// expect requires that the site's topic ends up with exactly these payloads, in order.
func (s *kafkaSite) expect(want []string) {
	s.t.Helper()
	if got := kafkaValues(s.drained(s.topic, 0)); !slices.Equal(got, want) {
		s.t.Fatalf("kafka has %.20q\nwant %.20q", got, want)
	}
}

// audit requires that all that each fleet had acknowledged arrives once and in order.
func (s *kafkaSite) audit(fleets map[string]*load.Ledger) {
	s.t.Helper()
	values := kafkaValues(s.drained(s.topic, 0))
	for name, ledger := range fleets {
		own := slices.DeleteFunc(slices.Clone(values), func(v string) bool { return !strings.HasPrefix(v, `{"device":"`+name) })
		report := ledger.Check(own)
		s.t.Logf("%s: %v", name, report)
		if err := report.Err(); err != nil || report.Acked == 0 {
			s.t.Errorf("%s: %d acknowledged: %v", name, report.Acked, err)
		}
	}
}

func (s *kafkaSite) fleet(f load.Fleet) *load.Run {
	f.Addr = s.mqtt
	return f.Start(s.t.Context())
}

func (s *kafkaSite) ledger(ledger *load.Ledger, err error) *load.Ledger {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
	return ledger
}

func (s *kafkaSite) alter(topic, key, value string) {
	s.t.Helper()
	if _, err := s.kafka.Admin.AlterTopicConfigs(s.t.Context(), []kadm.AlterConfig{{Name: key, Value: &value}}, topic); err != nil {
		s.t.Fatal(err)
	}
	harness.Eventually(s.t, key+" to change", func() bool {
		described, err := s.kafka.Admin.DescribeTopicConfigs(s.t.Context(), topic)
		return err == nil && slices.ContainsFunc(described[0].Configs, func(c kadm.Config) bool { return c.Key == key && c.MaybeValue() == value })
	})
}

func TestKafkaRecordCarriesTheMessage(t *testing.T) {
	t.Parallel()
	s := startKafkaSite(t, kafkaSiteOptions{})
	before := time.Now().Truncate(time.Millisecond)
	s.pub("", "-V", "5", "-t", "telemetry/a/b", "-m", "21.5", "-D", "publish", "user-property", "unit", "C",
		"-D", "publish", "content-type", "text/plain")
	s.pub("", "-t", "telemetry/empty", "-n")

	got := s.drained(s.topic, 2)
	r := got[0]
	want := "sluice-id=" + r.Header("sluice-id") + ",sluice-site=plant-7,sluice-topic=telemetry/a/b,content-type=text/plain,unit=C"
	if string(r.Key) != "pump" || string(r.Value) != "21.5" || r.Headers != want || r.Header("sluice-id") == got[1].Header("sluice-id") {
		t.Errorf("key %q, value %q, headers %s", r.Key, r.Value, r.Headers)
	}
	if r.Time.Before(before) || r.Time.After(time.Now()) {
		t.Errorf("stamped %v, published after %v", r.Time, before)
	}
	if empty := got[1].Value; empty == nil || len(empty) > 0 {
		t.Errorf("an empty payload must not be a tombstone: %#v", empty)
	}
	s.WaitLog("cannot survive the loss of a broker")
	s.WaitLog("is below Sluice's")
}

func TestKafkaCompression(t *testing.T) {
	t.Parallel()
	for code, codec := range []string{"none", "gzip", "snappy", "lz4", "ZSTD"} {
		t.Run(codec, func(t *testing.T) {
			t.Parallel()
			delivery := []string{"exactly_once", "at_least_once"}[code%2]
			s := startKafkaSite(t, kafkaSiteOptions{egress: ", compression: " + codec + ", delivery: " + delivery})
			payload := strings.Repeat("compressible ", 500)
			s.pub(payload, "-t", "telemetry/a", "-s")
			s.expect([]string{payload})
			attrs := s.kafka.Client(t, kgo.ConsumeTopics(s.topic)).PollFetches(t.Context()).Records()[0].Attrs
			if int(attrs.CompressionType()) != code || attrs.IsTransactional() != (delivery == "exactly_once") {
				t.Errorf("stored with codec %d; in a transaction: %v", attrs.CompressionType(), attrs.IsTransactional())
			}
		})
	}
}

func TestKafkaPartitionsKeysAsTheJavaProducerDoes(t *testing.T) {
	t.Parallel()
	const devices = 40
	s := startKafkaSite(t, kafkaSiteOptions{})
	s.ledger(s.fleet(load.Fleet{Name: "prüfstand", Devices: devices, Count: 1}).Wait(t.Context()))
	var lines strings.Builder
	ours := map[string]int{}
	for _, r := range s.drained(s.topic, devices) {
		ours[string(r.Key)] = r.Partition
		fmt.Fprintf(&lines, "%s\tjava\n", r.Key)
	}
	s.kafka.Tool(t, lines.String(), "ConsoleProducer", "--topic", s.topic, "--reader-property", "parse.key=true")
	for _, r := range s.kafka.Await(t, s.topic, 2*devices) {
		if partition, ok := ours[string(r.Key)]; !ok || partition != r.Partition {
			t.Errorf("key %q: Java chose partition %d, Sluice %d", r.Key, r.Partition, partition)
		}
	}
}

func TestKafkaMissingTopicWaitsWhileOthersFlow(t *testing.T) {
	t.Parallel()
	s := startKafkaSite(t, kafkaSiteOptions{})
	late := harness.Unique("late")
	s.pub(strings.Join(counted(1, 50), "\n"), "-t", "own/"+late, "-l")
	s.publish(1, 5)
	s.kafka.Await(t, s.topic, 5)
	if reason := s.Status("egress.core.parked.0.reason").String(); !strings.Contains(reason, "no topic own."+late) {
		t.Errorf("status gives the reason %q", reason)
	}
	s.Restart()
	s.pub(strings.Join(counted(51, 60), "\n"), "-t", "own/"+late, "-l")
	s.kafka.CreateTopic(t, "own."+late, 2)
	s.pub(strings.Join(counted(61, 70), "\n"), "-t", "own/"+late, "-l")
	if got := kafkaValues(s.drained("own."+late, 70)); !slices.Equal(got, counted(1, 70)) {
		t.Errorf("the late topic has %q", got)
	}
	s.expect(counted(1, 5))
}

func TestKafkaOddTopicNamesAreMappedAndCreated(t *testing.T) {
	t.Parallel()
	s := startKafkaSite(t, kafkaSiteOptions{
		egress: ", create_topics: true, partitions: 2, replication_factor: 1",
		top:    `  - {name: cursors, match: "sluice/#", to: [{egress: core}]}`,
	})
	id := harness.Unique("")
	s.pub("", "-t", "sluice/cursors", "-m", "not a cursor")
	names := []string{"pump 1 ", "ü", strings.Repeat("x", 300), strings.Repeat("x", 301)}
	for _, name := range names {
		s.pub("", "-t", "own/"+id+"/"+name, "-m", name)
	}
	s.WaitStatus("egress.core.backlog", 0)
	s.WaitStatus("egress.core.dead", 1)

	topics, err := s.kafka.Admin.ListTopics(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	got := map[string]string{}
	for name, topic := range topics {
		if ending, ok := strings.CutPrefix(name, "own."+id+"."); ok && len(topic.Partitions) == 2 {
			got[string(s.drained(name, 1)[0].Value)] = ending
		}
	}
	if len(got) != len(names) || got["pump 1 "] != "pump_1_" || got["ü"] != "_" {
		t.Errorf("the names became %q", got)
	}
}

func TestKafkaOversizedMessageIsADeadLetterUntilTheLimitIsRaised(t *testing.T) {
	t.Parallel()
	for _, delivery := range []string{"exactly_once", "at_least_once"} {
		t.Run(delivery, func(t *testing.T) {
			t.Parallel()
			s := newKafkaSite(t, kafkaSiteOptions{egress: ", delivery: " + delivery})
			s.line.Cut() // so that all three are in one batch
			s.Start()
			big := strings.Repeat("b", 2<<20)
			s.publish(1, 1)
			s.pub(big, "-t", "telemetry/big", "-s")
			s.publish(2, 2)
			s.line.Resume()
			s.expect(counted(1, 2))
			s.WaitStatus("egress.core.dead", 1)
			if list := s.Run("dead", "list"); !strings.Contains(list, "too large") {
				t.Errorf("dead list:\n%s", list)
			}

			s.alter(s.topic, "max.message.bytes", "3000000")
			harness.Eventually(t, "the retried letter", func() bool {
				s.Try("dead", "retry", "core", "--all")
				return len(s.kafka.Read(t, s.topic)) > 2
			})
			s.expect([]string{"1", "2", big})
		})
	}
}

func TestKafkaSmallLimitDoesNotRefuseABacklogOfSmallMessages(t *testing.T) {
	t.Parallel()
	s := newKafkaSite(t, kafkaSiteOptions{egress: ", compression: none", topic: []string{"max.message.bytes=2000"}})
	s.line.Cut()
	s.Start()
	s.publish(1, 500)
	s.line.Resume()
	s.expect(counted(1, 500))
	if dead := s.Status("egress.core.dead").Int(); dead != 0 {
		t.Errorf("%d dead letters", dead)
	}
}

func TestKafkaBrokerWithTLSCreatesTopicsItself(t *testing.T) {
	t.Parallel()
	ca, secure := tlstest.New(t), harness.Addr(t)
	pair := ca.Issue("kafka")
	var pem []byte
	for _, file := range []config.Path{pair.Key, pair.Cert} {
		text, err := os.ReadFile(string(file))
		if err != nil {
			t.Fatal(err)
		}
		pem = append(pem, text...)
	}
	keystore := filepath.Join(t.TempDir(), "kafka.pem")
	if err := os.WriteFile(keystore, pem, 0o600); err != nil {
		t.Fatal(err)
	}
	k := harness.StartKafka(t, 1, "auto.create.topics.enable=true", "listeners={listeners},SSL://"+secure,
		"ssl.keystore.type=PEM", "ssl.keystore.location="+keystore,
		"ssl.client.auth=required", "ssl.truststore.type=PEM", "ssl.truststore.location="+string(ca.Cert))

	client, mqtt := ca.Issue("plant-7"), harness.Addr(t)
	s := harness.StartSluice(t, fmt.Sprintf(`
ingress: {devices: {type: mqtt, listen: %q}}
egress:
  core: {type: kafka, brokers: [%q], tls: {ca: %q, cert: %q, key: %q}}
  plain: {type: kafka, brokers: [%[2]q]}
routes: [{name: all, match: "#", to: [{egress: core}, {egress: plain}]}]`, mqtt, secure, ca.Cert, client.Cert, client.Key))
	harness.Publish(t, mqtt, "a/b", "1", "2")
	s.WaitStatus("egress.core.backlog", 0)
	if got := kafkaValues(k.Await(t, "a.b", 2)); !slices.Equal(got, counted(1, 2)) {
		t.Errorf("a.b has %q", got)
	}
	awaitCause(t, s, "egress.plain.cause", "tls")
}

func awaitCause(t *testing.T, s *harness.Sluice, path, text string) {
	t.Helper()
	var cause gjson.Result
	defer func() { t.Logf("%s: %s", path, cause) }()
	harness.Eventually(t, path+" to say "+text, func() bool {
		cause = s.Status(path)
		return strings.Contains(cause.String(), text)
	})
}
