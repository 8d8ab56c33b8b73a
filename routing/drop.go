package routing

import (
	"errors"

	"sluice/internal/message"
)

var dropRule = editKind("drop", "drop is a condition. A message for which it holds goes no further.", compileDrop)

// ErrDropped is the error for a message that a drop rule has taken out.
var ErrDropped = errors.New("dropped by a rule")

func compileDrop(text string, c *compilation) edit {
	when := compileCondition(text, c.levels, c.faults)
	return func(m *message.Message) error {
		holds, err := when.eval(m)
		switch {
		case holds:
			return ErrDropped
		case errors.Is(err, errMissing):
			return nil
		default:
			return err
		}
	}
}
