package mqtt

import (
	"context"
	"net"
	"testing"
	"time"

	"sluice/internal/wire/mqtt"
)

func TestOnlyAckedPublishesWaitForATurnAndTheirClientIsKeptAlive(t *testing.T) {
	simulate(t, Config{}, func(t *testing.T, s *site) {
		server := New(s.cfg, s.Input, s.Broker)
		connect := func(id string, keepAlive uint16) *client {
			near, far := net.Pipe()
			s.Go(func(ctx context.Context) { server.ServeConn(ctx, far) })
			return newClient(t, near, mqtt.V311).connect(mqtt.Connect{Version: mqtt.V311, ClientID: id, CleanStart: true, KeepAlive: keepAlive})
		}
		for range maxTurns {
			server.turns <- struct{}{}
		}
		subscriber, waiting := connect("subscriber", 0), connect("waiting", 4)
		subscriber.subscribe(0, mqtt.Subscription{Filter: "t"})
		waiting.send(publish(1, 1, "t", "first"), publish(2, 1, "t", "second"))
		connect("prompt", 0).send(publish(0, 0, "t", "at most once"))
		subscriber.wantMessage("at most once")

		for began := time.Now(); time.Since(began) < 20*time.Second; {
			waiting.next(mqtt.PINGRESP)
		}
		subscriber.wantQuiet(time.Second / 2)
		<-server.turns
		waiting.wantAck(mqtt.PUBACK, 1)
		waiting.wantAck(mqtt.PUBACK, 2)
		subscriber.wantMessage("first")
		subscriber.wantMessage("second")
		want(t, "turns taken", len(server.turns), maxTurns-1)
	})
}
