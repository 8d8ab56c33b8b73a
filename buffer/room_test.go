package buffer_test

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"sluice/buffer"
	"sluice/buffer/simdisk"
	"sluice/internal/message"
)

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// fillState pushes items of 2,000 bytes until they are pushed back, and returns those taken.
func (r *rig) fillState(queues ...string) (sent []string) {
	r.t.Helper()
	for len(sent) < 100_000 {
		batch, p := buffer.Batch{Grows: true}, numbered(len(sent), 1, 2000)[0]
		batch.Push([]byte(p), queues...)
		receipt, err := r.TrySubmit(ctx, &batch)
		if errors.Is(err, buffer.ErrStateFull) {
			return sent
		}
		r.must(err)
		r.must(receipt.Wait(ctx))
		sent = append(sent, p)
	}
	r.t.Fatal("the store never filled")
	return nil
}

func TestFullStatePushesBackOnlyWhatGrows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0)
		wanted := r.RoomWanted()
		if isClosed(wanted) || !isClosed(r.RoomFreed()) {
			t.Fatal("an empty buffer wants room")
		}
		sent := r.fillState("q0")
		freed := r.RoomFreed()
		if !isClosed(wanted) || isClosed(freed) || !r.Stats().StoreFull || r.Fill() < 0.99 || !r.ReserveRoom() {
			t.Fatalf("fill %v, stats %+v", r.Fill(), r.Stats())
		}
		var resumed atomic.Bool
		go func() {
			r.write(func(batch *buffer.Batch) {
				batch.Grows = true
				batch.Push([]byte("waited"), "q0")
			})
			resumed.Store(true)
		}()
		r.send(message.Normal, "a lane goes on")
		r.write(func(batch *buffer.Batch) { batch.Put("key/cursor", []byte("so does this")) })
		time.Sleep(time.Minute)
		if resumed.Load() {
			t.Fatal("a full store took more")
		}
		_, numbers := r.items("q0")
		r.write(func(batch *buffer.Batch) {
			for _, number := range numbers[:20] {
				batch.Remove("q0", number)
			}
		})
		synctest.Wait()
		if !resumed.Load() || !isClosed(freed) || isClosed(r.RoomWanted()) {
			t.Fatalf("acks did not resume: %+v", r.Stats())
		}
		r.restart(r.disk.PowerCut)
		got, _ := r.items("q0")
		same(t, got, append(sent[20:], "waited"))
	})
}

func TestABatchWaitsForItsOwnCondition(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0)
		var allowed, written atomic.Bool
		go func() {
			r.write(func(batch *buffer.Batch) {
				batch.When(allowed.Load)
				batch.Put("key/a", nil)
			})
			written.Store(true)
		}()
		time.Sleep(time.Minute)
		if written.Load() || !isClosed(r.RoomWanted()) {
			t.Fatalf("written %v, stats %+v", written.Load(), r.Stats())
		}
		allowed.Store(true)
		time.Sleep(5 * time.Second)
		if !written.Load() || r.Stats().StoreFull {
			t.Fatalf("written %v, stats %+v", written.Load(), r.Stats())
		}
	})
}

func TestLanesAndStateCanEachTakeMostOfTheRoomAndNeitherAll(t *testing.T) {
	for _, maxSize := range []int{int(buffer.MinSize), 8 << 20} {
		for _, stateFirst := range []bool{true, false} {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, 0, sized(maxSize))
				var first, second []string
				if stateFirst {
					first = r.fillState("q0")
					second = r.fill(message.Normal, false)
				} else {
					first = r.fill(message.Normal, false)
					second = r.fillState("q0")
				}
				r.fill(message.Urgent, true)
				for r.ReserveRoom() {
					r.write(func(batch *buffer.Batch) { batch.Push(make([]byte, 2000), "dead") })
				}
				most, least := float64(len(first)*2000)/float64(maxSize), float64(len(second)*2000)/float64(maxSize)
				if used := r.disk.Used(); most < 0.4 || least < 0.03 || used > int64(maxSize) {
					t.Errorf("of %d, state first %v: %.2f and %.2f, with %d on disk", maxSize, stateFirst, most, least, used)
				}
			})
		}
	}
}

