package contract

import (
	"bufio"
	"fmt"
	"slices"
	"strings"
	"time"

	"sluice/tests/harness"
)

// A slowCase spends most of its time waiting for a deadline or a slow line. So it begins before
// the other cases, and returns the check to make after them.
type slowCase struct {
	name  string
	begin func(*trial) (check func())
}

var slowCases = []slowCase{
	{"unconfirmed", aConfirmationNeverComes},
	{"slow", aLargeMessageCrossesASlowLine},
	{"killer", aMessageThatKillsTheConnectionIsDead},
}

// startBehind starts a gateway whose way to the broker has a fault.
func (t *trial) startBehind(split bufio.SplitFunc, f fault) *line {
	l := startLine(t, split, f)
	t.startSluice(l.reroute(t.settings))
	return l
}

// expectFirstArrivals is expect for a case in which a message may come again, unless the
// destination promises that none does.
func (t *trial) expectFirstArrivals(want ...string) {
	t.Helper()
	t.drain()
	var all, first []string
	harness.Eventually(t, "the last message", func() bool {
		all = payloadsOf(t.read(t, t.topic))
		return slices.Contains(all, want[len(want)-1])
	})
	for _, payload := range all {
		if t.exactlyOnce || !slices.Contains(first, payload) {
			first = append(first, payload)
		}
	}
	if !slices.Equal(first, want) {
		t.Errorf("%s has %.20q, not %.20q", t.topic, all, want)
	}
}

// The broker stores the message, and its answer vanishes. The connection lives on.
func aConfirmationNeverComes(t *trial) func() {
	const size = 20 << 10
	l := t.startBehind(asRead, func(c *call, request []byte) []byte {
		if c.sent > size && c.line.struck.CompareAndSwap(0, 1) {
			c.deaf.Store(true)
		}
		return request
	})
	payloads := []string{"before", noise(size), "after"}
	for _, payload := range payloads {
		t.publish(payload, "")
	}
	return func() {
		t.expectFirstArrivals(payloads...)
		t.expectWaiting(0)
		if l.struck.Load() == 0 || t.sluice.Status("egress.core.failures").Int() == 0 {
			t.Error("no confirmation was missed")
		}
	}
}

// The message takes half a minute, which is longer than any destination waits for a small one.
func aLargeMessageCrossesASlowLine(t *trial) func() {
	const size, perSecond = 150 << 10, 5 << 10
	t.startBehind(asRead, func(_ *call, request []byte) []byte {
		time.Sleep(time.Duration(len(request)) * time.Second / perSecond)
		return request
	})
	payloads := []string{"before", noise(size), "after"}
	for _, payload := range payloads {
		t.publish(payload, "")
	}
	return func() {
		t.expectFirstArrivals(payloads...)
		t.expectWaiting(0)
	}
}

// The broker hangs up without a word, as some do above a limit that they do not announce.
func aMessageThatKillsTheConnectionIsDead(t *trial) func() {
	const limit = 96 << 10
	t.startBehind(asRead, func(c *call, request []byte) []byte {
		if c.sent > limit {
			c.hangUp()
		}
		return request
	})
	for _, payload := range []string{"before", noise(2 * limit * 3 / 4), "after"} {
		t.publish(payload, "")
	}
	return func() {
		t.expectFirstArrivals("before", "after")
		t.sluice.WaitStatus("egress.core.dead", 1)
		if letters := t.sluice.Run("dead", "list", "--json"); !strings.Contains(letters, "hung up on this message") {
			t.Errorf("the dead letter does not say why:\n%s", letters)
		}
	}
}

// refusedPayload is that of the message which a destination's refuse turns away.
const refusedPayload = "not now, this one"

// The broker would take the messages behind the one that it refuses, if they were sent.
func aMessageThatIsRefusedForNowKeepsItsPlace(t *trial) {
	// They queue up first, so that they share a batch.
	t.startSluice(t.login[0])
	payloads := []string{"1", "2", refusedPayload, "4", "5", "6"}
	for _, payload := range payloads {
		if payload == refusedPayload {
			t.publish(payload, "", "Header-Refuse", "once")
		} else {
			t.publish(payload, "")
		}
	}
	settings := t.settings
	if t.refuse != nil {
		split := t.split
		if split == nil {
			split = asRead
		}
		settings = startLine(t, split, t.refuse).reroute(settings)
	}
	t.reconfigure(settings)
	t.expect(payloads...)
	t.expectWaiting(0)
	if t.sluice.Status("egress.core.failures").Int() == 0 && !t.retriesItself {
		t.Error("nothing was refused")
	}
}

// A destination that counts its retention from a message's own time would delete these on arrival.
func anOldBacklogStaysToBeRead(t *trial) {
	t.routes = fmt.Sprintf(`  - {name: old, match: "old/#", rules: [{time: payload.at}], to: [{egress: core, topic: %s}]}`, strings.ReplaceAll(t.topic, ".", "/"))
	t.startSluice(t.settings)
	var payloads []string
	for _, days := range []int{400, 30, 8} {
		payloads = append(payloads, fmt.Sprintf(`{"at":%q}`, time.Now().AddDate(0, 0, -days).UTC().Format(time.RFC3339)))
		t.post("old/one", payloads[len(payloads)-1])
	}
	t.drain()
	if t.expire != nil {
		t.expire(t)
	}
	t.expect(payloads...)
}
