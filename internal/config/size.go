package config

import (
	"fmt"
	"math"

	"github.com/dustin/go-humanize"
)

// A Size is a number of bytes, written like 512, 100MB or 10GiB.
type Size int64

// UnmarshalText reads a size in any letter case.
func (s *Size) UnmarshalText(text []byte) error {
	n, err := humanize.ParseBytes(string(text))
	if err != nil || n > math.MaxInt64 {
		return fmt.Errorf("%q is not a size; write it like 512KiB, 100MB or 10GiB", text)
	}
	*s = Size(n)
	return nil
}

func (s Size) String() string { return humanize.IBytes(uint64(s)) }
