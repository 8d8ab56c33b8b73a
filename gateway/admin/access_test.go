package admin_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sluice/gateway"
	"sluice/gateway/conf"
	"sluice/gateway/status"
	"sluice/tests/harness"
)

const (
	token  = "the-token-of-this-gateway"
	bearer = "Authorization: Bearer " + token
)

func write(t *testing.T, file, config string) {
	t.Helper()
	if err := os.WriteFile(file, []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
}

// startFromFile gives a gateway that can be reloaded, and a reader of its audit log.
func startFromFile(t *testing.T, config string) (g *gateway.Gateway, audit func() string) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "sluice.yaml")
	write(t, file, config)
	cfg, err := conf.Load(file)
	if err == nil {
		g, err = gateway.Start(gateway.Options{Config: cfg})
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = g.Stop() })
	return g, func() string {
		text, _ := os.ReadFile(filepath.Join(string(cfg.Data), "audit.log"))
		return string(text)
	}
}

const (
	site = `
ingress: {web: {type: http, listen: "127.0.0.1:0"}}
egress: {archive: {type: log}}
routes: [{name: all, match: "#", to: {egress: archive}}]
`
	withToken    = `admin: {listen: "127.0.0.1:0", token: ` + token + "}"
	withoutToken = `admin: {listen: "127.0.0.1:0"}`
)

func TestOffLoopbackNeedsAToken(t *testing.T) {
	for settings, fault := range map[string]string{
		`listen: ":9600"`:                                          "set admin.token",
		`listen: "0.0.0.0:9600"`:                                   "set admin.token",
		`listen: ":9600", token: short`:                            "16 or more",
		`listen: ":9600", anonymous: true`:                         "",
		`listen: ":9600", token: ` + token:                         "",
		`users: {noc: root}`:                                       "viewer, operator or admin",
		`users: {noc: viewer}`:                                     "no way to log in",
		`groups: {noc: viewer}`:                                    "only a JWT has groups",
		`jwt: {issuer: i, audience: a, secret: ` + jwtSecret + `}`: "no token would have a role",
		`listen: "[::1]:9600"`:                                     "",
	} {
		_, err := conf.Parse(filepath.Join(t.TempDir(), "sluice.yaml"), []byte("admin: {"+settings+"}"+site))
		if (err == nil) != (fault == "") || err != nil && !strings.Contains(err.Error(), fault) {
			t.Errorf("%s gave %v", settings, err)
		}
	}
}

// The routes come from the source, so that a new one is held to this too.
func TestEveryRouteIsGuardedAndEveryChangeAudited(t *testing.T) {
	open := []string{"GET /", "GET /console/*", "GET /healthz", "GET /readyz"}
	locked, audit := startFromFile(t, withToken+site)
	unlocked, _ := startFromFile(t, withoutToken+site)
	for _, route := range routesIn(t, "*.go", `"`+routePattern+`"`) {
		if slices.Contains(open, route) {
			continue
		}
		request := strings.ReplaceAll(route, "*", "1")
		gives := func(want int, g *gateway.Gateway, headers ...string) {
			if code, body := ask(t, g, request, headers...); code != want {
				t.Errorf("%s with %q gave %d %s", request, headers, code, body)
			}
		}
		gives(http.StatusUnauthorized, locked)
		gives(http.StatusUnauthorized, locked, bearer+"x")
		gives(http.StatusForbidden, unlocked, "Host: page.example", "Origin: http://page.example", "Sec-Fetch-Site: same-origin")
		if strings.HasPrefix(route, "GET ") {
			continue
		}
		gives(http.StatusUnauthorized, unlocked)
		gives(http.StatusForbidden, unlocked, own(unlocked), "Sec-Fetch-Site: cross-site")
		gives(http.StatusForbidden, unlocked, own(unlocked), "Sec-Fetch-Site: same-site")
		gives(http.StatusForbidden, unlocked, own(unlocked), "Origin: http://page.example")
		// The query keeps a tap and a drain from starting.
		code, _ := ask(t, locked, request+"?filter=%23/a&timeout=0s", bearer)
		if !slices.ContainsFunc(strings.Split(audit(), "\n"), func(line string) bool {
			return strings.Contains(line, `"request":"`+request+`"`) && strings.Contains(line, fmt.Sprintf(`"status":%d`, code))
		}) {
			t.Errorf("%s gave %d, which the audit log lacks", request, code)
		}
	}
	if log := audit(); !strings.Contains(log, "admin refused") || strings.Contains(log, token) {
		t.Errorf("the audit log is:\n%s", log)
	}
	if code, body := ask(t, unlocked, "POST /api/v1/reload", own(unlocked), "Host: localhost:1", "Sec-Fetch-Site: same-origin"); code != http.StatusOK {
		t.Errorf("the listener's own page got %d %s", code, body)
	}
}

