//go:build !small

package codec

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/hamba/avro/v2"
	"github.com/twmb/franz-go/pkg/sr"

	"sluice/internal/message"
	"sluice/internal/reading"
)

// The library parses schemas. Values go straight between Avro and JSON here, since its Go values
// would forget the order of fields, the offset of a fault and the name of a field that does not fit.

var avroFormat = (&language{
	kind: sr.TypeAvro, contentType: "avro/binary", compile: compileAvro,
	load: func(s *Schemas, setup Setup) (schema, *schemaText, error) {
		data, err := setup.ReadFile(string(s.Schema))
		if err != nil {
			return nil, nil, err
		}
		if _, err := parseJSON(data); err != nil {
			return nil, nil, err
		}
		text := &schemaText{Type: sr.TypeAvro, Text: schemaFile(data)}
		compiled, err := compileAvro(s, text)
		return compiled, text, err
	},
}).format("avro")

// An avroType is a schema with its references resolved.
type avroType struct {
	kind avro.Type
	name string // if it has one

	fields   []avroField
	position map[string]int // of each field, or symbol
	symbols  []string
	items    *avroType // of an array or a map
	branches []*avroType
	size     int // of a fixed

	logical          avro.LogicalType
	tick             time.Duration // of a timestamp
	precision, scale int           // of a decimal
}

type avroField struct {
	name     string
	typ      *avroType
	optional bool
	absent   []byte // what is written for an optional field that a payload lacks
}

var avroTicks = map[avro.LogicalType]time.Duration{avro.TimestampMillis: time.Millisecond, avro.TimestampMicros: time.Microsecond}

func compileAvro(_ *Schemas, text *schemaText) (_ schema, err error) {
	var parsed avro.Schema
	known := new(avro.SchemaCache)
	for _, one := range text.flatten(nil) {
		parsed, err = avro.ParseWithCache(one.Text, "", known)
		if err != nil {
			return nil, err
		}
	}
	return newAvroType(parsed, map[string]*avroType{}), nil
}

func newAvroType(s avro.Schema, named map[string]*avroType) *avroType {
	if ref, ok := s.(*avro.RefSchema); ok {
		s = ref.Schema()
	}
	t := &avroType{kind: s.Type(), position: map[string]int{}}
	if n, ok := s.(avro.NamedSchema); ok {
		if known := named[n.FullName()]; known != nil {
			return known
		}
		t.name, named[n.FullName()] = n.FullName(), t
	}
	if l, ok := s.(avro.LogicalTypeSchema); ok && l.Logical() != nil {
		t.logical, t.tick = l.Logical().Type(), avroTicks[l.Logical().Type()]
		if decimal, ok := l.Logical().(*avro.DecimalLogicalSchema); ok {
			t.precision, t.scale = decimal.Precision(), min(decimal.Scale(), maxScale)
		}
	}
	switch s := s.(type) {
	case *avro.RecordSchema:
		for i, f := range s.Fields() {
			field := avroField{name: f.Name(), typ: newAvroType(f.Type(), named)}
			field.absent, field.optional = avroDefault(f)
			t.fields, t.position[f.Name()] = append(t.fields, field), i
		}
	case *avro.EnumSchema:
		t.symbols = s.Symbols()
		for i, symbol := range t.symbols {
			t.position[symbol] = i
		}
	case *avro.ArraySchema:
		t.items = newAvroType(s.Items(), named)
	case *avro.MapSchema:
		t.items = newAvroType(s.Values(), named)
	case *avro.UnionSchema:
		for _, branch := range s.Types() {
			t.branches = append(t.branches, newAvroType(branch, named))
		}
	case *avro.FixedSchema:
		t.size = s.Size()
	}
	return t
}

// avroDefault returns the encoded default of a field. One that has none may be absent if it can be null.
func avroDefault(f *avro.Field) (encoded []byte, ok bool) {
	union, isUnion := f.Type().(*avro.UnionSchema)
	if isUnion && f.Default() == nil {
		for i, branch := range union.Types() {
			if branch.Type() == avro.Null {
				return binary.AppendVarint(nil, int64(i)), true
			}
		}
	}
	if !f.HasDefault() || f.Default() == nil {
		return nil, f.Type().Type() == avro.Null
	}
	if isUnion {
		encoded, err := avro.Marshal(union.Types()[0], f.Default())
		return append([]byte{0}, encoded...), err == nil
	}
	encoded, err := avro.Marshal(f.Type(), f.Default())
	return encoded, err == nil
}

func (t *avroType) record() string { return t.name }

func (t *avroType) decode(data []byte, offset int) ([]byte, error) {
	r := avroReader{data: data, at: offset}
	b, err := r.value(make([]byte, 0, 3*len(data)), t, 0)
	if err == nil && r.at < len(data) {
		r.start, err = r.at, errors.New("more follows the value, so it was written with another schema")
	}
	if err != nil {
		return nil, at(r.start, err)
	}
	return b, nil
}

type avroReader struct {
	data  []byte
	at    int
	start int // of what was last read
}

func (r *avroReader) long() (int64, error) {
	v, n := binary.Varint(r.data[r.at:])
	r.start = r.at
	switch {
	case n == 0:
		return 0, errShort
	case n < 0:
		return 0, errors.New("the number has more than 64 bits")
	}
	r.at += n
	return v, nil
}

