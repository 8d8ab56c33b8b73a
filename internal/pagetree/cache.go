package pagetree

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"sluice/internal/message"
)

// On its pages, and inside the cipher if there is one, a node is
//
//	leaf    its prefix as a field, a count, and that many entries in order
//	inner   a count, and that many children
//	child   its low key as a field, and then as uvarints: 1 for a leaf, its page, length
//	        and checksum, and its three totals
//
// The checksum is a CRC-32C of the bytes as they are in the file.

// ErrDamaged is the error for a page that does not hold what was written to it.
var ErrDamaged = errors.New("a page of the index is damaged")

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func appendChild(b []byte, n *node) []byte {
	var leaf uint64
	if n.leaf {
		leaf = 1
	}
	b = message.AppendField(b, n.low)
	for _, v := range [...]uint64{
		leaf, uint64(n.page), uint64(n.length), uint64(n.check), uint64(n.totals.Count), uint64(n.totals.Size), uint64(n.totals.Cost),
	} {
		b = binary.AppendUvarint(b, v)
	}
	return b
}

func readChild(f *message.Fields) *node {
	return &node{
		low: string(f.Bytes()), leaf: f.Uvarint() == 1, page: uint32(f.Uvarint()), length: uint32(f.Uvarint()), check: uint32(f.Uvarint()),
		totals: Totals{int64(f.Uvarint()), int64(f.Uvarint()), int64(f.Uvarint())},
	}
}

func (n *node) encode(b []byte) []byte {
	if n.leaf {
		b = binary.AppendUvarint(message.AppendField(b, n.prefix), uint64(len(n.offsets)))
		for i := range n.offsets {
			b = append(b, n.stored(i)...)
		}
		return b
	}
	b = binary.AppendUvarint(b, uint64(len(n.children)))
	for _, child := range n.children {
		b = appendChild(b, child)
	}
	return b
}

// decode keeps data. It returns nil if that is not a node.
func decode(data []byte, leaf bool) *body {
	f, b := message.Fields{Rest: data}, new(body)
	if leaf {
		b.prefix = slices.Clone(f.Bytes())
		b.offsets = make([]uint32, f.Count())
		b.data, b.size = f.Rest, len(b.prefix)+len(f.Rest)
		for i := range b.offsets {
			b.offsets[i] = uint32(len(b.data) - len(f.Rest))
			f.Bytes()
			if len(f.Rest) == 0 || int(f.Rest[0]) >= len(f.Rest) {
				return nil
			}
			f.Rest = f.Rest[1+int(f.Rest[0]):]
		}
	} else {
		b.children = make([]*node, f.Count())
		for i := range b.children {
			b.children[i] = readChild(&f)
		}
		b.measure()
	}
	if f.Short || len(f.Rest) > 0 || !leaf && len(b.children) == 0 {
		return nil
	}
	return b
}

// load makes sure that n has its body.
func (t *Tree) load(n *node) error {
	if n.body != nil {
		n.used = true
		return nil
	}
	t.transfers++
	data := slices.Grow([]byte(nil), int(n.length)+pageSize/32)[:n.length]
	_, err := t.opts.File.ReadAt(data, int64(n.page)*pageSize)
	if err != nil {
		return fmt.Errorf("reading page %d of the index: %w", n.page, err)
	}
	if crc32.Checksum(data, castagnoli) != n.check {
		return ErrDamaged
	}
	if c := t.opts.Cipher; c != nil {
		data, err = c.Open(data[:0], nil, data, nil)
		if err != nil {
			return ErrDamaged
		}
	}
	n.body = decode(data, n.leaf)
	if n.body == nil {
		return ErrDamaged
	}
	t.admit(n)
	return nil
}

// write gives n, and all under it, a place in the file if it has none.
func (t *Tree) write(n *node) error {
	if n.length != 0 {
		return nil
	}
	for _, child := range n.children {
		if err := t.write(child); err != nil {
			return err
		}
	}
	t.transfers++
	data := n.encode(t.page[:0])
	if c := t.opts.Cipher; c != nil {
		data = c.Seal(data[:0], nil, data, nil)
	}
	length := uint32(len(data))
	// Whole pages are written, so that the system need not read what they replace.
	t.page = append(data, make([]byte, pagesFor(length)*pageSize-len(data))...)
	page := t.pages.take(length)
	if _, err := t.opts.File.WriteAt(t.page, int64(page)*pageSize); err != nil {
		t.pages.release(page, length)
		t.writeErr = err
		return err
	}
	n.page, n.length, n.check = page, length, crc32.Checksum(data, castagnoli)
	t.unwritten--
	return nil
}

func (t *Tree) newNode(b *body, leaf bool) *node {
	n := &node{leaf: leaf, body: b}
	t.unwritten++
	t.admit(n)
	return n
}

func (t *Tree) admit(n *node) {
	n.place = t.cached.PushBack(n)
	t.charge(n)
}

func (t *Tree) charge(n *node) {
	const bodyMemory, childMemory = 256, 64
	memory := int64(bodyMemory + cap(n.prefix) + cap(n.data) + 4*cap(n.offsets))
	if !n.leaf {
		memory += int64(n.size + childMemory*len(n.children))
	}
	t.memory += memory - n.memory
	n.memory = memory
}

// modified follows a change to n's body. Its caller goes on to do the same for n's
// parent, so a node that has a page has only children that have one.
func (t *Tree) modified(n *node) {
	if n.length != 0 {
		t.pages.release(n.page, n.length)
		n.length = 0
		t.unwritten++
	}
	t.charge(n)
}

// discard forgets a node that has left the tree, but not its children.
func (t *Tree) discard(n *node) {
	if n.length != 0 {
		t.pages.release(n.page, n.length)
	} else {
		t.unwritten--
	}
	if n.body != nil {
		t.evict(n)
	}
}

func (t *Tree) evict(n *node) {
	t.cached.Remove(n.place)
	t.memory -= n.memory
	n.body = nil
}

// trim evicts the nodes that have gone longest unused, until the cache has its size.
// It runs only between calls, so nothing that a call has loaded goes from under it.
func (t *Tree) trim() {
	steps := 2 * t.cached.Len()
	if t.writeErr != nil {
		steps = min(steps, 16) // most may be waiting to be written, and no call should walk them all
	}
	for ; t.memory > t.opts.Cache && steps > 0 && t.cached.Len() > 0; steps-- {
		n := t.cached.Front().Value.(*node)
		stays := n.used || n.length == 0 && t.writeErr != nil || slices.ContainsFunc(n.children, func(child *node) bool { return child.body != nil })
		if stays || t.write(n) != nil {
			n.used = false
			t.cached.MoveToBack(n.place)
			continue
		}
		t.evict(n)
	}
}

// WriteErr returns why the tree cannot write, if it cannot. It goes on working, and keeps
// what has changed in memory, past the size of its cache, until a Checkpoint succeeds.
func (t *Tree) WriteErr() error { return t.writeErr }

// Transfers counts the nodes that have been read and written.
func (t *Tree) Transfers() int64 { return t.transfers }
