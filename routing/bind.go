package routing

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/builtin"

	"sluice/internal/config"
)

// A binder rewrites a parsed condition so that it reads the message through a
// scope. payload.a.b becomes one call that looks for just that field, and every
// loop pays for its turns.
type binder struct {
	levels    []field
	faults    config.Faults
	variables []string // declared by let
	reads     map[ast.Node]*read
	slots     map[string]int
	whole     *read // if the expression is one field and no more
	ok        bool
}

// A read is one mention of a field in a condition.
type read struct {
	field    field
	slot     int  // where the scope keeps the field's value
	optional bool // the condition allows for its absence, and gets nil
	asText   bool // an operator wants text of it
}

type visitor func(*ast.Node)

func (v visitor) Visit(node *ast.Node) { v(node) }

func newBinder(levels []field, f config.Faults) *binder {
	return &binder{levels: levels, faults: f, reads: map[ast.Node]*read{}, slots: map[string]int{}, ok: true}
}

func (b *binder) fault(node ast.Node, format string, args ...any) {
	b.faults.AddAtf(node.Location().From, format, args...)
	b.ok = false
}

// bind reports whether every name in the condition was known.
func (b *binder) bind(root *ast.Node) bool {
	for _, pass := range []visitor{b.declare, b.resolve, b.connect} {
		if b.whole = b.reads[*root]; b.ok {
			ast.Walk(root, pass)
		}
	}
	return b.ok
}

func (b *binder) declare(node *ast.Node) {
	switch n := (*node).(type) {
	case *ast.VariableDeclaratorNode:
		if _, taken := lookUp(n.Name, b.levels); taken {
			b.fault(n, "rules already see something named %q; give this variable another name", n.Name)
		}
		b.variables = append(b.variables, n.Name)
	case *ast.CallNode:
		if name, ok := n.Callee.(*ast.IdentifierNode); ok {
			b.fault(name, "no function is named %q%s", name.Value, config.Suggest(name.Value, builtin.Names))
		}
	}
}

// resolve sees a node after its children, and so grows each read outward.
func (b *binder) resolve(node *ast.Node) {
	switch n := (*node).(type) {
	case *ast.IdentifierNode:
		if f, ok := lookUp(n.Value, b.levels); ok {
			b.reads[n] = &read{field: f}
		} else if !slices.Contains(b.variables, n.Value) {
			b.fault(n, "nothing is named %q%s", n.Value, suggestField(n.Value, b.levels))
		}
	case *ast.MemberNode:
		if r := b.reads[n.Node]; r != nil && !n.Method && r.extend(n.Property) {
			r.optional = r.optional || n.Optional
			*node = n.Node
		}
	case *ast.ChainNode:
		if b.reads[n.Node] != nil {
			*node = n.Node
		}
	case *ast.BinaryNode:
		b.resolveOperands(n)
	}
}

func (r *read) extend(property ast.Node) bool {
	var name string
	switch p := property.(type) {
	case *ast.StringNode:
		name = p.Value
	case *ast.IntegerNode:
		name = strconv.Itoa(p.Value)
	}
	f, ok := r.field.member(name)
	if ok {
		r.field = f
	}
	return ok
}

func (b *binder) resolveOperands(n *ast.BinaryNode) {
	left, right := b.reads[n.Left], b.reads[n.Right]
	switch n.Operator {
	case "??":
		if left != nil {
			left.optional = true
		}
	case "==", "!=":
		if _, isNil := n.Right.(*ast.NilNode); isNil && left != nil {
			left.optional = true
		}
		if _, isNil := n.Left.(*ast.NilNode); isNil && right != nil {
			right.optional = true
		}
	case "contains", "startsWith", "endsWith", "matches":
		if left != nil {
			left.asText = true
		}
	case "in":
		// "X" in headers must ignore letter case, as headers.X does.
		if right != nil && right.field.source == fromHeaders && right.extend(n.Left) {
			n.Operator, n.Left, right.optional = "!=", &ast.NilNode{}, true
		}
	}
}

func (b *binder) connect(node *ast.Node) {
	if r := b.reads[*node]; r != nil {
		id := fmt.Sprintf("%s%q", r.field.name, r.field.path)
		if _, known := b.slots[id]; !known {
			b.slots[id] = len(b.slots)
		}
		r.slot = b.slots[id]
		ast.Patch(node, call(r.function()))
		return
	}
	switch n := (*node).(type) {
	case *ast.IdentifierNode:
		if slices.Contains(b.variables, n.Value) {
			ast.Patch(node, call(func(s, value any) any { return asScope(s).weigh(value) }, n))
		}
	case *ast.PredicateNode:
		turn := call(func(s any) any { return asScope(s).weigh(nil) })
		n.Node = &ast.SequenceNode{Nodes: []ast.Node{turn, n.Node}}
	}
}

// call makes a call of fn with the scope as its first argument. expr calls the
// function types used here directly, with no reflection and no allocation.
func call(fn any, args ...ast.Node) ast.Node {
	return &ast.CallNode{
		Callee:    &ast.ConstantNode{Value: fn},
		Arguments: append([]ast.Node{&ast.IdentifierNode{Value: "$env"}}, args...),
	}
}

// function returns what fetches the field, with a result type that lets expr
// check the condition where the type is known.
//
// A field that is missing spoils its clause, whatever that goes on to compute. It
// is given a value that the operator accepts only because a failure inside expr
// is a panic, which is too slow for something so common.
func (r *read) function() any {
	switch source := r.field.source; {
	case source == fromTime:
		return func(s any) any { return time.Unix(0, asScope(s).message.Time).UTC() }
	case r.optional:
		return func(s any) any { return asScope(s).value(r, nil) }
	case r.asText && source == fromJSON:
		return func(s any) any { return asScope(s).value(r, "") }
	case source == fromJSON || source == fromHeaders || source == fromPayload && !r.asText:
		var absent any = math.NaN()
		return func(s any) any { return asScope(s).value(r, absent) }
	default:
		return func(s any) string { return asScope(s).text(r) }
	}
}
