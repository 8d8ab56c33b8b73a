package admin_test

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"sluice/gateway"
	"sluice/gateway/admin"
	"sluice/gateway/conf"
	"sluice/tests/harness"
)

// startWithLetters starts a gateway that has delivered one message, and has two
// dead letters and one unrouted message.
func startWithLetters(t *testing.T) *gateway.Gateway {
	t.Helper()
	cfg, err := conf.Parse(filepath.Join(t.TempDir(), "sluice.yaml"), []byte(`
admin: {listen: "127.0.0.1:0"}
ingress: {web: {type: http, listen: "127.0.0.1:0"}}
egress: {archive: {type: log}}
routes: [{name: named, match: a, to: {egress: archive, topic: "{payload.name}"}}]`))
	if err != nil {
		t.Fatal(err)
	}
	g, err := gateway.Start(gateway.Options{Config: cfg})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = g.Stop() })
	for _, m := range [][2]string{{"a", "first"}, {"a", "second"}, {"a", `{"name":"x"}`}, {"b", "lost"}} {
		resp, err := http.Post("http://"+g.Addr("web")+"/v1/publish/"+m[0], "text/plain", strings.NewReader(m[1]))
		if err != nil {
			t.Fatal(err)
		}
		resp.Body.Close()
	}
	harness.Eventually(t, "the messages to be dealt with", func() bool {
		e := g.Status().Egress["archive"]
		return e.Dead == 2 && e.Delivered == 1 && e.Backlog == 0
	})
	return g
}

// own is the header of whoever can read the data folder.
func own(g *gateway.Gateway) string {
	return "Authorization: Bearer " + admin.ReadToken(g.Config().AdminTokenFile()).Reveal()
}

// ask sends a request such as "GET /", with headers such as "Host: x".
func ask(t *testing.T, g *gateway.Gateway, request string, headers ...string) (code int, body string) {
	t.Helper()
	method, path, _ := strings.Cut(request, " ")
	req, err := http.NewRequest(method, "http://"+g.AdminAddr()+path, http.NoBody)
	if err != nil {
		t.Fatal(err)
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		if req.Header.Set(name, value); name == "Host" {
			req.Host = value
		}
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if err != nil {
		t.Fatal(err)
	}
	return resp.StatusCode, string(text)
}

func TestRoutesAnswer(t *testing.T) {
	g := startWithLetters(t)
	const dead = "/api/v1/egress/archive/dead"
	for _, c := range []struct {
		request string
		code    int
		has     string
	}{
		{"GET /", 200, "<title>Sluice</title>"},
		{"GET /console/main.js", 200, "import"},
		{"GET /console/..%2Fpackage.json", 404, ""},
		{"GET /healthz", 200, "ok"},
		{"GET /readyz", 200, "ok"},
		{"GET /nothing", 404, ""},
		{"GET /api/v1/status", 200, `"unrouted":1`},
		{"GET " + dead + "?limit=1", 200, `"size":5}]`},
		{"GET " + dead + "?after=1000000", 200, "[]"},
		{"GET " + dead + "?limit=1001", 400, "limit from 1 to 1000"},
		{"GET " + dead + "/0", 404, "no dead letter 0"},
		{"GET " + dead + "/retry", 400, "not the number"},
		{"DELETE " + dead + "/1000000", 404, "no dead letter 1000000"},
		{"DELETE " + dead + "/", 404, ""},
		{"GET /api/v1/egress/archiv/dead", 404, `did you mean \"archive\"?`},
		{"GET /api/v1/reload", 404, `"detail":"the API has no \"GET /api/v1/reload\"`},
		{"GET /api/v1/history?after=noon", 400, "after must be"},
		{"GET /api/v1/clients?limit=0", 400, "limit from 1"},
		{"DELETE /api/v1/clients/pump", 400, "not a client's id"},
		{"DELETE /api/v1/clients/1", 404, "not connected"},
		{"POST /api/v1/tap?filter=%23/a", 400, "#"},
		{"POST /api/v1/routes/test", 400, "send JSON"},
		{"POST /api/v1/drain?timeout=-1s", 400, "timeout must be"},
		{"DELETE " + dead, 200, `{"count":2}`},
	} {
		if code, body := ask(t, g, c.request, own(g)); code != c.code || !strings.Contains(body, c.has) {
			t.Errorf("%s gave %d %s", c.request, code, body)
		}
	}
}

func TestTheClientDropsOnlyWhatItNames(t *testing.T) {
	ctx := t.Context()
	client, err := startWithLetters(t).Config().AdminClient("")
	if err != nil {
		t.Fatal(err)
	}
	letters, err := client.Letters(ctx, "archive", 0)
	if err != nil || len(letters) != 2 {
		t.Fatalf("got %v, %v", letters, err)
	}
	if n, err := client.Drop(ctx, "archive", letters[0].Number); n.Count != 1 || err != nil {
		t.Fatalf("dropped %d: %v", n.Count, err)
	}
	if _, err := client.Letter(ctx, "archive", letters[0].Number); err == nil {
		t.Error("the dropped letter is still there")
	}
	if l, err := client.Letter(ctx, "archive", letters[1].Number); err != nil || string(l.Payload) != "second" {
		t.Errorf("got %+v, %v", l, err)
	}
}

func TestMetricsCountFollowConventionsAndAreDocumented(t *testing.T) {
	_, metrics := ask(t, startWithLetters(t), "GET /metrics")
	for _, want := range []string{
		`sluice_ingress_messages_total{ingress="web"} 4`,
		`sluice_ingress_unrouted_messages_total{ingress="web"} 1`,
		`sluice_lane_appended_messages_total{lane="normal"} 3`,
		`sluice_egress_delivered_messages_total{egress="archive"} 1`,
		`sluice_egress_dead_letters{egress="archive"} 2`,
		`sluice_egress_connected{egress="archive"} 1`,
	} {
		if !strings.Contains(metrics, "\n"+want+"\n") {
			t.Errorf("there is no line %s", want)
		}
	}
	if problems, err := promlint.New(strings.NewReader(metrics)).Lint(); err != nil || len(problems) > 0 {
		t.Errorf("lint: %v, %v", problems, err)
	}
	manual, err := os.ReadFile("../../docs/monitoring.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range regexp.MustCompile(`# TYPE (sluice_\w+)`).FindAllStringSubmatch(metrics, -1) {
		if !strings.Contains(string(manual), "`"+name[1]+"`") {
			t.Errorf("%s is not documented", name[1])
		}
	}
}
