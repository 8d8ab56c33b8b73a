package routing

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"sluice/internal/message"
)

// A window is the readings of one key from start until end.
type window struct {
	start, end int64
	key        string           // if the rule gives one
	result     *message.Message // with no payload
	lane       message.Lane
	count      int64
	tallies    []tally

	open bool
	sent int64 // how often it has closed, and so the revision of its next result

	// While it is open, these say what it waits for, besides its feeders' clocks.
	deadline int64 // by the steady clock: it then closes without the absent
	quietAt  int64 // by the steady clock: readings that come in no order have stopped
	lag      int64 // how long a rule had kept its readings back
	ripe     When  // the date when a device's own time first passed its end

	awaited Plan // the last plan, which is not stored
}

// A tally is exact. Its min, max and last are spelled as their publisher spelled them.
type tally struct {
	name           string
	count          int64
	sum            decimal
	min, max, last spelled
	lastTime       int64
}

// A spelled is a number and its JSON. The bytes are used again for the next.
type spelled struct {
	value decimal
	text  []byte
}

func (s *spelled) set(text string, value decimal) {
	s.value, s.text = value, append(s.text[:0], text...)
}

// add counts a reading of one field. The last is the latest by its own time.
func (w *window) add(name, text string, n decimal, at int64) {
	i := slices.IndexFunc(w.tallies, func(t tally) bool { return t.name == name })
	if i < 0 {
		i, w.tallies = len(w.tallies), append(w.tallies, tally{name: name})
	}
	t := &w.tallies[i]
	if t.count == 0 || n.compare(t.min.value) < 0 {
		t.min.set(text, n)
	}
	if t.count == 0 || n.compare(t.max.value) > 0 {
		t.max.set(text, n)
	}
	if t.count == 0 || at >= t.lastTime {
		t.last.set(text, n)
		t.lastTime = at
	}
	t.count, t.sum = t.count+1, t.sum.plus(n)
}

// payload is the window's result.
func (w *window) payload() []byte {
	b := append(make([]byte, 0, 128+128*len(w.tallies)), '{')
	if w.key != "" {
		b = append(gjson.AppendJSONString(append(b, `"key":`...), w.key), ',')
	}
	b = appendDate(append(b, `"start":`...), w.start)
	b = appendDate(append(b, `,"end":`...), w.end)
	if w.sent > 0 {
		b = strconv.AppendInt(append(b, `,"revision":`...), w.sent, 10)
	}
	b = strconv.AppendInt(append(b, `,"count":`...), w.count, 10)
	if len(w.tallies) == 0 {
		return append(b, '}')
	}
	slices.SortFunc(w.tallies, func(a, b tally) int { return strings.Compare(a.name, b.name) })
	b = append(b, `,"fields":{`...)
	for i := range w.tallies {
		t := &w.tallies[i]
		if i > 0 {
			b = append(b, ',')
		}
		b = strconv.AppendInt(append(gjson.AppendJSONString(b, t.name), `:{"count":`...), t.count, 10)
		b = append(append(b, `,"min":`...), t.min.text...)
		b = append(append(b, `,"max":`...), t.max.text...)
		b = t.sum.appendQuotient(append(b, `,"mean":`...), t.count)
		b = t.sum.appendQuotient(append(b, `,"sum":`...), 1)
		b = append(append(append(b, `,"last":`...), t.last.text...), '}')
	}
	return append(b, "}}"...)
}

// appendDate appends Unix nanoseconds as a JSON string in RFC 3339.
func appendDate(b []byte, t int64) []byte {
	return append(time.Unix(0, t).UTC().AppendFormat(append(b, '"'), time.RFC3339Nano), '"')
}

func (w *window) Append(b []byte) []byte {
	b = appendVarints(append(b, windowEntry, byte(w.lane)), w.start, w.end-w.start, w.count, w.sent)
	b = appendBool(appendMessage(message.AppendField(b, w.key), w.result), w.open)
	if w.open {
		b = appendBool(appendVarints(b, w.deadline, w.quietAt, w.lag, w.ripe.Time), w.ripe.Set)
	}
	for i := range w.tallies {
		t := &w.tallies[i]
		b = t.sum.append(appendVarints(message.AppendField(b, t.name), t.count, t.lastTime-w.start))
		b = message.AppendField(message.AppendField(message.AppendField(b, t.min.text), t.max.text), t.last.text)
	}
	return b
}

func readWindow(f *message.Fields) *window {
	w := &window{lane: readLane(f), start: f.Varint()}
	w.end, w.count, w.sent = w.start+readCount(f), readCount(f), readCount(f)
	w.key, w.result, w.open = f.Text(), readMessage(f), readBool(f)
	if w.open {
		w.deadline, w.quietAt, w.lag, w.ripe = f.Varint(), f.Varint(), f.Varint(), When{f.Varint(), readBool(f)}
	}
	for len(f.Rest) > 0 {
		t := tally{name: f.Text(), count: readCount(f), lastTime: w.start + f.Varint(), sum: readDecimal(f)}
		ok := t.respell(f.Text(), f.Text(), f.Text())
		w.tallies, f.Short = append(w.tallies, t), f.Short || !ok
	}
	return w
}

// respell sets min, max and last from storage, and reports whether the tally is sound.
func (t *tally) respell(least, most, last string) bool {
	for i, s := range []*spelled{&t.min, &t.max, &t.last} {
		text := [...]string{least, most, last}[i]
		n, ok := parseDecimal(text)
		if !ok || !gjson.Valid(text) {
			return false
		}
		s.set(text, n)
	}
	return t.count > 0 && t.count < 1<<62
}
