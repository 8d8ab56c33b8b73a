package egress_test

import (
	"strings"
	"testing"
	"time"

	"sluice/buffer"
	"sluice/egress"
	"sluice/internal/message"
	"sluice/routing"
)

func (r *rig) retry(want egress.Retried) {
	r.t.Helper()
	got, err := r.loop.Retry(ctx, time.Second)
	r.must(err)
	if strings.Contains(got.Reason, want.Reason) {
		got.Reason = want.Reason
	}
	if got != want {
		r.t.Fatalf("the retry gave %+v, want %+v", got, want)
	}
}

func TestARetrySaysWhatArrivedWhatWaitsAndWhatStays(t *testing.T) {
	inBubble(t, 0, func(r *rig) { r.routes = routesTo(routing.Destination{Topic: "{payload.missing}"}) }, func(r *rig) {
		r.publish("t=1", "late=2", "t=poison", "t=3")
		r.expect("t")
		r.routes, r.missing["late"] = routesTo(routing.Destination{}), true
		r.powerCut()
		r.retry(egress.Retried{Delivered: 2, Waiting: 1, Kept: 1, Reason: "too large"})
		r.expectCounts(1, 1)
	})
}

func TestALetterThatExpiresBeforeOrAfterItsRetryIsKept(t *testing.T) {
	inBubble(t, 0, func(r *rig) { r.routes = routesTo(routing.Destination{Expire: time.Hour}) }, func(r *rig) {
		r.publish("t=old poison")
		time.Sleep(40 * time.Minute)
		r.publish("t=new poison")
		time.Sleep(40 * time.Minute)
		r.set(func() { r.lenient, r.missing["t"] = true, true })
		r.powerCut()
		r.retry(egress.Retried{Waiting: 1, Kept: 1, Reason: "it expired 20m0s ago"})
		time.Sleep(time.Hour)
		r.set(func() { clear(r.missing) })
		r.expect("t")
		if s := r.expectCounts(0, 2); s.Expired != 0 {
			t.Errorf("status %+v", s)
		}
	})
}

func TestALetterGoesByTodaysRoutesButNotByOneThatHasTakenIt(t *testing.T) {
	to := func(name, match, topic string) routing.Config {
		return routing.Config{Name: name, Match: match, To: []routing.Destination{{Egress: "core", Topic: topic}}}
	}
	for _, adopts := range []bool{false, true} {
		for _, today := range [][]routing.Config{
			{to("copy", "#", "copy"), to("new", "t", "mended")},
			{to("copy", "#", "copy"), to("old", "elsewhere", "toxic"), to("new", "t", "mended")},
		} {
			inBubble(t, 0, func(r *rig) {
				r.adopts, r.routes = adopts, []routing.Config{to("copy", "#", "copy"), to("old", "#", "toxic")}
			}, func(r *rig) {
				r.publish("t=1")
				r.expect("copy", "1")
				r.routes = today
				r.powerCut()
				r.retry(egress.Retried{Delivered: 1})
				r.expect("mended", "1")
				r.expect("copy", "1")
				r.expectCounts(0, 0)
			})
		}
	}
}

func TestALetterThatNoRouteTakesStays(t *testing.T) {
	inBubble(t, 0, nil, func(r *rig) {
		r.publish("t=poison")
		r.expect("t")
		r.routes[0].Name, r.routes[0].Match = "another", "elsewhere"
		r.powerCut()
		r.retry(egress.Retried{Kept: 1, Reason: "no longer sends it"})
		r.expectCounts(0, 1)
	})
}

func TestALetterThatCannotBeReadHoldsUpNoOtherAndCanBeDropped(t *testing.T) {
	inBubble(t, 0, nil, func(r *rig) {
		var batch buffer.Batch
		batch.Push([]byte("\xffgarbage"), `egress/"core"/dead`, `egress/"core"/parked/`+message.Normal.String()+"/t")
		r.must(r.buffer.Write(ctx, &batch))
		r.publish("t=poison", "t=1")
		r.expect("t", "1")
		letters, err := r.loop.Dead(0, 10)
		if err != nil || len(letters) != 3 || string(letters[0].Message.Payload) != "\xffgarbage" {
			t.Fatalf("the letters are %+v, %v", letters, err)
		}
		r.set(func() { r.lenient = true })
		r.retry(egress.Retried{Delivered: 1, Kept: 2, Reason: "not in a format"})
		if n, err := r.loop.Drop(ctx, letters[0].Number); n != 1 || err != nil {
			t.Fatal(n, err)
		}
		r.expectCounts(0, 1)
	})
}

func TestLettersAreDroppedByChoiceFromEveryQueue(t *testing.T) {
	inBubble(t, 0, func(r *rig) { r.missing["late"] = true }, func(r *rig) {
		r.publish("late=unwanted", "late=2", "t=unwanted poison", "t=poison")
		r.expect("t")
		r.must(r.loop.Pause(ctx, true))
		var n uint64
		for _, d := range egress.Diversions(r.buffer) {
			chosen := true
			dropped, err := d.Abandon(ctx, func(string) bool { chosen = !chosen; return !chosen })
			r.must(err)
			n += dropped
		}
		r.expectCounts(1, 1)
		if n != 2 {
			t.Errorf("%d were dropped", n)
		}
	})
}
