package config

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
)

// Settings is a pointer to a struct with yaml tags that can check itself.
type Settings interface{ Check(Faults) }

// A Problem is a Fault with its place in the file.
type Problem struct {
	File         string
	Line, Column int
	Key          string // such as routes[0].to[0].egress; empty for the file as a whole
	Text         string
	Warning      bool
	Secret       bool // the key is a secret's, whose value could not be had
}

// String gives FILE:LINE:COLUMN: key: what is wrong.
func (p Problem) String() string {
	s := fmt.Sprintf("%s:%d:%d: ", p.File, p.Line, p.Column)
	if p.Warning {
		s += "warning: "
	}
	if p.Key != "" {
		s += p.Key + ": "
	}
	return s + p.Text
}

// Problems is an error with a line for each problem.
type Problems []Problem

func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, p := range ps {
		lines[i] = p.String()
	}
	return strings.Join(lines, "\n")
}

// Load reads the named file as Parse does.
func Load(name string, into Settings) (warnings Problems, err error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if err != nil {
		return nil, err
	}
	return Parse(name, data, into)
}

// Parse fills settings from the YAML text of the named file, and checks them.
// Keys that the text leaves out keep the values they had. If anything is wrong
// the error is a Problems with every fault and warning, in the file's order.
func Parse(name string, data []byte, into Settings) (warnings Problems, err error) {
	return parse(name, filepath.Dir(name), data, nil, into)
}

func parse(name, dir string, data []byte, scope *Scope, into Settings) (warnings Problems, err error) {
	root, bad := parseYAML(data)
	if bad != nil {
		return nil, Problems{{File: name, Line: bad.line, Column: bad.column, Text: bad.text}}
	}
	d := decoder{file: name, dir: dir, scope: scope, budget: maxValues, unread: map[string]bool{}}
	d.decode(root, reflect.ValueOf(into).Elem(), nil)
	if d.budget >= 0 && !d.unread[""] {
		faults := NewFaults()
		into.Check(faults)
		for _, f := range faults.All() {
			if !d.undecided && !d.explained(f.Path) {
				at := root.locate(f.Path, f.Offset)
				d.problems = append(d.problems, Problem{File: name, Line: at.line, Column: at.column, Key: keyName(f.Path), Text: f.Text, Warning: f.Warning})
			}
		}
	}
	slices.SortStableFunc(d.problems, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.Line, b.Line), cmp.Compare(a.Column, b.Column))
	})
	d.problems = slices.Compact(d.problems)
	if slices.ContainsFunc(d.problems, func(p Problem) bool { return !p.Warning }) {
		return nil, d.problems
	}
	return d.problems, nil
}

func keyName(path []any) string {
	var b strings.Builder
	for i, step := range path {
		if index, ok := step.(int); ok {
			fmt.Fprintf(&b, "[%d]", index)
			continue
		}
		if i > 0 {
			b.WriteByte('.')
		}
		fmt.Fprint(&b, step)
	}
	return b.String()
}
