// Package access tests logins, permissions and tenants through the listeners of a
// whole gateway.
package access

import (
	"context"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sluice/gateway"
	"sluice/gateway/conf"
	"sluice/ingress"
	"sluice/internal/access"
	"sluice/internal/wire/mqtt"
	"sluice/tests/harness"
	"sluice/tls/tlstest"
)

// Every user has this password.
const password = "correct hörse: battery"

// A site is a gateway in this process, with its files.
type site struct {
	*gateway.Gateway
	t      *testing.T
	ca     *tlstest.CA
	config string
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantRefusal(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want %q", err, words)
	}
}

func wantNext(t *testing.T, c client, want string) {
	t.Helper()
	if topic, err := c.next(); topic != want || err != nil {
		t.Fatalf("got %q and %v, want a message to %q", topic, err, want)
	}
}

// newSite writes the files passwd and acl, and gateway.pem with its key.
func newSite(t *testing.T, acl string, users ...string) *site {
	s := &site{t: t, ca: tlstest.New(t)}
	s.ca.Issue("gateway")
	s.write("acl", acl)
	hash, err := access.HashPassword(password, 101)
	must(t, err)
	var lines []string
	for _, user := range users {
		lines = append(lines, user+":"+hash)
	}
	s.write("passwd", strings.Join(lines, "\n"))
	return s
}

func (s *site) path(name string) string { return filepath.Join(s.ca.Dir, name) }

func (s *site) write(name, text string) { must(s.t, os.WriteFile(s.path(name), []byte(text), 0o600)) }

func (s *site) read(name string) string {
	text, _ := os.ReadFile(s.path(name)) // one that is missing has nothing in it
	return string(text)
}

const anyAdmin = "admin: {listen: '127.0.0.1:0'}\n"

func (s *site) start(config string) *site {
	s.config = config
	cfg, err := conf.Parse(s.path("sluice.yaml"), []byte(anyAdmin+config))
	must(s.t, err)
	log, err := os.OpenFile(s.path("log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	must(s.t, err)
	g, err := gateway.Start(gateway.Options{Config: cfg, Log: slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug}))})
	must(s.t, err)
	s.t.Cleanup(func() { _, _ = g.Stop(), log.Close() })
	s.Gateway = g
	return s
}

func (s *site) restart() {
	must(s.t, s.Stop())
	s.start(s.config)
}

func (s *site) reload(config string) {
	s.config = config
	s.write("sluice.yaml", anyAdmin+config)
	_, err := s.Reload()
	must(s.t, err)
}

func (s *site) wantIn(file, words string) {
	s.t.Helper()
	harness.Eventually(s.t, file+" to say "+words, func() bool { return strings.Contains(s.read(file), words) })
}

// balanced is the address that balance gives for every client.
const balanced = "192.0.2.7:4000"

// balance returns the address of a load balancer in front of a listener.
func balance(t *testing.T, listener string) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	go ingress.Accept(t.Context(), l, func(_ context.Context, near net.Conn) {
		far, err := net.Dial("tcp", listener)
		if err != nil {
			return
		}
		_, _ = io.WriteString(far, "PROXY TCP4 192.0.2.7 192.0.2.1 4000 1\r\n") // the client sees any failure
		go func() { _, _ = io.Copy(far, near); _ = far.Close() }()
		_, _ = io.Copy(near, far)
	})
	return l.Addr().String()
}

// plain is two listeners without TLS, which the methods below use.
const plain = `
ingress:
  mqtt: {type: mqtt, listen: "127.0.0.1:0", auth: {passwords: passwd, acl: acl}}
  http: {type: http, listen: "127.0.0.1:0", auth: {passwords: passwd, acl: acl}}
`

func (s *site) tryMQTT(user, clientID string, p mqtt.Connect) (*mqttClient, error) {
	l := login{addr: s.Addr("mqtt"), user: user, password: password, name: clientID}
	conn, err := overTCP(s.t, l)
	must(s.t, err)
	p.Version = mqtt.V5
	return connectMQTT(conn, l, p)
}

// mqtt connects with a session that is kept.
func (s *site) mqtt(user, clientID string) *mqttClient {
	s.t.Helper()
	c, err := s.tryMQTT(user, clientID, mqtt.Connect{SessionExpiry: 3600})
	must(s.t, err)
	return c
}

func (s *site) http(user string) *httpClient {
	l := login{addr: s.Addr("http"), user: user, password: password}
	return &httpClient{login: l, t: s.t, http: l.httpClient(s.t)}
}
