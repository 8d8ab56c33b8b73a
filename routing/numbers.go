package routing

import (
	"errors"
	"math"
	"math/big"
	"slices"
	"time"
)

var (
	errOverflow   = errors.New("overflows: a whole number has 64 bits; for a rounded result, use float()")
	errNotFinite  = errors.New("overflows, or gives no real number")
	errZeroDivide = errors.New("divides by zero")
	errNumbers    = errors.New("needs a number on each side")
)

// maxBits bounds what comes of a number that was already too large for 64 bits, such as a counter.
const maxBits = 256

// An operation is exact for whole numbers.
type operation struct {
	small   func(a, b int64) int64 // for operands that fit 32 bits
	exact   func(z, a, b *big.Int) *big.Int
	rounded func(a, b float64) float64
}

var (
	addition       = operation{func(a, b int64) int64 { return a + b }, (*big.Int).Add, func(a, b float64) float64 { return a + b }}
	subtraction    = operation{func(a, b int64) int64 { return a - b }, (*big.Int).Sub, func(a, b float64) float64 { return a - b }}
	multiplication = operation{func(a, b int64) int64 { return a * b }, (*big.Int).Mul, func(a, b float64) float64 { return a * b }}
	modulo         = operation{func(a, b int64) int64 { return a % b }, (*big.Int).Rem, math.Mod}
)

func (o *operation) on(a, b any) (any, error) {
	a, okA := toNumber(a)
	b, okB := toNumber(b)
	x, smallA := a.(int64)
	y, smallB := b.(int64)
	switch {
	case !okA || !okB:
		return nil, errNumbers
	case smallA && smallB && x == int64(int32(x)) && y == int64(int32(y)):
		return o.small(x, y), nil
	case oneIs[float64](a, b):
		return finite(o.rounded(toFloat(a), toFloat(b)))
	}
	z := o.exact(new(big.Int), toBig(a), toBig(b))
	if smallA && smallB && !z.IsInt64() || z.BitLen() > maxBits {
		return nil, errOverflow
	}
	return fromBig(z), nil
}

func toBig(whole any) *big.Int {
	if n, ok := whole.(int64); ok {
		return big.NewInt(n)
	}
	return whole.(*big.Int)
}

func fromBig(z *big.Int) any {
	if z.IsInt64() {
		return z.Int64()
	}
	return z
}

func finite(f float64) (any, error) {
	if math.IsInf(f, 0) || math.IsNaN(f) {
		return nil, errNotFinite
	}
	return f, nil
}

func isTemporal(a, b any) bool { return oneIs[time.Time](a, b) || oneIs[time.Duration](a, b) }

func add(a, b any) (any, error) {
	if isTemporal(a, b) {
		return addTimes(a, b)
	}
	return addition.on(a, b)
}

func subtract(a, b any) (any, error) {
	if isTemporal(a, b) {
		return subtractTimes(a, b)
	}
	return subtraction.on(a, b)
}

func multiply(a, b any) (any, error) {
	if d, ok := a.(time.Duration); ok {
		return asDuration(multiplication.on(int64(d), b))
	}
	if d, ok := b.(time.Duration); ok {
		return asDuration(multiplication.on(a, int64(d)))
	}
	return multiplication.on(a, b)
}

// divide keeps every digit of a whole quotient, as a time in nanoseconds needs.
func divide(a, b any) (any, error) {
	if d, ok := a.(time.Duration); ok {
		if unit, ok := b.(time.Duration); ok {
			return divide(int64(d), int64(unit))
		}
		return asDuration(divide(int64(d), b))
	}
	a, okA := toNumber(a)
	b, okB := toNumber(b)
	if !okA || !okB {
		return nil, errNumbers
	}
	x, y := toFloat(a), toFloat(b)
	switch {
	case y == 0:
		return nil, errZeroDivide
	case oneIs[float64](a, b) || math.Abs(x) < 1<<53:
		return finite(x / y)
	}
	exact := new(big.Rat).SetFrac(toBig(a), toBig(b))
	if exact.IsInt() {
		return fromBig(exact.Num()), nil
	}
	nearest, _ := exact.Float64()
	return nearest, nil
}

func remainder(a, b any) (any, error) {
	if toFloat(b) == 0 {
		return nil, errZeroDivide
	}
	return modulo.on(a, b)
}

func power(a, b any) (any, error) {
	rounded := math.Pow(toFloat(a), toFloat(b))
	if size := math.Abs(rounded); !oneIs[float64](a, b) && size >= 1<<53 && size < 1<<maxBits {
		return fromBig(new(big.Int).Exp(toBig(a), toBig(b), nil)), nil
	}
	return finite(rounded)
}

// aQuantity is what int and float take.
var aQuantity = &parameter{"a number", func(v any) (any, bool) {
	switch v := v.(type) {
	case bool:
		if v {
			return int64(1), true
		}
		return int64(0), true
	case time.Duration:
		return int64(v), true
	}
	return toNumber(v)
}}

