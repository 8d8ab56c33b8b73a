package mqtt

import (
	"bytes"
	"encoding/hex"
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"sluice/internal/message"
)

// frame builds a frame from its first byte and its body, both in hexadecimal.
func frame(t testing.TB, text string) Frame {
	t.Helper()
	b, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	return Frame{b[0], b[1:]}
}

func whole(t testing.TB, b []byte) Frame {
	t.Helper()
	f, size, ok, err := Cut(b, MaxPacket)
	if !ok || size != len(b) {
		t.Fatalf("%x is not one packet: %v", b, err)
	}
	return f
}

type versioned interface {
	Decode(Frame, Version) error
	Append([]byte, Version) []byte
}

type anyConnect struct{ Connect }

func (c *anyConnect) Decode(f Frame, _ Version) error   { return c.Connect.Decode(f) }
func (c *anyConnect) Append(b []byte, _ Version) []byte { return c.Connect.Append(b) }

type ping struct{ Type }

func (p *ping) Decode(f Frame, _ Version) error   { p.Type = f.Type(); return f.CheckPing() }
func (p *ping) Append(b []byte, _ Version) []byte { return AppendPing(b, p.Type) }

func decodeAny(f Frame, v Version) (versioned, error) {
	var p versioned
	switch f.Type() {
	case CONNACK:
		p = new(Connack)
	case PUBLISH:
		p = new(Publish)
	case PUBACK, PUBREC, PUBREL, PUBCOMP:
		p = new(Ack)
	case SUBSCRIBE:
		p = new(Subscribe)
	case UNSUBSCRIBE:
		p = new(Unsubscribe)
	case SUBACK, UNSUBACK:
		p = new(Suback)
	case PINGREQ, PINGRESP:
		p = new(ping)
	case DISCONNECT:
		p = new(Disconnect)
	default:
		p = new(anyConnect)
	}
	return p, p.Decode(f, v)
}

const (
	mqtt311 = "10 0004 4d515454 04"
	mqtt5   = "10 0004 4d515454 05"
)

var refused = []struct {
	name    string
	version Version
	packet  string
	reason  Reason
	cause   string
}{
	{"no options byte", V5, "82 0001 00 0001 61", MalformedPacket, "middle of a field"},
	{"reserved option bits", V5, "82 0001 00 0001 61 41", MalformedPacket, "reserved bits"},
	{"options before version 5", V311, "82 0001 0001 61 05", MalformedPacket, "reserved bits"},
	{"subscribing at QoS 3", V311, "82 0001 0001 61 03", ProtocolError, "QoS 3"},
	{"retain handling 3", V5, "82 0001 00 0001 61 30", ProtocolError, "retain handling"},
	{"subscription id 0", V5, "82 0001 02 0b00 0001 61 00", ProtocolError, "subscription id of 0"},
	{"two subscription ids", V5, "82 0001 04 0b01 0b02 0001 61 00", ProtocolError, "twice"},
	{"no filter", V5, "82 0001 00", ProtocolError, "no filter"},
	{"nothing to unsubscribe", V311, "a2 0001", ProtocolError, "no filter"},
	{"too many filters", V311, "a2 0001" + strings.Repeat("0001 61", maxFilters+1), QuotaExceeded, "filters"},
	{"reserved flags", V311, "80 0001 0001 61 00", MalformedPacket, "flags"},
	{"repeated property", V5, "30 0001 61 04 0101 0101", ProtocolError, "twice"},
	{"property past its list", V5, "30 0001 61 02 0200 000001", MalformedPacket, "middle of a field"},
	{"list past the packet", V5, "30 0001 61 09 0101", MalformedPacket, "middle of a field"},
	{"six-byte list length", V5, "30 0001 61 808080808000", MalformedPacket, "more than four bytes"},
	{"foreign property", V5, "30 0001 61 05 1100000001", MalformedPacket, "does not belong"},
	{"unknown property", V5, "30 0001 61 02 ff00", MalformedPacket, "does not belong"},
	{"too many headers", V5, "30 0001 61 8528" + strings.Repeat("2600000000", maxUserProperties+1), QuotaExceeded, "user properties"},
	{"alias 0", V5, "30 0001 61 03 230000", TopicAliasInvalid, "alias 0"},
	{"wildcard to reply to", V5, "30 0001 61 04 08000123", ProtocolError, "response topic"},
	{"no topic", V311, "30 0000", ProtocolError, "no topic"},
	{"NUL in a topic", V311, "30 0001 00", MalformedPacket, "NUL"},
	{"surrogate in a topic", V311, "30 0003 eda080", MalformedPacket, "UTF-8"},
	{"QoS 3", V311, "36 0001 61 0001", MalformedPacket, "QoS 3"},
	{"packet id 0", V311, "32 0001 61 0000", ProtocolError, "packet id 0"},
	{"PUBREL with DUP", V311, "6a 0001", MalformedPacket, "flags"},
	{"reason before version 5", V311, "40 0001 80", MalformedPacket, "after its last field"},
	{"ping with a body", V311, "c0 00", MalformedPacket, "after its last field"},
	{"bytes after CONNECT", V311, mqtt311 + "02 003c 0001 61 00", MalformedPacket, "after its last field"},
	{"reserved CONNECT flag", V311, mqtt311 + "03 003c 0001 61", MalformedPacket, "reserved"},
	{"will QoS with no will", V311, mqtt311 + "0a 003c 0001 61", MalformedPacket, "no will"},
	{"password alone", V311, mqtt311 + "42 003c 0001 61 0001 62", MalformedPacket, "no user name"},
	{"receive maximum 0", V5, mqtt5 + "02 003c 03 210000 0001 61", ProtocolError, "receive maximum of 0"},
	{"level 6", V311, "10 0004 4d515454 06 02 003c 0000", UnsupportedVersion, "level 6"},
	{"another protocol", V311, "10 0002 686a 04 02 003c 0000", UnsupportedVersion, `"hj"`},
}

