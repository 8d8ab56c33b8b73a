package buffer_test

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sluice/buffer"
	"sluice/buffer/simdisk"
	"sluice/internal/config"
	"sluice/internal/message"
)

const dir = "/data"

var ctx = context.Background()

// stride is the step of a test that tries every case. It skips most under -short,
// which is for an emulator or the race detector.
func stride() int {
	if testing.Short() {
		return 19
	}
	return 1
}

// A rig is a small buffer on a simulated disk, with one consumer named core.
type rig struct {
	*buffer.Buffer
	t    testing.TB
	disk *simdisk.Disk
	opts buffer.Options
}

func newRig(t testing.TB, seed uint64, tune ...func(*buffer.Options)) *rig {
	r := &rig{t: t, disk: simdisk.New(seed), opts: buffer.Options{Dir: dir, Config: buffer.Config{MaxSize: 2 << 20}}}
	for _, f := range tune {
		f(&r.opts)
	}
	r.must(r.open())
	t.Cleanup(r.stop)
	return r
}

func sized(maxSize int) func(*buffer.Options) {
	return func(o *buffer.Options) { o.Config.MaxSize = config.Size(maxSize) }
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) open() (err error) {
	r.opts.FS = r.disk.Mount()
	r.Buffer, err = buffer.Open(r.opts)
	return err
}

func (r *rig) stop() {
	if r.Buffer != nil {
		_ = r.Close()
	}
}

// restart stops the buffer, after a fault if one is given, and opens it again.
func (r *rig) restart(faults ...func()) {
	r.t.Helper()
	for _, fault := range faults {
		fault()
	}
	r.stop()
	r.must(r.open())
}

func (r *rig) stage(batch *buffer.Batch, lane message.Lane, payload string) {
	batch.Append(lane, []*buffer.Address{r.Address("core", "all")}, &message.Message{Topic: "t", Payload: []byte(payload)})
}

// send stores the payloads in one commit.
func (r *rig) send(lane message.Lane, payloads ...string) {
	r.t.Helper()
	r.write(func(batch *buffer.Batch) {
		for _, p := range payloads {
			r.stage(batch, lane, p)
		}
	})
}

func (r *rig) write(stage func(*buffer.Batch)) {
	r.t.Helper()
	var batch buffer.Batch
	stage(&batch)
	r.must(r.Write(ctx, &batch))
}

// read returns what a consumer has yet to pass, and the position after it.
func (r *rig) read(consumer string, lane message.Lane) (payloads []string, end buffer.Position) {
	r.t.Helper()
	reader := r.Cursor(consumer, lane).Reader()
	defer reader.Close()
	for {
		var m message.Message
		_, found, err := reader.Next(&m)
		r.must(err)
		if !found {
			return payloads, reader.Position()
		}
		payloads = append(payloads, string(m.Payload))
	}
}

func (r *rig) unread(lane message.Lane) []string {
	r.t.Helper()
	payloads, _ := r.read("core", lane)
	return payloads
}

func (r *rig) consume(lane message.Lane) []string {
	r.t.Helper()
	payloads, end := r.read("core", lane)
	r.write(func(batch *buffer.Batch) { batch.Advance(r.Cursor("core", lane), end) })
	return payloads
}

func (r *rig) state(prefix string) map[string]string {
	r.t.Helper()
	state := map[string]string{}
	r.must(r.Scan(prefix, func(key string, value []byte) error {
		state[key] = string(value)
		return nil
	}))
	return state
}

func (r *rig) items(queue string) (data []string, numbers []uint64) {
	r.t.Helper()
	items, err := r.Items(queue, 0, 1<<30, 1<<30)
	r.must(err)
	for _, item := range items {
		data, numbers = append(data, string(item.Data)), append(numbers, item.Number)
	}
	return data, numbers
}

// files returns the paths of a log's segments, oldest first.
func (r *rig) files(log string) (paths []string) {
	r.t.Helper()
	sizes, err := r.disk.Mount().List(dir)
	r.must(err)
	for _, name := range slices.Sorted(maps.Keys(sizes)) {
		if strings.HasPrefix(name, log+"-") {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return paths
}

// numbered returns n payloads of the given size.
func numbered(from, n, size int) (payloads []string) {
	for i := range n {
		label := fmt.Sprintf("<%d>", from+i)
		payloads = append(payloads, label+strings.Repeat(".", max(0, size-len(label))))
	}
	return payloads
}

func same(t testing.TB, got, want []string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("got %d: %.8q\nwant %d: %.8q", len(got), got, len(want), want)
	}
}