var numberFunctions = map[string]*function{
	"int": {takes: takes(aQuantity), gives: givesOther, run: func(_ *scope, a []any) (any, error) {
		f, isFloat := a[0].(float64)
		switch {
		case !isFloat:
			return a[0], nil
		case math.Abs(f) >= 1<<63:
			return nil, errOverflow
		}
		return int64(f), nil
	}},
	"float": {takes: takes(aQuantity), gives: givesOther, run: func(_ *scope, a []any) (any, error) { return toFloat(a[0]), nil }},
	"abs": {takes: takes(aNumber), gives: givesOther, run: func(_ *scope, a []any) (any, error) {
		if toFloat(a[0]) < 0 {
			return multiply(a[0], int64(-1))
		}
		return a[0], nil
	}},
	"log2": {takes: takes(aNumber), gives: givesOther, run: func(_ *scope, a []any) (any, error) { return finite(math.Log2(toFloat(a[0]))) }},
	"ceil": rounding(math.Ceil), "floor": rounding(math.Floor), "round": rounding(math.Round),

	"min":    statistic(func(sorted []any) (any, error) { return sorted[0], nil }),
	"max":    statistic(func(sorted []any) (any, error) { return sorted[len(sorted)-1], nil }),
	"mean":   statistic(mean),
	"median": statistic(func(sorted []any) (any, error) { return mean(sorted[(len(sorted)-1)/2 : len(sorted)/2+1]) }),

	"bitand": bitwise((*big.Int).And), "bitor": bitwise((*big.Int).Or), "bitxor": bitwise((*big.Int).Xor), "bitnand": bitwise((*big.Int).AndNot),
	"bitnot": {takes: takes(aWhole), gives: givesOther, run: func(_ *scope, a []any) (any, error) { return ^a[0].(int64), nil }},
	"bitshl": shift((*big.Int).Lsh), "bitshr": shift((*big.Int).Rsh),
	"bitushr": shift(func(z, n *big.Int, by uint) *big.Int {
		return z.Rsh(z.And(n, new(big.Int).SetUint64(math.MaxUint64)), by)
	}),
}

func rounding(round func(float64) float64) *function {
	return &function{takes: takes(aNumber), gives: givesOther, run: func(_ *scope, a []any) (any, error) {
		if f, ok := a[0].(float64); ok {
			return round(f) + 0, nil // which turns -0 into 0
		}
		return a[0], nil
	}}
}

// statistic takes numbers, or lists of them. Of no numbers it gives nil.
func statistic(of func(sorted []any) (any, error)) *function {
	return &function{takes: takes(aValue), variadic: true, gives: givesOther, run: func(s *scope, a []any) (any, error) {
		all, err := s.flatten(nil, a, 0)
		if err != nil || len(all) == 0 {
			return nil, err
		}
		if _, isTime := all[0].(time.Time); isTime {
			if err := convertAll(all, aTime); err != nil {
				return nil, err
			}
		} else if err := convertAll(all, aNumber); err != nil {
			return nil, err
		}
		slices.SortFunc(all, func(a, b any) int {
			order, _ := compareValues(a, b)
			return order
		})
		return of(all)
	}}
}

func convertAll(items []any, to *parameter) error {
	for i, item := range items {
		converted, ok := to.convert(item)
		if !ok {
			return errNeeds(to.needs, item)
		}
		items[i] = converted
	}
	return nil
}

func mean(numbers []any) (any, error) {
	sum := 0.0
	for _, n := range numbers {
		if oneIs[time.Time](n) {
			return nil, errNeeds(aNumber.needs, n)
		}
		sum += toFloat(n)
	}
	return finite(sum / float64(len(numbers)))
}

// aBits also takes a register of 64 bits whose highest is set.
var aBits = converting("a whole number", func(v any) (*big.Int, bool) {
	if n, ok := toWhole(v); ok {
		return big.NewInt(n), true
	}
	n, _ := toNumber(v)
	large, _ := n.(*big.Int)
	return large, large != nil
})

func bitwise(operate func(z, a, b *big.Int) *big.Int) *function {
	return &function{takes: takes(aBits, aBits), gives: givesOther, run: func(_ *scope, a []any) (any, error) {
		return fromBig(operate(new(big.Int), a[0].(*big.Int), a[1].(*big.Int))), nil
	}}
}

func shift(operate func(z, n *big.Int, by uint) *big.Int) *function {
	return &function{takes: takes(aBits, aWhole), gives: givesOther, run: func(_ *scope, a []any) (any, error) {
		by := a[1].(int64)
		if by < 0 {
			return nil, errNeeds("a shift of 0 or more", by)
		}
		z := operate(new(big.Int), a[0].(*big.Int), uint(min(by, 2*maxBits)))
		if z.BitLen() > 64 {
			return nil, errOverflow
		}
		return fromBig(z), nil
	}}
}