func TestMalformedPacketsAreRefusedWithTheirCause(t *testing.T) {
	for _, c := range refused {
		_, err := decodeAny(frame(t, c.packet), c.version)
		if e, ok := errors.AsType[*Error](err); !ok || e.Reason != c.reason || !strings.Contains(e.Cause, c.cause) {
			t.Errorf("%s: got %v, want %v about %q", c.name, err, c.reason, c.cause)
		}
	}
}

func TestAClientOnTheWrongPortIsNamed(t *testing.T) {
	for packet, cause := range map[string]string{"16 010200": "TLS", "47 54202f": "WebSocket", "30 0001 61": "not a CONNECT"} {
		if err := new(Connect).Decode(frame(t, packet)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v, want it to say %q", packet, err, cause)
		}
	}
}

var accepted = []struct {
	name    string
	version Version
	packet  string
	want    versioned
}{
	{"a reason with no properties", V5, "e0 04", &Disconnect{Reason: DisconnectWithWill}},
	{"no reason", V5, "e0", &Disconnect{}},
	{"3.1's PUBREL with DUP", V31, "6a 0007", &Ack{Type: PUBREL, ID: 7}},
	{"an ack with a bare reason", V5, "50 0007 97", &Ack{Type: PUBREC, ID: 7, Reason: QuotaExceeded}},
	{"an older server's refusal", V5, "20 0001", &Connack{Reason: UnsupportedVersion}},
	{"an empty password", V311, mqtt311 + "c2 003c 0001 61 0001 62 0000", &anyConnect{Connect{
		Version: V311, ClientID: "a", CleanStart: true, KeepAlive: 60, Username: "b", Password: []byte{},
	}}},
	{"Mosquitto's bridge", V311, "10 0004 4d515454 84 00 0000 0001 61", &anyConnect{Connect{Version: V311, ClientID: "a", Bridge: true}}},
	{"an empty will", V311, mqtt311 + "04 0000 0001 61 0001 77 0000", &anyConnect{Connect{
		Version: V311, ClientID: "a", Will: &message.Message{Topic: "w", Payload: []byte{}},
	}}},
}

func TestUnusualButLegalPacketsAreAccepted(t *testing.T) {
	for _, c := range accepted {
		if got, err := decodeAny(frame(t, c.packet), c.version); err != nil || !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %+v, %v; want %+v", c.name, got, err, c.want)
		}
	}
}

func fullMessage() message.Message {
	return message.Message{
		Topic: "a/b", Payload: []byte("x"), QoS: 2, Retain: true, Text: true, TTL: time.Minute,
		ContentType: "text/plain", ReplyTo: "c/d", Correlation: "\x00\xff",
		Headers: []message.Header{{Name: "k", Value: "1"}, {Name: "k", Value: "2"}},
	}
}

