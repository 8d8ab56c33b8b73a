package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Mosquitto is an Eclipse Mosquitto broker.
type Mosquitto struct {
	*Process
	Addr string
	Dir  string // holds its config, and its database if it has `persistence true`

	t   T
	log *transcript
}

// StartMosquitto starts a broker that lets anyone in. The settings are further
// lines of mosquitto.conf.
func StartMosquitto(t T, settings ...string) *Mosquitto {
	t.Helper()
	return StartMosquittoAt(t, Addr(t), settings...)
}

// StartMosquittoAt is StartMosquitto at an address that others already know.
func StartMosquittoAt(t T, addr string, settings ...string) *Mosquitto {
	t.Helper()
	m := &Mosquitto{Addr: addr, Dir: t.TempDir(), t: t, log: newTranscript(t, "mosquitto")}
	// "user root" only stops a broker that root started from becoming another user,
	// which could not read Dir and would outlive its parent.
	conf := fmt.Sprintf("user root\npersistence_location %s/\nlistener %s 127.0.0.1\nallow_anonymous true\n%s\n",
		m.Dir, Port(m.Addr), strings.Join(settings, "\n"))
	must(t, os.WriteFile(filepath.Join(m.Dir, "mosquitto.conf"), []byte(conf), 0o600))
	m.Start()
	return m
}

// RunMosquitto starts a broker on the mosquitto.conf in a folder, and waits until it listens at addr.
func RunMosquitto(t T, dir, addr string) *Mosquitto {
	t.Helper()
	m := &Mosquitto{Addr: addr, Dir: dir, t: t, log: newTranscript(t, "mosquitto")}
	m.Start()
	return m
}

// Start starts the broker again after it has ended.
func (m *Mosquitto) Start() {
	m.t.Helper()
	m.Process = start(m.t, exec.Command(Need(m.t, "mosquitto"), "-c", filepath.Join(m.Dir, "mosquitto.conf")), m.log)
	m.await(func() bool { return listening(m.Addr) })
}

// Publish sends each payload, which must be one line, at QoS 1 with mosquitto_pub.
// It returns once all are acknowledged.
func Publish(t T, addr, topic string, payloads ...string) {
	t.Helper()
	Output(t, strings.Join(payloads, "\n")+"\n", "mosquitto_pub", "-h", "127.0.0.1", "-p", Port(addr), "-q", "1", "-t", topic, "-l")
}
