package tests

import (
	"context"
	"fmt"
	"net"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"
	paho3 "github.com/eclipse/paho.mqtt.golang"

	"sluice/internal/load"
	"sluice/internal/message"
	"sluice/internal/wire/mqtt"
	"sluice/tests/harness"
	"sluice/tls/tlstest"
)

// mqttSite is a gateway with one MQTT listener, which logs telemetry/#.
type mqttSite struct {
	*harness.Sluice
	t    *testing.T
	addr string
}

func startMQTTSite(t *testing.T, settings string) mqttSite {
	addr := harness.Addr(t)
	return mqttSite{harness.StartSluice(t, fmt.Sprintf(`
ingress: {devices: {type: mqtt, listen: %q%s}}
egress: {archive: {type: log}}
routes: [{name: all, match: "telemetry/#", to: [{egress: archive}]}]
`, addr, settings)), t, addr}
}

// mosquitto runs mosquitto_pub or mosquitto_sub with arguments that have no spaces.
func (s mqttSite) mosquitto(tool, args string) string {
	s.t.Helper()
	return harness.Output(s.t, "", "mosquitto_"+tool, strings.Fields("-h 127.0.0.1 -p "+harness.Port(s.addr)+" "+args)...)
}

func (s mqttSite) logged() []string {
	s.WaitStatus("egress.archive.backlog", 0)
	return strings.Fields(s.Run("tail", "--from", "start", "--format", "payload"))
}

func TestMQTTSessionsOfEveryVersionSurviveAKill(t *testing.T) {
	ca := tlstest.New(t)
	server, device := ca.Issue("gateway"), ca.Issue("device")
	s := startMQTTSite(t, fmt.Sprintf(", tls: {cert: %q, key: %q, ca: %q}", server.Cert, server.Key, ca.Cert))
	as := func(version string) string {
		return fmt.Sprintf("--cafile %s --cert %s --key %s -V %s ", ca.Cert, device.Cert, device.Key, version)
	}
	versions := []string{"31", "311", "5"}
	for _, v := range versions {
		s.mosquitto("sub", as(v)+"-c -q 2 -t telemetry/# -E -i session-"+v)
	}
	var sent []string
	for _, v := range versions {
		for _, qos := range []string{"1", "2"} {
			sent = append(sent, v+"@"+qos)
			s.mosquitto("pub", as(v)+"-r -t telemetry/a -q "+qos+" -m "+v+"@"+qos)
		}
	}
	s.Restart()

	for _, v := range versions {
		// Mosquitto's client prints a QoS 2 message at its release, which may be late.
		got := strings.Fields(s.mosquitto("sub", as(v)+"-c -q 2 -t nothing -C 6 -W 60 -i session-"+v))
		if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(sent))) {
			t.Errorf("the session in version %s got %q, want %q", v, got, sent)
		}
	}
	if got := s.mosquitto("sub", as("5")+"-t telemetry/+ -C 1 -W 60 -F %r:%p"); got != "1:5@2\n" {
		t.Errorf("the retained message is %q", got)
	}
	if got := s.logged(); !slices.Equal(got, sent) {
		t.Errorf("logged %q, want %q", got, sent)
	}
}

// TestMQTTQoS2IsOnceAcrossKills stops an exchange of 20 messages at each of its
// steps, and resumes as a client does that has not seen the answers.
func TestMQTTQoS2IsOnceAcrossKills(t *testing.T) {
	s := startMQTTSite(t, "")
	var sent []string
	for cut := range 4 {
		var publishes, releases []byte
		for id := uint16(1); id <= 20; id++ {
			sent = append(sent, fmt.Sprintf("%d.%d", cut, id))
			m := message.Message{Topic: "telemetry/a", QoS: 2, Payload: []byte(sent[len(sent)-1])}
			publishes = (&mqtt.Publish{ID: id, Message: m}).Append(publishes, mqtt.V311)
			releases = mqtt.Ack{Type: mqtt.PUBREL, ID: id}.Append(releases, mqtt.V311)
		}
		steps := []mqttStep{{send: publishes}, {await: mqtt.PUBREC, n: 20}, {send: releases}, {await: mqtt.PUBCOMP, n: 20}}
		s.converse(steps[:cut+1])
		s.Restart()
		s.converse(steps[cut&^1:])
	}
	if got := s.logged(); !slices.Equal(got, sent) {
		t.Errorf("logged %q, want %q", got, sent)
	}
}

type mqttStep struct {
	send  []byte
	await mqtt.Type
	n     int
}

// converse connects, takes the steps, and leaves the connection open.
func (s mqttSite) converse(steps []mqttStep) {
	conn := s.dial()
	r := mqtt.NewReader(conn, mqtt.DefaultMaxPacket)
	connect := mqttStep{(&mqtt.Connect{Version: mqtt.V311, ClientID: "device"}).Append(nil), mqtt.CONNACK, 1}
	for _, step := range append([]mqttStep{connect}, steps...) {
		if _, err := conn.Write(step.send); err != nil {
			s.t.Fatal(err)
		}
		for range step.n {
			if f, err := r.Read(); err != nil || f.Type() != step.await {
				s.t.Fatalf("got %v, %v; want %v", f.Type(), err, step.await)
			}
		}
	}
}

func (s mqttSite) dial() net.Conn {
	conn, err := net.Dial("tcp", s.addr)
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(harness.Patience))
	return conn
}

