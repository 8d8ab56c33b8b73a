package stomp

import (
	"context"
	cryptotls "crypto/tls"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"sluice/buffer"
	"sluice/buffer/simdisk"
	"sluice/ingress"
	"sluice/ingress/ingresstest"
	"sluice/internal/broker"
	wire "sluice/internal/wire/stomp"
	"sluice/tls/tlstest"
)

func TestReceiptsComeInOrderAndSurviveAPowerCut(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		c, began := s.connect(), time.Now()
		var bodies []string
		for i := range 500 {
			bodies = append(bodies, fmt.Sprint(i))
			c.write(frame(fmt.Sprintf("SEND destination:/topic/up.a receipt:%d", i), bodies[i]))
		}
		for i := range bodies {
			c.expect(fmt.Sprintf("RECEIPT receipt-id:%d", i))
		}
		if took := time.Since(began); took > 2*time.Second {
			t.Errorf("the sends did not share syncs: they took %v", took)
		}
		s.CutPower()
		s.expectStored(strings.Join(bodies, " "))
	})
}

func TestDisconnectsReceiptCoversEarlierSends(t *testing.T) {
	simulate(t, func(_ *testing.T, s *site) {
		c := s.connect()
		c.write(frame("SEND destination:/topic/up.a", "unreceipted"))
		c.do("DISCONNECT", "")
		s.CutPower()
		s.expectStored("unreceipted")
	})
}

func TestAReceiptCoversEarlierSendsThoughTheLastWroteNothing(t *testing.T) {
	simulate(t, func(_ *testing.T, s *site) {
		c := s.connect()
		c.do("SEND destination:/topic/up.a", "first") // the next sync is now a second away
		c.write(frame("SEND destination:/topic/up.a", "unreceipted"))
		synctest.Wait()
		c.write(frame("SEND destination:/topic/unrouted", "x"))
		c.do("DISCONNECT", "")
		s.CutPower()
		s.expectStored("first unreceipted")
	})
}

func TestFailedSyncGivesNoReceipt(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		s.Disk.Inject(func(string, string) simdisk.Fault { return simdisk.IOError })
		c := s.connect()
		c.write(frame("SEND destination:/topic/up.a receipt:1", "x"))
		for f := range c.frames {
			if f.Command != wire.Error {
				t.Errorf("got %s", f.Command)
			}
		}
	})
}

func TestStoppingSendsTheReceiptsThatAreOwed(t *testing.T) {
	simulate(t, func(_ *testing.T, s *site) {
		c := s.connect()
		c.write(frame("SEND destination:/topic/up.a receipt:1", "x"))
		synctest.Wait()
		s.Stop()
		c.expect("RECEIPT receipt-id:1")
		c.expectError("stopping")
		s.Start()
		s.expectStored("x")
	})
}

func TestFullBufferHoldsReceiptsWhileOthersTalk(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		c, sent := s.connect(), 0
		for full := false; !full; full = len(c.arrived()) == 0 {
			if sent++; sent > 100 {
				t.Fatal("the buffer never filled")
			}
			c.write(frame("SEND destination:/topic/up.a receipt:1", strings.Repeat("x", 200_000)))
		}
		local := s.connect()
		local.do("SUBSCRIBE id:1 destination:/topic/local", "")
		s.connect().do("SEND destination:/topic/local", "hello")
		local.expectBodies("hello")

		stored := len(s.Drain())
		c.expect("RECEIPT")
		if stored += len(s.Drain()); stored != sent {
			t.Errorf("stored %d of %d", stored, sent)
		}
	})
}