func TestSharedItemsStayWithinMaxSizeWhenOneQueueIsLeftWithThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0)
		quick := numbered(0, 20, 0)
		var kept int
		for range 50 {
			kept += len(r.fillState(append(quick, "slow")...))
			r.write(func(batch *buffer.Batch) {
				for _, queue := range quick {
					batch.Drop(queue)
				}
			})
			time.Sleep(time.Second)
			if used := r.disk.Used(); used > 2<<20 {
				t.Fatalf("%d bytes on disk", used)
			}
		}
		if items, _ := r.QueueSize("slow"); items != kept || r.Fill() < 0.9 {
			t.Errorf("%d items of %d, and a fill of %v", items, kept, r.Fill())
		}
	})
}

// Where allocating reserves nothing, it is the write of a commit that finds the disk full.
func TestTheBufferComesBackFromAFullDiskByItself(t *testing.T) {
	for _, sparse := range []bool{false, true} {
		for _, restart := range []bool{false, true} {
			t.Run(fmt.Sprint("sparse ", sparse, ", restart ", restart), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) { fillDisk(t, sparse, restart) })
			})
		}
	}
}

func fillDisk(t *testing.T, sparse, restart bool) {
	r := newRig(t, 0, sized(64<<20), buffer.SmallIndex)
	if sparse {
		r.restart(r.disk.SetSparse)
	}
	r.disk.SetCapacity(r.disk.Used() + 4<<20)
	for _, state := range []bool{true, false} {
		var sent []string
		if state {
			sent = r.fillState("q0")
		} else {
			sent = r.fill(message.Normal, false)
		}
		// The index's write may meet the end of the disk before the log's does, and pushes state back by itself.
		stats := r.Stats()
		indexFirst := state && stats.StoreFull && stats.StoreBytes < stats.StoreLimit/2
		if len(sent) < 1000 || !stats.DiskFull && !indexFirst || stats.Failure != nil {
			t.Fatalf("%d were taken, stats %+v", len(sent), stats)
		}
		if restart {
			r.restart()
		}
		// Nobody frees any room: it is the consumer's own write that does.
		if state {
			got, _ := r.items("q0")
			same(t, got, sent)
			r.write(func(batch *buffer.Batch) { batch.Drop("q0") })
		} else {
			same(t, r.consume(message.Normal), sent)
		}
		time.Sleep(10 * time.Second)
		if stats := r.Stats(); stats.DiskFull || !r.Room() {
			t.Fatalf("stats %+v", stats)
		}
	}
}

func TestACommitWaitsOutADiskWithNoByteLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0)
		r.restart(r.disk.SetSparse)
		r.send(message.Normal, "before")
		r.disk.SetCapacity(0)
		var batch buffer.Batch
		r.stage(&batch, message.Normal, "during")
		batch.Push([]byte("during"), "q0")
		receipt, err := r.Submit(ctx, &batch)
		r.must(err)
		time.Sleep(time.Minute)
		if receipt.Ready() || !r.Stats().DiskFull || isClosed(r.Failed()) {
			t.Fatalf("stats %+v", r.Stats())
		}
		r.disk.SetCapacity(128 << 20)
		r.must(receipt.Wait(ctx))
		r.send(message.Normal, "after")
		r.restart(r.disk.PowerCut)
		same(t, r.unread(message.Normal), []string{"before", "during", "after"})
		queued, _ := r.items("q0")
		same(t, queued, []string{"during"})
	})
}

func TestRecoveryGivesUpTheBallastForRoomToRewriteTheLastCommit(t *testing.T) {
	r := newRig(t, 0)
	r.send(message.Normal, "safe")
	ballast := true
	r.disk.Inject(func(op, path string) simdisk.Fault {
		ballast = ballast && (op != "remove" || path != dir+"/ballast")
		if ballast && op == "sync" {
			return simdisk.NoSpace
		}
		return simdisk.None
	})
	var batch buffer.Batch
	r.stage(&batch, message.Normal, "doubtful")
	if r.Write(ctx, &batch) == nil {
		t.Fatal("a sync that found no room was called good")
	}
	<-r.Failed()
	r.restart()
	shown := r.unread(message.Normal)
	r.restart(r.disk.PowerCut)
	same(t, r.unread(message.Normal), shown)
	same(t, shown[:1], []string{"safe"})
}
