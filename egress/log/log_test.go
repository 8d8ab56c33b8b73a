package log

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"sluice/buffer"
	"sluice/buffer/simdisk"
	"sluice/egress"
	"sluice/internal/config"
	"sluice/internal/message"
)

const (
	dir = "/data/log"
	run = 7
)

func open(t *testing.T, cfg Config, disk *simdisk.Disk) *Log {
	t.Helper()
	l, err := New(cfg, Options{Dir: dir, FS: disk.Mount()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func id(lane message.Lane, seq int) message.ID {
	return message.ID{Run: run, Lane: lane, Seq: uint64(seq)}
}

// deliver acts as the delivery loop: it sends the messages from 1 to last that the
// log does not hold, ten at a time, and returns the last that was confirmed.
func deliver(ctx context.Context, l *Log, lane message.Lane, last, size int) (confirmed int, err error) {
	s, err := l.Open(ctx, lane)
	if err != nil {
		return 0, err
	}
	defer s.Close()
	batch := &egress.Batch{Cursor: s.Terms().Cursor}
	for seq := 1; seq <= last; seq++ {
		mark := message.Mark{Run: run, Place: uint64(seq)}
		if batch.Cursor.Covers(mark) {
			continue
		}
		m := &message.Message{ID: id(lane, seq), Topic: "t", Time: time.Now().UnixNano(), Payload: make([]byte, size)}
		batch.Items, batch.Cursor = append(batch.Items, egress.Item{Message: m, Topic: m.Topic, Mark: mark}), batch.Cursor.With(mark)
		if seq%10 == 0 || seq == last {
			wait, err := s.Send(ctx, batch)
			if err == nil {
				err = wait(ctx)
			}
			if err != nil {
				return confirmed, err
			}
			confirmed, batch = seq, &egress.Batch{Cursor: batch.Cursor}
		}
	}
	return confirmed, nil
}

func mustDeliver(t *testing.T, l *Log, lane message.Lane, last, size int) {
	t.Helper()
	if _, err := deliver(t.Context(), l, lane, last, size); err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, r Reader, disk *simdisk.Disk) (seqs []int) {
	t.Helper()
	r.Dir, r.FS = dir, disk.Mount()
	r.Skipped = func(d buffer.Damage) { t.Error(d) }
	err := r.Read(t.Context(), func(item *egress.Item) error {
		seqs = append(seqs, int(item.Message.ID.Seq))
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return seqs
}

func numbers(first, last int) (all []int) {
	for n := first; n <= last; n++ {
		all = append(all, n)
	}
	return all
}

func TestAPowerCutAtAnyStepLosesAndRepeatsNothing(t *testing.T) {
	const last = 60
	cfg := Config{MaxSize: buffer.MinSize}
	for step := 1; ; step++ {
		disk := simdisk.New(uint64(step))
		l := open(t, cfg, disk)
		calls := 0
		disk.Inject(func(string, string) simdisk.Fault {
			if calls++; calls == step {
				return simdisk.PowerCut
			}
			return simdisk.None
		})
		confirmed, cut := deliver(t.Context(), l, message.Normal, last, 500)
		disk.Inject(nil)
		disk.PowerCut()

		l = open(t, cfg, disk)
		if got := read(t, Reader{}, disk); len(got) < confirmed {
			t.Fatalf("step %d: %d were confirmed, and the log has %v", step, confirmed, got)
		}
		mustDeliver(t, l, message.Normal, last, 500)
		if got := read(t, Reader{}, disk); !slices.Equal(got, numbers(1, last)) {
			t.Fatalf("step %d: the log has %v", step, got)
		}
		if cut == nil {
			if step < last/10*2 {
				t.Fatalf("there were only %d steps to cut at", step)
			}
			return
		}
	}
}

func TestEachLaneResumesByItself(t *testing.T) {
	disk := simdisk.New(1)
	l := open(t, Config{}, disk)
	mustDeliver(t, l, message.Bulk, 3, 1)
	mustDeliver(t, l, message.Urgent, 2, 1)
	mustDeliver(t, l, message.Bulk, 4, 1)
	if got := read(t, Reader{}, disk); !slices.Equal(got, []int{1, 2, 3, 1, 2, 4}) {
		t.Errorf("the log has %v", got)
	}
}

func TestAnAbandonedBatchIsNotStoredTwice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := simdisk.New(1)
		l, err := New(Config{}, Options{Dir: dir, FS: disk.Mount(), SyncInterval: time.Second})
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = l.Close() }()
		mustDeliver(t, l, message.Normal, 1, 1)
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if _, err := deliver(ctx, l, message.Normal, 2, 1); err == nil {
			t.Fatal("the batch was confirmed before its sync")
		}
		mustDeliver(t, l, message.Normal, 3, 1)
		if got := read(t, Reader{}, disk); !slices.Equal(got, numbers(1, 3)) {
			t.Errorf("the log has %v", got)
		}
	})
}

func TestTheOldestMakeWayAtTheSizeLimit(t *testing.T) {
	const last, size = 4000, 1000
	disk := simdisk.New(1)
	l := open(t, Config{MaxSize: buffer.MinSize}, disk)
	mustDeliver(t, l, message.Normal, last, size)
	if err := l.Close(); err != nil {
		t.Fatal(err)
	}
	got := read(t, Reader{}, disk)
	if !slices.Equal(got, numbers(last-len(got)+1, last)) || len(got)*size < int(buffer.MinSize)/2 || disk.Used() > int64(buffer.MinSize) {
		t.Errorf("the log holds %d messages in %d bytes", len(got), disk.Used())
	}
}

func TestOldMessagesGoAndAreNotSentAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := simdisk.New(1)
		l := open(t, Config{MaxSize: buffer.MinSize, MaxAge: time.Hour}, disk)
		expect := func(after time.Duration, want []int) {
			t.Helper()
			time.Sleep(after)
			synctest.Wait()
			if got := read(t, Reader{}, disk); !slices.Equal(got, want) {
				t.Errorf("the log has %v, want %v", got, want)
			}
		}
		mustDeliver(t, l, message.Normal, 5, 1)
		expect(59*time.Minute, numbers(1, 5))
		mustDeliver(t, l, message.Normal, 8, 1)
		expect(10*time.Minute, numbers(6, 8))
		expect(time.Hour, nil)
		mustDeliver(t, l, message.Normal, 9, 1)
		expect(0, numbers(9, 9))
	})
}

