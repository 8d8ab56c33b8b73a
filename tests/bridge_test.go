package tests

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"sluice/internal/load"
	"sluice/tests/harness"
	"sluice/tls/tlstest"
)

// startBridge routes everything from its devices out, and everything that comes in
// to its devices. The route "all" shows what it has admitted.
func startBridge(t *testing.T, settings string) (s *harness.Sluice, devices string) {
	t.Helper()
	devices = harness.Addr(t)
	return harness.StartSluice(t, fmt.Sprintf(`
site: plant
ingress:
  devices: {type: mqtt, listen: %q}
egress:
  old: {type: mqtt, %s}
  archive: {type: log}
routes:
  - {name: all, match: "#", to: [{egress: old}, {egress: subscribers}, {egress: archive}]}
`, devices, settings)), devices
}

// A mailSlot is a persistent session of mosquitto_sub, which collects while nobody reads.
type mailSlot struct {
	t    *testing.T
	args []string
}

func openMailSlot(t *testing.T, addr string, args ...string) mailSlot {
	t.Helper()
	slot := mailSlot{t, append([]string{"-h", "127.0.0.1", "-p", harness.Port(addr), "-c", "-i", "slot", "-q", "1", "-t", "#"}, args...)}
	harness.Output(t, "", "mosquitto_sub", append(slot.args, "-E")...)
	return slot
}

func (m mailSlot) read(n int, args ...string) []string {
	m.t.Helper()
	out := harness.Output(m.t, "", "mosquitto_sub", slices.Concat(m.args, []string{"-C", strconv.Itoa(n), "-W", "60"}, args)...)
	return strings.Split(strings.TrimSuffix(out, "\n"), "\n")
}

func (m mailSlot) want(payloads ...string) {
	m.t.Helper()
	if got := m.read(len(payloads)); !slices.Equal(got, payloads) {
		m.t.Fatalf("got %q, want %q", got, payloads)
	}
}

func TestBridgeCarriesOneTopicBothWaysWithNoEcho(t *testing.T) {
	for _, settings := range []string{`version: "5"`, `version: 3.1.1`, `version: 3.1.1, plain: true`} {
		t.Run(settings, func(t *testing.T) {
			t.Parallel()
			old := harness.StartMosquitto(t)
			s, devices := startBridge(t, fmt.Sprintf(`address: %q, subscribe: "#", %s`, old.Addr, settings))
			s.WaitLog("taking messages from the broker")
			here, there := openMailSlot(t, devices), openMailSlot(t, old.Addr)
			var want []string
			for _, step := range []struct{ addr, payload string }{
				{devices, "same"}, {old.Addr, "same"}, {devices, "out"}, {old.Addr, "in"}, {devices, "last"},
			} {
				harness.Publish(t, step.addr, "t/x", step.payload)
				want = append(want, step.payload)
				s.WaitStatus("egress.old.delivered", len(want))
				s.WaitStatus("egress.subscribers.delivered", len(want))
			}
			here.want(want...)
			there.want(want...)
		})
	}
}

func TestBridgeOn311TakesARetainedMessageOnceAcrossARestart(t *testing.T) {
	t.Parallel()
	old := harness.StartMosquitto(t)
	harness.Output(t, "", "mosquitto_pub", "-h", "127.0.0.1", "-p", harness.Port(old.Addr), "-q", "1", "-r", "-t", "cmd", "-m", "retained")
	s, _ := startBridge(t, fmt.Sprintf(`address: %q, subscribe: cmd, version: 3.1.1`, old.Addr))
	s.WaitStatus("ingress.old.details.connected", true)
	s.WaitStatus("egress.archive.delivered", 1)
	s.Stop()
	s.Start()
	s.WaitStatus("ingress.old.details.connected", true)
	harness.Publish(t, old.Addr, "cmd", "live")
	var got []string
	harness.Eventually(t, "the live message", func() bool {
		got = strings.Fields(s.Run("tail", "--from", "start", "--format", "payload"))
		return slices.Contains(got, "live")
	})
	if !slices.Equal(got, []string{"retained", "live"}) {
		t.Errorf("it has taken %q", got)
	}
}

