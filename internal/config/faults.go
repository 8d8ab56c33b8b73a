// Package config reads a YAML file into the settings of Sluice's parts, and reports
// every fault in it at once, each with its line and column. It never guesses: an
// unknown key, a repeated key and an unset variable are all faults.
//
// A part declares a struct with yaml tags and a Check method that does no network
// I/O. Check runs even when some values could not be read, and sees those as zero.
package config

import (
	"fmt"
	"slices"
	"strings"
)

// A Fault is one thing wrong with, or worth a warning about, one key.
type Fault struct {
	Path    []any // of map keys (string) and list indexes (int)
	Offset  int   // characters into the key's value, for a fault inside an expression
	Text    string
	Warning bool
}

// Faults collects what is wrong under one key. The zero value is not usable.
type Faults struct {
	path []any
	all  *[]Fault
}

// NewFaults returns an empty collection at the top of a file.
func NewFaults() Faults { return Faults{all: new([]Fault)} }

// At returns the same collection, seen from a key or index further in.
func (f Faults) At(path ...any) Faults { return Faults{slices.Concat(f.path, path), f.all} }

// Addf records a fault at this key.
func (f Faults) Addf(format string, args ...any) { f.AddAtf(0, format, args...) }

// AddAtf records a fault that lies offset characters into this key's value.
func (f Faults) AddAtf(offset int, format string, args ...any) {
	*f.all = append(*f.all, Fault{Path: f.path, Offset: offset, Text: fmt.Sprintf(format, args...)})
}

// OneOf records a fault unless the value is among the choices.
func (f Faults) OneOf(value string, choices ...string) {
	if !slices.Contains(choices, value) {
		f.Addf("%q is not one of %s%s", value, strings.Join(choices, ", "), Suggest(value, choices))
	}
}

// Warnf records something that is allowed, but that the user should know.
func (f Faults) Warnf(format string, args ...any) {
	*f.all = append(*f.all, Fault{Path: f.path, Text: fmt.Sprintf(format, args...), Warning: true})
}

// All returns everything recorded, under any key.
func (f Faults) All() []Fault { return *f.all }
