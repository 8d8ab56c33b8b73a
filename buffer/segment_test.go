package buffer_test

import (
	"bytes"
	"maps"
	"slices"
	"strings"
	"testing"

	"sluice/buffer"
	"sluice/internal/message"
)

// How FuzzSegment's bytes get into a segment.
const (
	overwritten uint8 = iota // at any offset
	forged                   // in one encrypted frame, whose checksums are made to agree; no bytes cut it short
	asOp                     // as one of the store's ops, in a commit like any other
	ways
)

// FuzzSegment puts bytes in a segment. Whatever they are, the buffer opens, takes
// messages, and yields nothing that was not written, nor anything twice.
func FuzzSegment(f *testing.F) {
	for _, encrypt := range []bool{false, true} {
		f.Add(overwritten, encrypt, false, uint16(4300), []byte("garbage"))
		f.Add(overwritten, encrypt, true, uint16(4400), make([]byte, 600))
		f.Add(overwritten, encrypt, false, uint16(8), bytes.Repeat([]byte{0xff}, 5000))
		for _, op := range []string{
			"\x01\x03keyvalue", "\x01\x03key", "\x02\x03key", "\x04\x02q0\x03", "\x05\x02q0",
			"\x03\x00\x00\x02\x02q0\x02q1item", "\x03\x07\x03\x01\x02q0in place of another",
			"\x01\x09key", "\x02", "\x03\x07\x01\x02\x02q0\x09q1", "\x03\x00\x00\xff\xff\xff\xff\x0f", "\x04\x02q0", "\x05\x09", "\x06",
		} {
			f.Add(asOp, encrypt, true, uint16(0), []byte(op))
		}
	}
	for _, store := range []bool{false, true} {
		for _, at := range []uint16{0, 2, 4, 20, 40, 70} {
			for _, patch := range []string{"", "\x01", "\xff\xff\xff\xff"} {
				f.Add(forged, true, store, 2<<8|at, []byte(patch))
			}
		}
	}
	f.Fuzz(func(t *testing.T, way uint8, encrypt, store bool, offset uint16, patch []byte) {
		way %= ways
		r := newRig(t, 0, func(o *buffer.Options) {
			if encrypt || way == forged {
				encrypted(keyA)(o)
			}
		})
		sent := numbered(0, 8, 30)
		for pair := range slices.Chunk(sent, 2) {
			r.write(func(batch *buffer.Batch) {
				for _, p := range pair {
					r.stage(batch, message.Normal, p)
					batch.Push([]byte(p), "q0")
				}
			})
		}
		if way == asOp {
			r.tryOp(patch)
			return
		}
		r.stop()
		path := r.files(map[bool]string{false: "normal", true: "store"}[store])[0]
		r.disk.Edit(path, func(data []byte) {
			if way == overwritten {
				copy(data[offset%6000:], patch)
				return
			}
			r.must(buffer.Forge(path, data, int(offset>>8), func(body []byte) []byte {
				at := int(offset&0xff) % len(body)
				if copy(body[at:], patch) == 0 {
					return body[:at+1]
				}
				return body
			}))
		})
		if err := r.open(); err != nil {
			if !strings.Contains(err.Error(), "is in format") {
				t.Fatal(err)
			}
			return
		}
		r.send(message.Normal, "after")
		queued, _ := r.items("q0")
		missing := 0
		for _, got := range [][]string{r.unread(message.Normal), append(queued, "after")} {
			same(t, got, slices.DeleteFunc(append(slices.Clone(sent), "after"), func(p string) bool { return p != "after" && !slices.Contains(got, p) }))
			missing += len(sent) + 1 - len(got)
		}
		if damaged := r.Stats().Damaged; way == forged && (damaged > 1 || uint64(missing) > damaged) {
			t.Errorf("one frame was changed; %d records are missing, and %d are reported", missing, damaged)
		}
	})
}

// A storeEntry names a state key or, with a number, an item of a queue.
type storeEntry struct {
	name   string
	number uint64
}

// entries returns all that the store holds for the buffer's users.
func (r *rig) entries() map[storeEntry]string {
	all := map[storeEntry]string{}
	for key, value := range r.state("") {
		if !strings.HasPrefix(key, "buffer/") {
			all[storeEntry{name: key}] = value
		}
	}
	for _, queue := range r.Queues("") {
		data, numbers := r.items(queue)
		if items, size := r.QueueSize(queue); items != len(data) || size != int64(len(strings.Join(data, ""))) {
			r.t.Errorf("queue %q is said to have %d items of %d bytes, and has %q", queue, items, size, data)
		}
		for i, number := range numbers {
			all[storeEntry{queue, number}] = data[i]
		}
	}
	return all
}

// tryOp requires that an op stores only what it spells out, that recovery makes the
// same of it as its commit did, and that one which recovery reports has changed nothing.
func (r *rig) tryOp(op []byte) {
	if len(op) == 0 || bytes.Contains(op, []byte("buffer/")) {
		r.t.Skip("no frame is empty, and those keys are the buffer's own")
	}
	r.write(func(batch *buffer.Batch) {
		batch.Put("key", []byte("old"))
		batch.Put("", []byte("what a name that is cut short reads as"))
		batch.Push([]byte("the same"), "")
	})
	before := r.entries()
	r.write(func(batch *buffer.Batch) { batch.AddOp(op) })
	after := r.entries()
	for e, data := range after {
		if old, ok := before[e]; ok && old == data {
			continue
		}
		if !bytes.Contains(op, []byte(e.name)) || !bytes.HasSuffix(op, []byte(data)) || e.name == "" && !bytes.Contains(op, []byte{0}) {
			r.t.Errorf("%q stored %q as %+v", op, data, e)
		}
	}
	r.restart()
	if recovered := r.entries(); !maps.Equal(recovered, after) {
		r.t.Errorf("%q left %v, and after a restart %v", op, after, recovered)
	}
	if r.Stats().Damaged > 0 && !maps.Equal(after, before) {
		r.t.Errorf("%q is reported as damage, yet changed %v to %v", op, before, after)
	}
}
