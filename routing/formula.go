package routing

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/expr-lang/expr/checker"
	"github.com/expr-lang/expr/parser"

	"sluice/internal/config"
	"sluice/internal/message"
)

// A formula is a compiled expression. It gives JSON.
type formula func(*message.Message) (string, error)

func compileFormula(text string, levels []field, f config.Faults) formula {
	if strings.TrimSpace(text) == "" {
		f.Addf(`give an expression, such as payload.t * 10, site or '"some text"'`)
		return nil
	}
	c, root, b := parseExpression(text, levels, f)
	if root == nil {
		return nil
	}
	// A field by itself is copied, so a number of any size keeps its digits.
	if r := b.whole; r != nil && !r.optional && (r.field.source == fromJSON || r.field.source == fromPayload) {
		return r.field.json
	}
	tree := &parser.Tree{Node: root, Source: c.source}
	_, err := checker.Check(tree, c.settings)
	if err != nil {
		addExprFault(f, err, text)
		return nil
	}
	program, err := c.program(tree)
	if err != nil {
		addExprFault(f, err, text)
	}
	fields := len(b.slots)
	return func(m *message.Message) (string, error) {
		s := openScope(m, fields)
		defer s.close()
		result, err := s.compute(program)
		if errors.Is(err, errMissing) {
			return "", fmt.Errorf("%s is %w", s.absent, err)
		} else if err != nil {
			return "", err
		}
		return marshal(result)
	}
}

func marshal(v any) (string, error) {
	var b strings.Builder
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		return "", fmt.Errorf("the result cannot be written as JSON: %w", err)
	}
	return strings.TrimSuffix(b.String(), "\n"), nil
}

// json returns the payload, or a field of it, as JSON. A payload such as ON is a string.
func (f *field) json(m *message.Message) (string, error) {
	if f.source == fromJSON {
		found, err := findJSON(m.Payload, f.path)
		if err != nil {
			return "", fmt.Errorf("%s is %w", f.name, err)
		}
		return found.Raw, nil
	}
	raw, err := parseWhole(m)
	if text := trimPayload(m.Payload); err != nil && utf8.ValidString(text) && strings.IndexAny(text, "{[") != 0 {
		return marshal(text)
	}
	return raw, err
}
