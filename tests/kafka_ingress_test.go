package tests

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"sluice/tests/harness"
)

// A kafkaMirror is a site that reads the topic source, over a line of its own, and
// delivers it to the site's topic.
type kafkaMirror struct {
	*kafkaSite
	name, source string
	in           *harness.KafkaProxy
}

func newKafkaMirror(t *testing.T, partitions int32, settings ...string) *kafkaMirror {
	t.Helper()
	source := harness.Unique("source.")
	harness.SharedKafka(t).CreateTopic(t, source, partitions, "message.timestamp.after.max.ms=999999999999")
	return mirrorOf(t, source, settings...)
}

func mirrorOf(t *testing.T, source string, settings ...string) *kafkaMirror {
	t.Helper()
	m := &kafkaMirror{kafkaSite: newKafkaSite(t, kafkaSiteOptions{topic: settings}), name: harness.Unique("hub-"), source: source}
	m.in = m.kafka.Proxy(t)
	m.configure("", "")
	return m
}

// configure adds keys to the ingress and the egress, each after a comma.
func (m *kafkaMirror) configure(ingress, egress string) {
	m.Configure(fmt.Sprintf(`
site: %s
ingress: {orders: {type: kafka, brokers: [%q], topics: [%s]%s}}
egress: {core: {type: kafka, brokers: [%q]%[7]s}}
routes:
  - {name: all, match: "#", to: [{egress: core, topic: %[6]s}]}
  - {name: rejected, match: "$rejected/#", to: [{egress: core, topic: %[6]s}]}`,
		m.name, m.in.Addr, m.source, ingress, m.line.Addr, m.topic, egress))
}

// produce writes lines of KEY:VALUE with kcat. What is empty is null.
func (m *kafkaMirror) produce(partition int, lines ...string) {
	m.t.Helper()
	harness.Output(m.t, strings.Join(lines, "\n")+"\n", "kcat", "-P", "-b", m.kafka.Brokers(), "-t", m.source, "-p", strconv.Itoa(partition), "-K:", "-Z")
}

