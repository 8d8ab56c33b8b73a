package mqtt

import (
	"bytes"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
	"pgregory.net/rapid"

	"sluice/internal/message"
)

func TestPublishAgreesWithMochi(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		v := Version(rapid.IntRange(3, 5).Draw(rt, "version"))
		topic, text := rapid.StringMatching(`[a-zü/]{1,200}`), rapid.StringMatching(`[ -~é]{0,150}`)
		var want Publish
		m := &want.Message
		m.Topic, m.Retain = topic.Draw(rt, "topic"), rapid.Bool().Draw(rt, "retain")
		m.Payload = bytes.Repeat([]byte{0xC3}, rapid.IntRange(0, 20_000).Draw(rt, "size"))
		if m.QoS = rapid.ByteMax(2).Draw(rt, "qos"); m.QoS > 0 {
			want.ID, want.Dup = rapid.Uint16Min(1).Draw(rt, "id"), rapid.Bool().Draw(rt, "dup")
		}
		pk := packet(PUBLISH, v)
		if v == V5 {
			m.Text, m.TTL = rapid.Bool().Draw(rt, "text"), time.Duration(rapid.Uint32().Draw(rt, "ttl"))*time.Second
			m.ContentType, m.ReplyTo, m.Correlation = text.Draw(rt, "type"), topic.Draw(rt, "reply"), text.Draw(rt, "correlation")
			want.Alias = rapid.Uint16().Draw(rt, "alias")
			pk.Properties = packets.Properties{
				PayloadFormat: 1, PayloadFormatFlag: m.Text, MessageExpiryInterval: uint32(m.TTL / time.Second),
				ContentType: m.ContentType, ResponseTopic: m.ReplyTo, CorrelationData: []byte(m.Correlation),
				TopicAlias: want.Alias, TopicAliasFlag: true,
			}
			for range rapid.IntRange(0, 3).Draw(rt, "lists") {
				h, id := message.Header{Name: text.Draw(rt, "name"), Value: text.Draw(rt, "value")}, rapid.IntRange(1, MaxPacket).Draw(rt, "sub")
				m.Headers, want.SubscriptionIDs = append(m.Headers, h), append(want.SubscriptionIDs, uint32(id))
				pk.Properties.User = append(pk.Properties.User, packets.UserProperty{Key: h.Name, Val: h.Value})
				pk.Properties.SubscriptionIdentifier = append(pk.Properties.SubscriptionIdentifier, id)
			}
		}
		pk.FixedHeader.Qos, pk.FixedHeader.Dup, pk.FixedHeader.Retain = m.QoS, want.Dup, m.Retain
		pk.TopicName, pk.PacketID, pk.Payload = m.Topic, want.ID, m.Payload
		theirs := encode(nil, pk.PublishEncode)
		if ours := want.Append(nil, v); !bytes.Equal(ours, theirs) {
			rt.Fatalf("wrote %x, and mochi %x", ours, theirs)
		}
		var got Publish
		if err := got.Decode(whole(t, theirs), v); err != nil || !reflect.DeepEqual(got, want) {
			rt.Fatalf("read %+v, %v; want %+v", got, err, want)
		}
	})
}

func FuzzPublishAgreesWithMochi(f *testing.F) {
	seed := whole(f, (&Publish{Message: fullMessage(), ID: 1}).Append(nil, V5))
	f.Add(seed.Header, seed.Body, byte(2))
	f.Fuzz(func(t *testing.T, flags byte, body []byte, level byte) {
		var p Publish
		v, m := V31+Version(level%3), &p.Message
		if p.Decode(Frame{byte(PUBLISH)<<4 | flags&15, body}, v) != nil {
			return
		}
		pk := packet(PUBLISH, v)
		pk.FixedHeader.Qos = m.QoS
		err := pk.PublishDecode(body)
		if err != nil || pk.TopicName != m.Topic || pk.PacketID != p.ID || !bytes.Equal(pk.Payload, m.Payload) ||
			pk.Properties.TopicAlias != p.Alias || pk.Properties.ResponseTopic != m.ReplyTo || len(pk.Properties.User) != len(m.Headers) {
			t.Fatalf("read %+v, and mochi %+v, %v", p, pk, err)
		}
	})
}

func TestPublishLeavesOutWhatMQTTCannotCarry(t *testing.T) {
	long := strings.Repeat("x", 1<<16)
	sent := Publish{Message: message.Message{
		Topic: "a", ContentType: long, ReplyTo: "a/#", Correlation: long, TTL: time.Millisecond,
		Headers: []message.Header{{Name: long, Value: "x"}, {Name: "long", Value: long}, {Name: "kept", Value: "é"}},
	}}
	want := message.Message{Topic: "a", TTL: time.Second, Headers: sent.Message.Headers[2:], Payload: []byte{}}
	var got Publish
	if err := got.Decode(whole(t, sent.Append(nil, V5)), V5); err != nil || !reflect.DeepEqual(got.Message, want) {
		t.Fatalf("got %+v, %v", got.Message, err)
	}
}

func TestPublishSendsNothingThatMQTTAdvisesAgainst(t *testing.T) {
	for odd, spelled := range map[string]string{
		"\t": "CQ==", "\x00": "AA==", "\x7f": "fw==", "\u0085": "woU=", "\ufdd0": "77eQ", "\uffff": "77+/", "\U0001fffe": "8J+/vg==", "\xff": "/w==",
	} {
		sent := Publish{Message: message.Message{
			Topic: "é/" + odd, ContentType: odd, Headers: []message.Header{{Name: "n" + odd, Value: odd}, {Name: "kept", Value: " é\ufffd "}},
		}}
		want := message.Message{
			Topic: "é/_", ContentType: "base64:" + spelled, Payload: []byte{},
			Headers: []message.Header{{Name: "n_", Value: "base64:" + spelled}, sent.Message.Headers[1]},
		}
		if message.CheckTopic("r"+odd) == nil {
			sent.Message.ReplyTo, want.ReplyTo = "r"+odd, "r_"
		}
		var got Publish
		if err := got.Decode(whole(t, sent.Append(nil, V5)), V5); err != nil || !reflect.DeepEqual(got.Message, want) {
			t.Errorf("%q: got %+v, %v", odd, got.Message, err)
		}
	}
}

func TestPublishAndAckDoNotAllocate(t *testing.T) {
	sent, got, b := Publish{Message: fullMessage(), ID: 1}, Publish{}, make([]byte, 0, 1024)
	for v := V31; v <= V5; v++ {
		allocs := testing.AllocsPerRun(100, func() {
			var ack Ack
			f, _, _, _ := Cut(sent.Append(b, v), MaxPacket)
			if err := got.Decode(f, v); err != nil {
				t.Fatal(err)
			}
			f, _, _, _ = Cut(Ack{Type: PUBACK, ID: got.ID}.Append(b, v), MaxPacket)
			if err := ack.Decode(f, v); err != nil {
				t.Fatal(err)
			}
		})
		if allocs != 0 {
			t.Errorf("version %v: %v allocations", v, allocs)
		}
	}
}
