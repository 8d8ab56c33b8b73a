package sparkplug

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"

	"sluice/internal/message"
)

// The limits on one payload.
const (
	MaxMetrics = 100_000
	maxSize    = 16 << 20 // also once it is inflated
	maxDepth   = 16       // of templates, and of property sets
	maxName    = 1024     // bytes of a metric's whole name, or of a unit
)

// The numbers of the fields of a Payload and of a Metric.
const (
	payloadTime, payloadMetric, payloadSeq, payloadUUID, payloadBody = 1, 2, 3, 4, 5

	metricName, metricAlias, metricTime, metricType = 1, 2, 3, 4
	metricHistorical, metricTransient, metricNull   = 5, 6, 7
	metricMetadata, metricProperties                = 8, 9
	metricValue                                     = 10 // and those after it, in the order of slots
)

// A field is one field of a Protobuf message. The zero field is one that is absent.
type field struct {
	number protowire.Number
	kind   protowire.Type
	bits   uint64 // unless it has a length
	bytes  []byte
	offset int // of bytes in the payload
}

func (f field) errorf(format string, args ...any) error {
	return fmt.Errorf("at byte %d: %s", f.offset, fmt.Sprintf(format, args...))
}

// text points into the payload.
func (f field) text() (string, error) {
	if !utf8.Valid(f.bytes) {
		return "", f.errorf("the text is not UTF-8")
	}
	return message.Borrow(f.bytes), nil
}

// each visits the fields of the message that f holds.
func (f field) each(visit func(field) error) error {
	for at := 0; at < len(f.bytes); {
		number, kind, n := protowire.ConsumeTag(f.bytes[at:])
		inner := field{number: number, kind: kind, offset: f.offset + at}
		if n < 0 {
			return inner.errorf("this is not the start of a Protobuf field")
		}
		at += n
		switch rest := f.bytes[at:]; kind {
		case protowire.VarintType:
			inner.bits, n = protowire.ConsumeVarint(rest)
		case protowire.Fixed64Type:
			inner.bits, n = protowire.ConsumeFixed64(rest)
		case protowire.Fixed32Type:
			var bits uint32
			bits, n = protowire.ConsumeFixed32(rest)
			inner.bits = uint64(bits)
		case protowire.BytesType:
			inner.bytes, n = protowire.ConsumeBytes(rest)
		default:
			return inner.errorf("field %d has the wire type %d, which Sparkplug does not use", number, kind)
		}
		if n < 0 {
			return inner.errorf("field %d runs past the end of its message", number)
		}
		at += n
		inner.offset = f.offset + at - len(inner.bytes)
		if kind != protowire.BytesType {
			inner.offset -= n
		}
		if err := visit(inner); err != nil {
			return err
		}
	}
	return nil
}

// A Payload points into the bytes that it was parsed from.
type Payload struct {
	Time    uint64 // in Unix milliseconds, or zero
	Seq     uint64
	HasSeq  bool
	Metrics []Metric
}

// A Metric is a metric whose value has yet to be read, since that may take its birth's type.
type Metric struct {
	name     string
	alias    uint64
	hasAlias bool
	time     uint64
	typ      Type
	value    value

	historical, transient, null bool
	metadata, properties        field
	whole                       field
}

// Parse reads a payload, which may be compressed in the way of Eclipse Tahu.
func Parse(data []byte) (*Payload, error) {
	p, uuid, body, err := parse(data)
	if err != nil || uuid != "SPBV1.0_COMPRESSED" {
		return p, err
	}
	data, err = p.inflate(body)
	if err != nil {
		return nil, body.errorf("the body cannot be inflated: %v", err)
	}
	p, _, _, err = parse(data)
	return p, err
}

func parse(data []byte) (p *Payload, uuid string, body field, err error) {
	if len(data) > maxSize {
		return nil, "", body, fmt.Errorf("the payload is over %d MiB", maxSize>>20)
	}
	p = &Payload{Metrics: make([]Metric, 0, countMetrics(data))}
	err = field{bytes: data}.each(func(f field) error {
		switch f.number {
		case payloadTime:
			p.Time = f.bits
		case payloadSeq:
			p.Seq, p.HasSeq = f.bits, true
		case payloadUUID:
			uuid = string(f.bytes)
		case payloadBody:
			body = f
		case payloadMetric:
			if len(p.Metrics) == MaxMetrics {
				return f.errorf("the payload has more than %d metrics", MaxMetrics)
			}
			p.Metrics = append(p.Metrics, Metric{})
			return p.Metrics[len(p.Metrics)-1].parse(f)
		}
		return nil
	})
	if err == nil && len(p.Metrics) == 0 && len(body.bytes) > 0 && uuid != "SPBV1.0_COMPRESSED" {
		p.Metrics = []Metric{{name: "body", typ: Bytes, value: value{bytesSlot, body}}}
	}
	return p, uuid, body, err
}

