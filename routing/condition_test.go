package routing

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"sluice/internal/config"
	"sluice/internal/message"
)

func compile(t testing.TB, routes ...Config) *Table {
	t.Helper()
	f := config.NewFaults()
	table := Compile(routes, []string{"devices", "web"}, []string{"core", "archive"}, f)
	if faults := f.All(); len(faults) > 0 {
		t.Fatalf("unexpected faults: %+v", faults)
	}
	return table
}

func conditional(when string) Config {
	return Config{Name: "r", Match: "telemetry/{device}/{rest...}", When: when, To: []Destination{{Egress: "core"}}}
}

func reading(payload string) *message.Message {
	return &message.Message{
		Topic: "telemetry/pump-1/motor/temp", Site: "plant-7", Ingress: "devices", Client: "c1",
		Time:    time.Date(2030, 5, 6, 7, 8, 9, 0, time.UTC).UnixNano(),
		Headers: []message.Header{{Name: "X-Kind", Value: "alarm"}, {Name: "n", Value: "12"}, {Name: "a.b", Value: "dotted"}},
		Payload: []byte(payload), ContentType: "application/json",
	}
}

// outcome says what became of a message: "true", "false", "missing" or "failed: why".
func outcome(t testing.TB, when, payload string) string {
	t.Helper()
	table := compile(t, conditional(when))
	m := reading(payload)
	matched := len(table.Match(m, nil)) == 1
	if string(m.Payload) != payload {
		t.Errorf("the payload became %q", m.Payload)
	}
	switch stats := table.Route("r").Stats(); {
	case stats.Missing+stats.Failed == 0:
		return strconv.FormatBool(matched)
	case !matched && stats.Missing == 1 && stats.Failed == 0:
		return "missing"
	case !matched && stats.Failed == 1 && stats.Missing == 0:
		return "failed: " + stats.LastFailure
	default:
		return fmt.Sprint("matched: ", matched, stats)
	}
}

type conditionCase struct{ when, payload, want string }

func checkConditions(t *testing.T, cases []conditionCase) {
	t.Helper()
	for _, c := range cases {
		if got := outcome(t, c.when, c.payload); !strings.HasPrefix(got, c.want) {
			t.Errorf("%s on %.80q is %q, want %q", c.when, c.payload, got, c.want)
		}
	}
}

func TestConditionsSeeTheWholeMessage(t *testing.T) {
	checkConditions(t, []conditionCase{
		{`payload.severity >= 3`, `{"severity":3}`, "true"},
		{`payload.severity >= 3`, `{"severity":2.5}`, "false"},
		{`payload.a.b[1].c == "é\n"`, `{"a":{"b":[0,{"c":"\u00e9\n"}]}}`, "true"},
		{`payload.a[-1] == 3`, `{"a":[1,2,3]}`, "true"},
		{`payload["a.b"] == 1 && payload["*"] == 2 && payload["@this"] == 3`, `{"a":{"b":0},"a.b":1,"*":2,"@this":3}`, "true"},
		{`payload[device] == 4`, `{"pump-1":4}`, "true"},
		{`payload[0] == 7`, `[7]`, "true"},
		{`payload.n % 2 == 1`, `{"n":7}`, "true"},
		{`payload.on`, `{"on":true}`, "true"},
		{`payload.kind in ["a", "b"] and payload.n in 1..5 and payload.n in [2, 3]`, `{"kind":"b","n":2}`, "true"},
		{`payload.kind not in ["a", "b"]`, `{"kind":"b"}`, "false"},
		{`"hot" in payload.tags`, `{"tags":["hot"]}`, "true"},
		{`1 < payload.v < 5`, `{"v":3}`, "true"},
		{`any(payload.rs, .v > payload.limit)`, `{"rs":[{"v":1},{"v":9}],"limit":5}`, "true"},
		{`len(filter(payload.rs, # > 1)) == 2 and sum(payload.rs, # * 2) == 12`, `{"rs":[1,2,3]}`, "true"},
		{`let d = payload.a - payload.b; d * d > 4`, `{"a":1,"b":4}`, "true"},
		{`payload > 20`, "21.5\r\n", "true"},
		{`payload == "ON"`, "ON", "true"},
		{`payload contains "error"`, `{"text":"an error"}`, "true"},
		{`payload.text matches "^an? "`, `{"text":"an error"}`, "true"},
		{`device == "pump-1" and rest == "motor/temp" and topic endsWith "/temp"`, ``, "true"},
		{`site == "plant-7" and client == "c1" and ingress == "devices"`, ``, "true"},
		{`headers["x-kind"] == "alarm" and int(headers.N) > 11 and headers["content-type"] contains "json"`, ``, "true"},
		{`"X-KIND" in headers and "y" not in headers and len(headers) == 4`, ``, "true"},
		{`time.Hour() == 7 and time > date("2030-01-01")`, ``, "true"},
	})
}

