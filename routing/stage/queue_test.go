package stage_test

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"sluice/internal/message"
	"sluice/routing"
)

// relay stores a message of another site's, which keeps its copy if place is not zero.
func (r *rig) relay(lane message.Lane, place uint64, topic, payload string) {
	r.t.Helper()
	p, m := r.input.Publisher(""), &message.Message{Site: "plant", Topic: topic, Payload: []byte(payload), QoS: 1}
	if place > 0 {
		m.Hop = message.Hop{Sender: "plant/up", Mark: message.Mark{Run: 1, Place: place}}
	}
	r.must(p.Relay(m, lane))
	receipt, err := p.Submit(ctx)
	r.must(err)
	r.must(receipt.Wait(ctx))
}

const splitAndPlain = `routes: [
  {name: r, match: a, rules: [{split: {}}], to: [{egress: core}]},
  {name: plain, match: b, to: [{egress: core}]}]`

func TestASitesMessagesKeepTheirOrderWhetherOrNotTheyAreSplit(t *testing.T) {
	inBubble(t, splitAndPlain, func(r *rig) {
		r.asleep = true
		r.restart()
		r.relay(message.Normal, 1, "a", "[1, 2, 3]")
		r.relay(message.Normal, 2, "b", "4")
		r.relay(message.Normal, 3, "a", "[5]")
		r.asleep = false
		r.restart()
		r.after(time.Second, "1", "2", "3", "4", "5")
		var got []string
		for _, item := range r.taken() {
			hop := item.Message.Hop
			got = append(got, fmt.Sprint(hop.Mark.Place, hop.First.Piece.Follows, hop.First.Piece.More))
		}
		if want := "1 false true, 1 true true, 1 true false, 2 false false, 3 false false"; strings.Join(got, ", ") != want {
			t.Errorf("the pieces are %q, want %s", got, want)
		}
	})
}

func TestASiteThatChangesItsConfirmKeepsItsOrder(t *testing.T) {
	inBubble(t, splitAndPlain, func(r *rig) {
		r.asleep = true
		r.restart()
		var want []string
		for i := range uint64(20) {
			want = append(want, fmt.Sprint(i))
			r.relay(message.Normal, i%2*i, "a", fmt.Sprint([]uint64{i}))
		}
		r.asleep = false
		r.restart()
		r.after(time.Second, want...)
	})
}

func TestACodecThatWaitsInTheQueueHoldsUpOneLane(t *testing.T) {
	inBubble(t, strings.Replace(splitAndPlain, "{split: {}}", `{split: {}}, {lookup: {retained: "rows/{payload.id}", into: row}}`, 1), func(r *rig) {
		var mended atomic.Bool
		r.codecs.Retained = func(topic string) ([]byte, error) {
			if topic == "rows/3" && !mended.Load() {
				return nil, errors.New("the disk is slow")
			}
			return nil, nil
		}
		r.restart()
		r.relay(message.Bulk, 1, "b", "before")
		r.relay(message.Bulk, 2, "a", `[{"id":1}, {"id":2}, {"id":3}]`)
		r.relay(message.Bulk, 3, "b", "after")
		r.after(time.Minute, "before")
		r.relay(message.Urgent, 1, "b", "alarm")
		r.after(time.Millisecond, "before", "alarm")
		if queue := r.stages[routing.Queue]; queue.WaitsFor() != "r" || !strings.Contains(queue.Status().Cause, "the disk is slow") {
			t.Errorf("the queue waits for %q, because %s", queue.WaitsFor(), queue.Status().Cause)
		}
		mended.Store(true)
		r.after(time.Minute, "before", "alarm", `{"id":1}`, `{"id":2}`, `{"id":3}`, "after")
		if cause := r.stages[routing.Queue].Status().Cause; cause != "" {
			t.Errorf("the queue still says %q", cause)
		}
	})
}
