package routing

import (
	"sluice/internal/config"
	"sluice/internal/message"
)

// A condition is an expression that holds, does not hold, or has no answer, for the reason in its error.
type condition struct{ expression *expression }

func compileCondition(text string, levels []field, f config.Faults) *condition {
	e := compileExpression(text, levels, f)
	if e == nil {
		return nil
	}
	e.root = (&expressionCompiler{faults: f}).truth(e.root)
	return &condition{e}
}

func (c *condition) eval(m *message.Message) (bool, error) {
	holds, err := c.expression.eval(m)
	return err == nil && holds.(bool), err
}