func TestAMissingFieldIsFalseAndCounted(t *testing.T) {
	checkConditions(t, []conditionCase{
		{`payload.v >= 3`, `{}`, "missing"},
		{`payload.v != 3`, `{}`, "missing"},
		{`not (payload.v == 3)`, `{}`, "missing"},
		{`payload.v not in [1, 2]`, `{}`, "missing"},
		{`payload.v > 3`, `{"v":null}`, "missing"},
		{`payload.v.w > 3`, `{"v":5}`, "missing"},
		{`payload.v contains "x"`, `{}`, "missing"},
		{`len(payload.v) == 0`, `{}`, "missing"},
		{`payload.v > 3`, "\x08\x96\x01", "missing"},
		{`payload.v > 3`, ``, "missing"},
		{`payload.v < 3`, `{"v":1`, "missing"},
		{`headers.nope != "x"`, `{}`, "missing"},
		{`key != "x"`, `{}`, "missing"},

		{`payload.v > 3 or payload.w > 3`, `{"w":4}`, "true"},
		{`payload.v > 3 or payload.w > 3`, `{"w":1}`, "missing"},
		{`payload.w > 3 or payload.v > 3`, `{"w":1}`, "missing"},
		{`payload.v > 3 and payload.w > 3`, `{"w":4}`, "missing"},
		{`payload.v > 3 and payload.w > 3`, `{"w":1}`, "false"},
		{`not (payload.v > 3 and payload.w > 3)`, `{"w":1}`, "true"},
		{`payload.unit == "F" ? payload.f > 100 : payload.c > 38`, `{"unit":"C","c":39}`, "true"},
		{`payload.unit == "F" ? true : true`, `{}`, "missing"},

		{`(payload.v ?? 5) > 3`, `{}`, "true"},
		{`payload.v == nil and nil == headers.nope and key == nil`, `{}`, "true"},
		{`payload.v != nil`, `{"v":0}`, "true"},
		{`payload?.v?.w != 3`, `{}`, "true"},
	})
}

func TestPayloadsAsDevicesSendThem(t *testing.T) {
	checkConditions(t, []conditionCase{
		{`payload.v == 15`, "{\"v\":15}\x00", "true"},
		{`payload.v == 15`, "\ufeff\r\n{ \"v\" : 15 }\r\n\x00\x00", "true"},
		{`payload == 15`, "15\x00", "true"},
		{`payload.v == 1500`, `{"v":1.5e3}`, "true"},
		{`payload.v == 1 and payload["v" + ""] == 1`, `{"v":1,"v":2}`, "true"},
		{`payload.v != 0`, `{"v":NaN}`, "failed: payload.v is not a valid JSON value"},
		{`payload.v != 0`, `{"v":nan}`, "failed: payload.v is not"},
		{`payload.v > 0`, `{"v":Infinity}`, "failed: payload.v is not"},
		{`payload.v > 0`, `{"v":12abc}`, "failed: payload.v is not"},
		{`payload.v > 0`, `{"v":.5}`, "failed: payload.v is not"},
		{`payload.v == "w"`, `{"v":NaN,"w":1}`, "failed: payload.v is not"},
		{`payload.w == 1`, `{"v":NaN,"w":1}`, "true"},
		{`payload[1] == 1`, `[NaN,1,2]`, "true"},
		{`payload.w == 1`, `{"v":-inf,"u":nan,"w":1}`, "true"},
		{`payload.v > 3`, `{"v":"high"}`, `failed: payload.v is "high", and payload.v > 3 needs a number on each side`},
		{`payload.x > 3 or payload.v > 3`, `{"v":"high"}`, "failed"},
		{`payload.v`, `{"v":2}`, "failed: payload.v is 2, and true or false is needed"},
		{`int(payload.v) > 3`, `{"v":"\u001b[2J"}`, `failed: payload.v is "\x1b[2J", and int(payload.v) needs a number`},
	})
	if strconv.IntSize == 64 {
		checkConditions(t, []conditionCase{
			{`payload.id == 9007199254740993`, `{"id":9007199254740993}`, "true"},
			{`payload.id == 9007199254740993`, `{"id":9007199254740992}`, "false"},
		})
	}
}

