package routing

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"sluice/internal/message"
)

var alarmRule = stepKind("alarm", "alarm passes the messages that raise or clear an alarm, and counts their repeats.", compileAlarm)

// Alarm passes a message if it changes the state of its key's alarm.
type Alarm struct {
	Keyed
	// Raise is the condition of a message that raises the alarm. It is required.
	Raise string `yaml:"raise"`
	// Clear is that of one that clears it. The default is that Raise is false.
	Clear string `yaml:"clear"`
	// Damp is the least time between two changes that pass. If the alarm flaps meanwhile, only
	// the state that it is then in passes. The default is none.
	Damp time.Duration `yaml:"damp"`
}

// The headers that alarm and absent give their messages.
const (
	headerAlarmState   = "alarm-state"
	headerAlarmRepeats = "alarm-repeats"
	headerAlarmFlaps   = "alarm-flaps"
)

func compileAlarm(settings *Alarm, c *compilation) *Step {
	s, keys := c.keyed(settings.Keyed)
	a := &alarmer{keys: keys, damp: int64(settings.Damp)}
	c.checkSpan("damp", settings.Damp, false)
	if strings.TrimSpace(settings.Raise) == "" {
		c.faults.At("raise").Addf("say which messages raise the alarm, as in raise: payload.temp > 80")
	} else {
		a.raise = compileCondition(settings.Raise, c.levels, c.faults.At("raise"))
	}
	if strings.TrimSpace(settings.Clear) != "" {
		a.clear = compileCondition(settings.Clear, c.levels, c.faults.At("clear"))
	}
	s.Logic, s.holds = a, settings.Damp > 0
	return s
}

type alarmer struct {
	keys         keyer
	raise, clear *condition
	damp         int64
}

// An alarm is the state of one key. A key with no entry is clear.
type alarm struct {
	raised bool   // as its last message said
	last   Moment // of that message

	// Since the last message that passed, these have not.
	repeats int64 // raises of an alarm that was raised
	flaps   int64 // changes of state

	passed   When  // the own time from which damping counts
	dampedTo int64 // the end of damping by the steady clock
	pending  *kept // the change that is to pass then, if the state is not the one that last passed
}

func (a *alarm) Append(b []byte) []byte {
	b = append(a.last.Feed.Append(appendBool(b, a.raised)), byte(a.last.Clock))
	b = appendBool(appendVarints(b, a.last.Time, a.repeats, a.flaps, a.dampedTo, a.passed.Time), a.passed.Set)
	if a.pending != nil {
		b = a.pending.Append(b)
	}
	return b
}

func (*alarmer) Decode(f *message.Fields) State {
	a := &alarm{raised: readBool(f), last: Moment{Feed: ReadFeed(f), Clock: message.Clock(f.Uvarint()), Time: f.Varint()}}
	a.repeats, a.flaps, a.dampedTo, a.passed = readCount(f), readCount(f), f.Varint(), When{f.Varint(), readBool(f)}
	if len(f.Rest) > 0 {
		a.pending = readKept(f)
	}
	return a
}

// judge reports whether m says anything of the alarm, and if so whether it is raised.
func (r *alarmer) judge(m *message.Message) (raised, says bool, err error) {
	raised, err = r.raise.eval(m)
	switch {
	case err != nil && !errors.Is(err, errMissing):
		return false, false, fmt.Errorf("raise: %w", err)
	case raised || r.clear == nil:
		return raised, err == nil, nil
	}
	says, err = r.clear.eval(m)
	if err != nil && !errors.Is(err, errMissing) {
		return false, false, fmt.Errorf("clear: %w", err)
	}
	return false, says, nil
}

