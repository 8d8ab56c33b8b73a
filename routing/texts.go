package routing

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"math/big"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/expr-lang/expr/ast"

	"sluice/internal/message"
)

// payloadAsText has the whole payload read as it was written, and not as a JSON value.
func payloadAsText(t *term, unquote bool) *term {
	if !t.reads(fromPayload) {
		return t
	}
	return &term{node: t.node, gives: givesText, eval: func(s *scope) (any, error) {
		text, _ := payloadText(s.message.Payload)
		if unquote && strings.HasPrefix(text, `"`) {
			return t.eval(s)
		}
		return s.weigh(text)
	}}
}

// exactBytes has the whole payload, or a slice of it, read with nothing trimmed or parsed.
func (c *expressionCompiler) exactBytes(t *term) *term {
	if n, ok := t.node.(*ast.SliceNode); ok && !c.failed {
		return c.slice(n, c.exactBytes(c.term(n.Node)))
	}
	if !t.reads(fromPayload) {
		return t
	}
	return &term{node: t.node, eval: func(s *scope) (any, error) { return s.weigh(s.message.Payload) }}
}

// aCharacters is for the functions that would spoil bytes.
var aCharacters = &parameter{"text in UTF-8", func(v any) (any, bool) {
	text, ok := toText(v)
	return text, ok && utf8.ValidString(text)
}}

var textFunctions = map[string]*function{
	"string": {takes: takes(aValue), gives: givesWords, run: func(_ *scope, a []any) (any, error) {
		if text, ok := toText(a[0]); ok {
			return text, nil
		}
		b, err := appendJSON(nil, a[0], 0)
		return string(b), err
	}},
	"type": {takes: takes(anything), gives: givesText, run: func(_ *scope, a []any) (any, error) { return typeName(a[0]), nil }},

	"upper": letterCase(strings.ToUpper), "lower": letterCase(strings.ToLower),
	"trim": {takes: takes(aText, aText), optional: 1, gives: givesText, run: func(s *scope, a []any) (any, error) {
		if len(a) == 1 {
			return strings.TrimSpace(a[0].(string)), nil
		}
		text, cutset := a[0].(string), a[1].(string)
		if err := s.spend(int64(len(text)) * int64(len(cutset)/bytesPerStep) / bytesPerStep); err != nil {
			return nil, err
		}
		return strings.Trim(text, cutset), nil
	}},
	"trimPrefix": trimming(strings.TrimPrefix), "trimSuffix": trimming(strings.TrimSuffix),
	"hasPrefix": textTest(strings.HasPrefix), "hasSuffix": textTest(strings.HasSuffix),
	"indexOf": searching(strings.Index), "lastIndexOf": searching(strings.LastIndex),
	"split": splitting(strings.SplitN), "splitAfter": splitting(strings.SplitAfterN),

	"replace": {takes: takes(aText, aText, aText, aWhole), optional: 1, gives: givesText, run: func(s *scope, a []any) (any, error) {
		text, old, with := a[0].(string), a[1].(string), a[2].(string)
		n := atMost(strings.Count(text, old), a[3:])
		if err := s.spend(int64(n) * int64(len(with)) / bytesPerStep); err != nil {
			return nil, err
		}
		return strings.Replace(text, old, with, n), nil
	}},
	"repeat": {takes: takes(aText, aWhole), gives: givesText, run: func(s *scope, a []any) (any, error) {
		text, n := a[0].(string), min(a[1].(int64), 2*maxSteps*bytesPerStep)
		if n < 0 {
			return nil, errNeeds("a count of 0 or more", n)
		}
		if err := s.spend(n * int64(len(text)) / bytesPerStep); err != nil {
			return nil, err
		}
		return strings.Repeat(text, int(n)), nil
	}},
	"join": {takes: takes(aList, aText), optional: 1, gives: givesText, run: join},

	"toBase64": {takes: takes(aText), gives: givesText, run: func(_ *scope, a []any) (any, error) {
		return base64.StdEncoding.EncodeToString([]byte(a[0].(string))), nil
	}},
	"fromBase64": {takes: takes(aText), gives: givesText, run: func(_ *scope, a []any) (any, error) {
		b, err := base64.RawStdEncoding.DecodeString(toStandardBase64.Replace(strings.TrimRight(a[0].(string), "=\r\n ")))
		if err != nil {
			return nil, errors.New("needs text in base64")
		}
		return textOrBytes(b), nil
	}},
	"toJSON": {takes: takes(anything), gives: givesText, run: func(s *scope, a []any) (any, error) {
		b, err := appendJSON(nil, a[0], 0)
		if err != nil {
			return nil, err
		}
		_, depth := nestedLength(message.Borrow(b))
		if err := s.spend(int64(len(b)) * int64(depth) / bytesPerStep); err != nil { // for the indentation
			return nil, err
		}
		var indented bytes.Buffer
		_ = json.Indent(&indented, b, "", "  ") // it is valid
		return indented.String(), nil
	}},
	"fromJSON": {takes: takes(aText), run: func(s *scope, a []any) (any, error) {
		parsed, err := parseJSON(trimPayload([]byte(a[0].(string))))
		if err != nil {
			return nil, errors.New("needs valid JSON, nested at most 64 deep")
		}
		return decodeJSON(parsed, &s.budget), nil
	}},
}

