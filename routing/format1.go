package routing

import (
	"errors"
	"math"

	"sluice/internal/message"
)

// A Format1Entry is what a rule remembered of one key, or one delayed message, as a data
// folder of format 1 has it in JSON. Its times are by the steady clock.
type Format1Entry struct {
	Due     int64        `json:"due"`
	Order   uint64       `json:"order"`
	Count   int64        `json:"count"`
	Values  []string     `json:"values"`
	Message []byte       `json:"message"`
	Lane    message.Lane `json:"lane"`
	Window  *struct {
		Key    string `json:"key"`
		Start  int64  `json:"start"`
		End    int64  `json:"end"`
		Count  int64  `json:"count"`
		Fields []struct {
			Name                string `json:"name"`
			Count               int64  `json:"count"`
			Sum, Min, Max, Last string
		} `json:"fields"`
	} `json:"window"`
}

var errFormat1 = errors.New("an entry is not one that this kind of rule could have made")

// Upgrade puts an entry of format 1 into a step's memory.
func (s *Step) Upgrade(t Turn, id string, old *Format1Entry) error {
	if old.Count < 0 || old.Lane >= message.Lanes || s.Holds() && old.Due == math.MaxInt64 {
		return errFormat1
	}
	due := old.Due + t.Date() - t.Now()
	switch logic := s.Logic.(type) {
	case *sampler:
		t.Put(id, sampled(old.Count), Plan{})
	case *limiter:
		t.Put(id, &periods{list: []period{{due - logic.length, old.Count}}}, Plan{FeedTime: at(due)})
	case *changeDetector:
		logic.upgrade(t, id, old, due)
	case *aggregator:
		return logic.upgrade(t, id, old)
	case delayer:
		var m message.Message
		if m.Decode(old.Message) != nil || old.Window != nil {
			return errFormat1
		}
		t.Put(delayID(t.Serial()), &kept{old.Lane, old.Message}, Plan{Class: Held, Steady: at(old.Due)})
	default:
		return errFormat1
	}
	return nil
}

func (d *changeDetector) upgrade(t Turn, id string, old *Format1Entry, due int64) {
	last, plan := &lastPassed{time: t.Date()}, Plan{}
	if old.Due != math.MaxInt64 {
		last.time, plan.FeedTime = due-d.heartbeat, at(due)
	}
	for i, value := range old.Values {
		switch {
		case len(d.fields) == 0 && len(old.Values) == 1:
			last.values = append(last.values, fieldValue{wholePayload, value})
		case len(d.fields) == len(old.Values):
			last.values = append(last.values, fieldValue{d.fields[i].name, value})
		}
	}
	t.Put(id, last, plan)
}

// upgrade leaves the window to close when it would have. A later reading of its time joins it.
func (a *aggregator) upgrade(t Turn, id string, old *Format1Entry) error {
	from := old.Window
	if from == nil || from.Count < 0 || from.End < from.Start {
		return errFormat1
	}
	w := &window{
		start: from.Start, end: from.End, key: from.Key, result: new(message.Message), lane: old.Lane, count: from.Count,
		open: true, deadline: old.Due,
	}
	if w.result.Decode(old.Message) != nil {
		return errFormat1
	}
	w.result.Clock = message.DeferredClock
	for _, field := range from.Fields {
		sum, ok := parseFraction(field.Sum)
		upgraded := tally{name: field.Name, count: field.Count, sum: sum, lastTime: from.Start}
		if !ok || !upgraded.respell(field.Min, field.Max, field.Last) {
			return errFormat1
		}
		w.tallies = append(w.tallies, upgraded)
	}
	a.putSeries(t, id, &series{floor: math.MinInt64, open: []int64{w.start}})
	t.Put(windowID(id, w.start), w, Plan{Class: Held, Steady: at(old.Due)})
	return nil
}
