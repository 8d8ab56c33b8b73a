package gateway

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"sluice/gateway/status"
	"sluice/internal/message"
)

const remembers = "{dedupe: {within: 1h}}"

// toOneSink makes a config of routes to the first sink, each given as NAME FILTER, and * if it has a step.
func toOneSink(routes ...string) string {
	var all []string
	for _, route := range routes {
		words, rules := strings.Fields(route), ""
		if len(words) > 2 {
			rules = remembers
		}
		all = append(all, fmt.Sprintf("{name: %s, match: '%s', rules: [%s], to: [{egress: one}]}", words[0], words[1], rules))
	}
	return bothSinks + "routes: [" + strings.Join(all, ", ") + "]"
}

// pauseStages has messages pile up at the stages until the next edit.
func (e *edited) pauseStages() {
	done, err := e.beginChange() // or old versions could be forgotten meanwhile, which restarts the stages
	e.must(err)
	defer done()
	e.must(stopTasks(e.life, e.current().staging))
}

func TestNoEditLetsAMessageOvertakeOneAtAStage(t *testing.T) {
	for name, configs := range map[string][][]string{
		"widened over a removed route": {{"a m/1 *", "b m/2"}, {"b m/#"}},
		"widened, with a step":         {{"a m/1 *", "b m/2 *"}, {"b m/# *"}},
		"narrowed for a new route":     {{"a m/# *"}, {"a m/2 *", "b m/1"}},
		"renamed and edited":           {{"a m/# *"}, {"b m/+"}},
		"split in two":                 {{"a m/# *"}, {"b m/2", "c m/1 *"}},
		"swapped":                      {{"a m/1 *", "b m/2 *"}, {"a m/2 *", "b m/1 *"}, {"a m/1 *", "b m/2 *"}},
		"handed on and on":             {{"a m/1 *", "b m/2", "c m/3 *"}, {"b m/1", "c m/3 *"}, {"c m/1 *"}, {"c m/3 *", "d m/1"}},
		"put back":                     {{"a m/2 *", "b m/1"}, {"a m/# *"}, {"a m/2 *", "b m/1"}},
		"a copy that routes share":     {{"a m/1 *", "b m/2"}, {"b m/#", "c +/1"}},
	} {
		t.Run(name, func(t *testing.T) {
			byReloadAndCrash(t, toOneSink(configs[0]...), func(e *edited, change func(string)) {
				var want []string
				for i, config := range configs {
					if i > 0 {
						change(toOneSink(config...))
					}
					n := 1
					if i < len(configs)-1 {
						e.pauseStages()
						n = 100
					}
					for range n {
						want = append(want, fmt.Sprint(len(want)))
					}
					e.publish(want[len(want)-n:]...)
				}
				e.expect("one", want...)
				if n := e.storedVersions(); n != len(configs[len(configs)-1]) {
					e.t.Errorf("%d versions are left", n)
				}
			})
		})
	}
}

func TestABatchThatSpansAnEditKeepsItsOrder(t *testing.T) {
	for _, heir := range []string{"b m/#", "b m/# *"} {
		whileEditing(t, 1, toOneSink("a m/1 *", "b m/2"), func(e *edited) {
			p := e.publisher()
			e.add(p, "1")
			e.reloadTo(toOneSink(heir))
			time.Sleep(time.Minute)
			e.add(p, "2")
			e.submit(p)
			e.publish("3")
			e.expect("one", "1", "2", "3")
		})
	}
}

func TestAStageThatIsBehindHoldsUpOnlyTheRoutesThatFollowIt(t *testing.T) {
	whileEditing(t, 1, toOneSink("a m/1 *", "b m/2", "apart other"), func(e *edited) {
		p := e.publisher()
		e.add(p, "1")
		e.reloadTo(toOneSink("b m/#", "apart other"))
		e.pauseStages()
		e.submit(p)
		e.must(p.Add(&message.Message{Topic: "other", Payload: []byte("apart"), QoS: 1}))
		e.add(p, "2")
		e.submit(p)
		e.expect("one", "apart")
		if routes := e.Status().Routes; routes["b"].Backlog != 1 || routes["apart"].Backlog != 0 {
			t.Errorf("the routes are %+v", routes)
		}
		e.crashInto(e.text)
		e.expect("one", "apart", "1", "2")
	})
}

