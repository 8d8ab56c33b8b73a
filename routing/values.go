package routing

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"sluice/internal/config"
	"sluice/internal/message"
	"sluice/routing/codec"
)

// An expression computes with these values, none of which ever changes:
//
//	nil, bool, string, []any, map[string]any   as in JSON
//	int64, *big.Int, float64                   numbers; a *big.Int is one that no int64 holds
//	[]byte                                     what is not text
//	time.Time, time.Duration, time.Month, time.Weekday, *time.Location
//
// Devices quote numbers and send 1 for true, so each "to" function takes all that has only one
// meaning as its type.

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

// parseNumber reads a number in decimal, which may have spaces around it, a plus, or leading zeros.
func parseNumber(text string) (n any, ok bool) {
	text = strings.TrimSpace(text)
	whole := true
	for i := range len(text) {
		switch c := text[i]; {
		case c == '.' || c == 'e' || c == 'E':
			whole = false
		case !isDigit(c) && c != '-' && c != '+':
			return nil, false
		}
	}
	if whole && codec.Modest(text) {
		small, err := strconv.ParseInt(text, 10, 64)
		if err == nil {
			return small, true
		}
		return new(big.Int).SetString(text, 10)
	}
	f, err := strconv.ParseFloat(text, 64)
	return f, err == nil
}

// unquoteNumber gives JSON for the number that a JSON string holds. Other JSON stays as it is.
func unquoteNumber(raw string) string {
	if len(raw) < 2 || raw[0] != '"' {
		return raw
	}
	inner := strings.TrimSpace(raw[1 : len(raw)-1])
	n, ok := parseNumber(inner)
	switch {
	case !ok:
		return raw
	case json.Valid([]byte(inner)):
		return inner
	}
	text, _ := toText(n)
	return text
}

func toNumber(v any) (n any, ok bool) {
	switch x := v.(type) {
	case int64, *big.Int:
		return v, true
	case float64:
		return v, !math.IsInf(x, 0)
	case string:
		return parseNumber(x)
	case time.Month:
		return int64(x), true
	case time.Weekday:
		return int64(x), true
	}
	return nil, false
}

func toWhole(v any) (int64, bool) {
	n, ok := toNumber(v)
	if f, isFloat := n.(float64); ok && isFloat {
		return int64(f), f == math.Trunc(f) && math.Abs(f) < 1<<63
	}
	whole, ok := n.(int64)
	return whole, ok
}

func toTruth(v any) (holds, ok bool) {
	switch v := v.(type) {
	case bool:
		return v, true
	case string:
		if word := strings.TrimSpace(v); strings.EqualFold(word, "true") || strings.EqualFold(word, "false") {
			return len(word) == len("true"), true
		}
	}
	n, ok := toWhole(v)
	return n == 1, ok && (n == 0 || n == 1)
}

// toText takes all but nil, lists and objects. Bytes stay as they are.
func toText(v any) (string, bool) {
	switch v := v.(type) {
	case string:
		return v, true
	case []byte:
		return message.Borrow(v), true
	case bool:
		return strconv.FormatBool(v), true
	case int64:
		return strconv.FormatInt(v, 10), true
	case float64:
		text, err := json.Marshal(v)
		return string(text), err == nil
	case time.Time:
		return v.Format(time.RFC3339Nano), true
	case fmt.Stringer:
		return v.String(), true
	}
	return "", false
}

// isText reports whether s is UTF-8 with no control characters but those of white space.
func isText(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return r < ' ' && !isSpace(byte(r)) })
}

func textOrBytes(b []byte) any {
	if text := message.Borrow(b); isText(text) {
		return text
	}
	return b
}

// compareNumbers is exact, also between a float and a whole number that no float holds.
func compareNumbers(a, b any) int {
	x, wholeA := a.(int64)
	y, wholeB := b.(int64)
	if wholeA && wholeB {
		return cmp.Compare(x, y)
	}
	if f, g := toFloat(a), toFloat(b); f != g || math.Abs(f) < 1<<53 {
		return cmp.Compare(f, g)
	}
	return toRat(a).Cmp(toRat(b))
}

// toFloat and toRat take what toNumber gives.
func toFloat(n any) float64 {
	switch n := n.(type) {
	case int64:
		return float64(n)
	case *big.Int:
		f, _ := n.Float64()
		return f
	}
	return n.(float64)
}

func toRat(n any) *big.Rat {
	switch n := n.(type) {
	case int64:
		return big.NewRat(n, 1)
	case *big.Int:
		return new(big.Rat).SetInt(n)
	}
	return new(big.Rat).SetFloat64(n.(float64))
}

