package buffer_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"sluice/buffer"
	"sluice/buffer/simdisk"
	"sluice/internal/message"
)

// A model is all that a buffer should hold.
type model struct {
	Unread [message.Lanes][]string
	State  map[string]string
	Queues [2][]string
}

func (m model) clone() model {
	m.State = maps.Clone(m.State)
	for i := range m.Unread {
		m.Unread[i] = slices.Clone(m.Unread[i])
	}
	for i := range m.Queues {
		m.Queues[i] = slices.Clone(m.Queues[i])
	}
	return m
}

var queueNames = [2]string{"q0", "q1"}

func (r *rig) observe() model {
	m := model{State: r.state("key/")}
	for lane := range message.Lanes {
		m.Unread[lane] = r.unread(lane)
		if backlog := r.Cursor("core", lane).Backlog(); backlog != uint64(len(m.Unread[lane])) {
			r.t.Fatalf("lane %v has a backlog of %d, but %d to read", lane, backlog, len(m.Unread[lane]))
		}
	}
	for i, name := range queueNames {
		m.Queues[i], _ = r.items(name)
	}
	return m
}

// step stages a random batch over all four logs, and returns the model after it.
// It reads the buffer, and gives up if the disk has died meanwhile.
func (r *rig) step(rng *rand.Rand, n int, m model, batch *buffer.Batch) (model, error) {
	m = m.clone()
	text := func() string { return fmt.Sprintf("%d.%d", n, rng.Uint32()) + strings.Repeat("x", rng.IntN(3000)) }
	if lane := message.Lane(rng.IntN(9)); lane < message.Lanes {
		cursor := r.Cursor("core", lane)
		reader := cursor.Reader()
		defer reader.Close()
		for range m.Unread[lane] {
			if _, _, err := reader.Next(new(message.Message)); err != nil {
				return m, err
			}
		}
		batch.Advance(cursor, reader.Position())
		m.Unread[lane] = nil
	}
	if q := rng.IntN(4); q < 2 && len(m.Queues[q]) > 0 {
		items, err := r.Items(queueNames[q], 0, 1, 1)
		if err != nil {
			return m, err
		}
		batch.Remove(queueNames[q], items[0].Number)
		if m.Queues[q] = m.Queues[q][1:]; len(m.Queues[q]) == 0 {
			m.Queues[q] = nil
		}
	}
	for range 1 + rng.IntN(8) {
		key, value := fmt.Sprint("key/", rng.IntN(5)), text()
		switch kind := rng.IntN(12); {
		case kind < 6:
			r.stage(batch, message.Lane(kind%3), value)
			m.Unread[kind%3] = append(m.Unread[kind%3], value)
		case kind < 9:
			batch.Put(key, []byte(value))
			m.State[key] = value
		case kind < 11:
			batch.Delete(key)
			delete(m.State, key)
		default:
			batch.Push([]byte(value[:len(value)/8+1]), queueNames[:]...)
			for q := range m.Queues {
				m.Queues[q] = append(m.Queues[q], value[:len(value)/8+1])
			}
		}
	}
	return m, nil
}

// work writes batches until one fails. It returns the model of what was
// acknowledged, and of that plus the batch whose fate is unknown.
func (r *rig) work(rng *rand.Rand, steps int, acked model) (_, unsure model) {
	for n := range steps {
		var batch buffer.Batch
		next, err := r.step(rng, n, acked, &batch)
		if err != nil {
			break
		}
		if r.Write(ctx, &batch) != nil {
			return acked, next
		}
		acked = next
	}
	return acked, acked
}

// failAt injects one fault at the n'th change to the disk from now.
func (r *rig) failAt(n int, fault simdisk.Fault) (happened func() bool) {
	hit := make(chan struct{})
	r.disk.Inject(func(string, string) simdisk.Fault {
		if n--; n == -1 {
			close(hit)
			return fault
		}
		return simdisk.None
	})
	return func() bool {
		r.disk.Inject(nil)
		select {
		case <-hit:
			return true
		default:
			return false
		}
	}
}

// expect checks that the buffer holds exactly one of the models, and returns it.
func (r *rig) expect(what string, either ...model) model {
	r.t.Helper()
	got := r.observe()
	if stats := r.Stats(); len(stats.Damage) > 0 {
		r.t.Fatalf("%s: a crash was taken for damage: %v", what, stats.Damage)
	}
	for _, want := range either {
		if reflect.DeepEqual(got, want) {
			return got
		}
	}
	r.t.Fatalf("%s: the buffer holds\n%.12q\nwhich is none of\n%.12q", what, got, either)
	return got
}

