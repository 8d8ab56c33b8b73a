package egress_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"sluice/buffer"
	"sluice/egress"
	"sluice/internal/message"
)

// ledgers makes a receiver's sessions Ledgers that no other hub has written to.
type ledgers struct{ *receiver }

type emptyLedger struct{ egress.Session }

func (emptyLedger) Load(context.Context, string) ([]byte, error) { return nil, nil }
func (emptyLedger) Forgets() bool                                { return false }

func (l ledgers) Open(ctx context.Context, lane message.Lane) (egress.Session, error) {
	s, err := l.receiver.Open(ctx, lane)
	return emptyLedger{s}, err
}

func TestBatchesGrowWithTheSitesInThem(t *testing.T) {
	for sites, want := range map[int][]int{
		100:  slices.Repeat([]int{1000}, 12),
		600:  {1000, 2000, 2000, 2000, 2000, 2000, 1000},
		4000: {1000, 3000, 4000, 4000},
	} {
		inBubble(t, 0, func(r *rig) { r.destination, r.terms.Messages = ledgers{r.receiver}, 1000 }, func(r *rig) {
			var batch buffer.Batch
			var payloads []string
			for i := range 12_000 {
				payloads = append(payloads, fmt.Sprint(i))
				hop := message.Hop{Sender: fmt.Sprint("site-", i%sites), Mark: message.Mark{Run: 1, Place: uint64(i + 1)}}
				m := &message.Message{Topic: "t", Payload: []byte(payloads[i]), Hop: hop}
				batch.Append(message.Normal, []*buffer.Address{r.buffer.Address("core", r.table.Match(m, nil)[0].Ref())}, m)
			}
			r.must(r.buffer.Write(ctx, &batch))
			r.expect("t", payloads...)
			r.set(func() {
				if !slices.Equal(r.batches, want) {
					t.Errorf("%d sites went in batches of %v, not %v", sites, r.batches, want)
				}
			})
		})
	}
}

func TestABatchForALedgerEndsWithAWholeMessage(t *testing.T) {
	inBubble(t, 0, func(r *rig) { r.destination, r.terms.Messages = ledgers{r.receiver}, 10 }, func(r *rig) {
		var batch buffer.Batch
		var payloads []string
		for place, items := range []int{4, 4, 4, 12, 1} {
			for i := range items {
				payloads = append(payloads, fmt.Sprint(place, i))
				m := &message.Message{Topic: "t", Payload: []byte(payloads[len(payloads)-1]), ID: message.ID{Run: 1, Seq: uint64(len(payloads))}}
				m.Hop = message.Hop{Sender: "plant", Mark: message.Mark{Run: 1, Place: uint64(place + 1)}}
				m.Hop.First.Piece = message.Piece{Follows: i > 0, More: i < items-1}
				batch.Append(message.Normal, []*buffer.Address{r.buffer.Address("core", r.table.Match(m, nil)[0].Ref())}, m)
			}
		}
		r.must(r.buffer.Write(ctx, &batch))
		r.expect("t", payloads...)
		r.set(func() {
			if want := []int{8, 4, 10, 3}; !slices.Equal(r.batches, want) {
				t.Errorf("the batches are %v, not %v", r.batches, want)
			}
		})
	})
}
