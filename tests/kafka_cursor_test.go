package tests

import (
	"crypto/rand"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"sluice/tests/harness"
)

func TestKafkaCursorIsFoundUnderMuchHistoryOnALineThatKeepsBreaking(t *testing.T) {
	t.Parallel()
	const history = 24 << 20
	k := harness.StartKafka(t, 1)
	k.CreateTopic(t, "sluice.cursors", 1, "cleanup.policy=compact")
	old := startKafkaSite(t, kafkaSiteOptions{kafka: k})
	old.commitUnheard(1)
	old.Kill()
	var records []*kgo.Record
	for range history >> 10 {
		records = append(records, &kgo.Record{Topic: "sluice.cursors", Key: []byte("sluice.other"), Value: make([]byte, 1<<10)})
		_, _ = rand.Read(records[len(records)-1].Value)
	}
	if err := k.Client(t).ProduceSync(t.Context(), records...).FirstErr(); err != nil {
		t.Fatal(err)
	}

	fresh := startKafkaSite(t, kafkaSiteOptions{kafka: k})
	fresh.publish(1, 3)
	fresh.expect(counted(1, 3))
	if carried := fresh.line.Bytes(); carried > 64<<10 {
		t.Errorf("a new site's line carried %d bytes", carried)
	}

	// No session lasts for the whole search.
	var fetches atomic.Int32
	old.line.Intercept(func(key kmsg.Key, forward func()) bool {
		if key == kmsg.Fetch && fetches.Add(1)%16 >= 12 {
			return false
		}
		forward()
		return true
	})
	old.line.Resume()
	old.Start()
	old.publish(2, 3)
	old.expect(counted(1, 3))
	if carried := old.line.Bytes(); carried > 2*history {
		t.Errorf("searching %d bytes took %d", history, carried)
	}
}
