package pagetree

import (
	"bytes"

	"sluice/internal/message"
)

const pageSize = 4096

// The states of a page.
const (
	free     byte = iota
	fresh         // in the tree, and in no checkpoint
	kept          // in the tree, and in a checkpoint
	retired       // no longer in the tree, but in the latest checkpoint
	retiring      // only in checkpoints before the latest, which may not be durable yet
)

// pages knows the state of each page of the file.
type pages struct {
	states  []byte
	lowest  int // no page before it is free
	used    int // fresh or kept
	retired int
}

func pagesFor(length uint32) int { return (int(length) + pageSize - 1) / pageSize }

// take finds the first room for so many bytes, which keeps the end of the file free.
func (p *pages) take(length uint32) (page uint32) {
	run := make([]byte, pagesFor(length))
	at := bytes.Index(p.states[p.lowest:], run)
	if at < 0 {
		at = len(p.states) - p.lowest
		p.states = append(p.states, run...)
	}
	at += p.lowest
	if len(run) == 1 {
		p.lowest = at + 1
	}
	for i := range run {
		p.states[at+i] = fresh
	}
	p.used += len(run)
	return uint32(at)
}

func (p *pages) release(page, length uint32) {
	for i := int(page); i < int(page)+pagesFor(length); i++ {
		p.used--
		if p.states[i] == fresh {
			p.states[i], p.lowest = free, min(p.lowest, i)
		} else {
			p.states[i] = retired
			p.retired++
		}
	}
}

func (p *pages) turn(from, to byte) {
	for i, state := range p.states {
		if state == from {
			p.states[i] = to
		}
	}
}

// Space is what a tree takes of its file, in bytes.
type Space struct {
	File    int64
	Used    int64 // by the tree as it is now, once that is all written
	Retired int64 // that the next checkpoint will free
}

// Space returns what the tree takes of its file.
func (t *Tree) Space() Space {
	p := &t.pages
	return Space{File: int64(len(p.states)) * pageSize, Used: (int64(p.used) + t.unwritten) * pageSize, Retired: int64(p.retired) * pageSize}
}

// Checkpoint writes all that has changed, and returns what Open needs to find the tree
// as it is now. The caller syncs the file, stores the root, and then calls Durable.
// Meanwhile it may use the tree. An error here is a WriteErr, and does the tree no harm.
func (t *Tree) Checkpoint() (root []byte, err error) {
	t.writeErr = nil
	if err := t.write(t.root); err != nil {
		return nil, err
	}
	t.pages.turn(fresh, kept)
	t.pages.turn(retired, retiring)
	t.pages.retired = 0
	return appendChild(nil, t.root), nil
}

// Durable says that no checkpoint before the latest will be opened. Their pages become
// free, and the file gives back those at its end.
func (t *Tree) Durable() error {
	p := &t.pages
	p.turn(retiring, free)
	p.states, p.lowest = bytes.TrimRight(p.states, string(rune(free))), 0
	return t.opts.File.Truncate(int64(len(p.states)) * pageSize)
}

// Vacate has the next checkpoint move nodes from the end of the file to its free pages,
// so that the file can shrink. It moves as many as fit in half of the cache.
func (t *Tree) Vacate() error {
	defer t.trim()
	end, most := len(t.pages.states), int(t.opts.Cache/2/pageSize)
	for ; end > t.pages.used && most > 0; end-- {
		if state := t.pages.states[end-1]; state == fresh || state == kept {
			most--
		}
	}
	_, err := t.vacate(t.root, end)
	return err
}

func (t *Tree) vacate(n *node, end int) (moved bool, err error) {
	moved = n.length != 0 && int(n.page)+pagesFor(n.length) > end
	if n.leaf && !moved {
		return false, nil
	}
	if err := t.load(n); err != nil {
		return false, err
	}
	for _, child := range n.children {
		childMoved, err := t.vacate(child, end)
		if err != nil {
			return false, err
		}
		moved = moved || childMoved
	}
	if moved {
		t.modified(n)
	}
	return moved, nil
}

// Open returns the tree of a checkpoint, in a file of this size. It reads the inner
// nodes, which are a hundredth of it, to learn which pages are free.
func Open(opts Options, root []byte, fileSize int64) (*Tree, error) {
	f := message.Fields{Rest: root}
	t := &Tree{opts: opts, root: readChild(&f)}
	if f.Short {
		return nil, ErrDamaged
	}
	t.pages.states = make([]byte, fileSize/pageSize)
	if err := t.claim(t.root); err != nil {
		return nil, err
	}
	return t, nil
}

// claim marks the pages of n, and of all under it, as kept.
func (t *Tree) claim(n *node) error {
	p := &t.pages
	if n.length == 0 || int64(n.page)*pageSize+int64(n.length) > int64(len(p.states))*pageSize {
		return ErrDamaged
	}
	for i := int(n.page); i < int(n.page)+pagesFor(n.length); i++ {
		if p.states[i] != free {
			return ErrDamaged
		}
		p.states[i] = kept
		p.used++
	}
	if n.leaf {
		return nil
	}
	if err := t.load(n); err != nil {
		return err
	}
	for _, child := range n.children {
		if err := t.claim(child); err != nil {
			return err
		}
	}
	t.evict(n)
	return nil
}
