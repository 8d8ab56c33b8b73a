package tests

import (
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"sluice/tests/harness"
)

func TestKafkaGetsWhatWasParkedAfterASnapshotThatIsRestored(t *testing.T) {
	t.Parallel()
	s := newKafkaSite(t, kafkaSiteOptions{top: "buffer: {max_size: 16MB}"})
	late := harness.Unique("late")
	s.line.Cut()
	s.Start()
	for n := 1; n <= 5; n++ {
		s.pub("", "-t", "own/"+late, "-m", strconv.Itoa(n))
		s.publish(n, n)
	}
	s.Stop()
	snapshot := filepath.Join(t.TempDir(), "data")
	copyData(t, snapshot, s.Data)

	s.line.Resume()
	s.Start()
	s.kafka.Await(t, s.topic, 5)
	s.WaitStatus("egress.core.parked.0.messages", 5)
	s.Stop()

	copyData(t, s.Data, snapshot)
	s.kafka.CreateTopic(t, "own."+late, 1)
	s.Start()
	if got := kafkaValues(s.drained("own."+late, 5)); !slices.Equal(got, counted(1, 5)) {
		t.Errorf("the late topic has %q", got)
	}
	s.expect(counted(1, 5))
}
