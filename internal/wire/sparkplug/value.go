package sparkplug

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"sluice/internal/reading"
)

// A Type is one of the specification's data types. The zero Type is one that is not known.
type Type uint32

// The types. An array of Int8 to Boolean is that type plus arrayOffset.
const (
	Int8 Type = 1 + iota
	Int16
	Int32
	Int64
	UInt8
	UInt16
	UInt32
	UInt64
	Float
	Double
	Boolean
	String
	DateTime
	Text
	UUID
	DataSet
	Bytes
	File
	Template
	PropertySet
	PropertySetList

	arrayOffset        = 21
	BooleanArray  Type = 32
	StringArray   Type = 33
	DateTimeArray Type = 34
)

// A slot is one of the fields that a value may be in. Their order is the same in every message.
type slot uint8

const (
	noSlot slot = iota
	intSlot
	longSlot
	floatSlot
	doubleSlot
	booleanSlot
	stringSlot
	bytesSlot   // in a property, a set of them
	dataSetSlot // in a property, a list of sets
	templateSlot
)

var wireTypes = [...]protowire.Type{
	floatSlot: protowire.Fixed32Type, doubleSlot: protowire.Fixed64Type, stringSlot: protowire.BytesType,
	bytesSlot: protowire.BytesType, dataSetSlot: protowire.BytesType, templateSlot: protowire.BytesType,
}

// types has each type's name, its slot, and its size in an array.
var types = [...]struct {
	name string
	slot slot
	size int
}{
	{"Unknown", noSlot, 0},
	{"Int8", intSlot, 1}, {"Int16", intSlot, 2}, {"Int32", intSlot, 4}, {"Int64", longSlot, 8},
	{"UInt8", intSlot, 1}, {"UInt16", intSlot, 2}, {"UInt32", intSlot, 4}, {"UInt64", longSlot, 8},
	{"Float", floatSlot, 4}, {"Double", doubleSlot, 8}, {"Boolean", booleanSlot, 0}, {"String", stringSlot, 0},
	{"DateTime", longSlot, 8}, {"Text", stringSlot, 0}, {"UUID", stringSlot, 0}, {"DataSet", dataSetSlot, 0},
	{"Bytes", bytesSlot, 0}, {"File", bytesSlot, 0}, {"Template", templateSlot, 0},
	{"PropertySet", noSlot, 0}, {"PropertySetList", noSlot, 0},
}

// item returns the type of an array's items, or zero if t is no array.
func (t Type) item() Type {
	switch {
	case t == DateTimeArray:
		return DateTime
	case t > PropertySetList && t < DateTimeArray:
		return t - arrayOffset
	}
	return 0
}

func (t Type) slot() slot {
	switch {
	case t.item() != 0:
		return bytesSlot
	case t <= PropertySetList:
		return types[t].slot
	}
	return noSlot
}

func (t Type) String() string {
	switch {
	case t.item() != 0:
		return t.item().String() + "Array"
	case t <= PropertySetList:
		return types[t].name
	}
	return "type " + strconv.FormatUint(uint64(t), 10)
}

// ParseType reads a type's name, in any letter case.
func ParseType(name string) (Type, error) {
	for t := Int8; t <= DateTimeArray; t++ {
		if strings.EqualFold(name, t.String()) {
			return t, nil
		}
	}
	return 0, fmt.Errorf("%.40q is not a Sparkplug type, such as Int32, Double, Boolean or String", name)
}

// A value is the field that holds one, if there is any.
type value struct {
	slot slot
	field
}

// take keeps f if it is among a message's slots, of which the first has this number.
func (v *value) take(f field, first protowire.Number, last slot) error {
	if f.number < first || f.number >= first+protowire.Number(last) {
		return nil
	}
	*v = value{slot(f.number-first) + intSlot, f}
	if f.kind != wireTypes[v.slot] {
		return f.errorf("the value in field %d has the wrong wire type", f.number)
	}
	return nil
}

