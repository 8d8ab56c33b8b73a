package sparkplug

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"sluice/internal/reading"
)

const (
	unitProperty    = "engUnit"
	qualityProperty = "Quality"

	maxTags     = 256      // of one reading
	maxReadings = 32 << 20 // bytes that one payload makes
)

// ErrUnknownAlias is in the error for a metric whose alias the table does not have.
var ErrUnknownAlias = errors.New("no birth that is known to be in force has it")

// Readings are what a payload holds.
type Readings struct {
	JSON [][]byte

	// Unread has the metrics that could not be read, and Err says why the first could not.
	Unread []Metric
	Err    error
	// NeedsBirth says that a birth would have let more be read.
	NeedsBirth bool
}

// A reader makes readings of one payload.
type reader struct {
	table *Table
	json  []byte
	ends  []int // of each reading in json
}

// Read makes a reading of each value. One with no time, in a payload with none, gets arrived.
func (t *Table) Read(p *Payload, source string, arrived time.Time) (all Readings) {
	r := reader{table: t, json: make([]byte, 0, min(len(p.Metrics)*(128+len(source)), 1<<20)), ends: make([]int, 0, len(p.Metrics))}
	for i := range p.Metrics {
		m, size, count := &p.Metrics[i], len(r.json), len(r.ends)
		err := r.metric(m, "", reading.Reading{Source: source, Time: arrived}, p.Time, 0)
		if err != nil {
			r.json, r.ends = r.json[:size], r.ends[:count]
			all.Unread, all.Err = append(all.Unread, *m), cmp.Or(all.Err, err)
			all.NeedsBirth = all.NeedsBirth || errors.Is(err, ErrUnknownAlias) || errors.Is(err, errUntyped)
		}
	}
	all.JSON = r.split()
	return all
}

func (r *reader) split() [][]byte {
	all, start := make([][]byte, len(r.ends)), 0
	for i, end := range r.ends {
		all[i], start = r.json[start:end:end], end
	}
	return all
}

func (r *reader) add(one *reading.Reading) {
	r.json = one.AppendJSON(r.json)
	r.ends = append(r.ends, len(r.json))
}

// metric starts from what a template passes on to its members: its time, quality and tags.
func (r *reader) metric(m *Metric, prefix string, one reading.Reading, milliseconds uint64, depth int) error {
	var d *definition
	switch {
	case m.name != "":
		one.Name = prefix + m.name
		d = r.table.byName[one.Name]
	case !m.hasAlias:
		return m.whole.errorf("the metric has neither a name nor an alias")
	case r.table.byAlias[m.alias] == nil:
		return fmt.Errorf("at byte %d: alias %d has no name, as %w", m.whole.offset, m.alias, ErrUnknownAlias)
	case r.table.byAlias[m.alias].differs(m):
		return fmt.Errorf("at byte %d: alias %d has no name with this type, as %w", m.whole.offset, m.alias, ErrUnknownAlias)
	default:
		d = r.table.byAlias[m.alias]
		one.Name = d.name
	}
	if one.Name == sessionMetric || one.Name == rebirthMetric {
		return nil
	}
	if d == nil {
		d = new(definition)
	}
	milliseconds = cmp.Or(m.time, milliseconds)
	err := r.describe(m, d, &one, milliseconds)
	if err == nil && m.value.slot == templateSlot {
		return r.template(m, one, milliseconds, depth)
	}
	if err == nil && !m.null {
		one.Value, err = m.value.read(cmp.Or(m.typ, d.typ))
	}
	if err != nil {
		return fmt.Errorf("metric %.100q: %w", one.Name, err)
	}
	r.add(&one)
	return nil
}