// overtaken reports whether a later message has come first. Where one site's clock stamps
// one feed, the order of arrival is the true one, whatever that clock has done. A message
// over a day older is more likely of a clock that was reset. A payload's time that is in
// the future overtakes nothing of the present.
func (a *alarm) overtaken(t Turn, m *message.Message, now Moment) bool {
	present := t.Date()
	if now.Feed == a.last.Feed {
		present = arrival(t, m) // the last one came in before it
	}
	if a.last.Clock == message.PayloadClock && clockMended(a.last.Time, now.Time, present) {
		return false
	}
	inOrder := now.Feed == a.last.Feed && now.Clock == message.SiteClock
	return !inOrder && now.Time < a.last.Time && a.last.Time-now.Time < int64(day)
}

func (r *alarmer) Take(t Turn, m *message.Message) error {
	raised, says, err := r.judge(m)
	if err != nil {
		return err
	}
	if !says {
		t.Drop()
		return nil
	}
	key, id, err := r.keys.of(m)
	if err != nil {
		return err
	}
	now := t.Moment(m)
	a, known := t.Get(id).(*alarm)
	if !known && !raised && now.Feed.Local() && now.Clock == message.SiteClock || known && a.overtaken(t, m, now) {
		t.Drop()
		return nil
	}
	if !known {
		a = new(alarm) // even for a clear, which may have overtaken its raise
	}
	// A backlog comes faster than it happened, and is damped as it would have been live.
	if a.pending != nil && !r.damping(t, a, now.Time) {
		r.release(t, a)
	}
	changes := raised != a.raised
	a.raised, a.last = raised, now
	if r.keys.given() {
		m.Key = []byte(key)
	}
	switch {
	case !changes:
		if raised {
			a.repeats++
		}
		t.Drop()
	case a.pending != nil: // it is back in the state that last passed
		a.pending, a.flaps = nil, a.flaps+2
		t.Drop()
		t.Drop()
	case r.damping(t, a, now.Time):
		a.pending = &kept{now.Lane, m.Append(nil)}
	default:
		r.label(t, a, m, now.Time)
		t.Pass(m)
	}
	r.put(t, id, a)
	return nil
}

func (r *alarmer) damping(t Turn, a *alarm, now int64) bool {
	return a.passed.Set && t.Now() < a.dampedTo && now-a.passed.Time < r.damp
}

// label gives the counts to a message that is to pass, and starts damping at this time.
func (r *alarmer) label(t Turn, a *alarm, m *message.Message, now int64) {
	setAlarmState(m, a.raised)
	m.Headers = append(withoutHeader(withoutHeader(m.Headers, headerAlarmRepeats), headerAlarmFlaps),
		message.Header{Name: headerAlarmRepeats, Value: strconv.FormatInt(a.repeats, 10)},
		message.Header{Name: headerAlarmFlaps, Value: strconv.FormatInt(a.flaps, 10)})
	a.repeats, a.flaps, a.passed, a.dampedTo = 0, 0, at(now), t.Now()+r.damp
}

func setAlarmState(m *message.Message, raised bool) {
	state := "cleared"
	if raised {
		state = "raised"
	}
	m.Headers = append(slices.Clip(withoutHeader(m.Headers, headerAlarmState)), message.Header{Name: headerAlarmState, Value: state})
}

// release sends the change that damping kept back.
func (r *alarmer) release(t Turn, a *alarm) {
	m, lane := a.pending.message(), a.pending.lane
	a.pending = nil
	r.label(t, a, m, a.passed.Time+r.damp)
	t.Send(m, lane)
}

func (r *alarmer) put(t Turn, id string, a *alarm) {
	var plan Plan
	switch {
	case a.pending != nil:
		plan = Plan{Class: Held, Version: a.pending.message().Version, Steady: at(a.dampedTo)}
	case a.raised:
	case t.Now() < a.dampedTo:
		plan.Steady = at(a.dampedTo)
	default:
		plan = lingering(t)
	}
	t.Put(id, a, plan)
}

func (r *alarmer) Wake(t Turn, id string, s State, why Waking) {
	a := s.(*alarm)
	spent := a.pending == nil && t.Now()-a.dampedTo >= int64(day)
	if a.pending != nil {
		r.release(t, a)
	}
	if why == Due && !spent {
		r.put(t, id, a)
	}
}
