package tests

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"sluice/tests/harness"
)

// opcuaIngress begins a config with the source "in", whose other keys follow on lines of their own.
func opcuaIngress(addr string, keys ...string) string {
	return fmt.Sprintf("ingress:\n  in:\n    type: opcua\n    url: opc.tcp://%s\n    source: press\n    every: 100ms\n    %s", addr, strings.Join(keys, "\n    "))
}

func TestOPCUAOutlastsAServersFaultsAndItsOwnCrash(t *testing.T) {
	t.Parallel()
	server := harness.StartOPCUA(t)
	s := harness.StartSluice(t, opcuaIngress(server.Addr, "security: none", "timeout: 2s", `nodes: {temp: "ns=2;s=Temp"}`)+archiveAll)
	outlastFaults(t, s, faultyPLC(server, "no answer within", "is not OPC UA"), "in/press/temp")
}

func TestOPCUAStoresEveryChangeOnce(t *testing.T) {
	t.Parallel()
	server := harness.StartOPCUA(t, "counting")
	line := harness.StartProxy(t, server.Addr)
	head := opcuaIngress(line.Addr, "security: none", "queue: 10000", "timeout: 2s", `nodes: {once: "ns=2;s=Once", count: "ns=2;s=Count", logged: "ns=2;s=Logged"`)
	s := harness.StartSluice(t, head+"}"+archiveAll)
	// goOn waits for ten more changes, and counts the gaps. Each must be marked by a reading with no value.
	goOn := func(name string) (gaps int) {
		t.Helper()
		topic := "in/press/" + name
		stored := len(readingsOn(s, topic))
		harness.Eventually(t, "more of "+name, func() bool { return len(readingsOn(s, topic)) > stored+10 })
		last, marked := int64(-1), false
		for _, r := range readingsOn(s, topic) {
			n := r.Get("value").Int()
			switch {
			case r.Get("quality").Str != "good":
				marked = true
				continue
			case last >= 0 && (n < last || n == last && !marked):
				t.Fatalf("%s: %d follows %d", name, n, last)
			case last >= 0 && n > last+1 && !marked:
				t.Fatalf("%s: %d follows %d, and nothing marks the gap", name, n, last)
			case last >= 0 && n > last+1:
				gaps++
			}
			last, marked = n, false
		}
		return gaps
	}
	want := func(after string, gaps int) {
		t.Helper()
		if plain, logged := goOn("count"), goOn("logged"); plain != gaps || logged != 0 {
			t.Fatalf("after %s there are %d gaps with no history and %d with one, want %d and 0", after, plain, logged, gaps)
		}
	}
	want("the start", 0)
	s.Restart()
	want("a crash", 0)
	line.Hold() // most of the time a request waits at the server, and its answer is then lost
	harness.Eventually(t, "the line is missed", func() bool { return s.Status("ingress.in.cause").Str != "" })
	s.Kill()
	line.Cut()
	line.Resume()
	s.Start()
	want("a lost notification", 0)

	s.Kill()
	s.Configure(head + `, again: "ns=2;s=Count"}` + archiveAll)
	s.Start()
	goOn("again")
	want("an edit", 0)

	s.Kill()
	server.Signal(syscall.SIGUSR1)
	server.WaitLog("done SIGUSR1")
	s.Start()
	harness.Eventually(t, "the history is read", func() bool { return len(readingsOn(s, "in/press/logged")) > 2500 })
	want("the session's end", 1)

	server.Signal(syscall.SIGUSR2)
	wantValues(t, s, "value", map[string]string{"once": "1"})
	want("a notification that is lost for good", 2)
}