// The workload rolls segments in every log, deletes them, compacts the store and saves its index.
// After each fault the buffer must hold every acknowledged batch, and the next one
// whole or not at all. What it shows then must survive a power cut too.
func TestAFaultAtEveryWriteAndSyncLosesNothingAcknowledged(t *testing.T) {
	for name, fault := range map[string]simdisk.Fault{"power cut": simdisk.PowerCut, "kill": simdisk.Kill, "I/O error": simdisk.IOError, "encrypted power cut": simdisk.PowerCut} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tune := []func(*buffer.Options){buffer.SmallIndex}
			if strings.HasPrefix(name, "encrypted") {
				tune = append(tune, encrypted(keyA))
			}
			for at := 0; ; at += stride() {
				r := newRig(t, uint64(at), tune...)
				happened := r.failAt(at, fault)
				acked, unsure := r.work(rand.New(rand.NewPCG(1, 0)), 40, model{State: map[string]string{}})
				r.stop()
				if !happened() {
					if at < 200 {
						t.Fatalf("the workload made only %d changes to the disk", at)
					}
					return
				}
				r.must(r.open())
				shown := r.expect(fmt.Sprint("fault at call ", at), acked, unsure)
				r.restart(r.disk.PowerCut)
				r.expect(fmt.Sprint("power cut after the fault at call ", at), shown)
				r.stop()
			}
		})
	}
}

// Large commits overtake the zeros that small ones write ahead, and the next small one
// starts them again.
func TestZerosWrittenAheadNeverReachACommit(t *testing.T) {
	t.Parallel()
	for at, cut := 0, true; cut; at += stride() {
		r := newRig(t, uint64(at), func(o *buffer.Options) { o.Config.MaxSize = 96 << 20 })
		happened := r.failAt(at, simdisk.PowerCut)
		var acked, unsure model
		for n, size := range slices.Concat([]int{100, 250 << 10}, slices.Repeat([]int{15 << 10}, 17), []int{100}) {
			var batch buffer.Batch
			payload := numbered(n, 1, size)[0]
			r.stage(&batch, message.Normal, payload)
			unsure.Unread[message.Normal] = append(unsure.Unread[message.Normal], payload)
			if r.Write(ctx, &batch) != nil {
				break
			}
			acked = unsure
		}
		cut = happened()
		r.restart(r.disk.PowerCut)
		acked.State, unsure.State = map[string]string{}, map[string]string{}
		r.expect(fmt.Sprint("power cut at call ", at), acked, unsure)
		r.stop()
	}
}

func TestFaultsDuringRecoveryLoseNothing(t *testing.T) {
	t.Parallel()
	faults := []simdisk.Fault{simdisk.PowerCut, simdisk.PowerCut, simdisk.Kill, simdisk.IOError}
	for seed := range uint64(40 / stride()) {
		rng := rand.New(rand.NewPCG(seed, 0))
		r := newRig(t, seed, buffer.SmallIndex)
		held := model{State: map[string]string{}}
		for life := range 10 {
			r.failAt(rng.IntN(120), faults[rng.IntN(len(faults))])
			acked, unsure := r.work(rng, 15, held)
			r.stop()
			for range rng.IntN(4) {
				r.failAt(rng.IntN(25), faults[rng.IntN(len(faults))])
				_ = r.open()
				r.stop()
			}
			r.disk.Inject(nil)
			r.must(r.open())
			held = r.expect(fmt.Sprintf("seed %d, life %d", seed, life), acked, unsure)
		}
		r.stop()
	}
}

func TestTheLastWriteCutAtAnyByteIsSetAside(t *testing.T) {
	t.Parallel()
	acked, torn := numbered(0, 3, 20), numbered(3, 3, 20)
	for cut := 1; ; cut += stride() {
		r := newRig(t, 0)
		r.send(message.Normal, acked...)
		path := r.files("normal")[0]
		length := func() (n int) {
			r.disk.Edit(path, func(data []byte) { n = len(strings.TrimRight(string(data), "\x00")) })
			return n
		}
		start := length()
		r.send(message.Normal, torn...)
		if start+cut >= length() {
			return
		}
		r.restart(r.disk.Kill, func() { r.disk.Edit(path, func(data []byte) { clear(data[start+cut:]) }) })
		r.send(message.Normal, "after")
		r.restart() // which no longer judges the torn segment
		same(t, r.unread(message.Normal), append(slices.Clone(acked), "after"))
		if damage := r.Stats().Damage; len(damage) > 0 {
			t.Fatalf("cut at %d was taken for damage: %v", cut, damage)
		}
		if copies, _ := r.disk.Mount().List(dir + "/damaged"); len(copies) != 1 && cut > 4 {
			t.Fatalf("cut at %d: %d copies were set aside", cut, len(copies))
		}
		r.stop()
	}
}

