package routing

import (
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"sluice/internal/message"
)

var absentRule = stepKind("absent", "absent reports a key that has fallen silent, and its return.", compileAbsent)

// Absent sends a message when a key that was heard has been silent For a time, and another
// when it is back. The key's own messages go no further.
type Absent struct {
	Keyed
	For time.Duration `yaml:"for"`
}

func compileAbsent(settings *Absent, c *compilation) *Step {
	c.checkSpan("for", settings.For, true)
	s, keys := c.keyed(settings.Keyed)
	s.Logic = &watchdog{keys: keys, silence: int64(settings.For)}
	return s
}

// A watchdog goes by this site's steady clock and not by the messages' own time: silence
// has to be noticed above all when the site that would tell the time is cut off.
type watchdog struct {
	keys    keyer
	silence int64
}

// lastHeard is what is known of one key.
type lastHeard struct {
	key     string
	lane    message.Lane
	message *message.Message // the envelope of its last
	absent  bool
}

func (h *lastHeard) Append(b []byte) []byte {
	return appendBool(appendMessage(append(message.AppendField(b, h.key), byte(h.lane)), h.message), h.absent)
}

func (*watchdog) Decode(f *message.Fields) State {
	return &lastHeard{f.Text(), readLane(f), readMessage(f), readBool(f)}
}

func (w *watchdog) Take(t Turn, m *message.Message) error {
	key, id, err := w.keys.of(m)
	if err != nil {
		return err
	}
	before, _ := t.Get(id).(*lastHeard)
	h := &lastHeard{key: strings.Clone(key), lane: t.Moment(m).Lane, message: envelope(m)}
	t.Put(id, h, Plan{Steady: at(t.Now() + w.silence)})
	if before == nil || !before.absent {
		t.Drop()
		return nil
	}
	back := w.report(t, h, "present", before.message.Time)
	back.ID.Seq++ // the first id is for the silence that may follow m
	t.Send(back, h.lane)
	return nil
}

func (w *watchdog) Wake(t Turn, id string, s State, why Waking) {
	if why != Due {
		return
	}
	h := s.(*lastHeard)
	h.absent = true
	t.Put(id, h, Plan{})
	gone := w.report(t, h, "absent", h.message.Time)
	gone.Time += w.silence
	t.Send(gone, h.lane)
}

func (w *watchdog) report(t Turn, h *lastHeard, state string, heard int64) *message.Message {
	m := *h.message
	m.ID, m.Received = t.Derive(m.ID), t.Now()
	if w.keys.given() {
		m.Key = []byte(h.key)
	}
	m.Payload = gjson.AppendJSONString([]byte(`{"key":`), h.key)
	m.Payload = append(appendDate(append(m.Payload, `,"state":"`+state+`","last_heard":`...), heard), '}')
	setAlarmState(&m, h.absent)
	return &m
}
