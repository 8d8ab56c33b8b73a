package harness

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/tidwall/gjson"
)

var build = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("SLUICE_BINARY"); path != "" {
		return path, nil
	}
	path := filepath.Join(shared.TempDir(), "sluice")
	args := []string{"build", "-o", path}
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	if _, stderr, err := run("", "go", append(args, "sluice/cmd/sluice")...); err != nil {
		return "", fmt.Errorf("building sluice: %w\n%s", err, stderr)
	}
	return path, nil
})

// Binary returns the path of sluice, built once for this program, and with the
// race detector if this program was. SLUICE_BINARY names one to use instead, such
// as a release.
func Binary(t T) string {
	t.Helper()
	path, err := build()
	must(t, err)
	return path
}

// Sluice is one gateway with a folder of its own. Its log spans its restarts.
type Sluice struct {
	*Process
	Dir   string // where the config's relative paths start
	File  string // the config file
	Data  string // the data folder
	Admin string // the admin listener's address

	Program string // the binary for the next start and for commands; Binary if empty

	t   T
	log *transcript
}

// NewSluice writes a config, to which it adds the keys `admin` and `data`, and
// starts nothing.
func NewSluice(t T, config string) *Sluice {
	t.Helper()
	dir := t.TempDir()
	s := &Sluice{
		Dir: dir, File: filepath.Join(dir, "sluice.yaml"), Data: filepath.Join(dir, "data"), Admin: Addr(t),
		t: t, log: newTranscript(t, "sluice"),
	}
	t.Cleanup(func() {
		log := s.log.String()
		for _, sign := range []string{"WARNING: DATA RACE", "\npanic: ", "\nfatal error: "} {
			if i := strings.Index(log, sign); i >= 0 {
				t.Errorf("sluice printed:\n%s", log[i:min(len(log), i+8<<10)])
			}
		}
	})
	s.Configure(config)
	return s
}

// StartSluice is NewSluice and Start.
func StartSluice(t T, config string) *Sluice {
	t.Helper()
	s := NewSluice(t, config)
	s.Start()
	return s
}

// Configure replaces the config, for the next start or SIGHUP.
func (s *Sluice) Configure(config string) {
	s.t.Helper()
	must(s.t, os.WriteFile(s.File, fmt.Appendf(nil, "%s\ndata: ./data\nadmin: {listen: %q}\n", config, s.Admin), 0o600))
}

// Start runs the gateway and waits until it answers.
func (s *Sluice) Start() {
	s.t.Helper()
	s.Process = start(s.t, exec.Command(s.program(), "run", "-c", s.File), s.log)
	s.await(func() bool {
		code, _ := s.Get("/healthz")
		return code == http.StatusOK
	})
}

func (s *Sluice) program() string {
	if s.Program != "" {
		return s.Program
	}
	return Binary(s.t)
}

// Stop sends SIGTERM and requires a clean exit.
func (s *Sluice) Stop() {
	s.t.Helper()
	s.Signal(syscall.SIGTERM)
	if err := s.Wait(); err != nil {
		s.t.Fatalf("sluice did not stop cleanly: %v", err)
	}
}

// Restart is kill -9 and Start.
func (s *Sluice) Restart() {
	s.t.Helper()
	s.Kill()
	s.Start()
}

var webClient = http.Client{Timeout: Patience, Transport: &http.Transport{DisableKeepAlives: true}}

// Get asks the admin listener for a path. The code is 0 if it does not answer.
func (s *Sluice) Get(path string) (code int, body string) {
	return request(http.MethodGet, "http://"+s.Admin+path, "")
}

// ConsoleLink returns a link that signs in to the console.
func (s *Sluice) ConsoleLink(flags ...string) string {
	s.t.Helper()
	return strings.TrimSpace(s.Run(append([]string{"console"}, flags...)...))
}

// request gives the code 0, and the error as the answer, if there is no other.
func request(method, url, body string) (code int, answer string) {
	req, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		return 0, err.Error()
	}
	resp, err := webClient.Do(req)
	if err != nil {
		return 0, err.Error()
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if err != nil {
		return 0, err.Error()
	}
	return resp.StatusCode, string(text)
}

// Status returns a field of the status, by a path such as "egress.core.backlog".
// The path "@this" gives all of it.
func (s *Sluice) Status(path string) gjson.Result {
	s.t.Helper()
	code, body := s.Get("/api/v1/status")
	if code != http.StatusOK {
		s.t.Fatalf("status: %d %s", code, body)
	}
	return gjson.Get(body, path)
}

// WaitStatus waits until a field of the status prints as want does.
func (s *Sluice) WaitStatus(path string, want any) {
	s.t.Helper()
	Eventually(s.t, fmt.Sprintf("%s to be %v", path, want), func() bool { return s.Status(path).String() == fmt.Sprint(want) })
}

// Try runs a command, such as "dead", "list", with this gateway's config.
func (s *Sluice) Try(args ...string) (stdout, stderr string, code int) {
	s.t.Helper()
	stdout, stderr, err := run("", s.program(), slices.Concat(args, []string{"-c", s.File})...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return stdout, stderr, exit.ExitCode()
	}
	must(s.t, err)
	return stdout, stderr, 0
}

// Run is Try for a command that must succeed. It returns the standard output.
func (s *Sluice) Run(args ...string) string {
	s.t.Helper()
	stdout, stderr, code := s.Try(args...)
	if code != 0 {
		s.t.Fatalf("sluice %s: exit %d\n%s%s", strings.Join(args, " "), code, stdout, stderr)
	}
	return stdout
}
