package access

import (
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"strings"
	"sync"
	"sync/atomic"

	"sluice/internal/config"
)

// A file is read again when it changes.
type file struct {
	path   config.Path
	key    []any // under auth
	load   func(text string) error
	binary bool // it need not be text

	mu   sync.Mutex
	seen fs.FileInfo // nil while it cannot be read
	told string      // why it cannot, as last reported
}

// watch has the realm keep the parsed content of a file, if one is named, in into.
func watch[T any](r *Realm, path config.Path, into *atomic.Pointer[T], parse func(string) (*T, error), key ...any) {
	if path == "" {
		return
	}
	r.files = append(r.files, &file{path: path, key: key, load: func(text string) error {
		parsed, err := parse(text)
		if err == nil {
			into.Store(parsed)
		}
		return err
	}})
}

// refresh gives each fault once.
func (f *file) refresh() (changed bool, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	info, err := os.Stat(string(f.path))
	if was := f.seen; err == nil && was != nil && os.SameFile(was, info) &&
		was.ModTime().Equal(info.ModTime()) && was.Size() == info.Size() && was.Mode() == info.Mode() {
		return false, nil
	}
	var text string
	if err == nil {
		text, err = readText(string(f.path))
	}
	if err != nil && !errors.Is(err, errNotText) { // which can pass with no change to the file
		f.seen = nil
		if f.told == err.Error() {
			return false, nil
		}
		f.told = err.Error()
		return false, err
	}
	f.seen, f.told = info, ""
	if err != nil && !f.binary {
		return false, err
	}
	err = f.load(text)
	if _, numbered := errors.AsType[*lineError](err); numbered {
		return false, fmt.Errorf("%s:%w", f.path, err)
	} else if err != nil {
		return false, fmt.Errorf("%s: %w", f.path, err)
	}
	return true, nil
}

var errNotText = errors.New("is not UTF-8 text; save it as UTF-8")

func readText(path string) (string, error) {
	data, err := os.ReadFile(path)
	text := string(config.Decode(data))
	if strings.Contains(text, "\x00") {
		return text, fmt.Errorf("%s %w", path, errNotText)
	}
	return text, err
}

// A lineError never quotes its line, which may hold a secret.
type lineError struct {
	line int
	text string
}

func (e *lineError) Error() string { return fmt.Sprintf("%d: %s", e.line, e.text) }

func faultAt(line int, format string, args ...any) error {
	return &lineError{line, fmt.Sprintf(format, args...)}
}

// statements yields the lines that are neither empty nor comments, trimmed, by number.
func statements(text string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		n := 0
		for line := range strings.Lines(config.Text([]byte(text))) {
			// Files that were joined have a byte order mark where each began.
			n, line = n+1, strings.TrimSpace(strings.TrimPrefix(line, "\ufeff"))
			if line != "" && line[0] != '#' && !yield(n, line) {
				return
			}
		}
	}
}

// cutEntry splits a line of a password or token file.
func cutEntry(line string) (user, secret string) {
	user, secret, _ = strings.Cut(line, ":")
	return strings.TrimSpace(user), strings.TrimSpace(secret)
}