// toOneTopic is toOneSink, with one destination topic for all.
func toOneTopic(routes ...string) string {
	return strings.ReplaceAll(toOneSink(routes...), "{egress: one}", "{egress: one, topic: out}")
}

// alternate publishes numbers to m/0, m/1 and m/2 in turn, and appends them to sent.
func (e *edited) alternate(sent []string, n, perBatch int) []string {
	p := e.publisher()
	for i := range n {
		payload := fmt.Sprint(len(sent))
		e.must(p.Add(&message.Message{Topic: fmt.Sprint("m/", len(sent)%3), Payload: []byte(payload), QoS: 1}))
		sent = append(sent, payload)
		if i == n-1 {
			e.submit(p)
		} else if i%perBatch == perBatch-1 {
			_, err := p.Submit(e.t.Context())
			e.must(err)
		}
	}
	return sent
}

func TestRoutesToOneTopicKeepAPublishersOrder(t *testing.T) {
	for name, text := range map[string]string{
		"one stage":  toOneTopic("a m/0 *", "b m/1", "c m/2"),
		"two stages": toOneTopic("a m/0 *", "b m/1 *", "c m/2"),
		"all stages": toOneTopic("a m/0 *", "b m/1 *", "c m/2 *"),
		"sync":       strings.ReplaceAll(toOneTopic("a m/0 *", "b m/1 *", "c m/2"), "rules:", "sync: true, rules:"),
	} {
		t.Run(name, func(t *testing.T) {
			whileEditing(t, 1, text, func(e *edited) {
				sent := e.alternate(e.alternate(nil, 30, 30), 30, 1)
				e.expect("one", sent...)
				if name != "sync" {
					e.pauseStages()
				}
				sent = e.alternate(sent, 60, 7)
				e.crashInto(text)
				sent = e.alternate(sent, 30, 2)
				e.expect("one", sent...)
				if s := e.Status(); len(s.Assess()) > 0 || s.Routes["a"].Backlog+s.Routes["c"].Backlog > 0 {
					e.t.Errorf("the findings are %+v, and the routes %+v", s.Assess(), s.Routes)
				}
				e.must(e.Drain(e.t.Context(), false, func(status.Drain) {}))
			})
		})
	}
}

func TestRoutesToOneTopicKeepOrderThroughEdits(t *testing.T) {
	configs := []string{
		toOneTopic("a m/0 *", "b m/1", "c m/2"), toOneTopic("a m/0", "b m/1", "c m/2"),
		toOneTopic("a m/0", "b m/1 *", "c m/2"), toOneTopic("a m/0 *", "b m/1 *", "d m/2"),
	}
	byReloadAndCrash(t, configs[0], func(e *edited, change func(string)) {
		var sent []string
		for _, config := range configs[1:] {
			e.pauseStages()
			sent = e.alternate(sent, 30, 4)
			change(config)
		}
		e.expect("one", e.alternate(sent, 30, 4)...)
		if n := e.storedVersions(); n != 3 {
			e.t.Errorf("%d versions are left", n)
		}
	})
}

func TestAMessageThatTwoRoutesTakeToOneTopicHoldsUpNeither(t *testing.T) {
	whileEditing(t, 1, toOneTopic("a m/0 *", "b m/+ *", "c m/0"), func(e *edited) {
		e.alternate(nil, 5, 5)
		e.expect("one", "0", "0", "0", "1", "2", "3", "3", "3", "4")
	})
}

func TestARouteWithNoStepSkipsTheQueueWhileTheStageIsIdle(t *testing.T) {
	whileEditing(t, 1, toOneTopic("a m/0 *", "b m/1", "c m/2"), func(e *edited) {
		sent := e.alternate(nil, 3, 3)
		e.expect("one", sent...)
		e.pauseStages()
		e.publish("direct")
		e.expect("one", append(sent, "direct")...)
	})
}

