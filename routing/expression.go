package routing

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/conf"
	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/parser"

	"sluice/internal/config"
	"sluice/internal/message"
)

// Expressions are written in Expr, whose parser reads them. They are evaluated here, since
// Expr's machine follows Go: whole numbers wrap around, "1" is not 1, and a failure is told in
// Go's types. Here a value that does not fit is converted (values.go) or else reported, with
// the field and what it held.
//
// A term that reads a missing field has no value, and its error is errMissing. It behaves like
// SQL's NULL: `a or b` holds if b does, and `not a` does not hold.

// maxExpressionNodes bounds the names, values and operators in one expression.
const maxExpressionNodes = 2000

// An expression is a compiled condition or formula.
type expression struct {
	root  *term
	slots int // that its scope needs for fields and variables
	reads []field
}

func (e *expression) eval(m *message.Message) (any, error) {
	s := openScope(m, e.slots)
	defer s.close()
	v, err := e.root.eval(s)
	if s.budget < 0 {
		return nil, errTooMuchWork
	}
	return v, err
}

// A term is a compiled part of an expression.
type term struct {
	node     ast.Node
	eval     func(*scope) (any, error)
	gives    result
	constant bool
	field    *field // if it reads one, and does no more
}

// A result is what is known of a term's value before there is a message.
type result uint8

const (
	givesAny result = iota
	givesTruth
	givesText
	givesWords // text that the expression itself spells out, or has joined such text to
	givesOther
)

// An expressionCompiler goes on after a fault, so as to report them all.
type expressionCompiler struct {
	levels    []field
	faults    config.Faults
	failed    bool
	slots     int
	fields    map[string]int // their slots
	reads     []field        // each once
	variables []variable     // those in scope, the innermost last
}

type variable struct {
	name  string
	slot  int
	gives result
}

// compileExpression returns nil once it has recorded why.
func compileExpression(text string, levels []field, f config.Faults) *expression {
	settings := conf.CreateNew()
	settings.MaxNodes = maxExpressionNodes
	tree, err := parser.ParseWithConfig(text, settings)
	if err != nil {
		addSyntaxFault(f, err, text)
		return nil
	}
	c := &expressionCompiler{levels: levels, faults: f, fields: map[string]int{}}
	root := c.term(tree.Node)
	if c.failed {
		return nil
	}
	return &expression{root, c.slots, c.reads}
}

func addSyntaxFault(f config.Faults, err error, text string) {
	located, ok := errors.AsType[*file.Error](err)
	if !ok {
		f.Addf("%v", err)
		return
	}
	hint, runes := "", []rune(text)
	switch rest := string(runes[min(max(located.From, 0), len(runes)):]); {
	case strings.HasPrefix(rest, "=") && !strings.HasPrefix(rest, "=="):
		hint = "; compare with ==, !=, <= or >="
	case strings.HasPrefix(rest, "AND") || strings.HasPrefix(rest, "OR"):
		hint = "; write and, or and not in lower case"
	case len(rest) > 1 && rest[0] == '.' && isDigit(rest[1]):
		hint = `; write a name with a dot like payload["PM2.5"], and an item like payload.a[0]`
	}
	f.AddAtf(located.From, "%s%s", located.Message, hint)
}

// fault returns a term to stand in for the faulty one.
func (c *expressionCompiler) fault(node ast.Node, format string, args ...any) *term {
	c.faults.AddAtf(node.Location().From, format, args...)
	c.failed = true
	return &term{node: node}
}

func literal(node ast.Node, v any, gives result) *term {
	return &term{node: node, gives: gives, constant: true, eval: func(*scope) (any, error) { return v, nil }}
}

