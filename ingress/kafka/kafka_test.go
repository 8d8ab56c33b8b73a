package kafka

import (
	"context"
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"sluice/buffer"
	"sluice/ingress/ingresstest"
	"sluice/ingress/source"
	"sluice/internal/broker"
	"sluice/internal/config"
)

func TestConfigFaults(t *testing.T) {
	for keys, want := range map[string]string{
		"topics: [a]\nstart: Latest":     "",
		"":                               "at least one",
		"topics: [a/b]":                  `did you mean "a.b"`,
		"topics: [a, a]":                 "twice",
		"topics: [a]\nstart: lastest":    `did you mean "latest"`,
		"topics: [a]\ntopic: 'a/{keyy}'": "keyy",
	} {
		_, err := config.Parse("k.yaml", []byte("brokers: a:9092\n"+keys), new(Config))
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", keys, err)
		}
	}
}

func FuzzState(f *testing.F) {
	f.Add(new(partition).state(position{1 << 40, noEpoch}))
	f.Add([]byte{stateVersion + 1})
	f.Fuzz(func(t *testing.T, data []byte) {
		id, at, err := parseState(data)
		if err != nil || len(id) != 16 {
			return
		}
		p := partition{topicID: [16]byte([]byte(id))}
		if idAgain, again, err := parseState(p.state(at)); err != nil || idAgain != id || again != at || data[0]&0x7f != stateVersion {
			t.Errorf("%x was read as %v, and then as %v: %v", data, at, again, err)
		}
	})
}

func TestAnOffsetIsInItsRecordsCommit(t *testing.T) {
	for n := range 16 {
		site := ingresstest.New(t, buffer.Config{MaxSize: buffer.MinSize}, broker.Config{})
		p := newPartition("kafka/up", partitionID{"up.x", 0}, [16]byte{})
		s := &session{reader: New(Config{}, site.Input), partitions: map[partitionID]*partition{p.partitionID: p}}
		fetched := kgo.FetchTopicPartition{Topic: "up.x"}
		fetched.Records = []*kgo.Record{{Value: []byte("1")}}
		site.CutPowerAt(n)
		fetched.Err = errors.ErrUnsupported // which ends the pump after one batch
		s.fetched = append(s.fetched, fetched)
		_ = source.Pump(t.Context(), t.Context(), s, s.Publisher())
		_ = s.stored.Wait(t.Context()) // either outcome will do
		site.CutPower()
		_, passed, err := site.Input.Get(p.key)
		if stored := len(site.Drain()) > 0; err != nil || stored != passed || n == 0 && !stored {
			t.Errorf("cut at call %d: the record is stored: %v; its offset is: %v; %v", n, stored, passed, err)
		}
	}
}

func TestATopicThatGainsOrLosesItsIDGoesOnAndANewOneStartsAgain(t *testing.T) {
	none, first, second := [16]byte{}, [16]byte{1}, [16]byte{2}
	for _, c := range []struct {
		stored, now, kept [16]byte
		offset            int64
	}{{none, first, first, 7}, {first, none, first, 7}, {first, first, first, 7}, {first, second, second, 0}} {
		site := ingresstest.New(t, buffer.Config{MaxSize: buffer.MinSize}, broker.Config{})
		id, publisher := partitionID{"orders", 0}, site.Input.Publisher("")
		before := newPartition("kafka/orders", id, c.stored)
		publisher.Put(before.key, before.state(position{7, noEpoch}))
		receipt, err := publisher.Submit(t.Context())
		at := func(offset int64) kadm.ListedOffsets { return kadm.ListedOffsets{"orders": {0: {Offset: offset}}} }
		s, p := &session{reader: New(Config{}, site.Input)}, newPartition("kafka/orders", id, c.now)
		err = errors.Join(err, receipt.Wait(t.Context()), s.locate(t.Context(), p, &logs{first: at(0), last: at(9), stable: at(9)}, true))
		if err != nil || p.next.offset != c.offset || p.topicID != c.kept {
			t.Errorf("from id %x to %x: it resumes at %d under %x: %v", c.stored[0], c.now[0], p.next.offset, p.topicID[0], err)
		}
	}
}

func TestARestampedRecordComesInWithItsOwnTime(t *testing.T) {
	own := time.Date(2020, 1, 2, 3, 4, 5, 6, time.UTC)
	for header, want := range map[string]time.Time{own.Format(time.RFC3339Nano): own, "yesterday": time.UnixMilli(5000)} {
		record := &kgo.Record{Timestamp: time.UnixMilli(5000), Headers: []kgo.RecordHeader{{Key: "sluice-time", Value: []byte(header)}}}
		if m := new(partition).translate(record); m.Time != want.UnixNano() {
			t.Errorf("with %q its time is %v", header, time.Unix(0, m.Time))
		}
	}
}

// A topic that counts as seen is read from its beginning, whatever `start` and the group say.
func TestAMissingTopicCountsAsSeenAndAForbiddenOneDoesNot(t *testing.T) {
	client, err := kgo.NewClient(kgo.Dialer(func(context.Context, string, string) (net.Conn, error) { return nil, errors.ErrUnsupported }))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	for answer, want := range map[*kerr.Error]bool{kerr.UnknownTopicOrPartition: true, kerr.TopicAuthorizationFailed: false} {
		site := ingresstest.New(t, buffer.Config{MaxSize: buffer.MinSize}, broker.Config{})
		s := &session{reader: New(Config{Topics: []string{"orders"}}, site.Input), client: client}
		s.layout, _ = layoutOf([]kmsg.MetadataResponseTopic{{Topic: new("orders"), ErrorCode: answer.Code}})
		seen := false
		err := errors.Join(s.assign(t.Context()), s.stored.Wait(t.Context()),
			site.Input.Scan("kafka/", func(string, []byte) error { seen = true; return nil }))
		if err != nil || seen != want {
			t.Errorf("after %s it has been seen: %v; %v", answer.Message, seen, err)
		}
	}
}
