package routing

import (
	"cmp"
	"encoding/json"
	"math"
	"math/big"
	"math/bits"
	"strconv"

	"sluice/internal/message"
	"sluice/routing/codec"
)

// A decimal is an exact number: in floating point, 20.3 - 20.1 is more than 0.2. Nearly
// all readings are a whole number of units that fits 64 bits. The rest are a big.Rat,
// which costs thirty times as much. A decimal never changes.
type decimal struct {
	units int64
	scale int      // a unit is 10 to the power of -scale
	big   *big.Rat // if set, it is the number
}

const maxScale = 18

var powersOfTen = func() (p [maxScale + 1]int64) {
	p[0] = 1
	for i := 1; i < len(p); i++ {
		p[i] = 10 * p[i-1]
	}
	return p
}()

// parseDecimal reads valid JSON, and reports whether it is a number of modest size.
func parseDecimal(raw string) (d decimal, ok bool) {
	if raw == "" || raw[0] != '-' && (raw[0] < '0' || raw[0] > '9') {
		return decimal{}, false
	}
	digits, fraction := 0, false
	for i := range len(raw) {
		c := raw[i]
		switch {
		case c == '-' && i == 0:
		case c == '.' && !fraction:
			fraction = true
		case c < '0' || c > '9' || digits == maxScale:
			n := codec.Number(raw)
			return decimal{big: n}, n != nil
		default:
			d.units, digits = 10*d.units+int64(c-'0'), digits+1
			if fraction {
				d.scale++
			}
		}
	}
	if raw[0] == '-' {
		d.units = -d.units
	}
	return d, digits > 0
}

func (d decimal) rat() *big.Rat {
	if d.big != nil {
		return d.big
	}
	return big.NewRat(d.units, powersOfTen[d.scale])
}

// times multiplies, and reports whether the product is small enough to be added to another.
func times(a, b int64) (int64, bool) {
	high, low := bits.Mul64(uint64(max(a, -a)), uint64(max(b, -b)))
	return a * b, high == 0 && low < 1<<62
}

// aligned gives two numbers in the same unit, if both fit it.
func aligned(d, e decimal) (a, b int64, scale int, ok bool) {
	scale = max(d.scale, e.scale)
	a, fitsA := times(d.units, powersOfTen[scale-d.scale])
	b, fitsB := times(e.units, powersOfTen[scale-e.scale])
	return a, b, scale, fitsA && fitsB && d.big == nil && e.big == nil
}

func (d decimal) compare(e decimal) int {
	if a, b, _, ok := aligned(d, e); ok {
		return cmp.Compare(a, b)
	}
	return d.rat().Cmp(e.rat())
}

func (d decimal) plus(e decimal) decimal {
	if a, b, scale, ok := aligned(d, e); ok {
		return decimal{units: a + b, scale: scale}
	}
	return decimal{big: new(big.Rat).Add(d.rat(), e.rat())}
}

func (d decimal) distance(e decimal) decimal {
	if a, b, scale, ok := aligned(d, e); ok {
		return decimal{units: max(a-b, b-a), scale: scale}
	}
	difference := new(big.Rat).Sub(d.rat(), e.rat())
	return decimal{big: difference.Abs(difference)}
}

// percentOf returns d percent of the magnitude of e.
func (d decimal) percentOf(e decimal) decimal {
	e = e.distance(decimal{})
	units, fits := times(d.units, e.units)
	if scale := d.scale + e.scale + 2; fits && scale <= maxScale && d.big == nil && e.big == nil {
		return decimal{units: units, scale: scale}
	}
	product := new(big.Rat).Mul(d.rat(), e.rat())
	return decimal{big: product.Quo(product, big.NewRat(100, 1))}
}

// appendQuotient appends d divided by n as JSON: with every digit if that is a whole
// number, and otherwise as the nearest float.
func (d decimal) appendQuotient(b []byte, n int64) []byte {
	const exactInFloat = 1 << 53
	var nearest float64
	divisor, fits := times(powersOfTen[d.scale], n)
	switch {
	case fits && d.big == nil && d.units%divisor == 0:
		return strconv.AppendInt(b, d.units/divisor, 10)
	case fits && d.big == nil && max(d.units, -d.units, divisor) <= exactInFloat:
		nearest = float64(d.units) / float64(divisor)
	default:
		exact := new(big.Rat).Quo(d.rat(), big.NewRat(n, 1))
		nearest, _ = exact.Float64()
		if exact.IsInt() || math.IsInf(nearest, 0) {
			return append(b, exact.FloatString(0)...)
		}
	}
	text, _ := json.Marshal(nearest) // it is finite
	return append(b, text...)
}

// A decimal is stored as its scale and units, or as bigScale and a fraction in text.
const bigScale = -1

func (d decimal) append(b []byte) []byte {
	if d.big != nil {
		return message.AppendField(appendVarints(b, bigScale), d.big.RatString())
	}
	return appendVarints(b, int64(d.scale), d.units)
}

// maxFraction is twice what a sum of the numbers that parseDecimal takes can need.
const maxFraction = 8 << 10

func readDecimal(f *message.Fields) decimal {
	scale := f.Varint()
	if scale != bigScale {
		d := decimal{units: f.Varint(), scale: int(scale)}
		f.Short = f.Short || scale < 0 || scale > maxScale || d.units == math.MinInt64
		return d
	}
	d, ok := parseFraction(f.Text())
	f.Short = f.Short || !ok
	return d
}

// parseFraction reads what big.Rat.RatString wrote.
func parseFraction(text string) (d decimal, ok bool) {
	for _, c := range text {
		if (c < '0' || c > '9') && c != '-' && c != '/' {
			return decimal{}, false
		}
	}
	if len(text) > maxFraction {
		return decimal{}, false
	}
	d.big, ok = new(big.Rat).SetString(text)
	return d, ok
}
