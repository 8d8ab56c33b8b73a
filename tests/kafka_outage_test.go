package tests

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"sluice/internal/load"
	"sluice/tests/harness"
)

func TestKafkaGetsEverythingOnceThroughCrashesAndTheLossOfABroker(t *testing.T) {
	t.Parallel()
	k := harness.StartKafka(t, 3, "broker.session.timeout.ms=4000", "broker.heartbeat.interval.ms=500")
	s := startKafkaSite(t, kafkaSiteOptions{kafka: k})
	once := s.fleet(load.Fleet{Name: "once", Devices: 32, Rate: 10, QoS2: true})
	plain := s.fleet(load.Fleet{Name: "plain", Devices: 32, Rate: 10})
	var answered [kmsg.MaxKey + 1]atomic.Int32
	s.line.Intercept(func(key kmsg.Key, forward func()) bool {
		forward()
		answered[key].Add(1)
		return true
	})
	for kill := range 20 {
		awaitMoreAcks(t, once, 32)
		awaitMoreAcks(t, plain, 32)
		// The kills strike in turn after a commit, inside a transaction, and wherever Sluice is.
		if moments := []kmsg.Key{kmsg.EndTxn, kmsg.Produce}; kill%3 < len(moments) {
			count := &answered[moments[kill%3]]
			before := count.Load()
			harness.Eventually(t, "the moment for a kill", func() bool { return count.Load() > before })
		}
		if kill == 10 {
			k.Nodes[coordinatorOf(t, k)].Kill()
		}
		s.Restart()
	}
	s.audit(map[string]*load.Ledger{"once": s.ledger(once.Stop(t.Context())), "plain": s.ledger(plain.Stop(t.Context()))})
}

// coordinatorOf returns the node that coordinates a cluster's only transactional id.
func coordinatorOf(t *testing.T, k *harness.Kafka) (node int32) {
	t.Helper()
	listed, err := k.Admin.ListTransactions(t.Context(), nil, nil)
	if err != nil || len(listed) != 1 {
		t.Fatalf("transactions %v: %v", listed, err)
	}
	listed.Each(func(l kadm.ListedTransaction) { node = l.Coordinator })
	return node
}

func TestKafkaUplinkGoesSilent(t *testing.T) {
	t.Parallel()
	for name, queued := range map[string]int{"with messages queued": 12, "while idle": 2} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startKafkaSite(t, kafkaSiteOptions{})
			s.publish(1, 2)
			s.expect(counted(1, 2))
			s.line.BlackHole()
			if queued > 2 {
				s.publish(3, queued)
			}
			harness.Within(t, 30*time.Second, "status to say disconnected", func() bool { return !s.Status("egress.core.connected").Bool() })
			s.line.Resume()
			s.publish(queued+1, 13)
			s.expect(counted(1, 13))
		})
	}
}

func TestKafkaHasNoGapWhenDevicesPublishThroughCuts(t *testing.T) {
	t.Parallel()
	s := startKafkaSite(t, kafkaSiteOptions{})
	run := s.fleet(load.Fleet{Devices: 8, Rate: 100})
	for range 3 {
		delivered := s.Status("egress.core.delivered").Int()
		harness.Eventually(t, "deliveries", func() bool { return s.Status("egress.core.delivered").Int() > delivered+100 })
		s.line.Cut()
		awaitMoreAcks(t, run, 400)
		s.line.Resume()
	}
	s.audit(map[string]*load.Ledger{"device": s.ledger(run.Stop(t.Context()))})
}

func TestKafkaTakesAllFromAReplacedDisk(t *testing.T) {
	t.Parallel()
	s := startKafkaSite(t, kafkaSiteOptions{})
	s.publish(1, 30)
	s.expect(counted(1, 30))
	s.Kill()
	if err := os.RemoveAll(s.Data); err != nil {
		t.Fatal(err)
	}
	s.Start()
	s.publish(31, 40)
	s.expect(counted(1, 40))
}

func copyData(t *testing.T, to, from string) {
	t.Helper()
	if err := os.RemoveAll(to); err != nil {
		t.Fatal(err)
	}
	if err := os.CopyFS(to, os.DirFS(from)); err != nil {
		t.Fatal(err)
	}
}

func TestKafkaTakesOnlyWhatIsNewFromAnOldSnapshot(t *testing.T) {
	t.Parallel()
	s := newKafkaSite(t, kafkaSiteOptions{top: "buffer: {max_size: 16MB}"})
	s.line.Cut()
	s.Start()
	s.publish(1, 10) // still queued in the snapshot
	s.Stop()
	snapshot := filepath.Join(t.TempDir(), "data")
	copyData(t, snapshot, s.Data)

	s.line.Resume()
	s.Start()
	s.publish(11, 40)
	s.expect(counted(1, 40))
	s.Stop()

	copyData(t, s.Data, snapshot)
	s.line.Cut()
	s.Start()
	s.publish(41, 50)
	s.line.Resume()
	s.expect(counted(1, 50))
}

