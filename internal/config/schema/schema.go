// Package schema describes settings as a JSON Schema, for editors.
//
// The schema has every key and type that package config reads, and each key's
// description is the doc comment of its field, so Generate needs the source. It knows
// nothing of Check: a file that satisfies it may still have faults.
package schema

import (
	"bytes"
	"cmp"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"sluice/internal/config"
)

type object = map[string]any

// Any value may be left empty, or come from a variable, which is text.
var scalars = object{
	"text":     object{"type": []string{"string", "number", "boolean", "null"}},
	"whole":    object{"type": []string{"integer", "string", "null"}, "pattern": `^\s*[-+]?\d+\s*$|\$\{`},
	"number":   object{"type": []string{"number", "string", "null"}, "pattern": `^\s*[-+.\d]|\$\{`},
	"size":     object{"type": []string{"number", "string", "null"}, "pattern": `^\s*[.\d]|\$\{`, "examples": []string{"64KiB", "100MB", "10GiB"}},
	"duration": object{"type": []string{"integer", "string", "null"}, "maximum": 0, "pattern": `^\s*[-+]?0\s*$|\d\s*[A-Za-zµ]|\$\{`, "examples": []string{"250ms", "30s", "7d"}},
	"switch":   object{"type": []string{"boolean", "string", "null"}, "pattern": `^(true|false|[Yy]es|[Nn]o|[Oo]n|[Oo]ff)$|\$\{`},
	"secret": object{
		"type":       []string{"string", "number", "boolean", "null", "object"},
		"properties": object{"file": object{"type": "string"}}, "required": []string{"file"}, "additionalProperties": false,
	},
}

// Generate returns the schema of a struct of settings, whose module's source is in module.
// It is of draft 7, which every editor reads.
func Generate(title string, settings reflect.Type, module fs.FS) ([]byte, error) {
	g := generator{module: module, definitions: maps.Clone(scalars), comments: map[string]map[string]string{}}
	root := g.section(settings)
	root["$schema"], root["title"], root["definitions"] = "http://json-schema.org/draft-07/schema#", title, g.definitions
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", " ")
	err := errors.Join(g.err, encoder.Encode(root))
	return text.Bytes(), err
}

type generator struct {
	module      fs.FS
	definitions object
	comments    map[string]map[string]string // by folder, and then by TYPE.FIELD
	err         error
}

func ref(name string) object { return object{"$ref": "#/definitions/" + name} }

// folder returns where a type is declared, within its module.
func folder(t reflect.Type) string {
	_, dir, _ := strings.Cut(t.PkgPath(), "/")
	return dir
}

// value follows the decoder's choice of how to read a type.
func (g *generator) value(t reflect.Type) object {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	v := reflect.New(t)
	typed, isTyped := v.Interface().(config.Typed)
	cataloged, isCataloged := v.Interface().(config.Cataloged)
	_, isText := v.Interface().(encoding.TextUnmarshaler)
	v = v.Elem()
	switch {
	case isTyped:
		return g.choice(typed)
	case isCataloged:
		return g.define(t, func() object { return g.catalog(cataloged) })
	case t == reflect.TypeFor[config.Secret]():
		return ref("secret")
	case t == reflect.TypeFor[config.Size]():
		return ref("size")
	case t == reflect.TypeFor[time.Duration]():
		return ref("duration")
	case isText || t.Kind() == reflect.String:
		return ref("text")
	case t.Kind() == reflect.Bool:
		return ref("switch")
	case v.CanInt() || v.CanUint():
		return ref("whole")
	case v.CanFloat():
		return ref("number")
	case t.Kind() == reflect.Map:
		section := object{"type": []string{"object", "null"}, "additionalProperties": g.value(t.Elem())}
		if t.Implements(reflect.TypeFor[config.Defaulted]()) {
			return object{"anyOf": []object{section, g.value(t.Elem())}}
		}
		return section
	case t.Kind() == reflect.Slice: // a list of one can be just the value
		item := g.value(t.Elem())
		return object{"anyOf": []object{{"type": "array", "items": item}, item}}
	case t.Implements(reflect.TypeFor[config.Defaulted]()):
		lone := config.Keys(t)[reflect.Zero(t).Interface().(config.Defaulted).DefaultKey()]
		return object{"anyOf": []object{g.section(t), g.value(lone.Type)}}
	case t.Name() == "":
		return g.section(t)
	}
	return g.define(t, func() object { return g.section(t) })
}