func TestBridgeCarriesPropertiesOverTLSWithALogin(t *testing.T) {
	t.Parallel()
	ca, passwords := tlstest.New(t), filepath.Join(t.TempDir(), "passwd")
	pair, secure := ca.Issue("old"), harness.Addr(t)
	harness.Output(t, "", "mosquitto_passwd", "-b", "-c", passwords, "plant", "secret")
	old := harness.StartMosquitto(t, "password_file "+passwords,
		"listener "+harness.Port(secure)+" 127.0.0.1", "certfile "+string(pair.Cert), "keyfile "+string(pair.Key))
	there := openMailSlot(t, old.Addr, "-V", "5", "-x", "600")
	s, _ := startBridge(t, fmt.Sprintf(`address: %q, tls: {ca: %q}, username: plant, password: wrong`, secure, ca.Cert))
	s.Run("pub", "a/b", "x", "-H", "unit=rpm", "-H", "reply-to=r/1", "-H", "content-type=text/plain", "--expire", "1h")
	harness.Eventually(t, "status to name the login", func() bool {
		return strings.Contains(s.Status("egress.old.cause").String(), "check username and password")
	})
	s.Stop()
	text, err := os.ReadFile(s.File)
	if err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(s.File, []byte(strings.Replace(string(text), "wrong", "secret", 1)), 0o600); err != nil {
		t.Fatal(err)
	}
	s.Start()
	got := there.read(1, "-F", "%t %p %R %C %P|%E")[0]
	fields, expiry, _ := strings.Cut(got, "|")
	if left, _ := strconv.Atoi(expiry); left < 3000 || left > 3600 || !strings.HasPrefix(fields, "a/b x r/1 text/plain sluice-id:") ||
		!strings.HasSuffix(fields, " sluice-site:plant sluice-topic:a/b unit:rpm") {
		t.Fatalf("got %q", got)
	}
}

func TestBridgeMakesADeadLetterOfWhatTheBrokerWillNeverTake(t *testing.T) {
	// Mosquitto announces the first limit, and only enforces the second.
	for _, limit := range []string{"max_packet_size 1000", "message_size_limit 1000"} {
		t.Run(limit, func(t *testing.T) {
			t.Parallel()
			old := harness.StartMosquitto(t, limit)
			there := openMailSlot(t, old.Addr)
			s, devices := startBridge(t, fmt.Sprintf(`address: %q`, old.Addr))
			harness.Publish(t, devices, "t", "a", "b", strings.Repeat("x", 2000), "c", "d")
			s.WaitStatus("egress.old.dead", 1)
			harness.Publish(t, devices, "t", "last")
			there.want("a", "b", "c", "d", "last")
		})
	}
}

func TestBridgeParksATopicThatIsNotAuthorized(t *testing.T) {
	t.Parallel()
	acl := filepath.Join(t.TempDir(), "acl")
	allow := func(topics string) {
		if err := os.WriteFile(acl, []byte("topic read #\ntopic write "+topics+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	allow("open")
	old := harness.StartMosquitto(t, "acl_file "+acl)
	there := openMailSlot(t, old.Addr)
	s, devices := startBridge(t, fmt.Sprintf(`address: %q`, old.Addr))
	harness.Publish(t, devices, "denied", "a", "b")
	harness.Publish(t, devices, "open", "flows")
	harness.Publish(t, devices, "denied", "c")
	s.WaitStatus("egress.old.delivered", 1)
	harness.Eventually(t, "status to name the topic", func() bool {
		return strings.Contains(s.Status("egress.old").Raw, `let this client publish to \"denied\"`)
	})
	allow("#")
	old.Signal(syscall.SIGHUP)
	s.WaitStatus("egress.old.backlog", 0)
	there.want("flows", "a", "b", "c")
	s.WaitStatus("egress.old.dead", 0)
}

// Mosquitto hangs up on a tab in a string, and on a topic of more than 200 levels.
func TestBridgeIsNotHeldUpByWhatMosquittoHangsUpOn(t *testing.T) {
	for _, version := range []string{"5", "3.1.1"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			old, web := harness.StartMosquitto(t), harness.Addr(t)
			devices := harness.Addr(t)
			s := harness.StartSluice(t, fmt.Sprintf(`
site: plant
ingress: {devices: {type: mqtt, listen: %q}, web: {type: http, listen: %q}}
egress: {old: {type: mqtt, address: %q, version: %q}}
routes: [{name: all, match: "#", to: [{egress: old}]}]
`, devices, web, old.Addr, version))
			here, there := openMailSlot(t, devices, "-V", "5", "-x", "600"), openMailSlot(t, old.Addr)
			for i, topic := range []string{"a%09b", strings.Repeat("x/", 219) + "x", "after"} {
				req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+web+"/v1/publish/"+topic, strings.NewReader(strconv.Itoa(i)))
				if err != nil {
					t.Fatal(err)
				}
				req.Header.Set("Header-Note", "a\tb")
				resp, err := http.DefaultClient.Do(req)
				if err != nil || resp.Body.Close() != nil || resp.StatusCode != http.StatusAccepted {
					t.Fatalf("publishing to %s: %v, %v", topic, resp, err)
				}
			}
			s.WaitStatus("egress.old.backlog", 0)
			s.WaitStatus("egress.old.dead", 1)
			there.want("0", "2")
			if got := here.read(1, "-F", "%t %P")[0]; !strings.HasPrefix(got, "a_b ") || !strings.Contains(got, "note:base64:YQli") {
				t.Errorf("a subscriber got %q", got)
			}
		})
	}
}

