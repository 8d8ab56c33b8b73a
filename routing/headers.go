package routing

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"sluice/internal/message"
)

var headersRule = editKind("headers", "headers maps names to templates.", compileHeaders)

func compileHeaders(headers map[string]string, c *compilation) edit {
	names := slices.Sorted(maps.Keys(headers))
	values := make([]*Template, len(names))
	for i, name := range names {
		if name == "" || message.Reserved(name) {
			c.faults.At(name).Addf("a header needs a name, and only Sluice sets those that start with sluice-; choose another")
		}
		values[i] = parseTemplate(headers[name], c.levels, c.faults.At(name))
	}
	return func(m *message.Message) error {
		before := *m
		m.Headers, m.ContentType, m.ReplyTo, m.Correlation = nil, "", "", ""
		for name, value := range before.AllHeaders() {
			if !slices.ContainsFunc(names, func(set string) bool { return strings.EqualFold(set, name) }) {
				m.AddHeader(name, value)
			}
		}
		for i, template := range values {
			if template == nil {
				continue
			}
			value, err := template.Render(&before)
			if err != nil {
				return fmt.Errorf("%s: %w", names[i], err)
			}
			m.AddHeader(names[i], value)
		}
		return nil
	}
}