func TestOPCUAReadsEveryKindAndWritesOnce(t *testing.T) {
	t.Parallel()
	server, devices := harness.StartOPCUA(t), harness.Addr(t)
	head := opcuaIngress(server.Addr, "security: none", "timeout: 1m")
	s := harness.StartSluice(t, head+`
    browse: ["Press/Motor*/Amps", "**/Worn", Press/Broken, Press/Limits, Press/Odd*]
    nodes:
      temp:     {id: "nsu=urn:press;s=Temp", unit: C, writable: true}
      setpoint: {id: "ns=2;s=Setpoint", writable: true}
      speed:    {id: "ns=2;s=Speed", writable: true}
      run:      {id: "ns=2;s=Run", writable: true}
      profile:  {id: "ns=2;s=Profile", writable: true}
      hang:     {id: "ns=2;s=Hang", writable: true}
      missing:  {id: "ns=2;s=Missing", writable: true}
      label:    ns=2;s=Label`+commandRoutes(devices))
	wantValues(t, s, "[value,quality,error,tags]", map[string]string{
		"temp": `[20.5,"good",{"unit":"C"}]`, "setpoint": `[5,"good"]`, "speed": `[0.1,"good"]`, "run": `[true,"good"]`, "profile": `[[1.5,2.5],"good"]`,
		"label": `["press","good"]`, "missing": `[null,"bad","the server answers BadNodeIdUnknown"]`, "Press/Motor1/Volts": "",
		"Press/Motor1/Amps": `[18446744073709551615,"good"]`, "Press/Motor2/Amps": `[18446744073709551615,"good"]`,
		"Press/Worn": `[3.5,"uncertain","UncertainSensorNotAccurate"]`, "Press/Broken": `[null,"bad","BadSensorFailure"]`,
		"Press/Limits": `[null,"bad","the value is a structure; subscribe to its members"]`, "Press/Odd: ${HOME} #1": `["01ff","good",{"encoding":"hex"}]`,
	})
	if got := readingsOn(s, "in/press/temp")[0].Get("time").Str; got != "2020-05-06T07:08:09.5Z" {
		t.Errorf("the time is %s, and not the source's", got)
	}
	s.WaitStatus("ingress.in.cause", "press: missing: the server answers BadNodeIdUnknown")
	harness.Eventually(t, "a warning, and no outage", func() bool { return strings.Contains(s.Status("attention").Raw, "cannot read some of its points") })

	listed := s.Run("browse", "in")
	if !strings.Contains(listed, `"Press/Temp": "ns=2;s=Temp"`) || !strings.Contains(listed, "# 20.5") || strings.Contains(listed, "ServerStatus") {
		t.Errorf("browse says:\n%s", listed)
	}
	pasted := harness.NewSluice(t, head+"\n    "+strings.ReplaceAll(listed, "\n", "\n    ")+archiveAll)
	if out, errs, _ := pasted.Try("doctor", "--timeout", "1m"); !strings.Contains(out, "2 nodes or patterns cannot be read, such as Press/Broken: it reads as bad: BadSensorFailure") {
		t.Errorf("the doctor says:\n%s%s", out, errs)
	}

	for i, c := range [][4]string{
		{"setpoint", `{"value":-7}`, "written", ""}, {"speed", "2.5", "written", ""}, {"run", "OFF", "written", ""}, {"profile", "[3,4.5]", "written", ""},
		{"setpoint", "40000", "refused", "cannot hold"}, {"setpoint", "1.5", "refused", "cannot hold"}, {"label", "x", "refused", "not marked as writable"},
		{"temp", "1", "refused", "BadNotWritable"}, {"missing", "1", "refused", "BadNodeIdUnknown"},
	} {
		sendCommand(t, devices, fmt.Sprint(i), "set/"+c[0], c[1], 600)
		wantResult(t, s, fmt.Sprint(i), c[2], c[3])
	}
	wantValues(t, s, "value", map[string]string{"speed": "2.5", "run": "false", "profile": "[3,4.5]", "label": `"press"`})

	sendCommand(t, devices, "doubt", "set/hang", "5", 600)
	server.WaitLog("write Hang 5")
	s.Kill()
	server.Kill()
	s.Start()
	wantResult(t, s, "doubt", "in_doubt", "stopped during the write")
	sendCommand(t, devices, "late", "set/setpoint", "1", 1)
	sendCommand(t, devices, "waits", "set/setpoint", "2", 600)
	wantResult(t, s, "late", "expired", "")
	server.Start()
	wantResult(t, s, "waits", "written", "")
	server.WaitLog("write Setpoint 2")
	if strings.Count(server.Log(), "write ") != 1 {
		t.Errorf("a write was repeated, or made after its expiry:\n%s", server.Log())
	}
}