func TestWithNoLimitSetAFullLogWarnsAndThenWaits(t *testing.T) {
	const last, size = 4000, 1000
	for _, cfg := range []Config{{}, {MaxAge: time.Hour}} {
		disk := simdisk.New(1)
		disk.SetCapacity(8 << 20)
		l := open(t, cfg, disk)
		mustDeliver(t, l, message.Normal, last/8, size)
		if what, _ := l.Warning(); what != "" {
			t.Errorf("half full, it warns: %s", what)
		}
		mustDeliver(t, l, message.Normal, last*3/10, size)
		if what, advice := l.Warning(); what == "" || !strings.Contains(advice, "max_size") {
			t.Errorf("nearly full, it warns %q", what)
		}
		confirmed, err := deliver(t.Context(), l, message.Normal, last, size)
		if got := read(t, Reader{}, disk); !errors.Is(err, errFull) || !slices.Equal(got, numbers(1, confirmed)) || disk.Used() > 2<<20 {
			t.Fatalf("it ended with %v, and holds %d of %d messages in %d bytes", err, len(got), confirmed, disk.Used())
		}
		if err := l.Close(); err != nil {
			t.Fatal(err)
		}
		mustDeliver(t, open(t, Config{MaxSize: 6 << 20}, disk), message.Normal, last, size)
		if got := read(t, Reader{}, disk); !slices.Equal(got, numbers(1, last)) {
			t.Errorf("with room again, it holds %d", len(got))
		}
	}
}

