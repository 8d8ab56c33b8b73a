package routing

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"sluice/internal/config"
	"sluice/internal/message"
)

// maxRendered bounds what a template makes, however large the fields it reads.
const maxRendered = message.MaxTopicBytes

var errTooLong = fmt.Errorf("the result is over %d bytes", maxRendered)

// A Template is text with fields of a message in braces, such as
// "alarms.{site}.{payload.kind}". {{ and }} stand for braces themselves.
type Template struct {
	text  string
	parts []part
}

// A part is a field, or else literal text.
type part struct {
	literal string
	field   *field
}

// ParseTemplate compiles a template that belongs to no route, and so has no named
// levels. It returns nil for empty text.
func ParseTemplate(text string, f config.Faults) *Template { return parseTemplate(text, nil, f) }

var templateToken = regexp.MustCompile(`\{\{|\}\}|\{[^{}]*\}|[{}]|[^{}]+`)

func parseTemplate(text string, levels []field, f config.Faults) *Template {
	if text == "" {
		return nil
	}
	t, offset := &Template{text: text}, 0
	for _, token := range templateToken.FindAllString(text, -1) {
		switch {
		case token == "{{" || token == "}}":
			t.parts = append(t.parts, part{literal: token[:1]})
		case token == "{" || token == "}":
			f.AddAtf(offset, "this %s has no partner; write a field like {site}, and a brace itself twice", token)
		case token[0] == '{':
			found, err := parseField(strings.TrimSpace(token[1:len(token)-1]), levels)
			if err != nil {
				f.AddAtf(offset+1, "%v", err)
			}
			t.parts = append(t.parts, part{field: &found})
		default:
			t.parts = append(t.parts, part{literal: token})
		}
		offset += utf8.RuneCountInString(token)
	}
	return t
}

var fieldStep = regexp.MustCompile(`^(?:\.([^.\[\]\s]+)|\[(\d+)\]|\["([^"]+)"\]|\['([^']+)'\])`)

// parseField reads what stands between a template's braces.
func parseField(text string, levels []field) (field, error) {
	name, steps := text, ""
	if i := strings.IndexAny(text, ".["); i >= 0 {
		name, steps = text[:i], text[i:]
	}
	if name == "" {
		return field{}, errors.New("the braces name no field; write one like {site} or {payload.id}")
	}
	f, ok := lookUp(name, levels)
	if !ok {
		return f, fmt.Errorf("nothing is named %q%s", name, suggestField(name, levels))
	}
	for steps != "" {
		step := fieldStep.FindStringSubmatch(steps)
		if step == nil {
			return f, fmt.Errorf(`cannot read %q; a template takes only fields, like {payload.a.b}, {payload.a[0]} or {headers["a.b"]}`, steps)
		}
		f, ok = f.member(strings.Join(step[1:], ""))
		if !ok {
			return f, fmt.Errorf("%s has no parts; write {%[1]s}", f.name)
		}
		steps = steps[len(step[0]):]
	}
	if f.source == fromHeaders {
		return f, errors.New("name one header, as in {headers.content-type}")
	}
	return f, nil
}

// Render fills the template in from m. The result may point into m: a template
// that is one field or none does not allocate, and any other does once.
func (t *Template) Render(m *message.Message) (string, error) {
	if len(t.parts) == 1 {
		return t.parts[0].render(m)
	}
	b := make([]byte, 0, 128)
	for i := range t.parts {
		s, err := t.parts[i].render(m)
		if err != nil {
			return "", err
		}
		b = append(b, s...)
		if len(b) > maxRendered {
			return "", errTooLong
		}
	}
	return string(b), nil
}

func (p *part) render(m *message.Message) (string, error) {
	if p.field == nil {
		return p.literal, nil
	}
	s, err := p.field.text(m)
	if err != nil {
		return "", p.field.blame(err)
	}
	if len(s) > maxRendered {
		return "", fmt.Errorf("%s has %d bytes, so %w", p.field.name, len(s), errTooLong)
	}
	return s, nil
}

func (t *Template) constant() bool { return len(t.parts) == 1 && t.parts[0].field == nil }

// sample renders the template with a harmless value for each field.
func (t *Template) sample() string {
	var b strings.Builder
	for _, p := range t.parts {
		b.WriteString(p.literal)
		if p.field != nil {
			b.WriteByte('x')
		}
	}
	return b.String()
}
