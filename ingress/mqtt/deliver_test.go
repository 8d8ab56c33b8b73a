package mqtt

import (
	"strings"
	"testing"
	"time"

	"sluice/internal/message"
	"sluice/internal/wire/mqtt"
)

func TestPropertiesReachTheSubscriber(t *testing.T) {
	simulate(t, Config{}, func(t *testing.T, s *site) {
		sub := s.connect(mqtt.Connect{Version: mqtt.V5, TopicAliasMaximum: 1})
		sub.subscribe(7, mqtt.Subscription{Filter: "a/+", RetainAsPublished: true})
		sent := message.Message{
			Topic: "a/1", Payload: []byte("x"), Retain: true, Text: true, TTL: time.Hour, ContentType: "text/plain",
			ReplyTo: "b", Correlation: "\x00", Headers: []message.Header{{Name: "k", Value: "v"}, {Name: "sluice-id", Value: "forged"}},
		}
		pub := s.connect(mqtt.Connect{Version: mqtt.V5})
		pub.send(&mqtt.Publish{Message: sent, Alias: 3}, publish(0, 0, "a/2", "y"),
			&mqtt.Publish{Alias: 3, Message: message.Message{Payload: []byte("z")}})
		got := sub.wantMessage("x")
		if sent.Headers = sent.Headers[:1]; got.Message.TTL >= time.Hour-2*time.Second {
			sent.TTL = got.Message.TTL
		}
		want(t, "first", *got, mqtt.Publish{Message: sent, Alias: 1, SubscriptionIDs: []uint32{7}})
		got = sub.wantMessage("y")
		want(t, "with no alias left", []any{got.Message.Topic, got.Alias}, []any{"a/2", uint16(0)})
		got = sub.wantMessage("z")
		want(t, "by its alias", []any{got.Message.Topic, got.Alias}, []any{"", uint16(1)})

		sub.wantQuiet(10 * time.Minute)
		pub.subscribe(0, mqtt.Subscription{Filter: "a/1", NoLocal: true})
		if left := pub.wantMessage("x").Message.TTL; left > 50*time.Minute || left < 49*time.Minute {
			t.Errorf("the retained message has %v left", left)
		}
		pub.send(publish(0, 0, "a/1", "its own"))
		pub.wantQuiet(time.Minute)
	})
}

func TestASubscribersLimitsAreKept(t *testing.T) {
	simulate(t, Config{}, func(t *testing.T, s *site) {
		c := s.connect(mqtt.Connect{Version: mqtt.V5, ReceiveMaximum: 2, MaxPacketSize: 100, TopicAliasMaximum: 1})
		c.subscribe(0, mqtt.Subscription{Filter: "a", QoS: 1})
		s.connect(mqtt.Connect{Version: mqtt.V5}).send(
			publish(1, 1, "a", strings.Repeat("x", 100)), publish(2, 1, "a", "1"), publish(3, 1, "a", "2"), publish(4, 1, "a", "3"))
		first := c.wantMessage("1")
		want(t, "the topic, whose alias was never sent", first.Message.Topic, "a")
		c.wantMessage("2")
		c.wantQuiet(time.Minute)
		c.send(mqtt.Ack{Type: mqtt.PUBACK, ID: first.ID})
		c.wantMessage("3")
		s.WantLog("maximum packet size")
	})
}

func TestSubscriptionsAreRefusedOneByOne(t *testing.T) {
	simulate(t, Config{Protocol: Protocol{RefuseFilters: []string{"#"}}}, func(t *testing.T, s *site) {
		subs := []mqtt.Subscription{{Filter: "#"}, {Filter: "a", QoS: 2}, {Filter: "a+"}, {Filter: "$share/g/#"}, {Filter: "b", QoS: 1}}
		want(t, "3.1.1", s.connect(mqtt.Connect{Version: mqtt.V311, ClientID: "a"}).subscribe(0, subs...), []mqtt.Reason{0x80, 2, 0x80, 0x80, 1})
		c := s.connect(mqtt.Connect{Version: mqtt.V5})
		want(t, "5", c.subscribe(0, subs...), []mqtt.Reason{0x80, 2, mqtt.TopicFilterInvalid, 0x80, 1})
		c.send(&mqtt.Unsubscribe{ID: 2, Filters: []string{"a", "c"}})
		var ack mqtt.Suback
		must(t, ack.Decode(c.next(mqtt.UNSUBACK), mqtt.V5))
		want(t, "unsubscribed", ack.Reasons, []mqtt.Reason{mqtt.Success, mqtt.NoSubscriptionExisted})
	})
}

func TestDeliveriesResumeAfterAPowerCut(t *testing.T) {
	simulate(t, Config{}, func(t *testing.T, s *site) {
		connect := mqtt.Connect{Version: mqtt.V311, ClientID: "a"}
		c := s.connect(connect)
		c.subscribe(0, mqtt.Subscription{Filter: "a", QoS: 2})
		s.connect(mqtt.Connect{Version: mqtt.V5}).send(publish(1, 2, "a", "received"), publish(2, 2, "a", "sent"), publish(3, 1, "a", "plain"))
		received, sent := c.wantMessage("received").ID, c.wantMessage("sent").ID
		c.wantMessage("plain")
		c.send(mqtt.Ack{Type: mqtt.PUBREC, ID: received})
		c.wantAck(mqtt.PUBREL, received)

		s.CutPower()
		c = s.connect(connect)
		c.wantAck(mqtt.PUBREL, received)
		again := c.wantMessage("sent")
		want(t, "id and DUP", []any{again.ID, again.Dup}, []any{sent, true})
		c.send(mqtt.Ack{Type: mqtt.PUBCOMP, ID: received}, mqtt.Ack{Type: mqtt.PUBREC, ID: sent},
			mqtt.Ack{Type: mqtt.PUBACK, ID: c.wantMessage("plain").ID})
		c.wantAck(mqtt.PUBREL, sent)
		c.send(mqtt.Ack{Type: mqtt.PUBCOMP, ID: sent}, &mqtt.Disconnect{})
		s.connect(connect).wantQuiet(time.Minute)
	})
}

func TestTrafficIsCountedUnderSYS(t *testing.T) {
	simulate(t, Config{}, func(t *testing.T, s *site) {
		c := s.connect(mqtt.Connect{Version: mqtt.V311, ClientID: "a"})
		c.send(publish(1, 1, "a", "12345"), publish(2, 1, "a", "678"))
		c.wantAck(mqtt.PUBACK, 1)
		c.wantAck(mqtt.PUBACK, 2)
		for _, v := range [][2]string{{"bytes/sent", "12"}, {"publish/bytes/received", "8"}, {"publish/messages/received", "2"}} {
			c.subscribe(0, mqtt.Subscription{Filter: "$SYS/broker/" + v[0]})
			c.wantMessage(v[1])
		}
	})
}
