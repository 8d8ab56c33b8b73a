package console_test

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"sluice/tests/harness"
)

const ingressCard = `[aria-label="Ingress"] li`

func TestSourcesAppearLikeAllElse(t *testing.T) {
	t.Parallel()
	plc, kafka, topic := harness.StartModbus(t), harness.SharedKafka(t), harness.Unique("console-")
	kafka.CreateTopic(t, topic, 2)
	producer := kafka.Client(t, kgo.DefaultProduceTopic(topic), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	for _, partition := range []int32{0, 1, 1} {
		if err := producer.ProduceSync(t.Context(), &kgo.Record{Partition: partition, Value: []byte("1")}).FirstErr(); err != nil {
			t.Fatal(err)
		}
	}
	// The server's unit 7 has no register 32.
	p := startSite(t, fmt.Sprintf(`  plc: {type: modbus, address: %q, source: press, every: 500ms, timeout: 1m, points: {temp: {holding: 0}, speed: {holding: 32, unit_id: 7}}}
  upstream: {type: kafka, brokers: [%s], topics: [%s]}
egress: {archive: {type: log}}
routes: [{name: all, match: "#", to: [{egress: archive}]}]`, plc.Addr, kafka.Brokers(), topic))
	b := open(t, p.ConsoleLink())
	p.agree(b, "warning", "Data is flowing, but ingress plc cannot read 1 of its 2 targets", "Flowing: ")
	b.sees(ingressCard+`[data-key="plc"]`, "Cannot read some press@7 2 targets")
	b.sees(ingressCard+`[data-key="upstream"]`, "Reading")
	b.picture("sources")

	b.click("press@7")
	b.sees(".answer", "^Ingress plc cannot read .*illegal data address")
	b.ask("press")
	b.sees(`[aria-label="Last messages"] tbody`, "plc/press/temp Delivered to egress archive")
	b.lacks(".answer", "cannot read")

	b.visit("Overview")
	b.click("Stories of upstream")
	b.sees("tbody", `^\S+/0 Read from a source upstream .* 1 0 \S+/1 Read from a source upstream .* 2 0$`)
	b.ask("upstream")
	b.sees(`[aria-label="Last messages"] tbody`, topic+" .*Delivered to egress archive")

	plc.Kill()
	p.agree(b, "fault", "Ingress plc cannot read from its source", "NOT FLOWING: ingress plc")
	b.ask("plc")
	b.sees(".answer", "^Ingress plc cannot read from its source .*2 of 2 targets")
}