// opcuaCertificates makes NAME.pem and NAME-key.pem, in a folder that it returns.
// The server's is issued by ca.pem, and is in server.der too.
func opcuaCertificates(t *testing.T) string {
	dir := t.TempDir()
	for _, name := range []string{"ca", "server", "sluice", "user"} {
		args := []string{"req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "30", "-subj", "/CN=" + name,
			"-addext", "subjectAltName=IP:127.0.0.1,URI:urn:" + name, "-keyout", filepath.Join(dir, name+"-key.pem"), "-out", filepath.Join(dir, name+".pem")}
		if name == "server" {
			args = append(args, "-CA", dir+"/ca.pem", "-CAkey", dir+"/ca-key.pem")
		}
		harness.Output(t, "", "openssl", args...)
	}
	harness.Output(t, "", "openssl", "x509", "-in", dir+"/server.pem", "-outform", "der", "-out", dir+"/server.der")
	return dir
}

func TestOPCUASecurity(t *testing.T) {
	t.Parallel()
	dir := opcuaCertificates(t)
	secure, open := harness.StartOPCUA(t, "secure", dir), harness.StartOPCUA(t)
	const (
		own    = "cert: DIR/sluice.pem, key: DIR/sluice-key.pem, "
		pinned = "trust: DIR/server.der, "
		ann    = "username: ann, password: open-sesame"
		works  = "answers, with 1 values"
	)
	configure := func(addr, keys string) string {
		return fmt.Sprintf(`ingress: {in: {type: opcua, url: "opc.tcp://%s", source: press, timeout: 1m, every: 100ms, nodes: {temp: "ns=2;s=Temp"}, %s}}`,
			addr, strings.ReplaceAll(keys, "DIR", dir)) + archiveAll
	}
	s := harness.NewSluice(t, configure(secure.Addr, own+pinned+ann))
	for _, c := range [][3]string{
		{secure.Addr, own + "trust: DIR/ca.pem, policy: Basic256Sha256, " + ann, works},
		{secure.Addr, own + pinned + "security: sign, policy: Aes128_Sha256_RsaOaep, user_cert: DIR/user.pem, user_key: DIR/user-key.pem", works},
		{secure.Addr, pinned + "security: none, " + ann, works},
		{secure.Addr, own + "trust: DIR/user.pem, " + ann, "is not trusted"},
		{secure.Addr, "security: none, trust: DIR/user.pem, " + ann, "is not trusted"},
		{"localhost:" + harness.Port(secure.Addr), own + "trust: DIR/ca.pem, " + ann, "is not trusted"},
		{secure.Addr, own + pinned + "username: ann, password: wrong", "check the login"},
		{secure.Addr, ann, "it needs cert and key"},
		{secure.Addr, "security: none, " + ann, "would go to any server"},
		{open.Addr, own + pinned + ann, "does not offer security: encrypt"},
		{open.Addr, "security: none, plain_password: true, " + ann, works},
	} {
		s.Configure(configure(c[0], c[1]))
		if out, errs, _ := s.Try("doctor", "--timeout", "1m"); !strings.Contains(out+errs, c[2]) {
			t.Errorf("with %s the doctor does not say %q:\n%s%s", c[1], c[2], out, errs)
		}
	}

	// An encrypted session is taken up again after a crash, so nothing is missed or told twice.
	s.Configure(configure(secure.Addr, own+pinned+ann))
	s.Start()
	wantValues(t, s, "value", map[string]string{"temp": "20.5"})
	s.Kill()
	s.Configure(strings.Replace(configure(secure.Addr, own+pinned+ann), "nodes: {", `nodes: {run: "ns=2;s=Run", `, 1))
	s.Start()
	wantValues(t, s, "value", map[string]string{"run": "true"})
	if got := readingsOn(s, "in/press/temp"); len(got) != 1 {
		t.Errorf("got %v", got)
	}
}
