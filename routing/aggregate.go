package routing

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"sluice/internal/message"
)

// A reading belongs to the window that has its own time, whenever it arrives. So the hard
// part is when to close a window.
//
// Each key remembers its feeders: the feeds that its readings have come by. A window closes
// once every feeder has passed its end, which depends on the clock of the feeder's readings:
//
//	site      the site has said so, or has sent a later message
//	deferred  the same for the time that the readings were kept back, and they have stopped coming
//	broker    the site has said so, and the readings have stopped coming
//	payload   the key's own readings have; another device's say nothing of this one
//
// A window whose feeders stay away closes without them after `lateness`. A closed window is
// kept for `lateness` too, so that a late reading can open it again for a higher revision.
// When it is forgotten it raises its key's floor, and a reading below that is a dead letter.
// So no reading ever starts a second window with the same bounds.
//
// A payload's time may be wrong, so it is held against the reading's arrival. One that leaps
// ahead of that is counted in its window, but moves no mark until the next reading agrees, as
// it does if the device's clock is fast or the site's is unset. A mark in the future goes back
// when the readings do.

var aggregateRule = stepKind("aggregate", "aggregate sums up a key's messages in windows of time.", compileAggregate)

// Aggregate makes one message of a key's messages in each Window.
type Aggregate struct {
	Keyed
	Window time.Duration `yaml:"window"`
	// Fields are the numbers to sum up. With none, messages are only counted.
	Fields []string `yaml:"fields"`
	// Lateness is how long a window waits for a site or device that is absent, and how long
	// a late reading can then revise it. The default is a day.
	Lateness *time.Duration `yaml:"lateness"`
}

func compileAggregate(settings *Aggregate, c *compilation) *Step {
	s, keys := c.keyed(settings.Keyed, settings.Window, settings.Fields)
	a := &aggregator{keys: keys, fields: c.fields(settings.Fields), length: int64(settings.Window), lateness: int64(day)}
	c.checkSpan("window", settings.Window, true)
	if settings.Lateness != nil {
		c.checkSpan("lateness", *settings.Lateness, false)
		a.lateness = int64(*settings.Lateness)
	}
	for i, f := range a.fields {
		if slices.ContainsFunc(a.fields[:i], func(other field) bool { return other.name == f.name }) {
			c.faults.At("fields", i).Addf("%s is listed twice; remove one", settings.Fields[i])
		}
	}
	s.Logic, s.holds = a, true
	return s
}

type aggregator struct {
	keys             keyer
	fields           payloadFields
	length, lateness int64
}

// The kinds of entry, by the first byte of each.
const (
	windowEntry = iota + 1
	seriesEntry
)

// floorID is the entry of a series whose floor every new one starts with. It is raised when
// a key is forgotten early, for want of room.
const floorID = "floor"

// seriesLife is how long a key's floor outlasts its last window.
const seriesLife = 7 * day

// A series is what is known of one key, besides its windows.
type series struct {
	floor   int64    // a window that ends by then, and is not remembered, cannot be revised
	open    []int64  // the starts of its open windows, in order
	feeders []feeder // in the order of compareFeeders
}

type feeder struct {
	feed  Feed
	clock message.Clock
	mark  int64 // the latest time among its readings, if they are by a payload's clock
	lead  int64 // how far its last such reading was ahead of its arrival, or zero
	heard int64 // roughly when its last reading came, by the steady clock
}

// heardSteps is how often in the time of `lateness` a feeder's heard is stored anew.
const heardSteps = 16

func compareFeeders(a, b feeder) int {
	return cmp.Or(strings.Compare(a.feed.Site, b.feed.Site), cmp.Compare(a.feed.Lane, b.feed.Lane), cmp.Compare(a.clock, b.clock))
}

func (s *series) Append(b []byte) []byte {
	b = binary.AppendUvarint(appendVarints(append(b, seriesEntry), s.floor), uint64(len(s.open)))
	before := int64(0)
	for _, start := range s.open {
		b, before = appendVarints(b, start-before), start
	}
	for _, f := range s.feeders {
		b = appendVarints(append(f.feed.Append(b), byte(f.clock)), f.mark, f.lead, f.heard)
	}
	return b
}

