package routing

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/expr-lang/expr/builtin"

	"sluice/internal/config"
)

// computed returns what set would make of an expression: JSON, or ! and the failure.
func computed(text, payload string) string {
	f := config.NewFaults()
	compute := compileFormula(text, nil, f)
	if faults := f.All(); len(faults) > 0 {
		return "!" + faults[0].Text
	}
	raw, err := compute(reading(payload))
	if err != nil {
		return "!" + err.Error()
	}
	return raw
}

func checkFormulas(t *testing.T, cases []conditionCase) {
	t.Helper()
	for _, c := range cases {
		got := computed(c.when, c.payload)
		if cause, fails := strings.CutPrefix(c.want, "!"); got != c.want && (!fails || got[0] != '!' || !strings.Contains(got, cause)) {
			t.Errorf("%s on %.80q is %s, want %s", c.when, c.payload, got, c.want)
		}
	}
}

func TestAValueThatDoesNotFitIsConvertedOrReported(t *testing.T) {
	checkFormulas(t, []conditionCase{
		{`payload.t > payload.limit`, `{"t":"100.0","limit":"47"}`, `true`},
		{`payload.t > payload.limit`, `{"t":"n/a","limit":"47"}`, `!payload.t is "n/a", payload.limit is "47", and payload.t > payload.limit needs a number`},
		{`[payload.t < "m", payload.u < "m", headers.n > 9, headers.n + 1]`, `{"t":"12","u":"z"}`, `[true,false,true,13]`},
		{`payload.a < payload.b`, `{"a":"2026-03-01T11:00:00+02:00","b":"2026-03-01T10:00:00Z"}`, `true`},
		{`[payload.a == 1, payload.a != 1, payload.a in [1, 2], payload.a in 1..3, payload.a == true]`, `{"a":"1"}`, `[true,false,true,true,true]`},
		{`[payload.a == "1", payload.a == "n/a", "1" in payload.l, payload.on == true, payload.on and payload.a]`, `{"a":1,"l":[1],"on":"TRUE"}`, `[true,false,true,true,true]`},
		{`[payload.id == "7", payload.id == 7]`, `{"id":"007"}`, `[false,true]`},
		{`[payload.a + payload.b, payload.a + "." + payload.b, string(payload.a) + payload.b, "n" + payload.n]`, `{"a":"1","b":"2.5","n":1e6}`, `[3.5,"1.2.5","12.5","n1000000"]`},
		{`[-payload.a, payload.a * 2, payload.a % 2, abs(payload.a), round(payload.b), int(payload.b), payload.a ** 2]`, `{"a":" -7 ","b":"-0.4"}`, `[7,-14,-1,7,0,0,49]`},
		{`payload.a + 1`, `{"a":"0x10"}`, `!payload.a is "0x10", and payload.a + 1 needs a number`},
		{`float(payload.a)`, `{"a":"NaN"}`, `!needs a number`},
		{`[sum(payload), max(payload), min(payload), mean(payload), median(payload), sort(payload)]`, `["10",9,"2"]`, `[21,10,2,7,9,["2",9,"10"]]`},
		{`sum(payload.l)`, `{"l":[1,"x"]}`, `!payload.l is [1,"x"], and sum(payload.l) needs a number, not "x"`},
		{`sort(payload.l)`, `{"l":5}`, `!payload.l is 5, and sort(payload.l) needs a list`},
		{`map(payload.l, .v * 2)`, `{"l":[{"v":1},{"v":"x"}]}`, `!payload.l[1]: .v is "x", and .v * 2 needs a number`},
		{`any(payload.l, .v > 3)`, `{"l":[{},{"v":"4"}]}`, `true`},
		{`[upper(payload.n), payload.n startsWith "12", len(payload.n), join(payload.l, "-")]`, `{"n":123,"l":[1,"a",true]}`, `["123",true,3,"1-a-true"]`},
		{`payload.a ?? payload.b ?? payload.l[-9] ?? 0`, `{"l":[]}`, `0`},
	})
}

