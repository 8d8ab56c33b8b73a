//go:build !small

package codec

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"math"
	"math/big"
	"strconv"
	"strings"
	"time"

	"github.com/hamba/avro/v2"
	"github.com/tidwall/gjson"
)

// An avroWriter writes one value. It converts nothing: text is never taken for a number.
type avroWriter struct {
	strict bool
	budget int // of bytes to look at, since unions of records make it try one value many times
}

var errAmbiguous = errors.New("too many of the schema's unions have to be tried for this payload")

func (t *avroType) encode(b []byte, value gjson.Result, strict bool) ([]byte, error) {
	w := avroWriter{strict: strict, budget: min(len(value.Raw), 4<<20)*256 + 1<<20}
	return w.value(b, t, value)
}

// accepts reports whether a value is of the kind that a type takes, though it may still not fit.
func (t *avroType) accepts(v gjson.Result) bool {
	switch t.kind {
	case avro.Null:
		return v.Type == gjson.Null
	case avro.Boolean:
		return v.IsBool()
	case avro.Int, avro.Long:
		return v.Type == gjson.Number || v.Type == gjson.String && (t.tick != 0 || t.logical == avro.Date)
	case avro.Float, avro.Double:
		return v.Type == gjson.Number || v.Str == "NaN" || v.Str == "+Inf" || v.Str == "-Inf"
	case avro.Array:
		return v.IsArray()
	case avro.Map, avro.Record, avro.Error:
		return v.IsObject()
	case avro.Union:
		return true
	}
	if t.logical == avro.Decimal {
		return v.Type == gjson.Number
	}
	return v.Type == gjson.String
}

func (t *avroType) String() string {
	if t.kind != avro.Union {
		return cmp.Or(string(t.logical), t.name, string(t.kind))
	}
	var names []string
	for _, branch := range t.branches {
		names = append(names, branch.String())
	}
	return strings.Join(names, " or ")
}

func (t *avroType) refuse(v gjson.Result) error {
	return misfitf("is %.40s, and the schema needs %v", v.Raw, t)
}

func (w *avroWriter) value(b []byte, t *avroType, v gjson.Result) ([]byte, error) {
	w.budget -= len(v.Raw)
	if w.budget < 0 {
		return nil, errAmbiguous
	}
	if !t.accepts(v) {
		return nil, t.refuse(v)
	}
	fits := true
	switch t.kind {
	case avro.Union:
		return w.union(b, t, v)
	case avro.Record, avro.Error:
		return w.record(b, t, v)
	case avro.Array, avro.Map:
		return w.items(b, t, v)
	case avro.Boolean:
		b = append(b, 0)
		if v.Bool() {
			b[len(b)-1] = 1
		}
	case avro.String:
		b = appendAvroBytes(b, v.Str)
	case avro.Enum:
		var i int
		i, fits = t.position[v.Str]
		b = binary.AppendVarint(b, int64(i))
	case avro.Int, avro.Long:
		var n int64
		n, fits = t.whole(v)
		b, fits = binary.AppendVarint(b, n), fits && (t.kind == avro.Long || n == int64(int32(n)))
	case avro.Float, avro.Double:
		b, fits = t.appendFloat(b, v)
	case avro.Bytes, avro.Fixed:
		b, fits = t.appendBytes(b, v)
	}
	if !fits {
		return nil, t.refuse(v)
	}
	return b, nil
}

func appendAvroBytes[S string | []byte](b []byte, s S) []byte {
	return append(binary.AppendVarint(b, int64(len(s))), s...)
}

// union takes the first branch that the value fits.
func (w *avroWriter) union(b []byte, t *avroType, v gjson.Result) ([]byte, error) {
	var first error
	for i, branch := range t.branches {
		if !branch.accepts(v) {
			continue
		}
		written, err := w.value(binary.AppendVarint(b, int64(i)), branch, v)
		if err == nil || errors.Is(err, errAmbiguous) {
			return written, err
		}
		first = cmp.Or(first, err)
	}
	if first == nil || v.Type != gjson.JSON {
		return nil, t.refuse(v)
	}
	return nil, first
}