var errUntyped = errors.New("its type is not known, since no birth has it")

// read returns the value as a reading has it. It may point into the payload.
func (v value) read(t Type) (any, error) {
	if t == 0 {
		// A whole number or bytes can mean several things, but these cannot.
		t = [templateSlot + 1]Type{floatSlot: Float, doubleSlot: Double, booleanSlot: Boolean, stringSlot: String, dataSetSlot: DataSet}[v.slot]
	}
	want := t.slot()
	switch {
	case v.slot == noSlot:
		return nil, nil
	case t == 0:
		return nil, errUntyped
	case v.slot != want && (want == noSlot || max(v.slot, want) > longSlot): // libraries differ on where a UInt32 goes
		return nil, v.errorf("the value is not in the field for %v", t)
	case t.item() != 0:
		return readArray(t.item(), v.field)
	case want == stringSlot:
		return v.text()
	case want == bytesSlot:
		return append([]byte{}, v.bytes...), nil
	case want == dataSetSlot:
		return readDataSet(v.field)
	}
	return number(t, v.bits)
}

// number takes as many bits as the type has, since libraries differ on how far they extend a sign.
func number(t Type, bits uint64) (any, error) {
	unused := 64 - 8*types[t].size
	switch t {
	case Int8, Int16, Int32, Int64:
		return int64(bits<<unused) >> unused, nil
	case Float:
		return math.Float32frombits(uint32(bits)), nil
	case Double:
		return math.Float64frombits(bits), nil
	case Boolean:
		return bits != 0, nil
	case DateTime:
		at, err := instant(bits)
		return at.Format(time.RFC3339Nano), err
	}
	return bits << unused >> unused, nil
}

func instant(milliseconds uint64) (time.Time, error) {
	t := time.UnixMilli(int64(milliseconds)).UTC()
	if t.Year() < 0 || t.Year() > 9999 {
		return t, fmt.Errorf("the time %d is not in milliseconds since 1970", milliseconds)
	}
	return t, nil
}

// appendItem appends a value and a comma, and fails once the JSON is too large.
func appendItem(b []byte, v any, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	if len(b) > maxSize {
		return nil, fmt.Errorf("the value is over %d MiB as JSON", maxSize>>20)
	}
	b, err = reading.AppendValue(b, v)
	return append(b, ','), err
}

// closed ends a list or an object whose items each have a comma after them.
func closed(b []byte, bracket byte) json.RawMessage {
	return append(bytes.TrimSuffix(b, []byte{','}), bracket)
}

func readArray(item Type, f field) (_ json.RawMessage, err error) {
	b, data := []byte{'['}, f.bytes
	switch size := types[item].size; {
	case item == Boolean:
		if len(data) < 4 || uint64(binary.LittleEndian.Uint32(data)) > 8*uint64(len(data)-4) {
			return nil, f.errorf("the BooleanArray has fewer bits than its count")
		}
		for i := 0; i < int(binary.LittleEndian.Uint32(data)) && err == nil; i++ {
			b, err = appendItem(b, data[4+i/8]&(0x80>>(i%8)) != 0, nil)
		}
	case item == String:
		var text string
		for text, err = f.text(); text != "" && err == nil; {
			var one string
			one, text, _ = strings.Cut(text, "\x00")
			b, err = appendItem(b, one, nil)
		}
	case len(data)%size != 0:
		return nil, f.errorf("%d bytes are not a whole number of %v", len(data), item)
	default:
		for ; len(data) > 0 && err == nil; data = data[size:] {
			var bits [8]byte
			copy(bits[:], data[:size])
			v, fault := number(item, binary.LittleEndian.Uint64(bits[:]))
			b, err = appendItem(b, v, fault)
		}
	}
	return closed(b, ']'), err
}

