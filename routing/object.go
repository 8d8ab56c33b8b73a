package routing

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"sluice/internal/message"
)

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
		name, rest = cutValue(skipSpace(rest[1:]))
		if !gjson.Valid(name) || !strings.HasPrefix(rest, ":") {
			break
		}
		raw, rest = cutValue(skipSpace(rest[1:]))
		if _, err := parseJSON(raw); err != nil {
			return "", fmt.Errorf("payload.%s is %w", shorten(gjson.Parse(name).Str, 100), err)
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
		return nil, errors.New("payload is not a JSON object: " + excerpt(text))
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

// A located is a value and the names that lead to it. If there is none, the path is as it was asked for.
type located struct {
	path  []string
	value *value
}

// locate finds a value as seek does, so that steps may be one name with dots in it. It also
// returns the path of a list that is in the way.
func (v *value) locate(path []string) (found located, list []string) {
	if len(path) == 0 {
		return located{nil, v}, nil
	}
	for n := 1; n <= len(path); n++ {
		name := []string{strings.Join(path[:n], ".")}
		inner := v.get(name)
		if inner == nil {
			continue
		}
		found, innerList := inner.locate(path[n:])
		switch {
		case found.value != nil:
			return located{append(name, found.path...), found.value}, nil
		case innerList != nil || inner.isFilledList():
			list = append(name, innerList...)
		}
	}
	return located{path, nil}, list
}

func (v *value) isFilledList() bool {
	return strings.HasPrefix(v.raw, "[") && skipSpace(v.raw[1:]) != "]"
}

// locateAll fails where a path leads into a list, whose items would otherwise be passed over unseen.
func (v *value) locateAll(paths [][]string) ([]located, error) {
	all := make([]located, len(paths))
	for i, path := range paths {
		var list []string
		all[i], list = v.locate(path)
		if list != nil {
			return nil, fmt.Errorf("payload.%s is %s, and %s needs an object there; split the array first, or use set with map()",
				strings.Join(list, "."), excerpt(v.get(list).raw), strings.Join(path, "."))
		}
	}
	return all, nil
}

// set makes the objects on the way, and fails if something else is there. A null is not.
func (v *value) set(path []string, to *value) error {
	for depth, name := range path {
		if v.raw == "null" && depth > 0 {
			v.raw = ""
		}
		if !v.open() {
			return fmt.Errorf("payload.%s cannot be set, as payload.%s is %s and not an object",
				strings.Join(path, "."), strings.Join(path[:depth], "."), excerpt(v.raw))
		}
		i := slices.IndexFunc(v.members, named(name))
		if i < 0 {
			quoted := string(appendString(nil, name))
			i, v.members = len(v.members), append(v.members, member{name, quoted, new(value)})
		} else {
			// Other readers take the last of a repeated name, and must see this value too.
			v.members = v.members[:i+1+len(slices.DeleteFunc(v.members[i+1:], named(name)))]
		}
		v = v.members[i].value
	}
	*v = value{raw: string(to.append(nil))}
	return nil
}

// assign is set for a path that may name a member with dots in it.
func (v *value) assign(path []string, to *value) error {
	found, _ := v.locate(path)
	return v.set(found.path, to)
}

// remove takes out all that a path can mean, also from each item of a list on the way, since
// what is removed may be a secret.
func (v *value) remove(path []string) {
	if v.isFilledList() {
		v.removeFromItems(path)
	}
	if !v.open() {
		return
	}
	v.members = slices.DeleteFunc(v.members, named(strings.Join(path, ".")))
	for n := 1; n < len(path); n++ {
		name := strings.Join(path[:n], ".")
		for _, m := range v.members {
			if m.name == name {
				m.remove(path[n:])
			}
		}
	}
}

func (v *value) removeFromItems(path []string) {
	b, n := []byte{'['}, 0
	gjson.Parse(v.raw).ForEach(func(_, found gjson.Result) bool {
		item := &value{raw: found.Raw}
		item.remove(path)
		b, n = item.append(appendComma(b, n)), n+1
		return true
	})
	v.raw = string(append(b, ']'))
}

// take removes just the value that locate has found.
func (v *value) take(path []string) {
	if parent := v.get(path[:len(path)-1]); parent != nil {
		parent.members = slices.DeleteFunc(parent.members, named(path[len(path)-1]))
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
