package mib

import (
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"sluice/internal/config"
)

const maxFileSize = 16 << 20

// standard has what nearly every MIB imports, which Debian and others may not ship.
//
//go:embed standard.mib
var standard string

// A Fault is why a MIB, or a part of one, cannot be used.
type Fault struct {
	File string
	Line int // zero if the file cannot be read
	Text string
}

func (f *Fault) Error() string {
	if f.Line == 0 {
		return f.File + ": " + f.Text
	}
	return fmt.Sprintf("%s:%d: %s", f.File, f.Line, f.Text)
}

// Load reads MIBs from files, and from folders with all that is in them, in any order and under
// any names. It returns at most one fault for each MIB.
func Load(paths []config.Path) (*Tree, []*Fault) {
	modules := parse("standard.mib", standard)
	modules[0].rank = rankStandard
	var faults []*Fault
	digest := sha256.New()
	for _, path := range paths {
		for _, file := range filesIn(string(path)) {
			text, err := readFile(file)
			if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
				err = pathErr.Err
			}
			if err != nil {
				faults = append(faults, &Fault{File: file, Text: err.Error()})
				continue
			}
			_, _ = io.WriteString(digest, text) // it never fails
			modules = append(modules, parse(file, text)...)
		}
	}
	tree := resolve(modules)
	tree.Digest = string(digest.Sum(nil))
	for _, m := range modules {
		if m.fault != nil {
			faults = append(faults, m.fault)
		}
	}
	return tree, faults
}

// Check is Load for the key `mibs`. A path that does not exist is a fault, and a MIB that does
// not load is a warning.
func Check(paths []config.Path, f config.Faults) *Tree {
	var present []config.Path
	for i, path := range paths {
		if _, err := os.Stat(string(path)); err != nil {
			f.At(i).Addf("%v; name a MIB file, or a folder of them", err)
		} else {
			present = append(present, path)
		}
	}
	tree, faults := Load(present)
	for _, fault := range faults {
		f.Warnf("%v; what this MIB cannot name stays numeric", fault)
	}
	return tree
}

// filesIn returns the path itself unless it is a folder. What cannot be listed is returned too,
// so that reading it gives the reason.
func filesIn(path string) (files []string) {
	_ = fs.WalkDir(os.DirFS(path), ".", func(name string, entry fs.DirEntry, err error) error {
		base := strings.ToUpper(filepath.Base(name))
		aside := name != "." && (base[0] == '.' || strings.HasPrefix(base, "README") || strings.HasPrefix(base, "LICENSE"))
		switch {
		case err != nil || !aside && !entry.IsDir():
			files = append(files, filepath.Join(path, name))
		case aside && entry.IsDir():
			return fs.SkipDir
		}
		return nil
	})
	return files
}

func readFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if len(data) > maxFileSize {
		return "", fmt.Errorf("it is larger than %v, the most that a MIB may be", config.Size(maxFileSize))
	}
	return config.Text(data), err
}
