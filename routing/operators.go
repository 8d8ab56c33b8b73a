package routing

import (
	"errors"
	"regexp"
	"strings"
	"time"

	"github.com/expr-lang/expr/ast"
)

var (
	negation = &function{takes: takes(aTruth), gives: givesTruth, run: func(_ *scope, a []any) (any, error) { return !a[0].(bool), nil }}

	unaryOperators = map[string]*function{
		"not": negation, "!": negation,
		"+": {takes: takes(aNumber), gives: givesOther, run: func(_ *scope, a []any) (any, error) { return a[0], nil }},
		"-": {takes: takes(aValue), gives: givesOther, run: func(_ *scope, a []any) (any, error) { return multiply(a[0], int64(-1)) }},
	}

	binaryOperators = map[string]*function{
		"-": arithmetic(aValue, subtract), "*": arithmetic(aValue, multiply), "/": arithmetic(aValue, divide),
		"%": arithmetic(aNumber, remainder), "**": arithmetic(aNumber, power), "^": arithmetic(aNumber, power),
		"..": {takes: takes(aWhole, aWhole), gives: givesOther, run: wholeRange},

		"contains": textTest(strings.Contains), "startsWith": textTest(strings.HasPrefix), "endsWith": textTest(strings.HasSuffix),
		"matches": {takes: takes(aText, aPattern), gives: givesTruth, run: func(_ *scope, a []any) (any, error) {
			return a[1].(*regexp.Regexp).MatchString(a[0].(string)), nil
		}},
	}

	aPattern = converting("a regular expression in RE2's syntax", func(v any) (*regexp.Regexp, bool) {
		text, ok := toText(v)
		pattern, err := regexp.Compile(text)
		return pattern, ok && err == nil
	})
)

func arithmetic(p *parameter, operate func(a, b any) (any, error)) *function {
	return &function{takes: takes(p, p), gives: givesOther, run: func(_ *scope, a []any) (any, error) { return operate(a[0], a[1]) }}
}

func (c *expressionCompiler) binary(n *ast.BinaryNode) *term {
	left := c.term(n.Left)
	if span, ok := n.Right.(*ast.BinaryNode); ok && n.Operator == "in" && span.Operator == ".." {
		return c.apply(n, inRange, left, c.term(span.Left), c.term(span.Right))
	}
	right := c.term(n.Right)
	switch n.Operator {
	case "or", "||":
		return logical(n, true, c.truth(left), c.truth(right))
	case "and", "&&":
		return logical(n, false, c.truth(left), c.truth(right))
	case "??":
		return coalesce(n, optional(left), right)
	case "==", "!=":
		if oneIs[*ast.NilNode](n.Left, n.Right) {
			left, right = optional(left), optional(right)
		}
		return c.apply(n, equality(n.Operator == "=="), left, right)
	case "<", "<=", ">", ">=":
		return c.apply(n, ordering(n.Operator, left, right), left, right)
	case "in":
		return c.apply(n, membership, c.nameIn(right, left), right)
	case "+":
		return c.apply(n, plus(left.gives, right.gives), left, right)
	}
	f := binaryOperators[n.Operator]
	if f == nil {
		return c.fault(n, "rules cannot use %s here", n.Operator)
	}
	if f.takes[0] == aText {
		left = payloadAsText(left, false)
	}
	return c.apply(n, f, left, right)
}

// logical gives the decisive answer if one side does, whatever the other lacks.
func logical(node ast.Node, decisive bool, left, right *term) *term {
	return &term{node: node, gives: givesTruth, eval: func(s *scope) (any, error) {
		holds, leftErr := left.eval(s)
		if leftErr == nil && holds == decisive {
			return decisive, nil
		}
		holds, rightErr := right.eval(s)
		if rightErr == nil && holds == decisive {
			return decisive, nil
		}
		return !decisive, firstError(leftErr, rightErr)
	}}
}