// equal compares two texts as text, so that the ids "007" and "7" differ. Other values are
// compared as what both can be, and differ if there is no such thing.
func (s *scope) equal(a, b any, depth int) bool {
	if depth > 2*maxJSONDepth {
		s.budget = -1
	}
	if s.budget < 0 {
		return false
	}
	inside := func(a, b any) bool { return s.spend(1) == nil && s.equal(a, b, depth+1) }
	switch a := a.(type) {
	case nil:
		return b == nil
	case []any:
		b, ok := b.([]any)
		return ok && slices.EqualFunc(a, b, inside)
	case map[string]any:
		b, ok := b.(map[string]any)
		return ok && maps.EqualFunc(a, b, inside)
	}
	if oneIs[bool](a, b) {
		x, okA := toTruth(a)
		y, okB := toTruth(b)
		return okA && okB && x == y
	}
	if !isTextual(a) || !isTextual(b) {
		if order, ok := compareValues(a, b); ok {
			return order == 0
		}
	}
	x, okA := toText(a)
	y, okB := toText(b)
	return okA && okB && x == y
}

func isTextual(v any) bool { return oneIs[string](v) || oneIs[[]byte](v) }

func oneIs[T any](values ...any) bool {
	for _, v := range values {
		if _, is := v.(T); is {
			return true
		}
	}
	return false
}

// compareValues orders two times, lengths of time or numbers, any of which may be in text.
func compareValues(a, b any) (order int, ok bool) {
	if oneIs[time.Duration](a, b) {
		x, okA := toDuration(a)
		y, okB := toDuration(b)
		return cmp.Compare(x, y), okA && okB
	}
	x, numberA := toNumber(a)
	y, numberB := toNumber(b)
	switch {
	case numberA && numberB:
		return compareNumbers(x, y), true
	case !oneIs[time.Time](a, b) && (numberA || numberB || !startsWithYear(a) || !startsWithYear(b)):
		return 0, false
	}
	t, okA := toTime(a)
	u, okB := toTime(b)
	return t.Compare(u), okA && okB
}

func startsWithYear(v any) bool {
	text, _ := v.(string)
	return len(text) > 4 && isDigit(text[0]) && (text[4] == '-' || text[4] == '/')
}

// appendJSON's error goes on from the name of what gave v.
func appendJSON(b []byte, v any, depth int) (_ []byte, err error) {
	if len(b) > maxResult || depth > 2*maxJSONDepth {
		return b, fmt.Errorf("gives more than %v, or values nested more than %d deep", config.Size(maxResult), 2*maxJSONDepth)
	}
	switch v := v.(type) {
	case nil:
		return append(b, "null"...), nil
	case []any:
		b = append(b, '[')
		for i := 0; i < len(v) && err == nil; i++ {
			b, err = appendJSON(appendComma(b, i), v[i], depth+1)
		}
		return append(b, ']'), err
	case map[string]any:
		b = append(b, '{')
		for i, name := range slices.Sorted(maps.Keys(v)) {
			b, err = appendJSON(appendComma(b, i), name, depth)
			if err == nil {
				b, err = appendJSON(append(b, ':'), v[name], depth+1)
			}
			if err != nil {
				break
			}
		}
		return append(b, '}'), err
	case time.Duration, time.Month, time.Weekday:
		return fmt.Appendf(b, "%d", v), nil
	}
	text, ok := toText(v)
	switch {
	case !ok:
		return b, errors.New("has a number above 1e308, which is too large to compute with")
	case !utf8.ValidString(text):
		return b, errNotText(text)
	case isTextual(v) || oneIs[time.Time](v) || oneIs[*time.Location](v):
		return appendString(b, text), nil
	}
	return append(b, text...), nil
}

func appendComma(b []byte, index int) []byte {
	if index > 0 {
		return append(b, ',')
	}
	return b
}

func appendString(b []byte, text string) []byte {
	b = append(b, '"')
	for i := range len(text) {
		c := text[i]
		switch short := strings.IndexByte("\"\\\n\r\t", c); {
		case short >= 0:
			b = append(b, '\\', `"\nrt`[short])
		case c < ' ':
			b = fmt.Appendf(b, `\u%04x`, c)
		default:
			b = append(b, c)
		}
	}
	return append(b, '"')
}

func errNotText(bytes string) error {
	return fmt.Errorf("has %s, and JSON needs text in UTF-8; put it in toBase64()", excerpt(bytes))
}

// describe shows a value in an error.
func describe(v any) string {
	switch v := v.(type) {
	case []byte:
		return excerptBytes(message.Borrow(v))
	case string:
		return shorten(strconv.Quote(v[:min(len(v), 4*excerptRunes)]), excerptRunes)
	case time.Duration:
		return v.String()
	case float64:
		if math.IsInf(v, 0) {
			return "a number above 1e308"
		}
	}
	b, _ := appendJSON(nil, v, 0) // its start will do
	return excerpt(string(b))
}

const excerptRunes = 60

// excerpt shows a part of a payload in an error.
func excerpt(raw string) string {
	switch {
	case raw == "":
		return "nothing"
	case !isText(raw):
		return excerptBytes(raw)
	}
	return shorten(raw, excerptRunes)
}

func excerptBytes(raw string) string {
	return "the bytes " + shorten(fmt.Sprintf("% x", raw[:min(len(raw), excerptRunes)]), excerptRunes)
}

// shorten also escapes what a terminal or a log would act on.
func shorten(text string, runes int) string {
	var b strings.Builder
	for _, r := range text {
		if runes == 0 {
			return b.String() + "…"
		}
		runes--
		if unicode.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}
