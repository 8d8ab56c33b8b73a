package telemetry

import (
	"fmt"
	"math"

	"sluice/internal/reading"
)

const maxBuckets = 16 << 10 // or quantiles, of one point

var errTooManyBuckets = fmt.Errorf("%w: a histogram or a summary has more than %d parts", ErrTooLarge, maxBuckets)

// A number is written as a reading's value is, so it may be infinite.
type number float64

func (n number) MarshalJSON() ([]byte, error) { return reading.AppendValue(nil, float64(n)) }

// A distribution is the value of a histogram of any kind, or of a summary. Its counts are a
// uint64 or a number.
type distribution struct {
	Count     any        `json:"count"`
	Sum       *number    `json:"sum,omitempty"`
	Min       *number    `json:"min,omitempty"`
	Max       *number    `json:"max,omitempty"`
	Buckets   []bucket   `json:"buckets,omitempty"` // lowest first
	Quantiles []quantile `json:"quantiles,omitempty"`
}

// A bucket counts only what lies between its own bounds.
type bucket struct {
	Lower number `json:"lower"`
	Upper number `json:"upper"`
	Count any    `json:"count"`
}

type quantile struct {
	Quantile number `json:"quantile"`
	Value    number `json:"value"`
}

// explicitBucket returns the bucket that ends at bounds[i], or the last, which has no end.
func explicitBucket(bounds []float64, i int, count any) bucket {
	b := bucket{number(math.Inf(-1)), number(math.Inf(1)), count}
	if i > 0 {
		b.Lower = number(bounds[i-1])
	}
	if i < len(bounds) {
		b.Upper = number(bounds[i])
	}
	return b
}

// exponentialBucket returns the positive bucket that ends at base^index, where base is 2^(2^-scale).
func exponentialBucket(scale int32, index int64, count any) bucket {
	bound := func(i int64) number { return number(math.Exp2(math.Ldexp(float64(i), -int(scale)))) }
	return bucket{bound(index - 1), bound(index), count}
}

// aroundZero joins the buckets of an exponential histogram. Those of the negative side are given
// as if they were positive, and zeros is nil if there are none.
func aroundZero(negative, positive []bucket, threshold float64, zeros any) (all []bucket) {
	for i := len(negative) - 1; i >= 0; i-- {
		all = append(all, bucket{-negative[i].Upper, -negative[i].Lower, negative[i].Count})
	}
	if zeros != nil {
		all = append(all, bucket{number(0 - threshold), number(threshold), zeros})
	}
	return append(all, positive...)
}
