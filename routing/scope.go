package routing

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/vm"

	"sluice/internal/message"
)

// maxSteps bounds one condition's work on one message. A step is a JSON value
// decoded, a turn of a loop, or an item or bytesPerStep bytes of a value used.
const (
	maxSteps     = 1_000_000
	bytesPerStep = 64
)

var errTooMuchWork = fmt.Errorf("the condition needs more than %d steps", maxSteps)

// A scope is one condition at work on one message, in one goroutine.
type scope struct {
	machine vm.VM
	message *message.Message
	values  []loaded // by slot, so that no field is read twice
	budget  int
	spoiled error  // why the running clause has no answer
	absent  string // the last field whose absence spoiled one
}

type loaded struct {
	value any
	err   error
}

var scopes = sync.Pool{New: func() any { return new(scope) }}

func openScope(m *message.Message, fields int) *scope {
	s := asScope(scopes.Get())
	s.message, s.budget, s.values = m, maxSteps, slices.Grow(s.values[:0], fields)[:fields]
	return s
}

func (s *scope) close() {
	clear(s.values)
	s.message, s.absent = nil, ""
	scopes.Put(s)
}

func asScope(env any) *scope {
	s, _ := env.(*scope)
	return s
}

func (s *scope) compute(program *vm.Program) (any, error) {
	s.spoiled = nil
	result, err := s.machine.Run(program, s)
	switch {
	case s.budget < 0:
		return nil, errTooMuchWork
	case s.spoiled != nil:
		return nil, s.spoiled
	case err != nil:
		return nil, describeFailure(err)
	}
	return result, nil
}

func (s *scope) run(program *vm.Program) (bool, error) {
	result, err := s.compute(program)
	if err != nil {
		return false, err
	}
	if holds, ok := result.(bool); ok {
		return holds, nil
	}
	if result == nil {
		return false, errMissing
	}
	return false, fmt.Errorf("the condition gave a value of type %T, not true or false", result)
}

// describeFailure shortens and escapes expr's words, which can quote the payload.
func describeFailure(err error) error {
	text := err.Error()
	if located, ok := errors.AsType[*file.Error](err); ok {
		text = located.Message
	}
	quoted := fmt.Sprintf("%.200q", text)
	return errors.New(strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`))
}

// weigh pays for one use of a value. When the budget is spent it panics, which is
// how a function stops expr's machine.
func (s *scope) weigh(value any) any {
	size := 0
	switch v := value.(type) {
	case string:
		size = len(v) / bytesPerStep
	case []any:
		size = len(v)
	case map[string]any:
		size = len(v)
	}
	s.spend(1 + size)
	return value
}

func (s *scope) spend(steps int) {
	if s.budget -= steps; s.budget < 0 {
		panic(errTooMuchWork)
	}
}

func (s *scope) spoil(r *read, err error) {
	if !errors.Is(err, errMissing) {
		s.spoiled = fmt.Errorf("%s is %w", r.field.name, err)
	} else if s.spoiled == nil && !r.optional {
		s.spoiled, s.absent = errMissing, r.field.name
	}
}

func (s *scope) text(r *read) string {
	text, err := r.field.text(s.message)
	if err != nil {
		s.spoil(r, err)
	}
	s.spend(len(text) / bytesPerStep)
	return text
}

func (s *scope) value(r *read, absent any) any {
	held := &s.values[r.slot]
	if held.value == nil && held.err == nil {
		held.value, held.err = s.load(&r.field)
	}
	if held.err != nil {
		s.spoil(r, held.err)
		return absent
	}
	return s.weigh(held.value)
}

func (s *scope) load(f *field) (any, error) {
	switch f.source {
	case fromJSON:
		value, err := findJSON(s.message.Payload, f.path)
		if err != nil {
			return nil, err
		}
		return decodeJSON(value, &s.budget), nil
	case fromPayload:
		// Devices also send bare readings, such as 21.5 or ON.
		text := trimPayload(s.message.Payload)
		switch value, err := parseJSON(text); {
		case err == nil:
			return decodeJSON(value, &s.budget), nil
		case errors.Is(err, errMalformed):
			return text, nil
		default:
			return nil, err
		}
	case fromHeaders:
		headers := map[string]any{}
		for name, value := range s.message.AllHeaders() {
			if name = strings.ToLower(name); headers[name] == nil {
				headers[name] = value
			}
		}
		return headers, nil
	default:
		return f.text(s.message)
	}
}
