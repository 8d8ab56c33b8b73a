package syslog

import (
	"strings"
	"time"
)

// readRFC5424 reads what follows the version, and reports whether that has the RFC's fields.
// A time or structured data that cannot be read costs only itself.
func (e *event) readRFC5424(text string, now time.Time) bool {
	var fields [5]string
	for i := range fields {
		fields[i], text, _ = strings.Cut(skipBlanks(text), " ")
		if fields[i] == "" || len(fields[i]) > maxHost {
			return false
		}
	}
	t, afterTime, timed := cutTimestamp(fields[0], now)
	data, message, hasData := cutStructuredData(text)
	hasProcess := fields[3] == "-" || only(fields[3], isDigit)
	switch {
	case !timed && fields[0] != "-" && (len(fields[0]) < len("2006-01-02") || !hasData || text == ""):
		return false
	case strings.HasSuffix(fields[1], ":") && !isAddress(fields[1]), strings.HasSuffix(fields[2], ":") && !hasProcess:
		return false // a tag, so the rest is a traditional line
	case !hasProcess && (!hasData || text == "" && fields[4] != "-"):
		return false
	}
	for i, field := range fields {
		if field == "-" {
			fields[i] = ""
		}
	}
	if afterTime != "" {
		t = timestamp{}
	}
	if fields[0] != "" {
		e.setTime(t)
	}
	e.Host, e.App, e.Process, e.MsgID = fields[1], fields[2], fields[3], fields[4]
	e.Data, e.Message = data, strings.TrimPrefix(message, "\ufeff")
	if e.MsgID == "" {
		// A relay puts a vendor's whole line in the message.
		var inner event
		if inner.readCisco(skipBlanks(e.Message), now) {
			e.MsgID = inner.MsgID
		}
		e.readRecord(now)
	}
	return true
}

// cutStructuredData reads the elements at the start of text. From the first one that is
// malformed, all is left in the message.
func cutStructuredData(text string) (data map[string]map[string]any, message string, ok bool) {
	if text == "" || text == "-" || strings.HasPrefix(text, "- ") {
		return nil, text[min(len(text), 2):], true
	}
	for {
		id, pairs, rest, ok := cutElement(text)
		if !ok {
			break
		}
		if data == nil {
			data = map[string]map[string]any{}
		}
		if data[id] == nil {
			data[id] = make(map[string]any, len(pairs))
		}
		for _, pair := range pairs {
			addParameter(data[id], pair[0], pair[1])
		}
		text = rest
	}
	return data, strings.TrimPrefix(text, " "), data != nil
}

func addParameter(element map[string]any, name, value string) {
	switch earlier := element[name].(type) {
	case string:
		element[name] = []string{earlier, value}
	case []string:
		element[name] = append(earlier, value)
	default:
		element[name] = value
	}
}

func isNameByte(c byte) bool { return c > ' ' && c != '=' && c != ']' && c != '"' }

func cutElement(text string) (id string, pairs [][2]string, rest string, ok bool) {
	text, opened := strings.CutPrefix(text, "[")
	end := span(text, isNameByte)
	if !opened || end == 0 {
		return "", nil, "", false
	}
	id, text = text[:end], text[end:]
	for {
		text = skipBlanks(text)
		if rest, closed := strings.CutPrefix(text, "]"); closed {
			return id, pairs, rest, true
		}
		end := span(text, isNameByte)
		if end == 0 || !strings.HasPrefix(text[end:], `="`) {
			return "", nil, "", false
		}
		value, after, closed := cutQuoted(text[end+2:])
		if !closed {
			return "", nil, "", false
		}
		pairs, text = append(pairs, [2]string{text[:end], value}), after
	}
}

var unescape = strings.NewReplacer(`\"`, `"`, `\\`, `\`, `\]`, `]`)

// cutQuoted reads a value whose opening quote has been read. As the RFC has it, a backslash
// before any other character is itself.
func cutQuoted(text string) (value, rest string, closed bool) {
	escaped := false
	for i := 0; i < len(text); i++ {
		switch {
		case text[i] == '\\':
			i, escaped = i+1, true
		case text[i] == '"' && escaped:
			return unescape.Replace(text[:i]), text[i+1:], true
		case text[i] == '"':
			return text[:i], text[i+1:], true
		}
	}
	return "", "", false
}