func TestASegmentsFirstCommitNeverOutlivesItsHeader(t *testing.T) {
	for seed := range uint64(100 / stride()) {
		r := newRig(t, seed)
		r.disk.Inject(func(op, path string) simdisk.Fault {
			if op == "sync" && strings.Contains(path, "normal-") {
				return simdisk.PowerCut
			}
			return simdisk.None
		})
		var batch buffer.Batch
		r.stage(&batch, message.Normal, "first")
		if r.Write(ctx, &batch) == nil {
			t.Fatal("the power was never cut")
		}
		r.disk.Inject(nil)
		r.restart()
		without, with := model{State: map[string]string{}}, model{State: map[string]string{}}
		with.Unread[message.Normal] = []string{"first"}
		r.expect(fmt.Sprint("seed ", seed), without, with)
		r.stop()
	}
}

func TestAFailedSyncStopsAcksUntilTheBufferIsOpenedAgain(t *testing.T) {
	r := newRig(t, 0)
	r.send(message.Normal, "safe")
	failed := false
	r.disk.Inject(func(op, _ string) simdisk.Fault {
		if op != "sync" || failed {
			return simdisk.None
		}
		failed = true
		return simdisk.IOError
	})
	for range 2 {
		var batch buffer.Batch
		r.stage(&batch, message.Normal, "doubtful")
		if err := r.Write(ctx, &batch); err == nil {
			t.Fatal("a batch was acknowledged after a failed sync")
		}
	}
	if r.Stats().Failure == nil {
		t.Error("the failure is not in the stats")
	}
	same(t, r.unread(message.Normal), []string{"safe"})
}

// holdSyncs opens the buffer again. After hold, its next sync closes syncing and
// waits until proceed is closed.
func (r *rig) holdSyncs() (hold func(), syncing, proceed chan struct{}) {
	syncing, proceed = make(chan struct{}), make(chan struct{})
	var held atomic.Bool
	r.stop()
	r.opts.FS = slowSyncFS{r.disk.Mount(), func() {
		if held.Swap(false) {
			close(syncing)
			<-proceed
		}
	}}
	var err error
	r.Buffer, err = buffer.Open(r.opts)
	r.must(err)
	return func() { held.Store(true) }, syncing, proceed
}

func TestSegmentsOutliveACursorThatIsNotYetSaved(t *testing.T) {
	r := newRig(t, 0)
	hold, syncing, proceed := r.holdSyncs()
	sent := numbered(0, 50, 1000)
	for _, p := range sent {
		r.send(message.Normal, p)
	}
	_, end := r.read("core", message.Normal)

	// The cursor moves while a commit is under way, and dies before the next.
	hold()
	var batch buffer.Batch
	batch.Put("key/a", nil)
	_, err := r.Submit(ctx, &batch)
	r.must(err)
	<-syncing
	r.Cursor("core", message.Normal).Advance(end)
	r.disk.Inject(func(op, _ string) simdisk.Fault { return map[string]simdisk.Fault{"write": simdisk.Kill}[op] })
	close(proceed)
	r.stop()
	r.disk.Inject(nil)
	r.restart()
	same(t, r.unread(message.Normal), sent)
}

func TestReadersSeeOnlySyncedCommits(t *testing.T) {
	r := newRig(t, 0)
	hold, syncing, proceed := r.holdSyncs()
	r.send(message.Normal, "synced")
	hold()
	var batch buffer.Batch
	r.stage(&batch, message.Normal, "written")
	batch.Put("key/a", []byte("written"))
	batch.Push([]byte("written"), "q0")
	receipt, err := r.Submit(ctx, &batch)
	r.must(err)
	<-syncing
	seen, ready := r.observe(), receipt.Ready()
	close(proceed)
	if want := (model{Unread: [3][]string{1: {"synced"}}, State: map[string]string{}}); ready || !reflect.DeepEqual(seen, want) {
		t.Fatalf("before the sync: ready %v, and readers see %q", ready, seen)
	}
	r.must(receipt.Wait(ctx))
	same(t, r.unread(message.Normal), []string{"synced", "written"})
}

// slowSyncFS calls a function before each sync of a file.
type slowSyncFS struct {
	buffer.FS
	before func()
}

type slowSyncFile struct {
	buffer.File
	before func()
}

func (s slowSyncFS) Open(path string, flag int) (buffer.File, error) {
	f, err := s.FS.Open(path, flag)
	return slowSyncFile{f, s.before}, err
}

func (s slowSyncFile) Sync() error {
	s.before()
	return s.File.Sync()
}
