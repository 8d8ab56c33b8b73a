package stage_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"sluice/internal/message"
)

// flood publishes under so many topics, a hundred at a time, and returns how many were taken.
func (r *rig) flood(topics int, payload string) (n int) {
	for ; n < topics; n += 100 {
		p := r.input.Publisher("device")
		for i := range 100 {
			r.must(p.Add(&message.Message{Topic: fmt.Sprint("t/", n+i), Payload: []byte(payload), QoS: 1}))
		}
		patience, cancel := context.WithTimeout(ctx, time.Minute)
		receipt, err := p.Submit(patience)
		cancel()
		if err != nil {
			return n
		}
		r.must(receipt.Wait(ctx))
	}
	return n
}

func TestManyKeysGiveTheResultsOfFew(t *testing.T) {
	keys := 12_000
	if testing.Short() {
		keys = 1000
	}
	for rule, want := range map[string]string{
		`{dedupe: {within: 1h}}`: "1", `{change: {}}`: "1", `{aggregate: {window: 1h}}, {pick: [count]}`: `{"count":2}`,
	} {
		inBubble(t, route("rules: ["+rule+"]"), func(r *rig) {
			r.flood(keys, "1")
			r.restart()
			r.flood(keys, "1")
			time.Sleep(time.Hour + time.Minute)
			if got := r.payloads(); len(got) != keys || strings.Join(got, "") != strings.Repeat(want, keys) {
				t.Errorf("%s: %d keys gave %d results", rule, keys, len(got))
			}
		})
	}
}

func TestPublishersWaitWhenDelaysHaveFilledTheDisk(t *testing.T) {
	inBubble(t, route(`rules: [{delay: {for: 1h}}]`), func(r *rig) {
		r.size = 4 << 20
		r.restart()
		const most = 20_000
		n := r.flood(most, strings.Repeat("x", 200))
		if s := r.buffer.Stats(); n < 500 || n == most || s.Bytes > s.MaxSize {
			t.Fatalf("%d messages were taken, and the buffer has %d bytes of %d", n, s.Bytes, s.MaxSize)
		}
		time.Sleep(2 * time.Hour)
		if got, dead := len(r.payloads()), r.reasons(); got != n || len(dead) > 0 {
			t.Errorf("%d of %d arrived, with %d dead letters", got, n, len(dead))
		}
		if r.flood(100, "") != 100 {
			t.Error("publishers still wait")
		}
	})
}
