package routing

import (
	"fmt"
	"slices"

	"github.com/expr-lang/expr/ast"
)

// A loop is a function whose second argument is computed for each item of its first.
type loop struct {
	tests bool       // that argument must be true or false
	third *parameter // if it takes one
	gives result
	run   func(w *walk) (any, error)
}

// An iteration is what #, #index and #acc stand for.
type iteration struct {
	item, accumulated any
	index             int
}

// A walk is one run of a loop.
type walk struct {
	scope *scope
	items []any
	third []any // empty if it was left out

	node       ast.Node
	list, body *term
}

// at computes the loop's body for one item.
func (w *walk) at(i int, accumulated any) (any, error) {
	s := w.scope
	if err := s.spend(1); err != nil {
		return nil, err
	}
	outer := s.turn
	s.turn = iteration{w.items[i], accumulated, i}
	v, err := w.body.eval(s)
	s.turn = outer
	if err != nil && s.budget >= 0 {
		return nil, fmt.Errorf("%s[%d]: %w", w.list.source(), i, err)
	}
	return v, err
}

func (w *walk) explain(problem error) error {
	return explain(w.node, []*term{w.list}, []any{w.items}, problem)
}

func (c *expressionCompiler) pointer(n *ast.PointerNode) *term {
	t := &term{node: n}
	switch n.Name {
	case "":
		t.eval = func(s *scope) (any, error) { return s.weigh(s.turn.item) }
	case "index":
		t.eval = func(s *scope) (any, error) { return int64(s.turn.index), nil }
	case "acc":
		t.eval = func(s *scope) (any, error) { return s.weigh(s.turn.accumulated) }
	default:
		return c.fault(n, "a loop has #, #index and #acc, but no #%s", n.Name)
	}
	return t
}

func (c *expressionCompiler) loop(n *ast.BuiltinNode, l loop) *term {
	args := c.terms(n.Arguments) // the parser has counted them
	if len(args) == 1 {
		args = append(args, c.pointer(&ast.PointerNode{}))
	}
	list, body := args[0], args[1]
	if l.tests {
		body = c.truth(body)
	}
	// The arguments are checked by a call of their own, since a failure in the body has been explained.
	checked := c.apply(n, &function{takes: takes(aList, l.third), run: listOf.run}, slices.Delete(args, 1, 2)...)
	return &term{node: n, gives: l.gives, eval: func(s *scope) (any, error) {
		v, err := checked.eval(s)
		if err != nil {
			return nil, err
		}
		given := v.([]any)
		return l.run(&walk{scope: s, items: given[0].([]any), third: given[1:], node: n, list: list, body: body})
	}}
}

var loops = map[string]loop{
	"any": quantifier(true, true), "all": quantifier(false, false), "none": quantifier(true, false),

	"filter": filtering(givesOther, func(kept []any) any { return kept }),
	"count":  filtering(givesOther, func(kept []any) any { return int64(len(kept)) }),
	"one":    filtering(givesTruth, func(kept []any) any { return len(kept) == 1 }),

	"find": finding(false, false), "findIndex": finding(false, true),
	"findLast": finding(true, false), "findLastIndex": finding(true, true),

	"map": mapping(nil, func(_ *walk, values []any) (any, error) { return values, nil }),
	"sum": mapping(nil, func(_ *walk, values []any) (sum any, err error) {
		sum, err = int64(0), convertAll(values, aNumber)
		for i := 0; i < len(values) && err == nil; i++ {
			sum, err = add(sum, values[i])
		}
		return sum, err
	}),
	"sortBy": mapping(anOrder, func(w *walk, keys []any) (any, error) { return sortBy(w.items, keys, w.third) }),
	"groupBy": mapping(nil, func(w *walk, keys []any) (any, error) {
		groups := map[string]any{}
		for i, key := range keys {
			name, ok := toText(key)
			if !ok {
				return nil, errNeeds("text or a number as the name of a group", key)
			}
			group, _ := groups[name].([]any)
			groups[name] = append(group, w.items[i])
		}
		return groups, nil
	}),

	"reduce": {third: anything, run: func(w *walk) (accumulated any, err error) {
		first := 0
		if len(w.third) > 0 {
			accumulated = w.third[0]
		} else if len(w.items) > 0 {
			accumulated, first = w.items[0], 1
		}
		for i := first; i < len(w.items) && err == nil; i++ {
			accumulated, err = w.at(i, accumulated)
		}
		return accumulated, err
	}},
}

// quantifier gives its answer if any item is decisive, whatever the others lack.
func quantifier(decisive, answer bool) loop {
	return loop{tests: true, gives: givesTruth, run: func(w *walk) (any, error) {
		var unanswered error
		for i := 0; i < len(w.items) && w.scope.budget >= 0; i++ {
			holds, err := w.at(i, nil)
			if err == nil && holds == decisive {
				return answer, nil
			}
			unanswered = firstError(unanswered, err)
		}
		return !answer, unanswered
	}}
}

func filtering(gives result, finish func(kept []any) any) loop {
	return loop{tests: true, gives: gives, run: func(w *walk) (any, error) {
		kept := []any{}
		for i, item := range w.items {
			holds, err := w.at(i, nil)
			if err != nil {
				return nil, err
			}
			if holds.(bool) {
				kept = append(kept, item)
			}
		}
		return finish(kept), nil
	}}
}

func finding(last, index bool) loop {
	return loop{tests: true, run: func(w *walk) (any, error) {
		for i := range w.items {
			if last {
				i = len(w.items) - 1 - i
			}
			holds, err := w.at(i, nil)
			switch {
			case err != nil:
				return nil, err
			case holds.(bool) && index:
				return int64(i), nil
			case holds.(bool):
				return w.items[i], nil
			}
		}
		return nil, nil
	}}
}

func mapping(third *parameter, finish func(w *walk, values []any) (any, error)) loop {
	return loop{third: third, gives: givesOther, run: func(w *walk) (_ any, err error) {
		values := make([]any, len(w.items))
		for i := range values {
			values[i], err = w.at(i, nil)
			if err != nil {
				return nil, err
			}
		}
		v, err := finish(w, values)
		if err != nil {
			return nil, w.explain(err)
		}
		return v, nil
	}}
}
