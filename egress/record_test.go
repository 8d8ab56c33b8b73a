package egress_test

import (
	"encoding/json"
	"reflect"
	"testing"

	"sluice/egress"
	"sluice/internal/message"
)

func FuzzRecordComesBackAsItWent(f *testing.F) {
	f.Add([]byte("{}"), []byte("k"), "v")
	f.Add([]byte("\xff\x00"), []byte("\xfe"), "\xfd\n")
	f.Add([]byte{}, []byte{}, "")
	f.Fuzz(func(t *testing.T, payload, key []byte, value string) {
		if message.ParseCorrelation(value) != value {
			t.Skip("it spells other bytes")
		}
		m := &message.Message{
			ID: message.ID{Run: 3, Seq: 9}, Site: "edge", Via: []string{"hub"}, Time: 1e18 + 1, Topic: "own", ContentType: "a/b",
			Key: append([]byte{}, key...), Payload: append([]byte{}, payload...), Headers: []message.Header{{Name: "h", Value: value}, {Name: "h", Value: "2"}},
		}
		want := &egress.Item{Message: m, Topic: "routed", Key: m.Key}
		text, _ := json.Marshal(want.Record())
		var r egress.Record
		if err := json.Unmarshal(text, &r); err != nil {
			t.Fatal(err)
		}
		if got, err := r.Item(); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s gave %+v, %v", text, got, err)
		}
	})
}
