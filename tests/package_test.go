package tests

import (
	"crypto/sha256"
	"debug/elf"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"sluice/tests/harness"
)

// addresses gives the loopback address that stands in for each in a published config.
type addresses map[string]string

var publishedAddress = regexp.MustCompile(`[\w.-]*:\d{4}\b`)

// move replaces every address in the text, taking free ones as it needs them.
func (a addresses) move(t *testing.T, text string) string {
	return publishedAddress.ReplaceAllStringFunc(text, func(address string) string {
		if a[address] == "" {
			a[address] = harness.Addr(t)
		}
		return a[address]
	})
}

func textOf(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func saveText(t *testing.T, path, text string, mode os.FileMode) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), mode); err != nil {
		t.Fatal(err)
	}
}

// cloneOfTree commits the tree as it is to a repository of its own, and clones that. So it
// has the edits being tested and nothing that git ignores, whether or not this is a checkout.
func cloneOfTree(t *testing.T) string {
	origin, clone := t.TempDir(), t.TempDir()
	harness.Output(t, "", "git", "init", "--quiet", "--bare", origin)
	for _, args := range [][]string{{"add", "--all"}, {"commit", "--quiet", "-m", "The tree under test"}, {"tag", "v1.2.3-rc.1"}} {
		harness.Output(t, "", "git", append([]string{
			"-C", "..", "--git-dir", origin, "--work-tree", ".", "-c", "user.name=test", "-c", "user.email=test@example.com",
			"-c", "commit.gpgsign=false", "-c", "tag.gpgsign=false",
		}, args...)...)
	}
	harness.Output(t, "", "git", "clone", "--quiet", "file://"+origin, clone)
	return clone
}

func TestAReleaseBuiltFromACloneRunsFromItsPackage(t *testing.T) {
	t.Parallel()
	harness.Need(t, "dpkg-deb")
	harness.Binary(t) // which fills the build cache, so that the release only links
	clone, dist, root := cloneOfTree(t), t.TempDir(), t.TempDir()
	harness.Output(t, "", "make", "-C", clone, "dist", "ARCHES="+runtime.GOARCH, "DIST="+dist, "VERSION=")
	if err := os.RemoveAll(clone); err != nil {
		t.Fatal(err)
	}

	files, sums := map[string]string{}, textOf(t, dist, "SHA256SUMS")
	for _, kind := range []string{"deb", "rpm", "tar.gz"} {
		found, _ := filepath.Glob(filepath.Join(dist, "*."+kind))
		if len(found) != 1 {
			t.Fatalf("the release has these of %s: %v", kind, found)
		}
		files[kind] = found[0]
		if line := fmt.Sprintf("%x  %s\n", sha256.Sum256([]byte(textOf(t, found[0]))), filepath.Base(found[0])); !strings.Contains(sums, line) {
			t.Errorf("the checksums lack %s", line)
		}
	}
	harness.Output(t, "", "dpkg-deb", "--raw-extract", files["deb"], root)
	harness.Output(t, "", "tar", "-xzf", files["tar.gz"], "-C", root)
	binary := root + "/usr/bin/sluice"
	if textOf(t, binary) != textOf(t, root, "sluice") {
		t.Error("the archive and the package have different binaries")
	}
	program, err := elf.Open(binary)
	if err != nil {
		t.Fatal(err)
	}
	defer program.Close()
	if program.Section(".interp") != nil {
		t.Error("the binary is not static")
	}
	listing := harness.Output(t, "", "dpkg-deb", "--contents", files["deb"])
	for _, c := range [][2]string{
		{harness.Output(t, "", binary, "version"), `^sluice 1\.2\.3-rc\.1 `},
		{textOf(t, root, "DEBIAN/control"), `Version: 1\.2\.3~rc\.1\n`},
		{textOf(t, root, "DEBIAN/conffiles"), `^/etc/sluice/sluice.yaml\n`},
		{textOf(t, root, "usr/share/bash-completion/completions/sluice"), `__start_sluice`},
		{textOf(t, root, "usr/lib/systemd/system/sluice.service"), `\nExecStartPre=-\+/sbin/modprobe -q tcp_bbr\n`},
		{listing, `-rw-r----- root/sluice .* ./etc/sluice/sluice.yaml\n`},
		{listing, `drwxr-x--- sluice/sluice .* ./var/lib/sluice/\n`},
		{listing, ` ./usr/share/doc/sluice/docs/runbook.md\n`},
	} {
		if !regexp.MustCompile(c[1]).MatchString(c[0]) {
			t.Errorf("found no %s in\n%.2000s", c[1], c[0])
		}
	}

	// The unit and the config are used as packaged, but for where they point.
	rooted := strings.NewReplacer("/usr/bin/", root+"/usr/bin/", "/etc/sluice", root+"/etc/sluice", "/var/lib/", root+"/var/lib/")
	unit := rooted.Replace(textOf(t, root, "usr/lib/systemd/system/sluice.service"))
	t.Run("systemd takes the unit", func(t *testing.T) {
		file := root + "/sluice.service"
		saveText(t, file, unit, 0o644)
		// It exits with 0 for a setting that it ignores, but names the file.
		if out, err := exec.Command(harness.Need(t, "systemd-analyze"), "verify", file).CombinedOutput(); err != nil || strings.Contains(string(out), "sluice.service") {
			t.Errorf("%v\n%s", err, out)
		}
		harness.Output(t, "", "systemd-analyze", "security", "--offline=true", "--threshold=20", file)
	})
	t.Run("the service stores, is reloaded to deliver to Kafka, and stops", func(t *testing.T) {
		moved, file := addresses{}, root+"/etc/sluice/sluice.yaml"
		config := moved.move(t, rooted.Replace(textOf(t, file))+`admin: {listen: "127.0.0.1:9600"}`+"\n")
		saveText(t, file, config, 0o600)
		command := func(key string) *exec.Cmd {
			words := strings.Fields(regexp.MustCompile(`(?m)^` + key + `=(.*)`).FindStringSubmatch(unit)[1])
			cmd := exec.Command(words[0], words[1:]...)
			cmd.Dir = "/"
			return cmd
		}
		start, socket := command("ExecStart"), "@"+harness.Unique("sluice-notify-")
		start.Env = []string{"NOTIFY_SOCKET=" + socket}
		awaitState := listenAsSystemd(t, socket)
		service := harness.Start(t, start)

		awaitState("READY=1")
		harness.Publish(t, moved["127.0.0.1:1883"], "plant/pump-1", "one")

		saveText(t, file, config+"sight: a\n", 0o600)
		if out, err := command("ExecReload").CombinedOutput(); err == nil || !strings.Contains(string(out), "sight") {
			t.Errorf("reloading a bad file gave %v: %s", err, out)
		}
		kafka, topic := harness.SharedKafka(t), harness.Unique("plant")
		kafka.CreateTopic(t, topic, 1)
		saveText(t, file, strings.NewReplacer(
			"\negress:\n", fmt.Sprintf("\negress:\n  core: {type: kafka, brokers: [%q]}\n", kafka.Brokers()),
			"\nroutes:\n", fmt.Sprintf("\nroutes:\n  - {name: plant, match: 'plant/{device}', to: [{egress: core, topic: %s, key: '{device}'}]}\n", topic),
		).Replace(config), 0o600)
		if out, err := command("ExecReload").CombinedOutput(); err != nil {
			t.Errorf("reloading a good file gave %v: %s", err, out)
		}
		harness.Publish(t, moved["127.0.0.1:1883"], "plant/pump-2", "two")
		wantKeys(t, kafka, topic, "pump-2")
		harness.Eventually(t, "both messages in the log", func() bool { return harness.Output(t, "", binary, "tail", "-c", file) == "one\ntwo\n" })

		service.Signal(syscall.SIGTERM)
		awaitState("STOPPING=1")
		if err := service.Wait(); err != nil {
			t.Error(err)
		}
	})
}

