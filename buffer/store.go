package buffer

import (
	"encoding/binary"
	"errors"
	"io"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/tidwall/btree"

	"sluice/internal/message"
)

// An op is the body of a frame in the store's log: a kind, and then
//
//	put     key, value
//	delete  key
//	push    run, number, a count and that many queues, data
//	remove  queue, number
//	drop    queue
//
// A new push has a zero run and number, and takes its segment's run and its
// frame's sequence number. Compaction writes them out when it copies the item.
type op struct {
	kind        byte
	name        string
	run, number uint64
	queues      []string
	data        []byte
}

const (
	opPut = iota + 1
	opDelete
	opPush
	opRemove
	opDrop
	opDeletePrefix
)

func (o op) append(frames []byte) []byte {
	b, start := beginFrame(frames)
	b = append(b, o.kind)
	switch o.kind {
	case opPush:
		b = binary.AppendUvarint(binary.AppendUvarint(binary.AppendUvarint(b, o.run), o.number), uint64(len(o.queues)))
		for _, name := range o.queues {
			b = message.AppendField(b, name)
		}
	case opRemove:
		b = binary.AppendUvarint(message.AppendField(b, o.name), o.number)
	default:
		b = message.AppendField(b, o.name)
	}
	return endFrame(append(b, o.data...), start)
}

// A blob is where a value or an item's data is on disk.
type blob struct {
	segment      *segment
	run          uint64
	offset, size uint32
	check        uint32
	refs         int32
}

type queue struct {
	items btree.Map[uint64, *blob]
	bytes int64
}

// What the index costs in memory, and what a copy costs on disk besides its names
// and data. maxIndexBytes bounds the first.
const (
	blobMemory, refMemory, queueMemory = 32, 32, 256
	blobOverhead                       = frameHead + 24
	maxIndexBytes                      = 32 * mib
	queueIndexBytes                    = maxIndexBytes / 4 * 3
)

// The store is an index, in memory, of the store's log. Values stay on disk.
// Only the committer adds to it; mu guards the maps and the blobs.
type store struct {
	damage                *damageLog
	liveBytes, indexBytes atomic.Int64

	files sync.RWMutex // held by readers, so that their segments stay open

	mu       sync.RWMutex
	keys     btree.Map[string, *blob]
	queues   btree.Map[string, *queue]
	watchers map[string][]*func()
	pushed   map[string]struct{} // watched queues that the commit in hand pushed to
}

func newStore(damage *damageLog) *store {
	return &store{damage: damage, watchers: map[string][]*func(){}, pushed: map[string]struct{}{}}
}

// applyCommit indexes frames that were just synced at the end of seg, and returns
// the watchers to call.
func (s *store) applyCommit(seg *segment, run, seq uint64, frames []byte) (watchers []func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for end := seg.size; len(frames) > 0; seq++ {
		var body []byte
		body, frames = cutFrame(frames)
		end += frameHead + int64(len(body)) + seg.cipher.overhead()
		s.apply(seg, run, seq, end, body)
	}
	for name := range s.pushed {
		for _, f := range s.watchers[name] {
			watchers = append(watchers, *f)
		}
	}
	clear(s.pushed)
	return watchers
}

