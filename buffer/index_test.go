package buffer_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"sluice/buffer"
	"sluice/buffer/simdisk"
)

// A storeModel is the state keys and queues that a buffer should hold.
type storeModel struct {
	state  map[string]string
	queues map[string][]string
}

func (m storeModel) under(prefix, from string) (keys []string, bytes int64) {
	for _, key := range slices.Sorted(maps.Keys(m.state)) {
		if strings.HasPrefix(key, prefix) && key >= from {
			keys, bytes = append(keys, key), bytes+int64(len(m.state[key]))
		}
	}
	return keys, bytes
}

// Some of these begin with others, and some have the bytes that the index escapes.
var awkwardQueues = []string{"q", "q\x00", "q\x00\x00", "q\x00\xff", "q1", "q10", "q\xff", "q\xff\xff"}

func awkwardKey(rng *rand.Rand) string {
	return fmt.Sprint("key/", []string{"a", "a/", "\x00", "\xff"}[rng.IntN(4)], rng.IntN(400))
}

// change makes a batch of random changes, to the buffer and to the model.
func (r *rig) change(rng *rand.Rand, m storeModel) {
	r.write(func(batch *buffer.Batch) {
		removedFrom := awkwardQueues[rng.IntN(len(awkwardQueues))]
		_, numbers := r.items(removedFrom)
		for i := min(len(numbers), 40) - 1; i >= 0; i-- {
			if rng.IntN(3) > 0 {
				batch.Remove(removedFrom, numbers[i])
				m.queues[removedFrom] = slices.Delete(m.queues[removedFrom], i, i+1)
			}
		}
		for range rng.IntN(60) {
			key, value := awkwardKey(rng), fmt.Sprint(rng.Uint64(), strings.Repeat("v", rng.IntN(60)))
			first := rng.IntN(len(awkwardQueues))
			switch kind := rng.IntN(1000); {
			case kind < 500:
				batch.Put(key, []byte(value))
				m.state[key] = value
			case kind < 650:
				batch.Delete(key)
				delete(m.state, key)
			case kind < 653:
				prefix := key[:5+rng.IntN(len(key)-4)]
				batch.DeletePrefix(prefix)
				maps.DeleteFunc(m.state, func(key, _ string) bool { return strings.HasPrefix(key, prefix) })
			case kind < 656:
				batch.Drop(awkwardQueues[first])
				delete(m.queues, awkwardQueues[first])
			default:
				queues := awkwardQueues[first:min(first+1+rng.IntN(3), len(awkwardQueues))]
				batch.Push([]byte(value), queues...)
				for _, queue := range queues {
					m.queues[queue] = append(m.queues[queue], value)
				}
			}
		}
	})
}

func (r *rig) compare(rng *rand.Rand, m storeModel) {
	r.t.Helper()
	if got := r.state("key/"); !maps.Equal(got, m.state) {
		r.t.Fatalf("%d keys, for %d in the model", len(got), len(m.state))
	}
	prefix, from := awkwardKey(rng)[:4+rng.IntN(3)], awkwardKey(rng)
	want, wantBytes := m.under(prefix, "")
	if keys, bytes := r.StateSize(prefix); keys != len(want) || bytes != wantBytes {
		r.t.Fatalf("%q has %d keys of %d bytes, and is said to have %d of %d", prefix, len(want), wantBytes, keys, bytes)
	}
	want, _ = m.under(prefix, from)
	var got []string
	r.must(r.ScanKeys(prefix, from, func(key string) error {
		if got = append(got, key); len(got) == 20 {
			return buffer.StopScan
		}
		return nil
	}))
	same(r.t, got, want[:min(20, len(want))])

	var names []string
	for _, queue := range awkwardQueues {
		data, _ := r.items(queue)
		same(r.t, data, m.queues[queue])
		if items, bytes := r.QueueSize(queue); items != len(data) || bytes != int64(len(strings.Join(data, ""))) {
			r.t.Fatalf("%q has %d items, and is said to have %d of %d bytes", queue, len(data), items, bytes)
		}
		if len(data) > 0 {
			names = append(names, queue)
		}
	}
	same(r.t, r.Queues("q"), names)
	if stats := r.Stats(); stats.Damaged > 0 || stats.Failure != nil {
		r.t.Fatalf("stats %+v", stats)
	}
}