func TestFaultsNameTheCauseAndStoreNothing(t *testing.T) {
	repeat := func(n int, head string) (frames string) {
		for i := range n {
			frames += frame(fmt.Sprintf(head, i), "")
		}
		return frames
	}
	for _, c := range []struct{ frames, cause string }{
		{frame("SEND", "bad"), "needs a destination"},
		{frame("SEND destination:/topic/", "bad"), "topic is empty"},
		{frame("SEND destination:/queue/", "bad"), "topic is empty"},
		{frame("SEND destination:/topic/up.#", "bad"), "only a filter"},
		{frame("SEND destination:/topic/up.a reply-to:/topic/+", "bad"), "cannot reply to"},
		{frame("SEND destination:/topic/up.a expiration:soon", "bad"), "milliseconds"},
		{frame("SEND destination:/topic/up.a content-length:2", "bad"), "content-length"},
		{frame("SEND destination:/topic/up.a content-length:999999999", ""), "limit of 4194304 bytes"},
		{frame(`SEND destination:/topic/up.a a:\t`, "bad"), "undefined escape"},
		{frame("SEND destination:/topic/up.a transaction:t", "bad"), "send BEGIN"},
		{frame("send destination:/topic/up.a", "bad"), `"send" is not a STOMP command`},
		{frame("CONNECT", ""), "cannot send CONNECT"},
		{frame("BEGIN transaction:t", "bad"), "cannot have a body"},
		{frame("BEGIN", ""), "needs a transaction"},
		{frame("COMMIT transaction:t", ""), "no transaction"},
		{repeat(2, "BEGIN transaction:t n:%d"), "begun already"},
		{repeat(maxTransactions+1, "BEGIN transaction:%d"), "more than 16 transactions"},
		{frame("BEGIN transaction:t", "") + strings.Repeat(frame("SEND destination:/topic/up.a transaction:t", strings.Repeat("x", 4<<20)), 4), "commit more often"},
		{frame("SUBSCRIBE destination:/topic/a", ""), "needs an id"},
		{frame("SUBSCRIBE id:1 destination:/topic/#.a", ""), "last level"},
		{frame("SUBSCRIBE id:1 destination:/queue/*", ""), "wildcards"},
		{frame("SUBSCRIBE id:1 destination:/topic/a ack:never", ""), "client-individual"},
		{frame("SUBSCRIBE id:1 destination:/topic/a selector:a>1", ""), "selectors"},
		{repeat(2, "SUBSCRIBE id:1 destination:/topic/%d"), "another subscription's"},
		{repeat(maxSubscriptions+1, "SUBSCRIBE id:%d destination:/topic/a"), "100 subscriptions"},
		{frame("SEND destination:/topic/up.a AMQ_SCHEDULED_DELAY:5000", "bad"), "AMQ_SCHEDULED_DELAY is not supported"},
		{frame("SEND destination:/queue/q JMSXGroupID:g", "bad"), "JMSXGroupID is not supported"},
		{frame("SEND destination:/topic/up.a expires:1", "bad"), "expired already"},
		{frame("SEND destination:/queue/q retain:true", "bad"), "retain is for a topic"},
		{frame("SEND destination:/topic/up.a retain:yes", "bad"), "not true or false"},
		{frame("SEND destination:/topic/up.a reply-to:a reply-to-dest:b", "bad"), "one reply address"},
		{frame("SEND destination:/topic/up.a,/topic/up.b", "bad"), "composite"},
		{frame("SEND destination:/amq/queue/q", "bad"), "write /queue/NAME"},
		{frame("SUBSCRIBE id:1 destination:/queue/q x-max-length:5", ""), "x-max-length is not supported"},
		{frame("SUBSCRIBE id:1 destination:q subscription-type:ANYCAST", ""), "does not fit"},
		{frame("SUBSCRIBE id:1 destination:/queue/q activemq.subscriptionName:n", ""), "for a topic"},
		{repeat(2, "SUBSCRIBE id:%d destination:/topic/a activemq.subscriptionName:n"), "durable name already"},
		{frame("UNSUBSCRIBE id:1 activemq.subscriptionName:n", ""), "no such durable"},
		{frame("UNSUBSCRIBE id:1", ""), "no subscription"},
		{frame("ACK id:7", ""), "not sent on this connection"},
	} {
		t.Run(c.cause, func(t *testing.T) {
			simulate(t, func(_ *testing.T, s *site) {
				client := s.connect()
				go io.WriteString(client, frame("SEND destination:/topic/up.a receipt:good", "good")+c.frames+frame("SEND destination:/topic/up.a", "late")) //nolint:errcheck // the server hangs up
				client.expect("RECEIPT receipt-id:good")
				client.expectError(c.cause)
				client.arrived()
				s.expectStored("good")
			})
		})
	}
}

func TestErrorNamesTheFramesReceipt(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		for _, bad := range []string{"SEND receipt:77", "SEND receipt:77 content-length:999999999"} {
			c := s.connect()
			c.write(frame(bad, ""))
			c.expect("ERROR receipt-id:77")
		}
	})
}

func TestServesTLS(t *testing.T) {
	s, ca := ingresstest.New(t, buffer.Config{}, broker.Config{}), tlstest.New(t)
	server, err := Listen(Config{Endpoint: ingress.Endpoint{Listen: "127.0.0.1:0", TLS: ca.Issue("gateway")}}, s.Input, s.Broker)
	if err != nil {
		t.Fatal(err)
	}
	s.Go(func(ctx context.Context) { _ = server.Serve(ctx) })
	secure, err := ca.Issue("router").Client()
	if err != nil {
		t.Fatal(err)
	}
	conn, err := cryptotls.Dial("tcp", server.Addr().String(), secure)
	if err != nil {
		t.Fatal(err)
	}
	c := newClient(t, conn)
	c.write(frame("CONNECT", ""))
	c.expect("CONNECTED")
	c.do("SEND destination:/topic/up.a", "secret")
	if got := s.DrainPayloads(); len(got) != 1 || got[0] != "secret" {
		t.Errorf("stored %q", got)
	}
}

func FuzzSession(f *testing.F) {
	f.Add(frame("SUBSCRIBE id:1 destination:/queue/a ack:client", "") + frame("BEGIN transaction:t", "") +
		frame("SEND destination:/queue/a transaction:t reply-to:a.b", "x") + frame("COMMIT transaction:t receipt:1", "") + frame("UNSUBSCRIBE id:1", ""))
	f.Fuzz(func(t *testing.T, stream string) {
		simulate(t, func(_ *testing.T, s *site) {
			c := s.connect()
			_, _ = io.WriteString(c, stream) // the server may hang up
			c.arrived()
			s.connect().do("SEND destination:/topic/up.a", "still serving")
		})
	})
}

func BenchmarkSendWithReceipts(b *testing.B) {
	s := ingresstest.New(b, buffer.Config{MaxSize: 64 << 20, Lanes: buffer.LanesConfig{Normal: buffer.LaneConfig{WhenFull: buffer.DropOldest}}}, broker.Config{})
	near, far := net.Pipe()
	s.Go(func(ctx context.Context) { New(Config{}, s.Input, s.Broker).ServeConn(ctx, far) })
	go io.Copy(io.Discard, near) //nolint:errcheck // it ends with the pipe
	defer near.Close()
	const run = 256
	sends := []byte(strings.Repeat(frame("SEND destination:/topic/up.device.data content-length:100 receipt:12345", strings.Repeat("x", 100)), run))
	_, err := io.WriteString(near, frame("CONNECT accept-version:1.2", ""))
	b.ReportAllocs()
	for i := 0; i < b.N && err == nil; i += run {
		_, err = near.Write(sends)
	}
	if err != nil {
		b.Fatal(err)
	}
}
