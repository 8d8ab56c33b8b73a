package kafka

import (
	"regexp"
	"strings"
	"testing"

	"sluice/internal/config"
)

func TestTopicName(t *testing.T) {
	for name, want := range map[string]string{
		"plant/line-1": "plant.line-1", "pump 1 ": "pump_1_", "zürich": "z_rich", "a\xffb": "a_b",
		".": "_", "/": "_", "..": "__", strings.Repeat("x", 249): strings.Repeat("x", 249),
	} {
		if got := TopicName(name); got != want {
			t.Errorf("%q became %q, want %q", name, got, want)
		}
	}
	if long := strings.Repeat("x", 300); TopicName(long+"a") == TopicName(long+"b") {
		t.Error("long names that differ only at the end share a topic")
	}
}

func FuzzTopicName(f *testing.F) {
	legal := regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`)
	f.Add("")
	f.Add(strings.Repeat("ü/", 200))
	f.Fuzz(func(t *testing.T, name string) {
		if got := TopicName(name); !legal.MatchString(got) || got == "." || got == ".." || TopicName(got) != got {
			t.Errorf("%q became %q", name, got)
		}
	})
}

func TestSourcePartition(t *testing.T) {
	if partition, ok := SourcePartition(SourceClient("a.b", 12)); partition != 12 || !ok {
		t.Errorf("got %d, %v", partition, ok)
	}
	for _, client := range []string{"", "pump/3", "$kafka/", "$kafka/a/-1", "$kafka/a/2147483648"} {
		if _, ok := SourcePartition(client); ok {
			t.Errorf("%q passed for a partition", client)
		}
	}
}

func TestBrokerAddresses(t *testing.T) {
	for brokers, good := range map[string]bool{
		"a:9092": true, "a:9092, b:9092,": true, "[::1]:9092": true,
		"": false, "a": false, ":9092": false, "a:0": false, "a:9092,b:x": false, "PLAINTEXT://a:9092": false,
	} {
		f := config.NewFaults()
		(&Cluster{Brokers: []string{brokers}}).Check(f)
		if (len(f.All()) == 0) != good {
			t.Errorf("%q: %v", brokers, f.All())
		}
	}
}