func TestARuleHasLimitsOnDepthAndWork(t *testing.T) {
	nested := func(depth int) string {
		return `{"deep":` + strings.Repeat("[", depth) + strings.Repeat("]", depth) + `,"v":1}`
	}
	list := func(n int) string { return `{"a":[` + strings.Repeat("1,", n-1) + `1],"limit":2}` }
	const overworked = "failed: the expression needs more than"
	checkConditions(t, []conditionCase{
		{`len(payload.deep) == 1`, nested(maxJSONDepth), "true"},
		{`len(payload.deep) == 1`, nested(maxJSONDepth + 1), "failed: payload.deep is nested more than 64 deep"},
		{`len(payload) == 2`, nested(2_000_000), "failed: payload is nested"},
		{`payload.v == 1`, nested(2_000_000), "true"},
		{`len(payload.a) == 1`, `{"a":["\"` + strings.Repeat("[", 100) + `"]}`, "true"},

		{`all(payload.a, # < payload.limit)`, list(100_000), "true"},
		{`len(payload.a) > 0`, list(maxSteps + 1), overworked},
		{`any(payload.a, any(payload.a, # == 2))`, list(50_000), overworked},
		{`let a = payload.a; any(a, (# + 1) in a)`, list(50_000), overworked},
		{`any(1..2000, any(1..400, # < 0) or any(1..400, # < 0))`, `{}`, "failed"},
	})
}

func FuzzCondition(f *testing.F) {
	f.Add(`payload.a.b[0] > 1 or not (headers.x in ["a"])`, []byte(`{"a":{"b":[2]}}`))
	f.Add(`let x = payload?.a ?? []; any(x, .v == device) ? key == nil : 1 < payload < 2`, []byte("\ufeff{\"a\":[{\"v\":NaN}]}\x00"))
	f.Add(`payload.a ?: payload.b`, []byte(`{"a":false,"b":true}`))
	f.Fuzz(func(t *testing.T, when string, payload []byte) {
		faults := config.NewFaults()
		table := Compile([]Config{conditional(when)}, nil, []string{"core"}, faults)
		for _, fault := range faults.All() {
			if strings.Contains(fault.Text, "goroutine ") {
				t.Fatalf("a fault shows a stack: %s", fault.Text)
			}
		}
		if len(faults.All()) > 0 {
			return
		}
		matched := uint64(len(table.Match(reading(string(payload)), nil)))
		if stats := table.Route("r").Stats(); matched+stats.Missing+stats.Failed > 1 {
			t.Fatalf("one message was matched %d times and counted as %+v", matched, stats)
		}
	})
}

func BenchmarkCondition(b *testing.B) {
	m := reading(`{"device":"pump-1","seq":123456,"severity":4,"pad":"` + strings.Repeat("x", 200) + `"}`)
	for _, when := range []string{"", "payload.severity >= 3", "payload.absent >= 3", `device == "pump-1"`} {
		b.Run(when, func(b *testing.B) {
			table, out := compile(b, conditional(when)), make([]*Route, 0, 1)
			b.ReportAllocs()
			for b.Loop() {
				table.Match(m, out)
			}
		})
	}
}