func TestNoNumberWrapsAroundOrLosesDigits(t *testing.T) {
	checkFormulas(t, []conditionCase{
		{`payload.ts * 1000000000`, `{"ts":1798563600123}`, `!payload.ts is 1798563600123, and payload.ts * 1000000000 overflows`},
		{`payload.ts * 1000000`, `{"ts":1798563600123}`, `1798563600123000000`},
		{`payload.n + 1`, `{"n":9223372036854775807}`, `!overflows`},
		{`payload.n - 1`, `{"n":-9223372036854775808}`, `!overflows`},
		{`abs(payload.n)`, `{"n":-9223372036854775808}`, `!overflows`},
		{`sum(payload)`, `[9223372036854775807,1]`, `!overflows`},
		{`int(payload.n)`, `{"n":1e30}`, `!overflows`},
		{`bitshl(payload.n, 64)`, `{"n":1}`, `!overflows`},
		{`payload.n * 10`, `{"n":1e308}`, `!overflows`},
		{`payload.n + 0`, `{"n":1e999}`, `!a number above 1e308`},
		{`payload.n % payload.z`, `{"n":1,"z":0}`, `!divides by zero`},
		{`duration("1h") * payload.n`, `{"n":1e9}`, `!overflows`},
		{`[payload.a - payload.b, payload.a > payload.b, payload.a ?? 0, string(payload.a), bitand(payload.a, 6)]`,
			`{"a":18446744073709551615,"b":18446744073709551614}`, `[1,true,18446744073709551615,"18446744073709551615",6]`},
		{`[payload.n / 1, round(payload.n), payload.n == 9007199254740992.0, 3 ** 39]`, `{"n":9007199254740993}`, `[9007199254740993,9007199254740993,false,4052555153018976267]`},
	})
}

func TestBytesAreNotTreatedAsText(t *testing.T) {
	checkFormulas(t, []conditionCase{
		{`toBase64(payload)`, "\x0a\x02\x08\x00", `"CgIIAA=="`},
		{`toBase64(payload)`, " 1\x00", `"IDEA"`},
		{`payload | toBase64()`, `{"a": 1}`, `"eyJhIjogMX0="`},
		{`toBase64(payload[1:3])`, " \xc3\xa9\x00", `"w6k="`},
		{`[len(payload), payload startsWith "\n", payload endsWith "\x00"]`, "\x0a\xc3\xa9\x02\x00", `[5,true,true]`},
		{`len(payload)`, "\x00\x00", `2`},
		{`upper(payload)`, "a\xff", `!needs text in UTF-8`},
		{`fromBase64(payload.b)`, `{"b":"/wA="}`, `!has the bytes ff 00`},
		{`let b = fromBase64(payload.b); [len(b), b[0] * 256 + b[1], toBase64(b)]`, `{"b":"_wE"}`, `[2,65281,"/wE="]`},
		{`[string(payload), split(payload, ".")]`, "21.50\r\n", `["21.50",["21","50"]]`},
		{`payload.s[indexOf(payload.s, "C"):]`, `{"s":"20°C"}`, `"C"`},
	})
}

func TestTimesAreReadAsDevicesWriteThem(t *testing.T) {
	for _, ts := range []string{
		`1798563600`, `1798563600000`, `1798563600000000`, `1798563600000000000`, `"1798563600"`, `1.7985636e9`,
		`"2026-12-29T17:00:00Z"`, `"2026-12-29 17:00:00"`, `"2026-12-29t18:00+0100"`, `"20261229T170000Z"`, `"Tue, 29 Dec 2026 17:00:00 GMT"`,
	} {
		checkFormulas(t, []conditionCase{{`date(payload.ts).UTC()`, `{"ts":` + ts + `}`, `"2026-12-29T17:00:00Z"`}})
	}
	checkFormulas(t, []conditionCase{
		{`date(payload.ts)`, `{"ts":1798563600123}`, `"2026-12-29T17:00:00.123Z"`},
		{`date(payload.ts)`, `{"ts":"soon"}`, `!payload.ts is "soon", and date(payload.ts) needs a time such as`},
		{`date(payload.ts)`, `{"ts":"Tue, 29 Dec 2026 17:00:00 AEST"}`, `!needs an offset`},
		{`date(payload.ts, "02.01.2006 15:04", "Europe/Paris")`, `{"ts":"29.12.2026 18:00"}`, `"2026-12-29T18:00:00+01:00"`},
		{`[time > payload.ts, (time - payload.ts).Hours() > 24, time - "1d", time + "1h", time.Weekday() == "Monday", time.Month()]`,
			`{"ts":1798563600}`, `[true,true,"2030-05-05T07:08:09Z","2030-05-06T08:08:09Z",true,5]`},
		{`time.In(timezone("Asia/Tokyo")).Truncate(duration("1h")).Format("15:04")`, ``, `"16:00"`},
	})
}

