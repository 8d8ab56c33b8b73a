package routing

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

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

// Saw returns the name of each field that the route's condition reads, and its value in m,
// or else why it has none. It returns nothing if the condition is not asked about m.
func (r *Route) Saw(m *message.Message) (seen [][2]string) {
	if r.when == nil || !message.Match(r.filter, m.Topic) || !r.listensTo(m) {
		return nil
	}
	reads := r.when.expression.reads
	for _, f := range reads {
		// On its way to payload.a the compiler reads payload too.
		if slices.ContainsFunc(reads, func(inner field) bool { return strings.HasPrefix(inner.name, f.name+".") }) {
			continue
		}
		seen = append(seen, [2]string{f.name, fmt.Sprintf("%.200s", f.shown(m))})
	}
	return seen
}

func (f *field) shown(m *message.Message) string {
	budget := maxSteps
	value, err := f.value(m, &budget)
	switch {
	case errors.Is(err, errNotJSON):
		return "nothing, since the payload is not valid JSON"
	case err != nil:
		return err.Error()
	case f.source == fromJSON:
		raw, _ := f.json(m) // it has just been read
		return raw
	}
	if text, isText := value.(string); isText {
		return strconv.Quote(text)
	}
	return fmt.Sprint(value)
}

// Filter returns the route's match as a plain topic filter.
func (r *Route) Filter() string { return r.filter }
