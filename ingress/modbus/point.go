package modbus

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"math/big"
	"slices"
	"unicode/utf8"

	"sluice/ingress/source/writes"
)

type table int

const (
	coils table = iota
	discretes
	inputs
	holdings
)

var tableNames = []string{"coil", "discrete", "input", "holding"}

func (t table) String() string { return tableNames[t] }
func (t table) ofBits() bool   { return t <= discretes }

var numberBits = map[string]int{
	"int16": 16, "uint16": 16, "int32": 32, "uint32": 32, "int64": 64, "uint64": 64, "float32": 32, "float64": 64,
}

// A point turns registers into a value, and back. A coil counts as a register that holds 0 or 1.
type point struct {
	name, unit           string
	unitID               uint8
	table                table
	address, count       int
	kind                 string
	bit                  *int
	length               int
	swapBytes, swapWords bool
	// These are exact, so that 3 at a scale of 0.1 is 0.3. Both are nil if the number is not scaled.
	scale, offset *big.Rat
}

func (p *point) end() int { return p.address + p.count }

func (p *point) setScale(scale, offset float64) {
	p.scale, p.offset = writes.Decimal(scale, 64), writes.Decimal(offset, 64)
}

// reorder changes registers from the device's order to big-endian, or back.
func (p *point) reorder(registers []uint16) []uint16 {
	registers = slices.Clone(registers)
	if p.swapWords && p.kind != "string" {
		slices.Reverse(registers)
	}
	for i, r := range registers {
		if p.swapBytes {
			registers[i] = r<<8 | r>>8
		}
	}
	return registers
}

func (p *point) decode(registers []uint16) (any, error) {
	var raw uint64
	var text []byte
	for _, r := range p.reorder(registers) {
		raw, text = raw<<16|uint64(r), binary.BigEndian.AppendUint16(text, r)
	}
	bits := numberBits[p.kind]
	switch p.kind {
	case "bool":
		if p.bit != nil {
			raw &= 1 << *p.bit
		}
		return raw != 0, nil
	case "string":
		text, _, _ = bytes.Cut(text[:p.length], []byte{0})
		if !utf8.Valid(text) {
			return nil, errors.New("its bytes are not text in UTF-8")
		}
		return string(bytes.TrimRight(text, " ")), nil
	case "float32":
		float := math.Float32frombits(uint32(raw))
		return p.scaled(float, writes.Decimal(float64(float), bits)), nil
	case "float64":
		float := math.Float64frombits(raw)
		return p.scaled(float, writes.Decimal(float, bits)), nil
	case "int16", "int32", "int64":
		signed := int64(raw<<(64-bits)) >> (64 - bits)
		return p.scaled(signed, new(big.Rat).SetInt64(signed)), nil
	}
	return p.scaled(raw, new(big.Rat).SetUint64(raw)), nil
}

// scaled applies the scale to exact, which is the same number as plain, or nil if that is not finite.
func (p *point) scaled(plain any, exact *big.Rat) any {
	if p.scale == nil || exact == nil {
		return plain
	}
	float, _ := exact.Add(exact.Mul(exact, p.scale), p.offset).Float64()
	return float
}

// encode returns a Refusal for a value that the point cannot hold.
func (p *point) encode(value writes.Value) ([]uint16, error) {
	data := make([]byte, 2*p.count)
	switch p.kind {
	case "bool":
		on, err := value.Bool()
		if err != nil {
			return nil, err
		}
		if on {
			data[1] = 1
		}
	case "string":
		text, err := value.Text()
		if err != nil {
			return nil, err
		}
		if len(text) > p.length {
			return nil, writes.Refusef("the text has %d bytes, and the point holds %d", len(text), p.length)
		}
		copy(data, text)
	default:
		raw, err := p.encodeNumber(value)
		if err != nil {
			return nil, err
		}
		data = binary.BigEndian.AppendUint64(nil, raw)[8-len(data):]
	}
	var registers []uint16
	for pair := range slices.Chunk(data, 2) {
		registers = append(registers, binary.BigEndian.Uint16(pair))
	}
	return p.reorder(registers), nil
}

func (p *point) encodeNumber(value writes.Value) (raw uint64, err error) {
	n, err := value.Number()
	if err != nil {
		return 0, err
	}
	if p.scale != nil {
		n.Quo(n.Sub(n, p.offset), p.scale)
	}
	double, _ := n.Float64()
	var fits bool
	switch p.kind {
	case "float32":
		float, ok := writes.Float(n, 32)
		raw, fits = uint64(math.Float32bits(float32(float))), ok
	case "float64":
		float, ok := writes.Float(n, 64)
		raw, fits = math.Float64bits(float), ok
	default:
		raw, fits = writes.Integer(n, numberBits[p.kind], p.kind[0] == 'i')
	}
	if !fits {
		return 0, writes.Refusef("the register would have to hold %v, which its type %s cannot", double, p.kind)
	}
	return raw, nil
}
