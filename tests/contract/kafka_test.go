package contract

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"sluice/tests/harness"
)

func TestKafka(t *testing.T) {
	t.Parallel()
	certs := newCertificates(t)
	k := harness.StartSecureKafka(t, certs.server, fmt.Sprint("message.max.bytes=", sizeLimit),
		"log.retention.check.interval.ms=500", "log.initial.task.delay.ms=0")
	everyLoginWorksWithTheLeastRights(t, k, certs)
	secure := fmt.Sprintf("type: kafka, brokers: [%q], ", k.MTLS)
	scram := func(password string) string { return kafkaLogins(t, k, certs, password, 0)["scram512"] }
	line := k.Proxy(t)
	// A lone broker that is killed during a transaction can come back having
	// left it open for good, as docs/kafka.md says. So Sluice loses the broker
	// mid-stream, and the process dies once it has none under way. The tests on three
	// brokers kill one at any moment.
	kill := func() {
		line.Cut()
		busy := time.Now() // a request that was already on its way may yet begin one
		harness.Eventually(t, "the broker to end its transactions", func() bool {
			all, err := k.Admin.ListTransactions(t.Context(), nil, nil)
			open := func(txn kadm.ListedTransaction) bool {
				return txn.State != "Empty" && !strings.HasPrefix(txn.State, "Complete")
			}
			if err != nil || len(all) == 0 || slices.ContainsFunc(all.Sorted(), open) {
				busy = time.Now()
			}
			return time.Since(busy) > 5*time.Second
		})
		k.Nodes[0].Kill()
	}
	d := destination{
		settings: fmt.Sprintf("type: kafka, brokers: [%q]", line.Addr),
		addrs:    []string{line.Addr},
		split:    sizePrefixed, refuse: refusing(refusedPayload, kafkaNotEnoughReplicas), retriesItself: true,
		expire: kafkaExpires(k.Kafka),
		login:  [2]string{scram(wrongPassword), scram(harness.Password)},
		denied: "kafka refused the login",
		tls:    [2]string{secure + certs.doubting, secure + certs.identity},
		create: func(t harness.T, topic string) { k.CreateTopic(t, topic, 3) },
		read: func(t harness.T, topic string) (arrivals []harness.Arrival) {
			for _, r := range k.Read(t, topic) {
				a := harness.Arrival{Payload: string(r.Value), Key: string(r.Key), Headers: map[string]string{}}
				for header := range strings.SplitSeq(r.Headers, ",") {
					name, value, _ := strings.Cut(header, "=")
					a.Headers[name] = value
				}
				arrivals = append(arrivals, a)
			}
			return arrivals
		},
		kill: kill, start: func() { k.Nodes[0].Start(); line.Resume() }, exactlyOnce: true,
	}
	t.Run("denied", func(t *testing.T) { aKafkaTopicThatMayNotBeWrittenIsParked(newTrial(t, d, "denied").created(), k) })
	run(t, d)
	hostedKafkaWorks(t, d, k.Kafka)
}
