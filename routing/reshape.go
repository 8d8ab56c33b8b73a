package routing

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"sluice/internal/config"
	"sluice/internal/message"
)

var (
	pickRule    = editKind("pick", "pick lists the only fields that the payload keeps.", compilePick)
	removeRule  = editKind("remove", "remove lists the fields that the payload loses.", compileRemove)
	renameRule  = editKind("rename", "rename maps old fields to new.", compileRename)
	setRule     = editKind("set", "set maps fields to expressions.", compileSet)
	replaceRule = editKind("replace", "replace maps fields to expressions, and the payload keeps nothing else.", compileReplace)
)

// maxResult bounds what one rule makes of one message.
const maxResult = 16 << 20

var arrayIndex = regexp.MustCompile(`\[\d+\]`)

// A value is valid JSON that can be edited. Only the objects that a rule goes into
// are taken apart, so all else keeps its very bytes.
type value struct {
	raw     string // empty for an object that has been taken apart
	members []member
}

type member struct {
	name, quoted string
	*value
}

// parseWhole checks all of a payload, and says which field spoils it if one does.
func parseWhole(m *message.Message) (string, error) {
	text := trimPayload(m.Payload)
	_, err := parseJSON(text)
	if err == nil {
		return text, nil
	}
	for rest := text; strings.HasPrefix(rest, "{") || strings.HasPrefix(rest, ","); {
		var name, raw string
		if name, rest = cutValue(skipSpace(rest[1:])); !gjson.Valid(name) || !strings.HasPrefix(rest, ":") {
			break
		}
		raw, rest = cutValue(skipSpace(rest[1:]))
		if _, err := parseJSON(raw); err != nil {
			return "", fmt.Errorf("payload.%.100s is %w", gjson.Parse(name).Str, err)
		}
	}
	return "", fmt.Errorf("payload is %w", err)
}

func parseObject(m *message.Message) (*value, error) {
	text, err := parseWhole(m)
	if err != nil {
		return nil, err
	}
	v := &value{raw: text}
	if !v.open() {
		return nil, errors.New("payload is not a JSON object")
	}
	return v, nil
}

// open takes an object apart, and reports whether v is one.
func (v *value) open() bool {
	if strings.HasPrefix(v.raw, "{") {
		gjson.Parse(v.raw).ForEach(func(name, item gjson.Result) bool {
			v.members = append(v.members, member{name.Str, name.Raw, &value{raw: item.Raw}})
			return true
		})
		v.raw = ""
	}
	return v.raw == ""
}

func named(name string) func(member) bool { return func(m member) bool { return m.name == name } }

// get returns the value at path, or nil.
func (v *value) get(path []string) *value {
	for _, name := range path {
		if !v.open() {
			return nil
		}
		i := slices.IndexFunc(v.members, named(name))
		if i < 0 {
			return nil
		}
		v = v.members[i].value
	}
	return v
}

// set makes the objects on the way, and reports false if something else is there.
func (v *value) set(path []string, to *value) bool {
	for _, name := range path {
		if !v.open() {
			return false
		}
		i := slices.IndexFunc(v.members, named(name))
		if i < 0 {
			quoted, _ := marshal(name)
			i, v.members = len(v.members), append(v.members, member{name, quoted, new(value)})
		} else {
			// Other readers take the last of a repeated name, and must see this value too.
			v.members = v.members[:i+1+len(slices.DeleteFunc(v.members[i+1:], named(name)))]
		}
		v = v.members[i].value
	}
	*v = value{raw: string(to.append(nil))}
	return true
}

func (v *value) remove(path []string) {
	if !v.open() {
		return
	}
	if len(path) == 1 {
		v.members = slices.DeleteFunc(v.members, named(path[0]))
		return
	}
	for _, m := range v.members {
		if m.name == path[0] {
			m.remove(path[1:])
		}
	}
}

func (v *value) append(b []byte) []byte {
	if v.raw != "" {
		return append(b, v.raw...)
	}
	b = append(b, '{')
	for i, m := range v.members {
		if i > 0 {
			b = append(b, ',')
		}
		b = m.append(append(append(b, m.quoted...), ':'))
	}
	return append(b, '}')
}

