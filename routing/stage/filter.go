package stage

import (
	"cmp"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"time"

	"sluice/internal/message"
	"sluice/routing"
)

// filter decides about a message for the steps that only pass or drop.
func (e *Engine) filter(s *step, key string, m *message.Message) (passes bool, why routing.Reason, err error) {
	id := idOf(m, key)
	switch {
	case s.Sample != nil:
		seen := 0
		if old := s.entries[id]; old != nil {
			seen = old.Count % s.Sample.Every
		}
		e.remember(s, id, &entry{Due: Never, Count: seen + 1})
		return seen == 0, routing.BySample, nil
	case s.Limit != nil:
		return e.allow(s, id, cmp.Or(s.Limit.Messages, 1), s.Limit.Per), routing.ByLimit, nil
	case s.Dedupe != nil && s.Dedupe.Key == "":
		return e.allow(s, digest(id, message.Borrow(m.Payload)), 1, s.Dedupe.Within), routing.ByDedupe, nil
	case s.Dedupe != nil:
		return e.allow(s, id, 1, s.Dedupe.Within), routing.ByDedupe, nil
	default:
		passes, err = e.changed(s, id, m)
		return passes, routing.ByChange, err
	}
}

// allow passes so many messages in a period that begins with the first.
func (e *Engine) allow(s *step, id string, messages int, period time.Duration) bool {
	switch old := s.entries[id]; {
	case old == nil:
		e.remember(s, id, &entry{Due: e.clock + int64(period), Count: 1})
	case old.Count < messages:
		old.Count++
		s.changed[id] = true
	default:
		return false
	}
	return true
}

// changed compares with the last values that passed, so a slow drift passes in the end.
func (e *Engine) changed(s *step, id string, m *message.Message) (bool, error) {
	values, err := s.Values(m)
	if err != nil && len(s.Change.Fields) == 0 {
		values, err = []string{"\x00" + string(m.Payload)}, nil // any bytes can be compared
	}
	if err != nil {
		return false, err
	}
	for i, v := range values {
		if routing.Number(v) == nil {
			values[i] = "#" + digest(v)
		} else {
			values[i] = strings.Clone(v)
		}
	}
	if old := s.entries[id]; old != nil && slices.EqualFunc(old.Values, values, s.withinDeadband) {
		return false, nil
	}
	due := int64(Never)
	if s.Change.Heartbeat > 0 {
		due = e.clock + int64(s.Change.Heartbeat)
	}
	e.remember(s, id, &entry{Due: due, Values: values})
	return true, nil
}

// withinDeadband works in decimals: in floating point, 20.3 - 20.1 is more than 0.2.
func (s *step) withinDeadband(was, is string) bool {
	if was == is {
		return true
	}
	a, b := routing.Number(was), routing.Number(is)
	band := routing.Number(strconv.FormatFloat(s.Change.Deadband, 'g', -1, 64))
	return a != nil && b != nil && new(big.Rat).Abs(a.Sub(a, b)).Cmp(band) <= 0
}
