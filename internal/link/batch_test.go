package link

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"testing"
	"time"

	"pgregory.net/rapid"

	"sluice/internal/message"
)

func (b *Batch) pack(version int) ([]byte, error) {
	p, err := b.cut(version, maxWindow)
	return p.body, err
}

func readings(n int) *Batch {
	b := &Batch{Run: 7, End: uint64(n)}
	for i := range n {
		b.Items = append(b.Items, Item{Place: uint64(i + 1), Message: message.Message{
			ID: message.ID{Run: 7, Seq: uint64(i)}, Site: "plant", Topic: fmt.Sprint("telemetry/pump-", i%20), Time: int64(i) * 1e9,
			Payload: fmt.Appendf(nil, `{"temperature":%d,"state":"running"}`, i%50),
		}})
	}
	return b
}

func TestABatchComesOutAsItWentIn(t *testing.T) {
	text := rapid.SampledFrom([]string{"", "a", "b/c", "\xff"})
	item := rapid.Custom(func(t *rapid.T) Item {
		m := message.Message{
			ID:   message.ID{Run: rapid.Uint64Range(1, 2).Draw(t, "run"), Lane: message.Bulk, Seq: rapid.Uint64().Draw(t, "seq")},
			Site: text.Draw(t, "site"), Topic: text.Draw(t, "topic"), ReplyTo: text.Draw(t, "reply"), Retain: rapid.Bool().Draw(t, "retain"),
			Time: rapid.Int64().Draw(t, "time"), TTL: time.Duration(rapid.Uint32().Draw(t, "ttl")) * time.Millisecond,
			Payload: rapid.SliceOf(rapid.Byte()).Draw(t, "payload"),
		}
		if rapid.Bool().Draw(t, "more") {
			m.Key, m.Via, m.Headers = []byte{}, []string{"north"}, []message.Header{{Name: "h", Value: text.Draw(t, "header")}}
			m.Hop.First = message.First{Sender: "plant/up", Mark: message.Mark{Run: 3, Place: rapid.Uint64().Draw(t, "first")}, Floor: 2, Forked: true, Beside: []string{"log"}}
		}
		return Item{rapid.Uint64().Draw(t, "place"), m}
	})
	rapid.Check(t, func(t *rapid.T) {
		in := &Batch{rapid.Uint64().Draw(t, "run"), rapid.Uint64().Draw(t, "end"), rapid.SliceOf(item).Draw(t, "items"), nil, false}
		out, err := unpack(must(in.pack(spoken.Max)), spoken.Max)
		if err != nil || out.Run != in.Run || out.End != in.End || len(out.Items) != len(in.Items) {
			t.Fatalf("got %+v, %v", out, err)
		}
		for i, want := range in.Items {
			if got := out.Items[i]; got.Place != want.Place || !bytes.Equal(got.Message.Append(nil), want.Message.Append(nil)) {
				t.Fatalf("item %d is %+v, want %+v", i, got, want)
			}
		}
	})
}

func TestABatchIsCutByWeight(t *testing.T) {
	const limit = 10_000
	b, next := readings(100), uint64(1)
	b.End = 105
	for len(b.Items) > 0 {
		p := must(b.cut(spoken.Max, limit))
		got := must(unpack(p.body, spoken.Max))
		b.Items = b.Items[p.items:]
		more, end := len(b.Items) > 0, b.End
		if more {
			end = got.Items[len(got.Items)-1].Place
		}
		if got.Items[0].Place != next || got.End != end || got.Cut != more || p.weight > limit || leastWeight(got.Items) > p.weight {
			t.Fatalf("the part from %d weighs %d: %+v", next, p.weight, got)
		}
		next += uint64(len(got.Items))
	}
}

func TestTheLastOfATTLIsNotForEver(t *testing.T) {
	b := readings(1)
	b.Items[0].Message.TTL = time.Microsecond
	if got := must(unpack(must(b.pack(spoken.Max)), spoken.Max)).Items[0].Message.TTL; got != time.Millisecond {
		t.Errorf("the TTL is %v", got)
	}
}

func TestSizesAreBounded(t *testing.T) {
	large := readings(1)
	large.Items[0].Message.Payload = make([]byte, MaxBytes)
	for _, b := range []*Batch{large, readings(MaxMessages + 1)} {
		if _, err := b.pack(spoken.Max); !errors.Is(err, ErrTooLarge) {
			t.Errorf("packing gave %v", err)
		}
	}

	// One large head, used by every message, is as much of a bomb as packed zeros are.
	meta := binary.AppendUvarint(append(make([]byte, 8), 0), MaxMessages)
	meta = message.AppendField(meta, message.AppendField(nil, (&message.Message{Key: make([]byte, 1<<20)}).Append(nil)))
	for range columns {
		meta = message.AppendField(meta, make([]byte, MaxMessages))
	}
	p := new(packer)
	for name, body := range map[string][]byte{
		"heads": p.appendSection(p.appendSection(nil, meta), nil),
		"zeros": p.appendSection(p.appendSection(nil, nil), make([]byte, maxPlain+1)),
	} {
		if _, err := unpack(body, spoken.Max); !errors.Is(err, errBatch) {
			t.Errorf("%s gave %v", name, err)
		}
	}
	for k, size := range map[kind]uint64{kindBatch: maxFrame + 1, kindPing: maxControl + 1} {
		frames := frameReader{Reader: bytes.NewReader(binary.AppendUvarint([]byte{byte(k)}, size))}
		if _, _, err := frames.next(maxFrame); !errors.As(err, new(violation)) {
			t.Errorf("a frame of kind %d and %d bytes gave %v", k, size, err)
		}
	}
}

func TestABatchIsCutBetweenMessagesWhereItCan(t *testing.T) {
	var b Batch
	for i := range uint64(12) {
		first := message.First{Sender: "plant/up", Mark: message.Mark{Run: 1, Place: 1 + i/4}, Piece: message.Piece{Follows: i%4 > 0, More: i%4 < 3}}
		b.Items = append(b.Items, Item{Place: i + 1, Message: message.Message{Topic: "t", Payload: make([]byte, 10_000), Hop: message.Hop{First: first}}})
	}
	for room, want := range map[int]int{2: 2, 4: 4, 7: 4, 11: 8, 12: 12} {
		if p, err := b.cut(2, weigh(room, room*10_000+5000)); err != nil || p.items != want {
			t.Errorf("with room for %d it takes %d, not %d: %v", room, p.items, want, err)
		}
	}
}