func TestKafkaClonedDiskIsNamedAndLosesNothing(t *testing.T) {
	t.Parallel()
	s := startKafkaSite(t, kafkaSiteOptions{top: "buffer: {max_size: 16MB}"})
	s.Stop()
	clone := newKafkaSite(t, kafkaSiteOptions{top: "buffer: {max_size: 16MB}"})
	copyData(t, clone.Data, s.Data)
	s.Start()
	clone.Start()
	for n := 1; n <= 3; n++ {
		for _, site := range []*kafkaSite{s, clone} {
			site.publish(n, n)
			site.expect(counted(1, n))
		}
	}
	if !strings.Contains(s.Log(), "is a clone") {
		t.Error("the log does not name the cause")
	}
}

func TestKafkaBacklogEmptiesUnderLiveTraffic(t *testing.T) {
	t.Parallel()
	s := newKafkaSite(t, kafkaSiteOptions{egress: ", compression: none"})
	s.line.Cut()
	s.Start()
	queued := s.ledger(s.fleet(load.Fleet{Name: "queued", Devices: 10, Count: 10_000, InFlight: 500, Size: 64}).Wait(t.Context()))

	// A record is about 170 bytes on this line, and a live one about 1,130.
	s.line.Limit(4 << 20)
	live := s.fleet(load.Fleet{Name: "live", Devices: 10, Rate: 185, InFlight: 100, Size: 1024})
	s.line.Resume()
	estimated := false
	harness.Eventually(t, "the backlog to empty", func() bool {
		status := s.Status("egress.core")
		estimated = estimated || status.Get("drain_seconds").Float() > 0
		return status.Get("backlog").Int() < 10_000 // a few seconds of the live traffic
	})
	if !estimated {
		t.Error("status never estimated when the backlog would be empty")
	}
	s.audit(map[string]*load.Ledger{"queued": queued, "live": s.ledger(live.Stop(t.Context()))})
}

func TestKafkaBacklogCrossesALineTooSlowForAFullTransaction(t *testing.T) {
	t.Parallel()
	s := newKafkaSite(t, kafkaSiteOptions{egress: ", compression: none, transaction_timeout: 2s"})
	s.line.Cut()
	s.Start()
	ledger := s.ledger(s.fleet(load.Fleet{Count: 300, Size: 1024}).Wait(t.Context()))
	s.line.Limit(80 << 10)
	s.line.Resume()
	s.audit(map[string]*load.Ledger{"device": ledger})
}

func TestKafkaOutageFillsTheBufferAndAcksResume(t *testing.T) {
	t.Parallel()
	const size, count = 64 << 10, 2000 // 131 MB in all
	s := newKafkaSite(t, kafkaSiteOptions{top: "buffer: {max_size: 100MB}"})
	s.line.Cut()
	s.Start()
	run := s.fleet(load.Fleet{Devices: 4, Count: count / 4, Size: size})
	s.WaitStatus("buffer.full", true)
	if acked := run.Acked(); acked*size > 100e6 {
		t.Fatalf("%d messages were acknowledged, which is more than fits", acked)
	}
	s.line.Resume()
	ledger := s.ledger(run.Wait(t.Context()))
	if ledger.Acked != count {
		t.Errorf("%d of %d were acknowledged", ledger.Acked, count)
	}
	s.audit(map[string]*load.Ledger{"device": ledger})
	harness.Eventually(t, "the space to come back", func() bool { return s.Status("buffer.bytes").Int() < 30e6 })
}

func TestKafkaCursorIsFoundAfterItsTopicHasGrown(t *testing.T) {
	t.Parallel()
	k := harness.StartKafka(t, 1)
	k.CreateTopic(t, "sluice.cursors", 1, "cleanup.policy=compact")
	s := newKafkaSite(t, kafkaSiteOptions{kafka: k, top: "buffer: {max_size: 16MB}"})
	s.line.Cut()
	s.Start()
	s.publish(1, 10)
	s.Stop()
	snapshot := filepath.Join(t.TempDir(), "data") // knows of no delivery
	copyData(t, snapshot, s.Data)
	s.line.Resume()
	s.Start()
	s.expect(counted(1, 10))
	s.Stop()

	// Other sites write over the cursor, and then the operator makes room for them.
	others := strings.Join(slices.Repeat([]string{"sluice.other:cursor"}, 20_000), "\n")
	harness.Output(t, others, "kcat", "-P", "-b", k.Brokers(), "-t", "sluice.cursors", "-K:")
	if grown, err := k.Admin.UpdatePartitions(t.Context(), 40, "sluice.cursors"); err != nil || grown.Error() != nil {
		t.Fatal(err, grown.Error())
	}
	copyData(t, s.Data, snapshot)
	s.Start()
	s.publish(11, 12)
	s.expect(counted(1, 12))
}
