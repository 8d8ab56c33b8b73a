package stage_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"sluice/internal/message"
	"sluice/routing/stage"
)

// edges are the sites that feed a rig. One that is offline keeps its messages.
type edges struct {
	mu      sync.Mutex
	offline map[string]bool
	kept    map[string][]*message.Message
}

func (e *edges) Watermark(ctx context.Context, path []string, _ message.Lane) (int64, error) {
	for ctx.Err() == nil {
		e.mu.Lock()
		told := !e.offline[path[0]] && len(e.kept[path[0]]) == 0
		e.mu.Unlock()
		if told {
			return time.Now().Add(-stage.Grace).UnixNano(), nil
		}
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
		}
	}
	return 0, ctx.Err()
}

func (r *rig) linkEdges() *edges {
	e := &edges{offline: map[string]bool{}, kept: map[string][]*message.Message{}}
	r.sites = e
	r.restart()
	return e
}

func (e *edges) take(site, topic, payload string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	now := time.Now().UnixNano()
	m := &message.Message{ID: message.ID{Run: 2, Seq: uint64(now)}, Site: site, Topic: topic, Payload: []byte(payload), QoS: 1, Time: now}
	e.kept[site] = append(e.kept[site], m)
}

// forward sends up to n of a site's messages. With none allowed, the site is offline.
func (e *edges) forward(r *rig, site string, n int) {
	e.mu.Lock()
	e.offline[site] = n == 0
	sent := e.kept[site][:min(n, len(e.kept[site]))]
	e.mu.Unlock()
	for _, m := range sent {
		p := r.input.Publisher("")
		r.must(p.Relay(m, message.Normal))
		receipt, err := p.Submit(ctx)
		r.must(err)
		r.must(receipt.Wait(ctx))
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.kept[site] = e.kept[site][len(sent):]
}

// Each reading comes twice: at once from a device here, and from an edge whenever its link allows.
func TestAHubGivesTheResultsThatTheEdgeWouldHaveLive(t *testing.T) {
	rules := []string{
		`{aggregate: {window: 2s, fields: [payload]}}`, `{aggregate: {window: 7s, fields: [payload]}}`,
		`{limit: {messages: 2, per: 3s}}, {aggregate: {window: 5s, fields: [payload]}}`,
		`{dedupe: {within: 4s}}`, `{change: {deadband: 1, heartbeat: 5s}}`,
	}
	for seed := range 10 {
		inBubble(t, route("rules: ["+rules[seed%len(rules)]+"]"), func(r *rig) {
			rng, e, sites := rand.New(rand.NewPCG(uint64(seed), 0)), r.linkEdges(), []string{"a", "b"}
			pace := map[string]int{}
			for range 80 {
				site := sites[rng.IntN(2)]
				topic, payload := fmt.Sprint(site, "/", rng.IntN(2)), fmt.Sprint(rng.IntN(4))
				r.publish(topic, payload)
				e.take(site, topic, payload)
				if rng.IntN(8) == 0 {
					pace[site] = []int{0, 0, 2, 100}[rng.IntN(4)]
				}
				e.forward(r, site, pace[site])
				if rng.IntN(30) == 0 {
					r.restart()
				}
				time.Sleep(time.Duration(1+rng.IntN(900)) * time.Millisecond)
			}
			for _, site := range sites {
				e.forward(r, site, 100)
			}
			time.Sleep(time.Minute) // far less than lateness, so only an idle edge's word closes its last window
			results := map[bool][]string{}
			for i, payload := range r.payloads() {
				m := r.taken()[i].Message
				results[m.Site == "here"] = append(results[m.Site == "here"], fmt.Sprint(m.Topic, " ", m.Time, " ", payload))
			}
			live, atHub := slices.Sorted(slices.Values(results[true])), slices.Sorted(slices.Values(results[false]))
			if len(live) < 10 || !slices.Equal(live, atHub) {
				t.Errorf("seed %d: the hub gave\n%s\nwant\n%s", seed, strings.Join(atHub, "\n"), strings.Join(live, "\n"))
			}
		})
	}
}

func TestAWindowWaitsForEverySiteThatFeedsItUntilLateness(t *testing.T) {
	inBubble(t, route(`rules: [{aggregate: {window: 10s, key: all, lateness: 1h}}, {pick: [count, revision]}]`), func(r *rig) {
		e := r.linkEdges()
		e.take("a", "t", "")
		e.take("b", "t", "")
		e.forward(r, "a", 1)
		e.forward(r, "b", 1)
		e.take("b", "t", "")
		e.take("b", "t", "")
		e.forward(r, "b", 0)
		r.after(30 * time.Minute)
		e.forward(r, "b", 1)
		r.after(61*time.Minute, `{"count":3}`)
		e.forward(r, "b", 1)
		r.after(time.Minute, `{"count":3}`, `{"count":4,"revision":1}`)
	})
}

func TestALateReadingRevisesItsWindowAndAWrongClockClosesNoOther(t *testing.T) {
	inBubble(t, route(`rules: [{time: ts}, {aggregate: {window: 1m, lateness: 10m}}, {pick: [start, count, revision]}]`), func(r *rig) {
		reading := func(topic, ts string) { r.publish(topic, `{"ts":"`+ts+`"}`) }
		const first = `{"start":"2000-01-01T00:00:00Z","count":`
		reading("good", "2000-01-01 00:00:10")
		reading("wrong", "2090-01-01T00:00:00Z")
		reading("unset", "3")
		r.after(30 * time.Second)
		reading("good", "946684840000")
		reading("good", "2000-01-01T01:01:00+01:00")
		r.after(time.Second, first+`2}`)
		r.restart()
		reading("good", "2000-01-01T00:00:50Z")
		r.after(time.Second, first+`2}`, first+`3,"revision":1}`)
		if end := time.Unix(0, r.taken()[1].Message.Time).UTC().Format(time.TimeOnly); end != "00:01:00" {
			t.Errorf("the destination got the time %s", end)
		}
		time.Sleep(20 * time.Minute)
		reading("good", "2000-01-01T00:20:00Z")
		reading("good", "2000-01-01T00:00:55Z")
		reading("good", "yesterday")
		dead := r.reasons()
		if len(dead) != 2 || !strings.Contains(dead[0], "more than lateness") || !strings.Contains(dead[1], `time: payload.ts is "yesterday", not a time`) {
			t.Errorf("the dead letters are %q", dead)
		}
	})
}

func TestAWindowEndsOnTimeThoughTheClockIsSetBack(t *testing.T) {
	inBubble(t, route(`rules: [{aggregate: {window: 1m}}, {pick: [start]}]`), func(r *rig) {
		r.publish("a", "")
		r.after(time.Second)
		r.mu.Lock()
		r.wallStep = -time.Hour
		r.mu.Unlock()
		r.publish("a", "")
		r.after(58 * time.Second)
		r.after(10*time.Second, `{"start":"1999-12-31T23:00:00Z"}`, `{"start":"2000-01-01T00:00:00Z"}`)
	})
}

// fromBroker stores a message as a source does, with its broker's timestamp.
func (r *rig) fromBroker(payload string, age time.Duration) {
	p := r.input.Publisher("")
	p.Admit(&message.Message{Topic: "a", Payload: []byte(payload), QoS: 1, Time: time.Now().Add(-age).UnixNano()}, nil, "a")
	receipt, err := p.Submit(ctx)
	r.must(err)
	r.must(receipt.Wait(ctx))
}

func TestOnlyACommandAgesInItsBroker(t *testing.T) {
	for devices, want := range map[bool][]string{true: {"fresh"}, false: {"stale", "fresh"}} {
		inBubble(t, `routes: [{name: r, match: "#", to: [{egress: core, expire: 30s}]}]`, func(r *rig) {
			r.stop()
			r.devices = devices
			r.start()
			r.fromBroker("stale", 24*time.Hour)
			r.fromBroker("fresh", 20*time.Second)
			r.after(time.Second, want...)
		})
	}
}

func TestWindowsGoByABrokersTimestampsInAnyOrder(t *testing.T) {
	inBubble(t, route(`rules: [{aggregate: {window: 1m}}, {pick: [start, count, revision]}]`), func(r *rig) {
		for _, seconds := range []int{30, 90, 40, 100, 50} {
			r.fromBroker("", time.Duration(seconds)*time.Second)
		}
		time.Sleep(time.Minute)
		want := []string{`{"start":"1999-12-31T23:58:00Z","count":2}`, `{"start":"1999-12-31T23:59:00Z","count":3}`}
		if got := slices.Sorted(slices.Values(r.payloads())); !slices.Equal(got, want) {
			t.Errorf("the windows are %s", got)
		}
	})
}

func TestABootIn1970ExpiresNothingAndRevivesNothing(t *testing.T) {
	inBubble(t, `routes: [{name: r, match: "#", rules: [{dedupe: {within: 1h}}], to: [{egress: core, expire: 10m}]}]`, func(r *rig) {
		const to2030 = 30 * 365 * 24 * time.Hour
		r.stop()
		r.wallStep = to2030
		r.start()
		r.setDown(true)
		r.publish("a", "stale")
		time.Sleep(11 * time.Minute)
		r.publish("a", "fresh")
		r.stop()
		r.wallStep = -time.Since(time.Unix(5, 0))
		r.start()
		r.publish("a", "fresh")
		r.publish("a", "new")
		r.mu.Lock()
		r.wallStep = to2030
		r.mu.Unlock()
		r.setDown(false)
		r.after(2*time.Minute, "fresh", "new")
	})
}

func TestAReadingFromTheFutureHoldsUpNoOther(t *testing.T) {
	const year = 365 * 24 * time.Hour
	for name, c := range map[string]struct {
		site, device time.Duration // how far each clock is off
		strays       []time.Duration
	}{
		"years ahead":       {strays: []time.Duration{10 * year}},
		"minutes ahead":     {strays: []time.Duration{40 * time.Minute}},
		"twice":             {strays: []time.Duration{10 * year, 10*year + time.Hour}},
		"in a replay":       {device: -year, strays: []time.Duration{10 * year}},
		"from a fast clock": {device: 5 * time.Minute, strays: []time.Duration{10 * year}},
		"at a box in 1970":  {site: -30 * year, strays: []time.Duration{10 * year}},
		"twice in 1970":     {site: -30 * year, strays: []time.Duration{10 * year, 10*year + time.Hour}},
	} {
		inBubble(t, route(`rules: [{time: ts}, {aggregate: {window: 1m, lateness: 5m}}, {pick: [count, revision]}]`), func(r *rig) {
			r.stop()
			r.wallStep = c.site
			r.start()
			reading := func(off time.Duration) { r.publish("a", fmt.Sprintf(`{"ts":%d}`, time.Now().Add(c.device+off).Unix())) }
			for i := range 61 {
				reading(0)
				if i == 3 {
					for _, off := range c.strays {
						reading(off)
					}
					r.restart()
				}
				time.Sleep(30 * time.Second)
			}
			want := slices.Concat(slices.Repeat([]string{`{"count":1}`}, len(c.strays)), slices.Repeat([]string{`{"count":2}`}, 30))
			if got := slices.Sorted(slices.Values(r.payloads())); !slices.Equal(got, want) || len(r.reasons()) > 0 {
				t.Errorf("%s: the windows are %s, and the dead letters %q", name, got, r.reasons())
			}
		})
	}
}

func TestAReadingFromTheFutureSilencesNoRule(t *testing.T) {
	for _, rule := range []string{`alarm: {raise: payload.v == 1}`, `limit: {per: 1m}`, `dedupe: {key: k, within: 1m}`, `change: {fields: [v], heartbeat: 1h}`} {
		inBubble(t, route(`rules: [{time: ts}, {`+rule+`}, {pick: [v]}]`), func(r *rig) {
			for i, off := range []time.Duration{6 * time.Hour, 0, 0} {
				r.publish("a", fmt.Sprintf(`{"ts":%d,"v":%d}`, time.Now().Add(off).Unix(), 1-i%2))
				time.Sleep(2 * time.Minute)
			}
			r.after(0, `{"v":1}`, `{"v":0}`, `{"v":1}`)
		})
	}
}
