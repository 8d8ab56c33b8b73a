package http

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tidwall/gjson"

	"sluice/buffer"
	"sluice/ingress/ingresstest"
	"sluice/internal/broker"
	"sluice/internal/message"
)

type site struct {
	*ingresstest.Site
	t      *testing.T
	cfg    Config
	client *http.Client
}

// simulate runs a test on simulated time, over pipes. Syncs are a second apart,
// so whatever is acknowledged too early is not on disk.
func simulate(t *testing.T, cfg Config, test func(t *testing.T, s *site)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		space := buffer.Config{MaxSize: 8 << 20, SyncInterval: time.Second}
		s := &site{Site: ingresstest.New(t, space, broker.Config{MaxQueued: 50}), t: t, cfg: cfg}
		s.Publish(message.Message{Topic: "$queue/first-sync"})
		s.serve()
		test(t, s)
	})
}

// pipes is a listener whose connections are in memory.
type pipes struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func (l *pipes) Addr() net.Addr { return &net.TCPAddr{} }
func (l *pipes) Close() error   { l.once.Do(func() { close(l.closed) }); return nil }

func (l *pipes) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipes) dial(context.Context, string, string) (net.Conn, error) {
	near, far := net.Pipe()
	select {
	case l.conns <- far:
		return near, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func echo(_ context.Context, conn net.Conn) { _, _ = io.Copy(conn, conn) }

func (s *site) serve() {
	server, err := newServer(s.cfg, s.Input, s.Broker, Tunnels{MQTT: echo, STOMP: echo})
	must(s.t, err)
	l := &pipes{conns: make(chan net.Conn), closed: make(chan struct{})}
	server.listener, s.client = s.Input.Metered(l), &http.Client{Transport: &http.Transport{DialContext: l.dial}}
	s.Go(func(ctx context.Context) {
		if err := server.Serve(ctx); err != nil {
			s.t.Error(err)
		}
	})
}

func (s *site) cutPower() {
	s.CutPower()
	s.serve()
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// open sends a request, given as "METHOD /path" and headers as "Name: value".
func (s *site) open(line string, body io.Reader, headers ...string) *http.Response {
	s.t.Helper()
	method, path, _ := strings.Cut(line, " ")
	r, err := http.NewRequestWithContext(s.t.Context(), method, "http://gateway.test"+path, body)
	must(s.t, err)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		r.Header.Add(name, value)
	}
	response, err := s.client.Do(r)
	must(s.t, err)
	return response
}

type response struct {
	*http.Response
	t    *testing.T
	text string
}

// do also requires that the answer is one that the OpenAPI document lists, and
// that an error is a problem document.
func (s *site) do(line, body string, headers ...string) response {
	s.t.Helper()
	r := s.open(line, strings.NewReader(body), headers...)
	defer r.Body.Close()
	text, err := io.ReadAll(r.Body)
	must(s.t, err)
	var p problem
	if r.StatusCode >= 400 && (r.Header.Get("Content-Type") != "application/problem+json" ||
		json.Unmarshal(text, &p) != nil || p.Status != r.StatusCode || p.Title == "" || p.Detail == "") {
		s.t.Errorf("%s: %s is not a problem document: %s", line, r.Status, text)
	}
	for _, route := range routes {
		if _, ok := route.match(r.Request.URL.Path); ok && route.method == r.Request.Method &&
			!operation(route).Get("responses."+strconv.Itoa(r.StatusCode)).Exists() {
			s.t.Errorf("%s: the OpenAPI document does not list %s", line, r.Status)
		}
	}
	return response{r, s.t, string(text)}
}

func operation(r route) gjson.Result {
	return gjson.GetBytes(openAPI, "paths").Map()[r.path].Get(strings.ToLower(r.method))
}

func (r response) expect(status int, text string) response {
	r.t.Helper()
	if r.StatusCode != status || !strings.Contains(strings.ReplaceAll(r.text, `\"`, `"`), text) {
		r.t.Fatalf("%s: got %s %.300s; want %d with %q", r.Request.URL, r.Status, r.text, status, text)
	}
	return r
}

func (s *site) expectStored(want string) {
	s.t.Helper()
	time.Sleep(2 * time.Second) // simulated, and past the next sync
	if got := strings.Join(s.DrainPayloads(), " "); got != want {
		s.t.Fatalf("stored %.200q, want %.200q", got, want)
	}
}