func (m *kafkaMirror) produceRecords(records ...*kgo.Record) {
	m.t.Helper()
	client := m.kafka.Client(m.t, kgo.DefaultProduceTopic(m.source), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	if err := client.ProduceSync(m.t.Context(), records...).FirstErr(); err != nil {
		m.t.Fatal(err)
	}
}

func (m *kafkaMirror) expectSoon(want []string) {
	m.t.Helper()
	m.kafka.Await(m.t, m.topic, len(want))
	m.expect(want)
}

func (m *kafkaMirror) awaitGroupOffset(offset int64) {
	m.t.Helper()
	harness.Eventually(m.t, "the group's offset", func() bool {
		offsets, _ := m.kafka.Admin.FetchOffsets(m.t.Context(), "sluice."+m.name+".orders")
		o, _ := offsets.Lookup(m.source, 0)
		return o.At == offset
	})
}

func kafkaHeaders(pairs ...string) (headers []kgo.RecordHeader) {
	for pair := range slices.Chunk(pairs, 2) {
		headers = append(headers, kgo.RecordHeader{Key: pair[0], Value: []byte(pair[1])})
	}
	return headers
}

func TestKafkaIngressKeepsRecordsAsTheyAre(t *testing.T) {
	t.Parallel()
	m := newKafkaMirror(t, 3)
	then := time.Now().Add(-time.Hour).Truncate(time.Millisecond) // well within the retention, or it would be restamped
	m.produceRecords(
		&kgo.Record{Partition: 2, Timestamp: then, Key: []byte("a"), Value: []byte("1"), Headers: kafkaHeaders("x", "1", "x", "2", "empty", "")},
		&kgo.Record{Partition: 2, Timestamp: then, Value: []byte("no key")},
		&kgo.Record{Partition: 2, Timestamp: then, Key: []byte("tombstone")},
		&kgo.Record{Partition: 2, Timestamp: then, Key: []byte{}, Value: []byte{}},
	)
	m.Start()
	copies, originals := m.drained(m.topic, 4), m.kafka.Read(t, m.source)
	for i, original := range originals {
		c := copies[i]
		if !strings.HasSuffix(c.Headers, original.Headers) || c.Header("sluice-topic") != strings.ReplaceAll(m.source, ".", "/") {
			t.Errorf("headers %q became %q", original.Headers, c.Headers)
		}
		c.Offset, c.Headers = original.Offset, original.Headers
		if fmt.Sprintf("%#v", c) != fmt.Sprintf("%#v", original) {
			t.Errorf("%+v became %+v", original, c)
		}
	}
}

func TestKafkaIngressRepeatsNothingAfterCrashesAndCuts(t *testing.T) {
	t.Parallel()
	const rounds, each = 8, 3000
	m := newKafkaMirror(t, 3)
	m.in.Limit(200 << 10) // so that faults strike part of the way through
	m.Start()
	for round := range rounds {
		for partition := range 3 {
			var lines []string
			for n := round * each / 3; n < (round+1)*each/3; n++ {
				lines = append(lines, fmt.Sprintf("k%d:%d", n%7, n))
			}
			m.produce(partition, lines...)
		}
		harness.Eventually(t, "records to be taken", func() bool { return m.Status("ingress.orders.accepted").Int() > 0 })
		if round%4 == 1 {
			m.in.Cut()
			m.in.Resume()
		} else {
			m.Restart()
		}
	}
	m.kafka.Await(t, m.topic, rounds*each)
	m.WaitStatus("ingress.orders.details.lag", 0)
	got := map[int][]string{}
	for _, r := range m.drained(m.topic, rounds*each) {
		got[r.Partition] = append(got[r.Partition], string(r.Value))
	}
	for partition := range 3 {
		if !slices.Equal(got[partition], counted(0, rounds*each/3-1)) {
			t.Errorf("partition %d has %d records, or not in order", partition, len(got[partition]))
		}
	}
}

func TestKafkaIngressReadsOnlyWhatIsCommitted(t *testing.T) {
	t.Parallel()
	m := newKafkaMirror(t, 1)
	m.Start()
	producer := m.kafka.Client(t, kgo.TransactionalID(m.name), kgo.DefaultProduceTopic(m.source))
	for _, value := range []string{"1", "aborted", "2"} {
		err := errors.Join(producer.BeginTransaction(), producer.ProduceSync(t.Context(), kgo.StringRecord(value)).FirstErr(),
			producer.EndTransaction(t.Context(), value != "aborted"))
		if err != nil {
			t.Fatal(err)
		}
	}
	m.expectSoon(counted(1, 2))
	m.awaitGroupOffset(6) // past the last marker
}

func TestKafkaIngressGivesARecordTheSameIDAtEveryHub(t *testing.T) {
	t.Parallel()
	a := newKafkaMirror(t, 2)
	b := mirrorOf(t, a.source)
	a.produce(0, "k:1", "k:2")
	a.produce(1, "k:3")
	ids := map[string]map[string]bool{}
	for _, hub := range []*kafkaMirror{a, b} {
		hub.Start()
		for _, r := range hub.drained(hub.topic, 3) {
			if ids[r.Header("sluice-id")] == nil {
				ids[r.Header("sluice-id")] = map[string]bool{}
			}
			ids[r.Header("sluice-id")][string(r.Value)] = true
		}
	}
	if len(ids) != 3 || slices.ContainsFunc(slices.Collect(maps.Values(ids)), func(values map[string]bool) bool { return len(values) != 1 }) {
		t.Errorf("ids and their values: %v", ids)
	}
}

func TestKafkaIngressLetsNoMessageRevisitASite(t *testing.T) {
	t.Parallel()
	const id = "9f2c51be00a4c3d7-n-8811"
	m := newKafkaMirror(t, 1)
	m.produceRecords(
		&kgo.Record{Value: []byte("began here"), Headers: kafkaHeaders("sluice-site", m.name)},
		&kgo.Record{Value: []byte("came by here"), Headers: kafkaHeaders("sluice-site", "edge", "sluice-via", "region,"+m.name)},
		&kgo.Record{Value: []byte("new"), Headers: kafkaHeaders("sluice-id", id, "sluice-site", "edge", "sluice-via", "region")},
	)
	m.Start()
	m.expectSoon([]string{"new"})
	want := "sluice-id=" + id + ",sluice-site=edge,sluice-topic=" + strings.ReplaceAll(m.source, ".", "/") + ",sluice-via=region," + m.name
	if got := m.kafka.Read(t, m.topic)[0].Headers; got != want {
		t.Errorf("headers %s\nwant %s", got, want)
	}
}

func TestKafkaIngressSetsAsideARecordThatFitsNoTopic(t *testing.T) {
	t.Parallel()
	m := newKafkaMirror(t, 1)
	m.configure(`, topic: "cmd/{headers.site}/{key}"`, "")
	site := kafkaHeaders("site", "plant-7")
	m.produceRecords(
		&kgo.Record{Key: []byte("valve"), Value: []byte("1"), Headers: site},
		&kgo.Record{Key: []byte("valve"), Value: []byte("2")},
		&kgo.Record{Key: []byte("#"), Value: []byte("3"), Headers: site},
		&kgo.Record{Key: []byte("pump"), Value: []byte("4"), Headers: site},
	)
	m.Start()
	m.expectSoon(counted(1, 4))
	rejected := "$rejected/" + m.source
	for i, r := range m.kafka.Read(t, m.topic) {
		want := []string{"cmd/plant-7/valve", rejected, rejected, "cmd/plant-7/pump"}[i]
		if r.Header("sluice-topic") != want || (r.Header("rejected-because") != "") != (want == rejected) {
			t.Errorf("record %s has the headers %s", r.Value, r.Headers)
		}
	}
	m.WaitStatus("ingress.orders.refused", 2)
}

func TestKafkaIngressFollowsATopicThatComesGrowsAndIsMadeAnew(t *testing.T) {
	t.Parallel()
	m := mirrorOf(t, harness.Unique("late"))
	m.configure(", start: latest", "")
	m.Start()
	awaitCause(t, m.Sluice, "ingress.orders.details.cause", "no topic "+m.source)
	m.kafka.CreateTopic(t, m.source, 1)
	m.produce(0, "k:1", "k:2")
	m.expectSoon(counted(1, 2))

	if _, err := m.kafka.Admin.UpdatePartitions(t.Context(), 2, m.source); err != nil {
		t.Fatal(err)
	}
	harness.Eventually(t, "the new partition", func() bool {
		ends, err := m.kafka.Admin.ListEndOffsets(t.Context(), m.source)
		return err == nil && ends.Error() == nil && len(ends[m.source]) == 2
	})
	m.produce(1, "k:5")
	m.kafka.Await(t, m.topic, 3)

	m.Stop()
	if _, err := m.kafka.Admin.DeleteTopic(t.Context(), m.source); err != nil {
		t.Fatal(err)
	}
	m.kafka.CreateTopic(t, m.source, 1)
	m.produce(0, "k:3", "k:4")
	m.Start()
	got := kafkaValues(m.drained(m.topic, 5))
	if slices.Sort(got); !slices.Equal(got, counted(1, 5)) {
		t.Errorf("the copy has %q", got)
	}
}

func TestKafkaIngressStartsWhereItShould(t *testing.T) {
	t.Parallel()
	m := newKafkaMirror(t, 1)
	m.configure(", start: latest", "")
	m.produce(0, "k:old")
	m.Start()
	m.awaitGroupOffset(1)
	m.Kill()
	m.produce(0, "k:1")
	m.Start()
	m.expectSoon(counted(1, 1))

	// A new disk goes on from the group's offset.
	m.awaitGroupOffset(2)
	m.Kill()
	if err := os.RemoveAll(m.Data); err != nil {
		t.Fatal(err)
	}
	m.produce(0, "k:2")
	m.Start()
	m.expectSoon(counted(1, 2))

	// What retention took first is named.
	m.Stop()
	m.produce(0, "k:expired", "k:3")
	var before kadm.Offsets
	before.AddOffset(m.source, 0, 4, -1)
	if _, err := m.kafka.Admin.DeleteRecords(t.Context(), before); err != nil {
		t.Fatal(err)
	}
	m.Start()
	m.expectSoon(counted(1, 3))
	m.WaitLog("deleted records before they were read")
}

func TestKafkaIngressGoesByTheRecordsTimestamps(t *testing.T) {
	t.Parallel()
	kafka, topic := harness.SharedKafka(t), harness.Unique("stamped")
	kafka.CreateTopic(t, topic, 1)
	client := kafka.Client(t, kgo.DefaultProduceTopic(topic))
	settings := fmt.Sprintf("type: kafka, brokers: [%q], topics: [%s]", kafka.Brokers(), topic)
	harness.ExpectBrokersTimestamps(t, settings, func(kind, payload string, at time.Time) {
		record := &kgo.Record{Value: []byte(payload), Timestamp: at, Headers: kafkaHeaders("type", kind)}
		if err := client.ProduceSync(t.Context(), record).FirstErr(); err != nil {
			t.Fatal(err)
		}
	})
}
