package tests

import (
	"cmp"
	"fmt"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/tidwall/gjson"

	"sluice/tests/harness"
)

const collectorToken = "the-token-of-a-collector"

func startCollectorSite(t *testing.T) *webSite {
	s := &webSite{t: t, web: harness.Addr(t)}
	s.Sluice = harness.NewSluice(t, fmt.Sprintf(`
ingress: {web: {type: http, listen: %q, auth: {tokens: tokens}}}
egress: {archive: {type: log}}
routes: [{name: all, match: "web/#", to: [{egress: archive}]}]`, s.web))
	saveText(t, filepath.Join(s.Dir, "tokens"), "collector:"+collectorToken, 0o600)
	s.Start()
	return s
}

// byTopic returns the payloads that the log has, in order.
func (s *webSite) byTopic() map[string][]gjson.Result {
	all := map[string][]gjson.Result{}
	for line := range strings.Lines(s.Run("tail", "--from", "start", "--format", "json")) {
		topic := gjson.Get(line, "topic").Str
		all[topic] = append(all[topic], gjson.Parse(gjson.Get(line, "payload").String()))
	}
	return all
}

func TestOpenTelemetrysSDKAndInfluxsClientPush(t *testing.T) {
	t.Parallel()
	python, s := harness.Python(t, "opentelemetry.sdk", "influxdb_client"), startCollectorSite(t)
	said := harness.Output(t, "", python, "testdata/clients/collectors.py", s.web, collectorToken)
	for _, want := range []string{
		"http SUCCESS SUCCESS", "grpc SUCCESS SUCCESS", "influx written", "influx 400 nothing was stored: at line 2", "influx 401 ",
		"grpc INVALID_ARGUMENT nothing was stored: the body is not", "grpc UNAUTHENTICATED ",
	} {
		if !strings.Contains(said, want) {
			t.Errorf("the clients did not say %q:\n%s", want, said)
		}
	}
	s.Restart()
	s.WaitStatus("egress.archive.backlog", 0)

	want := map[string][2]string{
		"web/press 1/count": {"[value,time,tags]", `[9007199254740993,"2030-05-06T07:08:09.5Z",{"hall":"a,b=c"}]`},
		"web/press 1/note":  {"[source,name,value,quality]", `["press 1","note","a \"b\"","good"]`},
	}
	for _, source := range []string{"web/http/", "web/grpc/"} {
		want[source+"temp"] = [2]string{"[value,tags.unit,tags.line]", `[20.5,"C","1"]`}
		want[source+"parts"] = [2]string{"value", "9007199254740993"}
		want[source+"cycle"] = [2]string{"value.buckets", `[{"lower":"-Inf","upper":5,"count":0},{"lower":5,"upper":"+Inf","count":1}]`}
		want[source+"force"] = [2]string{"value", `{"count":1,"sum":3,"min":3,"max":3,"buckets":[{"lower":2,"upper":4,"count":1}]}`}
		want[source+"logs/error"] = [2]string{"[message,attributes]", `["jam",{"line":1}]`}
	}
	got := s.byTopic()
	for topic, w := range want {
		if len(got[topic]) != 1 || got[topic][0].Get(w[0]).Raw != w[1] {
			t.Errorf("%s has %v, not one with %s", topic, got[topic], w[1])
		}
	}
	if len(got) != len(want) {
		t.Errorf("the log has %v", got)
	}
}

func TestPrometheusWritesThroughAKillAndLosesNoSample(t *testing.T) {
	t.Parallel()
	harness.Need(t, "prometheus")
	var scrapes atomic.Int64
	counter := prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "scrape"}, func() float64 { return float64(scrapes.Add(1)) })
	force := prometheus.NewHistogram(prometheus.HistogramOpts{Name: "force", NativeHistogramBucketFactor: 2})
	for _, value := range []float64{-3, 1.5, 1.5, 12} {
		force.Observe(value)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(counter, force)
	target := httptest.NewServer(promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	t.Cleanup(target.Close)

	s := startCollectorSite(t)
	harness.StartPrometheus(t, fmt.Sprintf(`
scrape_configs:
  - {job_name: plant, scrape_interval: 500ms, static_configs: [{targets: [%q], labels: {instance: press-1}}]}
remote_write:
  - {url: "http://%s/api/v1/write", authorization: {credentials: %s}, send_native_histograms: true, queue_config: {batch_send_deadline: 100ms, max_shards: 1, max_backoff: 200ms}}
`, target.Listener.Addr(), s.web, collectorToken), "--enable-feature=native-histograms")
	var got map[string][]gjson.Result
	await := func(what, topic string, holds func(last gjson.Result) bool) {
		t.Helper()
		harness.Eventually(t, what, func() bool {
			got = s.byTopic()
			return len(got[topic]) > 0 && holds(got[topic][len(got[topic])-1])
		})
	}
	const counted = "web/press-1/scrape"
	await("a histogram", "web/press-1/force", func(last gjson.Result) bool { return last.Get("quality").Str == "good" })
	const buckets = `{"count":4,"sum":12,"buckets":[{"lower":-4,"upper":-2,"count":1},{"lower":1,"upper":2,"count":2},{"lower":8,"upper":16,"count":1}]}`
	if last := got["web/press-1/force"]; last[len(last)-1].Get("value").Raw != buckets {
		t.Errorf("the histogram is %s", last[len(last)-1])
	}

	s.Kill()
	before := scrapes.Load()
	harness.Eventually(t, "scrapes while the gateway is down", func() bool { return scrapes.Load() >= before+3 })
	s.Start()
	await("what Prometheus had kept", counted, func(last gjson.Result) bool { return last.Get("value").Int() > before+3 })
	registry.Unregister(counter)
	await("the end of the series", counted, func(last gjson.Result) bool { return last.Get("quality").Str == "stale" })

	// A scrape can time out on a busy machine, so Prometheus's own record says how many there were.
	times := func(topic string, counts func(gjson.Result) bool) map[string]bool {
		set := map[string]bool{}
		for _, r := range got[topic] {
			if counts(r) {
				set[r.Get("time").Str] = true
			}
		}
		return set
	}
	arrived := times(counted, func(r gjson.Result) bool { return r.Get("quality").Str == "good" })
	failed := times("web/press-1/up", func(r gjson.Result) bool { return r.Get("value").Int() == 0 })
	var first, last int64
	for _, r := range got[counted] {
		first, last = cmp.Or(first, r.Get("value").Int()), max(last, r.Get("value").Int())
	}
	if int64(len(arrived)+len(failed)) < last-first+1 {
		t.Errorf("of the scrapes %d to %d, %d arrived and %d failed", first, last, len(arrived), len(failed))
	}
}
