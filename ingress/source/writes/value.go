package writes

import (
	"bytes"
	"encoding/json"
	"math"
	"math/big"
	"strconv"
	"strings"
	"unicode/utf8"
)

// maxCommand is the size of the largest payload of a command.
const maxCommand = 64 << 10

// A Value is what a command asks for, as JSON. Its methods return a Refusal if it is of another type.
type Value struct{ json []byte }

// ParseValue reads a payload that is {"value": X}, or X alone, or a text with no quotes.
func ParseValue(payload []byte) (Value, error) {
	payload = bytes.TrimSpace(bytes.TrimPrefix(payload, []byte("\ufeff")))
	switch {
	case len(payload) > maxCommand:
		return Value{}, Refusef("the command has more than %d bytes", maxCommand)
	case len(payload) == 0 || !utf8.Valid(payload):
	case payload[0] == '{':
		var command struct{ Value json.RawMessage }
		if json.Unmarshal(payload, &command) == nil && command.Value != nil && string(command.Value) != "null" {
			return Value{command.Value}, nil
		}
	case json.Valid(payload):
		if string(payload) != "null" {
			return Value{payload}, nil
		}
	default:
		quoted, _ := json.Marshal(string(payload)) // every string can be written
		return Value{quoted}, nil
	}
	return Value{}, Refusef(`the command has no value; send one like {"value": 21.5}`)
}

// Text returns a string, or a number or a boolean as it was written.
func (v Value) Text() (text string, err error) {
	if v.json[0] == '[' || v.json[0] == '{' {
		return "", Refusef("the point takes one value, not %.80s", v.json)
	}
	if json.Unmarshal(v.json, &text) != nil {
		text = string(v.json)
	}
	return text, nil
}

// Bool takes true, on and 1, and their opposites.
func (v Value) Bool() (bool, error) {
	text, _ := v.Text()
	switch strings.ToLower(text) {
	case "true", "on", "1":
		return true, nil
	case "false", "off", "0":
		return false, nil
	}
	return false, Refusef("the point takes true or false, not %.80s", v.json)
}

// Number returns a finite number. An integer of 64 bits keeps every digit.
func (v Value) Number() (*big.Rat, error) {
	text, _ := v.Text()
	float, err := strconv.ParseFloat(text, 64)
	if err != nil || math.IsNaN(float) || math.IsInf(float, 0) {
		return nil, Refusef("the point takes a number, not %.80s", v.json)
	}
	if whole, ok := new(big.Int).SetString(text, 10); ok {
		return new(big.Rat).SetInt(whole), nil
	}
	return Decimal(float, 64), nil
}

// List returns the items of an array.
func (v Value) List() (items []Value, err error) {
	var list []json.RawMessage
	if json.Unmarshal(v.json, &list) != nil {
		return nil, Refusef("the point takes a list, not %.80s", v.json)
	}
	for _, item := range list {
		if string(item) == "null" {
			return nil, Refusef("the list has a null in it")
		}
		items = append(items, Value{item})
	}
	return items, nil
}

// Decimal returns the number that people mean by a finite float of so many bits: for 0.1, a tenth.
func Decimal(float float64, bits int) *big.Rat {
	n, _ := new(big.Rat).SetString(strconv.FormatFloat(float, 'g', -1, bits))
	return n
}

// Float returns the nearest float of that many bits. Few fractions have an exact one, but a whole
// number fits only if it would be read back the same.
func Float(n *big.Rat, bits int) (float float64, fits bool) {
	float, exact := n.Float64()
	if bits == 32 {
		single, exactSingle := n.Float32()
		float, exact = float64(single), exactSingle
	}
	if math.IsInf(float, 0) {
		return 0, false
	}
	return float, exact || !n.IsInt() || Decimal(float, bits).Cmp(n) == 0
}

// Integer returns n in two's complement, if an integer of that kind can hold it. It forgives only
// the error of a sender's floating point, since a rounded command is another command.
func Integer(n *big.Rat, bits int, signed bool) (raw uint64, fits bool) {
	half := new(big.Rat).Add(n, big.NewRat(1, 2))
	whole := new(big.Int).Div(half.Num(), half.Denom())
	off, _ := new(big.Rat).Sub(n, new(big.Rat).SetInt(whole)).Float64()
	switch {
	case math.Abs(off) > 1e-6:
		return 0, false
	case signed:
		high := whole.Int64() >> (bits - 1)
		return uint64(whole.Int64()), whole.IsInt64() && (high == 0 || high == -1)
	}
	return whole.Uint64(), whole.Sign() >= 0 && whole.BitLen() <= bits
}
