package routing

import (
	"errors"
	"math"
	"strings"
	"time"
	_ "time/tzdata" // a small box may have no zone files

	"github.com/expr-lang/expr/ast"

	"sluice/internal/config"
)

var (
	aTime     = converting(timeForms, toTime)
	aDuration = converting(`a length of time, such as duration("90s")`, toDuration)
	aZone     = converting("a time zone, such as Europe/Paris", func(v any) (*time.Location, bool) {
		name, _ := v.(string)
		zone, err := time.LoadLocation(name)
		return zone, err == nil && name != ""
	})

	errTimeOverflow = errors.New("overflows: a length of time is at most 292 years")
)

func toTime(v any) (time.Time, bool) {
	if t, ok := v.(time.Time); ok {
		return t, true
	}
	text, _ := toText(v)
	t, err := ParseTime(text)
	return t, err == nil
}

// toDuration takes no bare number, since that could be in any unit.
func toDuration(v any) (time.Duration, bool) {
	if d, ok := v.(time.Duration); ok {
		return d, true
	}
	text, _ := toText(v)
	text, negative := strings.CutPrefix(strings.TrimSpace(text), "-")
	d, err := config.ParseDuration(text)
	if negative {
		d = -d
	}
	return d, err == nil
}

// asDuration takes the outcome of arithmetic on nanoseconds.
func asDuration(n any, err error) (any, error) {
	if f, ok := n.(float64); ok {
		n = math.Round(f)
	}
	whole, fits := toWhole(n)
	if errors.Is(err, errOverflow) || err == nil && !fits {
		return nil, errTimeOverflow
	}
	return time.Duration(whole), err
}

func addTimes(a, b any) (any, error) {
	if oneIs[time.Time](b) || oneIs[time.Duration](a) {
		a, b = b, a
	}
	d, ok := toDuration(b)
	if !ok {
		return nil, errNeeds(aDuration.needs, b)
	}
	if other, ok := toDuration(a); ok {
		return asDuration(addition.on(int64(other), int64(d)))
	}
	t, ok := toTime(a)
	if !ok {
		return nil, errNeeds("a time or "+aDuration.needs, a)
	}
	return t.Add(d), nil
}

func subtractTimes(a, b any) (any, error) {
	if d, ok := toDuration(b); ok {
		return addTimes(a, -d)
	}
	times := []any{a, b}
	if err := convertAll(times, aTime); err != nil {
		return nil, err
	}
	d := times[0].(time.Time).Sub(times[1].(time.Time))
	if d == math.MaxInt64 || d == math.MinInt64 {
		return nil, errTimeOverflow
	}
	return d, nil
}

func (c *expressionCompiler) now(n *ast.BuiltinNode) *term {
	now := &term{node: n, gives: givesOther, eval: func(*scope) (any, error) { return time.Now(), nil }}
	if len(n.Arguments) == 0 {
		return now
	}
	return c.call(n, n.Name, methods["In"], append([]*term{now}, c.terms(n.Arguments)...), 1)
}

func converted(p *parameter) *function {
	return &function{takes: takes(p), gives: givesOther, run: func(_ *scope, a []any) (any, error) { return a[0], nil }}
}

var timeFunctions = map[string]*function{
	"duration": converted(aDuration),
	"timezone": converted(aZone),
	"date":     {takes: takes(aValue, aText, aZone), optional: 2, gives: givesOther, run: date},
}

func date(_ *scope, a []any) (any, error) {
	text, _ := toText(a[0])
	layouts, zone := []string{time.TimeOnly, time.RFC822, time.RFC850, time.RFC1123}, time.UTC
	if len(a) > 1 {
		layouts = []string{a[1].(string)}
	} else if t, ok := toTime(a[0]); ok {
		return t, nil
	}
	if len(a) > 2 {
		zone = a[2].(*time.Location)
	}
	for _, layout := range layouts {
		t, err := time.ParseInLocation(layout, strings.TrimSpace(text), zone)
		if err != nil {
			continue
		}
		// Go takes an abbreviation that the zone does not have for UTC.
		if name, offset := t.Zone(); offset == 0 && t.Location() != zone && name != "" && name != "UTC" && name != "GMT" {
			return nil, errors.New("needs an offset such as +01:00, or as its third argument the zone that has this abbreviation")
		}
		return t, nil
	}
	if len(a) > 1 {
		return nil, errors.New("needs a time in that layout")
	}
	return nil, errors.New("needs " + timeForms)
}

