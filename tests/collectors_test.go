package tests

import (
	"crypto/sha256"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"sluice/tests/harness"
	"sluice/tls/tlstest"
)

// wantEvents waits until the site's log has as many messages as want. Each is compared,
// in any order, as its topic and the given fields of its payload. Polled readings are left out.
func wantEvents(t *testing.T, s *harness.Sluice, fields string, want ...string) {
	t.Helper()
	var got []string
	harness.Eventually(t, fmt.Sprint(len(want), " events in the log"), func() bool {
		got = nil
		for line := range strings.Lines(s.Run("tail", "--from", "start", "--format", "json")) {
			if topic := gjson.Get(line, "topic").Str; !strings.HasPrefix(topic, "polls/") {
				got = append(got, topic+" "+gjson.Get(gjson.Get(line, "payload").String(), fields).Raw)
			}
		}
		return len(got) >= len(want)
	})
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Errorf("the log has\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

const archiveAll = "\negress: {archive: {type: log}}\nroutes: [{name: all, match: \"#\", to: [{egress: archive}]}]\n"

func logTo(t *testing.T, addr string, args ...string) {
	harness.Output(t, "", "logger", append([]string{"-n", "127.0.0.1", "-P", harness.Port(addr), "-t", "pon"}, args...)...)
}

func TestSyslogFromLoggerAndRsyslog(t *testing.T) {
	t.Parallel()
	ca, plain, secure, dir := tlstest.New(t), harness.Addr(t), harness.Addr(t), t.TempDir()
	s := harness.StartSluice(t, fmt.Sprintf("ingress:\n  plain: {type: syslog, listen: %q}\n  secure: {type: syslog, listen: %q, %s}",
		plain, secure, tlsKey(ca.Issue("sluice")))+strings.Replace(archiveAll, "archive}]", `archive, topic: "{ingress}"}]`, 1))
	logTo(t, plain, "--udp", "--rfc3164", "-p", "local7.err", "old by udp")
	logTo(t, plain, "--udp", "--rfc5424", "--sd-id", "port@32473", "--sd-param", `id="4"`, "new by udp")
	logTo(t, plain, "--tcp", "--rfc3164", "a line")
	logTo(t, plain, "--tcp", "--octet-count", "counted\nover two lines")

	sender, input, conf := ca.Issue("olt"), harness.Addr(t), filepath.Join(dir, "rsyslog.conf")
	err := os.WriteFile(conf, fmt.Appendf(nil, `
global(workDirectory=%q defaultNetstreamDriverCAFile=%q defaultNetstreamDriverCertFile=%q defaultNetstreamDriverKeyFile=%q)
module(load="imptcp")
input(type="imptcp" address="127.0.0.1" port=%q ruleset="on")
ruleset(name="on") {
  action(type="omfwd" target="127.0.0.1" port=%q protocol="tcp" TCP_Framing="octet-counted" template="RSYSLOG_SyslogProtocol23Format"
    StreamDriver="gtls" StreamDriverMode="1" StreamDriverAuthMode="x509/certvalid")
  action(type="omfwd" target="127.0.0.1" port=%q protocol="udp")
}
action(type="omfile" file="/dev/stderr")
`, dir, sender.CA, sender.Cert, sender.Key, harness.Port(input), harness.Port(secure), harness.Port(plain)), 0o600)
	if err != nil {
		t.Fatal(err)
	}
	harness.Start(t, exec.Command(harness.Need(t, "rsyslogd"), "-n", "-f", conf, "-i", filepath.Join(dir, "pid")))
	harness.Eventually(t, "rsyslog takes a message", func() bool {
		return exec.Command("logger", "-n", "127.0.0.1", "-P", harness.Port(input), "--tcp", "--rfc3164", "-t", "pon", "-p", "daemon.crit", "relayed").Run() == nil
	})
	wantEvents(t, s, `[facility,severity,app,message,data.port\@32473.id]`,
		`plain ["local7","err","pon","old by udp"]`, `plain ["user","notice","pon","new by udp","4"]`, `plain ["user","notice","pon","a line"]`,
		`plain ["user","notice","pon","counted\nover two lines"]`, `secure ["daemon","crit","pon"," relayed"]`, `plain ["daemon","crit","pon","relayed"]`)
}

// BusyBox reads /dev/log and no other socket, so it gets a /dev of its own.
func TestSyslogFromBusyBoxAndPython(t *testing.T) {
	t.Parallel()
	addr := harness.Addr(t)
	if exec.Command("unshare", "-rm", "mount", "-t", "tmpfs", "none", "/dev").Run() != nil {
		harness.Lack(t, "mount namespaces")
	}
	s := harness.StartSluice(t, fmt.Sprintf("ingress: {logs: {type: syslog, listen: %q}}", addr)+archiveAll)
	const ownDev = `mount -t tmpfs none /dev && touch /dev/null
		(until [ -S /dev/log ]; do sleep 0.1; done; "$0" logger -t udhcpc -p daemon.crit "no lease") &
		exec "$0" syslogd -n -R "$1"`
	harness.Start(t, exec.Command("unshare", "-rm", "sh", "-c", ownDev, harness.Need(t, "busybox"), addr))
	harness.Output(t, "", "python3", "testdata/syslog_handler.py", harness.Port(addr))
	want := []string{`syslog/127.0.0.1/crit ["udhcpc","no lease"]`, `syslog/127.0.0.1/crit ["by udp"]`, `syslog/127.0.0.1/err ["failed:\n  in line 2"]`}
	for i := range 2000 {
		want = append(want, fmt.Sprintf(`syslog/127.0.0.1/warning ["line %d"]`, i))
	}
	wantEvents(t, s, "[app,message]", want...)
}

func TestTrapsAreNamedByDebiansMIBs(t *testing.T) {
	t.Parallel()
	addr, broken := harness.Addr(t), filepath.Join(t.TempDir(), "BROKEN-MIB")
	if err := os.WriteFile(broken, []byte("BROKEN-MIB DEFINITIONS ::= BEGIN\n\nfan OBJECT-TYPO\nEND\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(debianMIBs); err != nil {
		harness.Lack(t, debianMIBs)
	}
	s := harness.StartSluice(t, fmt.Sprintf("ingress: {traps: {type: snmp, listen: %q, mibs: [%q, %q]}}", addr, broken, debianMIBs)+archiveAll)
	if out, errs, code := s.Try("check"); code != 0 || !strings.Contains(out+errs, broken+":3: ") || strings.Contains(out+errs, "UCD-SNMP-MIB") {
		t.Errorf("check exits with %d, and says %s%s", code, out, errs)
	}
	netSNMP(t, "snmptrap", "-v 2c -c any "+addr+" 42 1.3.6.1.4.1.8072.2.3.0.1 1.3.6.1.4.1.2021.2.1.100.7 i 1")
	netSNMP(t, "snmptrap", "-v 1 -c any "+addr+" 1.3.6.1.4.1.8072.4 127.0.0.1 6 2 42 1.3.6.1.4.1.8072.1.3.2.3.1.1.3.102.97.110 s out")
	netSNMP(t, "snmptrap", "-v 2c -c any "+addr+" 42 1.3.6.1.6.3.1.1.5.3 1.3.6.1.2.1.2.2.1.6.4 x 485B39414200")
	harness.Eventually(t, "the traps are taken", func() bool { return s.Status("ingress.traps.accepted").Int() == 3 })
	if err := os.WriteFile(broken, []byte("M DEFINITIONS ::= BEGIN fan NOTIFICATION-TYPE ::= { enterprises 32473 } END"), 0o600); err != nil {
		t.Fatal(err)
	}
	s.Run("reload")
	netSNMP(t, "snmptrap", "-v 2c -c any "+addr+" 42 1.3.6.1.4.1.32473")
	wantEvents(t, s, "[oid,variables.0.name,variables.0.index,variables.0.value,variables.0.text]", `snmp/127.0.0.1/fan ["1.3.6.1.4.1.32473"]`,
		`snmp/127.0.0.1/netSnmpExampleHeartbeatNotification ["1.3.6.1.4.1.8072.2.3.0.1","prErrorFlag",{"prIndex":7},1,"error"]`,
		`snmp/127.0.0.1/nsNotifyShutdown ["1.3.6.1.4.1.8072.4.0.2","nsExtendOutput1Line",{"nsExtendToken":"fan"},"out"]`,
		`snmp/127.0.0.1/linkDown ["1.3.6.1.6.3.1.1.5.3","ifPhysAddress",{"ifIndex":4},"48:5b:39:41:42:00"]`)
}

const debianMIBs = "/usr/share/snmp/mibs"

// netSNMP runs one of Net-SNMP's senders, and reports whether it succeeded.
func netSNMP(t *testing.T, program, args string) bool {
	cmd := exec.Command(harness.Need(t, program), strings.Fields(args)...)
	cmd.Env = append(os.Environ(), "MIBS=", "SNMP_PERSISTENT_DIR="+t.TempDir())
	out, err := cmd.CombinedOutput()
	t.Logf("%s %s: %v %s", program, args, err, out)
	return err == nil
}

func TestTrapsAndInformsFromNetSNMP(t *testing.T) {
	t.Parallel()
	addr := harness.Addr(t)
	s := harness.StartSluice(t, fmt.Sprintf(`
site: pop
ingress:
  traps:
    type: snmp
    listen: %q
    communities: {switches: secret}
    users: {noc: {auth: SHA-256, auth_password: who-it-is, privacy_password: what-it-says}}`, addr)+archiveAll)
	const v3, linkDown = "-v 3 -u noc -a SHA-256 -A who-it-is -x AES -X what-it-says -l authPriv ", " 42 1.3.6.1.6.3.1.1.5.3 1.3.6.1.2.1.2.2.1.1.4 i 4"
	for _, refused := range []string{"-v 2c -c guess ", "-v 3 -u noc -l noAuthNoPriv ", strings.Replace(v3, "authPriv", "authNoPriv", 1), strings.Replace(v3, "who-it-is", "a-wrong-one", 1)} {
		if netSNMP(t, "snmpinform", "-r 0 -t 0.5 "+refused+addr+linkDown) {
			t.Errorf("%s was answered", refused)
		}
	}
	netSNMP(t, "snmptrap", "-v 1 -c secret "+addr+" 1.3.6.1.4.1.32473 127.0.0.1 0 0 42")
	netSNMP(t, "snmptrap", "-v 1 -c secret "+addr+" 1.3.6.1.4.1.32473 127.0.0.1 6 17 42 1.3.6.1.4.1.32473.1 x 00005E005301")
	netSNMP(t, "snmptrap", "-v 2c -c secret "+addr+" 42 1.3.6.1.4.1.32473.9 1.3.6.1.4.1.32473.1 s fan")
	netSNMP(t, "snmptrap", "-e 0x8000000001020304 "+v3+addr+" 42 1.3.6.1.6.3.1.1.5.4")
	for _, login := range []string{"-v 2c -c secret ", v3} {
		if !netSNMP(t, "snmpinform", "-r 0 -t 30 "+login+addr+linkDown) {
			t.Errorf("%s was not answered", login)
		}
	}
	// This sender has our engine id from before a restart, and must be told the time.
	sum := sha256.Sum256([]byte("pop"))
	if !netSNMP(t, "snmpinform", fmt.Sprintf("-r 1 -t 15 -e 0x8000000005%x -Z 7,9 %s%s 42 1.3.6.1.6.3.1.1.5.2", sum[:8], v3, addr)) {
		t.Error("an inform from outside the time window was not put right")
	}
	s.Restart() // by kill -9, straight after the answer
	wantEvents(t, s, "[version,inform,uptime,variables.0.value,variables.0.hex]",
		`snmp/127.0.0.1/warmStart ["3",true,42]`, `snmp/127.0.0.1/coldStart ["1",false,42]`, `snmp/127.0.0.1/1.3.6.1.4.1.32473.0.17 ["1",false,42,"00005e005301"]`,
		`snmp/127.0.0.1/1.3.6.1.4.1.32473.9 ["2c",false,42,"fan","66616e"]`, `snmp/127.0.0.1/linkUp ["3",false,42]`,
		`snmp/127.0.0.1/linkDown ["2c",true,42,4]`, `snmp/127.0.0.1/linkDown ["3",true,42,4]`)
}

func TestTheTelecomExample(t *testing.T) {
	t.Parallel()
	ca, logs, traps := tlstest.New(t), harness.Addr(t), harness.Addr(t)
	hub, text := startLinkHub(t, ca.Issue("hub"), ""), harness.Output(t, "", "cat", "../configs/telecom/sluice.yaml")
	edge, agent := linkSite{devices: harness.Addr(t)}, harness.StartSnmpd(t)
	edge.Sluice = harness.StartSluice(t, strings.NewReplacer(
		"${MQTT:-127.0.0.1:1883}", edge.devices, "${SYSLOG:-127.0.0.1:5514}", logs, "${SNMP:-127.0.0.1:1162}", traps,
		"${COMMUNITY}", "secret", "${HUB}", hub.link, "window: 1m", "window: 1s", "{host}/{severity}\"", "host/{severity}\"",
		"tls: {cert: pop-12.pem, key: pop-12-key.pem, ca: ca.pem}", tlsKey(ca.Issue("pop-12")),
		"match: syslog/#\n    lane: bulk\n    to: [{egress: central}]", "match: syslog/#\n    lane: bulk\n    to: [{egress: central, topic: logs}]",
		"${OLT:-127.0.0.1:1161}", agent.Addr, "every: 1m", "every: 1s", "config/#", "cmd/#", "damp: 30s", "damp: 1s", "for: 5m", "for: 1s",
	).Replace(text))

	netSNMP(t, "snmpinform", "-r 0 -t 30 -v 2c -c secret "+traps+" 42 1.3.6.1.6.3.1.1.5.3")
	for _, trap := range []string{"3", "4"} { // a repeat, and then the clear
		netSNMP(t, "snmpinform", "-r 0 -t 30 -v 2c -c secret "+traps+" 42 1.3.6.1.6.3.1.1.5."+trap)
	}
	logTo(t, logs, "--tcp", "-p", "daemon.crit", "fan stopped")
	logTo(t, logs, "--tcp", "-p", "daemon.info", "user logged in")
	vendors, err := net.Dial("tcp", logs)
	if err != nil {
		t.Fatal(err)
	}
	defer vendors.Close()
	if _, err := vendors.Write([]byte("<186>: 2026 Dec 29 17:00:01 UTC: %PLATFORM-2-PS_FAIL: nexus\n<185>devname=fg1\n<162>fw1 %ASA-2-106001: asa\n")); err != nil {
		t.Fatal(err)
	}
	harness.Publish(t, edge.devices, "counters/olt-1", `{"crc_errors":7}`)
	wantEvents(t, hub.Sluice, "[message,name,state,fields.crc_errors.sum]",
		`alarms/127.0.0.1/link ["linkDown"]`, `alarms/127.0.0.1/link ["linkUp"]`, `alarms/olt-1/silent ["absent"]`,
		`alarms/host/crit ["nexus"]`, `logs ["nexus"]`, `alarms/host/alert ["devname=fg1"]`, `logs ["devname=fg1"]`, `alarms/host/crit ["asa"]`, `logs ["asa"]`,
		`alarms/host/crit ["fan stopped"]`, `logs ["fan stopped"]`, `logs ["user logged in"]`, `counters/olt-1 [7]`)
	inLane := func(log, lane string) int { return len(regexp.MustCompile(`"id":"\w+-`+lane).FindAllString(log, -1)) }
	if ids := hub.Run("tail", "--from", "start", "--format", "json"); inLane(ids, "u") != 10 || inLane(ids, "b") != 1 ||
		strings.Count(ids, `"key":"pop-12/127.0.0.1/link/0"`) != 2 {
		t.Errorf("the lanes or keys are not as the routes say:\n%s", ids)
	}

	for _, point := range []string{"sysName", "ifOperStatus.1", "ifHCInOctets.1"} {
		harness.Eventually(t, point+" reaches the hub", func() bool {
			return strings.HasSuffix(history(readingsOn(hub.Sluice, "polls/"+agent.Addr+"/"+point)), "good")
		})
	}

	subscribe := []string{"-h", "127.0.0.1", "-p", harness.Port(edge.devices), "-i", "olt-1", "-c", "-q", "1", "-t", "cmd/#"}
	harness.Output(t, "", "mosquitto_sub", append(subscribe, "-E")...)
	harness.Publish(t, hub.devices, "cmd/pop-12/olt-1", "reboot")
	if got := harness.Output(t, "", "mosquitto_sub", append(subscribe, "-C", "1", "-W", "60")...); got != "reboot\n" {
		t.Errorf("the element got %q", got)
	}
}
