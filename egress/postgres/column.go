package postgres

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"sluice/egress"
)

// wholeSources are the parts of a message that a column can get.
var wholeSources = []string{"id", "site", "topic", "key", "time", "headers", "payload"}

// A source is a part of a message, or one field of its payload or its headers.
type source struct{ part, field string }

func parseSource(text string) (s source, ok bool) {
	var dotted bool
	s.part, s.field, dotted = strings.Cut(text, ".")
	if dotted {
		return s, s.field != "" && (s.part == "payload" || s.part == "headers")
	}
	return s, slices.Contains(wholeSources, s.part)
}

// A column is one of a table's. The catalog gives its exported fields.
type column struct {
	Name, Type string
	Required   bool // it is not null, and has no default
	Filled     bool // it has a default

	source source
}

func (c *column) isJSON() bool { return c.Type == "jsonb" || c.Type == "json" }
func (c *column) isText() bool { return c.Type == "text" || c.Type == "varchar" }
func (c *column) isTime() bool { return c.Type == "timestamptz" || c.Type == "timestamp" }

func (c *column) isInteger() bool { return c.Type == "int2" || c.Type == "int4" || c.Type == "int8" }

func (c *column) isNumber() bool {
	return c.isInteger() || c.Type == "float4" || c.Type == "float8" || c.Type == "numeric"
}

// document returns a payload that should be JSON, without the mark that some editors put first.
func document(item *egress.Item) []byte {
	return bytes.TrimPrefix(item.Message.Payload, []byte("\uFEFF"))
}

// admit says why the table would refuse an item, as far as that shows without asking.
func (t *table) admit(item *egress.Item) error {
	payload := item.Message.Payload
	for _, c := range t.columns {
		if c.source.part != "payload" || len(payload) == 0 || c.source.field == "" && c.Type == "bytea" {
			continue
		}
		if c.source.field != "" || c.isJSON() {
			if !json.Valid(document(item)) || !utf8.Valid(payload) {
				return egress.Refusef("the payload is not JSON, which the column %s of %s needs; decode it by a rule, "+
					"or store it in a column of type text or bytea", c.Name, t.name)
			}
			break
		}
		if !utf8.Valid(payload) || bytes.IndexByte(payload, 0) >= 0 {
			return egress.Refusef("the payload is not text, which the column %s of %s needs; store it in a column of type bytea", c.Name, t.name)
		}
	}
	for _, c := range t.keys {
		if c.value(item) == nil {
			return egress.Refusef("the message has nothing for the column %s, by which %s is upserted", c.Name, t.name)
		}
	}
	return nil
}

// text returns what the server's input function for the column's type is to read, or nil for NULL.
func (c *column) text(item *egress.Item) []byte {
	value := c.value(item)
	if value != nil && c.Type == "bytea" {
		return hex.AppendEncode([]byte(`\x`), value)
	}
	return value
}

// value is text, but leaves bytes as they are. The result may be the message's own memory.
func (c *column) value(item *egress.Item) []byte {
	m := item.Message
	switch c.source.part {
	case "id":
		return c.fromString(m.ID.String())
	case "site":
		return c.fromString(m.Site)
	case "topic":
		return c.fromString(m.Topic)
	case "time":
		return c.fromString(formatTime(time.Unix(0, m.Time)))
	case "key":
		if item.Key == nil || c.Type == "bytea" {
			return item.Key
		}
		return c.fromString(asText(string(item.Key)))
	case "headers":
		return c.fromHeaders(item)
	}
	switch {
	case m.Tombstone:
		return nil
	case c.source.field != "":
		return c.fromJSON(field(gjson.ParseBytes(document(item)), c.source.field))
	case len(m.Payload) == 0 && (c.isText() || c.Type == "bytea"):
		return []byte{}
	case len(m.Payload) == 0:
		return nil
	case c.isJSON():
		return document(item)
	}
	return m.Payload
}

// asText spells what a text column cannot hold as postgres spells bytes.
func asText(s string) string {
	if utf8.ValidString(s) && !strings.Contains(s, "\x00") {
		return s
	}
	return `\x` + hex.EncodeToString([]byte(s))
}

func formatTime(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.999999Z") }

func (c *column) fromString(s string) []byte {
	if c.isJSON() {
		quoted, _ := json.Marshal(s) // which takes any string
		return quoted
	}
	return append([]byte{}, s...)
}

// fromHeaders gives one header's first value, or all as an object, with a list for a name that repeats.
func (c *column) fromHeaders(item *egress.Item) []byte {
	if c.source.field != "" {
		for name, value := range item.Headers() {
			if strings.EqualFold(name, c.source.field) {
				return c.fromString(asText(value))
			}
		}
		return nil
	}
	all := map[string]any{}
	for name, value := range item.Message.AllHeaders() {
		name, value = asText(name), asText(value)
		switch earlier := all[name].(type) {
		case string:
			all[name] = []string{earlier, value}
		case []string:
			all[name] = append(earlier, value)
		default:
			all[name] = value
		}
	}
	text, _ := json.Marshal(all) // which has only strings
	return text
}

// field follows a path of names and indexes. A name may have dots of its own, as PM2.5 has.
func field(in gjson.Result, path string) gjson.Result {
	if whole := in.Get(gjson.Escape(path)); whole.Exists() {
		return whole
	}
	for i := range len(path) {
		if path[i] != '.' {
			continue
		}
		if outer := in.Get(gjson.Escape(path[:i])); outer.Type == gjson.JSON {
			return field(outer, path[i+1:])
		}
	}
	return gjson.Result{}
}

// fromJSON converts only where JSON's spelling is not the type's. A number keeps its digits.
func (c *column) fromJSON(v gjson.Result) []byte {
	switch {
	case v.Type == gjson.Null:
		return nil
	case c.isJSON():
		return []byte(v.Raw)
	case v.Type == gjson.String && c.isTime():
		// A column without a zone would drop the offset, and keep the local time.
		if t, err := time.Parse(time.RFC3339Nano, v.Str); err == nil {
			return []byte(formatTime(t))
		}
		return append([]byte{}, v.Str...)
	case v.Type == gjson.String:
		return append([]byte{}, v.Str...)
	case v.Type == gjson.Number && c.isTime() && math.Abs(v.Num) < math.MaxInt64:
		return []byte(formatTime(fromEpoch(v)))
	case v.IsBool() && c.isNumber():
		return strconv.AppendInt(nil, v.Int(), 10)
	case v.Type == gjson.Number && c.isInteger() && v.Num == math.Trunc(v.Num) && math.Abs(v.Num) < 1<<53:
		return strconv.AppendInt(nil, int64(v.Num), 10)
	}
	return []byte(v.Raw)
}

// fromEpoch tells seconds, milliseconds, microseconds and nanoseconds apart by their size.
func fromEpoch(v gjson.Result) time.Time {
	switch size := math.Abs(v.Num); {
	case size < 1e11:
		return time.UnixMicro(int64(math.Round(v.Num * 1e6)))
	case size < 1e14:
		return time.UnixMicro(int64(math.Round(v.Num * 1e3)))
	case size < 1e17:
		return time.UnixMicro(v.Int())
	}
	return time.Unix(0, v.Int())
}
