package routing

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"golang.org/x/text/language"
	words "golang.org/x/text/message"

	"sluice/internal/config"
	"sluice/internal/message"
)

var validateRule = editKind("validate", "validate is a JSON Schema file that the payload must satisfy.", compileSchema)

// maxValidated bounds a payload that is checked against a schema, which decodes all of it.
const maxValidated = 1 << 20

// localFiles loads a schema, and those that it refers to, from this machine alone.
type localFiles struct {
	read func(path string) ([]byte, error)
}

func (l localFiles) Load(url string) (any, error) {
	if !strings.HasPrefix(url, "file:") {
		return nil, errors.New("nothing is fetched from the network; save it beside the schema, and refer to that file")
	}
	path, err := jsonschema.FileLoader{}.ToFile(url)
	if err != nil {
		return nil, err
	}
	text, err := l.read(path)
	if err != nil {
		return nil, err
	}
	return jsonschema.UnmarshalJSON(strings.NewReader(trimPayload(text)))
}

func compileSchema(path config.Path, c *compilation) edit {
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(localFiles{c.readFile})
	compiler.AssertFormat()
	schema, err := compiler.Compile(string(path))
	if err != nil {
		c.faults.Addf("%s", strings.Join(strings.Fields(err.Error()), " "))
	}
	return func(m *message.Message) error {
		if len(m.Payload) > maxValidated {
			return fmt.Errorf("payload is over %v, the most that is checked against a schema", config.Size(maxValidated))
		}
		text, err := parseWhole(m)
		if err != nil {
			return err
		}
		document, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
		if err != nil {
			return err
		}
		if !modestNumbers(document) {
			return errors.New("payload has a number with more than 100 digits, or an exponent of more than three")
		}
		err = schema.Validate(document)
		if violation, ok := errors.AsType[*jsonschema.ValidationError](err); ok {
			return describeViolation(violation, text)
		}
		return err
	}
}

// describeViolation names one field. The library finds them in no fixed order.
func describeViolation(v *jsonschema.ValidationError, document string) error {
	for len(v.Causes) > 0 {
		v = slices.MinFunc(v.Causes, func(a, b *jsonschema.ValidationError) int {
			return cmp.Or(slices.Compare(a.InstanceLocation, b.InstanceLocation), cmp.Compare(a.SchemaURL, b.SchemaURL))
		})
	}
	place := strings.Join(append([]string{"payload"}, v.InstanceLocation...), ".")
	held, _ := cutValue(seek(document, v.InstanceLocation))
	wanted := v.ErrorKind.LocalizedString(words.NewPrinter(language.English))
	return fmt.Errorf("%s: %s; it holds %s", shorten(place, 200), shorten(wanted, 200), excerpt(held))
}

// modest reports whether exact arithmetic on a number is cheap: 1e999999 is short,
// but has a million digits.
func modest(number string) bool {
	e := strings.IndexAny(number, "eE")
	return len(number) <= 100 && (e < 0 || len(strings.TrimLeft(number[e+1:], "+-0")) <= 3)
}

func modestNumbers(document any) bool {
	switch v := document.(type) {
	case json.Number:
		return modest(string(v))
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
	if !modest(raw) {
		return nil
	}
	n, _ := new(big.Rat).SetString(raw)
	return n
}
