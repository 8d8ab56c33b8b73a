package buffer_test

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"sluice/buffer"
	"sluice/internal/message"
)

// spoil flips a bit in the stored text, in whichever of a log's segments holds it.
func (r *rig) spoil(log, text string, offset int) {
	for _, path := range r.files(log) {
		r.disk.Edit(path, func(data []byte) {
			if i := bytes.Index(data, []byte(text)); i >= 0 {
				data[i+offset] ^= 0x10
			}
		})
	}
}

func TestAnyFlippedByteCostsAtMostOneRecord(t *testing.T) {
	t.Parallel()
	sent := numbered(0, 6, 10)
	for at := 0; ; at += stride() {
		r := newRig(t, 0)
		r.send(message.Normal, sent[:3]...)
		r.send(message.Normal, sent[3:5]...)
		r.send(message.Normal, sent[5])
		r.stop()
		ended := false
		r.disk.Edit(r.files("normal")[0], func(data []byte) {
			if at >= 300 && at < 4090 {
				at = 4090 // past the padding between the headers
			}
			if ended = at >= len(bytes.TrimRight(data, "\x00")); !ended {
				data[at] ^= 0x04
			}
		})
		if ended {
			return
		}
		report, err := buffer.Verify(r.disk.Mount(), dir, nil, nil)
		r.must(err)
		r.must(r.open())
		r.send(message.Normal, "after")
		got := r.unread(message.Normal)
		kept := slices.DeleteFunc(append(slices.Clone(sent), "after"), func(p string) bool { return !slices.Contains(got, p) })
		same(t, got, kept)
		lost, found := uint64(len(sent)+1-len(got)), uint64(0)
		for _, d := range report.Damage {
			found += d.Records
		}
		if stats := r.Stats(); lost > 1 || stats.Damaged != lost || found != lost {
			t.Fatalf("byte %d: %d lost, %d reported, %d found by Verify", at, lost, stats.Damaged, found)
		}
		r.consume(message.Normal)
		if backlog := r.Cursor("core", message.Normal).Backlog(); backlog != 0 {
			t.Fatalf("byte %d: a backlog of %d is left", at, backlog)
		}
		r.stop()
	}
}

func TestDamageInAnOldSegmentIsReportedAndSetAside(t *testing.T) {
	r := newRig(t, 0)
	sent := numbered(0, 100, 1000)
	for _, p := range sent {
		r.send(message.Bulk, p)
	}
	r.spoil("bulk", "<7>", 50)
	r.spoil("bulk", "<8>", 50)
	same(t, r.unread(message.Bulk), slices.Concat(sent[:7], sent[9:]))
	r.unread(message.Bulk) // a second reader meets it too

	stats := r.Stats()
	if stats.Damaged != 2 || len(stats.Damage) != 1 {
		t.Fatalf("%d records in %v", stats.Damaged, stats.Damage)
	}
	for _, want := range []string{r.files("bulk")[0], "2 messages", "-b-8 to ", "-b-9)", "a copy is in /data/damaged/"} {
		if text := stats.Damage[0].String(); !strings.Contains(text, want) {
			t.Errorf("%q lacks %q", text, want)
		}
	}
	r.disk.Edit(stats.Damage[0].Copy, func(data []byte) {
		if !bytes.Contains(data, []byte("<7>")) || !bytes.Contains(data, []byte("<8>")) || bytes.Contains(data, []byte("<9>")) {
			t.Error("the copy is not of the damaged records")
		}
	})
}

func TestALostBlockCostsOnlyTheRecordsInIt(t *testing.T) {
	for block := range 4 {
		r := newRig(t, 0)
		sent := numbered(0, 50, 1000)
		for _, p := range sent {
			r.send(message.Normal, p)
		}
		r.restart(func() { r.disk.Edit(r.files("normal")[1], func(data []byte) { clear(data[block*4096:][:4096]) }) })
		lost := len(sent) - len(r.unread(message.Normal))
		if lost > 5 || uint64(lost) != r.Stats().Damaged || (lost == 0) != (block == 0) {
			t.Errorf("block %d: %d lost, %d reported", block, lost, r.Stats().Damaged)
		}
	}
}

func TestADeletedSegmentIsReported(t *testing.T) {
	for _, which := range []int{0, 1, 3} {
		r := newRig(t, 0)
		for _, p := range numbered(0, 50, 1000) {
			r.send(message.Normal, p)
		}
		r.stop()
		r.must(r.disk.Mount().Remove(r.files("normal")[which]))
		r.must(r.open())
		if lost := 50 - len(r.unread(message.Normal)); lost == 0 || lost > 16 || uint64(lost) != r.Stats().Damaged {
			t.Errorf("segment %d: %d lost, %d reported", which, lost, r.Stats().Damaged)
		}
	}
}