func (*aggregator) Decode(f *message.Fields) State {
	switch f.Uvarint() {
	case windowEntry:
		return readWindow(f)
	case seriesEntry:
		s, start := &series{floor: f.Varint()}, int64(0)
		for range f.Count() {
			start += f.Varint()
			s.open = append(s.open, start)
		}
		for len(f.Rest) > 0 {
			s.feeders = append(s.feeders, feeder{ReadFeed(f), message.Clock(f.Uvarint()), f.Varint(), f.Varint(), f.Varint()})
		}
		return s
	}
	return nil
}

// A window's id is its key's, and then its start in eight bytes.
func windowID(key string, start int64) string {
	return string(binary.BigEndian.AppendUint64(append(make([]byte, 0, 32), key...), uint64(start)))
}

func keyOfWindow(id string) string { return id[:max(0, len(id)-8)] }

func (*aggregator) series(t Turn, id string) *series {
	if s, ok := t.Get(id).(*series); ok {
		return s
	}
	s := &series{floor: math.MinInt64}
	if all, ok := t.Get(floorID).(*series); ok {
		s.floor = all.floor
	}
	return s
}

func (a *aggregator) putSeries(t Turn, id string, s *series) {
	t.Put(id, s, Plan{Class: Spare, Steady: at(t.Now() + a.lateness + int64(seriesLife))})
}

func (a *aggregator) Take(t Turn, m *message.Message) error {
	if m.Clears() && len(a.fields) > 0 {
		t.Drop() // it is no reading, and clears no result
		return nil
	}
	key, id, err := a.keys.of(m)
	if err != nil {
		return err
	}
	texts, numbers, err := a.numbers(m, make([]string, 0, 4), make([]decimal, 0, 4))
	if err != nil {
		return err
	}
	now := t.Moment(m)
	if now.Time < 0 || now.Time > lastTime {
		return fmt.Errorf("its time is %s, and a window must be in the years 1970 to 2199", formatDate(now.Time))
	}
	start := now.Time - now.Time%a.length
	s, own := a.series(t, id), windowID(id, start)
	w, _ := t.Get(own).(*window)
	arrived := arrival(t, m)
	if err := a.checkLateness(s, w, now, arrived, start+a.length); err != nil {
		return err
	}

	before, after, changed := a.hear(t, s, now, arrived)
	if w == nil {
		w = &window{start: start, end: start + a.length, result: envelope(m), lane: now.Lane}
		if a.keys.given() {
			w.key = strings.Clone(key)
		}
	}
	if !w.open {
		// Each revision is a message of its own, to a receiver that drops repeats by id.
		w.open, w.result.ID, changed = true, t.Derive(m.ID), true
		w.deadline, w.quietAt, w.lag, w.ripe = math.MinInt64, 0, 0, When{}
		i, _ := slices.BinarySearch(s.open, start)
		s.open = slices.Insert(s.open, i, start)
	}
	w.lane, w.result.Version, w.count = min(w.lane, now.Lane), m.Version, w.count+1
	for i, text := range texts {
		if text != "" {
			w.add(a.fields[i].label(), text, numbers[i], now.Time)
		}
	}
	a.prolong(t, w, m, now)
	if changed {
		a.putSeries(t, id, s)
	}
	if plan := w.awaited; !changed && plan.FeedTime.Set && !t.Passed(plan.Feed, plan.FeedTime.Time) {
		plan.Version, plan.Steady = m.Version, at(w.deadline)
		t.Put(own, w, plan) // with no look at each of what may be thousands of feeders
	} else {
		a.review(t, own, s, w)
	}
	if now.Clock == message.PayloadClock && before < min(start, after) {
		a.reviewOpen(t, id, s, before-a.length, start)
	}
	return nil
}

