package routing

import (
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"sluice/internal/config"
	"sluice/internal/message"
)

var changeRule = stepKind("change", "change passes a message only if a value has changed.", compileChange)

// Change passes a message if one of its values differs from the last of that field to pass.
type Change struct {
	Keyed
	// Fields are the values. The default is each field of the payload, or all of one that
	// is not a JSON object.
	Fields []string `yaml:"fields"`
	// Deadband is how far a number may move without counting as a change, such as 0.5 or 2%.
	// It can be given for each field, with "*" for the rest. The default is 0.
	Deadband Deadbands `yaml:"deadband"`
	// Heartbeat lets a message pass unchanged once none has for this long. The default is never.
	Heartbeat time.Duration `yaml:"heartbeat"`
}

// Deadbands maps fields to their deadbands.
type Deadbands map[string]string

const otherFields = "*"

// DefaultKey lets a config give one deadband for all fields.
func (Deadbands) DefaultKey() string { return otherFields }

func compileChange(settings *Change, c *compilation) *Step {
	s, keys := c.keyed(settings.Keyed, settings.Fields)
	c.checkSpan("heartbeat", settings.Heartbeat, false)
	d := &changeDetector{keys: keys, fields: c.fields(settings.Fields), bands: map[string]deadband{}, heartbeat: int64(settings.Heartbeat)}
	for _, name := range slices.Sorted(maps.Keys(settings.Deadband)) {
		f := c.faults.At("deadband", name)
		if name == otherFields && len(settings.Deadband) == 1 {
			f = c.faults.At("deadband")
		}
		band := parseDeadband(settings.Deadband[name], f)
		if name == otherFields {
			d.band = band
			continue
		}
		named := parsePayloadField(name, f)
		listed := slices.IndexFunc(d.fields, func(one field) bool { return slices.Equal(one.path, named.path) })
		switch {
		case listed >= 0:
			d.bands[d.fields[listed].name] = band
		case len(d.fields) == 0 && (len(named.path) <= 1 || isDigit(named.path[1][0])): // such as PM2.5
			d.bands[named.name] = band
		default:
			f.Addf("%s is not among the fields that are compared; add it to fields", name)
		}
	}
	s.Logic = d
	return s
}

type deadband struct {
	width   decimal
	percent bool // of the last value that passed
	given   bool
}

func parseDeadband(text string, f config.Faults) deadband {
	number, percent := strings.CutSuffix(strings.TrimSpace(text), "%")
	width, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if err != nil || width < 0 || math.IsNaN(width) || math.IsInf(width, 0) {
		f.Addf("deadband must be a number, 0 or more, such as 0.5 or 2%%")
	}
	exact, _ := parseDecimal(strconv.FormatFloat(width, 'g', -1, 64))
	return deadband{exact, percent, width > 0}
}

// covers reports whether two values in JSON are numbers no further apart than the band.
// Whoever gives a band says that the field is a number, even if its device quotes it.
func (b deadband) covers(was, is string) bool {
	if b.given {
		was, is = unquoteNumber(was), unquoteNumber(is)
	}
	old, wasNumber := parseDecimal(was)
	now, isNumber := parseDecimal(is)
	if !wasNumber || !isNumber {
		return false
	}
	width := b.width
	if b.percent {
		width = width.percentOf(old)
	}
	return old.distance(now).compare(width) <= 0
}

// A changeDetector compares with the last values that passed, so a slow drift passes in the end.
type changeDetector struct {
	keys      keyer
	fields    payloadFields
	bands     map[string]deadband // by the field's name
	band      deadband            // for the other fields
	heartbeat int64
}

// wholePayload names the one value of a payload that is compared whole.
const wholePayload = "payload"

// maxCompared is how many fields a key remembers one by one. A payload with more is compared
// whole, and a key that has gathered more over time starts afresh.
const maxCompared = 1024

// A fieldValue is one field's value in JSON. When it is remembered, a long one is "#" and its digest.
type fieldValue struct{ name, value string }

// lastPassed is what a key remembers.
type lastPassed struct {
	time    int64
	values  []fieldValue
	lingers bool
}

func (l *lastPassed) Append(b []byte) []byte {
	b = appendBool(appendVarints(b, l.time), l.lingers)
	for _, r := range l.values {
		b = message.AppendField(message.AppendField(b, r.name), r.value)
	}
	return b
}

func (*changeDetector) Decode(f *message.Fields) State {
	l := &lastPassed{time: f.Varint(), lingers: readBool(f)}
	for len(f.Rest) > 0 {
		l.values = append(l.values, fieldValue{f.Text(), f.Text()})
	}
	return l
}

