package buffer_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"sluice/buffer"
	"sluice/buffer/simdisk"
	"sluice/internal/message"
)

// fill sends to a lane until it pushes back, and returns what was taken.
func (r *rig) fill(lane message.Lane, relayed bool) (sent []string) {
	r.t.Helper()
	for len(sent) < 100_000 {
		batch, p := buffer.Batch{Relayed: relayed}, numbered(len(sent), 1, 2000)[0]
		r.stage(&batch, lane, p)
		receipt, err := r.TrySubmit(ctx, &batch)
		if errors.Is(err, buffer.ErrFull) {
			return sent
		}
		r.must(err)
		r.must(receipt.Wait(ctx))
		sent = append(sent, p)
	}
	r.t.Fatal("the lane never filled")
	return nil
}

func TestAFullBufferPushesBackAndGivesItsSpaceBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0, func(o *buffer.Options) { o.Config.MaxSize = 8 << 20 })
		sent := r.fill(message.Normal, false)
		if held := len(sent) * 2000; held < 5<<20 || !r.Stats().Lanes[message.Normal].Full {
			t.Fatalf("full at %d bytes, stats %+v", held, r.Stats())
		}

		// Each reserve is still there.
		if len(r.fill(message.Bulk, false)) > 0 || len(r.fill(message.Bulk, true)) == 0 ||
			len(r.fill(message.Urgent, false)) == 0 || len(r.fill(message.Urgent, true)) == 0 {
			t.Error("the reserves for urgent and relayed messages are not as they should be")
		}
		for r.Room() {
			r.write(func(batch *buffer.Batch) { batch.Push(make([]byte, 4000), "q0") })
		}
		if !r.ReserveRoom() {
			t.Error("queues took the dead letters' room")
		}
		if used := r.disk.Used(); used > 8<<20 {
			t.Errorf("%d bytes on disk", used)
		}

		resumed := false
		go func() {
			r.send(message.Normal, "waited")
			resumed = true
		}()
		if synctest.Wait(); resumed {
			t.Fatal("a full lane took a message")
		}
		same(t, r.consume(message.Normal), sent)
		if synctest.Wait(); !resumed {
			t.Fatal("acks did not resume")
		}
		if used := r.disk.Used(); used > 2<<20 {
			t.Errorf("%d bytes are still on disk", used)
		}
	})
}

func TestOneHugeMessageDoesNotKeepTheBufferFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0)
		for range 2 {
			huge := numbered(0, 1, 4<<20)
			r.send(message.Normal, huge...)
			same(t, r.consume(message.Normal), huge)
		}
	})
}

func TestALaneThatDropsKeepsItsNewestAndMakesRoomForOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0, func(o *buffer.Options) { o.Config.Lanes.Bulk.WhenFull = buffer.DropOldest })
		sent := numbered(0, 2000, 2000)
		for _, p := range sent {
			r.send(message.Bulk, p)
		}
		for _, p := range sent[:300] {
			r.send(message.Normal, p)
		}
		synctest.Wait()
		dropped := r.Stats().Lanes[message.Bulk].Dropped
		r.restart(r.disk.PowerCut)
		same(t, r.unread(message.Bulk), sent[dropped:])
		same(t, r.unread(message.Normal), sent[:300])
		if backlog := r.Cursor("core", message.Bulk).Backlog(); backlog < 100 || backlog != 2000-dropped || r.disk.Used() > 2<<20 || r.Stats().Damaged > 0 {
			t.Errorf("backlog %d, %d bytes on disk, stats %+v", backlog, r.disk.Used(), r.Stats())
		}
	})
}

func TestAnIdleConsumerHoldsNoSpace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0)
		idle := r.Address("idle", "rare")
		r.fill(message.Normal, false)
		r.consume(message.Normal)
		r.write(func(batch *buffer.Batch) {
			batch.Append(message.Normal, []*buffer.Address{idle}, &message.Message{Topic: "t", Payload: []byte("rare")})
		})
		got, _ := r.read("idle", message.Normal)
		same(t, got, []string{"rare"})
		if r.disk.Used() > 200<<10 || r.Stats().Damaged > 0 {
			t.Errorf("%d bytes on disk, stats %+v", r.disk.Used(), r.Stats())
		}
	})
}

func TestADiskThatSomethingElseFillsStopsAcksUntilThereIsRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0, func(o *buffer.Options) { o.Config.MaxSize = 64 << 20 })
		r.disk.SetCapacity(r.disk.Used() + 4<<20)
		sent := r.fill(message.Normal, false)
		if stats := r.Stats(); !stats.DiskFull || stats.Failure != nil || r.Room() {
			t.Fatalf("stats %+v", stats)
		}
		r.restart(r.disk.PowerCut)
		sent = append(sent, r.fill(message.Normal, false)...)

		// Saving the cursor is a write, and it is the one that frees the disk.
		same(t, r.consume(message.Normal), sent)
		r.send(message.Normal, "after")
		if r.Stats().DiskFull {
			t.Error("the disk is still said to be full")
		}
	})
}

