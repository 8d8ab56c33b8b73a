package tests

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"

	"sluice/internal/wire/snmp"
	"sluice/internal/wire/snmp/snmptest"
	"sluice/tests/harness"
)

const nocUser = "user: {name: noc, auth: sha256, auth_password: who-it-is, privacy_password: what-it-says}"

// readingsOn returns the stored readings of one topic, or with "" of all, oldest first.
func readingsOn(s *harness.Sluice, topic string) (all []gjson.Result) {
	for line := range strings.Lines(s.Run("tail", "--from", "start", "--format", "json")) {
		if topic == "" || gjson.Get(line, "topic").Str == topic {
			all = append(all, gjson.Parse(gjson.Get(line, "payload").String()))
		}
	}
	return all
}

// history gives each reading's quality and mark. A run of plain good ones counts as one.
func history(readings []gjson.Result) string {
	var steps []string
	for _, r := range readings {
		step := strings.TrimSpace(r.Get("quality").Str + " " + r.Get("counter").Str)
		if step != "good" || len(steps) == 0 || !strings.HasPrefix(steps[len(steps)-1], "good") {
			steps = append(steps, step)
		}
	}
	return strings.Join(steps, ", ")
}

func TestPollingOutlastsAnAgentsFaultsAndItsOwnCrash(t *testing.T) {
	t.Parallel()
	agent := harness.StartSnmpd(t)
	points := fmt.Sprintf("type: snmp_poll, targets: [%q], every: 500ms, get: [1.3.6.1.2.1.1.5.0], tables: [ifIndex, ifInErrors]", agent.Addr)
	s := harness.StartSluice(t, fmt.Sprintf("ingress:\n  v2: {%s, community: secret}\n  v3: {%[1]s, %s}", points, nocUser)+archiveAll)
	// Each step waits for the counter of the first interface, which every machine has.
	reach := func(cause, want string) {
		t.Helper()
		for _, name := range []string{"v2", "v3"} {
			harness.Eventually(t, name+" has "+cause+" and "+want, func() bool {
				got := s.Status("ingress." + name + ".cause").Str
				return strings.Contains(got, cause) && (got == "") == (cause == "") && history(readingsOn(s, name+"/"+agent.Addr+"/ifInErrors.1")) == want
			})
		}
	}
	reach("", "good")
	first := readingsOn(s, "v3/"+agent.Addr+"/sysName")[0]
	if got, want := first.Get("[source,name,value,quality,tags]").Raw, `["`+agent.Addr+`","sysName","sw1","good",{"oid":"1.3.6.1.2.1.1.5.0"}]`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}

	agent.Signal(syscall.SIGSTOP)
	reach("no answer within", "good, bad")
	if !strings.Contains(s.Status("attention").Raw, agent.Addr+": no answer") {
		t.Errorf("no finding has the cause: %s", s.Status("attention").Raw)
	}
	agent.Signal(syscall.SIGCONT)
	reach("", "good, bad, good")

	agent.Kill()
	reach("connection refused", "good, bad, good, bad")
	socket, err := net.ListenPacket("udp", agent.Addr)
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	go snmptest.Serve(socket, func(*snmp.Message) []byte { return []byte("\x30\x82\xff\xff\x02\x01") })
	before := readingsOn(s, "")
	s.Restart()
	reach("its answer is of no use", "good, bad, good, bad")
	_ = socket.Close()
	agent.Start()
	reach("", "good, bad, good, bad, good reset")

	s.Restart() // in the midst of polls, this time
	reach("", "good, bad, good, bad, good reset")
	after, seen := readingsOn(s, ""), map[string]bool{}
	if !slices.EqualFunc(before, after[:len(before)], func(a, b gjson.Result) bool { return a.Raw == b.Raw }) {
		t.Error("what was stored before a crash has changed")
	}
	for _, r := range after {
		if seen[r.Raw] || (r.Get("quality").Str == "good") == (r.Get("value").Type == gjson.Null) {
			t.Fatalf("this reading is doubled, or its value does not go with its quality: %s", r.Raw)
		}
		seen[r.Raw] = true
	}
}

func TestBrowseGivesConfigThatTheDoctorCanRead(t *testing.T) {
	t.Parallel()
	agent := harness.StartSnmpd(t)
	head := fmt.Sprintf("ingress:\n  polls:\n    type: snmp_poll\n    targets: [%q]\n    timeout: 20s\n    mibs: [%s]\n    %s\n", agent.Addr, debianMIBs, nocUser)
	s := harness.NewSluice(t, head+archiveAll)
	listed := s.Run("browse", "polls", "--under", "interfaces") + strings.TrimPrefix(s.Run("browse", "polls", "--under", "laTable"), "tables:\n")
	for _, want := range []string{"get:\n  - ifNumber ", "tables:\n  - ifTable ", `ifDescr.1 = "lo", ifType.1 = 24 (softwareLoopback)`, "- laTable ", "# rows: 3;"} {
		if !strings.Contains(listed, want) {
			t.Errorf("browse does not say %q:\n%s", want, listed)
		}
	}
	pasted := head + "    " + strings.ReplaceAll(listed, "\n", "\n    ") + archiveAll
	for config, want := range map[string]string{
		pasted: agent.Addr + " answers; values read",
		strings.Replace(pasted, "who-it-is", "a-wrong-one", 1):  "check auth and auth_password",
		strings.Replace(pasted, "name: noc", "name: nobody", 1): `has no user "nobody"`,
		strings.Replace(pasted, "ifNumber", "sysName.7", 1):     "sysName.7: the agent answers NoSuchInstance",
	} {
		s.Configure(config)
		if out, errs, _ := s.Try("doctor", "--timeout", "1m"); !strings.Contains(out, want) {
			t.Errorf("the doctor does not say %q:\n%s%s", want, out, errs)
		}
	}
}