// define describes a named type once, and returns a reference to that.
func (g *generator) define(t reflect.Type, describe func() object) object {
	name := strings.ReplaceAll(folder(t), "/", ".") + "." + t.Name()
	if g.definitions[name] == nil {
		g.definitions[name] = describe()
	}
	return ref(name)
}

func (g *generator) catalog(c config.Cataloged) object {
	properties := object{}
	for name, key := range c.Keys() {
		value := g.value(key.Type)
		value["description"] = key.Summary
		properties[name] = value
	}
	return object{"type": []string{"object", "null"}, "properties": properties, "additionalProperties": false}
}

func (g *generator) choice(typed config.Typed) object {
	var cases []object
	for _, name := range typed.Types() {
		settings := typed.Choose(name)
		if err, ok := settings.(error); ok {
			g.err = errors.Join(g.err, err)
			continue
		}
		section := g.section(reflect.TypeOf(settings).Elem(), "type")
		cases = append(cases, object{"if": object{"properties": object{"type": object{"const": name}}, "required": []string{"type"}}, "then": section})
	}
	return object{"type": "object", "required": []string{"type"}, "properties": object{"type": object{"enum": typed.Types()}}, "allOf": cases}
}

func (g *generator) section(t reflect.Type, otherKeys ...string) object {
	properties, fields := object{}, config.Keys(t)
	for _, key := range otherKeys {
		properties[key] = true
	}
	for key, field := range fields {
		value := g.value(field.Type)
		if text := g.describe(t, field); text != "" {
			value["description"] = text
		}
		properties[key] = value
	}
	return object{"type": []string{"object", "null"}, "properties": properties, "additionalProperties": false}
}

var word = regexp.MustCompile(`\w+`)

// describe returns a field's comment, with keys in place of the names of fields.
func (g *generator) describe(t reflect.Type, field reflect.StructField) string {
	owner := t
	if n := len(field.Index); n > 1 {
		owner = t.FieldByIndex(field.Index[:n-1]).Type
	}
	dir := folder(owner)
	if g.comments[dir] == nil {
		g.comments[dir] = g.readComments(dir)
	}
	keys := map[string]string{}
	for key, sibling := range config.Keys(t) {
		keys[sibling.Name] = key
	}
	return word.ReplaceAllStringFunc(g.comments[dir][owner.Name()+"."+field.Name], func(name string) string {
		// An abbreviation, such as TLS or URL, is also a word of its own.
		if key, ok := keys[name]; ok && name != strings.ToUpper(name) {
			return key
		}
		return name
	})
}

func (g *generator) readComments(dir string) map[string]string {
	comments := map[string]string{}
	names, _ := fs.Glob(g.module, path.Join(dir, "*.go"))
	for _, name := range slices.DeleteFunc(names, func(name string) bool { return strings.HasSuffix(name, "_test.go") }) {
		source, err := fs.ReadFile(g.module, name)
		file, parseErr := parser.ParseFile(token.NewFileSet(), name, source, parser.ParseComments)
		if err = cmp.Or(err, parseErr); err != nil {
			g.err = errors.Join(g.err, fmt.Errorf("reading the comments: %w", err))
			continue
		}
		for node := range ast.Preorder(file) {
			if spec, ok := node.(*ast.TypeSpec); ok {
				noteFields(spec, comments)
			}
		}
	}
	return comments
}

// noteFields gives a field that has no comment the last one above it, if that names it.
func noteFields(spec *ast.TypeSpec, comments map[string]string) {
	declared, ok := spec.Type.(*ast.StructType)
	if !ok {
		return
	}
	var above []string
	for _, field := range declared.Fields.List {
		own := strings.Fields(field.Doc.Text() + field.Comment.Text())
		if field.Doc != nil {
			above = own
		}
		for _, name := range field.Names {
			text := strings.Join(own, " ")
			if shared := strings.Join(above, " "); text == "" && slices.Contains(word.FindAllString(shared, -1), name.Name) {
				text = shared
			}
			comments[spec.Name.Name+"."+name.Name] = text
		}
	}
}
