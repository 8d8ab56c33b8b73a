package stage

import (
	"bytes"
	"encoding/json"
	"regexp"
	"strings"
	"testing"
	"time"

	"sluice/internal/config"
	"sluice/internal/message"
	"sluice/routing"
)

// A collector is a Host that keeps what it is given.
type collector struct {
	payloads [][]byte
	lanes    []message.Lane
}

func (c *collector) Emit(m *message.Message, lane message.Lane) {
	c.payloads, c.lanes = append(c.payloads, m.Payload), append(c.lanes, lane)
}
func (*collector) Room() bool          { return true }
func (*collector) Skew() time.Duration { return 0 }

type oneRoute struct {
	Routes []routing.Config `yaml:"routes"`
	route  *routing.Route
}

func (o *oneRoute) Check(f config.Faults) {
	o.route = routing.Compile(o.Routes, nil, []string{"core"}, f.At("routes")).Route("r")
}

func feed(e *Engine, number string) {
	e.Feed(&message.Message{Topic: "a", Payload: []byte(`{"v":` + number + `}`)}, message.Normal)
}

// FuzzEntry loads bytes as what a rule remembers of a key. Unless they are refused they
// can be stored again, the rule takes that key's next message, and all that it holds
// comes out: in a lane that there is, and from a window as JSON of a bounded size.
func FuzzEntry(f *testing.F) {
	var routes []*routing.Route
	var ids []string
	for i, rule := range []string{
		`aggregate: {window: 1m, fields: [v]}`, `delay: {for: 1m}`, `sample: {every: 3}`, `limit: {messages: 2, per: 1m}`,
		`dedupe: {within: 1m, key: "{topic}"}`, `change: {fields: [v], deadband: 0.5}`,
	} {
		var o oneRoute
		if _, err := config.Parse("", []byte(`routes: [{name: r, match: "#", to: [{egress: core}], rules: [{`+rule+`}]}]`), &o); err != nil {
			f.Fatal(err)
		}
		e := NewEngine(o.route, new(collector))
		feed(e, "1.5")
		n, _ := e.steps[0].queue.Min()
		routes, ids = append(routes, o.route), append(ids, n.id)
		sound, _ := json.Marshal(n)
		for _, value := range [][]byte{sound, sound[:len(sound)/2], []byte("null"), []byte(`{"window":{}}`)} {
			f.Add(uint8(i), value)
		}
		for _, odd := range []string{
			`"due":9223372036854775807`, `"lane":"store"`, `"count":0`, `"count":-1`, `"message":"AA=="`,
			`"sum":null`, `"sum":"1e99999"`, `"min":""`, `"max":"1/2"`, `"last":"x"`, `"fields":[null,{"name":"v"`,
		} {
			name, _, _ := strings.Cut(odd, ":")
			if field := regexp.MustCompile(name + `:[^,}]*`); field.Match(sound) {
				f.Add(uint8(i), field.ReplaceAllLiteral(sound, []byte(odd)))
			}
		}

		// The widest numbers that a rule takes must not be refused when they come back.
		feed(e, strings.Repeat("9", 96)+"e999")
		feed(e, "0."+strings.Repeat("7", 93)+"e-999")
		for _, n := range e.steps[0].entries {
			value, _ := json.Marshal(n)
			if _, err := NewEngine(o.route, nil).load(e.prefix(e.steps[0])+n.id, value); err != nil {
				f.Fatalf("%s: %v", rule, err)
			}
		}
	}

	f.Fuzz(func(t *testing.T, which uint8, value []byte) {
		i, out := int(which)%len(routes), new(collector)
		reload := func(value []byte) (*Engine, []byte, error) {
			e := NewEngine(routes[i], out)
			if _, err := e.load(e.prefix(e.steps[0])+ids[i], value); err != nil {
				return nil, nil, err
			}
			saved, err := json.Marshal(e.steps[0].entries[ids[i]])
			if err != nil {
				t.Fatal(err)
			}
			return e, saved, nil
		}
		e, saved, err := reload(value)
		if err != nil {
			return
		}
		if _, again, err := reload(saved); err != nil || !bytes.Equal(again, saved) {
			t.Fatalf("%s came back as %s, %v", saved, again, err)
		}

		s := e.steps[0]
		feed(e, "2")
		e.Advance(Never)
		if s.Holds() && (len(s.entries) > 0 || s.bytes != 0 || len(out.payloads) == 0) {
			t.Errorf("%d entries of %d bytes are left, and %d messages came out", len(s.entries), s.bytes, len(out.payloads))
		}
		for j, payload := range out.payloads {
			if out.lanes[j] >= message.Lanes || s.Aggregate != nil && (!json.Valid(payload) || len(payload) > 250*len(value)) {
				t.Errorf("%d bytes came out in lane %d: %.200q", len(payload), out.lanes[j], payload)
			}
		}
	})
}
