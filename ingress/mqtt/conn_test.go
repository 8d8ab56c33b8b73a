package mqtt

import (
	"cmp"
	"context"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"sluice/buffer"
	"sluice/internal/config"
	"sluice/internal/message"
	"sluice/internal/wire/mqtt"
)

type raw string

func (r raw) Append(b []byte, _ mqtt.Version) []byte { return append(b, r...) }

func TestABadPacketEndsOnlyItsOwnConnection(t *testing.T) {
	aliased := func(alias uint16, topic string) packet {
		return &mqtt.Publish{Alias: alias, Message: message.Message{Topic: topic}}
	}
	three, _ := numbered(3, 2)
	for _, c := range []struct {
		packets []packet
		reason  mqtt.Reason
		log     string
	}{
		{[]packet{raw("\x30\xff\xff\xff\x7f")}, mqtt.PacketTooLarge, "the limit is 4194304"},
		{[]packet{raw("\x82\x06\x00\x01\x00\x00\x01a")}, mqtt.MalformedPacket, "SUBSCRIBE ends in the middle"},
		{[]packet{publish(2, 1, "up/+", "wild")}, mqtt.TopicNameInvalid, "only a filter may have"},
		{[]packet{raw((&mqtt.Connect{Version: mqtt.V5}).Append(nil))}, mqtt.ProtocolError, "must not send a CONNECT"},
		{[]packet{aliased(maxAliases+1, "up/a")}, mqtt.TopicAliasInvalid, "the limit is 64"},
		{[]packet{aliased(1, "")}, mqtt.ProtocolError, "has not been set"},
		{[]packet{&mqtt.Disconnect{SessionExpiry: new(uint32(1))}}, mqtt.ProtocolError, "CONNECT had none"},
		{three, mqtt.ReceiveMaximumExceeded, "more than 2 messages"},
	} {
		simulate(t, Config{Protocol: Protocol{ReceiveMaximum: 2}}, func(t *testing.T, s *site) {
			good, bad := s.connect(mqtt.Connect{Version: mqtt.V5}), s.connect(mqtt.Connect{Version: mqtt.V5})
			bad.send(append([]packet{publish(9, 1, "up/a", "before")}, c.packets...)...)
			bad.wantAck(mqtt.PUBACK, 9)
			stored := []string{"before"}
			if c.reason == mqtt.ReceiveMaximumExceeded {
				bad.wantAck(mqtt.PUBREC, 1)
				bad.wantAck(mqtt.PUBREC, 2)
				stored = append(stored, "1", "2")
			}
			bad.wantEnd(c.reason)
			s.WantLog(c.log)
			good.send(publish(1, 1, "up/a", "after"))
			good.wantAck(mqtt.PUBACK, 1)
			want(t, "stored", s.DrainPayloads(), append(stored, "after"))
		})
	}
}

func TestConnectIsRefusedInTheClientsTerms(t *testing.T) {
	for _, c := range []struct {
		connect mqtt.Connect
		reason  mqtt.Reason
	}{
		{mqtt.Connect{Version: mqtt.V311}, mqtt.ClientIDNotValid},
		{mqtt.Connect{Version: 6}, mqtt.UnsupportedVersion},
		{mqtt.Connect{Version: mqtt.V5, AuthMethod: "SCRAM-SHA-1"}, mqtt.BadAuthMethod},
		{mqtt.Connect{Version: mqtt.V5, Will: &message.Message{Topic: "a/#"}}, mqtt.TopicNameInvalid},
	} {
		simulate(t, Config{}, func(t *testing.T, s *site) {
			client := s.connect(c.connect)
			want(t, "reason", client.connack.Reason, c.reason)
			client.wantEnd(mqtt.Success)
			s.WantLog(c.reason.String())
		})
	}
}

