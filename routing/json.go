package routing

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"sluice/internal/message"
)

// maxJSONDepth is how deeply a value that a rule reads may nest. What a rule only
// passes over is skipped without recursion, at any depth.
const maxJSONDepth = 64

var (
	errNotJSON   = fmt.Errorf("%w, whose payload is not a whole JSON object or array", errMissing)
	errMalformed = errors.New("not a valid JSON value")
	errTooDeep   = fmt.Errorf("nested more than %d deep", maxJSONDepth)
)

// trimPayload views a payload without what editors and C firmware put around
// text: a byte order mark, white space and closing NULs.
func trimPayload(payload []byte) string {
	s := strings.TrimPrefix(message.Borrow(payload), "\ufeff")
	for s != "" && (isSpace(s[len(s)-1]) || s[len(s)-1] == 0) {
		s = s[:len(s)-1]
	}
	return skipSpace(s)
}

// payloadText is trimPayload for a payload that is text. Any other keeps all its bytes.
func payloadText(payload []byte) (_ string, ok bool) {
	text, all := trimPayload(payload), message.Borrow(payload)
	if isText(text) && (text != "" || isText(all)) {
		return text, true
	}
	return all, false
}

// A malformedError is errMalformed with the text at fault. That may point into a message, and is
// put in words only if the error is shown.
type malformedError string

func (e malformedError) Error() string { return errMalformed.Error() + ": " + excerpt(string(e)) }
func (malformedError) Unwrap() error   { return errMalformed }

func skipSpace(s string) string {
	for s != "" && isSpace(s[0]) {
		s = s[1:]
	}
	return s
}

func isSpace(c byte) bool { return c == ' ' || c == '\n' || c == '\r' || c == '\t' }

func bracketed(s string) bool {
	return len(s) >= 2 && (s[0] == '{' && s[len(s)-1] == '}' || s[0] == '[' && s[len(s)-1] == ']')
}

// findJSON reads a payload only as far as the value at path, and checks only that
// value: a NaN in one field does not hide an alarm in the next.
//
// gjson.Get cannot do this. It steps over what it does not know, and so in
// {"v":NaN,"w":1} it finds "w" to be the value of v.
func findJSON(payload []byte, path []string) (gjson.Result, error) {
	text := trimPayload(payload)
	if !bracketed(text) {
		return gjson.Result{}, errNotJSON
	}
	text = seek(text, path)
	raw, _ := cutValue(text)
	if text == "" || raw == "null" {
		return gjson.Result{}, errMissing
	}
	return parseJSON(raw)
}

// seek returns text from the value at path onward, or nothing. Where steps lead nowhere, they
// may be one name with dots in it, such as PM2.5.
func seek(text string, path []string) string {
	switch {
	case len(path) == 0:
		return text
	case strings.HasPrefix(text, "["):
		return seek(seekItem(text, path[0]), path[1:])
	case strings.HasPrefix(text, "{"):
		for n := 1; n <= len(path); n++ {
			if found := seek(seekMember(text, strings.Join(path[:n], ".")), path[n:]); found != "" {
				return found
			}
		}
	}
	return ""
}

func parseJSON(raw string) (gjson.Result, error) {
	if n, ok := smallCount(raw); ok {
		return gjson.Result{Type: gjson.Number, Raw: raw, Num: float64(n)}, nil
	}
	// The depth comes first, because gjson validates by recursion.
	if strings.HasPrefix(raw, "{") || strings.HasPrefix(raw, "[") {
		if _, depth := nestedLength(raw); depth > maxJSONDepth {
			return gjson.Result{}, errTooDeep
		}
	}
	if !gjson.Valid(raw) {
		return gjson.Result{}, malformedError(raw)
	}
	return gjson.Parse(raw), nil
}

// smallCount reads the commonest field of all without the cost of parsing a float.
func smallCount(raw string) (n int, ok bool) {
	if raw == "" || len(raw) > 9 || raw[0] == '0' && len(raw) > 1 {
		return 0, false
	}
	for i := range len(raw) {
		if raw[i] < '0' || raw[i] > '9' {
			return 0, false
		}
		n = n*10 + int(raw[i]-'0')
	}
	return n, true
}

// seekMember takes text that starts with an object, and returns it from the value
// of the first member with this name onward, or nothing.
func seekMember(text, name string) string {
	for {
		text = skipSpace(text[1:])
		if !strings.HasPrefix(text, `"`) {
			return ""
		}
		quoted, rest := cutValue(text)
		if !strings.HasPrefix(rest, ":") {
			return ""
		}
		found := quoted[1 : len(quoted)-1]
		if strings.IndexByte(found, '\\') >= 0 {
			found = gjson.Parse(quoted).Str
		}
		text = skipSpace(rest[1:])
		if found == name {
			return text
		}
		_, text = cutValue(text)
		if !strings.HasPrefix(text, ",") {
			return ""
		}
	}
}

// seekItem is seekMember for an array.
func seekItem(text, index string) string {
	n, err := strconv.Atoi(index)
	if err != nil || n < 0 {
		return ""
	}
	for text = skipSpace(text[1:]); n > 0; n-- {
		_, text = cutValue(text)
		if !strings.HasPrefix(text, ",") {
			return ""
		}
		text = skipSpace(text[1:])
	}
	if strings.HasPrefix(text, "]") {
		return ""
	}
	return text
}

// cutValue splits text after its first value, valid or not.
func cutValue(text string) (value, rest string) {
	n := 0
	switch {
	case text == "":
	case text[0] == '"':
		n = stringLength(text)
	case text[0] == '{' || text[0] == '[':
		n, _ = nestedLength(text)
	default:
		for n < len(text) && text[n] != ',' && text[n] != '}' && text[n] != ']' && !isSpace(text[n]) {
			n++
		}
	}
	return text[:n], skipSpace(text[n:])
}

func stringLength(text string) int {
	for i := 1; i < len(text); i++ {
		switch text[i] {
		case '"':
			return i + 1
		case '\\':
			i++
		}
	}
	return len(text)
}

func nestedLength(text string) (length, deepest int) {
	for i, depth := 0, 0; i < len(text); i++ {
		switch text[i] {
		case '"':
			i += stringLength(text[i:]) - 1
		case '{', '[':
			depth++
			deepest = max(deepest, depth)
		case '}', ']':
			depth--
			if depth == 0 {
				return i + 1, deepest
			}
		}
	}
	return len(text), deepest
}

// decodeJSON turns checked JSON into a value for expressions, for a step of the budget each.
func decodeJSON(value gjson.Result, budget *int) any {
	*budget--
	switch {
	case value.Type == gjson.Number:
		if strings.IndexByte(value.Raw, '.') < 0 {
			if n, ok := parseNumber(value.Raw); ok {
				return n
			}
		}
		return value.Num
	case value.Type != gjson.JSON:
		return value.Value()
	case value.IsArray():
		list := []any{}
		value.ForEach(func(_, item gjson.Result) bool {
			list = append(list, decodeJSON(item, budget))
			return *budget >= 0
		})
		return list
	default:
		object := map[string]any{}
		value.ForEach(func(name, item gjson.Result) bool {
			// The first of a repeated name counts, as it does for findJSON.
			decoded := decodeJSON(item, budget)
			if _, repeated := object[name.Str]; !repeated {
				object[name.Str] = decoded
			}
			return *budget >= 0
		})
		return object
	}
}
