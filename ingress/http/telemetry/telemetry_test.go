package telemetry

import (
	"encoding/json"
	"errors"
	"math"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"sluice/internal/reading"
)

// A recorder is a Sink that has the limit which every Sink must.
type recorder struct {
	lines          []string
	size, reserved int
}

func (r *recorder) Arrived() time.Time  { return time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC) }
func (r *recorder) Reserve(n int) error { r.reserved += n; return nil }

func (r *recorder) Reading(one *reading.Reading) error {
	return r.Event("", "", one.AppendJSON(nil))
}

func (r *recorder) Event(source, name string, payload []byte) error {
	if !json.Valid(payload) {
		panic("not JSON: " + string(payload))
	}
	r.lines = append(r.lines, strings.TrimPrefix(source+"/"+name+" "+string(payload), "/ "))
	r.size += len(payload)
	if r.size > 1<<20 {
		return errors.New("too much")
	}
	return nil
}

func (r *recorder) expect(t *testing.T, err error, want ...string) {
	t.Helper()
	if got := strings.Join(r.lines, "\n"); err != nil || got != strings.Join(want, "\n") {
		t.Errorf("got %v and\n%s\nnot\n%s", err, got, strings.Join(want, "\n"))
	}
}

func nested(number protowire.Number, parts ...string) string {
	return string(protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), strings.Join(parts, "")))
}

func varint(number protowire.Number, v uint64) string {
	return string(protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.VarintType), v))
}

func double(number protowire.Number, v float64) string {
	return string(protowire.AppendFixed64(protowire.AppendTag(nil, number, protowire.Fixed64Type), math.Float64bits(v)))
}

func label(name, value string) string { return nested(1, nested(1, name), nested(2, value)) }

const millis = 1904281689500

var (
	zigzag = protowire.EncodeZigZag
	series = nested(1,
		nested(2, double(1, 20.5), varint(2, millis)), nested(2, double(1, math.Inf(1))), nested(2, double(1, math.Float64frombits(staleMarker))),
		nested(3, label("trace_id", "ab"), double(2, 7), varint(3, millis)),
		label("__name__", "temp"), label("job", "j"), label("instance", "a:1"),
	) + nested(3, "metadata") + nested(1, label("__name__", "h"),
		// Schema 0, with one value in [-2, -1), one near zero, two in (1, 2], none in (2, 4] and three in (8, 16].
		nested(4, varint(1, 7), double(3, 35), double(5, 0.5), varint(6, 1), varint(15, millis),
			nested(8, varint(1, zigzag(1)), varint(2, 1)), varint(9, zigzag(1)),
			nested(11, varint(1, zigzag(1)), varint(2, 2)), nested(11, varint(1, zigzag(1)), varint(2, 1)), nested(12, "\x04\x03\x06")),
		nested(4, double(2, 1.5), varint(4, zigzag(customSchema)), double(16, 10), nested(11, varint(1, zigzag(1)), varint(2, 1)), double(13, 1.5)),
	)
)

func TestRemoteWrite(t *testing.T) {
	const tags = `"tags":{"instance":"a:1","job":"j"`
	var r recorder
	r.expect(t, RemoteWrite([]byte(series), &r),
		`{"source":"a:1","name":"temp","value":20.5,"time":"2030-05-06T07:08:09.5Z","quality":"good",`+tags+`}}`,
		`{"source":"a:1","name":"temp","value":"+Inf","time":"1970-01-01T00:00:00Z","quality":"good",`+tags+`}}`,
		`{"source":"a:1","name":"temp","value":null,"time":"1970-01-01T00:00:00Z","quality":"stale",`+tags+`}}`,
		`{"source":"a:1","name":"temp/exemplar","value":7,"time":"2030-05-06T07:08:09.5Z","quality":"good",`+tags+`,"trace_id":"ab"}}`,
		`{"source":"unknown","name":"h","value":{"count":7,"sum":35,"buckets":[{"lower":-2,"upper":-1,"count":1},{"lower":-0.5,"upper":0.5,"count":1},`+
			`{"lower":1,"upper":2,"count":2},{"lower":8,"upper":16,"count":3}]},"time":"2030-05-06T07:08:09.5Z","quality":"good"}`,
		`{"source":"unknown","name":"h","value":{"count":1.5,"sum":0,"buckets":[{"lower":10,"upper":"+Inf","count":1.5}]},"time":"1970-01-01T00:00:00Z","quality":"good"}`,
	)
	for part, fault := range map[string]string{
		nested(2, varint(1, 1)):                                "not the protobuf",
		nested(2, varint(2, millis*1e6)):                       "not in milliseconds",
		nested(4, nested(11, varint(2, 1<<40))):                "spans",
		nested(4, nested(12, strings.Repeat("\x00", 100_000))): "more than 16384",
		strings.Repeat(label("a", "b"), maxTags):               "more than 1024",
	} {
		err := RemoteWrite([]byte(nested(1, label("__name__", "x"), part)), new(recorder))
		if err == nil || !strings.Contains(err.Error(), fault) {
			t.Errorf("%.30q gave %v", part, err)
		}
	}
}

const measurement = `{"commonEventHeader":{"sourceName":"du-1","domain":"measurement","lastEpochMicrosec":1904281689500000},"measurementFields":{` +
	`"measurementFieldsVersion":"4.0","measurementInterval":60,"cpuUsageArray":[{"percentUsage":12.5,"cpuIdentifier":"cpu0"}],` +
	`"nicPerformanceArray":[{"nicIdentifier":"eth0","valuesAreSuspect":"true","receivedOctetsAccumulated":18446744073709551615}],` +
	`"latencyDistribution":[{"countsInTheBucket":4}],"diskUsageArray":[],"additionalMeasurements":[{"name":"cell","hashMap":{"users":"17","state":"007"}}]}}`

func TestVESGivesEachEventAndItsFigures(t *testing.T) {
	figure := func(name, value, rest string) string {
		return `{"source":"du-1","name":"` + name + `","value":` + value + `,"time":"2030-05-06T07:08:09.5Z","quality":` + rest + "}"
	}
	var r recorder
	r.expect(t, VES([]byte("\uFEFF{\"eventList\": [\r\n"+measurement+"]}"), &r),
		`du-1/events/measurement {"event":`+measurement+`}`,
		figure("measurementInterval", "60", `"good"`),
		figure("cpuUsage.percentUsage", "12.5", `"good","tags":{"cpuIdentifier":"cpu0"}`),
		figure("nicPerformance.receivedOctetsAccumulated", "18446744073709551615", `"uncertain","tags":{"nicIdentifier":"eth0"}`),
		figure("latencyDistribution.countsInTheBucket", "4", `"good","tags":{"index":"0"}`),
		figure("additionalMeasurements.users", "17", `"good","tags":{"name":"cell"}`),
		figure("additionalMeasurements.state", `"007"`, `"good","tags":{"name":"cell"}`),
	)
	for _, body := range []string{"", "[]", `{"event":{}}`, `{"eventList":{}}`, `{"event":` + measurement + `,"eventList":[]}`, `{"event":` + measurement} {
		if err := VES([]byte(body), new(recorder)); err == nil {
			t.Errorf("%.40q was taken", body)
		}
	}
}

func FuzzRemoteWrite(f *testing.F) {
	f.Add([]byte(series))
	f.Fuzz(func(_ *testing.T, data []byte) { _ = RemoteWrite(data, new(recorder)) })
}

func FuzzVES(f *testing.F) {
	f.Add([]byte(`{"event":` + measurement + `}`))
	f.Fuzz(func(_ *testing.T, data []byte) { _ = VES(data, new(recorder)) })
}
