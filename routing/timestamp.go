package routing

import (
	"errors"
	"math/big"
	"regexp"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// lastTime is the end of 2199, which leaves room in 64 bits to add any window or delay.
var lastTime = time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC).UnixNano() - 1

const timeForms = "a time such as 2026-03-01T10:00:00Z, or a number of s, ms, µs or ns since 1970"

var (
	errNotATime  = errors.New("not " + timeForms)
	errTimeRange = errors.New("a time outside the years 1970 to 2199")
)

func formatDate(t int64) string { return time.Unix(0, t).UTC().Format(time.RFC3339Nano) }

// ParseTime reads a time as devices and people write it. One with no zone is in UTC.
func ParseTime(text string) (time.Time, error) {
	text = strings.TrimSpace(text)
	if n, ok := parseDecimal(text); ok && gjson.Valid(text) {
		t, err := fromEpoch(n)
		return time.Unix(0, t).UTC(), err
	}
	t, err := time.Parse(time.RFC3339, text)
	if err != nil {
		t, err = parseDate(text)
	}
	if err != nil {
		return time.Time{}, errNotATime
	}
	return t, nil
}

// ParseMessageTime is ParseTime for the years in which a message's own time can lie.
func ParseMessageTime(text string) (time.Time, error) {
	t, err := ParseTime(text)
	if err == nil && (t.Unix() < 0 || t.After(time.Unix(0, lastTime))) {
		return time.Time{}, errTimeRange
	}
	return t, err
}

// fromEpoch tells the unit by the size: 1e11 is the year 5138 in seconds, and 1973 in
// milliseconds.
func fromEpoch(n decimal) (int64, error) {
	unit := int64(time.Second)
	for limit := int64(1e11); unit > 1 && n.compare(decimal{units: limit}) >= 0; limit *= 1000 {
		unit /= 1000
	}
	t, fits := times(n.units, unit/powersOfTen[n.scale])
	if !fits || n.big != nil || unit < powersOfTen[n.scale] {
		exact := new(big.Rat).Mul(n.rat(), big.NewRat(unit, 1))
		whole := new(big.Int).Quo(exact.Num(), exact.Denom())
		t, fits = whole.Int64(), whole.IsInt64()
	}
	if !fits || t < 0 || t > lastTime {
		return 0, errTimeRange
	}
	return t, nil
}

// isoDate takes the spellings of ISO 8601 and of databases. Its groups are the year, month,
// day, hour, minute, second, fraction, and the zone's signed hours and its minutes.
var isoDate = regexp.MustCompile(`(?i)^(\d{4})[-/]?(\d\d)[-/]?(\d\d)` +
	`(?:(?:T|_| +)(\d\d):?(\d\d)(?::?(\d\d)(?:[.,](\d+))?)?)?` +
	` *(?:Z|UTC|GMT|(?:UTC|GMT)?([-+]\d\d)(?::?(\d\d))?(?: [A-Z]{3,5})?)?(?:\[[\w/+-]+\])?$`)

func parseDate(text string) (time.Time, error) {
	part := isoDate.FindStringSubmatch(text)
	if part == nil {
		// The date of HTTP and mail. Any zone's name but these could mean several offsets.
		for _, name := range []string{" GMT", " UTC"} {
			if before, ok := strings.CutSuffix(text, name); ok {
				text = before + " +0000"
			}
		}
		return time.Parse("Mon, 2 Jan 2006 15:04:05 -0700", text)
	}
	or := func(i int, otherwise string) string {
		if part[i] == "" {
			return otherwise
		}
		return part[i]
	}
	second, leap := or(6, "00"), time.Duration(0)
	if second == "60" {
		second, leap = "59", time.Second
	}
	t, err := time.Parse(time.RFC3339, part[1]+"-"+part[2]+"-"+part[3]+"T"+or(4, "00")+":"+or(5, "00")+":"+second+"."+or(7, "0")+or(8, "+00")+":"+or(9, "00"))
	return t.Add(leap), err
}
