package buffer

import (
	"cmp"
	"encoding/binary"
	"slices"
	"strings"

	"github.com/tidwall/btree"

	"sluice/internal/message"
	"sluice/internal/pagetree"
)

// An index says where in the store's log each state key's value and each queue's item is.
// In its tree, a key is
//
//	'k', the state key
//	'q', the queue's name with 0xff after each zero byte, two zeros, the item's number
//	     in 8 bytes, big-endian
//
// so that keys and queues keep their order, and a prefix of either is one range.
//
// Once the tree has failed, err is set and every answer is empty. store.mu guards it.
type index struct {
	file *indexFile
	tree *pagetree.Tree
	err  error

	// A queue's newest items are in its tail, and follow all that it has in the tree.
	tails     btree.Map[string, *queueTail]
	recent    pagetree.Totals // of the tails' items
	memory    int64           // that the tails take
	limit     int64           // on memory
	lastSpill string          // the queue whose tail went to the tree last

	changes    int64 // to the tree
	key, value []byte
}

type queueTail struct{ items []entry }

// An entry is a state key or an item of a queue, and where its data is.
type entry struct {
	number uint64
	blob   blob
}

// A blob is where a value or an item's data is on disk.
type blob struct {
	segment      uint64 // the commit that made it
	run          uint64 // of an item that has been copied; any other has its segment's
	offset, size uint32
	check        uint32
	cost         uint32 // the bytes of the log that it is charged for
}

const (
	entrySize   = 24  // in the tree, about
	entryMemory = 64  // in a tail, with room to grow
	tailMemory  = 128 // besides its name and its items
	longestTail = 4096
)

func (b blob) totals() pagetree.Totals {
	return pagetree.Totals{Count: 1, Size: int64(b.size), Cost: int64(b.cost)}
}

func (b blob) append(value []byte) []byte {
	value = binary.AppendUvarint(binary.AppendUvarint(value, uint64(b.size)), uint64(b.cost))
	value = le.AppendUint64(binary.AppendUvarint(value, b.segment), uint64(b.offset)<<32|uint64(b.check))
	if b.run != 0 {
		value = le.AppendUint64(value, b.run)
	}
	return value
}

func decodeBlob(value []byte) blob {
	f := message.Fields{Rest: value}
	b := blob{size: uint32(f.Uvarint()), cost: uint32(f.Uvarint()), segment: f.Uvarint()}
	both := f.Uint64()
	b.offset, b.check, b.run = uint32(both>>32), uint32(both), f.Uint64()
	return b
}

func weighBlob(value []byte) (size, cost int64) {
	f := message.Fields{Rest: value}
	return int64(f.Uvarint()), int64(f.Uvarint())
}

const (
	stateSpace = 'k'
	queueSpace = 'q'
	itemSuffix = 2 + 8
)

// stateKey, queuePrefix, queueKey and itemKey return the index's one scratch key.
func (x *index) stateKey(key string) []byte {
	x.key = append(append(x.key[:0], stateSpace), key...)
	return x.key
}

func (x *index) queuePrefix(prefix string) []byte {
	x.key = append(append(x.key[:0], queueSpace), strings.ReplaceAll(prefix, "\x00", "\x00\xff")...)
	return x.key
}

func (x *index) queueKey(queue string) []byte {
	x.key = append(x.queuePrefix(queue), 0, 0)
	return x.key
}

func (x *index) itemKey(queue string, number uint64) []byte {
	x.key = binary.BigEndian.AppendUint64(x.queueKey(queue), number)
	return x.key
}

func parseItemKey(key []byte) (queue string, number uint64) {
	queue = strings.ReplaceAll(string(key[1:len(key)-itemSuffix]), "\x00\xff", "\x00")
	return queue, binary.BigEndian.Uint64(key[len(key)-8:])
}

// prefixEnd returns the least key that sorts after all that have the prefix.
func prefixEnd(prefix []byte) []byte {
	for prefix[len(prefix)-1] == 0xff {
		prefix = prefix[:len(prefix)-1]
	}
	end := slices.Clone(prefix)
	end[len(end)-1]++
	return end
}

// These five are the only ways to the tree's entries.

func (x *index) find(key []byte) (blob, bool) {
	var value []byte
	if x.err == nil {
		value, x.err = x.tree.Get(key)
	}
	return decodeBlob(value), value != nil
}

func (x *index) change(key, value []byte) (old blob, found bool) {
	var was []byte
	if x.err == nil {
		was, x.err = x.tree.Set(key, value)
		x.changes++
	}
	return decodeBlob(was), was != nil
}

// ascend visits the entries that have the prefix, from a key on, until visit returns false.
func (x *index) ascend(prefix string, from []byte, visit func(key []byte, b blob) bool) {
	if x.err == nil {
		x.err = x.tree.Ascend(from, func(key, value []byte) bool {
			return strings.HasPrefix(message.Borrow(key), prefix) && visit(key, decodeBlob(value))
		})
	}
}

func (x *index) sum(prefix []byte) (sum pagetree.Totals) {
	if x.err == nil {
		sum, x.err = x.tree.Sum(prefix, prefixEnd(prefix))
	}
	return sum
}

func (x *index) deleteAll(prefix []byte) {
	if x.err == nil {
		x.err = x.tree.DeleteRange(prefix, prefixEnd(prefix))
		x.changes++
	}
}

func (x *index) set(key []byte, b blob) (old blob, found bool) {
	x.value = b.append(x.value[:0])
	return x.change(key, x.value)
}