func TestListsAndObjectsComeOutAsJSON(t *testing.T) {
	const rs = `[{"k":"b","v":1},{"k":"a","v":"10"},{"k":"b","v":2}]`
	checkFormulas(t, []conditionCase{
		{`fromPairs(map(payload, [.k, .v]))`, rs, `{"a":"10","b":2}`},
		{`groupBy(map(payload, .v), # % 2)`, rs, `{"0":["10",2],"1":[1]}`},
		{`map(sortBy(payload, .v, "desc"), .v)`, rs, `["10",2,1]`},
		{`[uniq(map(payload, .k)), count(payload, .k == "b"), one(payload, .v > 2), none(payload, .v > 2), sum(payload, .v)]`, rs, `[["b","a"],2,true,false,13]`},
		{`[find(payload, .k == "b").v, findLastIndex(payload, .k == "b"), reduce(payload, #acc + .v * #index, 0), last(payload)?.z]`, rs, `[1,2,14,null]`},
		{`[keys(payload), values(payload), toPairs(payload), merge(payload, {c: 3})]`, `{"b":1,"a":2}`, `[["a","b"],[2,1],[["a",2],["b",1]],{"a":2,"b":1,"c":3}]`},
		{`[flatten(payload), reverse(payload), take(payload, 1), concat(payload, [4]), payload[1:], get(payload, 7)]`, `[1,[2]]`, `[[1,2],[[2],1],[1],[1,[2],4],[[2]],null]`},
		{`fromJSON(payload.s).id`, `{"s":"{\"id\":9007199254740993}"}`, `9007199254740993`},
		{`reduce(1..100, [#acc, #acc], payload)`, `1`, `!gives more than`},
		{`len(reduce(1..100, #acc + #acc, payload))`, `a`, `!needs more than 1000000 steps`},
	})
}

var goWords = regexp.MustCompile(`interface|int64|float64|reflect|runtime|strconv|%!|panic|cannot use`)

// Every function and operator meets every pair of odd values.
func TestNoValueMakesAFunctionFailInGosWords(t *testing.T) {
	var calls []string
	for _, name := range builtin.Names {
		if _, isLoop := loops[name]; !isLoop && functions[name] == nil && name != "now" {
			t.Errorf("%s is not implemented", name)
		}
		calls = append(calls, name+"(A)", name+"(A, B)", name+"(A, B, B)")
	}
	for name := range methods {
		calls = append(calls, "(A)."+name+"()", "(A)."+name+"(B)", "time."+name+"(A, B, B)")
	}
	for operator := range strings.FieldsSeq("+ - * / % ** .. == != < >= in and or ?? ?: contains matches") {
		calls = append(calls, "A "+operator+" B", "time "+operator+" A", "A "+operator+` duration("1s")`)
	}
	values := strings.Fields(`null true 0 -1 2.5 1e999 -9223372036854775808 18446744073709551615 "" "7" "(é" "1h" [] [1,"x",null] [[1,2]] {"a":{}}`)
	for _, call := range append(calls, "-A", "not A", "A[B]", "A[B:]", "A ? 1 : B", "{(A): B}") {
		text := regexp.MustCompile(`\b[AB]\b`).ReplaceAllString(call, "payload.$0")
		f := config.NewFaults()
		compute := compileFormula(text, nil, f)
		for i := 0; i < len(values)*len(values) && len(f.All()) == 0; i++ {
			payload := fmt.Sprintf(`{"A":%s,"B":%s}`, values[i/len(values)], values[i%len(values)])
			raw, err := compute(reading(payload))
			if err == nil && !json.Valid([]byte(raw)) || err != nil && goWords.MatchString(err.Error()) {
				t.Fatalf("%s on %s gave %s, %v", text, payload, raw, err)
			}
		}
	}
}

func FuzzFormula(f *testing.F) {
	f.Add(`groupBy(payload.a, .k ?? "x") | toPairs() | map([#[0], len(#[1]) ** 2])`, `{"a":[{"k":"1"},{}]}`)
	f.Add(`let b = fromBase64(payload.b); bitshl(b[0], 8) + (date(payload.t) - time).Hours()`, `{"b":"/wA=","t":1e12}`)
	f.Add(`toBase64(payload[1:]) + string(sort(split(payload, "")))`, "\x00\xffa")
	f.Fuzz(func(t *testing.T, text, payload string) {
		if got := computed(text, payload); got[0] != '!' && !json.Valid([]byte(got)) {
			t.Errorf("it gave %q", got)
		}
	})
}