func (a *aggregator) numbers(m *message.Message, texts []string, numbers []decimal) ([]string, []decimal, error) {
	texts, err := a.fields.read(m, texts)
	for i, text := range texts {
		texts[i] = unquoteNumber(text)
		n, ok := parseDecimal(texts[i])
		if !ok && text != "" {
			return nil, nil, fmt.Errorf("%s is %s, which is not a number that can be added up", a.fields[i].name, excerpt(text))
		}
		numbers = append(numbers, n)
	}
	return texts, numbers, err
}

func (a *aggregator) checkLateness(s *series, w *window, now Moment, arrived, end int64) error {
	if w != nil && w.open {
		return nil
	}
	i, known := slices.BinarySearchFunc(s.feeders, feeder{feed: now.Feed, clock: now.Clock}, compareFeeders)
	if known && now.Clock == message.PayloadClock && s.feeders[i].mark-end > a.lateness && !clockMended(s.feeders[i].mark, now.Time, arrived) {
		return fmt.Errorf("its time is %s, and its key's has reached %s, which is more than lateness (%v) past the end of its window",
			formatDate(now.Time), formatDate(s.feeders[i].mark), time.Duration(a.lateness))
	}
	if w == nil && end <= s.floor {
		return fmt.Errorf("its time is %s, and it is too late to revise its window: a closed one is kept for lateness (%v), while the buffer's state is under half full",
			formatDate(now.Time), time.Duration(a.lateness))
	}
	return nil
}

// hear notes a reading's feeder. It returns the feeder's mark as it was and as it is, and whether the
// series needs storing.
func (a *aggregator) hear(t Turn, s *series, now Moment, arrived int64) (before, after int64, changed bool) {
	heard := feeder{feed: now.Feed, clock: now.Clock, heard: t.Now()}
	i, known := slices.BinarySearchFunc(s.feeders, heard, compareFeeders)
	if !known {
		s.feeders = slices.Insert(s.feeders, i, heard)
	}
	f := &s.feeders[i]
	before, changed = f.mark, !known || t.Now()-f.heard > a.lateness/heardSteps
	if now.Clock == message.PayloadClock {
		lead := max(0, now.Time-arrived)
		if now.Time > f.mark && !leaps(f.lead, lead) || clockMended(f.mark, now.Time, arrived) {
			f.mark = now.Time
		}
		f.lead, changed = lead, changed || f.mark != before || f.lead != lead
	}
	if changed {
		f.heard = t.Now()
	}
	return before, f.mark, changed
}

// prolong has a window wait for what may follow a reading.
func (a *aggregator) prolong(t Turn, w *window, m *message.Message, now Moment) {
	// Word of a live site takes a moment, however short the lateness.
	w.deadline = max(w.deadline, t.Now()+w.end-now.Time+max(a.lateness, int64(t.Quiet())))
	if now.Clock == message.DeferredClock || now.Clock == message.BrokerClock {
		w.quietAt = t.Now() + int64(t.Quiet())
	}
	if now.Clock == message.DeferredClock {
		w.lag = int64(min(m.AgeAt(t.Now(), false), longestTime))
	}
}

// review closes an open window, or puts it back with a plan for what it still waits for.
func (a *aggregator) review(t Turn, id string, s *series, w *window) {
	plan, waits := a.wait(t, s, w)
	w.awaited = plan
	if waits {
		t.Put(id, w, plan)
		return
	}
	a.forgetFeeders(t, s, max(a.lateness, int64(day)))
	a.close(t, id, s, w)
}

// forgetFeeders stops waiting for those that have had nothing for the key for so long. A
// key's only feeder stays, with its mark.
func (a *aggregator) forgetFeeders(t Turn, s *series, silence int64) (forgot bool) {
	known := len(s.feeders)
	silence += a.lateness/heardSteps + a.length + int64(t.Quiet())
	s.feeders = slices.DeleteFunc(s.feeders, func(f feeder) bool { return known > 1 && t.Now()-f.heard > silence })
	return len(s.feeders) < known
}

