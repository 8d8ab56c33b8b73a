package routing

import (
	"fmt"
	"strings"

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
