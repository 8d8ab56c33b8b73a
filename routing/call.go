package routing

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/expr-lang/expr/ast"

	"sluice/internal/config"
)

// A function is a built-in function, a method or an operator.
type function struct {
	takes    []*parameter
	optional int  // how many of the last parameters may be left out
	variadic bool // the last may be repeated
	gives    result

	// run gets its arguments as their parameters have converted them, and must not keep the
	// slice. Its error goes on from the text of the call, as "divides by zero" does.
	run func(s *scope, args []any) (any, error)
}

// A parameter is what a function needs of one argument.
type parameter struct {
	needs   string
	convert func(any) (any, bool)
}

func takes(parameters ...*parameter) []*parameter { return parameters }

// converting makes a parameter that passes on a T as it is.
func converting[T any](needs string, convert func(any) (T, bool)) *parameter {
	return &parameter{needs, func(v any) (any, bool) {
		if oneIs[T](v) {
			return v, true
		}
		return convert(v)
	}}
}

func only[T any](needs string) *parameter {
	return &parameter{needs, func(v any) (any, bool) { return v, oneIs[T](v) }}
}

var (
	anything = &parameter{"", func(v any) (any, bool) { return v, true }}
	aValue   = &parameter{"a value", func(v any) (any, bool) { return v, v != nil }}
	aNumber  = &parameter{"a number", toNumber}
	aWhole   = converting("a whole number of up to 64 bits", toWhole)
	aTruth   = converting("true or false", toTruth)
	aText    = converting("text", toText)
	aList    = only[[]any]("a list")
	anObject = only[map[string]any]("an object")
)

// functions are those that Expr's parser knows by name, but for the loops.
var functions = func() map[string]*function {
	all := map[string]*function{}
	for _, some := range []map[string]*function{numberFunctions, textFunctions, listFunctions, timeFunctions} {
		maps.Copy(all, some)
	}
	return all
}()

func (c *expressionCompiler) builtin(n *ast.BuiltinNode) *term {
	if l, ok := loops[n.Name]; ok {
		return c.loop(n, l)
	}
	f := functions[n.Name]
	switch {
	case n.Name == "now":
		return c.now(n)
	case f == nil:
		return c.fault(n, "rules cannot use %s", n.Name)
	}
	args := c.terms(n.Arguments)
	if len(args) > 0 && n.Name == "toBase64" {
		args[0] = c.exactBytes(args[0])
	} else if len(args) > 0 && (n.Name == "string" || f.takes[0] == aText || f.takes[0] == aCharacters) {
		args[0] = payloadAsText(args[0], true)
	}
	return c.call(n, n.Name, f, args, 0)
}

func (c *expressionCompiler) method(n *ast.CallNode) *term {
	switch callee := n.Callee.(type) {
	case *ast.IdentifierNode:
		known := slices.Concat(slices.Sorted(maps.Keys(functions)), slices.Sorted(maps.Keys(loops)), []string{"now"})
		return c.fault(callee, "no function is named %q%s", callee.Value, config.Suggest(callee.Value, known))
	case *ast.MemberNode:
		if name, ok := callee.Property.(*ast.StringNode); ok {
			f := methods[name.Value]
			if f == nil {
				return c.fault(name, "only times and lengths of time have methods, and none is named %q%s",
					name.Value, config.Suggest(name.Value, slices.Sorted(maps.Keys(methods))))
			}
			return c.call(n, name.Value, f, c.terms(append([]ast.Node{callee.Node}, n.Arguments...)), 1)
		}
	}
	return c.fault(n, "this is not a function")
}

// call checks the number of arguments, of which the first may stand before the name.
func (c *expressionCompiler) call(node ast.Node, name string, f *function, args []*term, before int) *term {
	switch least, most := len(f.takes)-f.optional, len(f.takes); {
	case len(args) < least:
		return c.fault(node, "%s has too few arguments; it takes at least %d", name, least-before)
	case len(args) > most && !f.variadic:
		return c.fault(node, "%s has too many arguments; it takes at most %d", name, most-before)
	}
	return c.apply(node, f, args...)
}

func (f *function) parameter(i int) *parameter { return f.takes[min(i, len(f.takes)-1)] }

// apply does at once what needs no message, so that `sluice check` finds its faults.
func (c *expressionCompiler) apply(node ast.Node, f *function, args ...*term) *term {
	t := &term{node: node, gives: f.gives, eval: func(s *scope) (any, error) {
		base := len(s.stack)
		v, err := s.call(node, f, args)
		clear(s.stack[base:])
		s.stack = s.stack[:base]
		return v, err
	}}
	if c.failed {
		return t
	}
	constant := true
	for i, arg := range args {
		constant = constant && arg.constant
		if p := f.parameter(i); arg.constant {
			v, _ := arg.eval(nil)
			converted, ok := p.convert(v)
			if !ok {
				return c.fault(arg.node, "%s needs %s, not %s", t.source(), p.needs, describe(v))
			}
			args[i] = literal(arg.node, converted, arg.gives)
		}
	}
	if !constant {
		return t
	}
	v, err := (&expression{root: t}).eval(nil)
	if err != nil {
		return c.fault(node, "%v", err)
	}
	return literal(node, v, f.gives)
}

// call leaves the arguments on the stack.
func (s *scope) call(node ast.Node, f *function, args []*term) (any, error) {
	base := len(s.stack)
	var absence error
	for i, arg := range args {
		v, err := arg.eval(s)
		converted, ok := f.parameter(i).convert(v)
		switch {
		case errors.Is(err, errMissing):
			absence = firstError(absence, err)
		case err != nil:
			return nil, err
		case !ok && v == nil:
			absence = firstError(absence, arg.missing())
		case !ok:
			return nil, explain(node, args[i:i+1], []any{v}, errors.New("needs "+f.parameter(i).needs))
		}
		s.stack = append(s.stack, converted)
	}
	if absence != nil {
		return nil, absence
	}
	values := s.stack[base:]
	v, err := f.run(s, values)
	if err != nil {
		return nil, explain(node, args, values, err)
	}
	return s.weigh(v)
}

// firstError keeps the first of two errors, unless only the second is a failure, which says
// more than an absence.
func firstError(first, second error) error {
	if first == nil || second != nil && errors.Is(first, errMissing) && !errors.Is(second, errMissing) {
		return second
	}
	return first
}

// explain says what the arguments held, and then what went wrong with them.
func explain(node ast.Node, args []*term, values []any, problem error) error {
	failed := &term{node: node}
	switch {
	case errors.Is(problem, errTooMuchWork):
		return problem
	case errors.Is(problem, errMissing):
		return failed.missing()
	}
	var held strings.Builder
	for i, arg := range args[:min(len(args), 3)] {
		if !arg.constant && arg.node != node {
			fmt.Fprintf(&held, "%s is %s, ", arg.source(), describe(values[i]))
		}
	}
	if held.Len() > 0 {
		held.WriteString("and ")
	}
	return fmt.Errorf("%s%s %w", &held, failed.source(), problem)
}

func errNeeds(what string, got any) error { return fmt.Errorf("needs %s, not %s", what, describe(got)) }
