package routing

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

var delayRule = stepKind("delay", "delay keeps a message back for a time.", compileDelay)

// Delay keeps a message back.
type Delay struct {
	// For is how long, unless the message has the Header and that says otherwise.
	For    time.Duration `yaml:"for"`
	Header string        `yaml:"header"`
	// Max is the most that a header may ask for. The default is a day.
	Max time.Duration `yaml:"max"`
	// MaxMessages is how many may wait; more are dead letters. The default is as many
	// as the disk has room for.
	MaxMessages int `yaml:"max_messages"`
}

func compileDelay(settings *Delay, c *compilation) *Step {
	c.checkCount("max_messages", settings.MaxMessages)
	c.checkSpan("for", settings.For, settings.Header == "")
	c.checkSpan("max", settings.Max, false)
	return &Step{Logic: delayer{settings}, holds: true}
}

type delayer struct{ settings *Delay }

// kept is a message that a rule keeps back, in its stored form.
type kept struct {
	lane   message.Lane
	stored []byte
}

func (k *kept) Append(b []byte) []byte { return append(append(b, byte(k.lane)), k.stored...) }

func readKept(f *message.Fields) *kept {
	k := &kept{lane: readLane(f), stored: f.Rest}
	f.Rest, f.Short = nil, f.Short || new(message.Message).Decode(k.stored) != nil
	return k
}

func (k *kept) message() *message.Message {
	m := new(message.Message)
	_ = m.Decode(k.stored) // Append wrote it, and readKept checks it
	m.Clock = deferred(m.Clock)
	return m
}

func (delayer) Decode(f *message.Fields) State { return readKept(f) }

func (d delayer) Take(t Turn, m *message.Message) error {
	wait, name := d.settings.For, d.settings.Header
	if text, ok := m.Header(name); ok && name != "" {
		asked, err := parseDelay(text)
		if most := cmp.Or(d.settings.Max, day); err != nil || asked < 0 || asked > most {
			return fmt.Errorf("header %s is %.40q, not a length of time from 0 to %v, such as 30s or 30000", name, text, most)
		}
		// The header is spent: another site or a broker must not delay by it again.
		wait, m.Headers = asked, withoutHeader(m.Headers, name)
	}
	switch {
	case wait == 0:
		t.Pass(m)
	case d.settings.MaxMessages > 0 && t.Count() >= d.settings.MaxMessages:
		return fmt.Errorf("%d messages are delayed, which is max_messages; raise it or leave it out, and retry", t.Count())
	default:
		plan := Plan{Class: Held, Version: m.Version, Steady: at(t.Now() + int64(wait))}
		t.Put(delayID(t.Serial()), &kept{t.Moment(m).Lane, m.Append(nil)}, plan)
	}
	return nil
}

// delayID sorts as the serial number does, which keeps entries together on disk.
func delayID(serial uint64) string {
	digits := strconv.FormatUint(serial, 36)
	return string(rune('a'+len(digits))) + digits
}

func (delayer) Wake(t Turn, _ string, s State, _ Waking) {
	k := s.(*kept)
	t.Send(k.message(), k.lane)
}

// withoutHeader returns a copy of the headers, which other routes' messages may share.
func withoutHeader(headers []message.Header, name string) []message.Header {
	return slices.DeleteFunc(slices.Clone(headers), func(h message.Header) bool { return strings.EqualFold(h.Name, name) })
}

// parseDelay takes a bare number as milliseconds, as RabbitMQ's and ActiveMQ's delay headers do.
func parseDelay(text string) (time.Duration, error) {
	text = strings.ToLower(strings.TrimSpace(text))
	if strings.Trim(text, "0123456789") == "" {
		text += "ms"
	}
	return config.ParseDuration(text)
}
