package stomp

import (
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
