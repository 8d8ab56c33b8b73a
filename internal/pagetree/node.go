package pagetree

import (
	"bytes"
	"container/list"
	"encoding/binary"
	"slices"
)

// A node is what its parent knows of it, and its body while that is in the cache.
type node struct {
	low    string // no key under it is less, unless it is its parent's first child
	totals Totals
	leaf   bool

	// Where the body is in the file. The length is zero if it has changed since.
	page, length, check uint32

	*body
}

// A body is an inner node's children, or a leaf's entries. An entry is the length of
// its key less the prefix, as a uvarint, those bytes, a byte for the length of its
// value, and the value.
type body struct {
	children []*node

	prefix  []byte   // that all the keys have
	data    []byte   // the entries in any order, among some that were removed
	offsets []uint32 // of the entries in data, by key

	size     int  // about what it takes on a page
	shrunk   bool // size has just fallen below a quarter of a page
	inserted int  // the index after that of the latest new entry
	rising   bool // that entry came right after the one before it

	place  *list.Element // in Tree.cached
	memory int64         // that Tree.memory has of it
	used   bool          // since eviction last passed it
}

const (
	nodeRoom  = pageSize - 64 // the rest is for a count, and the cipher's nonce and tag
	childSize = 32            // on a page, at most, besides its low key
)

// childFor returns the index of the child that a key belongs under.
func (b *body) childFor(key []byte) int {
	low, high := 1, len(b.children)
	for low < high {
		if middle := (low + high) / 2; b.children[middle].low <= string(key) {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low - 1
}

// measure follows a change to an inner node's children.
func (b *body) measure() {
	size := 0
	for _, child := range b.children {
		size += childSize + len(child.low)
	}
	b.resize(size)
}

func (b *body) resize(size int) {
	b.shrunk = size < nodeRoom/4 && (b.shrunk || b.size >= nodeRoom/4)
	b.size = size
}

// cutEntry reads the entry that data begins with.
func cutEntry(data []byte) (suffix, value []byte, size int) {
	length, start := int(data[0]), 1
	if length >= 0x80 {
		long, n := binary.Uvarint(data)
		length, start = int(long), n
	}
	end := start + length
	size = end + 1 + int(data[end])
	return data[start:end], data[end+1 : size], size
}

func (b *body) entry(i int) (suffix, value []byte) {
	suffix, value, _ = cutEntry(b.data[b.offsets[i]:])
	return suffix, value
}

// stored returns the i'th entry as it is on a page.
func (b *body) stored(i int) []byte {
	data := b.data[b.offsets[i]:]
	_, _, size := cutEntry(data)
	return data[:size]
}

func (b *body) key(i int) []byte {
	suffix, _ := b.entry(i)
	return slices.Concat(b.prefix, suffix)
}

// search returns the index of the first entry whose key is not less than this one.
func (b *body) search(key []byte) (i int, found bool) {
	rest, shares := bytes.CutPrefix(key, b.prefix)
	if !shares {
		if bytes.Compare(key, b.prefix) < 0 {
			return 0, false
		}
		return len(b.offsets), false
	}
	low, high := 0, len(b.offsets)
	for low < high {
		middle := (low + high) / 2
		suffix, _ := b.entry(middle)
		switch bytes.Compare(suffix, rest) {
		case 0:
			return middle, true
		case -1:
			low = middle + 1
		default:
			high = middle
		}
	}
	return low, false
}

func commonLength(a, b []byte) (n int) {
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}

// appendEntry adds an entry to data and returns its offset. Its key is head and then tail.
func (b *body) appendEntry(head, tail, value []byte) uint32 {
	skip := min(len(head), len(b.prefix))
	head, tail = head[skip:], tail[len(b.prefix)-skip:]
	offset := len(b.data)
	b.data = binary.AppendUvarint(b.data, uint64(len(head)+len(tail)))
	b.data = append(append(b.data, head...), tail...)
	b.data = append(append(b.data, byte(len(value))), value...)
	b.resize(b.size + len(b.data) - offset)
	return uint32(offset)
}

// appendFrom adds a range of another leaf's entries, which have b's prefix and sort after its own.
func (b *body) appendFrom(other *body, first, end int) {
	for i := first; i < end; i++ {
		suffix, value := other.entry(i)
		b.offsets = append(b.offsets, b.appendEntry(other.prefix, suffix, value))
	}
}

// repack writes a leaf's data again, with no gaps, under a prefix that is no longer.
func (b *body) repack(prefix []byte, spare int) {
	old := *b
	b.data = make([]byte, 0, old.size+len(old.offsets)*(len(old.prefix)-len(prefix))+spare)
	b.prefix, b.offsets, b.size = prefix, b.offsets[:0], len(prefix) // each offset is read before it is overwritten
	b.appendFrom(&old, 0, len(old.offsets))
}

func (b *body) insert(i int, key, value []byte) {
	if len(b.offsets) == 0 {
		b.prefix, b.data, b.size = bytes.Clone(key), b.data[:0], len(key)
	}
	shared := commonLength(b.prefix, key)
	need := binary.MaxVarintLen32 + len(key) - shared + 1 + len(value)
	if shared < len(b.prefix) || len(b.data)+need > cap(b.data) {
		b.repack(b.prefix[:shared], need+pageSize/8)
	}
	b.offsets = slices.Insert(b.offsets, i, b.appendEntry(nil, key, value))
	b.rising, b.inserted = i > 0 && i == b.inserted, i+1
}

func (b *body) remove(first, end int) {
	size := b.size
	for i := first; i < end; i++ {
		size -= len(b.stored(i))
	}
	b.offsets = slices.Delete(b.offsets, first, end)
	b.resize(size)
}

// oversize reports whether a node should be split. One with a few huge keys cannot be,
// and takes several pages.
func (b *body) oversize() bool {
	return b.size > nodeRoom && (len(b.offsets) >= 2 || len(b.children) >= 4)
}