// apply indexes one op, whose frame ends at end. One that is cut short, or of no
// known kind, changes nothing and is not ok.
func (s *store) apply(seg *segment, run, seq uint64, end int64, body []byte) (ok bool) {
	f := message.Fields{Rest: body}
	newBlob := func() *blob {
		return &blob{segment: seg, run: run, offset: uint32(end - int64(len(f.Rest))), size: uint32(len(f.Rest)), check: checksum(f.Rest)}
	}
	switch f.Uvarint() {
	case opPut:
		key := string(f.Bytes())
		if f.Short {
			return false
		}
		value := newBlob()
		s.ref(value, key, len(key), 1)
		if old, ok := s.keys.Set(key, value); ok {
			s.ref(old, key, len(key), -1)
		}
	case opDelete:
		if key := f.Text(); !f.Short {
			s.deleteKey(key)
		}
	case opDeletePrefix:
		prefix := f.Text()
		var keys []string
		s.keys.Ascend(prefix, func(key string, _ *blob) bool {
			if strings.HasPrefix(key, prefix) {
				keys = append(keys, key)
			}
			return !f.Short && strings.HasPrefix(key, prefix)
		})
		for _, key := range keys {
			if !f.Short {
				s.deleteKey(key)
			}
		}
	case opPush:
		copied := false
		if origin, number := f.Uvarint(), f.Uvarint(); number != 0 {
			run, seq, copied = origin, number, true
		}
		count := f.Count()
		names := f
		for range count {
			f.Bytes()
		}
		if f.Short {
			return false
		}
		data := newBlob()
		for range count {
			s.push(names.Text(), seq, data, copied)
		}
	case opRemove:
		if name, number := f.Text(), f.Uvarint(); !f.Short {
			s.remove(name, number)
		}
	case opDrop:
		name := f.Text()
		if q, ok := s.queues.Get(name); ok && !f.Short {
			for _, number := range q.items.Keys() {
				s.remove(name, number)
			}
		}
	default:
		return false
	}
	return !f.Short
}

// ref accounts for a name that starts (+1) or ceases (-1) to refer to a blob.
func (s *store) ref(b *blob, name string, memory int, delta int32) {
	live, index := int64(len(name)+2), int64(memory+refMemory)
	if b.refs == 0 || b.refs+delta == 0 {
		live, index = live+int64(b.size)+blobOverhead+b.segment.cipher.overhead(), index+blobMemory
		b.segment.blobs += int(delta)
	}
	b.refs += delta
	s.liveBytes.Add(live * int64(delta))
	s.indexBytes.Add(index * int64(delta))
}

func (s *store) deleteKey(key string) {
	if old, ok := s.keys.Delete(key); ok {
		s.ref(old, key, len(key), -1)
	}
}

func (s *store) push(name string, number uint64, data *blob, copied bool) {
	q, ok := s.queues.Get(name)
	if !ok {
		q = new(queue)
		s.queues.Set(strings.Clone(name), q)
		s.indexBytes.Add(int64(queueMemory + len(name)))
	}
	s.ref(data, name, 0, 1)
	q.bytes += int64(data.size)
	if old, ok := q.items.Load(number, data); ok {
		s.ref(old, name, 0, -1)
		q.bytes -= int64(old.size)
	}
	if _, seen := s.pushed[name]; !seen && !copied && len(s.watchers[name]) > 0 {
		s.pushed[name] = struct{}{}
	}
}

func (s *store) remove(name string, number uint64) {
	q, ok := s.queues.Get(name)
	if !ok {
		return
	}
	if old, ok := q.items.Delete(number); ok {
		s.ref(old, name, 0, -1)
		q.bytes -= int64(old.size)
	}
	if q.items.Len() == 0 {
		s.queues.Delete(name)
		s.indexBytes.Add(-int64(queueMemory + len(name)))
	}
}

// read returns a blob's bytes, or false if they are damaged, which it reports.
// The caller holds files, or is the committer.
func (s *store) read(b *blob) (data []byte, sound bool, err error) {
	offset, size, cipher := int64(b.offset), int64(b.size), b.segment.cipher
	if cipher != nil {
		offset, size = offset-boxOverhead, size+boxOverhead // the box ends where the data would
	}
	data = make([]byte, size)
	if _, err := b.segment.file.ReadAt(data, offset); err != nil && !errors.Is(err, io.EOF) {
		return nil, false, err
	}
	if cipher != nil {
		data = cipher.open(data, offset)
	}
	if data == nil || checksum(data) != b.check {
		s.damage.report(Damage{File: b.segment.path, Offset: offset, End: offset + size, Records: 1, Store: true, seq: uint64(offset)})
		return nil, false, nil
	}
	return data, true, nil
}

func withPrefix[V any](s *store, m *btree.Map[string, V], prefix string) (names []string) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	m.Ascend(prefix, func(name string, _ V) bool {
		if !strings.HasPrefix(name, prefix) {
			return false
		}
		names = append(names, name)
		return true
	})
	return names
}