// readDataSet returns a list with an object for each row.
func readDataSet(whole field) (json.RawMessage, error) {
	const columnField, typeField, rowField = 2, 3, 4
	var columns []string
	var kinds []Type
	err := whole.each(func(f field) (err error) {
		switch {
		case len(columns) > MaxMetrics || len(kinds) > MaxMetrics:
			return f.errorf("the data set has too many columns")
		case f.number == columnField:
			var name string
			name, err = f.text()
			columns = append(columns, name)
		case f.number == typeField && f.kind == protowire.BytesType: // packed, and each fits a byte
			for _, t := range f.bytes {
				kinds = append(kinds, Type(t))
			}
		case f.number == typeField:
			kinds = append(kinds, Type(f.bits))
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	b := []byte{'['}
	err = whole.each(func(row field) error {
		if row.number != rowField {
			return nil
		}
		n := 0
		b = append(b, '{')
		err := row.each(func(cell field) error {
			if cell.number != 1 {
				return nil
			}
			if n >= min(len(columns), len(kinds)) {
				return cell.errorf("a row has more values than the data set has columns and types")
			}
			var v value
			if err := cell.each(func(f field) error { return v.take(f, 1, stringSlot) }); err != nil {
				return err
			}
			item, err := v.read(kinds[n])
			b, err = appendItem(append(reading.AppendString(b, columns[n]), ':'), item, err)
			n++
			return err
		})
		b = append(closed(b, '}'), ',')
		return err
	})
	return closed(b, ']'), err
}

// eachProperty visits a property set. A set inside it is JSON.
func eachProperty(set field, depth int, visit func(key string, value any) error) error {
	if depth >= maxDepth {
		return set.errorf("%v", errTooDeep)
	}
	var keys []string
	err := set.each(func(f field) error {
		if f.number != 1 {
			return nil
		}
		if len(keys) == maxTags {
			return f.errorf("there are more than %d properties", maxTags)
		}
		key, err := f.text()
		keys = append(keys, key)
		return err
	})
	if err != nil {
		return err
	}
	return set.each(func(f field) error {
		if f.number != 2 {
			return nil
		}
		if len(keys) == 0 {
			return f.errorf("the property has no key")
		}
		key := keys[0]
		keys = keys[1:]
		v, err := readProperty(f, depth)
		if err != nil || v == nil {
			return err
		}
		return visit(key, v)
	})
}

func readProperty(whole field, depth int) (any, error) {
	var t Type
	var v value
	null := false
	err := whole.each(func(f field) error {
		switch f.number {
		case 1:
			t = Type(f.bits)
		case 2:
			null = f.bits != 0
		}
		return v.take(f, 3, dataSetSlot)
	})
	switch {
	case err != nil || null:
		return nil, err
	case v.slot == bytesSlot:
		return readPropertySet(v.field, depth+1)
	case v.slot == dataSetSlot:
		b := []byte{'['}
		err = v.each(func(f field) error {
			set, err := readPropertySet(f, depth+1)
			b, err = appendItem(b, set, err)
			return err
		})
		return closed(b, ']'), err
	}
	return v.read(t)
}

func readPropertySet(set field, depth int) (json.RawMessage, error) {
	b := []byte{'{'}
	err := eachProperty(set, depth, func(key string, v any) (err error) {
		b, err = appendItem(append(reading.AppendString(b, key), ':'), v, nil)
		return err
	})
	return closed(b, '}'), err
}

func readParameter(whole field) (name string, _ any, err error) {
	var t Type
	var v value
	err = whole.each(func(f field) (err error) {
		switch f.number {
		case 1:
			name, err = f.text()
		case 2:
			t = Type(f.bits)
		default:
			err = v.take(f, 3, stringSlot)
		}
		return err
	})
	if err != nil {
		return "", nil, err
	}
	if t == 0 && v.slot <= longSlot {
		return name, nil, nil // only a birth need give the type, and its readings have had the parameter
	}
	parameter, err := v.read(t)
	return name, parameter, err
}
