package tests

import (
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"

	"sluice/tests/harness"
)

// answerGarbage takes over a server's port until the function that it returns is called.
func answerGarbage(t *testing.T, addr string) (stop func()) {
	t.Helper()
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				_, _ = io.WriteString(conn, strings.Repeat("\xffno such protocol", 20))
				_, _ = io.Copy(io.Discard, conn)
			}()
		}
	}()
	stop = func() { _ = listener.Close() }
	t.Cleanup(stop)
	return stop
}

// A faultyServer is one that a test can freeze, kill and start again.
type faultyServer struct {
	addr                      string
	freeze, thaw, kill, start func()
	frozen, garbled           string // what status then says
}

func faultyPLC(plc *harness.PLC, frozen, garbled string) faultyServer {
	return faultyServer{
		addr: plc.Addr, frozen: frozen, garbled: garbled, start: plc.Start, kill: func() { plc.Kill() },
		freeze: func() { plc.Signal(syscall.SIGSTOP) }, thaw: func() { plc.Signal(syscall.SIGCONT) },
	}
}

// outlastFaults puts the source "in" through every fault, and watches one of its topics. A busy
// machine may add an outage, so it requires only that good and bad take turns.
func outlastFaults(t *testing.T, s *harness.Sluice, server faultyServer, topic string) {
	t.Helper()
	reach := func(cause, quality string, outages int) {
		t.Helper()
		harness.Eventually(t, fmt.Sprintf("the cause %q and a %s reading", cause, quality), func() bool {
			if got := s.Status("ingress.in.cause").Str; !strings.Contains(got, cause) || (got == "") != (cause == "") {
				return false
			}
			steps := history(readingsOn(s, topic))
			return strings.HasSuffix(steps, quality) && strings.Count(steps, "bad") >= outages
		})
	}
	reach("", "good", 0)
	server.freeze()
	reach(server.frozen, "bad", 1)
	harness.Eventually(t, "a finding with the cause", func() bool { return strings.Contains(s.Status("attention").Raw, server.frozen) })
	server.thaw()
	reach("", "good", 1)

	server.kill()
	reach("connection refused", "bad", 2)
	stop, before := answerGarbage(t, server.addr), readingsOn(s, "")
	s.Restart()
	reach(server.garbled, "bad", 2)
	stop()
	server.start()
	reach("", "good", 2)
	s.Restart()
	reach("", "good", 2)

	if steps := history(readingsOn(s, topic)); strings.Contains(steps, "bad, bad") {
		t.Errorf("an outage gave more than one reading: %s", steps)
	}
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

// wantValues waits until the newest reading of each name has these fields.
func wantValues(t *testing.T, s *harness.Sluice, fields string, want map[string]string) {
	t.Helper()
	got := map[string]string{}
	defer func() {
		if t.Failed() {
			t.Logf("got %v", got)
		}
	}()
	harness.Eventually(t, fmt.Sprint(want), func() bool {
		for _, r := range readingsOn(s, "") {
			if !r.Get("result").Exists() {
				got[r.Get("name").Str] = r.Get(fields).Raw
			}
		}
		for name, value := range want {
			if got[name] != value {
				return false
			}
		}
		return true
	})
}

// sendCommand publishes a command that expires after so many seconds, with the reply address "answers/ID".
func sendCommand(t *testing.T, devices, id, topic, payload string, expiry int) {
	t.Helper()
	harness.Output(t, "", "mosquitto_pub", "-h", "127.0.0.1", "-p", harness.Port(devices), "-V", "5", "-q", "1", "-t", topic, "-m", payload,
		"-D", "publish", "response-topic", "answers/"+id, "-D", "publish", "message-expiry-interval", fmt.Sprint(expiry))
}

func wantResult(t *testing.T, s *harness.Sluice, id, result, cause string) {
	t.Helper()
	var got []gjson.Result
	harness.Eventually(t, "the result of "+id, func() bool {
		got = readingsOn(s, "answers/"+id)
		return len(got) > 0
	})
	if len(got) != 1 || got[0].Get("result").Str != result || !strings.Contains(got[0].Get("error").Str, cause) {
		t.Errorf("%s: got %v, want %s with %q", id, got, result, cause)
	}
}

// commandRoutes ends a config whose last ingress is the source "in".
func commandRoutes(devices string) string {
	return fmt.Sprintf(`
  devices: {type: mqtt, listen: %q}
egress: {archive: {type: log}}
routes:
  - {name: all, from: [in], match: "#", to: [{egress: archive}]}
  - {name: set, from: [devices], match: "set/#", to: [{egress: in}]}
`, devices)
}

func TestModbusOutlastsADevicesFaultsAndItsOwnCrash(t *testing.T) {
	t.Parallel()
	plc := harness.StartModbus(t)
	s := harness.StartSluice(t, fmt.Sprintf(
		"ingress: {in: {type: modbus, address: %q, every: 200ms, timeout: 1s, points: {temp: {holding: 0, type: int16, scale: 0.1}}}}", plc.Addr)+archiveAll)
	outlastFaults(t, s, faultyPLC(plc, "no answer within", "is not Modbus TCP"), "in/"+plc.Addr+"/temp")
}

func TestModbusReadsEveryTableAndWritesOnce(t *testing.T) {
	t.Parallel()
	plc, devices := harness.StartModbus(t), harness.Addr(t)
	s := harness.StartSluice(t, fmt.Sprintf(`
ingress:
  in:
    type: modbus
    address: %q
    source: press
    every: 300ms
    timeout: 1m
    points:
      temp:    {holding: 0, type: int16, scale: 0.1, unit: C, writable: true}
      big:     {holding: 1, type: float32}
      little:  {holding: 3, type: float32, byte_order: little, word_order: little, writable: true}
      label:   {holding: 5, type: string, length: 6}
      alarm:   {holding: 8, bit: 2}
      hang:    {holding: 30, writable: true}
      last:    {holding: 31}
      missing: {holding: 32, writable: true}
      count:   {input: 0, type: int32}
      run:     {coil: 0, writable: true}
      door:    {discrete: 0}
      other:   {holding: 0, unit_id: 7}`, plc.Addr)+commandRoutes(devices))
	wantValues(t, s, "[source,value,quality,tags.unit]", map[string]string{
		"temp": `["press",20.5,"good","C"]`, "big": `["press",1.5,"good"]`, "little": `["press",2.5,"good"]`, "label": `["press","press","good"]`,
		"alarm": `["press",true,"good"]`, "last": `["press",0,"good"]`, "missing": `["press",null,"bad"]`, "count": `["press",-70000,"good"]`,
		"run": `["press",true,"good"]`, "door": `["press",false,"good"]`, "other": `["press@7",77,"good"]`,
	})
	partly := harness.StartSluice(t, fmt.Sprintf("ingress: {in: {type: modbus, address: %q, timeout: 1m, points: {a: {holding: 0}, b: {holding: 32}}}}", plc.Addr)+archiveAll)
	harness.Eventually(t, "a warning, and no outage", func() bool { return strings.Contains(partly.Status("attention").Raw, "cannot read some of its points") })
	partly.Kill()
	if out, _, _ := s.Try("doctor", "--timeout", "1m"); !strings.Contains(out, `missing: the device answers with the exception "illegal data address"`) || !strings.Contains(out, "press@7 answers") {
		t.Errorf("the doctor says:\n%s", out)
	}
	if out := s.Run("browse", "in"); !strings.Contains(out, "holding_0: {holding: 0}") || !strings.Contains(out, "# 205 (0x00cd)") || strings.Contains(out, "holding_32") {
		t.Errorf("browse says:\n%s", out)
	}

	local := listenForCommands(t, devices, "answers/temp")
	for _, c := range [][4]string{
		{"temp", `{"value":-1.5}`, "written", ""}, {"little", "7.25", "written", ""}, {"run", "OFF", "written", ""},
		{"big", "1", "refused", "not marked as writable"}, {"nothing", "1", "refused", "name of a point"}, {"missing", "1", "refused", "illegal data address"},
	} {
		sendCommand(t, devices, c[0], "set/"+c[0], c[1], 600)
		wantResult(t, s, c[0], c[2], c[3])
	}
	wantValues(t, s, "value", map[string]string{"temp": "-1.5", "little": "7.25", "run": "false", "big": "1.5"})
	harness.Eventually(t, "a result for the local subscriber", func() bool {
		local.mu.Lock()
		defer local.mu.Unlock()
		return len(local.payloads) == 1
	})

	// The device takes this write and never answers.
	sendCommand(t, devices, "doubt", "set/hang", "5", 600)
	plc.WaitLog("write 30 [5]")
	s.Kill()
	plc.Kill()
	s.Start()
	wantResult(t, s, "doubt", "in_doubt", "stopped during the write")
	sendCommand(t, devices, "late", "set/temp", "1", 1)
	sendCommand(t, devices, "waits", "set/temp", "2", 600)
	wantResult(t, s, "late", "expired", "")
	plc.Start()
	wantResult(t, s, "waits", "written", "")
	plc.WaitLog("write 0 [20]")
	if strings.Count(plc.Log(), "write ") != 1 {
		t.Errorf("a write was repeated, or made after its expiry:\n%s", plc.Log())
	}
	wantResult(t, s, "temp", "written", "")
}
