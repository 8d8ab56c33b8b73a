package routing

import (
	"errors"
	"fmt"
	"strings"

	"sluice/internal/config"
	"sluice/internal/message"
	"sluice/routing/codec"
)

var validateRule = editKind("validate", "validate is a JSON Schema file that the payload must satisfy.", compileSchema)

func compileSchema(path config.Path, c *compilation) edit {
	schema, err := codec.LoadJSONSchema(path, c.readFile)
	if err != nil {
		c.faults.Addf("%s", strings.Join(strings.Fields(err.Error()), " "))
	}
	return func(m *message.Message) error {
		text, err := parseWhole(m)
		if err != nil {
			return err
		}
		err = schema.Validate(text)
		if violation, ok := errors.AsType[*codec.Violation](err); ok {
			held, _ := cutValue(seek(text, violation.Path))
			return fmt.Errorf("%w; it holds %s", err, excerpt(held))
		}
		return err
	}
}
