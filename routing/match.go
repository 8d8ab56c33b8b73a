package routing

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/parser"

	"sluice/internal/config"
	"sluice/internal/message"
)

// parseMatch turns a route's match into a plain filter and the levels it names.
func parseMatch(match string, f config.Faults) (filter string, named []field) {
	if match == "" {
		f.Addf(`the route has no filter; for every topic write match: "#", with the quotes, as a bare # starts a comment`)
		return "", nil
	}
	levels, offset := strings.Split(match, "/"), 0
	for i, level := range levels {
		at := offset
		offset += utf8.RuneCountInString(level) + 1
		if level == "*" || level == ">" {
			f.Warnf("%s is not a wildcard here; + stands for one level, and # for all the rest", level)
		}
		if !strings.ContainsAny(level, "{}") {
			continue
		}
		name, opened := strings.CutPrefix(level, "{")
		name, closed := strings.CutSuffix(name, "}")
		name, rest := strings.CutSuffix(name, "...")
		source, wildcard := fromLevel, "+"
		if rest {
			source, wildcard = fromLevels, "#"
		}
		switch other, taken := lookUp(name, named); {
		case !opened || !closed || strings.ContainsAny(name, "{}"):
			f.AddAtf(at, "a name in braces must be a whole level, as in telemetry/{device}/#")
		case !isName(name):
			f.AddAtf(at, "%q cannot name a level; use a word of letters, digits and _, such as device_id", name)
		case taken && other.source != fromTenant: // a site may have its own idea of where the tenant is
			f.AddAtf(at, "rules already see something named %q; give this level another name", name)
		case rest && i < len(levels)-1:
			f.AddAtf(at, "{%s...} takes all the remaining levels, so it must come last", name)
			wildcard = "+"
		default:
			named = append(named, field{name: name, source: source, level: i})
		}
		levels[i] = wildcard
	}
	filter = strings.Join(levels, "/")
	if err := message.CheckFilter(filter); err != nil {
		f.Addf("%v", err)
	}
	return filter, slices.Clip(named)
}

// isName reports whether a condition would read s as the name of a variable.
func isName(s string) bool {
	tree, err := parser.Parse(s)
	if err != nil {
		return false
	}
	name, ok := tree.Node.(*ast.IdentifierNode)
	return ok && name.Value == s && !strings.Contains(s, "$")
}
