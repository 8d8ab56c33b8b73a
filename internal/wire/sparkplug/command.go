package sparkplug

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
	"google.golang.org/protobuf/encoding/protowire"
)

// A Write is one metric of a command.
type Write struct {
	Name  string
	Type  Type // if it is zero, the birth's is taken
	Value gjson.Result
}

// Rebirth returns the payload that asks a node to publish its births again.
func Rebirth(now time.Time) []byte {
	payload, _ := new(Table).Command([]Write{{Name: rebirthMetric, Value: gjson.Parse("true")}}, now) // a Boolean needs no birth
	return payload
}

// Command returns the payload of an NCMD or a DCMD for the source that t is of. It guesses no
// number's type, since a node that looks in another field would read zero and act on that.
func (t *Table) Command(writes []Write, now time.Time) ([]byte, error) {
	b := appendVarint(nil, payloadTime, uint64(now.UnixMilli()))
	for _, w := range writes {
		metric := appendBytes(nil, metricName, []byte(w.Name))
		if d := t.byName[w.Name]; d != nil {
			w.Type = cmp.Or(w.Type, d.typ)
			if d.hasAlias && t.byAlias[d.alias] == d {
				metric = appendVarint(metric, metricAlias, d.alias)
			}
		}
		switch {
		case w.Type != 0:
		case w.Value.IsBool():
			w.Type = Boolean
		case w.Value.Type == gjson.String:
			w.Type = String
		default:
			return nil, fmt.Errorf("metric %.100q: %w; give it a type in the command, or under types", w.Name, errUntyped)
		}
		metric = appendVarint(appendVarint(metric, metricTime, uint64(now.UnixMilli())), metricType, uint64(w.Type))
		metric, err := appendValue(metric, w.Type, w.Value)
		if err != nil {
			return nil, fmt.Errorf("metric %.100q: %.40s cannot be written as %v: %w", w.Name, w.Value.Raw, w.Type, err)
		}
		b = appendBytes(b, payloadMetric, metric)
	}
	return b, nil
}

var errKind = errors.New("it is another kind of value")

func appendValue(b []byte, t Type, v gjson.Result) ([]byte, error) {
	in := t.slot()
	number := metricValue + protowire.Number(in-intSlot)
	switch {
	case v.Type == gjson.Null:
		return appendVarint(b, metricNull, 1), nil
	case in == noSlot || in > bytesSlot:
		return nil, errors.New("a command cannot have this type")
	case t.item() != 0:
		data, err := packArray(t.item(), v)
		return appendBytes(b, number, data), err
	case in >= stringSlot && v.Type != gjson.String:
		return nil, errKind
	case in == stringSlot:
		return appendBytes(b, number, []byte(v.Str)), nil
	case in == bytesSlot:
		data, err := base64.StdEncoding.DecodeString(v.Str)
		return appendBytes(b, number, data), err
	}
	bits, err := bitsOf(t, v)
	b = protowire.AppendTag(b, number, wireTypes[in])
	switch in {
	case floatSlot:
		return protowire.AppendFixed32(b, uint32(bits)), err
	case doubleSlot:
		return protowire.AppendFixed64(b, bits), err
	case intSlot:
		bits = uint64(uint32(bits))
	}
	return protowire.AppendVarint(b, bits), err
}

// bitsOf is the inverse of number.
func bitsOf(t Type, v gjson.Result) (bits uint64, err error) {
	size, whole := 8*types[t].size, strings.TrimSuffix(v.Raw, ".0")
	switch {
	case t == Boolean && v.IsBool():
		return protowire.EncodeBool(v.Bool()), nil
	case t == DateTime && v.Type == gjson.String:
		at, err := time.Parse(time.RFC3339Nano, v.Str)
		if err != nil {
			return 0, errors.New("write a time like 2030-05-06T07:08:09Z")
		}
		return uint64(at.UnixMilli()), nil
	case t == Boolean || v.Type != gjson.Number:
		return 0, errKind
	case t == Float:
		var f float64
		f, err = strconv.ParseFloat(v.Raw, 32)
		bits = uint64(math.Float32bits(float32(f)))
	case t == Double:
		var f float64
		f, err = strconv.ParseFloat(v.Raw, 64)
		bits = math.Float64bits(f)
	case t <= Int64:
		var n int64
		n, err = strconv.ParseInt(whole, 10, size)
		bits = uint64(n)
	default:
		bits, err = strconv.ParseUint(whole, 10, size)
	}
	if err != nil {
		return 0, errors.New("it is not whole, or out of range")
	}
	return bits, nil
}

func packArray(item Type, list gjson.Result) (b []byte, _ error) {
	if !list.IsArray() {
		return nil, errKind
	}
	items := list.Array()
	if item == Boolean {
		b = binary.LittleEndian.AppendUint32(b, uint32(len(items)))
		b = append(b, make([]byte, (len(items)+7)/8)...)
	}
	for i, v := range items {
		if item == String {
			if v.Type != gjson.String || strings.Contains(v.Str, "\x00") {
				return nil, errKind
			}
			b = append(append(b, v.Str...), 0)
			continue
		}
		bits, err := bitsOf(item, v)
		if err != nil {
			return nil, err
		}
		if item == Boolean {
			b[4+i/8] |= byte(bits << (7 - i%8))
		} else {
			b = binary.LittleEndian.AppendUint64(b, bits)[:len(b)+types[item].size]
		}
	}
	return b, nil
}
