package stage

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"sluice/internal/config"
	"sluice/internal/message"
)

const defaultMaxDelay = 24 * time.Hour

func (e *Engine) delay(s *step, m *message.Message, lane message.Lane) error {
	wait, name := s.Delay.For, s.Delay.Header
	if text, ok := m.Header(name); ok && name != "" {
		asked, err := parseDelay(text)
		if most := cmp.Or(s.Delay.Max, defaultMaxDelay); err != nil || asked < 0 || asked > most {
			return fmt.Errorf("header %s is %.40q, not a length of time from 0 to %v, such as 30s or 30000", name, text, most)
		}
		// The header is spent: another site or a broker must not delay by it again.
		wait, m.Headers = asked, slices.DeleteFunc(slices.Clone(m.Headers), func(h message.Header) bool { return strings.EqualFold(h.Name, name) })
	}
	switch {
	case wait == 0:
		e.pass(m, lane)
	case e.full(s):
		return fmt.Errorf("%d messages are delayed and there is no room for more; raise max_messages or buffer.max_size, and retry", len(s.entries))
	default:
		e.remember(s, strconv.FormatUint(e.order+1, 10), &entry{Due: e.clock + int64(wait), Message: m.Append(nil), Lane: lane})
	}
	return nil
}

// parseDelay takes a bare number as milliseconds, as RabbitMQ's and ActiveMQ's delay headers do.
func parseDelay(text string) (time.Duration, error) {
	text = strings.ToLower(strings.TrimSpace(text))
	if strings.Trim(text, "0123456789") == "" {
		text += "ms"
	}
	return config.ParseDuration(text)
}
