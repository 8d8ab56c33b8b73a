package kafka

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"sluice/egress"
	"sluice/internal/config"
	"sluice/internal/message"
)

func TestConfigFaults(t *testing.T) {
	for keys, want := range map[string]string{
		"delivery: At_Least_Once": "",
		"delivery: exactly-once":  `did you mean "exactly_once"`,
		"compression: zst":        `did you mean "zstd"`,
		"partitions: 3":           "create_topics: true",
		"replication_factor: -1":  "from 1",
		"transaction_timeout: 1h": "15m",
	} {
		_, err := config.Parse("k.yaml", []byte("brokers: a:9092\n"+keys), new(Config))
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", keys, err)
		}
	}
}

func TestEveryEarlierHomeOfACursorIsSearchedLatestFirst(t *testing.T) {
	var perPartition [16]int
	for site := range 1600 {
		id := fmt.Sprint("sluice.site-", site)
		var history []int32
		for partitions := 1; partitions <= len(perPartition); partitions++ {
			now := homes(id, partitions)
			if history = slices.Compact(slices.Insert(history, 0, now[0])); !slices.Equal(now, history) {
				t.Fatalf("%s in %d partitions: searches %v, was written to %v", id, partitions, now, history)
			}
		}
		perPartition[history[0]]++
	}
	if slices.Min(perPartition[:]) < 60 || slices.Max(perPartition[:]) > 140 {
		t.Errorf("uneven: %v", perPartition)
	}
}

func TestTransactionEndsOnlyBetweenMarks(t *testing.T) {
	m := &message.Message{Payload: make([]byte, 1000)}
	var items []egress.Item
	for _, place := range []uint64{1, 2, 2, 2, 3} {
		items = append(items, egress.Item{Message: m, Mark: message.Mark{Run: 1, Place: place}})
	}
	for budget, want := range map[int]int{1: 1, 1500: 1, 2500: 4, 1 << 20: 5} {
		if got := within(items, budget); got != want {
			t.Errorf("a budget of %d takes %d items, want %d", budget, got, want)
		}
	}
}

func TestDefaultKey(t *testing.T) {
	for _, c := range []struct {
		client        string
		own, routed   []byte
		key           []byte
		wantPartition int32
	}{
		{client: "pump", key: []byte("pump"), wantPartition: byKey},
		{key: []byte("a/b"), wantPartition: byKey},
		{client: "pump", routed: []byte{}, key: []byte{}, wantPartition: byKey},
		{client: "$kafka/t/5", wantPartition: 5},
		{client: "$kafka/t/5", own: []byte("k"), routed: []byte("k"), key: []byte("k"), wantPartition: 5},
		{client: "$kafka/t/5", own: []byte("k"), routed: []byte("new"), key: []byte("new"), wantPartition: byKey},
	} {
		item := egress.Item{Message: &message.Message{Client: c.client, Topic: "a/b", Key: c.own}, Key: c.routed}
		r := new(records).add(&item, new(stamps))
		if string(r.Key) != string(c.key) || (r.Key == nil) != (c.key == nil) || r.Partition != c.wantPartition {
			t.Errorf("%+v: key %#v, partition %d", c, r.Key, r.Partition)
		}
	}
}

func TestLocalClockIsAYearAhead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		truth := time.Now().AddDate(-1, 0, 0)
		var told, untold clock
		told.refused(told.stamps(nil), "t", truth)
		time.Sleep(time.Minute)
		if got := told.stamps(nil).of("t", time.Now()); !got.Equal(truth.Add(time.Minute)) {
			t.Errorf("restamped to %v, want the broker's time", got)
		}
		if !told.stamps(nil).of("t", truth).Equal(truth) || !told.stamps(nil).of("other", time.Now()).Equal(time.Now()) {
			t.Error("a timestamp that was not refused has changed")
		}

		for range 3 {
			untold.refused(untold.stamps(nil), "t", time.Time{})
		}
		if got := untold.stamps(nil).of("t", time.Now()); !got.Equal(noTimestamp) {
			t.Errorf("with no time to trust, stamped %v", got)
		}
		time.Sleep(remedyLife + time.Second)
		if got := untold.stamps(nil).of("t", truth); !got.Equal(truth) {
			t.Errorf("long after the clock was mended, stamped %v", got)
		}
	})
}

func TestARecordIsRestampedOnceItHasUsedUpHalfOfItsTopicsRetention(t *testing.T) {
	const day = 24 * time.Hour
	for _, c := range []struct {
		settings  map[string]string
		age       time.Duration
		restamped bool
	}{
		{map[string]string{"retention.ms": "604800000", "cleanup.policy": "delete"}, 3 * day, false},
		{map[string]string{"retention.ms": "604800000", "cleanup.policy": "delete"}, 4 * day, true},
		{map[string]string{"retention.ms": "604800000", "cleanup.policy": "compact,delete"}, 4 * day, true},
		{map[string]string{"retention.ms": "604800000", "cleanup.policy": "delete"}, 100 * 365 * day, true},
		{map[string]string{"retention.ms": "604800000", "cleanup.policy": "compact"}, 400 * day, false},
		{map[string]string{"retention.ms": "1000", "message.timestamp.type": "LogAppendTime"}, day, false},
		{map[string]string{"retention.ms": "-1"}, 400 * day, false},
		{map[string]string{"retention.ms": "9223372036854775807"}, 400 * day, false},
		{nil, time.Minute, false},
		{nil, time.Hour, true},
	} {
		// The broker's clock decides, and this machine's is five years behind it.
		var told clock
		now, topics := time.Now().AddDate(5, 0, 0), catalog{limits: map[string]topicLimits{}}
		told.set(now)
		topics.note("t", c.settings)
		own := now.Add(-c.age)
		r := new(records).add(&egress.Item{Topic: "t", Message: &message.Message{Time: own.UnixNano()}}, told.stamps(&topics))
		last := r.Headers[len(r.Headers)-1]
		kept := last.Key == "sluice-time" && string(last.Value) == own.UTC().Format(time.RFC3339Nano)
		if r.Timestamp.Before(now) == c.restamped || kept != c.restamped {
			t.Errorf("at an age of %v under %v: stamped %v, with %s", c.age, c.settings, r.Timestamp, last.Key)
		}
	}
}

func TestWeakTopicsAreNamed(t *testing.T) {
	for _, c := range []struct {
		topic                 string
		replicas              int
		inSync, limit, policy string
		want                  string
	}{
		{"t", 3, "2", "2000", "delete", ""},
		{"t", 3, "", "", "", ""},
		{"t", 1, "1", "2000", "", "one replica"},
		{"t", 3, "1", "2000", "", "min.insync.replicas=2"},
		{"t", 2, "2", "2000", "", "stops taking"},
		{"t", 3, "2", "999", "", "max.message.bytes"},
		{cursorTopic, 3, "2", "999", "compact", ""},
		{cursorTopic, 3, "2", "2000", "compact,delete", "can expire"},
	} {
		settings := map[string]string{"min.insync.replicas": c.inSync, "max.message.bytes": c.limit, "cleanup.policy": c.policy}
		got := strings.Join(weaknesses(c.topic, c.replicas, settings, 1000), "\n")
		if (got == "") != (c.want == "") || !strings.Contains(got, c.want) {
			t.Errorf("%+v: %q", c, got)
		}
	}
}
