package config

import (
	"encoding"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A Typed is a section whose other keys depend on its `type` key.
type Typed interface {
	// Types lists the values that `type` may have, in lower case.
	Types() []string
	// Choose returns a pointer to the struct that takes the other keys, or an error that
	// says why the type cannot be used.
	Choose(typ string) any
}

// A Defaulted is a struct, or a map from strings, that can be written as one value, for its DefaultKey.
type Defaulted interface {
	DefaultKey() string
}

// A decoder fills Go values from nodes, and goes on past every fault.
type decoder struct {
	file, dir string
	scope     *Scope // nil for this machine's own file
	budget    int    // how many more values may be read
	problems  Problems
	unread    map[string]bool // the keys that have no value because of a fault
	undecided bool            // some value depends on a variable that only its site knows
}

func (d *decoder) report(at position, path []any, format string, args ...any) {
	d.problems = append(d.problems, Problem{
		File: d.file, Line: at.line, Column: at.column, Key: keyName(path), Text: fmt.Sprintf(format, args...),
	})
}

// reject reports why the value at path was not read.
func (d *decoder) reject(at position, path []any, format string, args ...any) {
	d.report(at, path, format, args...)
	d.unread[keyName(path)] = true
}

// explained reports whether a fault that Check found at path would only be an echo
// of a value that could not be read.
func (d *decoder) explained(path []any) bool {
	for i := range path {
		if d.unread[keyName(path[:i+1])] {
			return true
		}
	}
	return d.unread[keyName(inside(path, 0))]
}

func inside(path []any, step any) []any { return append(slices.Clip(path), step) }

// spend bounds the work that aliases can multiply.
func (d *decoder) spend(n *node) bool {
	if d.budget < 0 {
		return false
	}
	d.budget -= 1 + len(n.entries) + len(n.text)/64
	if d.budget < 0 {
		d.report(n.position, nil, "with its aliases expanded, the file has more than %d values", maxValues)
	}
	return d.budget >= 0
}

func (d *decoder) decode(n *node, v reflect.Value, path []any) {
	if !d.spend(n) {
		return
	}
	if v.Kind() == reflect.Pointer {
		// A bare `tls:` asks for the section with its defaults, not for none.
		if n.kind == empty && v.Type().Elem().Kind() != reflect.Struct {
			return
		}
		v.Set(reflect.New(v.Type().Elem()))
		v = v.Elem()
	}
	_, isText := v.Addr().Interface().(encoding.TextUnmarshaler)
	typed, isTyped := v.Addr().Interface().(Typed)
	cataloged, isCataloged := v.Interface().(Cataloged)
	defaulted, isDefaulted := v.Interface().(Defaulted)
	switch {
	case n.kind == empty && n.comment != nil && (v.Kind() == reflect.String || v.Type() == reflect.TypeFor[[]string]()):
		d.reject(*n.comment, path, `has no value, because YAML reads an unquoted # as the start of a comment; put it in quotes: "#"`)
	case isTyped:
		d.decodeTyped(n, typed, path)
	case n.kind == empty:
	case v.Type() == reflect.TypeFor[Secret]():
		d.decodeSecret(n, v, path)
	case v.Kind() == reflect.Struct && isDefaulted && n.kind == scalar:
		d.decode(n, v.FieldByIndex(Keys(v.Type())[defaulted.DefaultKey()].Index), path)
	case v.Kind() == reflect.Struct && !isText:
		d.decodeStruct(d.entries(n, path), v, path)
		if keeper, ok := v.Addr().Interface().(SourceKeeper); ok {
			keeper.KeepSource(Source{d.dir, n, d.scope})
		}
	case isCataloged:
		d.decodeCataloged(d.entries(n, path), cataloged.Keys(), v, path)
	case v.Kind() == reflect.Map:
		d.decodeMap(n, v, path)
	case v.Kind() == reflect.Slice && !isText:
		items := n.asList()
		v.Set(reflect.MakeSlice(v.Type(), len(items), len(items)))
		for i, item := range items {
			d.decode(item, v.Index(i), inside(path, i))
		}
	default:
		if text, ok := d.text(n, path); ok {
			if err := d.set(v, text); err != nil {
				d.reject(n.position, path, "%v", err)
			}
		}
	}
}

// entries returns a section's keys, each once, with those that it merges in.
func (d *decoder) entries(n *node, path []any) []entry {
	if n.kind == scalar || n.kind == list {
		found := map[kind]string{scalar: "a single value", list: "a list"}[n.kind]
		d.reject(n.position, path, `must be a section of "key: value" settings, not %s`, found)
		return nil
	}
	var all []entry
	lines := map[string]int{}
	for _, e := range n.entries {
		if line, twice := lines[e.key]; twice {
			d.report(e.position, inside(path, e.key), "is set twice, first on line %d; remove one", line)
			continue
		}
		lines[e.key], all = e.line, append(all, e)
	}
	for _, from := range n.merged {
		if !d.spend(from) {
			break
		}
		inherited := d.entries(from, path)
		d.budget = max(min(d.budget, 0), d.budget-len(inherited))
		for _, e := range inherited {
			if _, overridden := lines[e.key]; !overridden {
				lines[e.key], all = e.line, append(all, e)
			}
		}
	}
	return all
}

func (d *decoder) decodeMap(n *node, v reflect.Value, path []any) {
	v.Set(reflect.MakeMap(v.Type()))
	if defaulted, ok := v.Interface().(Defaulted); ok && n.kind == scalar {
		value := reflect.New(v.Type().Elem()).Elem()
		d.decode(n, value, path)
		v.SetMapIndex(reflect.ValueOf(defaulted.DefaultKey()), value)
		return
	}
	for _, e := range d.entries(n, path) {
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		if err := d.set(key, e.key); err != nil {
			d.reject(e.position, inside(path, e.key), "%v", err)
			continue
		}
		d.decode(e.value, value, inside(path, e.key))
		v.SetMapIndex(key, value)
	}
}

func (d *decoder) decodeStruct(entries []entry, v reflect.Value, path []any) {
	fields := Keys(v.Type())
	secretLine := 0
	for _, e := range entries {
		if field, ok := fields[e.key]; ok {
			if field.Type == reflect.TypeFor[Secret]() {
				secretLine = e.line
			}
			d.decode(e.value, v.FieldByIndex(field.Index), inside(path, e.key))
			continue
		}
		if e.line == secretLine && e.value.kind == empty { // so it may be the rest of the secret
			d.report(e.position, path, "unknown key; if a secret has a comma in it, put it in quotes")
			continue
		}
		d.rejectKey(e, slices.Sorted(maps.Keys(fields)), path)
	}
}

func (d *decoder) rejectKey(e entry, known []string, path []any) {
	hint, meant := keyHint(e.key, known)
	if meant != "" {
		d.unread[keyName(inside(path, meant))] = true
	}
	d.report(e.position, inside(path, e.key), "unknown key%s", hint)
}

// keyHint ends the fault about an unknown key, and gives the known key that was
// probably meant, if any.
func keyHint(key string, known []string) (hint, meant string) {
	if before, _, joined := strings.Cut(key, ":"); joined && slices.Contains(known, before) {
		return "; a space must follow the colon", before
	}
	meant = nearest(key, known)
	if meant != "" {
		return Suggest(key, known), meant
	}
	return "; the keys here are " + strings.Join(known, ", "), ""
}

// Keys returns the fields of a struct type by the keys that set them. The keys of
// an embedded or inline struct count as its own.
func Keys(t reflect.Type) map[string]reflect.StructField {
	keys := map[string]reflect.StructField{}
	for field := range t.Fields() {
		name, options, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		switch {
		case name == "-":
		case name == "" && field.Type.Kind() == reflect.Struct && (field.Anonymous || options == "inline"):
			for key, inner := range Keys(field.Type) {
				inner.Index = slices.Concat(field.Index, inner.Index)
				keys[key] = inner
			}
		case name != "":
			keys[name] = field
		}
	}
	return keys
}

func (d *decoder) decodeTyped(n *node, typed Typed, path []any) {
	entries, types := d.entries(n, path), typed.Types()
	if d.unread[keyName(path)] {
		return
	}
	choices := "; the types are " + strings.Join(types, ", ")
	i := slices.IndexFunc(entries, func(e entry) bool { return e.key == "type" })
	if i < 0 {
		for _, e := range entries {
			if hint, meant := keyHint(e.key, []string{"type"}); meant != "" {
				d.report(e.position, inside(path, e.key), "unknown key%s", hint)
				d.unread[keyName(path)] = true
				return
			}
		}
		d.reject(n.position, path, "needs a type%s", choices)
		return
	}
	value := entries[i].value
	name, ok := d.text(value, inside(path, "type"))
	if typ := strings.ToLower(strings.TrimSpace(name)); slices.Contains(types, typ) {
		settings := typed.Choose(typ)
		if err, ok := settings.(error); ok {
			d.report(value.position, inside(path, "type"), "%v", err)
			d.unread[keyName(path)] = true
			return
		}
		d.decodeStruct(slices.Delete(entries, i, i+1), reflect.ValueOf(settings).Elem(), path)
		if keeper, ok := settings.(SourceKeeper); ok {
			keeper.KeepSource(Source{d.dir, n, d.scope})
		}
		return
	}
	if hint := Suggest(name, types); hint != "" {
		choices = hint
	}
	if ok {
		d.report(value.position, inside(path, "type"), "unknown type %q%s", name, choices)
	}
	d.unread[keyName(path)] = true
}

// text returns a scalar with its variables expanded.
func (d *decoder) text(n *node, path []any) (string, bool) {
	switch {
	case n.kind == section && len(n.entries) == 1 && n.entries[0].value.kind == empty && n.position != n.entries[0].position:
		d.reject(n.position, path, `YAML reads an unquoted { as the start of a section; put the value in quotes: "{%s}"`, n.entries[0].key)
	case n.kind == section:
		d.reject(n.position, path, "must be a single value, not a section")
	case n.kind == list:
		d.reject(n.position, path, "must be a single value, not a list")
	default:
		text, errs := expand(n.text, d.scope)
		for _, err := range errs {
			if errors.Is(err, errUndecided) {
				d.unread[keyName(path)], d.undecided = true, true
				continue
			}
			d.reject(n.position, path, "%v", err)
		}
		return text, len(errs) == 0
	}
	return "", false
}

// set reads text as v's type.
func (d *decoder) set(v reflect.Value, text string) error {
	word := strings.ToLower(strings.TrimSpace(text))
	switch into := v.Addr().Interface().(type) {
	case encoding.TextUnmarshaler:
		return into.UnmarshalText([]byte(text))
	case *Path:
		path, err := d.path(text)
		*into = path
		return err
	case *time.Duration:
		length, err := ParseDuration(word)
		if err != nil {
			return fmt.Errorf("%q is not a length of time; write it with a unit, like 250ms, 30s, 5m, 12h or 7d", text)
		}
		*into = length
	case *bool:
		*into = word == "true" || word == "yes" || word == "on"
		if !*into && word != "false" && word != "no" && word != "off" {
			return fmt.Errorf("%q is neither true nor false", text)
		}
	default:
		if v.Kind() == reflect.String {
			v.SetString(text)
			return nil
		}
		if err := setNumber(v, word); errors.Is(err, strconv.ErrRange) {
			return fmt.Errorf("%s is out of range for this setting", word)
		} else if err != nil && v.CanFloat() {
			return fmt.Errorf("%q is not a number", text)
		} else if err != nil {
			return fmt.Errorf("%q is not a whole number", text)
		}
	}
	return nil
}

func (d *decoder) path(name string) (Path, error) {
	if err := d.scope.admit(name); err != nil {
		return "", err
	}
	if name != "" && !filepath.IsAbs(name) {
		name = filepath.Join(d.dir, name)
	}
	return Path(name), nil
}

func setNumber(v reflect.Value, word string) error {
	if v.CanFloat() {
		n, err := strconv.ParseFloat(word, v.Type().Bits())
		v.SetFloat(n)
		return err
	}
	n, err := strconv.ParseInt(word, 10, 64)
	switch {
	case err != nil:
		return err
	case v.CanInt() && !v.OverflowInt(n):
		v.SetInt(n)
	case v.CanUint() && n >= 0 && !v.OverflowUint(uint64(n)):
		v.SetUint(uint64(n))
	default:
		return strconv.ErrRange
	}
	return nil
}

// ParseDuration reads Go's form of a duration, after any whole days.
func ParseDuration(word string) (time.Duration, error) {
	word = strings.ReplaceAll(word, " ", "")
	before, rest, found := strings.Cut(word, "d")
	if !found {
		return time.ParseDuration(word)
	}
	days, err := strconv.ParseUint(before, 10, 16)
	if err != nil {
		return 0, err
	}
	return time.ParseDuration(fmt.Sprintf("%dh%s", days*24, rest))
}
