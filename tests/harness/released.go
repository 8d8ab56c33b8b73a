package harness

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
)

// releasedCommit is the last release, which this version must work beside.
const releasedCommit = "758a751"

var buildingReleased sync.Mutex

// Released returns the path of the last release's sluice. It is built from the project's
// own history, once for each machine.
func Released(t T) string {
	t.Helper()
	buildingReleased.Lock()
	defer buildingReleased.Unlock()
	cache, err := os.UserCacheDir()
	must(t, err)
	path := filepath.Join(cache, "sluice", "sluice-"+releasedCommit)
	if _, err := os.Stat(path); err == nil {
		return path
	}
	root, _, err := run("", Need(t, "git"), "rev-parse", "--show-toplevel")
	if err != nil {
		t.Skipf("the released version is built from the project's history, and this is no clone")
	}
	source := t.TempDir()
	archive := filepath.Join(source, "source.tar")
	if _, stderr, err := run("", "git", "-C", strings.TrimSpace(root), "archive", "-o", archive, releasedCommit); err != nil {
		t.Skipf("this clone lacks the released commit; run `git fetch --unshallow`: %s", stderr)
	}
	Output(t, "", "tar", "-xf", archive, "-C", source)
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	partial := path + "." + Unique("")
	Output(t, "", "go", "build", "-C", source, "-o", partial, "./cmd/sluice")
	must(t, os.Rename(partial, path))
	return path
}