func ofTime[T any](get func(time.Time) T) *function {
	return &function{takes: takes(aTime), run: func(_ *scope, a []any) (any, error) { return widen(get(a[0].(time.Time))), nil }}
}

func ofDuration[T any](get func(time.Duration) T) *function {
	return &function{takes: takes(aDuration), run: func(_ *scope, a []any) (any, error) { return get(a[0].(time.Duration)), nil }}
}

func withTime[A, T any](p *parameter, get func(time.Time, A) T) *function {
	return &function{takes: takes(aTime, p), run: func(_ *scope, a []any) (any, error) { return widen(get(a[0].(time.Time), a[1].(A))), nil }}
}

func widen(v any) any {
	if n, ok := v.(int); ok {
		return int64(n)
	}
	return v
}

func toMultiple(ofTime func(time.Time, time.Duration) time.Time, ofLength func(d, unit time.Duration) time.Duration) *function {
	return &function{takes: takes(aValue, aDuration), run: func(_ *scope, a []any) (any, error) {
		if d, ok := a[0].(time.Duration); ok {
			return ofLength(d, a[1].(time.Duration)), nil
		}
		t, ok := toTime(a[0])
		if !ok {
			return nil, errors.New("needs " + timeForms)
		}
		return ofTime(t, a[1].(time.Duration)), nil
	}}
}

// methods are those of Go's times and durations, as Expr has them.
var methods = map[string]*function{
	"Year": ofTime(time.Time.Year), "Month": ofTime(time.Time.Month), "Day": ofTime(time.Time.Day),
	"Hour": ofTime(time.Time.Hour), "Minute": ofTime(time.Time.Minute), "Second": ofTime(time.Time.Second),
	"Nanosecond": ofTime(time.Time.Nanosecond), "Weekday": ofTime(time.Time.Weekday), "YearDay": ofTime(time.Time.YearDay),
	"Unix": ofTime(time.Time.Unix), "UnixMilli": ofTime(time.Time.UnixMilli), "UnixMicro": ofTime(time.Time.UnixMicro),
	"UTC": ofTime(time.Time.UTC), "Local": ofTime(time.Time.Local), "Location": ofTime(time.Time.Location),
	"IsZero": ofTime(time.Time.IsZero), "IsDST": ofTime(time.Time.IsDST),
	"UnixNano": {takes: takes(aTime), run: func(_ *scope, a []any) (any, error) {
		t := a[0].(time.Time)
		if !time.Unix(0, t.UnixNano()).Equal(t) {
			return nil, errOverflow
		}
		return t.UnixNano(), nil
	}},

	"In": withTime(aZone, time.Time.In), "Add": withTime(aDuration, time.Time.Add), "Compare": withTime(aTime, time.Time.Compare),
	"Before": withTime(aTime, time.Time.Before), "After": withTime(aTime, time.Time.After), "Equal": withTime(aTime, time.Time.Equal),
	"Sub": arithmetic(aTime, subtractTimes),
	"Format": {takes: takes(aTime, aText), gives: givesText, run: func(_ *scope, a []any) (any, error) {
		return a[0].(time.Time).Format(a[1].(string)), nil
	}},
	"AddDate": {takes: takes(aTime, aWhole, aWhole, aWhole), run: func(_ *scope, a []any) (any, error) {
		var by [3]int
		for i, n := range a[1:] {
			if math.Abs(toFloat(n)) > 1e6 {
				return nil, errNeeds("at most a million years, months or days", n)
			}
			by[i] = int(n.(int64))
		}
		return a[0].(time.Time).AddDate(by[0], by[1], by[2]), nil
	}},

	"Hours": ofDuration(time.Duration.Hours), "Minutes": ofDuration(time.Duration.Minutes), "Seconds": ofDuration(time.Duration.Seconds),
	"Milliseconds": ofDuration(time.Duration.Milliseconds), "Microseconds": ofDuration(time.Duration.Microseconds),
	"Nanoseconds": ofDuration(time.Duration.Nanoseconds), "Abs": ofDuration(time.Duration.Abs),

	"Round": toMultiple(time.Time.Round, time.Duration.Round), "Truncate": toMultiple(time.Time.Truncate, time.Duration.Truncate),
	"String": textFunctions["string"],
}
