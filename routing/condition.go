package routing

import (
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/checker"
	"github.com/expr-lang/expr/compiler"
	"github.com/expr-lang/expr/conf"
	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/optimizer"
	"github.com/expr-lang/expr/parser"
	"github.com/expr-lang/expr/vm"

	"sluice/internal/config"
	"sluice/internal/message"
)

// maxConditionNodes bounds the names, values and operators in one condition.
const maxConditionNodes = 2000

// A condition is a compiled `when`.
//
// Its and, or, not and ?: are taken apart here, and expr runs what stands between
// them. So a comparison that has no answer, for want of a field, behaves like
// SQL's NULL: `a or b` holds if b does, and `not a` does not hold.
type condition struct {
	root   clause
	fields int // how many different ones it reads
}

// A clause is true, is false, or has no answer, for the reason in its error.
type clause func(*scope) (bool, error)

func (c *condition) eval(m *message.Message) (bool, error) {
	s := openScope(m, c.fields)
	defer s.close()
	return c.root(s)
}

func compileCondition(text string, levels []field, f config.Faults) *condition {
	c, root, b := parseExpression(text, levels, f)
	if root == nil {
		return nil
	}
	return &condition{root: c.compile(root), fields: len(b.slots)}
}

// parseExpression gives a bound tree, or nil once it has recorded why not.
func parseExpression(text string, levels []field, f config.Faults) (*clauseCompiler, ast.Node, *binder) {
	settings := conf.CreateNew()
	settings.MaxNodes = maxConditionNodes
	tree, err := parser.ParseWithConfig(text, settings)
	if err != nil {
		addExprFault(f, err, text)
		return nil, nil, nil
	}
	b := newBinder(levels, f)
	if !b.bind(&tree.Node) {
		return nil, nil, nil
	}
	return &clauseCompiler{source: tree.Source, settings: settings, faults: f}, tree.Node, b
}

func addExprFault(f config.Faults, err error, text string) {
	located, ok := errors.AsType[*file.Error](err)
	if !ok {
		f.Addf("%v", err)
		return
	}
	hint := ""
	switch rest := []rune(text)[min(max(located.From, 0), len([]rune(text))):]; {
	case len(rest) > 0 && rest[0] == '=' && !strings.HasPrefix(string(rest), "=="):
		hint = "; compare with ==, !=, <= or >="
	case strings.HasPrefix(string(rest), "AND") || strings.HasPrefix(string(rest), "OR"):
		hint = "; write and, or and not in lower case"
	case strings.Contains(located.Message, "mismatched types string and"):
		hint = "; levels, headers and keys are text, so quote the value or use int() or float()"
	}
	f.AddAtf(located.From, "%s%s", located.Message, hint)
}

type clauseCompiler struct {
	source   file.Source
	settings *conf.Config
	faults   config.Faults
}

func (c *clauseCompiler) compile(node ast.Node) clause {
	switch n := node.(type) {
	case *ast.BinaryNode:
		switch n.Operator {
		case "or", "||":
			return either(true, c.compile(n.Left), c.compile(n.Right))
		case "and", "&&":
			return either(false, c.compile(n.Left), c.compile(n.Right))
		}
	case *ast.UnaryNode:
		if n.Operator == "not" || n.Operator == "!" {
			inner := c.compile(n.Node)
			return func(s *scope) (bool, error) {
				holds, err := inner(s)
				return !holds && err == nil, err
			}
		}
	case *ast.ConditionalNode:
		if n.Cond != n.Exp1 { // `a ?: b` shares one node between the two
			return choose(c.compile(n.Cond), c.compile(n.Exp1), c.compile(n.Exp2))
		}
	}
	leaf, err := c.leaf(node)
	if err != nil {
		addExprFault(c.faults, err, c.source.String())
	}
	return leaf
}

// either gives the decisive answer if one side does, whatever the other lacks.
func either(decisive bool, left, right clause) clause {
	return func(s *scope) (bool, error) {
		holds, leftErr := left(s)
		if leftErr == nil && holds == decisive {
			return decisive, nil
		}
		holds, rightErr := right(s)
		switch {
		case rightErr == nil && holds == decisive:
			return decisive, nil
		case rightErr != nil && (leftErr == nil || errors.Is(leftErr, errMissing)):
			return false, rightErr // a failure says more than an absence
		}
		return !decisive && leftErr == nil, leftErr
	}
}

func choose(test, then, otherwise clause) clause {
	return func(s *scope) (bool, error) {
		switch holds, err := test(s); {
		case err != nil:
			return false, err
		case holds:
			return then(s)
		default:
			return otherwise(s)
		}
	}
}

func (c *clauseCompiler) leaf(node ast.Node) (clause, error) {
	tree := &parser.Tree{Node: node, Source: c.source}
	result, err := checker.Check(tree, c.settings)
	if err != nil {
		return nil, err
	}
	if result == nil || result.Kind() != reflect.Bool && result.Kind() != reflect.Interface {
		return nil, &file.Error{
			Location: node.Location(),
			Message:  fmt.Sprintf("this is a value of type %v, not true or false; compare it with something", result),
		}
	}
	program, err := c.program(tree)
	if err != nil {
		return nil, err
	}
	return func(s *scope) (bool, error) { return s.run(program) }, nil
}

func (c *clauseCompiler) program(checked *parser.Tree) (*vm.Program, error) {
	if err := optimizer.Optimize(&checked.Node, c.settings); err != nil {
		return nil, err
	}
	return compiler.Compile(checked, c.settings)
}