func TestADrainIsAuditedAndExplainedWhileItLasts(t *testing.T) {
	g, audit := startFromFile(t, withoutToken+site)
	ask(t, g, "POST /api/v1/egress/archive/pause", own(g))
	published, err := http.Post("http://"+g.Addr("web")+"/v1/publish/a", "", strings.NewReader("held"))
	if err != nil {
		t.Fatal(err)
	}
	published.Body.Close()
	request, _ := http.NewRequest(http.MethodPost, "http://"+g.AdminAddr()+"/api/v1/drain", http.NoBody)
	request.Header.Set("Authorization", strings.TrimPrefix(own(g), "Authorization: "))
	drain, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer drain.Body.Close()
	if !strings.Contains(audit(), "POST /api/v1/drain") {
		t.Errorf("the audit log is:\n%s", audit())
	}
	if first := g.Status().Attention[0]; !strings.Contains(first.Advice, "interrupt `sluice drain`") {
		t.Errorf("the status says: %s", first)
	}
}

func TestAReloadNeverLeavesAnOldTokenInForceUnsaid(t *testing.T) {
	g, _ := startFromFile(t, withToken+site)
	write(t, g.Config().File, strings.Replace(withToken, token, token+"-2", 1)+site)
	_, answer := ask(t, g, "POST /api/v1/reload", bearer)
	if code, _ := ask(t, g, "GET /api/v1/status", bearer); code == http.StatusOK && !strings.Contains(answer, "restart") {
		t.Errorf("the old token works, and the reload said %s", answer)
	}
}

func TestFaultsAreExplainedWithoutSecrets(t *testing.T) {
	const password = "the-password-of-the-broker"
	notABroker := httptest.NewUnstartedServer(http.NotFoundHandler())
	notABroker.Config.ConnState = func(c net.Conn, _ http.ConnState) { c.Close() }
	notABroker.Start()
	t.Cleanup(notABroker.Close)
	config := withToken + fmt.Sprintf(`
ingress: {orders: {type: rabbitmq, queue: orders, url: %[1]q}}
egress: {core: {type: rabbitmq, url: %[1]q}}
routes: [{name: all, match: "#", to: {egress: core}}]`, "amqp://sluice:"+password+"@"+notABroker.Listener.Addr().String())
	g, audit := startFromFile(t, config)
	write(t, g.Config().File, strings.Replace(config, "queue: orders,", "queue: [orders,", 1))
	_, told := ask(t, g, "POST /api/v1/reload", bearer)
	for _, what := range []string{"ingress orders cannot read from its source", "egress core is not delivering", "the last reload failed"} {
		harness.Eventually(t, what, func() bool {
			return slices.ContainsFunc(g.Status().Attention, func(f status.Finding) bool { return f.What == what && f.Cause != "" })
		})
	}
	for _, path := range []string{"/api/v1/status", "/api/v1/clients", "/api/v1/history", "/metrics", "/readyz"} {
		_, body := ask(t, g, "GET "+path, bearer)
		told += body
	}
	if told += audit(); strings.Contains(told, password) || strings.Contains(told, token) {
		t.Errorf("a secret is in:\n%s", told)
	}
}
