package harness

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"
)

// A Process is a running child, with its standard output and error kept as one log.
type Process struct {
	t    T
	cmd  *exec.Cmd
	log  *transcript
	done chan struct{}
	err  error // set before done is closed
}

// Start starts a command, and kills it when t ends or the program dies. Output
// that the command does not send elsewhere goes to its log.
func Start(t T, cmd *exec.Cmd) *Process {
	t.Helper()
	return start(t, cmd, newTranscript(t, filepath.Base(cmd.Path)))
}

func start(t T, cmd *exec.Cmd, log *transcript) *Process {
	t.Helper()
	p := &Process{t: t, cmd: cmd, log: log, done: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = log
	}
	if cmd.Stderr == nil {
		cmd.Stderr = log
	}
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = dieWithParent()
	}
	cmd.WaitDelay = time.Second
	must(t, cmd.Start())
	go func() {
		p.err = cmd.Wait()
		close(p.done)
	}()
	t.Cleanup(p.Kill)
	return p
}

// Output runs a program to its end and returns its standard output. It fails the
// test if the program fails.
func Output(t T, stdin, program string, args ...string) string {
	t.Helper()
	stdout, stderr, err := run(stdin, Need(t, program), args...)
	if err != nil {
		t.Fatalf("%s %s: %v\n%s%s", program, strings.Join(args, " "), err, stdout, stderr)
	}
	return stdout
}

func run(stdin, path string, args ...string) (stdout, stderr string, err error) {
	// The first build or download on a machine can take minutes.
	ctx, cancel := context.WithTimeout(context.Background(), 5*Patience)
	defer cancel()
	var out, errOut strings.Builder
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = strings.NewReader(stdin), &out, &errOut, dieWithParent()
	err = cmd.Run()
	return out.String(), errOut.String(), err
}

// PID returns the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Log returns what the process has printed.
func (p *Process) Log() string { return p.log.String() }

// WaitLog waits until the process has printed the text.
func (p *Process) WaitLog(text string) {
	p.t.Helper()
	Eventually(p.t, "a log line with "+text, func() bool { return strings.Contains(p.Log(), text) })
}

// Signal sends a signal, unless the process has exited.
func (p *Process) Signal(sig os.Signal) { _ = p.cmd.Process.Signal(sig) }

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Wait waits for the process to end, and returns its failure if it failed.
func (p *Process) Wait() error {
	p.t.Helper()
	Eventually(p.t, p.log.name+" to exit", p.Exited)
	return p.err
}

// Kill is kill -9, and waits until the process is gone.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.done
}

// await waits for a server to come up, and fails at once if it exits instead.
func (p *Process) await(up func() bool) {
	p.t.Helper()
	Eventually(p.t, p.log.name+" to start", func() bool {
		if p.Exited() {
			p.t.Fatalf("%s exited while starting: %v", p.log.name, p.err)
		}
		return up()
	})
}

// A transcript is the log of a program over all its restarts.
type transcript struct {
	name string
	mu   sync.Mutex
	text bytes.Buffer
}

func newTranscript(t T, name string) *transcript {
	log := &transcript{name: name}
	t.Cleanup(func() {
		if text := log.String(); t.Failed() && text != "" {
			t.Logf("the end of %s's log:\n%s", name, text[max(0, len(text)-8<<10):])
		}
	})
	return log
}

func (l *transcript) Write(b []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(b)
}

func (l *transcript) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}
