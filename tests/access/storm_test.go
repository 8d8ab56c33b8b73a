package access

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"sync"
	"testing"
	"time"

	"sluice/internal/load"
	"sluice/internal/message"
	"sluice/internal/wire/mqtt"
	"sluice/tests/harness"
	"sluice/tls"
)

func TestTwoThousandTLSClientsReturnAfterARestart(t *testing.T) {
	const fleet = 2000
	addr := harness.Addr(t)
	s := newSite(t, "pattern write telemetry/%c/#", "fleet", "ann").start(plain + fmt.Sprintf(
		"  fleet: {type: mqtt, listen: %q, tls: {cert: gateway.pem, key: gateway-key.pem}, auth: {passwords: passwd, acl: acl}}", addr))
	secure, err := (&tls.Config{CA: s.ca.Cert, ServerName: "localhost"}).Client()
	must(t, err)
	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	run := load.Fleet{Addr: addr, Login: load.Login{User: "fleet", Password: password, TLS: secure}, Devices: fleet, Rate: 0.1}.Start(ctx)
	harness.Within(t, 3*patience, "the fleet to connect", func() bool { return run.Connections() >= fleet })

	before := run.Connections()
	s.restart()
	ann, probe := s.mqtt("ann", "ann"), login{}.httpClient(t)
	harness.Within(t, 3*patience, "the fleet to return", func() bool {
		must(t, ann.SetDeadline(time.Now().Add(patience)))
		must(t, ann.publish("telemetry/ann/x", ""))
		response, err := probe.Get("http://" + s.AdminAddr() + "/healthz")
		must(t, err)
		if must(t, response.Body.Close()); response.StatusCode != http.StatusOK {
			t.Fatalf("the health check says %s", response.Status)
		}
		return run.Connections() >= before+fleet && s.Status().Ingress["fleet"].Connections == fleet
	})
}

func TestLargePacketsTakeTurnsAtTheMemoryForThem(t *testing.T) {
	s := newSite(t, "pattern #", "ann").start("limits: {receive_memory: 1MiB}" + plain)
	large := mqtt.Publish{ID: 1, Message: message.Message{Topic: "x", QoS: 1, Payload: bytes.Repeat([]byte("x"), 900<<10)}}
	var all sync.WaitGroup
	for i := range 4 {
		c, web := s.mqtt("ann", fmt.Sprint(i)), s.http("ann")
		all.Go(func() {
			for range 3 {
				_, err := web.do(http.MethodPost, "/v1/publish/x", large.Message.Payload)
				if sendErr := c.send(large); err != nil || sendErr != nil {
					t.Error(err, sendErr)
				}
			}
		})
	}
	all.Wait()
}

func TestAllListenersShareOneLimitOnConnections(t *testing.T) {
	s := newSite(t, "pattern #", "ann").start("limits: {max_connections: 1}" + plain + `
  stomp: {type: stomp, listen: "127.0.0.1:0", proxy_from: [127.0.0.1]}
  grpc: {type: grpc, listen: "127.0.0.1:0"}
  syslog: {type: syslog, listen: "127.0.0.1:0"}
  zeromq: {type: zeromq, listen: "127.0.0.1:0"}
  secure: {type: mqtt, listen: "127.0.0.1:0", quic: true, tls: {cert: gateway.pem, key: gateway-key.pem}}
  sites: {type: link, listen: "127.0.0.1:0", tls: {cert: gateway.pem, key: gateway-key.pem, ca: ca.pem}}`)
	secure, err := (&tls.Config{CA: s.ca.Cert, ServerName: "localhost"}).Client()
	must(t, err)
	// visit says nothing, and returns when the listener has hung up.
	visit := func(listener string) {
		conn, err := overTCP(t, login{addr: s.Addr(listener)})
		must(t, err)
		_ = conn.(*net.TCPConn).CloseWrite() // it may have already
		_, _ = io.ReadAll(conn)
	}
	refusedBy := func(listener string) bool {
		return regexp.MustCompile("ingress=" + listener + " .*raise limits.max_connections").MatchString(s.read("log"))
	}

	// Each must give its place back, or there would be none for ann.
	for listener := range s.Status().Ingress {
		visit(listener)
	}
	harness.Eventually(t, "room for a QUIC connection", func() bool {
		conn, err := overQUIC(t, login{addr: s.Addr("secure"), tls: secure})
		return err == nil && conn.(quicConn).CloseWithError(0, "") == nil
	})
	var ann *mqttClient
	harness.Eventually(t, "room for a client", func() bool {
		ann, err = s.tryMQTT("ann", "ann", mqtt.Connect{})
		return err == nil
	})

	for listener, before := range s.Status().Ingress {
		if visit(listener); !refusedBy(listener) || s.Status().Ingress[listener].Refused <= before.Refused {
			t.Errorf("%s did not log and count a refusal", listener)
		}
	}
	for _, listener := range []string{"secure", "sites"} {
		_, err := overQUIC(t, login{addr: s.Addr(listener), tls: secure})
		wantRefusal(t, err, "CONNECTION_REFUSED")
	}
	must(t, ann.publish("x", ""))
	health, err := login{}.httpClient(t).Get("http://" + s.AdminAddr() + "/healthz")
	must(t, err)
	must(t, health.Body.Close())
}
