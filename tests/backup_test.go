package tests

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sluice/tests/harness"
	"sluice/tls"
	"sluice/tls/tlstest"
)

// A box is a gateway with encrypted data, laid out under a root as the packages lay it out.
type box struct {
	linkSite
	t    *testing.T
	root string
}

// startBox keeps the certificate beside the config, as cert.pem, key.pem and ca.pem.
func startBox(t *testing.T, cert *tls.Config, config string) *box {
	b := &box{linkSite{Sluice: harness.NewSluice(t, ""), devices: harness.Addr(t)}, t, t.TempDir()}
	etc := filepath.Join(b.root, "etc/sluice")
	b.File, b.Data = filepath.Join(etc, "sluice.yaml"), filepath.Join(b.root, "var/lib/sluice")
	harness.Output(t, "", "mkdir", "-p", etc, b.Data)
	for name, from := range map[string]string{"cert.pem": string(cert.Cert), "key.pem": string(cert.Key), "ca.pem": string(cert.CA)} {
		saveText(t, filepath.Join(etc, name), textOf(t, from), 0o600)
	}
	harness.Output(t, "", harness.Binary(t), "key", "buffer", filepath.Join(etc, "buffer.key"))
	saveText(t, b.File, fmt.Sprintf(`
data: %q
admin: {listen: %q}
buffer: {max_size: 16MB, encryption: {key: {file: buffer.key}}}
%s`, b.Data, b.Admin, strings.ReplaceAll(config, "DEVICES", b.devices)), 0o600)
	b.Start()
	return b
}

// follow runs the commands under a heading of the runbook, in place of sudo and systemd.
// Each must print what the page shows, but for its figures.
func (b *box) follow(heading string) {
	b.t.Helper()
	block := regexp.MustCompile("(?s)\n### " + heading + "\n.*?```console(\n.*?)\n```").FindStringSubmatch(textOf(b.t, "../docs/runbook.md"))
	if block == nil {
		b.t.Fatalf("the runbook has no commands under %q", heading)
	}
	here := strings.NewReplacer("sudo ", "", " /", " "+b.root+"/", "sluice buffer", harness.Binary(b.t)+" buffer")
	figures := regexp.MustCompile(`[\d.]+( \w*B)?`)
	for _, step := range strings.Split(block[1], "\n$ ")[1:] {
		command, shown, _ := strings.Cut(step, "\n")
		switch command {
		case "sudo systemctl stop sluice":
			if !b.Exited() {
				b.Stop()
			}
		case "sudo systemctl start sluice":
			b.Start()
		default:
			printed := strings.TrimSpace(harness.Output(b.t, "", "sh", "-c", here.Replace(command)))
			b.t.Logf("$ %s\n%s", command, printed)
			if figures.ReplaceAllString(printed, "N") != figures.ReplaceAllString(shown, "N") {
				b.t.Errorf("%s printed %q, and the runbook shows %q", command, printed, shown)
			}
		}
	}
}

// loseDisk leaves the folders as a new install has them.
func (b *box) loseDisk() {
	b.t.Helper()
	b.Kill()
	for _, dir := range []string{filepath.Dir(b.File), b.Data} {
		if err := os.RemoveAll(dir); err != nil {
			b.t.Fatal(err)
		}
		harness.Output(b.t, "", "mkdir", dir)
	}
}

func TestBackupAndRestoreWorkAsTheRunbookSays(t *testing.T) {
	t.Parallel()
	const files = "tls: {cert: cert.pem, key: key.pem, ca: ca.pem}"
	ca, link := tlstest.New(t), harness.Addr(t)
	hub := startBox(t, ca.Issue("hub"), fmt.Sprintf(`
site: hub
ingress: {sites: {type: link, listen: %q, %s}}
egress: {archive: {type: log}}
routes: [{name: up, match: "#", to: [{egress: archive}]}]`, link, files))
	edge := startBox(t, ca.Issue("plant"), fmt.Sprintf(`
site: plant
ingress: {devices: {type: mqtt, listen: "DEVICES"}}
egress:
  central: {type: link, address: %q, transport: tcp, %s}
  archive: {type: log}
routes: [{name: up, match: readings, to: [{egress: central}, {egress: archive}]}]`, link, files))
	send := func(prefix string) []string {
		harness.Publish(t, edge.devices, "readings", series(prefix, 10)...)
		return series(prefix, 10)
	}
	device := func(program string, args ...string) string {
		common := []string{"-h", "127.0.0.1", "-p", harness.Port(edge.devices), "-q", "1", "-t", "mode"}
		return strings.TrimSpace(harness.Output(t, "", program, append(common, args...)...))
	}

	t.Log("the edge is backed up with a backlog, which it then delivers")
	delivered := send("a")
	hub.wantArchive(t, delivered...)
	edge.Run("pause", "central")
	waiting := send("b")
	device("mosquitto_sub", "-c", "-i", "pump", "-E")
	device("mosquitto_pub", "-r", "-m", "before")
	edge.follow("Back up")
	edge.Run("resume", "central")
	device("mosquitto_pub", "-r", "-m", "after")
	later := send("c")
	hub.wantArchive(t, slices.Concat(delivered, waiting, later)...)

	t.Log("restored, it repeats nothing to the hub, and its own state is the backup's")
	edge.loseDisk()
	edge.follow("Restore")
	edge.Run("resume", "central")
	fresh := send("d")
	all := slices.Concat(delivered, waiting, later, fresh)
	hub.wantArchive(t, all...)
	edge.wantArchive(t, slices.Concat(delivered, waiting, fresh)...)
	if got := device("mosquitto_sub", "-C", "1", "-W", "60"); got != "before" {
		t.Errorf("%q is retained", got)
	}
	if got := edge.Status("subscribers.largest.#(name==pump).messages").Int(); got != 1 {
		t.Errorf("%d messages wait for the session", got)
	}

	t.Log("a restored hub's log lacks what it took after the backup, and gets all that it had not delivered")
	hub.follow("Back up")
	hub.wantArchive(t, slices.Concat(all, send("e"))...)
	edge.WaitStatus("egress.central.backlog", 0)
	hub.Run("pause", "archive")
	undelivered := send("f")
	hub.WaitStatus("egress.archive.backlog", len(undelivered))
	hub.loseDisk()
	hub.follow("Restore")
	hub.wantArchive(t, slices.Concat(all, undelivered, send("g"))...)
	edge.WaitStatus("egress.central.backlog", 0)
}
