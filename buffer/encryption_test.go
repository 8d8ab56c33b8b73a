package buffer_test

import (
	"bytes"
	"fmt"
	"maps"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"sluice/buffer"
	"sluice/buffer/simdisk"
	"sluice/internal/config"
	"sluice/internal/message"
)

var keyA, keyB = config.Secret(strings.Repeat("a1", 32)), config.Secret(strings.Repeat("B", 43) + "=")

func encrypted(key config.Secret, old ...config.Secret) func(*buffer.Options) {
	return func(o *buffer.Options) { o.Config.Encryption = &buffer.Encryption{Key: key, OldKeys: old} }
}

func (r *rig) onDisk(text string) bool {
	for _, data := range r.disk.Contents() {
		if strings.Contains(data, text) {
			return true
		}
	}
	return false
}

func (r *rig) plant(word string) {
	r.write(func(b *buffer.Batch) {
		r.stage(b, message.Normal, word+" message")
		b.Put("key/"+word, []byte(word+" value"))
		b.Put("key/empty", nil)
		b.Push([]byte(word+" item"), "q0", word)
	})
}

func TestNothingReadableReachesAnEncryptedDisk(t *testing.T) {
	r := newRig(t, 0, encrypted(keyA))
	r.plant("hidden")
	r.send(message.Normal, "hidden and damaged")
	r.send(message.Normal, "hidden too")
	r.stop()
	r.disk.Edit(r.files("normal")[0], func(data []byte) { data[len(bytes.TrimRight(data, "\x00"))-130] ^= 1 })
	r.restart()
	if got := r.unread(message.Normal); len(got) != 2 || r.Stats().Damaged != 1 || r.Stats().Damage[0].Copy == "" {
		t.Errorf("after one flipped bit: read %q, with damage %v", got, r.Stats().Damage)
	}
	items, _ := r.items("hidden")
	same(t, items, []string{"hidden item"})
	if got := r.state("key/"); !maps.Equal(got, map[string]string{"key/hidden": "hidden value", "key/empty": ""}) {
		t.Errorf("the state is %q", got)
	}
	if r.onDisk("hidden") {
		t.Error("the disk holds plain text")
	}
}

func TestAMissingOrWrongKeyIsRefusedAndChangesNothing(t *testing.T) {
	r := newRig(t, 0, encrypted(keyA))
	r.plant("kept")
	id, _ := r.Keys()
	r.stop()
	before := r.disk.Contents()
	for _, keys := range []*buffer.Encryption{nil, {Key: keyB}} {
		r.opts.Config.Encryption = keys
		_, verified := buffer.Verify(r.disk.Mount(), dir, keys, nil)
		follower := buffer.Follower{FS: r.disk.Mount(), Dir: dir, Lane: message.Normal, Encryption: keys}
		for _, err := range []error{r.open(), verified, follower.Read(ctx, nil)} {
			if !strings.Contains(fmt.Sprint(err), "is encrypted under key "+id) {
				t.Errorf("got %v", err)
			}
		}
	}
	if !maps.Equal(r.disk.Contents(), before) {
		t.Error("the files were changed")
	}
	encrypted(keyA)(&r.opts)
	r.restart()
	same(t, r.unread(message.Normal), []string{"kept message"})
}

func TestKeysChangeOverABacklogAndTheOldOneComesFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0)
		r.plant("first")
		for _, next := range []func(*buffer.Options){encrypted(keyA), encrypted(keyB, keyA), encrypted("", keyB)} {
			old, _ := r.Keys()
			next(&r.opts)
			r.restart()
			time.Sleep(time.Minute)
			if _, bytes := r.Keys(); bytes[old] == 0 {
				t.Fatalf("key %s holds a backlog, yet the keys are %v", old, bytes)
			}
			if got := r.consume(message.Normal); len(got) != 1 {
				t.Fatalf("read %q", got)
			}
			time.Sleep(time.Minute)
			if _, bytes := r.Keys(); bytes[old] != 0 {
				t.Fatalf("key %s is still in use: %v", old, bytes)
			}
			if current, _ := r.Keys(); r.onDisk("first") != (current == buffer.Unencrypted) {
				t.Fatalf("under key %s, plain text on disk is %v", current, r.onDisk("first"))
			}
			r.send(message.Normal, "next")
		}
		r.opts.Config.Encryption = nil
		r.restart(r.disk.PowerCut)
		items, _ := r.items("q0")
		same(t, append(items, r.state("key/")["key/first"]), []string{"first item", "first value"})
	})
}

// Two disks that have had the very same writes stand for a disk and its clone.
func TestEqualWritesShareNoCiphertext(t *testing.T) {
	seen := map[string]bool{}
	for range 2 {
		r := newRig(t, 0, encrypted(keyA))
		for range 2 {
			r.send(message.Normal, strings.Repeat("x", 500), strings.Repeat("x", 500))
			r.restart(r.disk.Kill)
		}
		for _, path := range r.files("normal") {
			data := r.disk.Contents()[path]
			for i := len(data) - 1000; i+32 < len(data); i++ {
				if seen[data[i:i+32]] {
					t.Fatalf("%s repeats earlier bytes at %d", path, i)
				}
				seen[data[i:i+32]] = true
			}
		}
	}
}

func TestAPowerCutAtEveryWriteOfAChangeOfKeyLosesNothing(t *testing.T) {
	for at, happened := 0, true; happened; at++ {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, uint64(at), encrypted(keyA))
			r.plant("kept")
			want := r.observe()
			r.stop()
			encrypted(keyB, keyA)(&r.opts)
			cut := r.failAt(at, simdisk.PowerCut)
			_ = r.open()
			time.Sleep(5 * time.Second)
			r.stop()
			happened = cut()
			r.restart()
			r.expect(fmt.Sprint("power cut at call ", at), want)
		})
	}
}
