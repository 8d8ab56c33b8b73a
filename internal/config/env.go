package config

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
)

// variable matches $${, ${NAME}, ${NAME:-default}, or a ${ that begins none of them.
var variable = regexp.MustCompile(`\$\$\{|\$\{(?:([A-Za-z_]\w*)(:-[^}]*)?\})?`)

// Quote keeps a value from being read as YAML or as a variable.
func Quote(text string) string { return strconv.Quote(strings.ReplaceAll(text, "${", "$${")) }

// expand replaces the environment variables in one value. It runs after YAML is
// parsed and never looks at what it put in, so a variable can hold any text.
func expand(text string, scope *Scope) (expanded string, errs []error) {
	expanded = variable.ReplaceAllStringFunc(text, func(match string) string {
		if match == "$${" {
			return "${"
		}
		parts := variable.FindStringSubmatch(match)
		name, fallback := parts[1], parts[2]
		value, set := scope.lookup(name)
		switch {
		case name == "":
			errs = append(errs, errors.New("write a variable as ${NAME} or ${NAME:-default}, and a plain ${ as $${"))
		case value == "" && fallback != "":
			return fallback[len(":-"):]
		case !set:
			errs = append(errs, scope.unset(name))
		}
		return value
	})
	return expanded, errs
}
