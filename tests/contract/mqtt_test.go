package contract

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"

	"sluice/internal/wire/mqtt"
	"sluice/tests/harness"
)

func TestMQTTBridge(t *testing.T) {
	t.Parallel()
	certs, addr, passwords := newCertificates(t), harness.Addr(t), filepath.Join(t.TempDir(), "passwd")
	harness.Output(t, "", "mosquitto_passwd", "-b", "-c", passwords, harness.User, harness.Password)
	m := harness.StartMosquitto(t, "password_file "+passwords, "persistence true", "max_queued_messages 0", fmt.Sprint("max_packet_size ", sizeLimit),
		"listener "+harness.Port(addr)+" 127.0.0.1", "certfile "+string(certs.server.Cert), "keyfile "+string(certs.server.Key))
	settings := fmt.Sprintf("type: mqtt, client_id: gateway.TOPIC, address: %q, username: %s, password: %s", m.Addr, harness.User, harness.Password)
	secure := fmt.Sprintf("type: mqtt, address: %q, ", addr)

	// Each topic has a persistent session, which holds its messages until they are read.
	subscribe := func(t harness.T, topic string, args ...string) string {
		out, err := exec.Command(harness.Need(t, "mosquitto_sub"), append(args, "-h", "127.0.0.1", "-p", harness.Port(m.Addr),
			"-V", "5", "-c", "-x", "3600", "-q", "1", "-i", topic, "-t", strings.ReplaceAll(topic, ".", "/"))...).Output()
		const timedOut = 27
		if exit, ok := errors.AsType[*exec.ExitError](err); err != nil && (!ok || exit.ExitCode() != timedOut) {
			t.Fatalf("mosquitto_sub: %v", err)
		}
		return string(out)
	}
	d := destination{
		settings: settings,
		addrs:    []string{m.Addr},
		split:    mqttPackets, refuse: refusing(refusedPayload, mqttQuotaExceeded),
		login:  [2]string{strings.Replace(settings, harness.Password, wrongPassword, 1), settings},
		denied: "password",
		tls:    [2]string{secure + certs.doubting, secure + certs.trusting},
		create: func(t harness.T, topic string) { subscribe(t, topic, "-E") },
		read: keeping(func(t harness.T, topic string) (arrivals []harness.Arrival) {
			for line := range strings.Lines(subscribe(t, topic, "-W", "1", "-F", "%x %j")) {
				digits, text, _ := strings.Cut(line, " ")
				payload, err := hex.DecodeString(digits)
				if err != nil {
					t.Fatalf("%q: %v", line, err)
				}
				properties := gjson.Get(text, "properties")
				a := harness.Arrival{Payload: string(payload), Headers: map[string]string{"content-type": properties.Get("content-type").Str}}
				for name, value := range properties.Get("user-properties").Map() {
					a.Headers[name] = value.Str
				}
				a.Key = a.Headers["sluice-key"]
				arrivals = append(arrivals, a)
			}
			return arrivals
		}),
		// Mosquitto acknowledges from memory, so kill -9 would lose what no client can know it lost.
		kill:  func() { m.Signal(syscall.SIGTERM); _ = m.Wait() },
		start: m.Start,
	}
	t.Run("resumed", func(t *testing.T) { aResendInAResumedSessionKeepsItsPacketID(newTrial(t, d, "resumed").created()) })
	t.Run("filters", func(t *testing.T) { theBridgeSubscribesInPacketsThatAWSTakes(newTrial(t, d, "filters")) })
	t.Run("commands", func(t *testing.T) { aDeniedTopicRepeatsNoCommand(newTrial(t, d, "commands")) })
	t.Run("lookalike", func(t *testing.T) { aNewCommandThatLooksLikeAResendIsTaken(newTrial(t, d, "lookalike")) })
	for name, denial := range mqttDenials {
		t.Run(name, func(t *testing.T) { aTopicThatTheBrokerDeniesIsParked(newTrial(t, d, name).created(), denial) })
	}
	run(t, d, slowCase{"rate", theBridgeSlowsToABrokerThatDropsAboveARate})
}

func aResendInAResumedSessionKeepsItsPacketID(t *trial) {
	sent := make(chan mqtt.Publish, 8)
	l := startLine(t, mqttPackets, func(c *call, request []byte) []byte {
		if p, ok := publishIn(bytes.Clone(request)); ok {
			sent <- p
			if string(p.Message.Payload) == "twice" && c.line.struck.Add(1) == 1 {
				c.hangUp()
			}
		}
		return request
	})
	t.startSluice(l.reroute(t.settings) + ", subscribe: [commands]")
	for _, payload := range []string{"before", "twice", "after"} {
		t.publish(payload, "")
	}
	t.expect("before", "twice", "after")
	before, first, again, after := <-sent, <-sent, <-sent, <-sent
	if before.Dup || first.Dup || !again.Dup || after.Dup || again.ID != first.ID || after.ID == first.ID {
		t.Errorf("it sent %+v\n%+v\n%+v\n%+v", before, first, again, after)
	}
}