func (r *rig) spoilIndex(rng *rand.Rand, name string) {
	if sizes, _ := r.disk.Mount().List(dir); sizes[name] > 0 {
		r.disk.Edit(dir+"/"+name, func(data []byte) {
			for page := 0; page < len(data); page += 4096 * (1 + rng.IntN(3)) {
				data[page+rng.IntN(20)] ^= 0x20
			}
		})
	}
}

// The index is far larger than its memory, and is cut off, damaged, deleted and refused
// its writes. None of that may show.
func TestTheStoreAgreesWithItsModelWhateverBefallsTheIndex(t *testing.T) {
	for seed := range uint64(max(2, 6/stride())) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) { befallIndex(t, seed) })
		})
	}
}

func befallIndex(t *testing.T, seed uint64) {
	tune := []func(*buffer.Options){buffer.SmallIndex}
	if seed%2 == 1 {
		tune = append(tune, encrypted(keyA))
	}
	r, rng := newRig(t, seed, tune...), rand.New(rand.NewPCG(seed, 0))
	m := storeModel{map[string]string{}, map[string][]string{}}
	for step := range 250 {
		r.change(rng, m)
		switch rng.IntN(50) {
		case 0, 1:
			r.restart(r.disk.PowerCut)
		case 2:
			r.restart(r.disk.Kill)
		case 3:
			r.spoilIndex(rng, "index")
		case 4:
			r.stop()
			r.spoilIndex(rng, "index.snapshot")
			r.restart()
		case 5:
			r.stop()
			_ = r.disk.Mount().Remove(dir + "/index")
			r.restart()
		case 6, 7:
			failing := []string{"write", "sync", "rename"}[rng.IntN(3)]
			r.disk.Inject(func(op, path string) simdisk.Fault {
				if op == failing && strings.Contains(path, "/index") {
					return simdisk.IOError
				}
				return simdisk.None
			})
		case 8, 9, 10, 11:
			r.disk.Inject(nil)
			time.Sleep(2 * time.Second)
		}
		if step%10 == 0 {
			r.compare(rng, m)
		}
	}
	r.compare(rng, m)
	if seed%2 == 1 && (r.onDisk("key/") || r.onDisk("vvvvvvvv")) {
		t.Error("the disk holds plain text")
	}
}

// countingFS counts the bytes that are read from files, and written to them.
type countingFS struct {
	buffer.FS
	read, written *atomic.Int64
}

type countingFile struct {
	buffer.File
	fs countingFS
}

func (c countingFS) Open(path string, flag int) (buffer.File, error) {
	f, err := c.FS.Open(path, flag)
	if err != nil {
		return nil, err
	}
	return countingFile{f, c}, nil
}

func (c countingFile) ReadAt(b []byte, offset int64) (int, error) {
	n, err := c.File.ReadAt(b, offset)
	c.fs.read.Add(int64(n))
	return n, err
}

func (c countingFile) WriteAt(b []byte, offset int64) (int, error) {
	c.fs.written.Add(int64(len(b)))
	return c.File.WriteAt(b, offset)
}

// reopenCounting opens the buffer again, after a power cut.
func (r *rig) reopenCounting() countingFS {
	r.disk.PowerCut()
	r.stop()
	fs := countingFS{r.disk.Mount(), new(atomic.Int64), new(atomic.Int64)}
	r.opts.FS = fs
	var err error
	r.Buffer, err = buffer.Open(r.opts)
	r.must(err)
	return fs
}

// push adds n items of 200 bytes.
func (r *rig) push(n int, queues ...string) {
	for some := range slices.Chunk(numbered(0, n, 200), 200) {
		r.write(func(batch *buffer.Batch) {
			for _, p := range some {
				batch.Push([]byte(p), queues...)
			}
		})
	}
}

func TestAStartReadsLittleOfALargeStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0, func(o *buffer.Options) { o.Config.MaxSize = 16 << 20 })
		for range 10 {
			r.push(4000, "q0")
			synctest.Wait()
		}
		stored := r.Stats().Bytes
		if read := r.reopenCounting().read.Load(); read > stored/2 {
			t.Errorf("%d bytes of %d were read", read, stored)
		}
		if items, _ := r.QueueSize("q0"); items != 40_000 {
			t.Errorf("%d items", items)
		}
	})
}

func TestADroppedQueueGivesBackItsRoomAtOnceAndItsFilesSoon(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0, func(o *buffer.Options) { o.Config.MaxSize = 16 << 20 })
		r.push(30_000, "q0")
		r.push(10, "q1")
		time.Sleep(time.Second)
		r.write(func(batch *buffer.Batch) { batch.Drop("q0") })
		if fill := r.Fill(); fill > 0.01 {
			t.Errorf("the fill is %v", fill)
		}
		time.Sleep(10 * time.Second)
		if sizes, _ := r.disk.Mount().List(dir); r.Stats().Bytes > 600<<10 || sizes["index"] > 100<<10 {
			t.Errorf("the files are %v", sizes)
		}
		kept, _ := r.items("q1")
		same(t, kept, numbered(0, 10, 200))
	})
}

func TestAnOldQueueDoesNotKeepTheGarbageBehindIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const maxSize = 4 << 20
		r := newRig(t, 0, func(o *buffer.Options) { o.Config.MaxSize = maxSize })
		r.push(4000, "absent")
		before, err := r.Items("absent", 0, 1<<30, 1<<30)
		r.must(err)
		fs, passed := r.reopenCounting(), int64(0)
		for passed < 3*maxSize {
			r.write(func(batch *buffer.Batch) {
				batch.Grows = true
				batch.Drop("busy")
				batch.Push(make([]byte, 8000), "busy")
			})
			passed += 8000
			if used := r.disk.Used(); used > maxSize {
				t.Fatalf("%d bytes on disk", used)
			}
		}
		if written := fs.written.Load(); written > 4*passed {
			t.Errorf("%d bytes were written for %d", written, passed)
		}
		after, err := r.Items("absent", 0, 1<<30, 1<<30)
		r.must(err)
		if !slices.EqualFunc(before, after, func(a, b buffer.Item) bool {
			return a.Run == b.Run && a.Number == b.Number && string(a.Data) == string(b.Data)
		}) {
			t.Error("the old queue has changed")
		}
	})
}

func TestCompactionCarriesADamagedSegmentsSoundEntriesOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0)
		r.write(func(batch *buffer.Batch) {
			for _, text := range []string{"first", "second", "third"} {
				batch.Put("key/"+text, []byte("value of "+text))
				batch.Push([]byte("item "+text), "q0", "q1")
			}
		})
		damaged := r.files("store")[0]
		r.spoil("store", "value of second", 3)
		r.spoil("store", "item first", 3)
		r.spoil("store", "value of third", -3) // its key, which the index has too
		r.spoil("store", "item third", -2)
		for slices.Contains(r.files("store"), damaged) {
			r.write(func(batch *buffer.Batch) { batch.Put("busy", make([]byte, 4000)) })
		}
		for range 2 {
			keys, _ := r.StateSize("key/")
			items, _ := r.QueueSize("q1")
			if state := r.state("key/"); keys != 2 || items != 2 || state["key/third"] != "value of third" {
				t.Errorf("%d items and %d keys: %q", items, keys, state)
			}
			left, _ := r.items("q0")
			same(t, left, []string{"item second", "item third"})
			r.restart(r.disk.PowerCut)
		}
	})
}

func TestAnIndexNeverOutlivesTheKeyThatItWasWrittenUnder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0, buffer.SmallIndex)
		r.push(500, "telltale")
		for _, next := range []func(*buffer.Options){encrypted(keyA), encrypted(keyB, keyA), encrypted(keyB)} {
			next(&r.opts)
			r.restart()
			time.Sleep(time.Minute)
			if sizes, _ := r.disk.Mount().List(dir); sizes["index"] == 0 || r.onDisk("telltale") {
				t.Fatalf("the files are %v, and plain text in them is %v", sizes, r.onDisk("telltale"))
			}
			kept, _ := r.items("telltale")
			same(t, kept, numbered(0, 500, 200))
		}
	})
}
