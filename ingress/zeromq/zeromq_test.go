package zeromq

import (
	"context"
	"net"
	"slices"
	"testing"
	"time"

	"sluice/broker"
	"sluice/buffer"
	"sluice/ingress"
	"sluice/ingress/ingresstest"
	"sluice/message"
	"sluice/tests/harness"
	"sluice/wire/zmtp"
)

// The last message before the ping is one that no route takes, so it has no commit to wait for.
func TestAPingIsAnsweredOnlyOnceAllBeforeItIsOnDisk(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	site := ingresstest.New(t, buffer.Config{SyncInterval: 500 * time.Millisecond}, broker.Config{})
	s, err := Listen(Config{Socket: "pull", Endpoint: ingress.Endpoint{Listen: "127.0.0.1:0"}}, site.Door)
	must(err)
	site.Go(func(ctx context.Context) { _ = s.Serve(ctx) })
	conn, err := (&zmtp.Peer{Address: s.(net.Listener).Addr().String()}).Dial(t.Context(), "push", 1<<10)
	must(err)
	defer conn.Close()

	site.Publish(message.Message{Topic: "$queue/starts-the-interval"})
	for i, topic := range []string{"up/a", "unrouted"} {
		conn.Send([]byte(topic), []byte("x"))
		must(conn.Flush())
		harness.Eventually(t, topic+" is submitted", func() bool { return site.Door.Stats().Accepted == uint64(i+2) })
	}
	must(conn.Ping())
	answer, err := conn.Receive()
	must(err)
	site.CutPower()
	if stored := site.DrainPayloads(); answer.Command != zmtp.Pong || !slices.Equal(stored, []string{"x"}) {
		t.Errorf("after a %q, the disk has %q", answer.Command, stored)
	}
}
