package source_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tidwall/gjson"

	"sluice/buffer"
	"sluice/gateway/adapter"
	"sluice/ingress"
	"sluice/ingress/ingresstest"
	"sluice/ingress/source"
	"sluice/internal/broker"
	"sluice/internal/config"
	"sluice/internal/reading"
	"sluice/routing"
)

// A meter has points whose value is the number of its polls that were stored.
type meter struct {
	name   string
	points int

	mu     sync.Mutex
	delay  time.Duration
	fault  error
	polled []time.Time
}

func (m *meter) Name() string { return m.name }

func (m *meter) fail(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.fault = err
}

func (m *meter) times() []time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.polled)
}

func (m *meter) Poll(ctx context.Context, memory []byte) source.Sample {
	m.mu.Lock()
	m.polled = append(m.polled, time.Now())
	fault := m.fault
	m.mu.Unlock()
	select {
	case <-time.After(m.delay):
	case <-ctx.Done():
	}
	return source.Sample{Size: m.points, Memory: append(slices.Clip(memory), 0), Trouble: fault, Readings: func(yield func(*reading.Reading) bool) {
		for i := range m.points {
			r := reading.Reading{Name: fmt.Sprint("p", i), Value: len(memory)}
			if fault != nil {
				r.Value, r.Quality = nil, reading.Bad
			}
			if !yield(&r) {
				return
			}
		}
	}}
}

// poll runs a poller with an interval of a minute, all of whose readings are routed.
func poll(site *ingresstest.Site, targets ...source.Target) (adapter.Parts, *ingress.Input) {
	all := []routing.Config{{Name: "all", Match: "#", To: []routing.Destination{{Egress: "core"}}}}
	site.Gate.Reroute(routing.Compile(all, []string{"devices"}, []string{"core"}, config.NewFaults()))
	input := site.Gate.CoreInput("devices")
	parts := source.NewPoller(targets, time.Minute, input).Parts()
	site.Go(func(ctx context.Context) { _ = parts.Server.Serve(ctx) })
	return parts, input
}

func TestPollsAreSpreadAndASlowTargetDelaysNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		site, start := ingresstest.New(t, buffer.Config{}, broker.Config{}), time.Now()
		meters := []*meter{{name: "a", points: 1}, {name: "slow", points: 1, delay: 130 * time.Second}, {name: "c", points: 1}}
		_, input := poll(site, meters[0], meters[1], meters[2])
		time.Sleep(230 * time.Second)
		for i, want := range []string{"[0s 1m0s 2m0s 3m0s]", "[20s 3m20s]", "[40s 1m40s 2m40s 3m40s]"} {
			var got []time.Duration
			for _, at := range meters[i].times() {
				got = append(got, at.Sub(start))
			}
			if fmt.Sprint(got) != want {
				t.Errorf("%s was polled at %v, want %s", meters[i].name, got, want)
			}
		}
		if stats := input.Stats(); stats.MissedPolls != 2 || stats.Accepted != 9 {
			t.Errorf("the counts are %+v", stats)
		}
	})
}

func TestAnOutageGivesOneBadReadingAPointAlsoAcrossAPowerCut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		site, m := ingresstest.New(t, buffer.Config{}, broker.Config{}), &meter{name: "m", points: 2}
		parts, _ := poll(site, m)
		time.Sleep(time.Second)
		m.fail(errors.New("no answer"))
		time.Sleep(2 * time.Minute)
		if got := parts.Cause(); got != "m: no answer" {
			t.Errorf("the cause is %q", got)
		}
		site.CutPower()
		parts, _ = poll(site, m)
		time.Sleep(time.Second)
		m.fail(nil)
		time.Sleep(time.Minute)
		var got []string
		for _, payload := range site.DrainPayloads() {
			got = append(got, gjson.Get(payload, "[source,name,value,quality]").Raw)
		}
		want := `["m","p0",0,"good"]["m","p1",0,"good"]["m","p0",null,"bad"]["m","p1",null,"bad"]["m","p0",4,"good"]["m","p1",4,"good"]`
		if strings.Join(got, "") != want || parts.Cause() != "" {
			t.Errorf("got %s, with the cause %q", got, parts.Cause())
		}
	})
}

func TestPollsAreMissedAndCountedWhileTheBufferIsFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		site, m := ingresstest.New(t, buffer.Config{MaxSize: buffer.MinSize}, broker.Config{}), &meter{name: "m", points: int(buffer.MinSize / 1000)}
		parts, input := poll(site, m)
		time.Sleep(19*time.Minute + time.Second)
		made, missed := len(m.times()), int(input.Stats().MissedPolls)
		if missed == 0 || made+missed != 20 || !strings.Contains(parts.Cause(), "polls are missed") {
			t.Fatalf("%d polls were made and %d missed, with the cause %q", made, missed, parts.Cause())
		}
		stored := 0
		for range 50 {
			stored += len(site.Drain())
			time.Sleep(time.Second)
		}
		if stored != made*m.points {
			t.Errorf("%d polls of %d points gave %d readings", made, m.points, stored)
		}
		time.Sleep(time.Minute)
		if len(m.times()) != made+1 || parts.Cause() != "" {
			t.Errorf("polling did not go on: %q", parts.Cause())
		}
	})
}
