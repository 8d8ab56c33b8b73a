// Package pagetree is an ordered map that may be far larger than memory: a B+tree in
// one file, behind a cache of fixed size.
//
// It is made to be an index that its owner can build again, so it never syncs and never
// repairs. It guarantees instead that it gives no wrong answer. Each node holds the
// checksums of its children, so a page that is damaged, stale or lost is an error at the
// call that needs it. After an error the tree must be discarded.
//
// Nodes are copied on write: the pages of a Checkpoint stay as they are until the owner
// says that a later one is durable. Each node also holds the totals of its children, so
// a range of any size is counted, or deleted, without reading its leaves.
//
// A Tree is for one goroutine at a time.
package pagetree

import (
	"container/list"
	"crypto/cipher"
	"io"
	"slices"
)

// A File holds a tree's pages. It is first written when the cache overflows.
type File interface {
	io.ReaderAt
	io.WriterAt
	Truncate(size int64) error
}

// Options say where a tree lives, and what it adds up.
type Options struct {
	File  File
	Cache int64 // the bytes of memory that nodes may take

	// Cipher, if not nil, encrypts the pages. It must draw its own nonces.
	Cipher cipher.AEAD

	// Weigh returns the two figures of a value that Totals sums.
	Weigh func(value []byte) (size, cost int64)
}

// Totals sums some entries.
type Totals struct{ Count, Size, Cost int64 }

// Plus returns the sum of both.
func (t Totals) Plus(u Totals) Totals {
	return Totals{t.Count + u.Count, t.Size + u.Size, t.Cost + u.Cost}
}

// Minus returns what is left of t without u.
func (t Totals) Minus(u Totals) Totals {
	return Totals{t.Count - u.Count, t.Size - u.Size, t.Cost - u.Cost}
}

// A Tree maps keys of any length to values of at most 255 bytes. The slices that it
// returns are good until its next call.
type Tree struct {
	opts  Options
	root  *node
	pages pages

	cached    list.List // of the nodes that have a body, in the order of eviction
	memory    int64     // that their bodies take
	unwritten int64     // how many of them have no page
	transfers int64
	writeErr  error

	key, old, page []byte // scratch
}

// New returns an empty tree.
func New(opts Options) *Tree {
	t := &Tree{opts: opts}
	t.root = t.newNode(&body{}, true)
	return t
}

// All returns the totals of the whole tree.
func (t *Tree) All() Totals { return t.root.totals }

func (t *Tree) weigh(value []byte) Totals {
	size, cost := t.opts.Weigh(value)
	return Totals{1, size, cost}
}

// Get returns a key's value, or nil.
func (t *Tree) Get(key []byte) ([]byte, error) {
	defer t.trim()
	for n := t.root; ; n = n.children[n.childFor(key)] {
		if err := t.load(n); err != nil {
			return nil, err
		}
		if !n.leaf {
			continue
		}
		i, found := n.search(key)
		if !found {
			return nil, nil
		}
		_, value := n.entry(i)
		return value, nil
	}
}

// Set gives a key a value that is not empty, and returns the one that it had, or nil.
func (t *Tree) Set(key, value []byte) (old []byte, err error) {
	defer t.trim()
	old, _, err = t.change(t.root, key, value)
	if err == nil {
		t.fitRoot()
	}
	return old, err
}

// Delete removes a key, and returns the value that it had, or nil.
func (t *Tree) Delete(key []byte) (old []byte, err error) { return t.Set(key, nil) }

// change sets a key under n or, with no value, deletes it. It leaves n itself for its
// parent to split or merge, and returns what it added to the totals.
func (t *Tree) change(n *node, key, value []byte) (old []byte, added Totals, err error) {
	if err := t.load(n); err != nil {
		return nil, added, err
	}
	if n.leaf {
		old, added = t.changeLeaf(n, key, value)
	} else {
		i := n.childFor(key)
		old, added, err = t.change(n.children[i], key, value)
		if err == nil {
			err = t.fit(n, i)
		}
	}
	if err == nil && (old != nil || value != nil) {
		n.totals = n.totals.Plus(added)
		t.modified(n)
	}
	return old, added, err
}

