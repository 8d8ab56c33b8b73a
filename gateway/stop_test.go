package gateway

import (
	"bytes"
	"io"
	"net"
	"testing"
	"time"

	"sluice/internal/message"
	"sluice/internal/wire/mqtt"
)

func TestStopSendsTheAcksThatWaitForTheSyncInterval(t *testing.T) {
	g := start(t, parse(t, t.TempDir(), `
buffer: {sync_interval: 10s}
ingress: {a: {type: mqtt, listen: '127.0.0.1:0'}}
egress: {archive: {type: log}}
routes: [{name: all, match: '#', sync: true, to: [{egress: archive}]}]`))
	conn, err := net.Dial("tcp", g.Addr("a"))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	packets := (&mqtt.Connect{Version: mqtt.V311, ClientID: "a", CleanStart: true}).Append(nil)
	packets = (&mqtt.Publish{ID: 7, Message: message.Message{QoS: 1, Topic: "t"}}).Append(packets, mqtt.V311)
	if _, err := conn.Write(packets); err != nil {
		t.Fatal(err)
	}
	for deadline := time.Now().Add(time.Minute); g.Status().Ingress["a"].Accepted == 0; <-time.After(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the message was not accepted")
		}
	}
	if err := g.Stop(); err != nil {
		t.Fatal(err)
	}
	if got, _ := io.ReadAll(conn); !bytes.HasSuffix(got, mqtt.Ack{Type: mqtt.PUBACK, ID: 7}.Append(nil, mqtt.V311)) {
		t.Errorf("the client got % x", got)
	}
}
