package buffer_test

import (
	"bytes"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"sluice/buffer"
	"sluice/buffer/simdisk"
	"sluice/internal/message"
)

// fillAndConsume leaves two spares, and a last segment with no room.
func (r *rig) fillAndConsume() {
	for _, p := range numbered(0, 3, 15<<10) {
		r.send(message.Normal, p)
	}
	r.consume(message.Normal)
	r.write(func(batch *buffer.Batch) { batch.Put("after", nil) }) // files are freed after the commit
}

// countReuse counts the spares that become segments from now on.
func (r *rig) countReuse() (reused func() int) {
	events := make(chan struct{}, 1<<12)
	r.disk.Inject(func(op, path string) simdisk.Fault {
		if op == "rename" && strings.HasPrefix(filepath.Base(path), "spare-") {
			events <- struct{}{}
		}
		return simdisk.None
	})
	return func() int { return len(events) }
}

func TestAFileThatIsUsedAgainShowsNoneOfItsOldFrames(t *testing.T) {
	for _, tune := range [][]func(*buffer.Options){nil, {encrypted(keyA)}} {
		r := newRig(t, 1, tune...)
		r.fillAndConsume()
		reused, sent := r.countReuse(), numbered(3, 1, 2<<10)
		r.send(message.Normal, sent...)
		if reused() != 1 {
			t.Fatalf("%d files were used again", reused())
		}
		r.disk.PowerCut()
		r.stop()
		report, err := buffer.Verify(r.disk.Mount(), dir, r.opts.Config.Encryption, nil)
		if r.must(err); report.TornBytes > 0 || len(report.Damage) > 0 {
			t.Errorf("the old frames were reported: %+v", report)
		}
		earlier := r.files("spare") // the next run may make others
		r.must(r.open())
		same(t, r.unread(message.Normal), sent)
		for path := range r.disk.Contents() {
			if slices.Contains(earlier, path) || strings.Contains(path, "damaged") {
				t.Errorf("%s is there after a restart", path)
			}
		}
	}
}

func TestOldBytesThatPassTheChecksByChanceAreNoFrame(t *testing.T) {
	for _, numbers := range [][2]uint64{{1 << 50, 5}, {1000, 1 << 20}, {0, 0}} {
		r := newRig(t, 1)
		r.fillAndConsume()
		sent := numbered(3, 1, 2<<10)
		r.send(message.Normal, sent...)
		r.disk.Kill()
		r.stop()
		files := r.files("normal")
		last := files[len(files)-1]
		r.disk.Edit(last, func(data []byte) { r.must(buffer.PlantFrame(last, data, 10_000, numbers[0], numbers[1])) })
		r.must(r.open())
		same(t, r.unread(message.Normal), sent)
		for path := range r.disk.Contents() {
			if strings.Contains(path, "damaged") {
				t.Errorf("commit %d, sequence %d: %s was set aside", numbers[0], numbers[1], path)
			}
		}
		if damage := r.Stats().Damage; len(damage) > 0 {
			t.Error(damage)
		}
	}
}

func TestAFileThatAReaderHasOpenIsNotUsedAgain(t *testing.T) {
	r := newRig(t, 1)
	r.send(message.Normal, "the oldest")
	reader := r.Cursor("core", message.Normal).Reader()
	_, _, err := reader.Next(new(message.Message))
	r.must(err)
	r.fillAndConsume()
	for _, p := range numbered(3, 4, 15<<10) {
		r.send(message.Normal, p)
	}
	if !r.onDisk("the oldest") {
		t.Fatal("the file was written over while it was open")
	}
	reader.Close()
	r.send(message.Normal, numbered(7, 1, 15<<10)...)
	if r.onDisk("the oldest") {
		t.Fatal("the file was not used again once it was closed")
	}
}

func TestAFileThatWasWrittenUnderAnotherKeyIsNotKept(t *testing.T) {
	r := newRig(t, 1)
	r.send(message.Normal, string(bytes.Repeat([]byte("plain "), 2000)))
	encrypted(keyA)(&r.opts)
	r.restart()
	r.fillAndConsume()
	if r.onDisk("plain plain") {
		t.Error("a consumed message is still on disk in plain text")
	}
}

func TestAnIdleBufferGivesItsSparesBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1)
		r.fillAndConsume()
		kept := len(r.files("spare"))
		time.Sleep(12 * time.Second)
		if left := r.files("spare"); kept != 2 || len(left) > 0 {
			t.Errorf("of %d spares, these are left: %v", kept, left)
		}
	})
}

// Otherwise the sweep of faults would say nothing of spares.
func TestTheWorkloadOfTheFaultSweepUsesFilesAgain(t *testing.T) {
	r := newRig(t, 1, buffer.SmallIndex)
	reused := r.countReuse()
	r.work(rand.New(rand.NewPCG(1, 0)), 40, model{State: map[string]string{}})
	if reused() < 3 {
		t.Errorf("it used %d files again", reused())
	}
}
