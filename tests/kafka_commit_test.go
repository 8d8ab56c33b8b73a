package tests

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"sluice/tests/harness"
)

// onCommit hands the next commit to the fault, and lets every other request by.
// The channel is closed when that commit has come.
func (s *kafkaSite) onCommit(fault func(forward func()) (reply bool)) <-chan struct{} {
	var taken atomic.Bool
	struck := make(chan struct{})
	s.line.Intercept(func(key kmsg.Key, forward func()) bool {
		if key == kmsg.EndTxn && taken.CompareAndSwap(false, true) {
			close(struck)
			return fault(forward)
		}
		forward()
		return true
	})
	return struck
}

func (s *kafkaSite) await(what string, done <-chan struct{}) {
	s.t.Helper()
	select {
	case <-done:
	case <-time.After(harness.Patience):
		s.t.Fatalf("gave up waiting for %s", what)
	}
}

// commitUnheard publishes one message, whose commit lands while the line is cut.
func (s *kafkaSite) commitUnheard(n int) {
	s.t.Helper()
	landed := make(chan struct{})
	s.onCommit(func(forward func()) bool {
		forward()
		s.line.Cut()
		close(landed)
		return false
	})
	s.publish(n, n)
	s.await("the commit", landed)
	s.kafka.Await(s.t, s.topic, n)
}

func TestKafkaReplyToACommitIsLost(t *testing.T) {
	t.Parallel()
	for name, then := range map[string]func(*kafkaSite){
		"and the client asks again": func(*kafkaSite) {},
		"and the session ends":      func(s *kafkaSite) { s.WaitStatus("egress.core.connected", false) },
		"and Sluice is killed":      func(s *kafkaSite) { s.Restart() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startKafkaSite(t, kafkaSiteOptions{egress: ", transaction_timeout: 3s"})
			s.publish(1, 3)
			s.expect(counted(1, 3))
			s.commitUnheard(4)
			then(s)
			s.line.Resume()
			s.publish(5, 6)
			s.expect(counted(1, 6))
		})
	}
}

func TestKafkaGetsABatchInDoubtOnceThroughRenames(t *testing.T) {
	t.Parallel()
	s := startKafkaSite(t, kafkaSiteOptions{egress: ", transaction_timeout: 3s"})
	restartWith := func(renames ...string) {
		s.Kill()
		rewriteConfig(t, s.Sluice, renames...)
		s.Start()
	}
	s.publish(1, 3)
	s.expect(counted(1, 3))

	s.commitUnheard(4)
	restartWith("plant-7", "plant-8") // which never reaches Kafka
	restartWith("plant-8", "plant-9")
	s.line.Resume()
	s.publish(5, 6)
	s.expect(counted(1, 6))

	s.commitUnheard(7)
	restartWith("plant-9", "plant-7") // whose own cursor is out of date
	s.line.Resume()
	s.expect(counted(1, 7))

	s.commitUnheard(8)
	restartWith("{core:", "{central:", "egress: core", "egress: central")
	s.line.Resume()
	s.publish(9, 9)
	s.kafka.Await(t, s.topic, 9)
	s.WaitStatus("egress.central.backlog", 0)
	restartWith("{central:", "{core:", "egress: central", "egress: core")
	s.expect(counted(1, 9))
}

