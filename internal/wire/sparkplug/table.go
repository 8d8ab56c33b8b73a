package sparkplug

import (
	"encoding/binary"
	"slices"
	"strings"

	"sluice/internal/message"
)

// The metrics that belong to the protocol, and measure nothing.
const (
	sessionMetric = "bdSeq"
	rebirthMetric = "Node Control/Rebirth"
)

// A definition is what a birth says of one metric.
type definition struct {
	name, unit string
	typ        Type
	alias      uint64
	hasAlias   bool
}

// A Table is the metrics that one birth declared. It never changes, and the zero Table has none.
type Table struct {
	metrics []definition
	byName  map[string]*definition
	byAlias map[uint64]*definition // nil for an alias that the birth gave to two metrics
}

func newTable(metrics []definition) *Table {
	t := &Table{metrics: metrics, byName: make(map[string]*definition, len(metrics)), byAlias: map[uint64]*definition{}}
	for i := range metrics {
		d := &metrics[i]
		t.byName[d.name] = d
		other, taken := t.byAlias[d.alias]
		switch {
		case !d.hasAlias:
		case !taken:
			t.byAlias[d.alias] = d
		case other != nil && other.name != d.name:
			t.byAlias[d.alias] = nil
		}
	}
	return t
}

// NewTable returns what a birth declares. It leaves out what is malformed, which Read reports.
func NewTable(birth *Payload) *Table {
	var metrics []definition
	seen, size := map[definition]bool{}, 0
	var declare func(m *Metric, prefix string, depth int)
	declare = func(m *Metric, prefix string, depth int) {
		if m.name == "" || len(prefix)+len(m.name) > maxName || len(metrics) == MaxMetrics || size > maxSize {
			return
		}
		d := definition{name: strings.Clone(prefix + m.name), typ: m.typ, alias: m.alias, hasAlias: m.hasAlias}
		var instance template
		if m.value.slot == templateSlot {
			instance, _ = parseTemplate(m.value.field, depth)
			d.typ = Template
		}
		if instance.definition || seen[d] { // a birth may have earlier values of a metric too
			return
		}
		seen[d] = true
		_ = eachProperty(m.properties, 0, func(key string, v any) error {
			if unit, ok := v.(string); ok && key == unitProperty && len(unit) <= maxName {
				d.unit = strings.Clone(unit)
			}
			return nil
		})
		metrics, size = append(metrics, d), size+len(d.name)+len(d.unit)
		for i := range instance.members {
			declare(&instance.members[i], d.name+"/", depth+1)
		}
	}
	for i := range birth.Metrics {
		declare(&birth.Metrics[i], "", 0)
	}
	return newTable(metrics)
}

// Len is how many metrics there are.
func (t *Table) Len() int { return len(t.metrics) }

// WithoutAliases returns a table that knows metrics by name only.
func (t *Table) WithoutAliases() *Table { return &Table{metrics: t.metrics, byName: t.byName} }

// Contradicts reports whether a payload gives an alias another name or type than the table does.
func (t *Table) Contradicts(p *Payload) bool {
	for i := range p.Metrics {
		m := &p.Metrics[i]
		if !m.hasAlias || m.name == "" && m.typ == 0 {
			continue
		}
		if d := t.byAlias[m.alias]; d != nil && (m.name != "" && m.name != d.name || m.name == "" && d.differs(m)) {
			return true
		}
	}
	return false
}

// Lacks reports whether a payload has a metric with only an alias, which the table does not have.
func (t *Table) Lacks(p *Payload) bool {
	return slices.ContainsFunc(p.Metrics, func(m Metric) bool { return m.name == "" && m.hasAlias && t.byAlias[m.alias] == nil })
}

// differs reports whether a metric states another type than was declared.
func (d *definition) differs(m *Metric) bool { return m.typ != 0 && d.typ != 0 && m.typ != d.typ }

// Confirmed returns a table with only those aliases that a later birth gives the same meaning.
func (t *Table) Confirmed(later *Table) *Table {
	both := t.WithoutAliases()
	both.byAlias = map[uint64]*definition{}
	for alias, d := range t.byAlias {
		if now := later.byAlias[alias]; d != nil && now != nil && now.name == d.name && now.typ == d.typ {
			both.byAlias[alias] = d
		}
	}
	return both
}

// Append appends the table's stored form, which ReadTable reads.
func (t *Table) Append(b []byte) []byte {
	b = binary.AppendUvarint(b, uint64(len(t.metrics)))
	for _, d := range t.metrics {
		kind := uint64(d.typ) << 1
		if d.hasAlias {
			kind |= 1
		}
		b = message.AppendField(message.AppendField(b, d.name), d.unit)
		b = binary.AppendUvarint(binary.AppendUvarint(b, kind), d.alias)
	}
	return b
}

// ReadTable returns a table that points into what f reads.
func ReadTable(f *message.Fields) *Table {
	var metrics []definition
	for range f.Count() {
		name, unit, kind := f.Text(), f.Text(), f.Uvarint()
		metrics = append(metrics, definition{name: name, unit: unit, typ: Type(kind >> 1), hasAlias: kind&1 != 0, alias: f.Uvarint()})
	}
	return newTable(metrics)
}
