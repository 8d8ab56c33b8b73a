package codec

import (
	"bytes"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"sluice/internal/message"
	"sluice/internal/reading"
)

// This file has the formats of one line of text, and how text becomes a typed value.

const (
	byteOrderMark = "\ufeff"
	padding       = " \t\r\n\x00"
)

func checkText(data []byte) error {
	if utf8.Valid(data) {
		return nil
	}
	for i := 0; ; {
		r, size := utf8.DecodeRune(data[i:])
		if r == utf8.RuneError && size <= 1 {
			return at(i, errors.New("the text is not UTF-8"))
		}
		i += size
	}
}

// lineOf returns text without a byte order mark or what ends it, and the offset of what is left.
func lineOf(data []byte) (line string, offset int, err error) {
	line = strings.TrimPrefix(message.Borrow(data), byteOrderMark)
	return strings.TrimRight(line, padding), len(data) - len(line), checkText(data)
}

// plainNumber leaves out what is more often a code than a number, such as 007, +49 and 12E3.
var plainNumber = regexp.MustCompile(`^-?(?:0|[1-9]\d{0,19})(?:\.\d{1,40})?(?:[eE][+-]\d{1,3})?$`)

// literal returns the number or the truth value that text spells, as JSON.
func literal(text string) (json string, ok bool) {
	switch {
	case strings.EqualFold(text, "true"):
		return "true", true
	case strings.EqualFold(text, "false"):
		return "false", true
	}
	return text, plainNumber.MatchString(text)
}

// closed ends a list or an object whose items each have a comma after them.
func closed(b []byte, bracket byte) []byte { return append(bytes.TrimSuffix(b, []byte{','}), bracket) }

func appendKey(b []byte, name string) []byte { return append(reading.AppendString(b, name), ':') }

// pairs gathers an object's members in order. A name that repeats gets a list.
type pairs struct {
	text   []string // the names whose values stay text
	names  []string
	values map[string][]string // as JSON
	count  int
}

func (p *pairs) add(name, value string, quoted bool) error {
	json, ok := literal(value)
	if !ok || quoted || slices.Contains(p.text, name) {
		json = string(reading.AppendString(nil, value))
	}
	if p.values == nil {
		p.values = map[string][]string{}
	}
	if p.values[name] == nil {
		p.names = append(p.names, name)
	}
	p.values[name], p.count = append(p.values[name], json), p.count+1
	if p.count > maxValues {
		return errTooMany
	}
	return nil
}

// maxValues bounds a payload whose values each cost memory of their own.
const maxValues = 250_000

var errTooMany = fmt.Errorf("there are more than %d values", maxValues)

func (p *pairs) json() []byte {
	b := []byte{'{'}
	for _, name := range p.names {
		b = appendKey(b, name)
		if values := p.values[name]; len(values) == 1 {
			b = append(b, values[0]...)
		} else {
			b = append(append(append(b, '['), strings.Join(values, ",")...), ']')
		}
		b = append(b, ',')
	}
	return closed(b, '}')
}

var formFormat = &format{name: "form", decodeKeys: []string{"text"}, decoder: func(s *Decoding, _ Setup) *Decoder {
	return &Decoder{decode: single(func(data []byte) ([]byte, error) { return decodeForm(data, s.Text) })}
}}

// decodeForm does not use url.ParseQuery, which forgets the order and gives no offset.
func decodeForm(data []byte, text []string) ([]byte, error) {
	line, offset, err := lineOf(data)
	if err != nil {
		return nil, err
	}
	found := pairs{text: text}
	for pair := range strings.SplitSeq(line, "&") {
		name, value, _ := strings.Cut(pair, "=")
		name, nameErr := url.QueryUnescape(name)
		value, valueErr := url.QueryUnescape(value)
		switch {
		case nameErr != nil || valueErr != nil:
			return nil, at(offset, errors.New("a % in this pair is not followed by two hexadecimal digits"))
		case !utf8.ValidString(name) || !utf8.ValidString(value):
			return nil, at(offset, errors.New("the text of this pair is not UTF-8"))
		case pair != "":
			if err := found.add(name, value, false); err != nil {
				return nil, at(offset, err)
			}
		}
		offset += len(pair) + 1
	}
	return found.json(), nil
}