// reviewOpen reviews the open windows that start after one time and before another, in order.
func (a *aggregator) reviewOpen(t Turn, key string, s *series, after, before int64) {
	first, _ := slices.BinarySearch(s.open, after+1)
	end, _ := slices.BinarySearch(s.open, before)
	for _, start := range slices.Clone(s.open[first:max(first, end)]) {
		id := windowID(key, start)
		if w, ok := t.Get(id).(*window); ok && w.open {
			a.review(t, id, s, w)
		}
	}
}

func (a *aggregator) wait(t Turn, s *series, w *window) (plan Plan, waits bool) {
	plan = Plan{Class: Held, Version: w.result.Version, Steady: at(w.deadline)}
	if !w.ripe.Set && slices.ContainsFunc(s.feeders, func(f feeder) bool { return f.clock == message.PayloadClock && f.mark >= w.end }) {
		w.ripe = at(t.Date())
	}
	// Every feeder is asked, so that all sites are asked at once.
	for _, f := range s.feeders {
		until := w.end
		switch {
		case f.clock == message.DeferredClock:
			until += w.lag
		case f.clock != message.PayloadClock:
		case f.mark >= w.end:
			continue
		case w.ripe.Set:
			until = w.ripe.Time // the key has moved on by another feed, and this one need only have caught up
		default:
			waits = true
			continue
		}
		if t.Passed(f.feed, until) {
			continue
		}
		// If this site's clock is set back, a window still ends when it would have.
		if f.feed.Local() && f.clock == message.SiteClock {
			ended := w.deadline - max(a.lateness, int64(t.Quiet())) + int64(t.Quiet())
			if t.Now() >= ended {
				continue
			}
			plan.Steady = at(ended)
		}
		plan.Feed, plan.FeedTime, waits = f.feed, at(until), true
	}
	if !waits && t.Now() < w.quietAt {
		plan.Steady, waits = at(w.quietAt), true
	}
	return plan, waits
}

// close sends a window's result, and keeps the window for late readings.
func (a *aggregator) close(t Turn, id string, s *series, w *window) {
	result := *w.result
	result.Time, result.Received, result.Payload = w.end, t.Now(), w.payload()
	w.open, w.sent = false, w.sent+1
	t.Put(id, w, Plan{Class: Spare, Steady: at(t.Now() + a.lateness)})
	if i, found := slices.BinarySearch(s.open, w.start); found {
		s.open = slices.Delete(s.open, i, i+1)
	}
	a.putSeries(t, keyOfWindow(id), s)
	t.Send(&result, w.lane)
}

func (a *aggregator) Wake(t Turn, id string, state State, why Waking) {
	w, isWindow := state.(*window)
	if !isWindow {
		a.wakeSeries(t, id, state.(*series), why)
		return
	}
	key := keyOfWindow(id)
	s := a.series(t, key)
	switch {
	case !w.open && why == Due && w.start > t.Date() && w.start-t.Date() < int64(day):
		// Its true readings are yet to come. They are to revise it, and no floor is to bar those before them.
		t.Put(id, w, Plan{Class: Spare, Steady: at(t.Now() + w.end - t.Date() + a.lateness)})
	case !w.open:
		// A window in the future is of a wrong clock, and must not bar the present.
		if w.end > s.floor && w.start <= t.Date()+int64(time.Hour) {
			s.floor = w.end
			a.putSeries(t, key, s)
		}
	case why == Evicted:
		// The limit is on what is remembered, so the rest of the window starts from nothing.
		a.close(t, id, s, w)
		t.Delete(id)
	case t.Now() >= w.deadline:
		forgot := a.forgetFeeders(t, s, a.lateness)
		a.close(t, id, s, w)
		if forgot {
			a.reviewOpen(t, key, s, math.MinInt64, math.MaxInt64)
		}
	default:
		a.review(t, id, s, w)
	}
}

func (a *aggregator) wakeSeries(t Turn, id string, s *series, why Waking) {
	switch {
	case len(s.open) > 0:
		t.Put(id, s, Plan{Class: Spare}) // its next window to close gives it a new time
	case why == Crowded:
		all := a.series(t, floorID)
		all.floor = max(all.floor, s.floor)
		t.Put(floorID, all, Plan{Class: Spare})
	}
}