// listenAsSystemd returns a function that requires the next state to be the one given.
func listenAsSystemd(t *testing.T, socket string) func(state string) {
	conn, err := net.ListenPacket("unixgram", socket)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return func(state string) {
		t.Helper()
		_ = conn.SetDeadline(time.Now().Add(harness.Patience))
		got := make([]byte, 256)
		if n, _, err := conn.ReadFrom(got); err != nil || string(got[:n]) != state {
			t.Fatalf("waiting for %s: %q, %v", state, got[:max(n, 0)], err)
		}
	}
}

func TestPackageScriptsLeaveTheServiceAsEachActionShould(t *testing.T) {
	t.Parallel()
	// The scripts find no program but this systemctl, so one that deleted anything would fail.
	const systemctl = `#!/bin/sh
case "$*" in
*is-active*) [ "$STATE" = running ] ;;
*) [ "$STATE" != "no systemd" ] && echo "did $1" ;;
esac`
	path := t.TempDir()
	saveText(t, path+"/systemctl", systemctl, 0o700)
	for _, c := range []struct{ action, deb, rpm, state, want string }{
		{"install", "postinstall configure", "postinstall 1", "stopped", "daemon-reload"},
		{"install", "postinstall configure", "postinstall 1", "no systemd", ""},
		{"upgrade", "preremove upgrade 2.0; postremove upgrade 2.0; postinstall configure 1.0", "postinstall 2; preremove 1; postremove 1", "running", "daemon-reload restart"},
		{"upgrade", "preremove upgrade 2.0; postremove upgrade 2.0; postinstall configure 1.0", "postinstall 2; preremove 1; postremove 1", "stopped", "daemon-reload"},
		{"remove", "preremove remove; postremove remove", "preremove 0; postremove 0", "running", "stop disable daemon-reload"},
		{"purge", "preremove remove; postremove remove; postremove purge", "preremove 0; postremove 0", "no systemd", ""},
	} {
		for _, calls := range []string{c.deb, c.rpm} {
			var did []string
			for call := range strings.SplitSeq(calls, ";") {
				cmd := exec.Command("/bin/sh", strings.Fields(call)...)
				cmd.Dir, cmd.Env = "../deploy/package", []string{"PATH=" + path, "STATE=" + c.state}
				out, err := cmd.CombinedOutput()
				if err != nil {
					t.Errorf("%s: %v\n%s", call, err, out)
				}
				for _, found := range regexp.MustCompile(`(?m)^did (.*)`).FindAllStringSubmatch(string(out), -1) {
					did = append(did, found[1])
				}
			}
			if !slices.Equal(did, strings.Fields(c.want)) {
				t.Errorf("%s, %s: %s did %q, want %q", c.action, c.state, calls, did, c.want)
			}
		}
	}
}