func TestASyncRouteInTheQueueWaitsForItsOwnEgressAlone(t *testing.T) {
	text := strings.Replace(toOneTopic("a m/0 *", "b m/1", "c m/2"), "name: b,", "name: b, sync: true,", 1)
	text = strings.Replace(text, "topic: out}]}]", "topic: out}, {egress: two}]}]", 1)
	whileEditing(t, 1, text, func(e *edited) {
		one, two := e.sinks["one"], e.sinks["two"]
		two.set(func() { two.down = true })
		e.alternate(nil, 6, 6)
		one.set(func() {
			if len(one.got) < 5 {
				t.Errorf("acknowledged when only %v had arrived", one.got)
			}
		})
	})
}

func TestRoutesToOneTopicGetThroughAFullBuffer(t *testing.T) {
	whileEditing(t, 1, toOneTopic("a m/0 *", "b m/1 *", "c m/2"), func(e *edited) {
		one, wasFull := e.sinks["one"], make(chan bool, 1)
		one.set(func() { one.down = true })
		time.AfterFunc(time.Minute, func() {
			wasFull <- e.Status().Buffer.Full
			one.set(func() { one.down = false })
		})
		var sent []string
		p := e.publisher()
		for i := range 300 {
			sent = append(sent, fmt.Sprint(i, strings.Repeat(" ", 20_000)))
			e.must(p.Add(&message.Message{Topic: fmt.Sprint("m/", i%3), Payload: []byte(sent[i]), QoS: 1}))
			if i%5 == 4 {
				e.submit(p)
			}
		}
		if !<-wasFull {
			t.Error("the buffer did not fill")
		}
		e.expect("one", sent...)
	})
}

const archiveAndFixed = bothSinks + `routes:
  - {name: archive, match: "#", rules: [%s], to: [{egress: one}]}
  - {name: fixed, match: m/0, rules: [%s], to: [{egress: one, topic: out}]}`

func TestADeviceThatPublishesToAnotherRoutesTopicKeepsItsOrder(t *testing.T) {
	for _, rules := range [][2]string{{"", remembers}, {remembers, ""}, {remembers, remembers}} {
		text := strings.Replace(fmt.Sprintf(archiveAndFixed, rules[0], rules[1]), `"#",`, `"#", when: 'topic != "m/0"',`, 1)
		whileEditing(t, 1, text, func(e *edited) {
			e.pauseStages()
			var sent []string
			p := e.publisher()
			for i := range 60 {
				sent = append(sent, fmt.Sprint(i))
				e.must(p.Add(&message.Message{Topic: []string{"m/0", "out"}[i%2], Payload: []byte(sent[i]), QoS: 1}))
				e.submit(p)
			}
			e.crashInto(text)
			e.expect("one", sent...)
		})
	}
}

func TestAnArchiveDoesNotWaitForARouteToAnotherTopic(t *testing.T) {
	whileEditing(t, 1, fmt.Sprintf(archiveAndFixed, "", remembers), func(e *edited) {
		e.pauseStages()
		e.expect("one", e.alternate(nil, 6, 1)...)
	})
}

func TestRoutesOfTwoLanesKeepTheOrderOfWhatALinkBringsInOne(t *testing.T) {
	text := strings.Replace(toOneTopic("a m/0 *", "b m/1"), "name: a,", "name: a, lane: urgent,", 1)
	whileEditing(t, 1, text, func(e *edited) {
		e.pauseStages()
		var sent []string
		p := e.publisher()
		for i := range 20 {
			sent = append(sent, fmt.Sprint(i))
			e.must(p.Relay(&message.Message{Site: "plant", Topic: fmt.Sprint("m/", i%2), Payload: []byte(sent[i])}, message.Bulk))
		}
		e.submit(p)
		e.crashInto(text)
		e.expect("one", sent...)
	})
}