func (r *avroReader) take(n int64) ([]byte, error) {
	if n < 0 || n > int64(len(r.data)-r.at) {
		return nil, fmt.Errorf("%w for a value of %d bytes", errShort, n)
	}
	r.at += int(n)
	return r.data[r.at-int(n) : r.at], nil
}

func (r *avroReader) choice(choices int) (int, error) {
	n, err := r.long()
	if err == nil && (n < 0 || n >= int64(choices)) {
		return 0, fmt.Errorf("the schema has %d choices here, and the payload takes number %d", choices, n)
	}
	return int(n), err
}

func (r *avroReader) text(b []byte) ([]byte, error) {
	n, err := r.long()
	if err != nil {
		return nil, err
	}
	data, err := r.take(n)
	if err == nil && !utf8.Valid(data) {
		err = errors.New("the text is not UTF-8")
	}
	return reading.AppendString(b, message.Borrow(data)), err
}

func (r *avroReader) value(b []byte, t *avroType, depth int) (_ []byte, err error) {
	r.start = r.at
	switch {
	case depth > MaxDepth:
		return nil, errTooDeep
	case len(b) > MaxSize:
		return nil, errTooLarge
	}
	switch t.kind {
	case avro.Null:
		return append(b, "null"...), nil
	case avro.String:
		return r.text(b)
	case avro.Int, avro.Long:
		n, err := r.long()
		return t.appendWhole(b, n), err
	case avro.Enum:
		i, err := r.choice(len(t.symbols))
		if err != nil {
			return nil, err
		}
		return reading.AppendString(b, t.symbols[i]), nil
	case avro.Union:
		i, err := r.choice(len(t.branches))
		if err != nil {
			return nil, err
		}
		return r.value(b, t.branches[i], depth)
	case avro.Array, avro.Map:
		return r.blocks(b, t, depth)
	case avro.Record, avro.Error:
		b = append(b, '{')
		for i := range t.fields {
			b, err = r.value(appendKey(b, t.fields[i].name), t.fields[i].typ, depth+1)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", t.fields[i].name, err)
			}
			b = append(b, ',')
		}
		return closed(b, '}'), nil
	}
	return r.bytes(b, t)
}

// bytes reads the types that are so many bytes.
func (r *avroReader) bytes(b []byte, t *avroType) (_ []byte, err error) {
	n := int64(t.size)
	switch t.kind {
	case avro.Boolean:
		n = 1
	case avro.Float:
		n = 4
	case avro.Double:
		n = 8
	case avro.Bytes:
		n, err = r.long()
	}
	if err != nil {
		return nil, err
	}
	data, err := r.take(n)
	switch {
	case err != nil:
		return nil, err
	case t.kind == avro.Boolean && data[0] > 1:
		return nil, fmt.Errorf("the byte %02x is neither true nor false", data[0])
	case t.kind == avro.Boolean:
		return strconv.AppendBool(b, data[0] == 1), nil
	case t.kind == avro.Float:
		return appendValue(b, math.Float32frombits(binary.LittleEndian.Uint32(data))), nil
	case t.kind == avro.Double:
		return appendValue(b, math.Float64frombits(binary.LittleEndian.Uint64(data))), nil
	case t.logical != avro.Decimal:
		return appendBytes(b, data), nil
	case len(data) > maxDecimalBytes:
		return nil, fmt.Errorf("the decimal has more than %d bytes", maxDecimalBytes)
	}
	unscaled := new(big.Int).SetBytes(data)
	if len(data) > 0 && data[0] >= 0x80 {
		unscaled.Sub(unscaled, new(big.Int).Lsh(big.NewInt(1), 8*uint(len(data))))
	}
	return append(b, new(big.Rat).SetFrac(unscaled, powerOfTen(t.scale)).FloatString(t.scale)...), nil
}

const (
	maxDecimalBytes = 128
	maxScale        = 1000
	secondsPerDay   = 24 * 60 * 60
)

func powerOfTen(n int) *big.Int { return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(n)), nil) }

// appendWhole writes a time as text, unless its year has no four digits.
func (t *avroType) appendWhole(b []byte, n int64) []byte {
	var when time.Time
	layout := time.RFC3339Nano
	switch {
	case t.tick != 0:
		perSecond := int64(time.Second / t.tick)
		when = time.Unix(n/perSecond, n%perSecond*int64(t.tick)).UTC()
	case t.logical == avro.Date && n == int64(int32(n)):
		when, layout = time.Unix(n*secondsPerDay, 0).UTC(), time.DateOnly
	default:
		return strconv.AppendInt(b, n, 10)
	}
	if when.Year() < 0 || when.Year() > 9999 {
		return strconv.AppendInt(b, n, 10)
	}
	return append(when.AppendFormat(append(b, '"'), layout), '"')
}

func (r *avroReader) blocks(b []byte, t *avroType, depth int) ([]byte, error) {
	brackets := "[]"
	if t.kind == avro.Map {
		brackets = "{}"
	}
	b = append(b, brackets[0])
	for {
		n, err := r.long()
		if n < 0 { // the block's size in bytes follows
			n = -n
			_, err = r.long()
		}
		if err != nil || n == 0 {
			return closed(b, brackets[1]), err
		}
		for range n {
			if t.kind == avro.Map {
				b, err = r.text(b)
				b = append(b, ':')
			}
			if err == nil {
				b, err = r.value(b, t.items, depth+1)
			}
			if err != nil {
				return nil, err
			}
			b = append(b, ',')
		}
	}
}
