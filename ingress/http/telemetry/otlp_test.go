//go:build !small

package telemetry

import (
	"errors"
	"runtime"
	"strings"
	"testing"
)

const (
	resource    = `"resource":{"attributes":[{"key":"service.name","value":{"stringValue":"press"}},{"key":"line","value":{"intValue":"1"}}]}`
	metricsJSON = `{"resourceMetrics":[{` + resource + `,"scopeMetrics":[{"metrics":[
{"name":"temp","unit":"C","future":1,"gauge":{"dataPoints":[
	{"asDouble":20.5,"timeUnixNano":"1904281689500000000","attributes":[{"key":"line","value":{"arrayValue":{"values":[{"stringValue":"a"}]}}}]},{"flags":1},{}]}},
{"name":"parts","sum":{"aggregationTemporality":1,"dataPoints":[{"asInt":"9007199254740993","exemplars":[{"asInt":1,"spanId":"EEE19B7EC3C1B174"}]}]}},
{"name":"h","histogram":{"dataPoints":[{"count":3,"sum":"NaN","explicitBounds":[5],"bucketCounts":[1,2]}]}},
{"name":"e","exponentialHistogram":{"dataPoints":[{"count":4,"scale":-1,"zeroCount":1,"positive":{"offset":1,"bucketCounts":[2,0]},"negative":{"bucketCounts":[1]}}]}},
{"name":"s","summary":{"dataPoints":[{"count":1,"sum":2,"quantileValues":[{"quantile":0.5,"value":2}]}]}}]}]}]}`
	logsJSON = `{"resourceLogs":[{` + resource + `,"scopeLogs":[{"scope":{"name":"main"},"logRecords":[
{"observedTimeUnixNano":1904281689500000000,"severityNumber":17,"severityText":"Error","traceId":"5b8efff798038103d269b633813fc60c",
"body":{"kvlistValue":{"values":[{"key":"raw","value":{"bytesValue":"AP8="}}]}},"attributes":[{"key":"x","value":{"doubleValue":"Infinity"}}]}]}]}]}`
)

func TestOTLPMetricsOfEveryKind(t *testing.T) {
	point := func(name, value, quality, tags string) string {
		return `{"source":"press","name":"` + name + `","value":` + value + `,"time":"2030-01-01T00:00:00Z","quality":"` + quality + `","tags":{"line":"1","service.name":"press"` + tags + "}"
	}
	var r recorder
	r.expect(t, OTLPMetrics([]byte(metricsJSON), true, &r),
		`{"source":"press","name":"temp","value":20.5,"time":"2030-05-06T07:08:09.5Z","quality":"good","tags":{"line":"[\"a\"]","service.name":"press","unit":"C"}}`,
		point("temp", "null", "stale", `,"unit":"C"}`),
		point("temp", "null", "bad", `,"unit":"C"},"error":"the point has no value"`),
		point("parts", "9007199254740993", "good", `,"temporality":"delta"}`),
		point("parts/exemplar", "1", "good", `,"span_id":"eee19b7ec3c1b174","temporality":"delta"}`),
		point("h", `{"count":3,"sum":"NaN","buckets":[{"lower":"-Inf","upper":5,"count":1},{"lower":5,"upper":"+Inf","count":2}]}`, "good", "}"),
		point("e", `{"count":4,"buckets":[{"lower":-4,"upper":-1,"count":1},{"lower":0,"upper":0,"count":1},{"lower":4,"upper":16,"count":2}]}`, "good", "}"),
		point("s", `{"count":1,"sum":2,"quantiles":[{"quantile":0.5,"value":2}]}`, "good", "}"),
	)
}

func TestOTLPLogs(t *testing.T) {
	var r recorder
	r.expect(t, OTLPLogs([]byte(logsJSON), true, &r),
		`press/logs/error {"source":"press","time":"2030-05-06T07:08:09.5Z","severity":"error","level":17,"severity_text":"Error","message":{"raw":"AP8="},`+
			`"attributes":{"x":"+Inf"},"resource":{"line":1,"service.name":"press"},"scope":{"name":"main"},"trace_id":"5b8efff798038103d269b633813fc60c"}`)
}

func TestOTLPReservesAboutWhatItsMessagesTake(t *testing.T) {
	records := func(n int) []byte { return []byte(nested(1, nested(2, strings.Repeat(nested(2), n)))) }
	if err := OTLPLogs(records(maxOTLPMessages), false, new(recorder)); !errors.Is(err, ErrTooLarge) {
		t.Errorf("a million records gave %v", err)
	}
	var r recorder
	var before, after runtime.MemStats
	data := records(100_000)
	r.size = 1 << 20 // so that only the decoding is measured
	runtime.ReadMemStats(&before)
	_ = OTLPLogs(data, false, &r)
	runtime.ReadMemStats(&after)
	if used := int(after.TotalAlloc - before.TotalAlloc); used > 2*r.reserved {
		t.Errorf("%d bytes were reserved, and %d used", r.reserved, used)
	}
	value := ""
	for range maxDepth {
		value = nested(5, nested(1, value))
	}
	if err := OTLPLogs([]byte(nested(1, nested(2, nested(2, nested(5, value))))), false, new(recorder)); err == nil || !strings.Contains(err.Error(), "nested") {
		t.Errorf("a deep value gave %v", err)
	}
}

func FuzzOTLP(f *testing.F) {
	f.Add([]byte(metricsJSON), true)
	f.Add([]byte(logsJSON), true)
	f.Add([]byte(nested(1, nested(2, nested(2, nested(1, "m"), nested(10, nested(1, nested(8, nested(2, "\x01\x02")))))))), false)
	f.Fuzz(func(_ *testing.T, data []byte, isJSON bool) {
		_ = OTLPMetrics(data, isJSON, new(recorder))
		_ = OTLPLogs(data, isJSON, new(recorder))
	})
}