// countMetrics is cheaper than growing a list of them.
func countMetrics(data []byte) (n int) {
	_ = field{bytes: data}.each(func(f field) error { // parse reports the fault
		if f.number == payloadMetric {
			n++
		}
		return nil
	})
	return min(n, MaxMetrics)
}

func (p *Payload) inflate(body field) (_ []byte, err error) {
	var r io.Reader
	if len(p.Metrics) > 0 && strings.EqualFold(string(p.Metrics[0].value.bytes), "GZIP") {
		r, err = gzip.NewReader(bytes.NewReader(body.bytes))
	} else {
		r, err = zlib.NewReader(bytes.NewReader(body.bytes))
	}
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(r, maxSize+1))
}

func (m *Metric) parse(whole field) error {
	if whole.kind != protowire.BytesType {
		return whole.errorf("a number stands where a metric belongs")
	}
	m.whole = whole
	return whole.each(func(f field) (err error) {
		switch f.number {
		case metricName:
			m.name, err = f.text()
		case metricAlias:
			m.alias, m.hasAlias = f.bits, true
		case metricTime:
			m.time = f.bits
		case metricType:
			m.typ = Type(f.bits)
		case metricHistorical:
			m.historical = f.bits != 0
		case metricTransient:
			m.transient = f.bits != 0
		case metricNull:
			m.null = f.bits != 0
		case metricMetadata:
			m.metadata = f
		case metricProperties:
			m.properties = f
		default:
			err = m.value.take(f, metricValue, templateSlot)
		}
		return err
	})
}

// The fields of a Template.
const templateMetric, templateParameter, templateIsDefinition = 2, 3, 5

// A template is an instance of a user-defined type, or the type's definition.
type template struct {
	members    []Metric
	parameters []field
	definition bool
}

var errTooDeep = fmt.Errorf("it nests more than %d deep", maxDepth)

func parseTemplate(whole field, depth int) (t template, err error) {
	if depth >= maxDepth {
		return t, whole.errorf("%v", errTooDeep)
	}
	err = whole.each(func(f field) error {
		if len(t.members)+len(t.parameters) == MaxMetrics {
			return errors.New("the template has too many members")
		}
		switch f.number {
		case templateMetric:
			t.members = append(t.members, Metric{})
			return t.members[len(t.members)-1].parse(f)
		case templateParameter:
			t.parameters = append(t.parameters, f)
		case templateIsDefinition:
			t.definition = f.bits != 0
		}
		return nil
	})
	return t, err
}

// Session returns the bdSeq by which a death is matched to its birth.
func (p *Payload) Session() (bdSeq uint64, ok bool) {
	for i := range p.Metrics {
		if m := &p.Metrics[i]; m.name == sessionMetric {
			return m.value.bits, true
		}
	}
	return 0, false
}

// UsesAliases reports whether the name of any value might have to come from a birth.
func (p *Payload) UsesAliases() bool {
	for i := range p.Metrics {
		if p.Metrics[i].usesAliases(0) {
			return true
		}
	}
	return false
}

func (m *Metric) usesAliases(depth int) bool {
	if m.name == "" || m.value.slot != templateSlot {
		return m.name == ""
	}
	t, _ := parseTemplate(m.value.field, depth) // reading it reports the fault
	for i := range t.members {
		if t.members[i].usesAliases(depth + 1) {
			return true
		}
	}
	return false
}

// Append appends the payload, with each metric as it came.
func (p *Payload) Append(b []byte) []byte {
	if p.Time != 0 {
		b = appendVarint(b, payloadTime, p.Time)
	}
	for i := range p.Metrics {
		b = appendBytes(b, payloadMetric, p.Metrics[i].whole.bytes)
	}
	if p.HasSeq {
		b = appendVarint(b, payloadSeq, p.Seq)
	}
	return b
}

func appendVarint(b []byte, number protowire.Number, n uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(b, number, protowire.VarintType), n)
}

func appendBytes(b []byte, number protowire.Number, data []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(b, number, protowire.BytesType), data)
}