var everyField = []versioned{
	&anyConnect{Connect{
		Version: V5, ClientID: "id", CleanStart: true, KeepAlive: 9, Username: "u", Password: []byte("p"),
		Will: new(fullMessage()), WillDelay: 1, SessionExpiry: NeverExpires, ReceiveMaximum: 3, MaxPacketSize: 4,
		TopicAliasMaximum: 5, NoProblemInfo: true, AuthMethod: "m",
	}},
	&Connack{
		Reason: NotAuthorized, SessionPresent: true, Cause: "c", AssignedClientID: "id", KeepAlive: new(uint16(0)),
		SessionExpiry: new(uint32(0)), ReceiveMaximum: 1, MaxPacketSize: 2, TopicAliasMaximum: 3,
		MaxQoS: new(byte(1)), NoRetain: true,
	},
	&Publish{Message: fullMessage(), ID: 1, Dup: true, Alias: 2, SubscriptionIDs: []uint32{3, MaxPacket}},
	&Ack{Type: PUBREL, ID: 1, Reason: PacketIDNotFound, Cause: "c"},
	&Subscribe{ID: 1, SubscriptionID: 300, Subscriptions: []Subscription{{"a/#", 2, true, true, RetainedNever}, {Filter: "b"}}},
	&Unsubscribe{ID: 1, Filters: []string{"a", "b"}},
	&Suback{Type: SUBACK, ID: 1, Reasons: []Reason{2, NotAuthorized}, Cause: "c"},
	&Suback{Type: UNSUBACK, ID: 1, Reasons: []Reason{NoSubscriptionExisted}},
	&Disconnect{Reason: SessionTakenOver, Cause: "c", SessionExpiry: new(uint32(0))},
	&ping{PINGREQ},
}

func TestEveryFieldSurvivesARoundTrip(t *testing.T) {
	for _, want := range everyField {
		b := want.Append([]byte("before"), V5)[len("before"):]
		got, err := decodeAny(whole(t, b), V5)
		if _, borrowed := got.(*Publish); !borrowed {
			clear(b)
		}
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v; want %+v", got, err, want)
		}
	}
}

func TestOlderVersionsGetTheirOwnCodes(t *testing.T) {
	for _, c := range []struct {
		packet  versioned
		version Version
		want    string
	}{
		{&Connack{Reason: ClientIDNotValid}, V311, "20020002"},
		{&Connack{Reason: MalformedPacket}, V311, ""},
		{&Connack{SessionPresent: true}, V31, "20020000"},
		{&Suback{Type: SUBACK, ID: 1, Reasons: []Reason{1, TopicFilterInvalid}}, V311, "900400010180"},
		{&Suback{Type: UNSUBACK, ID: 1, Reasons: []Reason{0}}, V311, "b0020001"},
		{&Disconnect{Reason: DisconnectWithWill}, V311, "e000"},
	} {
		if got := hex.EncodeToString(c.packet.Append(nil, c.version)); got != c.want {
			t.Errorf("%+v in %v: got %s, want %s", c.packet, c.version, got, c.want)
		}
	}
}

// FuzzDecode checks that nothing panics, that every refusal has a reason code,
// and that what is accepted encodes to something that reads the same.
func FuzzDecode(f *testing.F) {
	add := func(fr Frame, v Version) { f.Add(fr.Header, fr.Body[:min(len(fr.Body), 200)], byte(v-V31)) }
	for _, c := range refused {
		add(frame(f, c.packet), c.version)
	}
	for _, c := range accepted {
		add(frame(f, c.packet), c.version)
	}
	for _, p := range everyField {
		add(whole(f, p.Append(nil, V5)), V5)
	}
	f.Fuzz(func(t *testing.T, header byte, body []byte, level byte) {
		v := V31 + Version(level%3)
		p, err := decodeAny(Frame{header, body}, v)
		if err != nil {
			if e, ok := errors.AsType[*Error](err); !ok || !e.Reason.Failed() {
				t.Fatalf("refused with %v", err)
			}
			return
		}
		first := p.Append(nil, v)
		if len(first) == 0 {
			return
		}
		again, err := decodeAny(whole(t, first), v)
		if _, ack := p.(*Ack); err != nil || !ack && !bytes.Equal(again.Append(nil, v), first) {
			t.Fatalf("%+v became %+v, %v", p, again, err)
		}
	})
}
