package message

import (
	"slices"
	"strings"
)

// An Index finds the values whose filters match a topic, in time that does not
// grow with the filters that do not. The zero value is empty and ready. Any
// number of goroutines may Match at once; the caller locks around Add and Remove.
type Index[T comparable] struct{ root node[T] }

// A node stands for the filters that begin with the levels on the way to it.
type node[T comparable] struct {
	named     map[string]*node[T]
	one, rest *node[T] // the levels + and #

	values []T       // of the filter that ends here
	places map[T]int // where each is in values, once they are too many to search
}

const searchedValues = 16

// Add files v under a valid filter, unless it is there already. It does not keep
// the filter's memory.
func (x *Index[T]) Add(filter string, v T) {
	n := &x.root
	for level := range strings.SplitSeq(filter, "/") {
		next := n.child(level)
		if next == nil {
			next = new(node[T])
			n.setChild(level, next)
		}
		n = next
	}
	if n.place(v) >= 0 {
		return
	}
	n.values = append(n.values, v)
	if n.places == nil && len(n.values) > searchedValues {
		n.places = make(map[T]int)
	}
	for i := len(n.places); n.places != nil && i < len(n.values); i++ {
		n.places[n.values[i]] = i
	}
}

// Remove undoes Add, and frees what only that filter needed.
func (x *Index[T]) Remove(filter string, v T) { x.root.remove(filter, v) }

// Match appends the values of every filter that matches topic to out, in no
// particular order: a value comes once for each such filter that it is under.
// It allocates only to grow out.
func (x *Index[T]) Match(topic string, out []T) []T {
	return x.root.match(topic, !hidden(topic), out)
}

func (n *node[T]) match(topic string, wildcards bool, out []T) []T {
	if wildcards && n.rest != nil {
		out = append(out, n.rest.values...)
	}
	if n.one == nil && len(n.named) == 0 {
		return out
	}
	level, below, more := strings.Cut(topic, "/")
	children := [2]*node[T]{n.named[level]}
	if wildcards {
		children[1] = n.one
	}
	for _, child := range children {
		switch {
		case child == nil:
		case more:
			out = child.match(below, true, out)
		case child.rest != nil:
			out = append(append(out, child.values...), child.rest.values...)
		default:
			out = append(out, child.values...)
		}
	}
	return out
}

func (n *node[T]) remove(filter string, v T) {
	level, below, more := strings.Cut(filter, "/")
	child := n.child(level)
	if child == nil {
		return
	}
	if more {
		child.remove(below, v)
	} else {
		child.removeValue(v)
	}
	if len(child.values) == 0 && len(child.named) == 0 && child.one == nil && child.rest == nil {
		n.setChild(level, nil)
	}
}

func (n *node[T]) removeValue(v T) {
	i, last := n.place(v), len(n.values)-1
	if i < 0 {
		return
	}
	n.values[i] = n.values[last]
	if n.places != nil {
		n.places[n.values[i]] = i
		delete(n.places, v)
	}
	n.values = slices.Delete(n.values, last, last+1)
	if last == 0 {
		n.values, n.places = nil, nil
	}
}

func (n *node[T]) place(v T) int {
	if n.places == nil {
		return slices.Index(n.values, v)
	}
	if i, ok := n.places[v]; ok {
		return i
	}
	return -1
}

func (n *node[T]) child(level string) *node[T] {
	switch level {
	case "+":
		return n.one
	case "#":
		return n.rest
	}
	return n.named[level]
}

func (n *node[T]) setChild(level string, child *node[T]) {
	switch {
	case level == "+":
		n.one = child
	case level == "#":
		n.rest = child
	case child == nil:
		delete(n.named, level)
	case n.named == nil:
		n.named = map[string]*node[T]{strings.Clone(level): child}
	default:
		n.named[strings.Clone(level)] = child
	}
}
