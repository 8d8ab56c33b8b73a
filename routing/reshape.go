package routing

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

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
		found, err := object.locateAll(paths)
		picked := new(value)
		for _, f := range found {
			if f.value != nil {
				_ = picked.set(f.path, f.value) // the payload has objects on this path
			}
		}
		return picked, err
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
		for i := range from {
			found, err := object.locateAll(from[i : i+1])
			if err != nil {
				return nil, err
			}
			moved[i] = found[0].value
			if moved[i] != nil {
				object.take(found[0].path)
			}
		}
		for i, v := range moved {
			if v == nil {
				continue
			}
			if err := object.assign(to[i], v); err != nil {
				return nil, err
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
			object, err = parseObject(m)
			if err != nil {
				return err
			}
		}
		for i, compute := range formulas {
			raw, err := compute(m)
			if err != nil {
				return fmt.Errorf("%s: %w", names[i], err)
			}
			size += len(raw)
			if size > maxResult {
				return fmt.Errorf("the values come to more than %v", config.Size(maxResult))
			}
			if err := object.assign(paths[i], &value{raw: raw}); err != nil {
				return err
			}
		}
		m.Payload, m.Tombstone = object.append(nil), false
		if !keepRest && m.ContentType != "" {
			m.ContentType = "application/json"
		}
		return nil
	}
}