func TestASilentClientIsDroppedOnTime(t *testing.T) {
	simulate(t, Config{Protocol: Protocol{MaxKeepAlive: time.Minute}}, func(t *testing.T, s *site) {
		start := time.Now()
		c := s.dial(mqtt.V5)
		c.write([]byte{0x10, 20})
		c.wantEnd(mqtt.Success)
		want(t, "time to send CONNECT", time.Since(start), 10*time.Second)
		s.WantLog("no CONNECT came within 10s")

		for _, asked := range []uint16{0, 4, 120} {
			c = s.connect(mqtt.Connect{Version: mqtt.V5, KeepAlive: asked})
			keepAlive := time.Duration(*cmp.Or(c.connack.KeepAlive, &asked)) * time.Second
			want(t, "capped", keepAlive == time.Minute, asked != 4)
			for range 5 {
				c.wantQuiet(keepAlive*3/2 - time.Millisecond)
				c.write(mqtt.AppendPing(nil, mqtt.PINGREQ))
				c.next(mqtt.PINGRESP)
			}
			start = time.Now()
			c.wantEnd(mqtt.KeepAliveTimeout)
			if took := time.Since(start); took > keepAlive*7/4 {
				t.Errorf("dropped after %v, with a keep-alive of %v", took, keepAlive)
			}
		}
		s.connect(mqtt.Connect{Version: mqtt.V311, CleanStart: true}).wantQuiet(time.Hour)
	})
}

func TestWillsFollowHowTheConnectionEnded(t *testing.T) {
	simulate(t, Config{}, func(t *testing.T, s *site) {
		watcher := s.connect(mqtt.Connect{Version: mqtt.V5})
		watcher.subscribe(0, mqtt.Subscription{Filter: "gone"})
		connect := func(will string, delay uint32) *client {
			return s.connect(mqtt.Connect{
				Version: mqtt.V5, ClientID: "a", SessionExpiry: 3600, WillDelay: delay,
				Will: &message.Message{Topic: "gone", Payload: []byte(will), ReplyTo: "here"},
			})
		}
		connect("goodbye", 0).send(&mqtt.Disconnect{})
		connect("asked for", 0).send(raw("\xe0\x01\x04"))
		want(t, "response topic", watcher.wantMessage("asked for").Message.ReplyTo, "here")

		old := connect("taken over", 0)
		_ = connect("back in time", 60).Close()
		old.wantEnd(mqtt.SessionTakenOver)
		watcher.wantMessage("taken over")
		_ = connect("delayed", 60).Close()
		watcher.wantQuiet(59 * time.Second)
		watcher.wantMessage("delayed")
	})
}

func TestConfigFaults(t *testing.T) {
	var cfg Config
	_, err := config.Parse("a.yaml", []byte(
		"listen: 127.0.0.1:1883\nquic: true\nmax_packet: 1GiB\nmax_keep_alive: 1ms\nreceive_maximum: 70000\nrefuse_filters: [a+]"), &cfg)
	for _, place := range []string{":2:", ":3:", ":4:", ":5:", ":6:"} {
		if err == nil || !strings.Contains(err.Error(), place) {
			t.Errorf("no fault at line %s in %v", place, err)
		}
	}
}

// FuzzConnection checks that no bytes after a CONNECT crash or hang the server.
func FuzzConnection(f *testing.F) {
	var seed []byte
	for _, p := range []packet{
		&mqtt.Subscribe{ID: 1, Subscriptions: []mqtt.Subscription{{Filter: "#", QoS: 2}}}, publish(1, 2, "a", "b"),
		mqtt.Ack{Type: mqtt.PUBREL, ID: 1}, mqtt.Ack{Type: mqtt.PUBREC, ID: 1}, &mqtt.Unsubscribe{ID: 2, Filters: []string{"#"}},
	} {
		seed = p.Append(seed, mqtt.V5)
	}
	f.Add(seed, true)
	f.Fuzz(func(t *testing.T, stream []byte, five bool) {
		s := newSite(t, Config{}, buffer.Config{MaxSize: smallBuffer})
		connect := mqtt.Connect{Version: mqtt.V311, CleanStart: true}
		if five {
			connect.Version = mqtt.V5
		}
		near, far := net.Pipe()
		answers := make(chan []byte, 1)
		go func() {
			all, _ := io.ReadAll(near)
			answers <- all
		}()
		go func() {
			_, _ = near.Write(append(connect.Append(nil), stream...))
			_, _ = near.Write(publish(1, 1, "up/a", "last").Append(nil, connect.Version))
			_, _ = near.Write((&mqtt.Disconnect{}).Append(nil, connect.Version))
			_ = near.Close()
		}()
		New(s.cfg, s.Input, s.Broker).ServeConn(context.Background(), far)
		wantOnlyAnswers(t, <-answers, stream, connect.Version)

		near, far = net.Pipe()
		s.Go(func(ctx context.Context) { New(s.cfg, s.Input, s.Broker).ServeConn(ctx, far) })
		next := newClient(t, near, mqtt.V5).connect(mqtt.Connect{Version: mqtt.V5, CleanStart: true})
		defer next.Close()
		next.send(publish(7, 1, "up/a", "next"))
		next.wantAck(mqtt.PUBACK, 7)
		if stored := s.DrainPayloads(); !slices.Contains(stored, "next") {
			t.Fatalf("the next client's message was acknowledged, but the lane has %q", stored)
		}
	})
}

