package mqtt

import (
	"crypto/tls"
	"net"
	"strings"
	"testing"

	"github.com/quic-go/quic-go"

	"sluice/buffer"
	"sluice/internal/wire/mqtt"
	"sluice/tls/tlstest"
)

func TestTLSAndQUICShareAPortAndABroker(t *testing.T) {
	ca := tlstest.New(t)
	cfg := Config{QUIC: true}
	cfg.TLS = ca.Issue("gateway")
	s := newSite(t, cfg, buffer.Config{})
	addr := s.listen()
	secure, err := ca.Issue("device").Client()
	must(t, err)
	secure.NextProtos = []string{"mqtt"}

	overTLS, err := tls.Dial("tcp", addr, secure)
	must(t, err)
	qc, err := quic.DialAddr(t.Context(), addr, secure, nil)
	must(t, err)
	defer func() { _ = qc.CloseWithError(0, "") }()
	stream, err := qc.OpenStream()
	must(t, err)
	a := newClient(t, overTLS, mqtt.V5).connect(mqtt.Connect{Version: mqtt.V5})
	b := newClient(t, quicStream{stream, qc}, mqtt.V5).connect(mqtt.Connect{Version: mqtt.V5})

	large := strings.Repeat("x", 1<<20)
	for from, to := range map[*client]*client{a: b, b: a} {
		topic := to.connack.AssignedClientID
		to.subscribe(0, mqtt.Subscription{Filter: topic})
		from.send(publish(1, 1, topic, large))
		from.wantAck(mqtt.PUBACK, 1)
		to.wantMessage(large)
	}

	plain, err := net.Dial("tcp", addr)
	must(t, err)
	c := newClient(t, plain, mqtt.V311)
	c.write((&mqtt.Connect{Version: mqtt.V311, ClientID: "a"}).Append(nil))
	c.wantEnd(mqtt.Success)
	s.WantLog("does not look like a TLS handshake")

	s.Stop()
	a.wantEnd(mqtt.ServerShuttingDown)
	b.wantEnd(mqtt.ServerShuttingDown)
}

func TestARefusalReachesAClientThatIsStillSending(t *testing.T) {
	nc, err := net.Dial("tcp", newSite(t, Config{Protocol: Protocol{MaxPacket: 1024}}, buffer.Config{}).listen())
	must(t, err)
	c := newClient(t, nc, mqtt.V5).connect(mqtt.Connect{Version: mqtt.V5})
	_, _ = c.Write(publish(2, 1, "up/a", strings.Repeat("x", 1<<20)).Append(publish(1, 1, "up/a", "x").Append(nil, c.version), c.version))
	c.wantAck(mqtt.PUBACK, 1)
	c.wantEnd(mqtt.PacketTooLarge)
}
