package buffer_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"sluice/buffer"
	"sluice/buffer/simdisk"
	"sluice/internal/message"
)

func TestManyWritersOnTheRealDisk(t *testing.T) {
	opts := buffer.Options{Dir: t.TempDir() + "/a/b", Config: buffer.Config{MaxSize: 8 << 20}}
	r := &rig{t: t}
	var err error
	r.Buffer, err = buffer.Open(opts)
	r.must(err)
	if _, err := buffer.Open(opts); !errors.Is(err, buffer.ErrLocked) {
		t.Fatalf("a second opening gave %v", err)
	}
	if _, err := buffer.Verify(nil, opts.Dir, nil, nil); !errors.Is(err, buffer.ErrLocked) {
		t.Fatalf("verifying a buffer in use gave %v", err)
	}
	var writers sync.WaitGroup
	for w := range 8 {
		writers.Go(func() {
			for n := range 50 {
				r.send(message.Normal, fmt.Sprintf("%d %d %500s", w, n, ""))
			}
		})
	}
	writers.Wait()
	id, run := r.ID(), r.Run()
	r.must(r.Close())

	r.Buffer, err = buffer.Open(opts)
	r.must(err)
	defer r.stop()
	var next [8]int
	for _, p := range r.unread(message.Normal) {
		var w, n int
		if _, err := fmt.Sscan(p, &w, &n); err != nil || n != next[w] {
			t.Fatalf("%.10q is out of order", p)
		}
		next[w]++
	}
	if next != [8]int{50, 50, 50, 50, 50, 50, 50, 50} || r.ID() != id || r.Run() == run {
		t.Errorf("read %v; id %s then %s; run %x then %x", next, id, r.ID(), run, r.Run())
	}
}

func TestARecordIsStoredOnceForAllItsAddresses(t *testing.T) {
	r := newRig(t, 0)
	to := []*buffer.Address{r.Address("core", "a"), r.Address("other", "a"), r.Address("core", "b")}
	r.write(func(batch *buffer.Batch) { batch.Append(message.Urgent, to, &message.Message{Topic: "t"}) })
	run := r.Run()
	r.restart()
	reader := r.Cursor("core", message.Urgent).Reader()
	defer reader.Close()
	var m message.Message
	record, _, err := reader.Next(&m)
	r.must(err)
	same(t, record.Routes, []string{"a", "b"})
	if want := (message.ID{Run: run, Lane: message.Urgent, Seq: 1}); m.ID != want || r.Cursor("core", message.Urgent).Backlog() != 1 {
		t.Errorf("id %v, backlog %d", m.ID, r.Cursor("core", message.Urgent).Backlog())
	}

	waiting := func(want ...buffer.Waiting) {
		t.Helper()
		r.restart()
		got, err := r.Waiting()
		if r.must(err); !reflect.DeepEqual(got, want) {
			t.Errorf("waiting: %v, want %v", got, want)
		}
	}
	waiting(buffer.Waiting{Consumer: "core", Route: "a", Backlog: 1}, buffer.Waiting{Consumer: "other", Route: "a", Backlog: 1},
		buffer.Waiting{Consumer: "core", Route: "b", Backlog: 1})
	r.must(r.Release(ctx, "other", ""))
	r.must(r.Release(ctx, "core", "a"))
	waiting(buffer.Waiting{Consumer: "core", Route: "b", Backlog: 1})
}

func TestWhenSyncsHappen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0, func(o *buffer.Options) { o.Config.SyncInterval = 30 * time.Millisecond })
		took := func(lazy bool) time.Duration {
			start, batch := time.Now(), buffer.Batch{Lazy: lazy}
			r.stage(&batch, message.Normal, "p")
			r.must(r.Write(ctx, &batch))
			return time.Since(start)
		}
		if first, second, lazy := took(false), took(false), took(true); first != 0 || second != 30*time.Millisecond || lazy != 100*time.Millisecond {
			t.Errorf("acks took %v, %v and, for a lazy batch, %v", first, second, lazy)
		}
		commits := r.Stats().Commits
		if time.Sleep(time.Minute); r.Stats().Commits != commits {
			t.Error("an idle buffer wrote to the disk")
		}

		_, end := r.read("core", message.Normal)
		r.Cursor("core", message.Normal).Advance(end)
		time.Sleep(1100 * time.Millisecond)
		r.restart(r.disk.PowerCut)
		same(t, r.unread(message.Normal), nil)
	})
}

func TestOccasionalBatchesShareSyncsAndHoldNoOtherUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0)
		submit := func(occasional bool, lane message.Lane) buffer.Receipt {
			batch := buffer.Batch{Occasional: occasional}
			r.stage(&batch, lane, "p")
			receipt, err := r.Submit(ctx, &batch)
			r.must(err)
			synctest.Wait()
			return receipt
		}
		if !submit(true, message.Normal).Ready() {
			t.Error("one waited although the disk was idle")
		}
		start, commits := time.Now(), r.Stats().Commits
		submit(true, message.Normal)
		time.Sleep(time.Millisecond)
		r.must(submit(true, message.Bulk).Wait(ctx))
		if took, made := time.Since(start), r.Stats().Commits-commits; took != 2*time.Millisecond || made != 1 {
			t.Errorf("two took %v and %d commits", took, made)
		}
		if !submit(true, message.Urgent).Ready() || !submit(false, message.Normal).Ready() {
			t.Error("an urgent batch, or a busy publisher's, waited")
		}
	})
}