func TestStateCanBeWrittenWhenTheDiskHasNoByteLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0)
		r.disk.SetCapacity(r.disk.Used())
		limited, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		for !r.Stats().DiskFull {
			var batch buffer.Batch
			batch.Put("key/a", make([]byte, 100))
			r.must(r.Write(limited, &batch))
		}
	})
}

func TestTheStoreStaysSmallWhileOldEntriesLive(t *testing.T) {
	r := newRig(t, 0)
	r.write(func(batch *buffer.Batch) {
		batch.Put("key/old", []byte("kept"))
		batch.Push([]byte("shared"), "q0", "q1", "q2")
	})
	before, err := r.Items("q0", 0, 1, 1)
	r.must(err)
	r.write(func(batch *buffer.Batch) { batch.Drop("q2") })
	for i := range 1000 {
		if r.write(func(batch *buffer.Batch) { batch.Put("key/busy", make([]byte, 2000)) }); i%100 == 0 {
			r.restart()
		}
	}
	after, err := r.Items("q1", 0, 9, 99)
	r.must(err)
	if len(after) != 1 || after[0].Number != before[0].Number || after[0].Run != before[0].Run || string(after[0].Data) != "shared" {
		t.Errorf("the item was %+v and is %+v", before, after)
	}
	same(t, r.Queues("q"), []string{"q0", "q1"})
	if r.state("key/")["key/old"] != "kept" || r.disk.Used() > 150<<10 {
		t.Errorf("%d bytes on disk, old key %q", r.disk.Used(), r.state("key/")["key/old"])
	}
}

func TestAnArchiveKeepsRecordsUntilTheyAreOld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0, func(o *buffer.Options) { o.Archive, o.MaxAge = true, 80*time.Second })
		keep := func(p string) {
			r.write(func(batch *buffer.Batch) {
				batch.Append(message.Normal, nil, &message.Message{Topic: "t", Payload: []byte(p)})
			})
		}
		keep("old")
		time.Sleep(50 * time.Second)
		keep("new")
		r.restart()
		for _, want := range [][]string{{"old", "new"}, {"new"}, nil} {
			time.Sleep(25 * time.Second)
			var got []string
			follower := buffer.Follower{FS: r.disk.Mount(), Dir: dir, Lane: message.Normal}
			r.must(follower.Read(ctx, func(m *message.Message) error { got = append(got, string(m.Payload)); return nil }))
			same(t, got, want)
			time.Sleep(15 * time.Second)
		}
	})
}

func TestALargeBatchWaitsUntilAllOfItFits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0, func(o *buffer.Options) { o.Config.MaxSize = 8 << 20 })
		large := numbered(0, 2, 4<<20)
		r.send(message.Normal, large[0])
		var batch buffer.Batch
		r.stage(&batch, message.Normal, large[1])
		if _, err := r.TrySubmit(ctx, &batch); !errors.Is(err, buffer.ErrFull) || !r.Stats().Lanes[message.Normal].Full {
			t.Fatalf("got %v with %d bytes on disk, stats %+v", err, r.disk.Used(), r.Stats())
		}
		same(t, r.consume(message.Normal), large[:1])
		r.must(r.Write(ctx, &batch))
		if r.disk.Used() > 5<<20 || r.Stats().Lanes[message.Normal].Full {
			t.Errorf("%d bytes on disk, stats %+v", r.disk.Used(), r.Stats())
		}
	})
}

func TestALaneThatDropsKeepsUpWithLargeMessages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0, func(o *buffer.Options) {
			o.Config.Lanes.Bulk.WhenFull, o.Config.SyncInterval = buffer.DropOldest, time.Second
		})
		for _, p := range append(numbered(0, 100, 15_000), numbered(100, 20, 200_000)...) {
			if r.send(message.Bulk, p); r.disk.Used() > 2<<20 {
				t.Fatalf("%d bytes on disk at %.6s", r.disk.Used(), p)
			}
		}
	})
}

func TestAnErrorAtTheBallastIsNotAFullDisk(t *testing.T) {
	r := newRig(t, 0)
	r.restart(func() {
		r.disk.Inject(func(op, path string) simdisk.Fault {
			if op == "sync" && path == dir+"/ballast" {
				return simdisk.IOError
			}
			return simdisk.None
		})
	})
	if r.Stats().DiskFull || !r.Room() {
		t.Error("the disk is said to be full")
	}
}
