package rocketmq

import (
	"slices"
	"strings"
	"testing"

	"sluice/egress"
	"sluice/internal/message"
	wire "sluice/internal/wire/rocketmq"
)

// One broker cannot show this: a name server lists several in any order.
func TestAKeyKeepsItsQueueHoweverBrokersAreListed(t *testing.T) {
	const (
		brokers = `{"brokerDatas": [{"brokerName": "a", "brokerAddrs": {"0": "a:1", "1": "replica:1"}}, {"brokerName": "b", "brokerAddrs": {"1": "replica:2"}}], `
		a, b    = `{"brokerName": "a", "perm": 6, "writeQueueNums": 2}`, `{"brokerName": "b", "perm": 6, "writeQueueNums": 1}`
		closed  = `{"brokerName": "c", "perm": 4, "writeQueueNums": 8}`
	)
	want := []queue{{"t", "a", "a:1", 0}, {"t", "a", "a:1", 1}, {"t", "b", "", 0}}
	for _, parts := range [][]string{{a, b, closed}, {closed, b, a}} {
		if got := parseRoute("t", []byte(brokers+`"queueDatas": [`+strings.Join(parts, ",")+"]}"), maxQueues); !slices.Equal(got, want) {
			t.Errorf("got %v", got)
		}
	}
}

func TestAKeyKeepsItsQueueOrWaitsWhenTheRouteChanges(t *testing.T) {
	a0, a1, a2 := queue{"t", "a", "a:1", 0}, queue{"t", "a", "a:1", 1}, queue{"t", "a", "a:1", 2}
	b0, c0 := queue{"t", "b", "b:1", 0}, queue{"t", "c", "c:1", 0}
	cfg := &Config{NameServers: []string{"ns:1"}}
	l := newLayout(cfg, []queue{a0, a1, b0})
	for name, c := range map[string]struct {
		route, want []queue
		absent      string
	}{
		"more queues and brokers": {[]queue{a0, a1, a2, b0, c0}, []queue{a0, a1, b0}, ""},
		"a broker is away":        {[]queue{b0}, []queue{{}, {}, b0}, "a"},
		"all but a new one are":   {[]queue{c0}, []queue{{}, {}, {}}, "b"},
		"fewer queues":            {[]queue{a0, b0}, []queue{a0, a0, b0}, ""},
	} {
		if got, absent := l.place(c.route); !l.holds(cfg, c.route) || !slices.Equal(got, c.want) || absent != c.absent {
			t.Errorf("%s: got %v, and %q is absent", name, got, absent)
		}
	}
	moved := &Config{NameServers: []string{"other:1"}}
	if !l.holds(moved, []queue{b0}) || l.holds(moved, []queue{c0}) {
		t.Error("it does not tell another name server from another cluster")
	}
}

func FuzzARouteHasBoundedQueues(f *testing.F) {
	f.Add(`{"queueDatas": [` + strings.Repeat(`{"perm": 6, "writeQueueNums": 9000},`, 9) + `{"perm": 6, "writeQueueNums": -1e12}]}`)
	f.Fuzz(func(t *testing.T, route string) {
		if n := len(parseRoute("t", []byte(route), maxQueues)); n > maxQueues {
			t.Errorf("it has %d", n)
		}
	})
}

func TestAMessageThatTheBrokerWouldHangUpOnIsRefused(t *testing.T) {
	item := &egress.Item{Topic: "t", Message: &message.Message{Payload: make([]byte, wire.MaxRequest)}}
	if err := (&session{cfg: new(Config)}).Prepare(t.Context(), item); err == nil || !strings.Contains(err.Error(), "too large") {
		t.Errorf("got %v", err)
	}
}
