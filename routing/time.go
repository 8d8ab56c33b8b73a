package routing

import (
	"fmt"
	"strings"
	"time"

	"sluice/internal/message"
)

var timeRule = editKind("time", "time names the field that has the message's time from here on, such as payload.ts.", compileTime)

func compileTime(name string, c *compilation) edit {
	from, err := parseField(name, c.levels)
	if err != nil || from.source != fromHeader && from.source != fromLevel {
		from = parsePayloadField(name, c.faults)
	}
	return func(m *message.Message) error {
		text, err := from.text(m)
		if err != nil {
			return from.blame(err)
		}
		t, err := ParseMessageTime(strings.Trim(text, `"`))
		if err != nil {
			return fmt.Errorf("%s is %s, %w", from.name, describe(text), err)
		}
		m.Time, m.Clock = t.UnixNano(), message.PayloadClock
		return nil
	}
}

// arrival returns the date at which a message came in at its first site. It goes by this site's
// clock and the message's age, so a hub finds for a backlog what the edge found live.
func arrival(t Turn, m *message.Message) int64 {
	return t.Date() - int64(min(m.AgeAt(t.Now(), false), longestTime))
}

// leaps reports whether a reading is much further ahead of its arrival than the one before it
// was. The more a clock is known to be off, the more its readings may differ, up to a day.
func leaps(lastLead, lead int64) bool {
	return lead-lastLead > min(max(lastLead, int64(time.Minute)), int64(day))
}

// clockMended reports whether a device's latest time is in the future, and its reading at now
// has come back from there: at least half way to the present, or by a week, which is all
// that can be told at a site whose own clock is unset.
func clockMended(latest, now, present int64) bool {
	const jitter = int64(5 * time.Second) // between good clocks, and in a message's age
	return latest > present+jitter && latest-now > min(max(0, now-present), 7*int64(day))
}