func TestAFailedDiskIsNeverCalledGoodAndIsRecoveredOnceMended(t *testing.T) {
	disk := simdisk.New(1)
	l := open(t, Config{}, disk)
	mustDeliver(t, l, message.Normal, 1, 1)
	disk.Inject(func(string, string) simdisk.Fault { return simdisk.IOError })
	if confirmed, err := deliver(t.Context(), l, message.Normal, 2, 1); err == nil || confirmed != 0 {
		t.Errorf("confirmed %d, with error %v", confirmed, err)
	}
	if _, err := l.Open(t.Context(), message.Normal); err == nil || strings.Count(err.Error(), "check the disk") != 1 {
		t.Errorf("the next session opened with error %v", err)
	}
	disk.Inject(nil)
	mustDeliver(t, l, message.Normal, 3, 1)
	if got := read(t, Reader{}, disk); !slices.Equal(got, numbers(1, 3)) {
		t.Errorf("the log has %v", got)
	}
}

func TestReplayFromATimeAnIDOrTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := simdisk.New(1)
		l := open(t, Config{MaxSize: buffer.MinSize}, disk)
		mustDeliver(t, l, message.Normal, 105, 500)
		time.Sleep(time.Minute)
		since := time.Now()
		mustDeliver(t, l, message.Normal, 200, 500)
		time.Sleep(time.Minute)

		if got := read(t, Reader{Since: since}, disk); !slices.Equal(got, numbers(106, 200)) {
			t.Errorf("from a time: %v", got)
		}
		if got := read(t, Reader{ID: id(message.Normal, 57)}, disk); !slices.Equal(got, numbers(57, 200)) {
			t.Errorf("from an id: %v", got)
		}
		err := Reader{Dir: dir, FS: disk.Mount(), ID: id(message.Bulk, 57)}.Read(t.Context(), nil)
		if err == nil || !strings.Contains(err.Error(), "has no message") {
			t.Errorf("from an unknown id: %v", err)
		}

		var followed []int
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		follower := Reader{Dir: dir, FS: disk.Mount(), End: true, Idle: func() error {
			_, err := deliver(ctx, l, message.Normal, 300, 500)
			return err
		}}
		err = follower.Read(ctx, func(item *egress.Item) error {
			if followed = append(followed, int(item.Message.ID.Seq)); len(followed) == 100 {
				cancel()
			}
			return nil
		})
		if !errors.Is(err, context.Canceled) || !slices.Equal(followed, numbers(201, 300)) {
			t.Errorf("from the end: %v, %v", followed, err)
		}
	})
}

func TestAMessageIsReadAsItWasAddressed(t *testing.T) {
	disk := simdisk.New(1)
	s, err := open(t, Config{}, disk).Open(t.Context(), message.Normal)
	if err != nil {
		t.Fatal(err)
	}
	m := &message.Message{ID: id(message.Bulk, 9), Site: "plant-7", Topic: "own", Headers: []message.Header{{Name: "a", Value: "b"}}}
	m.Hop = message.Hop{Sender: "plant-7/central/0", Mark: message.Mark{Run: 1, Place: 9}} // which would have a replay left out
	sent := []egress.Item{{Message: m, Topic: "routed", Key: []byte("k")}, {Message: m, Topic: "own"}}
	wait, err := s.Send(t.Context(), &egress.Batch{Items: sent})
	if err = errors.Join(err, wait(t.Context())); err != nil {
		t.Fatal(err)
	}
	describe := func(item *egress.Item) string {
		return fmt.Sprintf("%s %q %v", item.Topic, item.Key, maps.Collect(item.Headers()))
	}
	var got []string
	err = Reader{Dir: dir, FS: disk.Mount()}.Read(t.Context(), func(item *egress.Item) error {
		got = append(got, describe(item)+item.Message.Hop.Sender)
		return nil
	})
	if want := []string{describe(&sent[0]), describe(&sent[1])}; err != nil || !slices.Equal(got, want) {
		t.Errorf("read %q, %v\nwant %q", got, err, want)
	}
}

func TestLimitsThatCannotBeKeptAreFaults(t *testing.T) {
	f := config.NewFaults()
	(&Config{MaxSize: 100, MaxAge: -time.Hour}).Check(f)
	if all := f.All(); len(all) != 2 || all[0].Path[0] != "max_size" || all[1].Path[0] != "max_age" {
		t.Errorf("got %+v", all)
	}
}
