package stage_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"sluice/buffer/simdisk"
	"sluice/internal/message"
	"sluice/routing"
)

const everyRule = `routes:
- {name: sums, match: "#", rules: [{split: {field: r}}, {aggregate: {window: 5s, fields: [payload]}}], to: [{egress: core, topic: sums}]}
- {name: later, match: "#", rules: [{change: {fields: [level]}}, {delay: {header: d}}], to: [{egress: core, topic: later}]}
- {name: some, match: "#", rules: [{sample: {every: 2, key: all}}, {limit: {per: 3s, key: all}}], to: [{egress: core, topic: some}]}
- {name: alarm, match: t0, lane: urgent, to: [{egress: core, topic: alarm}]}
`

// play publishes a message a second, restarting whenever the disk has died, and returns
// what arrived.
func (r *rig) play() []string {
	r.t.Helper()
	revive := func() {
		if synctest.Wait(); r.buffer.Stats().Failure != nil {
			r.restart()
		}
	}
	for i := range 14 {
		payload := fmt.Sprintf(`{"r":[%d,%d],"level":%d}`, i, i*i, i/4)
		for last := []byte(nil); string(last) != payload; last, _, _ = r.buffer.Get("last") {
			_, _ = r.submit(ctx, fmt.Sprint("t", i%2), payload, "d", fmt.Sprint(7-i%5, "s"))
			revive()
		}
		time.Sleep(time.Second)
		revive()
	}
	for range 12 {
		time.Sleep(time.Second)
		revive()
	}
	return r.arrivals()
}

// arrivals is sorted, as lanes keep no order between them.
func (r *rig) arrivals() (got []string) {
	for i, payload := range r.payloads() {
		got = append(got, r.taken()[i].Topic+" "+r.taken()[i].Message.Topic+" "+payload)
	}
	slices.Sort(got)
	return got
}

func TestAPowerCutAtAnyWriteChangesNoResult(t *testing.T) {
	var unbroken []string
	inBubble(t, everyRule, func(r *rig) { unbroken = r.play() })
	if len(unbroken) != 6+8+4+7 {
		t.Fatalf("an unbroken run gave %d:\n%s", len(unbroken), strings.Join(unbroken, "\n"))
	}
	stride := int64(1)
	if testing.Short() {
		stride = 13
	}
	for at, reached := int64(1), true; reached && !t.Failed(); at += stride {
		inBubble(t, everyRule, func(r *rig) {
			var calls atomic.Int64
			r.disk.Inject(func(string, string) simdisk.Fault {
				if calls.Add(1) == at {
					return simdisk.PowerCut
				}
				return simdisk.None
			})
			if got := r.play(); !slices.Equal(got, unbroken) {
				t.Errorf("a power cut at call %d gave\n%s\nwant\n%s", at, strings.Join(got, "\n"), strings.Join(unbroken, "\n"))
			}
			reached = calls.Load() >= at
		})
	}
}

func TestALateReplayGivesWhatAnUnbrokenRunDoes(t *testing.T) {
	var unbroken []string
	inBubble(t, everyRule, func(r *rig) { unbroken = r.play() })
	inBubble(t, everyRule, func(r *rig) {
		r.asleep = true
		r.restart()
		r.play()
		if backlog := r.stages["sums"].Status().Backlog; backlog != 14 {
			t.Errorf("the backlog is %d", backlog)
		}
		r.asleep = false
		r.restart()
		if got := r.arrivals(); !slices.Equal(got, unbroken) {
			t.Errorf("the replay gave\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(unbroken, "\n"))
		}
	})
}

// fill publishes arrays of ten until the buffer pushes back, and returns how many.
func (r *rig) fill() (n int) {
	payload := "[" + strings.Repeat(`"0123456789012345678901234567890123456789",`, 9) + "0]"
	for ; ; n++ {
		patience, cancel := context.WithTimeout(ctx, time.Minute)
		receipt, err := r.submit(patience, "a", payload)
		if cancel(); err != nil {
			return n
		}
		r.must(receipt.Wait(ctx))
	}
}

func TestAStageEmptiesAFullBufferThoughItsOutputIsLarger(t *testing.T) {
	inBubble(t, route(`rules: [{split: {}}]`), func(r *rig) {
		r.size, r.asleep = 1<<20, true
		r.restart()
		n := r.fill()
		r.asleep = false
		r.restart()
		time.Sleep(time.Minute)
		if got := len(r.payloads()); got != 10*n || n < 100 || r.buffer.Stats().Lanes[message.Normal].Full {
			t.Errorf("%d of %d arrived, and the buffer is at %+v", got, 10*n, r.buffer.Stats())
		}
	})
}

func TestALanePushesBackOnAStageThatIsBehindAndInAnOutage(t *testing.T) {
	inBubble(t, route(`rules: [{split: {}}]`), func(r *rig) {
		r.size, r.asleep = 1<<20, true
		r.setDown(true)
		r.restart()
		r.buffer.Cursor(routing.Stage("r"), message.Normal).Pace() // as by a stage that is slow
		n := r.fill()
		if used := r.buffer.Stats().Lanes[message.Normal].Bytes; used > 100<<10 {
			t.Errorf("the stage got %d bytes behind", used)
		}
		r.asleep = false
		r.restart()
		n += r.fill()
		if s := r.buffer.Stats(); s.Bytes > s.MaxSize || s.Bytes < s.MaxSize/2 {
			t.Errorf("the buffer has %d bytes of %d", s.Bytes, s.MaxSize)
		}
		r.setDown(false)
		time.Sleep(time.Minute)
		if got := len(r.payloads()); got != 10*n {
			t.Errorf("%d of %d arrived", got, 10*n)
		}
	})
}

// soon reports whether wait returns within half a minute.
func soon(wait func(context.Context) error) bool {
	patience, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	return wait(patience) == nil
}

func TestASyncAckWaitsForWhatCameOfTheMessage(t *testing.T) {
	inBubble(t, route(`sync: true, rules: [{dedupe: {within: 1h}}]`), func(r *rig) {
		r.publish("a", "1")
		r.publish("a", "1") // one that is dropped is acknowledged too
		r.setDown(true)
		receipt, err := r.submit(ctx, "a", "2")
		r.must(err)
		if soon(receipt.Wait) {
			t.Error("it was acknowledged during an outage")
		}
		if r.setDown(false); !soon(receipt.Wait) {
			t.Error("it was never acknowledged")
		}
		r.after(0, "1", "2")
	})
}

func TestWhatARuleHoldsIsNotReportedDelivered(t *testing.T) {
	inBubble(t, route(`rules: [{delay: {header: d}}]`), func(r *rig) {
		before, err := r.submit(ctx, "a", "1", "d", "1s")
		r.must(errors.Join(err, before.Wait(ctx)))
		delayed, err := r.submit(ctx, "a", "2", "d", "100s")
		r.must(err)
		if !soon(before.Delivered) || soon(delayed.Delivered) {
			t.Error("only the first message should count as delivered")
		}
		if r.restart(); soon(r.input.Latest().Delivered) {
			t.Error("a restart made it count as delivered")
		}
		r.setDown(true)
		if time.Sleep(time.Minute); soon(r.input.Latest().Delivered) {
			t.Error("leaving the stage made it count as delivered")
		}
		if r.setDown(false); !soon(r.input.Latest().Delivered) {
			t.Error("it never counted as delivered")
		}
	})
}
