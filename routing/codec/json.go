package codec

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/tidwall/gjson"
	"github.com/twmb/franz-go/pkg/sr"
	textlanguage "golang.org/x/text/language"
	words "golang.org/x/text/message"

	"sluice/internal/config"
)

var jsonFormat = func() *format {
	l := &language{kind: sr.TypeJSON, contentType: "application/json", compile: compileJSONSchema}
	l.load = func(s *Schemas, setup Setup) (schema, *schemaText, error) {
		folder, err := filepath.Abs(filepath.Dir(string(s.Schema)))
		if err != nil {
			return nil, nil, err
		}
		return loadJSONSchema(s.Schema, func(path string) ([]byte, error) {
			name, err := filepath.Rel(folder, path)
			if err != nil || !filepath.IsLocal(name) {
				return nil, errors.New("it lies outside the schema's folder; move it there")
			}
			return setup.ReadFile(path)
		})
	}
	f := l.format("json")
	f.encodeKeys = slices.DeleteFunc(f.encodeKeys, func(key string) bool { return key == "strict" }) // the schema says
	f.decoder = func(s *Decoding, setup Setup) *Decoder {
		if s.Schema != "" || s.Registry != "" {
			return l.decoder(s, setup)
		}
		return &Decoder{decode: single(func(data []byte) ([]byte, error) {
			value, err := parseJSON(data)
			return []byte(value.Raw), err
		})}
	}
	return f
}()

// explainJSON says where text stops being JSON.
func explainJSON(text string) error {
	err := json.Unmarshal([]byte(text), new(json.RawMessage))
	if fault, ok := errors.AsType[*json.SyntaxError](err); ok {
		return at(max(int(fault.Offset)-1, 0), fmt.Errorf("this is not JSON: %w", err))
	}
	return errors.New("this is not JSON")
}

// compact takes the white space out of valid JSON.
func compact(text string) []byte {
	var b bytes.Buffer
	_ = json.Compact(&b, []byte(text))
	return b.Bytes()
}

// MaxValidated bounds a payload that is checked against a schema, which decodes all of it.
const MaxValidated = 1 << 20

// A JSONSchema is a compiled JSON Schema.
type JSONSchema struct{ compiled *jsonschema.Schema }

// LoadJSONSchema compiles a file and those that it refers to, which must be on this machine too.
func LoadJSONSchema(path config.Path, read func(path string) ([]byte, error)) (*JSONSchema, error) {
	s, _, err := loadJSONSchema(path, read)
	return s, err
}

type loader func(url string) (text string, err error)

func (load loader) Load(url string) (any, error) {
	text, err := load(url)
	if err != nil {
		return nil, err
	}
	return jsonschema.UnmarshalJSON(strings.NewReader(text))
}

func (load loader) compile(location string) (*JSONSchema, error) {
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(load)
	compiler.AssertFormat()
	compiled, err := compiler.Compile(location)
	return &JSONSchema{compiled}, err
}

// schemaFile returns the text of a schema's file.
func schemaFile(data []byte) string {
	return strings.Trim(strings.TrimPrefix(string(data), byteOrderMark), padding)
}

func loadJSONSchema(path config.Path, read func(path string) ([]byte, error)) (*JSONSchema, *schemaText, error) {
	var whole *schemaText
	var folder string
	s, err := loader(func(url string) (string, error) {
		if !strings.HasPrefix(url, "file:") {
			return "", errors.New("nothing is fetched from the network; save it beside the schema, and refer to that file")
		}
		file, err := jsonschema.FileLoader{}.ToFile(url)
		if err != nil {
			return "", err
		}
		data, err := read(file)
		one := &schemaText{Type: sr.TypeJSON, Text: schemaFile(data)}
		if whole == nil {
			whole, folder = one, filepath.Dir(file)
		} else {
			one.Name, _ = filepath.Rel(folder, file) // both are absolute
			whole.References = append(whole.References, one)
		}
		return one.Text, err
	}).compile(string(path))
	return s, whole, err
}

func compileJSONSchema(_ *Schemas, text *schemaText) (schema, error) {
	root, all := &url.URL{Scheme: "registry", Host: "schemas", Path: "/.root"}, text.flatten(nil)
	return loader(func(location string) (string, error) {
		if location == root.String() {
			return text.Text, nil
		}
		for _, ref := range all[:len(all)-1] {
			if strings.HasSuffix("/"+location, "/"+strings.TrimLeft(ref.Name, "./")) {
				return ref.Text, nil
			}
		}
		return "", errors.New("it is not among the schema's references")
	}).compile(root.String())
}

func (s *JSONSchema) record() string { return s.compiled.Title }

func (s *JSONSchema) decode(data []byte, offset int) ([]byte, error) {
	value, err := parseJSON(data[offset:])
	if err != nil {
		return nil, err
	}
	return s.encode(nil, value, false)
}

func (s *JSONSchema) encode(b []byte, value gjson.Result, _ bool) ([]byte, error) {
	return append(b, value.Raw...), s.Validate(value.Raw)
}

// Validate checks valid JSON. Its error names one field.
func (s *JSONSchema) Validate(text string) error {
	if len(text) > MaxValidated {
		return fmt.Errorf("payload is over %v, the most that is checked against a schema", config.Size(MaxValidated))
	}
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	if err != nil {
		return err
	}
	if !modestNumbers(document) {
		return errors.New("payload has a number with more than 100 digits, or an exponent of more than three")
	}
	err = s.compiled.Validate(document)
	if violation, ok := errors.AsType[*jsonschema.ValidationError](err); ok {
		return describeViolation(violation)
	}
	return err
}

// describeViolation names one field. The library finds them in no fixed order.
func describeViolation(v *jsonschema.ValidationError) error {
	for len(v.Causes) > 0 {
		v = slices.MinFunc(v.Causes, func(a, b *jsonschema.ValidationError) int {
			return cmp.Or(slices.Compare(a.InstanceLocation, b.InstanceLocation), cmp.Compare(a.SchemaURL, b.SchemaURL))
		})
	}
	return &Violation{v.InstanceLocation, v.ErrorKind.LocalizedString(words.NewPrinter(textlanguage.English))}
}

// A Violation is a field that a JSON Schema does not allow.
type Violation struct {
	Path   []string
	Wanted string
}

func (v *Violation) Error() string {
	return fmt.Sprintf("%.200s: %.200s", strings.Join(append([]string{"payload"}, v.Path...), "."), v.Wanted)
}

// Modest reports whether exact arithmetic on a number is cheap: 1e999999 is short,
// but has a million digits.
func Modest(number string) bool {
	e := strings.IndexAny(number, "eE")
	return len(number) <= 100 && (e < 0 || len(strings.TrimLeft(number[e+1:], "+-0")) <= 3)
}

func modestNumbers(document any) bool {
	switch v := document.(type) {
	case json.Number:
		return Modest(string(v))
	case []any:
		return !slices.ContainsFunc(v, func(item any) bool { return !modestNumbers(item) })
	case map[string]any:
		for _, item := range v {
			if !modestNumbers(item) {
				return false
			}
		}
	}
	return true
}

// Number returns the exact value of valid JSON, or nil unless that is a number of modest size.
func Number(raw string) *big.Rat {
	if !Modest(raw) {
		return nil
	}
	n, _ := new(big.Rat).SetString(raw)
	return n
}
