package harness

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
)

// Prometheus is a Prometheus server.
type Prometheus struct {
	*Process
	Addr string
}

// StartPrometheus starts a server with a config in YAML, and further flags.
func StartPrometheus(t T, config string, flags ...string) *Prometheus {
	t.Helper()
	dir, p := t.TempDir(), &Prometheus{Addr: Addr(t)}
	file := filepath.Join(dir, "prometheus.yaml")
	must(t, os.WriteFile(file, []byte(config), 0o600))
	flags = append(flags, "--config.file", file, "--storage.tsdb.path", filepath.Join(dir, "data"), "--web.listen-address", p.Addr)
	p.Process = Start(t, exec.Command(Need(t, "prometheus"), flags...))
	p.await(func() bool {
		code, _ := request(http.MethodGet, "http://"+p.Addr+"/-/ready", "")
		return code == http.StatusOK
	})
	return p
}