// index finds a field. A device sends its fields in one order, so it looks at hint first.
func (l *lastPassed) index(name string, hint int) int {
	if hint < len(l.values) && l.values[hint].name == name {
		return hint
	}
	return slices.IndexFunc(l.values, func(r fieldValue) bool { return r.name == name })
}

func (l *lastPassed) update(values []fieldValue) {
	for hint, r := range values {
		const longestValue = 100 // as long as a number can be
		if len(r.value) > longestValue {
			r.value = "#" + digest(r.value)
		}
		i := l.index(r.name, hint)
		if i < 0 {
			l.values = append(l.values, fieldValue{strings.Clone(r.name), strings.Clone(r.value)})
		} else if l.values[i].value != r.value {
			l.values[i].value = strings.Clone(r.value)
		}
	}
}

// read appends the values that m has. They point into m.
func (d *changeDetector) read(m *message.Message, values []fieldValue) ([]fieldValue, error) {
	if len(d.fields) == 1 && d.fields[0].source == fromPayload {
		return append(values, fieldValue{wholePayload, wholeValue(m)}), nil
	}
	if len(d.fields) > 0 {
		texts, err := d.fields.read(m, make([]string, 0, 8))
		for i, value := range texts {
			if value != "" {
				values = append(values, fieldValue{d.fields[i].name, value})
			}
		}
		return values, err
	}
	whole := wholeValue(m)
	if whole[0] == '{' {
		gjson.Parse(whole).ForEach(func(name, value gjson.Result) bool {
			values = append(values, fieldValue{"payload." + name.Str, value.Raw})
			return len(values) <= maxCompared
		})
		if len(values) <= maxCompared {
			return values, nil
		}
	}
	return append(values[:0], fieldValue{wholePayload, whole}), nil
}

// wholeValue is the payload as JSON, or else as bytes that no JSON can equal. Nothing is
// trimmed off what is not JSON, since a binary reading can look like padded text.
func wholeValue(m *message.Message) string {
	text := trimPayload(m.Payload)
	if _, err := parseJSON(text); err == nil {
		return text
	}
	if len(text) == len(m.Payload) && isText(text) && strings.IndexAny(text, "{[") != 0 {
		return string(appendString(nil, text))
	}
	return "\x00" + string(m.Payload)
}

func (d *changeDetector) same(was string, is fieldValue) bool {
	if was == is.value {
		return true
	}
	if sum, isDigest := strings.CutPrefix(was, "#"); isDigest {
		return sum == digest(is.value)
	}
	band, ok := d.bands[is.name]
	if !ok {
		band = d.band
	}
	return band.covers(was, is.value)
}

// differs reports whether a value has changed. A field that a message lacks has not.
func (d *changeDetector) differs(last *lastPassed, values []fieldValue) bool {
	for hint, r := range values {
		i := last.index(r.name, hint)
		if i < 0 || !d.same(last.values[i].value, r) {
			return true
		}
	}
	return false
}

func isWhole(values []fieldValue) bool { return len(values) == 1 && values[0].name == wholePayload }

func (d *changeDetector) Take(t Turn, m *message.Message) error {
	_, id, err := d.keys.of(m)
	if err != nil {
		return err
	}
	if m.Clears() {
		t.Delete(id)
		t.Pass(m)
		return nil
	}
	values, err := d.read(m, make([]fieldValue, 0, 8))
	if err != nil {
		return err
	}
	now := t.Moment(m)
	last, _ := t.Get(id).(*lastPassed)
	var changed bool
	switch {
	case last == nil || d.heartbeat > 0 && max(now.Time-last.time, last.time-now.Time) >= d.heartbeat:
		last, changed = new(lastPassed), true
	case len(d.fields) == 0 && isWhole(last.values) != isWhole(values):
		// The payload has become an object, or ceased to be one. In format 1 an object too
		// was remembered whole.
		changed = !isWhole(last.values) || !d.same(last.values[0].value, fieldValue{wholePayload, wholeValue(m)})
		if changed {
			last.values = nil
		}
	default:
		changed = d.differs(last, values)
	}
	if !changed {
		t.Drop()
		return nil
	}
	if len(last.values) > maxCompared {
		last.values = nil
	}
	last.time = now.Time
	last.update(values)
	var plan Plan
	if d.heartbeat > 0 {
		plan, last.lingers = rememberUntil(t, now, now.Time+d.heartbeat, d.keys)
	}
	t.Put(id, last, plan)
	t.Pass(m)
	return nil
}

func (*changeDetector) Wake(t Turn, id string, s State, why Waking) {
	if last := s.(*lastPassed); last.lingers && why == Due {
		last.lingers = false
		t.Put(id, last, lingering(t))
	}
}
