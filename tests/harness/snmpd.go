package harness

import (
	"os"
	"os/exec"
	"path/filepath"
)

// Snmpd is Net-SNMP's agent on loopback. Its community is "secret". Its user "noc" has SHA-256 with
// the password "who-it-is", and AES with "what-it-says". Its sysName is "sw1".
type Snmpd struct {
	*Process
	Addr string

	t   T
	dir string
}

// StartSnmpd starts an agent.
func StartSnmpd(t T) *Snmpd {
	t.Helper()
	s := &Snmpd{Addr: Addr(t), t: t, dir: t.TempDir()}
	must(t, os.WriteFile(filepath.Join(s.dir, "agent.conf"), []byte(
		"rocommunity secret 127.0.0.1\ncreateUser noc SHA-256 who-it-is AES what-it-says\nrouser noc priv\nsysName sw1\ndontLogTCPWrappersConnects yes\n"), 0o600))
	s.Start()
	return s
}

// Start runs the agent again after it has ended. It then has another engine id.
func (s *Snmpd) Start() {
	s.t.Helper()
	cmd := exec.Command(Need(s.t, "snmpd"), "-f", "-Lo", "-C", "-c", filepath.Join(s.dir, "agent.conf"), "-I", "-smux", "udp:"+s.Addr)
	cmd.Env = append(os.Environ(), "MIBS=", "SNMP_PERSISTENT_DIR="+s.t.TempDir())
	s.Process = Start(s.t, cmd)
	s.WaitLog("NET-SNMP version")
}