func TestBytesFromElsewhereNeverPassForFrames(t *testing.T) {
	r := newRig(t, 0)
	r.send(message.Normal, "old")
	r.restart()
	r.send(message.Normal, "new")
	r.disk.Kill()
	files := r.files("normal")
	var old []byte
	r.disk.Edit(files[0], func(data []byte) { old = bytes.Clone(data) })
	r.disk.Edit(files[1], func(data []byte) {
		// This segment's last frame again, further on, as a misdirected write would leave it.
		end := len(bytes.TrimRight(data, "\x00"))
		copy(data[end:], data[end-48:end])
	})
	r.restart()
	same(t, r.unread(message.Normal), []string{"old", "new"})
	r.stop()
	report, err := buffer.Verify(r.disk.Mount(), dir, nil, nil)
	r.must(err)
	if report.Messages[message.Normal] != 2 {
		t.Errorf("%d messages are on disk", report.Messages[message.Normal])
	}

	// Another segment's blocks at the same offsets, as a file system may expose after a crash.
	r.disk.Edit(files[1], func(data []byte) { copy(data, old) })
	if report, _ = buffer.Verify(r.disk.Mount(), dir, nil, nil); report.Messages[message.Normal] != 1 {
		t.Errorf("%d messages are on disk", report.Messages[message.Normal])
	}
}

func TestDamageInTheStoreCostsOnlyThatEntry(t *testing.T) {
	for _, restart := range []bool{false, true} {
		r := newRig(t, 0)
		r.write(func(batch *buffer.Batch) {
			for _, text := range []string{"first", "second", "third"} {
				batch.Put("key/"+text, []byte("value of "+text))
				batch.Push([]byte("item "+text), "q0")
			}
		})
		r.spoil("store", "value of second", 3)
		r.spoil("store", "item first", 3)
		if restart {
			r.restart()
		}
		head, err := r.Items("q0", 0, 1, 100)
		r.must(err)
		if state := r.state("key/"); len(state) != 2 || state["key/third"] != "value of third" || string(head[0].Data) != "item second" {
			t.Errorf("state %q, head %q", state, head[0].Data)
		}
		if damaged := r.Stats().Damaged; damaged != 2 {
			t.Errorf("%d reported", damaged)
		}
	}
}

func TestAFollowerReportsDamageInTheNewestCommit(t *testing.T) {
	r := newRig(t, 0)
	sent := numbered(0, 5, 20)
	r.send(message.Normal, sent...)
	r.spoil("normal", "<2>", 5)
	var got []string
	var lost uint64
	follower := buffer.Follower{FS: r.disk.Mount(), Dir: dir, Lane: message.Normal, Damaged: func(d buffer.Damage) { lost += d.Records }}
	r.must(follower.Read(ctx, func(m *message.Message) error { got = append(got, string(m.Payload)); return nil }))
	if same(t, got, slices.Delete(sent, 2, 3)); lost != 1 {
		t.Errorf("%d reported", lost)
	}
}

// lateFS shows some text as zeros to the reads before the n'th that finds it, as if
// it were written only then.
type lateFS struct {
	buffer.FS
	text string
	n    *int
}

type lateFile struct {
	buffer.File
	lateFS
}

func (l lateFS) Open(path string, flag int) (buffer.File, error) {
	f, err := l.FS.Open(path, flag)
	return lateFile{f, l}, err
}

func (l lateFile) ReadAt(b []byte, offset int64) (int, error) {
	n, err := l.File.ReadAt(b, offset)
	if i := bytes.Index(b[:n], []byte(l.text)); i >= 0 {
		if *l.n--; *l.n > 0 {
			clear(b[i : i+len(l.text)])
		}
	}
	return n, err
}

func TestAFollowerThatTheWriterOvertakesMissesNothing(t *testing.T) {
	r := newRig(t, 0)
	sent := numbered(0, 3, 20)
	for _, p := range sent {
		r.send(message.Normal, p)
	}
	var got []string
	follower := buffer.Follower{FS: lateFS{r.disk.Mount(), sent[1], new(3)}, Dir: dir, Lane: message.Normal}
	r.must(follower.Read(ctx, func(m *message.Message) error { got = append(got, string(m.Payload)); return nil }))
	same(t, got, sent)
}

func TestALaterFormatIsRefusedUntouched(t *testing.T) {
	r := newRig(t, 0)
	r.send(message.Normal, "kept")
	r.stop()
	path := r.files("normal")[0]
	later := append([]byte("SLUICE\x00\x03"), bytes.Repeat([]byte("later"), 1000)...)
	r.disk.Edit(path, func(data []byte) { copy(data, later) })
	if err := r.open(); err == nil || !strings.Contains(err.Error(), "format 3") {
		t.Fatalf("opened with %v", err)
	}
	r.disk.Edit(path, func(data []byte) {
		if !bytes.HasPrefix(data, later) {
			t.Error("the file was changed")
		}
	})
}
