package egress

import (
	"bytes"
	"encoding/binary"
	"reflect"
	"slices"
	"testing"
	"time"

	"sluice/internal/message"
)

// FuzzWhatIsDiverted reads the same bytes as a letter and as the marks of what is
// diverted. Each reads as what was written, and bytes that are cut short add no mark.
func FuzzWhatIsDiverted(f *testing.F) {
	sound := Letter{
		Time: time.Unix(0, 1e18), Lane: message.Bulk, Route: "r", Reason: "too large", part: 3,
		copies:  copies{lineages: []string{"other"}, egresses: []string{"a", "b"}},
		Message: &message.Message{ID: message.ID{Run: 3, Seq: 9}, Topic: "a/b", Headers: []message.Header{{Name: "h", Value: "v"}}, Payload: []byte("p")},
	}
	stored := sound.append(nil)
	if got, err := parseLetter(stored); err != nil || !reflect.DeepEqual(got, sound) {
		f.Fatalf("%+v came back as %+v, %v", sound, got, err)
	}
	for _, data := range [][]byte{
		nil, stored, stored[:12], stored[:len(stored)-4],
		append([]byte{byte(message.Lanes)}, stored[1:]...),
		append(binary.AppendUvarint(nil, 256), stored[1:]...),
		append(binary.AppendVarint([]byte{0}, everyPart-1), stored[2:]...),
		appendMarks(nil, []message.Mark{{Run: 1 << 63, Place: 5 << message.PartBits}, {Run: 2, Place: 1}}),
		bytes.Repeat([]byte{0xff}, 40),
	} {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if l, err := parseLetter(data); err == nil {
			if lane, _ := binary.Uvarint(data); lane&^hasCopies != uint64(l.Lane) || l.Lane >= message.Lanes || l.part < everyPart {
				t.Errorf("a letter of lane %d is taken for one of lane %d, part %d", lane, l.Lane, l.part)
			}
			written := l.append(nil)
			if again, err := parseLetter(written); err != nil || !bytes.Equal(again.append(nil), written) {
				t.Errorf("%+v came back as %+v, %v", l, again, err)
			}
		}

		diverted := parseMarks(data)
		if written := appendMarks(nil, diverted); len(written) > len(data) || !slices.Equal(parseMarks(written), diverted) {
			t.Errorf("%x holds %v, which is written as %x", data, diverted, written)
		}
		for _, m := range parseMarks(data[:len(data)*3/4]) {
			if !slices.Contains(diverted, m) {
				t.Errorf("%v is only in what is cut short", m)
			}
		}
	})
}

// FuzzGaps reads bytes as a list of gaps, as a receiver's cursor may bring them.
func FuzzGaps(f *testing.F) {
	f.Add(gap{run: 1 << 63, from: 5, to: 900, topic: 7, routing: 9, queue: "late"}.append(gap{run: 2}.append(nil)))
	f.Add(bytes.Repeat([]byte{0xff}, 40))
	f.Fuzz(func(t *testing.T, data []byte) {
		list := parseGaps(data)
		var written []byte
		for _, g := range list {
			written = g.append(written)
		}
		if again := parseGaps(written); len(written) > len(data) || !reflect.DeepEqual(again, list) {
			t.Errorf("%x holds %v, which comes back as %v", data, list, again)
		}
	})
}