// rewriteConfig takes pairs of old and new text.
func rewriteConfig(t *testing.T, s *harness.Sluice, pairs ...string) {
	t.Helper()
	text, err := os.ReadFile(s.File)
	if err == nil {
		err = os.WriteFile(s.File, []byte(strings.NewReplacer(pairs...).Replace(string(text))), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
}

// The late commit arrives in the middle of a later transaction, which it must not
// commit in part (KAFKA-17754).
func TestKafkaCommitIsHeldAndArrivesLate(t *testing.T) {
	t.Parallel()
	s := startKafkaSite(t, kafkaSiteOptions{egress: ", transaction_timeout: 3s"})
	release, arrived := make(chan struct{}), make(chan struct{})
	letGo := sync.OnceFunc(func() { close(release) })
	defer letGo()
	held := s.onCommit(func(forward func()) bool {
		<-release
		forward()
		close(arrived)
		return true
	})
	s.publish(1, 1)
	s.await("the first commit", held)
	s.publish(2, 5)
	s.expect(counted(1, 5)) // by a new session, after the watchdog

	s.line.Intercept(func(key kmsg.Key, forward func()) bool {
		if forward(); key == kmsg.Produce {
			letGo()
			<-arrived
		}
		return true
	})
	s.publish(6, 9)
	s.await("the late commit", arrived)
	s.expect(counted(1, 9))
}

func TestKafkaCoordinatorDiesAtTheCommit(t *testing.T) {
	t.Parallel()
	k := harness.StartKafka(t, 3, "broker.session.timeout.ms=4000", "broker.heartbeat.interval.ms=500")
	s := startKafkaSite(t, kafkaSiteOptions{kafka: k})
	for round, heard := range []bool{true, false} {
		sent := 10 * round
		s.publish(sent+1, sent+3)
		s.expect(counted(1, sent+3))
		coordinator := k.Nodes[coordinatorOf(t, k)]
		s.onCommit(func(forward func()) bool {
			if heard {
				forward()
			}
			coordinator.Kill()
			return false
		})
		s.publish(sent+4, sent+10)
		s.expect(counted(1, sent+10))
		if !coordinator.Exited() {
			t.Fatal("the coordinator was never killed")
		}
		if heard {
			coordinator.Start()
			awaitInSync(t, k)
		}
	}
}

func awaitInSync(t *testing.T, k *harness.Kafka) {
	t.Helper()
	harness.Eventually(t, "every replica to be in sync", func() bool {
		topics, err := k.Admin.ListTopicsWithInternal(t.Context())
		inSync := err == nil
		topics.EachPartition(func(p kadm.PartitionDetail) { inSync = inSync && len(p.ISR) == len(k.Nodes) })
		return inSync
	})
}

func TestKafkaAnotherSitesOpenTransactionDoesNotHideTheCursor(t *testing.T) {
	t.Parallel()
	k := harness.StartKafka(t, 1) // of its own, as the open transaction holds up all who start
	k.CreateTopic(t, "sluice.cursors", 1, "cleanup.policy=compact")
	s := startKafkaSite(t, kafkaSiteOptions{kafka: k})
	s.publish(1, 3)
	s.expect(counted(1, 3))

	other := k.Client(t, kgo.TransactionalID("sluice.other"), kgo.TransactionTimeout(5*time.Minute))
	if err := other.BeginTransaction(); err != nil {
		t.Fatal(err)
	}
	if err := other.ProduceSync(t.Context(), &kgo.Record{Topic: "sluice.cursors", Key: []byte("sluice.other")}).FirstErr(); err != nil {
		t.Fatal(err)
	}
	s.commitUnheard(4) // its cursor lies beyond the open transaction
	s.Kill()

	var fetches atomic.Int32
	s.line.Intercept(func(key kmsg.Key, forward func()) bool {
		if forward(); key == kmsg.Fetch {
			fetches.Add(1)
		}
		return true
	})
	s.line.Resume()
	s.Start()
	s.publish(5, 6)
	harness.Eventually(t, "Sluice to wait at the open transaction, or go on", func() bool {
		return fetches.Load() >= 3 || s.Status("egress.core.connected").Bool()
	})
	if err := other.EndTransaction(t.Context(), kgo.TryAbort); err != nil {
		t.Fatal(err)
	}
	s.expect(counted(1, 6))
}

// A compacted topic refuses a record with no key, which only the broker can tell.
func TestKafkaRefusesOneRecordOfABatch(t *testing.T) {
	t.Parallel()
	m := newKafkaMirror(t, 1, "cleanup.policy=compact")
	var lines []string
	for _, n := range counted(1, 20) {
		lines = append(lines, "k"+n+":"+n)
	}
	m.produce(0, slices.Insert(lines, 13, ":keyless")...)
	m.Start()
	m.WaitStatus("egress.core.dead", 1)
	m.expect(counted(1, 20))
	if list := m.Run("dead", "list"); !strings.Contains(list, "INVALID_RECORD") {
		t.Errorf("dead list:\n%s", list)
	}
}

func TestKafkaTimestampsThatItRefusesAreRestamped(t *testing.T) {
	t.Parallel()
	const year = 365 * 24 * time.Hour
	for _, c := range []struct {
		delivery string
		skew     time.Duration
	}{{"exactly_once", year}, {"at_least_once", year}, {"exactly_once", -year}, {"exactly_once", time.Until(time.Unix(3600, 0))}} {
		t.Run(fmt.Sprint(c.delivery, c.skew), func(t *testing.T) {
			t.Parallel()
			m := newKafkaMirror(t, 1, "message.timestamp.before.max.ms=86400000")
			m.configure("", ", delivery: "+c.delivery)
			wrong := time.Now().Add(c.skew).Truncate(time.Second)
			record := &kgo.Record{Topic: m.source, Value: []byte("1"), Timestamp: wrong}
			if err := m.kafka.Client(t).ProduceSync(t.Context(), record).FirstErr(); err != nil {
				t.Fatal(err)
			}
			m.Start()
			r := m.drained(m.topic, 1)[0]
			if time.Since(r.Time).Abs() > 10*time.Minute || r.Header("sluice-time") != wrong.UTC().Format(time.RFC3339) {
				t.Errorf("stamped %v, with headers %s", r.Time, r.Headers)
			}
			m.expect(counted(1, 1))
		})
	}
}
