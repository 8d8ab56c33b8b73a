package pagetree

import "slices"

// fit follows a change to n's i'th child. It removes the child if it is empty, splits it
// if it has outgrown a page, and joins it to a neighbour if it has just become small.
func (t *Tree) fit(n *node, i int) error {
	child := n.children[i]
	switch {
	case child.totals.Count == 0:
		n.children = slices.Delete(n.children, i, i+1)
		n.measure()
		return t.discardAll(child)
	case child.oversize():
		n.children = slices.Replace(n.children, i, i+1, t.split(child)...)
		n.measure()
	case child.shrunk:
		child.shrunk = false
		if len(n.children) == 1 {
			return nil
		}
		i = min(i, len(n.children)-2)
		joined, err := t.join(n.children[i], n.children[i+1])
		if err != nil {
			return err
		}
		n.children = slices.Replace(n.children, i, i+2, t.split(joined)...)
		n.measure()
	}
	return nil
}

// fitRoot makes the tree taller or shorter, if a change calls for that.
func (t *Tree) fitRoot() {
	for t.root.body != nil {
		switch old := t.root; {
		case old.oversize():
			t.root = t.newInner("", t.split(old))
		case old.leaf || len(old.children) > 1:
			return
		case len(old.children) == 1:
			t.root = old.children[0]
			t.root.low = ""
			t.discard(old)
		default:
			t.root = t.newNode(&body{}, true)
			t.discard(old)
		}
	}
}

// split returns n, or the nodes that replace it if it is oversize.
func (t *Tree) split(n *node) []*node {
	if !n.oversize() {
		return []*node{n}
	}
	var left, right *node
	if n.leaf {
		at := len(n.offsets) / 2
		if n.rising { // more keys will follow the latest, and none come before it, so leave a full leaf
			at = min(n.inserted, len(n.offsets)-1)
		}
		before, after := n.key(at-1), n.key(at)
		left = t.newLeaf(n.low, n.body, 0, at)
		right = t.newLeaf(string(after[:commonLength(before, after)+1]), n.body, at, len(n.offsets))
	} else {
		at := len(n.children) / 2
		left = t.newInner(n.low, slices.Clone(n.children[:at]))
		right = t.newInner(n.children[at].low, slices.Clone(n.children[at:]))
	}
	t.discard(n)
	return append(t.split(left), t.split(right)...)
}

// join returns the node that replaces two neighbours. It may be oversize.
func (t *Tree) join(left, right *node) (joined *node, err error) {
	if err := t.load(left); err != nil {
		return nil, err
	}
	if err := t.load(right); err != nil {
		return nil, err
	}
	if left.leaf {
		prefix := left.prefix[:commonLength(left.prefix, right.prefix)]
		b := &body{prefix: prefix, size: len(prefix), data: make([]byte, 0, left.size+right.size)}
		b.appendFrom(left.body, 0, len(left.offsets))
		b.appendFrom(right.body, 0, len(right.offsets))
		joined = t.newNode(b, true)
		joined.low, joined.totals = left.low, left.totals.Plus(right.totals)
	} else {
		if len(right.children) > 0 {
			right.children[0].low = right.low
		}
		joined = t.newInner(left.low, slices.Concat(left.children, right.children))
	}
	t.discard(left)
	t.discard(right)
	return joined, nil
}

// newLeaf copies a range of a leaf's entries, under the longest prefix that they have.
func (t *Tree) newLeaf(low string, from *body, first, end int) *node {
	prefix := from.key(first)
	prefix = prefix[:commonLength(prefix, from.key(end-1))]
	b := &body{
		prefix: prefix, size: len(prefix), offsets: make([]uint32, 0, end-first),
		data: make([]byte, 0, from.size/len(from.offsets)*(end-first)+pageSize/16),
	}
	b.appendFrom(from, first, end)
	n := t.newNode(b, true)
	n.low, n.totals = low, t.sumLeaf(b, 0, end-first)
	return n
}

func (t *Tree) newInner(low string, children []*node) *node {
	b := &body{children: children}
	b.measure()
	n := t.newNode(b, false)
	n.low = low
	for _, child := range children {
		n.totals = n.totals.Plus(child.totals)
	}
	return n
}
