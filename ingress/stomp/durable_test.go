package stomp

import (
	"strings"
	"testing"
	"time"
)

func TestDurableSubscriptionKeepsWhatComesWhileItsClientIsAway(t *testing.T) {
	for _, headers := range []string{
		"activemq.subscriptionName:n", "durable-subscription-name:n", "durable:true", "persistent:true auto-delete:false", "durable:true x-queue-name:n",
	} {
		t.Run(headers, func(t *testing.T) {
			simulate(t, func(_ *testing.T, s *site) {
				subscribe := func(clientID string) *client {
					c := s.connect("accept-version:1.2", "client-id:"+clientID)
					c.write(frame("SUBSCRIBE id:1 ack:client destination:/topic/a.* "+headers, ""))
					return c
				}
				c := subscribe("me")
				c.expectBodies("")
				s.send("/topic/a.b", "a b")
				c.do("ACK id:"+c.expectBodies("a b")[0].Get("ack"), "")
				c.do("UNSUBSCRIBE id:1", "")
				s.send("/topic/a.b", "c")
				s.CutPower()
				s.send("/topic/a.b", "d")
				subscribe("another").expectBodies("")
				first := subscribe("me")
				first.expectBodies("b c d")
				second := subscribe("me")
				second.expectBodies("b c d")
				first.expectError("taken the subscription over")
				second.do("UNSUBSCRIBE id:1 "+headers, "")
				s.CutPower()
				subscribe("me").expectBodies("")
			})
		})
	}
}

func TestDurableSubscriptionEndsAsItsClientAsked(t *testing.T) {
	for headers, kept := range map[string]string{
		"durable:true auto-delete:true": "", "durable:false": "", "durable:true x-expires:1000": "", "durable:true x-expires:3600000": "a",
	} {
		simulate(t, func(_ *testing.T, s *site) {
			s.consume("destination:/topic/t "+headers).do("DISCONNECT", "")
			s.send("/topic/t", "a")
			time.Sleep(time.Minute)
			s.consume("destination:/topic/t " + headers).expectBodies(kept)
		})
	}
}

func TestTemporaryDestinationsArePrivate(t *testing.T) {
	simulate(t, func(_ *testing.T, s *site) {
		responder, rabbit, active := s.consume("destination:/queue/work"), s.connect(), s.consume("destination:/temp-queue/r")
		ask := func(c *client, body, want string) {
			c.do("SEND destination:/queue/work reply-to:/temp-queue/r", body)
			s.send(responder.expect("MESSAGE").Get("reply-to"), "re-"+body)
			c.expect("MESSAGE destination:/temp-queue/r subscription:" + want)
		}
		ask(rabbit, "one", "/temp-queue/r")
		ask(active, "two", "1")
		rabbit.do("SUBSCRIBE id:late destination:/temp-queue/r", "")
		ask(rabbit, "three", "late")
		rabbit.expectBodies("")
		active.expectBodies("")
	})
}

func TestNackWithoutRequeueDiscards(t *testing.T) {
	simulate(t, func(_ *testing.T, s *site) {
		s.send("/queue/q", "a")
		c := s.consume("destination:/queue/q ack:client")
		c.do("NACK requeue:false id:"+c.expectBodies("a")[0].Get("ack"), "")
		c.expectBodies("")
	})
}

func TestAClientThatIsPushedBackIsReadForItsAcks(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		c, body := s.consume("destination:/queue/q ack:client-individual"), strings.Repeat("x", 200_000)
		var acks []string
		sent, receipts := 0, 0
		take := func() {
			for _, f := range c.arrived() {
				if f.Command == "RECEIPT" {
					receipts++
				} else {
					acks = append(acks, frame("ACK id:"+f.Get("ack"), ""))
				}
			}
		}
		send := func() {
			sent++
			c.write(frame("SEND destination:/queue/q receipt:1", body))
			take()
		}
		for sent == receipts {
			send()
		}
		send() // so that the ACKs are behind a frame that has to wait
		c.write(frame("BEGIN transaction:t", ""), frame("SEND destination:/topic/up transaction:t", "last"), frame("COMMIT transaction:t", ""))
		c.write(acks...)
		for range 10 {
			take()
		}
		if receipts != sent || len(acks) != sent {
			t.Errorf("%d were sent, %d have receipts and %d came", sent, receipts, len(acks))
		}
		s.expectStored("last")
		c.write(frame("SEND receipt:7", ""))
		c.expect("ERROR receipt-id:7")
	})
}