func (w *avroWriter) record(b []byte, t *avroType, v gjson.Result) (_ []byte, err error) {
	var few [12]gjson.Result
	values := few[:]
	if len(t.fields) > len(few) {
		values = make([]gjson.Result, len(t.fields))
	}
	v.ForEach(func(name, value gjson.Result) bool {
		i, known := t.position[name.Str]
		switch {
		case known && !values[i].Exists():
			values[i] = value
		case !known && w.strict:
			err = inside("."+name.Str, misfitf(notInSchema))
		}
		return err == nil
	})
	if err != nil {
		return nil, err
	}
	for i := range t.fields {
		switch f := &t.fields[i]; {
		case values[i].Exists():
			b, err = w.value(b, f.typ, values[i])
		case f.optional:
			b = append(b, f.absent...)
		default:
			err = misfitf("is missing, and the schema needs %v", f.typ)
		}
		if err == nil && len(b) > MaxSize {
			err = errTooLarge
		}
		if err != nil {
			return nil, inside("."+t.fields[i].name, err)
		}
	}
	return b, nil
}

func (w *avroWriter) items(b []byte, t *avroType, v gjson.Result) (_ []byte, err error) {
	n := 0
	v.ForEach(func(_, _ gjson.Result) bool { n++; return true })
	if n > 0 {
		b = binary.AppendVarint(b, int64(n))
	}
	v.ForEach(func(key, item gjson.Result) bool {
		if t.kind == avro.Map {
			b = appendAvroBytes(b, key.Str)
		}
		b, err = w.value(b, t.items, item)
		if err != nil && t.kind == avro.Map {
			err = inside("."+key.Str, err)
		} else if err != nil {
			err = inside("["+strconv.Itoa(int(key.Num))+"]", err)
		}
		return err == nil
	})
	return append(b, 0), err
}

func (t *avroType) whole(v gjson.Result) (n int64, ok bool) {
	switch {
	case v.Type == gjson.String && t.tick != 0:
		when, err := time.Parse(time.RFC3339Nano, v.Str)
		return when.Unix()*int64(time.Second/t.tick) + int64(when.Nanosecond())/int64(t.tick), err == nil
	case v.Type == gjson.String:
		day, err := time.Parse(time.DateOnly, v.Str)
		return day.Unix() / secondsPerDay, err == nil
	case v.Num != math.Trunc(v.Num):
		return 0, false
	}
	n, err := strconv.ParseInt(v.Raw, 10, 64)
	if err == nil {
		return n, true
	}
	exact := Number(v.Raw) // such as 20.0 or 1e3
	if exact == nil || !exact.IsInt() {
		return 0, false
	}
	return exact.Num().Int64(), exact.Num().IsInt64()
}

// appendFloat refuses a whole number of up to 64 bits that it would change, such as a counter.
func (t *avroType) appendFloat(b []byte, v gjson.Result) (_ []byte, ok bool) {
	bits, text := 64, cmp.Or(v.Str, v.Raw)
	if t.kind == avro.Float {
		bits = 32
	}
	f, err := strconv.ParseFloat(text, bits)
	ok = err == nil
	if v.Type == gjson.Number && math.Abs(f) >= 1<<24 && math.Abs(f) <= 1<<64 && !strings.ContainsAny(text, ".eE") {
		ok = strconv.FormatFloat(f, 'f', -1, bits) == text || strconv.FormatFloat(f, 'f', 0, 64) == text
	}
	if bits == 32 {
		return binary.LittleEndian.AppendUint32(b, math.Float32bits(float32(f))), ok
	}
	return binary.LittleEndian.AppendUint64(b, math.Float64bits(f)), ok
}

func (t *avroType) appendBytes(b []byte, v gjson.Result) (_ []byte, ok bool) {
	var data []byte
	if t.logical == avro.Decimal {
		data, ok = t.decimal(v)
	} else {
		var err error
		data, err = base64.StdEncoding.DecodeString(v.Str)
		ok = err == nil
	}
	if t.kind == avro.Fixed {
		return append(b, data...), ok && len(data) == t.size
	}
	return appendAvroBytes(b, data), ok
}

// decimal returns a number's unscaled value in two's complement, if no digit is lost.
func (t *avroType) decimal(v gjson.Result) (_ []byte, ok bool) {
	exact := Number(v.Raw)
	if exact == nil || !exact.Mul(exact, new(big.Rat).SetInt(powerOfTen(t.scale))).IsInt() {
		return nil, false
	}
	unscaled := exact.Num()
	size := cmp.Or(t.size, unscaled.BitLen()/8+1)
	if len(new(big.Int).Abs(unscaled).String()) > t.precision || unscaled.BitLen() >= 8*size || size > maxDecimalBytes {
		return nil, false
	}
	if unscaled.Sign() < 0 {
		unscaled.Add(unscaled, new(big.Int).Lsh(big.NewInt(1), 8*uint(size)))
	}
	return unscaled.FillBytes(make([]byte, size)), true
}
