// Package mib gives names and meanings to OIDs and their values, from MIBs in SMIv1 or SMIv2.
// A MIB that cannot be read costs only what it defines from that line on. The roots of the tree,
// the common textual conventions, the system group, the interface tables and the standard traps
// are built in.
package mib

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"sluice/internal/config"
	"sluice/internal/wire/snmp"
)

// A Kind is what an object is for.
type Kind uint8

// The kinds.
const (
	Branch Kind = iota
	Notification
	Scalar
	Table
	Row
	Column
)

// An Object is a named OID.
type Object struct {
	Name  string
	OID   snmp.OID
	Kind  Kind
	Units string
	Table *Object // of a column

	syntax  syntax
	index   []*Object // of a row or a column
	implied bool      // the last of them is written with no length
}

// A Tree is a set of MIBs. It never changes, so goroutines may share one.
type Tree struct {
	// Digest differs between trees whose files do.
	Digest string

	root   node
	byName map[string]*Object // both NAME and MODULE::NAME
}

type node struct {
	object   *Object
	children map[uint32]*node
}

func (t *Tree) add(module string, o *Object) {
	n := &t.root
	for _, arc := range o.OID {
		if n.children == nil {
			n.children = map[uint32]*node{}
		}
		if n.children[arc] == nil {
			n.children[arc] = new(node)
		}
		n = n.children[arc]
	}
	if n.object == nil || o.Kind != Branch || n.object.Kind == Branch {
		n.object = o
	}
	t.byName[o.Name], t.byName[module+"::"+o.Name] = o, o
}

// link tells rows and columns from scalars, by their parents.
func (n *node) link(parent, grandparent *Object) {
	switch o := n.object; {
	case o == nil || o.Kind != Scalar || parent == nil:
	case parent.Kind == Table:
		o.Kind = Row
	case parent.Kind == Row:
		o.Kind, o.Table, o.index, o.implied = Column, grandparent, parent.index, parent.implied
	}
	for _, child := range n.children {
		child.link(n.object, parent)
	}
}

// nearest returns the object with the longest OID that oid starts with, or nil.
func (t *Tree) nearest(oid snmp.OID) (found *Object) {
	n := &t.root
	for _, arc := range oid {
		n = n.children[arc]
		if n == nil {
			break
		}
		if n.object != nil {
			found = n.object
		}
	}
	return found
}

// Object returns the object that has exactly this OID, or nil.
func (t *Tree) Object(oid snmp.OID) *Object {
	if o := t.nearest(oid); o != nil && len(o.OID) == len(oid) {
		return o
	}
	return nil
}

// Variable returns the scalar or column that a variable is an instance of, and the rest of the
// variable's OID. The object is nil if no MIB has it.
func (t *Tree) Variable(oid snmp.OID) (o *Object, instance snmp.OID) {
	o = t.nearest(oid)
	if o != nil && o.Kind == Branch && len(o.OID) == len(oid) { // a MIB may name an instance, as with sysUpTimeInstance
		o = t.nearest(oid[:len(oid)-1])
	}
	if o == nil || o.Kind != Scalar && o.Kind != Column {
		return nil, nil
	}
	return o, oid[len(o.OID):]
}

// Name returns what Parse takes for an OID: sysName, ifDescr.3, or else its numbers.
func (t *Tree) Name(oid snmp.OID) string {
	if o, instance := t.Variable(oid); o != nil {
		return o.InstanceName(instance)
	}
	if o := t.Object(oid); o != nil {
		return o.Name
	}
	return oid.String()
}

// InstanceName returns the name of one variable, which for a scalar is the object's own.
func (o *Object) InstanceName(instance snmp.OID) string {
	if len(instance) == 0 || o.Kind == Scalar && len(instance) == 1 && instance[0] == 0 {
		return o.Name
	}
	return string(instance.Append(append(append(make([]byte, 0, 64), o.Name...), '.')))
}

// Parse reads an OID as a user writes it: in numbers, or as NAME or MODULE::NAME with any numbers after it.
func (t *Tree) Parse(text string) (snmp.OID, error) {
	text = strings.TrimSpace(text)
	oid, ok := snmp.ParseOID(text)
	if !ok {
		name, rest, dotted := strings.Cut(text, ".")
		instance, ok := snmp.ParseOID(rest)
		if name == "" || !isLetter(name[0]) || dotted && !ok {
			return nil, fmt.Errorf("%q is not an OID; write it like 1.3.6.1.2.1.1.5.0, sysName or ifDescr.3", text)
		}
		root, err := t.lookUp(name)
		if err != nil {
			return nil, err
		}
		oid = root.Child(instance...)
	}
	if !oid.Valid() {
		return nil, fmt.Errorf("%q is not an OID that SNMP can carry; most begin with 1.3.6.1", text)
	}
	return oid, nil
}

func (t *Tree) lookUp(name string) (snmp.OID, error) {
	if o := t.byName[name]; o != nil {
		return o.OID, nil
	}
	if arc, ok := roots[name]; ok {
		return snmp.OID{arc}, nil
	}
	// What is built in stands for several modules, so it answers to any of their names.
	_, bare, _ := strings.Cut(name, "::")
	if o := t.byName["STANDARD::"+bare]; o != nil {
		return o.OID, nil
	}
	hint := config.Suggest(name, slices.Sorted(maps.Keys(t.byName)))
	if hint == "" {
		hint = "; add its MIB to mibs, or write the OID in numbers"
	}
	return nil, fmt.Errorf("no MIB defines %q%s", name, hint)
}
