package harness

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"sluice/tls"
)

// Postgres is a PostgreSQL server. User is its superuser, and logs in with Password.
type Postgres struct {
	*Process
	Addr string

	t        T
	dir, bin string
	owner    *syscall.Credential // nil unless the tests run as root, which the server refuses to
	settings []string
	log      *transcript
}

// StartPostgres starts a server, which offers TLS if it is given a certificate. The settings
// are as in postgresql.conf, such as "fsync=off".
func StartPostgres(t T, certificate *tls.Config, settings ...string) *Postgres {
	t.Helper()
	initdb := needInitdb(t)
	// A test's own temporary folder is closed to other users.
	dir, err := os.MkdirTemp("", "sluice-postgres-")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	p := &Postgres{Addr: Addr(t), t: t, dir: dir, bin: filepath.Dir(initdb), log: newTranscript(t, "postgres")}
	if os.Geteuid() == 0 {
		const nobody = 65534
		p.owner = &syscall.Credential{Uid: nobody, Gid: nobody}
		must(t, os.Chown(dir, nobody, nobody))
	}
	p.settings = append([]string{"listen_addresses=127.0.0.1", "port=" + Port(p.Addr), "unix_socket_directories=", "dynamic_shared_memory_type=mmap"}, settings...)
	if certificate != nil {
		for setting, file := range map[string]string{"ssl_cert_file": string(certificate.Cert), "ssl_key_file": string(certificate.Key)} {
			text, err := os.ReadFile(file)
			must(t, err)
			p.settings = append(p.settings, "ssl=on", setting+"="+p.give(setting, text))
		}
	}
	must(t, p.run("initdb", "-D", "data", "-U", User, "--pwfile", p.give("password", []byte(Password)),
		"--auth=scram-sha-256", "--encoding=UTF8", "--no-locale", "--no-sync").Wait())
	p.Start()
	return p
}

// needInitdb also looks where Debian keeps the server's programs, off the PATH.
func needInitdb(t T) string {
	installed, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	return Need(t, cmp.Or(append(installed, "initdb")...))
}

var sharedPostgres = sync.OnceValue(func() *Postgres { return StartPostgres(&shared, nil) })

// SharedPostgres returns a server that lasts as long as the program. Tests keep to tables of their own.
func SharedPostgres(t T) *Postgres {
	t.Helper()
	needInitdb(t)
	return sharedPostgres()
}

// give writes a file that only the server can read.
func (p *Postgres) give(name string, text []byte) (path string) {
	path = filepath.Join(p.dir, name)
	must(p.t, os.WriteFile(path, text, 0o600))
	if p.owner != nil {
		must(p.t, os.Chown(path, int(p.owner.Uid), int(p.owner.Gid)))
	}
	return path
}

func (p *Postgres) run(program string, args ...string) *Process {
	cmd := exec.Command(filepath.Join(p.bin, program), args...)
	cmd.Dir, cmd.SysProcAttr = p.dir, cmp.Or(dieWithParent(), new(syscall.SysProcAttr))
	cmd.SysProcAttr.Credential = p.owner
	return start(p.t, cmd, p.log)
}

// Start starts the server again after it has ended.
func (p *Postgres) Start() {
	p.t.Helper()
	args := []string{"-D", "data"}
	for _, setting := range p.settings {
		args = append(args, "-c", setting)
	}
	const ready = "ready to accept connections"
	before := strings.Count(p.log.String(), ready)
	p.Process = p.run("postgres", args...)
	p.t.Cleanup(p.Crash)
	p.await(func() bool { return strings.Count(p.Log(), ready) > before })
}

// Crash ends every process of the server at once, so that its next start has to recover.
func (p *Postgres) Crash() {
	p.Signal(syscall.SIGQUIT)
	<-p.done
}

// URL is the server's, with no encryption.
func (p *Postgres) URL() string {
	return fmt.Sprintf("postgres://%s:%s@%s/postgres?sslmode=disable", User, Password, p.Addr)
}

// SQL runs statements with psql, and returns their rows, a line each, with | between values.
func (p *Postgres) SQL(t T, statements string) string {
	t.Helper()
	return strings.TrimSpace(Output(t, statements, filepath.Join(p.bin, "psql"), "-XqAt", "-v", "ON_ERROR_STOP=1", p.URL()+"&client_encoding=UTF8"))
}