var keyValueFormat = &format{name: "kv", decodeKeys: []string{"text", "separator"}, decoder: func(s *Decoding, setup Setup) *Decoder {
	separators := " \t\r\n"
	if s.Separator != "" {
		separators = string(separator(s.Separator, setup.Faults.At("separator"))) + "\r\n"
	}
	return &Decoder{decode: single(func(data []byte) ([]byte, error) { return decodeKeyValues(data, separators, s.Text) })}
}}

// decodeKeyValues reads logfmt and its kin. A word with no = is a key whose value is true.
func decodeKeyValues(data []byte, separators string, text []string) ([]byte, error) {
	line, start, err := lineOf(data)
	if err != nil {
		return nil, err
	}
	found, paired := pairs{text: text}, false
	blank, endsName := separators+" \t", separators+"="
	for rest := strings.TrimLeft(line, blank); rest != ""; rest = strings.TrimLeft(rest, blank) {
		offset := start + len(line) - len(rest)
		var name string
		name, rest = cutAny(rest, endsName)
		value, quoted := "true", false
		if strings.HasPrefix(rest, "=") {
			paired = true
			value, quoted, rest, err = cutValue(rest[1:], separators)
		}
		if err == nil {
			err = found.add(strings.TrimSpace(name), value, quoted)
		}
		if err != nil {
			return nil, at(offset, err)
		}
	}
	if !paired {
		return nil, at(start, errors.New("the text has no key=value"))
	}
	return found.json(), nil
}

func cutAny(text, chars string) (before, rest string) {
	if i := strings.IndexAny(text, chars); i >= 0 {
		return text[:i], text[i:]
	}
	return text, ""
}

func cutValue(text, separators string) (value string, quoted bool, rest string, err error) {
	if !strings.Contains(separators, " ") {
		text = strings.TrimLeft(text, " ")
	}
	if !strings.HasPrefix(text, `"`) {
		value, rest = cutAny(text, separators)
		return strings.TrimSpace(value), false, rest, nil
	}
	for i := 1; i < len(text); i++ {
		switch text[i] {
		case '\\':
			i++
		case '"':
			value, err = strconv.Unquote(text[:i+1])
			if err != nil || !utf8.ValidString(value) { // such as a Windows path, whose backslashes are its own
				value = strings.ReplaceAll(text[1:i], `\"`, `"`)
			}
			return value, true, text[i+1:], nil
		}
	}
	return "", false, "", errors.New("the quote of this value is never closed")
}

var regexFormat = &format{name: "regex", decodeKeys: []string{"pattern", "text"}, decoder: func(s *Decoding, setup Setup) *Decoder {
	pattern, err := regexp.Compile(s.Pattern)
	if err != nil {
		setup.Faults.At("pattern").Addf("%v", err)
	} else if !slices.ContainsFunc(pattern.SubexpNames(), func(name string) bool { return name != "" }) {
		setup.Faults.At("pattern").Addf(`give a pattern with a named group, such as 'temp=(?<temp>\S+)'`)
	}
	return &Decoder{decode: single(func(data []byte) ([]byte, error) {
		line, _, err := lineOf(data)
		if err != nil {
			return nil, err
		}
		match, found := pattern.FindStringSubmatchIndex(line), pairs{text: s.Text}
		if match == nil {
			return nil, fmt.Errorf("the pattern matches nowhere in %.80q", line)
		}
		for i, name := range pattern.SubexpNames() {
			if name != "" && match[2*i] >= 0 {
				_ = found.add(name, line[match[2*i]:match[2*i+1]], false) // a pattern has few groups
			}
		}
		return found.json(), nil
	})}
}}
