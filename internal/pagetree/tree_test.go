package pagetree

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/tidwall/btree"
)

type memoryFile struct {
	data []byte
	full bool
}

func (f *memoryFile) ReadAt(b []byte, offset int64) (int, error) {
	return bytes.NewReader(f.data).ReadAt(b, offset)
}

func (f *memoryFile) WriteAt(b []byte, offset int64) (int, error) {
	if f.full {
		return 0, io.ErrShortWrite
	}
	_ = f.Truncate(max(int64(len(f.data)), offset+int64(len(b))))
	return copy(f.data[offset:], b), nil
}

func (f *memoryFile) Truncate(size int64) error {
	f.data = append(f.data, make([]byte, max(0, int(size)-len(f.data)))...)[:size]
	return nil
}

func options(f *memoryFile) Options {
	return Options{File: f, Cache: 64 << 10, Weigh: func(v []byte) (int64, int64) { return int64(len(v)), int64(v[0]) }}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type model = btree.Map[string, string]

func sumOf(m *model, from, to string) (sum Totals, keys []string) {
	m.Ascend(from, func(key, value string) bool {
		if key < to {
			sum, keys = sum.Plus(Totals{1, int64(len(value)), int64(value[0])}), append(keys, key)
		}
		return key < to
	})
	return sum, keys
}

func agree(t *testing.T, tree *Tree, m *model) {
	t.Helper()
	want, keys := sumOf(m, "", "\xff")
	must(t, tree.Ascend(nil, func(key, value []byte) bool {
		if wanted, _ := m.Get(string(key)); len(keys) == 0 || keys[0] != string(key) || wanted != string(value) {
			t.Fatalf("found %.40q = %q, with %d keys to come", key, value, len(keys))
		}
		keys = keys[1:]
		return true
	}))
	if len(keys) > 0 || tree.All() != want {
		t.Fatalf("%d keys are missing; the totals are %v for %v", len(keys), tree.All(), want)
	}
}

// The cache holds a few nodes, the disk is full now and then, and the tree is opened
// again from the last checkpoint that was called durable, or from one after it.
func TestATreeBehavesAsASortedMap(t *testing.T) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { compareWithMap(t, seed) })
	}
}

func compareWithMap(t *testing.T, seed uint64) {
	rng, file := rand.New(rand.NewPCG(seed, 0)), new(memoryFile)
	opts := options(file)
	if seed%2 == 1 {
		block, _ := aes.NewCipher(make([]byte, 32))
		opts.Cipher, _ = cipher.NewGCMWithRandomNonce(block)
	}
	type checkpoint struct {
		root []byte
		m    *model
	}
	var usable []checkpoint
	tree, m := New(opts), new(model)
	randomKey := func(step int) string {
		switch rng.IntN(200) {
		case 0:
			return fmt.Sprint("secret/", rng.IntN(9), strings.Repeat("long", rng.IntN(3000)), rng.IntN(9))
		case 1, 2, 3, 4, 5, 6, 7, 8, 9, 10:
			return fmt.Sprintf("secret/%d/rising/%09d", rng.IntN(3), step)
		}
		n := rng.IntN(4000)
		return fmt.Sprint("secret/", n%9, "/", n, strings.Repeat("x", n%3*100))
	}
	for step := range 30_000 {
		key := randomKey(step)
		was, _ := m.Get(key)
		got, err := []byte(was), error(nil)
		switch kind := rng.IntN(3000); {
		case kind < 2000-step/5000%2*1700:
			value := bytes.Repeat([]byte{byte(step)}, 1+rng.IntN(40))
			got, err = tree.Set([]byte(key), value)
			m.Set(key, string(value))
		case kind < 2600:
			got, err = tree.Delete([]byte(key))
			m.Delete(key)
		case kind < 2940:
			got, err = tree.Get([]byte(key))
		case kind < 2980:
			other := randomKey(step)
			from, to := min(key, other), max(key, other)
			want, keys := sumOf(m, from, to)
			if sum, err := tree.Sum([]byte(from), []byte(to)); err != nil || sum != want {
				t.Fatalf("step %d: the sum is %v for %v: %v", step, sum, want, err)
			}
			if kind < 2943 {
				err = tree.DeleteRange([]byte(from), []byte(to))
				for _, key := range keys {
					m.Delete(key)
				}
			}
		case kind < 2994:
			must(t, tree.Vacate())
			if root, err := tree.Checkpoint(); err == nil {
				usable = append(usable, checkpoint{root, m.Copy()})
				if rng.IntN(3) > 0 {
					must(t, tree.Durable())
					usable = usable[len(usable)-1:]
				}
			}
		case kind < 2998:
			file.full = kind == 2994
		case len(usable) > 0:
			agree(t, tree, m)
			c := usable[rng.IntN(len(usable))]
			tree, err = Open(opts, c.root, int64(len(file.data)))
			m, usable = c.m.Copy(), []checkpoint{c}
		}
		if err != nil || string(got) != was {
			t.Fatalf("step %d: got %q for %q: %v", step, got, was, err)
		}
	}
	agree(t, tree, m)
	if plain := bytes.Contains(file.data, []byte("secret")); plain != (opts.Cipher == nil) {
		t.Errorf("plain keys in the file: %v", plain)
	}
}

