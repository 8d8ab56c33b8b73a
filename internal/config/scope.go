package config

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// A Scope is all that a config which was written elsewhere may read of this machine: the files in
// its own folder, the variables that came with it, and those of the environment that are offered.
// The nil Scope is that of the machine's own file, which may read anything.
type Scope struct {
	Variables map[string]string `json:"variables,omitempty"`
	Offered   []string          `json:"offered,omitempty"`

	// Preview is for checking a config before its site is known. A variable with no value is then
	// no fault, and if there is one, the faults of the settings against each other are left out.
	Preview bool `json:"-"`
	// Named, if set, is told of each file or folder that the config names, as it is written, and
	// of each file that one of those refers to.
	Named func(name string) `json:"-"`
}

// Parse is the package's Parse within the scope. Relative paths start at dir.
func (s *Scope) Parse(name, dir string, data []byte, into Settings) (warnings Problems, err error) {
	return parse(name, dir, data, s, into)
}

var errUndecided = errors.New("the variable's value is not known yet")

// lookup puts what the site offers first, so that no other can stand in for its secret.
func (s *Scope) lookup(name string) (value string, set bool) {
	if s == nil || slices.Contains(s.Offered, name) {
		return os.LookupEnv(name)
	}
	value, set = s.Variables[name]
	return value, set
}

func (s *Scope) unset(name string) error {
	switch {
	case s == nil || slices.Contains(s.Offered, name):
		return fmt.Errorf("the environment variable %s is not set; set it, or give a default: ${%[1]s:-value}", name)
	case s.Preview:
		return errUndecided
	}
	return fmt.Errorf("the variable %s has no value for this site; set it with `sluice fleet set SITE --var %[1]s=VALUE`, "+
		"or list it under fleet.offer in the site's own file", name)
}

// admit refuses a path that leads out of the folder. The folder holds no links, so its text decides.
func (s *Scope) admit(name string) error {
	switch {
	case s == nil || name == "":
	case !filepath.IsLocal(name):
		return fmt.Errorf("%q is outside the config's folder, and a config from a hub reads no other file; put the file beside the config", name)
	case s.Named != nil:
		s.Named(name)
	}
	return nil
}

// Confined reports whether the section was read in a Scope. Its settings must then read nothing of
// this machine by any other way than a Path or a variable.
func (s Source) Confined() bool { return s.scope != nil }

// Admit refuses a file that a confined section may not read. It is for one that another file refers to.
func (s Source) Admit(file string) error {
	if !s.Confined() {
		return nil
	}
	dir, dirErr := filepath.Abs(s.dir)
	file, fileErr := filepath.Abs(file)
	name, err := filepath.Rel(dir, file)
	if err := errors.Join(dirErr, fileErr, err); err != nil {
		return err
	}
	if _, err := os.Stat(file); err != nil { // A reader may try several folders, so this one is not Named.
		return new(Scope).admit(name)
	}
	return s.scope.admit(name)
}
