package mib

import (
	"cmp"
	"fmt"
	"slices"

	"sluice/internal/wire/snmp"
)

// Where several MIBs define one OID or name, that of the highest rank is used. The standard
// definitions are those of SMIv2, so they have display hints that RFC 1213's lack.
const (
	rankSMIv1 = iota
	rankStandard
	rankSMIv2
)

const (
	sequenceOf   = "SEQUENCE OF"
	maxTypeChain = 32
)

var (
	roots = map[string]uint32{"ccitt": 0, "iso": 1, "joint-iso-ccitt": 2}

	// bases are the types that need no definition, by the first word of their names.
	bases = map[string]base{
		"INTEGER": integer, "Integer32": integer, "Unsigned32": integer, "UInteger32": integer, "Gauge": integer, "Gauge32": integer,
		"Counter": integer, "Counter32": integer, "Counter64": integer, "TimeTicks": integer,
		"OCTET": octets, "BITS": bitSet, "OBJECT": identifier, "IpAddress": address,
		"NetworkAddress": unknown, "Opaque": unknown, "BIT": unknown, "CHOICE": unknown, "SEQUENCE": unknown, sequenceOf: unknown,
	}
)

// A resolver joins modules into a tree. MIBs often leave a name out of their imports, or import
// it from a module that has since been renamed, so a name is sought in all of them in the end.
type resolver struct {
	modules     map[string]*module
	standard    *module
	definitions map[string]*definition
	types       map[string]*module
}

// resolve takes the standard module first.
func resolve(modules []*module) *Tree {
	r := resolver{map[string]*module{}, modules[0], map[string]*definition{}, map[string]*module{}}
	modules = slices.Clone(modules)
	slices.SortStableFunc(modules, func(a, b *module) int { return cmp.Compare(a.rank, b.rank) })
	for _, m := range modules {
		if other := r.modules[m.name]; other == nil || m.fault == nil {
			r.modules[m.name] = m
		}
		for _, d := range m.definitions {
			r.definitions[d.name] = d
		}
		for name := range m.types {
			r.types[name] = m
		}
	}
	t := &Tree{byName: map[string]*Object{}}
	for _, m := range modules {
		for _, d := range m.definitions {
			if o := r.object(d, 0); o != nil {
				t.add(m.name, o)
			}
		}
	}
	for _, m := range modules {
		for _, d := range m.definitions {
			r.index(d)
		}
	}
	t.root.link(nil, nil)
	return t
}

func (r *resolver) definition(m *module, name string) *definition {
	if d := m.byName[name]; d != nil {
		return d
	}
	if from := r.modules[m.imports[name]]; from != nil && from.byName[name] != nil {
		return from.byName[name]
	}
	return r.definitions[name]
}

func (m *module) faultAt(line int, format string, args ...any) {
	if m.fault == nil {
		m.fault = &Fault{m.file, line, fmt.Sprintf(format, args...)}
	}
}

func (r *resolver) missing(m *module, line int, name string) {
	switch from := m.imports[name]; {
	case from == "":
		m.faultAt(line, "%.60s is not defined", name)
	case r.modules[from] == nil:
		m.faultAt(line, "%.60s comes from %.60s, which is not among the MIBs", name, from)
	default:
		m.faultAt(line, "%.60s comes from %.60s, which does not define it or does not load", name, from)
	}
}

func (r *resolver) object(d *definition, depth int) *Object {
	if d.resolved {
		return d.object
	}
	if d.resolving || depth > snmp.MaxArcs {
		d.module.faultAt(d.line, "the OID of %.60s never reaches the root", d.name)
		return nil
	}
	d.resolving = true
	oid := r.oid(d, depth)
	d.resolved = true
	if len(oid) == 0 {
		return nil
	}
	d.object = &Object{Name: d.name, OID: oid, Units: d.units}
	switch {
	case d.macro == "NOTIFICATION-TYPE" || d.macro == "TRAP-TYPE":
		d.object.Kind = Notification
	case d.syntax == nil:
	case d.syntax.name == sequenceOf:
		d.object.Kind = Table
	default: // its place in the tree may yet make it a row or a column
		d.object.Kind, d.object.syntax = Scalar, r.syntax(d.module, d.syntax)
	}
	return d.object
}

func (r *resolver) oid(d *definition, depth int) (oid snmp.OID) {
	root, isRoot := roots[d.parent]
	parent := r.definition(d.module, d.parent)
	switch {
	case d.parent == "":
		oid = d.arcs
	case isRoot:
		oid = snmp.OID{root}.Child(d.arcs...)
	case parent == nil || r.object(parent, depth+1) == nil:
		r.missing(d.module, d.line, d.parent)
	default:
		oid = parent.object.OID.Child(d.arcs...)
	}
	if len(oid) > snmp.MaxArcs {
		d.module.faultAt(d.line, "the OID of %.60s has more than %d numbers", d.name, snmp.MaxArcs)
		return nil
	}
	return oid
}

// syntax follows a type to its base. What is said nearest to the object counts.
func (r *resolver) syntax(m *module, t *typeRef) (s syntax) {
	for range maxTypeChain {
		s.hint, s.size = cmp.Or(s.hint, t.hint), cmp.Or(s.size, t.size)
		if s.labels == nil {
			s.labels = t.labels
		}
		if base, ok := bases[t.name]; ok {
			s.base = base
			return s
		}
		if known := r.standard.types[t.name]; known != nil {
			s.convention, s.hint = cmp.Or(s.convention, t.name), cmp.Or(s.hint, known.hint)
		}
		home := r.types[t.name]
		for _, nearer := range []*module{r.modules[m.imports[t.name]], m} {
			if nearer != nil && nearer.types[t.name] != nil {
				home = nearer
			}
		}
		if home == nil {
			r.missing(m, t.line, t.name)
			return s
		}
		m, t = home, home.types[t.name]
	}
	m.faultAt(t.line, "the type %.60s is defined by itself", t.name)
	return syntax{}
}

// index gives a row the objects that its instances are made of, if they are all known.
func (r *resolver) index(d *definition) {
	from := d
	if d.augments != "" {
		from = r.definition(d.module, d.augments)
	}
	if from == nil {
		r.missing(d.module, d.line, d.augments)
	}
	if d.object == nil || from == nil {
		return
	}
	var index []*Object
	for _, name := range from.index {
		part := r.definition(from.module, name)
		if part == nil || part.object == nil {
			if _, bare := bases[name]; !bare { // SMIv1 lets a type stand for an object
				r.missing(from.module, from.line, name)
			}
			return
		}
		index = append(index, part.object)
	}
	d.object.index, d.object.implied = index, from.implied
}
