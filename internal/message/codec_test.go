package message

import (
	"encoding/binary"
	"encoding/hex"
	"reflect"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func everyField() *Message {
	return &Message{
		ID: ID{0x0102030405060708, Bulk, 300}, Site: "s", Via: []string{"v"}, Time: 1, Ingress: "i", Client: "c",
		Received: -1, TTL: 2, Topic: "t", Key: []byte("k"), Headers: []Header{{"n", "x"}}, Payload: []byte("p"),
		ContentType: "y", ReplyTo: "r", Correlation: "o", QoS: 2, Retain: true, Text: true, Tombstone: true,
	}
}

// Disks and peers hold this form, so it must never change.
func TestTheStoredFormIsFixed(t *testing.T) {
	const want = "fe1f" + "0100000000000000" + "0173016901630174" + "080706050403020102ac02" + "03" + "016b" +
		"01016e0178" + "04" + "010176" + "01790172016f" + "70"
	stored := everyField().Append(nil)
	if got := hex.EncodeToString(stored); got != want {
		t.Errorf("stored as %s\nwant      %s", got, want)
	}
	for n := range len(stored) - len("p") {
		if err := new(Message).Decode(stored[:n]); err == nil {
			t.Errorf("the first %d bytes passed for a message", n)
		}
	}
	_, n := binary.Uvarint(stored)
	stored = append(binary.AppendUvarint(nil, everyField().flags()|(flagsKnown+1)), stored[n:]...)
	if err := new(Message).Decode(stored); err == nil {
		t.Error("a field from a later version was ignored")
	}
}

func TestAMessageSurvivesStorage(t *testing.T) {
	text, bytes := rapid.StringN(0, 3, -1), rapid.SliceOfN(rapid.Byte(), 0, 200)
	rapid.Check(t, func(t *rapid.T) {
		m := &Message{
			Site: text.Draw(t, "site"), Ingress: text.Draw(t, "ingress"), Client: text.Draw(t, "client"),
			Time: rapid.Int64().Draw(t, "time"), Received: rapid.Int64().Draw(t, "received"),
			TTL: time.Duration(rapid.Int64().Draw(t, "ttl")), Topic: text.Draw(t, "topic"), Payload: bytes.Draw(t, "payload"),
			ContentType: text.Draw(t, "type"), ReplyTo: text.Draw(t, "reply"), Correlation: text.Draw(t, "correlation"),
			QoS: rapid.ByteMax(2).Draw(t, "qos"), Retain: rapid.Bool().Draw(t, "retain"),
			Text: rapid.Bool().Draw(t, "text"), Tombstone: rapid.Bool().Draw(t, "tombstone"),
			Version: rapid.Uint64().Draw(t, "version"), Retry: rapid.Uint64().Draw(t, "retry"),
			Clock: Clock(rapid.ByteMax(byte(Clocks-1)).Draw(t, "clock")), Age: time.Duration(rapid.Int64Min(0).Draw(t, "age")),
			Queued: time.Duration(rapid.Int64Min(0).Draw(t, "queued")),
			Offer:  Offer(rapid.ByteMax(2).Draw(t, "offer")),
		}
		m.Rank, m.Will = rapid.Int64().Draw(t, "rank"), rapid.Bool().Draw(t, "will")
		m.BirthLost = rapid.Bool().Draw(t, "birth lost")
		if rapid.Bool().Draw(t, "has hop") {
			mark := Mark{rapid.Uint64().Draw(t, "run"), rapid.Uint64().Draw(t, "place")}
			first := rapid.SampledFrom([]First{
				{}, {Floor: 2}, {Piece: Piece{More: true}},
				{"pump/up", Mark{mark.Place, mark.Run}, Piece{Copy: 7, Follows: true}, 3, true, []string{"log"}},
			}).Draw(t, "first")
			m.Hop = Hop{"plant/up", mark, rapid.Bool().Draw(t, "late"), []string{"core"}, first, PieceID{first.Floor, first.Mark.Run}}
		}
		if rapid.Bool().Draw(t, "has id") {
			m.ID = ids.Draw(t, "id")
		}
		if rapid.Bool().Draw(t, "has key") {
			m.Key = bytes.Draw(t, "key")
		}
		for range rapid.IntRange(0, 2).Draw(t, "hops") {
			m.Via = append(m.Via, text.Draw(t, "via"))
			m.Headers = append(m.Headers, Header{text.Draw(t, "name"), text.Draw(t, "value")})
		}
		got := everyField()
		if err := got.Decode(m.Append(nil)); err != nil || !reflect.DeepEqual(got, m) {
			t.Fatalf("stored %+v\nread %+v, %v", m, got, err)
		}
	})
}

func TestAFieldThatIsNoLongerUsedIsPassedOver(t *testing.T) {
	stored := append(binary.AppendUvarint(nil, flagUnused), make([]byte, 8+3)...)
	var m Message
	if err := m.Decode(append(stored, 1, 't', 7, 'p')); err != nil || m.Topic != "t" || string(m.Payload) != "p" {
		t.Errorf("read %+v, %v", m, err)
	}
}

func TestACloneSharesNothing(t *testing.T) {
	stored, m := everyField().Append(nil), new(Message)
	if err := m.Decode(stored); err != nil {
		t.Fatal(err)
	}
	clone := m.Clone()
	clear(stored)
	if !reflect.DeepEqual(clone, everyField()) {
		t.Errorf("the clone became %+v", clone)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(everyField().Append(nil))
	f.Add(new(Message).Append(nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		var m Message
		if m.Decode(data) == nil && string(m.Clone().Append(nil)) != string(m.Append(nil)) {
			t.Fatalf("%+v changes when it is stored again", m)
		}
	})
}