func filled(t *testing.T, file *memoryFile, n int) *Tree {
	tree := New(options(file))
	for i := range n {
		_, err := tree.Set(fmt.Appendf(nil, "queue/%09d", i), []byte("sixteen bytes..."))
		must(t, err)
		if tree.memory > tree.opts.Cache {
			t.Fatalf("the cache has %d bytes", tree.memory)
		}
	}
	return tree
}

func TestARangeIsDeletedUnreadAndTheFileShrinks(t *testing.T) {
	file := new(memoryFile)
	tree := filled(t, file, 100_000)
	if size := len(file.data); size > 100_000*24 {
		t.Errorf("rising keys took %d bytes", size)
	}
	before := tree.Transfers()
	must(t, tree.DeleteRange([]byte("queue/"), []byte("queue/000099000")))
	if read := tree.Transfers() - before; read > 40 || tree.All().Count != 1000 {
		t.Errorf("%d nodes were read, and %d keys are left", read, tree.All().Count)
	}
	for range 3 {
		must(t, tree.Vacate())
		_, err := tree.Checkpoint()
		must(t, errors.Join(err, tree.Durable()))
	}
	if size := len(file.data); size > 20*pageSize {
		t.Errorf("the file still has %d bytes", size)
	}
}

func TestADamagedOrStalePageIsAnError(t *testing.T) {
	file := new(memoryFile)
	tree := filled(t, file, 2000)
	root, err := tree.Checkpoint()
	must(t, err)
	sound := file.data
	for page := 1; page < len(sound)/pageSize; page++ {
		file.data = bytes.Clone(sound)
		copy(file.data[page*pageSize:], sound[(page-1)*pageSize:page*pageSize])
		tree, err := Open(options(file), root, int64(len(sound)))
		if err == nil {
			err = tree.Ascend(nil, func(_, _ []byte) bool { return true })
		}
		if !errors.Is(err, ErrDamaged) {
			t.Errorf("page %d: %v", page, err)
		}
	}
}

// FuzzNode requires that whatever passes for a node can be searched and written again.
func FuzzNode(f *testing.F) {
	f.Add([]byte("\x01p\x02\x01a\x01v\x01b\x02vw"), true)
	f.Add(appendChild([]byte{1}, &node{low: "k", length: 9}), false)
	f.Fuzz(func(t *testing.T, data []byte, leaf bool) {
		n := &node{leaf: leaf, body: decode(data, leaf)}
		if n.body == nil {
			return
		}
		n.search(data)
		n.childFor(data)
		if decode(n.encode(nil), leaf) == nil {
			t.Errorf("%q cannot be read again", data)
		}
	})
}
