package harness

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"

	"sluice/internal/config"
)

var ownKeys = regexp.MustCompile(`(?m)^(admin|data):.*$`)

// Join replaces the config with the one that `sluice join` writes, as edit leaves it. The keys
// `admin` and `data` stay the harness's.
func (s *Sluice) Join(token string, edit func(text string) string) {
	s.t.Helper()
	must(s.t, os.Remove(s.File))
	s.Run("join", token)
	s.Edit(edit)
}

// Edit changes the config, for the next start or SIGHUP.
func (s *Sluice) Edit(edit func(text string) string) {
	s.t.Helper()
	text, err := os.ReadFile(s.File)
	must(s.t, err)
	s.Configure(edit(ownKeys.ReplaceAllString(string(text), "")))
}

// Path returns that of a file beside the config.
func (s *Sluice) Path(name string) config.Path { return config.Path(filepath.Join(s.Dir, name)) }

// Background starts a command with this gateway's config.
func (s *Sluice) Background(args ...string) *Process {
	s.t.Helper()
	return Start(s.t, exec.Command(s.program(), slices.Concat(args, []string{"-c", s.File})...))
}
