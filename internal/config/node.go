package config

import (
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/token"
)

type kind uint8

const (
	empty kind = iota
	scalar
	list
	section
)

// A node is a YAML value with its aliases resolved. A scalar stays text until the
// setting's type says how to read it, so that 007 and "no" can be names.
type node struct {
	position
	kind    kind
	text    string
	quoted  bool
	items   []*node
	entries []entry
	merged  []*node   // the sections after a << key
	comment *position // the # that stands where an empty node's value would
}

type entry struct {
	position
	key   string
	value *node
}

// A builder makes nodes of the parser's tree, and keeps its first fault.
type builder struct {
	anchors  map[string]*node // only finished nodes, so there are no cycles
	comments map[int]position // by line
	fault    *syntaxFault
}

func (b *builder) failf(at position, format string, args ...any) {
	if b.fault == nil {
		b.fault = faultAt(at, format, args...)
	}
}

func (b *builder) build(from ast.Node) *node {
	if from == nil || from.GetToken() == nil {
		return &node{position: fileStart}
	}
	t := from.GetToken()
	n := &node{position: positionOf(t)}
	switch from := from.(type) {
	case *ast.NullNode:
		if at, ok := b.comments[n.line]; ok && t.Type == token.ImplicitNullType {
			n.comment = &at
		}
	case *ast.AnchorNode:
		n = b.build(from.Value)
		b.anchors[b.build(from.Name).text] = n
	case *ast.AliasNode:
		name := b.build(from.Value).text
		if target, ok := b.anchors[name]; ok {
			return target
		}
		b.failf(n.position, "no anchor of this name comes before this alias; if the * is part of a value, put the value in quotes")
	case *ast.TagNode:
		if t.Value == "!!str" {
			return b.build(from.Value)
		}
		b.failf(n.position, "YAML reads a leading ! as a tag; put the value in quotes")
	case *ast.MappingKeyNode:
		return b.build(from.Value)
	case *ast.LiteralNode:
		n.kind, n.text = scalar, b.build(from.Value).text
	case *ast.SequenceNode:
		n.kind = list
		for _, item := range from.Values {
			n.items = append(n.items, b.build(item))
		}
	case *ast.MappingNode:
		n.kind = section
		for i, pair := range from.Values {
			key, value := b.build(pair.Key), b.build(pair.Value)
			if i == 0 && !from.IsFlowStyle {
				n.position = key.position
			}
			switch {
			case !pair.Key.IsMergeKey():
				n.entries = append(n.entries, entry{key.position, key.text, value})
			case value.kind == list:
				n.merged = append(n.merged, value.items...)
			default:
				n.merged = append(n.merged, value)
			}
		}
	default:
		n.kind, n.text = scalar, t.Value
		n.quoted = t.Type == token.SingleQuoteType || t.Type == token.DoubleQuoteType
	}
	return n
}

// locate returns where a fault about path belongs: at a scalar's value, or else at
// the innermost key on the path that the file has.
func (n *node) locate(path []any, offset int) position {
	at := n.position
	for _, step := range path {
		next := n.child(step)
		if next == nil {
			return at
		}
		n, at = next.value, next.position
	}
	if n.kind != scalar {
		return at
	}
	at = n.position
	if offset > 0 && n.quoted {
		offset++
	}
	at.column += offset
	return at
}

func (n *node) child(step any) *entry {
	if i, ok := step.(int); ok && n.kind != empty {
		if items := n.asList(); i < len(items) {
			return &entry{position: items[i].position, value: items[i]}
		}
	}
	for i := range n.entries {
		if n.entries[i].key == step {
			return &n.entries[i]
		}
	}
	return nil
}

// asList lets one value stand for a list of one.
func (n *node) asList() []*node {
	if n.kind == list {
		return n.items
	}
	return []*node{n}
}