var toStandardBase64 = strings.NewReplacer("-", "+", "_", "/")

// typeName uses Expr's names.
func typeName(v any) string {
	switch v.(type) {
	case nil:
		return "nil"
	case bool:
		return "bool"
	case int64, *big.Int, time.Month, time.Weekday:
		return "int"
	case float64:
		return "float"
	case []any:
		return "array"
	case map[string]any:
		return "map"
	case time.Time:
		return "time.Time"
	case time.Duration:
		return "time.Duration"
	}
	return "string"
}

func textTest(test func(text, part string) bool) *function {
	return &function{takes: takes(aText, aText), gives: givesTruth, run: func(_ *scope, a []any) (any, error) {
		return test(a[0].(string), a[1].(string)), nil
	}}
}

func letterCase(change func(string) string) *function {
	return &function{takes: takes(aCharacters), gives: givesText, run: func(_ *scope, a []any) (any, error) { return change(a[0].(string)), nil }}
}

func trimming(trim func(text, part string) string) *function {
	return &function{takes: takes(aText, aText), optional: 1, gives: givesText, run: func(_ *scope, a []any) (any, error) {
		if len(a) == 1 {
			return trim(a[0].(string), " "), nil
		}
		return trim(a[0].(string), a[1].(string)), nil
	}}
}

// searching counts as len and slices do: in characters for text, and otherwise in bytes.
func searching(index func(text, part string) int) *function {
	return &function{takes: takes(aText, aText), gives: givesOther, run: func(_ *scope, a []any) (any, error) {
		text := a[0].(string)
		i := index(text, a[1].(string))
		if i > 0 && isText(text) {
			i = utf8.RuneCountInString(text[:i])
		}
		return int64(i), nil
	}}
}

// atMost lowers n to an optional argument, which is no limit if it is negative.
func atMost(n int, limit []any) int {
	if len(limit) > 0 && limit[0].(int64) >= 0 {
		return int(min(int64(n), limit[0].(int64)))
	}
	return n
}

func splitting(split func(text, separator string, n int) []string) *function {
	return &function{takes: takes(aText, aText, aWhole), optional: 1, gives: givesOther, run: func(s *scope, a []any) (any, error) {
		text, separator := a[0].(string), a[1].(string)
		n := atMost(strings.Count(text, separator)+1, a[2:])
		if n > s.budget {
			return nil, s.spend(int64(n))
		}
		parts := []any{}
		for _, part := range split(text, separator, n) {
			parts = append(parts, part)
		}
		return parts, nil
	}}
}

func join(s *scope, a []any) (any, error) {
	var joined strings.Builder
	for i, item := range a[0].([]any) {
		text, ok := toText(item)
		if !ok {
			return nil, errNeeds("text", item)
		}
		if i > 0 && len(a) > 1 {
			joined.WriteString(a[1].(string))
		}
		joined.WriteString(text)
		if steps := joined.Len() / bytesPerStep; steps > s.budget {
			return nil, s.spend(int64(steps))
		}
	}
	return joined.String(), nil
}
