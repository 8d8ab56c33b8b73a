package http

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"sluice/buffer"
	"sluice/ingress"
	"sluice/ingress/ingresstest"
	"sluice/internal/broker"
	"sluice/internal/config"
	"sluice/tls/tlstest"
)

func TestOpenAPIDescribesJustTheRoutes(t *testing.T) {
	simulate(t, Config{}, func(t *testing.T, s *site) {
		text := s.do("GET "+openAPIPath, "").expect(200, `"openapi"`).text
		must(t, checkJSON([]byte(text)))
		described := 0
		for _, operations := range gjson.Get(text, "paths").Map() {
			described += len(operations.Map())
		}
		if described != len(routes) {
			t.Errorf("%d operations for %d routes", described, len(routes))
		}
		for _, route := range routes {
			if !operation(route).Exists() {
				t.Errorf("%s %s is missing", route.method, route.path)
			}
		}
		for _, ref := range regexp.MustCompile(`"#/([^"]+)"`).FindAllStringSubmatch(text, -1) {
			if !gjson.Get(text, strings.ReplaceAll(ref[1], "/", ".")).Exists() {
				t.Errorf("%s leads nowhere", ref[0])
			}
		}
		if got := gjson.Get(text, "components.schemas.Message.properties.@keys").String(); got != `["`+strings.Join(envelopeFields, `","`)+`"]` {
			t.Errorf("a Message has %s", got)
		}
	})
}

func TestOnlyListedPagesAreAdmitted(t *testing.T) {
	simulate(t, Config{Origins: []string{"HTTPS://App.Example:443/", "http://*.plant.test:*"}}, func(t *testing.T, s *site) {
		for _, origin := range []string{"https://app.example", "http://hmi.plant.test:3000"} {
			asked := s.do("OPTIONS /v1/publish/up", "", "Origin: "+origin, "Access-Control-Request-Headers: header-unit").expect(204, "")
			posted := s.do("POST /v1/publish/up", "ok", "Origin: "+origin).expect(202, "")
			if asked.Header.Get("Access-Control-Allow-Headers") != "header-unit" || posted.Header.Get("Access-Control-Allow-Origin") != origin {
				t.Errorf("%s: got %v and %v", origin, asked.Header, posted.Header)
			}
		}
		for _, origin := range []string{"http://app.example", "https://app.example.test", "https://appxexample", "http://plant.test:1", "null", "http://gateway.test"} {
			for _, line := range []string{"POST /v1/publish/up", "POST /v1/request/up", "GET /v1/subscribe/up", "GET /v1/ws", "GET /mqtt", "GET /stomp"} {
				r := s.do(line, "", "Origin: "+origin, "User-Agent: Mozilla/5.0", "Sec-WebSocket-Key: x").expect(403, "origins")
				if r.Header.Get("Access-Control-Allow-Origin") != "" {
					t.Errorf("%s may read the answer", origin)
				}
			}
		}
		s.do("GET /v1/subscribe/up", "", "Sec-Fetch-Site: cross-site").expect(403, "origin")
		s.expectStored("ok ok")
	})
	r := httptest.NewRequest(http.MethodPost, "http://127.0.0.1:8080/", nil)
	if !ownOrigin(r, "http://127.0.0.1:8080") || ownOrigin(r, "http://127.0.0.1:8081") {
		t.Error("only the listener's own address is its own origin")
	}
}

func TestCheckNamesBadOrigins(t *testing.T) {
	f := config.NewFaults()
	cfg := Config{Endpoint: ingress.Endpoint{Listen: "127.0.0.1:0"}, Origins: []string{"*", "app.example", "https://app.example/page"}}
	if cfg.Check(f); len(f.All()) != 2 || !strings.Contains(f.All()[0].Text, "such as https://") {
		t.Errorf("got %v", f.All())
	}
}

func TestClientThatClosesItsSendingHalfIsAnswered(t *testing.T) {
	s := ingresstest.New(t, buffer.Config{SyncInterval: 100 * time.Millisecond}, broker.Config{})
	server, err := Listen(Config{Endpoint: ingress.Endpoint{Listen: "127.0.0.1:0"}}, s.Input, s.Broker, Tunnels{})
	must(t, err)
	s.Go(func(ctx context.Context) { _ = server.Serve(ctx) })
	for range 2 { // the second waits out the interval
		conn, err := net.Dial("tcp", server.Addr().String())
		must(t, err)
		_, err = io.WriteString(conn, "POST /v1/publish/up HTTP/1.0\r\nContent-Length: 1\r\n\r\nx")
		must(t, errors.Join(err, conn.(*net.TCPConn).CloseWrite()))
		answer, err := io.ReadAll(conn)
		if must(t, errors.Join(err, conn.Close())); !strings.HasPrefix(string(answer), "HTTP/1.0 202") {
			t.Errorf("got %q", answer)
		}
	}
}

func TestBothVersionsWithAndWithoutTLS(t *testing.T) {
	s, ca := ingresstest.New(t, buffer.Config{}, broker.Config{}), tlstest.New(t)
	for _, scheme := range []string{"http", "https"} {
		cfg := Config{Endpoint: ingress.Endpoint{Listen: "127.0.0.1:0"}}
		if scheme == "https" {
			cfg.TLS = ca.Issue("gateway")
		}
		server, err := Listen(cfg, s.Input, s.Broker, Tunnels{})
		must(t, err)
		s.Go(func(ctx context.Context) { _ = server.Serve(ctx) })
		for version := 1; version <= 2; version++ {
			transport := &http.Transport{Protocols: new(http.Protocols)}
			transport.TLSClientConfig, err = ca.Issue("device").Client()
			must(t, err)
			transport.Protocols.SetHTTP1(version == 1)
			transport.Protocols.SetHTTP2(version == 2)
			transport.Protocols.SetUnencryptedHTTP2(version == 2)
			r, err := (&http.Client{Transport: transport}).Post(scheme+"://"+server.Addr().String()+"/v1/publish/up", "", http.NoBody)
			must(t, err)
			must(t, r.Body.Close())
			transport.CloseIdleConnections()
			if r.StatusCode != http.StatusAccepted || r.ProtoMajor != version || len(s.Drain()) != 1 {
				t.Errorf("%s, version %d: got %s %s", scheme, version, r.Proto, r.Status)
			}
		}
	}
}