func coalesce(node ast.Node, left, right *term) *term {
	t := &term{node: node, eval: func(s *scope) (any, error) {
		v, err := left.eval(s)
		if v != nil || err != nil {
			return v, err
		}
		return right.eval(s)
	}}
	if left.gives == givesText && right.gives == givesWords {
		t.gives = givesText
	}
	return t
}

func equality(same bool) *function {
	return &function{takes: takes(anything, anything), gives: givesTruth, run: func(s *scope, a []any) (any, error) {
		return s.equal(a[0], a[1], 0) == same, nil
	}}
}

// ordering compares texts as text only if neither is a number, or the expression spells out one
// that is not. So "n/a" is not above "47", but a failure.
func ordering(operator string, left, right *term) *function {
	below, above, orEqual := operator[0] == '<', operator[0] == '>', len(operator) > 1
	return &function{takes: takes(aValue, aValue), gives: givesTruth, run: func(_ *scope, a []any) (any, error) {
		order, ok := compareValues(a[0], a[1])
		if !ok {
			x, textA := a[0].(string)
			y, textB := a[1].(string)
			_, numberA := toNumber(a[0])
			_, numberB := toNumber(a[1])
			switch {
			case oneIs[time.Time](a...):
				return nil, errors.New("needs " + aTime.needs)
			case oneIs[time.Duration](a...):
				return nil, errors.New("needs " + aDuration.needs)
			case textA && textB && (numberA == numberB || !numberA && left.constant || !numberB && right.constant):
				order = strings.Compare(x, y)
			case numberA || numberB:
				return nil, errNumbers
			default:
				return nil, errors.New("needs two numbers, two times or two texts")
			}
		}
		return order < 0 && below || order > 0 && above || order == 0 && orEqual, nil
	}}
}

var membership = &function{takes: takes(anything, aValue), gives: givesTruth, run: func(s *scope, a []any) (any, error) {
	switch all := a[1].(type) {
	case []any:
		for _, item := range all {
			if s.equal(a[0], item, 0) {
				return true, nil
			}
		}
		return false, nil
	case map[string]any:
		name, ok := toText(a[0])
		_, found := all[name]
		return ok && found, nil
	}
	return nil, errors.New("needs a list or an object to look in; for a part of a text, use contains")
}}

var inRange = &function{takes: takes(aNumber, aWhole, aWhole), gives: givesTruth, run: func(_ *scope, a []any) (any, error) {
	n, whole := toWhole(a[0])
	return whole && a[1].(int64) <= n && n <= a[2].(int64), nil
}}

func wholeRange(s *scope, a []any) (any, error) {
	first, last := a[0].(int64), a[1].(int64)
	if float64(last)-float64(first) > float64(s.budget) {
		return nil, s.spend(maxSteps + 1)
	}
	list := []any{}
	for n := first; n <= last && n >= first; n++ {
		list = append(list, n)
	}
	return list, nil
}

// plus joins whatever is put to text that the expression spells out. It adds two numbers that
// a payload has quoted, but not two levels or headers, which are text whatever they hold.
func plus(left, right result) *function {
	f := &function{takes: takes(aValue, aValue)}
	switch {
	case left == givesWords || right == givesWords:
		f.gives = givesWords
	case left == givesText && right == givesText:
		f.gives = givesText
	}
	f.run = func(_ *scope, a []any) (any, error) {
		if f.gives != givesWords && (!isTextual(a[0]) || !isTextual(a[1])) {
			return add(a[0], a[1])
		}
		if f.gives == givesWords && isTemporal(a[0], a[1]) {
			if later, err := addTimes(a[0], a[1]); err == nil {
				return later, nil
			}
		}
		if left == givesAny && right == givesAny {
			_, numberA := toNumber(a[0])
			_, numberB := toNumber(a[1])
			if numberA && numberB {
				return add(a[0], a[1])
			}
		}
		x, okA := toText(a[0])
		y, okB := toText(a[1])
		if !okA || !okB {
			return nil, errors.New("needs text on each side")
		}
		return x + y, nil
	}
	return f
}
