package codec

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"maps"
	"math"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"sluice/internal/config"
	"sluice/internal/reading"
)

// A PackedField is one field of a payload of the format binary.
type PackedField struct {
	// Name is required.
	Name string `yaml:"name"`
	// Type is required: int8 to int64 and uint8 to uint64, also of 24 and 48 bits; float32, float64,
	// bool, text, hex or bytes.
	Type string `yaml:"type"`
	// At is the offset of its first byte. The default is the end of the field before it.
	At *int `yaml:"at"`
	// Length is how many bytes text, hex or bytes has. The default is all that are left.
	Length int `yaml:"length"`
	// Bits takes only some bits of a whole number or a bool, such as 3 or 4-7. Bit 0 is the lowest.
	Bits string `yaml:"bits"`
	// Scale multiplies a number, and Add is then added to it. The defaults are 1 and 0.
	Scale string `yaml:"scale"`
	Add   string `yaml:"add"`
	// ByteOrder is big or little. The default is the rule's.
	ByteOrder string `yaml:"byte_order"`
}

// packedSizes has the bytes of each type, or zero if the field says.
var packedSizes = map[string]int{
	"int8": 1, "int16": 2, "int24": 3, "int32": 4, "int48": 6, "int64": 8,
	"uint8": 1, "uint16": 2, "uint24": 3, "uint32": 4, "uint48": 6, "uint64": 8,
	"float32": 4, "float64": 8, "bool": 1, "text": 0, "hex": 0, "bytes": 0,
}

type packed struct {
	name, kind  string
	offset      int
	size        int // zero is all that is left
	little      bool
	shift, bits int
	scale, add  *big.Rat // both are nil, or neither
}

var binaryFormat = &format{name: "binary", decodeKeys: []string{"fields", "byte_order"}, decoder: func(s *Decoding, setup Setup) *Decoder {
	if len(s.Fields) == 0 {
		setup.Faults.Addf("the format binary needs fields, as in fields: [{name: temp, type: int16, scale: 0.1}]")
	}
	order := cmp.Or(s.ByteOrder, "big")
	setup.Faults.At("byte_order").OneOf(order, "big", "little")
	var fields []packed
	for i, field := range s.Fields {
		f, p := setup.Faults.At("fields", i), compilePacked(field, order, setup.Faults.At("fields", i))
		switch {
		case field.At != nil:
			p.offset = *field.At
		case i > 0 && fields[i-1].size == 0:
			f.Addf("the field before this takes all that is left; give that a length")
		case i > 0:
			p.offset = fields[i-1].offset + fields[i-1].size
		}
		if p.offset < 0 || p.offset > MaxSize || p.size < 0 || p.size > MaxSize {
			f.Addf("at and length are from 0 to %d", MaxSize)
		}
		if p.name == "" || slices.ContainsFunc(fields, func(other packed) bool { return other.name == p.name }) {
			f.Addf("give each field a name of its own")
		}
		fields = append(fields, p)
	}
	return &Decoder{Binary: true, decode: single(func(data []byte) (_ []byte, err error) {
		b := []byte{'{'}
		for i := range fields {
			b, err = fields[i].append(appendKey(b, fields[i].name), data)
			if err != nil {
				return nil, err
			}
			b = append(b, ',')
		}
		return closed(b, '}'), nil
	})}
}}

var bitRange = regexp.MustCompile(`^(\d\d?)(?:-(\d\d?))?$`)

func compilePacked(field PackedField, order string, f config.Faults) packed {
	p := packed{name: field.Name, kind: strings.ToLower(field.Type), little: cmp.Or(field.ByteOrder, order) == "little"}
	f.At("type").OneOf(p.kind, slices.Sorted(maps.Keys(packedSizes))...)
	if field.ByteOrder != "" {
		f.At("byte_order").OneOf(field.ByteOrder, "big", "little")
	}
	fixed, whole := packedSizes[p.kind], strings.Contains(p.kind, "int")
	p.size, p.bits = cmp.Or(fixed, field.Length), 8*fixed
	if fixed > 0 && field.Length != 0 {
		f.At("length").Addf("only text, hex and bytes have a length; remove it")
	}
	if field.Bits != "" {
		ends := append(bitRange.FindStringSubmatch(field.Bits), "", "99", "")
		first, _ := strconv.Atoi(ends[1])
		last, _ := strconv.Atoi(cmp.Or(ends[2], ends[1]))
		if max(first, last) >= p.bits || !whole && p.kind != "bool" {
			f.At("bits").Addf("write a bit or a range that a whole number of this type has, such as 3 or 4-7")
		}
		p.shift, p.bits = min(first, last), max(first, last)-min(first, last)+1
	}
	if field.Scale != "" || field.Add != "" {
		p.scale, p.add = Number(cmp.Or(field.Scale, "1")), Number(cmp.Or(field.Add, "0"))
		if p.scale == nil || p.add == nil || fixed == 0 || p.kind == "bool" {
			f.Addf("scale and add are numbers, such as 0.1 or 1/16, for a field that is a number")
		}
	}
	return p
}

func (p *packed) append(b, data []byte) ([]byte, error) {
	if p.offset+p.size > len(data) {
		return nil, at(len(data), fmt.Errorf("%w: %s needs %d bytes", errShort, p.name, p.offset+p.size))
	}
	data = data[p.offset:]
	if p.size > 0 {
		data = data[:p.size]
	}
	switch p.kind {
	case "bytes":
		return appendBytes(b, data), nil
	case "hex":
		return append(hex.AppendEncode(append(b, '"'), data), '"'), nil
	case "text":
		text, _, _ := strings.Cut(string(data), "\x00")
		if checkText([]byte(text)) != nil {
			return nil, at(p.offset, fmt.Errorf("%s is not UTF-8; give it the type hex or bytes", p.name))
		}
		return reading.AppendString(b, text), nil
	}
	var word [8]byte
	copy(word[8-len(data):], data)
	if p.little {
		slices.Reverse(word[8-len(data):])
	}
	// The field's highest bit goes to the top, so that a shift back extends its sign.
	bits, unused := binary.BigEndian.Uint64(word[:]), 64-p.bits
	top := bits >> p.shift << unused
	var number any
	switch {
	case p.kind == "bool":
		return strconv.AppendBool(b, top != 0), nil
	case p.kind == "float32":
		number = math.Float32frombits(uint32(bits))
	case p.kind == "float64":
		number = math.Float64frombits(bits)
	case p.kind[0] == 'i':
		number = int64(top) >> unused
	default:
		number = top >> unused
	}
	return append(b, p.scaled(appendValue(nil, number))...), nil
}

// scaled works in decimals, so that 213 times 0.1 is 21.3.
func (p *packed) scaled(number []byte) []byte {
	if p.scale == nil {
		return number
	}
	exact := Number(string(number))
	if exact == nil { // it is NaN or infinite
		return number
	}
	exact.Add(exact.Mul(exact, p.scale), p.add)
	if digits, finite := exact.FloatPrec(); finite {
		return []byte(exact.FloatString(digits))
	}
	nearest, _ := exact.Float64()
	return appendValue(nil, nearest)
}
