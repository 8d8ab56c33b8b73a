package gateway

import (
	"fmt"
	"strings"
	"testing"
	"time"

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
