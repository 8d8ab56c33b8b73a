package stomp

import (
	"fmt"
	"testing"
	"time"
)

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

func TestExpiresIsATime(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		c := s.connect()
		c.do(fmt.Sprint("SEND destination:/topic/up expiration:99000 expires:", time.Now().Add(time.Minute).UnixMilli()), "")
		c.do("SEND destination:/topic/up expires:0 persistent:true priority:4 AMQ_SCHEDULED_DELAY:0", "")
		if got := s.Drain(); got[0].TTL.Round(time.Second) != time.Minute || got[1].TTL != 0 {
			t.Errorf("they live for %v and %v", got[0].TTL, got[1].TTL)
		}
	})
}
