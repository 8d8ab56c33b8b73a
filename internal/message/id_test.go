package message

import (
	"strings"
	"testing"

	"pgregory.net/rapid"
)

var ids = rapid.Custom(func(t *rapid.T) ID {
	return ID{rapid.Uint64Min(1).Draw(t, "run"), Lane(rapid.ByteMax(byte(Bulk)).Draw(t, "lane")), rapid.Uint64().Draw(t, "seq")}
})

func TestAnIDIsReadBackInAnyLetterCase(t *testing.T) {
	if got := (ID{0x9f2c, Normal, 8811}).String(); got != "0000000000009f2c-n-8811" {
		t.Errorf("the id is written %s", got)
	}
	rapid.Check(t, func(t *rapid.T) {
		id := ids.Draw(t, "id")
		if got, err := ParseID(strings.ToUpper(id.String())); got != id || err != nil {
			t.Fatalf("%v was read as %v, %v", id, got, err)
		}
	})
	for _, text := range []string{"", "9f2c", "9f2c-x-1", "9f2c--1", "0-n-1", "9f2c-n-", "9f2c-n-1-2", "2030-01-02"} {
		if id, err := ParseID(text); err == nil {
			t.Errorf("%q was read as %v", text, id)
		}
	}
}

func FuzzParseID(f *testing.F) {
	f.Add("9f2c51be00a4c3d7-n-8811")
	f.Fuzz(func(t *testing.T, text string) {
		if id, err := ParseID(text); err == nil {
			if again, err := ParseID(id.String()); again != id || err != nil {
				t.Fatalf("%q was read as %v and then as %v, %v", text, id, again, err)
			}
		}
	})
}