func TestCloseDuringTheSyncIntervalCommitsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0, func(o *buffer.Options) { o.Config.SyncInterval = 10 * time.Second })
		r.send(message.Normal, "first")
		var batch buffer.Batch
		r.stage(&batch, message.Normal, "second")
		receipt, err := r.Submit(ctx, &batch)
		r.must(err)
		synctest.Wait()
		start := time.Now()
		if r.must(r.Close()); time.Since(start) > 0 || !receipt.Ready() {
			t.Errorf("closing took %v; synced: %v", time.Since(start), receipt.Ready())
		}
	})
}

func TestDeliveredWaitsForConsumers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0)
		r.Address("idle", "rare")
		var batch buffer.Batch
		r.stage(&batch, message.Bulk, "p")
		receipt, err := r.Submit(ctx, &batch)
		r.must(err)
		delivered := func(consumers ...string) bool {
			limited, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			return r.Delivered(limited, receipt, consumers...) == nil
		}
		if delivered() || delivered("core") || !delivered("idle") {
			t.Error("wrong before the consumer had it")
		}
		cursor := r.Cursor("core", message.Bulk)
		cursor.Hold(1)
		if r.consume(message.Bulk); delivered() {
			t.Error("a parked message counted as delivered")
		}
		if cursor.Hold(0); !delivered() {
			t.Error("wrong after the consumer had it")
		}
	})
}

func TestTheSteadyClockIgnoresStepsOfTheWallClock(t *testing.T) {
	const year = 365 * 24 * time.Hour
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		var skew time.Duration
		step := func(d time.Duration) { mu.Lock(); skew += d; mu.Unlock() }
		r := newRig(t, 0, func(o *buffer.Options) {
			o.Wall = func() time.Time { mu.Lock(); defer mu.Unlock(); return time.Now().Add(skew) }
		})
		for _, c := range []struct{ running, stopped, counted time.Duration }{
			{0, time.Hour, time.Hour}, {0, year, 0}, {0, -31 * year, 0}, {31 * year, time.Hour, time.Hour}, {-year, 0, 0},
		} {
			before := r.Now()
			step(c.running)
			time.Sleep(2 * time.Second)
			r.restart(r.disk.PowerCut, func() { step(c.stopped) })
			if aged := time.Duration(r.Now()-before) - c.counted; aged.Abs() > 10*time.Second {
				t.Errorf("%+v: %v too much", c, aged)
			}
		}
	})
}

func TestAFollowerSeesEachMessageOnceAcrossSegmentsAndRestarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0)
		following, stop := context.WithCancel(ctx)
		var got []string
		done := make(chan error)
		go func() {
			follower := buffer.Follower{FS: r.disk.Mount(), Dir: dir, Lane: message.Normal, Idle: func() error { return nil }}
			done <- follower.Read(following, func(m *message.Message) error { got = append(got, string(m.Payload)); return nil })
		}()
		sent := numbered(0, 60, 1000)
		for i, p := range sent {
			if r.send(message.Normal, p); i%25 == 0 {
				r.restart()
			}
			time.Sleep(30 * time.Millisecond)
		}
		time.Sleep(time.Second)
		stop()
		<-done
		same(t, got, sent)
	})
}

func TestRareRecordsDoNotKeepTheirNeighboursInMemory(t *testing.T) {
	r := newRig(t, 0, func(o *buffer.Options) { o.Config.MaxSize = 64 << 20 })
	rare := []*buffer.Address{r.Address("rare", "all")}
	r.write(func(batch *buffer.Batch) {
		r.stage(batch, message.Normal, numbered(0, 1, 10_000)[0])
		for range 3 {
			batch.Append(message.Normal, rare, &message.Message{Topic: "t", Payload: make([]byte, 100)})
		}
	})
	reader := r.Cursor("rare", message.Normal).Reader()
	var kept, released message.Message
	for _, m := range []*message.Message{new(message.Message), &kept, &released} {
		if _, found, err := reader.Next(m); !found {
			t.Fatal("a record is missing: ", err)
		}
	}
	reader.Close()
	neighbour := weak.Make(&released.Payload[0])
	released = message.Message{}
	if runtime.GC(); neighbour.Value() != nil {
		t.Error("a record keeps the one after it in memory")
	}
	runtime.KeepAlive(kept.Payload)
}

func TestWritersShareSyncsOnOneCore(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	const writers = 200
	r := newRig(t, 0, func(o *buffer.Options) { o.Config.MaxSize = 128 << 20 })
	var all sync.WaitGroup
	for _, payload := range numbered(0, writers, 10) {
		all.Go(func() { r.send(message.Normal, payload) })
	}
	all.Wait()
	var syncs uint64
	for _, n := range r.Stats().Syncs.Counts {
		syncs += n
	}
	if syncs > writers/4 {
		t.Errorf("%d writers that came together took %d syncs", writers, syncs)
	}
}

func TestOnlyARunOfSmallCommitsHasZerosWrittenAheadOfIt(t *testing.T) {
	for _, c := range []struct{ commits, size, zeroings int }{{20, 100, 1}, {5, 100, 0}, {20, 20 << 10, 0}} {
		r := newRig(t, 0, func(o *buffer.Options) { o.Config.MaxSize = 128 << 20 })
		r.send(message.Normal, strings.Repeat("x", 20<<10))
		writes, payloads := 0, numbered(0, c.commits, c.size)
		r.disk.Inject(func(op, path string) simdisk.Fault {
			if op == "write" && strings.Contains(path, "normal-") {
				writes++
			}
			return simdisk.None
		})
		for _, payload := range payloads {
			r.send(message.Normal, payload)
		}
		if writes-len(payloads) != c.zeroings {
			t.Errorf("%d commits of %d bytes took %d writes", len(payloads), c.size, writes)
		}
		r.restart(r.disk.PowerCut)
		same(t, r.unread(message.Normal)[1:], payloads)
	}
}