func (x *index) get(key string) (blob, bool)                   { return x.find(x.stateKey(key)) }
func (x *index) put(key string, b blob) (old blob, found bool) { return x.set(x.stateKey(key), b) }
func (x *index) delete(key string) (old blob, found bool)      { return x.change(x.stateKey(key), nil) }
func (x *index) deletePrefix(prefix string)                    { x.deleteAll(x.stateKey(prefix)) }

// cost is how many bytes of the log are live.
func (x *index) cost() int64 { return x.tree.All().Cost + x.recent.Cost }

// search returns the index of the first item whose number is not less than this one.
func (t *queueTail) search(number uint64) (int, bool) {
	if t == nil {
		return 0, false
	}
	return slices.BinarySearchFunc(t.items, number, func(e entry, number uint64) int { return cmp.Compare(e.number, number) })
}

func (x *index) tail(queue string) *queueTail {
	t, _ := x.tails.Get(queue)
	return t
}

func (x *index) item(queue string, number uint64) (blob, bool) {
	t := x.tail(queue)
	if i, found := t.search(number); found {
		return t.items[i].blob, true
	}
	return x.find(x.itemKey(queue, number))
}

// push adds an item whose number is the highest yet.
func (x *index) push(queue string, number uint64, b blob) {
	t := x.tail(queue)
	if t == nil {
		t = new(queueTail)
		x.tails.Set(strings.Clone(queue), t)
		x.memory += int64(tailMemory + len(queue))
	} else if t.items[len(t.items)-1].number == number {
		return // the push names this queue twice
	}
	t.items = append(t.items, entry{number, b})
	x.recent, x.memory = x.recent.Plus(b.totals()), x.memory+entryMemory
	if len(t.items) > longestTail {
		x.spill(queue, t, len(t.items)-1)
	}
}

// move gives an item a new place. It adds one that is not there, as it must when the
// log is replayed without the segment that the item was first written to.
func (x *index) move(queue string, number uint64, b blob) (old blob, found bool) {
	t := x.tail(queue)
	i, found := t.search(number)
	if found {
		old, t.items[i].blob = t.items[i].blob, b
		x.recent = x.recent.Plus(b.totals()).Minus(old.totals())
		return old, true
	}
	if i > 0 {
		x.spill(queue, t, i)
	}
	return x.set(x.itemKey(queue, number), b)
}

func (x *index) remove(queue string, number uint64) (old blob, found bool) {
	t := x.tail(queue)
	i, found := t.search(number)
	if !found {
		return x.change(x.itemKey(queue, number), nil)
	}
	// Items mostly leave from the front, so that is the side to move.
	e := t.items[i]
	copy(t.items[1:], t.items[:i])
	t.items[0] = e
	x.shorten(queue, t, 1)
	return e.blob, true
}

func (x *index) drop(queue string) {
	if t := x.tail(queue); t != nil {
		x.shorten(queue, t, len(t.items))
	}
	x.deleteAll(x.queueKey(queue))
}

// shorten forgets a tail's first n items.
func (x *index) shorten(queue string, t *queueTail, n int) {
	for _, e := range t.items[:n] {
		x.recent = x.recent.Minus(e.blob.totals())
	}
	x.memory -= int64(n) * entryMemory
	t.items = t.items[n:]
	switch left := len(t.items); {
	case left == 0:
		x.tails.Delete(queue)
		x.memory -= int64(tailMemory + len(queue))
	case left&(left-1) == 0 && (left >= 8 || n > 1):
		t.items = slices.Clone(t.items) // a few items must not keep the memory of many
	}
}

// spill moves a tail's first n items to the tree.
func (x *index) spill(queue string, t *queueTail, n int) {
	for _, e := range t.items[:n] {
		x.set(x.itemKey(queue, e.number), e.blob)
	}
	x.shorten(queue, t, n)
}

// trim keeps the tails within their memory. They take turns, in order, so that each has
// grown long when its turn comes, and neighbours in the tree are written together.
func (x *index) trim() { x.spillDownTo(x.limit) }

func (x *index) spillDownTo(memory int64) {
	for x.memory > memory {
		queue, t, _ := x.tails.Min()
		x.tails.Ascend(x.lastSpill+"\x00", func(name string, next *queueTail) bool {
			queue, t = name, next
			return false
		})
		x.lastSpill = queue
		x.spill(queue, t, len(t.items))
	}
}

// items visits a queue's items from a number on, until visit returns false.
func (x *index) items(queue string, from uint64, visit func(entry) bool) {
	t, more := x.tail(queue), true
	first, found := t.search(from)
	if first == 0 && !found {
		prefix := string(x.queueKey(queue))
		x.ascend(prefix, x.itemKey(queue, from), func(key []byte, b blob) bool {
			more = visit(entry{binary.BigEndian.Uint64(key[len(prefix):]), b})
			return more
		})
	}
	for i := first; t != nil && more && i < len(t.items); i++ {
		more = visit(t.items[i])
	}
}

func (x *index) queueSize(queue string) pagetree.Totals {
	sum := x.sum(x.queueKey(queue))
	if t := x.tail(queue); t != nil {
		for _, e := range t.items {
			sum = sum.Plus(e.blob.totals())
		}
	}
	return sum
}

// nextQueue returns the first queue that has items and does not sort before from.
func (x *index) nextQueue(from string) (queue string, found bool) {
	x.ascend(string(queueSpace), x.queuePrefix(from), func(key []byte, _ blob) bool {
		queue, _ = parseItemKey(key)
		found = true
		return false
	})
	x.tails.Ascend(from, func(name string, _ *queueTail) bool {
		if !found || name < queue {
			queue, found = name, true
		}
		return false
	})
	return queue, found
}