func (c *expressionCompiler) term(node ast.Node) *term {
	switch n := node.(type) {
	case *ast.NilNode:
		return literal(n, nil, givesOther)
	case *ast.BoolNode:
		return literal(n, n.Value, givesTruth)
	case *ast.IntegerNode:
		return literal(n, int64(n.Value), givesOther)
	case *ast.FloatNode:
		return literal(n, n.Value, givesOther)
	case *ast.StringNode:
		return literal(n, n.Value, givesWords)
	case *ast.BytesNode:
		return literal(n, n.Value, givesOther)
	case *ast.ArrayNode:
		return c.apply(n, listOf, c.terms(n.Nodes)...)
	case *ast.MapNode:
		return c.object(n)
	case *ast.IdentifierNode:
		return c.name(n)
	case *ast.MemberNode:
		return c.member(n)
	case *ast.ChainNode:
		return optional(c.term(n.Node))
	case *ast.SliceNode:
		return c.slice(n, c.term(n.Node))
	case *ast.UnaryNode:
		return c.apply(n, unaryOperators[n.Operator], c.term(n.Node))
	case *ast.BinaryNode:
		return c.binary(n)
	case *ast.ConditionalNode:
		return c.conditional(n)
	case *ast.BuiltinNode:
		return c.builtin(n)
	case *ast.CallNode:
		return c.method(n)
	case *ast.PredicateNode:
		return c.term(n.Node)
	case *ast.PointerNode:
		return c.pointer(n)
	case *ast.VariableDeclaratorNode:
		return c.let(n)
	case *ast.SequenceNode:
		all := c.terms(n.Nodes) // a term changes nothing, so only the last counts
		return all[len(all)-1]
	}
	return c.fault(node, "rules cannot use this")
}

func (c *expressionCompiler) terms(nodes []ast.Node) (all []*term) {
	for _, node := range nodes {
		all = append(all, c.term(node))
	}
	return all
}

func (c *expressionCompiler) object(n *ast.MapNode) *term {
	var pairs []*term
	for _, node := range n.Pairs {
		pair := node.(*ast.PairNode)
		pairs = append(pairs, c.apply(pair, listOf, c.term(pair.Key), c.term(pair.Value)))
	}
	return c.apply(n, functions["fromPairs"], c.apply(n, listOf, pairs...))
}

func (c *expressionCompiler) name(n *ast.IdentifierNode) *term {
	for _, v := range slices.Backward(c.variables) {
		if v.name == n.Value {
			return &term{node: n, gives: v.gives, eval: func(s *scope) (any, error) { return s.weigh(s.slots[v.slot].value) }}
		}
	}
	f, ok := lookUp(n.Value, c.levels)
	if !ok {
		return c.fault(n, "nothing is named %q%s", n.Value, suggestField(n.Value, c.levels))
	}
	return c.read(n, f)
}

func (c *expressionCompiler) let(n *ast.VariableDeclaratorNode) *term {
	if _, taken := lookUp(n.Name, c.levels); taken {
		return c.fault(n, "rules already see something named %q; give this variable another name", n.Name)
	}
	bound, slot := c.term(n.Value), c.slots
	c.slots, c.variables = c.slots+1, append(c.variables, variable{n.Name, slot, bound.gives})
	body := c.term(n.Expr)
	c.variables = c.variables[:len(c.variables)-1]
	return &term{node: n, gives: body.gives, eval: func(s *scope) (any, error) {
		v, err := bound.eval(s)
		if err != nil {
			return nil, err
		}
		s.slots[slot].value = v
		return body.eval(s)
	}}
}

// read gives the term for a field, which is loaded once however often it is mentioned.
func (c *expressionCompiler) read(node ast.Node, f field) *term {
	id := fmt.Sprintf("%s%q", f.name, f.path)
	slot, known := c.fields[id]
	if !known {
		slot, c.fields[id], c.slots = c.slots, c.slots, c.slots+1
		c.reads = append(c.reads, f)
	}
	t := &term{node: node, field: &f, gives: givesText}
	switch f.source {
	case fromPayload, fromJSON:
		t.gives = givesAny
	case fromHeaders, fromTime:
		t.gives = givesOther
	}
	absent, notJSON := f.blame(errMissing), f.blame(errNotJSON) // these are too common to be put in words each time
	t.eval = func(s *scope) (any, error) {
		held := &s.slots[slot]
		if !held.loaded {
			held.value, held.err = f.value(s.message, &s.budget)
			held.loaded = true
		}
		switch {
		case errors.Is(held.err, errNotJSON):
			return nil, notJSON
		case errors.Is(held.err, errMissing):
			return nil, absent
		case held.err != nil:
			return nil, f.blame(held.err)
		}
		return s.weigh(held.value)
	}
	return t
}