// wantOnlyAnswers checks that a server wrote a CONNACK, and then well-formed packets of the types
// that a server sends, with no more acks than the client can have asked for.
func wantOnlyAnswers(t *testing.T, answers, asked []byte, v mqtt.Version) {
	t.Helper()
	acks := 0
	for first := true; ; first = false {
		f, size, ok, err := mqtt.Cut(answers, len(answers))
		if err != nil || !ok { // the client's close can cut the last
			break
		}
		answers = answers[size:]
		want(t, "whether a packet is the CONNACK", f.Type() == mqtt.CONNACK, first)
		switch f.Type() {
		case mqtt.PUBACK, mqtt.PUBREC:
			acks++
			must(t, new(mqtt.Ack).Decode(f, v))
		case mqtt.PUBLISH:
			must(t, new(mqtt.Publish).Decode(f, v))
		case mqtt.CONNECT, mqtt.SUBSCRIBE, mqtt.UNSUBSCRIBE, mqtt.PINGREQ:
			t.Fatalf("the server sent a %v", f.Type())
		}
	}
	const shortestPublish = 6
	if acks > len(asked)/shortestPublish+1 {
		t.Fatalf("%d acks answer %d bytes", acks, len(asked))
	}
}

func TestHarmlessSlipsAreTaken(t *testing.T) {
	simulate(t, Config{}, func(t *testing.T, s *site) {
		for _, v := range []mqtt.Version{mqtt.V31, mqtt.V311, mqtt.V5} {
			c := s.connect(mqtt.Connect{Version: v, ClientID: "a"})
			duplicate := publish(0, 0, "up/a", "marked").Append(nil, v)
			duplicate[0] |= 8
			c.write(duplicate)
			c.write([]byte("\x42\x02\x00\x01" + "\xd0\x00" + "\xc2\x00")) // a PUBACK and a PINGREQ with a QoS, and a PINGRESP
			c.next(mqtt.PINGRESP)
			c.send(publish(1, 1, "up/a", "next"))
			c.wantAck(mqtt.PUBACK, 1)
			want(t, "stored", s.DrainPayloads(), []string{"marked", "next"})
		}
		old := s.dial(mqtt.V31)
		old.write([]byte("\x10\x0f\x00\x06MQIsdp\x03\xc3\x00\x00\x00\x01a")) // flags a user and a password that it leaves out
		want(t, "CONNACK", old.next(mqtt.CONNACK).Body, []byte{0, 0})
		old.write([]byte("\x80\x06\x00\x01\x00\x01a\x00")) // a SUBSCRIBE with no QoS of its own
		old.next(mqtt.SUBACK)
	})
}

func TestAPubrecAtQoS1OrAnEmptyFilterEndsTheConnection(t *testing.T) {
	simulate(t, Config{}, func(t *testing.T, s *site) {
		c := s.connect(mqtt.Connect{Version: mqtt.V5})
		c.subscribe(0, mqtt.Subscription{Filter: "a", QoS: 1})
		s.connect(mqtt.Connect{Version: mqtt.V5}).send(publish(1, 1, "a", "x"))
		c.send(mqtt.Ack{Type: mqtt.PUBREC, ID: c.wantMessage("x").ID})
		c.wantEnd(mqtt.ProtocolError)
		for _, packet := range []string{"\x82\x06\x00\x01\x00\x00\x00\x00", "\xa2\x05\x00\x01\x00\x00\x00"} {
			c = s.connect(mqtt.Connect{Version: mqtt.V5})
			c.write([]byte(packet))
			c.wantEnd(mqtt.MalformedPacket)
		}
	})
}