func TestBridgeTriesItsAddressesInTurnAndOffersALPN(t *testing.T) {
	t.Parallel()
	ca, old := tlstest.New(t), harness.StartMosquitto(t)
	server, err := ca.Issue("old").Server()
	if err != nil {
		t.Fatal(err)
	}
	server.ClientAuth = tls.NoClientCert
	server.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if !slices.Equal(hello.SupportedProtos, []string{"x-amzn-mqtt-ca"}) {
			return nil, errors.New("not MQTT")
		}
		return nil, nil
	}
	listener, err := tls.Listen("tcp", "127.0.0.1:0", server)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			if broker, err := net.Dial("tcp", old.Addr); err == nil {
				go func() { _, _ = io.Copy(broker, client); _ = broker.Close() }()
				go func() { _, _ = io.Copy(client, broker); _ = client.Close() }()
			}
		}
	}()
	there := openMailSlot(t, old.Addr)
	_, devices := startBridge(t, fmt.Sprintf(`address: [%q, %q], tls: {ca: %q}, alpn: x-amzn-mqtt-ca`, harness.Addr(t), listener.Addr(), ca.Cert))
	harness.Publish(t, devices, "t", "by the second")
	there.want("by the second")
}

func TestBridgeLosesNothingOutWhenTheBrokerIsKilled(t *testing.T) {
	t.Parallel()
	// Mosquitto acknowledges from memory, so its own log is the record of what it was given.
	record := filepath.Join(t.TempDir(), "log")
	old := harness.StartMosquitto(t, "log_type debug", "log_dest file "+record)
	line := harness.StartProxy(t, old.Addr)
	line.Limit(200_000)
	devices := harness.Addr(t)
	s := harness.StartSluice(t, fmt.Sprintf(`
ingress: {devices: {type: mqtt, listen: %q}}
egress: {old: {type: mqtt, address: %q}}
routes: [{name: out, match: "#", to: [{egress: old, topic: "n/{payload.seq}"}]}]
`, devices, line.Addr))
	const count = 2000
	if _, err := (load.Fleet{Addr: devices, Count: count}).Start(t.Context()).Wait(t.Context()); err != nil {
		t.Fatal(err)
	}
	harness.Eventually(t, "some to be sent", func() bool { return line.Bytes() > 50_000 })
	line.Hold()
	old.Kill()
	line.Cut()
	if s.Status("egress.old.backlog").Int() == 0 {
		t.Fatal("the broker was killed too late")
	}
	old.Start()
	line.Limit(0)
	line.Resume()
	s.WaitStatus("egress.old.backlog", 0)
	text, err := os.ReadFile(record)
	if err != nil {
		t.Fatal(err)
	}
	next := 0
	for _, rest := range strings.Split(string(text), "'n/")[1:] {
		if seq, _, _ := strings.Cut(rest, "'"); seq == strconv.Itoa(next) {
			next++
		} else if n, _ := strconv.Atoi(seq); n > next {
			t.Fatalf("%d came before %d", n, next)
		}
	}
	if next != count {
		t.Fatalf("%d of %d arrived", next, count)
	}
}

func TestBridgeLosesNothingInWhenSluiceIsKilled(t *testing.T) {
	t.Parallel()
	old := harness.StartMosquitto(t, "max_queued_messages 0")
	s, _ := startBridge(t, fmt.Sprintf(`address: %q, subscribe: ["#"]`, old.Addr))
	s.WaitLog("taking messages from the broker")
	fleet := load.Fleet{Addr: old.Addr, Devices: 4, Rate: 500}.Start(t.Context())
	for range 2 {
		acked := fleet.Acked()
		harness.Eventually(t, "traffic", func() bool { return fleet.Acked() > acked+500 })
		s.Restart()
	}
	ledger, err := fleet.Stop(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	harness.Publish(t, old.Addr, "end", "end")
	var got []string
	harness.Eventually(t, "the last message", func() bool {
		got = strings.Fields(s.Run("tail", "--from", "start", "--format", "payload"))
		return slices.Contains(got, "end")
	})
	if r := ledger.Check(got[:len(got)-1]); r.Acked == 0 || r.Lost+r.Reordered+r.Foreign > 0 {
		t.Fatal(r)
	}
}

func TestALoopThroughTwoBrokersEnds(t *testing.T) {
	t.Parallel()
	old, devices := harness.StartMosquitto(t), harness.Addr(t)
	s := harness.StartSluice(t, fmt.Sprintf(`
site: plant
ingress: {devices: {type: mqtt, listen: %q}}
egress:
  out:  {type: mqtt, address: %[2]q}
  back: {type: mqtt, address: %[2]q, subscribe: ["#"]}
routes: [{name: all, match: "#", to: [{egress: out}]}]
`, devices, old.Addr))
	s.WaitLog("taking messages from the broker")
	harness.Publish(t, devices, "t", "x")
	harness.Eventually(t, "the message to be turned back", func() bool {
		return strings.Contains(s.Status("@dig:looped").Raw, "1")
	})
	s.WaitStatus("egress.out.delivered", 1)
}
