package load

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"testing"
	"time"

	"sluice/internal/message"
	"sluice/tests/harness"
)

func TestTheAuditFindsEachKindOfFault(t *testing.T) {
	// Device a's 2 and 3 were never acknowledged.
	ledger := &Ledger{Acked: 4, size: 64, accounts: map[string]account{
		"a": {sent: 5, unacked: []span{{2, 4}, {5, 5}}}, "b": {sent: 1, unacked: []span{{1, 1}}},
	}}
	a := func(seq int) string { return string(AppendPayload(nil, "a", seq, 64)) }
	b := string(AppendPayload(nil, "b", 0, 64))
	for _, c := range []struct {
		arrived []string
		want    [4]int // lost, duplicated, reordered, foreign
	}{
		{[]string{a(0), b, a(1), a(4)}, [4]int{}},
		{[]string{a(0), a(1), a(3), a(4), b}, [4]int{}},
		{[]string{a(1), a(2), a(3)}, [4]int{3, 0, 0, 0}},
		{[]string{a(0), a(1), a(2), a(2), a(0), a(4), b}, [4]int{0, 2, 0, 0}},
		{[]string{a(0), a(4), a(1), b}, [4]int{0, 0, 1, 0}},
		{[]string{a(0), a(1), a(4), a(5), a(-1), "", b[:60] + `x"}`}, [4]int{1, 0, 0, 4}},
	} {
		r := ledger.Check(c.arrived)
		if got := [4]int{r.Lost, r.Duplicated, r.Reordered, r.Foreign}; got != c.want || (r.Err() == nil) != (got == [4]int{}) {
			t.Errorf("%.30q gave %v and %v, want %v", c.arrived, r, r.Err(), c.want)
		}
	}
	if new(Ledger).Check(nil).Err() == nil {
		t.Error("an audit of nothing passed")
	}
}

func TestPayloadsAreJSONOfTheSizeAsked(t *testing.T) {
	for _, size := range []int{64, 256, 3 << 20} {
		if p := AppendPayload([]byte(" "), "device-1", 12345, size)[1:]; len(p) != size || !json.Valid(p) {
			t.Errorf("asked for %d bytes and got %d: %.80s", size, len(p), p)
		}
	}
}

func TestAFleetIsAuditedCleanThroughMosquittoAndCuts(t *testing.T) {
	for _, qos2 := range []bool{false, true} {
		t.Run(fmt.Sprint("QoS2=", qos2), func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
			defer cancel()
			broker := harness.StartMosquitto(t, "max_queued_messages 0")
			arrived := subscribe(ctx, t, broker.Addr)
			line := harness.StartProxy(t, broker.Addr)
			run := Fleet{Addr: line.Addr, Devices: 4, InFlight: 8, Rate: 2000, QoS2: qos2}.Start(ctx)
			for range 3 {
				before := run.Acked()
				harness.Eventually(t, "acks", func() bool { return run.Acked() > before+200 })
				line.Hold()
				line.Cut()
				line.Resume()
			}
			harness.Eventually(t, "reconnections", func() bool { return run.Connections() >= 8 })
			ledger, err := run.Stop(ctx)
			if err != nil || qos2 && ledger.Acked != ledger.Sent {
				t.Fatalf("%d of %d acknowledged: %v", ledger.Acked, ledger.Sent, err)
			}
			harness.Eventually(t, "every message", func() bool { return ledger.Check(arrived()).Lost == 0 })
			if err := ledger.Check(arrived()).Err(); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestAFleetKeepsItsCountAndRate(t *testing.T) {
	broker := harness.StartMosquitto(t)
	start := time.Now()
	ledger, err := Fleet{Addr: broker.Addr, Devices: 3, Count: 11, Rate: 50}.Start(t.Context()).Wait(t.Context())
	if took := time.Since(start); err != nil || ledger.Sent != 33 || ledger.Acked != 33 || took < 200*time.Millisecond {
		t.Errorf("%d of %d acknowledged in %v: %v", ledger.Acked, ledger.Sent, took, err)
	}
}

func subscribe(ctx context.Context, t *testing.T, addr string) (arrived func() []string) {
	c, err := Connect(ctx, addr, "auditor", false)
	if err == nil {
		err = c.Subscribe("telemetry/#")
	}
	if err != nil {
		t.Fatal(err)
	}
	var mu sync.Mutex
	var payloads []string
	go func() {
		_ = c.Receive(func(m *message.Message) {
			mu.Lock()
			defer mu.Unlock()
			payloads = append(payloads, string(m.Payload))
		})
	}()
	return func() []string {
		mu.Lock()
		defer mu.Unlock()
		return payloads
	}
}