func TestMQTTPahoResumesQoS2AcrossAKill(t *testing.T) {
	s := startMQTTSite(t, "")
	const n = 2000
	// Paho for Python sends again what was in flight, by itself, when it reconnects.
	device := harness.Start(t, exec.Command(harness.Python(t, "paho.mqtt.client"), "-u", "-c", `
import sys, threading, paho.mqtt.client as mqtt
api = [mqtt.CallbackAPIVersion.VERSION2] if hasattr(mqtt, "CallbackAPIVersion") else []
c, n, completed, done = mqtt.Client(*api, client_id="device", clean_session=False), int(sys.argv[2]), [], threading.Event()
def on_publish(*_):
    completed.append(1)
    if len(completed) == 100:
        print("under way")
    if len(completed) == n:
        done.set()
c.on_publish = on_publish
c.connect("127.0.0.1", int(sys.argv[1]))
for i in range(n):
    c.publish("telemetry/a", str(i), qos=2)
c.loop_start()
sys.exit(not done.wait(80))
`, harness.Port(s.addr), strconv.Itoa(n)))
	device.WaitLog("under way")
	s.Restart()
	if err := device.Wait(); err != nil {
		t.Fatal(err)
	}
	got := s.logged()
	if distinct := slices.Compact(slices.Sorted(slices.Values(got))); len(got) != n || len(distinct) != n {
		t.Errorf("logged %d messages, %d of them distinct; want %d", len(got), len(distinct), n)
	}
}

func TestMQTTRequestAndResponseWithPaho(t *testing.T) {
	s := startMQTTSite(t, "")
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	requests := make(chan *paho.Publish, 1)
	server := paho.NewClient(paho.ClientConfig{Conn: s.dial(), OnPublishReceived: []func(paho.PublishReceived) (bool, error){
		func(r paho.PublishReceived) (bool, error) { requests <- r.Packet; return true, nil },
	}})
	if _, err := server.Connect(ctx, &paho.Connect{CleanStart: true}); err != nil {
		t.Fatal(err)
	}
	if _, err := server.Subscribe(ctx, &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: "$share/g/ask", QoS: 2}}}); err != nil {
		t.Fatal(err)
	}
	go func() {
		select {
		case r := <-requests:
			_, _ = server.Publish(ctx, &paho.Publish{
				Topic: r.Properties.ResponseTopic, QoS: 1, Payload: []byte(string(r.Payload) + " in " + r.Properties.User.Get("unit")),
				Properties: &paho.PublishProperties{CorrelationData: r.Properties.CorrelationData},
			})
		case <-ctx.Done():
		}
	}()
	got := s.mosquitto("rr", "-t ask -e answer -q 2 -m pressure -W 60 -F %D:%p -D publish correlation-data 42 -D publish user-property unit bar")
	if got != "42:pressure in bar\n" {
		t.Errorf("the answer is %q", got)
	}
}

func TestMQTTServesMosquittosBridgeWithoutAnEcho(t *testing.T) {
	s := startMQTTSite(t, "")
	s.mosquitto("pub", "-t telemetry/down -q 1 -r -m down")
	old := mqttSite{t: t, addr: harness.StartMosquitto(t, "connection up", "address "+s.addr, "topic telemetry/# both 1").Addr}
	old.mosquitto("sub", "-t telemetry/down -C 1 -W 60") // so the bridge is up
	const watcher = "-t telemetry/+ -c -i watcher -q 1 -R "
	old.mosquitto("sub", watcher+"-E")
	old.mosquitto("pub", "-t telemetry/a -q 1 -m up")
	harness.Eventually(t, "the bridged message", func() bool { return slices.Contains(s.logged(), "up") })
	s.mosquitto("pub", "-t telemetry/a -q 1 -m last")
	if got := old.mosquitto("sub", watcher+"-C 2 -W 60"); got != "up\nlast\n" {
		t.Errorf("Mosquitto's subscriber got %q", got)
	}
}

func TestMQTTDevicesTalkWhileTheLanesAreFull(t *testing.T) {
	addr := harness.Addr(t)
	s := mqttSite{harness.StartSluice(t, fmt.Sprintf(`
buffer: {max_size: 16MiB}
ingress: {devices: {type: mqtt, listen: %q}}
egress: {core: {type: kafka, brokers: [%q]}}
routes: [{name: up, match: "telemetry/#", to: [{egress: core}]}]
`, addr, harness.Addr(t))), t, addr}
	load.Fleet{Addr: addr, Devices: 4, Size: 32 << 10}.Start(t.Context())
	s.WaitStatus("buffer.full", true)

	opened := make(chan string, 1)
	valve := paho3.NewClient(paho3.NewClientOptions().AddBroker("tcp://" + addr).SetClientID("valve").SetCleanSession(false))
	for _, step := range []func() paho3.Token{valve.Connect, func() paho3.Token {
		return valve.Subscribe("plant/valve", 2, func(_ paho3.Client, m paho3.Message) { opened <- string(m.Payload()) })
	}} {
		if token := step(); !token.WaitTimeout(harness.Patience) || token.Error() != nil {
			t.Fatalf("the valve could not subscribe: %v", token.Error())
		}
	}
	defer valve.Disconnect(0)
	waiting := valve.Publish("telemetry/valve", 1, false, "pushed back")
	for qos := range 3 {
		s.mosquitto("pub", fmt.Sprintf("-t plant/valve -q %d -m open-%d", qos, qos))
		harness.Eventually(t, "the valve's command", func() bool { return len(opened) > 0 })
		if got := <-opened; got != fmt.Sprint("open-", qos) {
			t.Errorf("at QoS %d the valve got %q", qos, got)
		}
	}
	if waiting.WaitTimeout(0) {
		t.Errorf("a message for the full lane was answered: %v", waiting.Error())
	}
}
