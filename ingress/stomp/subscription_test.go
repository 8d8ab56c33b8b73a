package stomp

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"sluice/internal/message"
)

func (s *site) send(destination, bodies string) {
	s.t.Helper()
	c := s.connect()
	for body := range strings.FieldsSeq(bodies) {
		c.write(frame("SEND destination:"+destination, body))
	}
	c.do("DISCONNECT", "")
}

func (s *site) consume(headers string) *client {
	s.t.Helper()
	c := s.connect()
	c.write(frame("SUBSCRIBE id:1 "+headers, ""))
	synctest.Wait() // it has no receipt, and another connection may send next
	return c
}

func TestDestinationsAndTopics(t *testing.T) {
	for destination, topic := range map[string]string{
		"/topic/a.b": "a/b", "/topic/a/b": "a/b", "/topic/fw/1.2": "fw/1.2", "/queue/a.b": "$queue/a/b",
		"/topic//queue/a": "/queue/a", "/usp/agent": "/usp/agent", "a.b": "a.b",
	} {
		if got := topicOf(destination); got != topic {
			t.Errorf("%s is the topic %s, want %s", destination, got, topic)
		}
	}
}

func FuzzEveryTopicHasADestination(f *testing.F) {
	for _, topic := range []string{"a", "a/b", "a.b", "a.b/c", "/", "$queue/a.b", "$queue/", "/topic/a", "/queue/a", "$queue//topic/"} {
		f.Add(topic, true)
		f.Add(topic, false)
	}
	f.Fuzz(func(t *testing.T, topic string, dots bool) {
		if destination := destinationOf(topic, dots); topicOf(destination) != topic {
			t.Errorf("%q is spelled %q, which is %q", topic, destination, topicOf(destination))
		}
	})
}

func TestEverySubscriptionGetsItsOwnSpelling(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		for filter, want := range map[string]string{
			"/topic/a.b": "/topic/a.b", "/topic/a.*": "/topic/a.b", "/topic/a.>": "/topic/a.b", "/topic/+/b": "/topic/a/b", "a/#": "a/b",
		} {
			c := s.connect()
			c.do("SUBSCRIBE id:x destination:"+filter, "")
			s.send("/topic/a/b", "one")
			c.expect("MESSAGE subscription:x destination:" + want)
			c.do("UNSUBSCRIBE id:x", "")
			s.send("/topic/a/b", "two")
			c.expectBodies("")
		}
	})
}

func TestHeadersCross(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		c, old := s.connect(), s.connect("host:old")
		c.do("SUBSCRIBE id:1 destination:/topic/up", "")
		old.do("SUBSCRIBE destination:/topic/up", "")
		s.connect().do(`SEND destination:/topic/up a\cb:1\n2\\ reply-to:/topic/x.y correlation-id:base64\cAP8= sluice-id:forged expiration:60000`, "")
		f := c.expect("MESSAGE reply-to:/topic/x.y correlation-id:base64:AP8= sluice-id: receipt:")
		if got := f.Get("a:b"); got != "1\n2\\" {
			t.Errorf("got %q", f.Headers)
		}
		if got := old.expect("MESSAGE").Get("a_b"); got != `1 2\` {
			t.Errorf("1.0 got %q", got)
		}
		if m := s.Drain()[0]; m.ReplyTo != "x/y" || m.Correlation != "\x00\xff" || m.TTL != time.Minute {
			t.Errorf("stored %+v", m)
		}

		forged := []message.Header{{Name: "content-length", Value: "1"}, {Name: "ack", Value: "x"}, {Name: "reply-to-dest", Value: "/topic/other"}}
		s.Publish(message.Message{Topic: "up", ReplyTo: "r", Headers: forged, Payload: []byte("whole")})
		c.expect("MESSAGE content-length:5 ack: reply-to-dest:/topic/r")
	})
}

func TestRetainedMessageGreetsASubscriber(t *testing.T) {
	simulate(t, func(_ *testing.T, s *site) {
		s.send("/topic/state retain:true", "old new")
		s.consume("destination:/topic/state").expectBodies("new")
	})
}

func TestAutoAckOutrunsTheWindow(t *testing.T) {
	simulate(t, func(_ *testing.T, s *site) {
		s.send("/queue/q", "a b c")
		s.consume("destination:/queue/q prefetch-count:1").expectBodies("a b c")
		s.Stop()
		s.Start()
		s.consume("destination:/queue/q").expectBodies("")
	})
}

func TestWhatIsNotAcknowledgedOutlivesAPowerCut(t *testing.T) {
	for mode, left := range map[string]string{ackCumulative: "c", ackIndividual: "a c"} {
		simulate(t, func(_ *testing.T, s *site) {
			s.send("/queue/q", "a b c")
			c := s.consume("destination:/queue/q ack:" + mode)
			c.do("ACK id:"+c.expectBodies("a b c")[1].Get("ack"), "")
			s.CutPower()
			s.consume("destination:/queue/q").expectBodies(left)
		})
	}
}

func TestOlderVersionsAcknowledgeByMessageID(t *testing.T) {
	simulate(t, func(_ *testing.T, s *site) {
		s.send("/queue/q", "a b")
		c := s.connect("host:old")
		c.write("SUBSCRIBE\ndestination: /queue/q\nack: client\n\n\x00")
		c.do("ACK message-id:"+c.expectBodies("a b")[0].Get("message-id"), "")
		c.do("UNSUBSCRIBE destination:/queue/q", "")
		s.consume("destination:/queue/q").expectBodies("b")
	})
}

func TestConsumersCompeteAndTakeOver(t *testing.T) {
	simulate(t, func(t *testing.T, s *site) {
		const headers = "destination:/queue/q ack:client-individual prefetch-count:1"
		first, second := s.consume(headers), s.consume(headers)
		first.expectBodies("")
		s.send("/queue/q", "a b c")
		one, other := first.expect("MESSAGE"), second.expect("MESSAGE")
		if both := string(one.Body) + string(other.Body); both != "ab" && both != "ba" {
			t.Fatalf("they got %s", both)
		}
		first.expectBodies("")
		_ = first.Close()
		second.expectBodies("")
		second.write(frame("ACK id:"+other.Get("ack"), ""))
		second.write(frame("ACK id:"+second.expectBodies(string(one.Body))[0].Get("ack"), ""))
		second.expectBodies("c")
	})
}

func TestNackBringsMessagesBackInOrder(t *testing.T) {
	for _, destination := range []string{"/queue/q", "/topic/t"} {
		simulate(t, func(t *testing.T, s *site) {
			c := s.consume("ack:client destination:" + destination)
			c.expectBodies("")
			s.send(destination, "a b c")
			c.write(frame("NACK id:"+c.expectBodies("a b c")[1].Get("ack"), ""))
			if again := c.expectBodies("a b"); again[0].Get("redelivered") != "true" {
				t.Errorf("%s: got %q", destination, again[0].Headers)
			}
		})
	}
}

func TestFullQueueRefusesASend(t *testing.T) {
	simulate(t, func(_ *testing.T, s *site) {
		s.send("/queue/q", strings.Repeat("x ", 50))
		c := s.connect()
		c.arrived()
		c.write(frame("SEND destination:/queue/q receipt:1", "one more"))
		c.expectError("limit")
	})
}