// parsePayloadField reads the name of a field, in which "payload." may be left out.
func parsePayloadField(text string, f config.Faults) field {
	name := text
	switch rest, ok := strings.CutPrefix(text, "payload"); {
	case ok && (rest == "" || rest[0] == '.' || rest[0] == '['):
	case strings.HasPrefix(text, "["):
		name = "payload" + text
	default:
		name = "payload." + text
	}
	found, err := parseField(name, nil)
	if err != nil || len(found.path) > maxJSONDepth {
		f.Addf(`%q does not name a field; write it like temp, sensor.temp or '["a.b"]'`, text)
	}
	return found
}

// parsePath reads the name of an object's member.
func parsePath(text string, f config.Faults) []string {
	found := parsePayloadField(text, f)
	if text == "payload" {
		f.Addf("name a field in the payload; one that is itself named payload is payload.payload")
	} else if arrayIndex.MatchString(text) {
		f.Addf("this rule cannot go into an array; read the item with set, as in first: payload.items[0]")
	}
	return found.path
}

func parsePaths(texts []string, f config.Faults) (paths [][]string) {
	for i, text := range texts {
		paths = append(paths, parsePath(text, f.At(i)))
	}
	return paths
}

func errInTheWay(path []string) error {
	return fmt.Errorf("payload.%s cannot be set, as what it would be in is not an object", strings.Join(path, "."))
}

// reshaping makes an edit of a function from the payload's object to its new one.
func reshaping(change func(*value) (*value, error)) edit {
	return func(m *message.Message) error {
		object, err := parseObject(m)
		if err == nil {
			object, err = change(object)
		}
		if err == nil {
			m.Payload = object.append(make([]byte, 0, len(m.Payload)))
		}
		return err
	}
}

func compilePick(fields []string, c *compilation) edit {
	paths := parsePaths(fields, c.faults)
	return reshaping(func(object *value) (*value, error) {
		picked := new(value)
		for _, path := range paths {
			if v := object.get(path); v != nil {
				picked.set(path, v)
			}
		}
		return picked, nil
	})
}

func compileRemove(fields []string, c *compilation) edit {
	paths := parsePaths(fields, c.faults)
	return reshaping(func(object *value) (*value, error) {
		for _, path := range paths {
			object.remove(path)
		}
		return object, nil
	})
}

func compileRename(names map[string]string, c *compilation) edit {
	var from, to [][]string
	for _, old := range slices.Sorted(maps.Keys(names)) {
		from, to = append(from, parsePath(old, c.faults.At(old))), append(to, parsePath(names[old], c.faults.At(old)))
	}
	return reshaping(func(object *value) (*value, error) {
		moved := make([]*value, len(from)) // all are taken out first, so that two can swap
		for i, path := range from {
			moved[i] = object.get(path)
			object.remove(path)
		}
		for i, v := range moved {
			if v != nil && !object.set(to[i], v) {
				return nil, errInTheWay(to[i])
			}
		}
		return object, nil
	})
}

func compileSet(fields map[string]string, c *compilation) edit { return setting(fields, true, c) }

func compileReplace(fields map[string]string, c *compilation) edit { return setting(fields, false, c) }

func setting(fields map[string]string, keepRest bool, c *compilation) edit {
	names := slices.Sorted(maps.Keys(fields))
	paths, formulas := make([][]string, len(names)), make([]formula, len(names))
	for i, name := range names {
		paths[i], formulas[i] = parsePath(name, c.faults.At(name)), compileFormula(fields[name], c.levels, c.faults.At(name))
	}
	return func(m *message.Message) (err error) {
		object, size := new(value), 0
		if keepRest {
			if object, err = parseObject(m); err != nil {
				return err
			}
		}
		for i, compute := range formulas {
			raw, err := compute(m)
			if err != nil {
				return fmt.Errorf("%s: %w", names[i], err)
			}
			if size += len(raw); size > maxResult {
				return fmt.Errorf("the values come to more than %v", config.Size(maxResult))
			}
			if !object.set(paths[i], &value{raw: raw}) {
				return errInTheWay(paths[i])
			}
		}
		if m.Payload, m.Tombstone = object.append(nil), false; !keepRest && m.ContentType != "" {
			m.ContentType = "application/json"
		}
		return nil
	}
}
