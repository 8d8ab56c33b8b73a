package stage

import (
	"slices"
	"strings"

	"github.com/tidwall/btree"

	"sluice/buffer"
)

// A journal lets an engine read its own writes. The buffer shows a write only once it is
// synced, so the journal keeps each until then. With no buffer it keeps them for good.
type journal struct {
	buffer  *buffer.Buffer
	writes  btree.Map[string, *write]
	current *commit   // has yet to be submitted
	pending []*commit // have yet to be synced, oldest first
	bytes   int       // of all those
	err     error     // the first failure to read
}

type write struct {
	key     string
	value   []byte
	deleted bool
	commit  *commit
}

type commit struct {
	writes  []*write
	bytes   int
	receipt buffer.Receipt
}

// writeMemory is about what a write costs besides its key and value.
const writeMemory = 96

func newJournal(b *buffer.Buffer) *journal { return &journal{buffer: b, current: new(commit)} }

// put keeps value, which must not change.
func (j *journal) put(key string, value []byte) { j.add(&write{key: key, value: value}) }

func (j *journal) delete(key string) { j.add(&write{key: key, deleted: true}) }

func (j *journal) add(w *write) {
	if old, replaced := j.writes.Set(w.key, w); replaced {
		old.commit = nil
	}
	size := len(w.key) + len(w.value) + writeMemory
	w.commit, j.bytes = j.current, j.bytes+size
	j.current.writes, j.current.bytes = append(j.current.writes, w), j.current.bytes+size
}

func (j *journal) fail(err error) {
	if j.err == nil {
		j.err = err
	}
}

func (j *journal) get(key string) (value []byte, found bool) {
	if w, ok := j.writes.Get(key); ok {
		return w.value, !w.deleted
	}
	if j.buffer == nil {
		return nil, false
	}
	value, found, err := j.buffer.Get(key)
	j.fail(err)
	return value, found
}

// keys returns, in order, the first keys with a prefix that are not before from.
func (j *journal) keys(prefix, from string, limit int) (keys []string) {
	if j.buffer != nil {
		j.fail(j.buffer.ScanKeys(prefix, from, func(key string) error {
			if _, rewritten := j.writes.Get(key); !rewritten {
				keys = append(keys, key)
			}
			if len(keys) == limit {
				return buffer.StopScan
			}
			return nil
		}))
	}
	stored := len(keys)
	j.writes.Ascend(from, func(key string, w *write) bool {
		if !strings.HasPrefix(key, prefix) || stored == limit && key > keys[stored-1] {
			return false
		}
		if !w.deleted {
			keys = append(keys, key)
		}
		return len(keys)-stored < limit
	})
	slices.Sort(keys)
	return keys[:min(len(keys), limit)]
}

// stage adds the writes since the last commit to a batch. Once that is submitted, call submitted.
func (j *journal) stage(batch *buffer.Batch) {
	for _, w := range j.current.writes {
		switch {
		case w.commit == nil: // a later write has replaced it
		case w.deleted:
			batch.Delete(w.key)
		default:
			batch.Put(w.key, w.value)
		}
	}
}

func (j *journal) submitted(receipt buffer.Receipt) {
	j.current.receipt = receipt
	j.pending, j.current = append(j.pending, j.current), new(commit)
	j.forgetSynced()
}

func (j *journal) forgetSynced() {
	for len(j.pending) > 0 && j.pending[0].receipt.Ready() {
		synced := j.pending[0]
		for _, w := range synced.writes {
			if w.commit != nil {
				j.writes.Delete(w.key)
			}
		}
		j.pending[0], j.pending, j.bytes = nil, j.pending[1:], j.bytes-synced.bytes
	}
}
