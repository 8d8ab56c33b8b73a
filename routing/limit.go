package routing

import (
	"cmp"
	"slices"
	"time"

	"sluice/internal/message"
)

var limitRule = stepKind("limit", "limit passes so many of a key's messages in a period.", compileLimit)

// Limit passes at most Messages of a key, by default one, in the Per that starts with the first.
type Limit struct {
	Keyed
	Messages int           `yaml:"messages"`
	Per      time.Duration `yaml:"per"`
}

func compileLimit(settings *Limit, c *compilation) *Step {
	c.checkSpan("per", settings.Per, true)
	if settings.Messages < 0 {
		c.faults.At("messages").Addf("messages must be 1 or more")
	}
	s, keys := c.keyed(settings.Keyed)
	s.Logic = &limiter{keys: keys, messages: int64(cmp.Or(settings.Messages, 1)), length: int64(settings.Per)}
	return s
}

// A limiter passes so many messages in a period that begins with the first.
type limiter struct {
	keys      keyer
	byPayload bool // each payload of a key has periods of its own
	messages  int64
	length    int64
}

// periods are those of one key, the last used first. One is enough while times only rise.
// The others serve a backlog or a replay that comes between live messages.
type periods struct {
	list    []period
	lingers bool
}

type period struct{ start, count int64 }

const maxPeriods = 8

func (p *periods) Append(b []byte) []byte {
	b = appendBool(b, p.lingers)
	for _, one := range p.list {
		b = appendVarints(b, one.start, one.count)
	}
	return b
}

func (*limiter) Decode(f *message.Fields) State {
	p := &periods{lingers: readBool(f)}
	for len(f.Rest) > 0 {
		p.list = append(p.list, period{f.Varint(), readCount(f)})
	}
	return p
}

// find returns the period that has this time, or else one that begins less than its
// length later: of two messages that crossed, the earlier is the repeat.
func (p *periods) find(t, length int64) int {
	if i := slices.IndexFunc(p.list, func(one period) bool { return one.start <= t && t-one.start < length }); i >= 0 {
		return i
	}
	return slices.IndexFunc(p.list, func(one period) bool { return t < one.start && one.start-t < length })
}

func (l *limiter) Take(t Turn, m *message.Message) error {
	_, id, err := l.keys.of(m)
	if err != nil {
		return err
	}
	if l.byPayload {
		id = digest(id, message.Borrow(m.Payload))
	}
	p, _ := t.Get(id).(*periods)
	if p == nil {
		p = new(periods)
	}
	now := t.Moment(m)
	current := period{start: now.Time}
	if i := p.find(now.Time, l.length); i >= 0 {
		current = p.list[i]
		if current.count >= l.messages {
			t.Drop()
			return nil
		}
		p.list = slices.Delete(p.list, i, i+1)
	}
	current.count++
	var plan Plan
	plan, p.lingers = rememberUntil(t, now, current.start+l.length, l.keys)
	p.list = slices.Insert(p.list[:min(len(p.list), maxPeriods-1)], 0, current)
	t.Put(id, p, plan)
	t.Pass(m)
	return nil
}

func (*limiter) Wake(t Turn, id string, s State, why Waking) {
	if p := s.(*periods); p.lingers && why == Due {
		p.lingers = false
		t.Put(id, p, lingering(t))
	}
}

// rememberUntil plans for an entry that matters to messages with a time before end. Where
// one feed's clock can tell that no more will come, that is all. Otherwise the entry is to
// linger, for another site's backlog or a device that repeats itself.
func rememberUntil(t Turn, now Moment, end int64, keys keyer) (plan Plan, lingers bool) {
	if now.Clock != message.SiteClock {
		return Plan{Steady: at(t.Now() + end - now.Time)}, true
	}
	return Plan{Feed: now.Feed, FeedTime: at(end)}, keys.given() && !now.Feed.Local()
}

func lingering(t Turn) Plan { return Plan{Class: Spare, Steady: at(t.Now() + int64(day))} }
