package routing

import (
	"fmt"
	"strings"
	"unicode/utf8"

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
	e := compileExpression(text, levels, f)
	if e == nil {
		return nil
	}
	// A field by itself is copied, so a number keeps its very digits.
	if e.root.reads(fromJSON) || e.root.reads(fromPayload) {
		return e.root.field.json
	}
	return func(m *message.Message) (string, error) {
		v, err := e.eval(m)
		if err != nil {
			return "", err
		}
		b, err := appendJSON(nil, v, 0)
		if err != nil {
			return "", fmt.Errorf("%s %w", e.root.source(), err)
		}
		return string(b), nil
	}
}

// json returns the payload, or a field of it, as JSON. A payload such as ON is a string.
func (f *field) json(m *message.Message) (string, error) {
	if f.source == fromJSON {
		found, err := findJSON(m.Payload, f.path)
		if err != nil {
			return "", f.blame(err)
		}
		return found.Raw, nil
	}
	raw, err := parseWhole(m)
	if err == nil {
		return raw, nil
	}
	text, isText := payloadText(m.Payload)
	switch {
	case isText && strings.IndexAny(text, "{[") == 0:
		return "", err
	case !utf8.ValidString(text):
		return "", fmt.Errorf("payload %w", errNotText(text))
	}
	return string(appendString(nil, text)), nil
}
