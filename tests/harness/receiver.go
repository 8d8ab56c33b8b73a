package harness

import (
	_ "embed" // the receiver's script
	"os"
	"os/exec"
	"slices"
	"strings"
)

//go:embed receiver.py
var receiverScript string

// A Receiver is a Python program that takes an egress's messages, by pyzmq or grpcio.
type Receiver struct {
	*Process
	Addr string

	t    T
	args []string
	log  *transcript
}

// StartReceiver starts one for the module zmq or grpc. The arguments are those of its
// function in receiver.py, after the address.
func StartReceiver(t T, module string, args ...string) *Receiver {
	t.Helper()
	r := &Receiver{Addr: Addr(t), t: t, log: newTranscript(t, module+" receiver")}
	r.args = append([]string{Python(t, module), "-c", receiverScript, module, r.Addr}, args...)
	r.Start()
	return r
}

// Start starts the receiver again after it has ended.
func (r *Receiver) Start() {
	r.t.Helper()
	r.Process = start(r.t, exec.Command(r.args[0], r.args[1:]...), r.log)
	r.await(func() bool { return listening(r.Addr) })
}

// Read returns all that has come for a topic, over all restarts.
func (r *Receiver) Read(t T, topic string) []Arrival {
	log := r.Log()
	// A line that a kill cut short was never confirmed, and lacks its last field.
	whole := slices.DeleteFunc(strings.SplitAfter(log, "\n"), func(line string) bool { return !strings.HasSuffix(line, "&end=\n") })
	return slices.DeleteFunc(parseArrivals(t, strings.Join(whole, "")), func(a Arrival) bool { return a.Fields["topic"] != topic })
}

// Python returns an interpreter that has the modules. Debian's packages are only for its own, and
// the set-up script puts those from PyPI in the cache.
func Python(t T, modules ...string) string {
	t.Helper()
	cache, _ := os.UserCacheDir()
	for _, python := range []string{"/usr/bin/python3", "python3", cache + "/sluice/python/bin/python"} {
		if _, _, err := run("", python, "-c", "import "+strings.Join(modules, ", ")); err == nil {
			return python
		}
	}
	Lack(t, "Python's "+strings.Join(modules, " and "))
	return ""
}

// PythonStubs compiles the published sluice.proto, and returns the folder of sluice_pb2.
func PythonStubs(t T) string {
	t.Helper()
	Python(t, "google.protobuf")
	dir, source := t.TempDir(), strings.TrimSpace(Output(t, "", "go", "list", "-f", "{{.Dir}}", "sluice/internal/wire/grpc"))
	Output(t, "", "protoc", "--proto_path", source, "--python_out", dir, "sluice.proto")
	return dir
}