func (t *term) reads(from source) bool { return t.field != nil && t.field.source == from }

// member grows a field by a step where it can, so that only that much of the payload is decoded.
func (c *expressionCompiler) member(n *ast.MemberNode) *term {
	from, name := c.term(n.Node), ""
	switch p := n.Property.(type) {
	case *ast.StringNode:
		name = p.Value
	case *ast.IntegerNode:
		name = strconv.Itoa(p.Value)
	}
	if from.field != nil {
		if f, ok := from.field.member(name); ok {
			return c.read(n, f)
		}
		if _, named := n.Property.(*ast.StringNode); named && from.gives != givesAny {
			return c.fault(n, "%s has no field named %q", from.field.name, name)
		}
	}
	return c.apply(n, memberOf, from, c.nameIn(from, c.term(n.Property)))
}

// nameIn ignores the letter case of a name if it is a header's.
func (c *expressionCompiler) nameIn(object, name *term) *term {
	if object.reads(fromHeaders) {
		return c.apply(name.node, functions["lower"], name)
	}
	return name
}

func (c *expressionCompiler) slice(n *ast.SliceNode, of *term) *term {
	bounds := []*term{of, literal(n, int64(0), givesOther)}
	if n.From != nil {
		bounds[1] = c.term(n.From)
	}
	if n.To != nil {
		bounds = append(bounds, c.term(n.To))
	}
	return c.apply(n, sliceOf, bounds...)
}

// optional gives nil where t has no value.
func optional(t *term) *term {
	return &term{node: t.node, gives: t.gives, eval: func(s *scope) (any, error) {
		v, err := t.eval(s)
		if errors.Is(err, errMissing) {
			return nil, nil
		}
		return v, err
	}}
}

// truth returns a term that gives true or false, or else an error.
func (c *expressionCompiler) truth(t *term) *term {
	switch {
	case t.gives != givesAny && t.gives != givesTruth:
		return c.fault(t.node, "%s is not true or false; compare it with something", t.source())
	case t.constant && t.gives == givesTruth:
		return t
	}
	return &term{node: t.node, gives: givesTruth, eval: func(s *scope) (any, error) {
		v, err := t.eval(s)
		if err != nil {
			return nil, err
		}
		holds, ok := toTruth(v)
		switch {
		case v == nil:
			return nil, t.missing()
		case !ok:
			return nil, fmt.Errorf("%s is %s, and true or false is needed; compare it with something", t.source(), describe(v))
		}
		return holds, nil
	}}
}

func (c *expressionCompiler) conditional(n *ast.ConditionalNode) *term {
	test, otherwise := c.truth(c.term(n.Cond)), c.term(n.Exp2)
	then := test // `a ?: b` has one node for the two
	if n.Exp1 != n.Cond {
		then = c.term(n.Exp1)
	}
	t := &term{node: n, eval: func(s *scope) (any, error) {
		holds, err := test.eval(s)
		switch {
		case err != nil:
			return nil, err
		case holds.(bool):
			return then.eval(s)
		}
		return otherwise.eval(s)
	}}
	if then.gives == otherwise.gives {
		t.gives = then.gives
	}
	return t
}

// source is the term as an error names it.
func (t *term) source() string { return shorten(t.node.String(), 120) }

func (t *term) missing() error { return fmt.Errorf("%s is %w", t.source(), errMissing) }
