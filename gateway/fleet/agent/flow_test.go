package agent

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"sluice/egress"
	"sluice/gateway/status"
	"sluice/ingress"
)

// counts are of a site with the routes a and b, and one egress.
type counts struct{ a, b, unrouted, dead uint64 }

func (c counts) status() *status.Status {
	a, b := status.Route{Rate: 50}, status.Route{Rate: 50}
	a.Matched, b.Matched = c.a, c.b
	return &status.Status{
		Ingress: map[string]status.Ingress{"devices": {Routed: c.a + c.b, Stats: ingress.Stats{Unrouted: c.unrouted}}},
		Routes:  map[string]status.Route{"a": a, "b": b},
		Egress:  map[string]status.Egress{"core": {Status: egress.Status{Delivered: c.a + c.b - c.dead, DeadLettered: c.dead}}},
	}
}

func TestAConfigThatLosesMessagesFailsItsTrial(t *testing.T) {
	for name, c := range map[string]struct {
		usual bool   // the site had strays and dead letters before
		step  counts // each 100 ms
		want  string
	}{
		"all is well":            {false, counts{5, 5, 0, 0}, ""},
		"nothing is routed":      {false, counts{0, 0, 10, 0}, "200ms: all that comes in is discarded"},
		"one route stops":        {false, counts{5, 0, 5, 0}, "3s: route b has stopped matching"},
		"new strays":             {false, counts{5, 5, 5, 0}, ""},
		"new dead letters":       {false, counts{5, 5, 0, 1}, "100ms: egress core makes dead letters"},
		"the usual losses":       {true, counts{5, 5, 5, 1}, ""},
		"many more dead letters": {true, counts{5, 5, 0, 10}, "100ms: egress core makes dead letters"},
	} {
		now := counts{500, 500, 100, 100}
		before := now.status()
		core := before.Egress["core"]
		before.Activity.Strays, core.Burying = c.usual, c.usual
		before.Egress["core"] = core
		f, got := newFlow(before, now.status()), ""
		now.a++ // routed under the old config, and counted late
		for elapsed := 100 * time.Millisecond; elapsed <= 5*time.Second && got == ""; elapsed += 100 * time.Millisecond {
			now = counts{now.a + c.step.a, now.b + c.step.b, now.unrouted + c.step.unrouted, now.dead + c.step.dead}
			if _, err := f.look(now.status(), elapsed); err != nil {
				got = fmt.Sprintf("%v: %v", elapsed, err)
			}
		}
		if !strings.HasPrefix(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%s gave %q, not %q", name, got, c.want)
		}
	}
}
