package routing

import (
	"fmt"
	"slices"
	"sync"

	"sluice/internal/message"
)

// maxSteps bounds one expression's work on one message. A step is a JSON value
// decoded, a turn of a loop, or an item or bytesPerStep bytes of a value used or made.
const (
	maxSteps     = 1_000_000
	bytesPerStep = 64
)

var errTooMuchWork = fmt.Errorf("the expression needs more than %d steps", maxSteps)

// A scope is one expression at work on one message, in one goroutine.
type scope struct {
	message *message.Message
	budget  int
	slots   []slot
	stack   []any     // the arguments of the functions that are being called
	turn    iteration // of the innermost loop
}

// A slot holds a variable, or a field once it is loaded.
type slot struct {
	value  any
	err    error
	loaded bool
}

var scopes = sync.Pool{New: func() any { return new(scope) }}

func openScope(m *message.Message, slots int) *scope {
	s := scopes.Get().(*scope)
	s.message, s.budget, s.slots = m, maxSteps, slices.Grow(s.slots[:0], slots)[:slots]
	return s
}

func (s *scope) close() {
	clear(s.slots)
	s.message = nil
	scopes.Put(s)
}

// weigh pays for one use of a value, and returns it.
func (s *scope) weigh(v any) (any, error) {
	size := 0
	switch v := v.(type) {
	case string:
		size = len(v) / bytesPerStep
	case []byte:
		size = len(v) / bytesPerStep
	case []any:
		size = len(v)
	case map[string]any:
		size = len(v)
	}
	return v, s.spend(int64(1 + size))
}

func (s *scope) spend(steps int64) error {
	s.budget = int(max(int64(s.budget)-steps, -1))
	if s.budget < 0 {
		return errTooMuchWork
	}
	return nil
}