func (r *reader) template(m *Metric, one reading.Reading, milliseconds uint64, depth int) error {
	t, err := parseTemplate(m.value.field, depth)
	if err != nil || t.definition {
		return err
	}
	for _, f := range t.parameters {
		name, v, err := readParameter(f)
		if err == nil && v != nil {
			err = tag(&one, name, v)
		}
		if err != nil {
			return fmt.Errorf("a parameter of %.100q: %w", one.Name, err)
		}
	}
	for i := range t.members {
		if err := r.metric(&t.members[i], one.Name+"/", one, milliseconds, depth+1); err != nil {
			return err
		}
	}
	return nil
}

// metadataTags names the fields of a MetaData.
var metadataTags = [...]string{1: "multi_part", "content_type", "size", "part", "file_name", "file_type", "md5", "description"}

// describe gives a reading all but its value.
func (r *reader) describe(m *Metric, d *definition, one *reading.Reading, milliseconds uint64) (err error) {
	switch {
	case len(one.Name) > maxName:
		return fmt.Errorf("the name is over %d bytes", maxName)
	case len(r.ends) >= MaxMetrics || len(r.json) > maxReadings:
		return fmt.Errorf("the payload makes more than %d readings, or more than %d MiB of them", MaxMetrics, maxReadings>>20)
	case milliseconds != 0:
		one.Time, err = instant(milliseconds)
	}
	if d.unit != "" {
		err = cmp.Or(err, tag(one, "unit", d.unit))
	}
	if m.historical {
		err = cmp.Or(err, tag(one, "historical", "true"))
	}
	if m.transient {
		err = cmp.Or(err, tag(one, "transient", "true"))
	}
	err = cmp.Or(err, m.metadata.each(func(f field) error {
		switch {
		case int(f.number) >= len(metadataTags):
			return nil
		case f.number == 1:
			return tag(one, metadataTags[f.number], f.bits != 0)
		case f.bytes == nil:
			return tag(one, metadataTags[f.number], f.bits)
		}
		return tag(one, metadataTags[f.number], string(f.bytes))
	}))
	return cmp.Or(err, eachProperty(m.properties, 0, func(key string, v any) error {
		switch key {
		case qualityProperty:
			one.Quality = max(one.Quality, quality(v))
			return nil
		case unitProperty:
			key = "unit"
		}
		return tag(one, key, v)
	}))
}

// quality reads the specification's three codes. Any other is not known to be good.
func quality(code any) reading.Quality {
	switch fmt.Sprint(code) {
	case "192":
		return reading.Good
	case "0":
		return reading.Bad
	case "500":
		return reading.Stale
	}
	return reading.Uncertain
}

// tag sets a tag without writing to the list, which the members of a template share.
func tag(one *reading.Reading, name string, v any) error {
	text, isText := v.(string)
	if !isText {
		encoded, _ := reading.AppendValue(nil, v) // every value that is read can be written
		text = string(encoded)
	}
	if len(one.Tags) == maxTags {
		return errors.New("it has more than " + strconv.Itoa(maxTags) + " properties and parameters")
	}
	others := slices.DeleteFunc(slices.Clone(one.Tags), func(t reading.Tag) bool { return t.Name == name })
	one.Tags = append(others, reading.Tag{Name: name, Value: text})
	return nil
}

// Stale returns a reading with no value for each metric, as is owed when its source has died.
func (t *Table) Stale(source string, at time.Time) [][]byte {
	var r reader
	for i := range t.metrics {
		d := &t.metrics[i]
		if d.typ == Template || d.name == sessionMetric || d.name == rebirthMetric || t.byName[d.name] != d {
			continue
		}
		one := reading.Reading{Source: source, Name: d.name, Time: at, Quality: reading.Stale}
		if d.unit != "" {
			one.Tags = []reading.Tag{{Name: "unit", Value: d.unit}}
		}
		r.add(&one)
	}
	return r.split()
}

// When returns the payload's time, or else arrived.
func (p *Payload) When(arrived time.Time) time.Time {
	at, err := instant(p.Time)
	if p.Time == 0 || err != nil {
		return arrived
	}
	return at
}