func (t *Tree) changeLeaf(n *node, key, value []byte) (old []byte, added Totals) {
	i, found := n.search(key)
	if value != nil {
		added = t.weigh(value)
	}
	if found {
		_, stored := n.entry(i)
		t.old = append(t.old[:0], stored...)
		old, added = t.old, added.Minus(t.weigh(stored))
		if len(value) == len(stored) {
			copy(stored, value)
			return old, added
		}
		n.remove(i, i+1)
	}
	if value != nil {
		n.insert(i, key, value)
	}
	return old, added
}

// Ascend calls visit for each entry from a key on, until it returns false. The cache
// is trimmed only afterwards, so visit should stop within a few thousand entries. It
// must not call the tree.
func (t *Tree) Ascend(from []byte, visit func(key, value []byte) bool) error {
	defer t.trim()
	_, err := t.ascend(t.root, from, visit)
	return err
}

func (t *Tree) ascend(n *node, from []byte, visit func(key, value []byte) bool) (more bool, err error) {
	if err := t.load(n); err != nil {
		return false, err
	}
	if !n.leaf {
		for _, child := range n.children[n.childFor(from):] {
			if more, err := t.ascend(child, from, visit); !more {
				return false, err
			}
		}
		return true, nil
	}
	for i, _ := n.search(from); i < len(n.offsets); i++ {
		suffix, value := n.entry(i)
		t.key = append(append(t.key[:0], n.prefix...), suffix...)
		if !visit(t.key, value) {
			return false, nil
		}
	}
	return true, nil
}

// Sum returns the totals of the keys from one up to, and without, a greater one.
func (t *Tree) Sum(from, to []byte) (Totals, error) {
	defer t.trim()
	return t.sum(t.root, from, to)
}

func (t *Tree) sum(n *node, from, to []byte) (sum Totals, err error) {
	if err := t.load(n); err != nil {
		return sum, err
	}
	if n.leaf {
		first, _ := n.search(from)
		end, _ := n.search(to)
		return t.sumLeaf(n.body, first, end), nil
	}
	first, last := n.childFor(from), n.childFor(to)
	for i := first; i <= last; i++ {
		part := n.children[i].totals
		if i == first || i == last {
			part, err = t.sum(n.children[i], from, to)
			if err != nil {
				return sum, err
			}
		}
		sum = sum.Plus(part)
	}
	return sum, nil
}

func (t *Tree) sumLeaf(b *body, first, end int) (sum Totals) {
	for i := first; i < end; i++ {
		_, value := b.entry(i)
		sum = sum.Plus(t.weigh(value))
	}
	return sum
}

// DeleteRange removes the keys from one up to, and without, a greater one.
func (t *Tree) DeleteRange(from, to []byte) error {
	defer t.trim()
	_, err := t.deleteRange(t.root, from, to)
	if err == nil {
		t.fitRoot()
	}
	return err
}

func (t *Tree) deleteRange(n *node, from, to []byte) (gone Totals, err error) {
	if err := t.load(n); err != nil {
		return gone, err
	}
	if n.leaf {
		first, _ := n.search(from)
		end, _ := n.search(to)
		gone = t.sumLeaf(n.body, first, end)
		n.remove(first, end)
	} else {
		gone, err = t.deleteChildren(n, from, to)
		if err != nil {
			return gone, err
		}
	}
	if gone.Count > 0 {
		n.totals = n.totals.Minus(gone)
		t.modified(n)
	}
	return gone, nil
}

func (t *Tree) deleteChildren(n *node, from, to []byte) (gone Totals, err error) {
	first, last := n.childFor(from), n.childFor(to)
	for i := first; i <= last; i++ {
		part := n.children[i].totals
		if i == first || i == last {
			part, err = t.deleteRange(n.children[i], from, to)
		} else {
			err = t.discardAll(n.children[i])
		}
		if err != nil {
			return gone, err
		}
		gone = gone.Plus(part)
	}
	if last > first {
		n.children = slices.Delete(n.children, first+1, last)
		n.measure()
		if err := t.fit(n, first+1); err != nil {
			return gone, err
		}
	}
	return gone, t.fit(n, first)
}

func (t *Tree) discardAll(n *node) error {
	if !n.leaf {
		if err := t.load(n); err != nil {
			return err
		}
		for _, child := range n.children {
			if err := t.discardAll(child); err != nil {
				return err
			}
		}
	}
	t.discard(n)
	return nil
}
